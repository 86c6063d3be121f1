//! The files of a version, from the rows that the kernel's replay of the log gives.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};
use redeal_common::Result;
use redeal_formats::{Columns, physical_name};
use redeal_storage::{Access, Location, digest_in_name};
use serde::Deserialize;

use super::kernel::Failure;
use super::log::{DeletionVector, LoggedFile, Pairs, uri_to_path};
use crate::interface::{Partition, Partitioning, ScanFile};

/// Returns the files in an order that depends on the data alone. The names of redeal's own files
/// hold a job id, which must not decide the order of rows.
///
/// Files with the same bytes are the exception: they follow their paths, whatever their deletion
/// vectors. Stored jobs name files by their positions here, so a scan orders those by itself.
pub(super) fn in_order(mut files: Vec<ScanFile>) -> Vec<ScanFile> {
    files.sort_by_cached_key(|file| {
        (
            file.partition.clone(),
            digest_in_name(&file.path).map(str::to_owned),
            file.path.clone(),
        )
    });
    files
}

/// Reads live files from the kernel's scan rows.
pub(super) struct LiveFiles<'a> {
    root: &'a Location,
    access: &'a Access,
    partitioning: &'a Partitioning,
    columns: Columns,
    spellings: HashMap<Arc<Pairs>, Partition>,
}

impl<'a> LiveFiles<'a> {
    pub fn new(
        root: &'a Location,
        access: &'a Access,
        partitioning: &'a Partitioning,
        columns: Columns,
    ) -> Self {
        Self {
            root,
            access,
            partitioning,
            columns,
            spellings: HashMap::new(),
        }
    }

    /// Returns the file that each of the kernel's scan rows states.
    pub fn read(&mut self, rows: &RecordBatch) -> Result<Vec<ScanFile>, Failure> {
        let mut live = Vec::with_capacity(rows.num_rows());
        let rows = StructArray::from(rows.clone());
        for row in 0..rows.len() {
            let mut scanned = ScanRow::at(&rows, row).ok_or("a file's entry is incomplete")?;
            let path = uri_to_path(self.root, &scanned.entry.path)?;
            self.access.check(&path)?;
            let partition = self.partition_of(&mut scanned.entry)?;

            live.push(ScanFile {
                overlay: None,
                path: path.text()?,
                size: scanned.size,
                version: None,
                rows: scanned.rows,
                partition,
                reading: None,
                metadata: Some(Arc::new(scanned.entry)),
            });
        }
        Ok(live)
    }

    /// Reads a file's partition values. Each spelling is parsed and kept only once.
    fn partition_of(&mut self, file: &mut LoggedFile) -> Result<Partition> {
        if let Some((spelling, known)) = self.spellings.get_key_value(&file.partition_values) {
            file.partition_values = Arc::clone(spelling);
            return Ok(known.clone());
        }
        let columns = &self.partitioning.columns;
        let partition = self.partitioning.respell(|name| {
            let column = columns.iter().find(|column| column.name() == name)?;
            file.partition_value(physical_name(column, self.columns))
        })?;
        self.spellings
            .insert(Arc::clone(&file.partition_values), partition.clone());
        Ok(partition)
    }
}

struct ScanRow {
    entry: LoggedFile,
    size: u64,
    rows: Option<u64>,
}

impl ScanRow {
    fn at(rows: &StructArray, row: usize) -> Option<Self> {
        #[derive(Deserialize)]
        struct Stats {
            #[serde(rename = "numRecords")]
            rows: u64,
        }
        let cell = |parent: &StructArray, name| -> Option<ArrayRef> {
            let column = parent.column_by_name(name)?;
            column.is_valid(row).then(|| Arc::clone(column))
        };
        let text = |parent, name| {
            let column = cell(parent, name)?;
            Some(column.as_string_opt::<i32>()?.value(row).to_owned())
        };
        let int = |parent, name| {
            let column = cell(parent, name)?;
            Some(column.as_primitive_opt::<Int32Type>()?.value(row))
        };
        let long = |parent, name| {
            let column = cell(parent, name)?;
            Some(column.as_primitive_opt::<Int64Type>()?.value(row))
        };

        let vector = rows.column_by_name("deletionVector")?.as_struct_opt()?;
        let deletion_vector = match text(vector, "storageType").filter(|_| vector.is_valid(row)) {
            Some(storage_type) => Some(DeletionVector {
                storage_type,
                path_or_inline_dv: text(vector, "pathOrInlineDv")?,
                offset: int(vector, "offset"),
                size_in_bytes: int(vector, "sizeInBytes")?,
                cardinality: long(vector, "cardinality")?,
            }),
            None => None,
        };
        let constants = rows.column_by_name("fileConstantValues")?.as_struct_opt()?;
        let pairs = |name| -> Option<Pairs> {
            let pairs = constants.column_by_name(name)?.as_map_opt()?.value(row);
            let keys = pairs.column(0).as_string_opt::<i32>()?;
            let values = pairs.column(1).as_string_opt::<i32>()?;
            let pair = |(key, value): (Option<&str>, Option<&str>)| {
                Some((key?.to_owned(), value.map(str::to_owned)))
            };
            keys.iter().zip(values).map(pair).collect()
        };
        Some(Self {
            entry: LoggedFile {
                path: text(rows, "path")?,
                deletion_vector,
                stats: text(rows, "stats"),
                partition_values: Arc::new(pairs("partitionValues")?),
                tags: pairs("tags")?,
                base_row_id: long(constants, "baseRowId"),
                default_row_commit_version: long(constants, "defaultRowCommitVersion"),
                clustering_provider: text(constants, "clusteringProvider"),
            },
            size: long(rows, "size")?.try_into().ok()?,
            rows: text(rows, "stats")
                .and_then(|json| Some(serde_json::from_str::<Stats>(&json).ok()?.rows)),
        })
    }
}
