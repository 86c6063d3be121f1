//! Each kind of statement under a kill, a change of leader, a lost reply and `--allow-path`.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use redeal_common::Phase;
use serde_json::json;

use super::{data_files, entry, ids, land, partitions, three_partitions};
use crate::harness::{Cluster, Failover, Sandbox, read_files, spark};

/// Statements that would each fail or show if they were carried out twice, each with a place at
/// which it is killed and with the ids that the table `t` has afterwards.
const STATEMENTS: [(&str, Phase, u32, &[u32]); 11] = [
    (
        "ALTER TABLE t DROP PARTITION (p = 0)",
        Phase::Swap,
        1,
        &[1, 2],
    ),
    (
        "ALTER TABLE t ADD PARTITION (p = 0)",
        Phase::Swap,
        1,
        &[0, 1, 2],
    ),
    (
        "INSERT INTO t VALUES (11, 1), (13, 3)",
        Phase::Swap,
        1,
        &[0, 1, 2, 11, 13],
    ),
    (
        "INSERT INTO t VALUES (21, 1)",
        Phase::Commit,
        0,
        &[0, 1, 2, 11, 13, 21],
    ),
    (
        "ALTER TABLE t ADD COLUMNS (n int) CASCADE",
        Phase::Swap,
        1,
        &[0, 1, 2, 11, 13, 21],
    ),
    (
        "ALTER TABLE t SET TBLPROPERTIES ('EXTERNAL'='FALSE')",
        Phase::Swap,
        0,
        &[0, 1, 2, 11, 13, 21],
    ),
    (
        "ALTER TABLE t DROP PARTITION (p = 3)",
        Phase::Swap,
        1,
        &[0, 1, 2, 11, 21],
    ),
    (
        "TRUNCATE TABLE t PARTITION (p = 1)",
        Phase::Swap,
        1,
        &[0, 2],
    ),
    (
        "CREATE TABLE u USING delta AS SELECT 1 AS id",
        Phase::Swap,
        0,
        &[0, 2],
    ),
    ("ALTER TABLE u RENAME TO v", Phase::Swap, 1, &[0, 2]),
    ("DROP TABLE v", Phase::Drop, 0, &[0, 2]),
];

/// Checks what [`STATEMENTS`] leave behind.
fn assert_is_tidy(sandbox: &Sandbox, database: &str) {
    assert_eq!(
        entry(&format!("{database}.t"))["columns"],
        json!(["id bigint", "n int"])
    );
    assert_eq!(
        spark(&format!("SHOW TABLES IN {database}")),
        json!([[database, "t", false]])
    );
    // A `VACUUM` spares the young files of a job that may still commit.
    let an_hour_ago = SystemTime::now() - Duration::from_secs(3600);
    let jobs = sandbox.path("db/t/_redeal");
    for path in read_files(&jobs).into_keys() {
        let file = File::open(jobs.join(path)).unwrap();
        file.set_modified(an_hour_ago).unwrap();
    }
    sandbox.sql(&format!("VACUUM hive.{database}.t RETAIN 0 HOURS"));
    assert_eq!(data_files(sandbox, "db"), 2);
}

#[test]
fn the_next_leader_finishes_each_statement_once() {
    let mut sandbox = three_partitions("handed");
    sandbox.allow_gates();
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    let mut cluster = Failover::start(&sandbox, 1);
    for (round, (statement, phase, step, expected)) in STATEMENTS.into_iter().enumerate() {
        let leader = round % 2;
        sandbox.hold(phase, step);
        let client = cluster.start_sql(&[], &format!("USE hive.handed; {statement}"));
        sandbox.wait_until_held(phase, &mut cluster.coordinators[leader]);
        cluster.coordinators.remove(leader).kill();
        sandbox.release(phase);
        client.wait().succeeded();
        assert_eq!(sandbox.last_report()["leader_changes"], 1, "{statement}");
        assert_eq!(ids(&sandbox, "handed.t"), json!(expected), "{statement}");
        let next = cluster.start_coordinator(leader, &[]);
        cluster.coordinators.insert(leader, next);
    }
    assert_is_tidy(&sandbox, "handed");
}

#[test]
fn a_rerun_with_its_key_finishes_each_statement_once() {
    let mut sandbox = three_partitions("killed");
    sandbox.allow_gates();
    let mut script = "USE hive.killed".to_owned();
    for (statement, phase, step, expected) in STATEMENTS {
        script += &format!("; {statement}");
        sandbox.hold(phase, step);
        let mut killed = sandbox.start_sql(&["--job-key", "k"], &script);
        sandbox.wait_until_held(phase, &mut killed);
        killed.kill();
        sandbox.release(phase);
        sandbox
            .start_sql(&["--job-key", "k"], &script)
            .wait()
            .succeeded();
        assert_eq!(ids(&sandbox, "killed.t"), json!(expected), "{statement}");
    }
    assert_is_tidy(&sandbox, "killed");
}

