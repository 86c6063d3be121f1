//! What the values of a partition say of the columns that they come from.

use std::cmp::Ordering::{Equal, Greater, Less};

use arrow::datatypes::{DataType, Field, Fields};
use chrono::{Months, NaiveDate};
use redeal_formats::{Bound, Bounds, Column, Condition};

use super::columns::is_writable;
use super::metrics::field_at;
use super::schema::id_of;
use super::spec::{Spec, transform_named};
use super::values::Value;
use crate::interface::{Transform, bucket_of, decimal_bytes};

const HOUR_MICROS: i128 = 3_600_000_000;
const DAY_MICROS: i128 = 24 * HOUR_MICROS;

/// What is known of the values that one field of a spec has in some files.
pub(super) struct Spread {
    /// The least and the greatest value other than NULL.
    pub range: Option<(Value, Value)>,
    pub has_nulls: bool,
    pub has_only_nulls: bool,
}

impl Spread {
    pub fn of_one(value: &Value) -> Self {
        let is_null = *value == Value::Null;
        Self {
            range: (!is_null).then(|| (value.clone(), value.clone())),
            has_nulls: is_null,
            has_only_nulls: is_null,
        }
    }
}

/// Takes the position of one of a spec's fields, and the type of its values.
pub(super) type SpreadOf<'a> = &'a dyn Fn(usize, &DataType) -> Option<Spread>;

impl Spec {
    /// Returns false only if the partitions of some files show that no row meets a condition.
    pub fn may_meet(&self, condition: &Condition, columns: &Fields, spread_of: SpreadOf) -> bool {
        condition.may_hold(&|column| self.bounds(field_at(columns, &column.path)?, spread_of))
            && self.buckets_may_meet(condition, columns, spread_of)
    }

    /// Returns a condition that every row of a partition meets.
    pub fn condition_of(&self, values: &[Value], columns: &Fields) -> Condition {
        let spread_of = |at, _: &DataType| values.get(at).map(Spread::of_one);
        let mut parts = Vec::new();
        for (field, value) in self.fields.iter().zip(values) {
            let Some(column) = field.source_in(columns).filter(|_| !field.is_void()) else {
                continue;
            };
            if *value == Value::Null {
                parts.push(Condition::IsNull(column));
                continue;
            }
            let source = field_at(columns, &column.path);
            match source.and_then(|source| self.bounds(source, &spread_of)?.range) {
                Some((least, greatest)) => parts.extend([
                    Condition::Compares(column.clone(), vec![Greater, Equal], least),
                    Condition::Compares(column, vec![Less, Equal], greatest),
                ]),
                None => parts.push(Condition::IsNotNull(column)),
            }
        }
        Condition::All(parts)
    }

    fn bounds(&self, column: &Field, spread_of: SpreadOf) -> Option<Bounds> {
        let id = id_of(column)?;
        let mut fields = self.fields.iter().enumerate().rev();
        fields.find_map(|(at, field)| {
            if field.source_id != Some(id) {
                return None;
            }
            let transform = Monotonic::of(transform_named(&field.transform)?)?;
            let spread = spread_of(at, transform.result_type(column.data_type()))?;
            if spread.has_only_nulls {
                return Some(Bounds::new(None, Some(1), Some(1)));
            }
            let (least, greatest) = spread.range?;
            let (least, greatest) = least.into_bound(column).zip(greatest.into_bound(column))?;
            let range = transform.sources(least, greatest, column.data_type())?;
            let nulls = (!spread.has_nulls).then_some(0);
            Some(Bounds::new(Some(range), nulls, None))
        })
    }

    fn buckets_may_meet(&self, condition: &Condition, columns: &Fields, spread: SpreadOf) -> bool {
        let may_meet = |part| self.buckets_may_meet(part, columns, spread);
        let may_hold = |column: &Column, values| {
            let source = field_at(columns, &column.path).filter(|own| is_writable(own));
            source.is_none_or(|source| self.buckets_may_hold(source, values, spread))
        };
        match condition {
            Condition::All(parts) => parts.iter().all(may_meet),
            Condition::Any(parts) => parts.iter().any(may_meet),
            Condition::Compares(column, orderings, value) if *orderings == [Equal] => {
                may_hold(column, std::slice::from_ref(value))
            }
            Condition::IsAmong(column, values) => may_hold(column, values),
            _ => true,
        }
    }

