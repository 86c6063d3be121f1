//! The statements that add and drop the partitions of external tables.

use std::fs;

use serde_json::json;

use super::{data_files, ids, land, partitions, three_partitions};
use crate::harness::{Sandbox, spark};

#[test]
fn landed_folders_become_partitions_and_no_file_is_written_or_deleted() {
    let sandbox = Sandbox::with_database("landed");
    land(&sandbox, "logs/day=2026-03-01/hour=05", "1\n");
    land(&sandbox, "logs/day=2026-03-01/hour=6", "2\n");
    land(
        &sandbox,
        "logs/day=__HIVE_DEFAULT_PARTITION__/hour=7",
        "3\n",
    );
    land(&sandbox, "logs/day=2026-03-01/other=1", "99\n");
    land(&sandbox, "logs/late", "4\n");
    let far = land(&sandbox, "far away", "5\n");
    let files = sandbox.contents("logs");
    let run = |sql: &str| {
        sandbox.sql(&format!("USE hive.landed; {sql}"));
        ids(&sandbox, "landed.logs")
    };

    let create = "CREATE EXTERNAL TABLE logs (id bigint) PARTITIONED BY (day date, hour int)
        STORED AS TEXTFILE LOCATION 'logs'; REFRESH TABLE logs; MSCK TABLE logs";
    assert_eq!(run(create), json!([]));
    let add = format!(
        "ALTER TABLE logs ADD PARTITION (hour = 06, day = '2026-03-01')
           PARTITION (day = DATE '2026-03-02', hour = '1') LOCATION 'late'
           PARTITION (day = '2026-03-03', hour = 1) LOCATION '{far}';
         ALTER TABLE logs ADD IF NOT EXISTS PARTITION (day = '2026-03-01', hour = 6) LOCATION 'late'"
    );
    assert_eq!(run(&add), json!([2, 4, 5]));
    assert_eq!(run("MSCK REPAIR TABLE logs"), json!([1, 2, 3, 4, 5]));
    assert_eq!(
        run("ALTER TABLE logs DROP PARTITION (day = '2026-03-01') PURGE"),
        json!([3, 4, 5])
    );
    assert_eq!(
        run("ALTER TABLE logs RECOVER PARTITIONS"),
        json!([1, 2, 3, 4, 5])
    );
    assert_eq!(sandbox.contents("logs"), files);

    fs::remove_dir_all(&far).unwrap();
    land(&sandbox, "logs/day=2026-03-04/hour=1", "6\n");
    assert_eq!(
        run("MSCK REPAIR TABLE logs DROP PARTITIONS"),
        json!([1, 2, 3, 4])
    );
    fs::remove_dir_all(sandbox.path("logs/late")).unwrap();
    assert_eq!(
        run("REPAIR TABLE logs SYNC PARTITIONS"),
        json!([1, 2, 3, 6])
    );

    land(&sandbox, "logs/day=soon/hour=1", "7\n");
    for (statement, status, cause) in [
        (
            "ALTER TABLE logs ADD PARTITION (day = '2026-03-01', hour = 5)",
            2,
            "already exists",
        ),
        (
            "ALTER TABLE logs ADD PARTITION (day = '2026-03-09')",
            2,
            "one value for `hour`",
        ),
        (
            "ALTER TABLE logs ADD PARTITION (id = 1)",
            2,
            "not a partition column",
        ),
        (
            "ALTER TABLE logs DROP PARTITION (hour = 9)",
            2,
            "has no partition",
        ),
        ("TRUNCATE TABLE logs", 2, "not stored as Parquet"),
        ("MSCK REPAIR TABLE logs", 1, "day=soon"),
    ] {
        let outcome = sandbox.try_sql(&format!("USE hive.landed; {statement}"));
        outcome.failed(status, &[cause]);
    }
    assert_eq!(
        partitions("landed.logs"),
        json!([
            "day=2026-03-01/hour=05",
            "day=2026-03-01/hour=6",
            "day=2026-03-04/hour=1",
            "day=__HIVE_DEFAULT_PARTITION__/hour=7"
        ])
    );
}