#[test]
fn the_rows_of_a_table_whose_drop_was_killed_do_not_come_back() {
    let mut sandbox = Sandbox::with_database("haunted");
    sandbox.allow_gates();
    spark("CREATE TABLE haunted.t STORED AS PARQUET AS SELECT 1L AS id");
    sandbox.hold(Phase::Drop, 0);
    let mut killed = sandbox.start_sql(&[], "DROP TABLE hive.haunted.t");
    sandbox.wait_until_held(Phase::Drop, &mut killed);
    killed.kill();
    sandbox.release(Phase::Drop);
    sandbox
        .try_sql("CREATE EXTERNAL TABLE hive.haunted.u (id bigint) LOCATION 'db/t'")
        .failed(2, &["a killed DROP TABLE"]);
    sandbox
        .try_sql("CREATE TABLE hive.haunted.t (id bigint)")
        .failed(0, &["finished the DROP TABLE"]);
    assert_eq!(ids(&sandbox, "haunted.t"), json!([]));

    let mut proxy = sandbox.start_python("hive.proxy", &[]);
    sandbox.set("REDEAL_METASTORE", &proxy.wait_for_line("listening on "));
    for (method, statement) in [
        (
            "alter_table",
            "ALTER TABLE hive.haunted.t ADD COLUMNS (n int)",
        ),
        ("drop_table", "DROP TABLE hive.haunted.t"),
    ] {
        fs::write(sandbox.path("mishap"), format!("{method} reply")).unwrap();
        sandbox.sql(statement);
        assert_eq!(
            proxy.stderr().matches(&format!("called {method}")).count(),
            1
        );
    }
    assert_eq!(sandbox.contents("db"), [].into());
}

#[test]
fn a_conversion_and_a_rename_that_were_killed_halfway_are_finished_by_their_reruns() {
    let mut sandbox = Sandbox::with_database("halfway");
    sandbox.allow_gates();
    sandbox.sql("CREATE TABLE hive.halfway.t AS SELECT 1 AS id");
    for (statement, step) in [
        ("ALTER TABLE hive.halfway.t RENAME TO hive.halfway.u", 1),
        ("CONVERT TO DELTA hive.halfway.u", 0),
    ] {
        let start = || sandbox.start_sql(&["--job-key", "k"], statement);
        sandbox.hold(Phase::Swap, step);
        let mut killed = start();
        sandbox.wait_until_held(Phase::Swap, &mut killed);
        killed.kill();
        sandbox.release(Phase::Swap);
        assert_eq!(ids(&sandbox, "halfway.u"), json!([1]), "{statement}");
        start().wait().succeeded();
    }
    assert_eq!(entry("halfway.u")["spark.sql.sources.provider"], "delta");
    assert_eq!(data_files(&sandbox, "db"), 1);
}

#[test]
fn no_statement_leads_out_of_the_allowed_paths() {
    let mut sandbox = Sandbox::with_database("fenced");
    let outside = land(&sandbox, "outside", "1\n");
    spark(&format!(
        "USE fenced;
         CREATE TABLE t (id bigint) PARTITIONED BY (p int) STORED AS PARQUET;
         CREATE EXTERNAL TABLE inside (id bigint) PARTITIONED BY (p int) STORED AS PARQUET LOCATION '{0}/inside';
         ALTER TABLE inside ADD PARTITION (p = 1) LOCATION '{outside}'",
        sandbox.path(".").display()
    ));
    std::os::unix::fs::symlink(&outside, sandbox.path("inside/p=2")).unwrap();
    sandbox.set("REDEAL_ALLOW_PATH", "inside");
    let cluster = Cluster::allowing(&sandbox, 1, "inside");
    let before = [sandbox.contents("db"), sandbox.contents("outside")];
    for statement in [
        "INSERT INTO t VALUES (1, 1)",
        "TRUNCATE TABLE t",
        "DROP TABLE t",
        "ALTER TABLE t RENAME TO u",
        "ALTER TABLE t ADD COLUMNS (n int)",
        "CONVERT TO DELTA t",
        "CREATE TABLE u (id int) USING delta",
        "CREATE EXTERNAL TABLE u (id int) STORED AS TEXTFILE LOCATION 'outside'",
        "INSERT INTO inside VALUES (1, 1)",
        "ALTER TABLE inside ADD PARTITION (p = 3) LOCATION '../outside'",
        "MSCK REPAIR TABLE inside",
    ] {
        let client = cluster.start_sql(&[], &format!("USE hive.fenced; {statement}"));
        client.wait().failed(2, &["is outside the warehouse"]);
    }
    assert_eq!(
        [sandbox.contents("db"), sandbox.contents("outside")],
        before
    );
    assert_eq!(partitions("fenced.inside"), json!(["p=1"]));
}
