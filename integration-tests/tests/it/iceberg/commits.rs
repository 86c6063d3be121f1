//! Commits under races, lost replies and kills.

use redeal_common::Phase;
use serde_json::{Value, json};

use super::{OWN_NAME, T, assert_ids, with_table};
use crate::faults::STATEMENTS;
use crate::harness::{
    Failover, Held, Minio, Mishap, Process, Proxy, RestCatalog, Sandbox, eventually, is_rest_commit,
};
use crate::restate::SEED;

const CONFLICT: i32 = 3;
const IN_DOUBT: i32 = 4;

/// Makes the next commits meet these mishaps.
fn spoil_commits(proxy: &Proxy, mishaps: &[Mishap]) {
    let mut mishaps = Vec::from(mishaps).into_iter();
    proxy.spoil(move |head| is_rest_commit(head).then(|| mishaps.next()).flatten());
}

/// Makes the catalog take the next commit, and answer neither that request nor any later one.
fn vanish_after_commit(proxy: &Proxy) {
    let mut is_gone = false;
    proxy.spoil(move |head| {
        let mishap = is_gone.then_some(Mishap::Reset);
        is_gone |= is_rest_commit(head);
        mishap.or(is_gone.then_some(Mishap::ResetAfterwards))
    });
}

#[test]
fn a_commit_whose_request_or_reply_is_lost_is_made_once() {
    use Mishap::*;
    let (sandbox, catalog) = with_table();
    let mishaps = [
        ResetAfterwards,
        ErrorAfterwards,
        Reset,
        ServerError,
        Throttle,
        FalseSuccess,
    ];
    for (id, mishap) in (6..).zip(mishaps) {
        spoil_commits(&catalog.proxy, &[mishap]);
        sandbox.sql(&format!("INSERT INTO {T} VALUES ({id}, 0)"));
        assert_eq!(sandbox.last_report()["version"], id - 4, "{mishap:?}");
    }
    for (table, rest) in [("empty", "(id int)"), ("full", "AS SELECT 1 AS id")] {
        let mut posts = 0;
        // A table with rows is staged first.
        let last = if table == "full" { 2 } else { 1 };
        catalog.proxy.spoil(move |head| {
            posts += usize::from(is_rest_commit(head));
            (is_rest_commit(head) && posts == last).then_some(ResetAfterwards)
        });
        sandbox.sql(&format!("CREATE TABLE lake.db.{table} {rest}"));
    }
    assert_eq!(catalog.proxy.mishaps(), mishaps.len() + 2);
    assert_ids(&sandbox, &Vec::from_iter(0..12));
}

