//! What an earlier build stored opens whole. A fixture never changes: a new format adds another.
//!
//! `fixtures/1.tar.gz` holds a warehouse with the script that made it, and the keys of an etcd
//! whose leader was killed as it was about to commit one more job. `job-keys-1.tar.gz` holds a
//! warehouse whose keyed script failed at its last statement. `definitions-1.tar.gz` holds
//! another, with a view, a function, a database's location, a dropped partition and a variable.
//! `iceberg-2.tar.gz` holds an Iceberg table and its keyed script, whose first snapshots have expired.

use std::fs;

use serde_json::json;

use crate::harness::{Disks, Etcd, Process, Sandbox, eventually, own_host};

/// Stored paths are absolute, so the fixture is unpacked where it was made, in a mount namespace.
fn unpacked(fixture: &str) -> (Sandbox, Disks) {
    let (mut sandbox, disks) = (Sandbox::new(), Disks::at(&["/mnt".into()]));
    let archive = format!("{}/fixtures/{fixture}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let archive = fs::File::open(archive).unwrap();
    sandbox.wrapper = disks.0.wrapper();
    sandbox.set("REDEAL_WAREHOUSE", "/mnt/warehouse");
    Process::start(
        sandbox
            .command("tar")
            .args(["-xz", "-C", "/mnt"])
            .stdin(archive),
    )
    .wait()
    .succeeded();
    (sandbox, disks)
}

#[test]
fn tables_names_receipts_and_job_keys_of_format_1() {
    let (sandbox, _disks) = unpacked("1");
    let rows = sandbox.sql(
        "SELECT count(*) AS n, sum(id) AS ids, count(day) AS days, max(http.uri) AS uri FROM events;
         SELECT count(*) AS n FROM events VERSION AS OF 0; SELECT * FROM crm.users ORDER BY id; SELECT * FROM arrivals",
    );
    let expected = json!([
        {"n": 31, "ids": 535, "days": 21, "uri": "/9"}, {"n": 30},
        {"id": 1, "name": "new", "seen": 2}, {"id": 3, "name": "third", "seen": 1}, {"id": 7, "note": "a;b"},
    ]);
    assert_eq!(json!(rows), expected);

    let before = sandbox.reports().len();
    sandbox
        .start(&[
            "sql",
            "-f",
            "/mnt/script.sql",
            "--job-key",
            "fixture",
            "--report",
            "report.jsonl",
        ])
        .wait()
        .succeeded();
    assert!(
        sandbox.reports()[before..]
            .iter()
            .all(|report| report["state"] == "skipped")
    );
    for table in ["events", "crm.users"] {
        sandbox.start(&["verify", table]).wait().succeeded();
    }
    // Another build may give other bytes, but it must be able to try.
    let replayed = sandbox.sql("VERIFY REPLAY events VERSION AS OF 0");
    assert!(
        replayed[0]["detail"]
            .as_str()
            .unwrap()
            .contains("the build differs")
    );
    sandbox.sql("INSERT INTO crm.users VALUES (3, 'later', 2); OPTIMIZE events; VACUUM events RETAIN 0 HOURS");
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n FROM crm.users"),
        [json!({"n": 2})]
    );
}

#[test]
fn jobs_in_etcd_of_format_1() {
    let (sandbox, disks) = unpacked("1");
    let etcd = Etcd::cluster(&sandbox, &[own_host()]).remove(0);
    for line in fs::read_to_string(disks.reach("/mnt/etcd.txt".as_ref()))
        .unwrap()
        .lines()
    {
        let (key, hex) = line.split_once(' ').unwrap();
        etcd.put(
            key,
            &Vec::from_iter(
                (0..hex.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()),
            ),
        );
    }
    let mut coordinator = sandbox.start(&[
        "coordinator",
        "--listen",
        "127.0.0.1:0",
        "--etcd",
        &etcd.url,
    ]);
    let url = coordinator.wait_for_line("listening on ");
    let jobs = eventually("the last job has ended", || {
        let jobs = sandbox
            .start(&["jobs", "--all", "--coordinator", &url, "--format", "jsonl"])
            .wait()
            .rows();
        jobs.iter()
            .all(|job| job["state"] != "committing")
            .then_some(jobs)
    });
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| job["state"].as_str().unwrap())),
        ["committed"; 10]
    );
    assert_eq!(
        sandbox.sql("SELECT count(*) AS n, max(id) AS last FROM events"),
        [json!({"n": 22, "last": 200})]
    );
}

#[test]
fn records_of_job_keys_of_format_1() {
    let (sandbox, _disks) = unpacked("job-keys-1");
    let rerun = || {
        let mut arguments = vec!["sql", "-f", "/mnt/script.sql", "--job-key", "fixture"];
        arguments.extend(["--hivevar", "ready=true"]);
        sandbox.start(&arguments).wait()
    };
    sandbox.sql("INSERT OVERWRITE s SELECT 'another'");
    rerun().failed(
        3,
        &["after its job 5, in line 5, version 1 has changed rows of s"],
    );
    assert_eq!(sandbox.sql("SELECT * FROM fin"), [json!({"ds": "first"})]);
}

#[test]
fn definitions_and_variables_of_format_1() {
    let (sandbox, _disks) = unpacked("definitions-1");
    let mut rerun = vec!["sql", "-f", "/mnt/script.sql", "--job-key", "fixture"];
    rerun.extend(["--hivevar", "ready=true"]);
    sandbox.start(&rerun).wait().succeeded();
    let rows = sandbox.sql(
        "DROP TABLE IF EXISTS dw.visitor; SELECT sum(id) AS n FROM dw.doubled;
         SELECT sum(id) AS n FROM guest; SELECT sum(id) AS n FROM landed",
    );
    assert_eq!(json!(rows), json!([{"n": 60}, {"n": 6}, {"n": 20}]));
    sandbox.start(&["verify", "dw.visits"]).wait().succeeded();
    // The replay needs the view, the function and the variable that the receipt holds.
    sandbox.sql("DROP VIEW dw.doubled; VERIFY REPLAY dw.visits VERSION AS OF 1");
}

#[test]
fn receipts_and_job_keys_of_an_iceberg_table() {
    let (sandbox, _disks) = unpacked("iceberg-2");
    let events = "iceberg.`/mnt/events`";
    // The warehouse has no records of the key, so only the table can tell what has been done.
    let rerun = ["sql", "-f", "/mnt/script.sql", "--job-key", "fixture"];
    sandbox.start(&rerun).wait().succeeded();
    let rows = sandbox.sql(&format!(
        "SELECT count(*) AS n, sum(id) AS ids FROM {events};
         SELECT max(version) AS version FROM (DESCRIBE HISTORY {events})"
    ));
    assert_eq!(json!(rows), json!([{"n": 6, "ids": 24}, {"version": 4}]));
    sandbox.start(&["verify", events]).wait().succeeded();
}
