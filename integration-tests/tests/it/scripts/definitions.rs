//! The statements and clauses that define and maintain tables.

use std::fs;

use redeal_common::Phase;
use serde_json::{Value, json};

use super::{EXIT_CONFLICT, EXIT_FAILED, assert_refused, lines, with_table};
use crate::harness::Sandbox;

const REPLACE: &str = "CREATE OR REPLACE TABLE t USING delta PARTITIONED BY (kind) COMMENT 'new'
    AS SELECT concat('k', id % 2) AS kind, CAST(id AS string) AS id FROM t WHERE id < 2";

#[test]
fn a_replacement_is_one_version_that_delta_rs_reads_and_a_restore_undoes() {
    let sandbox = with_table();
    sandbox.sql("ALTER TABLE t SET TBLPROPERTIES ('old' = '1')");
    sandbox.sql(REPLACE);
    assert_eq!(sandbox.last_report()["version"], 2);
    assert!(sandbox.sql("SHOW TBLPROPERTIES t").is_empty());
    sandbox
        .start(&["verify", "t", "--replay"])
        .wait()
        .succeeded();
    sandbox.sql("RESTORE t TO VERSION AS OF 1; REPLACE TABLE t (only_one date)");

    let first = json!([[0, 0], [1, 1], [2, 2], [3, 0], [4, 1], [5, 2]]);
    let versions = sandbox.python("versions.rows_of", &["t", "1", "2", "3", "4"]);
    assert_eq!(versions[0], first);
    assert_eq!(versions[1].as_array().unwrap().len(), 2);
    assert_eq!(versions[2], first);
    assert_eq!(versions[3], json!([]));
    let second = lines(&sandbox, "SELECT * FROM t VERSION AS OF 2 ORDER BY 1");
    assert_eq!(second, ["k0,0", "k1,1"]);
}

#[test]
fn a_replacement_that_fails_or_races_leaves_the_table() {
    let mut sandbox = with_table();
    let failing = sandbox.try_sql("CREATE OR REPLACE TABLE t AS SELECT 1 DIV p AS q FROM t");
    failing.failed(EXIT_FAILED, &["zero"]);

    sandbox.allow_gates();
    sandbox.hold(Phase::Commit, 0);
    let mut held = sandbox.start_sql(&[], "CREATE OR REPLACE TABLE t AS SELECT 1 AS a");
    sandbox.wait_until_held(Phase::Commit, &mut held);
    let other = sandbox.start_ungated(&["sql", "-e", "INSERT INTO t VALUES (9, 9)"]);
    other.wait().succeeded();
    sandbox.release(Phase::Commit);
    held.wait().failed(EXIT_CONFLICT, &["changed the rows"]);
    assert_eq!(lines(&sandbox, "SELECT count(*) FROM t"), ["7"]);

    assert_refused(
        &sandbox,
        &[
            ("REPLACE TABLE nothing (a int)", "does not exist"),
            (
                "CREATE OR REPLACE TABLE t (a int) LOCATION 'other'",
                "another LOCATION",
            ),
            (
                "CREATE EXTERNAL TABLE e (a int) LOCATION 'e'; CREATE OR REPLACE TABLE e (b int)",
                "not a Delta table",
            ),
            (
                "ALTER TABLE t SET TBLPROPERTIES ('delta.appendOnly' = 'true'); CREATE OR REPLACE TABLE t (a int)",
                "appendOnly",
            ),
        ],
    );
}

#[test]
fn like_copies_a_definition_and_no_row() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (id bigint NOT NULL COMMENT 'key', s struct<a: int COMMENT 'x'>) PARTITIONED BY (day date)
           TBLPROPERTIES ('primaryKey' = 'id');
         INSERT INTO t VALUES (1, NULL, NULL); CREATE TABLE u LIKE t",
    );
    let definition = |table: &str| {
        let shown = sandbox.sql(&format!("SHOW CREATE TABLE {table}"));
        let text = shown[0]["createtab_stmt"].as_str().unwrap();
        text.replacen(&format!(" {table} "), " ", 1)
    };
    assert_eq!(definition("u"), definition("t"));
    assert_eq!(lines(&sandbox, "SELECT count(*) FROM u"), ["0"]);

    fs::create_dir(sandbox.path("second")).unwrap();
    fs::write(sandbox.path("second/part"), "1|x\n").unwrap();
    let external = "CREATE EXTERNAL TABLE e (a int, b string) ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' LOCATION 'first';
        CREATE EXTERNAL TABLE f LIKE e LOCATION 'second'; SELECT * FROM f";
    assert_eq!(lines(&sandbox, external), ["1,x"]);
}

