//! Numbers and times as people and programs write them. Nothing here rounds, cuts or guesses, unless
//! another engine's reading of malformed records is asked for.

use std::borrow::Cow;

use arrow::array::timezone::Tz;

use crate::file::{Engine, Nanoseconds, Options};
use crate::time::calendar::{CivilDate, date_of};
use crate::time::{Pattern, WrittenTime};

/// Any number with this many digits survives being a double.
const DOUBLE_DIGITS: usize = 15;

/// How one file writes its values.
#[derive(Clone, Debug, Default)]
pub(super) struct Spelling {
    pub decimal_comma: bool,
    /// Whether a point may group thousands, so that `1.234` has two readings.
    pub point_is_doubtful: bool,
    thousands: Option<char>,
    date: Option<Pattern>,
    timestamp: Option<Pattern>,
    drops_nanoseconds: bool,
    /// The engine whose rules say which values fit a type, in place of redeal's own.
    pub engine: Option<Engine>,
}

impl Spelling {
    pub fn new(options: &Options) -> Self {
        Self {
            decimal_comma: options.decimal == Some(b','),
            point_is_doubtful: false,
            thousands: options.thousands,
            date: options.date_format.clone(),
            timestamp: options.timestamp_format.clone(),
            drops_nanoseconds: options.nanoseconds == Nanoseconds::Drop,
            engine: options.salvages_as,
        }
    }

    /// Returns the spelling of JSON's own numbers, which no option changes.
    pub fn plain(&self) -> Self {
        Self {
            engine: self.engine,
            ..Self::default()
        }
    }

    pub fn integer(&self, number: &Number) -> Option<i128> {
        match self.engine {
            None => number.scaled(0),
            Some(_) if number.exponent.is_some() => None,
            Some(Engine::Spark) => number.scaled(0).filter(|_| number.fraction.is_none()),
            Some(Engine::Hive) => number.cut(0).map(|(value, _)| value),
        }
    }

    /// Returns a decimal's unscaled value.
    pub fn decimal(&self, number: &Number, scale: i8) -> Option<i128> {
        match self.engine {
            None => number.scaled(scale),
            Some(_) => number.rounded(scale),
        }
    }

    /// Returns the text with a decimal point and without separators, if those are where a number
    /// has them.
    pub fn plain_number<'a>(&self, text: &'a str) -> Option<Cow<'a, str>> {
        if !self.decimal_comma && self.thousands.is_none() {
            return Some(text.into());
        }
        let mark = if self.decimal_comma { ',' } else { '.' };
        let (whole, fraction) = text.split_at(text.find(mark).unwrap_or(text.len()));
        let groups: Vec<_> = whole.split(|c| Some(c) == self.thousands).collect();
        let first = groups[0].trim_start_matches(['-', '+']).len();
        let grouped = groups.len() == 1
            || ((1..=3).contains(&first) && groups[1..].iter().all(|group| group.len() == 3));
        let plain = groups.concat();
        (grouped && !plain.contains('.'))
            .then(|| (plain + &fraction.replacen(',', ".", usize::from(self.decimal_comma))).into())
    }

    /// Reads a date as days since 1970.
    pub fn date(&self, text: &str) -> Option<i32> {
        match &self.date {
            Some(pattern) => pattern.parse(text).map(|time| date_of(time.local)),
            None if self.engine == Some(Engine::Spark) => iso_date(text.split([' ', 'T']).next()?),
            None => iso_date(text),
        }
    }

    /// Reads a timestamp, or a date as its midnight. Returns `None` for a time with nanoseconds,
    /// unless those are dropped.
    pub fn timestamp(&self, text: &str) -> Option<WrittenTime> {
        let written = match &self.timestamp {
            Some(pattern) => pattern.parse(text),
            None => iso_timestamp(text),
        };
        let has_no_time = self.date.is_some() || !text.contains([' ', 'T']);
        written
            .or_else(|| WrittenTime::midnight(self.date(text).filter(|_| has_no_time)?))
            .filter(|time| self.drops_nanoseconds || !time.has_nanoseconds)
    }
}

fn iso_date(text: &str) -> Option<i32> {
    let mut parts = text.split('-');
    let mut part = |lengths: std::ops::RangeInclusive<usize>| {
        parts
            .next()
            .filter(|part| lengths.contains(&part.len()) && all_digits(part))?
            .parse()
            .ok()
    };
    let date = CivilDate {
        year: part(4..=4)?,
        month: part(1..=2)?,
        day: part(1..=2)?,
    };
    date.to_days().filter(|_| parts.next().is_none())
}

