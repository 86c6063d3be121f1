//! The files that a commit adds and removes.

use std::collections::HashSet;

use redeal_common::{Error, Result};
use redeal_storage::path_to_uri;
use serde_json::{Value, json};

use super::Commit;
use crate::delta::column_mapping::logged_partitioning;
use crate::delta::deletion_vector::VectorFile;
use crate::delta::log::{FileAction, action_of};
use crate::delta::partition_values::Speller;
use crate::interface::{NewFile, ScanFile, all_partitions};

pub(super) struct Files {
    pub removed: Vec<FileAction>,
    pub added: Vec<FileAction>,
    pub change_data: Vec<FileAction>,
}

impl Commit {
    fn base_file(&self, at: u32) -> Result<&ScanFile> {
        let file = self
            .target
            .base
            .as_ref()
            .and_then(|base| base.source.files.get(at as usize));
        file.ok_or_else(|| Error::internal("a job removes a file that its table lacks"))
    }

    /// Returns the files that the job removes one by one, and those that hold rows which it
    /// removes.
    pub(super) fn touched_files(&self) -> Result<Vec<&ScanFile>> {
        let removed = self.edit.removed.iter().copied();
        let with_removed_rows = self.removed_rows.files().map(|(at, _)| at);
        removed
            .chain(with_removed_rows)
            .map(|at| self.base_file(at))
            .collect()
    }

    /// Returns the commit's file actions, and writes the deletion vectors that they refer to.
    pub(super) fn files(&self) -> Result<Files> {
        let definition = &self.target.definition;
        let mut seen = HashSet::new();
        let base = self.target.base.as_ref();
        let whole_table = self.edit.replaces_table.then(all_partitions);
        let replaced = self.replaced.iter().chain(&whole_table);
        let replaced = replaced.flat_map(|replaced| self.target.files_in(replaced));
        let old_definition = base.map_or(definition, |base| &base.definition);
        let mut removed = Vec::new();
        for file in replaced.chain(self.touched_files()?) {
            if seen.insert(&file.path) {
                removed.push(FileAction {
                    stats: None,
                    ..action_of(file, old_definition)?
                });
            }
        }
        let kept = base.filter(|_| !self.edit.replaces_table);
        let partitioning = logged_partitioning(definition);
        let speller = Speller::joining(&partitioning, kept.map_or(&[], |base| &base.source.files));
        let action = |new: &NewFile| {
            FileAction::new(
                path_to_uri(&new.path),
                speller.spell(&new.partition),
                new.size,
            )
        };
        let mut added = Vec::new();
        for new in &self.added {
            added.push(FileAction {
                stats: Some(new.stats.clone()),
                ..action(new)
            });
        }
        added.extend(self.edit.adopted.iter().cloned());
        added.extend(self.with_new_vectors()?);
        Ok(Files {
            removed,
            added,
            change_data: self.change_data.iter().map(action).collect(),
        })
    }

    /// Writes a deletion vector for each file that loses some of its rows but not all, and returns
    /// the actions that add those files again.
    fn with_new_vectors(&self) -> Result<Vec<FileAction>> {
        let Some(base) = self.target.base.as_ref().filter(|_| self.edit.by_vectors) else {
            return Ok(Vec::new());
        };
        let mut vectors = VectorFile::new(self.job);
        let mut added = Vec::new();
        for (at, removed) in self.removed_rows.files() {
            let file = self.base_file(at)?;
            let live = base.live_rows(file)?;
            if removed < live {
                let mut action = action_of(file, &base.definition)?;
                let deleted = base.deleted_rows(file)?;
                action.stats = Some(loosened(action.stats.as_deref(), live + deleted.count()));
                let mut rows = self.removed_rows.positions_in(at);
                rows.add(deleted);
                action.deletion_vector = Some(vectors.add(&rows)?);
                added.push(action);
            }
        }
        if !added.is_empty() {
            let file = base.source.location.join(&vectors.name());
            file.write(vectors.bytes.into())?;
        }
        Ok(added)
    }
}

/// A file with a deletion vector must state its rows, and that its bounds may no longer be those of
/// any live row.
fn loosened(stats: Option<&str>, rows: u64) -> String {
    // Decimals would lose digits as numbers.
    type Members<'a> = std::collections::BTreeMap<&'a str, &'a serde_json::value::RawValue>;
    let members = stats
        .and_then(|stats| serde_json::from_str::<Members>(stats).ok())
        .unwrap_or_default();
    let kept = members
        .iter()
        .filter(|(name, _)| !["numRecords", "tightBounds"].contains(name));
    let kept: String = kept
        .map(|(name, value)| format!(",{}:{value}", Value::from(*name)))
        .collect();
    let counts = json!({"numRecords": rows, "tightBounds": false}).to_string();
    format!("{}{kept}}}", counts.trim_end_matches('}'))
}
