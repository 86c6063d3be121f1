//! Views that Spark, Hive and redeal keep in the metastore.

use serde_json::json;

use super::{ids, run_twice_with_one_key, three_partitions};
use crate::harness::spark;

#[test]
fn the_views_of_spark_and_hive_are_read_as_they_were_meant() {
    let sandbox = three_partitions("viewed");
    spark(
        "CREATE DATABASE viewed_too;
         USE viewed;
         CREATE VIEW viewed_too.all (Id COMMENT 'the key', Pair) AS
           SELECT * EXCEPT (p), named_struct('A b', p) AS s FROM t WHERE p > 0;
         CREATE VIEW viewed_too.starred AS SELECT * FROM t;
         CREATE VIEW nested AS SELECT id + 1 AS id FROM spark_catalog.viewed_too.all;
         CREATE VIEW timed AS SELECT unix_timestamp('2026-03-01 00:00:00') AS id;
         CREATE VIEW hives AS SELECT id FROM t;
         EXPAND hives SELECT `t`.`id` * 2 FROM `viewed`.`t`;
         ALTER TABLE t ADD COLUMNS (later int);
         SET spark.sql.ansi.enabled=false;
         CREATE VIEW lenient AS SELECT id FROM t",
    );
    assert_eq!(ids(&sandbox, "viewed.nested"), json!([2, 3]));
    assert_eq!(
        sandbox.sql(
            "SELECT * FROM hive.viewed_too.all WHERE id = 1;
             SELECT * FROM hive.viewed_too.starred WHERE p = 2;
             SELECT max(id) AS id FROM hive.viewed.hives"
        ),
        [
            json!({"Id": 1, "Pair": {"A b": 1}}),
            json!({"id": 2, "p": 2}),
            json!({"id": 4})
        ]
    );
    let zone = spark("SELECT current_timezone()")[0][0].take();
    let timed = "SELECT id FROM hive.viewed.timed";
    let in_its_zone = sandbox.sql(&format!("SET TIME ZONE {zone}; {timed}"));
    assert_eq!(
        in_its_zone[0]["id"],
        spark("SELECT id FROM viewed.timed")[0][0]
    );
    sandbox
        .try_sql(&format!("SET TIME ZONE 'Asia/Tokyo'; {timed}"))
        .failed(2, &[zone.as_str().unwrap()]);
    sandbox
        .try_sql("SELECT * FROM hive.viewed.lenient")
        .failed(2, &["spark.sql.ansi.enabled=false"]);
    let left = sandbox.sql("USE hive.viewed; DROP VIEW lenient; SHOW VIEWS");
    let left = Vec::from_iter(left.iter().map(|row| &row["viewName"]));
    assert_eq!(left, ["hives", "nested", "timed"]);
}

#[test]
fn spark_reads_the_views_that_redeal_defines() {
    let sandbox = three_partitions("defined");
    let script = "CREATE VIEW hive.defined.v (Id COMMENT 'the key', Tags) COMMENT 'odd ones' AS
          SELECT id, array(named_struct('Key', p)) AS tags FROM hive.defined.t WHERE id % 2 = 1;
        USE hive.defined; CREATE VIEW w AS SELECT 0 AS other;
        CREATE OR REPLACE VIEW w AS SELECT id + 10 AS id FROM v UNION ALL SELECT id FROM t;
        ALTER VIEW w RENAME TO x";
    run_twice_with_one_key(&sandbox, script);
    assert_eq!(ids(&sandbox, "defined.x"), json!([0, 1, 2, 11]));
    assert_eq!(
        spark("DESCRIBE defined.v"),
        json!([
            ["Id", "bigint", "the key"],
            ["Tags", "array<struct<Key:int>>", null]
        ])
    );
    assert_eq!(spark("SELECT Tags[0].Key FROM defined.v"), json!([[1]]));

    sandbox.sql("CREATE TABLE own AS SELECT 1 AS id");
    for (query, cause) in [
        ("SELECT id FROM own", "cannot use default.own"),
        ("SELECT max(id) FROM hive.defined.t", "needs an alias"),
    ] {
        let outcome = sandbox.try_sql(&format!("CREATE VIEW hive.defined.bad AS {query}"));
        outcome.failed(2, &[cause]);
    }
    sandbox.sql("DROP VIEW hive.defined.x");
    assert_eq!(
        spark("SHOW VIEWS IN defined"),
        json!([["defined", "v", false]])
    );
}
