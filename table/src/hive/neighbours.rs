//! The folders of a table's neighbours in its metastore, which no statement on it may delete or
//! move.
//!
//! A metastore cannot say who uses a folder, so redeal fetches entries, up to a bound.

use redeal_common::Result;
use redeal_storage::{Location, table_root};

use super::client::Handle;
use super::entry::{MetastoreEntry, parse_location};

/// The most tables that are fetched from other databases than the table's own.
const MAX_TABLES: usize = 5000;
/// The most partitions that are fetched. Only tables of the same database count.
const MAX_PARTITIONS: i16 = 5000;

/// Where the other tables and the databases of a metastore are.
pub(crate) struct Neighbours {
    /// Each folder of a table or a partition, with the table's name.
    tables: Vec<(Location, String)>,
    /// Each database's folder, with the database's name.
    databases: Vec<(Location, String)>,
}

impl Neighbours {
    /// Fetches the locations of all but the named table.
    pub fn of(own: &Handle) -> Result<Self> {
        let metastore = &own.metastore;
        let mut found = Self {
            tables: Vec::new(),
            databases: Vec::new(),
        };
        let mut tables_left = MAX_TABLES;
        let mut partitions_left = MAX_PARTITIONS;
        for database in metastore.databases()? {
            let is_own_database = database == own.database;
            if !is_own_database && tables_left == 0 {
                continue;
            }
            if let Some(Ok(folder)) = metastore
                .folder_of(&database)?
                .as_deref()
                .map(parse_location)
            {
                let name = format!("the database hive.{database}");
                found.databases.push((folder.resolved(), name));
            }
            let mut names = metastore.tables(&database)?;
            if is_own_database {
                names.retain(|name| *name != own.table);
            } else {
                names.truncate(tables_left);
                tables_left -= names.len();
            }
            for entry in metastore.entries(&database, &names)? {
                let handle = metastore.handle(&database, &entry.table_name());
                found.add(&handle, &entry);
                if is_own_database && entry.is_partitioned() && partitions_left > 0 {
                    for partition in first_partitions(&handle, partitions_left)? {
                        found.add(&handle, &partition);
                        partitions_left -= 1;
                    }
                }
            }
        }
        Ok(found)
    }

    /// A location that redeal cannot read, such as one in HDFS, is none that it would delete.
    fn add(&mut self, handle: &Handle, entry: &MetastoreEntry) {
        if let Ok(folder) = entry.location() {
            let folder = table_root(&folder).resolved();
            self.tables.push((folder, handle.to_string()));
        }
    }

    /// Names a table whose folder overlaps this one, or a database whose folder is inside it.
    pub fn user_of(&self, folder: &Location) -> Option<&str> {
        let folder = folder.resolved();
        let is_inside = |(other, _): &&(Location, String)| other.below(&folder).is_some();
        let is_around = |(other, _): &&(Location, String)| folder.below(other).is_some();
        let inside = self.tables.iter().chain(&self.databases).find(is_inside);
        let (_, name) = inside.or_else(|| self.tables.iter().find(is_around))?;
        Some(name)
    }
}

/// Fetches up to `most` partitions of a table, which another script may drop at any moment.
fn first_partitions(table: &Handle, most: i16) -> Result<Vec<MetastoreEntry>> {
    let fetch = || {
        let names = table.first_partition_names(most)?;
        table.partitions(&Vec::from_iter(names.iter().map(String::as_str)))
    };
    match fetch() {
        Err(_) if table.entry()?.is_none() => Ok(Vec::new()),
        fetched => fetched,
    }
}
