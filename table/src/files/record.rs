//! The small files in which an export says whose it is, what it holds, and that it is whole.

use redeal_common::{Error, Result};
use redeal_storage::Location;
use serde::Deserialize;

use crate::interface::JobOutput;

pub(super) const RECEIPT: &str = crate::interface::EXPORT_RECEIPT;
pub(super) const MANIFEST: &str = "_manifest";
/// The receipt's name where a reader of `*` or of `*.json` would take [`RECEIPT`] for rows.
pub(super) const HIDDEN_RECEIPT: &str = ".receipt";
pub(super) const HIDDEN_MANIFEST: &str = ".manifest";
pub(super) const SUCCESS: &str = "_SUCCESS";

/// The fields of a folder's receipt that say whose it is.
#[derive(Deserialize)]
pub(super) struct Owner {
    pub job_id: String,
    pub transaction: Option<String>,
}

impl Owner {
    /// Returns `None` if the folder has no receipt of this name, or a file which is none.
    pub fn in_receipt(folder: &Location, name: &str) -> Result<Option<Self>> {
        let text = folder.join(name).read()?;
        Ok(text.and_then(|text| serde_json::from_slice(&text).ok()))
    }

    /// Reads a folder's receipt under either name.
    pub fn of(folder: &Location) -> Result<Option<Self>> {
        match Self::in_receipt(folder, RECEIPT)? {
            Some(owner) => Ok(Some(owner)),
            None => Self::in_receipt(folder, HIDDEN_RECEIPT),
        }
    }
}

pub(super) fn receipt_text(output: &JobOutput) -> Result<String> {
    let mut receipt = output.receipt.to_json()?;
    receipt["transaction"] = output.transaction.clone().into();
    Ok(receipt.to_string())
}

/// Lists a job's files by their names, which is the order of their rows.
pub(super) fn manifest_text(output: &JobOutput) -> String {
    let mut paths: Vec<_> = output.added.iter().map(|file| &file.path).collect();
    paths.sort_unstable();
    paths.into_iter().map(|path| format!("{path}\n")).collect()
}

/// Returns the files that a folder's manifest lists, under either name.
pub(super) fn listed_files(folder: &Location) -> Result<Option<Vec<Location>>> {
    for name in [MANIFEST, HIDDEN_MANIFEST] {
        if let Some(text) = folder.join(name).read()? {
            let lines = str::from_utf8(&text).map_err(Error::data)?.lines();
            return Ok(Some(lines.map(|path| folder.join(path)).collect()));
        }
    }
    Ok(None)
}
