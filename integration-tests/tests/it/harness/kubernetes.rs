//! A real API server, with the controllers that make pods. It has no nodes, so no pod runs.

use serde_json::{Value, json};

use super::{Etcd, Network, Outcome, Process, Sandbox, eventually, program};

const TOKEN: &str = "test-admin-token";
const CONTROLLERS: &str = "statefulset-controller,deployment-controller,replicaset-controller";

/// The control plane, on host 0 of the network that the sandbox is in.
pub struct Kubernetes<'a> {
    sandbox: &'a Sandbox,
    url: String,
    _servers: [Process; 2],
    _etcd: Vec<Etcd>,
}

impl<'a> Kubernetes<'a> {
    pub fn start(sandbox: &'a Sandbox) -> Self {
        let address = Network::address(0);
        let url = format!("https://{address}:6443");
        let etcd = Etcd::cluster(sandbox, &["127.0.0.1".into()]);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        std::fs::write(sandbox.path("kubeconfig"), config.to_string()).unwrap();
        let user = format!("{TOKEN},admin,1,system:masters\n");
        std::fs::write(sandbox.path("tokens.csv"), user).unwrap();
        sandbox.make_certificates(&address);
        let mut openssl = sandbox.command("openssl");
        openssl.args(["genrsa", "-out", "accounts.key"]);
        Process::start(&mut openssl).wait().succeeded();

        let api_server = program("kube-apiserver");
        let mut command = sandbox.command(&api_server);
        command
            .arg(format!("--etcd-servers={}", etcd[0].url))
            .arg(format!("--bind-address={address}"))
            .arg(format!("--advertise-address={address}"))
            .args(["--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem"])
            .args([
                "--token-auth-file=tokens.csv",
                "--service-account-issuer=test",
            ])
            .args(["--service-account-key-file=accounts.key"])
            .args(["--service-account-signing-key-file=accounts.key"])
            .args(["--service-cluster-ip-range=10.78.0.0/24"]);
        let mut server = Process::start(&mut command);
        let mut waiting =
            sandbox.start_python("web.wait_for", &[&format!("{url}/readyz"), &bearer()]);
        eventually("the API server is ready", || {
            server.assert_running();
            waiting.has_ended().then_some(())
        });
        waiting.wait().succeeded();

        let manager = std::path::Path::new(&api_server).with_file_name("kube-controller-manager");
        let mut command = sandbox.command(manager);
        command
            .args([
                "--kubeconfig=kubeconfig",
                "--leader-elect=false",
                "--secure-port=0",
            ])
            .arg(format!("--controllers={CONTROLLERS}"));
        Self {
            sandbox,
            url,
            _servers: [Process::start(&mut command), server],
            _etcd: etcd,
        }
    }

    pub fn helm(&self, arguments: &[&str]) -> Outcome {
        let mut command = self.sandbox.command(program("helm"));
        command.args(["--kubeconfig", "kubeconfig"]).args(arguments);
        command.env("HOME", self.sandbox.path("home"));
        Process::start(&mut command).wait()
    }

    /// Creates an object at a route of the API.
    pub fn create(&self, route: &str, object: &Value) {
        let url = format!("{}{route}", self.url);
        let answer = self
            .sandbox
            .python("web.post", &[&url, &bearer(), &object.to_string()]);
        assert_eq!(answer[0], 201, "{answer}");
    }

    /// Returns the object at a route of the API.
    pub fn get(&self, route: &str) -> Value {
        let url = format!("{}{route}", self.url);
        let mut answer = self.sandbox.python("web.get", &[&url, &bearer()]);
        assert_eq!(answer[0], 200, "{answer}");
        answer[1].take()
    }

    /// Waits until the controllers have made so many pods in a namespace, and returns them by name.
    pub fn pods(&self, namespace: &str, count: usize) -> Vec<Value> {
        eventually("the pods have been made", || {
            let listed = self.get(&format!("/api/v1/namespaces/{namespace}/pods"));
            let pods = listed["items"].as_array().cloned();
            pods.filter(|pods| pods.len() == count)
        })
    }
}

fn bearer() -> String {
    format!("Bearer {TOKEN}")
}