#[test]
fn a_renamed_table_keeps_its_rows_and_its_history() {
    let sandbox = with_table();
    sandbox.sql(
        "CREATE DATABASE d; DELETE FROM t WHERE p = 0; ALTER TABLE t RENAME TO d.u;
         CREATE TABLE outside LOCATION 'elsewhere' AS SELECT 1 AS a; ALTER TABLE outside RENAME TO t",
    );
    let counts =
        "SELECT (SELECT count(*) FROM d.u), (SELECT count(*) FROM d.u VERSION AS OF 0), a FROM t";
    assert_eq!(lines(&sandbox, counts), ["4,6,1"]);
    assert_eq!(lines(&sandbox, "SHOW TABLES"), ["default,t"]);
    assert_refused(
        &sandbox,
        &[
            ("ALTER TABLE t RENAME TO d.u", "already exists"),
            ("ALTER TABLE nothing RENAME TO x", "does not exist"),
            ("ALTER TABLE t RENAME TO nowhere.x", "does not exist"),
            (
                "ALTER TABLE d.u SET TBLPROPERTIES ('delta.compatibility.symlinkFormatManifest.enabled' = 'true');
                 ALTER TABLE d.u RENAME TO v",
                "manifests",
            ),
        ],
    );
}

#[test]
fn a_database_keeps_its_tables_at_its_location_and_a_cascade_drops_only_its_own() {
    let sandbox = with_table();
    sandbox.sql(
        "CREATE DATABASE d COMMENT 'c' LOCATION 'lake/d' WITH DBPROPERTIES ('a' = 'b');
         CREATE TABLE d.own AS SELECT 1 AS a; CREATE TABLE d.named LOCATION 'warehouse/t';
         CREATE VIEW d.v AS SELECT 1 AS a; CREATE FUNCTION d.f() RETURN 1",
    );
    assert!(sandbox.path("lake/d/own/_delta_log").is_dir());
    assert_refused(
        &sandbox,
        &[
            ("DROP DATABASE d", "CASCADE"),
            ("CREATE DATABASE e LOCATION 'lake/d'", "holds tables"),
            (
                "CREATE DATABASE e LOCATION '.'",
                "holds tables or the warehouse",
            ),
        ],
    );
    assert_eq!(
        lines(&sandbox, "DROP DATABASE d CASCADE; SHOW DATABASES"),
        ["default"]
    );
    assert!(sandbox.contents("lake/d").is_empty());
    assert_eq!(lines(&sandbox, "SELECT count(*) FROM t"), ["6"]);
}

