//! The functions by which a table partitions and sorts its rows, as Iceberg specifies them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Fields, Int32Type, Int64Type, TimestampMicrosecondType,
};
use chrono::{Datelike, NaiveDate};
use redeal_common::{Error, Result};
use redeal_formats::columns::{position_of, sql_name};
use redeal_formats::nested::hide;
use serde::{Deserialize, Serialize};

const HOUR_MICROS: i64 = 3_600_000_000;
const DAY_MICROS: i64 = 24 * HOUR_MICROS;

/// A function of one value. It gives NULL for NULL, and it counts time in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transform {
    /// The value itself.
    Identity,
    /// The value's hash, modulo this number.
    Bucket(u32),
    /// The value, cut to this width.
    Truncate(u32),
    /// The years since 1970.
    Year,
    /// The months since 1970.
    Month,
    /// The date.
    Day,
    /// The hours since 1970.
    Hour,
}

/// A transform of a column, or of a field of a struct.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    /// The column's name, followed by the names that lead down to the field.
    pub path: Vec<String>,
    /// What is computed from that value.
    pub transform: Transform,
}

/// One key of the order in which a table's files hold their rows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortTerm {
    /// The value by which rows are sorted.
    pub term: Term,
    /// Whether the greatest value comes first.
    pub descending: bool,
    /// Whether NULL comes before every value.
    pub nulls_first: bool,
}

impl Term {
    /// Returns the term that is just a column.
    pub fn column(name: &str) -> Self {
        Self {
            path: vec![name.into()],
            transform: Transform::Identity,
        }
    }

    /// Returns the position of the term's column among a table's.
    pub fn position_in(&self, columns: &Fields) -> Result<usize> {
        let position = self.path.first().and_then(|own| position_of(columns, own));
        position.ok_or_else(|| self.lacks_source())
    }

    /// Returns the type of the term's values, given that of its column.
    pub fn result_type(&self, column: &DataType) -> Result<DataType> {
        let mut source = column;
        for name in &self.path[1..] {
            let DataType::Struct(fields) = source else {
                return Err(self.lacks_source());
            };
            let at = position_of(fields, name).ok_or_else(|| self.lacks_source())?;
            source = fields[at].data_type();
        }
        self.transform.result_type(source).ok_or_else(|| {
            let source = sql_name(source);
            Error::invalid(format!("{self} cannot partition or sort by {source}"))
        })
    }

    /// Computes the term from the values of its column.
    pub fn apply(&self, column: &ArrayRef) -> Result<ArrayRef> {
        let mut values = Arc::clone(column);
        for name in &self.path[1..] {
            let parent = values.as_struct_opt().ok_or_else(|| self.lacks_source())?;
            let at = position_of(parent.fields(), name).ok_or_else(|| self.lacks_source())?;
            values = hide(parent.column(at), parent.nulls()).map_err(Error::data)?;
        }
        self.transform
            .apply(&values)
            .map_err(|error| error.at(self))
    }

    /// Says whether the term is just a column.
    pub fn is_column(&self) -> bool {
        self.transform == Transform::Identity && self.path.len() == 1
    }

    /// Returns the term as a statement writes it. `quote` spells one name.
    pub fn to_sql(&self, quote: impl Fn(&str) -> String) -> String {
        let source = Vec::from_iter(self.path.iter().map(|name| quote(name))).join(".");
        match self.transform {
            Transform::Identity => source,
            Transform::Bucket(count) => format!("bucket({count}, {source})"),
            Transform::Truncate(width) => format!("truncate({width}, {source})"),
            Transform::Year => format!("years({source})"),
            Transform::Month => format!("months({source})"),
            Transform::Day => format!("days({source})"),
            Transform::Hour => format!("hours({source})"),
        }
    }

    fn lacks_source(&self) -> Error {
        let source = self.path.join(".");
        Error::invalid(format!("`{source}` is not a column of the table"))
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_sql(str::to_owned))
    }
}

impl Transform {
    /// Returns `None` for a type that the transform does not take.
    pub(crate) fn result_type(self, source: &DataType) -> Option<DataType> {
        use DataType::*;
        let can_be_cut = matches!(source, Int32 | Int64 | Decimal128(..) | Utf8 | Binary);
        let has_date = matches!(source, Date32 | Timestamp(..));
        match self {
            Self::Identity => (!source.is_nested()).then(|| source.clone()),
            Self::Bucket(count) => (count > 0 && (can_be_cut || has_date)).then_some(Int32),
            Self::Truncate(width) => (width > 0 && can_be_cut).then(|| source.clone()),
            Self::Year | Self::Month => has_date.then_some(Int32),
            Self::Day => has_date.then_some(Date32),
            Self::Hour => matches!(source, Timestamp(..)).then_some(Int32),
        }
    }

