//! Delta tables that other engines have written or will read.
//!
//! Most tests write the other engine's log entries by hand, as the Delta protocol describes them.

mod change_feed;
mod column_mapping;
mod columns;
mod engines;
mod log_features;
mod maintenance;
mod properties;
mod rules;

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::harness::Sandbox;

const HOUR_MS: i64 = 3_600_000;

fn now_ms() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    elapsed.as_millis() as i64
}

/// Writes one entry of the log of the table `t`.
fn put_entry(sandbox: &Sandbox, version: u64, actions: &[Value]) {
    let log = sandbox.path("warehouse/t/_delta_log");
    fs::create_dir_all(&log).unwrap();
    let text: String = actions.iter().map(|action| format!("{action}\n")).collect();
    fs::write(log.join(format!("{version:020}.json")), text).unwrap();
}

/// The actions of one kind in a version of the table `t`.
fn actions(sandbox: &Sandbox, version: u64, kind: &str) -> Vec<Value> {
    let entry = sandbox.log_entry("t", version);
    let chosen = entry.iter().filter_map(|action| action.get(kind));
    chosen.cloned().collect()
}

/// Commits `version` of the table `t` as another engine would, with these properties.
fn set_properties(sandbox: &Sandbox, version: u64, properties: Value) {
    let mut metadata = actions(sandbox, 0, "metaData").remove(0);
    metadata["configuration"] = properties;
    put_entry(sandbox, version, &[json!({"metaData": metadata})]);
}

/// Changes each action of one kind in a version of the table `t`.
fn edit_entry(sandbox: &Sandbox, version: u64, kind: &str, edit: impl Fn(&mut Value)) {
    let mut entry = sandbox.log_entry("t", version);
    for action in entry.iter_mut().filter_map(|action| action.get_mut(kind)) {
        edit(action);
    }
    put_entry(sandbox, version, &entry);
}

/// Changes the list of columns with which the table `t` was created.
fn edit_columns(sandbox: &Sandbox, edit: impl Fn(&mut Value)) {
    edit_entry(sandbox, 0, "metaData", |metadata| {
        let text = metadata["schemaString"].as_str().unwrap();
        let mut schema: Value = serde_json::from_str(text).unwrap();
        edit(&mut schema["fields"]);
        metadata["schemaString"] = schema.to_string().into();
    });
}

/// Gives the table `t` these features from its creation on.
fn set_features(sandbox: &Sandbox, reader: &[&str], writer: &[&str]) {
    edit_entry(sandbox, 0, "protocol", |protocol| {
        *protocol = json!({
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": reader,
            "writerFeatures": writer,
        });
    });
}

fn after(script: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(script);
    sandbox
}

/// The paths that a `VACUUM` lists, from the folder of the table `t` on.
fn vacuumed(sandbox: &Sandbox, statement: &str) -> Vec<String> {
    let below_table = |row: &Value| {
        let (_, rest) = row["path"].as_str()?.split_once("warehouse/t/")?;
        Some(rest.to_owned())
    };
    let rows = sandbox.sql(statement);
    rows.iter().map(|row| below_table(row).unwrap()).collect()
}
