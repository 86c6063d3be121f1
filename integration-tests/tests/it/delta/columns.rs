//! The types and the metadata of columns, and the spelling of partition values.

use std::fs;

use serde_json::{Value, json};

use super::{actions, after, edit_columns, edit_entry, set_features};
use crate::changes::shown;
use crate::harness::Sandbox;

fn declared_as(name: &str) -> Value {
    json!({"__CHAR_VARCHAR_TYPE_STRING": name})
}

/// The values of the partition column `p` in one kind of action of a version.
fn spelled(sandbox: &Sandbox, version: u64, kind: &str) -> Vec<String> {
    let files = actions(sandbox, version, kind);
    let value = |file: &Value| file["partitionValues"]["p"].as_str().unwrap().to_owned();
    let mut values: Vec<_> = files.iter().map(value).collect();
    values.sort();
    values
}

#[test]
fn sparks_char_and_varchar_are_fitted_or_refused_as_spark_does() {
    let sandbox = after("CREATE TABLE t (v string, c string) PARTITIONED BY (p string)");
    edit_columns(&sandbox, |columns| {
        columns[0]["metadata"] = declared_as("varchar(3)");
        columns[1]["metadata"] = declared_as("char(3)");
        columns[2]["metadata"] = declared_as("char(2)");
    });
    sandbox.sql(
        "INSERT INTO t VALUES ('old', 'old', 'x');
         INSERT OVERWRITE t PARTITION (p='x') SELECT DISTINCT * FROM
           VALUES ('äöü   ', 'a'), ('a ', 'abc  '), (NULL, NULL) DISTRIBUTE BY rand();
         INSERT INTO t (v) VALUES (123)",
    );
    assert_eq!(spelled(&sandbox, 2, "remove"), ["x "]);
    // Read as a plain file, a CHAR is not padded on the way.
    fs::create_dir(sandbox.path("copies")).unwrap();
    for file in fs::read_dir(sandbox.path("warehouse/t/p=x ")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), sandbox.path("copies").join(file.file_name())).unwrap();
    }
    let lengths =
        sandbox.sql("SELECT DISTINCT length(c) AS n FROM parquet.`copies` WHERE c IS NOT NULL");
    assert_eq!(lengths, [json!({"n": 3})]);
    assert_eq!(shown(&sandbox), "-,-,x  123,-,- a ,abc,x  äöü,a  ,x ");

    for statement in [
        "INSERT INTO t VALUES ('abcd', 'a', 'x')",
        "INSERT INTO t VALUES ('a', 'abcd', 'x')",
        "UPDATE t SET v = 'abcd'",
        "MERGE INTO t USING (SELECT 'abcd' AS v) s ON false WHEN NOT MATCHED THEN INSERT (v) VALUES (s.v)",
    ] {
        let outcome = sandbox.try_sql(statement);
        outcome.failed(1, &["takes 3 characters, but got 'abcd'"]);
    }
    assert_eq!(sandbox.sql("DESCRIBE t")[0]["data_type"], "varchar(3)");
    sandbox
        .try_sql("ALTER TABLE t CHANGE COLUMN v v varchar(9)")
        .failed(2, &["`v` takes 3 characters"]);
}

#[test]
fn an_upsert_compares_a_varchar_key_as_it_is_stored() {
    let sandbox = after("CREATE TABLE t (k string, n int) TBLPROPERTIES ('primaryKey'='k')");
    edit_columns(&sandbox, |columns| {
        columns[0]["metadata"] = declared_as("varchar(1)")
    });
    sandbox.sql("INSERT INTO t VALUES ('a', 1); INSERT INTO t VALUES ('a  ', 2)");
    assert_eq!(shown(&sandbox), "a,2");
    edit_columns(&sandbox, |columns| {
        columns[0]["metadata"] = declared_as("char(2)")
    });
    sandbox
        .try_sql("INSERT INTO t VALUES ('a', 3)")
        .failed(2, &["an upsert by the CHAR column `k`"]);
}

#[test]
fn a_length_inside_a_nested_type_stops_only_new_values() {
    let sandbox = after("CREATE TABLE t AS SELECT id, array('a') AS tags FROM range(2)");
    edit_columns(&sandbox, |columns| {
        columns[1]["metadata"] = declared_as("array<varchar(3)>");
    });
    sandbox
        .try_sql("INSERT INTO t VALUES (2, array('abcd'))")
        .failed(2, &["VARCHAR inside a nested type (in `tags`)"]);
    let left = sandbox.sql("DELETE FROM t WHERE id = 0; SELECT * FROM t");
    assert_eq!(left, [json!({"id": 1, "tags": ["a"]})]);
}

#[test]
fn a_void_column_is_null_and_is_in_no_file() {
    let sandbox = after("CREATE TABLE t (v string, id int)");
    edit_columns(&sandbox, |columns| columns[0]["type"] = "void".into());
    sandbox.sql("INSERT INTO t VALUES (NULL, 1), (NULL, 2); DELETE FROM t WHERE id = 1");
    assert_eq!(shown(&sandbox), "-,2");
    let added = actions(&sandbox, 2, "add").remove(0);
    let path = added["path"].as_str().unwrap();
    let stored = sandbox.sql(&format!("SELECT * FROM parquet.`warehouse/t/{path}`"));
    assert_eq!(stored, [json!({"id": 2})]);

    edit_columns(&sandbox, |columns| {
        columns[0]["type"] = json!({"type": "array", "elementType": "void", "containsNull": true});
    });
    sandbox
        .try_sql("INSERT INTO t VALUES (NULL, 3)")
        .failed(2, &["VOID inside a nested type (in `v`)"]);
}

