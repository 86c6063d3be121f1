//! An etcd that runs out of space, or goes away.

use std::io::{Read, Write};
use std::net::TcpStream;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};
use redeal_common::Phase;
use serde_json::json;

use crate::harness::{Etcd, Process, Sandbox, eventually, own_host};

const QUOTA: usize = 2 << 20;
const FULL: &str = "etcd: it is out of space";

fn with_client(etcd: &Etcd, work: impl AsyncFnOnce(Client)) {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { work(Client::connect([&etcd.url], None).await.unwrap()).await });
}

/// Writes as another application would, until etcd refuses.
fn fill(etcd: &Etcd) {
    with_client(etcd, async |mut client| {
        let refusal = loop {
            if let Err(error) = client.put("filler", vec![0; QUOTA / 8], None).await {
                break error.to_string();
            }
        };
        assert!(refusal.contains("database space exceeded"), "{refusal}");
    });
}

/// Does what the manual tells an operator to do.
fn free(etcd: &Etcd) {
    with_client(etcd, async |mut client| {
        let deleted = client.delete("filler", None).await.unwrap();
        let revision = deleted.header().unwrap().revision();
        let physical = CompactionOptions::new().with_physical();
        client.compact(revision, Some(physical)).await.unwrap();
        client.defragment().await.unwrap();
        let mut member = AlarmOptions::new();
        member.with_member(deleted.header().unwrap().member_id());
        let disarm = client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member));
        disarm.await.unwrap();
    });
}

/// A coordinator that keeps its address when it is started again.
struct Coordinator {
    process: Process,
    url: String,
    pages: String,
}

impl Coordinator {
    fn start(sandbox: &Sandbox, host: &str, etcd: &Etcd) -> Self {
        let listen = format!("{host}:17450");
        let pages = format!("{host}:17480");
        let flags = ["--listen", &listen, "--http", &pages, "--etcd", &etcd.url];
        let mut process = sandbox.start(&[&["coordinator"], &flags[..]].concat());
        let url = process.wait_for_line("listening on ");
        Self {
            process,
            url,
            pages,
        }
    }

    fn wait_until_ready_says(&self, status: u16, text: &str) {
        eventually(&format!("/ready says {status} and {text:?}"), || {
            let mut connection = TcpStream::connect(&self.pages).unwrap();
            connection
                .write_all(b"GET /ready HTTP/1.0\r\n\r\n")
                .unwrap();
            let mut reply = String::new();
            connection.read_to_string(&mut reply).unwrap();
            let has_status = reply.starts_with(&format!("HTTP/1.0 {status}"));
            (has_status && reply.contains(text)).then_some(())
        });
    }
}

#[test]
fn clients_and_ready_say_that_etcd_is_full_or_away_and_jobs_go_on_afterwards() {
    let mut sandbox = Sandbox::new();
    sandbox.hold_writers(0);
    sandbox.set("REDEAL_WORKER_TIMEOUT", "10m");
    let host = own_host();
    let mut etcd = Etcd::with_quota(&sandbox, &host, QUOTA);
    let coordinator = Coordinator::start(&sandbox, &host, &etcd);
    let url = coordinator.url.clone();
    let start_sql = |sql: &str| sandbox.start_sql(&["--coordinator", &url], sql);
    let mut worker = sandbox.start(&["worker", "--coordinator", &url, "--slots", "1"]);
    let mut under_way = start_sql("CREATE TABLE t AS SELECT 1 AS id");
    sandbox.wait_until_held(Phase::Write, &mut worker);
    coordinator.wait_until_ready_says(200, "ok");

    // The leader finds out although it has nothing to store.
    fill(&etcd);
    coordinator.wait_until_ready_says(503, FULL);
    let refused = start_sql("CREATE TABLE refused AS SELECT 1 AS id").wait();
    refused.failed(1, &["the cluster takes no jobs", FULL, "alarm disarm"]);
    sandbox.release_writers();
    under_way.wait_for_line(&format!(
        "jobs are paused until their state can be stored: {FULL}"
    ));
    assert!(!sandbox.path("warehouse/t/_delta_log").exists());
    free(&etcd);
    under_way.wait().succeeded();
    coordinator.wait_until_ready_says(200, "ok");
    assert!(!sandbox.path("warehouse/refused").exists());

    // No coordinator can take the lead of a full etcd.
    fill(&etcd);
    coordinator.process.signal("TERM");
    coordinator.process.wait().succeeded();
    let coordinator = Coordinator::start(&sandbox, &host, &etcd);
    coordinator.wait_until_ready_says(503, FULL);
    let mut waiting = start_sql("INSERT INTO t VALUES (2)");
    waiting.wait_for_line(&format!("no coordinator can lead: {FULL}"));
    free(&etcd);
    waiting.wait().succeeded();

    etcd.kill();
    coordinator.wait_until_ready_says(503, &format!("etcd at {}", etcd.url));
    let mut waiting = start_sql("SELECT id FROM t ORDER BY id");
    waiting.wait_for_line(&format!("etcd at {}", etcd.url));
    etcd.restart();
    assert_eq!(waiting.wait().rows(), [json!({"id": 1}), json!({"id": 2})]);
}
