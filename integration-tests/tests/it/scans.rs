//! How a scan lists its files, deals them to tasks and fetches them.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Minio, Proxy, Sandbox};

/// Returns the number of tasks in the first stage of the latest job.
fn map_tasks(sandbox: &Sandbox) -> u64 {
    sandbox.last_report()["stages"][0]["tasks"]
        .as_u64()
        .unwrap()
}

fn is_data_read(head: &str) -> bool {
    head.to_lowercase().starts_with("get ") && head.contains(".parquet ")
}

#[test]
fn the_input_size_bounds_the_tasks_of_ranges_and_files() {
    let sandbox = Sandbox::new();
    let total = [json!({"total": 327_667_200})];
    let sum = |setting: &str, from: &str| {
        sandbox.sql(&format!("{setting} SELECT sum(id) AS total FROM {from}"))
    };
    assert_eq!(sum("", "range(25600)"), total);
    assert_eq!(map_tasks(&sandbox), 1);
    assert_eq!(sum("SET redeal.task.inputSize=1KB;", "range(25600)"), total);
    assert!(map_tasks(&sandbox) >= 100);

    let lines: String = (0..25_600).map(|id| format!("{{\"id\":{id}}}\n")).collect();
    std::fs::write(sandbox.path("ids.json"), &lines).unwrap();
    assert_eq!(sum("", "json.`ids.json`"), total);
    assert_eq!(map_tasks(&sandbox), 1);
    assert_eq!(
        sum("SET redeal.task.inputSize=8KB;", "json.`ids.json`"),
        total
    );
    assert!(map_tasks(&sandbox) >= lines.len() as u64 / 9000);
}

#[test]
fn a_large_scan_is_sized_by_the_columns_that_it_reads() {
    let sandbox = Sandbox::new();
    sandbox.python("scans.write_wide_files", &["40", "50", "4000"]);
    for format in ["parquet", "orc"] {
        let tasks_for = |value: &str, total: u64| {
            let rows = sandbox.sql(&format!(
                "SET redeal.task.inputSize=200KB; \
                 SELECT sum({value}) AS total FROM {format}.`{format}`"
            ));
            assert_eq!(rows, [json!({"total": total})], "{format}");
            map_tasks(&sandbox)
        };
        assert!(tasks_for("id", 49_000) <= 4, "{format}");
        assert_eq!(tasks_for("length(wide.blob)", 8_000_000), 40, "{format}");
    }
}

/// The requests for data files that a proxy has seen, and whether one waited in vain for others.
#[derive(Default)]
struct Arrivals {
    requests: HashSet<String>,
    was_alone: bool,
}

#[test]
fn small_files_are_fetched_several_at_once_with_one_request_each() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    // Each file is larger than the tail that is fetched for a footer.
    sandbox.sql(
        "CREATE TABLE t PARTITIONED BY (p) AS \
         SELECT id % 6 AS p, unhex(sha2(cast(id AS string), 512)) AS noise FROM range(6600)",
    );
    let files = minio.files("warehouse");
    assert_eq!(files.values().filter(|file| file.len() > 66_000).count(), 6);

    // The proxy holds the first reads back until three files have been asked for.
    let arrivals = Arc::new((Mutex::new(Arrivals::default()), Condvar::new()));
    let shared = Arc::clone(&arrivals);
    let target = minio.address.clone();
    let proxy = Proxy::routing(move |head| {
        if is_data_read(head) {
            let (state, changed) = &*shared;
            let mut state = state.lock().unwrap();
            state.requests.insert(head.lines().next().unwrap().into());
            changed.notify_all();
            let is_early = |state: &mut Arrivals| state.requests.len() < 3 && !state.was_alone;
            let waited = changed.wait_timeout_while(state, Duration::from_secs(20), is_early);
            let (mut state, wait) = waited.unwrap();
            state.was_alone |= wait.timed_out();
        }
        target.clone()
    });
    sandbox.use_s3(&proxy.address);
    let query = "SELECT sum(length(noise)) AS total FROM t";
    let rows = sandbox.start_sql(&["--slots", "1"], query).wait().rows();
    assert_eq!(rows, [json!({"total": 6600 * 64})]);
    assert!(!arrivals.0.lock().unwrap().was_alone);
    assert_eq!(proxy.count(is_data_read), 6);
}

#[test]
fn a_file_that_is_fetched_ahead_fails_only_a_task_that_reaches_it() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    sandbox.sql("CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 6 AS p FROM range(60)");
    let files = minio.files("warehouse");
    let late = files
        .keys()
        .filter(|name| name.contains("p=3/") || name.contains("p=5/"));
    minio.put(late.map(|name| (format!("warehouse/{name}"), b"cut".to_vec())));

    assert_eq!(
        sandbox.sql("SELECT id % 6 AS p FROM t LIMIT 1"),
        [json!({"p": 0})]
    );
    sandbox
        .try_sql("SELECT sum(id) FROM t")
        .failed(1, &["p=3/", "truncated"]);
}

#[test]
fn each_deletion_vector_is_fetched_without_the_others_in_its_file() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    let proxy = Proxy::to(&minio.address);
    sandbox.use_s3(&proxy.address);
    sandbox.sql(
        "CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES ('type'='mor') AS \
         SELECT id, id % 5 AS p FROM range(100000); \
         DELETE FROM t WHERE id % 3 = 0",
    );
    let left = |is_kept: fn(&u64) -> bool| {
        let total: u64 = (0..100_000).filter(is_kept).sum();
        [json!({"total": total})]
    };
    let sum = "SELECT sum(id) AS total FROM t";
    assert_eq!(sandbox.sql(sum), left(|id| id % 3 != 0));
    let is_vector_read = |head: &str| head.starts_with("get ") && head.contains("deletion_vector");
    assert_eq!(proxy.count(is_vector_read), 5);
    assert_eq!(
        proxy.count(|head| is_vector_read(head) && head.contains("range: bytes=")),
        4
    );

    // The survivors of a rewrite lack both the rows of the vectors and those of the job.
    sandbox.sql("ALTER TABLE t SET TBLPROPERTIES ('type'='cow'); DELETE FROM t WHERE id % 7 = 0");
    assert_eq!(sandbox.sql(sum), left(|id| id % 3 != 0 && id % 7 != 0));
}

#[test]
fn a_long_log_is_pruned_as_it_is_read_and_changes_still_find_their_files() {
    let sandbox = Sandbox::new();
    sandbox.python("scans.write_long_log", &["6000", "0"]);
    let ids = |filter: &str| -> Value {
        let query = format!("SELECT collect_list(id) AS ids FROM delta.`long` WHERE {filter}");
        sandbox.sql(&query)[0]["ids"].clone()
    };
    assert_eq!(
        ids("p = '7' AND id > 6014"),
        json!([6015, 8014, 8015, 10014, 10015])
    );
    assert_eq!(sandbox.last_report()["files_pruned"], 5997);
    assert_eq!(ids("id IN (15, 10014)"), json!([15, 10014]));

    sandbox.sql(
        "DELETE FROM delta.`long` \
         WHERE p = '7' AND id IN (SELECT max(id) FROM delta.`long` WHERE p = '7')",
    );
    assert_eq!(ids("p = '7' AND id > 8015"), json!([10014]));
}
