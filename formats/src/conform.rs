//! Converts columns to the types that a table declares. Struct fields match by name, also inside
//! lists and maps.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray,
    StructArray, make_array, new_null_array,
};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Fields, Schema, TimeUnit, TimestampNanosecondType,
};
use arrow::error::ArrowError;
use redeal_common::{Error, Result};
use uuid::Uuid;

use crate::cast::{self, OnFailure};
use crate::columns::{key_and_value, position_of, sql_name, widens};
use crate::nested::{hide, visible};
use crate::time::{SECOND, write_local_time};
use crate::{Type, Zone};

/// The rules by which a column takes the type that its table declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// Converts from a file to its table. Values never change, and fields that the table lacks are
    /// left out.
    Read,
    /// Does the same in a table whose numbers may have been promoted to floats or to text.
    Promote,
    /// Does as `Read` in a table whose files may hold a text as the 16 bytes of a UUID.
    ById,
    /// Converts from a query to a table, as `INSERT` does. A value that does not fit is an error.
    Store,
}

impl Conversion {
    /// Checks that the types allow the conversion. Single values may still fail.
    pub fn check(self, from: &DataType, to: &DataType, column: &str) -> Result<()> {
        use DataType::*;
        match (from, to) {
            (Null, _) => return Ok(()),
            (Struct(from), Struct(to)) => {
                for (at, to) in self.match_fields(from, to, column)?.into_iter().zip(to) {
                    if let Some(at) = at {
                        let name = format!("{column}.{}", to.name());
                        self.check(from[at].data_type(), to.data_type(), &name)?;
                    }
                }
                return Ok(());
            }
            (List(from) | LargeList(from) | FixedSizeList(from, _), List(to)) => {
                return self.check(from.data_type(), to.data_type(), column);
            }
            (Map(from, _), Map(to, _))
                if let Some((from, to)) = key_and_value(from).zip(key_and_value(to)) =>
            {
                self.check(from.0.data_type(), to.0.data_type(), column)?;
                return self.check(from.1.data_type(), to.1.data_type(), column);
            }
            _ if widens(from, to) || self.allows(from, to) => return Ok(()),
            _ => {}
        }
        let from = sql_name(from);
        let to = sql_name(to);
        Err(match self {
            Self::Read | Self::Promote | Self::ById => Error::data(format!(
                "column `{column}` is {from} in the file, but {to} in its table"
            )),
            Self::Store => Error::invalid(format!(
                "type mismatch: column `{column}` is {to}, but the query gives {from}"
            ))
            .with_hint(
                "convert the value in the query; without a column list, columns match by position",
            ),
        })
    }

    fn allows(self, from: &DataType, to: &DataType) -> bool {
        use DataType::*;
        let instant = |data_type: &DataType| matches!(data_type, Date32 | Date64 | Timestamp(..));
        match self {
            Self::Read => {
                matches!((from, to), (Binary, Utf8) | (Timestamp(..), Timestamp(..)))
                    || (from.is_integer() && to.is_integer())
            }
            Self::ById => {
                Self::Read.allows(from, to) || matches!((from, to), (FixedSizeBinary(16), Utf8))
            }
            Self::Promote => {
                Self::Read.allows(from, to)
                    || (from.is_integer() && to.is_floating())
                    || (from.is_numeric() && *to == Utf8)
            }
            Self::Store => {
                let related =
                    (from.is_numeric() && to.is_numeric()) || (instant(from) && instant(to));
                let text = from.is_string() || to.is_string();
                (related || text)
                    && !from.is_nested()
                    && !to.is_nested()
                    && can_cast_types(from, to)
            }
        }
    }

    /// Returns, for each field of `to`, the position of the field of `from` that fills it.
    fn match_fields(self, from: &Fields, to: &Fields, column: &str) -> Result<Vec<Option<usize>>> {
        let by_name: Vec<_> = to
            .iter()
            .map(|field| position_of(from, field.name()))
            .collect();
        let unused = (0..from.len()).find(|at| !by_name.contains(&Some(*at)));
        match unused {
            Some(_)
                if self == Self::Store
                    && from.len() == to.len()
                    && by_name.iter().all(Option::is_none) =>
            {
                Ok((0..to.len()).map(Some).collect())
            }
            Some(at) if self == Self::Store => Err(Error::invalid(format!(
                "type mismatch: column `{column}` has no field `{}`",
                from[at].name()
            ))),
            _ => Ok(by_name),
        }
    }

    /// Converts a column whose type has passed [`Self::check`].
    pub fn apply(self, array: &ArrayRef, to: &Field) -> Result<ArrayRef> {
        let converted = self.convert(array, to.data_type(), to.name())?;
        if !to.is_nullable() && converted.null_count() > 0 {
            return Err(Error::data(format!(
                "column `{}` is NOT NULL, but got a NULL",
                to.name()
            )));
        }
        Ok(converted)
    }

