//! The changes that `ALTER TABLE` makes to a list of columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::{char_length, check_distinct_names, max_length, position_of};
use redeal_table::ColumnRules;

use crate::columns::{declared_column, with_column};
use crate::parse::{ColumnDefinition, ColumnPlace};

pub(super) fn add_columns(rules: &ColumnRules, added: &[ColumnDefinition]) -> Result<Fields> {
    let mut columns = rules.columns.clone();
    for column in added {
        columns = within(&columns, &column.parents, &|fields| {
            let name = &column.name;
            if position_of(fields, name).is_some() {
                return Err(Error::invalid(format!(
                    "there already is a column `{name}`"
                )));
            }
            if !column.nullable {
                return Err(Error::invalid(format!(
                    "`{name}` cannot be NOT NULL, since old files lack it"
                )));
            }
            let keys = if column.parents.is_empty() {
                rules.partition_columns
            } else {
                &[]
            };
            let longer = with_column(fields, keys, declared_column(column, rules.pads_chars)?);
            placed(rules, longer, column)
        })?;
    }
    with_distinct_names(columns)
}

pub(super) fn change_column(rules: &ColumnRules, column: &ColumnDefinition) -> Result<Fields> {
    let name = &column.name;
    let change = |old: &Field| {
        let to = match column.data_type {
            Some(_) => declared_column(column, rules.pads_chars)?
                .data_type()
                .clone(),
            None => old.data_type().clone(),
        };
        let is_key = column.parents.is_empty() && rules.partition_columns.contains(old.name());
        if is_key && to != *old.data_type() {
            return Err(Error::invalid(format!(
                "the partition column `{name}` cannot change its type"
            )));
        }
        // Where a statement's VARCHAR means STRING, it cannot say what becomes of a length.
        if let Some(length) = max_length(old)
            && !rules.pads_chars
            && column.data_type.is_some()
            && (column.char_length.is_none() || column.char_length != char_length(old))
        {
            return Err(Error::invalid(format!(
                "`{name}` takes {length} characters, and redeal cannot change that"
            )));
        }
        let mut new = rules.evolution.apply(old, &to, name)?;
        if let Some(comment) = &column.comment {
            new.metadata_mut().insert("comment".into(), comment.clone());
        }
        Ok(new)
    };
    with_distinct_names(within(rules.columns, &column.parents, &|fields| {
        placed(rules, replace(fields, name, change)?, column)
    })?)
}

pub(super) fn rename_column(
    rules: &ColumnRules,
    column: &ColumnDefinition,
    new_name: &str,
) -> Result<Fields> {
    if !rules.is_mapped {
        return Err(cannot_rename());
    }
    if new_name.is_empty() {
        return Err(Error::invalid("a column cannot have an empty name"));
    }
    within(rules.columns, &column.parents, &|fields| {
        let own = position_of(fields, &column.name);
        if own.is_some() && position_of(fields, new_name).is_some_and(|at| Some(at) != own) {
            return Err(Error::invalid(format!(
                "there already is a column `{new_name}`"
            )));
        }
        replace(fields, &column.name, |old| {
            Ok(old.clone().with_name(new_name))
        })
    })
}

pub(super) fn drop_columns(
    rules: &ColumnRules,
    dropped: &[ColumnDefinition],
    if_exists: bool,
) -> Result<Fields> {
    if !rules.is_mapped {
        return Err(cannot_rename());
    }
    let mut columns = rules.columns.clone();
    for ColumnDefinition { parents, name, .. } in dropped {
        let keys = if parents.is_empty() {
            rules.partition_columns
        } else {
            &[]
        };
        columns = within(&columns, parents, &|fields| {
            let mut others = fields.to_vec();
            let column = match position_of(fields, name) {
                Some(at) => others.remove(at),
                None if if_exists => return Ok(fields.clone()),
                None => return Err(Error::invalid(format!("there is no column `{name}`"))),
            };
            let cause = if keys.contains(column.name()) {
                "it is a partition column"
            } else if leads_into_a_key(rules.columns, parents) {
                "two keys of its map could become equal"
            } else if others.len() == keys.len() {
                "files could not hold what is left"
            } else {
                return Ok(others.into());
            };
            Err(Error::invalid(format!(
                "`{name}` cannot be dropped: {cause}"
            )))
        })?;
    }
    Ok(columns)
}

