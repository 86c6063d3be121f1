//! Opens a Parquet file and decides the Arrow types of its columns.

mod encoded;
mod marks;
mod pages;
mod statistics;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, TimeUnit};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use parquet::basic::{ColumnOrder, Compression, Type as PhysicalType};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use redeal_common::{Error, Result};

use crate::bounds::{Bound, Bounds};
use crate::columns::position_of;
use crate::file::{BatchSize, Group, Input};
use crate::stored::{Leaf, as_meant};
pub use encoded::EncodedFile;
pub use marks::has_hybrid_calendar;
pub use statistics::FileStats;

const SMALL_DICTIONARY_BYTES: i64 = 4096;
/// A file ends with the length of its footer, and four magic bytes.
const END_BYTES: u64 = 8;
/// A readable footer of a file with encrypted columns ends with a signature of this size.
const SIGNATURE_BYTES: u64 = 28;
const KIND: &str = "a Parquet";

pub(crate) struct ParquetFile {
    input: Input,
    footer: Arc<ParquetMetaData>,
    /// The schema by which the library decodes the file.
    layout: SchemaDescriptor,
    /// The columns as the library decodes them.
    stored: Fields,
    /// The columns as their writer meant them.
    pub fields: Fields,
    /// The leaves of each column.
    pub leaves: Vec<Vec<Leaf>>,
}

/// The batches of some row groups.
pub(crate) struct ParquetRows {
    input: Input,
    reader: ParquetRecordBatchReader,
}

impl ParquetRows {
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch = self.input.guard(KIND, || self.reader.next().transpose());
        batch.map_err(|error| explain(&self.input, error))
    }
}

impl ParquetFile {
    pub fn open(input: Input, keeps_nanoseconds: bool) -> Result<Self> {
        let footer = read_footer(&input)?;
        let file = footer.file_metadata();
        let layout = SchemaDescriptor::new(int96_as_bytes(&file.schema_descr().root_schema_ptr()));
        // A writer's own Arrow schema is left out. It would bring the writer's choice of in-memory
        // encodings, which are not types in SQL.
        let stored = input
            .guard(KIND, || parquet_to_arrow_schema(&layout, None))?
            .fields;
        let leaves = marks::leaves_of(file, &stored).map_err(|error| error.at(input.path()))?;
        let fields = stored
            .iter()
            .zip(&leaves)
            .map(|(column, leaves)| as_meant(column, leaves, keeps_nanoseconds))
            .collect();
        Ok(Self {
            input,
            footer,
            layout,
            stored,
            fields,
            leaves,
        })
    }

    /// Reads the top-level columns at these positions. A file gives only one reader.
    ///
    /// Text that has only small dictionaries in these row groups comes as a dictionary with keys of
    /// type `Int32`.
    pub fn reader(
        &self,
        groups: Range<usize>,
        roots: Vec<usize>,
        batch: BatchSize,
    ) -> Result<ParquetRows> {
        let mask = ProjectionMask::roots(&self.layout, roots);
        let chunks = self.footer.row_groups()[groups.clone()].iter();
        let chunks = chunks.flat_map(|group| group.columns().iter().enumerate());
        let wanted: Vec<_> = chunks
            .filter(|(leaf, _)| mask.leaf_included(*leaf))
            .collect();
        for (_, chunk) in &wanted {
            check_readable(chunk).map_err(|error| error.at(self.input.path()))?;
        }
        let groups = pages::Groups {
            input: Arc::new(self.input.clone()),
            footer: Arc::clone(&self.footer),
            chosen: groups,
        };
        let reader = self.input.guard(KIND, || {
            let row_bytes = groups.text_bytes_per_row(&mask)?;
            let batch_rows = (batch.bytes / row_bytes.max(1)).clamp(1, batch.rows);
            self.input.expect(wanted.iter().map(|(leaf, chunk)| {
                let (start, length) = chunk.byte_range();
                (start..start.saturating_add(length), *leaf)
            }));
            let types = self.with_dictionaries(&groups.chosen);
            let levels = parquet_to_arrow_field_levels(&self.layout, mask, types.as_ref())?;
            ParquetRecordBatchReader::try_new_with_row_groups(&levels, &groups, batch_rows, None)
        })?;
        Ok(ParquetRows {
            input: self.input.clone(),
            reader,
        })
    }

