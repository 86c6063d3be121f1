//! Folders of plain files: the log of a Spark stream, times in the names of folders, and what an
//! export finds in its folder.

use std::fs;

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::footers::{FIXTURES, values};
use crate::harness::{Failover, Files, Minio, Sandbox, read_files};

fn put(sandbox: &Sandbox, path: &str, bytes: impl AsRef<[u8]>) {
    let path = sandbox.path(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// A sandbox whose folder `s` is a stream with the ids 0 to 3, and a file that a failed batch left.
fn with_stream() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, bytes) in read_files(format!("{FIXTURES}/made/stream").as_ref()) {
        put(&sandbox, &format!("s/{name}"), bytes);
    }
    put(&sandbox, "s/p=a b/part-uncommitted.json", r#"{"id": 9}"#);
    sandbox
}

fn ids(sandbox: &Sandbox, path: &str) -> Value {
    values(
        sandbox,
        &format!("SELECT id FROM json.`{path}` ORDER BY id"),
    )
}

#[test]
fn only_the_files_that_a_spark_stream_has_committed_are_read() {
    let sandbox = with_stream();
    for path in ["s", "s/*", "s/*/*.json", "[s]"] {
        assert_eq!(ids(&sandbox, path), json!([0, 1, 2, 3]), "{path}");
    }
    for path in ["s/p=a b", "s/p=a b/*"] {
        assert_eq!(ids(&sandbox, path), json!([0, 2]), "{path}");
    }
    assert_eq!(ids(&sandbox, "s/p=a b/part-uncommitted.json"), json!([9]));
    let external =
        "CREATE EXTERNAL TABLE e (id int) PARTITIONED BY (p string) STORED AS JSON LOCATION 's';
                    SELECT id FROM e WHERE p = 'a b' ORDER BY id";
    let outcome = sandbox.try_sql(external);
    assert!(outcome.stderr.contains("does not list 1 of the files"));
    assert_eq!(outcome.rows(), [json!({"id": 0}), json!({"id": 2})]);
}

#[test]
fn a_streams_log_starts_at_its_latest_compact_file_and_may_delete() {
    let sandbox = with_stream();
    for expired in ["0", "1"] {
        fs::remove_file(sandbox.path("s/_spark_metadata").join(expired)).unwrap();
    }
    put(&sandbox, "s/_spark_metadata/.4.tmp", "unfinished");
    assert_eq!(ids(&sandbox, "s"), json!([0, 1, 2, 3]));

    // The fixture's last batch has the id 3.
    let last = fs::read_to_string(sandbox.path("s/_spark_metadata/3")).unwrap();
    put(
        &sandbox,
        "s/_spark_metadata/4",
        last.replace(r#""add""#, r#""delete""#),
    );
    assert_eq!(ids(&sandbox, "s"), json!([0, 1, 2]));
}

#[test]
fn a_streams_log_that_cannot_be_followed_is_refused() {
    let gone = r#"{"path": "file:///s/p=1/gone.json", "size": 9, "action": "add"}"#;
    let cases = [
        ("5", "v1".to_owned(), "batch 4 is missing"),
        ("4", "v2".to_owned(), "only version v1"),
        (
            "4",
            format!("v1\n{}", gone.replace("add", "move")),
            "line 2",
        ),
        ("4", format!("v1\n{gone}"), "gone.json, which is not in"),
    ];
    for (batch, text, cause) in cases {
        let sandbox = with_stream();
        put(&sandbox, &format!("s/_spark_metadata/{batch}"), text);
        sandbox
            .try_sql("SELECT * FROM json.`s`")
            .failed(1, &["_spark_metadata", cause]);
    }
}

#[test]
fn a_time_in_a_folders_name_is_local_to_the_session() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "COPY (SELECT 1 AS id) TO 'in/h=2024-07-01 12%3A00%3A00';
         COPY (SELECT 2 AS id) TO 'in/h=2024-07-01T12%3A00%3A00Z'",
    );
    let read = |source: &str| {
        let sql = format!(
            "SET redeal.timezone=Asia/Tokyo; SELECT string(h) FROM {source} WHERE h >= '2024-07-01 12:00:00' ORDER BY id"
        );
        values(&sandbox, &sql)
    };
    let expected = json!(["2024-07-01 12:00:00", "2024-07-01 21:00:00"]);
    assert_eq!(
        read("parquet.`in` OPTIONS (schema 'id int, h timestamp')"),
        expected
    );
    sandbox.sql("CREATE EXTERNAL TABLE e (id int) PARTITIONED BY (h timestamp) STORED AS PARQUET LOCATION 'in'");
    assert_eq!(read("e"), expected);
    sandbox.sql("SET redeal.timezone=Asia/Tokyo; CONVERT TO DELTA parquet.`in` PARTITIONED BY (h timestamp)");
    assert_eq!(read("delta.`in`"), expected);
    let in_utc = values(&sandbox, "SELECT string(h) FROM delta.`in` ORDER BY id");
    assert_eq!(
        in_utc,
        json!(["2024-07-01 03:00:00", "2024-07-01 12:00:00"])
    );
}

