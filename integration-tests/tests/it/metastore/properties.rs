//! The properties of tables, partitions and SerDes that change what Hive reads.

use serde_json::{Value, json};

use super::land;
use crate::harness::{Sandbox, spark};

const OPEN_CSV: &str = "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'";

/// The columns `a`, `b` and `c` of a table, on which Hive's reader and redeal must agree.
#[track_caller]
fn rows(sandbox: &Sandbox, table: &str) -> Value {
    let query = |table: &str| format!("SELECT a, b, c FROM {table} ORDER BY a, b, c");
    let by_hive = spark(&format!(
        "SET spark.sql.hive.convertMetastoreParquet=false;
         SET spark.sql.hive.convertMetastoreOrc=false;\n{}",
        query(table)
    ));
    let own = sandbox.sql(&query(&format!("hive.{table}")));
    let own = own.iter().map(|row| json!([row["a"], row["b"], row["c"]]));
    assert_eq!(Value::from_iter(own), by_hive, "{table}");
    by_hive
}

#[test]
fn text_is_read_as_hives_serdes_read_it() {
    let sandbox = Sandbox::with_database("serdes");
    let lines = [
        "",
        ",,",
        "1,,\"\"",
        "2, x ",
        r#"3,"a\"b","c""d""#,
        r#"4,"C:\dir",\N"#,
        r#"5,  "x,y",a\\b"#,
    ];
    let csv = land(&sandbox, "csv", &(lines.join("\n") + "\n"));
    let text = sandbox.path("text").display().to_string();
    land(&sandbox, "text/p=1", "1\t-\tx\n");
    land(&sandbox, "text/p=2", "2;-;x\n");
    // A table's properties override those of its SerDe, and a partition's override both.
    spark(&format!(
        "USE serdes;
         CREATE EXTERNAL TABLE csv (a string, b string, c string) {OPEN_CSV} LOCATION '{csv}'
           TBLPROPERTIES ('serialization.null.format'='');
         CREATE EXTERNAL TABLE text (a int, b string, c string) PARTITIONED BY (p int)
           ROW FORMAT DELIMITED FIELDS TERMINATED BY '9' LOCATION '{text}'
           TBLPROPERTIES ('serialization.null.format'='-');
         ALTER TABLE text ADD PARTITION (p = 1) PARTITION (p = 2);
         ALTER TABLE text PARTITION (p = 2) SET SERDEPROPERTIES ('field.delim'=';', 'serialization.null.format'='x');
         CREATE EXTERNAL TABLE whole (a int, b string, c string)
           ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' LOCATION '{text}/p=2'
           TBLPROPERTIES ('field.delim'=';')"
    ));
    assert_eq!(
        rows(&sandbox, "serdes.csv"),
        json!([
            [null, null, null],
            ["", "", ""],
            ["1", "", ""],
            ["2", " x ", null],
            ["3", "a\"b", "c\"d"],
            ["4", "C:dir", "N"],
            ["5", "x,y", "a\\b"]
        ])
    );
    assert_eq!(
        rows(&sandbox, "serdes.text"),
        json!([[1, null, "x"], [2, "-", null]])
    );
    assert_eq!(rows(&sandbox, "serdes.whole"), json!([[2, "-", "x"]]));

    spark(
        "ALTER TABLE serdes.text PARTITION (p = 2) SET SERDEPROPERTIES ('skip.header.line.count'='1');
         MARK serdes.csv skip.footer.line.count 1",
    );
    sandbox
        .try_sql("SELECT * FROM hive.serdes.text")
        .failed(2, &["partition p=2", "'skip.header.line.count'='1'"]);
    sandbox
        .try_sql("SELECT * FROM hive.serdes.csv")
        .failed(2, &["'skip.footer.line.count'='1'"]);
}

#[test]
fn columns_match_by_position_where_a_property_says_so_and_survive_a_restate() {
    let sandbox = Sandbox::with_database("positions");
    for (format, property) in [
        ("parquet", "parquet.column.index.access"),
        ("orc", "orc.force.positional.evolution"),
    ] {
        let folder = sandbox.path(format);
        let folder = folder.display();
        let create = |name: &str| {
            format!(
                "CREATE EXTERNAL TABLE {name} (a int, b string, c int) STORED AS {format}
                 LOCATION '{folder}' TBLPROPERTIES ('{property}'='true')"
            )
        };
        let table = format!("positions.by_{format}");
        spark(&format!(
            "INSERT OVERWRITE DIRECTORY '{folder}' USING {format} SELECT 1 AS c, 'x' AS old, 3 AS a;
             {}",
            create(&table)
        ));
        assert_eq!(rows(&sandbox, &table), json!([[1, "x", 3]]));
        let in_warehouse = format!(
            "{}; SELECT * FROM {format}_files",
            create(&format!("{format}_files"))
        );
        assert_eq!(
            sandbox.sql(&in_warehouse),
            [json!({"a": 1, "b": "x", "c": 3})]
        );
    }
    sandbox.sql("USE hive.positions; INSERT OVERWRITE by_parquet SELECT * FROM by_parquet");
    assert_eq!(rows(&sandbox, "positions.by_parquet"), json!([[1, "x", 3]]));
}

#[test]
fn what_only_sparks_own_schema_says_is_refused_where_it_matters() {
    let sandbox = Sandbox::with_database("sparks");
    spark(
        "USE sparks;
         CREATE TABLE later (id int) USING parquet;
         INSERT INTO later VALUES (1);
         ALTER TABLE later ADD COLUMNS (n int DEFAULT 7);
         CREATE TABLE collated (name string COLLATE UTF8_LCASE) USING parquet",
    );
    sandbox
        .try_sql("SELECT * FROM hive.sparks.later")
        .failed(2, &["the column `n`", "DEFAULT"]);
    spark("INSERT OVERWRITE sparks.later (id) VALUES (2)");
    assert_eq!(
        sandbox.sql("SELECT * FROM hive.sparks.later"),
        [json!({"id": 2, "n": 7})]
    );
    sandbox
        .try_sql("SELECT * FROM hive.sparks.collated")
        .failed(2, &["`name` a collation"]);
}
