//! Bad input gets a message that names its cause, and leaves the warehouse exactly as it was.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, Sandbox, eventually};

fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (id int NOT NULL, s struct<a: int>) PARTITIONED BY (p string);
         INSERT INTO t VALUES (1, named_struct('a', 1), 'x'), (2, NULL, 'y')",
    );
    sandbox
}

fn assert_refused(sandbox: &Sandbox, status: i32, cases: &[(&str, &[&str])]) {
    let before = sandbox.contents("warehouse");
    for (sql, parts) in cases {
        let outcome = sandbox.try_sql(sql);
        outcome.failed(status, parts);
        assert!(
            outcome.stderr.contains("was not changed")
                || outcome.stderr.contains("no table was changed"),
            "{sql}"
        );
        assert_eq!(sandbox.last_report()["state"], "failed", "{sql}");
        assert_eq!(sandbox.contents("warehouse"), before, "{sql}");
    }
}

#[test]
fn bad_sql() {
    let nested = format!("SELECT {}1{}", "(".repeat(500), ")".repeat(500));
    let chained = format!(
        "SELECT {}1{}",
        "(".repeat(9),
        (" + 1".repeat(900) + ")").repeat(9)
    );
    let cases: &[(&str, &[&str])] = &[
        (
            "SELECT 1;\n  INSERT OVERWRITE t SELECT * FORM t",
            &["syntax error", "Line: 2, Column: 31"],
        ),
        ("SELECT 'open", &["syntax error", "Unterminated string"]),
        (
            "INSERT OVERWRITE t SELECT id, s, q FROM t",
            &["there is no column `q`", "line 1, column 34"],
        ),
        (
            "INSERT OVERWRITE nowhere SELECT 1",
            &["the table nowhere does not exist"],
        ),
        (
            "INSERT OVERWRITE t SELECT * FROM nowhere",
            &["the table nowhere does not exist"],
        ),
        (
            "INSERT OVERWRITE t SELECT id FROM t",
            &["gives 1 columns, but 3 are needed: id, s, p"],
        ),
        (
            "INSERT OVERWRITE t PARTITION (id = 1) SELECT s, p FROM t",
            &["`id` is not a partition column"],
        ),
        (
            "INSERT INTO t (id, id) VALUES (1, 2)",
            &["`id` is given twice"],
        ),
        (
            "INSERT OVERWRITE parquet.`warehouse` SELECT 1",
            &["cannot be changed atomically", "hint:"],
        ),
        ("INSERT INTO `../t` SELECT 1", &["not a valid name"]),
        ("CREATE TABLE t (a int)", &["already exists"]),
        (
            "CREATE TABLE u (a int, A int)",
            &["`a` and `A` name the same column"],
        ),
        (
            "CREATE TABLE u (a int) PARTITIONED BY (b)",
            &["`b` is not a column"],
        ),
        (
            "CREATE TABLE u AS SELECT INTERVAL 1 DAY AS nothing",
            &["`nothing`", "hint: cast it"],
        ),
        (
            "CREATE TABLE u (a int) TBLPROPERTIES ('delta.enableRowTracking'='true')",
            &["not supported"],
        ),
        (
            "SELECT reflect('a', 'b')",
            &["there is no function reflect()"],
        ),
        (
            "SELECT * FROM t TABLESAMPLE (1 PERCENT)",
            &["TABLESAMPLE", "not supported"],
        ),
        (
            "SELECT 1 IN (SELECT id, p FROM t) FROM t",
            &["the subquery gives 2 columns"],
        ),
        (
            "SELECT id, count(*) FROM t",
            &["`id` is neither a key of GROUP BY nor inside an aggregate"],
        ),
        (
            "SELECT * FROM t DISTRIBUTE BY id UNION SELECT * FROM t",
            &["after the last query"],
        ),
        (
            "SELECT * FROM parquet.`gopher://host/a`",
            &["gopher:// locations are not supported"],
        ),
        (
            "CREATE TABLE typo.u (a int)",
            &["the database typo does not exist"],
        ),
        (&chained, &["more than 1000 operators"]),
        (&nested, &["nested too deeply"]),
    ];
    assert_refused(&with_table(), 2, cases);
}

#[test]
fn types_that_do_not_match() {
    let cases: &[(&str, &[&str])] = &[
        (
            "INSERT OVERWRITE t SELECT array(1), s, p FROM t",
            &["type mismatch", "`id` is INT", "gives ARRAY<INT>"],
        ),
        (
            "INSERT OVERWRITE t SELECT id, named_struct('a', true), p FROM t",
            &["`s.a` is INT", "gives BOOLEAN"],
        ),
        (
            "INSERT OVERWRITE t SELECT id, named_struct('a', 1, 'b', 2), p FROM t",
            &["`s` has no field `b`"],
        ),
        (
            "INSERT OVERWRITE t SELECT * FROM t UNION SELECT s, id, p FROM t",
            &["a union cannot hold both INT and STRUCT<a: INT>"],
        ),
    ];
    assert_refused(&with_table(), 2, cases);
}

#[test]
fn values_that_do_not_fit() {
    let cases: &[(&str, &[&str])] = &[
        (
            "INSERT OVERWRITE t SELECT p, s, p FROM t",
            &["column `id` (INT)", "'x'"],
        ),
        (
            "INSERT OVERWRITE t SELECT id * 3000000000, s, p FROM t",
            &["column `id` (INT)", "3000000000"],
        ),
        (
            "INSERT OVERWRITE t SELECT s.a, s, p FROM t",
            &["`id` is NOT NULL"],
        ),
        (
            "INSERT OVERWRITE t SELECT id + 2147483646, s, p FROM t",
            &["verflow"],
        ),
        (
            "CREATE TABLE u AS SELECT sum(9223372036854775807) AS n FROM t",
            &["sum() overflows", "BIGINT"],
        ),
        (
            "CREATE TABLE u AS SELECT cast(p AS int) AS n FROM t",
            &[
                "in `cast(p AS int)`",
                "'x'",
                "in the file",
                "hint: TRY_CAST",
            ],
        ),
        (
            "INSERT INTO t SELECT id, s, repeat(p, 300) FROM t",
            &["File name too long"],
        ),
    ];
    assert_refused(&with_table(), 1, cases);
}

