//! Keeps a folder at `<table>/<partition name>` for each partition that redeal has pointed
//! elsewhere.
//!
//! Trino's `sync_partition_metadata` drops every partition that has no folder of its name in the
//! table's folder, wherever the partition points.

use redeal_common::Result;
use redeal_storage::{Access, Location, delete_files, for_each_file};

use super::table::WHOLE;

/// The file that makes the folder exist, also in a bucket. Readers skip it for its underscore.
const PLACEHOLDER: &str = "_redeal_placeholder";

/// Makes sure that the named partitions of the table at `root` have their usual folders.
pub(super) fn keep(root: &Location, names: &[&str], access: &Access) -> Result<()> {
    for_each_file(names, |name| {
        let folder = root.join(name);
        // A local folder outlasts its files, and may belong to a user who does not let others write.
        if *name == WHOLE || matches!(&folder, Location::Local(path) if path.is_dir()) {
            return Ok(());
        }
        access.check(&folder)?;
        folder.join(PLACEHOLDER).write("".into())
    })?;
    Ok(())
}

/// Removes the usual folders of dropped partitions, unless they hold other files. Trino would add
/// an empty partition for each.
pub(super) fn release(root: &Location, names: &[&str], access: &Access) -> Result<()> {
    let placeholders = Vec::from_iter(names.iter().map(|name| root.join(name).join(PLACEHOLDER)));
    for placeholder in &placeholders {
        access.check(placeholder)?;
    }
    delete_files(root, &placeholders)
}
