//! Keeps a reader from making a map that has one key twice, which other engines read differently.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::MapArray;
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

/// Fails if keys that differed in their file, such as `1` and `01`, have become equal.
pub(crate) fn check_distinct_keys(maps: &MapArray) -> Result<(), ArrowError> {
    let converter = RowConverter::new(vec![SortField::new(maps.key_type().clone())])?;
    let keys = converter.convert_columns(&[Arc::clone(maps.keys())])?;
    let mut seen = HashSet::new();
    for ends in maps.offsets().windows(2) {
        seen.clear();
        if !(ends[0]..ends[1]).all(|at| seen.insert(keys.row(at as usize))) {
            return Err(ArrowError::ParseError(
                "a map has two keys that are equal in the type of its keys".into(),
            ));
        }
    }
    Ok(())
}