#[test]
fn a_column_that_redeal_takes_otherwise_than_spark_is_warned_of_and_not_written() {
    let sandbox = after("CREATE TABLE t AS SELECT 1 AS id");
    let with_column = |data_type: &str, metadata: Value| {
        edit_columns(&sandbox, |columns| {
            let new =
                json!({"name": "c", "type": data_type, "nullable": true, "metadata": metadata});
            *columns = json!([columns[0], new]);
        });
        sandbox.try_sql("SELECT * FROM t; INSERT INTO t (id) VALUES (2)")
    };
    let collated = json!({"__COLLATIONS": {"c": "spark.UTF8_LCASE"}});
    with_column("string", collated).failed(2, &["byte by byte", "a collation (in `c`)"]);
    with_column("interval day to second", json!({}))
        .failed(2, &["as it is encoded", "the type INTERVAL DAY TO SECOND"]);
    with_column("long", json!({"delta.identity.start": 1}))
        .failed(2, &["identity columns (in `c`)"]);
    with_column("integer", json!({"delta.invariants": "{}"}))
        .failed(2, &["the invariant of `c` has no expression"]);
    // A comment that merely names a rule binds nobody.
    with_column("integer", json!({"comment": "delta.invariants"})).succeeded();
    sandbox.sql("DELETE FROM t WHERE id = 2");

    let narrowed = json!({"delta.typeChanges": [{"fromType": "long", "toType": "integer"}]});
    with_column("integer", narrowed).failed(2, &["cannot read", "a change of type"]);
    set_features(&sandbox, &["variantType"], &["variantType"]);
    with_column("variant", json!({})).failed(2, &["`c` holds VARIANT", "variantType"]);
    let shredding = ["variantType", "variantShredding"];
    set_features(&sandbox, &shredding, &shredding);
    with_column("variant", json!({})).failed(2, &["cannot read", "a shredded VARIANT"]);
}

#[test]
fn a_decimal_partition_value_is_read_in_any_notation() {
    let sandbox = after(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT 1 AS id, CAST(0 AS decimal(20, 10)) AS p",
    );
    for (logged, value) in [
        ("0E-10", "0.0000000000"),
        ("0E-8", "0.0000000000"),
        ("1E-10", "0.0000000001"),
        ("1E+2", "100.0000000000"),
        ("1.5", "1.5000000000"),
    ] {
        edit_entry(&sandbox, 0, "add", |file| {
            file["partitionValues"]["p"] = logged.into()
        });
        let query = format!("SELECT CAST(p AS string) AS p FROM t WHERE p = {value}");
        assert_eq!(sandbox.sql(&query), [json!({"p": value})], "{logged}");
    }
    edit_entry(&sandbox, 0, "add", |file| {
        file["partitionValues"]["p"] = "x".into()
    });
    sandbox
        .try_sql("SELECT * FROM t")
        .failed(1, &["partition column `p`"]);
}

#[test]
fn a_file_that_is_logged_again_keeps_its_spelling_and_its_tags() {
    for logged in ["2024-01-01T05:00:00.000000Z", "2024-01-01 05:00:00"] {
        let sandbox = after(
            "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('type'='mor')
             AS SELECT id, TIMESTAMP '2024-01-01 05:00:00Z' AS p FROM range(2)",
        );
        edit_entry(&sandbox, 0, "add", |file| {
            file["partitionValues"]["p"] = logged.into();
            file["tags"] = json!({"INSERTION_TIME": "1"});
        });
        sandbox.sql(
            "SET redeal.timezone = America/Los_Angeles;
             DELETE FROM t WHERE id = 0; RESTORE t TO VERSION AS OF 0",
        );
        for version in [1, 2] {
            assert_eq!(spelled(&sandbox, version, "remove"), [logged]);
            assert_eq!(spelled(&sandbox, version, "add"), [logged]);
            let tags = &actions(&sandbox, version, "add")[0]["tags"];
            assert_eq!(*tags, json!({"INSERTION_TIME": "1"}));
        }
    }
}

#[test]
fn a_new_files_timestamp_states_its_zone_unless_it_joins_files_that_do_not() {
    let sandbox = after(
        "SET redeal.timezone = America/Los_Angeles;
         CREATE TABLE t (id int) PARTITIONED BY (p timestamp);
         INSERT INTO t VALUES (1, '2024-01-01 00:00:00'); INSERT INTO t VALUES (2, '2024-01-02 00:00:00')",
    );
    assert_eq!(spelled(&sandbox, 1, "add"), ["2024-01-01T08:00:00.000000Z"]);

    let drop_zone = |version| {
        edit_entry(&sandbox, version, "add", |file| {
            let time = file["partitionValues"]["p"].as_str().unwrap();
            file["partitionValues"]["p"] = time.replace('T', " ").replace('Z', "").into();
        });
    };
    drop_zone(1);
    sandbox.sql("INSERT INTO t VALUES (3, '2024-01-01 08:00:00Z'), (4, '2024-01-03 08:00:00Z')");
    assert_eq!(
        spelled(&sandbox, 3, "add"),
        ["2024-01-01 08:00:00.000000", "2024-01-03T08:00:00.000000Z"]
    );
    drop_zone(2);
    drop_zone(3);
    sandbox.sql("INSERT INTO t VALUES (5, '2024-01-04 08:00:00Z')");
    assert_eq!(spelled(&sandbox, 4, "add"), ["2024-01-04 08:00:00.000000"]);
}
