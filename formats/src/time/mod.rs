//! Dates and timestamps, with the calendar and the zone rules of Java.
//!
//! A date is a number of days since 1970. A time is a number of microseconds since 1970, and is of
//! one of two kinds: an *instant* counts in UTC, and a *local time* counts on a wall clock. A
//! [`Zone`] converts between them.

pub mod calendar;

pub(crate) mod hybrid;
mod pattern;
pub(crate) mod scanner;
pub(crate) mod text;
mod zone;

pub use calendar::{add_interval, add_months, add_months_to_local_time};
pub use hybrid::holds_old_time;
pub use pattern::{MONTH_NAMES, Pattern, WEEKDAY_NAMES};
pub use text::{
    WrittenTime, has_zone, parse_date, parse_timestamp, parse_timestamp_ntz, write_date,
    write_local_time,
};
pub use zone::{Zone, offset_name};

/// The microseconds in a second.
pub const SECOND: i64 = 1_000_000;
/// The microseconds in a minute.
pub const MINUTE: i64 = 60 * SECOND;
/// The microseconds in an hour.
pub const HOUR: i64 = 60 * MINUTE;
/// The microseconds in a day on which the clocks do not change.
pub const DAY: i64 = 24 * HOUR;
