//! A job's commit: it checks what the job saw and what it wrote, puts its intent, and carries that
//! out.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, ErrorKind, Hasher, Phase, Result};
use redeal_storage::{Access, Location, for_each_file};
use serde::{Deserialize, Serialize};

use super::append;
use super::client::{Handle, PAUSES};
use super::deletion::Deletion;
use super::entry::{CREATOR, MetastoreEntry};
use super::log::{Exchange, FORMAT, Intent, State, Version};
use super::table::{HiveTable, WHOLE};
use super::usual_folders;
use crate::interface::{CommitOutcome, Committed, JobOutput, PartitionFilter, Repair};

/// A job fetches the partitions that it may replace without reading them, unless they are more than
/// this.
const MAX_WATCHED: usize = 500;
const MAX_RACES: u32 = 100;

/// What a job has seen of its target, and wants done with it. Leaders store it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Swap {
    pub(super) handle: Handle,
    pub(super) table: MetastoreEntry,
    is_new: bool,
    /// The version of the log that the job planned against.
    base: u64,
    /// The names of all partitions that the table had when the job was planned.
    pub(super) names: BTreeSet<String>,
    /// The fingerprints of the partitions that the job read, by their names.
    pub(super) read: BTreeMap<String, String>,
    /// The fingerprints of partitions that the job may replace but did not read, by their names.
    pub(super) watched: BTreeMap<String, String>,
    pub(super) work: Work,
    /// See [`Intent::deletions`].
    #[serde(default)]
    pub(super) deletions: BTreeMap<String, Vec<Deletion>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Work {
    /// The job's files replace the rows of some partitions, and join those of the others.
    Overwrite,
    Restore(Vec<Exchange>),
    /// Partitions are added and dropped, whatever the table's format.
    Relist(Vec<Exchange>),
    /// A `VACUUM` with this retention in milliseconds.
    Vacuum(i64),
}

impl State {
    /// Returns a text that changes if the partition moves or its files change.
    pub fn fingerprint(&self) -> String {
        format!("{} {}", self.listing, self.location)
    }

    /// Says whether the partition's folder exists and has any data file.
    pub fn has_files(&self) -> bool {
        !self.listing.is_empty() && self.listing != Hasher::default().finish().to_string()
    }
}

impl HiveTable {
    /// Returns a partition's present state. Unlike [`Self::list`], this takes a missing folder for
    /// an empty one.
    pub(super) fn state(&self, name: &str, entry: &MetastoreEntry) -> Result<State> {
        match entry.location()? {
            Location::Local(path) if !path.exists() => Ok(State {
                location: path.display().to_string(),
                listing: String::new(),
                entry: entry.clone(),
            }),
            _ => self.list(name, entry).map(|listed| listed.state),
        }
    }

    pub(super) fn fingerprint(&self, name: &str, entry: &MetastoreEntry) -> Result<String> {
        self.state(name, entry).map(|state| state.fingerprint())
    }

    /// Refuses a table that redeal must not write to.
    pub fn check_writable(&self) -> Result<()> {
        self.access.check_all_in(self.log().folder())?;
        let Some(obstacle) = self.entry.write_obstacle() else {
            return Ok(());
        };
        let refusal = Error::invalid(format!("cannot write to {}: {obstacle}", self.handle));
        Err(refusal.with_hint(
            "redeal writes to unbucketed Parquet and ORC tables; CREATE TABLE … AS SELECT makes one",
        ))
    }

    /// Returns the work that finishes the latest version, if its job may have died.
    pub(super) fn unfinished_swap(&self, name: &str) -> Result<Option<Repair>> {
        let log = self.log();
        let last = log.version(self.pinned_version()?)?;
        let Some(mut last) = last.filter(|last| last.ending.is_none()) else {
            return Ok(None);
        };
        let handle = self.handle.clone();
        let access = self.access.clone();
        let notice = format!("finished the swap that an earlier job had begun on {name}");
        Ok(Some(Repair::new(move || {
            last.settle(&log, &handle, &access)?;
            Ok(Some(notice))
        })))
    }

    /// Records what the job has seen of the table, so it must be called after the job's scans are
    /// planned. The job may replace any of the partitions that pass `candidates`.
    pub fn swap(&self, candidates: Option<&PartitionFilter>) -> Result<Swap> {
        let read: BTreeMap<_, _> = self
            .read()
            .iter()
            .map(|(name, listed)| (name.clone(), listed.state.fingerprint()))
            .collect();
        let mut unread = match candidates {
            Some(filter) => self.names_in(filter)?,
            None => Vec::new(),
        };
        unread.retain(|name| !read.contains_key(*name));
        if unread.len() > MAX_WATCHED {
            unread.clear();
        }
        let entries = Vec::from_iter(self.entries(&unread)?);
        // A partition that cannot be listed matters only if it gets rows.
        let watched = for_each_file(&entries, |(name, entry)| {
            let seen = self.fingerprint(name, entry).ok();
            Ok(seen.map(|seen| (name.clone(), seen)))
        })?;
        Ok(Swap {
            handle: self.handle.clone(),
            table: self.entry.clone(),
            is_new: self.is_new,
            base: self.pinned_version()?,
            names: self.names()?.keys().cloned().collect(),
            read,
            watched: watched.into_iter().flatten().collect(),
            work: Work::Overwrite,
            deletions: BTreeMap::new(),
        })
    }
}

