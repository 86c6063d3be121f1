//! Each job here would go on for hours. A test cancels it, and then waits for what can happen only
//! once its work has stopped.

use std::fs;
use std::io::Read;
use std::net::TcpListener;

use serde_json::json;

use crate::harness::{Cluster, Process, Sandbox, eventually};

/// A thread that has computed for this many hundredths of a second is past its job's preparations.
const BUSY_TICKS: u64 = 40;

/// The processor time of each of the process's threads with this name, in hundredths of a second.
fn ticks_of_threads(process: &Process, name: &str) -> Vec<u64> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap() {
        // A thread may end at any moment.
        let stat = fs::read_to_string(thread.unwrap().path().join("stat")).unwrap_or_default();
        if let Some((_, fields)) = stat.split_once(&format!("({name}) ")) {
            let user_and_system = fields.split(' ').skip(11).take(2);
            found.push(
                user_and_system
                    .map(|ticks| ticks.parse::<u64>().unwrap())
                    .sum(),
            );
        }
    }
    found
}

fn ticks_of(process: &Process, name: &str) -> u64 {
    ticks_of_threads(process, name).into_iter().sum()
}

fn interrupt(client: Process) {
    client.signal("INT");
    client.wait().failed(130, &["the job was cancelled"]);
}

fn wait_until_nothing_plans(cluster: &Cluster, case: &str) {
    eventually(&format!("the planner has stopped {case}"), || {
        let planners = ticks_of_threads(&cluster.coordinator, "planner");
        planners.is_empty().then_some(())
    });
}

#[test]
fn a_task_stops_in_any_long_operator_and_its_slot_runs_the_next_query() {
    let cases = [
        (
            "a cross join",
            "SELECT count(*) FROM range(8000) a, range(8000) b, range(8000) c, range(8000) d",
        ),
        (
            "a join of nested loops",
            "SELECT count(*) FROM range(8000) a, range(8000) b, range(8000) c \
             WHERE a.id + b.id + c.id < 0",
        ),
        (
            "a hash join of equal keys",
            "WITH t AS (SELECT explode(array_repeat(id, 200000)) AS k FROM range(1)) \
             SELECT count(*) FROM t a JOIN t b USING (k)",
        ),
        (
            "a semi join of equal keys, whose condition needs every pair",
            "WITH t AS (SELECT explode(array_repeat(id, 200000)) AS k FROM range(1)) \
             SELECT count(*) FROM t a LEFT SEMI JOIN t b ON a.k = b.k AND a.k + b.k >= 0",
        ),
        (
            "a sort",
            "SELECT a.id FROM range(8000) a, range(8000) b, range(8000) c SORT BY a.id * b.id % 97",
        ),
        (
            "a window",
            "SELECT max(p) FROM (SELECT percentile(id, 0.5) \
             OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS p \
             FROM range(50000))",
        ),
        (
            "generators",
            "SELECT count(*) FROM range(1) \
             LATERAL VIEW explode(sequence(id, 300)) AS a \
             LATERAL VIEW explode(sequence(0, 300)) AS b \
             LATERAL VIEW explode(sequence(0, 300)) AS c \
             LATERAL VIEW explode(sequence(0, 300)) AS d \
             LATERAL VIEW explode(sequence(0, 300)) AS e",
        ),
        (
            "a regular expression",
            "SELECT count(*) FROM range(8000) \
             WHERE concat(repeat('a', 16), id) RLIKE '^(a|a(?=a))*(?<!a)b'",
        ),
        (
            "a LIKE",
            "SELECT repeat('a', 2000000 + id) LIKE concat('%', repeat('a_', 50000), 'b%') \
             FROM range(1)",
        ),
        (
            "an edit distance",
            "SELECT levenshtein(repeat('a', 2000000 + id), repeat('b', 2000000)) FROM range(1)",
        ),
    ];
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, 1);
    let worker = &cluster.workers[0];
    for (case, query) in cases {
        let before = ticks_of(worker, "task");
        let mut client = cluster.start_sql(&[], query);
        eventually(&format!("the slot is busy with {case}"), || {
            client.assert_running();
            (ticks_of(worker, "task") > before + BUSY_TICKS).then_some(())
        });
        interrupt(client);

        let mut next = cluster.start_sql(&[], "SELECT count(*) AS n FROM range(3)");
        eventually(&format!("the slot is free after {case}"), || {
            next.has_ended().then_some(())
        });
        assert_eq!(next.wait().rows(), [json!({"n": 3})], "{case}");
    }
}

#[test]
fn the_planner_stops_folding_a_constant() {
    let sandbox = Sandbox::new();
    let cluster = Cluster::start(&sandbox, 0);
    let query = "SELECT aggregate(sequence(1, 1000000), 0L, \
        (total, x) -> total + size(array_distinct(sequence(x, x + 100000))))";
    let mut client = cluster.start_sql(&[], query);
    eventually("the planner is busy", || {
        client.assert_running();
        (ticks_of(&cluster.coordinator, "planner") > BUSY_TICKS).then_some(())
    });
    interrupt(client);
    wait_until_nothing_plans(&cluster, "folding");
}

#[test]
fn the_planner_stops_waiting_for_a_store_and_hangs_up() {
    let silent_store = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sandbox = Sandbox::new();
    sandbox.use_s3(&silent_store.local_addr().unwrap().to_string());
    sandbox.set("AWS_TIMEOUT", "10h");
    let cluster = Cluster::start(&sandbox, 0);
    for query in [
        "SELECT * FROM t",
        "SELECT * FROM parquet.`s3://lake/warehouse/files`",
    ] {
        let client = cluster.start_sql(&[], query);
        let (mut request, _) = silent_store.accept().unwrap();
        request.read_exact(&mut [0]).unwrap();
        interrupt(client);
        wait_until_nothing_plans(&cluster, query);

        request.set_nonblocking(true).unwrap();
        eventually("the request is given up", || {
            matches!(request.read(&mut [0; 4096]), Ok(0)).then_some(())
        });
    }
}
