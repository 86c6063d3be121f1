//! Variables that are replaced as text, and those that `DECLARE` creates.

use super::{EXIT_FAILED, EXIT_INVALID, assert_refused, lines, lines_of, receipt, with_table};
use crate::harness::{BINARY, Cluster, Process, Sandbox};

#[test]
fn every_spelling_of_a_variable_is_replaced() {
    let mut sandbox = Sandbox::new();
    sandbox.set("SCRIPT_VALUE", "e");
    let script =
        "SET a=1; SET hiveconf:b = 'two'; SET my.c=${a}${a}; SET spark.sql.shuffle.partitions=4;
        SELECT ${a}, ${hiveconf:a}, ${hivevar:b}, ${my.c}, '${env:SCRIPT_VALUE}', -- ${unset}
          '${hiveconf:f}', '${g}', ${spark.sql.shuffle.partitions}, current_timezone()";
    let zone = "spark.sql.session.timeZone=Asia/Tokyo";
    let flags = ["--hiveconf", "f=x", "-d", "g=y", "--conf", zone];
    let arguments = [&["sql", "--format", "csv", "-e", script], &flags[..]].concat();
    assert_eq!(
        lines_of(sandbox.start(&arguments).wait()),
        ["1,1,two,11,e,x,y,4,Asia/Tokyo"]
    );
    let reset =
        "SET TIME ZONE 'Asia/Tokyo'; RESET spark.sql.session.timeZone; SELECT current_timezone()";
    assert_eq!(lines(&sandbox, reset), ["UTC"]);
    assert_eq!(lines(&sandbox, "SET a = b c; SET a"), ["a,b c"]);
    assert_refused(
        &sandbox,
        &[
            ("SET redael.timezone=UTC", "did you mean redeal.timezone"),
            ("SET redeal.nothing=1", "there is no setting"),
            ("SET env:A=1", "cannot be set"),
            ("SELECT '${env:NOT_SET_ANYWHERE}'", "is not set"),
        ],
    );
}

#[test]
fn the_environment_is_the_clients() {
    let mut sandbox = Sandbox::new();
    sandbox.set("SCRIPT_VALUE", "of the servers");
    let cluster = Cluster::start(&sandbox, 1);
    let mut client = sandbox.command(BINARY);
    client.args(["sql", "--coordinator", &cluster.url, "-e"]);
    client
        .arg("SELECT '${env:SCRIPT_VALUE}'")
        .env_remove("SCRIPT_VALUE");
    let outcome = Process::start(&mut client).wait();
    outcome.failed(EXIT_INVALID, &["is not set"]);
}

#[test]
fn a_declared_variable_keeps_its_value_and_its_type() {
    let sandbox = with_table();
    let cases = [
        ("DECLARE x = 1.50", "x, typeof(x)", "1.50,\"decimal(3,2)\""),
        (
            "DECLARE VARIABLE x INT; SET VAR x = '7'",
            "x + 1, session.x, system.session.x",
            "8,7,7",
        ),
        (
            "DECLARE x INT DEFAULT 3; SET VAR x = x + 1; SET VARIABLE x = DEFAULT",
            "x",
            "3",
        ),
        (
            "DECLARE x = (SELECT count(*) FROM t); DELETE FROM t WHERE id = 5",
            "x",
            "6",
        ),
        (
            "DECLARE x, y BIGINT; SET VAR (x, y) = (SELECT min(id), max(p) FROM t)",
            "x, y",
            "0,2",
        ),
        (
            "DECLARE x = 1; SET VAR (x) = (SELECT id FROM t WHERE id < 0)",
            "x IS NULL",
            "true",
        ),
        (
            "DECLARE x = named_struct('a b', map(1, array(0.1D)))",
            "x.`a b`[1][0]",
            "0.1",
        ),
        (
            "DECLARE x = INTERVAL '1 2' DAY TO HOUR",
            "typeof(x)",
            "interval day to hour",
        ),
        (
            "DECLARE id = 100",
            "max(id), max(session.id) FROM t",
            "4,100",
        ),
        ("DECLARE x = rand(); DECLARE y = x", "x = y", "true"),
        (
            "DECLARE x = TIMESTAMP '2026-03-01 00:00:00'; SET TIME ZONE 'Asia/Tokyo'",
            "CAST(x AS string)",
            "2026-03-01 09:00:00",
        ),
        (
            "DECLARE n = 'default.t'",
            "min(IDENTIFIER('i' || 'd')) FROM IDENTIFIER(n)",
            "0",
        ),
    ];
    for (before, select, expected) in cases {
        let script = format!("{before}; SELECT {select}");
        assert_eq!(lines(&sandbox, &script), [expected], "{script}");
    }
    assert_refused(
        &sandbox,
        &[
            ("SET VAR x = 1", "there is no variable `x`"),
            ("DECLARE x INT; DECLARE x INT", "already exists"),
            (
                "DECLARE x INT; DROP TEMPORARY VARIABLE x; SELECT x",
                "no column `x`",
            ),
        ],
    );
    let several = sandbox.try_sql("DECLARE x INT; SET VAR (x) = (SELECT id FROM t)");
    several.failed(EXIT_FAILED, &["more than one row"]);
}

#[test]
fn expressions_choose_partitions_and_versions() {
    let sandbox = with_table();
    sandbox.sql(
        "DECLARE part = 1; INSERT OVERWRITE t PARTITION (p = part + 1) SELECT 9;
         ALTER TABLE t DROP PARTITION (p = part - 1); SELECT * FROM t WHERE p = part",
    );
    assert_eq!(sandbox.last_report()["files_read"], 1);
    let counts = "DECLARE v = 2; SELECT (SELECT count(*) FROM t VERSION AS OF v - 2),
        (SELECT count(*) FROM t TIMESTAMP AS OF current_timestamp() + INTERVAL 1 SECOND)";
    assert_eq!(lines(&sandbox, counts), ["6,3"]);
    assert_refused(
        &sandbox,
        &[
            (
                "SELECT * FROM t TIMESTAMP AS OF date_sub(current_date(), 2)",
                "has no version from",
            ),
            (
                "SELECT * FROM t VERSION AS OF (SELECT 1 FROM t)",
                "SET VARIABLE",
            ),
        ],
    );
}

#[test]
fn the_receipt_of_a_delete_holds_no_value_of_a_variable_or_a_view() {
    let sandbox = with_table();
    let deletes = [
        "CREATE TEMP VIEW gone AS SELECT 31337 AS id; DELETE FROM t WHERE id IN (SELECT id FROM gone)",
        "WITH gone AS (SELECT 31337 AS id) DELETE FROM t WHERE id IN (SELECT id FROM gone)",
        "DECLARE gone = 31337; DELETE FROM t WHERE id = gone",
    ];
    for delete in deletes {
        sandbox.sql(delete);
        let stored = receipt(&sandbox, "t");
        let kept = format!("{} {}", stored["statement"], stored["definitions"]);
        assert!(!kept.contains("31337") && !kept.contains("value"), "{kept}");
    }
}
