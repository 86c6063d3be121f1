//! Changes of an Iceberg table's columns, and what must follow them.

use serde_json::json;

use super::{OWN_NAME, T, assert_ids, with_table};
use crate::footers::values;

#[test]
fn a_replacement_keeps_the_ids_of_the_fields_that_widen() {
    let (sandbox, _catalog) = with_table();
    let replace = format!("CREATE OR REPLACE TABLE {T} AS SELECT 1L AS id, 0L AS p");
    sandbox.sql(&format!(
        "{replace}, 5 AS n, array(named_struct('x', 6)) AS l, map('k', 0.5) AS m;
         {replace}, 7L AS n, array(named_struct('y', 1, 'x', 8L)) AS l, map('k', 10.5) AS m;
         RESTORE {T} TO VERSION AS OF 2"
    ));
    let query = format!("SELECT concat_ws(' ', n, l[0].x, m['k']) FROM {T}");
    assert_eq!(values(&sandbox, &query), json!(["5 6 0.5"]));
    let row = &sandbox.pyiceberg("rows", &[OWN_NAME])[0];
    assert_eq!(row[2], 5);
    assert_eq!(row[3], json!([{"y": null, "x": 6}]));
}

#[test]
fn a_restore_is_refused_if_the_present_columns_would_hide_its_values() {
    let (sandbox, _catalog) = with_table();
    for (columns, cause) in [
        ("id bigint NOT NULL, p bigint", "`id` has become NOT NULL"),
        ("id bigint, p bigint, n int NOT NULL", "`n` has become"),
        ("id string, p bigint", "`id` has been dropped or replaced"),
        ("p bigint", "`id` has been dropped or replaced"),
    ] {
        sandbox.sql(&format!("CREATE OR REPLACE TABLE {T} ({columns})"));
        let restore = sandbox.try_sql(&format!("RESTORE {T} TO VERSION AS OF 1"));
        restore.failed(2, &[cause, "CREATE OR REPLACE"]);
    }
    sandbox.sql(&format!(
        "CREATE OR REPLACE TABLE {T} AS SELECT * FROM {T} VERSION AS OF 1"
    ));
    assert_ids(&sandbox, &[0, 1, 2, 3, 4, 5]);
}

#[test]
fn columns_with_which_spark_could_not_load_the_table_are_refused() {
    let (sandbox, _catalog) = with_table();
    sandbox.sql(&format!(
        "ALTER TABLE {T} RENAME COLUMN p TO q;
         ALTER TABLE {T} ADD COLUMNS (a struct<b: int>, m map<struct<k: int>, int>)"
    ));
    let of_partition = "`p` is the name of one of the table's partitions";
    for (statement, cause) in [
        ("ALTER TABLE {t} ADD COLUMN p string", of_partition),
        ("ALTER TABLE {t} RENAME COLUMN id TO p", of_partition),
        (
            "SET redeal.schema.merge = true; INSERT INTO {t} BY NAME SELECT 1 AS id, 2 AS p",
            of_partition,
        ),
        (
            "CREATE OR REPLACE TABLE {t} AS SELECT q, id AS p FROM {t}",
            of_partition,
        ),
        ("ALTER TABLE {t} ADD COLUMN `a.b` int", "known as `a.b`"),
        (
            "CREATE TABLE lake.db.u (`a.b` int, a struct<b: int>)",
            "known as `a.b`",
        ),
        ("ALTER TABLE {t} ADD COLUMN m.key.j int", "cannot change"),
        (
            "ALTER TABLE {t} SET TBLPROPERTIES ('write.metadata.metrics.column.p'='none')",
            "names no column",
        ),
    ] {
        let outcome = sandbox.try_sql(&statement.replace("{t}", T));
        outcome.failed(2, &[cause]);
    }
    assert_ids(&sandbox, &[0, 1, 2, 3, 4, 5]);
}

#[test]
fn the_name_mapping_and_the_properties_of_a_column_follow_it() {
    let (sandbox, _catalog) = with_table();
    let t = "lake.db.imports";
    sandbox.sql(&format!(
        "CREATE TABLE {t} (a string, gone int) TBLPROPERTIES (
           'write.metadata.metrics.column.a'='none', 'write.metadata.metrics.column.gone'='full')"
    ));
    sandbox.pyiceberg("import_row", &["db.imports", r#"{"a": "old"}"#]);
    sandbox.sql(&format!(
        "ALTER TABLE {t} RENAME COLUMN a TO b; ALTER TABLE {t} DROP COLUMN gone;
         ALTER TABLE {t} ADD COLUMNS (c string)"
    ));
    let properties = sandbox.sql(&format!("SHOW TBLPROPERTIES {t}"));
    let keys = properties.iter().filter_map(|row| row["key"].as_str());
    let of_columns = keys.filter_map(|key| key.strip_prefix("write.metadata.metrics.column."));
    assert_eq!(Vec::from_iter(of_columns), ["b"]);

    sandbox.pyiceberg("import_row", &["db.imports", r#"{"b": "new", "c": "x"}"#]);
    sandbox.sql(&format!("ALTER TABLE {t} ADD COLUMNS (a string)"));
    let expected = json!([["new", "x", null], ["old", null, null]]);
    assert_eq!(sandbox.pyiceberg("rows", &["db.imports"]), expected);
    let query = format!("SELECT array(b, c, a) FROM {t} ORDER BY b");
    assert_eq!(values(&sandbox, &query), expected);
}
