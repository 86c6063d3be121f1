use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use redeal_common::Phase;
use serde_json::{Value, json};

use super::{ROOT, items, text, texts};
use crate::harness::{
    ACCESS_KEY, BINARY, Container, Etcd, Kubernetes, Minio, Network, Outcome, Process, SECRET_KEY,
    Sandbox, eventually, name_hosts,
};

const NAMESPACE: &str = "/api/v1/namespaces/data";
const PODS: usize = 4;

/// A pod that the controllers have made, with what a kubelet would give its one container.
struct Pod<'a> {
    sandbox: &'a Sandbox,
    network: &'a Network,
    spec: Value,
    container: Container,
}

impl<'a> Pod<'a> {
    fn new(
        sandbox: &'a Sandbox,
        network: &'a Network,
        secrets: &Secrets,
        host: usize,
        pod: &Value,
    ) -> Self {
        let name = text(&pod["metadata"]["name"]);
        let spec = pod["spec"]["containers"][0].clone();
        let mut environment = BTreeMap::new();
        for source in items(&spec["envFrom"]) {
            environment.extend(secrets[&text(&source["secretRef"]["name"])].clone());
        }
        for variable in items(&spec["env"]) {
            let secret = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => name.clone(),
                Some("status.podIP") => Network::address(host),
                _ if secret.is_null() => expanded(&text(&variable["value"]), &environment),
                _ => secrets[&text(&secret["name"])][&text(&secret["key"])].clone(),
            };
            environment.insert(text(&variable["name"]), value);
        }

        let mut mounts = Vec::new();
        for mount in items(&spec["volumeMounts"]) {
            let folder = sandbox.path(&format!("{name}-{}", text(&mount["name"])));
            std::fs::create_dir(&folder).unwrap();
            let mut volumes = items(&pod["spec"]["volumes"]).iter();
            let volume = volumes.find(|own| own["name"] == mount["name"]).unwrap();
            if let Some(secret) = volume["secret"]["secretName"].as_str() {
                for (file, content) in &secrets[secret] {
                    std::fs::write(folder.join(file), content).unwrap();
                }
            }
            mounts.push((text(&mount["mountPath"]), folder.display().to_string()));
        }
        let container = Container {
            host,
            hostname: name,
            environment,
            mounts,
        };
        Self {
            sandbox,
            network,
            spec,
            container,
        }
    }

    fn start(&self) -> Process {
        let words = [texts(&self.spec["command"]), texts(&self.spec["args"])].concat();
        let variables = &self.container.environment;
        let words: Vec<_> = words.iter().map(|word| expanded(word, variables)).collect();
        self.container.start(self.sandbox, self.network, &words)
    }

    fn exec(&self, words: &[&str]) -> Process {
        let words: Vec<_> = words.iter().map(|word| word.to_string()).collect();
        self.container.start(self.sandbox, self.network, &words)
    }

    fn probe(&self, kind: &str) -> Outcome {
        let words = texts(&self.spec[kind]["exec"]["command"]);
        self.container
            .start(self.sandbox, self.network, &words)
            .wait()
    }

    fn wait_until_ready(&self) {
        let is_ready = || self.probe("readinessProbe").status == Some(0);
        eventually("the pod is ready", || is_ready().then_some(()));
        self.probe("livenessProbe").succeeded();
    }
}

fn expanded(text: &str, variables: &BTreeMap<String, String>) -> String {
    let mut text = text.to_owned();
    for (name, value) in variables {
        text = text.replace(&format!("$({name})"), value);
    }
    text
}

/// The values of each secret, by its name.
type Secrets = BTreeMap<String, BTreeMap<String, String>>;

fn secrets_of(cluster: &Kubernetes) -> Secrets {
    let decoded = |(key, value): (&String, &Value)| {
        let bytes = BASE64_STANDARD.decode(text(value)).unwrap();
        (key.clone(), String::from_utf8(bytes).unwrap())
    };
    let named = |secret: &Value| {
        let values = secret["data"].as_object().unwrap().iter().map(decoded);
        (text(&secret["metadata"]["name"]), values.collect())
    };
    let listed = cluster.get(&format!("{NAMESPACE}/secrets"));
    items(&listed["items"]).iter().map(named).collect()
}

