//! What statements write to an Iceberg table.

use serde_json::json;

use super::{OWN_NAME, T, assert_ids, ids_in, with_table};
use crate::footers::values;
use crate::harness::{BINARY, RestCatalog, Sandbox};

fn check_transforms(part: &str) {
    let mut sandbox = Sandbox::new();
    let _catalog = RestCatalog::start(&mut sandbox);
    let files = sandbox.python("iceberg_written.check_transforms", &[BINARY, part, "2"]);
    assert!(files.as_u64() > Some(60), "{files}");
}

#[test]
fn pyiceberg_finds_each_row_in_its_partition_and_within_its_bounds() {
    check_transforms("0");
}

#[test]
fn the_same_holds_for_the_other_transforms() {
    check_transforms("1");
}

#[test]
fn the_empty_string_and_null_are_two_partitions_in_every_clause() {
    let sandbox = Sandbox::new();
    let t = "iceberg.`./t`";
    sandbox.sql(&format!(
        "CREATE TABLE {t} (id int, p string) PARTITIONED BY (p) TBLPROPERTIES ('primaryKey'='id')"
    ));
    let cases = [
        ("ALTER TABLE {t} DROP PARTITION (p = '')", json!([2, 3])),
        ("TRUNCATE TABLE {t} PARTITION (p = NULL)", json!([1, 3])),
        (
            "INSERT OVERWRITE {t} PARTITION (p = '') SELECT 4 WHERE false",
            json!([2, 3]),
        ),
        ("INSERT OVERWRITE {t} VALUES (4, NULL)", json!([1, 3, 4])),
        (
            "INSERT INTO {t} REPLACE WHERE p < 'a' VALUES (4, '')",
            json!([2, 4]),
        ),
        (
            "INSERT INTO {t} VALUES (1, NULL), (2, NULL)",
            json!([1, 1, 2, 3]),
        ),
    ];
    for (statement, left) in cases {
        sandbox.sql(&format!(
            r#"TRUNCATE TABLE {t}; INSERT INTO {t} VALUES (1, ''), (2, NULL), (3, '"')"#
        ));
        sandbox.sql(&statement.replace("{t}", t));
        assert_eq!(ids_in(&sandbox, t), left, "{statement}");
    }
    let shown = values(&sandbox, &format!("SHOW PARTITIONS {t}"));
    assert_eq!(
        shown,
        json!(["p=__HIVE_DEFAULT_PARTITION__", "p=", "p=%22"])
    );
}

#[test]
fn columns_change_without_a_rewrite_and_a_replacement_keeps_the_history() {
    let (sandbox, _catalog) = with_table();
    sandbox.sql(&format!(
        "ALTER TABLE {T} ADD COLUMNS (n int, r struct<a: float>);
         INSERT OVERWRITE {T} VALUES (7, 1, 70, named_struct('a', 0.5));
         ALTER TABLE {T} ALTER COLUMN n TYPE bigint;
         ALTER TABLE {T} RENAME COLUMN p TO q;
         ALTER TABLE {T} ADD COLUMN r.b array<string>;
         ALTER TABLE {T} DROP COLUMN r.a;
         SET redeal.schema.merge = true;
         INSERT INTO {T} BY NAME SELECT 8 AS id, 0 AS q, 'new' AS note"
    ));
    assert_eq!(
        sandbox.pyiceberg("rows", &[OWN_NAME, "id > 2"]),
        json!([
            [4, 0, null, null, null],
            [7, 1, 70, {"b": null}, null],
            [8, 0, null, null, "new"],
        ])
    );
    for (statement, cause) in [
        ("DROP COLUMN q", "partitioned by it"),
        (
            "ALTER COLUMN n TYPE decimal(30, 0)",
            "cannot change from BIGINT",
        ),
        ("SET TBLPROPERTIES ('format-version'='3')", "version 3"),
        (
            "SET TBLPROPERTIES ('delta.appendOnly'='true')",
            "delta.appendOnly",
        ),
        (
            "SET TBLPROPERTIES ('write.metadata.metrics.default'='some')",
            "must be none",
        ),
    ] {
        let outcome = sandbox.try_sql(&format!("ALTER TABLE {T} {statement}"));
        outcome.failed(2, &[cause]);
    }
    sandbox.sql(&format!(
        "CREATE OR REPLACE TABLE {T} PARTITIONED BY (bucket(2, id)) AS SELECT id, q FROM {T} WHERE id > 2"
    ));
    assert_ids(&sandbox, &[4, 7, 8]);
    let first = ids_in(&sandbox, &format!("{T} VERSION AS OF 1"));
    assert_eq!(first, json!([0, 1, 2, 3, 4, 5]));
}

