//! The dense form of a block's columns, whose values follow the block's Arrow IPC stream.
//!
//! Arrow has no type for numbers of 19 bits, and takes four bytes a row to say where a text ends. A
//! dense column leaves only its NULLs in the stream, under a field name that describes the rest.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, NullArray, PrimitiveArray, StringArray,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowPrimitiveType, UInt8Type, UInt16Type, UInt32Type};

use crate::bits::{pack, packed_size, unpack, width_for};
use crate::packed::{Column, Numbers};
use crate::with_distances;

/// Fewer rows would save less than the filling of their last group of bits costs.
const MIN_ROWS: usize = 256;

/// How the values of a dense column are stored.
#[derive(Clone, Copy)]
pub(crate) enum Dense {
    /// Each number's distance from the least one.
    Numbers { least: i128, width: u8 },
    /// Each text's length, and then so many bytes of all texts.
    Text { width: u8, bytes: usize },
}

impl Dense {
    /// Returns the dense form of a column, if it has one.
    pub fn of(column: &Column) -> Option<Self> {
        if column.array().len() < MIN_ROWS {
            return None;
        }
        match column {
            Column::Numbers(numbers) => {
                let (least, span) = Numbers::span(&[numbers])?;
                Some(Self::Numbers {
                    least,
                    width: width_for(span)?,
                })
            }
            Column::Plain(array) => {
                let text = array.as_string_opt::<i32>()?;
                Some(Self::Text {
                    width: width_for(text.offsets().lengths().max()? as u64)?,
                    bytes: bytes_of(text).len(),
                })
            }
            Column::Text(_) => None,
        }
    }

    /// Reads the field name that [`fmt::Display`] gives.
    pub fn from_name(name: &str) -> Option<Self> {
        let (width, rest) = name.split_once(" bits ")?;
        let width = width.parse().ok().filter(|width| *width <= 32)?;
        Some(match rest.split_once(' ')? {
            ("from", least) => Self::Numbers {
                least: least.parse().ok()?,
                width,
            },
            ("for", bytes) => Self::Text {
                width,
                bytes: bytes.parse::<u32>().ok()? as usize,
            },
            _ => return None,
        })
    }

    /// Returns the bytes that the values of so many rows take.
    pub fn size(self, rows: usize) -> usize {
        match self {
            Self::Numbers { width, .. } => packed_size(rows, width),
            Self::Text { width, bytes } => packed_size(rows, width) + bytes,
        }
    }

    /// Returns the array that stands for a dense column in the stream.
    pub fn stand_in(column: &Column) -> ArrayRef {
        let array = column.array();
        match array.nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => Arc::new(BooleanArray::new(nulls.inner().clone(), None)),
            None => Arc::new(NullArray::new(array.len())),
        }
    }

    /// Appends the values of the column whose form this is.
    pub fn write(self, column: &Column, out: &mut Vec<u8>) {
        let rows = column.array().len();
        match (self, column) {
            (Self::Numbers { least, width }, Column::Numbers(numbers)) => {
                let shift = least.wrapping_sub(numbers.least) as u32;
                with_distances!(numbers.view(), |all| pack(
                    rows,
                    width,
                    out,
                    |start, group| {
                        for (number, distance) in group.iter_mut().zip(&all[start..]) {
                            *number = (u64::from(*distance) as u32).wrapping_sub(shift);
                        }
                    }
                ));
            }
            (Self::Text { width, .. }, Column::Plain(array)) => {
                let text = array.as_string::<i32>();
                let offsets = text.value_offsets();
                pack(rows, width, out, |start, group| {
                    for (length, ends) in group.iter_mut().zip(offsets[start..].windows(2)) {
                        *length = (ends[1] - ends[0]) as u32;
                    }
                });
                out.extend_from_slice(bytes_of(text));
            }
            _ => {}
        }
    }

    /// Makes a column of its stand-in and its [`Self::size`] bytes. Returns `None` if they do not fit.
    pub fn read(self, stand_in: &ArrayRef, values: Buffer) -> Option<Column> {
        let rows = stand_in.len();
        let is_valid = stand_in.as_boolean_opt().map(BooleanArray::values);
        let nulls = is_valid.map(|is_valid: &BooleanBuffer| NullBuffer::new(is_valid.clone()));
        match self {
            Self::Numbers { least, width } => {
                let distances = match width {
                    ..=8 => narrow::<UInt8Type>(&values, rows, width, nulls, |own| own as u8),
                    9..=16 => narrow::<UInt16Type>(&values, rows, width, nulls, |own| own as u16),
                    _ => narrow::<UInt32Type>(&values, rows, width, nulls, |own| own),
                };
                Some(Column::Numbers(Numbers { least, distances }))
            }
            Self::Text { width, bytes } => {
                let mut ends = Vec::with_capacity(rows + 1);
                ends.push(0);
                let mut end = 0;
                unpack(&values, rows, width, &mut ends, |length| {
                    end += u64::from(length);
                    end as i32
                });
                if end != bytes as u64 || end > i32::MAX as u64 {
                    return None;
                }
                let text = values.slice(packed_size(rows, width));
                let text = StringArray::try_new(OffsetBuffer::new(ends.into()), text, nulls);
                Some(Column::Plain(Arc::new(text.ok()?)))
            }
        }
    }
}

impl fmt::Display for Dense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Numbers { least, width } => write!(f, "{width} bits from {least}"),
            Self::Text { width, bytes } => write!(f, "{width} bits for {bytes}"),
        }
    }
}

fn narrow<T: ArrowPrimitiveType>(
    bytes: &[u8],
    rows: usize,
    width: u8,
    nulls: Option<NullBuffer>,
    convert: impl Fn(u32) -> T::Native,
) -> ArrayRef {
    let mut numbers = Vec::new();
    unpack(bytes, rows, width, &mut numbers, convert);
    Arc::new(PrimitiveArray::<T>::new(numbers.into(), nulls))
}

/// Returns the bytes of all values of an array, which may be a slice of a longer one.
fn bytes_of(text: &StringArray) -> &[u8] {
    let offsets = text.value_offsets();
    &text.value_data()[offsets[0] as usize..offsets[text.len()] as usize]
}
