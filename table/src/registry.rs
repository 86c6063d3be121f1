//! The table formats, and the calls that find one by its name.

use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_proto::{Deletes, Overlay, StoredWrite};
use redeal_storage::{Access, Location, Staging};

use crate::acid::Acid;
use crate::delta::Delta;
use crate::files::{Export, Overwrite};
use crate::hive::Hive;
use crate::hudi::Hudi;
use crate::iceberg::Iceberg;
use crate::interface::{CommitHandle, Layers, PathFormat, RowPositions, SplitToRead, TableFormat};

/// Every table format.
const FORMATS: &[&dyn TableFormat] = &[&Delta, &Hive, &Export, &Overwrite, &Hudi, &Acid, &Iceberg];

/// The formats whose tables are found by their locations. A location is offered to each in this
/// order, until one finds a table there.
pub(crate) const PATH_FORMATS: &[&dyn PathFormat] = &[&Delta];

/// The format of a new table whose statement names none.
pub(crate) const DEFAULT_FORMAT: &dyn PathFormat = &Delta;

/// Returns the format that a word before a path, or after `USING`, names.
pub(crate) fn path_format(name: &str) -> Option<&'static dyn PathFormat> {
    PATH_FORMATS
        .iter()
        .copied()
        .find(|format| format.name() == name)
}

/// Returns the format of the table at a location, if one is there.
pub(crate) fn format_at(root: &Location) -> Result<Option<&'static dyn PathFormat>> {
    for format in PATH_FORMATS {
        if format.holds_table(root)? {
            return Ok(Some(*format));
        }
    }
    Ok(None)
}

/// Returns the root of the table that is at a folder or holds it, as far as SQL may look.
pub fn table_around(folder: &Location, access: &Access) -> Result<Option<Location>> {
    for outer in folder.ancestors() {
        if access.check(&outer).is_err() {
            break;
        }
        match format_at(&outer) {
            Ok(None) => {}
            Ok(Some(_)) => return Ok(Some(outer)),
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            // The right to write a folder does not bring the right to list those above it.
            Err(_) => break,
        }
    }
    Ok(None)
}

/// Refuses a folder inside a table as the place of an export. The table's `VACUUM`, in any engine,
/// and `DROP TABLE` take what is there for the table's own.
pub fn check_outside_tables(folder: &Location, access: &Access) -> Result<()> {
    if let Some(parent) = folder.ancestors().nth(1)
        && let Some(table) = table_around(&parent, access)?
    {
        return Err(Error::invalid(format!(
            "cannot export to {folder}: it is inside the table at {table}"
        ))
        .with_hint("name a folder outside the table, where no VACUUM deletes the files"));
    }
    Ok(())
}

fn format_named(name: &str) -> Result<&'static dyn TableFormat> {
    let found = FORMATS.iter().find(|format| format.name() == name);
    found
        .copied()
        .ok_or_else(|| Error::data(format!("this build lacks the table format {name}")))
}

/// Makes the commit handle of a stored job again.
pub fn restore_commit(stored: &StoredWrite, access: &Access) -> Result<Box<dyn CommitHandle>> {
    // The first release stored no name.
    let format: &dyn TableFormat = match stored.format.as_str() {
        "" if stored.swap.is_some() => &Hive,
        "" if stored.is_export => &Export,
        "" => &Delta,
        name => format_named(name)?,
    };
    format.restore_commit(stored, access)
}

/// Reads the positions of a file's deleted rows.
pub fn read_deletes(deletes: &Deletes) -> Result<RowPositions> {
    format_named(&deletes.format)?.read_deletes(&deletes.reference)
}

/// Opens a split whose table lays other files over it.
pub fn open_layers(overlay: &Overlay, split: &SplitToRead) -> Result<Layers> {
    format_named(&overlay.format)?.open_layers(&overlay.reference, split)
}

/// Removes all that a job has written below its folder. The caller must be certain that no table
/// refers to the job's files, or ever will. A failure is only logged.
pub fn discard_files(folder: &Location, job: JobId) {
    // The data files go first, since a format's own files may say whose they are.
    if let Err(error) = Staging::new(folder, job).discard() {
        tracing::warn!("cannot remove the files of job {job} from {folder}: {error}");
        return;
    }
    // The stored end of a job does not name its format, and a format removes only its own files.
    for format in FORMATS {
        format.discard(folder, job);
    }
    if let Location::Local(folder) = folder {
        // This succeeds only if the table was never created.
        let _ = std::fs::remove_dir(folder);
    }
}
