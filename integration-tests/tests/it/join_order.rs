//! The order of joins, and the operators that save work on their rows.

use serde_json::{Value, json};

use crate::harness::Sandbox;

/// Returns the rows that each join of a query gives, ascending.
fn rows_of_joins(sandbox: &Sandbox, query: &str) -> Vec<u64> {
    let lines = sandbox.sql(&format!("EXPLAIN ANALYZE {query}"));
    let rows_of = |line: &Value| {
        let (figures, _) = line["plan"].as_str()?.split_once(" join on ")?;
        figures.split_whitespace().nth(2)?.parse().ok()
    };
    let mut rows: Vec<u64> = lines.iter().filter_map(rows_of).collect();
    rows.sort_unstable();
    rows
}

#[test]
fn the_most_selective_join_runs_first_however_the_query_is_written() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE sales AS SELECT id, id % 100 AS item, id % 50 AS day FROM range(20000);
         CREATE TABLE stock AS SELECT id % 100 AS item, id AS shelf FROM range(1000);
         CREATE TABLE days AS SELECT id AS day, id % 25 AS kind FROM range(50)",
    );
    for tables in [
        "sales, stock, days",
        "stock, days, sales",
        "days, sales, stock",
    ] {
        let query = format!(
            "SELECT count(*) AS n FROM {tables}
             WHERE sales.item = stock.item AND sales.day = days.day AND kind = 3"
        );
        assert_eq!(rows_of_joins(&sandbox, &query), [800, 8000], "{tables}");
    }
}

#[test]
fn a_subquery_that_picks_rows_of_one_table_runs_before_the_joins_of_that_table() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE sales AS SELECT id, id % 50 AS day FROM range(20000);
         CREATE TABLE days AS SELECT id AS day, id DIV 2 AS pair FROM range(50);
         CREATE TABLE wanted AS VALUES (3L), (4L) AS numbers(pair)",
    );
    let sales = "SELECT count(*) AS n FROM sales JOIN days USING (day)";
    for (condition, days) in [
        ("pair IN (SELECT pair FROM wanted)", 4),
        ("pair = (SELECT pair FROM wanted WHERE pair > 3)", 2),
    ] {
        let query = format!("{sales} WHERE {condition}");
        assert_eq!(sandbox.sql(&query), [json!({"n": days * 400})]);
        assert_eq!(rows_of_joins(&sandbox, &query), [days, days * 400]);
    }
}

#[test]
fn a_subquery_stays_behind_the_join_that_guards_what_it_is_compared_with() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE a AS SELECT id, IF(id % 2 = 0, string(id), 'odd') AS text FROM range(50);
         CREATE TABLE evens AS SELECT id % 25 * 2 AS id FROM range(5000);
         CREATE TABLE tiny AS SELECT 4 AS id",
    );
    for comparison in ["IN", "="] {
        let rows = sandbox.sql(&format!(
            "SELECT count(*) AS n FROM a JOIN evens USING (id)
             WHERE int(text) {comparison} (SELECT id FROM tiny)"
        ));
        assert_eq!(rows, [json!({"n": 200})], "{comparison}");
    }
}

#[test]
fn a_join_on_a_key_that_can_fail_stays_behind_the_join_that_guards_it() {
    let sandbox = Sandbox::new();
    let rows = sandbox.sql(
        "CREATE TABLE a AS SELECT id, IF(id % 2 = 0, string(id), 'odd') AS text FROM range(5000);
         CREATE TABLE evens AS SELECT id * 2 AS id FROM range(5000);
         CREATE TABLE tiny AS SELECT 4 AS id;
         SELECT count(*) AS n FROM a JOIN evens USING (id) JOIN tiny ON int(text) = tiny.id",
    );
    assert_eq!(rows, [json!({"n": 1})]);
}

#[test]
fn the_joins_within_either_side_guard_a_key_that_can_fail() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE facts AS SELECT id, id % 10 AS p FROM range(1000);
         CREATE TABLE codes AS VALUES (1, '1'), (2, '2'), (3, 'bad') AS codes(id, text);
         CREATE TABLE valid AS VALUES (1), (2) AS valid(id);
         CREATE VIEW good AS SELECT id, text FROM codes JOIN valid USING (id)",
    );
    for tables in [
        "facts JOIN good ON p = bigint(text)",
        "good JOIN facts ON p = bigint(text)",
        "facts JOIN good ON p = text",
        "facts JOIN good ON p = 2 DIV (3 - good.id)",
        "facts, good WHERE p = bigint(text)",
        "codes JOIN (SELECT max(id) AS top FROM valid) ON id <= top JOIN facts ON p = int(text)",
    ] {
        let rows = sandbox.sql(&format!("SELECT count(*) AS n FROM {tables}"));
        assert_eq!(rows, [json!({"n": 200})], "{tables}");
    }
}

#[test]
fn grouping_sets_are_the_union_of_their_groupings_even_if_they_spill() {
    let sandbox = Sandbox::new();
    let rows = "(SELECT id, md5(string(id DIV 2)) AS a, id % 3 AS b FROM range(90000))";
    let values = "count(*) AS n, avg(id) AS mean, max(id) FILTER (WHERE b = 1) AS most";
    let digest = |query: String| {
        sandbox.sql(&format!(
            "SET redeal.task.memory = 16MB; SET redeal.task.inputSize = 1GB;
             SELECT count(*) AS n, sum(hash(*)) AS digest FROM ({query})"
        ))
    };
    let by_rollup = digest(format!(
        "SELECT a, b, {values} FROM {rows} GROUP BY ROLLUP (a, b)"
    ));
    let by_union = digest(format!(
        "SELECT a, b, {values} FROM {rows} GROUP BY a, b
         UNION ALL SELECT a, NULL, {values} FROM {rows} GROUP BY a
         UNION ALL SELECT NULL, NULL, {values} FROM {rows}"
    ));
    assert_eq!(by_rollup, by_union);
    assert_eq!(by_rollup[0]["n"], 135_001);
}

#[test]
fn ranks_go_on_from_batch_to_batch() {
    let sandbox = Sandbox::new();
    // A partition of 7,001 rows and peers of three both cross the ends of batches.
    let rows = sandbox.sql(
        "SELECT count_if(r = n DIV 3 * 3 + 1 AND d = n DIV 3 + 1 AND (i - 1) DIV 3 = n DIV 3) AS n
         FROM (SELECT n, rank() OVER w AS r, dense_rank() OVER w AS d, row_number() OVER w AS i
               FROM (SELECT nullif(id DIV 7001, 2) AS p, id % 7001 AS n FROM range(40000))
               WINDOW w AS (PARTITION BY p ORDER BY n DIV 3))",
    );
    assert_eq!(rows, [json!({"n": 40_000})]);
}
