//! The statements of scripts on a cluster: under kills, and within the allowed paths.

use redeal_common::Phase;
use serde_json::Value;

use super::{EXIT_INVALID, receipt};
use crate::harness::{Cluster, Failover, Process, Sandbox, eventually};

const FLAGS: [&str; 4] = ["--seed", "1", "--set", "redeal.task.inputSize=16KB"];
const WRITES: [&str; 8] = [
    "INSERT OVERWRITE DIRECTORY 'out' USING orc SELECT id, rand() AS r, array(string(n)) AS l FROM t",
    "CREATE TABLE m PARTITIONED BY (p) TBLPROPERTIES ('delta.columnMapping.mode'='name') AS SELECT id, rand() AS r, p FROM t",
    "CREATE OR REPLACE TABLE t PARTITIONED BY (q) AS SELECT id, rand() AS r, id % 2 AS q FROM t DISTRIBUTE BY int(r * 3)",
    "CREATE TEMPORARY TABLE s AS SELECT id, uuid() AS u FROM t",
    "FROM (SELECT *, rand() AS r FROM t) s INSERT OVERWRITE t SELECT id, n, p WHERE r < 0.5 INSERT INTO t SELECT id, r * 9, 7",
    "OPTIMIZE t ZORDER BY (id, n)",
    "CREATE EXTERNAL TABLE e (id bigint, r double) STORED AS TEXTFILE LOCATION 'out';
     INSERT OVERWRITE e SELECT id, rand() FROM t",
    "MERGE WITH SCHEMA EVOLUTION INTO t USING (SELECT id * 2 AS id, rand() AS r FROM t) s ON t.id = s.id
     WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
];

fn with_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, hash(id) AS n, id % 3 AS p FROM range(9000) DISTRIBUTE BY id % 2",
    );
    sandbox
}

/// The digests of the jobs after the first, which has created the table.
fn digests(sandbox: &Sandbox) -> Vec<Value> {
    let reports = sandbox.reports().into_iter().skip(1);
    reports
        .map(|report| report["output_digest"].clone())
        .collect()
}

fn wait_until_held<'a>(
    sandbox: &Sandbox,
    phase: Phase,
    processes: impl Iterator<Item = &'a Process> + Clone,
) {
    eventually("the job is held", || {
        processes
            .clone()
            .find(|process| sandbox.has_reached(phase, process))
    });
}

#[test]
fn each_write_gives_the_same_bytes_when_its_worker_is_killed() {
    let start = with_rows();
    for write in WRITES {
        let quiet = Sandbox::like(&start);
        quiet.start_sql(&FLAGS, write).wait().succeeded();

        let mut sandbox = Sandbox::like(&start);
        sandbox.allow_gates();
        let mut cluster = Cluster::start(&sandbox, 1);
        sandbox.hold(Phase::Write, 0);
        let client = cluster.start_sql(&FLAGS, write);
        wait_until_held(&sandbox, Phase::Write, cluster.workers.iter());
        cluster.workers.remove(0).kill();
        sandbox.release(Phase::Write);
        cluster.add_worker();
        client.wait().succeeded();

        let mut reports = sandbox.reports().into_iter().skip(1);
        let first_write = reports.find(|report| report["output_digest"].is_string());
        let retries = &first_write.unwrap()["retries"];
        assert_ne!(*retries, Value::Array(Vec::new()), "{write}");
        assert_eq!(digests(&sandbox), digests(&quiet), "{write}");
    }
}

#[test]
fn a_new_leader_finishes_a_replacement_and_keeps_its_definitions() {
    let script =
        "DECLARE step = 2; CREATE TEMP VIEW v AS SELECT id * step AS id, n % 2 AS q FROM t;
        CREATE OR REPLACE TABLE t PARTITIONED BY (q) AS SELECT * FROM v";
    let mut sandbox = with_rows();
    let quiet = Sandbox::like(&sandbox);
    quiet.start_sql(&FLAGS, script).wait().succeeded();

    sandbox.allow_gates();
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    let mut cluster = Failover::start(&sandbox, 1);
    sandbox.hold(Phase::Write, 0);
    let client = cluster.start_sql(&FLAGS, script);
    wait_until_held(&sandbox, Phase::Write, cluster.workers.iter());
    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[1].wait_for_line("leading in term");
    sandbox.release(Phase::Write);
    client.wait().succeeded();

    assert_eq!(sandbox.last_report()["leader_changes"], 1);
    assert_eq!(digests(&sandbox), digests(&quiet));
    assert!(receipt(&sandbox, "t")["definitions"]["variables"]["step"].is_object());
    assert_eq!(
        sandbox.sql("SHOW PARTITIONS t"),
        quiet.sql("SHOW PARTITIONS t")
    );
}

#[test]
fn no_statement_reaches_beyond_the_allowed_paths() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "CREATE TABLE t (a int); CREATE TABLE outside LOCATION 'secret/t' AS SELECT 1 AS a;
         CREATE VIEW v AS SELECT * FROM delta.`secret/t`; CREATE FUNCTION f() RETURN SELECT max(a) FROM outside;
         CREATE DATABASE d LOCATION 'secret/d'; CREATE TABLE d.own (a int);
         CREATE EXTERNAL TABLE plain (a int) STORED AS PARQUET LOCATION 'secret/plain'",
    );
    crate::exports::put(&sandbox, "open/a.csv", "a,b\n1,2\n");
    let before = sandbox.contents("secret");
    let cluster = Cluster::allowing(&sandbox, 1, "open");
    let statements = [
        "SELECT * FROM v",
        "SELECT f()",
        "CREATE TEMP VIEW w USING parquet OPTIONS (path 'secret/t')",
        "DECLARE x = (SELECT max(a) FROM outside)",
        "CREATE OR REPLACE TABLE outside (b int)",
        "CREATE OR REPLACE TABLE other (b int) LOCATION 'secret/t'",
        "CREATE TABLE copy LIKE outside",
        "FROM t INSERT INTO t SELECT a INSERT INTO outside SELECT a",
        "DIFF TABLE t WITH outside",
        "SELECT * FROM (DESCRIBE HISTORY outside)",
        "CREATE DATABASE e LOCATION 'secret/e'",
        "CREATE TABLE d.new (a int)",
        "ALTER TABLE t RENAME TO d.moved",
        "ALTER TABLE d.own RENAME TO moved",
        "DROP DATABASE d CASCADE",
        "SHOW TABLES IN d",
        "INSERT OVERWRITE plain VALUES (1)",
        "SET redeal.badRecordsPath=secret/rejects; SELECT * FROM csv.`open/a.csv`",
    ];
    for statement in statements {
        let outcome = cluster.start_sql(&[], statement).wait();
        let stderr = &outcome.stderr;
        assert_eq!(outcome.status, Some(EXIT_INVALID), "{statement}\n{stderr}");
        assert!(stderr.contains("--allow-path"), "{statement}\n{stderr}");
    }
    assert_eq!(sandbox.contents("secret"), before);
}
