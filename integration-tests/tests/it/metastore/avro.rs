//! Hive's Avro tables, which Spark writes and reads through Hive's own classes.

use serde_json::{Value, json};

use crate::harness::{Sandbox, spark};

/// Checks that redeal gives the same rows of one text as Spark, and returns them.
#[track_caller]
fn same_rows(sandbox: &Sandbox, table: &str) -> Value {
    let query = |table: &str| format!("SELECT string(struct(*)) AS row FROM {table} ORDER BY id");
    let in_sparks_zone = "SET TIME ZONE 'America/Los_Angeles'";
    let ours = sandbox.sql(&format!(
        "{in_sparks_zone}; {}",
        query(&format!("hive.{table}"))
    ));
    let ours = Value::from_iter(ours.iter().map(|own| json!([own["row"]])));
    assert_eq!(ours, spark(&query(table)));
    ours
}

#[test]
fn every_type_of_hives_is_read_from_partitions_of_different_ages() {
    let sandbox = Sandbox::with_database("avro_types");
    spark(
        "CREATE TABLE avro_types.t (id tinyint, b boolean, n bigint, f float, d decimal(12, 3),
           s varchar(9), c char(3), raw binary, day date, ts timestamp, list array<smallint>,
           m map<string, double>, inner struct<a: int, b: array<string>>)
         PARTITIONED BY (p int) STORED AS AVRO;
         INSERT INTO avro_types.t PARTITION (p = 1) VALUES
           (1, true, -5000000000, 1.5, -12.345, 'é', 'a', X'41', DATE '2026-03-01',
            TIMESTAMP '2026-03-01 02:30:00.123', array(1, NULL), map('k', 0.1), struct(1, array('x'))),
           (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
         ALTER TABLE avro_types.t ADD COLUMNS (added string);
         INSERT INTO avro_types.t PARTITION (p = 2) (id, added) VALUES (3, 'new')",
    );
    assert_eq!(
        same_rows(&sandbox, "avro_types.t")
            .as_array()
            .unwrap()
            .len(),
        3
    );
    let outcome =
        sandbox.try_sql("INSERT OVERWRITE hive.avro_types.t SELECT * FROM hive.avro_types.t");
    outcome.failed(2, &["not stored as Parquet"]);
}

#[test]
fn a_changed_schema_literal_decides_the_columns() {
    let sandbox = Sandbox::with_database("avro_literal");
    let literal = |fields: &str| {
        format!(
            r#"TBLPROPERTIES ('avro.schema.literal'='{{"type":"record","name":"r","fields":[{fields}]}}')"#
        )
    };
    let old = literal(r#"{"name":"id","type":"int"}, {"name":"name","type":"string"}"#);
    let new = literal(
        r#"{"name":"id","type":"long"}, {"name":"title","type":"string","aliases":["name"]},
           {"name":"added","type":"int","default":7}"#,
    );
    let folder = sandbox.path("db/t").display().to_string();
    spark(&format!(
        "CREATE EXTERNAL TABLE avro_literal.t STORED AS AVRO LOCATION '{folder}' {old};
         INSERT INTO avro_literal.t VALUES (1, 'one');
         ALTER TABLE avro_literal.t SET {new}"
    ));
    let expected = [json!({"id": 1, "title": "one", "added": 7})];
    assert_eq!(sandbox.sql("SELECT * FROM hive.avro_literal.t"), expected);

    sandbox.sql(&format!(
        "CREATE EXTERNAL TABLE hive.avro_literal.named (id bigint, title string, added int)
         STORED AS AVRO LOCATION '{folder}' {new}"
    ));
    assert_eq!(
        same_rows(&sandbox, "avro_literal.named"),
        json!([["{1, one, 7}"]])
    );
}
