//! The names of tables and databases.

use std::fmt;

use redeal_common::{Error, Result};

use super::temporary::is_temporary;
use crate::registry::{DEFAULT_FORMAT, path_format};

/// The database that is in use until a script chooses another.
pub const DEFAULT_DATABASE: &str = "default";
/// The start of the name of a metastore's database. No database of the warehouse holds a dot.
pub(super) const METASTORE_PREFIX: &str = "hive.";
/// The start of a database's name that is the warehouse's, whichever catalog is in use.
pub(super) const WAREHOUSE_PREFIX: &str = "warehouse.";
/// The end of the key of a version's option whose value is an expression.
pub const COMPUTED: &str = " expression";
/// The words that stand before a path of plain files.
const FILE_QUALIFIERS: [&str; 5] = ["parquet", "orc", "csv", "json", "manifest"];

/// A table as a statement names it: `t`, `db.t`, or a format and a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableName {
    /// The database or the format, in lower case.
    pub qualifier: Option<String>,
    /// The table's name in lower case, or its path.
    pub name: String,
    /// The options that follow a path, or the version that follows a table.
    pub options: Vec<(String, String)>,
}

impl TableName {
    /// Names the table at a path, in the format that `CREATE TABLE` gives a table by default.
    pub fn at_path(path: &str) -> Self {
        Self {
            qualifier: Some(DEFAULT_FORMAT.name().into()),
            name: path.into(),
            options: Vec::new(),
        }
    }

    /// Says whether a word before a dot names a format, so that a path follows it.
    pub fn is_format(qualifier: &str) -> bool {
        FILE_QUALIFIERS.contains(&qualifier) || path_format(qualifier).is_some()
    }

    /// Returns the format, if the table is named by a path.
    pub fn format(&self) -> Option<&str> {
        self.qualifier
            .as_deref()
            .filter(|qualifier| Self::is_format(qualifier))
    }

    /// Says whether the name's options choose a version, and do not say how files are read.
    pub fn has_version(&self) -> bool {
        !self.options.is_empty() && !self.format().is_some_and(names_files)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.qualifier {
            Some(format) if Self::is_format(format) => write!(f, "{format}.`{}`", self.name),
            Some(database) if is_temporary(database) => f.write_str(&self.name),
            Some(database) => write!(f, "{database}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A table's name within one catalog.
pub struct TableId<'a> {
    /// The database without the catalog's prefix, or for a path its format.
    pub database: String,
    /// The name as the statement gives it.
    pub name: &'a TableName,
}

impl TableId<'_> {
    /// Returns the table's own name, or its path.
    pub fn table(&self) -> &str {
        &self.name.name
    }
}

/// Says whether a format before a path stands for plain files.
pub(super) fn names_files(format: &str) -> bool {
    FILE_QUALIFIERS.contains(&format)
}

/// Refuses a name that could not be a folder's.
pub(super) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    if name.is_empty() || !name.chars().all(is_allowed) {
        return Err(Error::invalid(format!(
            "`{name}` is not a valid name: it may hold letters, digits, _ and -"
        ))
        .with_hint("to read files, write parquet.`path` or delta.`path`"));
    }
    Ok(())
}

/// Refuses a text that cannot name a database of any catalog.
pub fn check_database_name(name: &str) -> Result<()> {
    check_name(without_catalog(name))
}

/// Returns the name that a database has within its catalog.
pub fn without_catalog(database: &str) -> &str {
    database.strip_prefix(METASTORE_PREFIX).unwrap_or(database)
}
