//! Workers are killed in the worst window: some writers have finished, and others have yet to fetch
//! their rows.
//!
//! Nothing here depends on timing. Writers from the fourth on wait with their files staged, and the
//! kill comes when the coordinator counts three finished and one waiting on every worker.

use redeal_common::{Fault, Phase};
use serde_json::{Value, json};

use crate::harness::{Cluster, Outcome, Sandbox};
use crate::restate::{SEED, exactly_right, loaded, restate, restate_by};

const WORKERS: u64 = 3;
const FINISHED: u32 = 3;

/// The random column is drawn from rows that a shuffle has ordered, and then decides their file.
const STORED_RAND: &str = "CREATE TABLE drawn PARTITIONED BY (l_returnflag) AS
    SELECT *, rand() AS draw, uuid() AS tag
    FROM (SELECT * FROM parquet.`whole` DISTRIBUTE BY l_partkey) shuffled
    DISTRIBUTE BY l_returnflag, cast(draw * 10 AS int)";

/// Deals rows by the task's generator, not by their content.
const DEALT_AT_RANDOM: &str = "INSERT OVERWRITE t SELECT * FROM parquet.`whole`
    DISTRIBUTE BY ship_year, l_returnflag, cast(round(rand()*10) as INT)";

fn run_and_stop_a_worker(sandbox: &mut Sandbox, sql: &str, signal: &str) -> Outcome {
    sandbox.hold_writers(FINISHED);
    sandbox.set("REDEAL_DRAIN_TIMEOUT", "0");
    // The first worker runs every task up to the first writer that waits, so it is sure to hold map
    // output.
    let mut cluster = Cluster::start(sandbox, 1);
    let client = cluster.start_sql(&SEED, sql);
    cluster.wait_for_last_stage(FINISHED.into(), 1);
    (1..WORKERS).for_each(|_| cluster.add_worker());
    let writers = cluster.wait_for_last_stage(FINISHED.into(), WORKERS);
    assert!(
        writers > u64::from(FINISHED) + WORKERS,
        "no writer is left that needs the map output"
    );

    let victim = cluster.take_busiest_worker();
    victim.signal(signal);
    victim.wait();
    sandbox.release_writers();
    client.wait()
}

fn retried(report: &Value, cause: &str) -> Vec<u64> {
    let retries = report["retries"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|retry| retry["cause"] == cause);
    retries
        .map(|retry| retry["stage"].as_u64().unwrap())
        .collect()
}

/// Returns the sandbox of the run with the fault.
fn assert_same_bytes_as_a_quiet_run(
    sql: &str,
    (table, version): (&str, u64),
    (signal, cause): (&str, &str),
) -> Sandbox {
    let quiet = loaded();
    let mut faulted = Sandbox::like(&quiet);
    quiet.start_sql(&SEED, sql).wait().succeeded();
    run_and_stop_a_worker(&mut faulted, sql, signal).succeeded();

    let report = faulted.last_report();
    let stages = report["stages"].as_array().unwrap();
    let (writers, maps) = stages.split_last().unwrap();
    assert!(
        maps.iter()
            .all(|stage| stage["attempts"].as_u64() > stage["tasks"].as_u64()),
        "no map ran again: {report}"
    );
    assert!(retried(&report, "output lost").contains(&0), "{report}");
    assert_eq!(retried(&report, cause), [maps.len() as u64], "{report}");
    let finished_again = |retry: &&Value| {
        retry["stage"] == maps.len() && retry["task"].as_u64() < Some(FINISHED.into())
    };
    assert_eq!(
        report["retries"]
            .as_array()
            .unwrap()
            .iter()
            .find(finished_again),
        None,
        "{writers}"
    );

    assert_eq!(
        faulted.added_files(table, version),
        quiet.added_files(table, version)
    );
    assert_eq!(
        report["output_digest"],
        quiet.last_report()["output_digest"]
    );
    let entries = |sandbox: &Sandbox| sandbox.contents(&format!("warehouse/{table}")).len();
    assert_eq!(
        entries(&faulted),
        entries(&quiet),
        "the killed writer left files behind"
    );
    faulted
}

const KILL: (&str, &str) = ("KILL", "worker lost");

#[test]
fn the_restate_gives_the_same_bytes_after_a_kill() {
    let faulted = assert_same_bytes_as_a_quiet_run(&restate(), ("t", 1), KILL);
    assert_eq!(
        faulted.python("compare_with_whole", &["t"]),
        exactly_right()
    );
}

#[test]
fn its_hash_form_gives_the_same_bytes_after_a_kill() {
    let sql = restate_by("abs(hash(l_orderkey, l_linenumber, l_comment)) % 10");
    let faulted = assert_same_bytes_as_a_quiet_run(&sql, ("t", 1), KILL);
    assert_eq!(
        faulted.python("compare_with_whole", &["t"]),
        exactly_right()
    );
    assert!(
        faulted
            .added_files("t", 1)
            .values()
            .all(|files| files.len() == 10)
    );
}

