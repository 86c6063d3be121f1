//! A table's columns, which its latest write states as an Avro schema.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::{position_of, storable_type};
use redeal_formats::columns_of_avro_schema;
use redeal_storage::Location;
use serde_json::Value;

use super::METADATA_FOLDER;
use super::config::Config;
use super::timeline::{Timeline, Write};

pub(super) const RECORD_KEY: &str = "_hoodie_record_key";
/// The columns that Hudi puts before a table's own.
pub(super) const META_COLUMNS: [&str; 5] = [
    "_hoodie_commit_time",
    "_hoodie_commit_seqno",
    RECORD_KEY,
    "_hoodie_partition_path",
    "_hoodie_file_name",
];

/// Returns the table's columns in the types of its Avro schema.
pub(super) fn written_columns(config: &Config, timeline: &Timeline) -> Result<Fields> {
    let commits = || timeline.writes.iter().rev().map(|write| &write.commit);
    let by_user = commits().filter(|commit| !commit.is_maintenance());
    let stated = by_user.chain(commits()).find_map(|own| own.extra("schema"));
    let schema = stated.or(config.get("hoodie.table.create.schema"));
    let schema = schema.ok_or_else(|| Error::data("no write has given the table any columns"))?;
    let own = columns_of_avro_schema(schema)?;
    let meta = META_COLUMNS
        .into_iter()
        .filter(|name| config.has_meta_columns() && position_of(&own, name).is_none())
        .map(|name| Field::new(name, DataType::Utf8, true).into());
    Ok(meta.chain(own.iter().cloned()).collect())
}

/// Returns the columns in the types that queries see.
pub(super) fn as_queried(written: &Fields) -> Result<Fields> {
    let column = |field: &Field| {
        let data_type = storable_type(field.data_type(), field.name())?;
        Ok(Field::new(field.name(), data_type, true))
    };
    written.iter().map(|field| column(field)).collect()
}

/// Refuses a table in which a name has meant different columns, or a column has had different
/// names. Only Hudi's schema-on-read allows that, and it finds such columns by their ids.
pub(super) fn check_names_are_stable(root: &Location, timeline: &Timeline) -> Result<()> {
    let has_ids = |write: &Write| write.commit.extra("latest_schema").is_some();
    if !timeline.writes.iter().any(has_ids) {
        return Ok(());
    }
    let folder = root.join(METADATA_FOLDER).join(".schema");
    let names = folder.names()?.into_iter();
    let latest = names.filter(|name| name.ends_with(".schemacommit")).max();
    let file = folder.join(latest.as_deref().unwrap_or_default());
    let damaged = || {
        Error::data(format!(
            "the history of columns in {file} is missing or damaged"
        ))
    };
    let bytes = latest
        .and_then(|_| file.read().transpose())
        .ok_or_else(damaged)??;
    let history: Value = serde_json::from_slice(&bytes).map_err(|_| damaged())?;

    let mut paths_by_id = BTreeMap::new();
    let mut ids_by_path = BTreeMap::new();
    for schema in history["schemas"].as_array().ok_or_else(damaged)? {
        let mut fields = Vec::new();
        add_fields(schema, "", &mut fields);
        for (id, path) in fields {
            let known_path = paths_by_id.entry(id).or_insert_with(|| path.clone());
            let known_id = ids_by_path.entry(path.clone()).or_insert(id);
            if *known_path != path || *known_id != id {
                return Err(Error::invalid(format!(
                    "the column `{known_path}` has been renamed, or dropped and added again, \
                     which is not supported in a Hudi table"
                ))
                .with_hint("copy the table with Hudi"));
            }
        }
    }
    Ok(())
}

/// Adds the id and the path of each field within a type.
fn add_fields(data_type: &Value, prefix: &str, found: &mut Vec<(i64, String)>) {
    for field in data_type["fields"].as_array().into_iter().flatten() {
        let name = field["name"].as_str().unwrap_or_default().to_lowercase();
        let path = format!("{prefix}{name}");
        add_fields(&field["type"], &format!("{path}."), found);
        found.push((field["id"].as_i64().unwrap_or_default(), path));
    }
    for part in ["element", "key", "value"] {
        if data_type[part].is_object() {
            add_fields(&data_type[part], &format!("{prefix}{part}."), found);
        }
    }
}
