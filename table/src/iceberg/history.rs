//! A table's earlier snapshots.

use std::collections::BTreeSet;
use std::sync::Arc;

use redeal_common::{Error, Result};
use serde_json::json;

use super::job_keys::{JOB, OPERATION, RECEIPT};
use super::listing::Listing;
use super::manifest_writer::Status;
use super::manifests::Content;
use super::metadata::{LogEntry, Metadata, Snapshot};
use crate::interface::{AsOf, PartitionChange, Revision};

/// The operation of a snapshot that changes files and no rows.
pub(super) const COMPACTION: &str = "replace";

/// What the history calls a `RESTORE`.
pub(super) const RESTORE: &str = "RESTORE";

impl Snapshot {
    /// Says whether the snapshot's parent is not the one that was current before it.
    pub fn is_restoration(&self) -> bool {
        self.says(OPERATION) == Some(RESTORE)
    }

    /// Says whether redeal has made the snapshot, with the very files of its parent.
    pub fn is_own_and_empty(&self) -> bool {
        let counts = ["added-data-files", "deleted-data-files"];
        self.says(JOB).is_some() && counts.iter().all(|key| self.says(key).is_none())
    }
}

impl Metadata {
    /// Returns when each snapshot became the current one, the newest first. The log that says so
    /// is optional.
    pub fn timeline(&self) -> Vec<LogEntry> {
        if !self.snapshot_log.is_empty() {
            return self.snapshot_log.iter().rev().cloned().collect();
        }
        let entry = |snapshot: &Snapshot| LogEntry {
            snapshot_id: snapshot.snapshot_id,
            timestamp_ms: snapshot.timestamp_ms,
        };
        self.lineage(self.current_snapshot_id).map(entry).collect()
    }
}

pub(super) fn as_of(latest: &Listing, as_of: &AsOf, name: &str) -> Result<Listing> {
    let metadata = &latest.metadata;
    let mut is_branch = false;
    let (snapshot, asked) = match as_of {
        AsOf::Version(text) => {
            let named = metadata.refs.get(text);
            is_branch = named.is_some_and(|named| named.is_branch());
            let id = named.map(|named| named.snapshot_id).or(text.parse().ok());
            let by_version = || metadata.snapshot_of_version(text.parse().ok()?);
            let snapshot = id.and_then(|id| metadata.snapshot(id)).or_else(by_version);
            (snapshot, format!("version, snapshot, branch or tag {text}"))
        }
        AsOf::Time { text, time_ms } => {
            let mut timeline = metadata.timeline().into_iter();
            let then = timeline.find(|entry| entry.timestamp_ms <= *time_ms);
            let snapshot = then.and_then(|entry| metadata.snapshot(entry.snapshot_id));
            (snapshot, format!("snapshot from {text} or before"))
        }
    };
    let snapshot = snapshot.ok_or_else(|| {
        Error::invalid(format!("{name} has no {asked}"))
            .with_hint(format!("DESCRIBE HISTORY {name} lists its snapshots"))
    })?;
    // A branch takes writes in the table's current columns, so it is read in those.
    let schema_id = snapshot.schema_id.filter(|_| !is_branch);
    let snapshot = Some(snapshot.clone());
    Listing::new(Arc::clone(metadata), snapshot, schema_id, &latest.access)
}

/// Returns a version in the columns that the next job saw. Another engine changes a schema without
/// a snapshot, so the version's own may be older.
pub(super) fn as_planned_against(latest: &Listing, version: u64) -> Result<Listing> {
    let metadata = &latest.metadata;
    let snapshot = metadata.snapshot_of_version(version);
    if snapshot.is_none() && version != 0 {
        let table = &metadata.location;
        return Err(Error::data(format!(
            "the version of {table} that the job read has expired"
        )));
    }
    let id = snapshot.map(|own| own.snapshot_id);
    let wrote_rows = |own: &&Snapshot| own.says("added-records").is_some();
    let mut children = (metadata.snapshots.iter()).filter(|own| own.parent_snapshot_id == id);
    let schema_id = children.find(wrote_rows).or(snapshot);
    let schema_id = schema_id.and_then(|own| own.schema_id);
    let metadata = Arc::clone(metadata);
    Listing::new(metadata, snapshot.cloned(), schema_id, &latest.access)
}

