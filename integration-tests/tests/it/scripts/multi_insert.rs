//! `FROM … INSERT … INSERT`.

use redeal_common::Phase;

use super::{EXIT_CONFLICT, EXIT_FAILED, EXIT_INVALID, lines, with_table};
use crate::harness::Sandbox;

fn with_targets() -> Sandbox {
    let sandbox = with_table();
    sandbox.sql("CREATE TABLE a (n bigint); CREATE TABLE b (n bigint)");
    sandbox
}

fn values_in(sandbox: &Sandbox, table: &str) -> String {
    lines(sandbox, &format!("SELECT n FROM {table} ORDER BY n")).join(" ")
}

#[test]
fn each_insert_sees_the_source_as_a_select_would() {
    let sandbox = with_targets();
    let cases = [
        (
            "FROM t",
            "SELECT id WHERE p = 0",
            "SELECT count(*)",
            "0 3",
            "6",
        ),
        (
            "FROM t x JOIN t y USING (id)",
            "SELECT x.p + y.p WHERE id < 2",
            "SELECT max(y.id) GROUP BY x.p HAVING x.p > 0",
            "0 2",
            "4 5",
        ),
        (
            "WITH w AS (SELECT 1 AS k) FROM (SELECT array(id, p) AS `a b`, NULL AS z FROM t WHERE id = 5) s",
            "SELECT item LATERAL VIEW explode(`a b`) e AS item WHERE item > 2",
            "SELECT coalesce(z, (SELECT k FROM w))",
            "5",
            "1",
        ),
        (
            "FROM t",
            "SELECT id WHERE p IN (SELECT 2) AND 4 / p = 2",
            "SELECT * EXCEPT (p) WHERE id > 2 ORDER BY id DESC LIMIT 1",
            "2 5",
            "5",
        ),
        (
            "FROM t",
            "SELECT count(DISTINCT input_file_name())",
            "SELECT DISTINCT default.t.p * 2",
            "3",
            "0 2 4",
        ),
    ];
    for (source, first, second, in_a, in_b) in cases {
        sandbox.sql(&format!(
            "{source} INSERT OVERWRITE TABLE a {first} INSERT OVERWRITE b {second}"
        ));
        assert_eq!(values_in(&sandbox, "a"), in_a, "{first}");
        assert_eq!(values_in(&sandbox, "b"), in_b, "{second}");
    }
    sandbox.sql("FROM t INSERT OVERWRITE a SELECT id WHERE id = 1");
    assert_eq!(values_in(&sandbox, "a"), "1");
    assert!(sandbox.contents("warehouse/_redeal.temporary").is_empty());
}

#[test]
fn the_source_is_read_once_and_only_where_an_insert_needs_it() {
    let sandbox = with_targets();
    let before = sandbox.reports().len();
    sandbox.sql(
        "FROM (SELECT *, rand() AS r FROM t) s
         INSERT INTO a SELECT id WHERE p < 2 AND r < 0.5 INSERT INTO b SELECT id WHERE p < 2 AND r >= 0.5",
    );
    let both = lines(
        &sandbox,
        "SELECT * FROM a UNION ALL SELECT * FROM b ORDER BY n",
    );
    assert_eq!(both, ["0", "1", "3", "4"]);
    assert_eq!(sandbox.reports()[before]["rows_written"], 4);

    let before = sandbox.reports().len();
    sandbox.sql(
        "FROM t INSERT OVERWRITE t PARTITION (p = 0) SELECT id + 10 WHERE p = 0
         INSERT OVERWRITE a SELECT id WHERE p = 0 INSERT INTO t SELECT id + 20, p WHERE p = 1",
    );
    assert_eq!(sandbox.reports()[before]["files_read"], 2);
    assert_eq!(values_in(&sandbox, "a"), "0 3");
    assert_eq!(lines(&sandbox, "SELECT sum(id) FROM t"), ["80"]);
}

#[test]
fn a_mistake_in_any_insert_stops_them_all() {
    let sandbox = with_targets();
    let script = "FROM t INSERT INTO a SELECT id INSERT INTO b SELECT nothing";
    sandbox
        .try_sql(script)
        .failed(EXIT_INVALID, &["no column `nothing`"]);
    assert_eq!(values_in(&sandbox, "a"), "");
}

#[test]
fn a_rerun_finishes_the_inserts_from_the_same_rows() {
    let sandbox = with_targets();
    sandbox.sql("CREATE TABLE divisor AS SELECT 0 AS d");
    let script =
        "FROM t INSERT INTO a SELECT id INSERT INTO b SELECT id DIV (SELECT d FROM divisor)";
    let run = || sandbox.start_sql(&["--job-key", "k"], script).wait();
    run().failed(EXIT_FAILED, &["have committed", "a version 1"]);
    sandbox.sql("UPDATE divisor SET d = 1; DELETE FROM t");
    for _ in 0..2 {
        run().succeeded();
        assert_eq!(values_in(&sandbox, "a"), "0 1 2 3 4 5");
        assert_eq!(values_in(&sandbox, "b"), "0 1 2 3 4 5");
    }
}

#[test]
fn an_overwrite_of_the_source_loses_no_row_that_another_writer_has_added() {
    let mut sandbox = with_targets();
    sandbox.allow_gates();
    sandbox.hold(Phase::Commit, 0);
    let script = "FROM t INSERT INTO a SELECT id INSERT OVERWRITE t SELECT *";
    let mut held = sandbox.start_sql(&[], script);
    sandbox.wait_until_held(Phase::Commit, &mut held);
    let other = sandbox.start_ungated(&["sql", "-e", "INSERT INTO t VALUES (9, 0)"]);
    other.wait().succeeded();
    sandbox.release(Phase::Commit);
    held.wait()
        .failed(EXIT_CONFLICT, &["since the statement read it"]);
    assert_eq!(lines(&sandbox, "SELECT count(*) FROM t"), ["7"]);
}