#[test]
fn files_that_are_missing_truncated_or_damaged() {
    let sandbox = with_table();
    let rows = (0..500)
        .map(|id| json!({"id": id, "s": {"a": id}, "p": "x"}))
        .collect::<Vec<_>>();
    let files = json!({"cut/a.parquet": rows, "cut/b.parquet": rows, "garbled/a.parquet": rows});
    sandbox.python("write_files", &[&files.to_string()]);
    let mut bytes = fs::read(sandbox.path("cut/b.parquet")).unwrap();
    fs::write(sandbox.path("cut/b.parquet"), &bytes[..bytes.len() / 2]).unwrap();
    bytes[4..400].fill(0xff);
    fs::write(sandbox.path("garbled/a.parquet"), bytes).unwrap();

    sandbox
        .sql("CREATE TABLE gone AS SELECT * FROM t WHERE id = 1; CREATE TABLE short AS SELECT * FROM t WHERE id = 1");
    let only_file = |table| {
        format!(
            "warehouse/{table}/{}",
            sandbox.log_entry(table, 0)[3]["add"]["path"]
                .as_str()
                .unwrap()
        )
    };
    let (gone, short) = (only_file("gone"), only_file("short"));
    fs::remove_file(sandbox.path(&gone)).unwrap();
    fs::write(sandbox.path(&short), "PAR1").unwrap();

    let cases: &[(&str, &[&str])] = &[
        (
            "INSERT OVERWRITE t SELECT * FROM parquet.`absent`",
            &["absent", "No such file"],
        ),
        (
            "INSERT OVERWRITE t SELECT * FROM parquet.`cut`",
            &["cut/b.parquet is truncated"],
        ),
        (
            "INSERT OVERWRITE t SELECT id, s, p FROM parquet.`garbled`",
            &["garbled/a.parquet is truncated, damaged"],
        ),
        (
            "INSERT OVERWRITE t SELECT * FROM gone",
            &[&gone, "No such file"],
        ),
        (
            "INSERT OVERWRITE t SELECT * FROM short",
            &[&short, "is truncated"],
        ),
    ];
    assert_refused(&sandbox, 1, cases);
}

const OVERWRITE: &str = "INSERT OVERWRITE t SELECT id, NULL, cast(id % 8 AS string) FROM range(400000); CREATE TABLE later (a int)";

#[test]
fn ctrl_c_cancels_the_job_and_removes_its_files() {
    for signal in ["INT", "TERM"] {
        let mut sandbox = with_table();
        let before = sandbox.contents("warehouse");
        sandbox.hold_writers(1);
        let client = sandbox.start_sql(&["--slots", "1"], OVERWRITE);
        // One writer has put its files in place, and the next has staged one.
        eventually("a file is in place", || {
            has_new_partition(&sandbox).then_some(())
        });
        sandbox.wait_for_staged_file("t");
        client.signal(signal);
        client
            .wait()
            .failed(130, &["the job was cancelled", "t was not changed"]);
        assert_eq!(sandbox.last_report()["state"], "cancelled");
        assert_eq!(sandbox.contents("warehouse"), before);
        assert!(sandbox.contents("scratch").is_empty());
    }
}

fn has_new_partition(sandbox: &Sandbox) -> bool {
    (0..8).any(|p| {
        sandbox
            .path(&format!("warehouse/t/p={p}"))
            .read_dir()
            .is_ok_and(|mut files| files.next().is_some())
    })
}

#[test]
fn on_a_cluster_ctrl_c_cancels_but_a_vanished_client_does_not() {
    let mut sandbox = with_table();
    let before = sandbox.contents("warehouse");
    sandbox.hold_writers(1);
    let cluster = Cluster::start(&sandbox, 1);
    let client = cluster.start_sql(&[], OVERWRITE);
    cluster.wait_for_last_stage(1, 1);
    client.signal("INT");
    client
        .wait()
        .failed(130, &["the job was cancelled", "t was not changed"]);
    assert_eq!(sandbox.contents("warehouse"), before);

    let client = cluster.start_sql(&[], OVERWRITE);
    cluster.wait_for_last_stage(1, 1);
    drop(client);
    sandbox.release_writers();
    eventually("the job commits", || {
        sandbox
            .path("warehouse/t/_delta_log/00000000000000000002.json")
            .exists()
            .then_some(())
    });
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM t"),
        [json!({"n": 400002})]
    );
}

#[test]
fn a_source_that_changes_under_a_job_fails_it() {
    let sandbox = with_table();
    let write = |id: u32| {
        sandbox.python(
            "write_files",
            &[&json!({"in/a.parquet": [{"id": id}]}).to_string()],
        )
    };
    write(1);
    let mut cluster = Cluster::start(&sandbox, 0);
    let mut client = cluster.start_sql(&[], "INSERT INTO t (id) SELECT id FROM parquet.`in`");
    client.wait_for_line("waiting for a worker");
    write(2);
    cluster.add_worker();
    client.wait().failed(
        1,
        &[
            "in/a.parquet changed while the job was reading it",
            "t was not changed",
        ],
    );
}
