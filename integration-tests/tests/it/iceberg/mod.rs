//! Iceberg tables, with pyiceberg as their other reader and writer.

mod catalogs;
mod commits;
mod evolution;
mod glue;
mod maintenance;
mod reads;
mod writes;

use serde_json::Value;

use crate::footers::values;
use crate::harness::{RestCatalog, Sandbox};

/// The table of most tests, as redeal and as pyiceberg name it.
const T: &str = "lake.db.t";
const OWN_NAME: &str = "db.t";

/// Returns a sandbox with a REST catalog, in which `t` has the ids 0 to 5 in the partitions 0 and 1.
fn with_table() -> (Sandbox, RestCatalog) {
    let mut sandbox = Sandbox::new();
    let catalog = RestCatalog::start(&mut sandbox);
    sandbox.sql(&format!(
        "CREATE TABLE {T} PARTITIONED BY (p) AS SELECT id, id % 2 AS p FROM range(6)"
    ));
    (sandbox, catalog)
}

fn ids_in(sandbox: &Sandbox, table: &str) -> Value {
    values(sandbox, &format!("SELECT id FROM {table} ORDER BY id"))
}

/// Asserts that redeal and pyiceberg read these ids from the first column of `t`.
#[track_caller]
fn assert_ids(sandbox: &Sandbox, expected: &[i64]) {
    assert_eq!(ids_in(sandbox, T), Value::from(expected), "by redeal");
    let rows = sandbox.pyiceberg("rows", &[OWN_NAME]);
    let rows = rows.as_array().unwrap().iter();
    let mut ids = Vec::from_iter(rows.map(|row| row[0].as_i64().unwrap()));
    ids.sort_unstable();
    assert_eq!(ids, expected, "by pyiceberg");
}