/// Makes a namespace that takes only the most confined pods, and the secrets that a user would.
fn prepare_namespace(sandbox: &Sandbox, cluster: &Kubernetes) {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": "data", "labels": labels}});
    cluster.create("/api/v1/namespaces", &namespace);
    let pem = |name| std::fs::read_to_string(sandbox.path(name)).unwrap();
    let tls =
        json!({"ca.crt": pem("ca.pem"), "tls.crt": pem("cert.pem"), "tls.key": pem("key.pem")});
    let keys = json!({"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY});
    for (name, values) in [("etcd-client", tls), ("bucket", keys)] {
        let secret = json!({"metadata": {"name": name}, "stringData": values});
        cluster.create(&format!("{NAMESPACE}/secrets"), &secret);
    }
}

/// Installs the chart, upgrades it to autoscaling, and returns the pods and the secrets.
fn install(sandbox: &Sandbox, cluster: &Kubernetes, values: &Value) -> (Vec<Value>, Secrets) {
    std::fs::write(sandbox.path("values.json"), values.to_string()).unwrap();
    let chart = format!("{ROOT}/chart");
    let helm = |flags: &[&str]| {
        let words = ["upgrade", "--install", "lake", &chart, "--namespace=data"];
        cluster.helm(&[&words, flags].concat())
    };
    helm(&[]).failed(1, &["warehouse", "repository", "endpoints"]);
    helm(&["-f", "values.json", "--set", "worker.slot=1"]).failed(1, &["slot"]);
    helm(&["-f", "values.json"]).succeeded();
    let pods = cluster.pods("data", PODS);
    let secrets = secrets_of(cluster);

    helm(&["-f", "values.json", "--set", "autoscaling.enabled=true"]).succeeded();
    let token = "lake-redeal-token";
    assert_eq!(secrets_of(cluster)[token], secrets[token]);
    let workers = cluster.get("/apis/apps/v1/namespaces/data/deployments/lake-redeal-worker");
    assert_eq!(workers["spec"]["replicas"], 2);
    let own_token = format!("--set=autoscaling.enabled=true,tokenSecret={token}");
    helm(&["-f", "values.json", &own_token]).succeeded();
    assert_eq!(secrets_of(cluster)[token], secrets[token]);
    (pods, secrets)
}

fn scaling_metrics(cluster: &Kubernetes) -> Vec<String> {
    let route = "/apis/autoscaling/v2/namespaces/data/horizontalpodautoscalers/lake-redeal-worker";
    let scaler = cluster.get(route);
    let name = |metric: &Value| text(&metric["external"]["metric"]["name"]);
    items(&scaler["spec"]["metrics"]).iter().map(name).collect()
}

/// Gives each pod the name that the cluster's DNS would.
fn name_pods(sandbox: &Sandbox, cluster: &Kubernetes, pods: &[Value]) {
    let service = cluster.get(&format!("{NAMESPACE}/services/lake-redeal-coordinator"));
    assert_eq!(service["spec"]["clusterIP"], "None");
    let selector = service["spec"]["selector"].as_object().unwrap();
    let name = |pod: &Value| {
        let labels = &pod["metadata"]["labels"];
        let is_selected = selector.iter().all(|(key, value)| labels[key] == *value);
        if !is_selected || pod["spec"]["subdomain"] != service["metadata"]["name"] {
            return text(&pod["metadata"]["name"]);
        }
        let [host, domain] = ["hostname", "subdomain"].map(|field| text(&pod["spec"][field]));
        format!("{host}.{domain}.data.svc")
    };
    name_hosts(sandbox, &Vec::from_iter(pods.iter().map(name)));
}

#[test]
fn the_pods_of_an_installed_chart_run_a_job_through_a_drain_and_a_failover() {
    let mut sandbox = Sandbox::new();
    let network = Network::new(PODS + 1);
    sandbox.wrapper = network.hosts[0].wrapper();
    sandbox.add_program("redeal", BINARY);
    sandbox.hold_writers(1);
    let cluster = Kubernetes::start(&sandbox);
    let minio = Minio::at(&sandbox, &Network::address(0));
    let mut etcd = Etcd::with_tls(&sandbox, &Network::address(0));
    prepare_namespace(&sandbox, &cluster);
    let values = json!({
        "image": {"repository": "redeal"},
        "warehouse": "s3://lake/warehouse",
        "shuffleStore": "s3://lake/shuffle",
        "etcd": {"endpoints": [etcd.url], "tlsSecret": "etcd-client"},
        "envSecrets": ["bucket"],
        "env": {
            "AWS_ENDPOINT_URL": format!("http://{}", minio.address),
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": true,
        },
        "worker": {"slots": 1, "drainSeconds": 2},
    });
    let (made, secrets) = install(&sandbox, &cluster, &values);
    assert_eq!(made[2]["spec"]["terminationGracePeriodSeconds"], 7);
    let metrics = scaling_metrics(&cluster);
    name_pods(&sandbox, &cluster, &made);
    drop(cluster);

    let pod = |(host, made)| Pod::new(&sandbox, &network, &secrets, host, made);
    let pods: Vec<_> = (1..).zip(&made).map(pod).collect();
    let mut processes = Vec::new();
    for pod in &pods {
        pod.probe("livenessProbe").failed(1, &[]);
        processes.push(pod.start());
        pod.wait_until_ready();
        processes[0].wait_for_line("leading in term");
    }
    let sql = "CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 8 AS p FROM range(400000);
               SELECT count(DISTINCT id) AS n FROM t";
    let mut client = pods[3].exec(&["redeal", "sql", "--format=jsonl", "-e", sql]);
    client.wait_for_line(
        ": http://lake-redeal-coordinator-0.lake-redeal-coordinator.data.svc:7480/jobs/",
    );
    for worker in &mut processes[2..] {
        sandbox.wait_until_held(Phase::Write, worker);
    }
    let pages = format!("http://{}:7480", Network::address(1));
    let token = format!("Bearer {}", secrets["lake-redeal-token"]["token"]);
    let scraped = sandbox.python("web.metrics", &[&pages, &token]);
    assert_eq!(metrics, ["redeal_tasks_running", "redeal_tasks_waiting"]);
    for name in metrics {
        assert!(scraped[&name].as_f64() > Some(0.0), "{name} in {scraped}");
    }

    // A node is taken away with the leader and a worker on it. The worker's task cannot end.
    for stopped in [processes.remove(2), processes.remove(0)] {
        stopped.signal("TERM");
        stopped.wait().succeeded();
    }
    sandbox.release_writers();
    assert_eq!(client.wait().rows(), [json!({"n": 400_000})]);

    etcd.kill();
    let is_unready = || pods[1].probe("readinessProbe").status == Some(1);
    eventually("the coordinator is not ready", || {
        is_unready().then_some(())
    });
    pods[1].probe("livenessProbe").succeeded();
}
