//! Decides whether a folder may be overwritten.
//!
//! A path may be mistyped, or cut short by an empty variable. So a folder is overwritten only if it
//! looks like the output of one job, and no table, warehouse or input of the job goes with it.

use std::collections::HashSet;

use redeal_common::{Error, JobId, Result};
use redeal_storage::{
    Access, JOBS_FOLDER, Location, REPLACEMENT_PREFIX, STAGING_PREFIX, Tree, is_draft,
};

use crate::delta::LOG_FOLDER;
use crate::files::listing::{if_permitted, is_iceberg, refuse_table_formats};
use crate::files::record::listed_files;
use crate::files::stream_log::STREAM_LOG;

/// The extensions of data files, of their compressions, and of what jobs leave beside them.
const DATA_EXTENSIONS: &str = "avro bz2 crc csv dat data deflate ds_store gitkeep gz json jsonl \
    keep lz4 lzo manifest ndjson orc out parq parquet psv receipt snappy sz tab text tmp tsv txt zst";
/// The starts of the names of folders that Hadoop, Hive and Spark make for one job.
const JOB_FOLDERS: [&str; 5] = [
    "_temporary",
    ".hive-staging",
    ".spark-staging",
    "HIVE_UNION_SUBDIR_",
    REPLACEMENT_PREFIX,
];
/// The starts of the names of folders in which tables and warehouses keep their own records.
const RECORD_FOLDERS: [&str; 5] = [
    LOG_FOLDER,
    JOBS_FOLDER,
    STREAM_LOG,
    ".hoodie",
    ".redeal-state",
];

/// The places around a job that its overwrite must leave alone.
pub struct Surroundings<'a> {
    /// The warehouse's folder.
    pub warehouse: &'a Location,
    /// The folder from which the statement's relative paths start.
    pub working_directory: &'a Location,
    /// The folders that the statement may reach.
    pub access: &'a Access,
}

/// Refuses to overwrite a folder, which must be [resolved](Location::resolved), for where it lies or
/// for what it holds. Like any export, it must also pass
/// [`check_outside_tables`](crate::check_outside_tables).
pub fn check_may_overwrite(folder: &Location, around: &Surroundings) -> Result<()> {
    let warehouse = around.warehouse.resolved();
    let in_warehouse = folder.below(&warehouse).unwrap_or_default();
    if warehouse.below(folder).is_some() {
        return Err(refusal(folder, "it is the warehouse, or holds it"));
    }
    if matches!(&in_warehouse[..], [name] if name.ends_with(".db")) {
        return Err(refusal(folder, "it is a database of the warehouse"));
    }
    if around.working_directory.resolved().below(folder).is_some() {
        return Err(refusal(folder, "it is the working directory, or holds it"));
    }
    if folder.name().is_empty() {
        return Err(refusal(folder, "it is the root of its store"));
    }
    let mut names = folder.ancestors().map(|outer| outer.name());
    if let Some(name) = names.find(|name| holds_records(name)) {
        let cause = format!("{name} holds the records of a table or of a warehouse");
        return Err(refusal(folder, &cause));
    }
    check_outside_other_tables(folder, around.access)?;
    check_content(folder)
}

fn refusal(folder: &Location, cause: &str) -> Error {
    Error::invalid(format!("cannot overwrite {folder}: {cause}"))
}

/// Refuses a folder inside a Hudi or Iceberg table, or inside the output of a Spark stream.
fn check_outside_other_tables(folder: &Location, access: &Access) -> Result<()> {
    let is_allowed = |outer: &Location| access.check(outer).is_ok();
    for outer in folder.ancestors().skip(1).take_while(is_allowed) {
        let names_in = |name| Ok(if_permitted(outer.join(name).names())?.unwrap_or_default());
        let is_used = |names: Result<Vec<String>>| names.map(|names| !names.is_empty());
        if is_used(names_in(".hoodie"))?
            || is_used(names_in(STREAM_LOG))?
            || is_iceberg(names_in("metadata")?)
        {
            return Err(refusal(
                folder,
                &format!("it is inside the table at {outer}"),
            ));
        }
    }
    Ok(())
}

/// Refuses a folder that holds more than the output of one job.
pub(super) fn check_content(folder: &Location) -> Result<()> {
    let tree = Tree::at(folder)?;
    if !tree.is_folder(folder) {
        return match tree.node(folder) {
            Ok(_) => Err(refusal(folder, "it is a file")),
            Err(_) => Ok(()),
        };
    }
    let listed = listed_files(folder)?.unwrap_or_default();
    let content = Content {
        folder,
        tree,
        listed: listed.into_iter().collect(),
    };
    content.check(folder)
}

struct Content<'a> {
    folder: &'a Location,
    tree: Tree,
    /// The files that the folder's manifest lists. Only these may lie in its partitions.
    listed: HashSet<Location>,
}

impl Content<'_> {
    /// Checks the folder itself, or one below it.
    fn check(&self, inner: &Location) -> Result<()> {
        let mut names = self.tree.names_in(inner)?;
        names.sort_unstable();
        refuse_table_formats(&self.tree, inner, &names)
            .map_err(|error| refusal(self.folder, &error.message))?;
        for name in &names {
            let path = inner.join(name);
            if matches!(&path, Location::Local(path) if path.is_symlink()) {
                return Err(self.holds(&path, "is a symbolic link"));
            }
            if holds_records(name) {
                return Err(self.holds(&path, "belongs to a table or to a warehouse"));
            }
            if is_of_one_job(name) {
                continue;
            }
            if self.tree.is_folder(&path) {
                self.check(&path)?;
            } else if inner != self.folder && !self.listed.contains(&path) {
                return Err(self.holds(&path, "may belong to a table or to another export"));
            } else if !may_be_data(name) {
                return Err(self.holds(&path, "does not look like a data file"));
            }
        }
        Ok(())
    }

    fn holds(&self, path: &Location, doubt: &str) -> Error {
        let name = path.below(self.folder).unwrap_or_default().join("/");
        refusal(self.folder, &format!("it holds {name}, which {doubt}"))
            .with_hint("check the path; if it is right, empty the folder yourself")
    }
}

fn holds_records(name: &str) -> bool {
    RECORD_FOLDERS.iter().any(|start| name.starts_with(start))
}

/// Says whether a name is that of a folder or a marker which a job makes for its own use.
fn is_of_one_job(name: &str) -> bool {
    let last_word = name.rsplit('-').next().unwrap_or_default();
    let has_job = last_word
        .trim_end_matches(".closed")
        .parse::<JobId>()
        .is_ok();
    JOB_FOLDERS.iter().any(|start| name.starts_with(start))
        || (name.starts_with(STAGING_PREFIX) && has_job)
        || name == super::in_place::INTENT
}

fn may_be_data(name: &str) -> bool {
    let lower = name.to_lowercase();
    let Some((_, extension)) = lower.rsplit_once('.') else {
        return true;
    };
    DATA_EXTENSIONS
        .split_whitespace()
        .any(|known| known == extension)
        || extension.bytes().all(|byte| byte.is_ascii_digit())
        || ["part-", "_", ".nfs"]
            .iter()
            .any(|start| name.starts_with(start))
        || is_draft(name)
}
