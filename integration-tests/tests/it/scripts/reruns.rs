//! The statements of scripts under a job key.

use std::fs;

use redeal_common::Phase;

use super::{EXIT_CONFLICT, EXIT_FAILED, lines, with_table};
use crate::harness::{Outcome, Process, Sandbox, eventually};

/// A query that fails while the sandbox has no file `ready.csv`.
const NEEDS_READY: &str = "SELECT count(*) FROM csv.`ready.csv`";

fn start_day(sandbox: &Sandbox, day: &str, script: &str) -> Process {
    let variable = format!("day={day}");
    sandbox.start_sql(&["--job-key", day, "--hivevar", &variable], script)
}

fn run_day(sandbox: &Sandbox, day: &str, script: &str) -> Outcome {
    start_day(sandbox, day, script).wait()
}

fn make_ready(sandbox: &Sandbox) {
    fs::write(sandbox.path("ready.csv"), "a\n1\n").unwrap();
}

#[test]
fn a_script_that_is_killed_after_any_statement_ends_as_if_it_had_run_once() {
    let script = "DECLARE before = (SELECT count(*) FROM t);
        CREATE DATABASE d; CREATE FUNCTION d.f(n bigint) RETURN n + 10; CREATE VIEW d.v AS SELECT d.f(id) AS id, p FROM t;
        CREATE TEMPORARY TABLE s AS SELECT * FROM d.v; CREATE TEMP VIEW w AS SELECT * FROM s;
        CREATE TABLE next LIKE t; FROM w INSERT INTO next SELECT * INSERT INTO t SELECT * WHERE p = 0;
        CREATE OR REPLACE TABLE t AS SELECT id + 1 AS id, p FROM t;
        ALTER TABLE t RENAME TO old; ALTER TABLE next RENAME TO t; INSERT INTO t SELECT sum(id), before FROM old;
        ALTER TABLE t DROP PARTITION (p = 1); RESTORE t TO VERSION AS OF 1 WHERE p = 1; DROP DATABASE d CASCADE";
    let jobs = 19;
    for ordinal in 1..jobs {
        let mut sandbox = with_table();
        sandbox.allow_gates();
        sandbox.hold(Phase::Record, ordinal);
        let mut run = start_day(&sandbox, "mon", script);
        eventually("the run is held", || {
            run.assert_running();
            sandbox.has_reached(Phase::Record, &run).then_some(())
        });
        run.kill();
        sandbox.release(Phase::Record);
        let rerun = run_day(&sandbox, "mon", script);
        assert_eq!(
            rerun.status,
            Some(0),
            "killed at {ordinal}: {}",
            rerun.stderr
        );
        let totals = lines(&sandbox, "SELECT count(*), sum(id), max(p) FROM t");
        assert_eq!(totals, ["7,121,6"], "killed at {ordinal}");
    }
}

#[test]
fn a_rerun_goes_on_with_the_values_that_its_first_run_has_computed() {
    let sandbox = with_table();
    let script = format!(
        "DECLARE highest = (SELECT max(id) FROM t); DECLARE next = highest + 1; INSERT INTO t VALUES (next, 0);
         {NEEDS_READY}; INSERT INTO t VALUES (next, 1)"
    );
    run_day(&sandbox, "mon", &script).failed(EXIT_FAILED, &["ready.csv"]);
    make_ready(&sandbox);
    run_day(&sandbox, "mon", &script).succeeded();
    let added = lines(&sandbox, "SELECT * FROM t WHERE id > 5 ORDER BY p");
    assert_eq!(added, ["6,0", "6,1"]);
}

#[test]
fn a_value_is_computed_again_as_long_as_no_row_has_changed() {
    let sandbox = with_table();
    let script = "DECLARE n = (SELECT count(*) FROM t); CREATE TABLE IF NOT EXISTS log (n bigint);
        SELECT assert_true(n > 6, 'too few'); INSERT INTO log VALUES (n)";
    let first = run_day(&sandbox, "mon", script);
    assert!(first.stderr.contains("too few"), "{first:?}");
    sandbox.sql("INSERT INTO t VALUES (6, 0)");
    run_day(&sandbox, "mon", script).succeeded();
    assert_eq!(lines(&sandbox, "SELECT * FROM log"), ["7"]);
}

#[test]
fn a_rerun_refuses_what_another_run_has_put_in_the_place_of_its_own() {
    let load = "INSERT INTO fin SELECT * FROM s";
    let cases = [
        ("CREATE OR REPLACE VIEW s AS SELECT '${day}' AS day", load),
        ("CREATE OR REPLACE TABLE s AS SELECT '${day}' AS day", load),
        (
            "CREATE OR REPLACE FUNCTION f() RETURN '${day}'",
            "INSERT INTO fin SELECT f()",
        ),
        (
            "CREATE TABLE n AS SELECT '${day}' AS day; DROP TABLE IF EXISTS s; ALTER TABLE n RENAME TO s",
            load,
        ),
        (
            "CREATE OR REPLACE TABLE s AS SELECT '${day}' AS day",
            "DROP TABLE fin; ALTER TABLE s RENAME TO fin",
        ),
    ];
    for (fill, finish) in cases {
        let sandbox = Sandbox::new();
        sandbox.sql("CREATE TABLE fin (day string)");
        let start = format!("{fill}; {NEEDS_READY}");
        let script = format!("{start}; {finish}");
        run_day(&sandbox, "mon", &script).failed(EXIT_FAILED, &["ready.csv"]);
        make_ready(&sandbox);
        run_day(&sandbox, "tue", &start).succeeded();
        let rerun = run_day(&sandbox, "mon", &script);
        assert_eq!(
            rerun.status,
            Some(EXIT_CONFLICT),
            "{script}\n{}",
            rerun.stderr
        );
    }
}
