//! Tables of the text, CSV, JSON and ORC files that other programs land.

use serde_json::{Value, json};

use super::{entry, land};
use crate::harness::{Sandbox, spark};

/// The rows of a table, on which Spark and redeal must agree.
#[track_caller]
fn rows(sandbox: &Sandbox, table: &str) -> Value {
    let query = |table: &str| format!("SELECT to_json(struct(*)) AS row FROM {table} ORDER BY 1");
    let own = sandbox.sql(&query(&format!("hive.{table}")));
    let own = Vec::from_iter(own.iter().map(|row| &row["row"]));
    let theirs = spark(&format!("SET TIME ZONE 'UTC';\n{}", query(table)));
    let theirs = Vec::from_iter(theirs.as_array().unwrap().iter().map(|row| &row[0]));
    assert_eq!(own, theirs, "{table}");
    let parse = |row: &Value| serde_json::from_str::<Value>(row.as_str().unwrap()).unwrap();
    Value::from_iter(own.into_iter().map(parse))
}

#[test]
fn sparks_csv_and_json_tables_are_read_with_their_options() {
    let sandbox = Sandbox::with_database("sourced");
    let plain = land(
        &sandbox,
        "plain",
        "b,a\n\"\",x\n,\n\n\"a\\\"b\",NA\n x ,\"C:\\dir\"\n",
    );
    let values = r#"VALUES (1, 'a;"b\\', DATE '2026-03-01', TIMESTAMP '2026-03-01 10:00:00.5', 1.5, 1),
        (2, '', NULL, NULL, NULL, 1), (NULL, NULL, NULL, NULL, NULL, 2)"#;
    let columns = "(id int, Name string, day date, at timestamp, price decimal(5, 2), p int)";
    spark(&format!(
        "USE sourced;
         CREATE TABLE written {columns} USING csv PARTITIONED BY (p)
           OPTIONS (header true, sep ';', dateFormat 'dd/MM/yyyy', compression 'gzip');
         INSERT INTO written {values};
         CREATE TABLE objects {columns} USING json PARTITIONED BY (p);
         INSERT INTO objects {values};
         CREATE TABLE nested USING json AS SELECT array(named_struct('Key', 1)) AS `a-b`, map('k', 2) AS m;
         CREATE TABLE plain (a string, b varchar(9)) USING csv OPTIONS (header true) LOCATION '{plain}';
         CREATE TABLE nulls (a string, b string) USING csv OPTIONS (nullValue 'NA') LOCATION '{plain}';
         CREATE TABLE zoned (a string, b string) USING csv OPTIONS (timeZone 'PST') LOCATION '{plain}'"
    ));
    for table in ["written", "objects"] {
        let found = rows(&sandbox, &format!("sourced.{table}"));
        assert_eq!(found[0]["Name"], "a;\"b\\", "{table}");
        assert_eq!(found.as_array().unwrap().len(), 3, "{table}");
    }
    assert_eq!(
        rows(&sandbox, "sourced.nested"),
        json!([{"a-b": [{"Key": 1}], "m": {"k": 2}}])
    );
    assert_eq!(
        rows(&sandbox, "sourced.plain"),
        json!([{"a": " x ", "b": "C:\\dir"}, {"a": "a\"b", "b": "NA"}, {"b": "x"}, {}])
    );
    assert_eq!(
        rows(&sandbox, "sourced.nulls")[1],
        json!({"a": "", "b": "x"})
    );

    sandbox.sql("ALTER TABLE hive.sourced.objects ADD COLUMNS (Later int)");
    let widened = spark("SELECT Later, p FROM sourced.objects WHERE id = 1");
    assert_eq!(widened, json!([[null, 1]]));
    sandbox.sql("SELECT * FROM hive.sourced.written WHERE p = 2");
    assert_eq!(sandbox.last_report()["files_read"], 1);
    sandbox
        .try_sql("SELECT * FROM hive.sourced.zoned")
        .failed(2, &["the option timezone"]);
    sandbox
        .try_sql("INSERT INTO hive.sourced.plain VALUES ('a', 'b')")
        .failed(2, &["not stored as Parquet"]);
}

#[test]
fn spark_reads_the_external_tables_that_redeal_declares() {
    let sandbox = Sandbox::with_database("declared");
    land(&sandbox, "text", "1\ta|b\tk:2\t-\n");
    land(&sandbox, "csv/p=1", "id;name\n1;\"a;b\"\n");
    land(&sandbox, "json", "{\"id\": 1, \"Tags\": [\"a\"]}\n");
    spark(&format!(
        "INSERT OVERWRITE DIRECTORY '{}' USING orc SELECT 1 AS id",
        sandbox.path("orc").display()
    ));
    sandbox.sql(
        r"USE hive.declared;
          CREATE EXTERNAL TABLE text (id int, tags array<string>, m map<string, int>, note string)
            ROW FORMAT DELIMITED FIELDS TERMINATED BY '\t' COLLECTION ITEMS TERMINATED BY '|'
            MAP KEYS TERMINATED BY ':' NULL DEFINED AS '-' STORED AS TEXTFILE LOCATION 'text';
          CREATE EXTERNAL TABLE open (id string, name string)
            ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'
            WITH SERDEPROPERTIES ('separatorChar'=';') LOCATION 'csv/p=1';
          CREATE TABLE csv (id int, p int, Name string) USING csv PARTITIONED BY (p)
            OPTIONS (header true, sep ';', path 'csv');
          MSCK REPAIR TABLE csv;
          CREATE TABLE json (id int, Tags array<string>) USING json LOCATION 'json';
          CREATE EXTERNAL TABLE serde (id int) ROW FORMAT SERDE 'org.apache.hive.hcatalog.data.JsonSerDe'
            LOCATION 'json';
          CREATE EXTERNAL TABLE orc (id int) STORED AS ORC LOCATION 'orc'",
    );
    for (table, expected) in [
        (
            "text",
            json!([{"id": 1, "tags": ["a", "b"], "m": {"k": 2}}]),
        ),
        (
            "open",
            json!([{"id": "1", "name": "a;b"}, {"id": "id", "name": "name"}]),
        ),
        ("csv", json!([{"id": 1, "Name": "a;b", "p": 1}])),
        ("json", json!([{"id": 1, "Tags": ["a"]}])),
        ("orc", json!([{"id": 1}])),
    ] {
        assert_eq!(rows(&sandbox, &format!("declared.{table}")), expected);
    }
    // Spark's jars lack this SerDe.
    assert_eq!(
        sandbox.sql("SELECT * FROM hive.declared.serde"),
        [json!({"id": 1})]
    );
    assert_eq!(entry("declared.serde")["EXTERNAL"], "TRUE");

    for (definition, cause) in [
        (
            "(id int) STORED AS TEXTFILE",
            "writing a table stored as TEXTFILE",
        ),
        ("USING csv LOCATION 'csv'", "must declare its columns"),
        (
            "(id int) USING csv OPTIONS (emptyValue '-') LOCATION 'csv'",
            "emptyvalue",
        ),
        (
            "(id int) STORED AS RCFILE LOCATION 'csv'",
            "the format RCFILE",
        ),
        (
            "(id int) STORED AS TEXTFILE LOCATION 'text' TBLPROPERTIES ('skip.footer.line.count'='1')",
            "'skip.footer.line.count'",
        ),
    ] {
        let outcome = sandbox.try_sql(&format!("CREATE TABLE hive.declared.bad {definition}"));
        outcome.failed(2, &[cause]);
    }
}
