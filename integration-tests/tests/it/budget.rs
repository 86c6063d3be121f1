//! Inputs that strain a task or the planner: values that swell, keys that many rows share, and
//! tables of many columns.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Cluster, Sandbox};

/// How far a worker may grow while it runs one of these queries.
const MOST_GROWTH: u64 = 300 << 20;

/// Returns the most memory that a process has held so far.
fn peak_memory(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM"));
    let kilobytes = line.unwrap().split_whitespace().nth(1).unwrap();
    kilobytes.parse::<u64>().unwrap() << 10
}

/// Runs a query of one value on a new worker, and checks how far the worker has grown.
fn within_bounds(sandbox: &Sandbox, query: &str) -> Value {
    let cluster = Cluster::allowing(sandbox, 1, ".");
    cluster
        .start_sql(&[], "SELECT count(*) FROM range(9)")
        .wait()
        .succeeded();
    let worker = cluster.workers[0].pid();
    let before = peak_memory(worker);
    let rows = cluster.start_sql(&[], query).wait().rows();
    let growth = peak_memory(worker) - before;
    assert!(growth < MOST_GROWTH, "{query}: {} MB", growth >> 20);
    rows[0]["n"].clone()
}

#[test]
fn generators_expressions_and_windows_give_batches_of_bounded_size() {
    let sandbox = Sandbox::new();
    for (query, expected) in [
        (
            "SELECT sum(octet_length(s) + item) n
             FROM (SELECT repeat(string(id % 10), 1000) s, sequence(id, id + 127) items FROM range(8192))
             LATERAL VIEW explode(items) v AS item",
            8192 * 128 * 1000 + 128 * (8191 * 8192 / 2) + 8192 * (127 * 128 / 2),
        ),
        (
            "SELECT sum(octet_length(s)) + sum(ascii(s)) n
             FROM (SELECT repeat(string(id % 2), 130000) s FROM range(8192))",
            8192 * 130_000 + 4096 * (48 + 49),
        ),
        (
            "SELECT sum(size(c)) n
             FROM (SELECT collect_set(id) OVER (PARTITION BY id % 2) c FROM range(24000))",
            24_000 * 12_000_i64,
        ),
    ] {
        assert_eq!(within_bounds(&sandbox, query), json!(expected), "{query}");
    }
}

#[test]
fn long_texts_in_a_parquet_dictionary_are_read_a_few_at_a_time() {
    let sandbox = Sandbox::new();
    sandbox.python("write_long_texts", &[]);
    // Only pyarrow's footer says how large the texts are.
    for (file, bytes) in [
        ("pyarrow", 20_000 * 300_000_i64),
        ("duckdb", 10_000 * 100_000),
    ] {
        let query = format!("SELECT sum(octet_length(s)) n FROM parquet.`{file}.parquet`");
        assert_eq!(within_bounds(&sandbox, &query), json!(bytes), "{file}");
    }
}

#[test]
fn a_large_limit_and_a_join_of_mostly_null_keys_spill() {
    let sandbox = Sandbox::new();
    let side =
        "(SELECT if(id % 10 = 0, id, NULL) k, concat(repeat('x', 50), id) s FROM range(500000))";
    for query in [
        "SELECT count(*) n, max(s) s
         FROM (SELECT md5(string(id)) s FROM range(300000) ORDER BY s LIMIT 250000 OFFSET 7)",
        &format!(
            "SELECT count(*) n, count(b.s) matched, max(a.s) a, max(b.s) b
             FROM {side} a LEFT JOIN {side} b ON a.k = b.k"
        ),
    ] {
        let tight = sandbox.sql(&format!("SET redeal.task.memory=16MB; {query}"));
        assert_eq!(tight, sandbox.sql(query), "{query}");
    }
}

/// Runs a query with the least budget, checks that it has spilled, and returns its rows.
fn spilling(sandbox: &Sandbox, query: &str) -> Vec<Value> {
    let rows = sandbox.sql(&format!("SET redeal.task.memory=16MB; {query}"));
    let report = sandbox.last_report();
    let stages = report["stages"].as_array().unwrap();
    let has_spilled = stages.iter().any(|stage| stage["spill_bytes"] != 0);
    assert!(has_spilled, "{query}");
    rows
}

#[test]
fn a_join_spills_the_rows_of_one_key_and_of_null_keys() {
    let sandbox = Sandbox::new();
    // Each side has 20,000 rows of one key, and as many with NULL. The other side has that key
    // once.
    let side = |hot: u32, other: u32| {
        format!(
            "(SELECT CASE WHEN id = 40000 THEN {other} WHEN id % 2 = 0 THEN {hot} END k,
                     concat(repeat('x', 1000), id) s
              FROM range(40001))"
        )
    };
    let left = side(1, 2);
    let right = side(2, 1);
    for (join, rows, of_a, of_b) in [
        ("LEFT", 60_000, 60_000, 40_000),
        ("FULL", 80_000, 60_000, 60_000),
    ] {
        let query = format!(
            "SELECT count(*) n, count(a.s) a, count(b.s) b
             FROM {left} a {join} JOIN {right} b ON a.k = b.k"
        );
        let expected = json!({"n": rows, "a": of_a, "b": of_b});
        assert_eq!(spilling(&sandbox, &query), [expected], "{join}");
    }
}

