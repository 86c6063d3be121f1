//! The calls that change a metastore. None of them lets the metastore delete a file.

use redeal_common::Result;

use super::client::Handle;
use super::entry::MetastoreEntry;
use super::iceberg_entry::METADATA_LOCATION;
use super::wire::{Pairs, Record, Value};

/// The value of each call's argument `deleteData`.
const KEEP_FILES: Value = Value::Bool(false);

/// One transaction of the metastore's, on one table.
pub(super) enum Mutation {
    Create(MetastoreEntry),
    AlterTable(MetastoreEntry),
    /// Alters the table, and gives its columns to all of its partitions.
    AlterTableAndPartitions(MetastoreEntry),
    /// Alters an Iceberg table. A metastore that can, checks that it still has this metadata file.
    Repoint(MetastoreEntry, String),
    DropTable,
    Add(Vec<MetastoreEntry>),
    Alter(Vec<MetastoreEntry>),
    /// Drops the partitions with these names.
    Drop(Vec<String>),
}

/// A method of the metastore, with its arguments.
pub(super) struct Call {
    pub method: &'static str,
    pub arguments: Record,
}

impl Call {
    /// Creates a database. Without a location, the metastore chooses one.
    pub fn create_database(name: &str, location: Option<&str>) -> Self {
        let mut database = Record::default().with(1, name).with(4, &Pairs::new());
        if let Some(location) = location {
            database = database.with(3, location);
        }
        Self {
            method: "create_database",
            arguments: Record::default().with(1, database),
        }
    }

    /// Drops a database, unless it holds a table.
    pub fn drop_database(name: &str) -> Self {
        let cascade = Value::Bool(false);
        let arguments = Record::default().with(1, name);
        Self {
            method: "drop_database",
            arguments: arguments.with(2, KEEP_FILES).with(3, cascade),
        }
    }
}

impl Handle {
    /// Sends a mutation once, to the address whose `turn` it is.
    pub(super) fn mutate(&self, turn: usize, mutation: Mutation) -> Result<()> {
        self.metastore.send(turn, &self.call_for(mutation))
    }

    pub(super) fn call_for(&self, mutation: Mutation) -> Call {
        // Without this key the metastore would list the folders, and mark the row counts as stale.
        let keep_statistics = "DO_NOT_UPDATE_STATS";
        let context = |keys: &[&str]| {
            let pairs: Pairs = keys
                .iter()
                .map(|&key| (key.into(), "true".into()))
                .collect();
            Record::default().with(1, &pairs)
        };
        let list = |entries: Vec<MetastoreEntry>| {
            Value::records(entries.into_iter().map(MetastoreEntry::into_record))
        };
        let alter_table = |table: MetastoreEntry, keys: &[&str]| {
            let arguments = self.arguments().with(3, table.into_record());
            (
                "alter_table_with_environment_context",
                arguments.with(4, context(keys)),
            )
        };
        let (method, arguments) = match mutation {
            Mutation::Create(table) => (
                "create_table",
                Record::default().with(1, table.into_record()),
            ),
            Mutation::AlterTable(table) => alter_table(table, &[keep_statistics]),
            Mutation::AlterTableAndPartitions(table) => {
                alter_table(table, &[keep_statistics, "CASCADE"])
            }
            Mutation::Repoint(table, old) => {
                let pairs = Pairs::from([
                    (keep_statistics.into(), "true".into()),
                    ("expected_parameter_key".into(), METADATA_LOCATION.into()),
                    ("expected_parameter_value".into(), old),
                ]);
                let (method, arguments) = alter_table(table, &[]);
                (method, arguments.with(4, Record::default().with(1, &pairs)))
            }
            Mutation::DropTable => ("drop_table", self.arguments().with(3, KEEP_FILES)),
            Mutation::Add(partitions) => (
                "add_partitions",
                Record::default().with(1, list(partitions)),
            ),
            Mutation::Alter(partitions) => (
                "alter_partitions_with_environment_context",
                self.arguments()
                    .with(3, list(partitions))
                    .with(4, context(&[keep_statistics])),
            ),
            Mutation::Drop(names) => {
                let need_result = Value::Bool(false);
                let request = self
                    .arguments()
                    .with(3, Record::default().with(1, Value::texts(names)))
                    .with(4, KEEP_FILES)
                    .with(8, need_result);
                ("drop_partitions_req", Record::default().with(1, request))
            }
        };
        Call { method, arguments }
    }
}