#[test]
fn a_job_in_doubt_keeps_its_files_and_its_rerun_finds_the_commit() {
    let (sandbox, catalog) = with_table();
    vanish_after_commit(&catalog.proxy);
    let insert = format!("INSERT INTO {T} VALUES (6, 0)");
    let run = || sandbox.start_sql(&["--job-key", "night"], &insert).wait();
    run().failed(IN_DOUBT, &["is unknown", "DESCRIBE HISTORY"]);
    catalog.proxy.spoil(|_| None);
    run().succeeded();
    assert_eq!(sandbox.last_report()["state"], "skipped");
    assert_ids(&sandbox, &[0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_commit_that_the_catalog_forbids_leaves_no_file() {
    let (sandbox, catalog) = with_table();
    let before = sandbox.contents("lake");
    spoil_commits(&catalog.proxy, &[Mishap::Echo]);
    let outcome = sandbox.try_sql(&format!("INSERT INTO {T} VALUES (6, 0)"));
    outcome.failed(1, &["403", "was not changed"]);
    assert_eq!(sandbox.contents("lake"), before);
}

#[test]
fn another_writer_is_in_the_way_only_of_a_job_that_depends_on_its_rows() {
    let (sandbox, _catalog) = with_table();
    let restate = format!("INSERT OVERWRITE {T} SELECT * FROM {T} WHERE p = 0");
    let delete = format!("DELETE FROM {T} WHERE id = 3");
    let compact = format!("OPTIMIZE {T} WHERE p = 1");
    let cases = [
        (&restate, ["append", "[[7, 1]]"], 0),
        (&restate, ["append", "[[6, 0]]"], CONFLICT),
        (&delete, ["append", "[[3, 1]]"], CONFLICT),
        (&delete, ["delete", "id = 5"], CONFLICT),
        (&delete, ["append", "[[9, 1]]"], 0),
        (&compact, ["append", "[[11, 1]]"], 0),
        (&compact, ["delete", "id = 11"], CONFLICT),
        (&restate, ["add_column", "note"], CONFLICT),
    ];
    for (statement, [function, argument], status) in cases {
        let mut held = Held::start(&sandbox, Phase::Commit, statement);
        assert!(held.arrives());
        sandbox.pyiceberg(function, &[OWN_NAME, argument]);
        let outcome = held.finish();
        let story = format!(
            "{statement} against {function} {argument}: {}",
            outcome.stderr
        );
        assert_eq!(outcome.status, Some(status), "{story}");
    }
    assert_ids(&sandbox, &[0, 1, 2, 4, 6, 7, 9]);
}

#[test]
fn a_new_delete_file_stops_a_job_that_rewrites_or_reads_its_rows() {
    let (sandbox, _catalog) = with_table();
    let cases = [
        (
            "positions",
            0,
            format!("OPTIMIZE {T} ZORDER BY (id)"),
            CONFLICT,
        ),
        (
            "positions",
            2,
            format!("INSERT INTO {T} SELECT 9, count(*) FROM {T} WHERE p = 0"),
            CONFLICT,
        ),
        (
            "positions",
            4,
            format!("DELETE FROM {T} WHERE p = 1 AND id = 1"),
            0,
        ),
        ("keys", 3, format!("OPTIMIZE {T} ZORDER BY (id)"), CONFLICT),
    ];
    for (kind, id, statement, status) in cases {
        let mut held = Held::start(&sandbox, Phase::Commit, &statement);
        assert!(held.arrives());
        sandbox.pyiceberg("delete_by_file", &[OWN_NAME, kind, &id.to_string()]);
        let outcome = held.finish();
        assert_eq!(
            outcome.status,
            Some(status),
            "{statement}: {}",
            outcome.stderr
        );
    }
    sandbox.sql(&format!("OPTIMIZE {T}"));
    assert_ids(&sandbox, &[5]);
}

/// Two tables in a bucket with the same rows, of which `quiet` has been restated without any fault.
struct Bookings {
    sandbox: Sandbox,
    catalog: RestCatalog,
    minio: Minio,
}

impl Bookings {
    fn new() -> Self {
        let mut sandbox = Sandbox::new();
        let minio = Minio::start(&sandbox);
        sandbox.use_s3(&minio.address);
        sandbox.allow_gates();
        let catalog = RestCatalog::with(&mut sandbox, "nothing", "s3://lake/warehouse/iceberg");
        let rows = "SELECT id, sha2(string(id), 256) AS guest, int(id DIV 10 % 4) AS day FROM range(30000)";
        sandbox.sql(&format!(
            "USE lake.db; CREATE TABLE arrivals AS {rows} WHERE id % 10 >= 6;
             CREATE TABLE t PARTITIONED BY (day) AS {rows} WHERE id % 10 < 8;
             ALTER TABLE t RENAME TO quiet;
             CREATE TABLE t PARTITIONED BY (day) AS {rows} WHERE id % 10 < 8"
        ));
        let quietly = STATEMENTS[0].replace(" t ", " quiet ");
        sandbox
            .start_sql(&Self::flags(), &quietly)
            .wait()
            .succeeded();
        Self {
            sandbox,
            catalog,
            minio,
        }
    }

    fn flags() -> Vec<&'static str> {
        [&SEED[..], &["--set", "redeal.database=lake.db"]].concat()
    }

    /// Returns the bytes of a table's files, which one restate must have written.
    fn restated(&self, table: &str) -> Vec<Vec<u8>> {
        let described = self.sandbox.pyiceberg("describe", &[table]);
        assert_eq!(described["operations"], json!(["append", "overwrite"]));
        let objects = self.minio.files("warehouse");
        let bytes_of = |path: &Value| {
            let path = path.as_str().unwrap();
            objects[path.trim_start_matches("s3://lake/warehouse/")].clone()
        };
        let files = described["files"].as_array().unwrap().iter();
        let mut files = Vec::from_iter(files.map(bytes_of));
        files.sort();
        files
    }

    fn assert_restated(&self) {
        assert!(self.restated("db.t") == self.restated("db.quiet"));
        assert_ids(&self.sandbox, &Vec::from_iter(0..30_000));
    }
}

/// Starts the restate, and waits until some process is held at a phase.
fn start_held(sandbox: &Sandbox, cluster: &Failover, phase: Phase) -> Process {
    sandbox.hold(phase, 0);
    let client = cluster.start_sql(&Bookings::flags(), STATEMENTS[0]);
    let mut processes = cluster.workers.iter().chain(&cluster.coordinators).cycle();
    eventually("the job is held", || {
        sandbox.has_reached(phase, processes.next()?).then_some(())
    });
    client
}

#[test]
fn the_restate_in_a_bucket_outlives_a_worker_and_the_leader() {
    let bookings = Bookings::new();
    let sandbox = &bookings.sandbox;
    let mut cluster = Failover::start(sandbox, 1);
    let client = start_held(sandbox, &cluster, Phase::Write);
    cluster.coordinators[0].signal("KILL");
    cluster.workers.clear();
    sandbox.release(Phase::Write);
    cluster.workers.push(cluster.start_worker(0, &[]));
    spoil_commits(&bookings.catalog.proxy, &[Mishap::ResetAfterwards]);
    client.wait().succeeded();

    assert_eq!(sandbox.last_report()["leader_changes"], 1);
    assert_eq!(bookings.catalog.proxy.mishaps(), 1);
    bookings.assert_restated();
}

#[test]
fn the_next_leader_finds_the_commit_whose_reply_the_last_one_never_got() {
    let bookings = Bookings::new();
    let sandbox = &bookings.sandbox;
    let mut cluster = Failover::start(sandbox, 1);
    let client = start_held(sandbox, &cluster, Phase::Commit);
    let proxy = &bookings.catalog.proxy;
    vanish_after_commit(proxy);
    sandbox.release(Phase::Commit);
    eventually("the leader looks for its commit", || {
        (proxy.mishaps() > 1).then_some(())
    });
    cluster.coordinators.remove(0).kill();
    proxy.spoil(|_| None);
    client.wait().succeeded();

    let report = sandbox.last_report();
    assert_eq!(report["state"], "committed");
    assert_eq!(report["leader_changes"], 1);
    bookings.assert_restated();
}
