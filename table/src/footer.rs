//! Opens a Parquet file and decides the Arrow types of its columns.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::ColumnDescPtr;
use redeal_common::{Error, Result};

use crate::DataFile;
use crate::input::Input;
use crate::types::{check_distinct_names, timestamp_type};

/// Footers are read this many at a time, since each may cost a round trip to a store.
const FOOTERS_AT_ONCE: usize = 16;
const SMALL_DICTIONARY_BYTES: i64 = 4096;

pub struct ParquetFile {
    input: Input,
    pub footer: ArrowReaderMetadata,
    path: String,
}

/// What `keep` takes from each file's footer, in the order of the files.
pub fn read_footers<T: Send>(files: &[&DataFile], keep: impl Fn(&ParquetFile) -> T + Sync) -> Result<Vec<T>> {
    let read = |files: &[&DataFile]| -> Result<Vec<T>> {
        files.iter().map(|file| Ok(keep(&ParquetFile::open(&file.path, file.size, file.version.as_deref())?))).collect()
    };
    std::thread::scope(|scope| {
        let start = |share| std::thread::Builder::new().name("planner".into()).spawn_scoped(scope, move || read(share));
        let threads =
            files.chunks(files.len().div_ceil(FOOTERS_AT_ONCE).max(1)).map(start).collect::<Result<Vec<_>, _>>();
        let mut kept = Vec::new();
        for thread in threads.map_err(|error| Error::io("start a thread", &error))? {
            kept.extend(thread.join().unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref())))?);
        }
        Ok(kept)
    })
}

impl ParquetFile {
    /// Opens a file that was pinned with this size and, if it has one, this version.
    pub fn open(path: &str, size: u64, version: Option<&str>) -> Result<Self> {
        let input = Input::open(path, size, version)?;
        let footer = Self::guard(path, || read_footer(&input)).or_else(|error| input.check().and(Err(error)))?;
        check_distinct_names(&DataType::Struct(footer.schema().fields().clone()))
            .map_err(|cause| Error::data(cause).at(path))?;
        Ok(Self { input, footer, path: path.to_owned() })
    }

    /// Reads the top-level columns at these positions. Call it once.
    ///
    /// Text that has only small dictionaries in these row groups comes as a dictionary with keys of type `Int32`.
    pub fn reader(
        &self,
        groups: Range<usize>,
        roots: Vec<usize>,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        Self::guard(&self.path, || {
            let mask = ProjectionMask::roots(self.footer.parquet_schema(), roots);
            let chunks = self.footer.metadata().row_groups()[groups.clone()].iter();
            let chunks = chunks.flat_map(|group| group.columns().iter().enumerate());
            self.input.expect(chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(leaf, chunk)| {
                let (start, length) = chunk.byte_range();
                (start..start.saturating_add(length), leaf)
            }));
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.input.clone(), self.with_dictionaries(&groups)?)
                .with_projection(mask)
                .with_row_groups(groups.collect())
                .with_batch_size(batch_rows)
                .build()
        })
    }

    fn with_dictionaries(&self, groups: &Range<usize>) -> Result<ArrowReaderMetadata, ParquetError> {
        let (layout, groups) = (self.footer.parquet_schema(), &self.footer.metadata().row_groups()[groups.clone()]);
        let is_small = |chunk: &ColumnChunkMetaData| {
            let dictionary = chunk.dictionary_page_offset().map(|start| chunk.data_page_offset().saturating_sub(start));
            // Plain pages take at least four bytes a value, so there are none or few.
            dictionary.is_some_and(|bytes| bytes <= SMALL_DICTIONARY_BYTES)
                && chunk.uncompressed_size() < chunk.num_values().saturating_mul(2)
        };
        let mut fields = self.footer.schema().fields().to_vec();
        for leaf in (0..layout.num_columns()).filter(|leaf| groups.iter().all(|group| is_small(group.column(*leaf)))) {
            let field = &mut fields[layout.get_column_root_idx(leaf)];
            if *field.data_type() == DataType::Utf8 {
                let dictionary = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
                *field = Arc::new(field.as_ref().clone().with_data_type(dictionary));
            }
        }
        if fields[..] == self.footer.schema().fields()[..] {
            return Ok(self.footer.clone());
        }
        let options =
            ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(Arc::new(Schema::new(fields)));
        ArrowReaderMetadata::try_new(Arc::clone(self.footer.metadata()), options)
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

    /// Fails if the file has changed, or if a read from its store has failed.
    pub fn check_unchanged(&self) -> Result<()> {
        self.input.check()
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

fn read_footer(file: &Input) -> Result<ArrowReaderMetadata, ParquetError> {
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