    /// Returns the types to decode to, or `None` if no column is to come as a dictionary.
    fn with_dictionaries(&self, groups: &Range<usize>) -> Option<Fields> {
        let groups = &self.footer.row_groups()[groups.clone()];
        let is_small = |chunk: &ColumnChunkMetaData| {
            let dictionary = chunk
                .dictionary_page_offset()
                .map(|start| chunk.data_page_offset().saturating_sub(start));
            // Plain pages take at least four bytes a value, so there are none or few.
            dictionary.is_some_and(|bytes| bytes <= SMALL_DICTIONARY_BYTES)
                && chunk.uncompressed_size() < chunk.num_values().saturating_mul(2)
        };
        let mut fields = self.stored.to_vec();
        for leaf in (0..self.layout.num_columns())
            .filter(|leaf| groups.iter().all(|group| is_small(group.column(*leaf))))
        {
            let field = &mut fields[self.layout.get_column_root_idx(leaf)];
            if *field.data_type() == DataType::Utf8 {
                let dictionary =
                    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
                *field = Arc::new(field.as_ref().clone().with_data_type(dictionary));
            }
        }
        (fields[..] != self.stored[..]).then(|| fields.into())
    }

    pub fn groups(&self) -> Vec<Group> {
        let count = |count: i64| count.max(0) as u64;
        let group = |group: &RowGroupMetaData| Group {
            rows: count(group.num_rows()),
            bytes: count(group.compressed_size()),
            plain_bytes: count(group.total_byte_size()),
        };
        self.footer.row_groups().iter().map(group).collect()
    }

    /// Returns the bytes that each top-level column takes in the file.
    pub fn column_bytes(&self) -> Vec<u64> {
        let mut sizes = vec![0_u64; self.layout.root_schema().get_fields().len()];
        for group in self.footer.row_groups() {
            for (leaf, chunk) in group.columns().iter().enumerate() {
                let size = &mut sizes[self.layout.get_column_root_idx(leaf)];
                *size = size.saturating_add(chunk.compressed_size().max(0) as u64);
            }
        }
        sizes
    }

    /// Returns what a row group's statistics say of a column or a struct's field, given the file's
    /// `fields` under the table's names. The statistics are used only where the file orders its
    /// values as the table's type does.
    pub fn bounds(
        &self,
        group: usize,
        fields: &Fields,
        path: &[String],
        in_table: &DataType,
    ) -> Option<Bounds> {
        let mut in_file = &DataType::Struct(fields.clone());
        let mut leaf = 0;
        for name in path {
            let DataType::Struct(fields) = in_file else {
                return None;
            };
            let at = position_of(fields, name)?;
            leaf += fields
                .iter()
                .take(at)
                .map(|field| statistics::leaves(field.data_type()))
                .sum::<usize>();
            in_file = fields[at].data_type();
        }
        let all_leaves: usize = fields
            .iter()
            .map(|field| statistics::leaves(field.data_type()))
            .sum();
        if all_leaves != self.layout.num_columns() || in_file.is_nested() || in_file.is_null() {
            return None;
        }
        let order = self.footer.file_metadata().column_orders();
        let group = self.footer.row_group(group);
        let statistics = group.column(leaf).statistics()?;
        let is_ordered = matches!(
            order.and_then(|order| order.get(leaf)),
            Some(ColumnOrder::TYPE_DEFINED_ORDER(_))
        ) && !statistics.is_min_max_deprecated();
        let factor = bound_factor(in_file, in_table);
        let range = factor
            .filter(|_| is_ordered)
            .zip(Bound::range_of(statistics, in_file))
            .map(|(factor, range)| match range {
                (Bound::Integer(min), Bound::Integer(max)) => {
                    (Bound::Integer(min * factor), Bound::Integer(max * factor))
                }
                range => range,
            });
        let stored_as = self.leaves.iter().flatten().nth(leaf)?;
        let range = range.filter(|(min, _)| stored_as.keeps_bounds(min));
        // Writers disagree on whether a NULL struct counts among its fields' NULLs.
        let nulls = statistics
            .null_count_opt()
            .filter(|_| path.len() == 1 && is_ordered);
        Some(Bounds::new(range, nulls, Some(group.num_rows() as u64)))
    }
}

/// Refuses a column chunk that is sound, but that the library cannot read.
fn check_readable(chunk: &ColumnChunkMetaData) -> Result<()> {
    let column = || chunk.column_path().string();
    if let Some(other) = chunk.file_path().filter(|path| !path.is_empty()) {
        return Err(Error::data(format!(
            "it is only a summary, and the values of column `{}` are in {other}",
            column()
        )));
    }
    if chunk.compression() == Compression::LZO {
        return Err(Error::data(format!(
            "column `{}` is compressed with LZO, which redeal cannot read in Parquet files",
            column()
        )));
    }
    Ok(())
}

