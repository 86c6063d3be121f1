//! Restores dates and timestamps from the forms in which Parquet and ORC files hold them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Int64Type, TimeUnit, TimestampNanosecondType,
};
use redeal_common::{Error, Result};

use super::Restoring;
use crate::Zone;
use crate::time::hybrid::{
    START_OF_ZONE_HISTORY, instant_showing, offset_in_old_java, rebase_date, rebase_instant,
    rebase_local_time,
};
use crate::time::{DAY, SECOND, write_local_time};

/// The number that INT96 has for 1970-01-01.
const JULIAN_DAY_OF_1970: i64 = 2_440_588;
/// ORC counts seconds from the moment at which its writer's clocks showed 2015-01-01 00:00:00.
pub(crate) const ORC_EPOCH: i64 = 16_436 * DAY;
const NANOS_IN_A_SECOND: i128 = 1_000_000_000;

/// The calendar in which a file counts its days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Calendar {
    Gregorian,
    /// Julian before 1582-10-15.
    Hybrid,
}

impl Calendar {
    fn rebase(self, local: i64) -> Option<i64> {
        match self {
            Self::Gregorian => Some(local),
            Self::Hybrid => rebase_local_time(local),
        }
    }
}

/// The zone in which a file was written, if it names one. An unknown zone is an error only for a
/// value that depends on it.
#[derive(Clone, Debug, Default)]
pub(crate) struct WriterZone(Option<Result<Zone>>);

impl WriterZone {
    pub fn named(id: Option<&str>) -> Self {
        let find = |id: &str| {
            Zone::new(id)
                .map_err(|_| Error::data(format!("it was written in the unknown time zone '{id}'")))
        };
        Self(id.filter(|id| !id.is_empty()).map(find))
    }

    fn or<'a>(&'a self, assumed: &'a Zone) -> Result<&'a Zone> {
        match &self.0 {
            Some(Ok(zone)) => Ok(zone),
            Some(Err(unknown)) => Err(unknown.clone()),
            None => Ok(assumed),
        }
    }
}

/// A time in microseconds, and the nanoseconds beyond them.
struct Time {
    micros: i64,
    nanos: i64,
}

