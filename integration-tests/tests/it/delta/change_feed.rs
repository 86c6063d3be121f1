//! Tables with a change data feed, which delta-rs reads back.

use redeal_common::Phase;
use serde_json::{Value, json};

use super::{actions, edit_entry, put_entry};
use crate::footers::values;
use crate::harness::Sandbox;

fn with_feed(kind: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', 'type' = '{kind}')
         AS SELECT id, 'old' AS v, id % 2 AS p FROM range(6)"
    ));
    sandbox
}

/// What `table_changes` gives for these versions, in the form of `delta_tables.change_feed`.
pub(super) fn changes(sandbox: &Sandbox, versions: &str) -> Value {
    let line = "concat_ws(' ', _commit_version, _change_type, id, v, p)";
    let query = format!("SELECT {line} FROM table_changes('t', {versions}) ORDER BY 1");
    values(sandbox, &query)
}

#[test]
fn the_feed_has_each_changed_row_once_and_no_other() {
    for kind in ["cow", "mor"] {
        let sandbox = with_feed(kind);
        sandbox.sql(
            "DELETE FROM t WHERE id = 0;
             UPDATE t SET v = 'moved', p = 0 WHERE id = 1;
             MERGE INTO t USING (VALUES (2), (3), (9)) s (id) ON t.id = s.id
               WHEN MATCHED AND s.id = 2 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 'merged'
               WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'new', 1);
             MERGE INTO t USING (SELECT 4 AS id FROM range(5) DISTRIBUTE BY rand()) s ON t.id = s.id WHEN MATCHED THEN DELETE;
             INSERT INTO t VALUES (5, 'old', 1), (9, 'again', 1);
             DEDUPLICATE TABLE t;
             ALTER TABLE t SET TBLPROPERTIES ('primaryKey' = 'id', 'preCombineField' = 'v');
             INSERT INTO t VALUES (9, 'z', 1), (9, 'y', 1), (7, 'a', 1), (5, 'loses', 1)",
        );
        let upsert = sandbox.last_report();
        assert_eq!(upsert["rows_affected"], 3, "{kind}");
        sandbox.sql("OPTIMIZE t; DELETE FROM t WHERE id = 100");
        let latest = sandbox.last_report()["version"].to_string();
        let expected = json!([
            "1 delete 0 old 0",
            "2 update_postimage 1 moved 0",
            "2 update_preimage 1 old 1",
            "3 delete 2 old 0",
            "3 insert 9 new 1",
            "3 update_postimage 3 merged 1",
            "3 update_preimage 3 old 1",
            "4 delete 4 old 0",
            "5 insert 5 old 1",
            "5 insert 9 again 1",
            "6 delete 5 old 1",
            "8 delete 9 again 1",
            "8 insert 7 a 1",
            "8 update_postimage 9 z 1",
            "8 update_preimage 9 new 1",
        ]);
        assert_eq!(
            sandbox.python("delta_tables.change_feed", &["t", "1"]),
            expected,
            "{kind}"
        );
        assert_eq!(changes(&sandbox, "1"), expected, "{kind}");
        let rows = json!([
            [1, "moved", 0],
            [3, "merged", 1],
            [5, "old", 1],
            [7, "a", 1],
            [9, "z", 1]
        ]);
        assert_eq!(
            sandbox.python("versions.rows_of", &["t", &latest])[0],
            rows,
            "{kind}"
        );
        let replay = ["verify", "t", "--version", "3", "--replay"];
        sandbox.start(&replay).wait().succeeded();
    }
}

#[test]
fn a_job_that_loses_a_race_and_a_vacuum_leave_no_change_data() {
    let mut sandbox = with_feed("cow");
    sandbox.allow_gates();
    sandbox.hold(Phase::Commit, 0);
    let mut held = sandbox.start_sql(&[], "UPDATE t SET v = 'new'");
    sandbox.wait_until_held(Phase::Commit, &mut held);
    assert!(!sandbox.contents("warehouse/t/_change_data").is_empty());
    let other = sandbox.start_ungated(&["sql", "-e", "INSERT INTO t VALUES (9, 'new', 0)"]);
    other.wait().succeeded();
    sandbox.release(Phase::Commit);
    held.wait().failed(3, &["conflict"]);
    assert!(sandbox.contents("warehouse/t/_change_data").is_empty());

    sandbox.sql("DELETE FROM t WHERE id = 1; VACUUM t RETAIN 0 HOURS");
    let left = sandbox.contents("warehouse/t/_change_data");
    assert!(left.values().all(|kind| kind == "folder"), "{left:?}");
    let reserved = sandbox.try_sql("ALTER TABLE t ADD COLUMNS (_change_type string)");
    reserved.failed(2, &["cannot have a column `_change_type`"]);
}

