//! The data files that a commit takes out of its table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_formats::Condition;

use super::{IcebergCommit, Work};
use crate::iceberg::listing::{Listed, Listing, entry_of};
use crate::iceberg::manifest_writer::partition_types;
use crate::iceberg::manifests::{Entry, Manifest};
use crate::iceberg::metadata::Metadata;
use crate::iceberg::pruning::Spread;
use crate::iceberg::values::Value;
use crate::interface::{JobOutput, Partition, Relisted, RowCounts, RowIdSet, check_row_counts};

/// Returns the error for a statement that needs to know the partition of a file.
pub(in crate::iceberg) fn of_earlier_spec(path: &str) -> Error {
    Error::invalid(format!(
        "{path} was written under an earlier partition spec, and may hold rows of several of \
         today's partitions"
    ))
    .with_hint("OPTIMIZE rewrites such files")
}

/// The partitions of the default spec that an overwrite replaces.
#[derive(Default)]
pub(super) struct Replaced {
    /// A condition that the rows of each partition meet, by the partition's values.
    partitions: BTreeMap<Vec<Value>, Condition>,
}

/// How a file's rows lie to some partitions.
#[derive(PartialEq, Eq)]
pub(super) enum Overlap {
    Inside,
    Outside,
    Unknown,
}

impl Replaced {
    pub fn of(base: &Listing, partitions: Option<&BTreeSet<Partition>>) -> Result<Self> {
        let mut replaced = Self::default();
        for partition in partitions.into_iter().flatten() {
            let all = base.partitions()?;
            let values = all.values_of(partition)?;
            let condition = all.spec.condition_of(&values, &base.columns);
            replaced.partitions.insert(values, condition);
        }
        Ok(replaced)
    }

    pub fn overlap(&self, listing: &Listing, entry: &Arc<Entry>) -> Result<Overlap> {
        if self.partitions.is_empty() {
            return Ok(Overlap::Outside);
        }
        if let Some(values) = listing.place(&entry.partition)? {
            if self.partitions.contains_key(&values) {
                return Ok(Overlap::Inside);
            }
            return Ok(Overlap::Outside);
        }
        let own_spec = listing.metadata.spec(entry.partition.spec_id)?;
        let spec = &listing.partitions()?.spec;
        for (values, condition) in &self.partitions {
            let mut known = spec.project(own_spec, &entry.partition.values).zip(values);
            if known.all(|(own, value)| own.is_none_or(|own| own == value))
                && listing.may_meet(entry, condition)?
            {
                return Ok(Overlap::Unknown);
            }
        }
        Ok(Overlap::Outside)
    }

    /// Returns a snapshot's data files in the partitions. Refuses one that is only partly there.
    fn files_in(&self, listing: &Listing) -> Result<Vec<Arc<Entry>>> {
        if self.partitions.is_empty() {
            return Ok(Vec::new());
        }
        let metadata = &listing.metadata;
        let may_have_some = |listed: &&Listed| {
            let manifest = &listed.manifest;
            !manifest.holds_deletes
                && (manifest.spec_id != metadata.default_spec_id
                    || may_list(manifest, metadata, self.partitions.keys()))
        };
        let manifests = Vec::from_iter(listing.manifests()?.iter().filter(may_have_some));
        let mut files = Vec::new();
        for entry in listing.entries_of(&manifests)?.into_iter().flatten() {
            match self.overlap(listing, entry)? {
                Overlap::Inside => files.push(Arc::clone(entry)),
                Overlap::Outside => {}
                Overlap::Unknown => return Err(of_earlier_spec(&entry.path)),
            }
        }
        Ok(files)
    }
}

