//! Times as text: Spark's patterns, and wall-clock times in a zone.

use arrow::array::timezone::Tz;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone};
use redeal_common::{Error, Result};

/// A pattern such as `dd.MM.yyyy HH:mm`.
#[derive(Clone, Debug)]
pub struct TimePattern {
    items: Vec<Item<'static>>,
    has_full_year: bool,
}

/// A time as it was written, with its offset if it had one.
#[derive(Clone, Copy, Debug)]
pub struct Written(pub NaiveDateTime, pub Option<FixedOffset>);

impl Written {
    /// In microseconds since 1970. A time without an offset is one in `zone`. As in Spark, the earlier of two equal
    /// times counts, and one that the clocks skipped moves on by the gap.
    pub fn instant(self, zone: &Tz) -> i64 {
        let Self(time, offset) = self;
        let known = offset.or_else(|| zone.offset_from_local_datetime(&time).earliest().map(|offset| offset.fix()));
        let day_before = || time.checked_sub_signed(TimeDelta::days(1)).unwrap_or(time);
        let offset = known.unwrap_or_else(|| zone.offset_from_utc_datetime(&day_before()).fix());
        time.and_utc().timestamp_micros() - i64::from(offset.local_minus_utc()) * 1_000_000
    }
}

impl TimePattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let (mut format, mut chars, mut quoted) = (String::new(), pattern.chars().peekable(), false);
        while let Some(c) = chars.next() {
            match c {
                '\'' if chars.next_if_eq(&'\'').is_some() => format.push('\''),
                '\'' => quoted = !quoted,
                '%' => format.push_str("%%"),
                _ if quoted || !(c.is_ascii_alphabetic() || "[]".contains(c)) => format.push(c),
                _ => {
                    let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&c)).count();
                    format.push_str(specifier(c, count).ok_or_else(|| {
                        let letters = c.to_string().repeat(count);
                        Error::invalid(format!("`{letters}` in the time pattern '{pattern}' is not supported"))
                    })?);
                }
            }
        }
        let items = StrftimeItems::new(&format).parse_to_owned().map_err(Error::invalid)?;
        Ok(Self { items, has_full_year: format.contains("%Y") })
    }

    pub fn format(&self, time: &DateTime<Tz>) -> String {
        time.format_with_items(self.items.iter()).to_string()
    }

    /// Whatever the pattern leaves out is as on the first of January 1970 at midnight.
    pub fn parse(&self, text: &str) -> Option<Written> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).ok()?;
        // The library would take `24` for the year 24.
        if self.has_full_year && parsed.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}")))
        {
            return None;
        }
        // Setting a field fails, and changes nothing, if it has another value.
        let _ = if parsed.year_mod_100().is_some() { parsed.set_year_div_100(20) } else { parsed.set_year(1970) };
        if parsed.ordinal().is_none() {
            let _ = (parsed.set_month(1), parsed.set_day(1));
        }
        let _ = (parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0), parsed.set_second(0));
        let time = parsed.to_naive_date().ok()?.and_time(parsed.to_naive_time().ok()?);
        (parsed.second() < Some(60)).then(|| Written(time, parsed.to_fixed_offset().ok()))
    }
}

fn specifier(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y', 2) => "%y",
        ('y', 1 | 4) => "%Y",
        ('M' | 'L', 1) => "%-m",
        ('M' | 'L', 2) => "%m",
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', 4) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('Q' | 'q', 1) => "%q",
        ('a', 1) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('Z', 1..=3) | ('x', 2) => "%z",
        ('x', 3) => "%:z",
        _ => return None,
    })
}
