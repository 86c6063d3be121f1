//! Changes by other writers that reach a rerun by a side door: through files, or through rows that
//! it only appends to.

use std::fs;

use super::{EXIT_CONFLICT, NEEDS_READY, REFUSAL, days_in, make_ready, run_day, with_fin};
use crate::harness::Sandbox;

/// Runs Monday's script up to its pause, between `first` and `rest`, and returns the script.
fn interrupted(sandbox: &Sandbox, first: &str, rest: &str) -> String {
    let script = format!("{first}; {NEEDS_READY}; {rest}");
    run_day(sandbox, "mon", &script).failed(1, &["ready.csv"]);
    make_ready(sandbox);
    script
}

#[test]
fn a_table_is_guarded_when_it_is_read_through_its_manifests() {
    let sandbox = with_fin();
    sandbox.sql("CREATE TABLE s (ds string)");
    let script = interrupted(
        &sandbox,
        "INSERT OVERWRITE s SELECT '${ds}'; GENERATE symlink_format_manifest FOR TABLE s",
        "INSERT INTO fin SELECT * FROM manifest.`warehouse/s/_symlink_format_manifest`",
    );
    run_day(&sandbox, "tue", &script).succeeded();
    run_day(&sandbox, "mon", &script).failed(EXIT_CONFLICT, &[REFUSAL, "has changed rows"]);
    assert_eq!(days_in(&sandbox, "fin"), ["tue"]);
}

#[test]
fn an_export_is_guarded_through_any_path_and_must_have_its_files() {
    for source in ["stage", "stage/*/*.parquet", "stage/x"] {
        let sandbox = with_fin();
        let script = interrupted(
            &sandbox,
            "COPY (SELECT '${ds}' ds) TO 'stage/x'",
            &format!("INSERT INTO fin SELECT * FROM parquet.`{source}`"),
        );
        sandbox.sql("COPY (SELECT 'other' ds) TO 'other'");
        let data_file = |folder: &str| {
            let files = fs::read_dir(sandbox.path(folder)).unwrap();
            let mut paths = files.map(|file| file.unwrap().path());
            paths.find(|path| path.extension().is_some_and(|end| end == "parquet"))
        };
        fs::remove_file(data_file("stage/x").unwrap()).unwrap();
        fs::copy(
            data_file("other").unwrap(),
            sandbox.path("stage/x/a.parquet"),
        )
        .unwrap();
        run_day(&sandbox, "mon", &script).failed(EXIT_CONFLICT, &[REFUSAL, "stage/x no longer"]);
        assert!(days_in(&sandbox, "fin").is_empty(), "{source}");
    }
}

#[test]
fn a_converted_table_is_guarded_and_a_killed_conversion_is_in_nobodys_way() {
    let sandbox = with_fin();
    sandbox.sql("COPY (SELECT 'mon' ds) TO 'x'");
    fs::create_dir(sandbox.path("x/_delta_log")).unwrap();
    fs::write(sandbox.path("x/_delta_log/.tmpAAAAAA"), "").unwrap();
    let script = interrupted(
        &sandbox,
        "CONVERT TO DELTA parquet.`x`",
        "INSERT INTO fin SELECT * FROM delta.`x`",
    );
    sandbox.sql("INSERT OVERWRITE delta.`x` SELECT 'tue'");
    run_day(&sandbox, "mon", &script).failed(EXIT_CONFLICT, &[REFUSAL]);
}

#[test]
fn an_append_is_refused_only_if_what_its_script_cleared_has_been_filled_again() {
    const APPEND: &str = "INSERT INTO t SELECT 1, '${ds}'";
    for (layout, clear) in [
        ("", "DELETE FROM t AS old WHERE old.ds = '${ds}'"),
        ("PARTITIONED BY (ds)", "DELETE FROM t WHERE ds = '${ds}'"),
        (
            "PARTITIONED BY (ds)",
            "ALTER TABLE t DROP IF EXISTS PARTITION (ds = '${ds}')",
        ),
        (
            "PARTITIONED BY (ds)",
            "TRUNCATE TABLE t PARTITION (ds = '${ds}')",
        ),
        (
            "PARTITIONED BY (ds)",
            "INSERT INTO t REPLACE WHERE ds = '${ds}' SELECT 0, '${ds}'",
        ),
        (
            "PARTITIONED BY (ds)",
            "INSERT OVERWRITE t SELECT 0, '${ds}'",
        ),
    ] {
        for (other_day, status) in [("tue", 0), ("mon", EXIT_CONFLICT)] {
            let sandbox = Sandbox::new();
            sandbox.sql(&format!("CREATE TABLE t (n int, ds string) {layout}"));
            let script = interrupted(&sandbox, clear, APPEND);
            sandbox.sql(&script.replace("${ds}", other_day));
            let rerun = run_day(&sandbox, "mon", &script);
            assert_eq!(rerun.status, Some(status), "{clear}: {}", rerun.stderr);
            let loads = days_in(&sandbox, "t WHERE n = 1 AND ds = 'mon'");
            assert_eq!(loads.len(), 1, "{clear} beside {other_day}");
        }
    }
}

