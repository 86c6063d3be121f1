//! The 22 TPC-H queries as `INSERT OVERWRITE` on two workers.

use redeal_common::Phase;
use serde_json::json;

use crate::harness::{Cluster, Sandbox};
use crate::restate::SEED;

/// Tasks spill only on more data than the suite has time for: run it with `REDEAL_TPCH_SCALE=1`.
#[test]
fn every_query_matches_duckdb_and_gives_the_same_bytes_after_a_kill_and_in_a_small_budget() {
    let mut sandbox = Sandbox::new();
    let scale = std::env::var("REDEAL_TPCH_SCALE").unwrap_or("0.03".into());
    let statements: Vec<String> =
        serde_json::from_value(sandbox.python("inputs.tpch", &[&scale])).unwrap();
    sandbox.sql(&statements[0]);
    sandbox.allow_gates();
    let mut cluster = Cluster::start(&sandbox, 2);
    let tight = [&SEED[..], &["--set", "redeal.task.memory=16MB"]].concat();
    let mut spilled = Vec::new();
    for (number, query) in statements.iter().enumerate().skip(1) {
        let statement = format!("INSERT OVERWRITE TABLE q{number} {query}");
        cluster.start_sql(&SEED, &statement).wait().succeeded();
        let quiet = sandbox.last_report();

        // Every query has a stage that fetches, even if it gives no rows. But a key query may
        // fetch first, and its retries are not the job's. Only the job's own tasks write.
        let plan = json!(sandbox.sql(&format!("EXPLAIN {statement}"))).to_string();
        let phase = if plan.contains("Key query") && quiet["files_written"] != 0 {
            Phase::Write
        } else {
            Phase::Fetch
        };
        sandbox.hold(phase, 0);
        let client = cluster.start_sql(&tight, &statement);
        let held = crate::harness::eventually("a task is held", || {
            cluster
                .workers
                .iter()
                .position(|worker| sandbox.has_reached(phase, worker))
        });
        cluster.workers.remove(held);
        sandbox.release(phase);
        client.wait().succeeded();
        cluster.workers.clear();
        (0..2).for_each(|_| cluster.add_worker());

        let faulted = sandbox.last_report();
        assert_ne!(faulted["retries"], json!([]), "query {number}");
        assert_eq!(
            faulted["output_digest"], quiet["output_digest"],
            "query {number}"
        );
        spilled.extend(
            faulted["stages"]
                .as_array()
                .unwrap()
                .iter()
                .any(|stage| stage["spill_bytes"] != 0)
                .then_some(number),
        );
    }
    assert!(scale != "1" || !spilled.is_empty());
    eprintln!("these queries spilled: {spilled:?}");
    assert_eq!(sandbox.python("inputs.wrong_tpch_results", &[]), json!([]));
}