#[test]
fn a_partition_or_a_table_that_is_added_again_has_the_rows_that_it_had() {
    let sandbox = three_partitions("readded");
    let run = |sql: &str| {
        sandbox.sql(&format!("USE hive.readded; {sql}"));
        ids(&sandbox, "readded.t")
    };
    let drop = "INSERT OVERWRITE t VALUES (11, 1), (13, 3); ALTER TABLE t DROP PARTITION (p > 0)";
    assert_eq!(run(drop), json!([0]));
    assert_eq!(run("RESTORE t TO VERSION AS OF 1"), json!([0, 2, 11, 13]));
    let add = "ALTER TABLE t DROP IF EXISTS PARTITION (p = 1), PARTITION (p = 9);
        ALTER TABLE t ADD PARTITION (p = 1)";
    assert_eq!(run(add), json!([0, 2, 11, 13]));
    let recreate = "DROP TABLE t;
        CREATE EXTERNAL TABLE t (id bigint) PARTITIONED BY (p int) STORED AS PARQUET LOCATION 'db/t';
        MSCK REPAIR TABLE t";
    assert_eq!(run(recreate), json!([0, 2, 11, 13]));
    assert_eq!(
        run("TRUNCATE TABLE t PARTITION (p = 0)"),
        json!([2, 11, 13])
    );
    assert_eq!(partitions("readded.t"), json!(["p=0", "p=1", "p=2", "p=3"]));
    assert_eq!(data_files(&sandbox, "db/t"), 5);

    // Once its own files are vacuumed, only the ones that redeal replaced are left of partition 1.
    sandbox.sql("USE hive.readded; ALTER TABLE t DROP PARTITION (p = 1); VACUUM t RETAIN 0 HOURS");
    sandbox
        .try_sql("ALTER TABLE hive.readded.t ADD PARTITION (p = 1)")
        .failed(2, &["holds files that redeal has replaced"]);
    sandbox
        .try_sql("MSCK REPAIR TABLE hive.readded.t")
        .failed(0, &["p=1 is not added"]);
    assert_eq!(ids(&sandbox, "readded.t"), json!([2, 13]));

    spark(&format!(
        "CREATE TABLE readded.whole USING parquet LOCATION '{}' AS SELECT 1L AS id",
        sandbox.path("whole").display()
    ));
    sandbox.sql(
        "USE hive.readded; INSERT OVERWRITE whole VALUES (2); DROP TABLE whole;
         CREATE EXTERNAL TABLE whole (id bigint) STORED AS PARQUET LOCATION 'whole'",
    );
    assert_eq!(ids(&sandbox, "readded.whole"), json!([2]));
}

#[test]
fn a_table_in_the_warehouse_takes_only_the_usual_folder_as_a_location() {
    let sandbox = Sandbox::new();
    let usual = land(&sandbox, "logs/day=a/hour=05", "1\n");
    let rows = sandbox.sql(&format!(
        "CREATE EXTERNAL TABLE logs (id int) PARTITIONED BY (day string, hour int)
           STORED AS TEXTFILE LOCATION 'logs';
         ALTER TABLE logs ADD IF NOT EXISTS PARTITION (day = 'a', hour = 5) LOCATION '{usual}/'
           PARTITION (day = 'b', hour = 1) LOCATION 'day=b/hour=1';
         MSCK REPAIR TABLE logs SYNC PARTITIONS; SELECT id FROM logs"
    ));
    assert_eq!(rows, [json!({"id": 1})]);
    for location in [&usual, "logs/day=a", "elsewhere/day=a/hour=6"] {
        let add =
            format!("ALTER TABLE logs ADD PARTITION (day = 'a', hour = 6) LOCATION '{location}'");
        sandbox
            .try_sql(&add)
            .failed(2, &["only a metastore keeps", "logs/day=a/hour=6"]);
    }
}

#[test]
fn single_partitions_are_restored() {
    let sandbox = three_partitions("partly");
    let run = |sql: &str| {
        sandbox.sql(&format!("USE hive.partly; {sql}"));
        ids(&sandbox, "partly.t")
    };
    let change =
        "INSERT OVERWRITE t VALUES (10, 0); INSERT OVERWRITE t VALUES (20, 0), (21, 1), (23, 3);
        ALTER TABLE t DROP PARTITION (p = 2)";
    assert_eq!(run(change), json!([20, 21, 23]));
    let restore = "RESTORE t TO VERSION AS OF 1 WHERE";
    assert_eq!(run(&format!("{restore} p >= 2")), json!([2, 20, 21]));
    assert_eq!(run(&format!("{restore} p = 0")), json!([2, 10, 21]));
}
