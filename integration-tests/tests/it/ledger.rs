//! Faults that only the ledger can catch. Each fails its job and leaves the table as it was, and
//! each would commit wrong rows without the ledger.

use redeal_common::Fault;
use serde_json::json;

use crate::harness::Sandbox;

/// The table `t` holds the ids from 10 to 99, in a `mor` table beside ten deleted rows.
fn with_rows(kind: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t TBLPROPERTIES ('type'='{kind}') AS SELECT id FROM range(100);
         DELETE FROM t WHERE id < 10"
    ));
    sandbox
}

/// Asserts that the statement fails with this message under the fault, and changes nothing.
fn assert_caught(sandbox: &mut Sandbox, fault: Fault, sql: &str, message: &str) {
    let before = sandbox.contents("warehouse");
    sandbox.plant(fault, "1");
    sandbox
        .try_sql(sql)
        .failed(1, &["the row ledger does not balance", message]);
    sandbox.environment.pop();
    assert_eq!(sandbox.contents("warehouse"), before, "{sql}");
}

/// Asserts that under the fault, and without the ledger, the statement leaves this many rows.
fn assert_harmful(sandbox: &mut Sandbox, fault: Fault, sql: &str, rows: u64) {
    sandbox.plant(fault, "1");
    sandbox.plant(Fault::NoLedgerCheck, "1");
    sandbox.sql(sql);
    sandbox.environment.truncate(sandbox.environment.len() - 2);
    let found = sandbox.sql("SELECT count(*) AS n FROM t");
    assert_eq!(found, [json!({"n": rows})], "{sql}");
}

#[test]
fn a_rewrite_that_loses_the_other_rows_of_a_file() {
    let mut sandbox = with_rows("cow");
    let sql = "UPDATE t SET id = -id WHERE id < 15";
    let message = "the files that the job removes: \
                   95 rows in them or new, but 10 removed, kept in place or written";
    assert_caught(&mut sandbox, Fault::SurvivorsLost, sql, message);
    assert_harmful(&mut sandbox, Fault::SurvivorsLost, sql, 5);
}

#[test]
fn a_change_or_a_compaction_that_brings_deleted_rows_back() {
    let mut sandbox = with_rows("mor");
    let fault = Fault::DeletesIgnored;
    let message = "90 rows in them or new, but 100 removed, kept in place or written";
    assert_caught(&mut sandbox, fault, "OPTIMIZE t", message);
    let sql = "UPDATE t SET id = -id WHERE id < 15";
    let message = "105 rows in them or new, but 115 removed, kept in place or written";
    assert_caught(&mut sandbox, fault, sql, message);
    assert_harmful(&mut sandbox, fault, sql, 100);
}

#[test]
fn buckets_that_no_task_reads_in_a_shuffle_before_the_last() {
    let mut sandbox = with_rows("cow");
    let query = "SELECT max(id) OVER (PARTITION BY id) FROM (SELECT id FROM t UNION ALL SELECT 1)";
    let sql = format!("INSERT INTO t {query}");
    let message = "the shuffle from stage 0 to stage 1: 0 rows received, but 91 sent";
    assert_caught(&mut sandbox, Fault::BucketsLost, query, message);
    assert_caught(&mut sandbox, Fault::BucketsLost, &sql, message);
    assert_harmful(&mut sandbox, Fault::BucketsLost, &sql, 90);
}

#[test]
fn a_file_or_a_part_of_one_that_is_in_no_split() {
    let mut sandbox = with_rows("cow");
    // A megabyte of text is cut into several splits.
    let lines = (0..10_000).map(|id| format!("{id},{}\n", "x".repeat(100)));
    let text: String = ["id,filler\n".to_owned()]
        .into_iter()
        .chain(lines)
        .collect();
    std::fs::write(sandbox.path("large.csv"), &text).unwrap();
    let message = format!(" to {} are in no split", text.len());
    let sql = "INSERT INTO t SELECT id FROM csv.`large.csv`";
    assert_caught(&mut sandbox, Fault::SplitLost, sql, &message);

    let sql = "INSERT OVERWRITE t SELECT * FROM t";
    assert_caught(
        &mut sandbox,
        Fault::SplitLost,
        sql,
        ".parquet: the bytes from 0 to ",
    );
    assert_harmful(&mut sandbox, Fault::SplitLost, sql, 0);
}

#[test]
fn a_task_that_reads_other_row_groups_than_the_planner_counted() {
    let mut sandbox = with_rows("cow");
    sandbox.sql("COPY (SELECT * FROM t) TO 'out'");
    // The filter makes the planner open the file, to look at its row groups.
    let sql = "INSERT INTO t SELECT * FROM parquet.`out` WHERE id > 0";
    let message = "0 rows read, but 90 in its splits";
    assert_caught(&mut sandbox, Fault::RowGroupLost, sql, message);
    assert_harmful(&mut sandbox, Fault::RowGroupLost, sql, 90);
}