/// Rewords the library's error for a file that it cannot read, but that need not be damaged.
fn explain(input: &Input, error: Error) -> Error {
    let path = input.path();
    if error.message.contains("has an encrypted footer") {
        return Error::data(format!("{path} is encrypted, which redeal cannot read"));
    }
    if error.message.contains("Expected list element type") {
        return Error::data(format!(
            "{path} has a footer that the Parquet library cannot read"
        ))
        .with_hint(
            "it is damaged, or has fields of its writer's own, as Dremio 3 wrote; \
             pyarrow may rewrite it",
        );
    }
    if ["'min_delta' too large", "Invalid delta bit width"]
        .iter()
        .any(|cause| error.message.contains(cause))
    {
        return Error::data(format!(
            "{path} has 32-bit integers that are packed as 64-bit differences, \
             which the Parquet library cannot read"
        ))
        .with_hint("DuckDB writes those with PARQUET_VERSION v2; write the file without it");
    }
    if input.check().is_ok() && has_signed_footer(input) {
        return Error::data(format!(
            "{path} has encrypted columns, which redeal cannot read"
        ))
        .with_hint("leave those columns out, since the file's other columns can be read");
    }
    error
}

/// The library skips the fields that say that a column is encrypted. Only the footer of such a file
/// is whole without its last bytes, which are a signature.
fn has_signed_footer(input: &Input) -> bool {
    let unsigned = || {
        let end = input.size().checked_sub(END_BYTES)?;
        let length = input.get_bytes(end, 4).ok()?;
        let length = u64::from(u32::from_le_bytes(*length.first_chunk()?));
        let unsigned = length.checked_sub(SIGNATURE_BYTES)? as usize;
        input.get_bytes(end.checked_sub(length)?, unsigned).ok()
    };
    unsigned().is_some_and(|footer| {
        let decode = || ParquetMetaDataReader::decode_metadata(&footer);
        input.guard(KIND, decode).is_ok()
    })
}

/// Returns the factor that turns a file's bounds into the unit of its table's type, or `None` if
/// the bounds do not hold for that type.
fn bound_factor(in_file: &DataType, in_table: &DataType) -> Option<i128> {
    use DataType::*;
    match (in_file, in_table) {
        (Timestamp(TimeUnit::Millisecond, _), Timestamp(TimeUnit::Microsecond, _)) => Some(1000),
        (Timestamp(unit, _), Timestamp(to, _)) => (unit == to).then_some(1),
        (Decimal128(_, scale), Decimal128(_, to)) => (scale == to).then_some(1),
        _ if in_file.is_signed_integer() && in_table.is_signed_integer() => Some(1),
        (Boolean | Date32 | Utf8 | Float32 | Float64, _) => (in_file == in_table).then_some(1),
        _ => None,
    }
}

/// Reads the footer of a Parquet file, which must have this size.
pub fn footer_of(path: &str, size: u64) -> Result<Arc<ParquetMetaData>> {
    read_footer(&Input::open(path, size, None)?)
}

fn read_footer(input: &Input) -> Result<Arc<ParquetMetaData>> {
    let read = || ParquetMetaDataReader::new().parse_and_finish(input);
    let footer = input.guard(KIND, read);
    footer.map(Arc::new).map_err(|error| explain(input, error))
}

/// Declares each INT96 as 12 plain bytes, which are encoded alike. The library would either drop
/// the nanoseconds of an INT96, or let a time outside 1677 to 2262 wrap around.
fn int96_as_bytes(part: &TypePtr) -> TypePtr {
    match part.as_ref() {
        Type::GroupType { basic_info, fields } => Arc::new(Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(int96_as_bytes).collect(),
        }),
        Type::PrimitiveType {
            basic_info,
            physical_type: PhysicalType::INT96,
            scale,
            precision,
            ..
        } => Arc::new(Type::PrimitiveType {
            basic_info: basic_info.clone(),
            physical_type: PhysicalType::FIXED_LEN_BYTE_ARRAY,
            type_length: 12,
            scale: *scale,
            precision: *precision,
        }),
        Type::PrimitiveType { .. } => Arc::clone(part),
    }
}
