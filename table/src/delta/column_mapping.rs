//! Column mapping, under which a column keeps one name in the files and the log, whatever the table
//! calls it.
//!
//! Each column and each field of a struct has an id and a physical name in its metadata. No id is
//! given out twice, so a new column never shows the values of a dropped one.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use redeal_common::{Error, Hasher, Result, unsupported};
use redeal_formats::columns::position_of;
use redeal_formats::{Columns, MAPPING_ID, PHYSICAL_NAME, field_id, physical_name};

use super::properties::COLUMN_MAPPING;
use crate::interface::properties::{Properties, property};
use crate::interface::{Definition, Partitioning};

/// The property that holds the highest id that the table has given out.
pub(super) const HIGHEST_ID: &str = "delta.columnMapping.maxColumnId";
/// The start of the keys in a field's metadata that belong to column mapping.
const METADATA_PREFIX: &str = "delta.columnMapping.";

/// Returns how a table with these properties finds its columns in its files.
pub(super) fn mode_of(properties: &Properties) -> Columns {
    match property(properties, COLUMN_MAPPING).map(str::to_lowercase) {
        Some(mode) if mode == "name" => Columns::MappedByName,
        Some(mode) if mode == "id" => Columns::MappedById,
        _ => Columns::Logged,
    }
}

pub(super) fn is_mapped(table: &Definition) -> bool {
    mode_of(&table.properties) != Columns::Logged
}

/// Returns the partition columns under the names that the log has for them.
pub(super) fn logged_partitioning(table: &Definition) -> Partitioning {
    let mode = mode_of(&table.properties);
    let renamed = |column: &FieldRef| {
        let name = physical_name(column, mode);
        Arc::new(Field::clone(column).with_name(name))
    };
    Partitioning {
        columns: table.partitioning.columns.iter().map(renamed).collect(),
    }
}

/// Which physical name a field gets together with its id.
#[derive(Clone, Copy)]
enum Naming {
    /// Files hold the field under its present name already.
    Present,
    /// No file holds the field, though some may hold a dropped one of its name.
    Unique,
}

/// Maps the columns of a table that starts without files, if its properties ask for that.
pub(super) fn map_new_table(table: &mut Definition) -> Result<()> {
    // The columns may have been copied from another table.
    forget_mapping(table)?;
    assign_ids(table, Naming::Unique)
}

/// Follows a change of the properties of a table whose mode was `before`.
pub(super) fn follow_mode(table: &mut Definition, before: Columns) -> Result<()> {
    match (before, mode_of(&table.properties)) {
        (before, now) if before == now => Ok(()),
        (Columns::Logged, Columns::MappedByName) => {
            forget_mapping(table)?;
            assign_ids(table, Naming::Present)
        }
        (Columns::Logged, _) => Err(Error::invalid(
            "the table's files have no ids, so its columns can only be mapped by name",
        )),
        _ => Err(
            unsupported("turning column mapping off, or changing its mode,")
                .with_hint("to rewrite the rows, use CREATE TABLE … AS SELECT"),
        ),
    }
}

/// Gives a table other columns. Those that it has had before still carry their ids.
pub(super) fn set_columns(table: &mut Definition, columns: Fields) -> Result<()> {
    let is_mapped = is_mapped(table);
    let present_name = |key: &FieldRef| {
        let is_same = |column: &&FieldRef| is_mapped && field_id(column) == field_id(key);
        columns.iter().find(is_same).unwrap_or(key).name().clone()
    };
    let keys: Vec<_> = table
        .partitioning
        .columns
        .iter()
        .map(present_name)
        .collect();
    table.partitioning = Partitioning::named(&columns, &keys)?;
    table.schema = Arc::new(Schema::new(columns));
    assign_ids(table, Naming::Unique)
}

/// Keeps a table that is replaced or restored from giving out an id of the table as it is `now`.
pub(super) fn keep_highest_id(now: &Properties, next: &mut Properties) {
    let highest = highest_id(now).max(highest_id(next));
    if mode_of(next) != Columns::Logged {
        next.insert(HIGHEST_ID.into(), highest.to_string());
    }
}

fn highest_id(properties: &Properties) -> u32 {
    let stated = property(properties, HIGHEST_ID);
    stated.and_then(|id| id.parse().ok()).unwrap_or(0)
}

fn forget_mapping(table: &mut Definition) -> Result<()> {
    change_fields(table, &mut |field| {
        let metadata = field.metadata_mut();
        metadata.retain(|key, _| !key.starts_with(METADATA_PREFIX));
    })
}

/// Gives an id and a physical name to each field of a mapped table that has none.
fn assign_ids(table: &mut Definition, naming: Naming) -> Result<()> {
    if !is_mapped(table) {
        return Ok(());
    }
    let in_use = fields_by_id(table.schema.fields()).into_keys();
    let in_use = in_use.filter_map(|id| id.parse().ok());
    let mut highest = in_use.fold(highest_id(&table.properties), u32::max);
    change_fields(table, &mut |field| {
        if field.metadata().contains_key(MAPPING_ID) {
            return;
        }
        highest = highest.saturating_add(1);
        let name = match naming {
            Naming::Present => field.name().clone(),
            Naming::Unique => unique_name(highest, field.name()),
        };
        let metadata = field.metadata_mut();
        metadata.insert(MAPPING_ID.into(), highest.to_string());
        metadata.insert(PHYSICAL_NAME.into(), name);
    })?;
    if i32::try_from(highest).is_err() {
        return Err(Error::invalid("the table has no id left for a new column"));
    }
    (table.properties).insert(HIGHEST_ID.into(), highest.to_string());
    Ok(())
}