/// Returns false only if a manifest has no file in any of some partitions of its own spec.
pub(super) fn may_list<'a>(
    manifest: &Manifest,
    metadata: &Metadata,
    partitions: impl IntoIterator<Item = &'a Vec<Value>>,
) -> bool {
    let types = (metadata.spec(manifest.spec_id)).and_then(|spec| partition_types(metadata, spec));
    let types = types.unwrap_or_default().into_iter().enumerate();
    let spreads = Vec::from_iter(types.map(|(at, own)| manifest.spread(at, &own)));
    let may_have = |(spread, value): (&Option<Spread>, &Value)| match (spread, value) {
        (None, _) | (_, Value::Float(_)) => true,
        (Some(spread), Value::Null) => spread.has_nulls,
        (Some(Spread { range, .. }), _) => {
            (range.as_ref()).is_none_or(|(least, greatest)| (least..=greatest).contains(&value))
        }
    };
    let mut partitions = partitions.into_iter();
    partitions.any(|values| spreads.iter().zip(values).all(may_have))
}

impl IcebergCommit {
    /// Returns the files that the job compacts or removes some rows from.
    pub(super) fn rewritten_files(&self, removed_rows: &RowIdSet) -> Result<Vec<Arc<Entry>>> {
        let mut positions: BTreeSet<u32> = removed_rows.files().map(|(at, _)| at).collect();
        if let Work::Compact(compacted) = &self.plan.work {
            positions.extend(compacted);
        }
        let entry_at = |at: u32| {
            let file = self.base.whole()?.files.get(at as usize);
            let lacking = || Error::internal("a job removes a file that its table lacks");
            entry_of(file.ok_or_else(lacking)?).cloned()
        };
        positions.into_iter().map(entry_at).collect()
    }

    /// Returns all data files of the base that the commit removes.
    pub(super) fn removed(
        &self,
        output: &JobOutput,
        replaced: &Replaced,
    ) -> Result<Vec<Arc<Entry>>> {
        if let Work::Replace = self.plan.work {
            return self.base.data_entries();
        }
        let overwritten = replaced.files_in(&self.base)?;
        if output.row_count_guard && output.replaced.is_some() {
            self.guard_row_counts(output, &overwritten)?;
        }
        Ok([overwritten, self.rewritten_files(&output.removed_rows)?].concat())
    }

    /// The counts are those of the base. A commit since then that changed them is a conflict.
    fn guard_row_counts(&self, output: &JobOutput, overwritten: &[Arc<Entry>]) -> Result<()> {
        let partitions = self.base.partitions()?;
        let mut counts = BTreeMap::<Partition, RowCounts>::new();
        for (old, rows) in overwritten.iter().zip(self.base.live_rows(overwritten)?) {
            let values = self.base.place(&old.partition)?.unwrap_or_default();
            counts.entry(partitions.spell(&values)?).or_default().before += rows;
        }
        for new in &output.added {
            counts.entry(new.partition.clone()).or_default().after += new.rows;
        }
        check_row_counts(&self.partitioning, counts)
    }

    /// Counts what the restoration of a snapshot brings back to the job's base, and takes from it.
    pub(super) fn relisted_by(&self, table: &Metadata, restored: i64) -> Result<Relisted> {
        let snapshot = table.snapshot(restored);
        let snapshot = snapshot.ok_or_else(|| Error::data("their version has expired"))?;
        let restored_files = live_rows_by_file(&self.base.of_other(snapshot)?)?;
        let base_files = live_rows_by_file(&self.base)?;
        let added = Vec::from_iter(restored_files.difference(&base_files));
        let removed = base_files.difference(&restored_files);
        Ok(Relisted {
            files_added: added.len(),
            rows_added: added.iter().map(|(_, rows)| rows).sum(),
            rows_removed: removed.map(|(_, rows)| rows).sum(),
        })
    }
}

fn live_rows_by_file(listing: &Listing) -> Result<BTreeSet<(String, u64)>> {
    let files = listing.data_entries()?;
    let paths = files.iter().map(|entry| entry.path.clone());
    Ok(paths.zip(listing.live_rows(&files)?).collect())
}
