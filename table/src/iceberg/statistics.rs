//! Turns the statistics that a writer reports of a file into the metrics of a manifest.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::{Error, Result};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::manifest_writer::FileDescription;
use super::properties::{MetricsMode, metrics_mode};
use super::schema::id_of;
use super::values::Value;
use crate::interface::properties::Properties;
use crate::interface::{first_characters, parse_partition_values};

/// A JSON object whose values keep their text, so that no digit of a number is lost.
type Members<'a> = HashMap<String, &'a RawValue>;

/// The statistics of a file's columns, or of the fields of a struct.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reported<'a> {
    #[serde(borrow, default)]
    min_values: Members<'a>,
    #[serde(borrow, default)]
    max_values: Members<'a>,
    #[serde(borrow, default)]
    null_count: Members<'a>,
}

impl FileDescription {
    /// Adds the counts and the bounds that the table's properties allow.
    pub fn add_metrics(&mut self, stats: &str, columns: &Fields, table: &Properties) -> Result<()> {
        let reported = serde_json::from_str(stats).map_err(Error::internal)?;
        self.add_fields(&reported, columns, "", table)
    }

    fn add_fields(
        &mut self,
        reported: &Reported,
        fields: &Fields,
        prefix: &str,
        table: &Properties,
    ) -> Result<()> {
        for field in fields {
            let name = field.name();
            let path = format!("{prefix}{name}");
            if let DataType::Struct(inner) = field.data_type() {
                let of_struct = Reported {
                    min_values: members_of(&reported.min_values, name)?,
                    max_values: members_of(&reported.max_values, name)?,
                    null_count: members_of(&reported.null_count, name)?,
                };
                self.add_fields(&of_struct, inner, &format!("{path}."), table)?;
                continue;
            }
            let mode = metrics_mode(table, &path)?;
            let (Some(id), Some(nulls)) = (id_of(field), reported.null_count.get(name)) else {
                continue;
            };
            if mode == MetricsMode::None {
                continue;
            }
            let nulls = nulls.get().parse().map_err(Error::internal)?;
            self.value_counts.push((id, self.rows as i64));
            self.null_counts.push((id, nulls));
            if let MetricsMode::Bounds(length) = mode
                && let Some(least) = reported.min_values.get(name)
                && let Some(greatest) = reported.max_values.get(name)
                && let Some(greatest) = upper_bound(value_of(greatest, field)?, length)
            {
                let least = lower_bound(value_of(least, field)?, length);
                let data_type = field.data_type();
                self.lower_bounds.push((id, least.encode(data_type)));
                self.upper_bounds.push((id, greatest.encode(data_type)));
            }
        }
        Ok(())
    }
}

fn members_of<'a>(outer: &Members<'a>, name: &str) -> Result<Members<'a>> {
    let json = outer.get(name).map_or("{}", |own| own.get());
    serde_json::from_str(json).map_err(Error::internal)
}

fn value_of(json: &RawValue, field: &Field) -> Result<Value> {
    let text = serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
    if *field.data_type() == DataType::Utf8 {
        return Ok(Value::Text(text));
    }
    Value::at(&parse_partition_values(field, [Some(text.as_str())])?, 0)
}

/// Iceberg orders the negative zero before the other, and a writer's bounds do not tell them apart.
fn lower_bound(least: Value, length: usize) -> Value {
    match least {
        Value::Float(bits) if f64::from_bits(bits) == 0.0 => Value::float(-0.0),
        Value::Text(text) => Value::Text(first_characters(&text, length).into()),
        other => other,
    }
}

/// Returns `None` if no text of that length is great enough.
fn upper_bound(greatest: Value, length: usize) -> Option<Value> {
    match greatest {
        Value::Float(bits) if f64::from_bits(bits) == 0.0 => Some(Value::float(0.0)),
        Value::Text(text) if text.chars().count() > length => {
            let mut start = first_characters(&text, length).to_owned();
            loop {
                if let Some(next) = (start.pop()?..=char::MAX).nth(1) {
                    return Some(Value::Text(format!("{start}{next}")));
                }
            }
        }
        other => Some(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_upper_bound_is_above_its_text() {
        let cases = [
            ("ab", Some("ab")),
            ("abc", Some("ac")),
            ("a\u{d7ff}c", Some("a\u{e000}")),
            ("a\u{10ffff}c", Some("b")),
            ("\u{10ffff}\u{10ffff}c", None),
        ];
        for (text, bound) in cases {
            let expected = bound.map(|own| Value::Text(own.into()));
            assert_eq!(upper_bound(Value::Text(text.into()), 2), expected, "{text}");
        }
    }
}
