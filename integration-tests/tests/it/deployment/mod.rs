//! The Compose file and the Helm chart. No container runs: their commands run as plain processes.

mod chart;
mod compose;

use serde_json::Value;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// The items of an array, or none if the field is absent.
fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn texts(array: &Value) -> Vec<String> {
    items(array).iter().map(text).collect()
}
