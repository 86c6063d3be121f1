//! Each guard, against redeal's own servers on loopback.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::harness::{Cluster, Etcd, Process, Sandbox, eventually, own_host};

#[test]
fn sql_reaches_only_the_warehouse_and_the_allowed_paths() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "write_files",
        &[
            &json!({"open/a": [{"id": 1}], "private/a": [{"id": 2}], "open/linked/b": [{"id": 3}]})
                .to_string(),
        ],
    );
    let cluster = Cluster::allowing(&sandbox, 1, "open");
    let run = |sql| cluster.start_sql(&[], sql).wait();
    assert_eq!(
        run("CREATE TABLE t AS SELECT * FROM parquet.`open/a`; SELECT * FROM t").rows(),
        [json!({"id": 1})]
    );

    std::os::unix::fs::symlink(sandbox.path("private"), sandbox.path("open/linked/out")).unwrap();
    let add = json!({"add": {"path": "../../private/a", "partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": true}});
    std::fs::write(
        sandbox.path("warehouse/t/_delta_log/00000000000000000001.json"),
        add.to_string(),
    )
    .unwrap();
    for sql in [
        "SELECT * FROM parquet.`private`",
        "SELECT * FROM parquet.`open/../private/a`",
        "SELECT * FROM parquet.`open/*/../../private/a`",
        "SELECT * FROM parquet.`open/linked`",
        "SELECT * FROM t",
        "CREATE TABLE delta.`open/absent/../../new` (id int)",
    ] {
        run(sql).failed(
            2,
            &[
                "is outside the warehouse and the allowed paths",
                "--allow-path",
            ],
        );
    }
}

#[test]
fn a_token_keeps_out_those_who_lack_it() {
    let mut trusted = Sandbox::new();
    trusted
        .environment
        .push(("REDEAL_TOKEN".into(), "test secret".into()));
    let cluster = Cluster::start(&trusted, 2);
    assert_eq!(
        cluster
            .start_sql(
                &[],
                "SELECT count(*) AS n FROM (SELECT * FROM range(9) DISTRIBUTE BY id) d"
            )
            .wait()
            .rows(),
        [json!({"n": 9})]
    );

    let mut stranger = Sandbox::new();
    for _ in 0..2 {
        stranger
            .start_sql(&["--coordinator", &cluster.url], "SELECT 1")
            .wait()
            .failed(2, &["REDEAL_TOKEN is missing or wrong"]);
        stranger
            .start(&["worker", "--coordinator", &cluster.url])
            .wait()
            .failed(2, &["REDEAL_TOKEN is missing or wrong"]);
        stranger
            .environment
            .push(("REDEAL_TOKEN".into(), "another secret".into()));
    }
    // The refusal comes before the address is bound.
    Sandbox::new()
        .start(&["coordinator", "--listen", "0.0.0.0:0"])
        .wait()
        .failed(2, &["no token is set", "--insecure"]);
}

