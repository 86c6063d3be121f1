//! Hudi tables, laid out by the format's description. The `hudi` package reads the random ones too.

use std::fs;

use serde_json::{Value, json};

use crate::footers::values;
use crate::harness::Sandbox;

fn with_log(log: &str, properties: &Value) -> Sandbox {
    let sandbox = Sandbox::new();
    let arguments = ["h", log, &properties.to_string()];
    sandbox.python("hudi_tables.write_with_log", &arguments);
    sandbox
}

#[test]
fn random_histories_of_each_version_read_as_the_hudi_package_reads_them() {
    let sandbox = Sandbox::new();
    for (seed, version) in ["6", "8", "9", "6", "8", "9"].into_iter().enumerate() {
        let folder = format!("h{seed}");
        let arguments = [&*folder, version, &seed.to_string()];
        let expected = sandbox.python("hudi_tables.write_random", &arguments);
        let rows = sandbox.sql(&format!(
            "SET redeal.task.inputSize = 4KB; SELECT id, ts, v, p FROM hudi.`./{folder}` ORDER BY id"
        ));
        assert!(json!(rows) == expected, "seed {seed}");

        // A file's own statistics say nothing of what its logs have changed.
        let is_chosen = |row: &&Value| row["ts"] == 55 && row["p"] == "a";
        let chosen = rows.iter().filter(is_chosen).count();
        let counts = values(
            &sandbox,
            &format!(
                "SELECT count(*) FROM hudi.`./{folder}`;
                 SELECT count(*) FROM hudi.`./{folder}` WHERE ts = 55 AND p = 'a'"
            ),
        );
        assert_eq!(counts, json!([rows.len(), chosen]), "seed {seed}");
    }
}

#[test]
fn a_filter_on_partitions_spares_the_files_of_the_others() {
    let sandbox = with_log("damaged", &json!({}));
    let count = "SELECT count(*) FROM hudi.`./h` WHERE p = 'b'";
    assert_eq!(values(&sandbox, count), json!([0]));
}

#[test]
fn a_partition_with_several_versions_of_its_rows_is_not_read_as_plain_files() {
    let outcome = with_log("late", &json!({})).try_sql("SELECT * FROM parquet.`h/p=a`");
    outcome.failed(2, &["a partition of a Hudi table"]);
}

#[test]
fn the_merge_mode_decides_whether_a_late_record_wins() {
    for (mode, winner) in [
        ("EVENT_TIME_ORDERING", "old"),
        ("COMMIT_TIME_ORDERING", "late"),
    ] {
        let sandbox = with_log("late", &json!({"record.merge.mode": mode}));
        let found = values(&sandbox, "SELECT v FROM hudi.`./h` ORDER BY id");
        assert_eq!(found, json!([winner, "old"]), "{mode}");
    }
}

#[test]
fn what_cannot_be_read_rightly_is_refused_by_name() {
    let own_payload = json!({"compaction.payload.class": "com.example.Sum"});
    for (log, properties, status, causes) in [
        ("unknown", json!({}), 1, ["a block of type 9", ".log.1"]),
        ("damaged", json!({}), 1, ["damaged", ".log.1"]),
        ("late", own_payload, 2, ["com.example.Sum", "compact"]),
        ("late", json!({"table.version": 5}), 2, ["version 5", "6"]),
    ] {
        let outcome = with_log(log, &properties).try_sql("SELECT * FROM hudi.`./h`");
        outcome.failed(status, &causes);
    }
}

#[test]
fn a_file_that_a_commit_names_must_be_there() {
    let sandbox = with_log("late", &json!({}));
    let names = sandbox.contents("h/p=a").into_keys();
    let log = names.into_iter().find(|name| name.contains(".log."));
    fs::remove_file(sandbox.path("h/p=a").join(log.unwrap())).unwrap();
    let outcome = sandbox.try_sql("SELECT * FROM hudi.`./h`");
    outcome.failed(1, &[".log.1"]);
}

#[test]
fn a_clone_takes_upserts_by_hudis_key_and_the_table_itself_takes_no_write() {
    let sandbox = with_log("late", &json!({}));
    let before = sandbox.contents("h");
    for statement in [
        "INSERT INTO hudi.`./h` SELECT * FROM hudi.`./h`",
        "INSERT OVERWRITE hudi.`./h` SELECT * FROM hudi.`./h`",
        "DELETE FROM hudi.`./h`",
        "OPTIMIZE hudi.`./h`",
        "VACUUM hudi.`./h`",
        "ALTER TABLE hudi.`./h` ADD COLUMNS (n int)",
        "CONVERT TO DELTA hudi.`./h`",
    ] {
        sandbox.try_sql(statement).failed(2, &["DEEP CLONE"]);
    }
    assert_eq!(sandbox.contents("h"), before);

    let rows = sandbox.sql(
        "CREATE TABLE t DEEP CLONE hudi.`./h`;
         INSERT INTO t VALUES (1, 4, 'loses', 'a'), (2, 6, 'wins', 'a');
         SELECT * FROM t ORDER BY id",
    );
    let expected = json!([
        {"id": 1, "ts": 5, "v": "old", "p": "a"},
        {"id": 2, "ts": 6, "v": "wins", "p": "a"},
    ]);
    assert_eq!(json!(rows), expected);
    let partitions = values(&sandbox, "SHOW PARTITIONS t");
    assert_eq!(partitions, json!(["p=a"]));
}

#[test]
fn logs_whose_keys_exceed_the_memory_give_the_same_rows_in_the_same_order() {
    let sandbox = Sandbox::new();
    sandbox.python("hudi_tables.write_many_keys", &["h", "100000"]);
    let query = "SELECT id, v FROM hudi.`./h`";
    let roomy = sandbox.sql(query);
    let tight = sandbox.sql(&format!("SET redeal.task.memory = 16MB; {query}"));
    assert!(tight == roomy);
    let is_right =
        |row: &Value| (row["v"] == "new") == row["id"].as_u64().unwrap().is_multiple_of(2);
    assert!(tight.len() == 100_000 && tight.iter().all(is_right));
}

#[test]
fn numbers_in_old_files_are_promoted_to_the_latest_types() {
    let sandbox = Sandbox::new();
    sandbox.python("hudi_tables.write_promoted", &["h"]);
    let rows = sandbox.sql("SELECT id, ts FROM hudi.`./h` WHERE id > '10' ORDER BY id");
    let expected = json!([{"id": "2", "ts": 6.0}, {"id": "9", "ts": 5.0}]);
    assert_eq!(json!(rows), expected);
}

#[test]
fn a_clone_gives_the_same_bytes_when_its_worker_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.python("hudi_tables.write_random", &["h", "9", "0"]);
    let source = format!("hudi.`{}`", sandbox.path("h").display());
    sandbox.assert_clone_outlives_a_kill(&source);
}
