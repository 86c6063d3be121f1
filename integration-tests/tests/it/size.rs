//! Skew, tight budgets and inputs of awkward sizes.

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::harness::{BINARY, Cluster, Process, Sandbox, eventually, read_files};
use crate::restate::SEED;

const TARGET: &str = "TBLPROPERTIES ('delta.targetFileSize' = '512KB')";
const TARGET_BYTES: u64 = 512 << 10;

/// The sizes of the files that version 0 added, in the partition whose folder starts so.
fn sizes(sandbox: &Sandbox, table: &str, folder: &str) -> Vec<u64> {
    let in_folder = |add: &&Value| {
        add["path"]
            .as_str()
            .is_some_and(|path| path.starts_with(folder))
    };
    let entry = sandbox.log_entry(table, 0);
    entry
        .iter()
        .map(|action| &action["add"])
        .filter(in_folder)
        .map(|add| add["size"].as_u64().unwrap())
        .collect()
}

#[test]
fn files_come_near_the_target_whatever_the_skew_the_compression_and_the_duplicates() {
    let sandbox = Sandbox::new();
    let partition = "CASE WHEN id % 10 < 9 THEN 0 ELSE 1 + id % 7 END AS p";
    let noise = "md5(cast(id AS string))";
    let queries = [
        format!("SELECT id, {noise} AS text, {partition} FROM range(80000)"),
        format!(
            "SELECT id, concat({noise}, repeat('-', 300)) AS text, {partition} FROM range(60000)"
        ),
        format!(
            "SELECT DISTINCT id, {noise} AS text, {partition} FROM (SELECT id % 50000 AS id FROM range(250000)) r"
        ),
    ];
    for (at, query) in queries.iter().enumerate() {
        sandbox.sql(&format!(
            "CREATE TABLE t{at} PARTITIONED BY (p) {TARGET} AS {query}"
        ));
        let (hot, all) = (
            sizes(&sandbox, &format!("t{at}"), "p=0/"),
            sizes(&sandbox, &format!("t{at}"), ""),
        );
        let is_near = |size: &u64| (TARGET_BYTES / 3..TARGET_BYTES * 3 / 2).contains(size);
        assert!(hot.len() > 2 && hot.iter().all(is_near), "{query}: {hot:?}");
        assert_eq!(
            all.len() - hot.len(),
            7,
            "{query}: a small partition has several files"
        );
    }
}

#[test]
fn a_hot_key_is_shared_among_writers_and_no_other_key_is_split() {
    for (distinct, keys, rows) in [
        ("", 11, 120_000),
        ("", 5000, 120_000),
        ("DISTINCT", 11, 80_000),
        ("DISTINCT", 5000, 80_000),
    ] {
        let sandbox = Sandbox::new();
        sandbox.sql(&format!(
            "CREATE TABLE t {TARGET} AS
             SELECT {distinct} id, md5(cast(id AS string)) AS text, CASE WHEN id % 10 < 9 THEN -1 ELSE id DIV 10 % {keys} END AS k
             FROM (SELECT id % 80000 AS id FROM range(120000)) r DISTRIBUTE BY k"
        ));
        let report = sandbox.last_report();
        let writers = report["ledger"].as_array().unwrap().last().unwrap();
        assert_eq!(writers["rows_received"], 120_000, "a row was fetched twice");
        let stage = report["stages"].as_array().unwrap().last().unwrap();
        assert!(
            stage["tasks"].as_u64() >= Some(5),
            "too few shared it: {stage}"
        );
        assert_eq!(
            sandbox.sql(
                "SELECT count(*) AS n, sum(id) DIV 1000 AS s FROM (SELECT DISTINCT id FROM t) d"
            ),
            [json!({"n": 80000, "s": 3_199_960})]
        );
        assert_eq!(writers["rows_written"], rows);

        let files = sandbox.python("file_columns", &["t", "k"]);
        let keys_of = |file: &Value| {
            std::collections::BTreeSet::from_iter(
                file["k"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|key| key.as_i64().unwrap()),
            )
        };
        let cold = files
            .as_array()
            .unwrap()
            .iter()
            .flat_map(keys_of)
            .filter(|key| *key >= 0);
        assert_eq!(cold.count(), keys, "a small key lies in two files");
    }
}

