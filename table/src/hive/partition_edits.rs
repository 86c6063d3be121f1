//! `ADD PARTITION`, `MSCK REPAIR TABLE`, `DROP PARTITION` and `TRUNCATE`.
//!
//! Such a statement is a version in the table's log if the table has a log or is managed, and
//! `TRUNCATE` always is. Otherwise it changes only the metastore, since redeal may have no right to
//! write to the folders in which other programs land their files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use redeal_common::{Error, JobId, Result};
use redeal_storage::{JOBS_FOLDER, Location, for_each_file, job_folder};

use super::change::{Action, MetastoreChange};
use super::commit::{Swap, Work};
use super::deletion::Deletion;
use super::entry::MetastoreEntry;
use super::former_folders::{FormerFolders, Rows, exists};
use super::handle::HiveCommit;
use super::log::{DROP_PARTITION, Exchange};
use super::neighbours::Neighbours;
use super::table::HiveTable;
use crate::interface::{
    CommitHandle, Definition, NewPartition, Partition, PartitionEdit, only_partitions,
};

/// The entries of some partitions, by their names.
type Entries = BTreeMap<String, MetastoreEntry>;

/// What a [`PartitionEdit`] comes to.
pub(crate) enum Relisting {
    /// The partitions are as the statement would leave them.
    Nothing,
    Change(Box<MetastoreChange>),
    Commit(Box<dyn CommitHandle>),
}

impl HiveTable {
    pub fn edit_partitions(&self, edit: &PartitionEdit, job: JobId) -> Result<Relisting> {
        if !self.is_partitioned() && !matches!(edit, PartitionEdit::Truncate(_)) {
            return Err(Error::invalid(format!(
                "{} is not partitioned",
                self.handle
            )));
        }
        self.access.check_all_in(self.log().folder())?;
        // A commit checks the versions after this one, so it is pinned before anything is looked
        // at.
        self.pinned_version()?;
        let mut added = Entries::new();
        let mut dropped = Entries::new();
        let mut deletions = BTreeMap::new();
        let operation = match edit {
            PartitionEdit::Truncate(partitions) => return self.truncation(partitions, job),
            PartitionEdit::Add {
                partitions,
                if_not_exists,
            } => {
                added = self.named_additions(partitions, *if_not_exists)?;
                "ADD PARTITION"
            }
            PartitionEdit::Sync { adds, drops } => {
                if *adds {
                    added = self.found_additions()?;
                }
                if *drops {
                    dropped = self.without_folders()?;
                }
                "MSCK"
            }
            PartitionEdit::Drop(partitions) => {
                dropped = self.entries_of(partitions)?;
                deletions = self.deletions_for(&dropped)?;
                DROP_PARTITION
            }
        };
        let is_logged = self.pinned_version()? > 0 || self.entry.owns_files();
        // A drop that finds nothing is a version too, by which a rerun knows that rows have come
        // since.
        let is_logged_drop = is_logged && matches!(edit, PartitionEdit::Drop(_));
        if added.is_empty() && dropped.is_empty() && !is_logged_drop {
            return Ok(Relisting::Nothing);
        }
        if !is_logged {
            let locations = dropped
                .into_iter()
                .map(|(name, entry)| (name, entry.location_text()));
            let action = Action::Partitions {
                birth: self.entry.birth(),
                added,
                must_be_new: matches!(
                    edit,
                    PartitionEdit::Add {
                        if_not_exists: false,
                        ..
                    }
                ),
                dropped: locations.collect(),
            };
            let change = MetastoreChange::new(&self.handle, &self.access, action);
            return Ok(Relisting::Change(Box::new(change)));
        }
        let mut swap = self.swap(None)?;
        swap.work = Work::Relist(self.exchanges_for(&added, &dropped)?);
        swap.deletions = deletions;
        self.commit_of(swap, operation, job)
    }

