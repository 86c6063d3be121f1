//! Turns the values that a Parquet, ORC or Avro reader decodes into the values that their writer meant.
//!
//! A footer can change what a number means: a day may count in the Julian calendar, and a BIGINT
//! may be a timestamp. Each format reads its footer into one [`Leaf`] for every flat column or
//! field, in the order of the schema. A [`Restoring`] then applies those to each batch.

mod hybrid;
mod times;

use std::slice::Iter;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use redeal_common::{Error, Result};

use crate::bounds::Bound;
use crate::columns::{key_and_value, map_leaves, position_of, timestamp_type};
use crate::map_keys::check_distinct_keys;
use crate::time::hybrid::{FIRST_GREGORIAN_DAY, START_OF_ZONE_HISTORY};
pub(crate) use hybrid::Hybrid;
pub(crate) use times::{Calendar, ORC_EPOCH, WriterZone};

/// How a file stores one flat column or field.
#[derive(Clone, Debug)]
pub(crate) enum Leaf {
    /// The decoded values are the true ones.
    Plain,
    /// Dates in the hybrid calendar.
    HybridDate,
    /// Instants in milliseconds or microseconds, in the hybrid calendar.
    HybridInstant(WriterZone),
    /// Timestamps in nanoseconds.
    Nanoseconds,
    /// The 12 bytes of Parquet's INT96. The zone is set if the calendar is the hybrid one.
    Int96(Option<WriterZone>),
    /// ORC's instants, as a decimal number of seconds.
    OrcInstant(Calendar),
    /// ORC's wall-clock times, as the decimal number of seconds that they would be in UTC.
    OrcLocalTime {
        calendar: Calendar,
        /// Whether the writer took its offsets from `java.util.TimeZone`.
        is_from_java: bool,
        /// Whether Spark has marked the column as a TIMESTAMP_NTZ.
        is_ntz: bool,
    },
    /// ORC's CHAR, which may be padded with spaces.
    Char,
    /// Integers that Spark has marked as the values of this type.
    Counted(DataType),
    /// A part of a type that redeal lacks, by that type's name. It is read only as a declared type.
    Lacking(String),
    /// Values that cannot be read. The text completes "column `x` …".
    Unreadable(&'static str),
}

impl Leaf {
    /// Returns the leaf of a column whose type Spark has named in the footer, if that name changes
    /// what the stored values mean.
    pub fn of_spark_type(name: &str, stored: &DataType) -> Option<Self> {
        let is_interval_of = |units: &[&str]| {
            let fields = name.strip_prefix("interval ").unwrap_or_default();
            units.iter().any(|unit| fields.starts_with(unit))
        };
        let data_type = match stored {
            DataType::Int32 if is_interval_of(&["year", "month"]) => {
                DataType::Interval(IntervalUnit::YearMonth)
            }
            DataType::Int64 if is_interval_of(&["day", "hour", "minute", "second"]) => {
                DataType::Duration(TimeUnit::Microsecond)
            }
            DataType::Int64 if name == "timestamp_ntz" => timestamp_type(None),
            _ => return None,
        };
        Some(Self::Counted(data_type))
    }

    /// Returns the type that a column has if nobody declares one.
    fn data_type(&self, stored: &DataType, keeps_nanoseconds: bool) -> DataType {
        let unit = if keeps_nanoseconds {
            TimeUnit::Nanosecond
        } else {
            TimeUnit::Microsecond
        };
        match self {
            Self::OrcLocalTime { is_ntz: true, .. } => DataType::Timestamp(unit, None),
            Self::Int96(_) | Self::OrcInstant(_) | Self::OrcLocalTime { .. } => {
                DataType::Timestamp(unit, Some("UTC".into()))
            }
            Self::Counted(data_type) => data_type.clone(),
            _ => stored.clone(),
        }
    }

    /// Says whether stored values that are all at least `min` are the true values, so that their
    /// statistics hold. An instant is given in microseconds.
    pub fn keeps_bounds(&self, min: &Bound) -> bool {
        match self {
            Self::Plain | Self::Nanoseconds => true,
            Self::HybridDate => *min >= Bound::Integer(FIRST_GREGORIAN_DAY.into()),
            Self::HybridInstant(_) => *min >= Bound::Integer(START_OF_ZONE_HISTORY.into()),
            _ => false,
        }
    }

    /// Fails if the leaf cannot be read as a part of this column.
    pub fn check_readable(&self, column: &str, is_declared: bool) -> Result<()> {
        match self {
            Self::Unreadable(cause) => Err(Error::data(format!("column `{column}` {cause}"))
                .with_hint("leave the column out, since the file's other columns can be read")),
            Self::Lacking(name) if !is_declared => Err(Error::data(format!(
                "column `{column}` holds the type {name}, which redeal does not have"
            ))
            .with_hint(
                "leave the column out, or declare it to read the values as they are stored",
            )),
            _ => Ok(()),
        }
    }
}

/// Returns a decoded column with the types that it has if nobody declares any.
pub(crate) fn as_meant(column: &Field, leaves: &[Leaf], keeps_nanoseconds: bool) -> Field {
    let mut leaves = leaves.iter();
    map_leaves(column, &mut |stored| {
        let leaf = leaves.next().unwrap_or(&Leaf::Plain);
        leaf.data_type(stored, keeps_nanoseconds)
    })
}

/// Returns a column with the integers that Spark stored in place of the types that they stand for.
pub(crate) fn as_counted(column: &Field, leaves: &[Leaf]) -> Field {
    let mut leaves = leaves.iter();
    map_leaves(column, &mut |data_type| match leaves.next() {
        Some(Leaf::Counted(DataType::Interval(_))) => DataType::Int32,
        Some(Leaf::Counted(_)) => DataType::Int64,
        _ => data_type.clone(),
    })
}

/// Restores the values of one column in one batch.
pub(crate) struct Restoring<'a> {
    /// The column's name, for messages.
    pub column: &'a str,
    /// The leaves of the column that are yet to come.
    pub leaves: Iter<'a, Leaf>,
    /// The zone that the batch's ORC stripe names.
    pub stripe_zone: &'a WriterZone,
    pub drops_nanoseconds: bool,
    /// Whether a table gives the column its type.
    pub is_declared: bool,
}