    fn buckets_may_hold(&self, source: &Field, values: &[Bound], spread_of: SpreadOf) -> bool {
        let mut fields = self.fields.iter().enumerate();
        fields.all(|(at, field)| {
            if field.source_id == id_of(source)
                && let Some(Transform::Bucket(count)) = transform_named(&field.transform)
                && let Some(spread) = spread_of(at, &DataType::Int32)
                && let Some((Value::Integer(least), Value::Integer(greatest))) = spread.range
            {
                let is_within = |bucket: i32| (least..=greatest).contains(&bucket.into());
                let mut buckets = values.iter().map(|own| bucket(own, source, count));
                return buckets.any(|bucket| bucket.is_none_or(is_within));
            }
            true
        })
    }
}

fn bucket(value: &Bound, source: &Field, count: u32) -> Option<i32> {
    Some(match value {
        Bound::Text(text) => bucket_of(text.as_bytes(), count),
        Bound::Integer(digits) if source.data_type().is_decimal() => {
            bucket_of(&decimal_bytes(*digits), count)
        }
        Bound::Integer(number) => bucket_of(&i64::try_from(*number).ok()?.to_le_bytes(), count),
        Bound::Float(_) => return None,
    })
}

/// The transforms that keep the order of values. No other gives bounds.
#[derive(Clone, Copy)]
enum Monotonic {
    Identity,
    Truncate(u32),
    /// The number of periods of so many months since 1970.
    Months(u32),
    /// The number of periods of so many microseconds since 1970.
    Micros(i128),
}

impl Monotonic {
    fn of(transform: Transform) -> Option<Self> {
        Some(match transform {
            Transform::Identity => Self::Identity,
            Transform::Truncate(width) => Self::Truncate(width),
            Transform::Year => Self::Months(12),
            Transform::Month => Self::Months(1),
            Transform::Day => Self::Micros(DAY_MICROS),
            Transform::Hour => Self::Micros(HOUR_MICROS),
            Transform::Bucket(_) => return None,
        })
    }

    fn result_type(self, source: &DataType) -> &DataType {
        match self {
            Self::Identity | Self::Truncate(_) => source,
            Self::Months(_) | Self::Micros(_) => &DataType::Int32,
        }
    }

    /// Returns a range that holds every value whose result is within another range.
    fn sources(self, least: Bound, greatest: Bound, source: &DataType) -> Option<(Bound, Bound)> {
        use Bound::{Integer, Text};
        match (self, least, greatest) {
            (Self::Identity, least, greatest) => Some((least, greatest)),
            (Self::Truncate(_), Text(least), Text(mut prefix)) => {
                let next = char::from_u32(u32::from(prefix.pop()?) + 1)?;
                Some((Text(least), Text(format!("{prefix}{next}"))))
            }
            (Self::Truncate(width), Integer(least), Integer(greatest)) => {
                let last = greatest.checked_add(i128::from(width) - 1)?;
                // Java truncates the least numbers of a type to results just below its greatest.
                let limits = [i128::from(i32::MAX), i64::MAX.into()];
                let may_have_wrapped = limits.iter().any(|own| (greatest..=last).contains(own));
                (!may_have_wrapped).then_some((Integer(least), Integer(last)))
            }
            (Self::Months(_) | Self::Micros(_), Integer(least), Integer(greatest)) => {
                // Old writers rounded the times before 1970 up.
                let start = self.start_of(if least <= 0 { least - 1 } else { least })?;
                let last = self.start_of(greatest + 1)? - 1;
                let unit = match source {
                    DataType::Date32 => DAY_MICROS,
                    _ => 1,
                };
                Some((
                    Integer(start.div_euclid(unit)),
                    Integer(last.div_euclid(unit)),
                ))
            }
            _ => None,
        }
    }

    /// Returns the microsecond with which a period starts.
    fn start_of(self, period: i128) -> Option<i128> {
        match self {
            Self::Micros(length) => period.checked_mul(length),
            Self::Months(length) => {
                let epoch = NaiveDate::default();
                let months = u32::try_from(period.abs()).ok()?.checked_mul(length)?;
                let day = if period < 0 {
                    epoch.checked_sub_months(Months::new(months))
                } else {
                    epoch.checked_add_months(Months::new(months))
                };
                Some(i128::from(day?.to_epoch_days()) * DAY_MICROS)
            }
            Self::Identity | Self::Truncate(_) => None,
        }
    }
}
