//! What keeps a lost worker from costing much: readers that resume, a drain that hands its output
//! over, and the shuffle store. Every job here must commit the bytes of a quiet run without a store.

use redeal_common::{Fault, Phase};
use serde_json::Value;

use super::{Bookings, STATEMENTS};
use crate::harness::{Failover, Minio, Mishap, Process, Proxy, Sandbox, eventually, read_files};
use crate::restate::SEED;

const WORKERS: usize = 3;
const STORED: &str = "the shuffle store has the output of";
const TAKEN_OVER: &str = "has taken over the output of";

/// A job whose map stage is done, and of which each worker holds a writer that has yet to fetch.
struct Held<'a> {
    sandbox: &'a Sandbox,
    cluster: Failover<'a>,
    client: Process,
    maps: usize,
}

fn sandbox(store: Option<&str>) -> Sandbox {
    let mut sandbox = Bookings::get().sandbox();
    sandbox.set(
        "REDEAL_LOG",
        "redeal_coordinator=debug,redeal_worker=debug,redeal=info",
    );
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    sandbox.set("REDEAL_DRAIN_TIMEOUT", "10m");
    sandbox.plant(Fault::LongLease, "1");
    if let Some(store) = store {
        sandbox.set("REDEAL_SHUFFLE_STORE", store);
    }
    sandbox
}

fn start_sql(cluster: &Failover, sql: &str) -> Process {
    let flags = [&SEED[..], &["--set", "redeal.task.speculation=off"]].concat();
    cluster.start_sql(&flags, sql)
}

fn wait_for_lines(process: &Process, text: &str, count: usize) {
    eventually(text, || {
        (process.stderr().matches(text).count() >= count).then_some(())
    });
}

/// Ends the leader's term, and waits until the standby has all workers.
fn change_leader(cluster: &mut Failover) {
    let old = cluster.coordinators.remove(0);
    old.signal("TERM");
    old.wait();
    wait_for_lines(
        &cluster.coordinators[0],
        "joined from",
        cluster.workers.len(),
    );
}

/// Returns the causes of the retries in one stage.
fn causes(report: &Value, stage: u64) -> Vec<&str> {
    let retries = report["retries"].as_array().unwrap().iter();
    let own = retries.filter(|retry| retry["stage"] == stage);
    own.map(|retry| retry["cause"].as_str().unwrap()).collect()
}

impl<'a> Held<'a> {
    fn start(sandbox: &'a Sandbox) -> Self {
        Self::after_writers(sandbox, 0)
    }

    /// Lets so many writers finish first.
    fn after_writers(sandbox: &'a Sandbox, finished: u32) -> Self {
        let mut cluster = Failover::start(sandbox, WORKERS);
        sandbox.hold(Phase::Fetch, finished);
        let client = start_sql(&cluster, STATEMENTS[1]);
        for worker in &mut cluster.workers {
            sandbox.wait_until_held(Phase::Fetch, worker);
        }
        let maps = cluster.list("jobs")[0]["stages"][0]["tasks"].as_u64();
        Self {
            sandbox,
            cluster,
            client,
            maps: maps.unwrap() as usize,
        }
    }

    fn wait_for_uploads(&self) {
        wait_for_lines(&self.cluster.coordinators[0], STORED, self.maps);
    }

    /// Takes the worker that has run the most tasks, and returns it with their number.
    fn take_busiest_worker(&mut self) -> (Process, usize) {
        let listed = self.cluster.list("workers");
        let done = |worker: &&Value| worker["tasks_done"].as_u64().unwrap() as usize;
        let busiest = listed.iter().max_by_key(done).unwrap();
        let workers = &mut self.cluster.workers;
        let at = workers.iter().position(|own| busiest["pid"] == own.pid());
        (workers.remove(at.unwrap()), done(&busiest))
    }

    /// Kills the busiest worker, and returns the number of outputs that it held.
    fn kill_worker(&mut self) -> usize {
        let (worker, outputs) = self.take_busiest_worker();
        worker.kill();
        self.cluster.coordinators[0].wait_for_line("was lost");
        outputs
    }

    /// Lets the job finish, and checks its bytes. Returns its report, and the cluster, which may
    /// still have to clean up.
    fn finish(self) -> (Value, Failover<'a>) {
        self.sandbox.release(Phase::Fetch);
        self.client.wait().succeeded();
        Bookings::get().assert_restated(1, &read_files(&self.sandbox.path("warehouse")));
        (self.sandbox.last_report(), self.cluster)
    }
}

fn wait_until_store_is_clean(sandbox: &Sandbox) {
    // The files are only counted, since one may vanish at any time.
    fn is_empty(folder: &std::path::Path) -> bool {
        let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries.all(|entry| entry.path().is_dir() && is_empty(&entry.path()))
    }
    eventually("the store is clean", || {
        is_empty(&sandbox.path("store")).then_some(())
    });
}

