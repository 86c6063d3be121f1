//! Flags, formats and scripts of `redeal sql`.

use std::fs;

use serde_json::json;

use crate::harness::{BINARY, Process, Sandbox};

#[test]
fn each_format_keeps_null_apart_from_other_values() {
    let sandbox = Sandbox::new();
    let query = "SELECT * FROM (VALUES (1, 'a,\"b\"', 0.5e0, map(1, 'x')), (2, '', cast('NaN' AS double), NULL), (3, NULL, NULL, NULL)) v(Id, s, x, m)";
    let print = |format, sql| {
        sandbox
            .start(&["sql", "--format", format, "-e", sql])
            .wait()
            .succeeded()
            .stdout
    };
    let objects = [
        r#"{"Id":1,"s":"a,\"b\"","x":0.5,"m":{"1":"x"}}"#,
        r#"{"Id":2,"s":"","x":"NaN","m":null}"#,
        r#"{"Id":3,"s":null,"x":null,"m":null}"#,
    ];
    assert_eq!(print("jsonl", query), objects.join("\n") + "\n");
    assert_eq!(
        print("json", query),
        format!("[\n{}\n]\n", objects.join(",\n"))
    );
    assert_eq!(
        print("csv", query),
        "Id,s,x,m\n1,\"a,\"\"b\"\"\",0.5,\"{\"\"1\"\":\"\"x\"\"}\"\n2,\"\",NaN,\n3,,,\n"
    );
    assert!(print("table", query).contains("|  3 | NULL  | NULL | NULL   |"));

    let none = "SELECT 1 AS a, 2 AS a WHERE false";
    assert_eq!(
        [
            print("jsonl", none),
            print("json", none),
            print("csv", none)
        ],
        ["", "[]\n", "a,a\n"]
    );
    assert_eq!(print("json", "CREATE TABLE t AS SELECT 1 AS a"), "");
}

#[test]
fn a_script_comes_from_a_file_or_stdin_and_stops_at_its_first_error() {
    let sandbox = Sandbox::new();
    let script = "-- nightly; load\nSET hive.exec.dynamic.partition=true;\nCREATE TABLE ${name} AS SELECT '${hivevar:name};' AS a;\nSELEC;\nCREATE TABLE never (a int);";
    fs::write(sandbox.path("job.sql"), script).unwrap();
    let from_file = sandbox
        .start(&[
            "sql",
            "-f",
            "job.sql",
            "--hivevar",
            "name=one",
            "--report",
            "report.jsonl",
        ])
        .wait();
    from_file.failed(
        2,
        &[
            "notice: hive.exec.dynamic.partition has no effect",
            "committed one version 0: 1 row in 1 file",
            "Line: 4",
        ],
    );
    let stdin = fs::File::open(sandbox.path("job.sql")).unwrap();
    Process::start(
        sandbox
            .command(BINARY)
            .args(["sql", "--hivevar", "name=two"])
            .stdin(stdin),
    )
    .wait()
    .failed(2, &["Line: 4"]);

    assert_eq!(
        fs::read_to_string(sandbox.path("report.jsonl"))
            .unwrap()
            .lines()
            .count(),
        2
    );
    assert_eq!(
        sandbox.sql("SELECT * FROM one UNION ALL SELECT * FROM two"),
        [json!({"a": "one;"}), json!({"a": "two;"})]
    );
    assert!(!sandbox.path("warehouse/never").exists());
    assert!(sandbox.last_report()["seed"].as_u64().unwrap() < 1 << 53);
}

#[test]
fn bad_usage_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    let cases: [(&[&str], i32, &str); 7] = [
        (&["-f", "absent.sql"], 2, "absent.sql"),
        (&["-e", "SELECT ${day}"], 2, "--hivevar day="),
        (
            &["-e", "SET redeal.typo=1"],
            2,
            "there is no setting redeal.typo",
        ),
        (&["-e", "SELECT 1", "--memory", "lots"], 2, "not a size"),
        (&["-e", "SELECT 1", "--slots", "0"], 2, "--slots"),
        (
            &["-e", "SELECT 1", "--coordinator", "localhost"],
            2,
            "http://HOST:PORT",
        ),
        (
            &["-e", "SELECT 1", "--memory", "100MB"],
            1,
            "no worker has room for a task of 384 MB",
        ),
    ];
    for (flags, status, cause) in cases {
        sandbox
            .start(&[&["sql"], flags].concat())
            .wait()
            .failed(status, &[cause]);
    }
}

