//! Decides from statistics that no row of a file or a row group can pass a filter. In any doubt,
//! one can.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use parquet::file::statistics::Statistics;

/// A value in a form that orders as its column does. Dates, timestamps and decimals are their whole
/// numbers.
#[derive(Clone, Debug, PartialEq)]
pub enum Bound {
    /// A whole number, a truth value, a date, a timestamp or an unscaled decimal.
    Integer(i128),
    /// A FLOAT or a DOUBLE.
    Float(f64),
    /// A string, which orders by its bytes.
    Text(String),
}

impl PartialOrd for Bound {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => left.partial_cmp(right),
            (Self::Float(left), Self::Float(right)) => left.partial_cmp(right),
            (Self::Text(left), Self::Text(right)) => left.partial_cmp(right),
            _ => None,
        }
    }
}

impl Bound {
    /// Returns the least and the greatest value of a column chunk.
    pub(crate) fn range_of(statistics: &Statistics, data_type: &DataType) -> Option<(Self, Self)> {
        macro_rules! both {
            ($typed:expr, $bound:expr) => {
                $bound($typed.min_opt()?).zip($bound($typed.max_opt()?))
            };
        }
        let of_bytes = |bytes: &[u8]| {
            if !data_type.is_decimal() {
                return Some(Self::Text(str::from_utf8(bytes).ok()?.to_owned()));
            }
            let sign = if *bytes.first()? >= 0x80 { -1 } else { 0 };
            let append = |value: i128, byte: &u8| value << 8 | i128::from(*byte);
            Some(Self::Integer(bytes.iter().fold(sign, append)))
        };
        match statistics {
            Statistics::Boolean(typed) => {
                both!(typed, |value: &bool| Some(Self::Integer((*value).into())))
            }
            Statistics::Int32(typed) => {
                both!(typed, |value: &i32| Some(Self::Integer((*value).into())))
            }
            Statistics::Int64(typed) => {
                both!(typed, |value: &i64| Some(Self::Integer((*value).into())))
            }
            Statistics::Float(typed) => {
                both!(typed, |value: &f32| Some(Self::Float((*value).into())))
            }
            Statistics::Double(typed) => both!(typed, |value: &f64| Some(Self::Float(*value))),
            Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_) => {
                of_bytes(statistics.min_bytes_opt()?).zip(of_bytes(statistics.max_bytes_opt()?))
            }
            Statistics::Int96(_) => None,
        }
    }
}

/// What is known of one column's values.
#[derive(Debug)]
pub struct Bounds {
    /// The least and the greatest value. No value but NaN is outside this range.
    pub range: Option<(Bound, Bound)>,
    may_be_null: bool,
    may_have_value: bool,
}

impl Bounds {
    /// Combines a column's range, its number of NULLs and its number of rows. Each may be unknown.
    pub fn new(range: Option<(Bound, Bound)>, nulls: Option<u64>, rows: Option<u64>) -> Self {
        let range = range.filter(|(min, max)| min <= max);
        Self {
            may_be_null: nulls != Some(0),
            may_have_value: range.is_some() || nulls.is_none() || nulls != rows,
            range,
        }
    }
}

/// A column, or a field of a struct.
#[derive(Clone, Debug)]
pub struct Column {
    /// The column's name, followed by the names that lead down to the field.
    pub path: Vec<String>,
    /// The type that the table gives to the column or field.
    pub data_type: DataType,
}

/// Something that is true of every row that passes a filter.
#[derive(Clone, Debug)]
pub enum Condition {
    /// Every one of the conditions holds. An empty list holds for every row.
    All(Vec<Condition>),
    /// At least one of the conditions holds.
    Any(Vec<Condition>),
    /// The column is NULL.
    IsNull(Column),
    /// The column is not NULL.
    IsNotNull(Column),
    /// Comparing the column with the value gives one of these orderings.
    Compares(Column, Vec<Ordering>, Bound),
    /// The column equals one of these values, which ascend and are not NaN.
    IsAmong(Column, Vec<Bound>),
}

impl Condition {
    /// Says whether the condition holds for every row, so that it can rule nothing out.
    pub fn is_trivial(&self) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(Self::is_trivial),
            Self::Any(parts) => parts.iter().any(Self::is_trivial),
            _ => false,
        }
    }

    /// Returns false only if the columns' bounds show that no row meets the condition.
    pub fn may_hold(&self, bounds_of: &dyn Fn(&Column) -> Option<Bounds>) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.may_hold(bounds_of)),
            Self::Any(parts) => parts.iter().any(|part| part.may_hold(bounds_of)),
            Self::IsNull(column) => bounds_of(column).is_none_or(|bounds| bounds.may_be_null),
            Self::IsNotNull(column) => bounds_of(column).is_none_or(|bounds| bounds.may_have_value),
            Self::IsAmong(column, values) => bounds_of(column).is_none_or(|bounds| {
                let Some((min, max)) = &bounds.range else {
                    return bounds.may_have_value;
                };
                let next = values.get(values.partition_point(|value| value < min));
                next.is_some_and(|next| next.partial_cmp(max) != Some(Ordering::Greater))
            }),
            Self::Compares(column, orderings, value) => {
                let Some(bounds) = bounds_of(column) else {
                    return true;
                };
                let Some((min, max)) = &bounds.range else {
                    return bounds.may_have_value;
                };
                let Some((low, high)) = min.partial_cmp(value).zip(max.partial_cmp(value)) else {
                    return true;
                };
                // Statistics leave NaN out, and it is greater than every number.
                let high =
                    if matches!(value, Bound::Float(_)) && orderings.contains(&Ordering::Greater) {
                        Ordering::Greater
                    } else {
                        high
                    };
                orderings
                    .iter()
                    .any(|ordering| (low..=high).contains(ordering))
            }
        }
    }
}
