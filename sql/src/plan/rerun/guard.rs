//! `redeal.rerunGuard`, which keeps a rerun from taking another run's rows for its own.
//!
//! Monday's script fills a scratch table and fails, and Tuesday's fills it anew. Monday's rerun
//! skips the statement that filled it, so the statements that are left would load Tuesday's rows.
//!
//! Only what the script has itself written is guarded, and only against a change that would not
//! have given the same result had it come before the script.

use std::collections::BTreeSet;
use std::fmt;

use redeal_common::{Error, ErrorKind, Result};
use redeal_storage::Location;
use redeal_table::{
    Identity, Partition, PartitionChange, StepEffect, StepRecord, Table, TableName,
};

use super::exports::find_replaced_export;
use super::work::as_committed;
use crate::context::Context;
use crate::input::ScanRecord;
use crate::job::Plan;
use crate::scan::partition_filter;

pub(super) struct Guard<'a> {
    context: &'a Context<'a>,
    /// The script's finished statements, in order.
    records: Vec<StepRecord>,
}

/// One of the script's commits to a table.
#[derive(Clone, Copy)]
struct OwnCommit<'a> {
    record: &'a StepRecord,
    version: u64,
}

/// Says what another writer has done to the script's own work.
pub(super) struct Disturbance(String);

impl Disturbance {
    pub fn after(record: &StepRecord, what: &str) -> Self {
        let number = record.ordinal + 1;
        Self(format!(
            "after its job {number}, in line {}, {what}",
            record.line
        ))
    }

