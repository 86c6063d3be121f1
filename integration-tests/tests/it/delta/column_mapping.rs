//! Tables with column mapping, which delta-rs reads back.

use redeal_common::Phase;
use serde_json::{Value, json};

use super::change_feed::changes;
use super::{actions, after, set_properties};
use crate::footers::values;
use crate::harness::Sandbox;

const BY_NAME: &str = "'delta.columnMapping.mode' = 'name'";

/// The rows of a query, on which redeal and delta-rs must agree.
#[track_caller]
fn rows(sandbox: &Sandbox, query: &str) -> Value {
    let cells = |row: &Value| Value::from_iter(row.as_object().unwrap().values().cloned());
    let own = Value::from_iter(sandbox.sql(query).iter().map(cells));
    assert_eq!(sandbox.python("delta_tables.query", &["t", query]), own);
    own
}

#[test]
fn renamed_columns_keep_their_values_and_dropped_ones_never_come_back() {
    let create = "CREATE TABLE t PARTITIONED BY (p)";
    let first_rows =
        "AS SELECT id, 'old' AS v, named_struct('x', id, 'y', id) AS s, id % 2 AS p FROM range(4)";
    let usual = "'delta.checkpointInterval' = '3'";
    for start in [
        format!("{create} TBLPROPERTIES ({usual}, {BY_NAME}) {first_rows}"),
        format!("{create} TBLPROPERTIES ({usual}, 'delta.columnMapping.mode' = 'id') {first_rows}"),
        format!("{create} TBLPROPERTIES ({usual}, 'type' = 'mor', {BY_NAME}) {first_rows}"),
        format!(
            "{create} TBLPROPERTIES ({usual}) {first_rows};
             ALTER TABLE t SET TBLPROPERTIES ({BY_NAME}, 'delta.minReaderVersion' = '2', 'delta.minWriterVersion' = '5')"
        ),
    ] {
        let sandbox = after(&start);
        sandbox.sql(
            "ALTER TABLE t RENAME COLUMN id TO a; ALTER TABLE t RENAME COLUMN p TO part;
             ALTER TABLE t RENAME COLUMN s.x TO z; ALTER TABLE t DROP COLUMNS (v, s.y);
             ALTER TABLE t ADD COLUMNS (v string, s.y int);
             INSERT INTO t BY NAME SELECT 4 AS a, 'new' AS v, named_struct('z', 4, 'y', 9) AS s, 0 AS part;
             DELETE FROM t WHERE a = 0; UPDATE t SET v = 'set' WHERE a = 1;
             SET redeal.schema.merge = true;
             INSERT INTO t BY NAME SELECT 5 AS a, 1 AS part, 7 AS id;
             OPTIMIZE t",
        );
        let query = "SELECT a, id AS b, part AS c, v AS d, t.s.z AS e, t.s.y AS f FROM t";
        let expected = json!([
            [1, null, 1, "set", 1, null],
            [2, null, 0, null, 2, null],
            [3, null, 1, null, 3, null],
            [4, null, 0, "new", 4, 9],
            [5, 7, 1, null, null, null],
        ]);
        assert_eq!(rows(&sandbox, &format!("{query} ORDER BY a")), expected, "{start}");
        let pruned = rows(&sandbox, "SELECT a FROM t WHERE a > 4 AND part = 1");
        assert_eq!(pruned, json!([[5]]), "{start}");

        sandbox.sql("INSERT OVERWRITE t BY NAME SELECT 6 AS a, 1 AS part");
        let left = rows(&sandbox, "SELECT a FROM t ORDER BY a");
        assert_eq!(left, json!([[2], [4], [6]]), "{start}");
        sandbox.start(&["verify", "t", "--replay"]).wait().succeeded();
    }
}

#[test]
fn fields_in_lists_and_maps_are_mapped_and_the_log_has_only_physical_names() {
    let sandbox = after(&format!(
        "CREATE TABLE t PARTITIONED BY (logical_p) TBLPROPERTIES ({BY_NAME}) AS SELECT 1 AS logical_p,
           array(named_struct('logical_a', 1, 'b', 2)) AS l, map('k', named_struct('c', 3, 'd', 4)) AS m, 5 AS logical_n;
         ALTER TABLE t RENAME COLUMN l.element.logical_a TO a; ALTER TABLE t RENAME COLUMN m.value.c TO e"
    ));
    let add = actions(&sandbox, 0, "add").remove(0);
    let names = format!("{} {}", add["partitionValues"], add["stats"]);
    assert!(
        names.contains("col-") && !names.contains("logical"),
        "{names}"
    );
    assert_eq!(
        sandbox.python("delta_tables.query", &["t", "SELECT l, m FROM t"]),
        json!([[[{"a": 1, "b": 2}], [["k", {"e": 3, "d": 4}]]]])
    );
    let dropped = values(
        &sandbox,
        "ALTER TABLE t DROP COLUMN m.value.e; SELECT m FROM t",
    );
    assert_eq!(dropped, json!([{"k": {"d": 4}}]));
}

