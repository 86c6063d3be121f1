//! Partition specs, and what the values of a partition say of the columns that they come from.

use arrow::datatypes::{DataType, Field};
use chrono::{Months, NaiveDate};
use redeal_formats::{Bound, Bounds};
use serde::Deserialize;

use super::schema::id_of;
use super::values::Value;

const HOUR_MICROS: i128 = 3_600_000_000;
const DAY_MICROS: i128 = 24 * HOUR_MICROS;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Spec {
    pub spec_id: i64,
    pub fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    /// A transform of several columns has none.
    pub source_id: Option<i64>,
    transform: String,
}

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

impl Spec {
    /// Says whether all files of the spec are in one partition.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(|field| field.transform == "void")
    }

    /// Returns the bounds that the spec gives a column. `spread_of` takes the position of one of the
    /// spec's fields, and the type of its values.
    pub fn bounds(
        &self,
        column: &Field,
        spread_of: impl Fn(usize, &DataType) -> Option<Spread>,
    ) -> Option<Bounds> {
        let id = id_of(column)?;
        let mut fields = self.fields.iter().enumerate().rev();
        fields.find_map(|(at, field)| {
            let transform = Transform::named(&field.transform)?;
            if field.source_id != Some(id) {
                return None;
            }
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
}

impl PartitionField {
    pub fn is_identity(&self) -> bool {
        self.transform == "identity"
    }
}

/// The transforms that keep the order of values. No other gives bounds.
#[derive(Clone, Copy)]
enum Transform {
    Identity,
    Truncate(u32),
    /// The number of periods of so many months since 1970.
    Months(u32),
    /// The number of periods of so many microseconds since 1970.
    Micros(i128),
}

impl Transform {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "identity" => Self::Identity,
            "year" => Self::Months(12),
            "month" => Self::Months(1),
            "day" => Self::Micros(DAY_MICROS),
            "hour" => Self::Micros(HOUR_MICROS),
            _ => {
                let width = name.strip_prefix("truncate[")?.strip_suffix(']')?;
                Self::Truncate(width.parse().ok()?)
            }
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
