//! Partitions that follow from columns which the files hold.
//!
//! A scan reads such a table as if it had no partitions. A write gives each row a *hidden column*
//! for each derived partition, and those are the partition columns by which it routes the rows.
//!
//! A partition column cannot tell the empty string from NULL, or one zero from the other, and it
//! cannot be binary. A hidden column therefore holds such values as text that is never empty.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Float64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Float64Type};
use redeal_common::{Error, Result};

use super::Term;

/// The start of the name of a hidden column.
const PREFIX: &str = "#partition:";
/// It is put before text that is empty, or that starts with it.
const MARK: char = '"';

/// A value that a table is partitioned by, and that is computed from a column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DerivedPartition {
    /// The name by which folders and messages show the value.
    pub name: String,
    /// How the value follows from its column.
    pub term: Term,
}

impl DerivedPartition {
    /// Returns the hidden column, in a table that has these columns.
    pub fn hidden_column(&self, columns: &Fields) -> Result<Field> {
        let source = &columns[self.term.position_in(columns)?];
        let values = self.term.result_type(source.data_type())?;
        let name = format!("{PREFIX}{}", self.name);
        Ok(Field::new(name, hidden_type(&values), true))
    }
}

/// Returns the name by which a partition column is shown.
pub fn shown_name(column: &str) -> &str {
    column.strip_prefix(PREFIX).unwrap_or(column)
}

/// Returns the text by which a value of a partition column is shown.
pub(super) fn shown_value<'a>(column: &str, value: &'a str) -> &'a str {
    let unmarked = value
        .strip_prefix(MARK)
        .filter(|_| column.starts_with(PREFIX));
    unmarked.unwrap_or(value)
}

/// Returns the type of the hidden column for values of a type.
pub fn hidden_type(values: &DataType) -> DataType {
    match values {
        DataType::Binary | DataType::Float32 | DataType::Float64 => DataType::Utf8,
        other => other.clone(),
    }
}

/// Turns the values of a derived partition into those of its hidden column.
pub fn to_hidden(values: &ArrayRef) -> Result<ArrayRef> {
    let needs_mark = |text: &str| text.is_empty() || text.starts_with(MARK);
    let marked = |text: String| {
        if needs_mark(&text) {
            return format!("{MARK}{text}");
        }
        text
    };
    let texts: StringArray = match values.data_type() {
        DataType::Utf8 if values.as_string::<i32>().iter().flatten().any(needs_mark) => {
            let texts = values.as_string::<i32>().iter();
            texts.map(|text| Some(marked(text?.into()))).collect()
        }
        DataType::Binary => {
            let all = values.as_binary::<i32>().iter();
            all.map(|bytes| Some(marked(hex::encode(bytes?)))).collect()
        }
        DataType::Float32 | DataType::Float64 => {
            let numbers = cast(values, &DataType::Float64).map_err(Error::data)?;
            let numbers = numbers.as_primitive::<Float64Type>().iter();
            numbers.map(|own| Some(format!("{:?}", own?))).collect()
        }
        _ => return Ok(Arc::clone(values)),
    };
    Ok(Arc::new(texts))
}

/// Undoes [`to_hidden`] for values of a type.
pub fn from_hidden(hidden: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    let Some(texts) = hidden.as_string_opt::<i32>() else {
        return Ok(Arc::clone(hidden));
    };
    let texts = texts
        .iter()
        .map(|text| text.map(|text| text.strip_prefix(MARK).unwrap_or(text)));
    Ok(match data_type {
        DataType::Utf8 => Arc::new(StringArray::from_iter(texts)),
        DataType::Binary => {
            let bytes = texts.map(|text| text.map(hex::decode).transpose());
            let bytes: Result<BinaryArray, _> = bytes.collect();
            Arc::new(bytes.map_err(Error::internal)?)
        }
        _ => {
            let numbers = texts.map(|text| text.map(str::parse::<f64>).transpose());
            let numbers: Result<Float64Array, _> = numbers.collect();
            cast(&numbers.map_err(Error::internal)?, data_type).map_err(Error::internal)?
        }
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::Float32Array;

    use super::*;
    use crate::interface::normalize_partition_column;

    #[test]
    fn values_that_a_partition_column_would_merge_stay_apart() {
        let texts = vec![None, Some(""), Some("\""), Some("\"\""), Some("a")];
        let numbers = vec![0.0, -0.0, 0.1, f32::NAN, f32::NEG_INFINITY];
        let cases: [ArrayRef; 3] = [
            Arc::new(StringArray::from(texts)),
            Arc::new(BinaryArray::from_opt_vec(vec![
                None,
                Some(b""),
                Some(b"\xff"),
            ])),
            Arc::new(Float32Array::from(numbers)),
        ];
        for values in cases {
            let hidden = normalize_partition_column(&to_hidden(&values).unwrap()).unwrap();
            assert_eq!(&from_hidden(&hidden, values.data_type()).unwrap(), &values);
        }
    }
}
