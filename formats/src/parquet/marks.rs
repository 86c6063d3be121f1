//! Reads the marks in a Parquet footer that change what its values mean.

use std::iter::repeat_n;

use arrow::datatypes::{DataType, Fields};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type;
use redeal_common::{Error, Result};
use serde_json::Value;

use super::statistics;
use crate::columns::{key_and_value, map_leaves};
use crate::stored::{Hybrid, Leaf};

const SPARK_SCHEMA: &str = "org.apache.spark.sql.parquet.row.metadata";
const SPARK_COLLATIONS: &str = "__COLLATIONS";
const VARIANT: &str = "VARIANT";
const COLLATED: &str = "STRING with a collation";

fn hybrid_of(footer: &FileMetaData) -> Result<Hybrid> {
    Hybrid::of_parquet(&|key| mark(footer, key))
}

fn leaf_of(stored: &DataType, is_int96: bool, hybrid: &Hybrid) -> Leaf {
    match stored {
        DataType::FixedSizeBinary(_) if is_int96 => Leaf::Int96(hybrid.int96.clone()),
        DataType::Interval(_) => Leaf::Unreadable(
            "is a Parquet INTERVAL, whose months and days no type of redeal's holds together",
        ),
        _ => hybrid.leaf(stored),
    }
}

/// Says whether a file counts any of its dates or times in the hybrid calendar.
pub fn has_hybrid_calendar(footer: &FileMetaData) -> Result<bool> {
    let hybrid = hybrid_of(footer)?;
    Ok(hybrid.dates || hybrid.int96.is_some())
}

/// Returns the value of a key in the footer. A key without a value has the empty one.
fn mark<'a>(footer: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let pairs = footer.key_value_metadata()?;
    let pair = pairs.iter().find(|pair| pair.key == key)?;
    Some(pair.value.as_deref().unwrap_or_default())
}

/// Returns the leaves of each of a file's columns, given the types in which they are decoded.
pub(super) fn leaves_of(footer: &FileMetaData, stored: &Fields) -> Result<Vec<Vec<Leaf>>> {
    let hybrid = hybrid_of(footer)?;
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
                    .unwrap_or_else(|| leaf_of(stored, is_int96, &hybrid)),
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