/// The name is in the files, so it is not random: a job that is planned again writes the same bytes.
fn unique_name(id: u32, name: &str) -> String {
    let mut hasher = Hasher::default();
    hasher.number(id.into()).field(name);
    let digest = hasher.finish().0;
    let bytes = std::array::from_fn(|at| digest[at]);
    format!("col-{}", uuid::Builder::from_custom_bytes(bytes).as_uuid())
}

/// Changes each column of a table and each field of its structs, the outer ones first.
fn change_fields(table: &mut Definition, change: &mut dyn FnMut(&mut Field)) -> Result<()> {
    fn in_fields(fields: &Fields, change: &mut dyn FnMut(&mut Field)) -> Fields {
        let changed = |field: &FieldRef| {
            let mut field = Field::clone(field);
            change(&mut field);
            in_parts(&field, change)
        };
        fields.iter().map(changed).collect()
    }
    fn in_parts(field: &Field, change: &mut dyn FnMut(&mut Field)) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Struct(fields) => DataType::Struct(in_fields(fields, change)),
            other => {
                let parts = unnamed_parts(other).iter();
                with_parts(other, parts.map(|part| in_parts(part, change)).collect())
            }
        };
        Arc::new(field.clone().with_data_type(data_type))
    }
    let columns = in_fields(table.schema.fields(), change);
    table.partitioning = Partitioning::named(&columns, &table.partitioning.names())?;
    table.schema = Arc::new(Schema::new(columns));
    Ok(())
}

/// Returns the element of a list, or the key and the value of a map. They have no ids.
fn unnamed_parts(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::List(element) => std::slice::from_ref(element),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => pair,
        _ => &[],
    }
}

/// Returns a type with other [`unnamed_parts`].
fn with_parts(data_type: &DataType, parts: Vec<FieldRef>) -> DataType {
    match (data_type, &parts[..]) {
        (DataType::List(_), [element]) => DataType::List(Arc::clone(element)),
        (DataType::Map(entries, sorted), _) => {
            let entries = Field::clone(entries).with_data_type(DataType::Struct(parts.into()));
            DataType::Map(Arc::new(entries), *sorted)
        }
        _ => data_type.clone(),
    }
}

/// Returns the names of all fields that have an id, at any depth, by their ids.
fn fields_by_id(fields: &[FieldRef]) -> HashMap<&str, &str> {
    let mut names = HashMap::new();
    for field in fields {
        if let Some(id) = field.metadata().get(MAPPING_ID) {
            names.insert(id.as_str(), field.name().as_str());
        }
        names.extend(fields_by_id(match field.data_type() {
            DataType::Struct(inner) => inner,
            other => unnamed_parts(other),
        }));
    }
    names
}

/// A column or a field of a struct that a change takes away, under the name that it had.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lost<'a> {
    Renamed(&'a str),
    Dropped(&'a str),
}

/// Returns what a mapped table loses if its columns change from `old` to `new`.
pub(super) fn lost_fields<'a>(old: &'a Fields, new: &Fields) -> Vec<Lost<'a>> {
    let now = fields_by_id(new);
    let mut lost = Vec::new();
    for (id, name) in fields_by_id(old) {
        match now.get(id) {
            None => lost.push(Lost::Dropped(name)),
            Some(present) if *present != name => lost.push(Lost::Renamed(name)),
            Some(_) => {}
        }
    }
    lost.sort_unstable();
    lost
}

/// Says whether the files of an older definition hold a column, and its fields, under the names by
/// which the present definition looks for them.
pub(super) fn is_stored_alike(old: &Field, old_mode: Columns, now: &Field, mode: Columns) -> bool {
    let is_alike = |old: &FieldRef, now: &FieldRef| is_stored_alike(old, old_mode, now, mode);
    let has_parts_alike = match (old.data_type(), now.data_type()) {
        (DataType::Struct(old), DataType::Struct(now)) => old.iter().all(|field| {
            position_of(now, field.name()).is_some_and(|at| is_alike(field, &now[at]))
        }),
        (old, now) => {
            let mut parts = unnamed_parts(old).iter().zip(unnamed_parts(now));
            parts.all(|(old, now)| is_alike(old, now))
        }
    };
    let has_same_id = old_mode != Columns::Logged && field_id(old) == field_id(now);
    has_parts_alike
        && physical_name(old, old_mode).eq_ignore_ascii_case(physical_name(now, mode))
        && (mode != Columns::MappedById || has_same_id)
}

/// Returns the columns of new rows with the names and the ids that the table's files give them.
/// They are the table's own columns in its order, and perhaps further ones, which stay as they are.
pub(super) fn as_in_files(columns: &Fields, table: &Fields) -> Fields {
    let column = |(at, own): (usize, &FieldRef)| match table.get(at) {
        Some(known) => {
            let id = field_id(known).map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.clone()));
            with_stored_parts(own, known)
                .with_name(physical_name(known, Columns::MappedByName))
                .with_metadata(HashMap::from_iter(id))
        }
        None => Field::clone(own),
    };
    columns.iter().enumerate().map(column).collect()
}

fn with_stored_parts(own: &Field, known: &Field) -> Field {
    let data_type = match (own.data_type(), known.data_type()) {
        (DataType::Struct(own), DataType::Struct(known)) => {
            DataType::Struct(as_in_files(own, known))
        }
        (own, known) => {
            let parts = unnamed_parts(own).iter().zip(unnamed_parts(known));
            let parts = parts.map(|(own, known)| Arc::new(with_stored_parts(own, known)));
            with_parts(own, parts.collect())
        }
    };
    own.clone().with_data_type(data_type)
}
