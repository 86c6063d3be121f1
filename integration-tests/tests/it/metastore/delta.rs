//! Delta tables that redeal registers in the metastore. Spark's jars lack Delta, so the tests
//! compare the entries with what Delta on Spark needs, and Spark reads the files that the log
//! lists.

use serde_json::{Value, json};

use super::{entry, run_twice_with_one_key, three_partitions};
use crate::harness::{Sandbox, spark};

/// The ids in a table, on which redeal and the reader of the table's own files must agree.
#[track_caller]
fn ids_by_entry(sandbox: &Sandbox, table: &str) -> Value {
    let entry = entry(table);
    assert_eq!(entry["spark.sql.sources.provider"], "delta", "{table}");
    let path = entry["path"]
        .as_str()
        .unwrap()
        .strip_prefix("file:")
        .unwrap();
    let actions = format!(
        "CREATE TEMPORARY VIEW log (add struct<path: string>, remove struct<path: string>)
           USING json OPTIONS (path '{path}/_delta_log/*.json');
         SELECT add.path FROM log EXCEPT SELECT remove.path FROM log"
    );
    let files = spark(&actions);
    let files = files
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|row| row[0].as_str());
    let scans = Vec::from_iter(files.map(|file| format!("SELECT id FROM parquet.`{path}/{file}`")));
    let theirs = spark(&format!("{} ORDER BY id", scans.join(" UNION ALL ")));
    let theirs = Value::from_iter(theirs.as_array().unwrap().iter().map(|row| row[0].clone()));
    let own = sandbox.sql(&format!("SELECT id FROM hive.{table} ORDER BY id"));
    assert_eq!(
        Value::from_iter(own.iter().map(|row| row["id"].clone())),
        theirs
    );
    theirs
}

#[test]
fn delta_tables_are_created_named_converted_and_dropped() {
    let sandbox = three_partitions("logged");
    let script = "USE hive.logged;
        CREATE TABLE managed USING delta PARTITIONED BY (p) AS SELECT id, id AS p FROM range(3);
        ALTER TABLE managed ADD COLUMNS (n int); INSERT INTO managed (id, p) VALUES (3, 3);
        CREATE TABLE outside (id bigint) USING delta LOCATION 'outside'; INSERT INTO outside VALUES (1);
        CREATE TABLE again USING delta LOCATION 'outside';
        CREATE TABLE whole AS SELECT 5L AS id; CONVERT TO DELTA whole; INSERT INTO whole VALUES (6);
        INSERT OVERWRITE t VALUES (11, 1); CONVERT TO DELTA t; INSERT OVERWRITE t VALUES (12, 2)";
    run_twice_with_one_key(&sandbox, script);
    for (table, expected) in [
        ("managed", json!([0, 1, 2, 3])),
        ("again", json!([1])),
        ("whole", json!([5, 6])),
        ("t", json!([0, 11, 12])),
    ] {
        assert_eq!(ids_by_entry(&sandbox, &format!("logged.{table}")), expected);
    }
    assert_eq!(
        entry("logged.managed")["columns"],
        json!(["col array<string>"])
    );
    assert_eq!(entry("logged.again")["EXTERNAL"], "TRUE");
    let verify = [
        "verify",
        "hive.logged.managed",
        "--version",
        "0",
        "--replay",
    ];
    sandbox.start(&verify).wait().succeeded();

    sandbox.sql("USE hive.logged; DROP TABLE managed; DROP TABLE outside; DROP TABLE t");
    assert!(!sandbox.path("db/managed").exists());
    assert_eq!(ids_by_entry(&sandbox, "logged.again"), json!([1]));
    sandbox
        .try_sql("CREATE TABLE hive.logged.t (id bigint, p int) USING delta")
        .failed(2, &["already holds another table"]);
}