    pub fn into_refusal(self) -> Error {
        Error::new(
            ErrorKind::Conflict,
            format!("the script cannot go on under this job key: {self}"),
        )
        .with_hint(
            "run the rest of the script from that statement on with a new key, leaving out what \
             must not be done twice; to go on with the tables as they are, pass \
             --set redeal.rerunGuard=false",
        )
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'a> Guard<'a> {
    pub fn new(context: &'a Context<'a>, records: Vec<StepRecord>) -> Self {
        Self { context, records }
    }

    /// Looks for something that a statement names or reads, and that is no longer the script's own.
    /// The statement's plan is `None` if planning failed, which may be for that very reason.
    pub fn find_disturbance(&self, plan: Option<&Plan>) -> Result<Option<Disturbance>> {
        let scans: Vec<&ScanRecord> = match plan {
            Some(Plan::Job(job)) => job.scans.iter().map(AsRef::as_ref).collect(),
            _ => Vec::new(),
        };
        for name in &self.context.catalogs.named() {
            if plan.is_none()
                && let Some(record) = self.creator_of_lost_database(name)?
            {
                let what = format!("{} has been dropped", record.subject);
                return Ok(Some(Disturbance::after(record, &what)));
            }
            let identity = self.context.catalogs.identify(name)?;
            if let Some(record) = self.first_undone(name, &identity)? {
                let what = match record.effect {
                    StepEffect::Drops => format!("{name} has been created again"),
                    _ => format!("{name} has been dropped or replaced"),
                };
                return Ok(Some(Disturbance::after(record, &what)));
            }
            if let Some(disturbance) = self.find_changed_rows(name, &identity, Some(&scans))? {
                return Ok(Some(disturbance));
            }
        }
        if let Some(disturbance) = self.find_other_definition() {
            return Ok(Some(disturbance));
        }
        if let Some(disturbance) = self.find_change_behind_files(&scans)? {
            return Ok(Some(disturbance));
        }
        find_replaced_export(&self.records, &scans, self.context.request.job)
    }

    /// Looks for a view or a function that a statement has used, and that another run has replaced
    /// since the script defined it.
    fn find_other_definition(&self) -> Option<Disturbance> {
        let used = self.context.stored.borrow();
        let views = used
            .stored_views
            .iter()
            .map(|(name, own)| ("view", name, &own.text));
        let functions = used.stored_functions.iter();
        let functions = functions.map(|(name, own)| ("function", name, &own.text));
        views.chain(functions).find_map(|(kind, name, text)| {
            let now = Identity::of_definition(format!("the {kind} {name}"), Some(text));
            let own = self
                .records
                .iter()
                .rfind(|own| own.subject == now.full_name)?;
            let what = format!("{} has been replaced", now.full_name);
            (!own.place.is_empty() && own.place != now.place)
                .then(|| Disturbance::after(own, &what))
        })
    }

    /// Looks for another writer's change to any rows that the script has put into a table.
    pub fn find_any_changed_rows(&self, name: &TableName) -> Result<Option<Disturbance>> {
        self.find_changed_rows(name, &self.context.catalogs.identify(name)?, None)
    }

    /// Looks for another writer's rows where the script has made room for those that it is about to
    /// append. `refilled` has the statements for which `clearing.rs` has found any.
    pub fn find_refill(
        &self,
        name: &TableName,
        refilled: &[StepRecord],
    ) -> Result<Option<Disturbance>> {
        let commits = self.commits_to(&self.context.catalogs.identify(name)?);
        let what =
            format!("another writer may have put rows into {name} where the script removed them");
        let is_refilled = |own: &&OwnCommit| {
            let mut refilled = refilled.iter();
            refilled.any(|record| record.transaction == own.record.transaction)
        };
        if let Some(own) = commits.iter().find(is_refilled) {
            return Ok(Some(Disturbance::after(own.record, &what)));
        }

        let is_overwrite = |own: &OwnCommit| own.record.effect == StepEffect::ReplacesPartitions;
        let overwrites: Vec<_> = commits.iter().copied().filter(is_overwrite).collect();
        let Some(first) = overwrites.first() else {
            return Ok(None);
        };
        let changes = self
            .context
            .catalogs
            .latest(name)?
            .changes_from(first.version)?;
        let spoiled = by_others(&changes, &commits)
            .find_map(|change| disturbed_by(change, &overwrites, &changes));
        Ok(spoiled.map(|own| Disturbance::after(own.record, &what)))
    }

    /// Looks at the script's tables that a statement reads through their manifests or other files.
    fn find_change_behind_files(&self, scans: &[&ScanRecord]) -> Result<Option<Disturbance>> {
        let with_commits = self
            .records
            .iter()
            .filter(|record| record.table_version.is_some());
        let places: BTreeSet<_> = with_commits.map(|record| &record.place).collect();
        for scan in scans.iter().filter(|scan| scan.input.version.is_none()) {
            let read = Location::from_text(&scan.input.location)?.resolved();
            for place in &places {
                if !read.to_string().starts_with(&format!("{place}/")) {
                    continue;
                }
                let name = TableName::at_path(place);
                let identity = self.context.catalogs.identify(&name)?;
                if let Some(record) = self.first_undone(&name, &identity)? {
                    let what = format!("{name} has been dropped or replaced");
                    return Ok(Some(Disturbance::after(record, &what)));
                }
                if let Some(disturbance) = self.find_changed_rows(&name, &identity, None)? {
                    return Ok(Some(disturbance));
                }
            }
        }
        Ok(None)
    }

    /// Returns the statement that created a name's database, if that database is gone.
    fn creator_of_lost_database(&self, name: &TableName) -> Result<Option<&StepRecord>> {
        let catalogs = &self.context.catalogs;
        let full_name = catalogs.identify(name)?.full_name;
        let Some((database, _)) = full_name.split_once('.') else {
            return Ok(None);
        };
        let subject = Identity::of_database(database).full_name;
        let last = self
            .records
            .iter()
            .rfind(|record| record.subject == subject);
        match last {
            Some(record) if record.effect == StepEffect::Defines => {
                Ok((!catalogs.databases()?.contains(database)).then_some(record))
            }
            _ => Ok(None),
        }
    }

    /// Says whether the table that the script left under this name has been dropped. If there is a
    /// table of that name, it is then another run's.
    pub fn is_own_table_gone(&self, name: &TableName) -> Result<bool> {
        let identity = self.context.catalogs.identify(name)?;
        Ok(self.first_undone(name, &identity)?.is_some())
    }

    /// Returns a statement after which the name stood for another table than now, or for none.
    fn first_undone(&self, name: &TableName, identity: &Identity) -> Result<Option<&StepRecord>> {
        let last_on_name = self.records.iter().rfind(|record| {
            record.subject == identity.full_name && record.effect != StepEffect::Exports
        });
        let last_commit = self.commits_to(identity).pop();
        if last_on_name.is_none() && last_commit.is_none() {
            return Ok(None);
        }
        let table = self.context.catalogs.find(&as_committed(name))?;
        if let Some(record) = last_on_name {
            let is_as_left = match record.effect {
                StepEffect::Drops => table.is_none(),
                _ => table.is_some() && record.place == identity.place,
            };
            if !is_as_left {
                return Ok(Some(record));
            }
        }
        let Some(OwnCommit { record, .. }) = last_commit else {
            return Ok(None);
        };
        let holds_commit = match table {
            Some(table) => table.version_of_transaction(&record.transaction)?.is_some(),
            None => false,
        };
        Ok((!holds_commit).then_some(record))
    }

    /// Returns the script's commits to a table since it last dropped a table there, in order.
    fn commits_to(&self, identity: &Identity) -> Vec<OwnCommit<'_>> {
        let mut commits = Vec::new();
        for record in &self.records {
            if record.place != identity.place {
                continue;
            }
            if record.effect == StepEffect::Drops {
                commits.clear();
            } else if let Some(version) = record.table_version {
                commits.push(OwnCommit { record, version });
            }
        }
        commits
    }

    /// Without `scans`, the statement is taken to read every partition.
    fn find_changed_rows(
        &self,
        name: &TableName,
        identity: &Identity,
        scans: Option<&[&ScanRecord]>,
    ) -> Result<Option<Disturbance>> {
        let commits = self.commits_to(identity);
        let with_rows = |commit: &&OwnCommit| commit.record.effect != StepEffect::Defines;
        let Some(first) = commits.iter().find(with_rows) else {
            return Ok(None);
        };
        let table = self.context.catalogs.latest(name)?;
        let scans = scans.map(|scans| scans_of_latest(table.as_ref(), scans));
        let scans = scans.transpose()?;
        if scans.as_ref().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let changes = table.changes_from(first.version)?;
        for change in by_others(&changes, &commits) {
            if let Some(own) = disturbed_by(change, &commits, &changes)
                && self.is_read(change.partition.as_ref(), scans.as_deref())?
            {
                let writer = match change.version {
                    Some(version) => format!("version {version}"),
                    None => "another engine".into(),
                };
                let what = format!("{writer} has changed rows of {name} that this statement reads");
                return Ok(Some(Disturbance::after(own.record, &what)));
            }
        }
        Ok(None)
    }

    fn is_read(
        &self,
        partition: Option<&Partition>,
        scans: Option<&[&ScanRecord]>,
    ) -> Result<bool> {
        let Some((partition, scans)) = partition.zip(scans) else {
            return Ok(true);
        };
        let timezone = &self.context.request.settings.timezone;
        for scan in scans {
            let filter = partition_filter(&scan.partitions, timezone)?;
            if filter(std::slice::from_ref(partition)).contains(&true) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn by_others<'c>(
    changes: &'c [PartitionChange],
    commits: &'c [OwnCommit],
) -> impl Iterator<Item = &'c PartitionChange> {
    let is_own = |version| commits.iter().any(|own| Some(own.version) == version);
    changes.iter().filter(move |change| !is_own(change.version))
}

/// Leaves out the scans of other tables, and those of an earlier version, which nobody can change.
fn scans_of_latest<'s>(table: &dyn Table, scans: &[&'s ScanRecord]) -> Result<Vec<&'s ScanRecord>> {
    let root = table.definition()?.root.to_string();
    let latest = table.version()?;
    let is_of_latest = |scan: &&ScanRecord| {
        scan.input.location == root
            && (scan.input.version.is_none() || scan.input.version == latest)
    };
    Ok(scans.iter().copied().filter(is_of_latest).collect())
}

