//! `IN` with a list of constants.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use redeal_common::{Error, Result};
use redeal_formats::normalize::normalize;

/// Whole numbers that lie at most this far apart are looked up in a bitmap.
const MAX_BITMAP_SPAN: u64 = 1 << 22;

pub(crate) struct ValueSet {
    pub values: ArrayRef,
    lookup: Lookup,
}

enum Lookup {
    /// A bit for each whole number from the least one on.
    Bitmap(i64, BooleanBuffer),
    /// Each value in Arrow's row format.
    Rows(RowConverter, HashSet<Box<[u8]>>),
}

impl ValueSet {
    pub fn new(values: &ArrayRef) -> Result<Self> {
        let values = normalize(values).map_err(Error::internal)?;
        Ok(Self {
            lookup: Lookup::new(&values).map_err(Error::internal)?,
            values,
        })
    }

    /// Tests each value against the list. The result is NULL for a value that is NULL, and for one
    /// that is not found in a list with a NULL.
    pub fn contains(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let is_found = self.lookup.find(values).map_err(Error::data)?;
        let unless_missing = (self.values.null_count() > 0).then(|| is_found.clone().into());
        let is_known = NullBuffer::union(values.nulls(), unless_missing.as_ref());
        Ok(Arc::new(BooleanArray::new(is_found, is_known)))
    }
}

impl Lookup {
    fn new(values: &ArrayRef) -> Result<Self, ArrowError> {
        if values.data_type().is_signed_integer() || *values.data_type() == DataType::Date32 {
            let numbers = cast(values, &DataType::Int64)?;
            let numbers = || numbers.as_primitive::<Int64Type>().iter().flatten();
            let least = numbers().min().unwrap_or(0);
            let span = numbers().max().unwrap_or(0).abs_diff(least);
            if span <= MAX_BITMAP_SPAN {
                let mut bits = BooleanBufferBuilder::new(0);
                bits.append_n(span as usize + 1, false);
                for number in numbers() {
                    bits.set_bit((number - least) as usize, true);
                }
                return Ok(Self::Bitmap(least, bits.finish()));
            }
        }
        let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
        let rows = converter.convert_columns(std::slice::from_ref(values))?;
        let keys = rows.iter().map(|row| row.data().into()).collect();
        Ok(Self::Rows(converter, keys))
    }

    /// Says which values are listed. What it says of a NULL means nothing.
    fn find(&self, values: &ArrayRef) -> Result<BooleanBuffer, ArrowError> {
        match self {
            Self::Bitmap(least, bits) => {
                let numbers = cast(values, &DataType::Int64)?;
                let numbers = numbers.as_primitive::<Int64Type>().values();
                Ok(BooleanBuffer::collect_bool(numbers.len(), |row| {
                    let distance = numbers[row].wrapping_sub(*least) as u64;
                    distance < bits.len() as u64 && bits.value(distance as usize)
                }))
            }
            Self::Rows(converter, keys) => {
                let rows = converter.convert_columns(&[normalize(values)?])?;
                Ok(rows.iter().map(|row| keys.contains(row.data())).collect())
            }
        }
    }
}

impl PartialEq for ValueSet {
    fn eq(&self, other: &Self) -> bool {
        self.values.as_ref() == other.values.as_ref()
    }
}
