//! Reads the marks in a Parquet footer that change what its values mean.

use std::iter::repeat_n;

use arrow::datatypes::{DataType, Fields, TimeUnit};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type;
use redeal_common::{Error, Result};
use serde_json::Value;

use super::statistics;
use crate::columns::{key_and_value, map_leaves};
use crate::stored::{Leaf, WriterZone};

const SPARK_VERSION: &str = "org.apache.spark.version";
const SPARK_HYBRID_DATES: &str = "org.apache.spark.legacyDateTime";
const SPARK_HYBRID_INT96: &str = "org.apache.spark.legacyINT96";
const SPARK_ZONE: &str = "org.apache.spark.timeZone";
const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";
const SPARK_COLLATIONS: &str = "__COLLATIONS";
const HIVE_GREGORIAN_DATES: &str = "writer.date.proleptic";
const HIVE_OLD_ZONES: &str = "writer.zone.conversion.legacy";
const HIVE_ZONE: &str = "writer.time.zone";
const VARIANT: &str = "VARIANT";
const COLLATED: &str = "STRING with a collation";

/// Which values of a file count in the hybrid calendar. Instants have the zone of their writer.
#[derive(Default)]
struct Hybrid {
    dates: bool,
    int64: Option<WriterZone>,
    int96: Option<WriterZone>,
}

impl Hybrid {
    fn of(footer: &FileMetaData) -> Result<Self> {
        if let Some(version) = mark(footer, SPARK_VERSION) {
            let release = release_of(version).ok_or_else(|| {
                Error::data(format!(
                    "its {SPARK_VERSION}, '{version}', is not a version"
                ))
            })?;
            let zone = WriterZone::named(mark(footer, SPARK_ZONE));
            let dates = release < (3, 0) || mark(footer, SPARK_HYBRID_DATES).is_some();
            let int96 = release < (3, 1) || mark(footer, SPARK_HYBRID_INT96).is_some();
            return Ok(Self {
                dates,
                int64: dates.then(|| zone.clone()),
                int96: int96.then_some(zone),
            });
        }
        let Some(gregorian) = mark(footer, HIVE_GREGORIAN_DATES) else {
            return Ok(Self::default());
        };
        // Hive's mark speaks only of dates. It numbers the day of every INT96 in the hybrid
        // calendar, after it has moved the time to UTC by Java's older or newer rules.
        let is_true = |value: &str| value.eq_ignore_ascii_case("true");
        let zone = if mark(footer, HIVE_OLD_ZONES).is_some_and(is_true) {
            mark(footer, HIVE_ZONE)
        } else {
            Some("UTC")
        };
        Ok(Self {
            dates: !is_true(gregorian),
            int64: None,
            int96: Some(WriterZone::named(zone)),
        })
    }

    fn leaf(&self, stored: &DataType, is_int96: bool) -> Leaf {
        match (stored, &self.int64) {
            (DataType::FixedSizeBinary(_), _) if is_int96 => Leaf::Int96(self.int96.clone()),
            (DataType::Interval(_), _) => Leaf::Unreadable(
                "is a Parquet INTERVAL, whose months and days no type of redeal's holds together",
            ),
            (DataType::Date32, _) if self.dates => Leaf::HybridDate,
            (DataType::Timestamp(TimeUnit::Nanosecond, _), _) => Leaf::Nanoseconds,
            (DataType::Timestamp(_, Some(_)), Some(zone)) => Leaf::HybridInstant(zone.clone()),
            _ => Leaf::Plain,
        }
    }
}

/// Says whether a file counts any of its dates or times in the hybrid calendar.
pub fn has_hybrid_calendar(footer: &FileMetaData) -> Result<bool> {
    let hybrid = Hybrid::of(footer)?;
    Ok(hybrid.dates || hybrid.int96.is_some())
}

/// Returns the value of a key in the footer. A key without a value has the empty one.
fn mark<'a>(footer: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let pairs = footer.key_value_metadata()?;
    let pair = pairs.iter().find(|pair| pair.key == key)?;
    Some(pair.value.as_deref().unwrap_or_default())
}

