//! Functions of timestamps, in the zone that their type carries.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use chrono::{DateTime, Datelike, Timelike};
use datafusion::common::{Result, exec_datafusion_err};
use redeal_table::TimePattern;

use super::own::Compiled;
use crate::errors::to_datafusion;

const SECONDS_A_DAY: f64 = 86_400.0;

fn zone(column: &ArrayRef) -> Result<(Tz, Option<Arc<str>>)> {
    let name = column.as_primitive::<TimestampMicrosecondType>().timezone();
    Ok((name.unwrap_or("UTC").parse()?, name.map(Arc::from)))
}

fn times(column: &ArrayRef) -> Result<Vec<Option<DateTime<Tz>>>> {
    let zone = zone(column)?.0;
    let time = |micros| {
        DateTime::from_timestamp_micros(micros).ok_or_else(|| exec_datafusion_err!("a timestamp is out of range"))
    };
    let micros = column.as_primitive::<TimestampMicrosecondType>().iter();
    micros.map(|micros| micros.map(|micros| Ok(time(micros)?.with_timezone(&zone))).transpose()).collect()
}

fn compile(pattern: &str) -> Result<TimePattern> {
    TimePattern::new(pattern).map_err(to_datafusion)
}

pub(super) fn format(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let mut compiled = Compiled::new();
    let rows =
        times(&columns[0])?.into_iter().zip(columns[1].as_string::<i32>()).map(|(time, pattern)| time.zip(pattern));
    let texts =
        rows.map(|row| row.map(|(time, pattern)| Ok(compiled.get(pattern, compile)?.format(&time))).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

pub(super) fn parse(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let ((zone, name), mut compiled) = (zone(&columns[2])?, Compiled::new());
    let rows = columns[0]
        .as_string::<i32>()
        .iter()
        .zip(columns[1].as_string::<i32>())
        .map(|(text, pattern)| text.zip(pattern));
    let times = rows.map(|row| {
        let Some((text, pattern)) = row else { return Ok(None) };
        let time = compiled.get(pattern, compile)?.parse(text);
        time.map(|time| Some(time.instant(&zone)))
            .ok_or_else(|| exec_datafusion_err!("'{text}' is not a time of the form '{pattern}'"))
    });
    Ok(Arc::new(times.collect::<Result<TimestampMicrosecondArray>>()?.with_timezone_opt(name)))
}

pub(super) fn from_micros(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let times = columns[0].as_primitive::<Int64Type>().reinterpret_cast::<TimestampMicrosecondType>();
    Ok(Arc::new(times.with_timezone_opt(zone(&columns[1])?.1)))
}

/// Whole between the same day of two months, or their last days. Otherwise a month counts 31 days.
pub(super) fn months_between(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let between = |later: DateTime<Tz>, earlier: DateTime<Tz>| {
        let months = f64::from((later.year() - earlier.year()) * 12 + later.month() as i32 - earlier.month() as i32);
        let is_last_day = |time: &DateTime<Tz>| time.day() == u32::from(time.num_days_in_month());
        if later.day() == earlier.day() || (is_last_day(&later) && is_last_day(&earlier)) {
            return months;
        }
        let seconds =
            |time: DateTime<Tz>| f64::from(time.day()) * SECONDS_A_DAY + f64::from(time.num_seconds_from_midnight());
        ((months + (seconds(later) - seconds(earlier)) / (31.0 * SECONDS_A_DAY)) * 1e8).round() / 1e8
    };
    let pairs = times(&columns[0])?.into_iter().zip(times(&columns[1])?);
    Ok(Arc::new(pairs.map(|(later, earlier)| Some(between(later?, earlier?))).collect::<Float64Array>()))
}
