//! The statistics of a column in a group of rows, a stripe or a file.
//!
//! Java's reader takes a column without bounds for one of NULLs. So a bound that cannot be exact is
//! made wider, and never left out.

use std::cmp::Ordering;

use arrow::datatypes::{Decimal128Type, DecimalType};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{
    BinaryStatistics, BucketStatistics, ColumnStatistics, DateStatistics, DecimalStatistics,
    DoubleStatistics, IntegerStatistics, StringStatistics, TimestampStatistics, Type,
};

/// Longer text is cut, to a wider bound.
const MAX_BOUND_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub(super) struct Statistics {
    /// The number of values that are not NULL.
    pub values: u64,
    pub has_null: bool,
    /// The bounds of integers, of the digits of decimals, of days, or of microseconds.
    integers: Option<(i128, i128)>,
    floats: Option<(f64, f64)>,
    texts: Option<(String, String)>,
    /// The sum of integers, of the lengths of texts, or of the values that are true.
    sum: i128,
    sum_of_floats: f64,
}

impl Statistics {
    pub fn of_sum(sum: usize) -> Self {
        Self {
            sum: sum as i128,
            ..Self::default()
        }
    }

    pub fn of_integers<T: Copy + Ord + Into<i128>>(values: &[T]) -> Self {
        let bounds = values.iter().min().zip(values.iter().max());
        Self {
            integers: bounds.map(|(min, max)| ((*min).into(), (*max).into())),
            // Only the sum of decimals can overflow, and no file states that.
            sum: (values.iter()).fold(0, |sum, own| sum.wrapping_add((*own).into())),
            ..Self::default()
        }
    }

    /// NaN is the greatest value, as it is for Java. A bound of zero holds both zeros.
    pub fn of_floats<T: Copy + Into<f64>>(values: &[T]) -> Self {
        let all = || values.iter().map(|own| without_payload((*own).into()));
        let bounds = all()
            .min_by(f64::total_cmp)
            .zip(all().max_by(f64::total_cmp));
        let or_zero = |bound: f64, zero: f64| if bound == 0.0 { zero } else { bound };
        Self {
            floats: bounds.map(|(min, max)| (or_zero(min, -0.0), or_zero(max, 0.0))),
            sum_of_floats: all().sum(),
            ..Self::default()
        }
    }

    pub fn of_texts(values: &[&str]) -> Self {
        let bounds = values.iter().min().zip(values.iter().max());
        Self {
            texts: bounds.map(|(min, max)| (start_of(min).into(), upper_bound(max))),
            ..Self::of_sum(values.iter().map(|text| text.len()).sum())
        }
    }

    /// Moves the bounds of integers apart.
    pub fn widened_by(mut self, margin: i64) -> Self {
        let margin = i128::from(margin);
        self.integers = self.integers.map(|(min, max)| (min - margin, max + margin));
        self
    }

    pub fn add(&mut self, other: &Self) {
        self.values += other.values;
        self.has_null |= other.has_null;
        self.sum = self.sum.wrapping_add(other.sum);
        self.sum_of_floats += other.sum_of_floats;
        widen(&mut self.integers, &other.integers, Ord::cmp);
        widen(&mut self.floats, &other.floats, f64::total_cmp);
        widen(&mut self.texts, &other.texts, Ord::cmp);
    }

    pub fn to_message(&self, own_type: &Type) -> ColumnStatistics {
        let mut message = ColumnStatistics {
            number_of_values: Some(self.values),
            has_null: Some(self.has_null),
            ..ColumnStatistics::default()
        };
        let (min, max) = self.integers.unzip();
        let sum = i64::try_from(self.sum).ok();
        match own_type.kind() {
            Kind::Boolean => {
                let count = vec![self.sum as u64];
                message.bucket_statistics = Some(BucketStatistics { count });
            }
            Kind::Byte | Kind::Short | Kind::Int | Kind::Long => {
                message.int_statistics = Some(IntegerStatistics {
                    minimum: min.map(|own| own as i64),
                    maximum: max.map(|own| own as i64),
                    sum,
                });
            }
            Kind::Float | Kind::Double => {
                let (minimum, maximum) = self.floats.unzip();
                message.double_statistics = Some(DoubleStatistics {
                    minimum,
                    maximum,
                    sum: Some(without_payload(self.sum_of_floats)),
                });
            }
            Kind::String => {
                let (minimum, maximum) = self.texts.clone().unzip();
                message.string_statistics = Some(StringStatistics {
                    minimum,
                    maximum,
                    sum,
                    ..StringStatistics::default()
                });
            }
            Kind::Binary => message.binary_statistics = Some(BinaryStatistics { sum }),
            Kind::Decimal => {
                let scale = own_type.scale() as i8;
                let text = |digits| Decimal128Type::format_decimal(digits, 38, scale);
                message.decimal_statistics = Some(DecimalStatistics {
                    minimum: min.map(text),
                    maximum: max.map(text),
                    sum: None,
                });
            }
            Kind::Date => {
                message.date_statistics = Some(DateStatistics {
                    minimum: min.map(|days| days as i32),
                    maximum: max.map(|days| days as i32),
                });
            }
            // The bounds are milliseconds. Old readers know nothing finer, so both are rounded
            // outwards.
            Kind::Timestamp => {
                message.timestamp_statistics = Some(TimestampStatistics {
                    minimum_utc: min.map(|micros| micros.div_euclid(1000) as i64),
                    maximum_utc: max.map(|micros| (micros + 999).div_euclid(1000) as i64),
                    ..TimestampStatistics::default()
                });
            }
            _ => {}
        }
        message
    }
}

/// The bits of a NaN that a sum gives differ from one processor to another.
fn without_payload(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

fn widen<T: Clone>(
    own: &mut Option<(T, T)>,
    other: &Option<(T, T)>,
    order: fn(&T, &T) -> Ordering,
) {
    let Some((least, greatest)) = other else {
        return;
    };
    let (min, max) = own.get_or_insert_with(|| (least.clone(), greatest.clone()));
    if order(least, min).is_lt() {
        min.clone_from(least);
    }
    if order(greatest, max).is_gt() {
        max.clone_from(greatest);
    }
}

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_BOUND_BYTES)]
}

fn upper_bound(text: &str) -> String {
    if text.len() <= MAX_BOUND_BYTES {
        return text.into();
    }
    let mut from_the_end = start_of(text).char_indices().rev();
    let raised = from_the_end.find_map(|(at, last)| {
        let next = char::from_u32(u32::from(last) + 1)?;
        Some(format!("{}{next}", &text[..at]))
    });
    raised.unwrap_or_else(|| text.into())
}
