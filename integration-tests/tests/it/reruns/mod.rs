//! A script that runs again with its job key ends as if it had run once, or refuses and says why.

mod disturbances;
mod model;

use std::fs;

use redeal_common::Phase;
use serde_json::json;

use crate::harness::{Failover, Outcome, Process, Sandbox};

const EXIT_CONFLICT: i32 = 3;
const REFUSAL: &str = "the script cannot go on under this job key";
/// A query that fails while the sandbox has no file `ready.csv`.
const NEEDS_READY: &str = "SELECT count(*) FROM csv.`ready.csv`";
const LOAD: &str = "INSERT INTO fin SELECT * FROM s";

fn with_fin() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.allow_gates();
    sandbox.sql("CREATE TABLE fin (ds string)");
    sandbox
}

/// Starts the script of one day, with the day as its key and as `${ds}`.
fn start_day(sandbox: &Sandbox, day: &str, script: &str) -> Process {
    let variable = format!("ds={day}");
    sandbox.start_sql(&["--job-key", day, "--hivevar", &variable], script)
}

fn run_day(sandbox: &Sandbox, day: &str, script: &str) -> Outcome {
    start_day(sandbox, day, script).wait()
}

fn make_ready(sandbox: &Sandbox) {
    fs::write(sandbox.path("ready.csv"), "a\n1\n").unwrap();
}

fn days_in(sandbox: &Sandbox, table: &str) -> Vec<String> {
    let rows = sandbox.sql(&format!("SELECT ds FROM {table} ORDER BY ds"));
    let day = |row: &serde_json::Value| row["ds"].as_str().unwrap().to_owned();
    rows.iter().map(day).collect()
}

#[test]
fn a_finished_statement_is_not_repeated_after_its_table_has_gone() {
    let sandbox = with_fin();
    let script =
        format!("CREATE TABLE IF NOT EXISTS s AS SELECT '${{ds}}' ds; {LOAD}; DROP TABLE s");
    for day in ["mon", "mon", "tue"] {
        let outcome = run_day(&sandbox, day, &script).succeeded();
        assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
    }
    assert_eq!(days_in(&sandbox, "fin"), ["mon", "tue"]);
    assert_eq!(sandbox.sql("SHOW TABLES").len(), 1);
}

#[test]
fn a_rerun_refuses_a_scratch_table_that_another_run_has_filled() {
    let fills = [
        "DROP TABLE IF EXISTS s; CREATE TABLE IF NOT EXISTS s AS SELECT '${ds}' ds",
        "CREATE TABLE IF NOT EXISTS s (ds string); INSERT OVERWRITE s SELECT '${ds}'",
        "CREATE TABLE IF NOT EXISTS s (ds string); TRUNCATE TABLE s; INSERT INTO s SELECT '${ds}'",
        "CREATE TABLE IF NOT EXISTS s (ds string); DELETE FROM s; INSERT INTO s SELECT '${ds}'",
        "DROP TABLE IF EXISTS s; COPY (SELECT '${ds}' ds) TO 'in/${ds}';
         CREATE EXTERNAL TABLE s LOCATION 'in/${ds}'",
    ];
    for fill in fills {
        let sandbox = with_fin();
        let script = format!("{fill}; {NEEDS_READY}; {LOAD}");
        run_day(&sandbox, "mon", &script).failed(1, &["ready.csv"]);
        make_ready(&sandbox);
        run_day(&sandbox, "tue", &script).succeeded();
        run_day(&sandbox, "mon", &script).failed(EXIT_CONFLICT, &[REFUSAL, "rerunGuard"]);
        assert_eq!(days_in(&sandbox, "fin"), ["tue"], "{fill}");
    }
}

#[test]
fn a_rerun_refuses_an_export_that_has_been_replaced_unless_the_guard_is_off() {
    let sandbox = with_fin();
    let script = format!(
        "COPY (SELECT '${{ds}}' ds) TO 'out'; {NEEDS_READY}; INSERT INTO fin SELECT * FROM parquet.`out`"
    );
    run_day(&sandbox, "mon", &script).failed(1, &["ready.csv"]);
    make_ready(&sandbox);
    fs::remove_dir_all(sandbox.path("out")).unwrap();
    run_day(&sandbox, "tue", &script).succeeded();
    run_day(&sandbox, "mon", &script).failed(
        EXIT_CONFLICT,
        &[REFUSAL, "out no longer holds the script's export"],
    );

    let unguarded = format!("SET redeal.rerunGuard=false; {script}");
    run_day(&sandbox, "mon", &unguarded).succeeded();
    assert_eq!(days_in(&sandbox, "fin"), ["tue", "tue"]);
}