/// Each has one task whose operator holds several times the budget.
const OVER_BUDGET: [&str; 4] = [
    "SELECT DISTINCT id % 150000 AS id, repeat(md5(cast(id % 150000 AS string)), 4) AS text FROM range(200000)
     DISTRIBUTE BY 1 SORT BY substr(text, 1, 2)",
    "SELECT id, row_number() OVER (ORDER BY substr(text, 1, 2)) AS n, text FROM wide",
    "SELECT text, sum(id / 7e0) AS total FROM (SELECT * FROM wide LIMIT 1000000) one GROUP BY text",
    "SELECT a.id, b.id AS other, length(a.text) + length(b.text) AS n
     FROM (SELECT id, repeat(md5(string(id)), 12) AS text FROM range(150000)) a
     JOIN (SELECT id, repeat(md5(string(-id)), 12) AS text FROM range(150000) LIMIT 150000) b ON a.id = b.id",
];

fn with_wide_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE wide AS SELECT id, repeat(md5(cast(id AS string)), 12) AS text FROM range(150000)");
    sandbox
}

#[test]
fn a_kill_in_the_middle_of_a_spill_changes_no_byte() {
    let flags = [&SEED[..], &["--set", "redeal.task.memory=16MB"]].concat();
    let quiet = with_wide_rows();
    let mut faulted = Sandbox::like(&quiet);
    faulted.allow_gates();
    let mut cluster = Cluster::start(&faulted, 1);
    for (at, query) in OVER_BUDGET.into_iter().enumerate() {
        let statement = format!("CREATE TABLE t{at} AS {query}");
        quiet.start_sql(&flags, &statement).wait().succeeded();
        let report = quiet.last_report();
        assert!(
            report["stages"]
                .as_array()
                .unwrap()
                .iter()
                .any(|stage| stage["spill_bytes"] != 0),
            "{query}"
        );
        assert_eq!(report["rows_written"], 150_000, "{query}");

        faulted.hold(Phase::Spill, 0);
        let client = cluster.start_sql(&flags, &statement);
        eventually("a task has spilled", || {
            faulted
                .has_reached(Phase::Spill, &cluster.workers[0])
                .then_some(())
        });
        cluster.workers.clear();
        faulted.release(Phase::Spill);
        cluster.add_worker();
        client.wait().succeeded();
        assert_eq!(
            faulted.added_files(&format!("t{at}"), 0),
            quiet.added_files(&format!("t{at}"), 0),
            "{query}"
        );
    }
}

#[test]
fn a_join_gives_the_same_rows_when_it_has_to_sort() {
    let sandbox = with_wide_rows();
    let left = "(SELECT id, text, nullif(id % 3, 2) AS k FROM wide) a";
    let right = "(SELECT id, text, nullif(id, 5) AS k FROM wide WHERE id < 9 UNION ALL SELECT id, text, -id FROM wide, range(4) r (n)) b";
    for (join, right_column) in [
        ("JOIN", "b.id"),
        ("FULL JOIN", "b.id"),
        ("LEFT JOIN", "b.id"),
        ("LEFT ANTI JOIN", "0"),
    ] {
        let query = format!(
            "SELECT count(*) AS n, sum(a.id) AS ids, sum({right_column}) AS others, max(a.text) AS text
             FROM {left} {join} {right} ON a.k = b.k AND a.id % 5 > b.id AND a.text <> b.text"
        );
        let tight = sandbox
            .start_sql(&["--set", "redeal.task.memory=16MB"], &query)
            .wait()
            .rows();
        let stages = sandbox.last_report()["stages"].as_array().unwrap().clone();
        assert_ne!(stages[stages.len() - 2]["spill_bytes"], 0, "{join}");
        assert_eq!(tight, sandbox.sql(&query), "{join}");
    }
}

