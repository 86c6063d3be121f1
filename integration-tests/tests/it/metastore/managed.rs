//! Managed tables, whose files go when they do.

use serde_json::json;

use super::{data_files, entry, ids, partitions};
use crate::harness::{Sandbox, spark};

#[test]
fn a_managed_table_loses_its_files_with_its_partitions_and_its_name() {
    let sandbox = Sandbox::with_database("owned");
    spark(
        "CREATE TABLE owned.t (id bigint) PARTITIONED BY (p int) STORED AS PARQUET;
         INSERT INTO owned.t SELECT id, id FROM range(4)",
    );
    let run = |sql: &str| {
        sandbox.sql(&format!("USE hive.owned; {sql}"));
        (ids(&sandbox, "owned.t"), data_files(&sandbox, "db/t"))
    };
    sandbox
        .try_sql("INSERT OVERWRITE hive.owned.t VALUES (10, 0), (11, 1)")
        .failed(0, &["stay until VACUUM"]);
    assert_eq!(
        run("ALTER TABLE t DROP PARTITION (p = 1)"),
        (json!([2, 3, 10]), 4)
    );
    assert!(!sandbox.path("db/t/p=1").exists());
    assert_eq!(run("VACUUM t RETAIN 0 HOURS"), (json!([2, 3, 10]), 3));
    assert_eq!(
        run("TRUNCATE TABLE t PARTITION (p = 2)"),
        (json!([3, 10]), 2)
    );
    assert_eq!(
        run("TRUNCATE TABLE t; MSCK REPAIR TABLE t SYNC PARTITIONS"),
        (json!([]), 0)
    );
    assert_eq!(partitions("owned.t"), json!(["p=0", "p=2", "p=3"]));

    let scratch = "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint) STORED AS ORC;
        INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)";
    for _ in 0..2 {
        assert_eq!(run(scratch), (json!([1, 2]), 3));
    }
    assert_eq!(
        run("TRUNCATE TABLE t; VACUUM t RETAIN 0 HOURS"),
        (json!([]), 0)
    );
    sandbox.sql("DROP TABLE hive.owned.t PURGE");
    assert_eq!(sandbox.contents("db"), [].into());
    assert_eq!(spark("SHOW TABLES IN owned"), json!([]));
}

#[test]
fn files_that_another_table_uses_are_neither_deleted_nor_moved() {
    let sandbox = Sandbox::with_database("shared");
    spark(&format!(
        "USE shared;
         CREATE TABLE t (id bigint) PARTITIONED BY (p int) STORED AS PARQUET;
         INSERT INTO t SELECT id, id FROM range(3);
         ALTER TABLE t ADD PARTITION (p = 9) LOCATION 'p=2';
         CREATE TABLE staged USING parquet AS SELECT 5L AS id;
         CREATE EXTERNAL TABLE default.shared_part (id bigint) STORED AS PARQUET LOCATION '{0}/t/p=1';
         CREATE EXTERNAL TABLE published (id bigint) PARTITIONED BY (p int) STORED AS PARQUET LOCATION '{0}/published';
         ALTER TABLE published ADD PARTITION (p = 1) LOCATION '{0}/staged'",
        sandbox.path("db").display()
    ));
    let outside_log = || {
        let mut contents = sandbox.contents("db");
        contents.retain(|path, _| !path.starts_with("t/_redeal"));
        contents
    };
    let files = outside_log();
    for (statement, status, cause) in [
        (
            "ALTER TABLE t DROP PARTITION (p = 1)",
            0,
            "hive.default.shared_part uses",
        ),
        ("ALTER TABLE t DROP PARTITION (p = 9)", 0, "p=2 uses"),
        ("DROP TABLE t", 0, "hive.default.shared_part uses"),
        (
            "ALTER TABLE staged RENAME TO other",
            2,
            "hive.shared.published uses",
        ),
        ("DROP TABLE staged", 0, "hive.shared.published uses"),
    ] {
        let outcome = sandbox.try_sql(&format!("USE hive.shared; {statement}"));
        outcome.failed(status, &[cause]);
        assert_eq!(outside_log(), files, "{statement}");
    }
    sandbox
        .try_sql("CREATE TABLE hive.shared.t AS SELECT 7 AS id")
        .failed(0, &["will be an external table"]);
    assert_eq!(ids(&sandbox, "shared.t"), json!([7]));
    assert_eq!(ids(&sandbox, "default.shared_part"), json!([1]));
    assert_eq!(ids(&sandbox, "shared.published"), json!([5]));
}

#[test]
fn a_renamed_table_takes_its_folder_along_only_if_it_is_managed() {
    let sandbox = Sandbox::with_database("renamed");
    spark("CREATE TABLE renamed.theirs USING parquet AS SELECT 1L AS id");
    for night in 1..=2 {
        sandbox.sql(&format!(
            "USE hive.renamed;
             CREATE TABLE staged PARTITIONED BY (p) AS SELECT id + {night} AS id, id AS p FROM range(2);
             DROP TABLE IF EXISTS t; ALTER TABLE staged RENAME TO t; INSERT INTO t VALUES (9, 0);
             CREATE TABLE staged (id int); INSERT INTO staged VALUES ({night});
             DROP TABLE IF EXISTS whole; ALTER TABLE staged RENAME TO whole"
        ));
        assert_eq!(ids(&sandbox, "renamed.whole"), json!([night]));
        assert_eq!(ids(&sandbox, "renamed.t"), json!([night, night + 1, 9]));
    }
    sandbox.sql(
        "USE hive.renamed; INSERT INTO theirs VALUES (2); ALTER TABLE theirs RENAME TO ours;
         CREATE TABLE outside LOCATION 'outside' AS SELECT 1 AS id; INSERT INTO outside VALUES (2);
         ALTER TABLE outside RENAME TO kept",
    );
    assert_eq!(ids(&sandbox, "renamed.ours"), json!([1, 2]));
    let mut folders = Vec::from_iter(sandbox.contents("db").into_keys());
    folders.retain(|path| !path.contains('/'));
    assert_eq!(folders, ["ours", "t", "whole"]);

    sandbox.sql("RESTORE hive.renamed.kept TO VERSION AS OF 1");
    assert_eq!(ids(&sandbox, "renamed.kept"), json!([1]));
    let location = entry("renamed.kept")["location"].take();
    assert!(
        location.as_str().unwrap().contains("/outside/"),
        "{location}"
    );
}