pub(super) fn revisions(metadata: &Metadata, limit: usize) -> Vec<Revision> {
    let timeline = metadata.timeline().into_iter();
    let revisions = timeline.filter_map(|entry| {
        Some(Revision {
            time_ms: Some(entry.timestamp_ms),
            ..revision_of(metadata, metadata.snapshot(entry.snapshot_id)?)
        })
    });
    revisions.take(limit).collect()
}

fn revision_of(metadata: &Metadata, snapshot: &Snapshot) -> Revision {
    let mut summary = snapshot.summary.clone();
    let operation = summary.remove("operation");
    let engine = summary.remove("engine-name");
    summary.retain(|key, _| !key.starts_with("redeal."));
    let parent = snapshot.parent_snapshot_id;
    let parameters = json!({
        "snapshotId": snapshot.snapshot_id.to_string(),
        "statement": snapshot.says(OPERATION).unwrap_or_default(),
    });
    Revision {
        version: snapshot.version(),
        time_ms: Some(snapshot.timestamp_ms),
        operation,
        parameters: Some(parameters.to_string()),
        metrics: serde_json::to_string(&summary).ok(),
        engine,
        base: parent.and_then(|id| Some(metadata.snapshot(id)?.version())),
        receipt: (snapshot.says(RECEIPT)).and_then(|json| serde_json::from_str(json).ok()),
    }
}

pub(super) fn revision_to_replay(listing: &Listing) -> Result<Revision> {
    let metadata = &listing.metadata;
    let snapshot = listing.snapshot.as_ref();
    let snapshot = snapshot.ok_or_else(|| Error::invalid("the table has no snapshot yet"))?;
    let revision = revision_of(metadata, snapshot);
    let base = match snapshot.parent_snapshot_id {
        // No version has the number of a snapshot that has expired, so a replay says that it has.
        Some(parent) => revision.base.or(Some(parent.cast_unsigned())),
        None if snapshot.says(JOB) == metadata.creator() => None,
        None => Some(0),
    };
    Ok(Revision { base, ..revision })
}

/// See [`Table::changes_from`](crate::Table::changes_from).
pub(super) fn changes_from(latest: &Listing, version: u64) -> Result<Vec<PartitionChange>> {
    let metadata = &latest.metadata;
    let is_wanted = |own: &&Snapshot| own.sequence_number.cast_unsigned() >= version.max(1);
    let lineage = Vec::from_iter(metadata.lineage(latest.snapshot_id()));
    let any_change = |version| PartitionChange {
        version,
        partition: None,
        removes_rows: true,
    };
    let mut changes = BTreeSet::new();
    let mut is_restored = false;
    for snapshot in lineage.iter().copied().take_while(is_wanted) {
        if snapshot.is_restoration() {
            is_restored = true;
            changes.insert(any_change(Some(snapshot.version())));
        } else if snapshot.says("operation") != Some(COMPACTION) {
            changes.extend(changes_of(latest, snapshot)?);
        }
    }
    let has_expired = lineage.last().is_some_and(|oldest| {
        oldest.parent_snapshot_id.is_some() && oldest.sequence_number.cast_unsigned() > version
    });
    // Another engine rolls back without a snapshot of its own.
    let ancestors: BTreeSet<_> = lineage.iter().map(|own| own.snapshot_id).collect();
    let is_undone = |entry: &LogEntry| {
        let snapshot = metadata.snapshot(entry.snapshot_id);
        !ancestors.contains(&entry.snapshot_id)
            && snapshot.is_some_and(|own| own.sequence_number.cast_unsigned() + 1 >= version)
    };
    if has_expired || (!is_restored && metadata.snapshot_log.iter().any(is_undone)) {
        changes.insert(any_change(None));
    }
    Ok(changes.into_iter().collect())
}

fn changes_of(latest: &Listing, snapshot: &Snapshot) -> Result<Vec<PartitionChange>> {
    let mut touched = BTreeSet::new();
    for entry in latest.of_other(snapshot)?.changes()? {
        let removes = entry.status == Status::Deleted || entry.content != Content::Data;
        touched.insert((entry.partition.clone(), removes));
    }
    let mut changes = Vec::new();
    for (partition, removes_rows) in touched {
        let values = latest.place(&partition)?;
        let partition = values.map(|values| latest.partitions()?.spell(&values));
        changes.push(PartitionChange {
            version: Some(snapshot.version()),
            partition: partition.transpose()?,
            removes_rows,
        });
    }
    Ok(changes)
}
