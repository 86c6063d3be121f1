//! Gives a file's columns the names that its table has for them, where those differ by more than
//! letter case.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::error::ArrowError;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use redeal_common::{Error, Result};

use super::{Columns, Reading};
use crate::columns::{check_distinct_names, key_and_value, position_of};

/// The key of a field's metadata that holds its name in the files of a Delta table with mapping.
pub const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
/// The key of a field's metadata that holds its id in such a table.
pub const MAPPING_ID: &str = "delta.columnMapping.id";
/// The key of a field's metadata that lists, as JSON, its names in the files that have no ids.
pub const NAMES_WITHOUT_ID: &str = "redeal.namesWithoutId";
/// The key of a column's metadata that holds, as text, its value in the files that lack it.
pub const VALUE_IF_ABSENT: &str = "redeal.valueIfAbsent";

/// Returns the name that a table's column or field has in its files and its log.
pub fn physical_name(field: &Field, columns: Columns) -> &str {
    let is_mapped = matches!(columns, Columns::MappedByName | Columns::MappedById);
    field
        .metadata()
        .get(PHYSICAL_NAME)
        .filter(|_| is_mapped)
        .unwrap_or(field.name())
}

/// Returns the id of a table's column or field, in a table that finds them in its files by id.
///
/// A table format gives ids by putting them in the metadata of its schema's fields, under the key
/// that the Parquet reader uses, and by reading with [`Columns::MappedById`].
pub fn field_id(field: &Field) -> Option<&String> {
    let metadata = field.metadata();
    metadata
        .get(MAPPING_ID)
        .or(metadata.get(PARQUET_FIELD_ID_META_KEY))
}

impl Reading {
    /// Returns a file's columns under the names that its table has for them.
    pub(super) fn as_in_table(&self, in_file: &Fields) -> Result<Fields> {
        if self.options.by_position && self.columns == Columns::Declared {
            return by_position(in_file, &self.fields);
        }
        if self.columns == Columns::Positional {
            check_none_has_moved(in_file, &self.fields)?;
            return by_position(in_file, &self.fields);
        }
        by_name(in_file, &self.fields, self.columns)
    }
}

/// Nothing tells whether such a column was renamed, or whether another was dropped before it.
fn check_none_has_moved(in_file: &Fields, in_table: &Fields) -> Result<()> {
    for (at, field) in in_file.iter().enumerate() {
        if position_of(in_table, field.name()).is_some_and(|now| now != at) {
            return Err(Error::data(format!(
                "it has the column `{}` at another position than its table, and engines read that \
                 differently",
                field.name()
            )));
        }
    }
    Ok(())
}

fn by_position(in_file: &Fields, in_table: &Fields) -> Result<Fields> {
    let rename = |(at, field): (usize, &FieldRef)| {
        let name = match in_table.get(at) {
            Some(known) if !has_same_order(field.data_type(), known.data_type()) => {
                return Err(Error::data(format!(
                    "its columns match by position, but the fields inside `{}` have other names \
                     or another order than in the table, and engines read that differently",
                    known.name()
                )));
            }
            Some(known) => known.name().clone(),
            None => format!("\0{at}"),
        };
        Ok(field.as_ref().clone().with_name(name))
    };
    in_file.iter().enumerate().map(rename).collect()
}

/// Says whether the fields of the structs in two types match alike by name and by position.
fn has_same_order(in_file: &DataType, in_table: &DataType) -> bool {
    use DataType::*;
    match (in_file, in_table) {
        (Struct(own), Struct(known)) => own.iter().zip(known).all(|(own, known)| {
            own.name().eq_ignore_ascii_case(known.name())
                && has_same_order(own.data_type(), known.data_type())
        }),
        (List(own), List(known)) => has_same_order(own.data_type(), known.data_type()),
        (Map(own, _), Map(known, _))
            if let Some((own, known)) = key_and_value(own).zip(key_and_value(known)) =>
        {
            has_same_order(own.0.data_type(), known.0.data_type())
                && has_same_order(own.1.data_type(), known.1.data_type())
        }
        _ => true,
    }
}

