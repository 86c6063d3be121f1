//! The statistics of a data file for the Delta log. A bound is exact or wider, never narrower.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Fields, Float32Type, Float64Type, Schema,
};
use chrono::{DateTime, Datelike, Utc};
use parquet::file::metadata::ParquetMetaData;

use crate::bounds::Bound;

/// Follows the batches of one file, and then derives its statistics from the footer.
#[derive(Debug, Default)]
pub struct FileStats {
    /// The leaf columns that hold a NaN. Parquet's bounds leave NaN out, but SQL orders it above
    /// every number.
    with_nan: BTreeSet<usize>,
}

/// The members of the three JSON objects that mirror the schema.
#[derive(Default)]
struct Members {
    min: Vec<String>,
    max: Vec<String>,
    nulls: Vec<String>,
}

impl FileStats {
    /// Notes the NaNs in one batch's columns. Only floats and structs need to be of their true
    /// types.
    pub fn observe<'a>(&mut self, columns: impl IntoIterator<Item = &'a ArrayRef>) {
        self.find_nan(columns, &mut 0);
    }

    /// Notes a leaf column whose values have not been looked at, and may hold a NaN.
    pub fn assume_nan(&mut self, leaf: usize) {
        self.with_nan.insert(leaf);
    }

    fn find_nan<'a>(&mut self, columns: impl IntoIterator<Item = &'a ArrayRef>, leaf: &mut usize) {
        for column in columns {
            let nan = match column.data_type() {
                DataType::Struct(_) => {
                    self.find_nan(column.as_struct().columns(), leaf);
                    continue;
                }
                DataType::Float32 => column
                    .as_primitive::<Float32Type>()
                    .iter()
                    .flatten()
                    .any(f32::is_nan),
                DataType::Float64 => column
                    .as_primitive::<Float64Type>()
                    .iter()
                    .flatten()
                    .any(f64::is_nan),
                _ => false,
            };
            if nan {
                self.with_nan.insert(*leaf);
            }
            *leaf += leaves(column.data_type());
        }
    }

    /// Returns the statistics of the finished file, as the `stats` of a Delta `add` action.
    pub fn to_json(&self, schema: &Schema, footer: &ParquetMetaData) -> String {
        let rows: i64 = footer
            .row_groups()
            .iter()
            .map(|group| group.num_rows())
            .sum();
        let Members { min, max, nulls } = self.members(schema.fields(), footer, &mut 0);
        let min = min.join(",");
        let max = max.join(",");
        let nulls = nulls.join(",");
        format!(
            "{{\"numRecords\":{rows},\"minValues\":{{{min}}},\"maxValues\":{{{max}}},\
             \"nullCount\":{{{nulls}}}}}"
        )
    }

    fn members(&self, fields: &Fields, footer: &ParquetMetaData, leaf: &mut usize) -> Members {
        let mut members = Members::default();
        for field in fields {
            let [min, max, nulls] = match field.data_type() {
                DataType::Struct(fields) => {
                    let Members { min, max, nulls } = self.members(fields, footer, leaf);
                    [min, max, nulls].map(|inner| {
                        (!inner.is_empty()).then(|| format!("{{{}}}", inner.join(",")))
                    })
                }
                data_type => {
                    let column = (!data_type.is_nested())
                        .then(|| self.column(data_type, footer, *leaf))
                        .flatten();
                    *leaf += leaves(data_type);
                    column.unwrap_or_default()
                }
            };
            let member = |value: String| {
                format!("{}:{value}", serde_json::Value::from(field.name().as_str()))
            };
            members.min.extend(min.map(member));
            members.max.extend(max.map(member));
            members.nulls.extend(nulls.map(member));
        }
        members
    }

    /// Returns the least value, the greatest value and the number of NULLs of a flat column, as
    /// JSON.
    fn column(
        &self,
        data_type: &DataType,
        footer: &ParquetMetaData,
        leaf: usize,
    ) -> Option<[Option<String>; 3]> {
        let mut nulls = 0;
        let mut ranges = Vec::new();
        for group in footer.row_groups() {
            let statistics = group.column(leaf).statistics()?;
            let nulls_here = statistics.null_count_opt()?;
            nulls += nulls_here;
            if nulls_here < group.num_rows() as u64 {
                ranges.push(Bound::range_of(statistics, data_type));
            }
        }
        let ranges = ranges
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|_| !self.with_nan.contains(&leaf));
        let widest = ranges
            .into_iter()
            .flatten()
            .reduce(|(min, max), (low, high)| {
                (
                    if low < min { low } else { min },
                    if high > max { high } else { max },
                )
            });
        let json =
            widest.and_then(|(min, max)| render(&min, data_type).zip(render(&max, data_type)));
        let (min, max) = json.unzip();
        Some([min, max, Some(nulls.to_string())])
    }
}

/// Counts the Parquet leaf columns that a type takes.
pub(crate) fn leaves(data_type: &DataType) -> usize {
    match data_type {
        DataType::Struct(fields) => fields.iter().map(|field| leaves(field.data_type())).sum(),
        DataType::List(inner) | DataType::Map(inner, _) => leaves(inner.data_type()),
        _ => 1,
    }
}

/// Writes a bound as JSON. Returns `None` for a value that JSON cannot hold, or that readers would
/// not parse alike.
fn render(bound: &Bound, data_type: &DataType) -> Option<String> {
    let time = |time: Option<DateTime<Utc>>, format| {
        time.filter(|time| (1..=9999).contains(&time.year()))
            .map(|time| format!("\"{}\"", time.format(format)))
    };
    match (bound, data_type) {
        (Bound::Integer(value), DataType::Boolean) => Some((*value != 0).to_string()),
        (Bound::Integer(days), DataType::Date32) => time(
            DateTime::from_timestamp(*days as i64 * 86_400, 0),
            "%Y-%m-%d",
        ),
        (Bound::Integer(micros), DataType::Timestamp(_, zone)) => {
            let format = if zone.is_some() {
                "%Y-%m-%dT%H:%M:%S%.fZ"
            } else {
                "%Y-%m-%dT%H:%M:%S%.f"
            };
            time(DateTime::from_timestamp_micros(*micros as i64), format)
        }
        (Bound::Integer(value), DataType::Decimal128(digits, scale)) => {
            Some(Decimal128Type::format_decimal(*value, *digits, *scale))
        }
        (Bound::Integer(value), _) => Some(value.to_string()),
        (Bound::Float(value), _) => {
            serde_json::Number::from_f64(*value).map(|number| number.to_string())
        }
        (Bound::Text(text), DataType::Utf8) => {
            Some(serde_json::Value::from(text.as_str()).to_string())
        }
        (Bound::Text(_), _) => None,
    }
}