impl Swap {
    pub(super) fn conflict(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::Conflict,
            format!("conflict with another writer of {}: {cause}", self.handle),
        )
        .with_hint("run the statement again, to work on the table as it is now")
    }

    /// Returns the table as it is now, if it is still the one that the job planned for.
    fn current(&self, planned: &HiveTable) -> Result<HiveTable> {
        let access = &planned.access;
        let table = match (self.handle.entry()?, self.is_new) {
            (None, true) => {
                return HiveTable::unborn(self.handle.clone(), self.table.clone(), access);
            }
            (Some(entry), false) if entry.birth() == self.table.birth() => {
                HiveTable::of(self.handle.clone(), entry, access)?
            }
            _ => return Err(self.conflict("it was created, dropped or replaced meanwhile")),
        };
        let shape = |table: &HiveTable| {
            (
                table.entry.declared(),
                table.entry.format(),
                table.source.partitioning.names(),
                table.source.location.clone(),
                table.is_delta,
            )
        };
        if shape(&table) != shape(planned)
            || table.entry.write_obstacle() != planned.entry.write_obstacle()
        {
            return Err(self.conflict("its columns, its format or its location have changed"));
        }
        if !self.deletions.is_empty() && !table.entry.owns_files() {
            return Err(self.conflict("it has become external"));
        }
        Ok(table)
    }
}

/// One leader's attempt to commit a job.
pub(super) struct Attempt<'a> {
    swap: &'a Swap,
    job: &'a JobOutput,
    /// The job's own folder, to which partitions will point.
    folder: &'a Location,
    operation: &'a str,
    /// Whether the job's intent may be in the log. Anyone may then carry it out, and a call to the
    /// metastore may land late, so no error frees the job's files.
    may_have_intent: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(
        swap: &'a Swap,
        job: &'a JobOutput,
        folder: &'a Location,
        operation: &'a str,
    ) -> Self {
        Self {
            swap,
            job,
            folder,
            operation,
            may_have_intent: job.resumed,
        }
    }

    pub fn run(mut self, access: &Access) -> CommitOutcome {
        match self.try_commit(access) {
            Ok(outcome) => outcome,
            Err(error) if self.may_have_intent => CommitOutcome::InDoubt(error),
            Err(error) => CommitOutcome::of_failure(error),
        }
    }

    fn try_commit(&mut self, access: &Access) -> Result<CommitOutcome> {
        let swap = self.swap;
        let planned = HiveTable::of(swap.handle.clone(), swap.table.clone(), access)?;
        let version = match self.put_intent(&planned) {
            Ok(version) => version,
            Err(error) if self.may_have_intent && error.kind != ErrorKind::Conflict => {
                let unfinished = format!("the swap of {} may be unfinished: {error}", swap.handle);
                return Err(Error::new(ErrorKind::CommitUnknown, unfinished).with_hint(
                    "its files are kept, and the next job that writes to the table finishes it; \
                     with --job-key, run this again",
                ));
            }
            Err(error) => return Err(error),
        };
        if version.job() != self.job.job.to_string() {
            return Ok(CommitOutcome::AlreadyDone(version.number));
        }
        self.check_whole(&version)?;
        let mut committed = Committed {
            version: Some(version.number),
            ..Committed::default()
        };
        if let Work::Vacuum(_) = swap.work {
            committed.vacuumed = Some(
                swap.current(&planned)
                    .and_then(|table| table.vacuum(&version)),
            );
        } else {
            committed.warnings = late_changes(&planned, &version);
            committed.warnings.extend(files_left(&planned, &version));
            append::remove_spare_files(self.job, self.folder, &version);
        }
        Ok(CommitOutcome::Committed(committed))
    }

    /// Fails if the job's own version ended without all of its intent carried out.
    fn check_whole(&self, version: &Version) -> Result<()> {
        let Some(ending) = &version.ending else {
            return Ok(());
        };
        match &ending.failure {
            None => Ok(()),
            Some(cause) if ending.has_changed_table => {
                let left = ending.left.join(", ");
                let partial = format!("{} was changed, but for {left}: {cause}", self.swap.handle);
                Err(Error::new(ErrorKind::CommitUnknown, partial)
                    .with_hint("run the statement again"))
            }
            Some(cause) if ending.is_conflict => Err(self.swap.conflict(cause)),
            Some(cause) => Err(Error::data(cause)),
        }
    }

    /// Puts the job's intent in the log and carries it out. Returns the ended version of this job,
    /// or of another job with its key.
    fn put_intent(&mut self, planned: &HiveTable) -> Result<Version> {
        let job = self.job;
        let handle = &self.swap.handle;
        let log = planned.log();
        let mut next = self.swap.base + 1;
        let mut others = Vec::new();
        let mut pauses = PAUSES.into_iter();
        for _ in 0..MAX_RACES {
            while let Some(mut version) = log.version(next)? {
                if version.job() == job.job.to_string() {
                    version.finish(&log, handle, &planned.access)?;
                    return Ok(version);
                }
                version.settle(&log, handle, &planned.access)?;
                if version.is_whole()
                    && job.transaction.is_some()
                    && version.intent.transaction == job.transaction
                {
                    return Ok(version);
                }
                others.push(version);
                next += 1;
            }
            while Phase::Commit.is_held(0) {
                std::thread::sleep(PAUSES[0]);
            }
            let intent = match self.intent(planned, &others) {
                // What is in the way may be the work of a job with the same key, or of this one
                // under another leader.
                Err(_) if log.latest()? >= next => continue,
                other => other?,
            };
            self.may_have_intent = true;
            while let Err(error) = log.put(next, &intent) {
                std::thread::sleep(pauses.next().ok_or(error)?);
            }
        }
        Err(Error::transient(format!(
            "other writers took the next version {MAX_RACES} times"
        )))
    }

    /// Works out what the job will do, given the versions that `others` have put since its base.
    fn intent(&self, planned: &HiveTable, others: &[Version]) -> Result<Intent> {
        let Self { swap, job, .. } = *self;
        let reuses_folders = matches!(swap.work, Work::Restore(_) | Work::Relist(_));
        let is_vacuum = matches!(swap.work, Work::Vacuum(_));
        let overtakes = |other: &&Version| {
            let cutoff = other.intent.cutoff;
            cutoff.is_some_and(|cutoff| reuses_folders || job.started_ms <= cutoff)
        };
        if !is_vacuum && let Some(vacuum) = others.iter().find(overtakes) {
            return Err(swap.conflict(format!(
                "the VACUUM of version {} may have deleted this job's files",
                vacuum.number
            )));
        }
        let table = swap.current(planned)?;
        let mut intent = Intent {
            format: FORMAT,
            table: swap.handle.logged_name(),
            created: table.entry.created(),
            birth: (!swap.is_new).then(|| table.entry.birth()),
            deletions: swap.deletions.clone(),
            operation: self.operation.to_owned(),
            timestamp: chrono::Utc::now().timestamp_millis(),
            read_version: swap.base,
            transaction: job.transaction.clone(),
            receipt: job.receipt.to_json()?,
            ..Intent::default()
        };
        match &swap.work {
            Work::Overwrite => {
                intent.exchanges = swap.exchanges(&table, job, self.folder, others)?
            }
            Work::Restore(exchanges) | Work::Relist(exchanges) => {
                intent.exchanges.clone_from(exchanges)
            }
            Work::Vacuum(retention) => {
                intent.cutoff = Some(intent.timestamp - retention);
                intent.released = table.newly_released()?;
            }
        }
        let kept = intent.exchanges.iter().filter(|made| made.new.is_some());
        let kept = Vec::from_iter(kept.map(|exchange| exchange.name.as_str()));
        usual_folders::keep(&table.source.location, &kept, &table.access)?;
        if swap.is_new {
            let whole = intent
                .exchanges
                .iter()
                .find(|exchange| exchange.name == WHOLE)
                .and_then(|whole| whole.new.as_ref());
            let mut entry = swap.table.clone();
            if let Some(new) = whole {
                entry = entry.pointing_as(&new.entry);
            }
            intent.create = Some(entry.with_parameter(CREATOR, &job.job.to_string()));
        }
        Ok(intent)
    }
}