#[test]
fn a_full_refresh_never_ends_with_two_days() {
    let sandbox = with_fin();
    let script = interrupted(
        &sandbox,
        "TRUNCATE TABLE fin",
        "INSERT INTO fin SELECT '${ds}'",
    );
    run_day(&sandbox, "tue", &script).succeeded();
    run_day(&sandbox, "mon", &script)
        .failed(EXIT_CONFLICT, &[REFUSAL, "may have put rows into fin"]);
    assert_eq!(days_in(&sandbox, "fin"), ["tue"]);
}

#[test]
fn a_check_that_has_passed_is_skipped_and_none_passes_on_another_runs_rows() {
    let sandbox = with_fin();
    let script = "SELECT assert_true(count(*) = 0) FROM fin WHERE ds = '${ds}';
                  INSERT INTO fin SELECT '${ds}'";
    run_day(&sandbox, "mon", script).succeeded();
    run_day(&sandbox, "mon", script).failed(0, &["the check is skipped"]);

    sandbox.sql("CREATE TABLE s (ds string)");
    let script = "INSERT OVERWRITE s SELECT '${ds}';
                  SELECT assert_true(ds = 'wed') FROM s;
                  INSERT INTO fin SELECT '${ds} is sound'";
    run_day(&sandbox, "tue", script).failed(1, &[]);
    run_day(&sandbox, "wed", script).succeeded();
    run_day(&sandbox, "tue", script).failed(EXIT_CONFLICT, &[REFUSAL]);
    assert_eq!(days_in(&sandbox, "fin"), ["mon", "wed is sound"]);
}

#[test]
fn a_database_that_another_run_has_dropped_is_named_and_no_draft_keeps_one() {
    let sandbox = Sandbox::new();
    let script = interrupted(
        &sandbox,
        "CREATE DATABASE IF NOT EXISTS w",
        "CREATE TABLE w.s AS SELECT 1 a; DROP TABLE w.s; DROP DATABASE w",
    );
    let entries = sandbox.path("warehouse/w.db/_redeal.catalog");
    fs::create_dir_all(&entries).unwrap();
    fs::write(entries.join(".tmpAAAAAA"), "").unwrap();
    run_day(&sandbox, "tue", &script).succeeded();
    run_day(&sandbox, "mon", &script).failed(EXIT_CONFLICT, &["the database w has been dropped"]);
}

#[test]
fn a_merge_that_inserts_is_an_append_and_a_compaction_brings_no_rows_back() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (n int, ds string) PARTITIONED BY (ds)");
    let script = interrupted(
        &sandbox,
        "DELETE FROM t WHERE ds = '${ds}';
         INSERT INTO t SELECT 1, '${ds}'; INSERT INTO t SELECT 2, '${ds}'",
        "INSERT INTO t SELECT 3, '${ds}'",
    );
    sandbox.sql("INSERT INTO t SELECT 1, 'tue'; OPTIMIZE t");
    run_day(&sandbox, "mon", &script).succeeded();
    assert_eq!(days_in(&sandbox, "t"), ["mon", "mon", "mon", "tue"]);

    let sandbox = with_fin();
    let script = interrupted(
        &sandbox,
        "DELETE FROM fin WHERE ds = '${ds}'",
        "MERGE INTO fin USING (SELECT '${ds}' ds) s ON false WHEN NOT MATCHED THEN INSERT *",
    );
    sandbox.sql(&script.replace("${ds}", "mon"));
    run_day(&sandbox, "mon", &script).failed(EXIT_CONFLICT, &[REFUSAL]);
}

#[test]
fn an_export_that_the_script_has_converted_and_changed_is_still_its_own() {
    let sandbox = with_fin();
    let script = interrupted(
        &sandbox,
        "COPY (SELECT '${ds}' ds) TO 'x'; CONVERT TO DELTA parquet.`x`;
         INSERT INTO delta.`x` SELECT 'more'",
        "INSERT INTO fin SELECT * FROM delta.`x`",
    );
    run_day(&sandbox, "mon", &script).succeeded();
    assert_eq!(days_in(&sandbox, "fin"), ["mon", "more"]);
}
