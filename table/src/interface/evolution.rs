//! Changes to a table's definition under which its old files still read rightly.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::{position_of, sql_name, widens};

use super::SortTerm;

const REWRITE_HINT: &str = "to rewrite the rows, use CREATE TABLE … AS SELECT";

/// What an `ALTER TABLE` does to a table's definition.
pub enum Redefinition<'a> {
    /// The table gets these properties.
    SetProperties(&'a [(String, String)]),
    /// The table loses the properties with these keys.
    UnsetProperties(&'a [String]),
    /// The table gets the columns that this function makes of its present ones.
    Columns(&'a dyn Fn(&ColumnRules) -> Result<Fields>),
    /// The table's new files get this order, which may have no keys.
    SortOrder(&'a [SortTerm]),
}

impl Redefinition<'_> {
    /// Returns the error of a format that has no sort order.
    pub(crate) fn no_sort_order() -> Error {
        Error::invalid("only an Iceberg table has an order for its writes")
            .with_hint("end each INSERT with SORT BY")
    }

    /// Changes a table's comment, for which Hive and Spark have the property `comment`.
    pub(crate) fn apply_to_comment(&self, comment: &mut Option<String>) {
        match self {
            Self::SetProperties(given) => {
                if let Some((_, text)) = given.iter().rfind(|(key, _)| key == "comment") {
                    *comment = Some(text.clone());
                }
            }
            Self::UnsetProperties(keys) if keys.iter().any(|key| key == "comment") => {
                *comment = None;
            }
            Self::UnsetProperties(_) | Self::Columns(_) | Self::SortOrder(_) => {}
        }
    }
}

/// A table's columns, and what its format allows of a change to them.
pub struct ColumnRules<'a> {
    /// The present columns.
    pub columns: &'a Fields,
    /// The names of the partition columns.
    pub partition_columns: &'a [String],
    /// The changes of type that old files allow.
    pub evolution: Evolution,
    /// Whether `CHAR(n)` differs from STRING, since other engines may have padded the values.
    pub pads_chars: bool,
    /// Whether a column may be renamed or dropped, since files do not hold it by its present name.
    pub is_mapped: bool,
}

/// What a table's files allow of a change to its columns.
#[derive(Clone, Copy)]
pub struct Evolution {
    /// Whether a column may take a wider type.
    pub may_widen: bool,
    /// Whether the files hold no names, so that columns and fields are found by position.
    pub by_position: bool,
}

impl Evolution {
    /// Returns the column with the type `to`, in the spelling that old files have. Fails if old
    /// files would be misread.
    pub fn apply(self, old: &Field, to: &DataType, name: &str) -> Result<Field> {
        use DataType::*;
        let part =
            |old: &FieldRef, to: &FieldRef| self.apply(old, to.data_type(), name).map(Arc::new);
        let data_type = match (old.data_type(), to) {
            (Struct(known), Struct(fields)) => Struct(self.apply_to_fields(known, fields, name)?),
            (List(known), List(item)) => List(part(known, item)?),
            (Map(known, sorted), Map(entries, _))
                if let (Struct(old), Struct(pair)) = (known.data_type(), entries.data_type()) =>
            {
                let pair = old.iter().zip(pair).map(|(old, to)| part(old, to));
                let pair = Struct(pair.collect::<Result<_>>()?);
                Map(
                    Arc::new(known.as_ref().clone().with_data_type(pair)),
                    *sorted,
                )
            }
            (from, to) if from == to => to.clone(),
            (from, to) => {
                self.check_widening(from, to, name)?;
                to.clone()
            }
        };
        Ok(old.clone().with_data_type(data_type))
    }

    /// Returns the new fields of the struct `name`, which must keep every field that is `known`.
    fn apply_to_fields(self, known: &Fields, fields: &Fields, name: &str) -> Result<Fields> {
        for (at, field) in known.iter().enumerate() {
            let cause = match position_of(fields, field.name()) {
                None => "would be dropped or renamed, but old files hold it",
                Some(now) if now != at && self.by_position => {
                    "would move, but old files hold it by position"
                }
                Some(_) => continue,
            };
            let refusal = Error::invalid(format!("`{name}.{}` {cause}", field.name()));
            return Err(refusal.with_hint(REWRITE_HINT));
        }
        let field = |field: &FieldRef| match position_of(known, field.name()) {
            Some(at) => {
                let name = format!("{name}.{}", field.name());
                self.apply(&known[at], field.data_type(), &name)
                    .map(Arc::new)
            }
            None => Ok(Arc::clone(field)),
        };
        fields.iter().map(field).collect()
    }

    fn check_widening(self, from: &DataType, to: &DataType, name: &str) -> Result<()> {
        let from_name = sql_name(from);
        let to_name = sql_name(to);
        let refused = |cause| {
            Error::invalid(format!(
                "`{name}` cannot change from {from_name} to {to_name}: {cause}"
            ))
        };
        // Delta counts every whole number as having at least the digits of an INT, and a BIGINT as
        // having 20.
        let least = DataType::Decimal128(if *from == DataType::Int64 { 20 } else { 10 }, 0);
        if !widens(from, to) || (from.is_integer() && to.is_decimal() && !widens(&least, to)) {
            return Err(refused("old files would be misread").with_hint(REWRITE_HINT));
        }
        if !self.may_widen {
            let cause = "readers without Delta's type widening could no longer open the table";
            return Err(refused(cause).with_hint(
                "to allow it, run ALTER TABLE … SET TBLPROPERTIES \
                 ('delta.enableTypeWidening'='true')",
            ));
        }
        Ok(())
    }
}

/// Returns the type `known`, plus the struct fields that only `more` has, at any depth. Nothing
/// else changes.
pub fn with_fields_of(known: &DataType, more: &DataType) -> DataType {
    use DataType::*;
    let part = |known: &FieldRef, more: &FieldRef| {
        let data_type = with_fields_of(known.data_type(), more.data_type());
        Arc::new(known.as_ref().clone().with_data_type(data_type))
    };
    match (known, more) {
        (Struct(known), Struct(more)) => {
            let old = known.iter().map(|field| {
                position_of(more, field.name()).map_or(field.clone(), |at| part(field, &more[at]))
            });
            let new = more
                .iter()
                .filter(|field| position_of(known, field.name()).is_none());
            Struct(old.chain(new.cloned()).collect())
        }
        (List(known), List(more)) => List(part(known, more)),
        (Map(known, sorted), Map(more, _)) => Map(part(known, more), *sorted),
        _ => known.clone(),
    }
}