#[test]
fn columns_take_their_places_and_comments() {
    let sandbox = with_table();
    sandbox.sql(
        "ALTER TABLE t ADD COLUMNS (a int FIRST, b int COMMENT 'second' AFTER a) CASCADE;
         ALTER TABLE t ALTER COLUMN id AFTER a; COMMENT ON COLUMN t.id IS 'key'; COMMENT ON TABLE t IS 'about t';
         INSERT INTO t VALUES (1, 7, 2, 0)",
    );
    assert_eq!(lines(&sandbox, "SHOW COLUMNS IN t"), ["a", "id", "b", "p"]);
    let rows = lines(&sandbox, "SELECT * FROM t WHERE id > 4 ORDER BY id");
    assert_eq!(rows, [",5,,2", "1,7,2,0"]);

    let formatted = lines(&sandbox, "DESCRIBE FORMATTED t");
    for line in [
        "id,bigint,key",
        "Comment,about t,\"\"",
        "Provider,delta,\"\"",
        "Type,MANAGED,\"\"",
    ] {
        assert!(
            formatted.iter().any(|own| own == line),
            "{line}: {formatted:?}"
        );
    }
    let detail = "SELECT format, name, description, partitionColumns[0], numFiles, minWriterVersion FROM (DESCRIBE DETAIL t)";
    assert_eq!(lines(&sandbox, detail), ["delta,default.t,about t,p,4,2"]);
    let history = "SELECT version, operationParameters.mode, operationMetrics['numOutputRows']
        FROM (DESCRIBE HISTORY t) WHERE operation = 'WRITE'";
    assert_eq!(lines(&sandbox, history), ["5,Append,1"]);
    assert_refused(
        &sandbox,
        &[
            (
                "CREATE EXTERNAL TABLE e (a int) STORED AS TEXTFILE LOCATION 'e'; ALTER TABLE e ADD COLUMNS (b int FIRST)",
                "by their positions",
            ),
            (
                "ANALYZE TABLE t COMPUTE STATISTICS FOR COLUMNS id, nothing",
                "no column `nothing`",
            ),
        ],
    );
}

#[test]
fn a_table_is_written_with_the_codec_that_it_names() {
    let sandbox = Sandbox::new();
    let write = |before: &str, clause: &str| {
        sandbox.sql(&format!(
            "{before}; DROP TABLE IF EXISTS t PURGE; CREATE TABLE t {clause} AS SELECT repeat('a', id) AS s FROM range(200)"
        ));
        sandbox.last_report()["output_digest"].clone()
    };
    let gzip = write("SET redeal.parquet.compression=gzip", "");
    assert_ne!(write("", ""), gzip);
    assert_eq!(
        write("", "TBLPROPERTIES ('parquet.compression' = 'GZIP')"),
        gzip
    );
    assert_eq!(
        write("", "USING parquet OPTIONS (compression 'gzip')"),
        gzip
    );
    assert_eq!(
        write("SET spark.sql.parquet.compression.codec=gzip", ""),
        gzip
    );
}

#[test]
fn with_may_stand_before_any_write_and_if_not_exists_spares_a_partition() {
    let sandbox = with_table();
    let script = "WITH w AS (SELECT 0 AS id) DELETE FROM t WHERE id IN (SELECT id FROM w);
        WITH w AS (SELECT 1 AS id) UPDATE t SET id = 10 WHERE id IN (SELECT id FROM w);
        WITH w AS (SELECT 20 AS id, 0 AS p) MERGE INTO t USING w ON t.id = w.id WHEN NOT MATCHED THEN INSERT *;
        INSERT OVERWRITE t PARTITION (p = 0) IF NOT EXISTS SELECT 30;
        INSERT OVERWRITE t PARTITION (p = 3) IF NOT EXISTS SELECT 40;
        ALTER TABLE t PARTITION (p = 0) CONCATENATE;
        WITH w AS (SELECT id FROM t) CREATE TABLE u AS SELECT * FROM w;
        SELECT id FROM u ORDER BY id";
    assert_eq!(
        lines(&sandbox, script),
        ["2", "3", "4", "5", "10", "20", "40"]
    );
    assert_eq!(
        sandbox.sql("DESCRIBE HISTORY t LIMIT 1")[0]["operation"],
        "OPTIMIZE"
    );
}

#[test]
fn a_merge_with_schema_evolution_adds_the_columns_that_it_assigns() {
    let cases = [
        (
            "UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
            ["1,x,y,1", "9,x,y,"],
        ),
        (
            "UPDATE SET t.a = s.a WHEN NOT MATCHED THEN INSERT (id, a) VALUES (s.id, s.b)",
            ["1,x,1", "9,y,"],
        ),
    ];
    for (clauses, expected) in cases {
        let sandbox = with_table();
        let script = format!(
            "MERGE WITH SCHEMA EVOLUTION INTO t USING (VALUES (1, 'x', 'y'), (9, 'x', 'y')) s (id, a, b)
             ON t.id = s.id WHEN MATCHED THEN {clauses}; SELECT * FROM t WHERE a IS NOT NULL ORDER BY id"
        );
        assert_eq!(lines(&sandbox, &script), expected, "{clauses}");
    }
}

