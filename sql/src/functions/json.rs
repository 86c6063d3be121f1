//! Functions of JSON text.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::Field;
use arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::common::{Result, not_impl_err};
use serde_json::value::RawValue;

use crate::errors::to_datafusion;

/// `get_json_object`, which gives NULL for text that is not JSON, and for a path that leads nowhere.
pub(super) fn get(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let value = |(json, path): (Option<&str>, Option<&str>)| match json.zip(path) {
        Some((_, path)) if path.contains('*') => not_impl_err!("`*` in the path of get_json_object()"),
        row => Ok(row.and_then(|(json, path)| follow(json, path))),
    };
    let rows = columns[0].as_string::<i32>().iter().zip(columns[1].as_string::<i32>());
    Ok(Arc::new(rows.map(value).collect::<Result<StringArray>>()?))
}

fn follow(json: &str, path: &str) -> Option<String> {
    let (mut value, mut path) = (serde_json::from_str::<&RawValue>(json).ok()?.get(), path.strip_prefix('$')?);
    while !path.is_empty() {
        let member =
            |name: &str| Some(serde_json::from_str::<HashMap<String, &RawValue>>(value).ok()?.get(name)?.get());
        (value, path) = if let Some(rest) = path.strip_prefix('.') {
            let (name, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
            (member(name)?, rest)
        } else if let Some((name, rest)) = path.strip_prefix("['").and_then(|rest| rest.split_once("']")) {
            (member(name)?, rest)
        } else {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            (serde_json::from_str::<Vec<&RawValue>>(value).ok()?.get(index.parse::<usize>().ok()?)?.get(), rest)
        };
    }
    let (mut in_string, mut escaped) = (false, false);
    let is_kept = |c: &char| {
        (in_string, escaped) = (in_string != (*c == '"' && !escaped), *c == '\\' && !escaped);
        in_string || !c.is_ascii_whitespace()
    };
    serde_json::from_str(value).unwrap_or_else(|_| Some(value.chars().filter(is_kept).collect()))
}

pub(super) fn write(columns: &[ArrayRef]) -> Result<ArrayRef> {
    let field = Arc::new(Field::new("", columns[0].data_type().clone(), true));
    let options = EncoderOptions::default().with_timestamp_format("%Y-%m-%dT%H:%M:%S%.3f".into());
    let options = options.with_timestamp_tz_format("%Y-%m-%dT%H:%M:%S%.3f%:z".into());
    let mut encoder = make_encoder(&field, &columns[0], &options)?;
    let text = |row| {
        let mut bytes = (!encoder.is_null(row)).then(Vec::new)?;
        encoder.encode(row, &mut bytes);
        String::from_utf8(bytes).ok()
    };
    Ok(Arc::new((0..columns[0].len()).map(text).collect::<StringArray>()))
}

pub(super) fn read(columns: &[ArrayRef]) -> Result<ArrayRef> {
    redeal_table::parse_json(columns[0].as_string(), columns[1].data_type()).map_err(to_datafusion)
}
