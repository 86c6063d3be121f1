//! Lists the files of a pinned version when a statement needs them.
//!
//! A scan of a large table prunes while the log is read, so its memory follows the files that it
//! keeps. Any listing that holds every file is kept, and serves the rest of the statement.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use redeal_common::Result;
use redeal_formats::Condition;

use super::header::Header;
use super::snapshot::Snapshot;
use crate::interface::{Partition, PartitionFilter, ScanFile, ScanFiles, Selection};

/// Files are pruned once this many have been listed, so a smaller table is listed only once.
const FILES_PER_ROUND: usize = 4096;
/// Each pruned listing replays the log, so a statement with more scans of one table lists it whole.
const MAX_PRUNED_LISTINGS: usize = 4;

/// The files of one version.
pub(super) struct Listing {
    header: Arc<Header>,
    whole: OnceLock<Arc<Snapshot>>,
    pruned_listings: AtomicUsize,
}

impl Listing {
    pub fn new(header: Arc<Header>) -> Self {
        Self {
            header,
            whole: OnceLock::new(),
            pruned_listings: AtomicUsize::new(0),
        }
    }

    /// Returns the version with all of its files.
    pub fn whole(&self) -> Result<&Arc<Snapshot>> {
        if let Some(snapshot) = self.whole.get() {
            return Ok(snapshot);
        }
        let snapshot = Snapshot::list(Arc::clone(&self.header))?;
        Ok(self.whole.get_or_init(|| Arc::new(snapshot)))
    }

    /// Selects the same files, in the same order, whether or not it holds all files to do so.
    pub fn select(&self, filter: &PartitionFilter, condition: &Condition) -> Result<Selection> {
        let may_prune = self.whole.get().is_none()
            && self.pruned_listings.fetch_add(1, Ordering::Relaxed) < MAX_PRUNED_LISTINGS;
        if may_prune && let Some(selection) = self.list_pruned(filter, condition)? {
            return Ok(selection);
        }
        let all = Arc::clone(&self.whole()?.source);
        Ok(Selection::among(all, filter, condition))
    }

    /// Lists the wanted files alone. Returns `None` if they must be selected from the whole list.
    fn list_pruned(
        &self,
        filter: &PartitionFilter,
        condition: &Condition,
    ) -> Result<Option<Selection>> {
        let mut pruner = Pruner {
            source: &self.header.without_files,
            filter,
            condition,
            verdicts: BTreeMap::new(),
            kept: Vec::new(),
            left_out: 0,
        };
        let mut unpruned = Vec::new();
        self.header.list(|files| {
            unpruned.extend(files);
            if unpruned.len() >= FILES_PER_ROUND {
                pruner.add(std::mem::take(&mut unpruned));
            }
        })?;

        if pruner.left_out == 0 {
            let mut all = pruner.kept;
            all.extend(unpruned);
            let snapshot = Snapshot::of(Arc::clone(&self.header), all);
            self.whole.get_or_init(|| Arc::new(snapshot));
            return Ok(None);
        }
        pruner.add(unpruned);
        if !pruner.agrees_with_whole() {
            return Ok(None);
        }
        Ok(Some(Selection {
            is_wanted: vec![true; pruner.kept.len()],
            left_out: pruner.left_out,
            source: self.header.with_files(pruner.kept),
        }))
    }
}

/// Keeps the files that a scan wants, as they are listed.
struct Pruner<'a> {
    source: &'a ScanFiles,
    filter: &'a PartitionFilter,
    condition: &'a Condition,
    /// Says of each partition so far whether it has passed the filter.
    verdicts: BTreeMap<Partition, bool>,
    kept: Vec<ScanFile>,
    left_out: usize,
}

