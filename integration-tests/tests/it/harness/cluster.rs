//! A cluster with one coordinator and no etcd.

use redeal_common::Phase;
use serde_json::Value;

use super::{Process, Sandbox, eventually};

/// A coordinator and one-slot workers, each a process on loopback.
pub struct Cluster<'a> {
    sandbox: &'a Sandbox,
    /// The coordinator's address.
    pub url: String,
    pub workers: Vec<Process>,
    pub coordinator: Process,
}

impl<'a> Cluster<'a> {
    /// Starts a cluster whose SQL may reach the whole sandbox.
    pub fn start(sandbox: &'a Sandbox, workers: usize) -> Self {
        Self::allowing(sandbox, workers, ".")
    }

    /// Starts a cluster whose SQL may reach only the warehouse and `path`.
    pub fn allowing(sandbox: &'a Sandbox, workers: usize, path: &str) -> Self {
        let mut coordinator = sandbox.start(&[
            "coordinator",
            "--listen",
            "127.0.0.1:0",
            "--http",
            "127.0.0.1:0",
            "--allow-path",
            path,
        ]);
        let url = coordinator.wait_for_line("listening on ");
        let mut cluster = Self {
            sandbox,
            url,
            workers: Vec::new(),
            coordinator,
        };
        for _ in 0..workers {
            cluster.add_worker();
        }
        cluster
    }

    /// Starts a worker, and waits until it has joined.
    pub fn add_worker(&mut self) {
        let mut worker = self.sandbox.start(&[
            "worker",
            "--coordinator",
            &self.url,
            "--listen",
            "127.0.0.1:0",
            "--slots",
            "1",
        ]);
        worker.wait_for_line("joined as worker");
        self.workers.push(worker);
    }

    /// Starts `redeal sql` as a client of the cluster.
    pub fn start_sql(&self, flags: &[&str], sql: &str) -> Process {
        let flags = [&["--coordinator", &self.url], flags].concat();
        self.sandbox.start_sql(&flags, sql)
    }

    /// Starts `redeal jobs` or `redeal workers`, with JSON as its format.
    pub fn ask(&self, arguments: &[&str]) -> Process {
        let flags = ["--coordinator", &self.url, "--format", "json"];
        self.sandbox.start(&[arguments, &flags].concat())
    }

    /// The entries that `redeal workers` or `redeal jobs` lists.
    pub fn list(&self, what: &str) -> Vec<Value> {
        let printed = self.ask(&[what]).wait().rows();
        printed[0].as_array().unwrap().clone()
    }

    /// Waits until the running job's last stage has so many tasks done and so many running. Returns
    /// the number of all tasks in that stage.
    pub fn wait_for_last_stage(&self, done: u64, running: u64) -> u64 {
        let event = format!("the last stage has {done} tasks done and {running} running");
        eventually(&event, || {
            let jobs = self.list("jobs");
            let stage = jobs.first()?["stages"].as_array()?.last()?;
            if stage["done"] != done || stage["running"] != running {
                return None;
            }
            stage["tasks"].as_u64()
        })
    }

    /// Removes the worker that has finished the most tasks from [`Self::workers`], and returns it.
    pub fn take_busiest_worker(&mut self) -> Process {
        let listed = self.list("workers");
        let busiest = listed
            .iter()
            .max_by_key(|worker| worker["tasks_done"].as_u64())
            .unwrap();
        let position = self
            .workers
            .iter()
            .position(|worker| busiest["pid"] == worker.pid())
            .unwrap();
        self.workers.remove(position)
    }
}

impl Sandbox {
    /// Clones a table twice, once on a cluster whose only worker is killed, and compares the bytes.
    pub fn assert_clone_outlives_a_kill(mut self, source: &str) {
        let flags = ["--set", "redeal.task.inputSize=8KB"];
        let clone_as = |name| format!("CREATE TABLE {name} DEEP CLONE {source}");
        let quiet = self.start_sql(&flags, &clone_as("quiet"));
        quiet.wait().succeeded();

        self.allow_gates();
        let mut cluster = Cluster::start(&self, 1);
        self.hold(Phase::Write, 0);
        let client = cluster.start_sql(&flags, &clone_as("killed"));
        self.wait_until_held(Phase::Write, &mut cluster.workers[0]);
        cluster.workers.remove(0).kill();
        self.release(Phase::Write);
        cluster.add_worker();
        client.wait().succeeded();

        assert_ne!(self.last_report()["retries"], Value::Array(Vec::new()));
        assert_eq!(self.added_files("killed", 0), self.added_files("quiet", 0));
    }
}
