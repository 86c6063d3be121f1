//! Upserts, `DELETE`, `UPDATE`, `MERGE` and `DEDUPLICATE`, on both types of table.

use redeal_common::Phase;
use serde_json::json;

use crate::harness::{Cluster, Sandbox};
use crate::restate::SEED;

pub const TYPES: [&str; 2] = ["cow", "mor"];

/// The table `t` as text, with `-` for NULL.
pub fn shown(sandbox: &Sandbox) -> String {
    let csv = sandbox
        .start(&["sql", "--format", "csv", "-e", "SELECT * FROM t"])
        .wait()
        .succeeded()
        .stdout;
    let row = |line: &str| {
        line.split(',')
            .map(|cell| if cell.is_empty() { "-" } else { cell })
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut rows: Vec<_> = csv.lines().skip(1).map(row).collect();
    rows.sort();
    rows.join(" ")
}

fn keyed(kind: &str, scope: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t (k int, ts int, v string) PARTITIONED BY (d string)
         TBLPROPERTIES ('primaryKey'='k', 'preCombineField'='ts', 'redeal.keyScope'='{scope}', 'type'='{kind}')"
    ));
    sandbox
}

#[test]
fn each_write_mode_treats_a_taken_key_in_its_way() {
    let modes = [
        ("upsert", "1,2,v4,a 2,2,y,a"),
        ("insert", "1,1,v1,a 1,2,v4,a 2,1,x,a 2,2,y,a"),
        ("insert_combined", "1,1,v1,a 1,2,v4,a 2,2,y,a"),
        ("insert_if_absent", "1,1,v1,a 2,2,y,a"),
    ];
    for (kind, (mode, expected)) in TYPES
        .into_iter()
        .flat_map(|kind| modes.map(|mode| (kind, mode)))
    {
        let sandbox = keyed(kind, "partition");
        sandbox.sql(&format!(
            "INSERT INTO t VALUES (1, 1, 'v1', 'a'); SET redeal.write.mode = {mode};
             INSERT INTO t PARTITION (d = 'a') VALUES (1, 2, 'v4'), (2, 2, 'y'), (2, 1, 'x')"
        ));
        assert_eq!(shown(&sandbox), expected, "{kind} {mode}");
    }
}

#[test]
fn the_newest_row_wins_and_a_tie_follows_the_content() {
    for kind in TYPES {
        let winners = [
            "(1, 5, 'a'), (1, 5, 'b'), (1, NULL, 'c')",
            "(1, NULL, 'c'), (1, 5, 'b'), (1, 5, 'a')",
        ]
        .map(|rows| {
            let sandbox = keyed(kind, "partition");
            sandbox.sql(&format!("INSERT INTO t PARTITION (d = '') VALUES {rows}"));
            shown(&sandbox)
        });
        assert!(
            winners[0] == winners[1] && ["1,5,a,-", "1,5,b,-"].contains(&&*winners[0]),
            "{winners:?}"
        );

        let sandbox = keyed(kind, "table");
        let upsert = |rows: &str| {
            sandbox
                .sql(&format!("INSERT INTO t VALUES {rows}"))
                .is_empty()
                .then(|| shown(&sandbox))
                .unwrap()
        };
        upsert("(1, 9, 'x', 'a')");
        assert_eq!(
            upsert("(1, 3, 'late', 'b'), (1, NULL, 'never', 'b')"),
            "1,9,x,a"
        );
        assert_eq!(upsert("(1, 10, 'y', 'b')"), "1,10,y,b");
        assert_eq!(upsert("(1, 10, 'tie', NULL)"), "1,10,tie,-");
        sandbox
            .try_sql("INSERT INTO t VALUES (NULL, 1, 'x', 'a')")
            .failed(1, &["`k`", "NULL"]);
        sandbox
            .try_sql("UPDATE t SET k = 2")
            .failed(2, &["part of the table's key"]);
        sandbox
            .try_sql("INSERT OVERWRITE t VALUES (1, 1, 'x', 'a')")
            .failed(2, &["across partitions"]);
    }
    let sandbox = keyed("cow", "partition");
    sandbox.sql("INSERT OVERWRITE t VALUES (1, 1, 'x', 'a'), (1, 2, 'y', 'a'), (1, 0, 'z', 'b')");
    assert_eq!(shown(&sandbox), "1,0,z,b 1,2,y,a");
    sandbox
        .try_sql("ALTER TABLE t SET TBLPROPERTIES ('primaryKey'='k,nope')")
        .failed(2, &["`nope`"]);
}

#[test]
fn racing_upserts_never_leave_two_rows_for_a_key() {
    for (scope, other, status) in [
        ("partition", "a", 3),
        ("partition", "b", 0),
        ("table", "b", 3),
    ] {
        let mut sandbox = keyed("mor", scope);
        sandbox.hold_writers(0);
        let held = sandbox.start_sql(&[], "INSERT INTO t VALUES (1, 1, 'held', 'a')");
        sandbox.wait_for_staged_file("t");
        sandbox
            .start_ungated(&[
                "sql",
                "-e",
                &format!("INSERT INTO t VALUES (1, 2, 'x', '{other}')"),
            ])
            .wait()
            .succeeded();
        sandbox.release_writers();
        held.wait().failed(status, &[]);
        assert_eq!(
            shown(&sandbox),
            format!(
                "{}1,2,x,{other}",
                if status == 0 { "1,1,held,a " } else { "" }
            )
        );
    }
}