#[test]
fn readers_wait_for_a_lost_input_and_go_on() {
    let sandbox = sandbox(None);
    let mut job = Held::start(&sandbox);
    // New workers make the lost output again, but only once both readers have missed it.
    sandbox.hold(Phase::Map, 0);
    let (worker, lost) = job.take_busiest_worker();
    worker.kill();
    job.cluster.coordinators[0].wait_for_line("was lost");
    let start_spare = |number| job.cluster.start_worker(WORKERS + number, &[]);
    let mut spares: Vec<_> = (0..lost).map(start_spare).collect();
    for spare in &mut spares {
        sandbox.wait_until_held(Phase::Map, spare);
    }
    sandbox.release(Phase::Fetch);
    wait_for_lines(
        &job.cluster.coordinators[0],
        "waits for a lost input",
        WORKERS - 1,
    );
    sandbox.release(Phase::Map);
    sandbox.hold(Phase::Fetch, u32::MAX);

    let (report, _) = job.finish();
    assert_eq!(causes(&report, 0), vec!["output lost"; lost]);
    assert_eq!(causes(&report, 1), ["worker lost"]);
}

#[test]
fn a_reader_gives_up_its_slot_if_a_lost_input_has_no_other() {
    let sandbox = sandbox(None);
    let mut job = Held::start(&sandbox);
    job.kill_worker();
    let (report, _) = job.finish();
    assert!(causes(&report, 1).contains(&"input lost"), "{report}");
}

#[test]
fn a_draining_worker_hands_its_output_over_and_a_new_leader_finds_it() {
    let sandbox = sandbox(None);
    let mut job = Held::after_writers(&sandbox, 3);
    let (worker, _) = job.take_busiest_worker();
    let log = worker.stderr();
    let is_map = |line: &&str| line.contains("task ended") && line.contains("stage=0");
    let outputs = log.lines().filter(is_map).count();
    assert!(outputs > 0, "{log}");
    worker.signal("TERM");
    wait_for_lines(&job.cluster.coordinators[0], TAKEN_OVER, outputs);
    worker.kill();
    job.cluster.coordinators[0].wait_for_line("was lost");
    change_leader(&mut job.cluster);
    let (report, _) = job.finish();
    assert!(causes(&report, 0).is_empty(), "{report}");
}

#[test]
fn a_hand_over_that_is_cut_off_costs_only_the_output() {
    let sandbox = sandbox(None);
    let mut job = Held::start(&sandbox);
    sandbox.hold(Phase::HandOver, 0);
    let (worker, outputs) = job.take_busiest_worker();
    worker.signal("TERM");
    eventually("a copy is about to be made", || {
        let mut heirs = job.cluster.workers.iter();
        heirs
            .any(|heir| sandbox.has_reached(Phase::HandOver, heir))
            .then_some(())
    });
    worker.kill();
    sandbox.release(Phase::HandOver);
    let (report, _) = job.finish();
    assert_eq!(causes(&report, 0), vec!["output lost"; outputs]);
}

#[test]
fn stored_output_outlives_every_worker_and_the_leader() {
    let sandbox = sandbox(Some("store"));
    let mut job = Held::start(&sandbox);
    job.wait_for_uploads();
    assert_eq!(read_files(&sandbox.path("store")).len(), job.maps);
    job.cluster.workers.clear();
    let mut worker = job.cluster.start_worker(WORKERS, &[]);
    sandbox.wait_until_held(Phase::Fetch, &mut worker);
    job.cluster.workers.push(worker);
    change_leader(&mut job.cluster);
    let (report, _cluster) = job.finish();
    assert!(causes(&report, 0).is_empty(), "{report}");
    wait_until_store_is_clean(&sandbox);
}

#[test]
fn an_upload_that_is_cut_off_is_not_relied_on() {
    let sandbox = sandbox(Some("store"));
    sandbox.hold(Phase::Upload, 0);
    let mut job = Held::start(&sandbox);
    let outputs = job.kill_worker();
    sandbox.release(Phase::Upload);
    let (report, _cluster) = job.finish();
    assert_eq!(causes(&report, 0), vec!["output lost"; outputs]);
    wait_until_store_is_clean(&sandbox);
}

