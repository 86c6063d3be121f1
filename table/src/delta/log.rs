//! Entries of a Delta log: their actions as JSON, and the create-only put that adds one.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use delta_kernel::KernelError;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use redeal_common::{Error, Result};
use redeal_storage::store::Object;
use redeal_storage::{Access, Location, create_folder, draft_in, sync_folder, unescape};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::column_mapping::logged_partitioning;
use super::partition_values::PartitionValues;
use super::protocol::Protocol;
use crate::interface::{Definition, ScanFile};

pub(crate) const LOG_FOLDER: &str = "_delta_log";
/// The most keys that one request lists.
const PAGE_KEYS: usize = 1000;

/// One line of an entry. Exactly one field is set, or none for an action that does not matter here.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<FileAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<FileAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Transaction>,
    /// A file of a change data feed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cdc: Option<FileAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain_metadata: Option<DomainMetadata>,
}

/// A `domainMetadata` action.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DomainMetadata {
    pub domain: String,
    pub configuration: String,
    pub removed: bool,
}

/// A `txn` action. In those that redeal writes, `version` is the version of the entry.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Transaction {
    pub app_id: String,
    pub version: i64,
    /// The time from which the action's retention counts. If a table has such a retention, Spark
    /// takes an action without a time for expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_updated: Option<i64>,
}

/// An `add`, a `remove` or a `cdc` action.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct FileAction {
    pub path: String,
    /// The file's partition values, which a `remove` need not state.
    pub partition_values: Option<PartitionValues>,
    pub size: Option<u64>,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modification_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<BTreeMap<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clustering_provider: Option<String>,
}

impl FileAction {
    pub fn new(path: String, partition_values: PartitionValues, size: u64) -> Self {
        Self {
            path,
            partition_values: Some(partition_values),
            size: Some(size),
            ..Self::default()
        }
    }

    /// Returns the value of a partition column, unless it is NULL or the action does not state it.
    pub fn partition_value(&self, column: &str) -> Option<&str> {
        let mut values = self.partition_values.iter().flatten();
        let (_, value) = values.find(|(key, _)| key.eq_ignore_ascii_case(column))?;
        value.as_deref()
    }
}

/// The members of a map in the log, such as a file's partition values, as their writer spelled them.
pub(super) type Pairs = Vec<(String, Option<String>)>;

/// A live file as the log states it. Its identity is the exact path string that added it, and its
/// deletion vector.
#[derive(Clone, Debug)]
pub(crate) struct LoggedFile {
    pub path: String,
    pub deletion_vector: Option<DeletionVector>,
    pub stats: Option<String>,
    /// Files with equal values share them.
    pub partition_values: Arc<Pairs>,
    pub tags: Pairs,
    /// The id of the file's first row, in a table with row tracking.
    pub base_row_id: Option<i64>,
    /// The version that first added the file, in a table with row tracking.
    pub default_row_commit_version: Option<i64>,
    pub clustering_provider: Option<String>,
}

impl LoggedFile {
    pub fn partition_value(&self, column: &str) -> Option<&str> {
        let mut values = self.partition_values.iter();
        let (_, value) = values.find(|(key, _)| key.eq_ignore_ascii_case(column))?;
        value.as_deref()
    }
}

/// Returns the error for an entry that is needed, but gone.
pub(super) fn cleaned(root: &Location, version: u64) -> Error {
    Error::transient(format!(
        "version {version} of {root} has been cleaned from its log"
    ))
}

/// Returns what the log says of a file of a [`Snapshot`](super::snapshot::Snapshot).
pub(crate) fn logged(file: &ScanFile) -> Option<&LoggedFile> {
    let metadata: &dyn Any = file.metadata.as_deref()?;
    metadata.downcast_ref()
}

pub(crate) fn vector_of(file: &ScanFile) -> Option<&DeletionVector> {
    logged(file)?.deletion_vector.as_ref()
}

/// Returns the action that added a live file, with the log's own spelling of its path and of its
/// partition values. `table` is the definition of the file's version.
pub(crate) fn action_of(file: &ScanFile, table: &Definition) -> Result<FileAction> {
    let logged = logged(file).ok_or_else(|| Error::internal("a table's file is not in its log"))?;
    let names = logged_partitioning(table).names();
    let values = names.into_iter().map(|name| {
        let value = logged.partition_value(&name).map(str::to_owned);
        (name, value)
    });
    let tags = logged.tags.iter().cloned();
    let tags = tags.map(|(key, value)| (key, value.into()));
    Ok(FileAction {
        deletion_vector: logged.deletion_vector.clone(),
        stats: logged.stats.clone(),
        tags: (!logged.tags.is_empty()).then(|| tags.collect()),
        base_row_id: logged.base_row_id,
        default_row_commit_version: logged.default_row_commit_version,
        clustering_provider: logged.clustering_provider.clone(),
        ..FileAction::new(logged.path.clone(), values.collect(), file.size)
    })
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
}