#[test]
fn new_and_rewritten_files_have_the_tables_order() {
    let (sandbox, _catalog) = with_table();
    let in_file_order = format!("SELECT id FROM {T} WHERE p = 0");
    sandbox.sql(&format!(
        "ALTER TABLE {T} WRITE ORDERED BY truncate(4, id) DESC, id NULLS LAST;
         INSERT OVERWRITE {T} VALUES (NULL, 0), (1, 0), (5, 0), (0, 0), (4, 0)"
    ));
    assert_eq!(values(&sandbox, &in_file_order), json!([4, 5, 0, 1, null]));
    sandbox.sql(&format!("UPDATE {T} SET id = 9 WHERE id = 0"));
    assert_eq!(values(&sandbox, &in_file_order), json!([9, 4, 5, 1, null]));
}

#[test]
fn an_overwrite_refuses_a_file_of_an_earlier_spec_until_it_is_rewritten() {
    let (sandbox, _catalog) = with_table();
    sandbox.pyiceberg("add_bucket", &[OWN_NAME, "id"]);
    // No old file can have rows of this partition.
    sandbox.sql(&format!("INSERT OVERWRITE {T} VALUES (6, 2)"));
    sandbox.sql(&format!("DELETE FROM {T} WHERE id = 1"));
    let overwrite = format!("INSERT OVERWRITE {T} VALUES (0, 0)");
    for statement in [&overwrite, &format!("SHOW PARTITIONS {T}")] {
        let outcome = sandbox.try_sql(statement);
        outcome.failed(2, &["earlier partition spec", "OPTIMIZE"]);
    }
    assert_ids(&sandbox, &[0, 2, 3, 4, 5, 6]);
    sandbox.sql(&format!("OPTIMIZE {T}; {overwrite}"));
    // The ids 0, 2 and 4 have the same bucket.
    assert_ids(&sandbox, &[0, 3, 5, 6]);
}

#[test]
fn a_filter_on_a_bucketed_column_reads_one_bucket() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE iceberg.`./t` PARTITIONED BY (bucket(8, name)) AS
         SELECT id, md5(string(id)) AS name FROM range(400)",
    );
    let query = "SELECT id FROM iceberg.`./t` WHERE name = md5('7')";
    assert_eq!(values(&sandbox, query), json!([7]));
    let plan = values(&sandbox, &format!("EXPLAIN {query}")).to_string();
    assert!(plan.contains("1 of 8 files"), "{plan}");
}

#[test]
fn what_cannot_be_written_is_refused_by_name_and_creates_nothing() {
    let sandbox = Sandbox::new();
    let columns = "(id int, x double, ts timestamp, id_bucket int)";
    for (rest, cause) in [
        (
            "PARTITIONED BY (bucket(4, x))",
            "cannot partition or sort by DOUBLE",
        ),
        ("PARTITIONED BY (bucket(0, id))", "above 0"),
        ("PARTITIONED BY (bucket(4, id))", "name of the column"),
        ("PARTITIONED BY (days(ts), hours(ts))", "repeats another"),
        ("PARTITIONED BY (days(t))", "`t` is not a column"),
        ("PARTITIONED BY (weeks(ts))", "the transform weeks"),
        (
            "TBLPROPERTIES ('write.format.default'='orc')",
            "write.format.default",
        ),
        ("TBLPROPERTIES ('format-version'='1')", "version 1"),
        ("TBLPROPERTIES ('primaryKey'='k')", "not a column"),
    ] {
        let outcome = sandbox.try_sql(&format!("CREATE TABLE iceberg.`./t` {columns} {rest}"));
        outcome.failed(2, &[cause]);
    }
    assert!(!sandbox.path("t").exists());
    let as_delta = sandbox.try_sql("CREATE TABLE t (ts timestamp) PARTITIONED BY (days(ts))");
    as_delta.failed(2, &["only an Iceberg table"]);
    let null = sandbox.try_sql(
        "CREATE TABLE iceberg.`./u` (id int NOT NULL); INSERT INTO iceberg.`./u` VALUES (NULL)",
    );
    null.failed(1, &["NOT NULL"]);
}

#[test]
fn a_check_follows_a_table_that_the_script_would_create_and_tells_no_catalog() {
    let (sandbox, catalog) = with_table();
    let script =
        "CREATE TABLE lake.db.u PARTITIONED BY (p, bucket(4, id)) AS SELECT * FROM lake.db.t;
        ALTER TABLE lake.db.u RENAME COLUMN id TO key;
        INSERT OVERWRITE lake.db.u PARTITION (p = 1) SELECT key FROM lake.db.u;
        OPTIMIZE lake.db.u;
        DELETE FROM lake.db.u WHERE id = 1";
    std::fs::write(sandbox.path("script.sql"), script).unwrap();
    let before = catalog.proxy.count(|head| !head.starts_with("get "));
    let outcome = sandbox.start(&["check", "-f", "script.sql"]).wait();
    assert_eq!(outcome.status, Some(2));
    let refused = Vec::from_iter(
        outcome
            .stdout
            .lines()
            .filter(|own| own.contains("script.sql:")),
    );
    assert!(
        matches!(refused[..], [only] if only.contains("script.sql:5")),
        "{}",
        outcome.stdout
    );
    sandbox.sql("EXPLAIN CREATE TABLE lake.db.u AS SELECT 1 AS id");
    assert_eq!(
        catalog.proxy.count(|head| !head.starts_with("get ")),
        before
    );
}
