//! The names of tables and databases.

use std::fmt;

use redeal_common::{Error, Result};

use super::temporary::is_temporary;
use crate::registry::{DEFAULT_FORMAT, path_format};
use crate::{hudi, iceberg};

/// The database that is in use until a script chooses another.
pub const DEFAULT_DATABASE: &str = "default";
/// The start of a database's name that is the warehouse's, whichever catalog is in use.
pub(super) const WAREHOUSE_PREFIX: &str = "warehouse.";
/// The end of the key of a version's option whose value is an expression.
pub const COMPUTED: &str = " expression";
/// The words that stand before a path of plain files.
const FILE_QUALIFIERS: [&str; 5] = ["parquet", "orc", "csv", "json", "manifest"];
/// The formats whose names a database may have too.
const UNRESERVED_QUALIFIERS: [&str; 3] = [AVRO, hudi::NAME, iceberg::NAME];
const AVRO: &str = "avro";

/// A table as a statement names it: `t`, `db.t`, or a format and a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TableName {
    /// The database or the format, in lower case.
    pub qualifier: Option<String>,
    /// The table's name in lower case, or its path.
    pub name: String,
    /// The options that follow a path, or the version that follows a table.
    pub options: Vec<(String, String)>,
    /// For a name such as `avro.Events`, the folder that it means unless there is such a database.
    pub or_path: Option<String>,
}

impl TableName {
    /// Names the table at a path, in the format that `CREATE TABLE` gives a table by default.
    pub fn at_path(path: &str) -> Self {
        Self::of_format(DEFAULT_FORMAT.name(), path)
    }

    /// Names what lies at a path.
    pub fn of_format(format: &str, path: &str) -> Self {
        let prefix = if Self::is_path(format, path) {
            ""
        } else {
            "./"
        };
        Self {
            qualifier: Some(format.into()),
            name: format!("{prefix}{path}"),
            ..Self::default()
        }
    }

    /// Reads a name of two parts. The qualifier must be in lower case.
    pub fn qualified(qualifier: &str, name: &str) -> Self {
        if Self::is_path(qualifier, name) {
            return Self::of_format(qualifier, name);
        }
        Self {
            qualifier: Some(qualifier.into()),
            name: name.to_lowercase(),
            options: Vec::new(),
            or_path: Self::is_format(qualifier).then(|| name.into()),
        }
    }

    /// Says whether a word names a format, so that a path may follow it.
    pub fn is_format(qualifier: &str) -> bool {
        Self::is_reserved(qualifier) || UNRESERVED_QUALIFIERS.contains(&qualifier)
    }

    /// Says whether a word names a format, and so cannot name a database.
    pub fn is_reserved(qualifier: &str) -> bool {
        FILE_QUALIFIERS.contains(&qualifier) || path_format(qualifier).is_some()
    }

    /// Says whether a name of two parts can only be a format and a path.
    fn is_path(qualifier: &str, name: &str) -> bool {
        Self::is_reserved(qualifier) || (Self::is_format(qualifier) && !is_valid_name(name))
    }

    /// Returns the format, if the table is named by a path.
    pub fn format(&self) -> Option<&str> {
        self.qualifier
            .as_deref()
            .filter(|qualifier| Self::is_path(qualifier, &self.name))
    }

    /// Returns the files that the name means if its qualifier is no database.
    pub fn as_files(&self) -> Option<Self> {
        let format = self
            .qualifier
            .as_deref()
            .filter(|own| Self::is_format(own))?;
        Some(Self {
            options: self.options.clone(),
            ..Self::of_format(format, self.or_path.as_deref()?)
        })
    }

    /// Says whether the name's options choose a version, and do not say how files are read.
    pub fn has_version(&self) -> bool {
        !self.options.is_empty() && !self.format().is_some_and(names_files)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.qualifier {
            Some(format) if self.format().is_some() => write!(f, "{format}.`{}`", self.name),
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
    FILE_QUALIFIERS.contains(&format) || format == AVRO
}

fn is_valid_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    !name.is_empty() && name.chars().all(is_allowed)
}

/// Refuses a name that could not be a folder's.
pub(super) fn check_name(name: &str) -> Result<()> {
    if !is_valid_name(name) {
        return Err(Error::invalid(format!(
            "`{name}` is not a valid name: it may hold letters, digits, _ and -"
        ))
        .with_hint("to read files, write parquet.`path` or delta.`path`"));
    }
    Ok(())
}

/// Refuses a text that cannot name a database of any catalog.
pub fn check_database_name(name: &str) -> Result<()> {
    catalog_of(name).map(check_name).transpose()?;
    check_name(without_catalog(name))
}

/// Splits the name of a database after its catalog's. No name that a statement gives holds a dot.
fn catalog_and_own(database: &str) -> Option<(&str, &str)> {
    database.split_once('.').filter(|_| !is_temporary(database))
}

/// Returns the catalog that the name of a database starts with.
pub(super) fn catalog_of(database: &str) -> Option<&str> {
    catalog_and_own(database).map(|(catalog, _)| catalog)
}

/// Returns the name that a database has within its catalog.
pub fn without_catalog(database: &str) -> &str {
    catalog_and_own(database).map_or(database, |(_, own)| own)
}
