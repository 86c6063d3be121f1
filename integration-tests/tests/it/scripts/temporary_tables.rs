//! Temporary tables, which last as long as their session.

use super::{EXIT_FAILED, assert_refused, lines, with_table};
use crate::harness::Sandbox;

fn files_of_sessions(sandbox: &Sandbox) -> usize {
    sandbox.contents("warehouse/_redeal.temporary").len()
}

#[test]
fn a_temporary_table_hides_a_stored_one_and_goes_with_its_session() {
    let sandbox = with_table();
    let script =
        "CREATE TEMPORARY TABLE t STORED AS TEXTFILE AS SELECT *, rand() AS r FROM t WHERE p = 0;
        INSERT INTO t VALUES (9, 9, 2); DELETE FROM t WHERE id = 0; ALTER TABLE t RENAME TO u;
        CREATE TEMP TABLE t (id bigint); CREATE DATABASE d; USE d;
        SELECT count(*), (SELECT count(*) FROM t) FROM u a JOIN u b USING (r)";
    assert_eq!(lines(&sandbox, script), ["2,0"]);
    assert_eq!(lines(&sandbox, "SELECT count(*) FROM t"), ["6"]);
    assert_eq!(lines(&sandbox, "SHOW TABLES"), ["default,t"]);
    assert_eq!(files_of_sessions(&sandbox), 0);

    let dropped = "CREATE TEMPORARY TABLE t (a int); DROP TABLE t; SELECT count(*) FROM t";
    assert_eq!(lines(&sandbox, dropped), ["6"]);
    assert_refused(
        &sandbox,
        &[
            (
                "CREATE TEMPORARY TABLE d.x (a int)",
                "cannot have a database",
            ),
            ("CREATE TEMPORARY TABLE x (a int) LOCATION 'x'", "LOCATION"),
            (
                "CREATE TEMPORARY TABLE x (a int); CREATE TEMP VIEW x AS SELECT 1 AS a",
                "already exists",
            ),
        ],
    );
    assert_eq!(files_of_sessions(&sandbox), 0);
}

#[test]
fn after_a_failure_only_a_job_key_keeps_the_table() {
    let sandbox = with_table();
    let script = "CREATE TEMPORARY TABLE s AS SELECT * FROM t WHERE p = 0; DELETE FROM t WHERE p = 0;
        SELECT * FROM csv.`ready.csv`; INSERT INTO t SELECT id + 10, p FROM s; SELECT count(*) FROM s";
    let run = || sandbox.start_sql(&["--job-key", "k"], script).wait();
    run().failed(EXIT_FAILED, &["ready.csv"]);
    assert_ne!(files_of_sessions(&sandbox), 0);
    std::fs::write(sandbox.path("ready.csv"), "a\n1\n").unwrap();
    for _ in 0..2 {
        run().succeeded();
        let ids = lines(&sandbox, "SELECT id FROM t WHERE p = 0 ORDER BY id");
        assert_eq!(ids, ["10", "13"]);
        assert_eq!(files_of_sessions(&sandbox), 0);
    }
}