#[test]
fn z_order_lets_a_filter_on_either_column_skip_most_files() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t TBLPROPERTIES ('delta.targetFileSize' = '64kb') AS
         SELECT abs(hash(id)) % 1000 AS x, lpad(abs(hash(id, 1)) % 1000, 3, '0') AS y, md5(string(id)) AS filler
         FROM range(40000);
         OPTIMIZE t ZORDER BY (x, y)",
    );
    let count = |report: &Value, field: &str| report[field].as_u64().unwrap();
    let files = count(&sandbox.last_report(), "files_written");
    assert!(files >= 16, "{files}");
    for filter in ["x = 100", "y = '900'"] {
        sandbox.sql(&format!("SELECT count(*) FROM t WHERE {filter}"));
        let read = count(&sandbox.last_report(), "files_read");
        assert!(read * 2 < files, "{filter} reads {read} of {files}");
    }
    assert!(
        sandbox
            .sql("DIFF TABLE t VERSION AS OF 0 WITH t")
            .is_empty()
    );
    assert_refused(
        &with_table(),
        &[
            ("OPTIMIZE t ZORDER BY (p)", "is a partition column"),
            ("OPTIMIZE t ZORDER BY nothing", "no column `nothing`"),
        ],
    );
}

#[test]
fn a_dropped_partition_of_an_external_table_keeps_its_files_until_it_is_added_again() {
    let sandbox = with_table();
    sandbox.sql(
        "COPY t TO 'files' PARTITIONED BY (p);
         CREATE TABLE e (id bigint, p bigint) USING parquet PARTITIONED BY (p) LOCATION 'files'",
    );
    let over_export = "CREATE TABLE d (id bigint) USING delta LOCATION 'files'";
    assert_refused(&sandbox, &[(over_export, "holds other files")]);
    let files = sandbox.contents("files");
    let partitions_after = |sql: &str| {
        lines(
            &sandbox,
            &format!("{sql}; SELECT DISTINCT p FROM e ORDER BY p"),
        )
    };
    assert_eq!(
        partitions_after("ALTER TABLE e DROP PARTITION (p < 2)"),
        ["2"]
    );
    assert_eq!(
        partitions_after("ALTER TABLE e ADD PARTITION (p = 0)"),
        ["0", "2"]
    );
    assert_refused(
        &sandbox,
        &[
            ("CONVERT TO DELTA e", "holds dropped partitions"),
            ("ALTER TABLE e DROP PARTITION (p = 1)", "has no partition"),
            ("TRUNCATE TABLE e", "not a Delta table"),
        ],
    );
    assert_eq!(partitions_after("MSCK REPAIR TABLE e"), ["0", "1", "2"]);
    assert_eq!(sandbox.contents("files"), files);
}

#[test]
fn a_table_with_a_location_among_a_databases_tables_is_never_taken_for_one_of_them() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE DATABASE d LOCATION 'lake'; CREATE DATABASE e;
         CREATE TABLE d.same LOCATION 'lake/same' AS SELECT 1 AS a;
         CREATE TABLE e.other LOCATION 'lake/elsewhere' AS SELECT 2 AS a;
         CREATE TABLE e.third LOCATION 'warehouse/e.db/third_v2' AS SELECT 3 AS a;
         DROP TABLE d.same; DROP TABLE IF EXISTS d.same; DROP TABLE IF EXISTS e.third_v2;
         CREATE TABLE e.same LOCATION 'lake/same'",
    );
    assert!(sandbox.sql("SHOW TABLES IN d").is_empty());
    assert_refused(
        &sandbox,
        &[
            ("CREATE OR REPLACE TABLE d.same (a int)", "that LOCATION"),
            ("ALTER TABLE d.elsewhere RENAME TO d.x", "does not exist"),
            ("DROP DATABASE e CASCADE", "not one of its own tables"),
        ],
    );
    let all = "DROP DATABASE d CASCADE;
        SELECT a FROM e.same UNION ALL SELECT a FROM e.other UNION ALL SELECT a FROM e.third ORDER BY a";
    assert_eq!(lines(&sandbox, all), ["1", "2", "3"]);
}