/// Returns a commit of the script whose result another writer's change has spoiled.
fn disturbed_by<'c>(
    other: &PartitionChange,
    commits: &'c [OwnCommit<'c>],
    changes: &[PartitionChange],
) -> Option<&'c OwnCommit<'c>> {
    let partitions_of = |own: &OwnCommit| -> Vec<_> {
        let of_commit = changes
            .iter()
            .filter(|change| change.version == Some(own.version));
        of_commit.map(|change| change.partition.as_ref()).collect()
    };
    let partition = other.partition.as_ref();
    let is_before = |own: &OwnCommit| other.version.is_none_or(|version| own.version < version);

    let is_overwritten_since = commits.iter().any(|own| {
        !is_before(own)
            && own.record.effect == StepEffect::ReplacesPartitions
            && partition.is_some()
            && partitions_of(own).contains(&partition)
    });
    if is_overwritten_since {
        return None;
    }
    commits.iter().filter(|own| is_before(own)).rfind(|own| {
        let touched = partitions_of(own);
        let may_overlap =
            partition.is_none() || touched.contains(&None) || touched.contains(&partition);
        match own.record.effect {
            StepEffect::DecidesRows => true,
            // An overwrite that logged no file has left some partition empty, but which is unknown.
            StepEffect::ReplacesPartitions => may_overlap || touched.is_empty(),
            StepEffect::AddsRows => may_overlap && other.removes_rows,
            StepEffect::Defines | StepEffect::Exports | StepEffect::Drops => false,
        }
    })
}
