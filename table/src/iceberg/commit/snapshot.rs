//! Writes the manifests and the manifest list of a job's snapshot.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_storage::{Location, for_each_file};

use super::Work;
use super::conflict::Judge;
use super::removal::may_list;
use crate::iceberg::history::COMPACTION;
use crate::iceberg::job_keys::{JOB, OPERATION, RECEIPT, TRANSACTION, snapshot_id_of};
use crate::iceberg::listing::{Listed, Listing};
use crate::iceberg::manifest_writer::{
    FileDescription, Line, ListedManifest, ManifestWriter, Status, encode_list,
};
use crate::iceberg::manifests::{Content, Entry};
use crate::iceberg::metadata::{Metadata, Snapshot, location_of};
use crate::iceberg::properties::manifests_to_merge;
use crate::interface::NewFile;

/// The most entries of a new manifest. They are in the order of their partitions, so a scan of a few
/// partitions opens few manifests.
const MAX_LINES: usize = 2000;

/// A snapshot that no table has yet, and the files that were written for it.
pub(super) struct Draft {
    pub snapshot: Snapshot,
    pub files: Vec<Location>,
}

/// The manifests of a snapshot, while they are put together.
#[derive(Default)]
struct Manifests {
    /// The parent's manifests that stay as they are.
    kept: Vec<ListedManifest>,
    /// The entries of the new ones, by their spec and by whether they are of deletes.
    new: BTreeMap<(i64, bool), Vec<Line>>,
}

