//! Records of text files that are set aside on request.

use redeal_common::Phase;
use serde_json::{Value, json};

use crate::exports::put;
use crate::harness::{Cluster, Failover, Files, Minio, Sandbox, read_files};

const ASIDE: &str = "badRecordsPath 'rejects'";

fn records_in(files: Files) -> Vec<Value> {
    let text: Vec<_> = files.into_values().flatten().collect();
    let records = serde_json::Deserializer::from_slice(&text).into_iter();
    records.map(Result::unwrap).collect()
}

fn rejects(sandbox: &Sandbox) -> Vec<Value> {
    records_in(read_files(&sandbox.path("rejects")))
}

fn numbers(rows: &[Value], key: &str) -> Vec<u64> {
    rows.iter().map(|row| row[key].as_u64().unwrap()).collect()
}

/// Writes 3,000 lines of JSON, in which each hundredth is bad. Returns the numbers of those lines.
fn put_events(sandbox: &Sandbox, path: &str) -> Vec<u64> {
    let line = |id| match id % 100 {
        // A file is cut only where the text that follows is free of broken JSON.
        0 if id <= 1500 => format!("{{\"id\": {id}, \"n\":\r\n"),
        0 => format!("{{\"id\": {id}, \"n\": \"x\"}}\r\n"),
        _ => format!("{{\"id\": {id}, \"n\": 1}}\r\n"),
    };
    put(sandbox, path, (1..=3000).map(line).collect::<String>());
    (100..=3000).step_by(100).collect()
}

fn events(path: &str, more: &str) -> String {
    format!("json.`{path}` OPTIONS (schema 'id int, n int', {ASIDE}{more})")
}

#[test]
fn each_kind_of_bad_record_is_kept_with_its_line() {
    const SCHEMA: &str = "schema 'id int, n int', ";
    // Each case has a format, its options, a text, the ids of its good rows, and its bad lines.
    type Case = (
        &'static str,
        &'static str,
        &'static [u8],
        &'static [u64],
        &'static [u64],
    );
    let cases: [Case; 15] = [
        ("json", SCHEMA, b"{\"n\":1},\"id\":1}\n{\"id\":2} {\"id\":3} \n", &[2, 3], &[1]),
        ("json", SCHEMA, b"oops\n{\"id\":2}\n{\"id\":3,\"n\":\n{\"id\":4}\n\n{\"id\":6,\"n\":1.5}\n[7]\n{\"id\":8", &[2, 4], &[1, 3, 6, 7, 8]),
        ("json", SCHEMA, b"[INFO] up\n{\"id\":2,\"id\":2}\n{\"id\":3,\"x\":\"\xff\"}\n{\"id\":4}\n", &[4], &[1, 2, 3]),
        ("json", SCHEMA, b"[{\"id\":1},\n{\"id\":2,\"n\":\"x\"},\n{\"id\":3}]", &[1, 3], &[2]),
        ("json", SCHEMA, b"{\n  \"id\": oops,\n  \"in\": [\n    {\"id\": 4}\n  ]\n}\n{\n  \"id\": 7\n}\n", &[7], &[1]),
        ("json", "", b"{\"id\":1}\n{\"id\":\nnull\n{\"id\":4,\"n\":\"x\"}\n", &[1, 4], &[2, 3]),
        ("json", SCHEMA, b"all\nbad\n", &[], &[1, 2]),
        ("csv", SCHEMA, b"id,n\n2,1\n3\n4,1,1\n5,x\n6,\"1\n7,\"1\"\nid,n\n9,\xff\n10,1", &[2, 7, 10], &[3, 4, 5, 6, 8, 9]),
        ("csv", SCHEMA, b"1,1,1\r\n2,1\r\n3,\"a\r\nb\"\r\n5,1\r\n", &[2, 5], &[1, 3]),
        ("csv", SCHEMA, b"\"1\"x,1\r2,1\r", &[2], &[1]),
        ("csv", "", b"id;n\n2;a\n3;a;b\n4;\"a\n5;b\n", &[2, 5], &[3, 4]),
        ("csv", "schema 'id int, n int', serde 'OpenCSVSerde', ", b"\"1\",\"1\"\n\"2,1\n3,x\n4\n", &[1, 4], &[2, 3]),
        ("textfile", "schema 'id int, n int, a array<int>', ", b"1\x011\n2\x011\x011\n3\x011\x011\x02x\n4\x011\x01\n", &[2, 4], &[1, 3]),
        ("textfile", SCHEMA, b"1\x011\x011\n2\x011\n", &[2], &[1]),
        ("csv", SCHEMA, b"garbage\n", &[], &[1]),
    ];
    for (format, options, text, good, bad) in cases {
        let sandbox = Sandbox::new();
        let name = String::from_utf8_lossy(text);
        put(&sandbox, "in", text);
        let source = match options
            .strip_prefix("schema '")
            .and_then(|rest| rest.split_once('\''))
        {
            Some((columns, _)) if format == "textfile" => {
                sandbox.sql(&format!("CREATE EXTERNAL TABLE e ({columns}) STORED AS TEXTFILE OPTIONS ({ASIDE}) LOCATION 'in'"));
                "e".to_owned()
            }
            _ => format!("{format}.`in` OPTIONS ({options}{ASIDE})"),
        };
        let outcome = sandbox.try_sql(&format!("SELECT id FROM {source}"));
        assert_eq!(outcome.status, Some(0), "{name}: {}", outcome.stderr);
        assert_eq!(numbers(&outcome.rows(), "id"), good, "{name}");
        assert_eq!(numbers(&rejects(&sandbox), "line"), bad, "{name}");
    }
}

