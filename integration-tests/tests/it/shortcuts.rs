//! Writes that skip a shuffle, or copy row groups without decoding them.

use std::fs;

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::harness::{Cluster, Minio, Sandbox};
use crate::restate::SEED;

/// Three files of one row group each, large enough to be copied.
const THREE_FILES: &str = "
    CREATE TABLE t TBLPROPERTIES ('primaryKey'='id') AS
    SELECT id, named_struct('x', IF(id = 5, double('NaN'), id)) AS s, array(id) AS a FROM range(40000);
    SET redeal.write.mode = insert;
    INSERT INTO t SELECT id, named_struct('x', double(id)), array() FROM range(40000, 80000);
    INSERT INTO t SELECT id, NULL, NULL FROM range(80000, 120000)";

fn sum_of(sandbox: &Sandbox, table: &str) -> Value {
    let query = format!("SELECT count(*) AS n, sum(hash(*)) AS digest FROM {table}");
    sandbox.sql(&query).remove(0)
}

/// Returns the rows that a statement would copy with their row groups.
fn rows_copied(sandbox: &Sandbox, statement: &str) -> u64 {
    let lines = sandbox.sql(&format!("EXPLAIN ANALYZE {statement}"));
    let rows_of = |line: &Value| {
        let figures = line["plan"]
            .as_str()?
            .strip_suffix("copy the untouched row groups")?;
        figures.split_whitespace().nth(2)?.parse().ok()
    };
    lines.iter().find_map(rows_of).unwrap()
}

fn stages_of_last_job(sandbox: &Sandbox) -> usize {
    sandbox.last_report()["stages"].as_array().unwrap().len()
}

#[test]
fn a_compaction_a_delete_and_an_upsert_keep_the_bytes_of_untouched_row_groups() {
    let sandbox = Sandbox::new();
    sandbox.sql(THREE_FILES);
    let before = sandbox.python("row_groups.digests", &["t"]);
    let rows = sum_of(&sandbox, "t");
    assert_eq!(rows_copied(&sandbox, "OPTIMIZE t"), 120_000);
    sandbox.sql("OPTIMIZE t");
    assert_eq!(stages_of_last_job(&sandbox), 1);
    assert_eq!(sandbox.python("row_groups.digests", &["t"]), before);
    assert_eq!(sum_of(&sandbox, "t"), rows);

    for statement in [
        "DELETE FROM t WHERE id = 50000",
        "INSERT INTO t VALUES (50001, NULL, array(7)), (50000, NULL, NULL)",
    ] {
        assert_eq!(rows_copied(&sandbox, statement), 80_000, "{statement}");
        sandbox.sql(statement);
        assert_eq!(sandbox.last_report()["files_written"], 1, "{statement}");
        let after = sandbox.python("row_groups.digests", &["t"]);
        assert_eq!(
            (&after["0"], &after["80000"]),
            (&before["0"], &before["80000"])
        );
    }
    assert_eq!(sandbox.sql("VERIFY REPLAY t")[0]["result"], "ok");
    assert_eq!(
        sandbox.python("count_where", &["t", "id >= 50000"]),
        json!([70_000, 70_000])
    );
    // The bounds of a copied row group do not show its NaN.
    let above_all = sandbox.sql("SELECT id FROM t WHERE s.x > 1e9");
    assert_eq!(above_all, [json!({"id": 5})]);
    let log = json!(sandbox.log_entry("t", 3)).to_string();
    assert!(log.contains(r#"\"maxValues\":{\"id\":119999}"#), "{log}");
}

#[test]
fn a_row_group_that_the_table_would_now_store_otherwise_is_encoded_again() {
    let original = Sandbox::new();
    original.sql(THREE_FILES);
    for change in [
        "ALTER TABLE t ADD COLUMNS (more int)",
        "ALTER TABLE t ADD COLUMNS (s.y int)",
        "ALTER TABLE t SET TBLPROPERTIES ('delta.parquet.compression.codec'='zstd')",
    ] {
        let sandbox = Sandbox::like(&original);
        sandbox.sql(change);
        assert_eq!(rows_copied(&sandbox, "OPTIMIZE t"), 0, "{change}");
    }
}

#[test]
fn a_row_group_with_a_deletion_vector_is_not_copied_in_a_bucket_either() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    sandbox.sql(THREE_FILES);
    sandbox.sql(
        "OPTIMIZE t; ALTER TABLE t SET TBLPROPERTIES ('type'='mor'); DELETE FROM t WHERE id = 50000",
    );
    let rows = sum_of(&sandbox, "t");
    assert_eq!(rows_copied(&sandbox, "REORG TABLE t APPLY (PURGE)"), 80_000);
    sandbox.sql("REORG TABLE t APPLY (PURGE)");
    assert_eq!(sum_of(&sandbox, "t"), rows);
    assert_eq!(rows["n"], 119_999);
}

#[test]
fn damage_in_a_copied_row_group_fails_the_job() {
    let sandbox = Sandbox::new();
    sandbox.sql(THREE_FILES);
    let entry = sandbox.log_entry("t", 1);
    let name = entry
        .iter()
        .find_map(|own| own["add"]["path"].as_str())
        .unwrap();
    let path = sandbox.path("warehouse/t").join(name);
    let mut bytes = fs::read(&path).unwrap();
    bytes[1000] ^= 1;
    fs::write(&path, bytes).unwrap();
    let before = sandbox.contents("warehouse");
    sandbox
        .try_sql("OPTIMIZE t")
        .failed(1, &[name, "is damaged"]);
    assert_eq!(sandbox.contents("warehouse"), before);
}

#[test]
fn a_change_leaves_one_file_in_each_partition_and_shuffles_only_its_new_rows() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t PARTITIONED BY (p, at) AS SELECT id, 0 AS v, nullif(string(id % 40), '7') AS p,
                TIMESTAMP '2026-03-01 05:00:00' AS at FROM range(4000);
         UPDATE t SET v = 1, p = IF(id = 0, 'moved', p) WHERE id < 30",
    );
    let report = sandbox.last_report();
    assert_eq!(
        (&report["files_written"], &report["rows_written"]),
        (&json!(31), &json!(3000))
    );
    let stages = report["stages"].as_array().unwrap();
    assert_eq!(stages[stages.len() - 2]["rows_out"], 30);
    let counts = sandbox.sql("SELECT count(DISTINCT id) AS ids, count(*) AS n, sum(v) AS v FROM t");
    assert_eq!(counts, [json!({"ids": 4000, "n": 4000, "v": 30})]);
}

