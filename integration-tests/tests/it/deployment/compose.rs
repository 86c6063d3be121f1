use serde_json::Value;

use super::{ROOT, items, text, texts};
use crate::harness::{BINARY, Container, Network, Process, Sandbox, name_hosts, program};

const ROWS: &str = "20000";
/// The services, in the order in which they depend on each other. The worker has two replicas.
const SERVICES: [&str; 7] = [
    "etcd",
    "minio",
    "coordinator-a",
    "coordinator-b",
    "worker",
    "worker",
    "restate",
];

fn container(sandbox: &Sandbox, service: &Value, host: usize, hostname: &str) -> Container {
    let mount = |volume: &Value| {
        let folder = match text(&volume[0]) {
            path if path.starts_with('.') => format!("{ROOT}/{path}"),
            name => sandbox.path(&name).display().to_string(),
        };
        (text(&volume[1]), folder)
    };
    Container {
        host,
        hostname: hostname.into(),
        environment: serde_json::from_value(service["environment"].clone()).unwrap(),
        mounts: items(&service["volumes"]).iter().map(mount).collect(),
    }
}

#[test]
fn the_files_commands_run_its_example_and_the_check_knows_the_result() {
    let mut sandbox = Sandbox::new();
    sandbox.add_program("redeal", BINARY);
    sandbox.add_program("etcd", &program("etcd"));
    sandbox.add_program("minio", &program("minio"));
    let home = sandbox.path("home");
    sandbox.set("HOME", &home.to_string_lossy());
    sandbox.set("TMPDIR", &sandbox.path(".").to_string_lossy());
    let network = Network::new(SERVICES.len() + 1);
    let hostname = |(host, name): (usize, &str)| match name {
        "worker" => format!("replica-{host}"),
        _ => name.to_owned(),
    };
    let hostnames: Vec<_> = (1..).zip(SERVICES).map(hostname).collect();
    name_hosts(&sandbox, &hostnames);

    // Only the reading of the file needs the tests' own home folder.
    let services = Sandbox::new().python("compose.services", &[ROWS]);
    let mut names = services.as_object().unwrap().keys();
    assert!(names.all(|name| SERVICES.contains(&name.as_str())));
    let mut processes = Vec::new();
    for ((host, name), hostname) in (1..).zip(SERVICES).zip(&hostnames) {
        let service = &services[name];
        let container = container(&sandbox, service, host, hostname);
        processes.push(container.start(&sandbox, &network, &texts(&service["words"])));
    }
    let outcome = processes.pop().unwrap().wait().succeeded();
    for server in &mut processes {
        server.assert_running();
    }
    assert!(sandbox.path("minio/lake/warehouse/bookings").exists());

    let script = std::fs::read_to_string(format!("{ROOT}/scripts/compose-check")).unwrap();
    let check = script.lines().find(|line| line.contains(r#"<<<"$output""#));
    let mut bash = sandbox.command("bash");
    bash.args(["-c", check.unwrap()]).env("ROWS", ROWS);
    let checked = Process::start(bash.env("output", &outcome.stdout)).wait();
    assert_eq!(checked.status, Some(0), "{}", outcome.stdout);
}