#[test]
fn the_history_counts_the_rows_that_each_change_touched() {
    let sandbox = Sandbox::new();
    let script = "CREATE TABLE c AS SELECT id, 0 AS v FROM range(10);
        MERGE INTO c USING range(7, 14) s ON c.id = s.id WHEN MATCHED AND s.id = 7 THEN DELETE
          WHEN MATCHED THEN UPDATE SET v = 1 WHEN NOT MATCHED THEN INSERT (id, v) VALUES (s.id, 2);
        UPDATE c SET v = 3 WHERE id < 5; DELETE FROM c WHERE v = 1;
        SELECT concat_ws(' ', operation, m.numTargetRowsInserted, m.numTargetRowsUpdated,
          m.numTargetRowsDeleted, m.numUpdatedRows, m.numDeletedRows)
        FROM (SELECT *, operationMetrics AS m FROM (DESCRIBE HISTORY c)) WHERE version > 0 ORDER BY version";
    let expected = ["MERGE 4 2 1", "UPDATE 5", "DELETE 2"];
    assert_eq!(lines(&sandbox, script), expected);
}

#[test]
fn a_name_that_a_temporary_table_hides_is_not_replaced() {
    let script = "CREATE TEMPORARY TABLE t (a int); CREATE OR REPLACE TABLE t (b int)";
    assert_refused(&with_table(), &[(script, "names a temporary table")]);
}

#[test]
fn the_flag_for_a_database_acts_as_use() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE DATABASE d; CREATE TABLE d.t AS SELECT 1 AS a");
    let query = sandbox.start_sql(&["--database", "d"], "SELECT * FROM t");
    assert_eq!(query.wait().rows().len(), 1);
}

#[test]
fn in_sparks_formats_the_partition_columns_come_last() {
    let sandbox = Sandbox::new();
    let script = "CREATE TABLE a (day string, shop string) USING parquet PARTITIONED BY (day);
        INSERT OVERWRITE a PARTITION (day) SELECT 'berlin', 'monday';
        CREATE TABLE b USING PARQUET PARTITIONED BY (day) AS SELECT day, shop FROM a;
        CREATE TABLE c USING DELTA PARTITIONED BY (day) AS SELECT day, shop FROM a;
        SELECT day, shop FROM a; SELECT * FROM b; SELECT * FROM c";
    let expected = [
        "monday,berlin",
        "shop,day",
        "berlin,monday",
        "day,shop",
        "monday,berlin",
    ];
    assert_eq!(lines(&sandbox, script), expected);
}

#[test]
fn a_new_name_without_a_database_is_in_that_of_the_old_one() {
    let script = "CREATE DATABASE d; CREATE TABLE d.a AS SELECT 1 AS n;
        ALTER TABLE d.a RENAME TO b; SELECT * FROM d.b";
    assert_eq!(lines(&Sandbox::new(), script), ["1"]);
}

#[test]
fn clauses_and_settings_that_cannot_be_heeded_are_named() {
    assert_refused(
        &with_table(),
        &[
            (
                "ALTER TABLE t SET TBLPROPERTIES ('EXTERNAL'='TRUE')",
                "EXTERNAL",
            ),
            (
                "CREATE TABLE u (a int) TBLPROPERTIES ('EXTERNAL'='TRUE')",
                "EXTERNAL",
            ),
            (
                "CREATE TABLE u (a int, CONSTRAINT p PRIMARY KEY (a))",
                "CONSTRAINT",
            ),
            (
                "ALTER TABLE t ADD CONSTRAINT c CHECK (id > 0)",
                "CONSTRAINT is not",
            ),
            ("COPY INTO t FROM 'x' FILEFORMAT = CSV", "COPY INTO is not"),
            (
                "SET spark.sql.parser.escapedStringLiterals=true",
                "not supported",
            ),
            ("SET spark.sql.timestampType=TIMESTAMP_NTZ", "not supported"),
        ],
    );
}
