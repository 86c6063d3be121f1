//! Tables with a change data feed, which delta-rs reads back.

use redeal_common::Phase;
use serde_json::json;

use crate::harness::Sandbox;

fn with_feed(kind: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true', 'type' = '{kind}')
         AS SELECT id, 'old' AS v, id % 2 AS p FROM range(6)"
    ));
    sandbox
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
