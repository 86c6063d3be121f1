//! Hive ACID tables, laid out by the format's description, behind a stand-in for Hive 3's metastore.

use std::fs;

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::footers::values;
use crate::harness::{Failover, Process, Sandbox, eventually};

fn start_metastore(sandbox: &mut Sandbox) -> Process {
    let mut metastore = sandbox.start_python("acid_metastore.serve", &[]);
    let address = metastore.wait_for_line("listening on ");
    sandbox.set("REDEAL_METASTORE", &address);
    metastore
}

/// Returns a sandbox with the table `hive.db.t`, its metastore, and the table's rows by `id`.
fn with_random_table(seed: u32) -> (Sandbox, Process, Value) {
    let mut sandbox = Sandbox::new();
    let rows = sandbox.python("acid_tables.write_random", &["t", &seed.to_string()]);
    let metastore = start_metastore(&mut sandbox);
    (sandbox, metastore, rows)
}

fn calls(metastore: &Process, method: &str) -> Vec<String> {
    let start = format!("called {method} ");
    let log = metastore.stderr();
    let arguments = log.lines().filter_map(|line| line.strip_prefix(&start));
    arguments.map(str::to_owned).collect()
}

#[test]
fn random_histories_with_aborted_open_and_compacted_writes_give_the_committed_rows() {
    for seed in 0..8 {
        let (sandbox, _metastore, expected) = with_random_table(seed);
        let rows =
            sandbox.sql("SET redeal.task.inputSize = 2KB; SELECT * FROM hive.db.t ORDER BY id");
        assert!(json!(rows) == expected, "seed {seed}");

        let is_chosen = |row: &&Value| row["v"] != "first" && row["id"].as_u64() > Some(700);
        let counts = values(
            &sandbox,
            "SELECT count(*) FROM hive.db.t; SELECT count(*) FROM hive.db.t WHERE v < 'f' AND id > 700",
        );
        let chosen = rows.iter().filter(is_chosen).count();
        assert_eq!(counts, json!([rows.len(), chosen]), "seed {seed}");
    }
}

#[test]
fn the_files_of_trino_and_of_hive_give_their_committed_rows() {
    let mut sandbox = Sandbox::new();
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/acid");
    sandbox.python("acid_tables.copy_samples", &[samples]);
    let _metastore = start_metastore(&mut sandbox);
    assert_eq!(
        json!(sandbox.sql("SELECT * FROM hive.db.trino ORDER BY id")),
        json!([{"id": 1, "v": "a", "p": "x"}, {"id": 3, "v": "z", "p": "y"}])
    );
    let streamed = values(&sandbox, "SELECT a FROM hive.db.streamed ORDER BY a");
    assert_eq!(streamed, json!(["a5", "a7"]));
    let compacted = values(&sandbox, "SELECT i FROM hive.db.compacted ORDER BY i");
    assert_eq!(compacted, json!([1, 2, 3]));
}

#[test]
fn a_renamed_column_keeps_its_values_unless_it_may_be_another() {
    let (sandbox, _metastore, expected) = with_random_table(0);
    sandbox.python("acid_tables.rename_columns", &["t", "id", "w"]);
    let rows = sandbox.sql("SELECT id, w AS v, p FROM hive.db.t ORDER BY id");
    assert!(json!(rows) == expected);
    sandbox.python("acid_tables.rename_columns", &["t", "key", "id"]);
    let outcome = sandbox.try_sql("SELECT * FROM hive.db.t");
    outcome.failed(1, &["the column `id` at another position"]);
}

#[test]
fn an_insert_only_table_has_its_base_and_the_widest_committed_deltas() {
    let mut sandbox = Sandbox::new();
    sandbox.python("acid_tables.write_insert_only", &["t"]);
    let _metastore = start_metastore(&mut sandbox);
    assert_eq!(
        values(&sandbox, "SELECT v FROM hive.db.t ORDER BY v"),
        json!([
            "base_0000002",
            "delta_0000003_0000004",
            "delta_0000007_0000007_0000"
        ])
    );
}

