//! The values that `SET` leaves in a row's columns, and in the fields of its structs.

use std::collections::HashMap;

use redeal_common::{Error, Result};
use redeal_formats::Type;

use crate::logical::{Builder, Column, Expr};
use crate::plan::write::stored;

/// The value for each column or field that is assigned to, by its path in lower case.
pub(super) type Assignments = Vec<(Vec<String>, Expr)>;

/// Returns the value of each column, or of each field of a struct, after the assignments.
pub(super) fn assign(
    builder: &Builder,
    before: Vec<(String, Expr)>,
    assignments: &Assignments,
) -> Result<Vec<Expr>> {
    let mut by_name: HashMap<_, _> = before
        .iter()
        .map(|(name, _)| (name.to_lowercase(), Assignments::new()))
        .collect();
    for (path, value) in assignments {
        let own = by_name.get_mut(&path[0]).ok_or_else(|| {
            Error::invalid(format!("the table has no column or field `{}`", path[0]))
        })?;
        own.push((path[1..].to_vec(), value.clone()));
    }
    let value = |(name, old): (String, Expr)| {
        let own = &by_name[&name.to_lowercase()];
        match (&own[..], &old.data_type) {
            ([], _) => Ok(old),
            ([(path, value)], data_type) if path.is_empty() => {
                stored(builder, value.clone(), &name, data_type)
            }
            _ if own.iter().any(|(path, _)| path.is_empty()) => {
                Err(Error::invalid(format!("`{name}` is given twice")))
            }
            (_, Type::Struct(fields)) => {
                let values = assign(builder, old.fields(), own)?;
                let names = fields.iter().map(|field| field.name.clone());
                Ok(builder.structure(names.zip(values).collect()))
            }
            _ => Err(Error::invalid(format!("`{name}` is not a struct"))),
        }
    };
    before.into_iter().map(value).collect()
}

/// Returns the value that `UPDATE SET *` gives to a column. The statement does not name the fields
/// that the source lacks, so it must not erase them.
pub(super) fn updated_from(
    builder: &Builder,
    evolves_schema: bool,
    column: &Column,
    given: Expr,
) -> Result<Expr> {
    if evolves_schema {
        let overlaid = overlay(builder, &column.name, column.expr(), given)?;
        return Ok(overlaid.value);
    }
    match lacking_field(&column.data_type, &given.data_type) {
        None => Ok(given),
        Some(path) => Err(Error::invalid(format!(
            "`*` needs the field `{}.{path}` in the source",
            column.name
        ))
        .with_hint(
            "to keep the stored field, run it after SET redeal.schema.merge=true, \
             or name the fields to change in SET",
        )),
    }
}

/// Returns the path of a struct field, at any depth, that a value of type `given` would not fill.
fn lacking_field(stored: &Type, given: &Type) -> Option<String> {
    match (stored, given) {
        (Type::Struct(stored), Type::Struct(given)) => {
            let named = |name: &str| {
                given
                    .iter()
                    .find(|field| field.name.to_lowercase() == name.to_lowercase())
            };
            let is_by_position =
                stored.len() == given.len() && stored.iter().all(|own| named(&own.name).is_none());
            stored.iter().enumerate().find_map(|(at, own)| {
                let filler = if is_by_position {
                    given.get(at)
                } else {
                    named(&own.name)
                };
                match filler {
                    None => Some(own.name.clone()),
                    Some(filler) => lacking_field(&own.data_type, &filler.data_type)
                        .map(|rest| format!("{}.{rest}", own.name)),
                }
            })
        }
        (Type::Array(stored), Type::Array(given)) => lacking_field(stored, given),
        (Type::Map(stored_key, stored), Type::Map(given_key, given)) => {
            lacking_field(stored_key, given_key).or_else(|| lacking_field(stored, given))
        }
        _ => None,
    }
}

/// A value from the source, laid over the stored one.
struct Overlaid {
    value: Expr,
    /// The stored fields that the value keeps.
    kept: Vec<Expr>,
}

/// Takes each field of a struct from `given` if that has it, and otherwise from `old`. An array or
/// a map is replaced whole, since its items have no stored counterparts.
fn overlay(builder: &Builder, name: &str, old: Expr, given: Expr) -> Result<Overlaid> {
    let are_structs = matches!(
        (&old.data_type, &given.data_type),
        (Type::Struct(_), Type::Struct(_))
    );
    if !are_structs || lacking_field(&old.data_type, &given.data_type).is_none() {
        return Ok(Overlaid {
            value: stored(builder, given, name, &old.data_type)?,
            kept: Vec::new(),
        });
    }
    let given_fields = given.fields();
    let mut fields = Vec::new();
    let mut kept = Vec::new();
    for (field, old_value) in old.fields() {
        let filler = given_fields
            .iter()
            .find(|(own, _)| own.to_lowercase() == field.to_lowercase());
        let inner = match filler {
            Some((_, new)) => overlay(builder, &format!("{name}.{field}"), old_value, new.clone())?,
            None => Overlaid {
                value: old_value.clone(),
                kept: vec![old_value],
            },
        };
        kept.extend(inner.kept);
        fields.push((field, inner.value));
    }
    // A NULL in the source stays NULL unless there is a stored value to keep.
    let parts = kept.iter().cloned().chain([given]);
    let has_value = Expr::or(parts.map(Expr::not_null_test).collect());
    Ok(Overlaid {
        value: builder.only_if(has_value, builder.structure(fields)),
        kept,
    })
}
