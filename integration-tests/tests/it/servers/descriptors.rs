//! Servers under a limit on open files.

use std::fs;
use std::net::TcpStream;

use serde_json::json;

use crate::harness::{Cluster, Process, Sandbox, eventually};

/// A sandbox whose processes start after this `ulimit` command.
fn limited(ulimit: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    let script = format!("ulimit {ulimit} && exec \"$@\"");
    sandbox.wrapper = ["sh", "-c", &script, "sh"].map(String::from).into();
    sandbox
}

fn open_files(process: &Process) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid()));
    descriptors.unwrap().count()
}

#[test]
fn all_of_250_appends_at_once_commit_under_a_limit_of_1024() {
    const APPENDS: u64 = 250;
    let sandbox = limited("-n 1024");
    sandbox.sql("CREATE TABLE t (id BIGINT)");
    let mut cluster = Cluster::start(&sandbox, 0);
    let append = |id| cluster.start_sql(&[], &format!("INSERT INTO t VALUES ({id})"));
    let mut clients: Vec<_> = (0..APPENDS).map(append).collect();
    for (id, client) in (0..).zip(&mut clients) {
        eventually("the append is planned", || {
            // On a busy machine, a client may give up before it has sent its statement.
            if client.has_ended() {
                let refused = std::mem::replace(client, append(id));
                refused.wait().failed(1, &["it does not answer"]);
            }
            client
                .stderr()
                .contains("waiting for a worker")
                .then_some(())
        });
    }
    let held = open_files(&cluster.coordinator);
    assert!(
        held < APPENDS as usize + 64,
        "a job holds more than its connection: {held}"
    );

    cluster.add_worker();
    for client in clients {
        client.wait().succeeded();
    }
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n, count(DISTINCT id) AS ids FROM t"),
        [json!({"n": APPENDS, "ids": APPENDS})]
    );
    let log = cluster.coordinator.stderr();
    assert!(
        !log.contains("panicked") && !log.contains("Too many"),
        "{log}"
    );
}

#[test]
fn a_crowd_of_connections_leaves_a_job_its_files_and_is_served_in_turn() {
    const LIMIT: usize = 256;
    let sandbox = limited(&format!("-n {LIMIT}"));
    let mut cluster = Cluster::start(&sandbox, 0);
    cluster
        .coordinator
        .wait_for_line("allows only 64 jobs at once");
    let mut client = cluster.start_sql(&[], "CREATE TABLE t AS SELECT 1 AS id; SELECT id FROM t");
    client.wait_for_line("waiting for a worker");
    client.signal("STOP");
    cluster.add_worker();

    let address = cluster.url.trim_start_matches("http://");
    let crowd: Vec<_> = (0..LIMIT)
        .map(|_| TcpStream::connect(address).unwrap())
        .collect();
    cluster
        .coordinator
        .wait_for_line("further connections wait, since 128 are open");
    client.signal("CONT");
    assert_eq!(client.wait().rows(), [json!({"id": 1})]);

    drop(crowd);
    let later = cluster.start_sql(&[], "SELECT count(*) AS n FROM t");
    assert_eq!(later.wait().rows(), [json!({"n": 1})]);
}

#[test]
fn the_soft_limit_is_raised_to_the_hard_one() {
    let sandbox = limited("-Sn 64");
    let cluster = Cluster::start(&sandbox, 1);
    for process in [&cluster.coordinator, &cluster.workers[0]] {
        let limits = fs::read_to_string(format!("/proc/{}/limits", process.pid())).unwrap();
        let (_, rest) = limits.split_once("Max open files").unwrap();
        let soft_and_hard: Vec<_> = rest.split_whitespace().take(2).collect();
        assert_eq!(soft_and_hard[0], soft_and_hard[1]);
    }
}

#[test]
fn a_statement_that_runs_out_of_descriptors_says_so_and_changes_nothing() {
    let mut sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t AS SELECT 0 AS id");
    // Each further descriptor takes the statement to a later place at which it can fail.
    let mut refusals = 0;
    for limit in 12.. {
        sandbox.wrapper = limited(&format!("-n {limit}")).wrapper;
        let outcome = sandbox.try_sql("INSERT INTO t SELECT id + 1 FROM t");
        if outcome.status == Some(0) {
            break;
        }
        outcome.failed(1, &["Too many open files"]);
        refusals += 1;
    }
    assert!(refusals > 0);
    sandbox.wrapper.clear();
    assert_eq!(
        sandbox.sql("SELECT id FROM t ORDER BY id"),
        [json!({"id": 0}), json!({"id": 1})]
    );
}
