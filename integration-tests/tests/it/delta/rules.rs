//! Constraints, invariants, generated columns and defaults.

use serde_json::{Value, json};

use super::{after, edit_columns, set_features, set_properties};
use crate::changes::shown;
use crate::harness::Sandbox;

const ONE_ROW: &str = "CREATE TABLE t (id int, v int, p string) PARTITIONED BY (p);
                       INSERT INTO t VALUES (1, 1, 'a')";

/// The table `t` has the row (1, 1, 'a'), and delta-rs has given it this constraint.
fn with_constraint(properties: &str, condition: &str) -> Sandbox {
    let sandbox = after(&format!(
        "CREATE TABLE t (id int, v int, p string) PARTITIONED BY (p) TBLPROPERTIES ({properties});
         INSERT INTO t VALUES (1, 1, 'a')"
    ));
    sandbox.python("delta_tables.add_constraint", &["t", condition]);
    sandbox
}

#[test]
fn every_statement_that_adds_a_row_heeds_a_constraint() {
    let statements = [
        "INSERT INTO t VALUES (2, ?, 'a')",
        "INSERT INTO t PARTITION (p = 'b') SELECT 3, ? FROM range(2) ORDER BY id",
        "INSERT INTO t SELECT id, IF(id = 49999, ?, 1), 'c' FROM range(4, 50000)",
        "INSERT OVERWRITE t SELECT 4, ?, 'c' UNION SELECT 4, 1, 'c' DISTRIBUTE BY rand()",
        "UPDATE t SET v = ? WHERE id = 1",
        "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = ?",
        "MERGE INTO t USING (SELECT -9 AS id, ? AS v, 'd' AS p) s ON t.id = s.id
         WHEN NOT MATCHED THEN INSERT *",
    ];
    for properties in [
        "'type'='cow'",
        "'primaryKey'='id', 'preCombineField'='p'",
        "'delta.enableChangeDataFeed'='true'",
    ] {
        let sandbox = with_constraint(properties, "v > 0");
        for statement in statements {
            // Of two rows with one key, only the winner is checked.
            if properties.contains("primaryKey") && statement.contains("UNION") {
                continue;
            }
            let before = sandbox.contents("warehouse/t/_delta_log");
            let outcome = sandbox.try_sql(&statement.replace('?', "-7"));
            outcome.failed(1, &["the constraint `rule`", "v = -7"]);
            let after = sandbox.contents("warehouse/t/_delta_log");
            assert_eq!(after, before, "{properties}: {statement}");
            sandbox.sql(&statement.replace('?', "7"));
        }
    }
}

#[test]
fn delta_rs_refuses_the_same_rows() {
    let sandbox = with_constraint("'type'='cow'", "v > id AND p <> 'x' OR v = 1");
    let rows = json!([
        {"id": 1, "v": 2, "p": "a"},
        {"id": 2, "v": 2, "p": "a"},
        {"id": 1, "v": 2, "p": "x"},
        {"id": null, "v": 1, "p": null},
        {"id": 1, "v": null, "p": "a"},
        {"id": 1, "v": 2, "p": null},
    ]);
    let is_taken = |row: &Value| {
        let insert = format!(
            "INSERT INTO t VALUES ({}, {}, {})",
            row["id"], row["v"], row["p"]
        );
        !sandbox.try_sql(&insert).stderr.contains("breaks")
    };
    let ours = Value::from_iter(rows.as_array().unwrap().iter().map(is_taken));
    assert_eq!(ours, json!([true, false, false, true, false, false]));
    let theirs = sandbox.python("delta_tables.takes_each", &["t", &rows.to_string()]);
    assert_eq!(ours, theirs);
}

#[test]
fn a_constraint_sees_a_value_as_it_is_stored() {
    let sandbox = after("CREATE TABLE t (d decimal(3, 1), p string) PARTITIONED BY (p)");
    let constraints =
        json!({"delta.constraints.c": "d > 0", "delta.constraints.p": "p IS NOT NULL"});
    set_properties(&sandbox, 1, constraints);
    let insert = |row: &str| sandbox.try_sql(&format!("INSERT INTO t VALUES {row}"));
    insert("(0.04, 'a')").failed(1, &["d = 0.0"]);
    insert("(1, '')").failed(1, &["p = NULL"]);
    insert("(0.05, 'a')").succeeded();
    sandbox.sql("INSERT INTO t SELECT -1, 'a' FROM range(0)");
}

