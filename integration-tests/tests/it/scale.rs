//! Shuffles that small settings make large: further passes, many map tasks, and hot join keys. The
//! expected rows are computed here, apart from the engine.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::harness::Sandbox;

const SMALL_FILES: &str = "TBLPROPERTIES ('delta.targetFileSize' = '32KB')";

fn stages(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.last_report()["stages"].as_array().unwrap().clone()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// Returns the sizes of the files that a table's version added, by partition.
fn files_of(sandbox: &Sandbox, table: &str, version: u64) -> BTreeMap<String, Vec<u64>> {
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for action in sandbox.log_entry(table, version) {
        if let Some(partition) = action["add"]["partitionValues"]["p"].as_str() {
            let sizes = files.entry(partition.to_owned()).or_default();
            sizes.push(number(&action["add"]["size"]));
        }
    }
    files
}

#[test]
fn a_small_partition_keeps_its_files_beside_large_ones_in_every_kind_of_write() {
    // Three partitions have nine tenths of the rows, and 200 share the rest.
    let rows =
        "SELECT id, md5(string(id)) AS text, if(id % 10 < 9, id % 3, 3 + id DIV 10 % 200) AS p
                FROM (SELECT id % 30000 AS id FROM range(36000))";
    let cases = [
        (format!("SELECT * FROM ({rows})"), 36_000, 1),
        (format!("SELECT * FROM ({rows}) DISTRIBUTE BY p"), 36_000, 1),
        (
            format!("SELECT * FROM ({rows}) DISTRIBUTE BY id"),
            36_000,
            1,
        ),
        (format!("SELECT DISTINCT * FROM ({rows})"), 30_000, 1),
        (
            format!("SELECT DISTINCT * FROM ({rows}) DISTRIBUTE BY p, id DIV 2000 % 2"),
            30_000,
            2,
        ),
    ];
    for (query, expected_rows, files_each) in cases {
        let sandbox = Sandbox::new();
        sandbox.sql(&format!(
            "CREATE TABLE t PARTITIONED BY (p) {SMALL_FILES} AS {query}"
        ));
        let writers = stages(&sandbox).pop().unwrap();
        assert!(number(&writers["tasks"]) >= 15, "{query}: {writers}");
        assert_eq!(writers["rows_in"], 36_000, "{query}");
        for (partition, sizes) in files_of(&sandbox, "t", 0) {
            if partition.parse::<u32>().unwrap() >= 3 {
                assert_eq!(sizes.len(), files_each, "{query}: partition {partition}");
            }
        }
        let found = sandbox.sql(
            "SELECT count(*) AS n, count(DISTINCT id) AS ids FROM t WHERE text = md5(string(id))",
        );
        assert_eq!(
            found,
            [json!({"n": expected_rows, "ids": 30_000})],
            "{query}"
        );
    }
}

#[test]
fn a_large_partition_is_compacted_by_many_writers_in_one_pass() {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, md5(string(id)) AS text, 0 AS p
         FROM range(20000) DISTRIBUTE BY id % 100;
         ALTER TABLE t SET {SMALL_FILES};
         SET redeal.task.inputSize = 16KB;
         OPTIMIZE t"
    ));
    let stages = stages(&sandbox);
    assert_eq!(stages.len(), 2);
    assert!(number(&stages[1]["tasks"]) >= 15, "{stages:?}");
    assert_eq!(stages[1]["rows_in"], 20_000);
    let found = sandbox.sql("SELECT count(*) AS n, sum(id) AS total FROM t");
    assert_eq!(found, [json!({"n": 20_000, "total": 199_990_000})]);
}

#[test]
fn the_files_of_an_ordered_write_do_not_overlap() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t TBLPROPERTIES ('delta.targetFileSize' = '256KB') AS
         SELECT id, md5(string(id)) AS text FROM range(80000) ORDER BY text",
    );
    let bounds = |action: &Value| {
        let stats: Value = serde_json::from_str(action["add"]["stats"].as_str()?).ok()?;
        Some(["minValues", "maxValues"].map(|end| stats[end]["text"].to_string()))
    };
    let ranges: BTreeSet<_> = sandbox
        .log_entry("t", 0)
        .iter()
        .filter_map(bounds)
        .collect();
    assert!(
        ranges.len() >= 6 && ranges.iter().flatten().is_sorted(),
        "{ranges:?}"
    );
}

#[test]
fn copies_of_one_row_cost_one_further_pass_at_most() {
    let sandbox = Sandbox::new();
    sandbox.sql(&format!(
        "CREATE TABLE t {SMALL_FILES} AS SELECT DISTINCT id, md5(string(id)) AS text
         FROM (SELECT if(id % 10 = 0, id, -1) AS id FROM range(100000)) DISTRIBUTE BY 1"
    ));
    assert_eq!(stages(&sandbox).len(), 3);
    assert_eq!(sandbox.last_report()["rows_written"], 10_001);
}

