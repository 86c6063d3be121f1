//! `DESCRIBE HISTORY`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use redeal_common::Result;
use redeal_table::properties::Properties;
use redeal_table::{Capability, Revision, TableName};
use serde_json::Value;

use super::{Columns, maps, table_with, times};
use crate::context::Context;

fn revisions(context: &Context, name: &TableName, limit: Option<u64>) -> Result<Vec<Revision>> {
    let limit = limit.map_or(usize::MAX, |limit| limit as usize);
    table_with(context, name, Capability::History)?.history(limit)
}

/// Returns the history as the statement prints it.
pub(super) fn as_text(context: &Context, name: &TableName, limit: Option<u64>) -> Result<Columns> {
    Ok(columns(context, &revisions(context, name, limit)?))
}

/// Returns the history as a query reads it, with the maps that Delta on Spark has.
pub(super) fn as_table(context: &Context, name: &TableName, limit: Option<u64>) -> Result<Columns> {
    let all = revisions(context, name, limit)?;
    let mut columns = columns(context, &all);
    for (name, values) in &mut columns {
        if *name == "operationParameters" {
            *values = maps(all.iter().map(|own| members(own.parameters.as_ref()?)))?;
        }
    }
    let bases: Int64Array = all.iter().map(|own| Some(own.base? as i64)).collect();
    columns.push(("readVersion", Arc::new(bases)));
    let metrics = maps(all.iter().map(|own| members(own.metrics.as_ref()?)))?;
    columns.push(("operationMetrics", metrics));
    Ok(columns)
}

fn members(json: &str) -> Option<Properties> {
    let object: BTreeMap<String, Value> = serde_json::from_str(json).ok()?;
    let as_text = |(key, value): (String, Value)| match value {
        Value::String(text) => (key, text),
        other => (key, other.to_string()),
    };
    Some(object.into_iter().map(as_text).collect())
}

fn columns(context: &Context, all: &[Revision]) -> Columns {
    let text = |value: fn(&Revision) -> Option<String>| -> ArrayRef {
        Arc::new(all.iter().map(value).collect::<StringArray>())
    };
    let versions: Int64Array = all.iter().map(|revision| revision.version as i64).collect();
    vec![
        ("version", Arc::new(versions)),
        (
            "timestamp",
            times(context, all.iter().map(|revision| revision.time_ms)),
        ),
        ("operation", text(|revision| revision.operation.clone())),
        (
            "operationParameters",
            text(|revision| revision.parameters.clone()),
        ),
        ("engineInfo", text(|revision| revision.engine.clone())),
        (
            "job_id",
            text(|revision| Some(revision.receipt.as_ref()?["job_id"].as_str()?.to_owned())),
        ),
        (
            "receipt",
            text(|revision| revision.receipt.as_ref().map(Value::to_string)),
        ),
    ]
}
