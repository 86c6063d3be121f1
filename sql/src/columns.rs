//! A table's columns as SQL declares them, and their names and types as SQL spells them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::{
    TypeStyle, check_distinct_names, sql_name, storable_type, with_char_length,
};
use redeal_formats::{Type, Zone};

use crate::parse::ColumnDefinition;

/// Returns the column of a table that holds the values of a query's column.
pub(crate) fn storable(field: &Field) -> Result<Field> {
    let style = TypeStyle {
        stored: true,
        zone: "UTC",
    };
    Ok(Field::new(
        field.name(),
        style.apply(&storable_type(field.data_type(), field.name())?),
        true,
    ))
}

/// Returns the column that a statement declares. `CHAR(n)` differs from STRING only with
/// `pads_chars`, which is for the files of other engines, since those may have padded the values.
pub(crate) fn declared_column(column: &ColumnDefinition, pads_chars: bool) -> Result<Field> {
    let ColumnDefinition {
        parents: _,
        name,
        data_type,
        char_length,
        nullable,
        comment,
        place: _,
    } = column;
    let data_type = data_type
        .as_ref()
        .ok_or_else(|| Error::invalid(format!("column `{name}` has no type")))?;
    let comment = comment
        .iter()
        .map(|comment| ("comment".to_owned(), comment.clone()));
    let field = storable(&Field::new(
        name,
        data_type.to_arrow(&Zone::new("UTC")?),
        true,
    ))?;
    let field = field
        .with_nullable(*nullable)
        .with_metadata(comment.collect::<HashMap<_, _>>());
    Ok(with_char_length(field, char_length.filter(|_| pads_chars)))
}

pub(crate) fn declared_columns<'a>(
    columns: impl IntoIterator<Item = &'a ColumnDefinition>,
    pads_chars: bool,
) -> Result<Fields> {
    let field = |column: &ColumnDefinition| match column.parents.first() {
        Some(parent) => Err(Error::invalid(format!(
            "the name {parent}.{} needs backticks around it",
            column.name
        ))),
        None => declared_column(column, pads_chars),
    };
    let fields: Fields = columns.into_iter().map(field).collect::<Result<_>>()?;
    check_distinct_names(&DataType::Struct(fields.clone())).map_err(Error::invalid)?;
    Ok(fields)
}

/// Returns the columns with one more. As in Hive and Spark, partition columns at the end of a table
/// stay there.
pub(crate) fn with_column(columns: &Fields, keys: &[String], column: Field) -> Fields {
    let mut all = columns.to_vec();
    let last_stored = columns
        .iter()
        .rposition(|known| !keys.contains(known.name()));
    all.insert(last_stored.map_or(0, |at| at + 1), Arc::new(column));
    all.into()
}

/// Returns a type's name as Spark writes it, which a statement may use too.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::List(item) => format!("array<{}>", type_name(item.data_type())),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let parts = pair.iter().map(|part| type_name(part.data_type()));
            format!("map<{}>", parts.collect::<Vec<_>>().join(","))
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| {
                format!(
                    "{}:{}",
                    identifier(field.name()),
                    type_name(field.data_type())
                )
            });
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        flat => sql_name(flat).to_lowercase(),
    }
}

/// Does the same for a type of a query. The Arrow type of an interval does not say which fields it
/// has.
pub(crate) fn sql_type_name(data_type: &Type, zone: &Zone) -> String {
    if data_type.contains(&Type::is_interval) {
        data_type.simple_name()
    } else {
        type_name(&data_type.to_arrow(zone))
    }
}

/// Returns a name as a statement writes it, in backticks if it needs them.
pub(crate) fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_numeric())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain {
        name.to_owned()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}

/// Returns a text as a string literal.
pub(crate) fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", c as u32),
        _ => c.to_string(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}