fn with_rows(kind: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t (id int, v string) PARTITIONED BY (d string) TBLPROPERTIES ('type'='{kind}');
         INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'x'), (3, NULL, 'y'); INSERT INTO t VALUES (4, 'd', 'x'), (5, 'e', 'x')"
    ));
    sandbox
}

#[test]
fn delete_and_update_touch_only_the_files_that_hold_their_rows() {
    for kind in TYPES {
        let sandbox = with_rows(kind);
        sandbox.sql("DELETE FROM t WHERE id IN (SELECT id FROM t WHERE v = 'none'); DELETE FROM t WHERE id NOT IN (SELECT nullif(id, 1) FROM t)");
        assert_eq!(sandbox.last_report()["rows_removed"], 0);
        sandbox.sql(
            "DELETE FROM t AS old WHERE upper(old.v) <> 'B' AND EXISTS (SELECT 1 FROM range(3) r WHERE r.id = old.id)",
        );
        let entry = sandbox.log_entry("t", 5);
        let count = |action: &str| {
            entry
                .iter()
                .filter(|line| line.get(action).is_some())
                .count()
        };
        assert_eq!((count("remove"), count("add")), (1, 1));
        assert_eq!(
            entry[2]["add"]["deletionVector"]["cardinality"],
            if kind == "mor" { json!(1) } else { json!(null) }
        );

        sandbox.sql("UPDATE t SET v = concat(v, (SELECT max(id) FROM t)), t.d = 'z', id = id * 10 WHERE id % 2 = 0");
        assert_eq!(shown(&sandbox), "20,b5,z 3,-,y 40,d5,z 5,e,x");
        let by_others = json!([[
            [20, "b5", "z"],
            [3, null, "y"],
            [40, "d5", "z"],
            [5, "e", "x"]
        ]]);
        assert_eq!(sandbox.python("versions.rows_of", &["t", "6"]), by_others);

        let before = sandbox.contents("warehouse");
        sandbox
            .try_sql("UPDATE t SET id = v")
            .failed(1, &["`id`", "t was not changed"]);
        sandbox
            .try_sql("UPDATE t SET nope = 1")
            .failed(2, &["`nope`"]);
        sandbox
            .try_sql("UPDATE t SET id = 1, id = 2")
            .failed(2, &["given twice"]);
        assert_eq!(sandbox.contents("warehouse"), before);
        sandbox.sql("DELETE FROM t");
        assert_eq!(shown(&sandbox), "");
    }
    let nested = Sandbox::new()
        .sql("CREATE TABLE t AS SELECT named_struct('a', 1, 'B', 2) AS s; UPDATE t SET s.b = s.a + 5; SELECT * FROM t");
    assert_eq!(nested, [json!({"s": {"a": 1, "B": 6}})]);
}

#[test]
fn merge_applies_the_first_clause_that_fits_each_row() {
    for kind in TYPES {
        let sandbox = with_rows(kind);
        sandbox.sql(
            "MERGE INTO t USING (VALUES (1, 'gone', 'x'), (2, 'B', 'y'), (3, 'C', 'q'), (6, 'f', 'x'), (7, 'g', 'x'), (8, '', 'x')) s (id, v, d)
             ON t.id = s.id
             WHEN MATCHED AND s.v = 'gone' THEN DELETE
             WHEN MATCHED AND t.v IS NULL THEN UPDATE SET v = s.v
             WHEN MATCHED THEN UPDATE SET *
             WHEN NOT MATCHED AND id = 6 THEN INSERT *
             WHEN NOT MATCHED AND id < 8 THEN INSERT (id, d) VALUES (id * 10, d)
             WHEN NOT MATCHED BY SOURCE AND id = 4 THEN DELETE
             WHEN NOT MATCHED BY SOURCE THEN UPDATE SET v = upper(v)",
        );
        assert_eq!(shown(&sandbox), "2,B,y 3,C,y 5,E,x 6,f,x 70,-,x");

        let twice = |clause: &str| {
            sandbox.try_sql(&format!(
                "MERGE INTO t USING (VALUES (2, 'b'), (2, 'c')) s (id, v) ON t.id = s.id WHEN MATCHED {clause}"
            ))
        };
        twice("THEN UPDATE SET v = s.v").failed(
            1,
            &["id=2", "more than one source row", "t was not changed"],
        );
        twice("AND s.v = 'c' THEN UPDATE SET v = s.v").succeeded();
        assert!(shown(&sandbox).starts_with("2,c,y 3"));
        twice("THEN DELETE").succeeded();
        sandbox.sql(
            "SET redeal.schema.merge = true;
             MERGE INTO t USING (SELECT 3 AS id, 'n' AS v, 'y' AS d, 9 AS n) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET *",
        );
        assert_eq!(shown(&sandbox), "3,n,9,y 5,E,-,x 6,f,-,x 70,-,-,x");
    }
}