    fn apply(self, values: &ArrayRef) -> Result<ArrayRef> {
        if self.result_type(values.data_type()).is_none() {
            return Err(Error::internal("a transform got a type that it lacks"));
        }
        Ok(match self {
            Self::Identity => Arc::clone(values),
            Self::Bucket(count) => Arc::new(buckets(values, count)?),
            Self::Truncate(width) => truncated(values, width)?,
            Self::Year => Arc::new(periods(values, |date| date.year() - 1970)?),
            Self::Month => {
                let months = |date: NaiveDate| (date.year() - 1970) * 12 + date.month0() as i32;
                Arc::new(periods(values, months)?)
            }
            Self::Day => Arc::new(days(values).reinterpret_cast::<Date32Type>()),
            Self::Hour => {
                let times = values.as_primitive::<TimestampMicrosecondType>();
                let hours = |micros: i64| i32::try_from(micros.div_euclid(HOUR_MICROS));
                let hours = times.try_unary::<_, Int32Type, _>(hours);
                Arc::new(hours.map_err(|_| out_of_range())?)
            }
        })
    }
}

fn out_of_range() -> Error {
    Error::data("a value gives a result beyond its type")
}

fn days(values: &ArrayRef) -> Int32Array {
    match values.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(times) => times.unary(|micros| micros.div_euclid(DAY_MICROS) as i32),
        None => values.as_primitive::<Date32Type>().reinterpret_cast(),
    }
}

fn periods(values: &ArrayRef, period_of: impl Fn(NaiveDate) -> i32) -> Result<Int32Array> {
    days(values).try_unary(|days| {
        let date = NaiveDate::from_epoch_days(days).ok_or_else(out_of_range)?;
        Ok(period_of(date))
    })
}

/// Returns the bucket of a value's bytes. A whole number, a date and a time have the eight bytes of
/// a BIGINT, the lowest first.
pub(crate) fn bucket_of(mut bytes: &[u8], count: u32) -> i32 {
    // Reading from memory cannot fail.
    let hash = murmur3::murmur3_32(&mut bytes, 0).unwrap_or_default();
    ((hash & i32::MAX.cast_unsigned()) % count).cast_signed()
}

/// Returns the fewest bytes that hold a decimal's digits in two's complement, the highest first.
pub(crate) fn decimal_bytes(digits: i128) -> Vec<u8> {
    let sign_bits = digits.leading_zeros().max(digits.leading_ones()) as usize;
    digits.to_be_bytes()[(sign_bits - 1) / 8..].to_vec()
}

fn buckets(values: &ArrayRef, count: u32) -> Result<Int32Array> {
    let bucket = |bytes: &[u8]| bucket_of(bytes, count);
    Ok(match values.data_type() {
        DataType::Utf8 => {
            Int32Array::from_unary(values.as_string::<i32>(), |text| bucket(text.as_bytes()))
        }
        DataType::Binary => Int32Array::from_unary(values.as_binary::<i32>(), bucket),
        DataType::Decimal128(..) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            decimals.unary(|digits| bucket(&decimal_bytes(digits)))
        }
        _ => {
            let numbers = cast(values, &DataType::Int64).map_err(Error::data)?;
            let numbers = numbers.as_primitive::<Int64Type>();
            numbers.unary(|number| bucket(&number.to_le_bytes()))
        }
    })
}