#[test]
fn distinct_values_are_counted_beside_other_aggregates_in_any_budget() {
    let query = "SET redeal.task.memory = 16MB;
        SELECT count(*) AS n, count(DISTINCT text) AS texts, count(DISTINCT nullif(id % 4, 0)) AS few,
               count(DISTINCT (id % 3 - 1) * 0e0) AS zeros, max(id) AS last FROM wide WHERE id < ";
    let sandbox = with_wide_rows();
    let all = json!({"n": 150_000, "texts": 150_000, "few": 3, "zeros": 1, "last": 149_999});
    assert_eq!(sandbox.sql(&format!("{query} 150000")), [all]);
    assert_eq!(
        sandbox.sql(&format!("{query} 0")),
        [json!({"n": 0, "texts": 0, "few": 0, "zeros": 0, "last": null})]
    );
}

#[test]
fn no_kind_of_join_window_or_distinct_needs_more_than_the_budget() {
    let sandbox = with_wide_rows();
    let queries = [
        "SELECT count(*) AS n FROM wide WHERE text NOT IN (SELECT text FROM wide WHERE id > 9)",
        "SELECT count(*) AS n, sum(ascii(a.text) + ascii(b.text)) AS total
         FROM wide a, (SELECT max(text) AS text FROM (SELECT id % 1 AS k, text FROM wide, range(9) r (n)) GROUP BY k) b",
        "SELECT count(*) AS n, max(a.text) AS text FROM wide a JOIN (SELECT id FROM range(900000) WHERE id % 300000 = 0) b ON a.id > b.id + length(a.text) * 300",
        "SELECT id % 2 AS k, count(DISTINCT text) AS texts, count(DISTINCT id) AS ids, max(id) AS last FROM wide GROUP BY 1 ORDER BY 1",
        "SELECT sum(total) AS total, max(text) AS text FROM (SELECT text, sum(id) OVER (PARTITION BY id < 100) AS total FROM wide)",
        "SELECT tile, count(*) AS n, max(share) AS share, max(text) AS text
         FROM (SELECT text, ntile(7) OVER (ORDER BY id) AS tile, cume_dist() OVER (ORDER BY id) AS share FROM wide) GROUP BY 1 ORDER BY 1",
    ];
    for query in queries {
        assert_eq!(
            sandbox
                .start_sql(&["--set", "redeal.task.memory=16MB"], query)
                .wait()
                .rows(),
            sandbox.sql(query),
            "{query}"
        );
    }
    let ahead = "SET redeal.task.memory=16MB; SELECT last_value(text) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM wide";
    sandbox
        .try_sql(ahead)
        .failed(1, &["one partition of a window", "redeal.task.memory"]);
}