#[test]
fn rand_stored_after_a_shuffle_gives_the_same_bytes_after_a_kill() {
    let faulted = assert_same_bytes_as_a_quiet_run(STORED_RAND, ("drawn", 0), KILL);
    assert_eq!(
        faulted.python("compare_with_whole", &["drawn"]),
        exactly_right()
    );
    let distinct =
        faulted.sql("SELECT count(DISTINCT draw) AS draws, count(DISTINCT tag) AS tags FROM drawn");
    assert_eq!(distinct, [json!({"draws": 60175, "tags": 60175})]);
}

#[test]
fn rows_dealt_at_random_give_the_same_bytes_after_a_preemption() {
    let faulted =
        assert_same_bytes_as_a_quiet_run(DEALT_AT_RANDOM, ("t", 1), ("TERM", "preempted"));
    assert_eq!(
        faulted.python("compare_with_whole", &["t"]),
        exactly_right()
    );
}

#[test]
fn only_the_lost_map_output_is_computed_again() {
    let mut sandbox = loaded();
    sandbox.hold_writers(0);
    let mut cluster = Cluster::start(&sandbox, WORKERS as usize);
    let client = cluster.start_sql(&SEED, &restate());
    cluster.wait_for_last_stage(0, WORKERS);
    let done: Vec<_> = cluster
        .list("workers")
        .iter()
        .map(|worker| worker["tasks_done"].as_u64().unwrap())
        .collect();
    drop(cluster.take_busiest_worker());
    sandbox.release_writers();
    client.wait().succeeded();

    let (maps, lost) = (done.iter().sum::<u64>(), *done.iter().max().unwrap());
    assert!(0 < lost && lost < maps);
    let stage = &sandbox.last_report()["stages"][0];
    assert_eq!(
        (&stage["tasks"], &stage["attempts"]),
        (&json!(maps), &json!(maps + lost))
    );
    assert_eq!(
        sandbox.python("compare_with_whole", &["t"]),
        exactly_right()
    );
}

/// The negative control: the same kill, with `rand()` unseeded and these checks off.
fn run_unseeded(sql: &str, checks_off: &[Fault]) -> (Sandbox, Outcome, bool) {
    let mut sandbox = loaded();
    let before = sandbox.contents("warehouse");
    checks_off
        .iter()
        .chain([&Fault::UnseededRand])
        .for_each(|fault| sandbox.plant(*fault, "1"));
    let outcome = run_and_stop_a_worker(&mut sandbox, sql, "KILL");
    let unchanged = sandbox.contents("warehouse") == before;
    (sandbox, outcome, unchanged)
}

#[test]
fn with_rand_unseeded_the_digest_check_fails_the_job() {
    for sql in [&restate(), DEALT_AT_RANDOM] {
        let (_, outcome, unchanged) = run_unseeded(sql, &[]);
        outcome.failed(1, &["stage 0 is not deterministic", "t was not changed"]);
        assert!(unchanged);
    }
}

#[test]
fn without_the_digest_check_the_ledger_fails_the_job() {
    let (_, outcome, unchanged) = run_unseeded(DEALT_AT_RANDOM, &[Fault::NoDigestCheck]);
    outcome.failed(1, &["the row ledger does not balance"]);
    assert!(unchanged);
}

#[test]
fn without_either_check_rows_are_lost_and_doubled() {
    for sql in [&restate(), DEALT_AT_RANDOM] {
        let (sandbox, outcome, _) =
            run_unseeded(sql, &[Fault::NoDigestCheck, Fault::NoLedgerCheck]);
        outcome.succeeded();
        let found = &sandbox.python("compare_with_whole", &["t"])["deltalake"];
        assert!(found["lost"] != 0 && found["extra"] != 0, "{found}");
    }
}

#[test]
fn a_job_whose_every_worker_is_preempted_warns_and_then_fails_without_blaming_its_task() {
    let mut sandbox = Sandbox::new();
    sandbox.set("REDEAL_DRAIN_TIMEOUT", "0");
    sandbox.allow_gates();
    sandbox.hold(Phase::Map, 0);
    let mut cluster = Cluster::start(&sandbox, 0);
    let client = cluster.start_sql(&[], "CREATE TABLE t AS SELECT * FROM range(10)");
    for _ in 0..10 {
        cluster.add_worker();
        let mut worker = cluster.workers.remove(0);
        sandbox.wait_until_held(Phase::Map, &mut worker);
        worker.signal("TERM");
        worker.wait();
    }
    client.wait().failed(
        1,
        &[
            "warning: the job makes no progress",
            "it has lost 10 workers since it last got further",
        ],
    );
}
