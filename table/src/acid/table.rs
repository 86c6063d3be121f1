//! An ACID table as one statement sees it. Partitions are locked and listed when a scan wants them,
//! and only once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

use redeal_common::{Error, JobId, Result};
use redeal_formats::Format;
use redeal_storage::for_each_file;

use super::folders::{Chooser, Chosen, Folder, Kind, too_new};
use super::{NAME, overlays};
use crate::hive::{HiveTable, MetastoreEntry, Snapshot, WHOLE};
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, Cloning, Declaration, Definition, Details, Notices, Partition,
    PartitionFilter, ScanFile, ScanFiles, Table, check_only_reads, lacks_versions,
};

const KIND: &str = "a Hive ACID table";
const AHEAD: &str = "is left out, since its write had not begun when the table was opened";

pub(crate) struct AcidTable {
    /// The table's columns and partitions, as the metastore has them.
    listed: HiveTable,
    is_insert_only: bool,
    job: JobId,
    notices: Notices,
    read: Mutex<Read>,
}

#[derive(Default)]
struct Read {
    /// What had committed when the first scan got its lock.
    snapshot: Option<Snapshot>,
    /// The files of the partitions that scans have listed, by the partitions' names.
    files: BTreeMap<String, Vec<ScanFile>>,
}

impl AcidTable {
    pub fn new(listed: HiveTable, job: JobId, notices: &Notices) -> Result<Self> {
        const PROPERTY: &str = "transactional_properties";
        let refusal = |what: String| {
            Error::invalid(format!(
                "{} is {KIND} {what}, which is not supported",
                listed.handle
            ))
        };
        let is_insert_only = match listed.entry.parameter(PROPERTY).as_deref() {
            None | Some("default") => false,
            Some("insert_only") => true,
            Some(other) => return Err(refusal(format!("with '{PROPERTY}'='{other}'"))),
        };
        if listed.is_delta {
            return Err(refusal("with a Delta log".into()));
        }
        Ok(Self {
            listed,
            is_insert_only,
            job,
            notices: notices.clone(),
            read: Mutex::default(),
        })
    }

    fn files_of(
        &self,
        name: &str,
        entry: &MetastoreEntry,
        snapshot: &Snapshot,
    ) -> Result<Vec<ScanFile>> {
        let place = self.listed.describe(name);
        let choose = || {
            let chooser = Chooser {
                partition: &entry.location()?,
                snapshot,
                access: &self.listed.access,
            };
            let chosen = chooser.choose()?;
            self.check_kinds(entry, &chosen.folders, snapshot)?;
            Ok(chosen)
        };
        let Chosen { folders, ahead } = choose().map_err(|error: Error| error.at(&place))?;
        if let Some(folder) = ahead {
            let mut notices = self.notices.lock();
            if !notices.iter().any(|notice| notice.ends_with(AHEAD)) {
                notices.push(format!("warning: {folder} in {place} {AHEAD}"));
            }
        }

        let with_rows = || {
            folders
                .iter()
                .filter(|own| own.name.kind != Kind::DeleteDelta)
        };
        let files = Vec::from_iter(with_rows().flat_map(|folder| folder.files.clone()));
        let mut files = self.listed.as_scanned(name, entry, &files)?;
        if !self.is_insert_only {
            let mut start = 0;
            for folder in with_rows() {
                let own = &mut files[start..start + folder.files.len()];
                overlays::lay_over(own, folder, &folders, &snapshot.writes)?;
                start += folder.files.len();
            }
        }
        Ok(files)
    }

    /// Refuses what a table of this kind cannot hold.
    fn check_kinds(
        &self,
        entry: &MetastoreEntry,
        folders: &[Folder],
        snapshot: &Snapshot,
    ) -> Result<()> {
        if !self.is_insert_only {
            if entry.format() == Some(Format::Orc) {
                return Ok(());
            }
            return Err(Error::data("a full ACID table must be stored as ORC"));
        }
        for Folder { name, .. } in folders {
            if name.kind == Kind::DeleteDelta {
                return Err(Error::data(format!(
                    "an insert-only table cannot hold {}",
                    name.text
                )));
            }
            // Plain rows do not say which write made them.
            if name.kind == Kind::Delta && !snapshot.writes.are_settled(&name.writes) {
                return Err(too_new(name));
            }
        }
        Ok(())
    }
}

impl Table for AcidTable {
    fn definition(&self) -> Result<&Definition> {
        self.listed.definition()
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        check_only_reads(capability, name, KIND)
    }

    fn scan(&self, filter: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        let listed = &self.listed;
        let table = &listed.handle;
        let mut read = self.read.lock().unwrap_or_else(PoisonError::into_inner);
        let Read { snapshot, files } = &mut *read;
        // A write adds its partitions before it commits, so they are asked for after the snapshot.
        let snapshot = match snapshot {
            Some(snapshot) => snapshot,
            None => snapshot.insert(listed.statement.with_read_lock(self.job, table, |lock| {
                lock.lock(table, &[])?;
                lock.snapshot(table)
            })?),
        };
        let names = listed.names_in(filter)?;
        let unread = Vec::from_iter(
            names
                .iter()
                .copied()
                .filter(|own| !files.contains_key(*own)),
        );
        if unread.iter().any(|name| *name != WHOLE) {
            listed
                .statement
                .with_read_lock(self.job, table, |lock| lock.lock(table, &unread))?;
        }
        let entries = Vec::from_iter(listed.entries(&unread)?);
        files.extend(for_each_file(&entries, |(name, entry)| {
            Ok((name.clone(), self.files_of(name, entry, snapshot)?))
        })?);
        let wanted = names.into_iter().filter_map(|name| files.get(name));
        Ok(Arc::new(ScanFiles {
            files: wanted.flatten().cloned().collect(),
            ..ScanFiles::clone(&listed.source)
        }))
    }

    fn partitions(&self) -> Result<BTreeSet<Partition>> {
        self.listed.partitions()
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn as_of(&self, _: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        Err(lacks_versions(name, KIND))
    }

    fn properties(&self) -> Properties {
        self.listed.properties()
    }

    fn declaration(&self) -> Result<Declaration> {
        self.listed.declaration()
    }

    fn details(&self) -> Result<Details> {
        Ok(Details {
            format: Some(NAME.into()),
            ..Details::default()
        })
    }

    fn cloning(&self) -> Result<Option<Cloning>> {
        Ok(Some(Cloning::default()))
    }
}
