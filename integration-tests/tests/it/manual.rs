//! Runs the examples of the README and the manual as they are written.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::harness::{BINARY, Network, Process, Sandbox};

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)).unwrap()
}

fn examples(text: &str, language: &str) -> String {
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(&format!("{language}\n")))
        .collect()
}

#[test]
fn the_readmes_tour() {
    // Its ports are fixed, so it gets a network of its own.
    let (mut sandbox, network) = (Sandbox::new(), Network::new(1));
    sandbox.wrapper = network.hosts[0].wrapper();
    fs::create_dir(sandbox.path("bin")).unwrap();
    std::os::unix::fs::symlink(BINARY, sandbox.path("bin/redeal")).unwrap();
    let readme = page("README.md");
    let tour = examples(
        readme
            .split("\n## ")
            .find(|section| section.starts_with("Getting started"))
            .unwrap(),
        "sh",
    );
    let python = format!("{}/../scripts/python", env!("CARGO_MANIFEST_DIR"));
    let script = format!(
        "PATH=$PWD/bin:$PATH; python3() {{ '{python}' \"$@\"; }}; trap 'kill -9 $(jobs -p) || true' EXIT\n{tour}"
    );
    let outcome = Process::start(sandbox.command("bash").args(["-ec", &script]))
        .wait()
        .succeeded();
    let all = outcome.stdout + &outcome.stderr;
    for part in [
        "100000 rows in 44 files",
        "run again",
        "[(100000, 100000)]",
        "version 1 passed",
        "did not pass; damaged",
        "exit status 1",
    ] {
        assert!(all.contains(part), "expected {part} in {all}");
    }
}

#[test]
fn the_python_of_its_page() {
    let mut sandbox = Sandbox::new();
    sandbox.install_package();
    let program = sandbox.path("examples.py");
    fs::write(&program, examples(&page("docs/python.md"), "python")).unwrap();
    let outcome = Process::start(&mut sandbox.python_program(&program)).wait();
    assert!(outcome.succeeded().stdout.starts_with("1500\n"));
}

#[test]
fn the_sql_of_each_page() {
    for name in [
        "sql",
        "scripts",
        "changes",
        "exports",
        "files",
        "migrating",
        "operating",
    ] {
        let sandbox = Sandbox::new();
        if name == "files" {
            sandbox.sql("CREATE TABLE bookings AS SELECT 1 AS id, DATE '2026-03-01' AS local_date; COPY (SELECT 1 AS id) TO 'exports/2026'");
            let make =
                "printf 'day\\n01/03/2026\\n' | gzip > sales.csv.gz; echo '{\"id\": 1}' > events";
            Process::start(sandbox.command("sh").args(["-ec", make]))
                .wait()
                .succeeded();
            let orders = format!("{}/orders.avro", crate::footers::FIXTURES);
            fs::copy(orders, sandbox.path("orders.avro")).unwrap();
        }
        let script = examples(&page(&format!("docs/{name}.md")), "sql");
        sandbox.sql(&script);
        assert!(!sandbox.reports().is_empty(), "{name} has no examples");
        if name == "changes" {
            assert_eq!(
                sandbox.sql("SELECT id, name FROM users"),
                [json!({"id": 1, "name": "new"})]
            );
        }
    }
}
