//! Commits under a job key, and beside other writers and readers.

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::harness::{Cluster, Minio, Sandbox, eventually};

const KEY: [&str; 2] = ["--job-key", "night of 2026-03-01"];

fn ids(sandbox: &Sandbox) -> Vec<i64> {
    sandbox
        .sql("SELECT id FROM t ORDER BY id")
        .iter()
        .map(|row| row["id"].as_i64().unwrap())
        .collect()
}

fn outcome(report: &Value) -> (&str, u64) {
    (
        report["state"].as_str().unwrap(),
        report["version"].as_u64().unwrap(),
    )
}

#[test]
fn a_rerun_with_the_same_key_skips_what_committed_and_does_the_rest() {
    let sandbox = Sandbox::new();
    let write = |name: &str, id: i32| {
        sandbox.python("write_files", &[&json!({name: [{"id": id}]}).to_string()])
    };
    let script = "CREATE TABLE t AS SELECT * FROM parquet.`first`; INSERT INTO t VALUES (2); INSERT INTO t VALUES (2);
                  INSERT INTO t SELECT * FROM parquet.`last`; SELECT count(*) AS n FROM t";
    write("first", 1);
    sandbox
        .start_sql(&KEY, script)
        .wait()
        .failed(1, &["committed t version 2", "last"]);

    // The source of what is done is gone, and another engine has folded the log into a checkpoint.
    std::fs::remove_file(sandbox.path("first")).unwrap();
    write("last", 3);
    sandbox.python("checkpoint", &["t"]);
    let rerun = sandbox.start_sql(&KEY, &format!("\n\n  {script}")).wait();
    assert!(
        (0..3).all(|version| rerun
            .stderr
            .contains(&format!("statement committed t version {version}"))),
        "{rerun:?}"
    );
    assert_eq!(rerun.rows(), [json!({"n": 4})]);
    let reports = sandbox.reports();
    let outcomes: Vec<_> = reports[4..8].iter().map(outcome).collect();
    assert_eq!(
        outcomes,
        [
            ("skipped", 0),
            ("skipped", 1),
            ("skipped", 2),
            ("committed", 3)
        ]
    );

    for (key, id) in [("one", 7), ("one", 7), ("one", 8), ("two", 8)] {
        sandbox
            .start_sql(&["--job-key", key], &format!("INSERT INTO t VALUES ({id})"))
            .wait()
            .succeeded();
    }
    assert_eq!(ids(&sandbox), [1, 2, 2, 3, 7, 8, 8]);
    assert_eq!(sandbox.python("read", &["t"]).as_array().unwrap().len(), 7);
    // Tables hold this id, so it may never change.
    let pinned = "redeal-job-key-9f5dfdbf6d19855d9e4c5e479a70910ee188b1d81c3a6a22df0f144c3a1cee82";
    let entry = sandbox.log_entry("t", 4);
    let committed_at = &entry[0]["commitInfo"]["timestamp"];
    assert_eq!(
        entry[1],
        json!({"txn": {"appId": pinned, "version": 4, "lastUpdated": committed_at}})
    );
}

#[test]
fn of_two_processes_with_one_key_the_later_takes_its_files_back() {
    let mut sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (id int)");
    sandbox.allow_gates();
    sandbox.hold(Phase::Commit, 0);
    let twins = [0, 1].map(|_| sandbox.start_sql(&KEY, "INSERT INTO t VALUES (1)"));
    eventually("both are about to put", || {
        twins
            .iter()
            .all(|twin| sandbox.has_reached(Phase::Commit, twin))
            .then_some(())
    });
    sandbox.release(Phase::Commit);
    twins
        .into_iter()
        .for_each(|twin| drop(twin.wait().succeeded()));

    let reports = sandbox.reports();
    let mut outcomes: Vec<_> = reports[1..].iter().map(outcome).collect();
    outcomes.sort();
    assert_eq!(outcomes, [("committed", 1), ("skipped", 1)]);
    assert_eq!(
        sandbox
            .contents("warehouse/t")
            .keys()
            .filter(|name| !name.starts_with("_delta_log"))
            .count(),
        1
    );
}

