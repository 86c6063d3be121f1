//! The log's records of the files that have left a table.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::{Int32Type, Int64Type};
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::{DataType, StructField, StructType};
use delta_kernel::{Engine, SnapshotRef};
use redeal_common::Result;
use redeal_storage::Location;

use super::kernel::Failure;
use super::log::{DeletionVector, uri_to_path};

/// Says that a data file, with this deletion vector, was needed until some time.
pub(super) struct Tombstone {
    /// The data file's URI, as the log has it.
    pub path: String,
    pub vector: Option<DeletionVector>,
    /// The time in milliseconds since 1970.
    pub removed_at: i64,
}

impl Tombstone {
    /// Returns where the data file and the file of its vector really are.
    pub fn files(&self, root: &Location) -> Result<Vec<Location>> {
        stored_files(root, uri_to_path(root, &self.path)?, self.vector.as_ref())
    }
}

/// Returns where a data file and the file of its vector really are.
pub(super) fn stored_files(
    root: &Location,
    data_file: Location,
    vector: Option<&DeletionVector>,
) -> Result<Vec<Location>> {
    let mut files = vec![data_file.resolved()];
    if let Some(vector) = vector {
        files.extend(vector.file(root)?.map(|file| file.resolved()));
    }
    Ok(files)
}

/// Returns the tombstones in the checkpoint from which a snapshot starts. One that states no time
/// is left out, as the next checkpoint would leave it out.
pub(super) fn in_checkpoint(
    snapshot: &SnapshotRef,
    engine: &dyn Engine,
) -> Result<Vec<Tombstone>, Failure> {
    let vector = StructType::try_new([
        StructField::nullable("storageType", DataType::STRING),
        StructField::nullable("pathOrInlineDv", DataType::STRING),
        StructField::nullable("offset", DataType::INTEGER),
        StructField::nullable("sizeInBytes", DataType::INTEGER),
        StructField::nullable("cardinality", DataType::LONG),
    ])?;
    let remove = StructType::try_new([
        StructField::nullable("path", DataType::STRING),
        StructField::nullable("deletionTimestamp", DataType::LONG),
        StructField::nullable("deletionVector", vector),
    ])?;
    let schema = StructType::try_new([StructField::nullable("remove", remove)])?;

    let mut tombstones = Vec::new();
    for batch in snapshot
        .log_segment()
        .read_actions(engine, Arc::new(schema))?
    {
        let batch = batch?;
        if batch.is_log_batch {
            continue;
        }
        let actions = ArrowEngineData::try_from_engine_data(batch.actions)?;
        let removes = actions.record_batch().column_by_name("remove");
        removes
            .and_then(|removes| collect(removes.as_struct_opt()?, &mut tombstones))
            .ok_or("a remove action in the checkpoint is incomplete")?;
    }
    Ok(tombstones)
}

fn collect(removes: &StructArray, tombstones: &mut Vec<Tombstone>) -> Option<()> {
    let paths = removes.column_by_name("path")?.as_string_opt::<i32>()?;
    let times = removes
        .column_by_name("deletionTimestamp")?
        .as_primitive_opt::<Int64Type>()?;
    let vectors = removes.column_by_name("deletionVector")?.as_struct_opt()?;
    for row in 0..removes.len() {
        if removes.is_valid(row) && paths.is_valid(row) && times.is_valid(row) {
            let has_vector = vectors.is_valid(row) && vectors.column(0).is_valid(row);
            tombstones.push(Tombstone {
                path: paths.value(row).to_owned(),
                vector: if has_vector {
                    Some(vector_at(vectors, row)?)
                } else {
                    None
                },
                removed_at: times.value(row),
            });
        }
    }
    Some(())
}

fn vector_at(vectors: &StructArray, row: usize) -> Option<DeletionVector> {
    let cell = |name| {
        vectors
            .column_by_name(name)
            .filter(|column| column.is_valid(row))
    };
    let text = |name| Some(cell(name)?.as_string_opt::<i32>()?.value(row).to_owned());
    let int = |name| Some(cell(name)?.as_primitive_opt::<Int32Type>()?.value(row));
    let long = |name| Some(cell(name)?.as_primitive_opt::<Int64Type>()?.value(row));
    Some(DeletionVector {
        storage_type: text("storageType")?,
        path_or_inline_dv: text("pathOrInlineDv")?,
        offset: int("offset"),
        size_in_bytes: int("sizeInBytes")?,
        cardinality: long("cardinality")?,
    })
}