#[test]
fn a_rule_that_cannot_be_computed_stops_only_statements_that_add_rows() {
    let sandbox = after(ONE_ROW);
    for (condition, cause) in [
        ("is_valid(v)", "is_valid"),
        ("v > rand()", "it is random"),
        ("v IN (SELECT 1)", "it has a subquery"),
    ] {
        set_properties(&sandbox, 2, json!({"delta.constraints.c": condition}));
        let outcome = sandbox.try_sql("UPDATE t SET v = 2");
        outcome.failed(2, &["cannot uphold the constraint `c`", cause]);
    }
    sandbox.sql("OPTIMIZE t ZORDER BY (v); DEDUPLICATE TABLE t; DELETE FROM t WHERE v = 1");
    assert_eq!(shown(&sandbox), "");
}

#[test]
fn a_name_that_delta_rs_has_put_in_double_quotes_is_not_taken_for_a_string() {
    let sandbox = after("CREATE TABLE t AS SELECT 'x' AS Name");
    sandbox.python("delta_tables.add_constraint", &["t", "Name IS NOT NULL"]);
    let insert = || sandbox.try_sql("INSERT INTO t VALUES ('y')");
    insert().failed(2, &["cannot uphold", "a column to delta-rs"]);
    set_properties(
        &sandbox,
        1,
        json!({"delta.constraints.c": r#"`Name` <> "y""#}),
    );
    insert().failed(1, &["Name = y"]);
}

#[test]
fn rules_see_text_as_it_is_fitted_to_its_length() {
    let sandbox = after("CREATE TABLE t (c string, v string, n int)");
    set_features(&sandbox, &[], &["generatedColumns", "checkConstraints"]);
    edit_columns(&sandbox, |columns| {
        columns[0]["metadata"] = json!({"__CHAR_VARCHAR_TYPE_STRING": "char(4)"});
        columns[1]["metadata"] = json!({"__CHAR_VARCHAR_TYPE_STRING": "varchar(2)"});
        columns[2]["metadata"] =
            json!({"delta.generationExpression": "length(c) * 10 + length(v)"});
    });
    set_properties(&sandbox, 1, json!({"delta.constraints.c": "c <> 'no'"}));
    sandbox.sql("INSERT INTO t (c, v) VALUES ('x', 'ab   '); UPDATE t SET c = 'y'");
    assert_eq!(sandbox.sql("SELECT n FROM t"), [json!({"n": 42})]);
    let outcome = sandbox.try_sql("UPDATE t SET c = 'no'");
    outcome.failed(1, &["the constraint `c`"]);
}

#[test]
fn a_constraint_outlasts_a_checkpoint_and_guards_types_and_restores() {
    let sandbox = with_constraint("'delta.checkpointInterval'='3'", "v > 0");
    sandbox.sql("INSERT INTO t VALUES (2, 2, 'a')");
    let restore = "RESTORE t TO VERSION AS OF 1 WHERE p = 'a'";
    sandbox.try_sql(restore).failed(1, &["present constraints"]);
    for version in 0..3 {
        let entry = format!("warehouse/t/_delta_log/{version:020}.json");
        std::fs::remove_file(sandbox.path(&entry)).unwrap();
    }
    let bad = r#"[{"id": 1, "v": 0, "p": "a"}]"#;
    assert_eq!(
        sandbox.python("delta_tables.takes_each", &["t", bad]),
        json!([false])
    );
    sandbox.sql(
        "ALTER TABLE t SET TBLPROPERTIES ('delta.enableTypeWidening'='true');
         ALTER TABLE t ALTER COLUMN id TYPE bigint",
    );
    let widening = sandbox.try_sql("ALTER TABLE t ALTER COLUMN v TYPE bigint");
    widening.failed(2, &["changing the type of `v`"]);
    sandbox.try_sql("UPDATE t SET v = 0").failed(1, &["`rule`"]);
    sandbox.sql("ALTER TABLE t UNSET TBLPROPERTIES ('delta.constraints.rule'); UPDATE t SET v = 0");
}

#[test]
fn an_invariant_of_a_field_holds_and_reaches_a_checkpoint() {
    let sandbox = after(
        "CREATE TABLE t (id int, s struct<x: int>) TBLPROPERTIES ('delta.checkpointInterval'='1')",
    );
    edit_columns(&sandbox, |columns| {
        let invariant = json!({"expression": {"expression": "s.x < 3"}}).to_string();
        columns[1]["type"]["fields"][0]["metadata"] = json!({"delta.invariants": invariant});
    });
    let insert = |x: &str| sandbox.try_sql(&format!("INSERT INTO t VALUES (1, struct({x}))"));
    assert!(!insert("2").succeeded().stderr.contains("warning"));
    assert!(
        sandbox
            .path("warehouse/t/_delta_log/_last_checkpoint")
            .exists()
    );
    insert("3").failed(1, &["the invariant of `x`"]);
    insert("NULL").failed(1, &["the invariant of `x`"]);
}

#[test]
fn a_generated_column_is_computed_where_it_is_left_out_and_checked_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox.python("delta_tables.with_generated_partition", &["t"]);
    sandbox.sql(
        "INSERT INTO t (id, v) VALUES (1, 15), (2, 25);
         INSERT INTO t VALUES (3, 35, 70);
         UPDATE t SET v = 5 WHERE id = 1;
         MERGE INTO t USING (VALUES (2, 6), (4, 7) AS s(id, v)) s ON t.id = s.id
           WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
         INSERT OVERWRITE t BY NAME SELECT 35 AS v, 5 AS id",
    );
    assert_eq!(shown(&sandbox), "1,5,10 2,6,12 4,7,14 5,35,70");
    assert_eq!(
        sandbox.python("read", &["t"])[0],
        json!({"id": 1, "v": 5, "twice": 10})
    );
    for statement in [
        "INSERT INTO t VALUES (6, 1, 3)",
        "INSERT INTO t VALUES (6, 1, NULL)",
        "INSERT INTO t PARTITION (twice = 3) VALUES (6, 1)",
        "UPDATE t SET twice = 3",
    ] {
        let outcome = sandbox.try_sql(statement);
        outcome.failed(1, &["the generated column `twice`"]);
    }
    sandbox.sql(
        "UPDATE t SET v = int(rand() * 1000);
         ALTER TABLE t SET TBLPROPERTIES ('primaryKey'='id', 'redeal.keyScope'='table');
         INSERT INTO t (id, v) SELECT id, int(rand() * 1000) FROM range(3)",
    );
    let right = sandbox.sql("SELECT count(*) AS n, count_if(twice = v * 2) AS right FROM t");
    assert_eq!(right, [json!({"n": 5, "right": 5})]);
    sandbox
        .try_sql("ALTER TABLE t SET TBLPROPERTIES ('primaryKey'='twice'); UPDATE t SET v = 1")
        .failed(2, &["`twice` is part of the table's key"]);
}

#[test]
fn a_default_fills_a_column_that_an_insert_leaves_out() {
    let sandbox = after("CREATE TABLE t (id int, v int, p string) PARTITIONED BY (p)");
    edit_columns(&sandbox, |columns| {
        columns[1]["metadata"] = json!({"CURRENT_DEFAULT": "40 + 2"});
        columns[2]["metadata"] = json!({"CURRENT_DEFAULT": "'usual'"});
    });
    sandbox.sql("INSERT INTO t (id) VALUES (0)");
    set_features(&sandbox, &[], &["allowColumnDefaults"]);
    sandbox.sql(
        "INSERT INTO t (id) VALUES (1);
         INSERT INTO t (id, v) VALUES (2, NULL);
         INSERT INTO t PARTITION (p = NULL) (id) VALUES (3);
         MERGE INTO t USING (VALUES (2), (4) AS s(id)) s ON t.id = s.id
           WHEN MATCHED THEN UPDATE SET id = 20 WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
    );
    assert_eq!(
        shown(&sandbox),
        "0,-,- 1,42,usual 20,-,usual 3,42,- 4,42,usual"
    );
}
