//! `VACUUM`, `RESTORE` and the other statements that look after a table, at their edges.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::{HOUR_MS, actions, after, edit_entry, now_ms, put_entry, set_properties, vacuumed};
use crate::changes::shown;
use crate::harness::{Sandbox, read_files};

/// Makes a file of the table `t` some hours old, and creates it if it is missing.
fn age(sandbox: &Sandbox, path: &str, hours: u64) {
    let path = sandbox.path("warehouse/t").join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    let time = SystemTime::now() - Duration::from_secs(hours * 3600);
    file.set_modified(time).unwrap();
}

#[test]
fn vacuum_cleans_the_log_only_if_the_table_allows_it() {
    let sandbox = after(
        "CREATE TABLE t (id int) TBLPROPERTIES ('delta.checkpointInterval'='1',
           'delta.logRetentionDuration'='0 days', 'delta.enableExpiredLogCleanup'='false');
         INSERT INTO t VALUES (1)",
    );
    age(&sandbox, "_delta_log/.00000000000000000000.json.crc", 0);
    assert_eq!(
        json!(vacuumed(&sandbox, "VACUUM t RETAIN 0 HOURS")),
        json!([])
    );
    assert_eq!(sandbox.sql("DESCRIBE HISTORY t").len(), 3);

    sandbox.sql("ALTER TABLE t UNSET TBLPROPERTIES ('delta.enableExpiredLogCleanup')");
    let deleted = vacuumed(&sandbox, "VACUUM t RETAIN 0 HOURS");
    assert_eq!(
        deleted[..2],
        [
            "_delta_log/.00000000000000000000.json.crc",
            "_delta_log/00000000000000000000.json"
        ]
    );
    assert_eq!(shown(&sandbox), "1");
}

#[test]
fn vacuum_heeds_the_tombstones_that_only_a_checkpoint_holds() {
    // Without the word `interval`, delta_kernel by itself would keep tombstones for 7 days.
    let sandbox = after(
        "CREATE TABLE t TBLPROPERTIES ('type'='mor', 'delta.checkpointInterval'='3',
           'delta.deletedFileRetentionDuration'='2 weeks') AS SELECT id FROM range(2);
         DELETE FROM t WHERE id = 0; DELETE FROM t WHERE id = 1",
    );
    let time = now_ms() - 10 * 24 * HOUR_MS;
    for version in [1, 2] {
        edit_entry(&sandbox, version, "remove", |file| {
            file["deletionTimestamp"] = time.into()
        });
    }
    let mut removed = Vec::from_iter(read_files(&sandbox.path("warehouse/t")).into_keys());
    removed.retain(|path| !path.starts_with('_'));
    assert_eq!(removed.len(), 2, "a data file and a deletion vector");
    sandbox.sql("INSERT INTO t VALUES (7)");
    for version in 0..3 {
        let entry = format!("warehouse/t/_delta_log/{version:020}.json");
        fs::remove_file(sandbox.path(&entry)).unwrap();
    }

    // The files' own times count for nothing, whether they are young or old.
    assert_eq!(
        vacuumed(&sandbox, "VACUUM t RETAIN 200 HOURS DRY RUN"),
        removed
    );
    for path in &removed {
        age(&sandbox, path, 1000);
    }
    assert_eq!(json!(vacuumed(&sandbox, "VACUUM t")), json!([]));
    assert_eq!(sandbox.sql("VERIFY FILES t").len(), 1, "no file is stray");
    assert_eq!(vacuumed(&sandbox, "VACUUM t RETAIN 200 HOURS"), removed);
    assert_eq!(shown(&sandbox), "7");
}

#[test]
fn vacuum_deletes_change_data_with_the_version_that_it_belongs_to() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id");
    for (version, name, committed, written) in [(1, "expired", 200, 0), (2, "retained", 1, 200)] {
        let path = format!("_change_data/p=a/{name}");
        age(&sandbox, &path, written);
        let entry = [
            json!({"commitInfo": {"timestamp": now_ms() - committed * HOUR_MS}}),
            json!({"cdc": {"path": path, "partitionValues": {}, "size": 0, "dataChange": false}}),
        ];
        put_entry(&sandbox, version, &entry);
    }
    age(&sandbox, "_change_data/old_orphan", 200);
    age(&sandbox, "_change_data/young_orphan", 1);
    assert_eq!(
        vacuumed(&sandbox, "VACUUM t"),
        ["_change_data/old_orphan", "_change_data/p=a/expired"]
    );
}

