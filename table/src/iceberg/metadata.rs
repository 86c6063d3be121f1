//! A table's metadata file.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use redeal_common::{Error, Result, unsupported};
use redeal_storage::{Access, Location};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::schema::Schema;
use super::spec::{PartitionField, SortOrder, Spec};
use crate::interface::properties::Properties;

pub(super) const MAIN: &str = "main";
pub(super) const FOLDER: &str = "metadata";
pub(super) const PLAIN_SUFFIX: &str = ".metadata.json";
/// The members that list files of statistics by their snapshots.
pub(super) const STATISTICS: [&str; 2] = ["statistics", "partition-statistics"];
const COMPRESSED_SUFFIXES: [&str; 2] = [".gz.metadata.json", ".metadata.json.gz"];

/// The members that redeal does not know, which it writes back as they are.
type Others = Map<String, Value>;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Metadata {
    pub format_version: u32,
    pub table_uuid: Option<String>,
    pub location: String,
    #[serde(default)]
    pub last_sequence_number: i64,
    #[serde(default)]
    pub last_updated_ms: i64,
    #[serde(default)]
    pub last_column_id: i32,
    #[serde(default)]
    pub properties: Properties,
    #[serde(default)]
    pub schemas: Vec<Schema>,
    pub current_schema_id: Option<i32>,
    #[serde(default)]
    pub partition_specs: Vec<Spec>,
    #[serde(default)]
    pub default_spec_id: i64,
    #[serde(default)]
    pub last_partition_id: i64,
    #[serde(default)]
    pub sort_orders: Vec<SortOrder>,
    #[serde(default)]
    pub default_sort_order_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_snapshot_id: Option<i64>,
    #[serde(default)]
    pub snapshots: Vec<Snapshot>,
    /// When each snapshot became the current one, the oldest first.
    #[serde(default)]
    pub snapshot_log: Vec<LogEntry>,
    /// The earlier metadata files, the oldest first.
    #[serde(default)]
    pub metadata_log: Vec<EarlierFile>,
    #[serde(default)]
    pub refs: BTreeMap<String, Reference>,
    /// Version 1 may have these two in place of the lists.
    #[serde(skip_serializing)]
    pub schema: Option<Schema>,
    #[serde(skip_serializing)]
    pub partition_spec: Option<Vec<PartitionField>>,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    #[serde(default)]
    pub timestamp_ms: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest_list: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub summary: BTreeMap<String, String>,
    /// The key with which the manifest list is encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    #[serde(flatten)]
    pub others: Others,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct LogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct EarlierFile {
    pub metadata_file: String,
    pub timestamp_ms: i64,
}

/// A branch or a tag.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_snapshots_to_keep: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_snapshot_age_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_ref_age_ms: Option<i64>,
}

impl Reference {
    pub fn is_branch(&self) -> bool {
        self.kind == "branch"
    }
}

impl Snapshot {
    /// Returns the number by which statements and reports know the snapshot. Version 1 of the format
    /// has no sequence numbers.
    pub fn version(&self) -> u64 {
        match self.sequence_number {
            0 => self.snapshot_id.cast_unsigned(),
            number => number.cast_unsigned(),
        }
    }

    pub fn says(&self, key: &str) -> Option<&str> {
        self.summary.get(key).map(String::as_str)
    }
}

impl Metadata {
    pub fn read(file: &Location, access: &Access) -> Result<Self> {
        access.check(file)?;
        let missing = || Error::data(format!("the Iceberg metadata {file} does not exist"));
        let mut json = Vec::from(file.read()?.ok_or_else(missing)?);
        if is_compressed(file) {
            let compressed = std::mem::take(&mut json);
            let inflated = MultiGzDecoder::new(&compressed[..]).read_to_end(&mut json);
            inflated.map_err(|error| damaged(file, error))?;
        }
        Self::parse(&json, file)
    }

