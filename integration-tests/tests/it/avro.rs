//! Avro files as a source, with fastavro as their writer and as the oracle.

use std::fs;

use serde_json::json;

use crate::footers::values;
use crate::harness::Sandbox;

fn with_special_files() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.python("avro_files.write_special", &[]);
    sandbox
}

#[test]
fn random_nested_files_in_every_codec_read_as_fastavro_reads_them() {
    const SEEDS: usize = 15;
    let sandbox = Sandbox::new();
    sandbox.python("avro_files.write_random", &[&SEEDS.to_string()]);
    for seed in 0..SEEDS {
        sandbox.sql(&format!(
            "SET redeal.task.inputSize = 8KB; SET redeal.timezone = America/Los_Angeles;
             CREATE TABLE t{seed} AS SELECT * FROM avro.`in{seed}`"
        ));
        assert!(sandbox.last_report()["stages"][0]["tasks"].as_u64() > Some(1));
        let sum = values(&sandbox, &format!("SELECT sum(id) FROM avro.`in{seed}`"));
        assert_eq!(sum, json!([44_850]), "seed {seed}");
    }
    let compared = sandbox.python("avro_files.compare_random", &[&SEEDS.to_string()]);
    assert_eq!(compared, json!(vec![300; SEEDS]));
}

#[test]
fn a_readers_schema_gives_defaults_aliases_and_wider_types() {
    let sandbox = Sandbox::new();
    sandbox.python("avro_files.write_evolved", &[]);
    let schema = fs::read_to_string(sandbox.path("new.avsc")).unwrap();
    sandbox.sql(&format!(
        "CREATE TABLE a AS SELECT * FROM avro.`evolved` OPTIONS (avroSchema '{schema}');
         CREATE EXTERNAL TABLE files STORED AS AVRO LOCATION 'evolved'
           TBLPROPERTIES ('avro.schema.literal'='{schema}');
         CREATE TABLE b AS SELECT * FROM files"
    ));
    for table in ["a", "b"] {
        let arguments = [table, "evolved", "new.avsc"];
        assert_eq!(sandbox.python("avro_files.first_difference", &arguments), 3);
    }
    let merged = "SELECT concat_ws(' ', name, suit, at.y) FROM avro.`evolved` WHERE id = 1";
    assert_eq!(values(&sandbox, merged), json!(["old JOKER"]));
}

#[test]
fn one_member_of_a_union_is_never_taken_for_another_of_the_same_shape() {
    let sandbox = Sandbox::new();
    let schemas = sandbox.python("avro_files.write_payments", &[]);
    let read_as = |name: &str| {
        let schema = schemas[name].as_str().unwrap();
        format!("avro.`payments` OPTIONS (avroSchema '{schema}')")
    };
    let sums = format!(
        "SELECT array(sum(u.member0.n), sum(u.member1.n)) FROM {}",
        read_as("both")
    );
    assert_eq!(values(&sandbox, &sums), json!([[2, 4]]));
    let outcome = sandbox.try_sql(&format!("SELECT * FROM {}", read_as("credit")));
    outcome.failed(1, &["the type `Debit`"]);
    let outcome = sandbox.try_sql("SELECT * FROM avro.`payments`");
    outcome.failed(1, &["1.avro", "`u.member0` holds the type `Debit`"]);
}

#[test]
fn logical_types_and_marks_give_values_their_meaning() {
    let sandbox = with_special_files();
    for (file, expected) in [
        ("`widened.avro`", "1099511627776"),
        ("`uuid.avro`", "123e4567-e89b-12d3-a456-426614174000"),
        ("`unknown.avro`", "42"),
        ("`months.avro`", "INTERVAL '1-2' YEAR TO MONTH"),
        (
            "`nanos.avro` OPTIONS (nanoseconds 'drop')",
            "1970-01-01 00:00:00.000001",
        ),
        ("`time.avro` OPTIONS (schema 'v int')", "5"),
        ("`plain_day.avro`", "1000-01-06"),
        ("`spark_day.avro`", "1000-01-01"),
        ("`spark_time.avro`", "1000-01-01 12:00:00"),
        ("`hive_time.avro`", "1000-01-01 12:00:00"),
    ] {
        let query = format!("SELECT string(v) FROM avro.{file}");
        assert_eq!(values(&sandbox, &query), json!([expected]), "{file}");
    }
    let beside_recursion = "SELECT id FROM avro.`recursive.avro`";
    assert_eq!(values(&sandbox, beside_recursion), json!([1]));
}