#[test]
fn a_rerun_attaches_to_the_job_that_still_runs() {
    let mut sandbox = Sandbox::new();
    sandbox.hold_writers(0);
    let cluster = Cluster::start(&sandbox, 2);
    let vanishing = cluster.start_sql(&KEY, "CREATE TABLE t AS SELECT 1 AS id");
    cluster.wait_for_last_stage(0, 1);
    let job = cluster.list("jobs")[0]["job_id"].clone();
    drop(vanishing);
    let mut rerun = cluster.start_sql(&KEY, "CREATE TABLE t AS SELECT 1 AS id");
    rerun.wait_for_line("has the same key and is still running");
    sandbox.release_writers();
    rerun.wait().succeeded();
    let report = sandbox.last_report();
    assert_eq!(
        (outcome(&report), &report["job_id"]),
        (("committed", 0), &job)
    );
}

#[test]
fn a_rewrite_conflicts_with_a_delete_by_deletion_vector_and_with_a_vacuum() {
    for (rival, message, left) in [
        ("delete_by_vector", "version 2 changed", 9),
        ("vacuum_now", "the VACUUM of version", 10),
    ] {
        let mut sandbox = Sandbox::new();
        sandbox.python("write_with_vectors", &["t"]);
        sandbox.allow_gates();
        sandbox.hold(Phase::Commit, 0);
        let compaction = sandbox.start_sql(&[], "INSERT OVERWRITE t SELECT * FROM t");
        eventually("it is about to put", || {
            sandbox
                .has_reached(Phase::Commit, &compaction)
                .then_some(())
        });
        sandbox.python(rival, &["t"]);
        sandbox.release(Phase::Commit);
        compaction.wait().failed(3, &[message]);
        let ids = ids(&sandbox);
        assert_eq!((ids.len(), ids.contains(&3)), (left, left == 10));
    }
}

/// Each writer replaces all four partitions with 40 rows that bear its own mark.
fn race(sandbox: &Sandbox) {
    const WRITERS: u64 = 3;
    const ROUNDS: u64 = 3;
    let rows = |mark| format!("SELECT id, {mark} AS mark, id % 4 AS p FROM range(40)");
    sandbox.sql(&format!("CREATE TABLE t PARTITIONED BY (p) AS {}", rows(0)));
    let mut reader = sandbox.start_python("read_whole_versions", &["t", "40"]);
    reader.wait_for_line("reading");
    for round in 0..ROUNDS {
        sandbox.hold(Phase::Commit, 0);
        let start = |writer| {
            sandbox.start_sql(
                &[],
                &format!("INSERT OVERWRITE t {}", rows(1 + round * WRITERS + writer)),
            )
        };
        let writers: Vec<_> = (0..WRITERS).map(start).collect();
        eventually("all are about to put", || {
            writers
                .iter()
                .all(|one| sandbox.has_reached(Phase::Commit, one))
                .then_some(())
        });
        sandbox.release(Phase::Commit);
        let mut statuses: Vec<_> = writers
            .into_iter()
            .map(|writer| writer.wait().status.unwrap())
            .collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [0, 3, 3]);
        reader.wait_for_line(&format!("version {} is whole", round + 1));
    }
    let appends: Vec<_> = (0..4)
        .map(|id| sandbox.start_sql(&[], &format!("INSERT INTO t VALUES ({id}, -1, 9)")))
        .collect();
    appends
        .into_iter()
        .for_each(|append| drop(append.wait().succeeded()));
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n, count(DISTINCT mark) AS marks FROM t"),
        [json!({"n": 44, "marks": 2})]
    );
}

#[test]
fn of_racing_overwrites_one_commits_and_a_reader_sees_only_whole_versions() {
    let mut sandbox = Sandbox::new();
    sandbox.allow_gates();
    race(&sandbox);
}

#[test]
fn the_same_holds_on_s3() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    sandbox.allow_gates();
    race(&sandbox);
    let files = minio
        .files("warehouse/t")
        .into_keys()
        .filter(|name| !name.starts_with("_delta_log"));
    let files: Vec<_> = files.collect();
    assert_eq!(
        files.len(),
        4 * 4 + 4,
        "the losers left files behind: {files:#?}"
    );
}
