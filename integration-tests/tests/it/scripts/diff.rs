//! `DIFF`, and the `RESTORE` of the partitions that it has found to be wrong.

use std::collections::BTreeMap;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use redeal_common::Phase;

use super::{EXIT_CONFLICT, EXIT_FAILED, assert_refused, lines, with_table};
use crate::harness::Sandbox;

#[test]
fn a_diff_names_the_rows_that_were_lost_and_doubled_and_reads_only_their_partitions() {
    let sandbox = with_table();
    sandbox.sql("INSERT INTO t VALUES (0, 0), (0, 0), (6, 0); DELETE FROM t WHERE id = 4");
    let diff = "DIFF TABLE t VERSION AS OF 0 WITH t";
    assert_eq!(lines(&sandbox, diff), ["0,0,1,3", "6,0,0,1", "4,1,1,0"]);
    assert_eq!(
        lines(&sandbox, &format!("{diff} SUMMARY")),
        ["0,0,1,2", "1,1,0,0"]
    );
    assert_eq!(
        lines(&sandbox, &format!("{diff} WHERE id > 5")),
        ["6,0,0,1"]
    );

    sandbox.sql(diff);
    assert_eq!(sandbox.last_report()["files_read"], 4);
    assert!(sandbox.sql("DIFF TABLE t WITH t").is_empty());
    assert_eq!(sandbox.last_report()["files_read"], 0);
}

#[test]
fn a_diff_of_any_two_versions_is_the_difference_of_what_delta_rs_reads() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut below = |end: u64| random.next_u64() % end;
    for kind in ["cow", "mor"] {
        let sandbox = Sandbox::new();
        let mut script = format!(
            "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('type' = '{kind}') AS SELECT id % 7 AS id, id % 3 AS p FROM range(30)"
        );
        for step in 1..=8 {
            let id = below(7);
            let p = below(3);
            script += &match step % 4 {
                0 => format!("; DELETE FROM t WHERE id = {id} AND p <= {p}"),
                1 => format!("; INSERT INTO t VALUES ({id}, {p}), (NULL, {p})"),
                2 => format!("; UPDATE t SET id = id + 1 WHERE id = {id}"),
                _ => format!("; INSERT INTO t SELECT * FROM t WHERE p = {p}"),
            };
        }
        sandbox.sql(&script);
        let numbers = ["t", "0", "1", "2", "3", "4", "5", "6", "7", "8"];
        let versions = sandbox.python("versions.rows_of", &numbers);
        for _ in 0..6 {
            let pair = [below(9), below(9)];
            let mut counts = BTreeMap::<String, [u32; 2]>::new();
            for (side, version) in pair.into_iter().enumerate() {
                for row in versions[version as usize].as_array().unwrap() {
                    let text = format!("{},{}", row[0], row[1]).replace("null", "");
                    counts.entry(text).or_default()[side] += 1;
                }
            }
            counts.retain(|_, [left, right]| left != right);
            let line = |(row, [left, right]): (String, [u32; 2])| format!("{row},{left},{right}");
            let mut expected: Vec<_> = counts.into_iter().map(line).collect();
            expected.sort();
            let [left, right] = pair;
            let diff = format!("DIFF TABLE t VERSION AS OF {left} WITH t VERSION AS OF {right}");
            let mut found = lines(&sandbox, &diff);
            found.sort();
            assert_eq!(found, expected, "{kind}: {diff}");
        }
    }
}

#[test]
fn two_tables_are_compared_by_the_names_of_their_columns() {
    let sandbox = with_table();
    sandbox.sql(
        "CREATE TABLE u AS SELECT p, CAST(id AS int) AS id, if(id = 1, map('k', 1), NULL) AS m FROM t;
         CREATE TABLE texts AS SELECT string(id) AS id, p FROM t",
    );
    assert_eq!(lines(&sandbox, "DIFF TABLE t WITH u SUMMARY"), ["1,1,1,0"]);
    let of_view = "CREATE TEMP VIEW v AS SELECT id, p FROM u; DIFF TABLE v WITH v SUMMARY";
    assert_eq!(lines(&sandbox, of_view), ["0,0,0"]);
    assert_refused(
        &sandbox,
        &[("DIFF TABLE t WITH texts", "`id` is BIGINT in t and STRING")],
    );
}

#[test]
fn a_restore_of_partitions_leaves_the_others_and_the_definition() {
    let sandbox = with_table();
    sandbox.sql(
        "ALTER TABLE t DROP PARTITION (p = 0); ALTER TABLE t ADD COLUMNS (note string);
         UPDATE t SET note = 'new'; INSERT INTO t VALUES (9, 'new', 3);
         RESTORE TABLE t TO VERSION AS OF 0 WHERE p <> 1",
    );
    let rows = lines(&sandbox, "SELECT * FROM t ORDER BY id");
    assert_eq!(rows, ["0,,0", "1,new,1", "2,,2", "3,,0", "4,new,1", "5,,2"]);

    assert_refused(
        &sandbox,
        &[(
            "RESTORE t TO VERSION AS OF 0 WHERE id = 1",
            "not a partition column",
        )],
    );
    sandbox.sql("CREATE OR REPLACE TABLE t PARTITIONED BY (p) AS SELECT 'a' AS id, 1L AS p");
    let unfit = sandbox.try_sql("RESTORE t TO VERSION AS OF 0 WHERE p = 0");
    unfit.failed(EXIT_FAILED, &["`id` has been dropped or changed"]);
}

#[test]
fn a_restore_of_partitions_conflicts_only_with_a_change_to_those() {
    for (partition, status) in [(1, 0), (0, EXIT_CONFLICT)] {
        let mut sandbox = with_table();
        sandbox.sql("DELETE FROM t WHERE p = 0");
        sandbox.allow_gates();
        sandbox.hold(Phase::Commit, 0);
        let mut held = sandbox.start_sql(&[], "RESTORE t TO VERSION AS OF 0 WHERE p = 0");
        sandbox.wait_until_held(Phase::Commit, &mut held);
        let insert = format!("INSERT INTO t VALUES (9, {partition})");
        sandbox
            .start_ungated(&["sql", "-e", &insert])
            .wait()
            .succeeded();
        sandbox.release(Phase::Commit);
        assert_eq!(held.wait().status, Some(status), "p = {partition}");
    }
}