    /// `source` says in messages where the text comes from.
    pub fn parse(json: &[u8], source: &dyn Display) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            #[serde(rename = "format-version")]
            version: u32,
        }
        let damaged = |error| damaged(source, error);
        let parsed: serde_json::Result<Self> = serde_json::from_slice(json);
        // A later version may have another shape, and is not damaged for that.
        let version = match &parsed {
            Ok(metadata) => metadata.format_version,
            Err(_) => (serde_json::from_slice::<Versioned>(json).map_err(damaged)?).version,
        };
        if !(1..=3).contains(&version) {
            return Err(unsupported(format!("an Iceberg table of version {version}")).at(source));
        }
        let mut metadata = parsed.map_err(damaged)?;
        if metadata.schemas.is_empty() {
            metadata.schemas.extend(metadata.schema.take());
        }
        if metadata.partition_specs.is_empty() {
            let fields = metadata.partition_spec.take().unwrap_or_default();
            metadata.partition_specs.push(Spec { spec_id: 0, fields });
        }
        metadata.current_snapshot_id.take_if(|id| *id == -1);
        Ok(metadata)
    }

    /// Returns the metadata without its history, and with this snapshot as the current one.
    pub fn with_only(&self, snapshot: Option<&Snapshot>) -> Self {
        Self {
            current_snapshot_id: snapshot.map(|own| own.snapshot_id),
            snapshots: Vec::from_iter(snapshot.cloned()),
            snapshot_log: Vec::new(),
            metadata_log: Vec::new(),
            refs: BTreeMap::new(),
            others: Others::new(),
            ..self.clone()
        }
    }

    /// Returns a snapshot and then its ancestors, as far as they have not expired.
    pub fn lineage(&self, id: Option<i64>) -> impl Iterator<Item = &Snapshot> {
        let by_id = self.snapshots.iter().map(|own| (own.snapshot_id, own));
        let mut unseen = HashMap::<_, _>::from_iter(by_id);
        let first = id.and_then(|id| unseen.remove(&id));
        std::iter::successors(first, move |child| {
            unseen.remove(&child.parent_snapshot_id?)
        })
    }

    /// Returns the snapshot that has this [`Snapshot::version`].
    pub fn snapshot_of_version(&self, version: u64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|own| own.version() == version)
    }

    pub fn default_spec(&self) -> Result<&Spec> {
        self.spec(self.default_spec_id)
    }

    pub fn default_sort_order(&self) -> Option<&SortOrder> {
        let mut orders = self.sort_orders.iter();
        orders.find(|order| order.order_id == self.default_sort_order_id)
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
        let id = self.current_snapshot_id;
        id.map(|id| self.snapshot(id).ok_or_else(|| self.lacks("snapshot", id)))
            .transpose()
    }

    fn lacks(&self, what: &str, id: i64) -> Error {
        let table = &self.location;
        Error::data(format!("the metadata of {table} lacks its {what} {id}"))
    }
}

fn damaged(source: &dyn Display, cause: impl Display) -> Error {
    Error::data(format!("{source} is no sound Iceberg metadata: {cause}"))
}

pub(super) fn is_compressed(file: &Location) -> bool {
    (COMPRESSED_SUFFIXES.iter()).any(|suffix| file.name().ends_with(suffix))
}

/// Reads a path in a table's metadata. Unlike a URL, it has no escapes.
pub(super) fn location_of(path: &str) -> Result<Location> {
    let local = path.strip_prefix("file://").or(path.strip_prefix("file:"));
    let path = local.unwrap_or(path);
    if !path.starts_with('/') && !path.contains("://") {
        return Err(unsupported(format!(
            "the relative path {path} in an Iceberg table"
        )));
    }
    Location::from_text(path)
}

pub(super) fn stem_of(name: &str) -> Option<&str> {
    let mut suffixes = COMPRESSED_SUFFIXES.into_iter().chain([PLAIN_SUFFIX]);
    suffixes.find_map(|suffix| name.strip_suffix(suffix))
}

/// Returns the number in the name of a metadata file of a table without a catalog.
pub(super) fn number_of(name: &str) -> Option<u64> {
    stem_of(name)?.strip_prefix('v')?.parse().ok()
}

/// Returns the current metadata file in a table's folder, or `None` if there is no table.
///
/// A table without a catalog commits by creating the next of the files `v1`, `v2` and so on. The
/// files of any other table are written before its catalog accepts them, so the folder cannot tell
/// which one counts.
pub(super) fn current_metadata_file(path: &Location, access: &Access) -> Result<Option<Location>> {
    let folder = path.join(FOLDER);
    access.check(&folder)?;
    let mut names = folder.names()?;
    names.retain(|name| stem_of(name).is_some() && !name.starts_with('.'));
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
        "name the table in its catalog, or name a metadata file, as in iceberg.`{}`",
        folder.join(newest.unwrap_or(latest))
    )))
}