/// Returns the major and the minor number of a version such as `2.4.0-cdh6.3.2`.
fn release_of(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Returns the leaves of each of a file's columns, given the types in which they are decoded.
pub(super) fn leaves_of(footer: &FileMetaData, stored: &Fields) -> Result<Vec<Vec<Leaf>>> {
    let hybrid = Hybrid::of(footer)?;
    let schema = spark_schema(footer)?;
    let mut spark_types = Vec::new();
    name_leaves(&DataType::Struct(stored.clone()), &schema, &mut spark_types);
    let mut variants = Vec::new();
    find_variants(footer.schema(), false, &mut variants);
    let columns = footer.schema_descr().columns();

    let mut all = Vec::new();
    let mut at = 0;
    for column in stored {
        let mut leaves = Vec::new();
        map_leaves(column, &mut |stored| {
            let is_int96 = columns
                .get(at)
                .is_some_and(|column| column.physical_type() == PhysicalType::INT96);
            leaves.push(match spark_types[at] {
                _ if variants.get(at) == Some(&true) => Leaf::Lacking(VARIANT.into()),
                "variant" => Leaf::Lacking(VARIANT.into()),
                COLLATED if *stored == DataType::Utf8 => Leaf::Lacking(COLLATED.into()),
                name => Leaf::of_spark_type(name, stored)
                    .unwrap_or_else(|| hybrid.leaf(stored, is_int96)),
            });
            at += 1;
            stored.clone()
        });
        all.push(leaves);
    }
    Ok(all)
}

/// Returns the schema that Spark has noted, if it has a type that Parquet's own schema hides.
fn spark_schema(footer: &FileMetaData) -> Result<Value> {
    let hidden = ["\"interval ", "\"variant\"", SPARK_COLLATIONS];
    match mark(footer, SPARK_SCHEMA) {
        Some(text) if hidden.iter().any(|word| text.contains(word)) => serde_json::from_str(text)
            .map_err(|error| Error::data(format!("its {SPARK_SCHEMA} is not JSON: {error}"))),
        _ => Ok(Value::Null),
    }
}

/// Adds Spark's name for the type of each leaf, or an empty name. Fields match by name, since other
/// writers pass Spark's schema on after they have changed the columns.
fn name_leaves<'a>(stored: &DataType, in_spark: &'a Value, names: &mut Vec<&'a str>) {
    match stored {
        DataType::Struct(fields) if in_spark["type"] == "struct" => {
            let known = in_spark["fields"].as_array().map_or(&[][..], Vec::as_slice);
            for field in fields {
                let own = known.iter().find(|own| own["name"] == **field.name());
                let own = own.unwrap_or(&Value::Null);
                let first = names.len();
                name_leaves(field.data_type(), &own["type"], names);
                if own["metadata"][SPARK_COLLATIONS].is_object() {
                    for name in names[first..].iter_mut().filter(|name| **name == "string") {
                        *name = COLLATED;
                    }
                }
            }
        }
        DataType::List(item) if in_spark["type"] == "array" => {
            name_leaves(item.data_type(), &in_spark["elementType"], names);
        }
        DataType::Map(entries, _)
            if in_spark["type"] == "map"
                && let Some((key, value)) = key_and_value(entries) =>
        {
            name_leaves(key.data_type(), &in_spark["keyType"], names);
            name_leaves(value.data_type(), &in_spark["valueType"], names);
        }
        _ => {
            let name = in_spark.as_str().unwrap_or_default();
            names.extend(repeat_n(name, statistics::leaves(stored)));
        }
    }
}

/// Adds, for each leaf, whether it lies in a group that is annotated as a variant.
fn find_variants(part: &Type, is_inside: bool, found: &mut Vec<bool>) {
    if part.is_primitive() {
        found.push(is_inside);
        return;
    }
    let annotation = part.get_basic_info().logical_type_ref();
    let is_inside = is_inside || matches!(annotation, Some(LogicalType::Variant(_)));
    for field in part.get_fields() {
        find_variants(field, is_inside, found);
    }
}
