//! Checks a data file against what its table says of it.

use std::fmt;
use std::sync::Arc;

use redeal_common::{Error, ErrorKind, Result};
use redeal_formats::{footer_of, rows_in_orc};
use redeal_storage::{Location, Node, digest_in_name};
use serde_json::Value;

use super::{ScanFile, ScanFiles, output_digest};

/// The result of [`Table::verify`](super::Table::verify).
pub struct Verification {
    /// The files that the table should have.
    pub files: Arc<ScanFiles>,
    /// What is wrong.
    pub findings: Vec<Finding>,
}

/// What is wrong with one file.
pub struct Finding {
    /// The kind of fault.
    pub problem: Problem,
    /// The file's absolute path or URL.
    pub path: String,
    /// The fault in the user's terms.
    pub detail: String,
}

/// A kind of fault in a table's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// A file of the table is not there.
    Missing,
    /// A file is not what the table says.
    Damaged,
    /// A file lies in the table's folder, but no reader takes it for part of the table.
    Stray,
    /// Another writer has put a file where readers take it for part of the table.
    Added,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "missing",
            Self::Damaged => "damaged",
            Self::Stray => "stray",
            Self::Added => "added",
        })
    }
}

/// Checks a file's size, digest and row count, and then calls `more` to check what else belongs to
/// it. A store that is away is an error, and no finding.
pub(crate) fn verify_file(
    file: &ScanFile,
    more: impl FnOnce() -> Result<()>,
) -> Result<Option<Finding>> {
    let finding = |problem, detail| Finding {
        problem,
        path: file.path.clone(),
        detail,
    };
    let Some((size, _)) = Node::of_file(&Location::from_text(&file.path)?)? else {
        return Ok(Some(finding(
            Problem::Missing,
            "there is no such file".into(),
        )));
    };
    match check_content(file, size).and_then(|()| more()) {
        Ok(()) => Ok(None),
        Err(error) if error.kind == ErrorKind::Data => {
            Ok(Some(finding(Problem::Damaged, error.message)))
        }
        Err(error) => Err(error),
    }
}

/// Checks that a version still has the files that its job wrote. `path` is where it lists them.
pub(crate) fn verify_receipt(receipt: &Value, all: &ScanFiles, path: String) -> Option<Finding> {
    // These two fields are read from a receipt of any version.
    let job = receipt["job_id"].as_str()?;
    let stated = receipt["output_digest"].as_str()?;
    let start = format!("/part-{job}-");
    let own = all.files.iter().filter(|file| file.path.contains(&start));
    let with_digest = |file: &ScanFile| {
        Some((
            file.partition.clone(),
            digest_in_name(&file.path)?.parse().ok()?,
        ))
    };
    let found = output_digest(own.filter_map(with_digest).collect());
    let is_same_version = found.split(':').next() == stated.split(':').next();
    (is_same_version && found != stated).then(|| Finding {
        problem: Problem::Damaged,
        path,
        detail: "it does not add the files that its receipt's output_digest covers".into(),
    })
}

fn check_content(file: &ScanFile, size: u64) -> Result<()> {
    if size != file.size {
        return Err(Error::data(format!(
            "it has {size} bytes, not {}",
            file.size
        )));
    }
    if let Some(named) = digest_in_name(&file.path) {
        let found = file.pinned().digest()?.to_string();
        if found != named {
            return Err(Error::data(format!(
                "its SHA-256 is {found}, not the one in its name"
            )));
        }
    }
    // A table's log names only Parquet files, and ORC files under names that redeal gave them.
    let rows = if file.path.ends_with(".orc") {
        rows_in_orc(file.pinned())?
    } else {
        let footer = footer_of(&file.path, size)?;
        let groups = footer.row_groups().iter();
        groups.map(|group| group.num_rows() as u64).sum()
    };
    match file.rows {
        Some(logged) if logged != rows => {
            Err(Error::data(format!("it has {rows} rows, not {logged}")))
        }
        _ => Ok(()),
    }
}
