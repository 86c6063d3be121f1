//! What a table is, apart from its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use redeal_common::{Error, Result};
use redeal_formats::columns::{check_distinct_names, position_of, sql_name};
use redeal_formats::{decode_schema, encode_schema};
use redeal_proto::{StoredDefinition, required};
use redeal_storage::Location;

use super::properties::{Properties, property};
use super::{DerivedPartition, Partitioning, ScanFiles, SortTerm};

/// A table's place, columns, partitioning and properties.
#[derive(Clone, Debug)]
pub struct Definition {
    /// The table's folder.
    pub root: Location,
    /// All columns, the partition columns among them. Their fields carry their ids, if they have
    /// any: see [`redeal_formats::field_id`].
    pub schema: SchemaRef,
    /// The columns by whose values the table is partitioned.
    pub partitioning: Partitioning,
    /// The values by which a table without partition columns is partitioned.
    pub derived_partitions: Vec<DerivedPartition>,
    /// The order of the rows in a new file, unless its statement asks for another.
    pub sort_order: Vec<SortTerm>,
    /// The properties that bear on what redeal does with the table.
    pub properties: Properties,
    /// The table's comment.
    pub comment: Option<String>,
}

/// A table as `DESCRIBE` and `SHOW CREATE TABLE` present it.
pub struct Declaration {
    /// All columns, the partition columns among them.
    pub columns: Fields,
    /// The names of the partition columns.
    pub partition_columns: Vec<String>,
    /// The derived partitions. Those that are just columns are among the partition columns too.
    pub derived_partitions: Vec<DerivedPartition>,
    /// Whether the table is declared with `CREATE EXTERNAL TABLE`.
    pub is_external: bool,
    /// The clause that names the format, such as `STORED AS ORC`.
    pub format_clause: Option<String>,
    /// The options with which the table's files are read.
    pub options: BTreeMap<String, String>,
    /// The table's comment.
    pub comment: Option<String>,
}

impl Definition {
    /// Defines a table without properties, whose partition columns are named among its columns.
    pub fn new(root: Location, columns: Fields, partition_columns: &[String]) -> Result<Self> {
        let definition = Self {
            root,
            partitioning: Partitioning::named(&columns, partition_columns)?,
            schema: Arc::new(Schema::new(columns)),
            derived_partitions: Vec::new(),
            sort_order: Vec::new(),
            properties: Properties::new(),
            comment: None,
        };
        definition.check()?;
        Ok(definition)
    }

    /// Defines the table that some files make up, without properties.
    pub(crate) fn of_files(files: &ScanFiles) -> Self {
        Self {
            root: files.location.clone(),
            schema: Arc::clone(&files.schema),
            partitioning: files.partitioning.clone(),
            derived_partitions: Vec::new(),
            sort_order: Vec::new(),
            properties: Properties::new(),
            comment: None,
        }
    }

    /// Looks up a property by its key in any letter case.
    pub fn property(&self, key: &str) -> Option<&str> {
        property(&self.properties, key)
    }

    /// Says whether a property is `true`.
    pub(crate) fn is_set(&self, key: &str) -> bool {
        self.property(key)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Returns the positions of the partition columns in the schema.
    pub fn partition_positions(&self) -> Vec<usize> {
        let columns = self.partitioning.columns.iter();
        columns
            .filter_map(|column| position_of(self.schema.fields(), column.name()))
            .collect()
    }

    /// Returns the positions of the columns that a `PARTITION` clause can name: the partition
    /// columns, or the columns that are derived partitions as they stand.
    pub fn key_positions(&self) -> Vec<usize> {
        let terms = self.derived_partitions.iter().map(|own| &own.term);
        let columns = terms.filter(|term| term.is_column());
        let positions = columns.filter_map(|term| term.position_in(self.schema.fields()).ok());
        self.partition_positions()
            .into_iter()
            .chain(positions)
            .collect()
    }

    /// Returns the names of the columns at the [`Self::key_positions`].
    pub fn key_names(&self) -> Vec<String> {
        let name = |at| self.schema.field(at).name().clone();
        self.key_positions().into_iter().map(name).collect()
    }

    /// Returns the positions of the columns that decide a row's partition.
    pub fn deciding_positions(&self) -> Result<Vec<usize>> {
        let mut positions = self.partition_positions();
        for derived in &self.derived_partitions {
            positions.push(derived.term.position_in(self.schema.fields())?);
        }
        Ok(positions)
    }

    /// Returns the columns whose values make up the partition of a file: the partition columns, or
    /// the hidden ones.
    pub fn file_partitioning(&self) -> Result<Partitioning> {
        let mut partitioning = self.partitioning.clone();
        for derived in &self.derived_partitions {
            let hidden = derived.hidden_column(self.schema.fields())?;
            partitioning.columns.push(Arc::new(hidden));
        }
        Ok(partitioning)
    }

    /// Refuses columns or partition columns that no table can be written with.
    pub fn check(&self) -> Result<()> {
        let columns = self.schema.fields();
        let keys = &self.partitioning.columns;
        check_distinct_names(&DataType::Struct(columns.clone())).map_err(Error::invalid)?;
        check_distinct_names(&DataType::Struct(keys.clone().into())).map_err(Error::invalid)?;
        for key in keys {
            if key.data_type().is_nested() || *key.data_type() == DataType::Binary {
                return Err(Error::invalid(format!(
                    "`{}` is {}, and cannot be a partition column",
                    key.name(),
                    sql_name(key.data_type())
                )));
            }
        }
        if keys.len() == columns.len() {
            return Err(Error::invalid(
                "a table needs a column that is not a partition column",
            ));
        }
        Ok(())
    }

    /// Declares the table with no more than its definition says.
    pub(crate) fn declaration(&self) -> Declaration {
        Declaration {
            columns: self.schema.fields().clone(),
            partition_columns: self.key_names(),
            derived_partitions: self.derived_partitions.clone(),
            is_external: false,
            format_clause: None,
            options: BTreeMap::new(),
            comment: self.comment.clone(),
        }
    }

    /// Returns the definition, without its root, as part of a stored job.
    pub(crate) fn store(&self) -> StoredDefinition {
        StoredDefinition {
            schema: encode_schema(&self.schema),
            partition_columns: self
                .partition_positions()
                .into_iter()
                .map(|at| at as u32)
                .collect(),
            properties: self.properties.clone(),
            comment: self.comment.clone(),
        }
    }

    /// Reads what [`Self::store`] returned.
    pub(crate) fn restore(root: Location, stored: &StoredDefinition) -> Result<Self> {
        let schema = decode_schema(&stored.schema)?;
        let positions = stored.partition_columns.iter();
        let columns = positions
            .map(|at| schema.fields().get(*at as usize).cloned())
            .collect();
        Ok(Self {
            root,
            partitioning: Partitioning {
                columns: required(columns, "partition columns")?,
            },
            schema,
            derived_partitions: Vec::new(),
            sort_order: Vec::new(),
            properties: stored.properties.clone(),
            comment: stored.comment.clone(),
        })
    }
}
