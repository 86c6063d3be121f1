//! The one way in which a table changes: a create-only put of its next log entry.

mod conflict;
mod entry;
mod files;
mod row_ids;

use std::sync::Arc;
use std::time::{Duration, Instant};

use redeal_common::{Error, ErrorKind, JobId, Phase, Result};
use redeal_storage::Staging;
use serde_json::Value;

use super::edit::Edit;
use super::header::Header;
use super::log::{self, Draft};
use super::snapshot::Snapshot;
use crate::interface::{Definition, NewFile, PartitionFilter, RowChanges, RowIdSet, ScanFile};
use files::Files;

/// Puts that may lose their version to a commit that does not conflict, before the job gives up.
const MAX_RACES: u32 = 100;
/// The pauses after failures of the store, each of which its client has retried already.
const PAUSES: [Duration; 3] = [
    Duration::from_millis(100),
    Duration::from_millis(500),
    Duration::from_secs(2),
];

/// A put cannot be made to depend on the rest of the log. A job that has not listed the log for this
/// long therefore lists it again first, in case the table was replaced or its log was cleaned.
const LISTING_LIFETIME: Duration = PAUSES[0];

/// A table before and after a commit.
pub(super) struct TableChange {
    /// What the table will be.
    pub definition: Definition,
    /// The version that the job planned against, or `None` if the job creates the table.
    pub base: Option<Arc<Snapshot>>,
}

impl TableChange {
    /// Says whether the job creates the table, or changes its columns or properties.
    pub fn is_redefined(&self) -> bool {
        self.base.as_ref().is_none_or(|base| {
            base.definition.schema.fields() != self.definition.schema.fields()
                || base.definition.properties != self.definition.properties
                || base.definition.comment != self.definition.comment
                || base.definition.partitioning.names() != self.definition.partitioning.names()
        })
    }

    /// Returns the base version's files in some partitions.
    fn files_in(&self, filter: &PartitionFilter) -> Vec<&ScanFile> {
        let files = self
            .base
            .as_ref()
            .map_or(&[][..], |base| &base.source.files);
        let partitions: Vec<_> = files.iter().map(|file| file.partition.clone()).collect();
        files
            .iter()
            .zip(filter(&partitions))
            .filter_map(|(file, chosen)| chosen.then_some(file))
            .collect()
    }
}

/// One job's entry, and all that decides whether other writers' entries are in its way.
pub(super) struct Commit {
    pub job: JobId,
    /// When the job started, in milliseconds since 1970. None of the job's files is older.
    pub started_ms: i64,
    pub target: TableChange,
    /// What the log calls the commit, unless it is a plain write or creates the table.
    pub operation: Option<String>,
    pub added: Vec<NewFile>,
    pub change_data: Vec<NewFile>,
    pub edit: Edit,
    pub removed_rows: RowIdSet,
    pub row_changes: Option<RowChanges>,
    /// The partitions whose files are removed.
    pub replaced: Option<PartitionFilter>,
    /// The partitions of the target that the job read.
    pub read: Vec<PartitionFilter>,
    /// A table takes at most one commit with this id.
    pub transaction: Option<String>,
    /// The job's receipt, stored as `commitInfo.redeal`. Its `job_id` tells a job its own entry.
    pub receipt: Value,
    /// Whether an earlier leader began this commit. That leader may have put the entry, or may yet.
    pub resumed: bool,
}

/// The version that holds the job's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Committed(u64),
    /// Another job committed the same transaction first, so this one's files are not part of the
    /// table.
    Skipped(u64),
}

/// What an entry in the log proves about a job.
enum Verdict {
    Done(Outcome),
    /// The entry conflicts with the job, which can therefore never commit.
    Lost(Error),
}

/// How far a commit has got.
struct Position {
    /// The version to try next. Every earlier entry has been read, and is neither this job's nor in
    /// its way.
    version: u64,
    /// The last listing of the log, once there is one.
    listing: Option<Listing>,
    /// Whether a put of this version was sent and has not been seen to fail.
    put_in_doubt: bool,
}

/// A listing of the log which showed that the table is still the one that the job planned for.
#[derive(Clone, Copy)]
struct Listing {
    /// The table's latest version, or `None` if there is no table yet.
    latest: Option<u64>,
    time: Instant,
}

impl Commit {
    /// Commits the job, whose [`Staging`] must be open.
    ///
    /// After [`ErrorKind::CommitUnknown`] the files may be part of the table. After any other error
    /// they are not.
    pub fn run(&self) -> Result<Outcome> {
        self.run_with(Draft::put)
    }