/// Returns a file's columns under the names of the table's columns that they match by name or id.
pub(super) fn by_name(in_file: &Fields, in_table: &Fields, columns: Columns) -> Result<Fields> {
    check_distinct_names(&DataType::Struct(in_file.clone())).map_err(Error::data)?;
    let is_shared = |field: &FieldRef| position_of(in_table, field.name()).is_some();
    match columns {
        Columns::MappedById
            if !any_has(in_file, PARQUET_FIELD_ID_META_KEY)
                && !any_has(in_table, NAMES_WITHOUT_ID) =>
        {
            Err(Error::data(
                "its table finds columns by id, but the file has no ids",
            ))
        }
        Columns::MappedByName | Columns::MappedById => Ok(mapped(in_file, in_table, columns)),
        Columns::Declared if !in_file.iter().any(is_shared) => {
            // Hive names the columns of a query's result by their positions.
            if !in_file
                .iter()
                .zip(0..)
                .all(|(field, at)| *field.name() == format!("_col{at}"))
            {
                let names: Vec<_> = in_file.iter().map(|field| field.name().as_str()).collect();
                return Err(Error::data(format!(
                    "none of its columns ({}) is in the table",
                    names.join(", ")
                )));
            }
            let name = |at: usize, own: &FieldRef| in_table.get(at).unwrap_or(own).name().clone();
            Ok(in_file
                .iter()
                .enumerate()
                .map(|(at, field)| field.as_ref().clone().with_name(name(at, field)))
                .collect())
        }
        _ => Ok(in_file.clone()),
    }
}

fn any_has(fields: &Fields, key: &str) -> bool {
    fields
        .iter()
        .any(|field| field.metadata().contains_key(key))
}

fn names_without_id(field: &Field) -> Vec<String> {
    let names = field.metadata().get(NAMES_WITHOUT_ID);
    let names = names.and_then(|json| serde_json::from_str(json).ok());
    names.unwrap_or_default()
}

fn mapped(in_file: &Fields, in_table: &Fields, columns: Columns) -> Fields {
    let rename = |(at, field): (usize, &FieldRef)| {
        let is_same = |known: &&FieldRef| match columns {
            // The columns that a change data feed adds have no ids.
            Columns::MappedById if let Some(id) = field_id(known) => {
                match field.metadata().get(PARQUET_FIELD_ID_META_KEY) {
                    Some(own) => own == id,
                    None => names_without_id(known).contains(field.name()),
                }
            }
            _ => physical_name(known, columns).eq_ignore_ascii_case(field.name()),
        };
        match in_table.iter().find(is_same) {
            Some(known) => with_mapped_parts(field, known, columns).with_name(known.name()),
            // The column was dropped, and a later column may bear its name.
            None => field.as_ref().clone().with_name(format!("\0{at}")),
        }
    };
    in_file.iter().enumerate().map(rename).collect()
}

fn with_mapped_parts(in_file: &Field, in_table: &Field, columns: Columns) -> Field {
    use DataType::*;
    let part = |in_file: &FieldRef, in_table: &FieldRef| {
        Arc::new(with_mapped_parts(in_file, in_table, columns))
    };
    in_file
        .clone()
        .with_data_type(match (in_file.data_type(), in_table.data_type()) {
            (Struct(own), Struct(known)) => Struct(mapped(own, known, columns)),
            (List(own), List(known)) => List(part(own, known)),
            (Map(entries, sorted), Map(known, _))
                if let (Struct(own), Struct(known)) = (entries.data_type(), known.data_type()) =>
            {
                let pair = Struct(
                    own.iter()
                        .zip(known)
                        .map(|(own, known)| part(own, known))
                        .collect(),
                );
                Map(
                    Arc::new(entries.as_ref().clone().with_data_type(pair)),
                    *sorted,
                )
            }
            (other, _) => other.clone(),
        })
}

/// Returns the same values, with the field names of a type that differs in nothing else.
pub(super) fn relabel(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    fn relabel(data: &ArrayData, to: &DataType) -> Result<ArrayData, ArrowError> {
        let parts = match to {
            DataType::Struct(fields) => &fields[..],
            DataType::List(inner) | DataType::Map(inner, _) => std::slice::from_ref(inner),
            _ => return Ok(data.clone()),
        };
        let children = data
            .child_data()
            .iter()
            .zip(parts)
            .map(|(child, part)| relabel(child, part.data_type()));
        data.clone()
            .into_builder()
            .data_type(to.clone())
            .child_data(children.collect::<Result<_, _>>()?)
            .build()
    }
    if !to.is_nested() || array.data_type() == to {
        return Ok(Arc::clone(array));
    }
    relabel(&array.to_data(), to).map(make_array)
}
