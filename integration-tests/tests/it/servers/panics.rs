//! A panic in the leader's shared state ends the leader. One in a job's driver ends only that job.

use redeal_common::Fault;
use serde_json::json;

use crate::harness::{Cluster, Failover, Sandbox};

const CREATE: &str = "CREATE TABLE t AS SELECT id FROM range(3)";

#[test]
fn a_panic_under_the_schedulers_lock_ends_the_leader_and_a_standby_finishes_the_job() {
    let mut sandbox = Sandbox::new();
    sandbox.plant(Fault::LongLease, "1");
    let mut cluster = Failover::start(&sandbox, 1);
    drop(cluster.coordinators.pop());
    let mut faulty = cluster.start_coordinator(1, &[("REDEAL_FAULT_SchedulerPanic", "1")]);
    let first = cluster.coordinators.remove(0);
    first.signal("TERM");
    first.wait().succeeded();
    faulty.wait_for_line("leading in term");
    let mut standby = cluster.start_coordinator(0, &[]);
    standby.wait_for_line("standing by for");

    cluster.start_sql(&[], CREATE).wait().succeeded();
    assert_eq!(sandbox.last_report()["leader_changes"], 1);
    let ended = faulty.wait();
    assert_eq!(ended.status, Some(1));
    assert!(
        ended.stderr.contains("error: the leader has stopped"),
        "{}",
        ended.stderr
    );
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n, sum(id) AS total FROM t"),
        [json!({"n": 3, "total": 3})]
    );
}

#[test]
fn without_a_standby_the_client_is_told_and_nothing_commits() {
    let mut sandbox = Sandbox::new();
    sandbox.plant(Fault::SchedulerPanic, "1");
    let alone = sandbox.try_sql(CREATE);
    assert_eq!(alone.status, Some(4), "{}", alone.stderr);
    assert!(
        alone.stderr.contains("the leader has stopped"),
        "{}",
        alone.stderr
    );

    let cluster = Cluster::start(&sandbox, 1);
    cluster
        .start_sql(&[], CREATE)
        .wait()
        .failed(4, &["is unknown"]);
    assert_eq!(cluster.coordinator.wait().status, Some(1));
    assert!(!sandbox.path("warehouse/t/_delta_log").exists());
}

#[test]
fn a_panic_in_a_driver_fails_its_job_alone() {
    let mut sandbox = Sandbox::new();
    sandbox.plant(Fault::DriverPanic, "doomed");
    let cluster = Cluster::start(&sandbox, 1);
    let doomed = cluster.start_sql(&[], "CREATE TABLE doomed AS SELECT 1 AS id");
    doomed
        .wait()
        .failed(1, &["internal error: a planted fault"]);
    assert!(!sandbox.path("warehouse/doomed").exists());
    cluster.start_sql(&[], CREATE).wait().succeeded();
}