#[test]
fn a_kept_record_has_its_file_its_reason_and_its_bytes() {
    let sandbox = Sandbox::new();
    put(&sandbox, "in/a.csv", b"id,n\n1,x\n2,\xff\n3,3\n");
    let source =
        format!("csv.`in` OPTIONS (schema 'id int, n int', {ASIDE}, mode 'DROPMALFORMED')");
    let outcome = sandbox
        .try_sql(&format!("CREATE TABLE t AS SELECT * FROM {source}"))
        .succeeded();
    assert!(
        outcome.stderr.contains("2 bad records are set aside in"),
        "{}",
        outcome.stderr
    );
    let file = sandbox.path("in/a.csv").canonicalize().unwrap();
    assert_eq!(
        rejects(&sandbox),
        [
            json!({"file": file, "line": 2, "reason": "`n`: 'x' is not a value of type INT", "record": "1,x"}),
            json!({"file": file, "line": 3, "reason": "the text is not UTF-8", "record": "2,\u{fffd}", "record_base64": "Miz/"}),
        ]
    );

    let report = sandbox.last_report();
    let entry = sandbox.log_entry("t", 0);
    let mut commit_info = entry[0]["commitInfo"].as_object().unwrap().values();
    let receipt = commit_info
        .find(|value| value["receipt_version"] == 1)
        .unwrap();
    for counts in [&report, receipt] {
        assert_eq!(counts["bad_records"], 2);
        let read =
            ["rows_in_splits", "rows_read", "bad_records"].map(|key| &counts["ledger"][0][key]);
        assert_eq!(read, [3, 1, 2]);
    }
}

#[test]
fn what_is_kept_does_not_depend_on_the_query_or_on_the_splits() {
    let sandbox = Sandbox::new();
    let bad = put_events(&sandbox, "in");
    let source = events("in", ", maxBadRecords 30");
    let mut first = None;
    for size in ["64MB", "4KB"] {
        for (query, answer) in [
            (format!("SELECT count(*) AS n FROM {source}"), 2970),
            (format!("SELECT sum(n) AS n FROM {source}"), 2970),
            (format!("SELECT id AS n FROM {source} LIMIT 1"), 1),
            (
                format!("SELECT count(*) AS n FROM {source} a JOIN {source} b USING (id)"),
                2970,
            ),
        ] {
            let rows = sandbox.sql(&format!("SET redeal.task.inputSize={size}; {query}"));
            assert_eq!(numbers(&rows, "n"), [answer], "{query}");
            let report = sandbox.last_report();
            assert_eq!(report["bad_records"], 30, "{query}");
            assert_eq!(report["stages"][0]["tasks"] == 1, size == "64MB");
            assert_eq!(numbers(&rejects(&sandbox), "line"), bad, "{query}");
            let files = sandbox.contents("rejects");
            assert_eq!(first.get_or_insert(files.clone()), &files, "{query}");
        }
    }
}