    fn truncation(&self, partitions: &BTreeSet<Partition>, job: JobId) -> Result<Relisting> {
        self.check_writable()?;
        // The commit depends on the files of each partition, however many there are.
        let entries = self.entries_of(partitions)?;
        let mut swap = self.swap(Some(&only_partitions(partitions.clone())))?;
        for (name, entry) in &entries {
            if !swap.watched.contains_key(name) {
                swap.watched
                    .insert(name.clone(), self.fingerprint(name, entry)?);
            }
        }
        swap.deletions = self.deletions_for(&entries)?;
        self.commit_of(swap, "TRUNCATE", job)
    }

    fn commit_of(&self, swap: Swap, operation: &str, job: JobId) -> Result<Relisting> {
        let root = job_folder(&self.definition.root, job, self.statement.restarts);
        self.access.check(&root)?;
        Ok(Relisting::Commit(Box::new(HiveCommit {
            files: Definition {
                root,
                ..self.definition.clone()
            },
            operation: operation.into(),
            swap,
        })))
    }

    fn entries_of(&self, partitions: &BTreeSet<Partition>) -> Result<Entries> {
        self.entries(&self.names_in(&only_partitions(partitions.clone()))?)
    }

    fn exchanges_for(&self, added: &Entries, dropped: &Entries) -> Result<Vec<Exchange>> {
        let all = Vec::from_iter(added.iter().chain(dropped));
        for_each_file(&all, |&(name, entry)| {
            let state = Some(self.state(name, entry)?);
            let is_append = added.contains_key(name);
            let (old, new) = if is_append {
                (None, state)
            } else {
                (state, None)
            };
            Ok(Exchange {
                name: name.clone(),
                old,
                new,
                files: Vec::new(),
                is_append,
            })
        })
    }

    /// Returns the partitions that an `ADD PARTITION` names, and that the table lacks.
    fn named_additions(&self, partitions: &[NewPartition], if_not_exists: bool) -> Result<Entries> {
        let former = self.former_folders()?;
        let mut known = BTreeSet::from_iter(self.names()?.values());
        let mut added = Entries::new();
        for partition in partitions {
            let values = self.spelled(&partition.values);
            let name = self.name_of(&values);
            if !known.insert(&partition.values) {
                if if_not_exists {
                    continue;
                }
                return Err(
                    Error::invalid(format!("{} already exists", self.describe(&name)))
                        .with_hint("to go on all the same, write ADD IF NOT EXISTS PARTITION"),
                );
            }
            let location = match partition.location.as_deref() {
                None => self.spell_location(&self.source.location.join(&name))?,
                Some(given) => self.spell_given_location(given)?,
            };
            let entry = self.new_partition(&former, &values, &location)?;
            added.insert(name, entry.into_entry()?);
        }
        Ok(added)
    }

    /// Returns a partition's `LOCATION` as the metastore is told of it. As in Hive and Spark, a
    /// relative path starts from the table's folder.
    fn spell_given_location(&self, given: &str) -> Result<String> {
        if !given.starts_with('/') && !given.contains(":/") && !given.is_empty() {
            return self.spell_location(&self.source.location.join(given).resolved());
        }
        match Location::parse(given, Path::new("/"))? {
            Location::Object { .. } => Ok(given.trim_end_matches('/').to_owned()),
            local if given.contains("..") => self.spell_location(&local.resolved()),
            local => self.spell_location(&local),
        }
    }

    /// Returns a partition for each folder that is named like one which the table lacks.
    fn found_additions(&self) -> Result<Entries> {
        let former = self.former_folders()?;
        let names = self.names()?;
        let mut known: BTreeMap<_, _> = names
            .iter()
            .map(|(name, values)| (values.clone(), name.clone()))
            .collect();
        let mut added = Entries::new();
        for folder in self.partition_folders()? {
            let name = self.name_of(&folder.values);
            if names.contains_key(&name) {
                continue;
            }
            let pass_over = |cause: String| {
                let notice = format!("warning: {} is not added: {cause}", folder.location);
                self.statement.notices.push(notice);
            };
            let values = self
                .values_in(&name)
                .map_err(|error| error.at(&folder.location))?;
            if let Some(other) = known.get(&values) {
                pass_over(format!("the partition {other} has the same values"));
                continue;
            }
            let location = self.spell_location(&folder.location)?;
            match self.new_partition(&former, &folder.values, &location)? {
                Addition::Entry(entry) => {
                    known.insert(values, name.clone());
                    added.insert(name, entry);
                }
                Addition::Refused(error) => pass_over(error.message),
            }
        }
        Ok(added)
    }

