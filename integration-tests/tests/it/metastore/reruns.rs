//! A rerun whose script has written to a metastore table.

use serde_json::json;

use super::{ids, three_partitions};
use crate::harness::{Sandbox, spark};

#[test]
fn a_rerun_refuses_a_partition_that_redeal_or_spark_has_changed_since() {
    let sandbox = three_partitions("again");
    let run = |key: &str, partition: u32, ending: &str| {
        let script = format!(
            "INSERT OVERWRITE hive.again.t PARTITION (p = {partition}) SELECT 10;
             CREATE TABLE {key} AS SELECT * FROM hive.again.t {ending}"
        );
        sandbox.start_sql(&["--job-key", key], &script).wait()
    };
    for (partition, key) in (0..).zip(["untouched", "by_redeal", "by_spark"]) {
        run(key, partition, "WHERE nope").failed(2, &["nope"]);
    }
    sandbox.sql("INSERT OVERWRITE hive.again.t PARTITION (p = 1) SELECT 11");
    spark("INSERT INTO again.t PARTITION (p = 2) SELECT 12");

    run("untouched", 0, "").succeeded();
    run("by_redeal", 1, "").failed(3, &["version 4 has changed rows of hive.again.t"]);
    run("by_spark", 2, "").failed(3, &["another engine has changed rows"]);
    run("by_spark", 2, "WHERE p < 2").succeeded();
    assert_eq!(ids(&sandbox, "again.t"), json!([10, 10, 11, 12]));
}

#[test]
fn a_rerun_does_not_append_to_a_partition_that_was_loaded_since_its_script_cleared_it() {
    let sandbox = Sandbox::with_database("cleared");
    sandbox.sql("CREATE TABLE hive.cleared.t (id int) PARTITIONED BY (p int)");
    let run = |key: &str, id: &str| {
        let script = format!(
            "USE hive.cleared; ALTER TABLE t DROP IF EXISTS PARTITION (p = 1);
             INSERT INTO t PARTITION (p = 1) SELECT {id}"
        );
        sandbox.start_sql(&["--job-key", key], &script).wait()
    };
    run("night", "nope").failed(2, &["nope"]);
    run("by_hand", "1").succeeded();
    run("night", "1").failed(3, &["another writer may have put rows"]);
    assert_eq!(ids(&sandbox, "cleared.t"), json!([1]));
}
