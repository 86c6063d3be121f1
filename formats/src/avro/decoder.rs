//! Decodes Avro records straight into Arrow arrays.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, BooleanBuilder, Decimal128Builder, Float32Builder,
    Float64Builder, Int32Builder, Int64Builder, ListArray, MapArray, NullBufferBuilder,
    NullBuilder, StringBuilder, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields};
use arrow::error::ArrowError;
use redeal_common::{Error, Result};

use super::binary::{Encoded, as_text, damaged};
use super::resolution::{FieldStep, Step};
use super::schema::{Flat, Schema};
use crate::map_keys::check_distinct_keys;

/// The values of one column or field that have been decoded for a batch.
enum Values {
    Null(NullBuilder),
    Boolean(BooleanBuilder),
    Int(Int32Builder),
    Long(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Binary(BinaryBuilder),
    Text(StringBuilder),
    Struct(Records),
    /// The items of arrays, or the entries of maps as records of a key and a value.
    Repeated {
        items: Box<Values>,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
}

/// The records that have been decoded for a batch, or for a field of it.
pub(super) struct Records {
    fields: Vec<Values>,
    nulls: NullBufferBuilder,
}

impl Records {
    pub fn new(fields: &Fields) -> Self {
        let values = |field: &FieldRef| Values::new(field.data_type());
        Self {
            fields: fields.iter().map(values).collect(),
            nulls: NullBufferBuilder::new(0),
        }
    }

    pub fn len(&self) -> usize {
        self.nulls.len()
    }

    /// Decodes one record, which a file with the schema `writer` holds.
    pub fn read(&mut self, steps: &[FieldStep], writer: &Schema, from: &mut Encoded) -> Result<()> {
        for step in steps {
            match step {
                FieldStep::Skip(id) => from.skip(writer, *id, 0)?,
                FieldStep::Read {
                    name,
                    position,
                    default,
                    step,
                } => {
                    let values = &mut self.fields[*position];
                    let read = match default {
                        Some(encoded) => values.read(step, writer, &mut Encoded(encoded)),
                        None => values.read(step, writer, from),
                    };
                    read.map_err(|error| error.at(format!("`{name}`")))?;
                }
            }
        }
        self.nulls.append_non_null();
        Ok(())
    }

    /// Adds a record of which one field has just been read, and all others are NULL.
    fn complete(&mut self, read: usize) {
        for (at, field) in self.fields.iter_mut().enumerate() {
            if at != read {
                field.add_null();
            }
        }
        self.nulls.append_non_null();
    }

    pub fn finish(mut self, fields: &Fields) -> Result<StructArray, ArrowError> {
        let length = self.len();
        let finish = |(values, field): (Values, &FieldRef)| values.finish(field.data_type());
        let children = self.fields.into_iter().zip(fields).map(finish);
        let children = children.collect::<Result<_, _>>()?;
        StructArray::try_new_with_length(fields.clone(), children, self.nulls.finish(), length)
    }
}

impl Values {
    /// The builders start empty, since a schema may have thousands of fields.
    fn new(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Boolean => Self::Boolean(BooleanBuilder::with_capacity(0)),
            Int32 | Date32 => Self::Int(Int32Builder::with_capacity(0)),
            Int64 | Timestamp(..) => Self::Long(Int64Builder::with_capacity(0)),
            Float32 => Self::Float(Float32Builder::with_capacity(0)),
            Float64 => Self::Double(Float64Builder::with_capacity(0)),
            Decimal128(..) => Self::Decimal(Decimal128Builder::with_capacity(0)),
            Binary => Self::Binary(BinaryBuilder::with_capacity(0, 0)),
            Utf8 => Self::Text(StringBuilder::with_capacity(0, 0)),
            Struct(fields) => Self::Struct(Records::new(fields)),
            List(items) | Map(items, _) => Self::Repeated {
                items: Box::new(Self::new(items.data_type())),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            },
            _ => Self::Null(NullBuilder::new()),
        }
    }

    fn add_null(&mut self) {
        match self {
            Self::Null(values) => values.append_null(),
            Self::Boolean(values) => values.append_null(),
            Self::Int(values) => values.append_null(),
            Self::Long(values) => values.append_null(),
            Self::Float(values) => values.append_null(),
            Self::Double(values) => values.append_null(),
            Self::Decimal(values) => values.append_null(),
            Self::Binary(values) => values.append_null(),
            Self::Text(values) => values.append_null(),
            Self::Struct(records) => {
                for field in &mut records.fields {
                    field.add_null();
                }
                records.nulls.append_null();
            }
            Self::Repeated { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
        }
    }

    fn read(&mut self, step: &Step, writer: &Schema, from: &mut Encoded) -> Result<()> {
        match (step, self) {
            (Step::Flat(flat), values) => values.read_flat(*flat, from),
            (Step::Branches(branches), values) => {
                let step = from.choice(branches)?.as_ref().map_err(Error::clone)?;
                values.read(step, writer, from)
            }
            (Step::Enum(symbols), Self::Text(values)) => {
                values.append_value(from.choice(symbols)?.as_ref().map_err(Error::clone)?);
                Ok(())
            }
            (Step::Record(steps), Self::Struct(records)) => records.read(steps, writer, from),
            (Step::Member(at, step), Self::Struct(records)) => {
                records.fields[*at].read(step, writer, from)?;
                records.complete(*at);
                Ok(())
            }
            (Step::Array(step), values) => {
                values.read_repeated(from, |items, from| items.read(step, writer, from))
            }
            (Step::Map(step), values) => {
                values.read_repeated(from, |entries, from| entries.read_entry(step, writer, from))
            }
            _ => Err(misplanned()),
        }
    }

    fn read_repeated(
        &mut self,
        from: &mut Encoded,
        read_item: impl Fn(&mut Self, &mut Encoded) -> Result<()>,
    ) -> Result<()> {
        let Self::Repeated {
            items,
            lengths,
            nulls,
        } = self
        else {
            return Err(misplanned());
        };
        let mut length = 0;
        from.each_item(|from| {
            length += 1;
            read_item(items, from)
        })?;
        lengths.push(length);
        nulls.append_non_null();
        Ok(())
    }

    fn read_entry(&mut self, step: &Step, writer: &Schema, from: &mut Encoded) -> Result<()> {
        let Self::Struct(entries) = self else {
            return Err(misplanned());
        };
        entries.fields[0].read_flat(Flat::String, from)?;
        entries.fields[1].read(step, writer, from)?;
        entries.nulls.append_non_null();
        Ok(())
    }

    fn read_flat(&mut self, flat: Flat, from: &mut Encoded) -> Result<()> {
        match (flat, self) {
            (Flat::Null, values) => values.add_null(),
            (Flat::Boolean, Self::Boolean(values)) => match from.array()? {
                [byte @ (0 | 1)] => values.append_value(byte == 1),
                _ => return Err(damaged("a boolean is neither 0 nor 1")),
            },
            (Flat::Int, Self::Int(values)) => values.append_value(from.int()?),
            (Flat::Int | Flat::Long, Self::Long(values)) => values.append_value(from.long()?),
            (Flat::Int | Flat::Long, Self::Float(values)) => {
                values.append_value(from.long()? as f32);
            }
            (Flat::Int | Flat::Long, Self::Double(values)) => {
                values.append_value(from.long()? as f64);
            }
            (Flat::Float, Self::Float(values)) => {
                values.append_value(f32::from_le_bytes(from.array()?));
            }
            (Flat::Float, Self::Double(values)) => {
                values.append_value(f32::from_le_bytes(from.array()?).into());
            }
            (Flat::Double, Self::Double(values)) => {
                values.append_value(f64::from_le_bytes(from.array()?));
            }
            (Flat::Bytes | Flat::String, values) => values.add_bytes(from.bytes()?)?,
            (Flat::Fixed(size), values) => values.add_bytes(from.take(size)?)?,
            _ => return Err(misplanned()),
        }
        Ok(())
    }

    fn add_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Binary(values) => values.append_value(bytes),
            Self::Text(values) => values.append_value(as_text(bytes)?),
            Self::Decimal(values) => values.append_value(unscaled(bytes)?),
            _ => return Err(misplanned()),
        }
        Ok(())
    }

