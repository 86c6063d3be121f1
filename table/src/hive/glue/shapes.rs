//! Glue's tables and partitions as the Thrift structs of a metastore, and back.
//!
//! The members that have no field of their own travel as JSON in one further field, so that an entry
//! goes back to Glue with all that it came with.

use serde_json::{Map, Value as Json, json};

use crate::hive::field_ids::*;
use crate::hive::wire::{Pairs, Record, Value};

/// The id of that further field.
const OTHERS: i16 = 1000;

enum Shape {
    Text,
    Number,
    Texts,
    Pairs,
    Struct(Members),
    Structs(Members),
}

/// The id of each field, with its name in Glue.
type Members = &'static [(i16, &'static str, Shape)];

const COLUMN: Members = &[
    (COLUMN_NAME, "Name", Shape::Text),
    (COLUMN_TYPE, "Type", Shape::Text),
    (COLUMN_COMMENT, "Comment", Shape::Text),
];
const SERDE_INFO: Members = &[
    (SERDE_CLASS, "SerializationLibrary", Shape::Text),
    (SERDE_PARAMETERS, "Parameters", Shape::Pairs),
];
const SKEWED_INFO: Members = &[(SKEWED_COLUMNS, "SkewedColumnNames", Shape::Texts)];
const STORAGE: Members = &[
    (COLUMNS, "Columns", Shape::Structs(COLUMN)),
    (LOCATION, "Location", Shape::Text),
    (INPUT_FORMAT, "InputFormat", Shape::Text),
    (OUTPUT_FORMAT, "OutputFormat", Shape::Text),
    (BUCKETS, "NumberOfBuckets", Shape::Number),
    (SERDE, "SerdeInfo", Shape::Struct(SERDE_INFO)),
    (STORAGE_PARAMETERS, "Parameters", Shape::Pairs),
    (SKEW, "SkewedInfo", Shape::Struct(SKEWED_INFO)),
];
const TABLE: Members = &[
    (TABLE_NAME, "Name", Shape::Text),
    (DATABASE, "DatabaseName", Shape::Text),
    (OWNER, "Owner", Shape::Text),
    (CREATE_TIME, "CreateTime", Shape::Number),
    (TABLE_STORAGE, "StorageDescriptor", Shape::Struct(STORAGE)),
    (PARTITION_KEYS, "PartitionKeys", Shape::Structs(COLUMN)),
    (TABLE_PARAMETERS, "Parameters", Shape::Pairs),
    (ORIGINAL_TEXT, "ViewOriginalText", Shape::Text),
    (EXPANDED_TEXT, "ViewExpandedText", Shape::Text),
    (TABLE_TYPE, "TableType", Shape::Text),
];
const PARTITION: Members = &[
    (PARTITION_VALUES, "Values", Shape::Texts),
    (DATABASE, "DatabaseName", Shape::Text),
    (PARTITION_TABLE, "TableName", Shape::Text),
    (CREATE_TIME, "CreationTime", Shape::Number),
    (
        PARTITION_STORAGE,
        "StorageDescriptor",
        Shape::Struct(STORAGE),
    ),
    (PARTITION_PARAMETERS, "Parameters", Shape::Pairs),
];

/// The members that a request may give to a table or a partition. Glue sets the others itself.
const WRITABLE: [&str; 14] = [
    "Description",
    "LastAccessTime",
    "LastAnalyzedTime",
    "Name",
    "Owner",
    "Parameters",
    "PartitionKeys",
    "Retention",
    "StorageDescriptor",
    "TableType",
    "TargetTable",
    "Values",
    "ViewExpandedText",
    "ViewOriginalText",
];

pub(super) fn table_from(table: &Json) -> Record {
    to_record(table, TABLE)
}

pub(super) fn partition_from(partition: &Json) -> Record {
    to_record(partition, PARTITION)
}

pub(super) fn table_input(table: &Record) -> Json {
    input(to_json(table, TABLE))
}

pub(super) fn partition_input(partition: &Record) -> Json {
    input(to_json(partition, PARTITION))
}

/// Returns the `VersionId` with which a table was read.
pub(super) fn version_of(table: &Record) -> Option<Json> {
    to_json(table, TABLE).remove("VersionId")
}

fn input(mut members: Map<String, Json>) -> Json {
    members.retain(|key, value| WRITABLE.contains(&key.as_str()) && *value != "");
    members.into()
}

fn to_record(json: &Json, members: Members) -> Record {
    let mut others = json.as_object().cloned().unwrap_or_default();
    others.retain(|_, value| !value.is_null());
    let mut record = Record::default();
    for (id, name, shape) in members {
        if let Some(value) = others.remove(*name) {
            record = record.with(*id, to_value(&value, shape));
        }
    }
    if others.is_empty() {
        return record;
    }
    record.with(OTHERS, &*Json::from(others).to_string())
}

fn to_value(json: &Json, shape: &Shape) -> Value {
    let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
    let items = || json.as_array().into_iter().flatten();
    match shape {
        Shape::Text => text(json).as_str().into(),
        Shape::Number => Value::I32(json.as_f64().unwrap_or_default() as i32),
        Shape::Texts => Value::texts(items().map(text)),
        Shape::Pairs => {
            let pairs = json.as_object().into_iter().flatten();
            Value::from(&Pairs::from_iter(
                pairs.map(|(key, own)| (key.clone(), text(own))),
            ))
        }
        Shape::Struct(members) => to_record(json, members).into(),
        Shape::Structs(members) => Value::records(items().map(|own| to_record(own, members))),
    }
}

fn to_json(record: &Record, members: Members) -> Map<String, Json> {
    let mut json: Map<_, _> = serde_json::from_slice(record.bytes(OTHERS)).unwrap_or_default();
    for (id, name, shape) in members.iter().filter(|(id, ..)| record.0.contains_key(id)) {
        let value = match shape {
            Shape::Text => json!(record.text(*id)),
            Shape::Number => json!(record.number(*id)),
            Shape::Texts => json!(record.texts(*id)),
            Shape::Pairs => json!(record.pairs(*id)),
            Shape::Struct(members) => to_json(&record.record(*id), members).into(),
            Shape::Structs(members) => {
                let records = record.records(*id).into_iter();
                records.map(|own| to_json(&own, members)).collect()
            }
        };
        json.insert((*name).into(), value);
    }
    json
}