#[test]
fn a_rerun_goes_on_after_changes_that_do_not_touch_its_own_rows() {
    let writes = [
        "INSERT INTO facts SELECT 1, '${ds}'",
        "INSERT OVERWRITE facts PARTITION (ds = '${ds}') SELECT 1",
    ];
    for write in writes {
        let sandbox = with_fin();
        let script = format!(
            "CREATE TABLE IF NOT EXISTS facts (n int) PARTITIONED BY (ds string); {write};
             INSERT INTO facts SELECT 2, '${{ds}}'; {NEEDS_READY};
             INSERT OVERWRITE fin SELECT DISTINCT ds FROM facts"
        );
        run_day(&sandbox, "mon", &script).failed(1, &["ready.csv"]);
        make_ready(&sandbox);
        run_day(&sandbox, "tue", &script).succeeded();
        sandbox.sql("OPTIMIZE facts; DELETE FROM facts WHERE ds = 'tue' AND n = 2");
        run_day(&sandbox, "mon", &script).succeeded();
        assert_eq!(days_in(&sandbox, "fin"), ["mon", "tue"], "{write}");
        assert_eq!(days_in(&sandbox, "facts"), ["mon", "mon", "tue"], "{write}");
    }
}

#[test]
fn a_reruns_drop_leaves_another_runs_table_alone() {
    let sandbox = with_fin();
    let script = format!(
        "DROP TABLE IF EXISTS s; CREATE TABLE s AS SELECT '${{ds}}' ds; {LOAD};
         {NEEDS_READY}; DROP TABLE s"
    );
    run_day(&sandbox, "mon", &script).failed(1, &["ready.csv"]);
    run_day(&sandbox, "tue", &script).failed(1, &["ready.csv"]);
    make_ready(&sandbox);
    run_day(&sandbox, "mon", &script).failed(0, &["has been dropped already"]);
    assert_eq!(days_in(&sandbox, "s"), ["tue"]);
    run_day(&sandbox, "tue", &script).succeeded();
    assert_eq!(days_in(&sandbox, "fin"), ["mon", "tue"]);
    assert_eq!(sandbox.sql("SHOW TABLES").len(), 1);
}

#[test]
fn a_rerun_passes_the_queries_of_a_database_that_its_script_has_dropped() {
    let sandbox = with_fin();
    let script = format!(
        "CREATE DATABASE d; USE d; CREATE TABLE s AS SELECT '${{ds}}' ds; SELECT * FROM s;
         DROP TABLE s; USE default; DROP DATABASE d; {NEEDS_READY}; INSERT INTO fin SELECT '${{ds}}'"
    );
    run_day(&sandbox, "mon", &script).failed(1, &["ready.csv"]);
    make_ready(&sandbox);
    run_day(&sandbox, "mon", &script).failed(0, &["can no longer run"]);
    assert_eq!(days_in(&sandbox, "fin"), ["mon"]);
    assert_eq!(sandbox.sql("SHOW DATABASES").len(), 1);
}

#[test]
fn a_reruns_query_warns_if_it_reads_another_runs_rows() {
    let sandbox = with_fin();
    let script = "INSERT OVERWRITE fin SELECT '${ds}'; SELECT * FROM fin";
    run_day(&sandbox, "mon", script).succeeded();
    run_day(&sandbox, "tue", script).succeeded();
    let warning = ["warning", "version 2 has changed rows of fin"];
    run_day(&sandbox, "mon", script).failed(0, &warning);
}

#[test]
fn one_text_under_one_key_runs_in_each_database() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE DATABASE a; CREATE DATABASE b");
    for database in ["a", "b"] {
        sandbox.sql(&format!("CREATE TABLE {database}.t AS SELECT 'old' ds"));
        let script = format!("USE {database}; DROP TABLE t; CREATE TABLE t AS SELECT '${{ds}}' ds");
        run_day(&sandbox, "mon", &script).succeeded();
        assert_eq!(days_in(&sandbox, &format!("{database}.t")), ["mon"]);
    }
}

