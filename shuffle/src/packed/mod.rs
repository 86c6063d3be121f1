//! Rows in a compact form, which they keep from the map task to the Parquet encoder.
//!
//! Most of a shuffle's time goes into moving bytes, and most columns need far fewer than their
//! types have. How a column is packed depends on the input alone.

mod numbers;
mod scanned;
mod text;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::FilterBuilder;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::error::ArrowError;

use crate::with_distances;
pub use numbers::{Distances, Numbers};
pub use scanned::ScannedText;
pub use text::{FewStrings, Interner};

type Result<T> = std::result::Result<T, ArrowError>;

/// One column of a [`Packed`] batch.
#[derive(Clone, Debug)]
pub enum Column {
    /// Whole numbers, dates, timestamps and decimals.
    Numbers(Numbers),
    /// Text with few distinct values.
    Text(FewStrings),
    /// Any other column, as Arrow holds it.
    Plain(ArrayRef),
}

impl Column {
    /// Packs an array if its type and its values allow that.
    pub fn pack(array: &ArrayRef) -> Self {
        let packed = match array.as_string_opt() {
            Some(strings) => FewStrings::of(strings).map(Self::Text),
            None => Numbers::of(array).map(Self::Numbers),
        };
        packed.unwrap_or_else(|| Self::Plain(Arc::clone(array)))
    }

    /// Returns the column as an array of its true type.
    pub fn unpack(&self, data_type: &DataType) -> Result<ArrayRef> {
        match self {
            Self::Numbers(numbers) => numbers.unpack(data_type),
            Self::Text(text) => text.unpack(),
            Self::Plain(array) => Ok(Arc::clone(array)),
        }
    }

    /// Returns the columns' numbers, if every one of them is packed as numbers.
    pub fn all_numbers<'a>(columns: &[&'a Self]) -> Option<Vec<&'a Numbers>> {
        columns
            .iter()
            .map(|column| {
                if let Self::Numbers(numbers) = column {
                    Some(numbers)
                } else {
                    None
                }
            })
            .collect()
    }

    /// Returns the columns' text, if every one of them is packed as text.
    pub fn all_text<'a>(columns: &[&'a Self]) -> Option<Vec<&'a FewStrings>> {
        columns
            .iter()
            .map(|column| {
                if let Self::Text(text) = column {
                    Some(text)
                } else {
                    None
                }
            })
            .collect()
    }

    /// Returns the array that has an element for each row, and the column's NULLs.
    #[inline]
    pub fn array(&self) -> &ArrayRef {
        match self {
            Self::Numbers(Numbers {
                distances: array, ..
            })
            | Self::Text(FewStrings { keys: array, .. })
            | Self::Plain(array) => array,
        }
    }

    /// Returns the same column with other rows, given as [`Self::array`] holds them.
    fn with(&self, array: ArrayRef) -> Self {
        match self {
            Self::Numbers(numbers) => Self::Numbers(Numbers {
                least: numbers.least,
                distances: array,
            }),
            Self::Text(text) => Self::Text(FewStrings {
                keys: array,
                entries: Arc::clone(&text.entries),
            }),
            Self::Plain(_) => Self::Plain(array),
        }
    }

    /// Returns a run of the rows, without a copy.
    pub fn slice(&self, start: usize, rows: usize) -> Self {
        self.with(self.array().slice(start, rows))
    }

    /// Returns true only if it is cheap to see that all rows have one value, which is not NULL.
    pub fn is_constant(&self) -> bool {
        let array = self.array();
        !matches!(self, Self::Plain(_))
            && array.null_count() == 0
            && with_distances!(Distances::of(array), |values| values
                .iter()
                .fold(0, |differing, value| differing | (value ^ values[0]))
                == 0)
    }

    /// Returns the bytes that the rows take unpacked, whatever allocations they are slices of.
    pub fn logical_bytes(&self, data_type: &DataType) -> usize {
        match self {
            Self::Numbers(numbers) => {
                numbers.distances.len() * data_type.primitive_width().unwrap_or(0)
            }
            Self::Text(text) => text.logical_bytes(),
            Self::Plain(array) => array
                .to_data()
                .get_slice_memory_size()
                .unwrap_or_else(|_| array.get_buffer_memory_size()),
        }
    }
}

/// A batch of rows whose columns are packed.
#[derive(Clone, Debug)]
pub struct Packed {
    /// The schema of the rows when they are unpacked.
    pub schema: SchemaRef,
    /// One column for each field of the schema.
    pub columns: Vec<Column>,
    /// The number of rows, which a batch without columns has too.
    pub rows: usize,
}

impl Packed {
    /// Packs each column of a batch.
    pub fn of(batch: &RecordBatch) -> Self {
        Self::from_batch(batch, Column::pack)
    }

    /// Wraps a batch and leaves every column plain.
    pub fn as_it_is(batch: &RecordBatch) -> Self {
        Self::from_batch(batch, |array| Column::Plain(Arc::clone(array)))
    }

    fn from_batch(batch: &RecordBatch, column: impl Fn(&ArrayRef) -> Column) -> Self {
        Self {
            schema: batch.schema(),
            columns: batch.columns().iter().map(column).collect(),
            rows: batch.num_rows(),
        }
    }

    /// Unpacks the column at a position.
    pub fn unpack_column(&self, at: usize) -> Result<ArrayRef> {
        self.columns[at].unpack(self.schema.field(at).data_type())
    }

    /// Unpacks every column.
    pub fn unpack(&self) -> Result<RecordBatch> {
        let columns = (0..self.columns.len())
            .map(|at| self.unpack_column(at))
            .collect::<Result<_>>()?;
        with_rows(Arc::clone(&self.schema), columns, self.rows)
    }

    /// Returns the columns at these positions.
    pub fn project(&self, positions: &[usize]) -> Result<Self> {
        let columns = positions
            .iter()
            .map(|at| self.columns[*at].clone())
            .collect();
        Ok(Self {
            schema: Arc::new(self.schema.project(positions)?),
            columns,
            rows: self.rows,
        })
    }

    /// Returns a run of the rows, without a copy.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let columns = self.columns.iter();
        Self {
            schema: Arc::clone(&self.schema),
            columns: columns
                .map(|own| own.slice(rows.start, rows.len()))
                .collect(),
            rows: rows.len(),
        }
    }

    /// Unpacks the first row, which must exist.
    pub fn first_row(&self) -> Result<RecordBatch> {
        self.slice(0..1).unpack()
    }

    /// Returns the rows for which `kept` is true, still packed.
    pub fn filter(&self, kept: &BooleanArray) -> Result<Self> {
        let filter = FilterBuilder::new(kept).optimize().build();
        let columns = self
            .columns
            .iter()
            .map(|column| Ok(column.with(filter.filter(column.array())?)));
        Ok(Self {
            schema: Arc::clone(&self.schema),
            columns: columns.collect::<Result<_>>()?,
            rows: filter.count(),
        })
    }

    /// Returns the bytes that the rows take unpacked. Spill points and the ends of blocks and row
    /// groups are decided on this.
    pub fn logical_bytes(&self) -> usize {
        self.columns
            .iter()
            .zip(self.schema.fields())
            .map(|(column, field)| column.logical_bytes(field.data_type()))
            .sum()
    }
}

/// Builds a batch with a stated row count, since it may have no columns, as below `count(*)`.
pub fn with_rows(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(
        schema,
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )
}
