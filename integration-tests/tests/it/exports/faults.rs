//! Overwrites that fail, are killed, race, or change their leader.

use redeal_common::Phase;

use super::{data_files, data_in, joined, lines, text_of};
use crate::harness::{Cluster, Failover, Files, Minio, Sandbox, read_files};

/// The points at which a job is stopped, each with whether the job has committed by then.
const ON_A_FILE_SYSTEM: [(Phase, u32, bool); 4] = [
    (Phase::Write, 0, false),
    (Phase::Commit, 0, false),
    (Phase::Swap, 0, false),
    (Phase::Swap, 1, true),
];

fn export(folder: &str, rows: u32) -> String {
    format!("INSERT OVERWRITE DIRECTORY '{folder}' USING csv SELECT id FROM range({rows})")
}

fn run(sandbox: &Sandbox, flags: &[&str], sql: &str) -> String {
    let arguments = [&["sql", "--format", "csv", "-e", sql], flags].concat();
    let outcome = sandbox.start_ungated(&arguments).wait().succeeded();
    outcome.stdout + &outcome.stderr
}

fn kill_at(sandbox: &Sandbox, phase: Phase, step: u32, flags: &[&str], sql: &str) {
    sandbox.hold(phase, step);
    let mut job = sandbox.start_sql(flags, sql);
    sandbox.wait_until_held(phase, &mut job);
    job.kill();
    sandbox.release(phase);
}

/// Asserts that the files are those of one export of so many rows, and nothing else.
#[track_caller]
fn assert_is_only_export(files: Files, rows: u32) {
    assert_eq!(files.len(), 4, "{:?}", files.keys());
    assert!(files.keys().any(|path| path.ends_with("_SUCCESS")));
    assert_eq!(joined(data_in(files)), lines(0..rows));
}

#[test]
fn a_failure_leaves_the_old_export() {
    let sandbox = Sandbox::new();
    sandbox.sql(&export("top/out", 3));
    let before = sandbox.contents("top");
    let failing =
        "INSERT OVERWRITE DIRECTORY 'top/out' USING csv SELECT 1 / (id - 5) FROM range(9)";
    sandbox
        .try_sql(failing)
        .failed(1, &["top/out was not changed"]);
    sandbox.sql(&format!("EXPLAIN ANALYZE {}", export("top/out", 5)));
    assert_eq!(sandbox.contents("top"), before);
}

#[test]
fn a_kill_leaves_one_export_whole_and_a_rerun_tidies_up() {
    const KEY: [&str; 2] = ["--job-key", "k"];
    for (phase, step, has_committed) in ON_A_FILE_SYSTEM {
        let mut sandbox = Sandbox::new();
        sandbox.allow_gates();
        run(&sandbox, &[], &export("top/out", 3));
        kill_at(&sandbox, phase, step, &KEY, &export("top/out", 5));
        let rows = if has_committed { 5 } else { 3 };
        assert_eq!(text_of(&sandbox, "top"), lines(0..rows), "{phase:?} {step}");
        assert!(sandbox.path("top/out/_SUCCESS").exists());

        let said = run(&sandbox, &KEY, &export("top/out", 5));
        assert_eq!(said.contains("skipped"), has_committed, "{said}");
        assert_is_only_export(read_files(&sandbox.path("top")), 5);

        // The statement has finished, so it leaves a later export alone.
        run(&sandbox, &[], &export("top/out", 7));
        assert!(run(&sandbox, &KEY, &export("top/out", 5)).contains("skipped"));
        assert_is_only_export(read_files(&sandbox.path("top")), 7);
    }
}

#[test]
fn a_rerun_reads_its_own_export_or_refuses() {
    const KEY: [&str; 2] = ["--job-key", "k"];
    let sandbox = Sandbox::new();
    let script = format!(
        "{}; {}; CREATE TABLE t AS SELECT * FROM csv.`out` OPTIONS (schema 'id int') CROSS JOIN ready",
        export("out", 2),
        export("out", 3)
    );
    sandbox
        .start_sql(&KEY, &script)
        .wait()
        .failed(2, &["ready"]);
    let again = sandbox.start_sql(&KEY, &script).wait();
    assert!(!again.stderr.contains("warning"), "{}", again.stderr);
    sandbox.sql(&format!(
        "CREATE TABLE ready AS SELECT 1 AS one; {}",
        export("out", 9)
    ));
    let refused = sandbox.start_sql(&KEY, &script).wait();
    refused.failed(3, &["no longer holds the script's export"]);
}

