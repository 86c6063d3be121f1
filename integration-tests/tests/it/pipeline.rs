//! A week of a nightly pipeline that was written for Spark, against the tables that Spark gave.

use std::path::Path;

use crate::harness::{BINARY, Process, Sandbox};

const RUNNER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/pipeline/on_redeal.py");

/// Each script runs twice under its key, so this shows both the results and that a rerun adds
/// nothing.
#[test]
fn the_week_runs_unchanged_and_gives_sparks_tables() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.python_program(Path::new(RUNNER));
    command
        .arg(BINARY)
        .arg(sandbox.path("week"))
        .arg("--job-keys");
    Process::start(&mut command).wait().succeeded();
}