fn leads_into_a_key(fields: &[FieldRef], path: &[String]) -> bool {
    let Some((name, rest)) = path.split_first() else {
        return false;
    };
    let Some(at) = position_of(&fields.to_vec().into(), name) else {
        return false;
    };
    match fields[at].data_type() {
        DataType::Struct(inner) => leads_into_a_key(inner, rest),
        DataType::List(item) => leads_into_a_key(std::slice::from_ref(item), rest),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let part = rest.first().and_then(|name| position_of(pair, name));
            part == Some(0) || leads_into_a_key(pair, rest)
        }
        _ => false,
    }
}

/// Moves a column to where `FIRST` or `AFTER` wants it.
fn placed(rules: &ColumnRules, fields: Fields, column: &ColumnDefinition) -> Result<Fields> {
    let Some(place) = &column.place else {
        return Ok(fields);
    };
    let find = |fields: &Fields, name: &str| {
        position_of(fields, name)
            .ok_or_else(|| Error::invalid(format!("there is no column `{name}`")))
    };
    let from = find(&fields, &column.name)?;
    let mut others = fields.to_vec();
    let moved = others.remove(from);
    let to = match place {
        ColumnPlace::First => 0,
        ColumnPlace::After(name) => find(&others.clone().into(), name)? + 1,
    };
    // Only a Delta table, which pads no CHAR, is sure to find its columns by their names.
    if to != from && rules.pads_chars {
        return Err(unsupported("moving a column in a table of plain files")
            .with_hint("its files may hold the columns by their positions"));
    }
    others.insert(to, moved);
    Ok(others.into())
}

fn with_distinct_names(columns: Fields) -> Result<Fields> {
    check_distinct_names(&DataType::Struct(columns.clone())).map_err(Error::invalid)?;
    Ok(columns)
}

fn replace(
    fields: &Fields,
    name: &str,
    change: impl FnOnce(&Field) -> Result<Field>,
) -> Result<Fields> {
    let at = position_of(fields, name)
        .ok_or_else(|| Error::invalid(format!("there is no column `{name}`")))?;
    let mut all = fields.to_vec();
    all[at] = Arc::new(change(&fields[at])?);
    Ok(all.into())
}

/// Changes the fields of the struct that a path leads to. It goes through a list by `element` and a
/// map by `value`.
fn within(
    fields: &Fields,
    path: &[String],
    change: &dyn Fn(&Fields) -> Result<Fields>,
) -> Result<Fields> {
    let Some((name, rest)) = path.split_first() else {
        return change(fields);
    };
    replace(fields, name, |field| {
        Ok(field.clone().with_data_type(match field.data_type() {
            DataType::Struct(inner) => DataType::Struct(within(inner, rest, change)?),
            DataType::List(item) if !rest.is_empty() => {
                DataType::List(within(&vec![item.clone()].into(), rest, change)?[0].clone())
            }
            DataType::Map(entries, sorted)
                if let (DataType::Struct(pair), [_, ..]) = (entries.data_type(), rest) =>
            {
                let pair = DataType::Struct(within(pair, rest, change)?);
                DataType::Map(
                    Arc::new(entries.as_ref().clone().with_data_type(pair)),
                    *sorted,
                )
            }
            _ => return Err(Error::invalid(format!("`{name}` is not a struct"))),
        }))
    })
}

fn cannot_rename() -> Error {
    Error::invalid(
        "a column cannot be renamed or dropped: old files hold it by its name, and would be \
         misread",
    )
    .with_hint(
        "give a Delta table the property 'delta.columnMapping.mode'='name', or rewrite the rows \
         with CREATE TABLE … AS SELECT",
    )
}