#[test]
fn only_the_partitions_that_are_read_are_locked_and_a_writers_lock_is_waited_for() {
    let (sandbox, metastore, _) = with_random_table(0);
    sandbox.sql("SELECT count(*) FROM hive.db.t WHERE p = 'b'");
    let locks = calls(&metastore, "lock").concat();
    assert!(locks.contains("p=b") && !locks.contains("p=a"), "{locks}");
    assert_eq!(calls(&metastore, "commit_txn").len(), 1);

    fs::write(sandbox.path("locked"), "").unwrap();
    let query = "SELECT count(*) FROM hive.db.t";
    let impatient = sandbox.start_sql(&["--metastore-timeout", "2s"], query);
    impatient.wait().failed(1, &["has locked hive.db.t"]);
    let asked = calls(&metastore, "check_lock").len();
    let patient = sandbox.start_sql(&[], query);
    eventually("the query waits", || {
        (calls(&metastore, "check_lock").len() > asked).then_some(())
    });
    fs::remove_file(sandbox.path("locked")).unwrap();
    patient.wait().succeeded();
    assert_eq!(
        calls(&metastore, "commit_txn").len(),
        calls(&metastore, "open_txns").len()
    );
}

#[test]
fn the_next_leader_renews_the_read_lock_and_releases_it_at_the_end() {
    let (mut sandbox, metastore, expected) = with_random_table(1);
    sandbox.allow_gates();
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    let mut cluster = Failover::start(&sandbox, 1);
    sandbox.hold(Phase::Write, 0);
    let client = cluster.start_sql(&[], "CREATE TABLE c DEEP CLONE hive.db.t");
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[1].wait_for_line("leading in term");
    cluster.coordinators.remove(0).wait();

    let before = calls(&metastore, "heartbeat").len();
    let renewal = eventually("the next leader renews the lock", || {
        calls(&metastore, "heartbeat").into_iter().nth(before)
    });
    assert_eq!(renewal, r#"{"1": {"2": 1000}}"#);
    assert_eq!(calls(&metastore, "commit_txn"), Vec::<String>::new());
    sandbox.release(Phase::Write);
    client.wait().succeeded();
    assert_eq!(calls(&metastore, "open_txns").len(), 1);
    assert_eq!(calls(&metastore, "commit_txn"), [r#"{"1": {"1": 1000}}"#]);
    assert!(json!(sandbox.sql("SELECT * FROM c ORDER BY id")) == expected);
}

#[test]
fn a_clone_gives_the_same_bytes_when_its_worker_is_killed() {
    let (sandbox, _metastore, _) = with_random_table(2);
    sandbox.assert_clone_outlives_a_kill("hive.db.t");
}

#[test]
fn writes_are_refused_with_the_way_out_and_a_damaged_file_is_named() {
    let (sandbox, _metastore, _) = with_random_table(3);
    let before = sandbox.contents("t");
    for statement in [
        "INSERT INTO hive.db.t VALUES (1, 'a', 'a')",
        "INSERT OVERWRITE hive.db.t VALUES (1, 'a', 'a')",
        "UPDATE hive.db.t SET v = 'b'",
        "TRUNCATE TABLE hive.db.t",
        "ALTER TABLE hive.db.t DROP PARTITION (p = 'a')",
        "ALTER TABLE hive.db.t ADD COLUMNS (n int)",
        "CONVERT TO DELTA hive.db.t",
    ] {
        sandbox.try_sql(statement).failed(2, &["DEEP CLONE"]);
    }
    assert_eq!(sandbox.contents("t"), before);

    let is_delete = |path: &&String| path.contains("delete_delta") && path.contains("bucket_");
    for path in before.keys().filter(is_delete) {
        fs::write(sandbox.path("t").join(path), "ORC, but cut short").unwrap();
    }
    let outcome = sandbox.try_sql("SELECT * FROM hive.db.t");
    outcome.failed(1, &["delete_delta_", "bucket_0000"]);
}
