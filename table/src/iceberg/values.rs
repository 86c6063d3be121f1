//! The single values that manifests hold: those of partitions, and the bounds of columns.

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Field, Float32Type, Float64Type, Int64Type,
};
use chrono::{DateTime, NaiveDate};
use redeal_common::{Error, Result};
use redeal_formats::Bound;

use super::schema::iceberg_type;

/// A value in a form that its type's promotion does not change. A date, a time and a decimal are
/// their whole numbers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

    fn float(number: f64) -> Self {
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
            (Utf8, _) => Self::Text(str::from_utf8(bytes).ok()?.into()),
            _ => return None,
        })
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