#[test]
fn deduplicate_goes_by_key_or_by_whole_row() {
    for kind in TYPES {
        let sandbox = with_rows(kind);
        sandbox.sql(
            "INSERT INTO t VALUES (1, 'a', 'x'), (1, 'a', 'x'), (3, NULL, 'y'), (2, 'z', 'x')",
        );
        assert_eq!(
            sandbox.sql("DEDUPLICATE TABLE t DRY RUN"),
            [
                json!({"d": "x", "duplicates": 2}),
                json!({"d": "y", "duplicates": 1})
            ]
        );
        sandbox.sql("DEDUPLICATE TABLE t WHERE d = 'x'");
        assert_eq!(shown(&sandbox), "1,a,x 2,b,x 2,z,x 3,-,y 3,-,y 4,d,x 5,e,x");
        sandbox.sql("ALTER TABLE t SET TBLPROPERTIES ('primaryKey'='id', 'preCombineField'='v'); DEDUPLICATE TABLE t");
        assert_eq!(shown(&sandbox), "1,a,x 2,z,x 3,-,y 4,d,x 5,e,x");
    }
}

#[test]
fn a_table_with_a_key_heeds_sort_by_and_says_that_it_does_not_heed_order_by() {
    let sandbox = Sandbox::new();
    let create = |clause: &str| {
        sandbox.try_sql(&format!(
            "CREATE OR REPLACE TABLE t TBLPROPERTIES ('primaryKey'='id')
             AS SELECT id FROM range(3) {clause} BY id DESC"
        ))
    };
    create("ORDER").failed(0, &["ORDER BY does not order the files"]);
    assert!(!create("SORT").succeeded().stderr.contains("does not order"));
    let stored = [2, 1, 0].map(|id| json!({"id": id}));
    assert_eq!(sandbox.sql("SELECT id FROM t"), stored);
}

#[test]
fn a_change_gives_the_same_bytes_when_every_task_runs_twice() {
    let rows = |step: u32, ts: u32| {
        format!(
            "SELECT id AS k, {ts} AS ts, md5(string(id + {ts})) AS v, id % 3 AS d FROM range(0, 120000, {step})"
        )
    };
    let statements = [
        format!(
            "INSERT INTO t {} DISTRIBUTE BY d, cast(rand() * 3 AS int) SORT BY v",
            rows(7, 1)
        ),
        format!(
            "MERGE INTO t USING ({}) s ON t.k = s.k WHEN MATCHED AND s.k % 2 = 0 THEN DELETE WHEN MATCHED THEN UPDATE SET v = uuid()",
            rows(5, 2)
        ),
    ];
    for kind in TYPES {
        let quiet = Sandbox::new();
        quiet.sql(&format!(
            "CREATE TABLE t PARTITIONED BY (d) TBLPROPERTIES ('primaryKey'='k', 'type'='{kind}') AS {}",
            rows(1, 0)
        ));
        let mut faulted = Sandbox::like(&quiet);
        faulted.allow_gates();
        let mut cluster = Cluster::start(&faulted, 1);
        for (statement, version) in statements.iter().zip(1..) {
            quiet.start_sql(&SEED, statement).wait().succeeded();
            faulted.hold(Phase::Write, 0);
            let client = cluster.start_sql(&SEED, statement);
            faulted.wait_for_staged_file("t");
            cluster.workers.clear();
            faulted.release_writers();
            cluster.add_worker();
            client.wait().succeeded();
            assert_eq!(
                faulted.added_files("t", version),
                quiet.added_files("t", version),
                "{kind}: {statement}"
            );
            assert_eq!(
                faulted.last_report()["rows_removed"],
                quiet.last_report()["rows_removed"]
            );
        }
        let totals = "SELECT count(*) AS n, sum(ts) AS upserted, sum(hash(k, v)) AS digest FROM t";
        assert_eq!(
            (faulted.sql(totals), &quiet.sql(totals)[0]["n"]),
            (quiet.sql(totals), &json!(108_000))
        );
    }
}

#[test]
fn deleting_one_row_of_a_mor_table_writes_under_ten_kilobytes() {
    let sandbox = Sandbox::new();
    let created = sandbox
        .try_sql("CREATE TABLE t TBLPROPERTIES ('type'='mor') AS SELECT id, md5(string(id)) AS v FROM range(100000)");
    created.failed(0, &["warning", "cannot open a mor table"]);
    let bytes = || {
        crate::harness::read_files(&sandbox.path("warehouse"))
            .values()
            .map(Vec::len)
            .sum::<usize>()
    };
    let before = bytes();
    sandbox.sql("DELETE FROM t WHERE id = 77777");
    assert!(bytes() - before < 10_000);
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM t WHERE id > 77000"),
        [json!({"n": 22998})]
    );
}
