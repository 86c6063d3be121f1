//! Columns, properties and databases, and the catalog of the names that have none.

use std::fs;

use serde_json::json;

use super::{entry, ids, run_twice_with_one_key, three_partitions};
use crate::harness::{Sandbox, spark};

#[test]
fn columns_and_properties_are_changed_for_spark_and_for_hive() {
    let sandbox = three_partitions("altered");
    spark(
        "CREATE TABLE altered.own (id bigint, p int) USING parquet PARTITIONED BY (p);
         INSERT INTO altered.own VALUES (1, 1)",
    );
    let script = "USE hive.altered;
        ALTER TABLE t ADD COLUMNS (n int COMMENT 'count');
        ALTER TABLE own ADD COLUMNS (Tags array<struct<Key: string>>, code char(2)) CASCADE;
        ALTER TABLE own ALTER COLUMN id COMMENT 'the key';
        INSERT INTO t VALUES (11, 7, 1); INSERT INTO own VALUES (2, array(struct('k')), 'a', 2);
        ALTER TABLE t SET TBLPROPERTIES ('team'='a', 'gone'='b', 'EXTERNAL'='false');
        ALTER TABLE t UNSET TBLPROPERTIES ('gone')";
    run_twice_with_one_key(&sandbox, script);
    assert_eq!(
        spark("SELECT * FROM altered.t WHERE p = 1 ORDER BY id"),
        json!([[1, null, 1], [11, 7, 1]])
    );
    assert_eq!(
        spark("SELECT id, Tags[0].Key, code, p FROM altered.own ORDER BY id"),
        json!([[1, null, null, 1], [2, "k", "a ", 2]])
    );
    let described = spark("DESCRIBE altered.own");
    assert_eq!(described[0], json!(["id", "bigint", "the key"]));
    assert_eq!(described[1][0], "Tags");
    assert_eq!(entry("altered.t p=0")["columns"], json!(["id bigint"]));
    assert_eq!(
        entry("altered.own p=1")["columns"],
        entry("altered.own")["columns"]
    );
    let table = entry("altered.t");
    assert_eq!(json!([table["team"], table["gone"]]), json!(["a", null]));

    for (alteration, cause) in [
        ("ADD COLUMNS (n int)", "already is a column"),
        ("ADD COLUMNS (at timestamp_ntz)", "in a metastore"),
        ("CHANGE COLUMN n n bigint", "can only be added at the end"),
        (
            "SET TBLPROPERTIES ('transactional'='true')",
            "'transactional'",
        ),
        (
            "SET TBLPROPERTIES ('redeal.timestamps'='soon')",
            "instant or local",
        ),
        (
            "UNSET TBLPROPERTIES ('spark.sql.sources.schema.numParts')",
            "not supported",
        ),
    ] {
        let outcome = sandbox.try_sql(&format!("ALTER TABLE hive.altered.t {alteration}"));
        outcome.failed(2, &[cause]);
    }
    assert_eq!(entry("altered.t"), table);

    // The table is managed by now.
    spark("DROP TABLE altered.t");
    assert!(!sandbox.path("db/t").exists());
}

#[test]
fn with_redeal_catalog_a_name_without_a_catalog_is_the_metastores() {
    let sandbox = three_partitions("preferred");
    let run = |sql: &str| {
        sandbox
            .start_sql(&["--set", "redeal.catalog=hive"], sql)
            .wait()
    };
    let rows = run(
        "CREATE DATABASE preferred_too LOCATION 'too'; CREATE DATABASE IF NOT EXISTS spark_catalog.preferred_too;
         CREATE TABLE preferred_too.u AS SELECT id FROM spark_catalog.preferred.t;
         USE preferred_too; INSERT INTO u VALUES (3);
         SHOW DATABASES LIKE 'preferred*'; SELECT current_database() AS name",
    )
    .rows();
    assert_eq!(
        json!(rows),
        json!([
            {"namespace": "preferred"},
            {"namespace": "preferred_too"},
            {"name": "preferred_too"}
        ])
    );
    assert_eq!(ids(&sandbox, "preferred_too.u"), json!([0, 1, 2, 3]));
    assert_eq!(sandbox.contents("warehouse"), [].into());
    sandbox
        .try_sql("SELECT * FROM preferred.t")
        .failed(2, &["does not exist"]);

    assert_eq!(run("SHOW TABLES IN preferred").rows()[0]["tableName"], "t");
    run("CREATE DATABASE preferred_too").failed(2, &["already exists"]);
    run("DROP DATABASE preferred_too").failed(2, &["still holds the table u"]);
    run("CREATE DATABASE `no-good`").failed(2, &["no-good"]);
    sandbox.sql(
        "CREATE VIEW hive.preferred_too.v AS SELECT 1 AS id; DROP DATABASE hive.preferred_too CASCADE;
         DROP DATABASE IF EXISTS hive.preferred_too",
    );
    assert_eq!(
        spark("SHOW DATABASES LIKE 'preferred*'"),
        json!([["preferred"]])
    );
    assert_eq!(sandbox.contents("too"), [].into());
    let without_metastore = Sandbox::new();
    without_metastore
        .try_sql("SET redeal.catalog=hive; SELECT * FROM t")
        .failed(2, &["--metastore"]);
}

#[test]
fn a_check_follows_the_tables_that_a_script_would_create_in_the_metastore() {
    let sandbox = three_partitions("checked");
    let script = "USE hive.checked;
        CREATE EXTERNAL TABLE logs (id int) PARTITIONED BY (p int) STORED AS TEXTFILE LOCATION 'logs';
        ALTER TABLE logs ADD PARTITION (p = 1) LOCATION '/far'; MSCK REPAIR TABLE logs;
        ALTER TABLE t ADD COLUMNS (n int); INSERT INTO t SELECT id, 1 AS n, p FROM logs;
        CREATE DATABASE hive.checked_too; CREATE TABLE checked_too.u AS SELECT n FROM t;
        DROP TABLE t";
    fs::write(sandbox.path("script.sql"), script).unwrap();
    sandbox
        .start(&["check", "-f", "script.sql"])
        .wait()
        .succeeded();
    assert_eq!(
        spark("SHOW TABLES IN checked"),
        json!([["checked", "t", false]])
    );
    assert_eq!(entry("checked.t")["columns"], json!(["id bigint"]));
}
