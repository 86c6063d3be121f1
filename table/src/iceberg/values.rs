//! The single values that manifests hold: those of partitions, and the bounds of columns.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray,
    new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Field, Float32Type, Float64Type, Int64Type,
};
use chrono::{DateTime, NaiveDate};
use redeal_common::{Error, Result};
use redeal_formats::Bound;

use super::schema::iceberg_type;
use crate::interface::decimal_bytes;

/// A value in a form that its type's promotion does not change. A date, a time and a decimal are
/// their whole numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Value {
    Null,
    Integer(i128),
    /// The bits of a DOUBLE.
    Float(u64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    pub fn at(values: &dyn Array, row: usize) -> Result<Self> {
        if values.data_type().is_null() || values.is_null(row) {
            return Ok(Self::Null);
        }
        Ok(match values.data_type() {
            DataType::Utf8 => Self::Text(values.as_string::<i32>().value(row).into()),
            DataType::Binary => Self::Bytes(values.as_binary::<i32>().value(row).into()),
            DataType::Float32 => {
                Self::float(values.as_primitive::<Float32Type>().value(row).into())
            }
            DataType::Float64 => Self::float(values.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(..) => {
                Self::Integer(values.as_primitive::<Decimal128Type>().value(row))
            }
            _ => {
                let number = cast(&values.slice(row, 1), &DataType::Int64).map_err(Error::data)?;
                Self::Integer(number.as_primitive::<Int64Type>().value(0).into())
            }
        })
    }

    pub fn float(number: f64) -> Self {
        Self::Float(if number.is_nan() { f64::NAN } else { number }.to_bits())
    }

    /// Reads the bytes of a bound of this type, which may have been a narrower one then.
    pub fn decode(bytes: &[u8], data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match (data_type, bytes.len()) {
            (Boolean, 1) => Self::Integer((bytes[0] != 0).into()),
            (Int32 | Int64 | Date32, 4) => {
                Self::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Int64 | Timestamp(..), 8) => {
                Self::Integer(i64::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Float32 | Float64, 4) => {
                Self::float(f32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Float64, 8) => Self::float(f64::from_le_bytes(bytes.try_into().ok()?)),
            (Decimal128(..), 1..=16) => {
                let sign = if bytes[0] >= 0x80 { -1 } else { 0 };
                let append = |number: i128, byte: &u8| number << 8 | i128::from(*byte);
                Self::Integer(bytes.iter().fold(sign, append))
            }
            (Binary, _) => Self::Bytes(bytes.into()),
            (Utf8, _) => Self::Text(str::from_utf8(bytes).ok()?.into()),
            _ => return None,
        })
    }

    /// Returns the bytes of a bound of this type.
    pub fn encode(&self, data_type: &DataType) -> Vec<u8> {
        use DataType::*;
        match (self, data_type) {
            (Self::Null, _) => Vec::new(),
            (Self::Integer(truth), Boolean) => vec![*truth as u8],
            (Self::Integer(number), Int32 | Date32) => (*number as i32).to_le_bytes().into(),
            (Self::Integer(digits), Decimal128(..)) => decimal_bytes(*digits),
            (Self::Integer(number), _) => (*number as i64).to_le_bytes().into(),
            (Self::Float(bits), Float32) => (f64::from_bits(*bits) as f32).to_le_bytes().into(),
            (Self::Float(bits), _) => bits.to_le_bytes().into(),
            (Self::Text(text), _) => text.as_bytes().into(),
            (Self::Bytes(bytes), _) => bytes.clone(),
        }
    }

    /// Returns an array of this type that holds just the value.
    pub fn to_array(&self, data_type: &DataType) -> Result<ArrayRef> {
        let array: ArrayRef = match self {
            Self::Null => new_null_array(data_type, 1),
            Self::Integer(digits) if data_type.is_decimal() => {
                Arc::new(Decimal128Array::from(vec![*digits]).with_data_type(data_type.clone()))
            }
            Self::Integer(number) => Arc::new(Int64Array::from(vec![*number as i64])),
            Self::Float(bits) => Arc::new(Float64Array::from(vec![f64::from_bits(*bits)])),
            Self::Text(text) => Arc::new(StringArray::from(vec![text.as_str()])),
            Self::Bytes(bytes) => Arc::new(BinaryArray::from_vec(vec![bytes])),
        };
        cast(&array, data_type).map_err(Error::data)
    }

    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(bits) if f64::from_bits(*bits).is_nan())
    }

    /// Compares two values of one column as Iceberg orders them. `Ord` is not that order for floats.
    pub fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Float(own), Self::Float(other)) => {
                f64::from_bits(*own).total_cmp(&f64::from_bits(*other))
            }
            _ => self.cmp(other),
        }
    }

    /// Returns the value as a bound of a column, unless queries see the column in another form.
    pub fn into_bound(self, column: &Field) -> Option<Bound> {
        let name = iceberg_type(column);
        if name == "uuid" || name.ends_with("_ns") {
            return None;
        }
        match self {
            Self::Integer(number) => Some(Bound::Integer(number)),
            Self::Float(bits) => Some(Bound::Float(f64::from_bits(bits))),
            Self::Text(text) => Some(Bound::Text(text)),
            Self::Null | Self::Bytes(_) => None,
        }
    }

    /// Returns a value of a column as text that can be cast to the column's type.
    pub fn to_text(&self, column: &Field) -> Option<String> {
        Some(
            match (self.clone().into_bound(column)?, column.data_type()) {
                (Bound::Text(text), _) => text,
                (Bound::Float(number), _) => number.to_string(),
                (Bound::Integer(days), DataType::Date32) => {
                    NaiveDate::from_epoch_days(days.try_into().ok()?)?.to_string()
                }
                (Bound::Integer(micros), DataType::Timestamp(..)) => {
                    DateTime::from_timestamp_micros(micros.try_into().ok()?)?.to_rfc3339()
                }
                (Bound::Integer(digits), DataType::Decimal128(precision, scale)) => {
                    Decimal128Type::format_decimal(digits, *precision, *scale)
                }
                (Bound::Integer(_), DataType::Time64(_)) => return None,
                (Bound::Integer(number), _) => number.to_string(),
            },
        )
    }
}