/// Warns of each replaced folder that another writer changed between the last check and the swap.
fn late_changes(table: &HiveTable, version: &Version) -> Vec<String> {
    let warning = |exchange: &Exchange| {
        let is_deleted = version.intent.deletions.contains_key(&exchange.name);
        let old = exchange.old.as_ref().filter(|_| !is_deleted)?;
        let now = table.fingerprint(&exchange.name, &old.entry).ok()?;
        (now != old.fingerprint()).then(|| {
            format!(
                "warning: another writer changed {} as it was replaced; \
                 the table lacks that change",
                old.location
            )
        })
    };
    let warnings = for_each_file(&version.intent.exchanges, |exchange| Ok(warning(exchange)));
    warnings.unwrap_or_default().into_iter().flatten().collect()
}

/// Warns of files that Hive would have deleted by now, and that are still there.
fn files_left(table: &HiveTable, version: &Version) -> Option<String> {
    if let Some(failure) = &version.ending.as_ref()?.deletion_failure {
        return Some(format!("warning: some of the old files remain: {failure}"));
    }
    let intent = &version.intent;
    let replaced = intent.exchanges.iter().filter(|exchange| {
        !exchange.files.is_empty() && !intent.deletions.contains_key(&exchange.name)
    });
    let mut folders = replaced.filter_map(|exchange| exchange.old.as_ref());
    let folder = folders.find(|old| table.owns_foreign_folder(&old.location) && old.has_files())?;
    Some(format!(
        "warning: another engine's replaced files, such as those in {}, stay until VACUUM deletes \
         them; if Hive or Spark drops the partition or the table and makes it anew, it reads them",
        folder.location
    ))
}
