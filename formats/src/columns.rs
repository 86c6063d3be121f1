//! The Arrow types that stand for SQL types, in queries and in stored tables.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use redeal_common::{Error, Result};

/// Returns the type of a TIMESTAMP that is shown in a zone, or of a TIMESTAMP_NTZ without one.
pub fn timestamp_type(zone: Option<&str>) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, zone.map(Arc::from))
}

/// Returns the type of a map whose values may be NULL.
pub fn map_of(key: DataType, value: DataType) -> DataType {
    map_named("entries", key, Field::new("value", value, true))
}

fn map_named(entries: &str, key: DataType, value: Field) -> DataType {
    let pair = Fields::from(vec![
        Field::new("key", key, false),
        value.with_name("value"),
    ]);
    DataType::Map(
        Arc::new(Field::new(entries, DataType::Struct(pair), false)),
        false,
    )
}

/// Returns the key and value fields of a map type's entries.
pub fn key_and_value(entries: &Field) -> Option<(&Field, &Field)> {
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Some((&pair[0], &pair[1])),
        _ => None,
    }
}

/// Finds a field by its name in any letter case.
pub fn position_of(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    exact.or_else(|| {
        let name = name.to_lowercase();
        fields
            .iter()
            .position(|field| field.name().to_lowercase() == name)
    })
}

/// The key under which Spark notes a column's declared type, if that is `CHAR(n)` or `VARCHAR(n)`.
pub const DECLARED_TEXT_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// Returns the length of a column that was declared as `CHAR(n)`.
pub fn char_length(column: &Field) -> Option<u32> {
    column
        .metadata()
        .get(DECLARED_TEXT_TYPE)?
        .strip_prefix("char(")?
        .strip_suffix(')')?
        .parse()
        .ok()
}

/// Returns the length of a column that was declared as `CHAR(n)` or `VARCHAR(n)`.
pub fn max_length(column: &Field) -> Option<u32> {
    let declared = column.metadata().get(DECLARED_TEXT_TYPE)?;
    declared
        .trim_start_matches("var")
        .strip_prefix("char(")?
        .strip_suffix(')')?
        .parse()
        .ok()
}

/// Marks a column of text as `CHAR(n)`, if there is a length.
pub fn with_char_length(mut column: Field, length: Option<u32>) -> Field {
    if let Some(length) = length {
        column
            .metadata_mut()
            .insert(DECLARED_TEXT_TYPE.to_owned(), format!("char({length})"));
    }
    column
}

/// Rewrites the parts of a type that say nothing about its values.
pub struct TypeStyle<'a> {
    /// Whether to keep `NOT NULL`, and to name the parts of lists and maps as the Parquet standard
    /// does. Otherwise everything is nullable and named as DataFusion expects.
    pub stored: bool,
    /// The zone of every timestamp that has one.
    pub zone: &'a str,
}

impl TypeStyle<'_> {
    /// Returns a field in this style, without its metadata.
    pub fn field(&self, field: &Field) -> Field {
        Field::new(
            field.name(),
            self.apply(field.data_type()),
            field.is_nullable() || !self.stored,
        )
    }

    /// Returns a type in this style.
    pub fn apply(&self, data_type: &DataType) -> DataType {
        let part = |name: &str, field: &Field| {
            Field::new(
                name,
                self.apply(field.data_type()),
                field.is_nullable() || !self.stored,
            )
        };
        match data_type {
            DataType::Struct(fields) => {
                DataType::Struct(fields.iter().map(|field| self.field(field)).collect())
            }
            DataType::List(item) => {
                let name = if self.stored { "element" } else { "item" };
                DataType::List(Arc::new(part(name, item)))
            }
            DataType::Map(entries, _) => match key_and_value(entries) {
                Some((key, value)) => {
                    let entries = if self.stored { "key_value" } else { "entries" };
                    map_named(entries, self.apply(key.data_type()), part("value", value))
                }
                None => data_type.clone(),
            },
            DataType::Timestamp(unit, Some(_)) => {
                DataType::Timestamp(*unit, Some(self.zone.into()))
            }
            other => other.clone(),
        }
    }
}

/// Returns the narrowest type of a Delta table that holds the values of a query's column.
pub fn storable_type(data_type: &DataType, column: &str) -> Result<DataType> {
    use DataType::*;
    let nested = |field: &Field| storable_type(field.data_type(), column);
    Ok(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Date32 => data_type.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Date64 => Date32,
        Null | Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale)
            if *digits <= 38 && (0..=*digits as i8).contains(scale) =>
        {
            Decimal128(*digits, *scale)
        }
        Timestamp(_, zone) => timestamp_type(zone.as_ref().map(|_| "UTC")),
        Dictionary(_, values) => storable_type(values, column)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            DataType::new_list(nested(item)?, true)
        }
        Map(entries, _) if let Some((key, value)) = key_and_value(entries) => {
            map_of(nested(key)?, nested(value)?)
        }
        Struct(fields) if !fields.is_empty() => {
            let field = |field: &Arc<Field>| Ok(Field::new(field.name(), nested(field)?, true));
            Struct(fields.iter().map(field).collect::<Result<_>>()?)
        }
        other => {
            return Err(Error::invalid(format!(
                "column `{column}`: a table cannot store the type {}",
                sql_name(other)
            ))
            .with_hint(format!("cast it, as in CAST(`{column}` AS STRING)")));
        }
    })
}

