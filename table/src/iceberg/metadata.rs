//! A table's metadata file.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use redeal_common::{Error, Result, unsupported};
use redeal_storage::{Access, Location};
use serde::Deserialize;

use super::partitions::{PartitionField, Spec};
use super::schema::Schema;
use crate::interface::properties::Properties;

const FOLDER: &str = "metadata";
const PLAIN_SUFFIX: &str = ".metadata.json";
const COMPRESSED_SUFFIXES: [&str; 2] = [".gz.metadata.json", ".metadata.json.gz"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default)]
    pub properties: Properties,
    #[serde(default)]
    pub schemas: Vec<Schema>,
    current_schema_id: Option<i32>,
    #[serde(default)]
    partition_specs: Vec<Spec>,
    current_snapshot_id: Option<i64>,
    #[serde(default)]
    snapshots: Vec<Snapshot>,
    /// When each snapshot became the current one, the oldest first.
    #[serde(default)]
    pub snapshot_log: Vec<LogEntry>,
    #[serde(default)]
    pub refs: BTreeMap<String, Reference>,
    /// Version 1 may have these two in place of the lists.
    schema: Option<Schema>,
    partition_spec: Option<Vec<PartitionField>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    pub manifest_list: Option<String>,
    pub schema_id: Option<i32>,
    #[serde(default)]
    pub summary: BTreeMap<String, String>,
    /// The key with which the manifest list is encrypted.
    pub key_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

/// A branch or a tag.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: String,
}

impl Metadata {
    pub fn read(file: &Location, access: &Access) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "format-version")]
            version: u32,
        }
        access.check(file)?;
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::data(format!("{file} is no sound Iceberg metadata: {cause}"))
        };
        let missing = || Error::data(format!("the Iceberg metadata {file} does not exist"));
        let mut json = Vec::from(file.read()?.ok_or_else(missing)?);
        if (COMPRESSED_SUFFIXES.iter()).any(|suffix| file.name().ends_with(suffix)) {
            let compressed = std::mem::take(&mut json);
            let inflated = MultiGzDecoder::new(&compressed[..]).read_to_end(&mut json);
            inflated.map_err(|error| damaged(&error))?;
        }
        let Versioned { version } = serde_json::from_slice(&json).map_err(|own| damaged(&own))?;
        if !(1..=3).contains(&version) {
            return Err(unsupported(format!("an Iceberg table of version {version}")).at(file));
        }
        let mut metadata: Self = serde_json::from_slice(&json).map_err(|own| damaged(&own))?;
        if metadata.schemas.is_empty() {
            metadata.schemas.extend(metadata.schema.take());
        }
        if metadata.partition_specs.is_empty() {
            let fields = metadata.partition_spec.take().unwrap_or_default();
            metadata.partition_specs.push(Spec { spec_id: 0, fields });
        }
        Ok(metadata)
    }

    /// Returns a schema by its id, or else the current one.
    pub fn schema(&self, id: Option<i32>) -> Result<&Schema> {
        let id = id.or(self.current_schema_id);
        let mut schemas = self.schemas.iter();
        let found = schemas.find(|schema| id.is_none_or(|id| schema.id == id));
        found.ok_or_else(|| self.lacks("schema", id.unwrap_or_default().into()))
    }

    pub fn spec(&self, id: i64) -> Result<&Spec> {
        let found = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        found.ok_or_else(|| self.lacks("partition spec", id))
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|own| own.snapshot_id == id)
    }

    /// Returns `None` for a table that has never had rows.
    pub fn current_snapshot(&self) -> Result<Option<&Snapshot>> {
        let id = self.current_snapshot_id.filter(|id| *id != -1);
        id.map(|id| self.snapshot(id).ok_or_else(|| self.lacks("snapshot", id)))
            .transpose()
    }

    fn lacks(&self, what: &str, id: i64) -> Error {
        let table = &self.location;
        Error::data(format!("the metadata of {table} lacks its {what} {id}"))
    }
}

/// Reads a path in a table's metadata. Unlike a URL, it has no escapes.
pub(crate) fn location_of(path: &str) -> Result<Location> {
    let local = path.strip_prefix("file://").or(path.strip_prefix("file:"));
    let path = local.unwrap_or(path);
    if !path.starts_with('/') && !path.contains("://") {
        return Err(unsupported(format!(
            "the relative path {path} in an Iceberg table"
        )));
    }
    Location::from_text(path)
}

fn stem_of(name: &str) -> Option<&str> {
    let mut suffixes = COMPRESSED_SUFFIXES.into_iter().chain([PLAIN_SUFFIX]);
    suffixes.find_map(|suffix| name.strip_suffix(suffix))
}

/// Returns the metadata file that a statement means by a path, or `None` if there is no table.
///
/// A table without a catalog commits by creating the next of the files `v1`, `v2` and so on. The
/// files of any other table are written before its catalog accepts them, so the folder cannot tell
/// which one counts.
pub(crate) fn current_metadata_file(path: &Location, access: &Access) -> Result<Option<Location>> {
    if stem_of(&path.name()).is_some() {
        return Ok(Some(path.clone()));
    }
    let folder = path.join(FOLDER);
    access.check(&folder)?;
    let mut names = folder.names()?;
    names.retain(|name| stem_of(name).is_some() && !name.starts_with('.'));
    let number_of = |name: &str| stem_of(name)?.strip_prefix('v')?.parse::<u64>().ok();
    let Some(latest) = names.iter().max_by_key(|name| (number_of(name), *name)) else {
        return Ok(None);
    };
    // A table that has been registered in a catalog since has files of both kinds.
    if names.iter().all(|name| number_of(name).is_some()) {
        return Ok(Some(folder.join(latest)));
    }
    let newest = names.iter().filter(|name| number_of(name).is_none()).max();
    Err(Error::invalid(format!(
        "only its catalog knows the current metadata of the Iceberg table at {path}"
    ))
    .with_hint(format!(
        "name the table in its metastore, or name a metadata file, as in iceberg.`{}`",
        folder.join(newest.unwrap_or(latest))
    )))
}