#[test]
fn explain_analyze_shows_a_further_pass_before_the_writers() {
    let sandbox = Sandbox::new();
    let lines = sandbox.sql(&format!(
        "EXPLAIN ANALYZE CREATE TABLE t {SMALL_FILES} AS
         SELECT DISTINCT md5(string(id)) AS text FROM range(9000) DISTRIBUTE BY 1"
    ));
    let lines = lines.iter().map(|line| line["plan"].as_str().unwrap());
    let headings: Vec<_> = lines.filter(|line| line.starts_with("Stage")).collect();
    assert!(headings[1].starts_with("Stage 1: shuffle the buckets that are too large"));
    assert_eq!(
        headings[2],
        "Stage 2: drop duplicate rows, write Parquet files"
    );
}

#[test]
fn a_shuffle_by_hash_takes_two_passes_where_one_would_need_too_many_buckets() {
    let sandbox = Sandbox::new();
    let found = sandbox.sql(
        "SET redeal.task.inputSize = 1KB;
         SELECT count(*) AS n, sum(total) AS total, max(size) AS largest
         FROM (SELECT count(*) AS size, sum(id) AS total FROM range(140000) WHERE id % 70 = 0
               GROUP BY nullif(id % 4900, 0))",
    );
    assert_eq!(
        found,
        [json!({"n": 70, "total": 139_930_000, "largest": 29})]
    );
    let stages = stages(&sandbox);
    assert_eq!(stages.len(), 4, "{stages:?}");
    assert_eq!(stages[1]["rows_in"], stages[1]["rows_out"]);
}

const JOINED_ROWS: i64 = 60_000;

/// The key of a row on the skewed side: 7 for six rows in ten, and NULL for three.
fn skewed_key(id: i64) -> Option<i64> {
    match id % 10 {
        0 => Some(id),
        1..=6 => Some(7),
        _ => None,
    }
}

/// The key of a row on the other side, of which two rows have each key, and some have NULL.
fn even_key(id: i64) -> Option<i64> {
    (id % 100 < 98).then_some(id / 2)
}

/// Returns the pairs of ids that a full join of the skewed side with the even one gives.
fn full_join() -> Vec<(Option<i64>, Option<i64>)> {
    let mut pairs = Vec::new();
    let mut matched = BTreeSet::new();
    for id in 0..JOINED_ROWS {
        let candidates = skewed_key(id)
            .into_iter()
            .flat_map(|key| [2 * key, 2 * key + 1]);
        let others: Vec<_> = candidates
            .filter(|other| *other < JOINED_ROWS && even_key(*other).is_some())
            .collect();
        pairs.extend(others.iter().map(|other| (Some(id), Some(*other))));
        pairs.extend(others.is_empty().then_some((Some(id), None)));
        matched.extend(others);
    }
    let unmatched = (0..JOINED_ROWS).filter(|other| !matched.contains(other));
    pairs.extend(unmatched.map(|other| (None, Some(other))));
    pairs
}

#[test]
fn every_kind_of_join_gives_the_right_rows_around_a_hot_key_and_null_keys() {
    let sandbox = Sandbox::new();
    // The texts make both tables too large to broadcast.
    sandbox.sql(&format!(
        "CREATE TABLE a AS SELECT id, CASE WHEN id % 10 = 0 THEN id WHEN id % 10 < 7 THEN 7 END AS k,
           sha2(string(id), 512) AS text FROM range({JOINED_ROWS}) DISTRIBUTE BY id % 8;
         CREATE TABLE b AS SELECT id, if(id % 100 < 98, id DIV 2, NULL) AS k,
           sha2(string(-1 - id), 512) AS text FROM range({JOINED_ROWS}) DISTRIBUTE BY id % 8"
    ));
    let pairs = full_join();
    let expected = |pairs: Vec<(Option<i64>, Option<i64>)>| {
        let sum = |ids: Vec<Option<i64>>| ids.into_iter().flatten().sum::<i64>();
        let n = pairs.len();
        let (left, right) = pairs.into_iter().unzip();
        json!({"n": n, "a": sum(left), "b": sum(right)})
    };
    let those = |keep: fn(bool, bool) -> bool| {
        let kept = pairs.iter().filter(|(a, b)| keep(a.is_some(), b.is_some()));
        Vec::from_iter(kept.copied())
    };
    let of_a = |pairs: Vec<(Option<i64>, Option<i64>)>| {
        let ids = BTreeSet::from_iter(pairs.into_iter().map(|(a, _)| (a, None)));
        Vec::from_iter(ids)
    };
    // The last figure says whether the hot key can be divided among tasks.
    let cases = [
        ("a JOIN b", "b", those(|a, b| a && b), true),
        ("b JOIN a", "b", those(|a, b| a && b), true),
        ("a LEFT JOIN b", "b", those(|a, _| a), true),
        ("b LEFT JOIN a", "b", those(|_, b| b), false),
        ("a FULL JOIN b", "b", those(|_, _| true), false),
        ("a SEMI JOIN b", "", of_a(those(|a, b| a && b)), true),
        ("a ANTI JOIN b", "", of_a(those(|a, b| a && !b)), true),
    ];
    for (join, other, pairs, is_divided) in cases {
        let (b_id, b_text) = if other.is_empty() {
            ("0", "''")
        } else {
            ("b.id", "b.text")
        };
        let found = sandbox.sql(&format!(
            "SELECT count(*) AS n, sum(a.id) AS a, sum({b_id}) AS b
             FROM {join} ON a.k = b.k AND a.text <> b.text WHERE a.text IS DISTINCT FROM {b_text}"
        ));
        assert_eq!(found, [expected(pairs)], "{join}");
        // Each part of a divided bucket reads the other side's rows again.
        let stages = stages(&sandbox);
        let sent = number(&stages[0]["rows_out"]) + number(&stages[1]["rows_out"]);
        assert_eq!(
            number(&stages[2]["rows_in"]) > sent,
            is_divided,
            "{join}: {stages:?}"
        );
    }

    // A grouping by the join's key needs the key's rows in one task.
    for join in ["JOIN", "LEFT JOIN", "FULL JOIN"] {
        let found = sandbox.sql(&format!(
            "SELECT count(*) - count(DISTINCT coalesce(k, -1)) AS doubled FROM
             (SELECT a.k, max(a.text), max(b.text) FROM a {join} b ON a.k = b.k AND a.text <> b.text GROUP BY a.k)"
        ));
        assert_eq!(found, [json!({"doubled": 0})], "{join}");
    }
}

