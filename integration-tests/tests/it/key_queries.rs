//! Joins and subqueries prune the scans of their other side, by keys that a query finds first.

use redeal_common::{Fault, Phase};
use serde_json::{Value, json};

use crate::harness::{Cluster, Failover, Sandbox, eventually};
use crate::restate::SEED;

/// A table of ten days with one file each, and arrivals for two of them.
const DAYS: &str = "
    CREATE TABLE t PARTITIONED BY (day)
    AS SELECT id, date_add(DATE '2026-03-01', int(id % 10)) AS day FROM range(100);
    CREATE TABLE arrivals AS
    SELECT * FROM VALUES (2L, DATE '2026-03-03'), (200L, DATE '2026-03-08') AS v(id, day)";

const RESTATE: &str = "
    INSERT OVERWRITE TABLE t PARTITION (day)
    SELECT * FROM t WHERE day IN (SELECT day FROM arrivals) UNION SELECT * FROM arrivals";

fn with_days() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(DAYS);
    sandbox
}

/// Returns the number that a query counts, and the files that it has pruned.
fn count(sandbox: &Sandbox, rows: &str) -> (Value, Value) {
    let counted = sandbox.sql(&format!("SELECT count(*) AS n FROM {rows}"));
    (
        counted[0]["n"].clone(),
        sandbox.last_report()["files_pruned"].clone(),
    )
}

#[test]
fn each_way_to_name_days_by_another_table_reads_only_those() {
    let sandbox = with_days();
    let cases = [
        ("t WHERE day IN (SELECT day FROM arrivals)", 20, 8),
        (
            "t WHERE EXISTS (SELECT 1 FROM arrivals a WHERE a.day = t.day)",
            20,
            8,
        ),
        ("arrivals JOIN t USING (day)", 20, 8),
        ("arrivals a LEFT JOIN t ON a.day <=> t.day", 20, 8),
        ("t WHERE day = (SELECT max(day) FROM arrivals)", 10, 9),
        (
            "t WHERE day = (SELECT day FROM arrivals WHERE id = 2)",
            10,
            9,
        ),
        ("t WHERE day > (SELECT min(day) FROM arrivals)", 70, 3),
        (
            "t WHERE string(day) IN (SELECT string(day + 1) FROM arrivals)",
            20,
            8,
        ),
        (
            "t WHERE day IN (SELECT day FROM arrivals WHERE id < 0)",
            0,
            11,
        ),
        (
            "(SELECT day, count(*) FROM t GROUP BY day) JOIN arrivals USING (day)",
            2,
            8,
        ),
        (
            "t WHERE day IN (SELECT day FROM arrivals ORDER BY id LIMIT 1)",
            10,
            8,
        ),
        // These keep the rows that have no match.
        ("t WHERE day NOT IN (SELECT day FROM arrivals)", 80, 0),
        ("t LEFT JOIN arrivals USING (day)", 100, 0),
        ("t FULL JOIN arrivals USING (day)", 100, 0),
        (
            "(SELECT * FROM t ORDER BY id LIMIT 5) JOIN arrivals USING (day)",
            1,
            0,
        ),
    ];
    for (rows, expected, pruned) in cases {
        assert_eq!(
            count(&sandbox, rows),
            (json!(expected), json!(pruned)),
            "{rows}"
        );
    }
}

#[test]
fn a_restate_and_a_merge_read_only_the_days_of_their_source() {
    let sandbox = with_days();
    sandbox.sql(RESTATE);
    assert_eq!(sandbox.last_report()["files_pruned"], 8);
    assert_eq!(sandbox.sql("VERIFY REPLAY t")[0]["result"], "ok");
    sandbox.sql(
        "MERGE INTO t USING arrivals a ON t.day = a.day AND t.id = a.id WHEN MATCHED THEN DELETE",
    );
    assert_eq!(sandbox.last_report()["files_pruned"], 8);
    assert_eq!(count(&sandbox, "t").0, 99);
}

#[test]
fn files_are_pruned_by_a_list_of_keys_and_by_the_range_of_many() {
    let sandbox = Sandbox::new();
    let files = (1..5).map(|at| format!("INSERT INTO t SELECT id + {at}e5 FROM range(100000)"));
    let files = files.collect::<Vec<_>>().join(";");
    sandbox.sql(&format!(
        "CREATE TABLE t AS SELECT id FROM range(100000); {files}"
    ));
    let few = "t WHERE id IN (SELECT * FROM VALUES (5), (400005), (NULL))";
    assert_eq!(count(&sandbox, few), (json!(2), json!(3)));
    let many = "t WHERE id IN (SELECT id + 190000 FROM range(20000))";
    assert_eq!(count(&sandbox, many), (json!(20_000), json!(3)));
}

#[test]
fn a_group_is_never_computed_from_a_part_of_its_rows() {
    let sandbox = Sandbox::new();
    // The key 5 has a row in each file, and only the first file can hold the key 1.
    sandbox.sql(
        "CREATE TABLE t AS SELECT * FROM VALUES (1), (1), (2), (2), (5) AS v(k);
         INSERT INTO t VALUES (5), (6), (6); INSERT INTO t VALUES (9), (9)",
    );
    let shares = "SELECT k, 1 / (count(*) - 1) AS share FROM t GROUP BY k";
    let rows = format!("({shares}) WHERE k IN (SELECT 1) AND share > 0");
    assert_eq!(count(&sandbox, &rows).0, 1);
    let rows = format!("({shares}) JOIN (VALUES (1) AS v(k)) USING (k) WHERE share > 0");
    assert_eq!(count(&sandbox, &rows), (json!(1), json!(2)));
}

