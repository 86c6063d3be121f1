//! The interface of a catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Hasher, Result, unsupported};
use redeal_storage::Location;

use super::change::CatalogChange;
use super::name::TableId;
use super::pins::Pins;
use super::view::View;
use crate::iceberg;
use crate::interface::{
    CommitHandle, Definition, DerivedPartition, Redefinition, Repair, Table, Target, Term,
};

/// A source of the names of tables.
///
/// No method changes anything that is stored. One that stands for a change returns it as data, and
/// the job's driver makes it.
pub trait Catalog {
    /// Returns the names of the databases, without the catalog's prefix.
    fn databases(&self) -> Result<BTreeSet<String>>;

    /// Returns the names of the tables in a database.
    fn tables(&self, database: &str) -> Result<BTreeSet<String>>;

    /// Fails unless the database exists.
    fn check_database(&self, database: &str) -> Result<()>;

    /// Pins the latest version of a table. Returns `None` if there is no such table.
    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>>;

    /// Says what a name stands for, whether or not there is such a table.
    fn identify(&self, id: &TableId, pins: &Pins) -> Result<Identity>;

    /// Words the error for a table that [`Self::load`] did not find.
    fn missing(&self, id: &TableId, pins: &Pins) -> Result<Error>;

    /// Decides what a `CREATE TABLE` comes to.
    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>>;

    /// Returns the change that drops a table, or `None` if there is no such table.
    fn drop_table(&self, id: &TableId, pins: &Pins) -> Result<Option<CatalogChange>>;

    /// Returns the change that redefines a table whose definition this catalog holds. Returns
    /// `None` for a table that holds its own, and is therefore altered by a commit.
    fn alter_table(
        &self,
        _id: &TableId,
        _change: &Redefinition,
        _pins: &Pins,
    ) -> Result<Option<CatalogChange>> {
        Ok(None)
    }

    /// Returns the change that gives a table or a view another name in this catalog. The caller has
    /// checked that the old name is in use and the new one is free.
    fn rename(&self, from: &TableId, _to: &TableId, _pins: &Pins) -> Result<CatalogChange> {
        Err(unsupported(format!("renaming {}", from.name)))
    }

    /// Returns the names of the views in a database. [`Self::tables`] lists them too.
    fn views(&self, _database: &str) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    /// Reads a view. Returns `None` if the name is free or a table's.
    fn load_view(&self, _id: &TableId, _pins: &Pins) -> Result<Option<View>> {
        Ok(None)
    }

    /// Returns the change that creates, replaces or drops a view. `old` is what
    /// [`Self::load_view`] returned, and the caller has checked that no table has the name.
    fn change_view(
        &self,
        id: &TableId,
        _old: Option<View>,
        _new: Option<View>,
        _pins: &Pins,
    ) -> Result<CatalogChange> {
        Err(unsupported(format!("a view named {}", id.name)))
    }

    /// Returns the `LOCATION` with which a table was declared, if it had one.
    fn declared_location(&self, _id: &TableId, _pins: &Pins) -> Result<Option<String>> {
        Ok(None)
    }

    /// Says whether the first release has marked a change with this transaction id as made.
    fn has_made(&self, _transaction: &str) -> Result<bool> {
        Ok(false)
    }
}

/// A catalog that a process is given by name, and that keeps its own databases.
pub(super) trait NamedCatalog: Catalog {
    fn has_database(&self, name: &str) -> Result<bool>;

    /// Returns the change that creates a database. Without a location, the catalog chooses one.
    fn create_database(&self, name: &str, location: Option<String>) -> CatalogChange;

    /// Returns the change that drops a database which is empty by then.
    fn drop_database(&self, name: &str) -> CatalogChange;

    /// Returns the format of a new table whose statement names none, if the catalog decides it.
    fn usual_format(&self) -> Option<&'static str> {
        None
    }

    /// Returns the change that tells Spark of a table's Delta log, unless its entry does that.
    fn registration_as_delta(&self, _id: &TableId, _pins: &Pins) -> Result<Option<CatalogChange>> {
        Ok(None)
    }
}

/// What a name stands for, in terms that no session's database or working directory can change.
pub struct Identity {
    /// The name in full.
    pub full_name: String,
    /// Where the table is or would be. Two names for one table have the same place, as far as the
    /// catalog can tell without opening it.
    pub place: String,
    /// Whether the name is one of the warehouse's own.
    pub is_in_warehouse: bool,
}