impl DeletionVector {
    pub fn descriptor(&self) -> Result<DeletionVectorDescriptor, KernelError> {
        let Self {
            storage_type,
            path_or_inline_dv,
            offset,
            size_in_bytes,
            cardinality,
        } = self.clone();
        DeletionVectorDescriptor::try_new(
            storage_type.parse()?,
            path_or_inline_dv,
            offset,
            size_in_bytes,
            cardinality,
        )
    }

    /// Refuses a vector that lies outside the allowed paths.
    pub fn check_access(&self, root: &Location, access: &Access) -> Result<()> {
        match self.file(root)? {
            Some(file) => access.check(&file),
            None => Ok(()),
        }
    }

    /// Returns the file that holds the vector, or `None` if the log itself holds it.
    pub fn file(&self, root: &Location) -> Result<Option<Location>> {
        let root = root.folder_url()?;
        let url = self
            .descriptor()
            .and_then(|vector| vector.absolute_path(&root))
            .map_err(Error::data)?;
        url.map(|url| Location::from_uri(url.as_str())).transpose()
    }
}

pub(crate) fn uri_to_path(root: &Location, uri: &str) -> Result<Location> {
    if uri.starts_with("file:/") || uri.contains("://") {
        return Location::from_uri(uri);
    }
    Ok(root.join(&unescape(uri)?))
}

pub(crate) fn entry_path(root: &Location, version: u64) -> Location {
    root.join(&format!("{LOG_FOLDER}/{version:020}.json"))
}

/// Says whether a folder has a Delta log with at least one commit.
pub(crate) fn exists(root: &Location) -> Result<bool> {
    let is_version = |name: &str| name.starts_with(|c: char| c.is_ascii_digit());
    let unreadable = |error| Error::io(format!("read the log of {root}"), &error);
    match root.join(LOG_FOLDER) {
        Location::Object { bucket, key } => {
            let folder = Object::new(&bucket, &key)?;
            let first_page = folder.list(PAGE_KEYS)?;
            let mut names = first_page
                .iter()
                .filter_map(|file| file.location.filename());
            if names.any(is_version) {
                return Ok(true);
            }
            // Hadoop's hidden checksum files sort before every entry, and may fill the page.
            Ok(!first_page.is_empty() && folder.names()?.iter().any(|name| is_version(name)))
        }
        Location::Local(folder) => match fs::read_dir(folder) {
            Ok(entries) => {
                for entry in entries {
                    if is_version(&entry.map_err(unreadable)?.file_name().to_string_lossy()) {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(false)
            }
            Err(error) => Err(unreadable(error)),
        },
    }
}

/// Returns the actions of a version, or `None` if the version has not been committed.
pub(crate) fn read_entry(root: &Location, version: u64) -> Result<Option<Vec<Action>>> {
    let path = entry_path(root, version);
    let Some(text) = path.read()? else {
        return Ok(None);
    };
    let actions = serde_json::Deserializer::from_slice(&text)
        .into_iter()
        .collect::<Result<_, _>>();
    actions
        .map(Some)
        .map_err(|error| Error::data(format!("{path} is damaged: {error}")))
}

/// An entry that is ready to be put.
pub(crate) struct Draft {
    root: Location,
    text: Bytes,
    /// For a local table, the text in a synced file that no reader looks at.
    file: Option<NamedTempFile>,
}

impl Draft {
    pub fn new(root: &Location, staging: Option<PathBuf>, text: Bytes) -> Result<Self> {
        let write = |staging: PathBuf| {
            create_folder(&staging.with_file_name(LOG_FOLDER))
                .and_then(|()| draft_in(&staging, &text))
        };
        let file = staging
            .map(write)
            .transpose()
            .map_err(|error| Error::io(format!("write the log of {root}"), &error))?;
        Ok(Self {
            root: root.clone(),
            text,
            file,
        })
    }

    /// Adds the entry with a create-only put, and returns false if the put was refused. On a file
    /// system the put is a hard link, which appears whole or not at all and never replaces a name.
    pub fn put(&self, version: u64) -> Result<bool> {
        match (entry_path(&self.root, version), &self.file) {
            (Location::Object { bucket, key }, _) => {
                Object::new(&bucket, &key)?.create(self.text.clone())
            }
            (Location::Local(_), None) => Err(Error::internal("a local entry has no draft")),
            (Location::Local(path), Some(draft)) => match fs::hard_link(draft, &path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
                other => other
                    .map(|()| true)
                    .map_err(|error| Error::io(format!("create {}", path.display()), &error)),
            },
        }
    }
}

/// Makes the names of a local log's entries durable.
pub(crate) fn sync(root: &Location) -> Result<()> {
    let Location::Local(folder) = root.join(LOG_FOLDER) else {
        return Ok(());
    };
    sync_folder(&folder).map_err(|error| Error::io(format!("sync the log of {root}"), &error))
}
