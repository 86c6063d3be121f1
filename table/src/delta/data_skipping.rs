//! The statistics in a Delta log, as bounds that hold whichever engine wrote them.

use std::collections::HashMap;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Date32Type};
use chrono::{Datelike, NaiveDate, Utc};
use redeal_formats::columns::position_of;
use redeal_formats::{Bound, Bounds, Column, Condition, Reading, physical_name};
use serde_json::value::RawValue;

/// Some writers pass decimals through a double, and a FLOAT's digits may be read as a DOUBLE after
/// its column widened.
const DECIMAL_ERROR: f64 = 1e-12;
const FLOAT_ERROR: f64 = 1e-6;
/// A timestamp may be off by this many microseconds, since writers cut it to milliseconds.
const TIMESTAMP_ERROR: i128 = 1000;
/// Before this year, writers disagree on calendars and zones.
const FIRST_YEAR: i32 = 1900;

type Object<'a> = HashMap<String, &'a RawValue>;

/// Which end of a column's range a statistic gives.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Least,
    Greatest,
}

/// Returns false only if a file's statistics show that none of its `rows` meets the condition.
pub(super) fn may_meet(
    stats: &str,
    condition: &Condition,
    reading: &Reading,
    rows: Option<u64>,
) -> bool {
    match serde_json::from_str::<Object>(stats) {
        Ok(stats) => condition.may_hold(&|column| bounds(&stats, column, reading, rows)),
        Err(_) => true,
    }
}

/// Returns the range that a file's statistics give each column.
pub(super) fn ranges(
    stats: &str,
    columns: &[Column],
    reading: &Reading,
) -> Vec<Option<(Bound, Bound)>> {
    let stats: Object = serde_json::from_str(stats).unwrap_or_default();
    let range_of = |column| bounds(&stats, column, reading, None)?.range;
    columns.iter().map(range_of).collect()
}

fn bounds(stats: &Object, column: &Column, reading: &Reading, rows: Option<u64>) -> Option<Bounds> {
    let mut parent = &DataType::Struct(reading.fields.clone());
    let mut names = Vec::new();
    for name in &column.path {
        let DataType::Struct(fields) = parent else {
            return None;
        };
        let field = &fields[position_of(fields, name)?];
        names.push(physical_name(field, reading.columns));
        parent = field.data_type();
    }
    let member = |object: &str| {
        let mut json = stats.get(object)?.get().to_owned();
        for name in &names {
            let members: Object = serde_json::from_str(&json).ok()?;
            json = members.get(*name)?.get().to_owned();
        }
        Some(json)
    };
    let bound = |object, side| widened(&member(object)?, &column.data_type, side);
    let nulls = member("nullCount")
        .filter(|_| names.len() == 1 && !parent.is_nested())
        .and_then(|count| count.parse().ok());
    let range = bound("minValues", Side::Least).zip(bound("maxValues", Side::Greatest));
    Some(Bounds::new(range, nulls, rows))
}

/// Reads a statistic, and moves it outward by as much as any writer may have been off.
fn widened(json: &str, data_type: &DataType, side: Side) -> Option<Bound> {
    let sign: i8 = match side {
        Side::Least => -1,
        Side::Greatest => 1,
    };
    let text = || serde_json::from_str::<String>(json).ok();
    let number = |error: f64| {
        json.parse::<f64>()
            .ok()
            .map(|number| number + number.abs() * error * f64::from(sign))
    };
    Some(match data_type {
        DataType::Boolean => Bound::Integer(json.parse::<bool>().ok()?.into()),
        _ if data_type.is_signed_integer() => Bound::Integer(json.parse().ok()?),
        DataType::Float32 | DataType::Float64 => {
            Bound::Float(number(FLOAT_ERROR)? + f64::from(f32::MIN_POSITIVE) * f64::from(sign))
        }
        DataType::Decimal128(_, scale) => {
            let unscaled = (number(DECIMAL_ERROR)? * 10_f64.powi((*scale).into())) as i128;
            Bound::Integer(unscaled.saturating_add(sign.into()))
        }
        DataType::Date32 => {
            let date = text()?
                .parse::<NaiveDate>()
                .ok()
                .filter(|date| date.year() >= FIRST_YEAR)?;
            Bound::Integer(Date32Type::from_naive_date(date).into())
        }
        DataType::Timestamp(..) => {
            let time = string_to_datetime(&Utc, &text()?)
                .ok()
                .filter(|time| time.year() >= FIRST_YEAR)?;
            Bound::Integer(i128::from(time.timestamp_micros()) + TIMESTAMP_ERROR * i128::from(sign))
        }
        DataType::Utf8 if side == Side::Least => Bound::Text(text()?),
        // A greatest string may have been cut, with or without a mark at its end, so every string
        // that starts like it must be below the bound.
        DataType::Utf8 => {
            let mut prefix = text()?
                .trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX])
                .to_owned();
            let next = char::from_u32(u32::from(prefix.pop()?) + 1)?;
            Bound::Text(format!("{prefix}{next}"))
        }
        _ => return None,
    })
}