#[test]
fn frames_of_range_spill_large_peer_groups() {
    let sandbox = Sandbox::new();
    let over = |frame: &str| format!("sum(x) OVER (ORDER BY k DESC RANGE BETWEEN {frame})");
    let query = format!(
        "SELECT k, count(*) n, max(length(s)) s, running, peers, near, ahead, rest
         FROM (SELECT *, sum(x) OVER (ORDER BY k DESC) running, {} peers, {} near, {} ahead, {} rest
               FROM (SELECT nullif(id % 4, 0) k, pow(10, id % 4) x, repeat(string(id % 2), 100) s
                     FROM range(40000)))
         GROUP BY ALL ORDER BY k",
        over("CURRENT ROW AND CURRENT ROW"),
        over("1 PRECEDING AND CURRENT ROW"),
        over("1 FOLLOWING AND 2 FOLLOWING"),
        over("CURRENT ROW AND UNBOUNDED FOLLOWING"),
    );
    // Each digit of a sum stands for one peer group. The NULL keys come last.
    let row = |k: Option<u32>, sums: [Option<f64>; 5]| {
        let [running, peers, near, ahead, rest] = sums.map(|sum| sum.map(|sum| sum * 10_000.0));
        json!({"k": k, "n": 10_000, "s": 100,
               "running": running, "peers": peers, "near": near, "ahead": ahead, "rest": rest})
    };
    let expected = [
        row(None, [1111.0, 1.0, 1.0, 1.0, 1.0].map(Some)),
        row(
            Some(1),
            [Some(1110.0), Some(10.0), Some(110.0), None, Some(11.0)],
        ),
        row(Some(2), [1100.0, 100.0, 1100.0, 10.0, 111.0].map(Some)),
        row(Some(3), [1000.0, 1000.0, 1000.0, 110.0, 1111.0].map(Some)),
    ];
    let rows = spilling(&sandbox, &query);
    let without_nulls = |row: &Value| {
        let mut row = row.as_object().unwrap().clone();
        row.retain(|_, value| !value.is_null());
        row
    };
    assert_eq!(
        Vec::from_iter(rows.iter().map(without_nulls)),
        Vec::from_iter(expected.iter().map(without_nulls))
    );
}

#[test]
fn nth_value_spills_large_peer_groups() {
    let query = "
        SELECT k, count(*) n, max(length(s)) s, count(early) early, sum(late) late, sum(known) known
        FROM (SELECT k, s, nth_value(x, 2) OVER w early, nth_value(x, 20001) OVER w late,
                     nth_value(x, 10001) IGNORE NULLS OVER w known
              FROM (SELECT id % 3 k, nullif(id % 3, 0) x, repeat(string(id % 2), 100) s
                    FROM range(30000))
              WINDOW w AS (ORDER BY k))
        GROUP BY k HAVING count(late) + count(known) > 0";
    let expected =
        json!({"k": 2, "n": 10_000, "s": 100, "early": 0, "late": 20_000, "known": 20_000});
    assert_eq!(spilling(&Sandbox::new(), query), [expected]);
}

#[test]
fn several_distinct_aggregates_spill_and_need_no_window() {
    let sandbox = Sandbox::new();
    let query = "
        SELECT count(DISTINCT concat(repeat('x', 1000), id % 30000)) texts,
               sum(DISTINCT id % 10) digits, count(DISTINCT id % 7, id % 11) pairs,
               count(DISTINCT id % 100) FILTER (WHERE id < 5) few, count(*) n, max(id) last
        FROM range(40000)";
    let expected = json!({
        "texts": 30_000, "digits": 45, "pairs": 77, "few": 5, "n": 40_000, "last": 39_999
    });
    assert_eq!(spilling(&sandbox, query), [expected]);
    let plan = json!(sandbox.sql(&format!("EXPLAIN {query}"))).to_string();
    assert!(!plan.contains("window"), "{plan}");
}

#[test]
fn distinct_aggregates_of_no_rows_count_zero_and_unused_ones_are_not_computed() {
    let sandbox = Sandbox::new();
    let of_no_rows = "SELECT count(DISTINCT id) ids, count(*) n, collect_list(id) list
                      FROM range(9) WHERE id > 9";
    assert_eq!(
        sandbox.sql(of_no_rows),
        [json!({"ids": 0, "n": 0, "list": []})]
    );
    let unused =
        "SELECT n FROM (SELECT count(DISTINCT id) n, sum(DISTINCT 1 / id) m FROM range(9))";
    assert_eq!(sandbox.sql(unused), [json!({"n": 9})]);
}

#[test]
fn a_merge_and_a_restate_keep_each_of_many_columns_in_its_place() {
    let sandbox = Sandbox::new();
    let list = |item: fn(u32) -> String| Vec::from_iter((0..400).rev().map(item)).join(", ");
    let stored = list(|at| format!("id + {at} c{at}"));
    let given = list(|at| format!("id * 1000 + {0} C{0}", 399 - at));
    let rows = sandbox.sql(&format!(
        "CREATE TABLE t PARTITIONED BY (day) AS SELECT id, {stored}, 0 day FROM range(2);
         MERGE INTO t USING (SELECT 0 day, {given}, id FROM range(1, 3)) s ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *;
         INSERT OVERWRITE TABLE t PARTITION (day) SELECT * FROM t UNION DISTINCT SELECT * FROM t
         DISTRIBUTE BY day, cast(round(rand() * 10) AS INT);
         SELECT * FROM t ORDER BY id"
    ));
    assert_eq!(rows.len(), 3);
    for (id, row) in rows.iter().enumerate() {
        for at in 0..400 {
            assert_eq!(
                row[format!("c{at}")],
                id * 1000 + at,
                "row {id}, column {at}"
            );
        }
    }
}

#[test]
fn a_table_wraps_a_line_that_is_too_long_for_it() {
    let sandbox = Sandbox::new();
    let query = "SELECT repeat('word ', 30000) s";
    let outcome = sandbox
        .start(&["sql", "--format", "table", "-e", query])
        .wait();
    assert_eq!(outcome.stdout.matches("word").count(), 30_000);
}