impl Pruner<'_> {
    fn add(&mut self, files: Vec<ScanFile>) {
        let unseen: Vec<_> = files
            .iter()
            .map(|file| &file.partition)
            .filter(|partition| !self.verdicts.contains_key(*partition))
            .cloned()
            .collect();
        let verdicts = (self.filter)(&unseen);
        self.verdicts.extend(unseen.into_iter().zip(verdicts));
        for file in files {
            let passes = self.verdicts.get(&file.partition) != Some(&false);
            if passes && self.source.may_meet(&file, self.condition) {
                self.kept.push(file);
            } else {
                self.left_out += 1;
            }
        }
    }

    /// Says whether the filter gives the same verdicts when it sees all partitions at once. A
    /// predicate that fails on one partition rules out none of those that it is asked about
    /// together, and the order of the log must not decide which files are read.
    fn agrees_with_whole(&self) -> bool {
        let partitions: Vec<_> = self.verdicts.keys().cloned().collect();
        (self.filter)(&partitions).iter().eq(self.verdicts.values())
    }
}

#[cfg(test)]
mod tests {
    use redeal_storage::{Access, Location};
    use serde_json::json;

    use super::*;

    const FILES: usize = 2 * FILES_PER_ROUND;

    /// Pins a table that has one file in each of the partitions from 0 on.
    fn listing_in(folder: &tempfile::TempDir) -> Listing {
        let field = |name| json!({"name": name, "type": "long", "nullable": true, "metadata": {}});
        let schema = json!({"type": "struct", "fields": [field("id"), field("p")]});
        let mut actions = vec![
            json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
            json!({"metaData": {
                "id": "t", "format": {"provider": "parquet", "options": {}}, "configuration": {},
                "schemaString": schema.to_string(), "partitionColumns": ["p"],
            }}),
        ];
        actions.extend((0..FILES).map(|at| {
            json!({"add": {
                "path": at.to_string(), "partitionValues": {"p": at.to_string()},
                "size": 1, "modificationTime": 0, "dataChange": true,
            }})
        }));
        let entry: String = actions
            .iter()
            .map(|action| action.to_string() + "\n")
            .collect();
        let root = Location::Local(folder.path().to_owned());
        crate::delta::log::entry_path(&root, 0)
            .write(entry.into())
            .unwrap();
        let header = Header::open(&root, None, &Access::everywhere()).unwrap();
        Listing::new(Arc::new(header.unwrap()))
    }

    fn wanted(selection: &Selection) -> Vec<&str> {
        let files = selection.source.files.iter().zip(&selection.is_wanted);
        let wanted = files.filter(|(_, is_wanted)| **is_wanted);
        wanted.map(|(file, _)| file.path.as_str()).collect()
    }

    fn ends_in_77(partition: &Partition) -> bool {
        partition[0].as_ref().unwrap().ends_with("77")
    }

    #[test]
    fn a_pruned_listing_holds_only_the_files_that_the_whole_one_selects() {
        let folder = tempfile::tempdir().unwrap();
        let listing = listing_in(&folder);
        let filter: PartitionFilter = Arc::new(|all| all.iter().map(ends_in_77).collect());
        let anything = Condition::All(Vec::new());
        let pruned = listing.select(&filter, &anything).unwrap();
        assert_eq!(pruned.source.files.len(), 82);
        assert_eq!(pruned.candidates(), FILES);

        listing.whole().unwrap();
        let whole = listing.select(&filter, &anything).unwrap();
        assert_eq!(whole.left_out, 0);
        assert_eq!(wanted(&pruned), wanted(&whole));
    }

    #[test]
    fn a_filter_that_fails_on_one_partition_rules_out_none() {
        let folder = tempfile::tempdir().unwrap();
        let filter: PartitionFilter = Arc::new(|all| {
            let fails = all.contains(&vec![Some("0".into())]);
            all.iter().map(|own| fails || ends_in_77(own)).collect()
        });
        let selection = listing_in(&folder).select(&filter, &Condition::All(Vec::new()));
        assert_eq!(wanted(&selection.unwrap()).len(), FILES);
    }
}