    fn run_with(&self, mut put: impl FnMut(&Draft, u64) -> Result<bool>) -> Result<Outcome> {
        let version = self.target.base.as_ref().map_or(0, |base| base.version + 1);
        let mut at = Position {
            version,
            listing: None,
            put_in_doubt: false,
        };
        let mut pauses = PAUSES.into_iter();
        let files = self.files().map_err(|error| {
            if self.resumed {
                self.unknown(version, &error)
            } else {
                error
            }
        })?;
        let verdict = loop {
            match self.seek_verdict(&mut at, &files, &mut put) {
                Ok(verdict) => break verdict,
                Err(error) => match pauses.next().filter(|_| error.kind == ErrorKind::Transient) {
                    Some(pause) => std::thread::sleep(pause),
                    None if at.put_in_doubt || self.resumed => {
                        return Err(self.unknown(at.version, &error));
                    }
                    None => return Err(error),
                },
            }
        };
        let outcome = match verdict {
            Verdict::Done(outcome) => outcome,
            Verdict::Lost(conflict) => return Err(conflict),
        };
        if let Outcome::Committed(version) = outcome {
            log::sync(&self.target.definition.root)
                .map_err(|cause| self.unknown(version, &cause))?;
        }
        Ok(outcome)
    }

    /// Puts the job's entry until one in the log gives a verdict. An error proves nothing.
    fn seek_verdict(
        &self,
        at: &mut Position,
        files: &Files,
        put: &mut impl FnMut(&Draft, u64) -> Result<bool>,
    ) -> Result<Verdict> {
        let root = &self.target.definition.root;
        let mut listing = match at.listing {
            Some(listing) => listing,
            None => *at.listing.insert(self.check_same_table()?),
        };
        let mut failure = None;
        for _ in 0..MAX_RACES {
            while let Some(entry) = log::read_entry(root, at.version)? {
                if let Some(verdict) = self.verdict(at.version, &entry) {
                    return Ok(verdict);
                }
                at.version += 1;
                at.put_in_doubt = false;
                failure = None;
            }
            if let Some(failure) = failure {
                return Err(failure);
            }
            if listing.latest >= Some(at.version) {
                let cause = format!(
                    "version {} has been cleaned from the log, and cannot be checked",
                    at.version
                );
                return Err(self.conflict(cause));
            }
            while Phase::Listed.is_held(0) {
                std::thread::sleep(PAUSES[0]);
            }
            if listing.time.elapsed() >= LISTING_LIFETIME {
                listing = *at.listing.insert(self.check_same_table()?);
                if listing.latest >= Some(at.version) {
                    continue;
                }
            }
            while Phase::Commit.is_held(0) {
                std::thread::sleep(PAUSES[0]);
            }
            let staging = Staging::new(root, self.job).folder();
            let text = self.entry(at.version, files)?;
            let draft = match Draft::new(root, staging, text) {
                Ok(draft) => draft,
                // A VACUUM may have deleted the folder, and then its entry says so.
                Err(error) => {
                    failure = Some(error);
                    continue;
                }
            };
            at.put_in_doubt = true;
            // A refusal does not prove that the put failed: a retry can collide with its own first
            // try, and S3 refuses a put while another is merely under way. Only the entry can say
            // whose it is.
            failure = match put(&draft, at.version) {
                Ok(true) => return Ok(Verdict::Done(Outcome::Committed(at.version))),
                Ok(false) => Some(Error::transient(format!(
                    "version {} was refused, but is not there",
                    at.version
                ))),
                Err(error) => Some(error),
            };
        }
        Err(self.conflict(format!(
            "other writers took the next version {MAX_RACES} times"
        )))
    }

    /// Fails if the table has been deleted or created again since the job was planned.
    fn check_same_table(&self) -> Result<Listing> {
        let found = Header::identity(&self.target.definition.root)?;
        let latest = match (&self.target.base, found) {
            (None, found) => found.map(|found| found.version),
            (Some(base), Some(found)) if found.id == base.id && found.version >= base.version => {
                Some(found.version)
            }
            _ => return Err(self.conflict("it was dropped or replaced by another table")),
        };
        Ok(Listing {
            latest,
            time: Instant::now(),
        })
    }

    fn unknown(&self, version: u64, cause: &Error) -> Error {
        let entry = log::entry_path(&self.target.definition.root, version);
        Error::new(
            ErrorKind::CommitUnknown,
            format!("the outcome of the commit is unknown: {cause}"),
        )
        .with_hint(format!(
            "the job committed if {entry}, or a later entry, names job {}",
            self.job
        ))
    }
}

#[cfg(test)]
mod tests;
