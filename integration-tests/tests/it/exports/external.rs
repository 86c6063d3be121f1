//! `INSERT OVERWRITE` of the warehouse's external tables.

use serde_json::json;

use super::put;
use crate::harness::Sandbox;

const COLUMNS: &str = "(id int, name string, price decimal(6, 2), at timestamp)";

#[test]
fn a_named_partition_is_replaced_in_the_tables_own_format() {
    for format in [
        "STORED AS PARQUET",
        "STORED AS JSONFILE",
        "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' NULL DEFINED AS 'nil' STORED AS TEXTFILE",
    ] {
        let sandbox = Sandbox::new();
        let rows = sandbox.sql(&format!(
            "SET TIME ZONE 'Europe/Berlin';
             CREATE EXTERNAL TABLE e {COLUMNS} PARTITIONED BY (year int, kind string) {format} LOCATION 'out';
             INSERT OVERWRITE e PARTITION (year = 2026, kind = 'a/b') SELECT 9, 'old', 9, NULL;
             INSERT OVERWRITE e PARTITION (year = 2026, kind = 'a/b')
               SELECT 1L, NULL, 1.005, TIMESTAMP '2026-07-01 12:00:00';
             INSERT OVERWRITE e PARTITION (kind = 'c', year = '2027') (name, id) SELECT 'new', id + 1 FROM e WHERE year = 2026;
             SELECT id, name, string(price) AS price, string(at) AS at, year, kind FROM e ORDER BY id"
        ));
        let expected = json!([
            {"id": 1, "name": null, "price": "1.01", "at": "2026-07-01 12:00:00", "year": 2026, "kind": "a/b"},
            {"id": 2, "name": "new", "price": null, "at": null, "year": 2027, "kind": "c"},
        ]);
        assert_eq!(json!(rows), expected, "{format}");
    }
}

#[test]
fn an_unpartitioned_table_is_replaced_once_under_a_key() {
    let sandbox = Sandbox::new();
    let script =
        "CREATE EXTERNAL TABLE IF NOT EXISTS e (id int, r double) STORED AS PARQUET LOCATION 'out';
        INSERT OVERWRITE e SELECT id, rand() FROM range(3)";
    let run = || {
        sandbox
            .start_sql(&["--job-key", "k"], script)
            .wait()
            .succeeded();
        sandbox.contents("out")
    };
    assert_eq!(run(), run());
    assert_eq!(sandbox.sql("SELECT * FROM e").len(), 3);
}

#[test]
fn a_write_that_one_folder_cannot_hold_is_refused() {
    let sandbox = Sandbox::new();
    put(&sandbox, "out/m=01/a.json", "{\"id\": 1}\n");
    put(&sandbox, "out/m=2/a.json", "{\"id\": 2}\n");
    put(&sandbox, "out/m=3/a.json", "{\"id\": 3}\n");
    sandbox.sql(
        "CREATE EXTERNAL TABLE e (id int) PARTITIONED BY (m int) STORED AS JSONFILE LOCATION 'out';
         ALTER TABLE e DROP PARTITION (m = 3)",
    );
    let before = sandbox.contents("out");
    for (sql, cause) in [
        (
            "INSERT INTO e VALUES (1, 2)",
            "cannot be changed atomically",
        ),
        ("INSERT OVERWRITE e VALUES (1, 2)", "does not name"),
        (
            "INSERT OVERWRITE e PARTITION (m = 1) VALUES (5)",
            "also has the file",
        ),
        (
            "INSERT OVERWRITE e PARTITION (m = 3) VALUES (5)",
            "has been dropped",
        ),
        (
            "INSERT OVERWRITE e PARTITION (m = 2) SELECT id FROM e",
            "its own input",
        ),
        (
            "INSERT OVERWRITE e PARTITION (m = 2) VALUES (5, 6)",
            "columns",
        ),
    ] {
        sandbox.try_sql(sql).failed(2, &[cause]);
    }
    assert_eq!(sandbox.contents("out"), before);
}
