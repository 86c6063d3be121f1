//! What `EXPLAIN ANALYZE` and the list of jobs say about where a job's time goes.

use serde_json::{Value, json};

use crate::harness::{Cluster, Sandbox};

fn analyze(sandbox: &Sandbox, sql: &str) -> Vec<String> {
    let rows = sandbox.sql(&format!("EXPLAIN ANALYZE {sql}"));
    let line = |row: &Value| row["plan"].as_str().unwrap().to_owned();
    rows.iter().map(line).collect()
}

/// The milliseconds and the rows of the first operator with this text.
#[track_caller]
fn figures(lines: &[String], operator: &str) -> [u64; 2] {
    let is_it = |line: &&String| line.ends_with(&format!("  {operator}"));
    let line = lines.iter().find(is_it);
    let line = line.unwrap_or_else(|| panic!("no `{operator}` in {lines:#?}"));
    let words: Vec<_> = line.split_whitespace().collect();
    [words[0], words[2]].map(|number| number.parse().unwrap())
}

/// The share and the condition of each hot value.
fn hot_values(lines: &[String]) -> Vec<(u64, &str)> {
    let hot = lines
        .iter()
        .filter_map(|line| line.strip_prefix("  hot: about "));
    hot.map(|line| {
        let (share, _) = line.split_once('%').unwrap();
        (share.parse().unwrap(), line.split_once(" have ").unwrap().1)
    })
    .collect()
}

#[test]
fn each_operator_is_named_as_the_statement_has_it_and_has_its_own_rows() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE orders AS SELECT id, concat('C', id % 10) AS name FROM range(1000);
         CREATE TABLE people AS SELECT concat('c', id) AS name, id % 2 AS team FROM range(5)",
    );
    let lines = analyze(
        &sandbox,
        "SELECT team, sum(id), rank() OVER (ORDER BY sum(id) DESC)
         FROM orders JOIN people ON lower(orders.name) = people.name WHERE id % 100 < 30 GROUP BY team",
    );
    for (operator, rows) in [
        ("scan orders, 1 of 1 files", 1000),
        ("filter ((id % 100) < 30)", 300),
        ("join on name = lower(name)", 150),
        ("aggregate sum(id) by team", 2),
        ("window rank() over (ORDER BY sum(id) DESC)", 2),
    ] {
        assert_eq!(figures(&lines, operator)[1], rows, "{operator}");
    }
    assert_eq!(hot_values(&lines), []);

    let lines = analyze(
        &sandbox,
        "CREATE TABLE t AS SELECT DISTINCT id % 500 AS n FROM orders DISTRIBUTE BY n % 2 SORT BY n",
    );
    assert_eq!(lines[0], "Stage 0: shuffle by (n % 2) to the writers");
    for (operator, rows) in [
        ("read stage 0", 1000),
        ("drop duplicate rows", 500),
        ("sort by n", 500),
        ("write Parquet files", 500),
    ] {
        assert_eq!(figures(&lines, operator)[1], rows, "{operator}");
    }
}

#[test]
fn the_hot_values_of_a_join_a_window_and_a_write_are_named() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t PARTITIONED BY (part) AS
         SELECT id, CASE WHEN id % 10 < 6 THEN 'it' WHEN id % 10 > 8 THEN string(id) END AS k,
                if(id % 10 = 0, id % 40, 7) AS p, id % 2 AS part
         FROM range(20000)",
    );
    let skewed = [(60, "k = 'it'"), (30, "k IS NULL")];
    let cases: [(&str, &[(u64, &str)]); 5] = [
        (
            "SELECT count(*) FROM t FULL JOIN (SELECT string(id) AS k FROM range(2000000) WHERE abs(id) < 5) u USING (k)",
            &skewed[..1],
        ),
        (
            "SELECT max(n) FROM (SELECT count(*) OVER (PARTITION BY k) AS n FROM (TABLE t UNION ALL TABLE t))",
            &skewed,
        ),
        ("CREATE TABLE u AS SELECT * FROM t DISTRIBUTE BY k", &skewed),
        (
            "CREATE TABLE u PARTITIONED BY (p) AS SELECT id, p FROM t",
            &[(90, "p = 7")],
        ),
        (
            "CREATE TABLE u PARTITIONED BY (part) AS SELECT * FROM t",
            &[],
        ),
    ];
    for (sql, expected) in cases {
        let lines = analyze(&sandbox, sql);
        let found = hot_values(&lines);
        assert_eq!(found.len(), expected.len(), "{sql}: {lines:#?}");
        for ((share, value), expected) in found.into_iter().zip(expected) {
            assert!(
                value == expected.1 && share.abs_diff(expected.0) < 8,
                "{sql}: {lines:#?}"
            );
        }
    }
}

#[test]
fn jobs_are_listed_with_their_keys_and_can_be_filtered() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, 1);
    let pages = cluster.coordinator.wait_for_line("pages at ");
    let script = "CREATE TABLE t AS SELECT 1 AS n; SELECT * FROM t";
    let keyed = cluster.start_sql(&["--job-key", "Monday"], script).wait();
    let reports = sandbox.reports();
    for report in &reports {
        let job = report["job_id"].as_str().unwrap();
        let line = format!("job {job}: {pages}/jobs/{job}\n");
        assert!(keyed.stderr.contains(&line), "{keyed:?}");
    }
    let requests = |stage: usize| reports[0]["stages"][stage]["fetch_requests"].clone();
    assert_eq!([requests(0), requests(1)], [0, 1]);
    cluster.start_sql(&[], "SELECT 2").wait().succeeded();

    for (filter, keys) in [
        ("", json!(["Monday", "Monday", null])),
        ("monday", json!(["Monday", "Monday"])),
        ("succeeded MONDAY", json!(["Monday"])),
        ("tuesday", json!([])),
    ] {
        let listed = cluster
            .ask(&["jobs", "--all", "--filter", filter])
            .wait()
            .rows();
        let found = listed[0]
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job["job_key"].clone());
        assert_eq!(Value::from_iter(found), keys, "{filter}");
    }
}