#[test]
fn an_export_gives_its_instants_back_in_every_zone() {
    // The clocks of Los Angeles show 01:30 at both.
    let seconds = json!([1_730_622_600, 1_730_626_200]);
    for (writer, mark) in [("UTC", ""), ("America/Los_Angeles", "Z")] {
        let sandbox = Sandbox::new();
        sandbox.sql(&format!(
            "SET redeal.timezone={writer};
             COPY (SELECT id, timestamp_seconds(1730622600 + 3600 * id) AS h FROM range(2)) TO 'out' PARTITIONED BY (h)"
        ));
        let folder = format!("out/h=2024-11-03 08%3A30%3A00.000000{mark}");
        assert!(sandbox.path(&folder).is_dir(), "{writer}");
        for reader in ["UTC", "America/Los_Angeles"] {
            for source in ["parquet.`out`", "manifest.`out/_manifest`"] {
                let sql = format!(
                    "SET redeal.timezone={reader};
                     SELECT unix_seconds(h) FROM {source} OPTIONS (schema 'id bigint, h timestamp') ORDER BY id"
                );
                assert_eq!(values(&sandbox, &sql), seconds, "{writer} to {reader}");
            }
        }
    }
}

fn data_files(export: &Files) -> Vec<&str> {
    let names = export.keys().map(String::as_str);
    names.filter(|name| name.ends_with(".parquet")).collect()
}

fn assert_holds_only_listed_files(export: &Files) {
    let mut listed: Vec<_> = str::from_utf8(&export["_manifest"])
        .unwrap()
        .lines()
        .collect();
    listed.sort_unstable();
    assert_eq!(data_files(export), listed);
}

#[test]
fn an_export_that_starts_over_is_not_blocked_by_its_own_files() {
    const NEW: [(&str, &str); 1] = [("REDEAL_FAULT_OtherBuild", "the next build")];
    let mut sandbox = Sandbox::new();
    sandbox.hold_writers(0);
    let mut cluster = Failover::start(&sandbox, 1);
    cluster.coordinators.pop();
    cluster
        .coordinators
        .push(cluster.start_coordinator(1, &NEW));
    let client = cluster.start_sql(
        &[],
        "COPY (SELECT id, id % 2 AS p FROM range(10)) TO 'out' PARTITIONED BY (p)",
    );
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    // This stands for a file that the old build has finished, and that the new one cuts otherwise.
    let job = cluster.job();
    put(
        &sandbox,
        &format!("out/p=0/part-{job}-00009-00000-old.parquet"),
        "old",
    );

    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[1].wait_for_line("leading in term");
    cluster.workers.push(cluster.start_worker(1, &NEW));
    sandbox.release_writers();
    assert!(
        client
            .wait()
            .succeeded()
            .stderr
            .contains("the job starts over")
    );
    assert_holds_only_listed_files(&read_files(&sandbox.path("out")));
    assert_eq!(
        values(&sandbox, "SELECT sum(id) FROM parquet.`out`"),
        json!([45])
    );
}

#[test]
fn a_rerun_removes_what_the_loser_of_a_race_uploaded_before_it_died() {
    const EXPORT: &str = "COPY (SELECT id FROM range(10)) TO 's3://lake/out'";
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    sandbox.hold_writers(0);
    let run = || {
        let arguments = ["sql", "--job-key", "k", "-e", EXPORT];
        sandbox.start_ungated(&arguments).wait().succeeded();
        minio.files("out")
    };

    let mut loser = sandbox.start_sql(&["--job-key", "k"], EXPORT);
    sandbox.wait_until_held(Phase::Write, &mut loser);
    let won = run();
    loser.kill();
    assert_holds_only_listed_files(&won);
    assert_eq!(run(), won);

    // No gate lies between a job's upload and its end, so the test puts the loser's file there.
    let loser = won
        .keys()
        .find_map(|name| name.strip_prefix(".redeal-export-"));
    let late = format!("out/part-{}-00000-00000-late.parquet", loser.unwrap());
    minio.put([(late, won[data_files(&won)[0]].clone())]);
    assert_eq!(data_files(&minio.files("out")).len(), 2);
    assert_eq!(run(), won);
}
