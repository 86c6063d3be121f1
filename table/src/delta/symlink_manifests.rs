//! Symlink manifests: for each partition a list of its files, for engines that cannot read a Delta
//! log.

use std::collections::BTreeMap;

use redeal_common::{Error, Result};
use redeal_storage::{Access, Location, Tree, for_each_file};

use super::header::Header;
use super::snapshot::Snapshot;

const FOLDER: &str = "_symlink_format_manifest";
const NAME: &str = "manifest";
const MAX_ROUNDS: usize = 20;

/// Makes the manifests those of the table's latest version, whatever state they are in. Returns how
/// many there are.
pub fn write_manifests(root: &Location, access: &Access) -> Result<usize> {
    for _ in 0..MAX_ROUNDS {
        let table = Snapshot::open(root, None, access)?
            .ok_or_else(|| Error::data(format!("{root} has been dropped")))?;
        let count = write_for(&table, access)?;
        // If the table has moved on, this round may have written over the manifests of a later
        // commit.
        if Header::identity(root)?.is_some_and(|latest| latest.version == table.version) {
            return Ok(count);
        }
    }
    Err(Error::transient(format!(
        "{root} changed {MAX_ROUNDS} times while its manifests were written"
    )))
}

fn write_for(table: &Snapshot, access: &Access) -> Result<usize> {
    let source = &table.source;
    let top = table.source.location.join(FOLDER);
    if table.is_mapped() || source.files.iter().any(|file| file.has_deletes()) {
        return Err(Error::invalid(format!(
            "{} has deletion vectors or column mapping, which a manifest cannot show",
            source.location
        ))
        .with_hint("REORG TABLE … APPLY (PURGE) rewrites the files that have deletion vectors"));
    }
    let mut wanted = BTreeMap::<Location, String>::new();
    if source.partitioning.columns.is_empty() {
        wanted.insert(top.join(NAME), String::new());
    }
    for file in &source.files {
        let manifest = top.join(&(source.partitioning.folder(&file.partition) + NAME));
        *wanted.entry(manifest).or_default() += &format!("{}\n", file.path);
    }
    for_each_file(&wanted.iter().collect::<Vec<_>>(), |(manifest, text)| {
        access.check(manifest)?;
        if manifest.read()?.is_some_and(|old| old == text.as_bytes()) {
            Ok(())
        } else {
            // Hadoop checks a local file against the checksum that it left beside it.
            if let Location::Local(path) = manifest {
                Location::Local(path.with_file_name(format!(".{NAME}.crc"))).remove()?;
            }
            manifest.write(text.to_string().into())
        }
    })?;
    remove_stale(&Tree::at(&top)?, &top, &wanted, access)?;
    Ok(wanted.len())
}

/// Removes the manifests below a folder that are not `wanted`, and the folders that are empty.
fn remove_stale(
    tree: &Tree,
    folder: &Location,
    wanted: &BTreeMap<Location, String>,
    access: &Access,
) -> Result<()> {
    access.check(folder)?;
    if tree.is_folder(folder) {
        for name in tree.names_in(folder)? {
            let child = folder.join(&name);
            if name == NAME && !wanted.contains_key(&child) {
                child.remove()?;
            } else {
                remove_stale(tree, &child, wanted, access)?;
            }
        }
    }
    if let Location::Local(path) = folder {
        // The removal fails unless the path is an empty folder.
        let _ = std::fs::remove_dir(path);
    }
    Ok(())
}