#[test]
fn an_export_is_kept_out_of_a_table_and_vacuum_spares_one_that_is_there() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id; COPY (SELECT 2 AS id) TO 'out'");
    sandbox
        .try_sql("COPY (SELECT 2 AS id) TO 'warehouse/t/exports/today'")
        .failed(2, &["is inside the table at"]);
    assert!(!sandbox.path("warehouse/t/exports").exists());

    fs::rename(sandbox.path("out"), sandbox.path("warehouse/t/out")).unwrap();
    assert_eq!(
        json!(vacuumed(&sandbox, "VACUUM t RETAIN 0 HOURS")),
        json!([])
    );
    let exported = sandbox.sql("SELECT * FROM parquet.`warehouse/t/out/part-*`");
    assert_eq!(exported, [json!({"id": 2})]);
}

#[test]
fn a_restore_after_a_vacuum_needs_only_the_files_that_it_brings_back() {
    let sandbox = after(
        "CREATE TABLE t TBLPROPERTIES ('type'='mor') AS SELECT id FROM range(4);
         DELETE FROM t WHERE id = 1; DELETE FROM t WHERE id = 2; VACUUM t RETAIN 0 HOURS",
    );
    sandbox
        .try_sql("RESTORE t TO VERSION AS OF 1")
        .failed(1, &["deletion_vector_", ".bin has been vacuumed"]);
    sandbox
        .try_sql("RESTORE t TO VERSION AS OF 0")
        .failed(0, &["4 rows in 1 file, 2 rows removed or changed"]);
    assert_eq!(shown(&sandbox), "0 1 2 3");
}

#[test]
fn a_restore_brings_back_no_rule_that_redeal_cannot_uphold() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id");
    set_properties(
        &sandbox,
        1,
        json!({"delta.enableChangeDataCapture": "true"}),
    );
    set_properties(&sandbox, 2, json!({"delta.logRetentionDuration": "long"}));
    set_properties(&sandbox, 3, json!({}));
    sandbox
        .try_sql("RESTORE t TO VERSION AS OF 1")
        .failed(2, &["delta.enableChangeDataCapture"]);
    sandbox
        .try_sql("RESTORE t TO VERSION AS OF 2")
        .failed(2, &["delta.logRetentionDuration"]);

    let sandbox = after("CREATE TABLE t TBLPROPERTIES ('type'='mor') AS SELECT 1 AS id");
    let mut metadata = actions(&sandbox, 0, "metaData").remove(0);
    metadata["configuration"] = json!({});
    let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 2});
    let entry = [json!({"protocol": protocol}), json!({"metaData": metadata})];
    put_entry(&sandbox, 1, &entry);
    sandbox
        .try_sql("RESTORE t TO VERSION AS OF 0")
        .failed(1, &["deletionVectors has been dropped"]);
}

#[test]
fn an_entry_that_states_no_time_has_that_of_its_file() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id; INSERT INTO t VALUES (2)");
    let mut entry = sandbox.log_entry("t", 1);
    entry.retain(|action| action.get("commitInfo").is_none());
    put_entry(&sandbox, 1, &entry);
    let rows = sandbox.sql("SELECT count(*) AS n FROM t TIMESTAMP AS OF '2999-01-01'");
    assert_eq!(rows, [json!({"n": 2})]);
}

#[test]
fn a_conversion_reports_its_files_and_warns_in_one_word() {
    let sandbox = after("COPY (SELECT id FROM range(3)) TO 'in'");
    let outcome = sandbox.try_sql("CONVERT TO DELTA parquet.`in`").succeeded();
    assert!(outcome.stderr.starts_with("warning: once"), "{outcome:?}");
    outcome.failed(0, &["version 0: 3 rows in 1 file"]);
}

#[test]
fn a_partition_clause_takes_only_the_names_of_partition_columns() {
    let sandbox = after("CREATE TABLE t PARTITIONED BY (d) AS SELECT 1 AS id, 2 AS d");
    for name in ["nope", "id"] {
        for statement in [
            format!("ANALYZE TABLE t PARTITION ({name}) COMPUTE STATISTICS"),
            format!("SHOW PARTITIONS t PARTITION ({name})"),
            format!("ALTER TABLE t DROP PARTITION ({name})"),
            format!("TRUNCATE TABLE t PARTITION ({name})"),
        ] {
            sandbox
                .try_sql(&statement)
                .failed(2, &[&format!("`{name}`")]);
        }
    }
    let partitions = sandbox.sql("INSERT INTO t VALUES (3, NULL); SHOW PARTITIONS t PARTITION (d)");
    assert_eq!(partitions.len(), 2);
    assert_eq!(shown(&sandbox), "1,2 3,-");
}

#[test]
fn a_question_about_plain_files_says_what_they_lack() {
    let sandbox = after("COPY (SELECT 1 AS id) TO 'in'");
    for (statement, cause) in [
        ("SHOW CREATE TABLE", "no stored definition"),
        ("SHOW TBLPROPERTIES", "no stored definition or properties"),
        ("DESCRIBE HISTORY", "have no history"),
        ("VERIFY FILES", "have no log to check them against"),
    ] {
        let outcome = sandbox.try_sql(&format!("{statement} parquet.`in`"));
        outcome.failed(2, &[cause]);
    }
}