#[test]
fn a_limit_that_ends_a_scan_early_hides_no_bad_record() {
    let sandbox = Sandbox::new();
    put(&sandbox, "in/a", "{\"id\": 1}\n".repeat(20_000) + "bad\n");
    put(&sandbox, "in/b", "bad\n");
    sandbox.sql(&format!("SELECT id FROM {} LIMIT 1", events("in", "")));
    let mut lines = numbers(&rejects(&sandbox), "line");
    lines.sort_unstable();
    assert_eq!(lines, [1, 20_001]);
}

#[test]
fn too_many_bad_records_fail_the_job_and_one_does_by_default() {
    let sandbox = Sandbox::new();
    put_events(&sandbox, "in");
    for size in ["64MB", "4KB"] {
        let source = events("in", ", maxBadRecords 29");
        sandbox
            .try_sql(&format!(
                "SET redeal.task.inputSize={size}; CREATE TABLE t AS SELECT * FROM {source}"
            ))
            .failed(
                1,
                &["more bad records than the 29 that maxBadRecords allows"],
            );
    }
    for mode in ["", ", mode 'FAILFAST'", ", mode 'permissive'"] {
        sandbox
            .try_sql(&format!(
                "SELECT * FROM json.`in` OPTIONS (schema 'id int, n int'{mode})"
            ))
            .failed(1, &["this is not JSON"]);
    }
    sandbox.sql(&format!(
        "EXPLAIN ANALYZE SELECT * FROM {}",
        events("in", "")
    ));
    assert!(!sandbox.path("rejects").exists());
    assert!(sandbox.sql("SHOW TABLES").is_empty());
}

#[test]
fn damage_that_is_no_single_record_still_fails_the_job() {
    let sandbox = Sandbox::new();
    sandbox.sql(
        "COPY (SELECT id FROM range(50000)) TO 'whole' USING json OPTIONS (compression 'gzip')",
    );
    let mut files = read_files(&sandbox.path("whole"));
    let (_, gzip) = files.pop_last().unwrap();
    put(&sandbox, "short.gz", &gzip[..gzip.len() - 100]);
    put(
        &sandbox,
        "array",
        "[{\"id\": 1}, {\"id\": oops}, {\"id\": 3}]",
    );
    put(&sandbox, "header", "\"id\"x,n\n1,1\n2,2\n");
    put(&sandbox, "quote", "1,\"a\n2,2\n");
    for (source, cause) in [
        (events("short.gz", ""), "truncated or damaged"),
        (events("array", ""), "not clear where the next one starts"),
        (
            format!("csv.`header` OPTIONS (header true, {ASIDE})"),
            "line 1",
        ),
        (
            format!("csv.`quote` OPTIONS (multiLine true, {ASIDE})"),
            "never closed",
        ),
    ] {
        sandbox
            .try_sql(&format!("SELECT count(*) FROM {source}"))
            .failed(1, &[cause]);
    }
}

#[test]
fn options_that_would_lose_or_misplace_records_are_refused() {
    let sandbox = Sandbox::new();
    put_events(&sandbox, "allowed/in/a");
    sandbox.sql("CREATE TABLE t AS SELECT 1 AS id");
    let cluster = Cluster::allowing(&sandbox, 1, "allowed");
    let run = |sql: &str| cluster.start_sql(&[], sql).wait();
    for (format, options, cause) in [
        (
            "json",
            "badRecordsPath 'rejects'",
            "outside the warehouse and the allowed paths",
        ),
        (
            "json",
            "badRecordsPath 'allowed/../rejects'",
            "outside the warehouse",
        ),
        (
            "json",
            "badRecordsPath 'allowed/in/rejects'",
            "taken for data",
        ),
        ("json", "badRecordsPath 'allowed'", "taken for data"),
        ("json", "badRecordsPath 'warehouse/t'", "inside the table"),
        ("json", "badRecordsPath ''", "a path is empty"),
        ("json", "maxBadRecords 3", "needs the option badRecordsPath"),
        (
            "json",
            "badRecordsPath 'allowed/r', maxBadRecords 'few'",
            "a number of records",
        ),
        (
            "json",
            "badRecordsPath 'allowed/r', mode 'FAILFAST'",
            "FAILFAST, but",
        ),
        (
            "json",
            "mode 'DROPMALFORMED'",
            "add the option badRecordsPath",
        ),
        ("parquet", "badRecordsPath 'allowed/r'", "is for text"),
    ] {
        run(&format!(
            "SELECT * FROM {format}.`allowed/in` OPTIONS ({options})"
        ))
        .failed(2, &[cause]);
    }
    run("CREATE EXTERNAL TABLE e (id int) USING json OPTIONS (badRecordsPath 'rejects') LOCATION 'allowed/in'")
        .failed(2, &["outside the warehouse"]);
    run("INSERT OVERWRITE DIRECTORY 'allowed/out' SELECT * FROM json.`allowed/in` OPTIONS (badRecordsPath 'allowed/out')")
        .failed(2, &["it holds the badRecordsPath"]);
    run("CREATE TEMPORARY VIEW v USING json OPTIONS (path 'allowed/in', badRecordsPath 'allowed/in/_bad'); SELECT count(*) FROM v")
        .succeeded();
    assert_eq!(
        records_in(read_files(&sandbox.path("allowed/in/_bad"))).len(),
        15
    );
}