    fn convert(self, array: &ArrayRef, to: &DataType, column: &str) -> Result<ArrayRef> {
        let failed = |error| conversion_failure(column, to, error);
        let strictly = |array: &dyn Array, to: &DataType| {
            let options = CastOptions {
                safe: false,
                ..CastOptions::default()
            };
            cast_with_options(array, to, &options).map_err(failed)
        };
        match (array.data_type(), to) {
            // Arithmetic can give a decimal more digits than its type declares.
            (from, DataType::Decimal128(digits, _)) if from == to && self == Self::Store => {
                let values = array.as_primitive::<Decimal128Type>();
                let most = 10_i128.pow((*digits).into()) - 1;
                let fits = |value: &i128| value.wrapping_add(most) as u128 <= 2 * most as u128;
                if !values.values().iter().all(fits) {
                    values.validate_decimal_precision(*digits).map_err(failed)?;
                }
                Ok(Arc::clone(array))
            }
            (from, _) if from == to && !(to.is_nested() && self == Self::Store) => {
                Ok(Arc::clone(array))
            }
            (DataType::Null, _) => Ok(new_null_array(to, array.len())),
            (DataType::Struct(from), DataType::Struct(fields)) => {
                let source = array.as_struct();
                let child = |(at, field): (Option<usize>, &Arc<Field>)| match at {
                    Some(at) => {
                        let child = hide(source.column(at), source.nulls()).map_err(failed)?;
                        self.convert(
                            &child,
                            field.data_type(),
                            &format!("{column}.{}", field.name()),
                        )
                    }
                    None => Ok(new_null_array(field.data_type(), source.len())),
                };
                let children = self
                    .match_fields(from, fields, column)?
                    .into_iter()
                    .zip(fields)
                    .map(child);
                let converted = StructArray::try_new(
                    fields.clone(),
                    children.collect::<Result<_>>()?,
                    source.nulls().cloned(),
                );
                Ok(Arc::new(converted.map_err(failed)?))
            }
            (DataType::LargeList(item) | DataType::FixedSizeList(item, _), DataType::List(_)) => {
                self.convert(
                    &strictly(array, &DataType::List(Arc::clone(item)))?,
                    to,
                    column,
                )
            }
            (DataType::List(_), DataType::List(item)) => {
                let source = array.as_list::<i32>();
                let (offsets, values) =
                    visible(source.offsets(), source.nulls(), source.values()).map_err(failed)?;
                let values = self.convert(&values, item.data_type(), column)?;
                Ok(Arc::new(
                    ListArray::try_new(Arc::clone(item), offsets, values, source.nulls().cloned())
                        .map_err(failed)?,
                ))
            }
            (DataType::Map(..), DataType::Map(entries, _))
                if let DataType::Struct(pair) = entries.data_type() =>
            {
                let source = array.as_map();
                let (offsets, keys) =
                    visible(source.offsets(), source.nulls(), source.keys()).map_err(failed)?;
                let (_, values) =
                    visible(source.offsets(), source.nulls(), source.values()).map_err(failed)?;
                if keys.logical_null_count() > 0 {
                    return Err(Error::data(format!(
                        "column `{column}` has a map with a NULL key"
                    )));
                }
                let parts = [keys, values].into_iter().zip(pair);
                let parts =
                    parts.map(|(part, field)| self.convert(&part, field.data_type(), column));
                let pairs = StructArray::try_new(pair.clone(), parts.collect::<Result<_>>()?, None)
                    .map_err(failed)?;
                let map = MapArray::try_new(
                    Arc::clone(entries),
                    offsets,
                    pairs,
                    source.nulls().cloned(),
                    false,
                );
                Ok(Arc::new(map.map_err(failed)?))
            }
            // A client may be told of a type that no table has, and only Arrow converts to those.
            _ if self == Self::Store && !matches!(Type::from_arrow(to), Type::Foreign(_)) => {
                store(array, to, column)
            }
            (DataType::FixedSizeBinary(16), DataType::Utf8) if self == Self::ById => {
                let spell = |bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string());
                let texts = array.as_fixed_size_binary().iter().map(spell);
                Ok(Arc::new(texts.collect::<StringArray>()))
            }
            (from, DataType::Utf8) if self == Self::Promote && from.is_numeric() => {
                store(array, to, column)
            }
            (DataType::Timestamp(unit, zone), DataType::Timestamp(to_unit, to_zone)) => {
                if *unit == TimeUnit::Nanosecond && to_unit != unit {
                    refuse_nanoseconds(array, column)?;
                }
                if self != Self::Store && zone.is_none() && to_zone.is_some() {
                    // The table says that these are instants, so they count from the epoch in UTC.
                    let in_utc = DataType::Timestamp(*to_unit, Some("UTC".into()));
                    return strictly(&strictly(array, &in_utc)?, to);
                }
                strictly(array, to)
            }
            _ => strictly(array, to),
        }
    }
}