#[test]
fn no_link_manifest_location_or_log_leads_out_of_the_allowed_paths() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "write_files",
        &[&json!({"private/a": [{"id": 2}]}).to_string()],
    );
    let tables = [
        "entry",
        "vector",
        "sidecar",
        "fetched",
        "folder",
        "manifests",
    ];
    for table in tables.into_iter().chain(["delta.`private/t`"]) {
        sandbox.sql(&format!(
            "CREATE TABLE {table} PARTITIONED BY (p) AS SELECT 1 AS id, 1 AS p"
        ));
    }
    sandbox.sql("CREATE EXTERNAL TABLE named LOCATION 'private/a'");
    let (inside, outside) = (
        |path: &str| sandbox.path(&format!("warehouse/{path}")),
        sandbox.path("private"),
    );
    let entry = |table: &str, name: &str| {
        inside(&format!(
            "{table}/_delta_log/00000000000000000001{name}.json"
        ))
    };
    symlink(
        outside.join("t/_delta_log/00000000000000000000.json"),
        entry("entry", ""),
    )
    .unwrap();
    symlink(&outside, inside("folder/p=2")).unwrap();
    symlink(&outside, inside("manifests/_symlink_format_manifest")).unwrap();
    fs::write(inside("list"), "../private/a\n").unwrap();
    let url = format!("file://{}/a", outside.display());
    let mut add = sandbox.log_entry("vector", 0).pop().unwrap();
    let remove = json!({"remove": add["add"]});
    add["add"]["deletionVector"] = json!({"storageType": "p", "pathOrInlineDv": url, "offset": 1, "sizeInBytes": 1, "cardinality": 1});
    fs::write(entry("vector", ""), format!("{remove}\n{add}")).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let signed = format!(
        "http://{}/a.parquet?X-Amz-Signature=0",
        listener.local_addr().unwrap()
    );
    for (table, path) in [("sidecar", &url), ("fetched", &signed)] {
        let features = json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["v2Checkpoint"], "writerFeatures": ["v2Checkpoint"]});
        let (protocol, metadata) = (
            json!({"protocol": features}),
            &sandbox.log_entry(table, 0)[2],
        );
        let sidecar = json!({"sidecar": {"path": path, "sizeInBytes": 500, "modificationTime": 0}});
        let checkpoint = format!(
            "{}\n{protocol}\n{metadata}\n{sidecar}",
            json!({"checkpointMetadata": {"version": 1}})
        );
        fs::write(entry(table, ""), protocol.to_string()).unwrap();
        fs::write(
            entry(table, ".checkpoint.00000000-0000-4000-8000-000000000000"),
            checkpoint,
        )
        .unwrap();
    }

    let (cluster, before) = (
        Cluster::allowing(&sandbox, 1, "open"),
        sandbox.contents("private"),
    );
    for sql in [
        "SELECT * FROM manifest.`warehouse/list`",
        "SELECT * FROM named",
        "CREATE EXTERNAL TABLE x (id int) LOCATION 'warehouse/../private'",
        "CREATE TABLE x LOCATION 'private/x' AS SELECT 1 AS id",
        "COPY (SELECT 1 AS id) TO 'private/x'",
        "CONVERT TO DELTA parquet.`private`",
        "VACUUM delta.`private/t` RETAIN 0 HOURS",
        "VERIFY FILES delta.`private/t`",
        "DESCRIBE HISTORY entry",
        "SELECT * FROM vector",
        "SELECT * FROM sidecar",
        "INSERT INTO folder VALUES (2, 2)",
        "GENERATE symlink_format_manifest FOR TABLE manifests",
    ] {
        let outcome = cluster.start_sql(&[], sql).wait();
        assert!(
            outcome.status != Some(0) && outcome.stderr.contains("is outside the warehouse"),
            "{sql}: {}",
            outcome.stderr
        );
    }
    cluster
        .start_sql(&[], "SELECT * FROM fetched")
        .wait()
        .failed(1, &["http:// locations are not supported"]);
    listener.set_nonblocking(true).unwrap();
    assert!(
        listener.accept().is_err(),
        "the coordinator asked for the sidecar"
    );
    assert_eq!(sandbox.contents("private"), before);
}