#[test]
fn a_table_with_a_feed_gets_checkpoints_that_keep_its_protocol() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE c (a int) TBLPROPERTIES ('delta.enableChangeDataFeed'='true', 'delta.checkpointInterval'='2');
         INSERT INTO c VALUES (1); INSERT INTO c VALUES (2); INSERT INTO c VALUES (3)",
    );
    for version in 0..2 {
        let entry = format!("warehouse/c/_delta_log/{version:020}.json");
        std::fs::remove_file(sandbox.path(&entry)).unwrap();
    }
    assert_eq!(sandbox.sql("SELECT * FROM c").len(), 3);
    assert_eq!(sandbox.sql("DESCRIBE DETAIL c")[0]["minWriterVersion"], 4);
}

#[test]
fn table_changes_reads_the_feed_that_delta_rs_has_written() {
    let sandbox = Sandbox::new();
    sandbox.python("delta_tables.with_change_feed", &["t"]);
    let expected = sandbox.python("delta_tables.change_feed", &["t", "0"]);
    assert_eq!(expected.as_array().unwrap().len(), 11);
    assert_eq!(changes(&sandbox, "0"), expected);
}

#[test]
fn a_version_without_change_data_is_told_by_its_files_and_their_deletion_vectors() {
    let sandbox = with_feed("mor");
    sandbox.sql(
        "DELETE FROM t WHERE id = 0; DELETE FROM t WHERE id = 2; RESTORE t TO VERSION AS OF 1;
         INSERT OVERWRITE t VALUES (8, 'new', 0); ALTER TABLE t DROP PARTITION (p = 1)",
    );
    let expected = json!([
        "1 delete 0 old 0",
        "2 delete 2 old 0",
        "3 insert 2 old 0",
        "4 delete 2 old 0",
        "4 delete 4 old 0",
        "4 insert 8 new 0",
        "5 delete 1 old 1",
        "5 delete 3 old 1",
        "5 delete 5 old 1",
    ]);
    assert_eq!(changes(&sandbox, "1"), expected);
    // Spark writes no change data for a delete by vectors.
    for version in [1, 2] {
        let mut entry = sandbox.log_entry("t", version);
        entry.retain(|action| action.get("cdc").is_none());
        put_entry(&sandbox, version, &entry);
        assert_eq!(actions(&sandbox, version, "add").len(), 1);
    }
    assert_eq!(changes(&sandbox, "1, 99"), expected);
    let count =
        "SELECT count(*) FROM table_changes('t', 1, 4) WHERE _change_type = 'delete' AND p = 0";
    assert_eq!(values(&sandbox, count), json!([4]));
}

#[test]
fn times_choose_the_versions_within_them() {
    let sandbox = with_feed("cow");
    sandbox.sql("DELETE FROM t WHERE id = 0; DELETE FROM t WHERE id = 1");
    for version in 0..3 {
        edit_entry(&sandbox, version, "commitInfo", |info| {
            info["timestamp"] = json!(version * 3_600_000);
        });
    }
    let first = json!(["1 delete 0 old 0"]);
    for times in [
        "'1970-01-01 00:30:00', '1970-01-01 01:59:59'",
        "TIMESTAMP '1970-01-01 01:00:00', TIMESTAMP '1970-01-01 01:00:00'",
    ] {
        assert_eq!(changes(&sandbox, times), first, "{times}");
    }
    let in_tokyo = "SET redeal.timezone = Asia/Tokyo;
        SELECT string(_commit_timestamp) FROM table_changes('t', '1970-01-01 10:30:00')";
    assert_eq!(values(&sandbox, in_tokyo), json!(["1970-01-01 11:00:00"]));
}

#[test]
fn changes_that_were_not_recorded_or_would_be_misread_are_refused() {
    let sandbox = Sandbox::new();
    let feed = "TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')";
    sandbox.sql(&format!(
        "CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t SET {feed}; INSERT INTO t VALUES (2);
         CREATE OR REPLACE TABLE t {feed} AS SELECT 'a' AS id; CREATE VIEW v AS SELECT * FROM t"
    ));
    for (arguments, cause) in [
        ("'t', 0", "no change data feed in version 0"),
        ("'t', 1", "column `id` has been dropped or changed"),
        ("'t', 3", "column `id` has been dropped or changed"),
        ("'t', 4", "has no version 4"),
        ("'t', -1", "has no version -1"),
        ("'t', 2, 1", "would start with version 2"),
        ("'t', '2999-01-01'", "has no version from 2999-01-01"),
        ("'t'", "takes a table's name"),
        ("'t', NULL", "takes a table's name"),
        ("'v', 1", "is a view"),
    ] {
        let outcome = sandbox.try_sql(&format!("SELECT * FROM table_changes({arguments})"));
        outcome.failed(2, &[cause]);
    }
    let ids = values(&sandbox, "SELECT id FROM table_changes('default.t', 1, 2)");
    assert_eq!(ids, json!([2]));
}

#[test]
fn a_check_passes_a_version_that_the_script_itself_would_make() {
    let sandbox = with_feed("cow");
    let script = "DELETE FROM t WHERE id = 0; SELECT id, _change_type FROM table_changes('t', 1)";
    std::fs::write(sandbox.path("job.sql"), script).unwrap();
    sandbox
        .start(&["check", "-f", "job.sql"])
        .wait()
        .succeeded();
}
