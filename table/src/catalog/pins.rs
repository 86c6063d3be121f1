//! The tables that one statement has pinned by their locations.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use redeal_common::{JobId, Result};
use redeal_formats::{BadRecordSettings, Zone};
use redeal_storage::{Access, Location};

use crate::files::PlainFiles;
use crate::hudi::{HudiTable, View};
use crate::interface::{Notices, Table};
use crate::registry::PATH_FORMATS;

/// For the replay of a job, the version that each table had then, or `None` if the job created it.
pub type PastVersions = HashMap<Location, Option<u64>>;

/// What every catalog needs of the statement that is being planned.
pub struct Pins {
    pub(super) job: JobId,
    pub(super) access: Access,
    pub(super) working_directory: PathBuf,
    pub(super) notices: Notices,
    pub(super) zone: Zone,
    pub(super) drops_nanoseconds: bool,
    pub(super) bad_records: BadRecordSettings,
    pub(super) past: PastVersions,
    pub(super) by_location: RefCell<HashMap<Location, Arc<dyn Table>>>,
}

impl Pins {
    /// Reads a path or a URL as the statement wrote it.
    pub(super) fn location(&self, path: &str) -> Result<Location> {
        Location::parse(path, &self.working_directory)
    }

    /// Returns plain files as the statement's settings have them read.
    pub(super) fn with_settings(&self, mut files: PlainFiles) -> PlainFiles {
        files.zone = self.zone.clone();
        if self.drops_nanoseconds {
            files.options.drop_nanoseconds();
        }
        let declared = files.declared.as_ref();
        files
            .options
            .follow(&self.bad_records, files.format, declared);
        files
    }

    /// Says whether the job that is being replayed created the table at this location.
    pub(super) fn is_yet_to_come(&self, root: &Location) -> bool {
        self.past.get(root) == Some(&None)
    }

    /// Pins the Hudi table at a location. The same folder may hold another format's log as well.
    pub(super) fn open_hudi(&self, root: &Location, view: View) -> Result<Option<Arc<dyn Table>>> {
        let table = HudiTable::open(&root.resolved(), view, &self.access)?;
        Ok(table.map(|table| Arc::new(table) as Arc<dyn Table>))
    }

    /// Pins the table at a location, whatever its format.
    ///
    /// Two names for one table get one version. Otherwise a job could read one version and replace
    /// another.
    pub(super) fn open(&self, root: &Location) -> Result<Option<Arc<dyn Table>>> {
        let root = root.resolved();
        if let Some(pinned) = self.by_location.borrow().get(&root) {
            return Ok(Some(Arc::clone(pinned)));
        }
        if self.is_yet_to_come(&root) {
            return Ok(None);
        }
        let version = self.past.get(&root).copied().flatten();
        for format in PATH_FORMATS {
            if let Some(table) = format.open(&root, version, &self.access, &self.notices)? {
                self.by_location
                    .borrow_mut()
                    .insert(root, Arc::clone(&table));
                return Ok(Some(table));
            }
        }
        Ok(None)
    }
}
