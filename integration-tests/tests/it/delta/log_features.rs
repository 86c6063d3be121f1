//! In-commit timestamps, row tracking and clustering, which ask for more in each log entry.

use redeal_common::Phase;
use serde_json::{Value, json};

use super::{HOUR_MS, actions, after, edit_entry, now_ms, put_entry, set_features};
use crate::harness::Sandbox;

fn configure(sandbox: &Sandbox, key: &str) {
    edit_entry(sandbox, 0, "metaData", |metadata| {
        metadata["configuration"][key] = "true".into();
    });
}

#[test]
fn commit_times_grow_through_every_kind_of_commit_even_if_a_clock_was_ahead() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id");
    set_features(&sandbox, &[], &["inCommitTimestamp"]);
    configure(&sandbox, "delta.enableInCommitTimestamps");
    let ahead = now_ms() + HOUR_MS;
    edit_entry(&sandbox, 0, "commitInfo", |info| {
        info["inCommitTimestamp"] = ahead.into();
    });
    sandbox.sql(
        "INSERT INTO t VALUES (2); CREATE OR REPLACE TABLE t AS SELECT 3 AS id;
         RESTORE t TO VERSION AS OF 1; DELETE FROM t WHERE id = 1",
    );
    for version in 1..=4 {
        let first = &sandbox.log_entry("t", version)[0];
        let expected = ahead + version as i64;
        assert_eq!(first["commitInfo"]["inCommitTimestamp"], expected);
    }
    assert_eq!(sandbox.python("read", &["t"]), json!([{"id": 2}]));
    let unset = "ALTER TABLE t UNSET TBLPROPERTIES ('delta.enableInCommitTimestamps')";
    sandbox.try_sql(unset).failed(2, &["unsetting"]);
}

#[test]
fn a_feature_that_is_only_listed_asks_for_no_commit_time() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id");
    set_features(&sandbox, &[], &["inCommitTimestamp"]);
    sandbox.sql("INSERT INTO t VALUES (2)");
    assert!(actions(&sandbox, 1, "commitInfo")[0]["inCommitTimestamp"].is_null());
}

fn with_row_tracking() -> Sandbox {
    let sandbox = after(
        "CREATE TABLE t (id bigint) TBLPROPERTIES ('type'='mor', 'delta.checkpointInterval'='2')",
    );
    let features = ["deletionVectors", "rowTracking", "domainMetadata"];
    set_features(&sandbox, &features[..1], &features);
    configure(&sandbox, "delta.enableRowTracking");
    sandbox
}

/// The first row id and the first version of each file that a version adds or removes.
fn ids_in(sandbox: &Sandbox, version: u64, kind: &str) -> Value {
    let ids = |file: &Value| json!([file["baseRowId"], file["defaultRowCommitVersion"]]);
    let mut all: Vec<_> = actions(sandbox, version, kind).iter().map(ids).collect();
    all.sort_by_key(|own| own[0].as_i64());
    all.into()
}

fn highest_id_action(id: i64) -> Value {
    let configuration = json!({"rowIdHighWaterMark": id}).to_string();
    json!({"domain": "delta.rowTracking", "configuration": configuration, "removed": false})
}

#[test]
fn a_new_file_gets_new_row_ids_and_a_file_that_stays_keeps_its_own() {
    let sandbox = with_row_tracking();
    sandbox.sql(
        "INSERT INTO t SELECT * FROM range(10); INSERT INTO t SELECT * FROM range(10, 15);
         DELETE FROM t WHERE id = 12; OPTIMIZE t; RESTORE t TO VERSION AS OF 1",
    );
    let expected = [
        (json!([[0, 1]]), json!([]), Some(9), "true"),
        (json!([[10, 2]]), json!([]), Some(14), "true"),
        (json!([[10, 2]]), json!([[10, 2]]), None, "true"),
        (
            json!([[15, 4]]),
            json!([[0, 1], [10, 2]]),
            Some(28),
            "false",
        ),
        (json!([[0, 1]]), json!([[15, 4]]), None, "true"),
    ];
    for (version, (added, removed, highest, preserved)) in (1..).zip(expected) {
        assert_eq!(ids_in(&sandbox, version, "add"), added, "{version}");
        assert_eq!(ids_in(&sandbox, version, "remove"), removed, "{version}");
        let marks = Vec::from_iter(highest.map(highest_id_action));
        assert_eq!(actions(&sandbox, version, "domainMetadata"), marks);
        let tags = &actions(&sandbox, version, "commitInfo")[0]["tags"];
        assert_eq!(tags["delta.rowTracking.preserved"], preserved, "{version}");
    }
}

#[test]
fn no_column_takes_the_name_under_which_files_hold_row_ids() {
    let sandbox = with_row_tracking();
    edit_entry(&sandbox, 0, "metaData", |metadata| {
        metadata["configuration"]["delta.rowTracking.materializedRowIdColumnName"] = "ids".into();
    });
    let outcome = sandbox.try_sql("ALTER TABLE t ADD COLUMN IDS bigint");
    outcome.failed(2, &["row tracking uses the name `ids`"]);
}

#[test]
fn row_ids_follow_those_that_a_racing_writer_took() {
    let mut sandbox = with_row_tracking();
    sandbox.allow_gates();
    sandbox.hold(Phase::Commit, 0);
    let mut job = sandbox.start_sql(&[], "INSERT INTO t VALUES (1), (2)");
    sandbox.wait_until_held(Phase::Commit, &mut job);
    put_entry(
        &sandbox,
        1,
        &[json!({"domainMetadata": highest_id_action(99)})],
    );
    sandbox.release(Phase::Commit);
    job.wait().succeeded();
    assert_eq!(ids_in(&sandbox, 2, "add"), json!([[100, 2]]));
    assert_eq!(
        actions(&sandbox, 2, "domainMetadata"),
        [highest_id_action(101)]
    );
}

#[test]
fn a_clustered_table_keeps_its_columns_of_clustering() {
    let sandbox = after("CREATE TABLE t TBLPROPERTIES ('type'='mor') AS SELECT * FROM range(3)");
    let features = ["deletionVectors", "clustering", "domainMetadata"];
    set_features(&sandbox, &features[..1], &features);
    edit_entry(&sandbox, 0, "add", |file| {
        file["clusteringProvider"] = "liquid".into();
    });
    sandbox.sql("INSERT INTO t VALUES (7); DELETE FROM t WHERE id = 1");
    let new = &actions(&sandbox, 1, "add")[0];
    assert!(new["clusteringProvider"].is_null());
    assert!(
        new["stats"]
            .as_str()
            .unwrap()
            .contains(r#""minValues":{"id":7}"#)
    );
    assert_eq!(
        actions(&sandbox, 2, "add")[0]["clusteringProvider"],
        "liquid"
    );
    for statement in [
        "CREATE OR REPLACE TABLE t AS SELECT 1 AS other",
        "ALTER TABLE t ADD COLUMN c int; RESTORE t TO VERSION AS OF 1",
    ] {
        let outcome = sandbox.try_sql(statement);
        assert!(outcome.stderr.contains("clustering"), "{statement}");
    }
    assert_eq!(
        sandbox.sql("SELECT count(id, c IS NULL) AS n FROM t"),
        [json!({"n": 3})]
    );
}