impl Identity {
    /// Identifies whatever is at a location.
    pub fn of_path(location: &Location) -> Self {
        let place = location.resolved().to_string();
        Self {
            full_name: place.clone(),
            place,
            is_in_warehouse: false,
        }
    }

    /// Identifies a view or a function. A digest of its text, if that is known, stands for its place.
    pub fn of_definition(full_name: String, text: Option<&str>) -> Self {
        let digest = |text| Hasher::default().field(text).finish().to_string();
        Self {
            full_name,
            place: text.map(digest).unwrap_or_default(),
            is_in_warehouse: true,
        }
    }

    /// Identifies a database of the warehouse.
    pub fn of_database(name: &str) -> Self {
        Self {
            full_name: format!("the database {name}"),
            place: String::new(),
            is_in_warehouse: true,
        }
    }
}

/// The parts of the SQL dialect that a table's name may hold.
pub trait Syntax {
    /// Reads a list of columns such as `a INT, b STRING`.
    fn parse_columns(&self, text: &str) -> Result<Fields>;

    /// Reads a time in the session's zone, as milliseconds since 1970.
    fn parse_time_ms(&self, text: &str) -> Result<i64>;

    /// Computes an expression that reads no table, and returns its value as text.
    fn compute(&self, expression: &str) -> Result<String>;
}

/// What a `CREATE TABLE` says.
#[derive(Clone)]
pub struct NewTable {
    /// Whether the statement says `EXTERNAL`.
    pub is_external: bool,
    /// Whether the statement ends in `AS SELECT`.
    pub has_query: bool,
    /// The declared columns, with the lengths of `CHAR(n)` columns. A fault in them matters only
    /// where they are needed.
    pub declared: Result<Fields>,
    /// The names of the partition columns.
    pub partition_columns: Vec<String>,
    /// All that `PARTITIONED BY` lists, the partition columns among it.
    pub partition_terms: Vec<Term>,
    /// The format after `STORED AS` or `USING`, in lower case.
    pub format: Option<String>,
    /// The class after `ROW FORMAT SERDE`.
    pub serde: Option<String>,
    /// The `LOCATION`, as it was written.
    pub location: Option<String>,
    /// The options with which files are read.
    pub options: Vec<(String, String)>,
    /// The `TBLPROPERTIES`.
    pub properties: Vec<(String, String)>,
    /// The table's comment.
    pub comment: Option<String>,
    /// The id of the job's key, if it has one.
    pub transaction: Option<String>,
    /// Whether the plan is only shown, checked or replayed, so that no catalog may hear of the table.
    pub is_dry_run: bool,
}

impl NewTable {
    /// Says whether the statement asks for an Iceberg table.
    pub fn is_iceberg(&self) -> bool {
        self.format.as_deref() == Some(iceberg::NAME)
    }

    /// Defines the table at a place and with these columns, as yet without its properties.
    pub fn definition(&self, root: Location, columns: Fields) -> Result<Definition> {
        let mut definition = if self.is_iceberg() {
            let derived = |term: &Term| DerivedPartition {
                name: term.to_string(),
                term: term.clone(),
            };
            Definition {
                derived_partitions: self.partition_terms.iter().map(derived).collect(),
                ..Definition::new(root, columns, &[])?
            }
        } else {
            Definition::new(root, columns, &self.partition_columns)?
        };
        definition.comment.clone_from(&self.comment);
        Ok(definition)
    }
}

/// What a `CREATE TABLE` comes to.
pub enum Creation<'a> {
    /// The name is taken, by this table if it can be opened.
    Exists(Option<Arc<dyn Table>>),
    /// The name is given to a table or to files that are there already.
    Named {
        /// The change that gives the name.
        change: CatalogChange,
        /// What an earlier run of this statement has left undone in that table.
        repair: Option<Repair>,
    },
    /// The table's folder must first be cleared of a table whose drop was killed.
    RepairFirst(Repair),
    /// A job creates the table.
    Write {
        /// Starts to plan the job's write, given the table's columns. They come this late since a
        /// statement that has nothing to do must not need the tables of its query.
        begin: Box<dyn FnOnce(Fields) -> Result<Target> + 'a>,
        /// The change that gives the table its name after the commit, if it needs one.
        naming: Option<CatalogChange>,
    },
}

/// What a [`PartitionEdit`](crate::PartitionEdit) comes to.
pub enum PartitionWork {
    /// The partitions are as the statement would leave them.
    Nothing,
    /// Only the catalog changes.
    Change(CatalogChange),
    /// The edit is a commit to the table, by a job without stages.
    Commit(Box<dyn CommitHandle>),
}