/// Casts flat values for a column. A timestamp's Arrow type names the session's zone.
fn store(array: &ArrayRef, to: &DataType, column: &str) -> Result<ArrayRef> {
    let zone = match (array.data_type(), to) {
        (_, DataType::Timestamp(_, Some(zone))) | (DataType::Timestamp(_, Some(zone)), _) => {
            &Zone::new(zone)?
        }
        _ => Zone::utc(),
    };
    match (array.data_type(), to) {
        (DataType::Timestamp(TimeUnit::Nanosecond, _), DataType::Timestamp(..)) => {
            refuse_nanoseconds(array, column)?
        }
        (DataType::Timestamp(TimeUnit::Nanosecond, _), DataType::Utf8) => {
            return Ok(write_nanoseconds(array, zone));
        }
        _ => {}
    }
    let from_type = Type::from_arrow(array.data_type());
    let to_type = Type::from_arrow(to);
    // Unlike in a `CAST`, NaN must not become a NULL decimal, so every new NULL is a failure.
    let stored = cast::cast(array, &from_type, &to_type, zone, OnFailure::Null);
    let stored = stored.map_err(|error| cannot_hold(column, to, error))?;
    if stored.null_count() > array.logical_null_count() {
        let given = array.logical_nulls();
        let is_lost = |row: &usize| {
            stored.is_null(*row) && given.as_ref().is_none_or(|nulls| nulls.is_valid(*row))
        };
        if let Some(row) = (0..stored.len()).find(is_lost) {
            return Err(cannot_hold(
                column,
                to,
                cast::failure(array, row, &from_type, &to_type, zone),
            ));
        }
    }
    if stored.data_type() == to {
        return Ok(stored);
    }
    // The column spells its zone in another way than `Zone` does.
    let relabelled = stored.to_data().into_builder().data_type(to.clone());
    Ok(make_array(relabelled.build().map_err(Error::internal)?))
}

fn cannot_hold(column: &str, to: &DataType, cause: impl Display) -> Error {
    Error::data(format!(
        "column `{column}` ({}) cannot hold a value: {cause}",
        sql_name(to)
    ))
}

fn conversion_failure(column: &str, to: &DataType, error: ArrowError) -> Error {
    let cause = match error {
        ArrowError::CastError(cause) | ArrowError::InvalidArgumentError(cause) => cause,
        other => other.to_string(),
    };
    cannot_hold(column, to, cause)
}

/// Writes timestamps as a cast to STRING does, but with their nanoseconds.
fn write_nanoseconds(array: &ArrayRef, zone: &Zone) -> ArrayRef {
    const PER_SECOND: i64 = 1_000_000_000;
    let write = |nanos: i64| {
        let mut text = String::new();
        write_local_time(
            zone.to_local(nanos.div_euclid(PER_SECOND) * SECOND),
            &mut text,
        );
        text + format!(".{:09}", nanos.rem_euclid(PER_SECOND)).trim_end_matches(['0', '.'])
    };
    let nanos = array.as_primitive::<TimestampNanosecondType>();
    Arc::new(
        nanos
            .iter()
            .map(|nanos| nanos.map(write))
            .collect::<StringArray>(),
    )
}

/// Says whether storing keeps unequal values unequal, so that duplicates are the same before and
/// after.
pub fn keeps_values_apart(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Struct(from), Struct(to)) => from.iter().all(|field| {
            position_of(to, field.name())
                .is_some_and(|at| keeps_values_apart(field.data_type(), to[at].data_type()))
        }),
        (List(from), List(to)) | (Map(from, _), Map(to, _)) => {
            keeps_values_apart(from.data_type(), to.data_type())
        }
        // A conversion between timestamps fails on a value that it would change.
        (Timestamp(_, from), Timestamp(_, to)) => from.is_some() == to.is_some(),
        _ => widens(from, to) || (from.is_integer() && to.is_integer()),
    }
}

fn refuse_nanoseconds(array: &ArrayRef, column: &str) -> Result<()> {
    let times = array.as_primitive::<TimestampNanosecondType>();
    match times.iter().flatten().find(|nanos| nanos % 1000 != 0) {
        None => Ok(()),
        Some(nanos) => Err(Error::data(format!(
            "column `{column}` holds microseconds, and would lose the nanoseconds of {}",
            chrono::DateTime::from_timestamp_nanos(nanos).naive_utc()
        ))
        .with_hint(format!(
            "to drop them, write CAST(`{column}` AS TIMESTAMP), or SET redeal.dropNanoseconds=true"
        ))),
    }
}

/// Gives a result's columns, and the fields inside them, the names and the types that its client
/// was told.
pub fn with_names(batch: &RecordBatch, names: &Schema) -> Result<RecordBatch> {
    let column = |(column, field): (&ArrayRef, &FieldRef)| {
        if column.data_type() == field.data_type() {
            Ok(Arc::clone(column))
        } else {
            Conversion::Store.apply(column, field)
        }
    };
    let columns = batch
        .columns()
        .iter()
        .zip(names.fields())
        .map(column)
        .collect::<Result<Vec<_>>>()?;
    let fields = names
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_nullable(true));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(
        Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        columns,
        &options,
    )
    .map_err(Error::internal)
}
