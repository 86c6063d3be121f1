//! Compares pairs of rows a column at a time. Values are normalized by now, so equal values have equal bits.

use arrow::array::make_comparator;
use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, PrimitiveArray, UInt32Array, downcast_primitive_array};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, ByteArrayType, DataType};
use arrow::error::ArrowError;

/// A new row, and a kept row that it may equal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    pub row: u32,
    pub kept_batch: u32,
    pub kept_row: u32,
    pub equal: bool,
}

/// Clears `equal` in each pair that differs in this column. `kept` has the column of each kept batch.
pub(super) fn compare_column(new: &ArrayRef, kept: &[&ArrayRef], pairs: &mut [Pair]) -> Result<(), ArrowError> {
    downcast_primitive_array! {
        new => compare_primitives(new, kept, pairs),
        DataType::Utf8 => compare_bytes(new.as_string::<i32>(), kept, pairs),
        DataType::Binary => compare_bytes(new.as_binary::<i32>(), kept, pairs),
        _ => return compare_any(new, kept, pairs),
    }
    Ok(())
}

fn compare_primitives<T: ArrowPrimitiveType>(new: &PrimitiveArray<T>, kept: &[&ArrayRef], pairs: &mut [Pair]) {
    let kept: Vec<_> = kept.iter().map(|column| column.as_primitive::<T>()).collect();
    compare(new, &kept, pairs, |new, row, kept, kept_row| new.value(row).is_eq(kept.value(kept_row)));
}

fn compare_bytes<T: ByteArrayType>(new: &GenericByteArray<T>, kept: &[&ArrayRef], pairs: &mut [Pair]) {
    let kept: Vec<_> = kept.iter().map(|column| column.as_bytes::<T>()).collect();
    compare(new, &kept, pairs, |new, row, kept, kept_row| {
        AsRef::<[u8]>::as_ref(new.value(row)) == AsRef::<[u8]>::as_ref(kept.value(kept_row))
    });
}

#[inline]
fn compare<A: Array>(new: &A, kept: &[&A], pairs: &mut [Pair], same: impl Fn(&A, usize, &A, usize) -> bool) {
    for pair in pairs {
        let (row, kept, kept_row) = (pair.row as usize, kept[pair.kept_batch as usize], pair.kept_row as usize);
        pair.equal &= match (new.is_null(row), kept.is_null(kept_row)) {
            (false, false) => same(new, row, kept, kept_row),
            (new_is_null, kept_is_null) => new_is_null == kept_is_null,
        };
    }
}

fn compare_any(new: &ArrayRef, kept: &[&ArrayRef], pairs: &mut [Pair]) -> Result<(), ArrowError> {
    let left = take(new, &pairs.iter().map(|pair| pair.row).collect::<UInt32Array>(), None)?;
    let places: Vec<_> = pairs.iter().map(|pair| (pair.kept_batch as usize, pair.kept_row as usize)).collect();
    let right = interleave(&kept.iter().map(|column| column.as_ref()).collect::<Vec<_>>(), &places)?;
    let order = make_comparator(&left, &right, SortOptions::default())?;
    pairs.iter_mut().enumerate().for_each(|(at, pair)| pair.equal &= order(at, at).is_eq());
    Ok(())
}
