//! Small inputs that swell inside a task. Each would take a gigabyte or more in a single batch.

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