#[test]
fn a_build_side_that_turns_out_large_changes_places_with_the_other() {
    let sandbox = Sandbox::new();
    // The planner takes the first side for 100 rows, and broadcasts it.
    let found = sandbox.sql(
        "SET redeal.task.memory = 16MB;
         SELECT count(*) AS n, max(text) AS last
         FROM (SELECT id * 1500 + item AS k, sha2(string(id * 1500 + item), 512) AS text
               FROM range(100) LATERAL VIEW explode(sequence(0, 1499)) AS item) large
         JOIN range(1000) small ON large.k = small.id * 100",
    );
    assert_eq!(found[0]["n"], 1000);
    let stages = stages(&sandbox);
    assert!(
        stages.iter().all(|stage| stage["spill_bytes"] == 0),
        "{stages:?}"
    );
}

#[test]
fn a_broadcast_that_turns_out_large_is_read_by_few_tasks() {
    let sandbox = Sandbox::new();
    let found = sandbox.sql(
        "SET redeal.task.inputSize = 1KB;
         SELECT count(*) AS n, count(text) AS matched
         FROM range(51200) many LEFT JOIN
           (SELECT k, md5(string(k)) AS text FROM explode(sequence(0, 1999)) AS items (k)) few
         ON many.id = few.k * 3",
    );
    assert_eq!(found, [json!({"n": 51_200, "matched": 2000})]);
    // The planner gave the range 200 tasks.
    let tasks = number(&stages(&sandbox)[1]["tasks"]);
    assert!((16..100).contains(&tasks), "{tasks} tasks");
}

#[test]
fn a_test_for_a_match_does_not_visit_every_pair_of_rows() {
    let sandbox = Sandbox::new();
    // Each of these has billions of pairs with equal keys.
    let rows = "(SELECT if(id < 100, id, NULL) AS k, id % 3 AS g FROM range(150000))";
    let cases = [
        (
            format!("{rows} WHERE g IN (SELECT id % 2 FROM range(150000))"),
            100_000,
        ),
        (
            format!("{rows} WHERE g NOT IN (SELECT id % 2 FROM range(150000))"),
            50_000,
        ),
        (
            format!("{rows} WHERE k = 2 OR g IN (SELECT id % 2 FROM range(150000))"),
            100_001,
        ),
        (
            format!("{rows} a SEMI JOIN {rows} b ON a.k <=> b.k"),
            150_000,
        ),
        (
            format!("{rows} a JOIN {rows} b ON a.k = b.k AND a.g <=> b.g"),
            100,
        ),
        (
            format!("{rows} a FULL JOIN {rows} b ON a.k = b.k AND a.g <=> b.g"),
            299_900,
        ),
        (format!("{rows} a FULL JOIN {rows} b ON a.k = b.k"), 299_900),
    ];
    for (from, expected) in cases {
        let found = sandbox.sql(&format!("SELECT count(*) AS n FROM {from}"));
        assert_eq!(found, [json!({"n": expected})], "{from}");
    }
}

#[test]
fn rows_that_a_dictionary_shrinks_are_not_taken_for_several_files() {
    let sandbox = Sandbox::new();
    let rows = "SELECT md5(string(id % 5000)) AS text, id % 8 AS p FROM range(400000)";
    for (table, clause) in [("plain", ""), ("keyed", "DISTRIBUTE BY p")] {
        sandbox.sql(&format!(
            "CREATE TABLE {table} PARTITIONED BY (p) TBLPROPERTIES ('delta.targetFileSize' = '400KB')
             AS {rows} {clause}"
        ));
        assert_eq!(sandbox.last_report()["files_written"], 8, "{table}");
    }
}