#[test]
fn a_closed_pipe_ends_a_query_quietly() {
    let sandbox = Sandbox::new();
    let pipeline = format!(
        "set -o pipefail; '{BINARY}' sql --format csv -e 'SELECT * FROM range(500000)' | head -n 2"
    );
    let outcome = Process::start(sandbox.command("bash").args(["-c", &pipeline]))
        .wait()
        .succeeded();
    assert_eq!(
        (outcome.stdout.as_str(), outcome.stderr.as_str()),
        ("id\n0\n", "")
    );
}

#[test]
fn progress_is_drawn_on_a_terminal_only() {
    let mut sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .try_sql("CREATE TABLE quiet AS SELECT * FROM range(300000)")
            .stderr
            .lines()
            .count(),
        1
    );
    // The writer waits until the bar has been seen.
    sandbox.hold_writers(0);
    let screen = sandbox.python(
        "on_terminal",
        &[BINARY, "sql", "-e", "CREATE TABLE t AS SELECT 1 AS id"],
    );
    let screen = screen.as_str().unwrap();
    assert!(
        screen.contains(" of 2 [")
            && screen.contains("0/1 tasks")
            && screen.contains("committed t"),
        "{screen}"
    );
}

#[test]
fn an_error_points_at_its_place_and_suggests_a_near_name() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE bookings (price int)");
    let cases = [
        (
            "SELECT 1;\n  SELECT 'é',\n    prize FROM bookings",
            "   3 |     prize FROM bookings\n     |     ^",
            "price",
        ),
        (
            "SELECT * FROM boookings",
            "   1 | SELECT * FROM boookings\n     |               ^",
            "did you mean bookings?",
        ),
        (
            "SELECT 1; SELCT 2",
            "   1 | SELCT 2\n     | ^",
            "did you mean SELECT?",
        ),
        ("SELECT uper('a')", "     |        ^", "upper"),
        (
            "SET redeal.timezon=UTC",
            "no setting",
            "did you mean redeal.timezone?",
        ),
    ];
    for (script, place, near) in cases {
        sandbox.try_sql(script).failed(2, &[place, near]);
    }
}

#[test]
fn explain_analyze_runs_a_statement_and_commits_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sql("CREATE TABLE t AS SELECT * FROM range(100)");
    let before = sandbox.contents("warehouse");
    for (statement, last) in [
        ("SELECT id FROM t WHERE id < 7", "7 rows out"),
        ("DELETE FROM t WHERE id > 6", "Not committed: DELETE"),
    ] {
        let lines = format!("{:?}", sandbox.sql(&format!("EXPLAIN ANALYZE {statement}")));
        assert!(
            ["100 rows in", "7 rows out", last]
                .iter()
                .all(|part| lines.contains(part)),
            "{lines}"
        );
    }
    sandbox.sql("EXPLAIN ANALYZE DROP TABLE t; EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1 AS id");
    assert_eq!(sandbox.contents("warehouse"), before);
}

#[test]
fn the_prompt_edits_remembers_and_outlives_a_cancelled_job() {
    let mut sandbox = Sandbox::new();
    sandbox.set("REDEAL_HISTORY", "history");
    sandbox.hold_writers(0);
    sandbox.python("terminal.use_prompt", &[BINARY]);
    assert_eq!(sandbox.sql("SHOW TABLES"), [] as [serde_json::Value; 0]);
}

#[test]
fn a_shell_completes_commands() {
    let script = format!(
        "source <('{BINARY}' completions bash); COMP_WORDS=(redeal veri); COMP_CWORD=1; _redeal redeal veri redeal; echo $COMPREPLY"
    );
    assert_eq!(
        Process::start(Sandbox::new().command("bash").args(["-c", &script]))
            .wait()
            .succeeded()
            .stdout,
        "verify\n"
    );
}

#[test]
fn history_fits_a_terminal() {
    let sandbox = Sandbox::new();
    let create = "CREATE TABLE t AS SELECT id FROM range(4321)";
    let created = sandbox.start_sql(&["--job-key", "monday"], create).wait();
    let job = sandbox.last_report()["job_id"].as_str().unwrap().to_owned();
    assert!(
        created.stderr.contains(&format!("job {job}")),
        "{created:?}"
    );
    let lines: Vec<String> =
        serde_json::from_value(sandbox.python("terminal.history", &[BINARY])).unwrap();
    assert!(lines.len() < 20, "{lines:#?}");
    assert!(
        lines.iter().all(|line| line.chars().count() <= 80),
        "{lines:#?}"
    );
    for part in [&job, "key monday", "4321 |"] {
        assert!(lines.concat().contains(part), "{part} in {lines:#?}");
    }
}
