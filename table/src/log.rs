//! Entries of a Delta log: their actions as JSON, and the create-only put that adds one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use redeal_common::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::Protocol;

const URI_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'=').remove(b'-').remove(b'_').remove(b'.');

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
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct FileAction {
    pub path: String,
    /// A `remove` need not state them.
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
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
}

/// A live file's identity in the log: the exact path string that added it, and its deletion vector.
#[derive(Clone, Debug)]
pub(crate) struct FileEntry {
    pub path: String,
    pub deletion_vector: Option<DeletionVector>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: i64,
}

/// A path in the log is a URI, so an escaped folder name is escaped once more.
pub(crate) fn path_to_uri(relative: &str) -> String {
    utf8_percent_encode(relative, URI_PATH).to_string()
}

pub(crate) fn uri_to_path(root: &Path, uri: &str) -> Result<PathBuf> {
    if uri.starts_with("file:/") || uri.contains("://") {
        return crate::Access::locate(uri, root);
    }
    let decoded = percent_encoding::percent_decode_str(uri).decode_utf8();
    Ok(root.join(&*decoded.map_err(|_| Error::data(format!("the path '{uri}' in the log is not UTF-8")))?))
}

pub(crate) fn log_folder(root: &Path) -> PathBuf {
    root.join("_delta_log")
}

pub(crate) fn entry_path(root: &Path, version: u64) -> PathBuf {
    log_folder(root).join(format!("{version:020}.json"))
}

/// The actions of a version, or `None` if it has not been committed.
pub(crate) fn read_entry(root: &Path, version: u64) -> Result<Option<Vec<Action>>> {
    let path = entry_path(root, version);
    let text = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.map_err(|error| Error::io(format!("read {}", path.display()), &error))?,
    };
    let actions = serde_json::Deserializer::from_slice(&text).into_iter().collect::<Result<_, _>>();
    actions.map(Some).map_err(|error| Error::data(format!("{} is damaged: {error}", path.display())))
}

/// Writes an entry, durably, under a name that no reader looks at.
pub(crate) fn write_draft(draft: &Path, actions: &[Action]) -> io::Result<()> {
    let mut text = Vec::new();
    for action in actions {
        serde_json::to_writer(&mut text, action)?;
        text.push(b'\n');
    }
    let mut file = File::create(draft)?;
    file.write_all(&text)?;
    file.sync_all()
}

/// The create-only put: a hard link appears whole or not at all, and never replaces a name.
pub(crate) fn put_draft(draft: &Path, root: &Path, version: u64) -> io::Result<()> {
    fs::hard_link(draft, entry_path(root, version))
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
