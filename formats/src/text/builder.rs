//! Builds a column of any type from values that come as text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use arrow::error::ArrowError;
use base64::Engine;
use redeal_common::{Error, Result};

use super::values::{Number, Spelling, boolean, is_special_float};
use crate::Zone;
use crate::columns::{key_and_value, sql_name};
use crate::map_keys::check_distinct_keys;

/// The most of a value that an error shows.
const SHOWN_CHARS: usize = 60;

pub(super) struct Builder {
    data_type: DataType,
    pub values: Values,
}

pub(super) enum Values {
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Boolean(BooleanBuilder),
    /// Whole numbers, with the greatest value of the column's type.
    Integer(Int64Builder, i64),
    Float(Float32Builder),
    Double(Float64Builder),
    /// Decimals, with the least unscaled number that is too large, and the scale.
    Decimal(Decimal128Builder, u128, i8),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder, Option<Zone>),
    List(Runs, Box<Builder>),
    Map(Runs, Box<Builder>, Box<Builder>),
    Struct(NullBufferBuilder, Members),
}

/// How many items each list or map has.
pub(super) struct Runs {
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl Runs {
    pub fn push(&mut self, length: Option<usize>) {
        self.lengths.push(length.unwrap_or(0));
        self.nulls.append(length.is_some());
    }
}

/// The fields of a struct, or the columns of a row.
pub(super) struct Members {
    pub builders: Vec<Builder>,
    by_lower_case: HashMap<String, usize>,
}

impl Members {
    pub fn new(fields: &Fields) -> Result<Self> {
        Ok(Self {
            builders: fields
                .iter()
                .map(|field| Builder::new(field.data_type()))
                .collect::<Result<_>>()?,
            by_lower_case: fields
                .iter()
                .map(|field| field.name().to_lowercase())
                .zip(0..)
                .collect(),
        })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_lower_case
            .get(name)
            .or_else(|| self.by_lower_case.get(&name.to_lowercase()))
            .copied()
    }

    pub fn finish(&mut self) -> Result<Vec<ArrayRef>, ArrowError> {
        self.builders.iter_mut().map(Builder::finish).collect()
    }
}

impl Builder {
    pub fn new(data_type: &DataType) -> Result<Self> {
        let inner = |data_type| Self::new(data_type).map(Box::new);
        let runs = || Runs {
            lengths: Vec::new(),
            nulls: NullBufferBuilder::new(0),
        };
        let values = match data_type {
            DataType::Utf8 => Values::Text(StringBuilder::new()),
            DataType::Binary => Values::Binary(BinaryBuilder::new()),
            DataType::Boolean => Values::Boolean(BooleanBuilder::new()),
            _ if let Some(bytes) = data_type
                .primitive_width()
                .filter(|_| data_type.is_signed_integer()) =>
            {
                Values::Integer(Int64Builder::new(), i64::MAX >> (64 - 8 * bytes))
            }
            DataType::Float32 => Values::Float(Float32Builder::new()),
            DataType::Float64 => Values::Double(Float64Builder::new()),
            DataType::Decimal128(digits, scale) => {
                let builder = Decimal128Builder::new().with_data_type(data_type.clone());
                Values::Decimal(builder, 10_u128.pow((*digits).into()), *scale)
            }
            DataType::Date32 => Values::Date(Date32Builder::new()),
            DataType::Timestamp(TimeUnit::Microsecond, zone) => Values::Timestamp(
                TimestampMicrosecondBuilder::new().with_timezone_opt(zone.clone()),
                zone.as_deref().map(Zone::new).transpose()?,
            ),
            DataType::List(item) => Values::List(runs(), inner(item.data_type())?),
            DataType::Map(entries, _) if let Some((key, value)) = key_and_value(entries) => {
                Values::Map(runs(), inner(key.data_type())?, inner(value.data_type())?)
            }
            DataType::Struct(fields) => {
                Values::Struct(NullBufferBuilder::new(0), Members::new(fields)?)
            }
            other => {
                return Err(Error::invalid(format!(
                    "the type {} cannot be read from text",
                    sql_name(other)
                )));
            }
        };
        Ok(Self {
            data_type: data_type.clone(),
            values,
        })
    }

    /// Says whether a function that adds a value to a builder of this type would succeed.
    pub fn would_take<E>(&self, add: impl FnOnce(&mut Self) -> Result<(), E>) -> bool {
        Self::new(&self.data_type).is_ok_and(|mut trial| add(&mut trial).is_ok())
    }

    pub fn null(&mut self) {
        match &mut self.values {
            Values::Text(values) => values.append_null(),
            Values::Binary(values) => values.append_null(),
            Values::Boolean(values) => values.append_null(),
            Values::Integer(values, _) => values.append_null(),
            Values::Float(values) => values.append_null(),
            Values::Double(values) => values.append_null(),
            Values::Decimal(values, ..) => values.append_null(),
            Values::Date(values) => values.append_null(),
            Values::Timestamp(values, _) => values.append_null(),
            Values::List(runs, _) | Values::Map(runs, ..) => runs.push(None),
            Values::Struct(nulls, members) => {
                nulls.append_null();
                for member in &mut members.builders {
                    member.null();
                }
            }
        }
    }

