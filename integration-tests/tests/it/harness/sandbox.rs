//! The temporary folder in which a test runs its processes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::files::sha256;
use super::{Outcome, Process, added_by, read_files};

/// The redeal binary, built with the feature `faults`.
pub const BINARY: &str = env!("CARGO_BIN_EXE_redeal-under-test");

/// The time zone of every process that a test starts. In UTC, a wall-clock time that is taken for
/// an instant would go unnoticed.
const TIME_ZONE: &str = "America/Los_Angeles";

/// The working directory of every process of a test, with the default warehouse in it.
pub struct Sandbox {
    folder: TempDir,
    /// The variables that each process gets when it is started.
    pub environment: Vec<(String, String)>,
    /// The command that runs each process in a namespace. It is empty if there is no namespace.
    pub wrapper: Vec<String>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            environment: Vec::new(),
            wrapper: Vec::new(),
        }
    }

    /// A sandbox with a copy of another sandbox's files.
    pub fn like(other: &Self) -> Self {
        let copy = Self::new();
        let status = Command::new("cp")
            .arg("-R")
            .arg(other.path("."))
            .arg(copy.path("."))
            .status()
            .unwrap();
        assert!(status.success());
        copy
    }

    /// The absolute path of a file in the sandbox.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Sets a variable for every process that is started from now on.
    pub fn set(&mut self, variable: &str, value: &str) {
        self.environment
            .push((variable.to_owned(), value.to_owned()));
    }

    /// Puts a program on the PATH of every process that is started from now on.
    pub fn add_program(&mut self, name: &str, program: &str) {
        let folder = self.path("bin");
        fs::create_dir_all(&folder).unwrap();
        std::os::unix::fs::symlink(program, folder.join(name)).unwrap();
        let others = std::env::var("PATH").unwrap();
        self.set("PATH", &format!("{}:{others}", folder.display()));
    }

    /// A command that runs a program in the sandbox, with the sandbox's variables and wrapper.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_within(&self.wrapper, program)
    }

    /// A command like [`Self::command`], with another wrapper in place of the sandbox's own.
    pub fn command_within(&self, wrapper: &[String], program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper);
        // Entering a namespace may change the working directory, so it is set again inside.
        command.args(["env", "-C"]).arg(self.folder.path());
        command.arg(program);
        for (name, _) in std::env::vars() {
            if is_developers_setting(&name) {
                command.env_remove(name);
            }
        }
        command.current_dir(self.folder.path());
        command.stdin(Stdio::null());
        command.env("TZ", TIME_ZONE);
        command.env("REDEAL_SCRATCH", self.path("scratch"));
        command.envs(self.environment.iter().cloned());
        command
    }

    /// Starts redeal with these arguments.
    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::start(self.command(BINARY).args(arguments))
    }

    /// Starts `redeal sql`, which prints rows as JSON lines and adds to [`Self::reports`].
    pub fn start_sql(&self, flags: &[&str], sql: &str) -> Process {
        let mut arguments = vec!["sql", "--format", "jsonl", "--report", "report.jsonl"];
        arguments.extend(flags);
        arguments.extend(["-e", sql]);
        self.start(&arguments)
    }

    /// Runs statements that may fail.
    pub fn try_sql(&self, sql: &str) -> Outcome {
        self.start_sql(&[], sql).wait()
    }

    /// Runs statements that must succeed, and returns the rows that they print.
    pub fn sql(&self, sql: &str) -> Vec<Value> {
        self.try_sql(sql).rows()
    }

    /// The report of each job that has ended, oldest first.
    pub fn reports(&self) -> Vec<Value> {
        read_json_lines(&self.path("report.jsonl"))
    }

    /// The report of the job that ended last.
    pub fn last_report(&self) -> Value {
        self.reports().pop().unwrap()
    }

    /// The actions of one version of a Delta table in the warehouse.
    pub fn log_entry(&self, table: &str, version: u64) -> Vec<Value> {
        let entry = format!("warehouse/{table}/_delta_log/{version:020}.json");
        read_json_lines(&self.path(&entry))
    }

    /// The SHA-256 of each file that a version of a table in the warehouse added, by its folder.
    pub fn added_files(&self, table: &str, version: u64) -> BTreeMap<String, Vec<String>> {
        added_by(&read_files(&self.path("warehouse")), table, version)
    }

    /// Everything below a folder, hidden or not, by its relative path. The value is a file's
    /// SHA-256, or the word `folder`.
    pub fn contents(&self, relative: &str) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        let Ok(entries) = fs::read_dir(self.path(relative)) else {
            return found;
        };
        for entry in entries.flatten() {
            let name = entry.file_name().into_string().unwrap();
            if entry.path().is_dir() {
                for (path, digest) in self.contents(&format!("{relative}/{name}")) {
                    found.insert(format!("{name}/{path}"), digest);
                }
                found.insert(name, "folder".into());
            } else {
                let bytes = fs::read(entry.path()).unwrap();
                found.insert(name, sha256(&bytes));
            }
        }
        found
    }
}

/// Whether a variable of the developer's shell could change what redeal does or where it connects.
fn is_developers_setting(name: &str) -> bool {
    const PREFIXES: [&str; 5] = ["REDEAL_", "AWS_", "AZURE_", "GOOGLE_", "ETCD_"];
    let has_prefix = PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    has_prefix || name.to_lowercase().ends_with("_proxy")
}

fn read_json_lines(path: &Path) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