#[test]
fn a_side_that_draws_its_rows_loses_no_match() {
    let sandbox = with_days();
    let days = "SELECT date_add(DATE '2026-03-01', int(rand() * 10)) AS day FROM range(3)";
    let sample = "SELECT day FROM t WHERE rand() < 0.03";
    for side in [days, sample] {
        let rows = format!("({side}) s LEFT JOIN t USING (day) WHERE t.id IS NULL");
        assert_eq!(count(&sandbox, &rows).0, 0, "{side}");
    }
}

#[test]
fn only_the_job_reports_an_error_in_its_small_side() {
    let sandbox = with_days();
    // The key query leaves the limit out, and so divides by zero.
    let first =
        "SELECT day + int(0 / (200 - id)) FROM (SELECT * FROM arrivals ORDER BY id LIMIT 1)";
    let rows = format!("t WHERE day IN ({first})");
    assert_eq!(count(&sandbox, &rows), (json!(10), json!(0)));
    sandbox
        .try_sql("SELECT * FROM t WHERE day = (SELECT day FROM arrivals)")
        .failed(1, &["more than one row"]);
}

#[test]
fn explain_names_a_key_query_and_only_explain_analyze_runs_it() {
    let sandbox = with_days();
    let plan = |how: &str| json!(sandbox.sql(&format!("{how} {RESTATE}"))).to_string();
    let planned = plan("EXPLAIN");
    assert!(
        planned.contains("Key query: the values that day can match, by which"),
        "{planned}"
    );
    assert!(planned.contains("scan t, 10 of 10 files"), "{planned}");
    let analyzed = plan("EXPLAIN ANALYZE");
    assert!(analyzed.contains("scan t, 2 of 10 files"), "{analyzed}");
}

#[test]
fn a_key_query_whose_rows_do_not_balance_fails_its_job() {
    let mut sandbox = with_days();
    let before = sandbox.contents("warehouse");
    sandbox.plant(Fault::BucketsLost, "1");
    let days = "SELECT date_add(DATE '2026-03-01', int(id % 10)) FROM range(200000)";
    sandbox
        .try_sql(&format!("DELETE FROM t WHERE day IN ({days})"))
        .failed(1, &["the shuffle from stage 0 to stage 1"]);
    assert_eq!(sandbox.contents("warehouse"), before);
}

fn quiet_digest(sandbox: &Sandbox) -> Value {
    let copy = Sandbox::like(sandbox);
    copy.start_sql(&SEED, RESTATE).wait().succeeded();
    copy.last_report()["output_digest"].clone()
}

#[test]
fn a_key_query_outlives_its_worker_and_stops_with_its_job() {
    let mut sandbox = with_days();
    let quiet = quiet_digest(&sandbox);
    sandbox.allow_gates();
    let mut cluster = Cluster::start(&sandbox, 1);
    sandbox.hold(Phase::Map, 0);
    let cancelled = cluster.start_sql(&SEED, RESTATE);
    sandbox.wait_until_held(Phase::Map, &mut cluster.workers[0]);
    cancelled.signal("INT");
    assert!(cancelled.wait().stderr.contains("cancelled"));
    eventually("the worker is idle", || {
        (cluster.list("workers")[0]["running"] == 0).then_some(())
    });

    let client = cluster.start_sql(&SEED, RESTATE);
    eventually("the key query runs", || {
        (cluster.list("workers")[0]["running"] == 1).then_some(())
    });
    cluster.workers.clear();
    sandbox.release(Phase::Map);
    cluster.add_worker();
    client.wait().succeeded();
    let report = sandbox.last_report();
    assert_eq!(
        (&report["output_digest"], &report["files_pruned"]),
        (&quiet, &json!(8))
    );
}

#[test]
fn the_next_leader_runs_a_key_query_again() {
    let mut sandbox = with_days();
    let quiet = quiet_digest(&sandbox);
    sandbox.allow_gates();
    let mut cluster = Failover::start(&sandbox, 1);
    sandbox.hold(Phase::Map, 0);
    let client = cluster.start_sql(&SEED, RESTATE);
    sandbox.wait_until_held(Phase::Map, &mut cluster.workers[0]);
    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[1].wait_for_line("leading in term");
    sandbox.release(Phase::Map);
    client.wait().succeeded();
    assert_eq!(sandbox.last_report()["output_digest"], quiet);
    eventually("no record of a job under way is left", || {
        let keys = cluster.etcd[0].contents().into_keys();
        (keys.count() == ["cluster", "leader", "ended"].len()).then_some(())
    });
}

/// `REDEAL_JOIN_SEED` chooses other tables and queries.
#[test]
fn seeded_joins_give_duckdbs_answers() {
    let sandbox = Sandbox::new();
    let seed = std::env::var("REDEAL_JOIN_SEED").unwrap_or("1".into());
    let cases = sandbox.python("joins.cases", &[&seed, "80"]);
    let setup: Vec<String> = serde_json::from_value(cases["setup"].clone()).unwrap();
    let queries: Vec<(String, Value)> = serde_json::from_value(cases["queries"].clone()).unwrap();
    sandbox.sql(&setup.join(";\n"));
    let script = Vec::from_iter(queries.iter().map(|(query, _)| query.as_str())).join(";\n");
    let answers = sandbox.sql(&script);
    assert_eq!(answers.len(), queries.len());
    for ((query, expected), answer) in queries.iter().zip(&answers) {
        assert_eq!(answer, expected, "{query}");
    }
}