#[test]
fn with_tls_and_a_token_every_link_and_route_needs_both() {
    let mut sandbox = Sandbox::new();
    sandbox.make_certificates("127.0.0.1");
    let stranger = Sandbox::like(&sandbox);
    for (name, value) in [
        ("TOKEN", "test"),
        ("TLS_CERT", "cert.pem"),
        ("TLS_KEY", "key.pem"),
        ("TLS_CA", "ca.pem"),
    ] {
        sandbox.set(&format!("REDEAL_{name}"), value);
    }
    let mut cluster = Cluster::start(&sandbox, 2);
    let shuffled = "SELECT count(*) AS n FROM (SELECT * FROM range(300000) DISTRIBUTE BY id) d";
    assert_eq!(
        cluster.start_sql(&[], shuffled).wait().rows(),
        [json!({"n": 300_000})]
    );
    let (pages, worker) = (
        cluster.coordinator.wait_for_line("pages at "),
        cluster.workers[0].wait_for_line("listening on "),
    );
    assert!(
        [&cluster.url, &pages, &worker]
            .iter()
            .all(|url| url.starts_with("https://"))
    );
    sandbox.python("flight_sql.guards", &[&cluster.url, &worker, "test"]);

    // A connection that never starts its handshake must hold up no other.
    let _idle = std::net::TcpStream::connect(pages.trim_start_matches("https://")).unwrap();
    let routes = [
        "/",
        "/page.js",
        "/jobs/0",
        "/api/jobs",
        "/api/workers",
        "/metrics",
        "/health",
        "/ready",
    ];
    for (header, status) in [
        ("", 401),
        ("Bearer tes", 401),
        ("Basic dGVzdDo=", 401),
        ("Bearer test", 200),
        ("Basic dTp0ZXN0", 200),
    ] {
        assert_eq!(
            sandbox.python("web.statuses", &[&[&pages, header], &routes[..]].concat()),
            json!(routes.map(|_| status))
        );
    }

    let plain = cluster.url.replace("https", "http");
    let cases: [(&[&str], i32, &str); 8] = [
        (
            &["jobs", "--coordinator", &cluster.url, "--tls-ca", "ca.pem"],
            2,
            "REDEAL_TOKEN is missing",
        ),
        (
            &[
                "jobs",
                "--coordinator",
                &cluster.url,
                "--tls-ca",
                "other.pem",
            ],
            1,
            "invalid peer certificate",
        ),
        (
            &["jobs", "--coordinator", &plain],
            1,
            "cannot reach a coordinator",
        ),
        (
            &["jobs", "--coordinator", &plain, "--tls-ca", "ca.pem"],
            2,
            "write https://",
        ),
        (&["jobs", "--tls-ca", "key.pem"], 2, "holds no certificate"),
        (&["worker", "--coordinator", &cluster.url], 2, "--tls-cert"),
        (
            &[
                "coordinator",
                "--tls-cert",
                "cert.pem",
                "--tls-key",
                "other.key",
            ],
            2,
            "is not the key of",
        ),
        (&["coordinator", "--tls-cert", "cert.pem"], 2, "--tls-key"),
    ];
    for (arguments, status, cause) in cases {
        stranger.start(arguments).wait().failed(status, &[cause]);
    }
}

#[test]
fn etcd_is_reached_with_tls_and_a_password_also_after_it_restarts() {
    let (sandbox, host) = (Sandbox::new(), own_host());
    sandbox.make_certificates(&host);
    let mut etcd = Etcd::with_tls(&sandbox, &host);
    eventually("etcd asks for a password", || {
        etcd.require_login(&sandbox, "test password").ok()
    });
    let url = etcd.url.clone();
    let start = |authority: &str, password: &str| {
        let mut command = sandbox.command(crate::harness::BINARY);
        command.args([
            "coordinator",
            "--listen",
            "127.0.0.1:0",
            "--etcd",
            &url,
            "--etcd-ca",
            authority,
            "--etcd-user",
            "root",
        ]);
        Process::start(
            command
                .args(["--etcd-cert", "cert.pem", "--etcd-key", "key.pem"])
                .env("REDEAL_ETCD_PASSWORD", password),
        )
    };
    start("other.pem", "test password").wait_for_line("invalid peer certificate");
    start("ca.pem", "wrong").wait_for_line("authentication failed");

    let mut coordinator = start("ca.pem", "test password");
    coordinator.wait_for_line("leading in term");
    let own = coordinator.wait_for_line("listening on ");
    etcd.kill();
    etcd.restart();
    sandbox
        .start_sql(&["--coordinator", &own], "CREATE TABLE t (id int)")
        .wait()
        .succeeded();
    assert!(!coordinator.stderr().contains("test password"));
}
