//! A change to the names in the warehouse, as data that a leader stores and then acts on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::external::ExternalTable;

/// A change to the names in the warehouse. Making one again changes nothing more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CatalogChange {
    /// Nothing changes, but the statement is recorded as done.
    Nothing,
    /// The database with this name is created.
    CreateDatabase(String),
    /// The empty database with this name is dropped.
    DropDatabase(String),
    /// The entry of a table outside the warehouse is created, replaced or removed.
    Entry {
        /// The table's database.
        database: String,
        /// The table's name.
        table: String,
        /// The entry that the statement saw, unless it creates one.
        old: Option<Box<ExternalTable>>,
        /// The entry that takes its place, unless the statement drops the name.
        new: Option<Box<ExternalTable>>,
    },
    /// A table in the warehouse is deleted with its files.
    DropTable {
        /// The table's database.
        database: String,
        /// The table's name.
        table: String,
        /// The table's id, unless its log cannot be read. A table with another id is left alone.
        id: Option<String>,
    },
}

impl CatalogChange {
    /// Returns the location that the change gives a table outside the warehouse.
    pub fn new_location(&self) -> Option<&str> {
        match self {
            Self::Entry { new: Some(new), .. } => Some(&new.location),
            _ => None,
        }
    }
}

impl fmt::Display for CatalogChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => write!(f, "change nothing"),
            Self::CreateDatabase(database) => write!(f, "create the database {database}"),
            Self::DropDatabase(database) => write!(f, "drop the database {database}"),
            Self::Entry {
                database,
                table,
                new: Some(_),
                ..
            } => write!(f, "define {database}.{table}"),
            Self::Entry {
                database, table, ..
            } => write!(f, "drop the name {database}.{table}, and leave its files"),
            Self::DropTable {
                database, table, ..
            } => write!(f, "drop {database}.{table} with its files"),
        }
    }
}