/// Reads `yyyy-MM-dd HH:mm[:ss[.fraction]][zone]`. Unlike `CAST`, it takes no doubtful zone such as
/// `IST` or `BST`.
fn iso_timestamp(text: &str) -> Option<WrittenTime> {
    let (date, rest) = text.split_at_checked(10)?;
    let rest = rest.strip_prefix([' ', 'T', 't'])?;
    let is_of_clock = |byte: &u8| matches!(byte, b'0'..=b':' | b'.');
    let (clock, zone) = rest.split_at(rest.bytes().take_while(is_of_clock).count());
    let has_seconds = match clock.as_bytes() {
        [_, _, b':', _, _] => false,
        [_, _, b':', _, _, b':', _, b'0'..=b'9'] | [_, _, b':', _, _, b':', _, _, b'.', _, ..] => {
            true
        }
        _ => return None,
    };
    let zone = if zone == "z" { "Z" } else { zone.trim_start() };
    if iso_date(date).is_none() || !(zone.is_empty() || zone == "Z" || zone.parse::<Tz>().is_ok()) {
        return None;
    }
    let seconds = if has_seconds { "" } else { ":00" };
    WrittenTime::parse(text)
        .or_else(|| WrittenTime::parse(&format!("{date} {clock}{seconds}{zone}")))
}

fn all_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .into_iter()
        .find(|(word, _)| text.eq_ignore_ascii_case(word))
        .map(|(_, value)| value)
}

pub(super) fn is_special_float(text: &str) -> bool {
    [
        "NaN",
        "Infinity",
        "-Infinity",
        "inf",
        "-inf",
        "Inf",
        "-Inf",
        "nan",
    ]
    .contains(&text)
}

pub(super) struct Number<'a> {
    text: &'a str,
    pub whole: &'a str,
    pub fraction: Option<&'a str>,
    pub exponent: Option<i32>,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix(['-', '+']).unwrap_or(text));
        let (fraction, rest) = rest
            .strip_prefix('.')
            .map(digits)
            .map_or((None, rest), |(part, rest)| (Some(part), rest));
        let exponent = match rest.strip_prefix(['e', 'E']) {
            Some(exponent) => Some(exponent.parse::<i16>().ok()?.into()),
            None if rest.is_empty() => None,
            None => return None,
        };
        (whole.len() + fraction.map_or(0, str::len) > 0).then_some(Self {
            text,
            whole,
            fraction,
            exponent,
        })
    }

    /// Says whether the text is like a postcode or a phone number, which would lose something as a
    /// number.
    pub fn is_code(&self) -> bool {
        self.text.starts_with('+') || (self.whole.len() > 1 && self.whole.starts_with('0'))
    }

    fn digits(&self) -> impl Iterator<Item = u8> + '_ {
        self.whole
            .bytes()
            .chain(self.fraction.unwrap_or_default().bytes())
    }

    /// Says whether the nearest double, written with as many digits, is this number again.
    pub fn fits_double(&self) -> bool {
        if self.exponent.is_none() && self.text.len() <= DOUBLE_DIGITS {
            return true;
        }
        let digits: String = self.digits().map(char::from).collect();
        let digits = digits.trim_matches('0');
        let value = self.text.parse::<f64>().unwrap_or(f64::NAN).abs();
        let gives = |written: String| written.replace('.', "").split('e').next() == Some(digits);
        digits.is_empty()
            || gives(format!("{value:e}"))
            || gives(format!("{value:.*e}", digits.len().min(800) - 1))
    }

    /// Returns the number times ten to the power of `scale`, if that is whole and not too large.
    pub fn scaled(&self, scale: i8) -> Option<i128> {
        let (value, rest) = self.cut(scale)?;
        (rest == Rest::Nothing).then_some(value)
    }

    /// Returns the same number rounded, with a half away from zero.
    fn rounded(&self, scale: i8) -> Option<i128> {
        match self.cut(scale)? {
            (value, Rest::HalfOrMore) if self.text.starts_with('-') => value.checked_sub(1),
            (value, Rest::HalfOrMore) => value.checked_add(1),
            (value, _) => Some(value),
        }
    }

    /// Returns the whole part of the same number, and what is left over.
    fn cut(&self, scale: i8) -> Option<(i128, Rest)> {
        let kept =
            self.whole.len() as i64 + i64::from(self.exponent.unwrap_or(0)) + i64::from(scale);
        let mut value = 0_i128;
        let mut rest = Rest::Nothing;
        let mut seen = 0;
        for digit in self.digits() {
            if seen < kept {
                value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
            } else if seen == kept && digit >= b'5' {
                rest = Rest::HalfOrMore;
            } else if digit != b'0' && rest == Rest::Nothing {
                rest = Rest::LessThanHalf;
            }
            seen += 1;
        }
        if value != 0 && kept > seen {
            value = value.checked_mul(10_i128.checked_pow(u32::try_from(kept - seen).ok()?)?)?;
        }
        let sign = if self.text.starts_with('-') { -1 } else { 1 };
        Some((sign * value, rest))
    }
}

#[derive(PartialEq, Eq)]
enum Rest {
    Nothing,
    LessThanHalf,
    HalfOrMore,
}
