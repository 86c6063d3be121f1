//! `DROP TABLE` that is killed, or that races with a `CREATE TABLE` of the same name.

use redeal_common::Phase;
use serde_json::json;

use crate::harness::{Files, Minio, Process, Sandbox, read_files};

const CREATE_OLD: &str =
    "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 2 AS p FROM range(4);
                          INSERT INTO t VALUES (4, 0)";
const CREATE_NEW: &str = "CREATE TABLE t PARTITIONED BY (p) AS SELECT 9L AS id, 0L AS p";

/// Starts a drop of `t`, and holds it once the table is gone and its data files are not.
fn start_held_drop(sandbox: &Sandbox) -> Process {
    sandbox.hold(Phase::Drop, 0);
    let mut drop = sandbox.start_sql(&[], "DROP TABLE t");
    sandbox.wait_until_held(Phase::Drop, &mut drop);
    drop
}

fn data_files(warehouse: &Files) -> usize {
    let paths = warehouse.keys();
    paths.filter(|path| path.ends_with(".parquet")).count()
}

fn a_killed_drop_is_finished_by_the_next_drop_or_vacuum(
    sandbox: &Sandbox,
    warehouse: impl Fn() -> Files,
) {
    sandbox.sql("CREATE TABLE other (id int)");
    let new_table_and_vacuum = format!("{CREATE_NEW}; VACUUM other");
    let cases = [
        ("DROP TABLE t", 0),
        ("DROP TABLE IF EXISTS none", 0),
        ("VACUUM other", 0),
        (new_table_and_vacuum.as_str(), 1),
    ];
    for (next, files_left) in cases {
        sandbox.sql(CREATE_OLD);
        start_held_drop(sandbox).kill();
        sandbox.release(Phase::Drop);
        let gone = sandbox.try_sql("SELECT * FROM t");
        gone.failed(2, &["does not exist"]);
        assert_eq!(data_files(&warehouse()), 3, "before {next}");

        let finished = sandbox.try_sql(next);
        finished.failed(0, &["an unfinished DROP TABLE"]);
        let files = warehouse();
        assert_eq!(data_files(&files), files_left, "after {next}");
        assert!(!files.keys().any(|path| path.contains("dropped")), "{next}");
    }
    assert_eq!(sandbox.sql("SELECT id FROM t"), [json!({"id": 9})]);
}

fn a_drop_spares_a_new_table(sandbox: &Sandbox, warehouse: impl Fn() -> Files) {
    sandbox.sql(CREATE_OLD);
    let drop = start_held_drop(sandbox);
    sandbox.sql(CREATE_NEW);
    sandbox.release(Phase::Drop);
    drop.wait().succeeded();
    assert_eq!(sandbox.sql("SELECT id FROM t"), [json!({"id": 9})]);
    assert_eq!(data_files(&warehouse()), 1);
}

fn gated_sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.allow_gates();
    sandbox
}

#[test]
fn a_killed_drop_is_finished_later() {
    let sandbox = gated_sandbox();
    let warehouse = || read_files(&sandbox.path("warehouse"));
    a_killed_drop_is_finished_by_the_next_drop_or_vacuum(&sandbox, warehouse);
}

#[test]
fn in_a_bucket_a_killed_drop_is_finished_later() {
    let mut sandbox = gated_sandbox();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    a_killed_drop_is_finished_by_the_next_drop_or_vacuum(&sandbox, || minio.files("warehouse"));
}

#[test]
fn a_drop_spares_a_new_table_of_the_same_name() {
    let sandbox = gated_sandbox();
    a_drop_spares_a_new_table(&sandbox, || read_files(&sandbox.path("warehouse")));
}

#[test]
fn in_a_bucket_a_drop_spares_a_new_table_of_the_same_name() {
    let mut sandbox = gated_sandbox();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    a_drop_spares_a_new_table(&sandbox, || minio.files("warehouse"));
}
