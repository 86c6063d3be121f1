//! Temporary and stored views.

use std::fs;

use super::{assert_refused, lines, receipt, with_table};
use crate::harness::Sandbox;

#[test]
fn a_temporary_view_hides_a_table_from_later_statements_only() {
    let sandbox = with_table();
    let script = "CREATE TEMP VIEW all_rows AS SELECT * FROM t;
        CREATE TEMPORARY VIEW t AS SELECT * FROM t WHERE p = 0;
        SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM all_rows), (SELECT count(*) FROM default.t)";
    assert_eq!(lines(&sandbox, script), ["2,6,6"]);
    let dropped = "CREATE TEMP VIEW t AS SELECT 1 AS a; DROP TABLE t; SELECT count(*) FROM t";
    assert_eq!(lines(&sandbox, dropped), ["6"]);
}

#[test]
fn a_view_reads_the_present_rows_of_what_it_named() {
    let sandbox = with_table();
    let script = "CREATE TEMP VIEW a AS SELECT 1 AS n; CREATE TEMP VIEW b AS SELECT n, (SELECT count(*) FROM t) c FROM a;
        CREATE OR REPLACE TEMP VIEW a AS SELECT 2 AS n; DELETE FROM t WHERE p = 0;
        CREATE DATABASE d; USE d; CREATE TABLE t (id int); SELECT * FROM b";
    assert_eq!(lines(&sandbox, script), ["2,4"]);
    let global = "CREATE GLOBAL TEMP VIEW g AS SELECT 7 AS n; SELECT g.n FROM global_temp.g";
    assert_eq!(lines(&sandbox, global), ["7"]);
}

#[test]
fn a_stored_view_keeps_its_columns_its_database_and_its_pruning() {
    let sandbox = with_table();
    sandbox.sql(
        "CREATE DATABASE d; CREATE VIEW d.v (key COMMENT 'the id', part) AS SELECT * FROM t;
         ALTER TABLE t ADD COLUMNS (first_one string FIRST)",
    );
    let read = "USE d; CREATE TEMP VIEW t AS SELECT 9 AS id, 1 AS p; SELECT * FROM v WHERE part = 1 ORDER BY 1";
    assert_eq!(lines(&sandbox, read), ["1,1", "4,1"]);
    sandbox.sql("SELECT * FROM d.v WHERE part = 1");
    assert_eq!(sandbox.last_report()["files_read"], 1);
    assert_eq!(
        lines(&sandbox, "DESCRIBE d.v"),
        ["key,bigint,the id,false", "part,bigint,,false"]
    );
    assert_eq!(lines(&sandbox, "SHOW VIEWS IN d"), ["d,v"]);

    let definition = sandbox.sql("SHOW CREATE TABLE d.v");
    assert_eq!(
        definition[0]["createtab_stmt"],
        "CREATE VIEW d.v (key COMMENT 'the id', part)\nAS SELECT * FROM t"
    );
    let changed =
        "ALTER VIEW d.v AS SELECT 5 AS n; ALTER VIEW d.v RENAME TO default.w; SELECT n FROM w";
    assert_eq!(lines(&sandbox, changed), ["5"]);
    assert_eq!(lines(&sandbox, "DROP VIEW w; SHOW TABLES"), ["default,t"]);
}

#[test]
fn a_replay_reads_views_functions_and_variables_as_its_job_did() {
    let sandbox = with_table();
    sandbox.sql(
        "CREATE FUNCTION twice(n bigint) RETURN 2 * n; CREATE VIEW v AS SELECT twice(id) AS id FROM t;
         DECLARE step = (SELECT max(id) FROM t); CREATE TEMP VIEW unused AS SELECT 1 AS a;
         CREATE TEMP VIEW w AS SELECT id + step AS id FROM v; CREATE TABLE u AS SELECT * FROM w;
         DROP VIEW v; CREATE OR REPLACE FUNCTION twice(n bigint) RETURN 3 * n",
    );
    sandbox
        .start(&["verify", "u", "--replay"])
        .wait()
        .succeeded();
    let views = &receipt(&sandbox, "u")["definitions"]["views"];
    assert_eq!(Vec::from_iter(views.as_object().unwrap().keys()), ["w"]);
}

#[test]
fn a_view_over_files_has_sparks_defaults() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("a.csv"), "id,code\n1,007\n").unwrap();
    fs::write(
        sandbox.path("a.json"),
        r#"{"z": 1, "at": "2026-03-01T10:00:00Z"}"#,
    )
    .unwrap();
    let cases = [
        (
            "v USING csv OPTIONS (path 'a.csv')",
            vec!["id,code", "1,007"],
        ),
        (
            "v USING csv OPTIONS (path 'a.csv', header true)",
            vec!["1,007"],
        ),
        (
            "v (id int, code int) USING csv OPTIONS (path 'a.csv', header true)",
            vec!["1,7"],
        ),
        (
            "v USING org.apache.spark.sql.json OPTIONS (path 'a.json')",
            vec!["2026-03-01T10:00:00Z,1"],
        ),
    ];
    for (definition, expected) in cases {
        let script = format!("CREATE TEMPORARY VIEW {definition}; SELECT * FROM v");
        assert_eq!(lines(&sandbox, &script), expected, "{definition}");
    }
}

