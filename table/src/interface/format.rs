//! The entry points of a table format. `registry.rs` lists the formats.

use std::sync::Arc;

use redeal_common::{Error, JobId, Result};
use redeal_proto::StoredWrite;
use redeal_storage::{Access, Location};

use super::{CommitHandle, Definition, Layers, Notices, RowPositions, SplitToRead, Table, Target};

/// What a job's leader and its workers need of a format, given only its name.
pub(crate) trait TableFormat: Sync {
    /// The name by which stored jobs and tasks refer to the format. It never changes.
    fn name(&self) -> &'static str;

    /// Makes the handle again that [`CommitHandle::store`] stored.
    fn restore_commit(
        &self,
        _stored: &StoredWrite,
        _access: &Access,
    ) -> Result<Box<dyn CommitHandle>> {
        Err(Error::internal(format!("{} is only read", self.name())))
    }

    /// Reads the positions of a file's deleted rows from a scan's reference to them.
    fn read_deletes(&self, _reference: &str) -> Result<RowPositions> {
        Err(Error::internal(format!("{} has no deletes", self.name())))
    }

    /// Opens a split together with the files that a scan's reference lays over it.
    fn open_layers(&self, _reference: &str, _split: &SplitToRead) -> Result<Layers> {
        Err(Error::internal(format!("{} has no overlays", self.name())))
    }

    /// Removes what a job that did not commit may have written below `folder`, apart from its data
    /// files. A failure is only logged.
    fn discard(&self, _folder: &Location, _job: JobId) {}
}

/// A format whose tables hold their own definitions, so that a location is enough to open one. Such
/// a table can lie in the warehouse, and a statement can name it by its path.
pub(crate) trait PathFormat: TableFormat {
    /// Says whether a location holds a table of this format, even one that cannot be opened.
    fn holds_table(&self, root: &Location) -> Result<bool>;

    /// Returns an id that tells the table at a location from an earlier or later one there.
    fn table_id(&self, root: &Location) -> Result<Option<String>>;

    /// Returns the folder without which no reader takes the location for a table.
    fn metadata_folder(&self, root: &Location) -> Location;

    /// Says whether a file of this name in the [`Self::metadata_folder`] is enough to make its
    /// location a table. Of those files, the latest version's sorts last.
    fn is_version_file(&self, name: &str) -> bool;

    /// Pins the table at a location, at a version or else at its latest. Returns `None` if the
    /// location holds no table of this format.
    fn open(
        &self,
        root: &Location,
        version: Option<u64>,
        access: &Access,
        notices: &Notices,
    ) -> Result<Option<Arc<dyn Table>>>;

    /// Starts the write that creates a table with these properties.
    fn begin_creation(
        &self,
        definition: Definition,
        properties: &[(String, String)],
        notices: &Notices,
    ) -> Result<Target>;
}