#[test]
fn a_large_order_by_is_sorted_by_many_tasks_and_survives_a_kill() {
    let query = "SELECT id, nullif(hash(id) % 1000, 7) AS k, md5(cast(id AS string)) AS text FROM range(600000) ORDER BY k DESC NULLS FIRST, text";
    let mut sandbox = Sandbox::new();
    let rows = sandbox.sql(query);
    let key = |row: &Value| {
        (
            row["k"].as_i64().map(|k| -k),
            row["text"].as_str().unwrap().to_owned(),
        )
    };
    assert!(rows.len() == 600_000 && rows.is_sorted_by_key(key));
    let sorters = sandbox.last_report()["stages"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()["tasks"]
        .as_u64()
        .unwrap();
    assert!(sorters >= 8, "{sorters}");

    sandbox.sql(&format!("CREATE TABLE quiet AS {query}"));
    sandbox.hold_writers(0);
    let mut cluster = Cluster::start(&sandbox, 1);
    let client = cluster.start_sql(&[], &format!("CREATE TABLE killed AS {query}"));
    sandbox.wait_for_staged_file("killed");
    cluster.workers.clear();
    sandbox.release_writers();
    cluster.add_worker();
    client.wait().succeeded();
    assert_eq!(
        sandbox.added_files("killed", 0),
        sandbox.added_files("quiet", 0)
    );
    assert_eq!(sandbox.sql("SELECT * FROM killed LIMIT 3"), rows[..3]);
}

fn shuffled_bytes(sandbox: &Sandbox) -> u64 {
    sandbox.last_report()["stages"][0]["shuffle_bytes"]
        .as_u64()
        .unwrap()
}

#[test]
fn long_rows_shuffle_at_about_their_own_size() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE one AS SELECT id, repeat('ab', 10000000) AS text FROM range(1)");
    assert!(shuffled_bytes(&sandbox) < 20_100_000);
    assert_eq!(
        sandbox.sql("SELECT length(text) AS n FROM one"),
        [json!({"n": 20_000_000})]
    );

    sandbox.sql("CREATE TABLE many AS SELECT id, rpad(cast(id AS string), 1000, 'x') AS text FROM range(100000) DISTRIBUTE BY hash(id) % 200");
    assert!(shuffled_bytes(&sandbox) < 105_000_000);
    assert_eq!(
        sandbox
            .sql("SELECT count(*) AS n FROM many WHERE text = rpad(cast(id AS string), 1000, 'x')"),
        [json!({"n": 100_000})]
    );
}

fn with_few_descriptors(sandbox: &Sandbox, sql: &str) {
    let limited = [
        "-c",
        "ulimit -n 256; exec \"$@\"",
        "sh",
        BINARY,
        "sql",
        "--memory",
        "1GB",
        "--report",
        "report.jsonl",
        "-e",
        sql,
    ];
    Process::start(sandbox.command("sh").args(limited))
        .wait()
        .succeeded();
}

#[test]
fn five_thousand_partitions_need_few_open_files() {
    let sandbox = Sandbox::new();
    with_few_descriptors(
        &sandbox,
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 5000 AS p FROM range(100000)",
    );
    assert_eq!(sandbox.last_report()["files_written"], 5000);
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM t WHERE id % 5000 = p"),
        [json!({"n": 100_000})]
    );
}

#[test]
fn fifty_thousand_files_become_one() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE seed AS SELECT id FROM range(3)");
    let (_, file) = read_files(&sandbox.path("warehouse/seed"))
        .pop_last()
        .unwrap();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    (0..50_000)
        .for_each(|number| std::fs::write(sandbox.path(&format!("in/{number}")), &file).unwrap());
    with_few_descriptors(&sandbox, "CREATE TABLE t AS SELECT * FROM parquet.`in`");
    let report = sandbox.last_report();
    assert_eq!(
        [
            &report["files_read"],
            &report["rows_written"],
            &report["files_written"]
        ],
        [50_000, 150_000, 1]
    );
    assert!(shuffled_bytes(&sandbox) < 8 * 150_000);
}

#[test]
fn partitions_get_their_own_writers_however_large_the_input_seems() {
    let sandbox = Sandbox::new();
    // The second arm makes the planner expect 160 GB.
    sandbox.sql(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, md5(string(id)) text, id % 100 p
         FROM (SELECT id FROM range(100000) UNION ALL (SELECT id FROM range(20000000000) LIMIT 1))
         DISTRIBUTE BY p",
    );
    let report = sandbox.last_report();
    let writers = report["stages"].as_array().unwrap().last().unwrap();
    assert!(writers["tasks"].as_u64() >= Some(12), "{writers}");
    assert_eq!(report["files_written"], 100);
    assert_eq!(report["rows_written"], 100_001);
}
