//! Flight SQL, through the stock ADBC driver and `pyarrow.flight`. Most assertions are in
//! `python/flight_*.py`.

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::harness::{BINARY, Cluster, Sandbox};

/// Calls a Python function with the address of a new cluster.
fn on_a_cluster(function: &str) {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, 1);
    sandbox.python(function, &[&cluster.url]);
}

#[test]
fn statements_parameters_updates_and_metadata() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, 1);
    sandbox.python("flight_sql.statements", &[&cluster.url]);
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM d.t"),
        [json!({"n": 2})]
    );
    sandbox
        .start(&["verify", "d.t", "--version", "1", "--replay"])
        .wait()
        .succeeded();
}

#[test]
fn a_result_streams_and_one_that_is_abandoned_is_cancelled() {
    let sandbox = Sandbox::new();
    let mut cluster = Cluster::start(&sandbox, 2);
    let pages = cluster.coordinator.wait_for_line("pages at ");
    assert_eq!(
        sandbox.python("flight_sql.streams", &[&cluster.url, &pages]),
        json!(["cancelled", "succeeded"])
    );
}

#[test]
fn the_nightly_example_commits_once() {
    let mut sandbox = Sandbox::new();
    sandbox.set("REDEAL_TOKEN", "test secret");
    let cluster = Cluster::start(&sandbox, 1);
    cluster
        .start_sql(
            &["--hivevar", "rows=1000"],
            include_str!("../../../examples/restate.sql"),
        )
        .wait()
        .succeeded();
    assert_eq!(
        sandbox.python("flight_sql.nightly", &[&cluster.url]),
        json!(["committed: version 2\n", "skipped: version 2\n"])
    );
}

#[test]
fn pyarrow_runs_queries_and_every_write_gives_its_count() {
    let mut sandbox = Sandbox::new();
    sandbox.set("REDEAL_TOKEN", "secret");
    let cluster = Cluster::start(&sandbox, 1);
    sandbox.python("flight_jdbc.counts", &[&cluster.url, "secret"]);
}

#[test]
fn parameters_have_the_types_of_their_places() {
    on_a_cluster("flight_jdbc.parameters");
}

#[test]
fn metadata_has_all_that_the_jdbc_driver_reads() {
    on_a_cluster("flight_jdbc.metadata");
}

#[test]
fn a_session_lasts_from_call_to_call_for_a_client_that_keeps_cookies() {
    on_a_cluster("flight_sessions.statements");
}

#[test]
fn a_time_zone_lasts_for_its_call() {
    on_a_cluster("flight_jdbc.zones");
}

#[test]
fn computed_text_is_sent_at_its_size() {
    on_a_cluster("flight_results.sizes");
}

#[test]
fn clients_that_stop_reading_hold_up_no_other_job() {
    let mut sandbox = Sandbox::new();
    sandbox.set("REDEAL_MAX_JOBS", "19");
    let cluster = Cluster::start(&sandbox, 1);
    let coordinator = cluster.coordinator.pid().to_string();
    sandbox.python(
        "flight_results.stalled",
        &[&cluster.url, BINARY, &coordinator],
    );
}

#[test]
fn a_client_can_tell_a_failed_write_from_one_whose_coordinator_died() {
    const FAILED_PRECONDITION: &str = "FailedPrecondition";
    const UNAVAILABLE: &str = "Unavailable";
    let code_and_outcome = |error: &Value| json!([error["code"], error["outcome"]]);
    let mut sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t (a bigint)");
    sandbox.allow_gates();
    let mut cluster = Cluster::start(&sandbox, 0);
    let url = cluster.url.clone();

    let impatient = "SET redeal.job.workerWait=1ms; INSERT INTO t VALUES (1)";
    let error = sandbox.python("flight_results.outcome", &[&url, impatient]);
    assert_eq!(
        code_and_outcome(&error),
        json!([FAILED_PRECONDITION, "failed"]),
        "{error}"
    );

    cluster.add_worker();
    let script = "INSERT INTO t VALUES (2); INSERT INTO t SELECT 1 DIV (a - 2) FROM t";
    let error = sandbox.python("flight_results.outcome", &[&url, script]);
    assert_eq!(
        code_and_outcome(&error),
        json!([FAILED_PRECONDITION, "partial"]),
        "{error}"
    );
    assert!(error.to_string().contains("t version 1"), "{error}");

    sandbox.hold(Phase::Commit, 0);
    let insert = "INSERT INTO t VALUES (3)";
    let client = sandbox.start_python("flight_results.outcome", &[&url, insert]);
    sandbox.wait_until_held(Phase::Commit, &mut cluster.coordinator);
    cluster.coordinator.kill();
    let error = client.wait().rows().remove(0);
    assert_eq!(
        code_and_outcome(&error),
        json!([UNAVAILABLE, null]),
        "{error}"
    );
}