#[test]
fn a_task_that_runs_again_doubles_no_record() {
    let mut sandbox = Sandbox::new();
    let bad = put_events(&sandbox, "in");
    sandbox.hold_writers(0);
    let mut cluster = Cluster::start(&sandbox, 1);
    let create = format!(
        "SET redeal.task.inputSize=16KB; CREATE TABLE t AS SELECT * FROM {}",
        events("in", ", maxBadRecords 30")
    );
    let client = cluster.start_sql(&[], &create);
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    cluster.workers.remove(0).kill();
    sandbox.release_writers();
    cluster.add_worker();
    client.wait().succeeded();
    let report = sandbox.last_report();
    assert!(report["stages"][0]["attempts"].as_u64() > report["stages"][0]["tasks"].as_u64());
    assert_eq!(
        [&report["bad_records"], &report["rows_written"]],
        [30, 2970]
    );
    assert_eq!(numbers(&rejects(&sandbox), "line"), bad);
}

#[test]
fn the_next_leader_keeps_the_records_in_a_bucket() {
    let mut sandbox = Sandbox::new();
    let minio = Minio::start(&sandbox);
    sandbox.use_s3(&minio.address);
    let bad = put_events(&sandbox, "in");
    minio.put([(
        "warehouse/in.json".into(),
        std::fs::read(sandbox.path("in")).unwrap(),
    )]);
    sandbox.hold_writers(0);
    let mut cluster = Failover::start(&sandbox, 1);
    let client = cluster.start_sql(
        &[],
        "SET redeal.task.inputSize=16KB; CREATE TABLE t AS SELECT * FROM json.`s3://lake/warehouse/in.json`
         OPTIONS (schema 'id int, n int', badRecordsPath 's3://lake/warehouse/rejects')",
    );
    sandbox.wait_until_held(Phase::Write, &mut cluster.workers[0]);
    cluster.coordinators[0].signal("TERM");
    cluster.coordinators[1].wait_for_line("leading in term");
    sandbox.release_writers();
    client.wait().succeeded();
    let report = sandbox.last_report();
    assert_eq!([&report["bad_records"], &report["leader_changes"]], [30, 1]);
    assert_eq!(
        numbers(&records_in(minio.files("warehouse/rejects")), "line"),
        bad
    );
}

#[test]
fn a_setting_sets_aside_the_records_of_text_that_leaves_it_open() {
    let sandbox = Sandbox::new();
    put(&sandbox, "text/a", "1|1\n2|ERR\n3|3\n");
    put(&sandbox, "lines/a.json", "{\"id\": 1}\nnot json\n");
    sandbox.sql(
        "CREATE EXTERNAL TABLE t (id int, n int) ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' LOCATION 'text';
         CREATE TABLE marked (id int, _corrupt_record string) USING json LOCATION 'lines';
         CREATE TABLE strict (id int) USING json OPTIONS (mode 'FAILFAST') LOCATION 'lines'",
    );
    assert_eq!(sandbox.try_sql("SELECT * FROM t").status, Some(1));
    let set = "SET redeal.badRecordsPath=rejects";
    let rows = sandbox.sql(&format!("{set}; SELECT id FROM t ORDER BY id"));
    assert_eq!(numbers(&rows, "id"), [1, 3]);
    assert_eq!(
        sandbox.sql(&format!("{set}; SELECT * FROM marked")).len(),
        2
    );
    let strict = sandbox.try_sql(&format!("{set}; SELECT * FROM strict"));
    assert_eq!(strict.status, Some(1));
    assert_eq!(numbers(&rejects(&sandbox), "line"), [2]);
}
