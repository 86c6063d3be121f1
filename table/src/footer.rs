//! Opens a Parquet file and decides the Arrow types of its columns.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::ColumnDescPtr;
use redeal_common::{Error, Result};

use crate::types::{check_distinct_names, timestamp_type};

#[derive(Debug)]
pub struct ParquetFile {
    pub file: File,
    pub footer: ArrowReaderMetadata,
    path: String,
    size: u64,
    version: Option<String>,
}

impl ParquetFile {
    /// Opens a file that was pinned with this size and, if it has one, this version.
    pub fn open(path: &str, size: u64, version: Option<&str>) -> Result<Self> {
        let file = File::open(path).map_err(|error| Error::io(format!("read {path}"), &error))?;
        check_pin(&file, path, size, version)?;
        let footer = Self::guard(path, || read_footer(&file))?;
        check_distinct_names(&DataType::Struct(footer.schema().fields().clone()))
            .map_err(|cause| Error::data(cause).at(path))?;
        Ok(Self { file, footer, path: path.to_owned(), size, version: version.map(str::to_owned) })
    }

    /// Runs the Parquet library, which may panic on a damaged file, and names the file in any error.
    pub fn guard<T, E: std::fmt::Display>(path: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let cause = match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => Error::from_panic(panic.as_ref()).message,
        };
        Err(Error::data(format!("{path} is truncated, damaged or not a Parquet file: {cause}")))
    }

    pub fn check_unchanged(&self) -> Result<()> {
        check_pin(&self.file, &self.path, self.size, self.version.as_deref())
    }

    /// The rows and compressed bytes of each row group.
    pub fn row_groups(&self) -> Vec<(u64, u64)> {
        let groups = self.footer.metadata().row_groups().iter();
        groups.map(|group| (group.num_rows().max(0) as u64, group.compressed_size().max(0) as u64)).collect()
    }

    pub fn rows(&self) -> u64 {
        self.row_groups().iter().map(|(rows, _)| rows).sum()
    }
}

pub(crate) fn version_of(metadata: &Metadata) -> String {
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

fn check_pin(file: &File, path: &str, size: u64, version: Option<&str>) -> Result<()> {
    let metadata = file.metadata().map_err(|error| Error::io(format!("read {path}"), &error))?;
    if metadata.len() != size {
        return Err(Error::data(format!(
            "{path} is truncated or has changed: it has {} bytes, not {size}",
            metadata.len()
        )));
    }
    if version.is_some_and(|version| version != version_of(&metadata)) {
        return Err(Error::data(format!("{path} changed while the job was reading it")));
    }
    Ok(())
}

fn read_footer(file: &File) -> Result<ArrowReaderMetadata, ParquetError> {
    // A writer's own Arrow schema would bring its choice of in-memory encodings, which are not types in SQL.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let metadata = with_true_row_count(ParquetMetaDataReader::new().parse_and_finish(file)?);
    let footer = ArrowReaderMetadata::try_new(Arc::new(metadata), options.clone())?;
    let leaves = footer.parquet_schema().columns();
    if leaves.iter().all(|leaf| leaf.physical_type() != Type::INT96) {
        return Ok(footer);
    }
    let mut leaves = leaves.iter();
    let fields: Vec<_> = footer.schema().fields().iter().map(|field| int96_as_micros(field, &mut leaves)).collect();
    ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options.with_schema(Arc::new(Schema::new(fields))))
}

/// Some writers leave the footer's total at zero, and the reader would then stop before the first row.
fn with_true_row_count(metadata: ParquetMetaData) -> ParquetMetaData {
    let (file, rows) = (metadata.file_metadata(), metadata.row_groups().iter().map(|group| group.num_rows()).sum());
    if file.num_rows() == rows {
        return metadata;
    }
    let file = FileMetaData::new(file.version(), rows, None, None, file.schema_descr_ptr(), None);
    ParquetMetaData::new(file, metadata.row_groups().to_vec())
}

/// Hive and Spark store instants as INT96. Read as nanoseconds, those outside 1677 to 2262 would wrap around.
fn int96_as_micros(field: &Field, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| int96_as_micros(field, leaves)).collect())
        }
        DataType::List(item) => DataType::List(int96_as_micros(item, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(int96_as_micros(entries, leaves), *sorted),
        _ if leaves.next().is_some_and(|leaf| leaf.physical_type() == Type::INT96) => timestamp_type(Some("UTC")),
        other => other.clone(),
    };
    Arc::new(field.clone().with_data_type(data_type))
}