impl Restoring<'_> {
    /// Returns the true values, with the field names of `named`. `wanted` is the table's type, or
    /// `None` for a field that the table lacks, which is left as it is stored.
    pub fn restore(
        &mut self,
        values: &ArrayRef,
        named: &DataType,
        wanted: Option<&DataType>,
    ) -> Result<ArrayRef> {
        match named {
            DataType::Struct(fields) => {
                let wanted_for = |field: &FieldRef| match wanted {
                    Some(DataType::Struct(wanted)) => {
                        position_of(wanted, field.name()).map(|at| wanted[at].data_type())
                    }
                    _ => None,
                };
                let wanted: Vec<_> = fields.iter().map(wanted_for).collect();
                let restored = self.restore_fields(values.as_struct(), fields, &wanted)?;
                Ok(Arc::new(restored))
            }
            DataType::List(item) => {
                let wanted = match wanted {
                    Some(DataType::List(wanted)) => Some(wanted.data_type()),
                    _ => None,
                };
                let list = values.as_list::<i32>();
                let items = self.restore(list.values(), item.data_type(), wanted)?;
                let item = field_for(item, &items);
                let list =
                    ListArray::try_new(item, list.offsets().clone(), items, list.nulls().cloned());
                Ok(Arc::new(list.map_err(Error::data)?))
            }
            DataType::Map(entries, sorted) if let DataType::Struct(pair) = entries.data_type() => {
                let (key, value) = match wanted {
                    Some(DataType::Map(wanted, _)) => key_and_value(wanted).unzip(),
                    _ => (None, None),
                };
                let wanted = [key, value].map(|part| part.map(Field::data_type));
                let map = values.as_map();
                let pairs = self.restore_fields(map.entries(), pair, &wanted)?;
                let entries = field_for(entries, &pairs);
                let offsets = map.offsets().clone();
                let map = MapArray::try_new(entries, offsets, pairs, map.nulls().cloned(), *sorted);
                let map = map.map_err(Error::data)?;
                if self.drops_nanoseconds && map.key_type().is_temporal() {
                    check_distinct_keys(&map)
                        .map_err(|error| Error::data(error).at(self.column))?;
                }
                Ok(Arc::new(map))
            }
            _ => match self.leaves.next().zip(wanted) {
                Some((leaf, wanted)) => self.restore_leaf(values, leaf, wanted),
                None => Ok(Arc::clone(values)),
            },
        }
    }

    fn restore_fields(
        &mut self,
        values: &StructArray,
        named: &Fields,
        wanted: &[Option<&DataType>],
    ) -> Result<StructArray> {
        let mut fields = Vec::new();
        let mut children = Vec::new();
        for ((child, field), wanted) in values.columns().iter().zip(named).zip(wanted) {
            let child = self.restore(child, field.data_type(), *wanted)?;
            fields.push(field_for(field, &child));
            children.push(child);
        }
        let nulls = values.nulls().cloned();
        StructArray::try_new_with_length(fields.into(), children, nulls, values.len())
            .map_err(Error::data)
    }

    fn restore_leaf(&self, values: &ArrayRef, leaf: &Leaf, wanted: &DataType) -> Result<ArrayRef> {
        match leaf {
            Leaf::HybridDate => self.hybrid_dates(values),
            Leaf::HybridInstant(zone) => self.hybrid_instants(values, zone, wanted),
            Leaf::Nanoseconds => self.nanoseconds(values, wanted),
            Leaf::Int96(hybrid) => self.int96(values, hybrid.as_ref(), wanted),
            Leaf::OrcInstant(calendar) => self.orc_instants(values, *calendar, wanted),
            Leaf::OrcLocalTime {
                calendar,
                is_from_java,
                ..
            } => self.orc_local_times(values, *calendar, *is_from_java, wanted),
            // The padding belongs to the file's type, so it goes where a table has its own.
            Leaf::Char if self.is_declared => {
                let padded = values.as_string::<i32>().iter();
                let trimmed = padded.map(|text| text.map(|text| text.trim_end_matches(' ')));
                Ok(Arc::new(trimmed.collect::<StringArray>()))
            }
            Leaf::Counted(data_type) if !wanted.is_numeric() => {
                cast(values, data_type).map_err(Error::data)
            }
            Leaf::Plain
            | Leaf::Char
            | Leaf::Counted(_)
            | Leaf::Lacking(_)
            | Leaf::Unreadable(_) => Ok(Arc::clone(values)),
        }
    }
}

fn field_for(named: &Field, values: &dyn Array) -> FieldRef {
    Arc::new(named.clone().with_data_type(values.data_type().clone()))
}