/// The least numbers of a type are refused. Java wraps them around, and its readers then miss them.
fn truncated(values: &ArrayRef, width: u32) -> Result<ArrayRef> {
    let floor = |number: i128| number - number.rem_euclid(width.into());
    Ok(match values.data_type() {
        DataType::Int32 => {
            let cut = |number: i32| floor(number.into()).try_into();
            let numbers = values.as_primitive::<Int32Type>();
            let numbers = numbers.try_unary::<_, Int32Type, _>(cut);
            Arc::new(numbers.map_err(|_| out_of_range())?)
        }
        DataType::Int64 => {
            let cut = |number: i64| floor(number.into()).try_into();
            let numbers = values.as_primitive::<Int64Type>();
            let numbers = numbers.try_unary::<_, Int64Type, _>(cut);
            Arc::new(numbers.map_err(|_| out_of_range())?)
        }
        DataType::Decimal128(precision, _) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            let decimals = decimals.unary::<_, Decimal128Type>(floor);
            let decimals = decimals.with_data_type(values.data_type().clone());
            let fits = decimals.validate_decimal_precision(*precision);
            fits.map_err(|_| out_of_range())?;
            Arc::new(decimals)
        }
        DataType::Utf8 => {
            let texts = values.as_string::<i32>().iter();
            let starts = texts.map(|text| Some(first_characters(text?, width as usize)));
            Arc::new(StringArray::from_iter(starts))
        }
        _ => {
            let all = values.as_binary::<i32>().iter();
            let starts = all.map(|bytes| bytes.map(|own| &own[..own.len().min(width as usize)]));
            Arc::new(BinaryArray::from_iter(starts))
        }
    })
}

pub(crate) fn first_characters(text: &str, count: usize) -> &str {
    let end = text.char_indices().nth(count);
    end.map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Decimal128Array, Int64Array, TimestampMicrosecondArray};
    use arrow::util::display::array_value_to_string;

    use super::*;

    fn one(array: impl Array + 'static) -> ArrayRef {
        Arc::new(array)
    }

    fn decimal(digits: i128) -> ArrayRef {
        let values = Decimal128Array::from(vec![digits]);
        one(values.with_precision_and_scale(9, 2).unwrap())
    }

    fn time(micros: i64) -> ArrayRef {
        one(TimestampMicrosecondArray::from(vec![micros]).with_timezone("+09:00"))
    }

    #[track_caller]
    fn assert_gives(transform: Transform, value: &ArrayRef, expected: &str) {
        let result = transform.apply(value).unwrap();
        let shown = array_value_to_string(&result, 0).unwrap();
        assert_eq!(shown, expected, "{transform:?} of {value:?}");
    }

    /// The values and their hashes are those of the specification's appendix B.
    #[test]
    fn buckets_follow_the_hashes_of_the_specification() {
        let cases: [(ArrayRef, i32); 8] = [
            (one(Int32Array::from(vec![34])), 2017239379),
            (one(Int64Array::from(vec![34])), 2017239379),
            (decimal(1420), -500754589),
            (one(Date32Array::from(vec![17486])), -653330422),
            (time(1510871468000000), -2047944441),
            (time(1510871468000001), -1207196810),
            (one(StringArray::from(vec!["iceberg"])), 1210000089),
            (one(BinaryArray::from_vec(vec![&[0, 1, 2, 3]])), -188683207),
        ];
        for (value, hash) in cases {
            let bucket = (hash & i32::MAX).to_string();
            assert_gives(Transform::Bucket(1 << 31), &value, &bucket);
        }
    }

    #[test]
    fn values_are_cut_as_in_the_specification() {
        let cases = [
            (10, one(Int32Array::from(vec![1])), "0"),
            (10, one(Int32Array::from(vec![-1])), "-10"),
            (10, one(Int64Array::from(vec![-1])), "-10"),
            (50, decimal(1065), "10.50"),
            (3, one(StringArray::from(vec!["iceberg"])), "ice"),
            (2, one(StringArray::from(vec!["é😀x"])), "é😀"),
            (3, one(BinaryArray::from_vec(vec![&[1, 2, 3, 4]])), "010203"),
        ];
        for (width, value, expected) in cases {
            assert_gives(Transform::Truncate(width), &value, expected);
        }
        let least = one(Int32Array::from(vec![i32::MIN]));
        assert!(Transform::Truncate(10).apply(&least).is_err());
    }

    #[test]
    fn periods_are_counted_in_utc_and_rounded_down() {
        let cases = [
            (Transform::Year, "47", "-1"),
            (Transform::Month, "574", "-1"),
            (Transform::Day, "2017-11-16", "1969-12-31"),
            (Transform::Hour, "419686", "-1"),
        ];
        for (transform, of_evening, of_last_microsecond) in cases {
            assert_gives(transform, &time(1510871468000000), of_evening);
            assert_gives(transform, &time(-1), of_last_microsecond);
        }
    }

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        let cases: [(i128, &[u8]); 5] = [
            (0, &[0]),
            (127, &[127]),
            (128, &[0, 128]),
            (-128, &[128]),
            (-129, &[255, 127]),
        ];
        for (digits, bytes) in cases {
            assert_eq!(decimal_bytes(digits), bytes, "{digits}");
        }
    }
}