impl Restoring<'_> {
    pub(super) fn hybrid_dates(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let rebase = |days| rebase_date(days).ok_or_else(|| self.out_of_range());
        let dates = values.as_primitive::<Date32Type>();
        Ok(Arc::new(dates.try_unary::<_, Date32Type, _>(rebase)?))
    }

    pub(super) fn hybrid_instants(
        &self,
        values: &ArrayRef,
        zone: &WriterZone,
        wanted: &DataType,
    ) -> Result<ArrayRef> {
        let micros_in_unit = match values.data_type() {
            DataType::Timestamp(TimeUnit::Millisecond, _) => 1000,
            _ => 1,
        };
        let session = session_zone(wanted)?;
        let numbers = cast(values, &DataType::Int64).map_err(Error::internal)?;
        let numbers = numbers.as_primitive::<Int64Type>();
        let rebased = numbers.try_unary::<_, Int64Type, Error>(|number| {
            let micros = number.checked_mul(micros_in_unit);
            let micros = micros.ok_or_else(|| self.out_of_range())?;
            // Rebasing moves a time by whole seconds.
            Ok(self.rebased(micros, zone, &session)? / micros_in_unit)
        })?;
        cast(&rebased, values.data_type()).map_err(Error::internal)
    }

    pub(super) fn nanoseconds(&self, values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
        let DataType::Timestamp(_, zone) = values.data_type() else {
            return Err(Error::internal("nanoseconds belong to a timestamp"));
        };
        let numbers = values.as_primitive::<TimestampNanosecondType>();
        self.timestamps(values, wanted, zone.clone(), |row| {
            Ok(Time {
                micros: numbers.value(row).div_euclid(1000),
                nanos: numbers.value(row).rem_euclid(1000),
            })
        })
    }

    /// An INT96 is the nanoseconds since midnight in 8 bytes, and the number of the day in 4.
    pub(super) fn int96(
        &self,
        values: &ArrayRef,
        hybrid: Option<&WriterZone>,
        wanted: &DataType,
    ) -> Result<ArrayRef> {
        let session = session_zone(wanted)?;
        let (stored, _) = values.as_fixed_size_binary().value_data().as_chunks::<12>();
        self.timestamps(values, wanted, Some("UTC".into()), |row| {
            let [since_midnight @ .., a, b, c, d] = stored[row];
            let since_midnight = i64::from_le_bytes(since_midnight);
            let days = i64::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_DAY_OF_1970;
            // Spark's arithmetic wraps around for the latest times, and this undoes that.
            let mut micros = days
                .wrapping_mul(DAY)
                .wrapping_add(since_midnight.div_euclid(1000));
            if let Some(zone) = hybrid {
                micros = self.rebased(micros, zone, &session)?;
            }
            Ok(Time {
                micros,
                nanos: since_midnight.rem_euclid(1000),
            })
        })
    }

    pub(super) fn orc_instants(
        &self,
        values: &ArrayRef,
        calendar: Calendar,
        wanted: &DataType,
    ) -> Result<ArrayRef> {
        let stored = values.as_primitive::<Decimal128Type>();
        self.timestamps(values, wanted, Some("UTC".into()), |row| {
            let time = orc_instant(stored.value(row), 0).and_then(|Time { micros, nanos }| {
                let micros = calendar.rebase(micros)?;
                Some(Time { micros, nanos })
            });
            time.ok_or_else(|| self.out_of_range())
        })
    }

    /// Returns the times that the writer's clocks showed. For a TIMESTAMP, those are the instants
    /// at which the session's clocks show the same.
    pub(super) fn orc_local_times(
        &self,
        values: &ArrayRef,
        calendar: Calendar,
        is_from_java: bool,
        wanted: &DataType,
    ) -> Result<ArrayRef> {
        let session = session_zone(wanted)?;
        // Before Hive 1.2, a file named no zone and was read in the zone of its reader.
        let assumed = if is_from_java { &session } else { Zone::utc() };
        let writer = self.stripe_zone.or(assumed)?;
        let epoch_offset = ORC_EPOCH - writer.to_instant(ORC_EPOCH);
        let restore = |stored: i128| {
            let Time { micros, nanos } = orc_instant(stored, epoch_offset)?;
            let offset = if is_from_java {
                offset_in_old_java(writer, micros)
            } else {
                writer.offset_at(micros)
            };
            let local = calendar.rebase(micros.checked_add(offset)?)?;
            let micros = instant_showing(local, &session, offset)?;
            Some(Time { micros, nanos })
        };
        let stored = values.as_primitive::<Decimal128Type>();
        self.timestamps(values, wanted, zone_of(wanted).cloned(), |row| {
            restore(stored.value(row)).ok_or_else(|| self.out_of_range())
        })
    }

    /// Rebases an instant. As in Spark, a file that names no zone is taken to be from the session's.
    fn rebased(&self, micros: i64, writer: &WriterZone, session: &Zone) -> Result<i64> {
        if micros >= START_OF_ZONE_HISTORY {
            return Ok(micros);
        }
        rebase_instant(micros, writer.or(session)?).ok_or_else(|| self.out_of_range())
    }

    /// Collects the time of each row that is not NULL, in the unit of the wanted type.
    fn timestamps(
        &self,
        values: &ArrayRef,
        wanted: &DataType,
        zone: Option<Arc<str>>,
        time_of: impl Fn(usize) -> Result<Time>,
    ) -> Result<ArrayRef> {
        let unit = unit_of(wanted);
        let nulls = values.nulls();
        let mut numbers = vec![0; values.len()];
        for (row, number) in numbers.iter_mut().enumerate() {
            if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                continue;
            }
            let time = time_of(row)?;
            *number = if unit == TimeUnit::Nanosecond {
                i64::try_from(i128::from(time.micros) * 1000 + i128::from(time.nanos))
                    .map_err(|_| self.beyond_nanoseconds())?
            } else if time.nanos == 0 || self.drops_nanoseconds {
                time.micros
            } else {
                return Err(self.would_lose(&time, zone.as_deref()));
            };
        }
        let numbers = Int64Array::new(numbers.into(), nulls.cloned());
        cast(&numbers, &DataType::Timestamp(unit, zone)).map_err(Error::internal)
    }

    fn out_of_range(&self) -> Error {
        Error::data(format!(
            "column `{}` has a date or a time that is out of range",
            self.column
        ))
    }

    fn beyond_nanoseconds(&self) -> Error {
        Error::data(format!(
            "column `{}` has a time outside 1677 to 2262, which cannot be read with nanoseconds",
            self.column
        ))
        .with_hint("to read microseconds, give OPTIONS (nanoseconds 'drop')")
    }

    fn would_lose(&self, time: &Time, zone: Option<&str>) -> Error {
        let fraction = time.micros.rem_euclid(SECOND);
        let mut seconds = String::new();
        write_local_time(time.micros.saturating_sub(fraction), &mut seconds);
        let in_zone = if zone.is_some() { " UTC" } else { "" };
        Error::data(format!(
            "column `{}` is read in microseconds, and would lose the nanoseconds of \
             {seconds}.{fraction:06}{:03}{in_zone}",
            self.column, time.nanos
        ))
        .with_hint(
            "to drop them, SET redeal.dropNanoseconds=true; \
             to read them from a path, give OPTIONS (nanoseconds true)",
        )
    }
}

fn unit_of(wanted: &DataType) -> TimeUnit {
    match wanted {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => TimeUnit::Nanosecond,
        _ => TimeUnit::Microsecond,
    }
}

fn zone_of(wanted: &DataType) -> Option<&Arc<str>> {
    match wanted {
        DataType::Timestamp(_, zone) => zone.as_ref(),
        _ => None,
    }
}

/// The Arrow type of a TIMESTAMP names the session's zone. A TIMESTAMP_NTZ counts as in UTC.
fn session_zone(wanted: &DataType) -> Result<Zone> {
    Zone::new(zone_of(wanted).map_or("UTC", |name| name))
}

/// Returns the instant of an ORC timestamp, given the nanoseconds that the library decodes for a
/// writer in UTC, and the true writer's offset at the [`ORC_EPOCH`].
///
/// Writers round the seconds of an instant before 1970 up, if it has a millisecond or more beyond
/// them. Which instants those are depends on the offset, so the library's correction is undone and
/// made again.
fn orc_instant(decoded: i128, epoch_offset: i64) -> Option<Time> {
    let mut seconds = i64::try_from(decoded.div_euclid(NANOS_IN_A_SECOND)).ok()?;
    let fraction = (decoded - i128::from(seconds) * NANOS_IN_A_SECOND) as i64;
    let rounding = |seconds: i64| i64::from(seconds < 0 && fraction >= 1_000_000);
    if epoch_offset != 0 {
        seconds += rounding(seconds);
        seconds = seconds.checked_sub(epoch_offset / SECOND)?;
        seconds = seconds.checked_sub(rounding(seconds))?;
    }
    Some(Time {
        micros: seconds.checked_mul(SECOND)?.checked_add(fraction / 1000)?,
        nanos: fraction % 1000,
    })
}