/// Says whether every value of the flat type `from` is a value of the type `to`.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let digits = |data_type: &DataType| match data_type {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        UInt64 => Some((20, 0)),
        Decimal32(all, scale)
        | Decimal64(all, scale)
        | Decimal128(all, scale)
        | Decimal256(all, scale) => Some((i16::from(*all) - i16::from(*scale), *scale)),
        _ => None,
    };
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (Dictionary(_, values), _) => widens(values, to),
        (Int8, Int16) | (Int8 | Int16, Int32) | (Int8 | Int16 | Int32, Int64) => true,
        (UInt8, Int16) | (UInt8 | UInt16, Int32) | (UInt8 | UInt16 | UInt32, Int64) => true,
        (Float16, Float32) | (Float16 | Float32 | Int8 | Int16 | Int32, Float64) => true,
        (_, Decimal128(..)) => digits(from)
            .zip(digits(to))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        (Date32, Timestamp(TimeUnit::Microsecond, None)) => true,
        (LargeUtf8 | Utf8View, Utf8) | (LargeBinary | BinaryView | FixedSizeBinary(_), Binary) => {
            true
        }
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) => {
            from <= to && from_zone.is_some() == to_zone.is_some()
        }
        _ => false,
    }
}

/// Returns the type that holds the values of both types, with struct fields matched by name.
pub fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    match (left, right) {
        (Struct(left), Struct(right)) => {
            let mut fields: Vec<Field> = left.iter().map(|field| field.as_ref().clone()).collect();
            for field in right {
                match position_of(left, field.name()) {
                    Some(at) => fields[at]
                        .set_data_type(common_type(left[at].data_type(), field.data_type())?),
                    None => fields.push(field.as_ref().clone()),
                }
            }
            Some(Struct(fields.into()))
        }
        (List(left), List(right)) => Some(DataType::new_list(
            common_type(left.data_type(), right.data_type())?,
            true,
        )),
        (Map(left, _), Map(right, _)) => {
            let (left_key, left_value) = key_and_value(left)?;
            let (right_key, right_value) = key_and_value(right)?;
            let key = common_type(left_key.data_type(), right_key.data_type())?;
            let value = common_type(left_value.data_type(), right_value.data_type())?;
            Some(map_of(key, value))
        }
        _ if widens(right, left) => Some(left.clone()),
        _ if widens(left, right) => Some(right.clone()),
        _ => None,
    }
}

/// Returns a type's name as a user would write it.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Null => "VOID".into(),
        Int8 => "TINYINT".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INT".into(),
        Int64 => "BIGINT".into(),
        Float32 => "FLOAT".into(),
        Float64 => "DOUBLE".into(),
        Utf8 | LargeUtf8 | Utf8View => "STRING".into(),
        Date32 => "DATE".into(),
        Timestamp(_, Some(_)) => "TIMESTAMP".into(),
        Timestamp(_, None) => "TIMESTAMP_NTZ".into(),
        Decimal128(digits, scale) | Decimal256(digits, scale) => {
            format!("DECIMAL({digits},{scale})")
        }
        List(item) => format!("ARRAY<{}>", sql_name(item.data_type())),
        Map(entries, _) if let Some((key, value)) = key_and_value(entries) => {
            format!(
                "MAP<{}, {}>",
                sql_name(key.data_type()),
                sql_name(value.data_type())
            )
        }
        Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{}: {}", field.name(), sql_name(field.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Time32(_) | Time64(_) => "TIME".into(),
        other => other.to_string().to_ascii_uppercase(),
    }
}

/// Returns the field with each flat type in it replaced, in the order of the schema.
pub(crate) fn map_leaves(field: &Field, replace: &mut impl FnMut(&DataType) -> DataType) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|field| map_leaves(field, replace))
                .collect(),
        ),
        DataType::List(item) => DataType::List(Arc::new(map_leaves(item, replace))),
        DataType::Map(entries, sorted) => {
            DataType::Map(Arc::new(map_leaves(entries, replace)), *sorted)
        }
        leaf => replace(leaf),
    })
}

/// Says whether the type, or any type inside it, passes the test.
pub fn contains_type(data_type: &DataType, test: &impl Fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::Struct(fields) => fields
                .iter()
                .any(|field| contains_type(field.data_type(), test)),
            DataType::List(inner) | DataType::Map(inner, _) => {
                contains_type(inner.data_type(), test)
            }
            _ => false,
        }
}

/// Refuses fields whose names differ only in letter case, at any depth.
pub fn check_distinct_names(data_type: &DataType) -> Result<(), String> {
    match data_type {
        DataType::Struct(fields) => {
            let mut seen = std::collections::HashMap::new();
            for field in fields {
                if let Some(first) = seen.insert(field.name().to_lowercase(), field.name()) {
                    return Err(format!(
                        "`{first}` and `{}` name the same column",
                        field.name()
                    ));
                }
                check_distinct_names(field.data_type())?;
            }
            Ok(())
        }
        DataType::List(inner) | DataType::Map(inner, _) => check_distinct_names(inner.data_type()),
        _ => Ok(()),
    }
}
