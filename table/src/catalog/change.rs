//! A change to the names in the warehouse, as data that a leader stores and then acts on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::external::ExternalTable;
use super::view::{StoredFunction, View};
use crate::hive::MetastoreChange;
use crate::iceberg::RestChange;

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
    /// A database is created whose tables lie outside the warehouse's folder.
    CreateDatabaseAt {
        /// The database's name.
        name: String,
        /// The folder of its tables.
        location: String,
    },
    /// The folder of a table in the warehouse gets another name.
    MoveTable {
        /// The table's new name, for messages.
        name: String,
        /// The table's folder.
        from: String,
        /// The table's new folder.
        to: String,
        /// The table's id. A table with another id is left alone.
        id: String,
    },
    /// A view of the warehouse is created, replaced or dropped.
    View {
        /// The view's database.
        database: String,
        /// The view's name.
        name: String,
        /// The view that the statement saw, if there was one.
        old: Option<Box<View>>,
        /// The view that takes its place, unless the statement drops it.
        new: Option<Box<View>>,
    },
    /// A function is created, replaced or dropped.
    Function {
        /// The function's database.
        database: String,
        /// The function's name.
        name: String,
        /// The function that the statement saw, if there was one.
        old: Option<StoredFunction>,
        /// The function that takes its place, unless the statement drops it.
        new: Option<StoredFunction>,
    },
    /// These changes to the warehouse are made in their order. A kill may leave some unmade.
    Several(Vec<CatalogChange>),
    /// Something that a Hive Metastore lists is changed.
    Metastore(Box<MetastoreChange>),
    /// Something that a REST catalog lists is changed.
    Rest(Box<RestChange>),
}

impl From<RestChange> for CatalogChange {
    fn from(change: RestChange) -> Self {
        Self::Rest(Box::new(change))
    }
}

impl From<MetastoreChange> for CatalogChange {
    fn from(change: MetastoreChange) -> Self {
        Self::Metastore(Box::new(change))
    }
}

impl CatalogChange {
    /// Makes a change of a table's columns apply to its partitions too, where those have columns of
    /// their own.
    pub fn cascade(&mut self) {
        if let Self::Metastore(change) = self {
            change.cascade();
        }
    }

    /// Returns the location that the change gives a table outside the warehouse.
    pub fn new_location(&self) -> Option<&str> {
        match self {
            Self::Entry { new: Some(new), .. } => Some(&new.location),
            Self::Several(changes) => changes.iter().find_map(Self::new_location),
            _ => None,
        }
    }
}

impl fmt::Display for CatalogChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nothing => write!(f, "change nothing"),
            Self::Metastore(change) => change.fmt(f),
            Self::Rest(change) => change.fmt(f),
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
            Self::CreateDatabaseAt { name, .. } => write!(f, "create the database {name}"),
            Self::MoveTable { from, to, .. } => write!(f, "move {from} to {to}"),
            Self::View {
                database,
                name,
                new,
                ..
            } => write!(f, "{} the view {database}.{name}", verb(new.is_some())),
            Self::Function {
                database,
                name,
                new,
                ..
            } => write!(f, "{} the function {database}.{name}", verb(new.is_some())),
            Self::Several(changes) => {
                let each: Vec<_> = changes.iter().map(Self::to_string).collect();
                f.write_str(&each.join("; "))
            }
        }
    }
}

fn verb(is_defined: bool) -> &'static str {
    if is_defined { "define" } else { "drop" }
}