#[test]
fn a_copy_that_keeps_each_file_in_one_partition_has_no_shuffle() {
    let sandbox = Sandbox::new();
    let rows = "SELECT id, id % 3 AS p, nullif(string(id % 2), '1') AS q FROM range(600)";
    sandbox.sql(&format!(
        "CREATE TABLE s PARTITIONED BY (p, q) AS {rows}; INSERT INTO s {rows}"
    ));
    let cases = [
        ("", "SELECT * FROM s", 1, 1),
        ("PARTITIONED BY (p, q)", "SELECT * FROM s", 1, 6),
        (
            "PARTITIONED BY (q)",
            "SELECT id, id + 1 AS next, p, q FROM s WHERE p > 0",
            1,
            2,
        ),
        // These must measure their rows, or bring them together.
        ("", "SELECT * FROM s WHERE id > 5", 2, 1),
        ("PARTITIONED BY (r)", "SELECT *, id % 5 AS r FROM s", 2, 5),
        ("", "SELECT DISTINCT * FROM s", 2, 1),
    ];
    for (number, (partitioning, query, stages, files)) in cases.into_iter().enumerate() {
        sandbox.sql(&format!("CREATE TABLE t{number} {partitioning} AS {query}"));
        let written = sandbox.last_report()["files_written"].clone();
        assert_eq!(
            (stages_of_last_job(&sandbox), written),
            (stages, json!(files)),
            "{query}"
        );
        let expected = sum_of(&sandbox, &format!("({query})"));
        assert_eq!(sum_of(&sandbox, &format!("t{number}")), expected, "{query}");
    }
}

#[test]
fn an_ordered_write_gives_sorted_files_that_do_not_overlap_in_one_shuffle() {
    let sandbox = Sandbox::new();
    // A third of the keys are equal, and some are NULL.
    let keys = "CASE WHEN id % 3 = 0 THEN 7 WHEN id % 100 > 0 THEN hash(id) END";
    sandbox.sql(&format!(
        "SET redeal.task.inputSize = 64KB;
         CREATE TABLE t TBLPROPERTIES ('delta.targetFileSize'='200KB')
         AS SELECT id, {keys} AS k, md5(string(id)) AS text FROM range(40000) ORDER BY k DESC, id"
    ));
    let report = sandbox.last_report();
    let stages = report["stages"].as_array().unwrap();
    let of_all_rows = stages.iter().filter(|stage| stage["rows_out"] == 40_000);
    assert_eq!(of_all_rows.count(), 2, "{report}");

    let place = |(k, id): (&Value, &Value)| (std::cmp::Reverse(k.as_i64()), id.as_i64());
    let in_file = |file: &Value| {
        let ids = file["id"].as_array().unwrap();
        Vec::from_iter(file["k"].as_array().unwrap().iter().zip(ids).map(place))
    };
    let files = sandbox.python("file_columns", &["t", "k", "id"]);
    let mut files: Vec<_> = files.as_array().unwrap().iter().map(in_file).collect();
    files.sort();
    assert!((5..20).contains(&files.len()), "{} files", files.len());
    assert!(files.concat().is_sorted());
    assert_eq!(files.concat().len(), 40_000);
}

#[test]
fn each_shortcut_gives_the_same_bytes_after_its_writer_is_killed() {
    let mut sandbox = Sandbox::new();
    sandbox.sql(THREE_FILES);
    let quiet = Sandbox::like(&sandbox);
    sandbox.allow_gates();
    let mut cluster = Cluster::start(&sandbox, 1);
    for statement in [
        "CREATE TABLE plain AS SELECT * FROM t",
        "SET redeal.task.inputSize = 64KB; CREATE TABLE sorted AS SELECT id FROM t ORDER BY hash(id)",
        "OPTIMIZE t",
        "UPDATE t SET a = array(0) WHERE id = 3",
    ] {
        quiet.start_sql(&SEED, statement).wait().succeeded();
        sandbox.hold(Phase::Write, 0);
        let client = cluster.start_sql(&SEED, statement);
        sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
        cluster.workers.clear();
        sandbox.release(Phase::Write);
        cluster.add_worker();
        client.wait().succeeded();
        let report = sandbox.last_report();
        assert_ne!(report["retries"], json!([]), "{statement}");
        assert_eq!(
            report["output_digest"],
            quiet.last_report()["output_digest"],
            "{statement}"
        );
    }
}