#[test]
fn what_cannot_be_read_is_named() {
    let sandbox = with_special_files();
    let with_field = |field: &str| {
        format!(r#"OPTIONS (avroSchema '{{"type":"record","name":"r","fields":[{field}]}}')"#)
    };
    let other_scale = r#"{"type":"bytes","logicalType":"decimal","precision":9,"scale":3}"#;
    for (file, options, cause) in [
        ("time", String::new(), "time-millis"),
        ("recursive", String::new(), "holds itself"),
        ("wide", String::new(), "more than 38 digits"),
        ("xz", String::new(), "codec 'xz'"),
        ("numbers", String::new(), "not that of a record"),
        ("snappy", String::new(), "checksum"),
        (
            "cents",
            with_field(&format!(r#"{{"name":"v","type":{other_scale}}}"#)),
            "decimal(9, 2)",
        ),
        (
            "widened",
            with_field(r#"{"name":"v","type":"int"}"#),
            "the file has long, where the avroSchema has int",
        ),
        (
            "uuid",
            with_field(r#"{"name":"new","type":"int"}"#),
            "no default",
        ),
    ] {
        let name = format!("{file}.avro");
        let outcome = sandbox.try_sql(&format!(
            "CREATE TABLE t AS SELECT * FROM avro.`{name}` {options}"
        ));
        outcome.failed(1, &[&name, cause]);
    }
    let nanos = "CREATE TABLE t AS SELECT * FROM avro.`nanos.avro`";
    sandbox.try_sql(nanos).failed(1, &["nanoseconds"]);
    let by_url = "CREATE EXTERNAL TABLE t STORED AS AVRO LOCATION 'Events'
                  TBLPROPERTIES ('avro.schema.url'='new.avsc')";
    sandbox.try_sql(by_url).failed(2, &["avro.schema.url"]);
    let overwrite = "CREATE EXTERNAL TABLE t (v int) STORED AS AVRO LOCATION 'out';
                     INSERT OVERWRITE t VALUES (1)";
    sandbox.try_sql(overwrite).failed(2, &["AVRO"]);
}

#[test]
fn an_avro_schema_is_a_mere_property_of_a_table_in_another_format() {
    let sandbox = Sandbox::new();
    sandbox.sql("COPY (SELECT 1 AS v) TO 'in'");
    for (name, format) in [("named", "STORED AS PARQUET"), ("detected", "")] {
        let script = format!(
            "CREATE EXTERNAL TABLE {name} {format} LOCATION 'in'
               TBLPROPERTIES ('avro.schema.literal'='unread', 'avro.schema.url'='unread');
             SELECT v FROM {name}"
        );
        assert_eq!(values(&sandbox, &script), json!([1]), "{name}");
    }
}

#[test]
fn a_database_named_avro_keeps_its_tables() {
    let sandbox = with_special_files();
    let in_files = [json!({"v": 1, "day": 1})];
    for source in [
        "SELECT * FROM avro.`Events`",
        "CREATE TEMPORARY VIEW w USING avro OPTIONS (path 'Events'); SELECT * FROM w",
        "CREATE EXTERNAL TABLE detected LOCATION 'Events'; SELECT * FROM detected",
    ] {
        assert_eq!(sandbox.sql(source), in_files, "{source}");
    }
    sandbox.sql("CREATE DATABASE avro; CREATE TABLE avro.`Events` AS SELECT 2 AS v");
    assert_eq!(values(&sandbox, "SELECT v FROM avro.`Events`"), json!([2]));
    assert_eq!(sandbox.sql("SELECT * FROM avro.`./Events`"), in_files);
}