#[test]
fn a_view_that_computes_with_times_is_refused_in_another_zone() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "SET TIME ZONE 'Asia/Tokyo'; CREATE TABLE e AS SELECT TIMESTAMP '2026-03-01 03:00:00' AS ts;
         CREATE VIEW plain AS SELECT max(ts) AS ts FROM e WHERE ts IS NOT NULL",
    );
    assert_eq!(lines(&sandbox, "SELECT hour(ts) FROM plain"), ["18"]);
    let computations = [
        "to_date(ts)",
        "hour(ts)",
        "CAST(ts AS string)",
        "ts > '2026-03-01'",
        "ts > TIMESTAMP '2026-03-01 00:00:00'",
        "ts > DATE '2026-03-01'",
        "from_unixtime(0)",
        "unix_timestamp('2026-03-01 00:00:00')",
        "date_trunc('day', ts)",
        "ts + INTERVAL 1 MONTH",
        "to_json(struct(ts))",
        "concat(ts, '')",
    ];
    for value in computations {
        sandbox.sql(&format!(
            "SET TIME ZONE 'Asia/Tokyo'; CREATE OR REPLACE VIEW v AS SELECT {value} AS x FROM e; SELECT * FROM v"
        ));
        let outcome = sandbox.try_sql("SELECT * FROM v");
        assert!(
            outcome
                .stderr
                .contains("run SET TIME ZONE 'Asia/Tokyo' first"),
            "{value}: {outcome:?}"
        );
    }
}

#[test]
fn caching_changes_no_result() {
    let sandbox = with_table();
    let script =
        "CACHE TABLE t; CACHE LAZY TABLE c OPTIONS ('storageLevel' 'DISK_ONLY') AS SELECT * FROM t;
        DELETE FROM t WHERE p > 0; UNCACHE TABLE t; UNCACHE TABLE IF EXISTS nothing; CLEAR CACHE;
        REFRESH TABLE c; SELECT /*+ BROADCAST(c), REPARTITION(3) */ count(*) FROM c";
    assert_eq!(lines(&sandbox, script), ["2"]);
}

#[test]
fn what_a_view_cannot_do_is_refused() {
    let sandbox = with_table();
    sandbox.sql("CREATE VIEW v AS SELECT * FROM t; CREATE VIEW w AS SELECT id FROM v");
    assert_refused(
        &sandbox,
        &[
            ("CREATE VIEW v AS SELECT 1 AS a", "already exists"),
            ("CREATE OR REPLACE VIEW t AS SELECT 1 AS a", "is a table"),
            ("CREATE TABLE v (a int)", "already exists"),
            (
                "CREATE OR REPLACE VIEW v AS SELECT * FROM w",
                "would use itself",
            ),
            (
                "CREATE VIEW x AS SELECT id, id FROM t",
                "two columns named `id`",
            ),
            ("CREATE VIEW x (a) AS SELECT * FROM t", "gives 2 columns"),
            ("INSERT INTO v VALUES (1, 1)", "v is a view"),
            ("DROP TABLE v", "use DROP VIEW"),
            ("DROP VIEW t", "use DROP TABLE"),
            ("SELECT * FROM v VERSION AS OF 0", "has no versions"),
            (
                "CREATE TEMP VIEW t AS SELECT 1 AS id, 1 AS p; DELETE FROM t",
                "t is a temporary view",
            ),
            (
                "CREATE TEMP VIEW a AS SELECT 1 AS n; CREATE VIEW x AS SELECT * FROM a",
                "cannot use the temporary view a",
            ),
            (
                "DECLARE n = 1; CREATE VIEW x AS SELECT n",
                "cannot use the variable n",
            ),
            (
                "CREATE TEMP VIEW t AS SELECT 1 AS id; CREATE TEMP VIEW b AS SELECT * FROM t; DROP VIEW t; SELECT * FROM b",
                "the temporary view t has been dropped",
            ),
            (
                "CACHE TABLE c AS SELECT uuid() AS u",
                "CREATE TEMPORARY TABLE",
            ),
            (
                "CREATE OR REPLACE TABLE t AS SELECT 1 AS other; SELECT * FROM w",
                "no longer gives the column `id`",
            ),
        ],
    );
}

/// These texts are version 1 of the entries, and must stay readable as they are.
#[test]
fn stored_entries_of_version_1_are_read() {
    let sandbox = with_table();
    let entries = sandbox.path("warehouse/_redeal.catalog");
    fs::create_dir_all(&entries).unwrap();
    let view = r#"{"version": 1, "text": "SELECT plus(id) FROM t WHERE id = 4", "database": "default",
        "columns": [{"name": "n", "source": "plus(id)", "data_type": "bigint", "comment": null}],
        "timezone": "UTC", "comment": null, "properties": {}}"#;
    let function = r#"{"version": 1, "text": "(n bigint) RETURN n + 1", "database": "default", "timezone": "UTC"}"#;
    fs::write(entries.join("v.view"), view).unwrap();
    fs::write(entries.join("plus.function"), function).unwrap();
    assert_eq!(lines(&sandbox, "SELECT n FROM v"), ["5"]);
}
