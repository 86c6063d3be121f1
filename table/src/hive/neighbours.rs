//! The folders of a table's neighbours in its metastore, which no statement on it may delete or
//! move.
//!
//! A metastore cannot say who uses a folder, so redeal fetches entries, up to a bound.

use redeal_common::Result;
use redeal_storage::{Location, for_each_file, table_root};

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

struct Database {
    name: String,
    folder: Option<String>,
    /// The names of the tables that are fetched.
    tables: Vec<String>,
}

impl Neighbours {
    /// Fetches the locations of all but the named table.
    pub fn of(own: &Handle) -> Result<Self> {
        let metastore = &own.metastore;
        let mut found = Self {
            tables: Vec::new(),
            databases: Vec::new(),
        };
        let mut databases = for_each_file(&metastore.databases()?, |name| {
            Ok(Database {
                name: name.clone(),
                folder: metastore.folder_of(name)?,
                tables: metastore.tables(name)?,
            })
        })?;
        let mut tables_left = MAX_TABLES;
        for database in &mut databases {
            if let Some(Ok(folder)) = database.folder.as_deref().map(parse_location) {
                let name = format!("the database {}.{}", metastore.name, database.name);
                found.databases.push((folder.resolved(), name));
            }
            if database.name == own.database {
                database.tables.retain(|name| *name != own.table);
            } else {
                database.tables.truncate(tables_left);
                tables_left -= database.tables.len();
            }
        }

        let entries = for_each_file(&databases, |database| {
            metastore.entries(&database.name, &database.tables)
        })?;
        let mut partitions_left = MAX_PARTITIONS;
        for (database, entries) in databases.iter().zip(entries) {
            for entry in entries {
                let handle = metastore.handle(&database.name, &entry.table_name());
                found.add(&handle, &entry);
                if database.name == own.database && entry.is_partitioned() && partitions_left > 0 {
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
