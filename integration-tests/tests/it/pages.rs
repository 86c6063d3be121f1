//! The pages in a browser, the JSON API, metrics and logs.

use serde_json::{Value, json};

use crate::harness::{Cluster, Failover, Network, Process, Sandbox};

const MARKUP: &str = "<img src=x onerror=alert(1)></pre><script>document.title='run'</script>";

/// The page after its script has run.
fn browse(sandbox: &Sandbox, url: &str) -> String {
    let flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--user-data-dir=browser",
        "--virtual-time-budget=2500",
    ];
    Process::start(
        sandbox
            .command("chromium")
            .args(flags)
            .args(["--dump-dom", url]),
    )
    .wait()
    .succeeded()
    .stdout
}

#[track_caller]
fn assert_shows(page: &str, parts: &[&str]) {
    parts
        .iter()
        .for_each(|part| assert!(page.contains(part), "expected {part} in {page}"));
    assert!(
        !page.contains("<img") && page.matches("<script").count() == 1,
        "{page}"
    );
}

#[test]
fn a_killed_worker_shows_on_its_jobs_page_in_the_metrics_and_in_the_log() {
    // The browser asks its maker's servers for this and that, so it gets a network with no way out.
    let (mut sandbox, network) = (Sandbox::new(), Network::new(1));
    sandbox.wrapper = network.hosts[0].wrapper();
    sandbox.hold_writers(1);
    let mut cluster = Cluster::start(&sandbox, 1);
    let url = cluster.coordinator.wait_for_line("pages at ");
    let sql = format!(
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, \"{MARKUP}\" AS s, id % 4 AS p FROM range(200000)"
    );
    let client = cluster.start_sql(&[], &sql);
    cluster.wait_for_last_stage(1, 1);
    let job = cluster.list("jobs")[0]["job_id"]
        .as_str()
        .unwrap()
        .to_owned();
    let (page, escaped) = (
        format!("{url}/jobs/{job}"),
        "&lt;img src=x onerror=alert(1)&gt;&lt;/pre&gt;",
    );
    assert_shows(
        &browse(&sandbox, &page),
        &[">running</span>", escaped, "1 of ", "attempt stage1 open"],
    );

    cluster.take_busiest_worker().signal("KILL");
    sandbox.release_writers();
    cluster.add_worker();
    client.wait().succeeded();
    let digest = sandbox.last_report()["output_digest"]
        .as_str()
        .unwrap()
        .to_owned();
    let parts = [
        ">committed</span>",
        escaped,
        "attempt killed",
        "attempt lost",
        "w1 was lost",
        "output lost",
        "200,000",
        "Stage 0: shuffle by p to the writers",
        "read stage 0</code>",
        &digest,
    ];
    assert_shows(&browse(&sandbox, &page), &parts);

    cluster
        .start_sql(&[], &format!("SELECT cast(\"{MARKUP}\" AS int) FROM t"))
        .wait()
        .failed(2, &[]);
    let failed = sandbox.last_report()["job_id"].as_str().unwrap().to_owned();
    assert_shows(
        &browse(&sandbox, &format!("{url}/jobs/{failed}")),
        &["id=\"error\"", ">failed</span>", escaped],
    );
    assert_shows(
        &browse(&sandbox, &url),
        &[
            &format!("href=\"/jobs/{job}\""),
            &failed,
            escaped,
            "<td>w2</td>",
        ],
    );
    let filtered = browse(&sandbox, &format!("{url}/?filter=failed"));
    assert!(filtered.contains(&failed) && !filtered.contains(&job));
    assert_shows(
        &browse(&sandbox, &format!("{url}/jobs/0")),
        &["there is no such job"],
    );

    let facts = sandbox.python("web.get", &[&format!("{url}/api/jobs/{job}")])[1].take();
    let killed = facts["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|attempt| attempt["outcome"] == "killed")
        .unwrap();
    assert_eq!(
        (&killed["worker"], &killed["retry_cause"]),
        (&json!("w1"), &json!("worker lost"))
    );
    assert_eq!(
        facts["receipt"],
        sandbox.log_entry("t", 0)[0]["commitInfo"]["redeal"]
    );

    let metrics = sandbox.python("web.metrics", &[&url]);
    assert!(
        metrics
            .as_object()
            .unwrap()
            .keys()
            .all(|name| name.starts_with("redeal_"))
    );
    let ones = [
        "leader",
        "workers",
        "workers_lost_total",
        "jobs_ended_total committed",
        "jobs_ended_total failed",
        "task_retries_total worker lost",
    ];
    ones.iter().for_each(|name| {
        assert_eq!(
            metrics[format!("redeal_{name}")].as_f64(),
            Some(1.0),
            "{name} in {metrics}"
        )
    });
    assert_eq!(
        metrics["redeal_rows_written_total"].as_f64(),
        Some(200_000.0)
    );
    assert!(
        cluster
            .coordinator
            .stderr()
            .contains(&format!("worker lost job={job} stage=1 task=1"))
    );
}

#[test]
fn a_standby_is_healthy_but_not_ready_and_a_log_can_be_json() {
    let sandbox = Sandbox::new();
    let mut cluster = Failover::start(&sandbox, 1);
    cluster.coordinators.pop().unwrap().signal("KILL");
    let mut standby = cluster.start_coordinator(
        1,
        &[
            ("REDEAL_HTTP", "127.0.0.1:0"),
            ("REDEAL_LOG_FORMAT", "json"),
        ],
    );
    let url = standby
        .wait_for_line("pages at ")
        .split('"')
        .next()
        .unwrap()
        .to_owned();
    let statuses = || {
        sandbox.python(
            "web.statuses",
            &[&url, "", "/health", "/metrics", "/ready", "/api/jobs"],
        )
    };
    standby.wait_for_line("standing by");
    assert_eq!(statuses(), json!([200, 200, 503, 503]));

    cluster.coordinators[0].signal("TERM");
    standby.wait_for_line("leading in term");
    assert_eq!(statuses(), json!([200, 200, 200, 200]));
    cluster
        .start_sql(
            &[],
            "CREATE TABLE t AS SELECT 'secret' AS s; DELETE FROM t WHERE s = 'secret'",
        )
        .wait()
        .succeeded();
    assert_eq!(
        sandbox.python("web.get", &[&format!("{url}/api/jobs")])[1][0]["sql"],
        "DELETE FROM t WHERE s = ?"
    );
    let delete = sandbox.last_report()["job_id"].as_str().unwrap().to_owned();
    let page = sandbox.python("web.get", &[&format!("{url}/api/jobs/{delete}")]);
    let page = page.to_string();
    assert!(
        page.contains("scan t") && !page.contains("secret"),
        "{page}"
    );
    let last: Value = standby
        .stderr()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect::<Vec<_>>()
        .pop()
        .unwrap();
    assert_eq!(
        (&last["job"], &last["state"]),
        (&sandbox.last_report()["job_id"], &json!("committed"))
    );
}