    fn finish(self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        Ok(match (self, data_type) {
            (Self::Null(mut values), _) => ArrayBuilder::finish(&mut values),
            (Self::Boolean(mut values), _) => Arc::new(values.finish()),
            (Self::Int(mut values), _) => cast(&values.finish(), data_type)?,
            (Self::Long(mut values), _) => cast(&values.finish(), data_type)?,
            (Self::Float(mut values), _) => Arc::new(values.finish()),
            (Self::Double(mut values), _) => Arc::new(values.finish()),
            (Self::Binary(mut values), _) => Arc::new(values.finish()),
            (Self::Text(mut values), _) => Arc::new(values.finish()),
            (Self::Decimal(mut values), DataType::Decimal128(precision, _)) => {
                let decimals = values.finish().with_data_type(data_type.clone());
                decimals.validate_decimal_precision(*precision)?;
                Arc::new(decimals)
            }
            (Self::Struct(records), DataType::Struct(fields)) => Arc::new(records.finish(fields)?),
            (
                Self::Repeated {
                    items,
                    lengths,
                    mut nulls,
                },
                DataType::List(item) | DataType::Map(item, _),
            ) => {
                let items = items.finish(item.data_type())?;
                if i32::try_from(items.len()).is_err() {
                    return Err(ArrowError::OffsetOverflowError(items.len()));
                }
                let offsets = OffsetBuffer::from_lengths(lengths);
                let item = Arc::clone(item);
                if matches!(data_type, DataType::List(_)) {
                    Arc::new(ListArray::try_new(item, offsets, items, nulls.finish())?)
                } else {
                    let entries = StructArray::from(items.to_data());
                    let maps = MapArray::try_new(item, offsets, entries, nulls.finish(), false)?;
                    check_distinct_keys(&maps)?;
                    Arc::new(maps)
                }
            }
            _ => return Err(ArrowError::SchemaError(misplanned().message)),
        })
    }
}

fn misplanned() -> Error {
    Error::internal("an Avro value does not fit its column")
}

/// Reads a decimal's digits, which are a signed number with its highest byte first.
fn unscaled(bytes: &[u8]) -> Result<i128> {
    let first = bytes.first();
    let first = first.ok_or_else(|| damaged("a decimal has no bytes"))?;
    let add_byte = |high: i128, byte: &u8| Some(high.checked_mul(256)? + i128::from(*byte));
    let number = bytes[1..]
        .iter()
        .try_fold(first.cast_signed().into(), add_byte);
    number.ok_or_else(|| Error::data("a decimal has more than 38 digits"))
}