#[test]
fn of_two_overwrites_that_race_the_later_fails() {
    for phase in [Phase::Commit, Phase::Swap] {
        let mut sandbox = Sandbox::new();
        sandbox.allow_gates();
        sandbox.hold(phase, 0);
        let mut loser = sandbox.start_sql(&[], &export("top/out", 5));
        sandbox.wait_until_held(phase, &mut loser);
        run(&sandbox, &[], &export("top/out", 3));
        sandbox.release(phase);
        loser.wait().failed(3, &["another job exported"]);
        assert_is_only_export(read_files(&sandbox.path("top")), 3);
    }
}

#[test]
fn a_dead_worker_changes_no_byte() {
    const EXPORT: &str = "SET redeal.task.inputSize=4KB;
        INSERT OVERWRITE DIRECTORY 'out' USING json OPTIONS (compression 'gzip')
        SELECT id, rand() AS r FROM range(5000) DISTRIBUTE BY int(rand() * 4)";
    const SEED: [&str; 2] = ["--seed", "7"];
    let mut sandbox = Sandbox::new();
    run(&sandbox, &SEED, EXPORT);
    let undisturbed = data_files(&sandbox, "out");

    sandbox.hold_writers(0);
    let mut cluster = Cluster::start(&sandbox, 1);
    let client = cluster.start_sql(&SEED, EXPORT);
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    cluster.workers.remove(0).kill();
    sandbox.release_writers();
    cluster.add_worker();
    client.wait().succeeded();
    assert_ne!(sandbox.last_report()["retries"], serde_json::json!([]));
    assert_eq!(undisturbed.len(), 4);
    assert!(
        data_files(&sandbox, "out")
            .values()
            .eq(undisturbed.values())
    );
}

#[test]
fn the_next_leader_finishes_an_overwrite() {
    let mut sandbox = Sandbox::new();
    sandbox.allow_gates();
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    let mut cluster = Failover::start(&sandbox, 1);
    let mut leader = 0;
    for (rows, (phase, step, _)) in (3..).zip(ON_A_FILE_SYSTEM) {
        sandbox.hold(phase, step);
        let client = cluster.start_sql(&[], &export("top/out", rows));
        let held = match phase {
            Phase::Write => &mut cluster.workers[0],
            _ => &mut cluster.coordinators[leader],
        };
        sandbox.wait_until_held(phase, held);
        cluster.coordinators[leader].signal("KILL");
        cluster.coordinators[1 - leader].wait_for_line("leading in term");
        sandbox.release(phase);
        client.wait().succeeded();
        assert_eq!(sandbox.last_report()["leader_changes"], 1);
        assert_is_only_export(read_files(&sandbox.path("top")), rows);
        cluster.coordinators[leader] = cluster.start_coordinator(leader, &[]);
        leader = 1 - leader;
    }
}

#[test]
fn in_a_bucket_a_kill_leaves_one_export_whole_for_redeal() {
    const OUT: &str = "s3://lake/top/out";
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    sandbox.allow_gates();
    let count =
        |path| format!("SELECT count(*) AS n FROM csv.`{OUT}{path}` OPTIONS (schema 'id int')");
    for (key, phase, step, rows) in [
        ("a", Phase::Commit, 0, 3),
        ("b", Phase::Swap, 0, 3),
        ("c", Phase::Swap, 1, 5),
        ("d", Phase::Swap, 2, 5),
    ] {
        run(&sandbox, &[], &export(OUT, 3));
        assert_is_only_export(minio.files("top"), 3);
        kill_at(&sandbox, phase, step, &["--job-key", key], &export(OUT, 5));
        for path in ["", "/*.csv"] {
            assert_eq!(
                run(&sandbox, &[], &count(path)),
                format!("n\n{rows}\n"),
                "{key}{path}"
            );
        }
        let files = minio.files("top/out");
        if files.contains_key("_SUCCESS") {
            assert_eq!(joined(data_in(files)), lines(0..rows), "{key}");
        }
        let said = run(&sandbox, &["--job-key", key], &export(OUT, 5));
        assert_eq!(said.contains("skipped"), phase == Phase::Swap, "{said}");
        assert_is_only_export(minio.files("top"), 5);
    }

    sandbox.hold(Phase::Commit, 0);
    let mut loser = sandbox.start_sql(&[], &export(OUT, 9));
    sandbox.wait_until_held(Phase::Commit, &mut loser);
    run(&sandbox, &[], &export(OUT, 0));
    sandbox.release(Phase::Commit);
    loser.wait().failed(3, &["another job exported"]);
    assert_is_only_export(minio.files("top"), 0);
    for (folder, cause) in [
        ("s3://lake", "the warehouse"),
        ("s3://lake/top", "another export"),
    ] {
        sandbox.try_sql(&export(folder, 1)).failed(2, &[cause]);
    }
}