    fn new_partition(
        &self,
        former: &FormerFolders,
        values: &[String],
        location: &str,
    ) -> Result<Addition> {
        let name = self.name_of(values);
        let entry = self.entry.new_partition(&self.handle, values).at(location);
        let entry = entry.with_parameters(&BTreeMap::new());
        let folder = entry.location()?;
        self.access.check(&folder)?;
        if folder != self.source.location.join(&name) {
            return Ok(Addition::Entry(entry));
        }
        Ok(match former.rows_of(self, &name, &entry)? {
            Rows::InUsualFolder => Addition::Entry(entry),
            Rows::At(location) => Addition::Entry(entry.at(&location)),
            Rows::Outdated(error) => Addition::Refused(error),
        })
    }

    /// Returns the partitions whose locations have no folder.
    fn without_folders(&self) -> Result<Entries> {
        let all = Vec::from_iter(self.all_entries()?);
        let gone = for_each_file(&all, |(name, entry)| {
            let folder = entry
                .location()
                .map_err(|error| error.at(self.describe(name)))?;
            self.access.check(&folder)?;
            Ok((!exists(&folder)?).then(|| (name.clone(), entry.clone())))
        })?;
        Ok(gone.into_iter().flatten().collect())
    }

    /// Lists the files that go when a managed table lets go of these partitions' rows. They are
    /// those at each partition's location, and the outdated ones in its usual folder.
    fn deletions_for(&self, partitions: &Entries) -> Result<BTreeMap<String, Vec<Deletion>>> {
        let mut deletions = BTreeMap::new();
        if !self.entry.owns_files() || partitions.is_empty() {
            return Ok(deletions);
        }
        let root = self.source.location.resolved();
        let jobs = root.join(JOBS_FOLDER);
        let neighbours = Neighbours::of(&self.handle)?;
        let mut others = self.locations()?;
        others.retain(|name, _| !partitions.contains_key(name));
        for (name, entry) in partitions {
            let own = entry
                .location()
                .map_err(|error| error.at(self.describe(name)))?;
            let mut folders = BTreeSet::from([own.resolved()]);
            if self.is_own_folder(&own.to_string()) {
                folders.insert(root.join(name).resolved());
            }
            for folder in folders {
                let overlaps = |other: &Location| {
                    other.below(&folder).is_some() || folder.below(other).is_some()
                };
                let sibling = others.iter().find(|(_, other)| overlaps(other));
                let user = sibling
                    .map(|(name, _)| name.as_str())
                    .or(neighbours.user_of(&folder));
                let cause = match user {
                    Some(user) => format!("{user} uses that folder too"),
                    None if folder.below(&root).is_none() => {
                        "they are outside the table's folder".into()
                    }
                    None => {
                        // The folder of a table without partitions holds its log and its new files.
                        let spared = Vec::from_iter((folder == root).then(|| jobs.clone()));
                        let listed: &mut Vec<_> = deletions.entry(name.clone()).or_default();
                        listed.push(Deletion::of(&folder, &spared)?);
                        continue;
                    }
                };
                let notice = format!("warning: the files in {folder} stay, since {cause}");
                self.statement.notices.push(notice);
            }
        }
        Ok(deletions)
    }
}

/// What becomes of a partition that is to be added.
enum Addition {
    Entry(MetastoreEntry),
    Refused(Error),
}

impl Addition {
    fn into_entry(self) -> Result<MetastoreEntry> {
        match self {
            Self::Entry(entry) => Ok(entry),
            Self::Refused(error) => Err(error),
        }
    }
}
