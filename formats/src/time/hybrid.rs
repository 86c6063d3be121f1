//! Dates and times as Java's older classes count them, and so as Hive and Spark 2 stored them.
//!
//! Their hybrid calendar is Julian up to 1582-10-04, and Gregorian from the next day, 1582-10-15.
//! Their zones have no history before 1900. To *rebase* a value is to find the number that shows
//! the same date and time of day in redeal's calendar.

use arrow::array::{Array, AsArray, make_array};
use arrow::compute::min;
use arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};

use super::calendar::{CivilDate, date_of, local_time, time_of_day};
use super::{DAY, Zone};

/// 1582-10-15, from which the two calendars agree.
pub(crate) const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1900-01-01 00:00:00 UTC, from which the older classes know a zone's changes.
pub(crate) const START_OF_ZONE_HISTORY: i64 = -25_567 * DAY;
/// The days from the first of March of the Julian year 0 to 1970.
const DAYS_BEFORE_1970: i64 = 719_470;
const DAYS_IN_4_YEARS: i64 = 1461;

/// Says whether values, or any nested in them, are so early that the two calendars may differ.
pub fn holds_old_time(values: &dyn Array) -> bool {
    match values.data_type() {
        DataType::Date32 => {
            min(values.as_primitive::<Date32Type>()).is_some_and(|day| day < FIRST_GREGORIAN_DAY)
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let first = min(values.as_primitive::<TimestampMicrosecondType>());
            first.is_some_and(|micros| micros < START_OF_ZONE_HISTORY)
        }
        _ => {
            let data = values.to_data();
            let mut parts = data.child_data().iter().cloned().map(make_array);
            parts.any(|part| holds_old_time(&part))
        }
    }
}

/// Rebases a date. A leap day that only the Julian calendar has becomes the first of March.
/// Returns `None` if the result is out of range.
pub(crate) fn rebase_date(days: i32) -> Option<i32> {
    if days >= FIRST_GREGORIAN_DAY {
        return Some(days);
    }
    let days = i64::from(days) + DAYS_BEFORE_1970;
    let year = (4 * days + 3).div_euclid(DAYS_IN_4_YEARS);
    let since_march = days - (year * DAYS_IN_4_YEARS).div_euclid(4);
    // From March on, the months are equally long in both calendars.
    let first_of_march = CivilDate {
        year: year as i32,
        month: 3,
        day: 1,
    };
    first_of_march.to_days()?.checked_add(since_march as i32)
}

/// Rebases a local time. Returns `None` if the result is out of range.
pub(crate) fn rebase_local_time(local: i64) -> Option<i64> {
    local_time(rebase_date(date_of(local))?, time_of_day(local))
}

/// Rebases an instant that was written in a zone. Returns `None` if the result is out of range.
pub(crate) fn rebase_instant(instant: i64, zone: &Zone) -> Option<i64> {
    let offset = offset_in_old_java(zone, instant);
    let local = rebase_local_time(instant.checked_add(offset)?)?;
    instant_showing(local, zone, offset)
}

/// Returns a zone's offset as `java.util.TimeZone` gives it. Before 1900 that is the standard
/// offset of recent years, and not the local mean time that the clocks then showed.
pub(crate) fn offset_in_old_java(zone: &Zone, instant: i64) -> i64 {
    const JANUARY_2025: i64 = 20_103 * DAY;
    const JULY_2025: i64 = 20_284 * DAY;
    if instant >= START_OF_ZONE_HISTORY {
        return zone.offset_at(instant);
    }
    zone.offset_at(JANUARY_2025).min(zone.offset_at(JULY_2025))
}

/// Returns the instant at which a zone's clocks show a local time. If they show it twice, the one
/// with this offset counts.
pub(crate) fn instant_showing(local: i64, zone: &Zone, offset: i64) -> Option<i64> {
    let instant = local.checked_sub(offset)?;
    if zone.offset_at(instant) == offset {
        return Some(instant);
    }
    zone.checked_to_instant(local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_julian_day_back_to_the_year_minus_500_keeps_its_name() {
        let mut date = CivilDate {
            year: 1582,
            month: 10,
            day: 4,
        };
        let mut days = FIRST_GREGORIAN_DAY - 1;
        while date.year > -500 {
            let first_of_month = CivilDate { day: 1, ..date }.to_days().unwrap();
            assert_eq!(
                rebase_date(days),
                Some(first_of_month + date.day - 1),
                "{date:?}"
            );
            days -= 1;
            date.day -= 1;
            if date.day == 0 {
                date.year -= i32::from(date.month == 1);
                date.month = (date.month + 10) % 12 + 1;
                date.day = match date.month {
                    2 => 28 + i32::from(date.year % 4 == 0),
                    _ => date.days_in_month(),
                };
            }
        }
    }

    #[test]
    fn the_ends_of_the_range_do_not_overflow() {
        assert!(rebase_date(i32::MIN).is_some_and(|days| days > i32::MIN));
        let west = Zone::new("-08:00").unwrap();
        assert_eq!(rebase_instant(i64::MIN, &west), None);
    }
}
