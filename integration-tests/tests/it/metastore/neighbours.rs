//! Other versions of the metastore, Trino's upkeep of partitions, and earlier builds of redeal.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use redeal_common::Phase;
use serde_json::json;

use super::{fact, ids, three_partitions};
use crate::harness::{Failover, eventually, read_files, spark};

/// The methods that redeal may call. Each is in the Thrift interface of Hive 4.
const IN_HIVE_4: [&str; 11] = [
    "add_partitions",
    "alter_partitions_with_environment_context",
    "alter_table_with_environment_context",
    "create_table",
    "drop_partitions_req",
    "get_all_databases",
    "get_all_tables",
    "get_database",
    "get_partition_names",
    "get_partitions_by_names",
    "get_table_req",
];

#[test]
fn a_metastore_may_lack_get_table_as_hive_4_does_or_get_table_req_as_hive_1_does() {
    let mut sandbox = three_partitions("versions");
    let mut proxy = sandbox.start_python("hive.proxy", &[]);
    sandbox.set("REDEAL_METASTORE", &proxy.wait_for_line("listening on "));
    fs::write(sandbox.path("unknown"), "get_table").unwrap();
    sandbox.sql(
        "USE hive.versions; SHOW DATABASES; SHOW TABLES;
         INSERT OVERWRITE t VALUES (11, 1), (13, 3); CREATE TABLE u AS SELECT id FROM t;
         INSERT OVERWRITE u SELECT id + 1 FROM u; RESTORE t TO VERSION AS OF 0",
    );
    let log = proxy.stderr();
    let called = log.lines().filter_map(|line| line.strip_prefix("called "));
    assert_eq!(BTreeSet::from_iter(called), IN_HIVE_4.into());
    assert_eq!(ids(&sandbox, "versions.u"), json!([1, 3, 12, 14]));

    fs::write(sandbox.path("unknown"), "get_table_req").unwrap();
    assert_eq!(ids(&sandbox, "versions.t"), json!([0, 1, 2]));
    sandbox
        .try_sql("SELECT * FROM hive.versions.absent")
        .failed(2, &["does not exist"]);
}

#[test]
fn trinos_sync_of_partitions_finds_nothing_to_add_or_drop() {
    let sandbox = three_partitions("synced");
    let run = |sql: &str| {
        sandbox.sql(&format!("USE hive.synced; {sql}"));
        spark("SYNC synced.t")
    };
    assert_eq!(
        run("INSERT OVERWRITE t VALUES (11, 1), (13, 3), (14, NULL)"),
        json!([])
    );
    assert_eq!(run("VACUUM t RETAIN 0 HOURS"), json!([]));
    assert_eq!(ids(&sandbox, "synced.t"), json!([0, 2, 11, 13, 14]));

    fs::remove_dir_all(sandbox.path("db/t/p=3")).unwrap();
    assert_eq!(spark("SYNC synced.t"), json!([["drop", "p=3"]]));
    assert_eq!(run("VACUUM t"), json!([]));
    assert_eq!(run("RESTORE t TO VERSION AS OF 0"), json!([]));
    assert_eq!(ids(&sandbox, "synced.t"), json!([0, 1, 2]));
}

#[test]
fn a_job_that_starts_over_gets_a_folder_that_its_old_writer_does_not_know() {
    const NEW: [(&str, &str); 1] = [("REDEAL_FAULT_OtherBuild", "the next build")];
    let mut sandbox = three_partitions("upgraded");
    sandbox.hold_writers(0);
    let mut cluster = Failover::start(&sandbox, 1);
    cluster.coordinators.pop();
    let new_leader = cluster.start_coordinator(1, &NEW);
    cluster.coordinators.push(new_leader);
    let _new_worker = cluster.start_worker(1, &NEW);
    let client = cluster.start_sql(&[], "INSERT OVERWRITE hive.upgraded.t VALUES (11, 1)");
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    let job = cluster.job();
    cluster.workers[0].signal("STOP");
    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[1].wait_for_line("leading in term");
    sandbox.release_writers();
    client.wait().failed(0, &["the job starts over"]);
    let location = fact("upgraded.t", "p = 1", "Location");
    assert!(location.ends_with(&format!("/{job}-1/p=1")), "{location}");

    // In a bucket nothing stops an upload, so this puts the file where the old writer would.
    let old_folder = sandbox.path(&format!("db/t/_redeal/{job}"));
    let staged = eventually("the old writer's file is staged", || {
        read_files(&old_folder.join(format!(".redeal-{job}")))
            .into_values()
            .next()
    });
    let late = old_folder.join(format!("p=1/part-{job}-00000-00000-late.parquet"));
    fs::create_dir(old_folder.join("p=1")).unwrap();
    fs::write(&late, staged).unwrap();
    assert_eq!(ids(&sandbox, "upgraded.t"), json!([0, 2, 11]));

    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    File::open(&late)
        .unwrap()
        .set_modified(an_hour_ago)
        .unwrap();
    sandbox.sql("VACUUM hive.upgraded.t RETAIN 0 HOURS");
    assert!(!late.exists());
    assert_eq!(ids(&sandbox, "upgraded.t"), json!([0, 2, 11]));
}
