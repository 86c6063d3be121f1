//! `INSERT INTO` a table of plain files.

use redeal_common::Phase;
use serde_json::json;

use super::{data_files, entry, ids, three_partitions};
use crate::harness::{Cluster, read_files, spark};

#[test]
fn rows_are_added_once_and_the_old_files_stay_until_a_vacuum() {
    let sandbox = three_partitions("added");
    let theirs = read_files(&sandbox.path("db/t"));
    let script = "USE hive.added; INSERT INTO t VALUES (11, 1), (13, 3);
        INSERT INTO t PARTITION (p = 1) SELECT 11; INSERT INTO t SELECT id + 20, p FROM t WHERE p = 3;
        INSERT INTO t SELECT * FROM t WHERE false;
        CREATE TABLE whole (id bigint); INSERT INTO whole VALUES (1); INSERT INTO whole VALUES (1), (2)";
    for _ in 0..2 {
        sandbox
            .start_sql(&["--job-key", "k"], script)
            .wait()
            .succeeded();
        assert_eq!(ids(&sandbox, "added.t"), json!([0, 1, 2, 11, 11, 13, 33]));
        assert_eq!(ids(&sandbox, "added.whole"), json!([1, 1, 2]));
    }
    let partition = entry("added.t p=1");
    assert_eq!([&partition["numRows"], &partition["numFiles"]], ["3", "3"]);
    assert_eq!(
        sandbox.sql("SELECT sum(id) AS ids FROM hive.added.t VERSION AS OF 1"),
        [json!({"ids": 27})]
    );
    let verify = ["verify", "hive.added.t", "--version", "3", "--replay"];
    sandbox.start(&verify).wait().succeeded();

    spark("INSERT INTO added.t VALUES (21, 1)");
    sandbox.sql(
        "USE hive.added; INSERT INTO t VALUES (31, 1);
         INSERT INTO t REPLACE WHERE p >= 2 VALUES (12, 2), (14, 4); VACUUM t RETAIN 0 HOURS",
    );
    assert_eq!(
        ids(&sandbox, "added.t"),
        json!([0, 1, 11, 11, 12, 14, 21, 31])
    );
    // Spark's file stays in the folder that it was put in. The others are those that are in use.
    assert_eq!(data_files(&sandbox, "db/t/_redeal"), 1 + 5 + 2);
    let now = read_files(&sandbox.path("db/t"));
    assert!(theirs.iter().all(|(name, bytes)| now[name] == *bytes));

    spark("STORE added.t p=0 orc");
    let before = sandbox.contents("db/t");
    sandbox
        .try_sql("INSERT INTO hive.added.t VALUES (5, 0), (5, 1)")
        .failed(1, &["partition p=0", "not Parquet", "INSERT OVERWRITE"]);
    assert_eq!(sandbox.contents("db/t"), before);
}

#[test]
fn an_append_follows_other_writers_unless_it_has_read_what_they_changed() {
    let mut sandbox = three_partitions("joined");
    sandbox.allow_gates();
    for (statement, status, expected) in [
        (
            "INSERT INTO t VALUES (21, 1)",
            0,
            json!([0, 1, 2, 5, 6, 21]),
        ),
        (
            "INSERT INTO t SELECT max(id) + 1, 1 FROM t",
            3,
            json!([0, 1, 2, 5, 5, 6, 6, 21]),
        ),
    ] {
        sandbox.hold(Phase::Commit, 0);
        let mut held = sandbox.start_sql(&[], &format!("USE hive.joined; {statement}"));
        sandbox.wait_until_held(Phase::Commit, &mut held);
        let other = ["sql", "-e", "INSERT INTO hive.joined.t VALUES (5, 1)"];
        sandbox.start_ungated(&other).wait().succeeded();
        spark("INSERT INTO joined.t VALUES (6, 1)");
        sandbox.release(Phase::Commit);
        held.wait().failed(status, &[]);
        assert_eq!(ids(&sandbox, "joined.t"), expected, "{statement}");
    }
}

#[test]
fn an_append_gives_the_same_bytes_though_a_worker_was_killed() {
    let mut sandbox = three_partitions("rebuilt");
    sandbox.hold_writers(0);
    let mut cluster = Cluster::start(&sandbox, 1);
    let client = cluster.start_sql(
        &[],
        "INSERT INTO hive.rebuilt.t SELECT id + 3, id % 2 FROM range(20000)
         DISTRIBUTE BY cast(rand() * 4 AS int)",
    );
    cluster.wait_for_last_stage(0, 1);
    cluster.take_busiest_worker().signal("KILL");
    sandbox.release_writers();
    cluster.add_worker();
    client.wait().failed(0, &["20000 rows", "run again"]);
    assert_eq!(
        spark("SELECT count(*), count(DISTINCT id) FROM rebuilt.t"),
        json!([[20003, 20003]])
    );
    let verify = ["verify", "hive.rebuilt.t", "--replay"];
    sandbox.start(&verify).wait().succeeded();
}