#[test]
fn a_skipped_statement_warns_if_its_input_or_its_table_has_changed() {
    let sandbox = with_fin();
    fs::create_dir(sandbox.path("landing")).unwrap();
    fs::write(sandbox.path("landing/1.json"), r#"{"ds": "mon"}"#).unwrap();
    let script = format!("CREATE TABLE s AS SELECT * FROM json.`landing`; {LOAD}; DROP TABLE s");
    for _ in 0..2 {
        let unchanged = run_day(&sandbox, "mon", &script).succeeded();
        assert!(!unchanged.stderr.contains("warning"), "{unchanged:?}");
    }

    fs::write(sandbox.path("landing/2.json"), r#"{"ds": "late"}"#).unwrap();
    run_day(&sandbox, "mon", &script).failed(0, &["warning", "landing have changed since"]);
    assert_eq!(days_in(&sandbox, "fin"), ["mon"]);

    sandbox.sql("DROP TABLE fin; CREATE TABLE fin (ds string)");
    run_day(&sandbox, "mon", &script).failed(0, &["warning", "fin has been dropped or replaced"]);
    assert_eq!(days_in(&sandbox, "fin"), [""; 0]);
}

#[test]
fn a_change_to_the_catalog_that_was_killed_before_its_record_is_skipped() {
    let statements = [
        "CREATE DATABASE d",
        "CREATE EXTERNAL TABLE d.e (id int) LOCATION 'in'",
        "ALTER TABLE d.e ADD COLUMNS (n int)",
        "DROP TABLE d.e",
        "DROP TABLE fin",
        "DROP DATABASE d",
    ];
    let sandbox = with_fin();
    let script = statements.join(";");
    for ordinal in 0..statements.len() as u32 {
        sandbox.hold(Phase::Record, ordinal);
        let mut run = start_day(&sandbox, "mon", &script);
        sandbox.wait_until_held(Phase::Record, &mut run);
        run.kill();
        sandbox.release(Phase::Record);
    }
    run_day(&sandbox, "mon", &script).succeeded();
    assert_eq!(sandbox.last_report()["state"], "skipped");
    assert_eq!(sandbox.sql("SHOW TABLES"), [json!(null); 0]);
}

#[test]
fn a_run_that_wakes_after_its_retry_has_finished_makes_no_scratch_table() {
    let sandbox = with_fin();
    let script = format!(
        "CREATE TABLE IF NOT EXISTS s AS SELECT 'mon' ds FROM range(1); {LOAD}; DROP TABLE s"
    );
    sandbox.hold(Phase::Map, 0);
    let mut frozen = start_day(&sandbox, "mon", &script);
    sandbox.wait_until_held(Phase::Map, &mut frozen);
    let retry = sandbox.start_ungated(&["sql", "--job-key", "mon", "-e", &script]);
    retry.wait().succeeded();
    sandbox.release(Phase::Map);
    // It may fail, since the drop has taken its staging folder.
    frozen.wait();
    assert_eq!(days_in(&sandbox, "fin"), ["mon"]);
    assert_eq!(sandbox.sql("SHOW TABLES").len(), 1);
}

#[test]
fn the_next_leader_records_a_statement_that_it_takes_over() {
    let mut sandbox = with_fin();
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    let mut cluster = Failover::start(&sandbox, 1);
    let script = format!("CREATE TABLE s AS SELECT 'mon' ds; {LOAD}; DROP TABLE s");
    sandbox.hold(Phase::Record, 0);
    let client = cluster.start_sql(&["--job-key", "mon"], &script);
    sandbox.wait_until_held(Phase::Record, &mut cluster.coordinators[0]);
    cluster.coordinators[0].signal("KILL");
    sandbox.release(Phase::Record);
    client.wait().succeeded();

    let rerun = cluster.start_sql(&["--job-key", "mon"], &script);
    rerun.wait().succeeded();
    assert_eq!(days_in(&sandbox, "fin"), ["mon"]);
    assert_eq!(sandbox.sql("SHOW TABLES").len(), 1);
}

#[test]
fn a_failed_script_says_which_statements_have_committed() {
    let sandbox = with_fin();
    let start = "INSERT INTO fin VALUES ('a');\nSELECT 1;\nCOPY (SELECT 1 n) TO '${ds}';\n";
    let cases = [
        ("mon", "SELECT * FROM none", 2, "fin version 1 (line 1)"),
        ("tue", "SELECT ${unset}", 2, "an export to tue (line 3)"),
        (
            "wed",
            "INSERT INTO fin SELECT string(1 DIV id) FROM range(1)",
            1,
            "fin was not changed by this statement",
        ),
    ];
    for (day, failing, status, note) in cases {
        let outcome = run_day(&sandbox, day, &format!("{start}{failing}"));
        outcome.failed(status, &["earlier statements have committed", note]);
        assert!(!outcome.stderr.contains("no table was changed"), "{day}");
    }
}
