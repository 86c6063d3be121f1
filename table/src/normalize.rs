//! Gives values that SQL holds equal one representation, so that comparing and routing them agree.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array, make_comparator,
};
use arrow::compute::{SortOptions, nullif, take};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::error::ArrowError;

use crate::conform::in_use;
use crate::types::contains_type;

pub fn needs_normalizing(data_type: &DataType) -> bool {
    contains_type(data_type, &|inner| matches!(inner, DataType::Float32 | DataType::Float64 | DataType::Map(..)))
}

/// Leaves one zero and one NaN, and orders the entries of maps by key, at any depth.
pub fn normalize(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        data_type if !needs_normalizing(data_type) => Arc::clone(array),
        // Adding zero turns -0.0 into 0.0 and changes nothing else.
        DataType::Float32 => {
            let floats = array.as_primitive::<Float32Type>();
            Arc::new(floats.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + 0.0 }))
        }
        DataType::Float64 => {
            let floats = array.as_primitive::<Float64Type>();
            Arc::new(floats.unary::<_, Float64Type>(|x| if x.is_nan() { f64::NAN } else { x + 0.0 }))
        }
        DataType::Struct(fields) => {
            let children = array.as_struct().columns().iter().map(normalize).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new(fields.clone(), children, array.nulls().cloned())?)
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let (offsets, values) = in_use(list.offsets(), list.values());
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, normalize(&values)?, list.nulls().cloned())?)
        }
        DataType::Map(field, sorted) => {
            let map = array.as_map();
            let (offsets, entries) = in_use(map.offsets(), &(Arc::new(map.entries().clone()) as ArrayRef));
            let entries = normalize(&entries)?;
            let keys = entries.as_struct().column(0);
            let compare = make_comparator(keys, keys, SortOptions::default())?;
            let mut order: Vec<u32> = (0..entries.len() as u32).collect();
            for bounds in offsets.windows(2) {
                order[bounds[0] as usize..bounds[1] as usize].sort_by(|a, b| compare(*a as usize, *b as usize));
            }
            let entries = take(&entries, &UInt32Array::from(order), None)?.as_struct().clone();
            Arc::new(MapArray::try_new(Arc::clone(field), offsets, entries, map.nulls().cloned(), *sorted)?)
        }
        _ => Arc::clone(array),
    })
}

/// Also makes the empty string NULL, since Delta cannot tell the two apart in a partition value.
pub fn normalize_partition_column(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let empty: BooleanArray = match array.data_type() {
        DataType::Utf8 => {
            let strings = array.as_string::<i32>();
            if strings.offsets().lengths().fold(true, |filled, length| filled & (length > 0)) {
                return Ok(Arc::clone(array));
            }
            BooleanArray::from_unary(strings, str::is_empty)
        }
        DataType::LargeUtf8 => BooleanArray::from_unary(array.as_string::<i64>(), str::is_empty),
        DataType::Utf8View => BooleanArray::from_unary(array.as_string_view(), str::is_empty),
        _ => return normalize(array),
    };
    nullif(array, &empty)
}