impl Judge<'_> {
    /// Writes the job's snapshot on top of a parent, for a table that has the job's definition.
    pub fn draft(&self, table: &Metadata, parent: &Listing) -> Result<Draft> {
        let snapshot_id = snapshot_id_of(self.output.job);
        let attempt = uuid::Uuid::new_v4().simple();
        let stem = format!(
            "{}/{}-{attempt}",
            table.metadata_folder(),
            table.own_prefix()
        );
        let list = format!("{stem}-list.avro");
        let mut snapshot = Snapshot {
            snapshot_id,
            parent_snapshot_id: parent.snapshot_id(),
            sequence_number: table.last_sequence_number + 1,
            // Readers refuse a table whose times run backwards.
            timestamp_ms: (chrono::Utc::now().timestamp_millis()).max(table.last_updated_ms + 1),
            manifest_list: Some(list.clone()),
            schema_id: table.current_schema_id,
            ..Snapshot::default()
        };
        let mut manifests = self.carry_over(table, parent, snapshot_id)?;
        for file in &self.output.added {
            let lines = manifests.new.entry((table.default_spec_id, false));
            lines.or_default().push(Line {
                status: Status::Added,
                snapshot_id: Some(snapshot_id),
                sequence: None,
                file_sequence: None,
                file: self.describe(file)?,
            });
        }

        let mut pieces = Vec::new();
        for lines in manifests.new.values_mut() {
            lines.sort_by(|a, b| a.file.partition.cmp(&b.file.partition));
        }
        for (kind, lines) in &manifests.new {
            for lines in lines.chunks(MAX_LINES) {
                pieces.push((*kind, lines, format!("{stem}-m{}.avro", pieces.len())));
            }
        }
        let mut listed = for_each_file(&pieces, |((spec_id, holds_deletes), lines, path)| {
            let writer = ManifestWriter::new(table, *spec_id, *holds_deletes, &snapshot)?;
            let (bytes, listed) = writer.encode(lines, path.clone())?;
            location_of(path)?.write(bytes.into())?;
            Ok(listed)
        })?;
        listed.append(&mut manifests.kept);
        location_of(&list)?.write(encode_list(&snapshot, &listed)?.into())?;

        let lines = Vec::from_iter(manifests.new.values().flatten());
        snapshot.summary = self.summary(&lines, &listed, parent.snapshot.as_ref())?;
        let paths = pieces.iter().map(|(_, _, path)| path).chain([&list]);
        Ok(Draft {
            snapshot,
            files: paths.map(|path| location_of(path)).collect::<Result<_>>()?,
        })
    }

    fn describe(&self, file: &NewFile) -> Result<FileDescription> {
        let after = &self.commit.after;
        let mut description = FileDescription {
            path: format!("{}/{}", self.commit.plan.base.own_data_folder(), file.path),
            format: "PARQUET".into(),
            partition: after.partitions()?.values_of(&file.partition)?,
            rows: file.rows,
            size: file.size,
            ..FileDescription::default()
        };
        description.add_metrics(&file.stats, &after.columns, &after.metadata.properties)?;
        Ok(description)
    }

    /// Sorts the parent's manifests into those that stay, and those that lose files or are joined.
    fn carry_over(&self, table: &Metadata, parent: &Listing, own_id: i64) -> Result<Manifests> {
        let data: HashSet<_> = self.removed.iter().map(|own| own.path.as_str()).collect();
        let deletes = idle_deletes(parent, &data)?;
        let mut partitions = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in &self.removed {
            let of_spec = partitions.entry(entry.partition.spec_id).or_default();
            of_spec.insert(&entry.partition.values);
        }
        let may_lose_files = |listed: &Listed| {
            let manifest = &listed.manifest;
            if manifest.holds_deletes {
                return !deletes.is_empty();
            }
            let of_spec = partitions.get(&manifest.spec_id).into_iter().flatten();
            may_list(manifest, &parent.metadata, of_spec.copied())
        };
        let is_small = |listed: &Listed| {
            let manifest = &listed.manifest;
            !manifest.holds_deletes
                && manifest.spec_id == table.default_spec_id
                && manifest.live_files < Some(MAX_LINES as i64 / 2)
        };
        let all = parent.manifests()?.iter();
        let all = Vec::from_iter(all.filter(|listed| listed.manifest.live_files != Some(0)));
        let small_ones = all.iter().filter(|listed| is_small(listed)).count();
        let merges =
            !self.output.added.is_empty() && small_ones >= manifests_to_merge(&table.properties)?;
        let is_merged = |listed: &Listed| merges && is_small(listed);
        let (opened, mut kept): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|listed| is_merged(listed) || may_lose_files(listed));

        let goes = |own: &Arc<Entry>| data.contains(&*own.path) || deletes.contains(&*own.path);
        let mut manifests = Manifests::default();
        let mut found = HashSet::new();
        for (listed, entries) in opened.iter().zip(parent.entries_of(&opened)?) {
            if !is_merged(listed) && !entries.iter().any(goes) {
                kept.push(listed);
                continue;
            }
            let kind = (listed.manifest.spec_id, listed.manifest.holds_deletes);
            for entry in entries {
                let mut line = entry.carried_over();
                if goes(entry) {
                    line.status = Status::Deleted;
                    line.snapshot_id = Some(own_id);
                    found.insert(entry.path.as_str());
                }
                manifests.new.entry(kind).or_default().push(line);
            }
        }
        if let Some(path) = data.difference(&found).next() {
            return Err(Error::data(format!(
                "{path} is no longer where its manifest list says"
            )));
        }
        for listed in kept {
            manifests.kept.push(listed.manifest.relisted()?);
        }
        Ok(manifests)
    }

    fn summary(
        &self,
        lines: &[&Line],
        listed: &[ListedManifest],
        parent: Option<&Snapshot>,
    ) -> Result<BTreeMap<String, String>> {
        let mut counts = BTreeMap::<&str, i64>::new();
        for Line { status, file, .. } in lines {
            let [files, rows, size] = match (status, file.content) {
                (Status::Existing, _) => continue,
                (Status::Added, _) => ["added-data-files", "added-records", "added-files-size"],
                (_, Content::Data) => ["deleted-data-files", "deleted-records", REMOVED_SIZE],
                (_, Content::PositionDeletes) => [REMOVED_DELETES, REMOVED_POSITIONS, REMOVED_SIZE],
                (_, Content::EqualityDeletes) => [REMOVED_DELETES, REMOVED_KEYS, REMOVED_SIZE],
            };
            for (key, more) in [(files, 1), (rows, file.rows), (size, file.size)] {
                *counts.entry(key).or_default() += more as i64;
            }
        }
        let count = |key| counts.get(key).copied().unwrap_or(0);
        let operation = match (count("added-data-files"), count("deleted-data-files")) {
            _ if matches!(self.commit.plan.work, Work::Compact(_)) => COMPACTION,
            (0, 1..) => "delete",
            (1.., 1..) => "overwrite",
            (1.., _) if self.output.replaced.is_some() => "overwrite",
            _ => "append",
        };
        let growth = [
            (
                "total-files-size",
                count("added-files-size") - count(REMOVED_SIZE),
            ),
            ("total-position-deletes", -count(REMOVED_POSITIONS)),
            ("total-equality-deletes", -count(REMOVED_KEYS)),
        ];
        for (key, more) in growth {
            let before = parent.map_or(Some(0), |own| own.says(key)?.parse::<i64>().ok());
            counts.extend(before.map(|before| (key, (before + more).max(0))));
        }
        let live = |of_deletes: bool, counts_of: fn(&ListedManifest) -> [i64; 3]| {
            let of_kind = listed.iter().filter(|own| own.holds_deletes == of_deletes);
            let counts = of_kind.map(counts_of);
            counts.map(|[added, existing, _]| added + existing).sum()
        };
        counts.insert("total-records", live(false, |own| own.rows));
        counts.insert("total-data-files", live(false, |own| own.files));
        counts.insert("total-delete-files", live(true, |own| own.files));

        let output = self.output;
        let mut summary = BTreeMap::from([
            ("operation", operation.to_owned()),
            ("engine-name", "redeal".into()),
            ("engine-version", env!("CARGO_PKG_VERSION").into()),
            (OPERATION, self.commit.plan.operation.clone()),
            (JOB, output.job.to_string()),
            (RECEIPT, output.receipt.to_json()?.to_string()),
        ]);
        summary.extend(output.transaction.clone().map(|id| (TRANSACTION, id)));
        summary.extend(counts.iter().map(|(key, count)| (*key, count.to_string())));
        let owned = |(key, value): (&str, String)| (key.to_owned(), value);
        Ok(summary.into_iter().map(owned).collect())
    }
}

// The keys of a summary that count what a snapshot removes.
const REMOVED_SIZE: &str = "removed-files-size";
const REMOVED_DELETES: &str = "removed-delete-files";
const REMOVED_POSITIONS: &str = "removed-position-deletes";
const REMOVED_KEYS: &str = "removed-equality-deletes";

/// Returns the paths of the delete files that apply to no data file, once some have been removed.
fn idle_deletes<'a>(parent: &'a Listing, removed: &HashSet<&str>) -> Result<HashSet<&'a str>> {
    let (of_deletes, of_data): (Vec<_>, Vec<_>) =
        (parent.manifests()?.iter()).partition(|listed| listed.manifest.holds_deletes);
    if removed.is_empty() || of_deletes.is_empty() {
        return Ok(HashSet::new());
    }
    let all = parent.entries_of(&of_deletes)?.into_iter().flatten();
    let mut idle: HashSet<_> = all.map(|entry| entry.path.as_str()).collect();
    let index = parent.deletes()?;
    for data in parent.entries_of(&of_data)?.into_iter().flatten() {
        if !removed.contains(&*data.path) {
            for deletes in index.applying_to(data) {
                idle.remove(&*deletes.path);
            }
        }
    }
    Ok(idle)
}