#[test]
fn no_id_is_given_out_again_after_a_restore_or_a_replacement() {
    let sandbox = after(&format!(
        "CREATE TABLE t TBLPROPERTIES ({BY_NAME}) AS SELECT 1 AS a;
         ALTER TABLE t ADD COLUMNS (b int); RESTORE t TO VERSION AS OF 0;
         CREATE OR REPLACE TABLE t TBLPROPERTIES ({BY_NAME}) AS SELECT 2 AS a;
         CREATE TABLE twin LIKE t; INSERT INTO twin VALUES (3)"
    ));
    let highest = |version| {
        let metadata = actions(&sandbox, version, "metaData").remove(0);
        metadata["configuration"]["delta.columnMapping.maxColumnId"].clone()
    };
    assert_eq!(
        json!([0, 1, 2, 3].map(highest)),
        json!(["1", "2", "2", "3"])
    );
    assert_eq!(rows(&sandbox, "SELECT a FROM t"), json!([[2]]));
    assert_eq!(values(&sandbox, "SELECT a FROM twin"), json!([3]));
}

#[test]
fn a_mapped_table_has_a_change_feed() {
    for mode in ["name", "id"] {
        let sandbox = after(&format!(
            "CREATE TABLE t PARTITIONED BY (q) TBLPROPERTIES ('delta.columnMapping.mode' = '{mode}',
               'delta.enableChangeDataFeed' = 'true') AS SELECT 1 AS id, 'old' AS v, 0 AS q;
             ALTER TABLE t RENAME COLUMN q TO p; UPDATE t SET v = 'new'; INSERT INTO t VALUES (2, 'x', 1)"
        ));
        let expected = json!([
            "2 update_postimage 1 new 0",
            "2 update_preimage 1 old 0",
            "3 insert 2 x 1"
        ]);
        assert_eq!(changes(&sandbox, "1"), expected, "{mode}");
        sandbox.sql("ALTER TABLE t DROP COLUMN v; ALTER TABLE t ADD COLUMNS (v string)");
        let across = sandbox.try_sql("SELECT * FROM table_changes('t', 1)");
        across.failed(2, &["`v` has been dropped or changed"]);
        let partly = sandbox.try_sql("RESTORE t TO VERSION AS OF 3 WHERE p = 0");
        partly.failed(1, &["`v` has been dropped or changed"]);
    }
}

#[test]
fn writers_conflict_by_partition_under_its_physical_name() {
    for (partition, status) in [(0, 3), (1, 0)] {
        let mut sandbox = after(&format!(
            "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ({BY_NAME}) AS SELECT 1 AS id, 0 AS p"
        ));
        sandbox.allow_gates();
        sandbox.hold(Phase::Commit, 0);
        let mut held = sandbox.start_sql(&[], "INSERT OVERWRITE t VALUES (2, 0)");
        sandbox.wait_until_held(Phase::Commit, &mut held);
        let insert = format!("INSERT INTO t VALUES (3, {partition})");
        let other = sandbox.start_ungated(&["sql", "-e", &insert]);
        other.wait().succeeded();
        sandbox.release(Phase::Commit);
        assert_eq!(held.wait().status, Some(status), "partition {partition}");
    }
}

#[test]
fn a_change_that_would_break_the_table_is_refused() {
    let sandbox = after(&format!(
        "CREATE TABLE t (id int, amount int, a int, s struct<x: int>, m array<map<struct<j: int, k: int>, int>>, p int) PARTITIONED BY (p) TBLPROPERTIES ({BY_NAME});
         CREATE TABLE plain (id int, v int)"
    ));
    let properties = json!({
        "delta.columnMapping.mode": "name",
        "delta.columnMapping.maxColumnId": "9",
        "delta.constraints.positive": "amount > 0",
        "primaryKey": "id",
    });
    set_properties(&sandbox, 1, properties);
    for (statement, cause) in [
        ("t DROP COLUMN p", "it is a partition column"),
        ("t DROP COLUMN s.x", "could not hold what is left"),
        ("t DROP COLUMN m.element.key.j", "could become equal"),
        ("t RENAME COLUMN a TO ``", "an empty name"),
        ("t DROP COLUMN absent", "there is no column `absent`"),
        ("t DROP COLUMN amount", "a constraint"),
        ("t RENAME COLUMN id TO key", "the property primaryKey"),
        ("t RENAME COLUMN a TO ID", "there already is a column `ID`"),
        (
            "t UNSET TBLPROPERTIES ('delta.columnMapping.mode')",
            "turning column mapping off",
        ),
        (
            "t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'id')",
            "changing its mode",
        ),
        (
            "t SET TBLPROPERTIES ('delta.columnMapping.maxColumnId' = '1')",
            "maxColumnId",
        ),
        (
            "t SET TBLPROPERTIES ('delta.compatibility.symlinkFormatManifest.enabled' = 'true')",
            "manifest",
        ),
        ("plain DROP COLUMN v", "delta.columnMapping.mode"),
        (
            "plain SET TBLPROPERTIES ('delta.columnMapping.mode' = 'id')",
            "only be mapped by name",
        ),
    ] {
        let outcome = sandbox.try_sql(&format!("ALTER TABLE {statement}"));
        outcome.failed(2, &[cause]);
    }
    sandbox.sql("ALTER TABLE t DROP COLUMNS IF EXISTS (absent, a)");
}