    /// Adds a flat value, or says why it does not fit. A type that was `inferred` takes only what
    /// would have led to it.
    pub fn text(&mut self, text: &str, spelling: &Spelling, inferred: bool) -> Result<(), String> {
        let trimmed = text.trim_ascii();
        match &mut self.values {
            Values::Text(values) => values.append_value(text),
            Values::Binary(values) if text.is_empty() => values.append_value([]),
            _ if trimmed.is_empty() => self.null(),
            Values::Integer(..) if spelling.engine.is_some() && trimmed != text => {
                return Err(self.misfit(&format!("'{text}'")));
            }
            values => {
                return push(values, trimmed, spelling, inferred)
                    .ok_or_else(|| self.misfit(&format!("'{text}'")));
            }
        }
        Ok(())
    }

    pub fn misfit(&self, value: &str) -> String {
        let cut = value
            .char_indices()
            .nth(SHOWN_CHARS)
            .map(|(at, _)| format!("{}…", &value[..at]));
        format!(
            "{} is not a value of type {}",
            cut.as_deref().unwrap_or(value),
            sql_name(&self.data_type)
        )
    }

    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        let offsets = |runs: &mut Runs| OffsetBuffer::from_lengths(runs.lengths.drain(..));
        Ok(match (&mut self.values, &self.data_type) {
            (Values::Text(values), _) => Arc::new(values.finish()),
            (Values::Binary(values), _) => Arc::new(values.finish()),
            (Values::Boolean(values), _) => Arc::new(values.finish()),
            (Values::Integer(values, _), data_type) => cast(&values.finish(), data_type)?,
            (Values::Float(values), _) => Arc::new(values.finish()),
            (Values::Double(values), _) => Arc::new(values.finish()),
            (Values::Decimal(values, ..), _) => Arc::new(values.finish()),
            (Values::Date(values), _) => Arc::new(values.finish()),
            (Values::Timestamp(values, _), _) => Arc::new(values.finish()),
            (Values::List(runs, items), DataType::List(item)) => Arc::new(ListArray::try_new(
                FieldRef::clone(item),
                offsets(runs),
                items.finish()?,
                runs.nulls.finish(),
            )?),
            (Values::Map(runs, keys, values), DataType::Map(entries, _))
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                let pairs = StructArray::try_new(
                    pair.clone(),
                    vec![keys.finish()?, values.finish()?],
                    None,
                )?;
                let maps = MapArray::try_new(
                    FieldRef::clone(entries),
                    offsets(runs),
                    pairs,
                    runs.nulls.finish(),
                    false,
                )?;
                // The readers have compared the keys as text.
                if *maps.key_type() != DataType::Utf8 {
                    check_distinct_keys(&maps)?;
                }
                Arc::new(maps)
            }
            (Values::Struct(nulls, members), DataType::Struct(fields)) => Arc::new(
                StructArray::try_new(fields.clone(), members.finish()?, nulls.finish())?,
            ),
            _ => {
                return Err(ArrowError::SchemaError(
                    "a column was built for another type".into(),
                ));
            }
        })
    }
}

/// Parses a flat value and appends it. Returns `None` if the text is no value of the type.
fn push(values: &mut Values, text: &str, spelling: &Spelling, inferred: bool) -> Option<()> {
    let exact = |value_of: &dyn Fn(&Number) -> Option<i128>| {
        let plain = spelling.plain_number(text)?;
        value_of(&Number::parse(&plain).filter(|number| !(inferred && number.is_code()))?)
    };
    let float = || {
        let plain = spelling.plain_number(text)?;
        let fits = |number: Number| !inferred || (!number.is_code() && number.fits_double());
        (Number::parse(&plain).is_some_and(fits) || is_special_float(text)).then_some(plain)
    };
    match values {
        Values::Binary(values) => {
            values.append_value(base64::prelude::BASE64_STANDARD.decode(text).ok()?)
        }
        Values::Boolean(values) => values.append_value(boolean(text)?),
        Values::Integer(values, most) => {
            let value = i64::try_from(exact(&|number| spelling.integer(number))?).ok()?;
            if !(-*most - 1..=*most).contains(&value) {
                return None;
            }
            values.append_value(value);
        }
        Values::Float(values) => {
            let value: f32 = float()?.parse().ok()?;
            if !value.is_finite() && !is_special_float(text) {
                return None;
            }
            values.append_value(value);
        }
        Values::Double(values) => {
            let value: f64 = float()?.parse().ok()?;
            if !value.is_finite() && !is_special_float(text) {
                return None;
            }
            values.append_value(value);
        }
        Values::Decimal(values, limit, scale) => {
            let value = exact(&|number| spelling.decimal(number, *scale));
            values.append_value(value.filter(|value| value.unsigned_abs() < *limit)?)
        }
        Values::Date(values) => values.append_value(spelling.date(text)?),
        Values::Timestamp(values, Some(zone)) => {
            values.append_value(spelling.timestamp(text)?.instant(zone)?)
        }
        Values::Timestamp(values, None) => {
            let time = spelling.timestamp(text).filter(|time| !time.has_zone())?;
            values.append_value(time.local);
        }
        _ => return None,
    }
    Some(())
}
