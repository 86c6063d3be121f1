//! The values by which Hudi decides between two versions of a record.

use std::cmp::Ordering;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use bigdecimal::BigDecimal;
use redeal_common::{Error, Result};

use crate::columns::sql_name;

/// A value of an ordering field.
#[derive(Clone, Debug)]
pub enum OrderingValue {
    /// NULL, which is less than any value.
    Null,
    /// A whole number, a truth value or a date.
    Integer(i64),
    /// A timestamp in microseconds.
    Timestamp(i64),
    /// A FLOAT or a DOUBLE.
    Float(f64),
    /// A decimal.
    Decimal(Box<BigDecimal>),
    /// A string or binary value.
    Bytes(Box<[u8]>),
}

impl OrderingValue {
    /// Returns one value of a column.
    pub fn at(column: &dyn Array, row: usize) -> Result<Self> {
        if column.is_null(row) {
            return Ok(Self::Null);
        }
        Ok(match column.data_type() {
            DataType::Boolean => Self::Integer(column.as_boolean().value(row).into()),
            DataType::Int32 => Self::Integer(column.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Integer(column.as_primitive::<Int64Type>().value(row)),
            DataType::Date32 => {
                Self::Integer(column.as_primitive::<Date32Type>().value(row).into())
            }
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Timestamp(column.as_primitive::<TimestampMicrosecondType>().value(row))
            }
            DataType::Float32 => {
                Self::Float(column.as_primitive::<Float32Type>().value(row).into())
            }
            DataType::Float64 => Self::Float(column.as_primitive::<Float64Type>().value(row)),
            DataType::Decimal128(_, scale) => {
                let digits = column.as_primitive::<Decimal128Type>().value(row);
                Self::Decimal(Box::new(BigDecimal::new(digits.into(), (*scale).into())))
            }
            DataType::Utf8 => Self::Bytes(column.as_string::<i32>().value(row).as_bytes().into()),
            DataType::Binary => Self::Bytes(column.as_binary::<i32>().value(row).into()),
            other => {
                return Err(Error::data(format!(
                    "an ordering field of type {} is not supported",
                    sql_name(other)
                )));
            }
        })
    }

    /// Compares two values as Java does. Values of different kinds have no order.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        use OrderingValue::*;
        Some(match (self, other) {
            (Null, Null) => Ordering::Equal,
            (Null, _) => Ordering::Less,
            (_, Null) => Ordering::Greater,
            (Integer(own), Integer(other)) | (Timestamp(own), Timestamp(other)) => own.cmp(other),
            (Float(own), Float(other)) if own.is_nan() || other.is_nan() => {
                own.is_nan().cmp(&other.is_nan())
            }
            (Float(own), Float(other)) => own.total_cmp(other),
            (Decimal(own), Decimal(other)) => own.cmp(other),
            (Bytes(own), Bytes(other)) => own.cmp(other),
            _ => return None,
        })
    }

    /// Returns about how many bytes the value takes in memory.
    pub fn size(&self) -> usize {
        let held = match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Decimal(_) => 2 * size_of::<BigDecimal>(),
            _ => 0,
        };
        size_of::<Self>() + held
    }
}
