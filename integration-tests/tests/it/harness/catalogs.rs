//! The catalogs of Iceberg tables: a REST catalog around pyiceberg, and an emulator of AWS.

use std::net::TcpStream;

use serde_json::Value;

use super::{ACCESS_KEY, Process, Proxy, SECRET_KEY, Sandbox, eventually, own_host};

/// The catalog of `python/rest_catalog.py`, which processes reach through a proxy.
pub struct RestCatalog {
    pub proxy: Proxy,
    _process: Process,
}

impl RestCatalog {
    /// Starts the catalog `lake`, whose tables are in the sandbox's folder of that name.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let warehouse = format!("file://{}", sandbox.path("lake").display());
        Self::with(sandbox, "nothing", &warehouse)
    }

    /// Starts a catalog that demands something of each request, and keeps its tables elsewhere.
    pub fn with(sandbox: &mut Sandbox, demand: &str, warehouse: &str) -> Self {
        let mut process = sandbox.start_python("rest_catalog.serve", &[demand, warehouse]);
        let proxy = Proxy::to(&process.wait_for_line("listening on "));
        sandbox.set("REDEAL_CATALOG", &format!("lake=http://{}", proxy.address));
        Self {
            proxy,
            _process: process,
        }
    }
}

/// Whether the head is that of a request which creates or changes a table in a REST catalog.
pub fn is_rest_commit(head: &str) -> bool {
    head.starts_with("post ") && head.contains("/tables")
}

/// MiniStack, which emulates Glue and Glue's REST endpoint.
pub struct Ministack {
    pub proxy: Proxy,
    _process: Process,
}

impl Ministack {
    /// Starts the emulator, and gives its Glue the name `lake`.
    pub fn start(sandbox: &mut Sandbox) -> Self {
        let host = own_host();
        let mut command = sandbox.python_program("-m".as_ref());
        command.arg("ministack").envs([
            ("BIND_HOST", host.as_str()),
            ("MINISTACK_HOST", &host),
            ("GATEWAY_PORT", "14566"),
            ("SFTP_ENABLED", "0"),
            ("IOT_MTLS_ENABLED", "0"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        // At its start it would stop the containers that it takes for its own.
        let no_socket = format!("unix://{}", sandbox.path("no-docker").display());
        command.env("DOCKER_HOST", no_socket);
        command.env("TMPDIR", sandbox.path(""));
        let mut process = Process::start(&mut command);
        let address = format!("{host}:14566");
        eventually("the emulator listens", || {
            process.assert_running();
            TcpStream::connect(&address).ok()
        });
        let proxy = Proxy::to(&address);
        sandbox.set("REDEAL_CATALOG", "lake=glue://us-east-1");
        sandbox.set("AWS_ENDPOINT_URL", &format!("http://{}", proxy.address));
        sandbox.set("AWS_ACCESS_KEY_ID", ACCESS_KEY);
        sandbox.set("AWS_SECRET_ACCESS_KEY", SECRET_KEY);
        sandbox.set("AWS_EC2_METADATA_DISABLED", "true");
        Self {
            proxy,
            _process: process,
        }
    }
}

impl Sandbox {
    /// Calls a function of `python/iceberg_peer.py`, which uses the sandbox's catalog.
    pub fn pyiceberg(&self, function: &str, arguments: &[&str]) -> Value {
        self.python(&format!("iceberg_peer.{function}"), arguments)
    }
}