#[test]
fn an_object_that_is_damaged_short_or_missing_is_made_again() {
    let sandbox = sandbox(Some("store"));
    let mut job = Held::start(&sandbox);
    job.wait_for_uploads();
    for (at, (name, mut bytes)) in read_files(&sandbox.path("store")).into_iter().enumerate() {
        let path = sandbox.path("store").join(name);
        let last = bytes.len() - 1;
        match at % 4 {
            0 => bytes[20] ^= 1,
            1 => bytes[last] ^= 1,
            2 => bytes.truncate(last / 2),
            _ => bytes.clear(),
        }
        std::fs::write(&path, &bytes).unwrap();
        if bytes.is_empty() {
            std::fs::remove_file(path).unwrap();
        }
    }
    let outputs = job.kill_worker();
    let (report, _) = job.finish();
    assert_eq!(causes(&report, 0), vec!["output lost"; outputs]);
}

#[test]
fn a_store_in_a_bucket_serves_lost_output_and_one_that_is_away_fails_no_job() {
    for is_away in [false, true] {
        let mut sandbox = sandbox(Some("s3://lake/shuffle"));
        let minio = Minio::start(&sandbox);
        let proxy = Proxy::to(&minio.address);
        sandbox.use_s3(&proxy.address);
        sandbox.set("REDEAL_WAREHOUSE", "warehouse");
        sandbox.set("REDEAL_STORE_RETRIES", "1");
        let mut job = Held::start(&sandbox);
        job.wait_for_uploads();
        assert_eq!(minio.files("shuffle").len(), job.maps);
        proxy.spoil(move |_| is_away.then_some(Mishap::ServerError));
        let outputs = job.kill_worker();
        if is_away {
            sandbox.hold(Phase::Fetch, u32::MAX);
            job.client.wait_for_line("the shuffle store is away");
        }
        let (report, _cluster) = job.finish();
        let lost = if is_away { outputs } else { 0 };
        assert_eq!(causes(&report, 0), vec!["output lost"; lost]);
        proxy.spoil(|_| None);
        eventually("the store is clean", || {
            minio.files("shuffle").is_empty().then_some(())
        });
    }
}

#[test]
fn the_store_is_cleaned_after_a_cancelled_job_and_after_a_crash_without_etcd() {
    let sandbox = sandbox(Some("store"));
    let job = Held::start(&sandbox);
    job.wait_for_uploads();
    let left_by_a_crash = read_files(&sandbox.path("store"));
    let cancel = job.cluster.ask(&["jobs", "cancel", &job.cluster.job()]);
    cancel.wait().succeeded();
    wait_until_store_is_clean(&sandbox);
    drop(job);

    let foreign = ("notes/0/0123456789abcdef/kept".to_owned(), Vec::new());
    for (name, bytes) in left_by_a_crash.into_iter().chain([foreign.clone()]) {
        let path = sandbox.path("store").join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    let _coordinator = sandbox.start(&["coordinator", "--listen", "127.0.0.1:0"]);
    eventually("only the foreign file is left", || {
        let found = sandbox
            .command("find")
            .args(["store", "-type", "f"])
            .output();
        (found.unwrap().stdout == format!("store/{}\n", foreign.0).as_bytes()).then_some(())
    });
}

/// Each of its four keys takes several files, and its equal rows must meet.
const TWO_PASSES: &str = "CREATE TABLE large TBLPROPERTIES ('delta.targetFileSize' = '64KB') AS
    SELECT * FROM t UNION DISTINCT SELECT * FROM arrivals DISTRIBUTE BY cast(rand() * 4 AS int)";

#[test]
fn a_second_pass_gives_the_same_bytes_under_churn_and_changes_of_leader() {
    let quiet = Bookings::get().sandbox();
    quiet.start_sql(&SEED, TWO_PASSES).wait().succeeded();
    let stages = |sandbox: &Sandbox| sandbox.last_report()["stages"].as_array().unwrap().len();
    assert_eq!(stages(&quiet), 3);

    let cases = [
        (None, Phase::Refine, 0),
        (Some("store"), Phase::Refine, 2),
        (None, Phase::Fetch, 2),
        (None, Phase::Commit, 0),
    ];
    for (store, phase, first) in cases {
        let sandbox = sandbox(store);
        let mut cluster = Failover::start(&sandbox, 2);
        sandbox.hold(phase, first);
        let client = start_sql(&cluster, TWO_PASSES);
        let held = match phase {
            Phase::Commit => &mut cluster.coordinators[..1],
            _ => &mut cluster.workers,
        };
        for process in held {
            sandbox.wait_until_held(phase, process);
        }
        cluster.workers.remove(0).kill();
        cluster.workers.push(cluster.start_worker(2, &[]));
        cluster.workers[1].wait_for_line("joined as worker");
        change_leader(&mut cluster);
        cluster.workers[0].signal("TERM");
        sandbox.release(phase);
        client.wait().succeeded();
        assert_eq!(
            sandbox.added_files("large", 0),
            quiet.added_files("large", 0),
            "{phase:?}"
        );
        assert_eq!(
            sandbox.last_report()["ledger"],
            quiet.last_report()["ledger"],
            "{phase:?}"
        );
    }
}
