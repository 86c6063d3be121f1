//! Runs the command of a container as a plain process, on a host of a [`Network`] and with its
//! host names.

use std::collections::BTreeMap;

use super::{Network, Process, Sandbox};

/// Gives the hosts of a network these names, from host 1 on, for the containers of the sandbox.
pub fn name_hosts(sandbox: &Sandbox, names: &[String]) {
    let line = |(host, name)| format!("{} {name}\n", Network::address(host));
    let lines: String = (1..).zip(names).map(line).collect();
    std::fs::write(sandbox.path("hosts"), lines + "127.0.0.1 localhost\n").unwrap();
}

/// What a container's runtime would give its processes.
pub struct Container {
    /// The number of its host on the network.
    pub host: usize,
    pub hostname: String,
    pub environment: BTreeMap<String, String>,
    /// For each mount point, the folder that takes its place in arguments and variables.
    pub mounts: Vec<(String, String)>,
}

impl Container {
    /// Starts a command in the container.
    pub fn start(&self, sandbox: &Sandbox, network: &Network, words: &[String]) -> Process {
        let setup = r#"mount --bind hosts /etc/hosts; hostname "$0"; exec "$@""#;
        let mut command = sandbox.command_within(&network.hosts[self.host].wrapper(), "unshare");
        command.args(["--mount", "--uts", "sh", "-ec", setup, &self.hostname]);
        command.args(words.iter().map(|word| self.outside(word)));
        command.env_remove("REDEAL_SCRATCH");
        for (name, value) in &self.environment {
            command.env(name, self.outside(value));
        }
        Process::start(&mut command)
    }

    fn outside(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (point, folder) in &self.mounts {
            text = text.replace(point, folder);
        }
        text
    }
}
