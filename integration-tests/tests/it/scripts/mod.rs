//! What a team's nightly scripts use beyond plain writes and queries.

mod check;
mod definitions;
mod diff;
mod example;
mod faults;
mod functions;
mod multi_insert;
mod reruns;
mod temporary_tables;
mod variables;
mod views;

use serde_json::Value;

use crate::harness::{Outcome, Sandbox};

const EXIT_FAILED: i32 = 1;
const EXIT_INVALID: i32 = 2;
const EXIT_CONFLICT: i32 = 3;

/// Runs statements that must succeed, and returns their rows as lines of CSV without the headers.
#[track_caller]
fn lines(sandbox: &Sandbox, sql: &str) -> Vec<String> {
    lines_of(sandbox.start(&["sql", "--format", "csv", "-e", sql]).wait())
}

#[track_caller]
fn lines_of(outcome: Outcome) -> Vec<String> {
    let printed = outcome.succeeded().stdout;
    printed.lines().skip(1).map(str::to_owned).collect()
}

/// Asserts that each script is refused with its message.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, cases: &[(&str, &str)]) {
    for (sql, message) in cases {
        let outcome = sandbox.try_sql(sql);
        let stderr = &outcome.stderr;
        assert_eq!(outcome.status, Some(EXIT_INVALID), "{sql}\n{stderr}");
        assert!(stderr.contains(message), "{sql}\n{stderr}");
    }
}

/// The receipt of a table's latest version.
fn receipt(sandbox: &Sandbox, table: &str) -> Value {
    let history = sandbox.sql(&format!("DESCRIBE HISTORY {table} LIMIT 1"));
    serde_json::from_str(history[0]["receipt"].as_str().unwrap()).unwrap()
}

/// A sandbox whose table `t` has the ids 0 to 5, in the partitions `p` = 0, 1 and 2.
fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 3 AS p FROM range(6)");
    sandbox
}
