//! A statement under a job key, and the ways in which its process can crash.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use redeal_common::Phase;

use crate::harness::{Outcome, Process, Sandbox, eventually};

/// A statement with its `--job-key`. Each run is one process, which is the job's client, its
/// coordinator and its worker, so killing that process leaves nobody to clean up.
pub struct Job<'a> {
    pub sandbox: &'a Sandbox,
    pub key: &'a str,
    pub statement: String,
}

impl Job<'_> {
    fn arguments<'a>(&'a self, report: &'a str) -> Vec<&'a str> {
        let mut arguments = vec!["sql"];
        arguments.extend(["--report", report]);
        arguments.extend(["--job-key", self.key]);
        arguments.extend(["-e", &self.statement]);
        arguments
    }

    /// Runs the job to its end, past any gate that holds another job.
    pub fn run(&self) -> Outcome {
        let arguments = self.arguments("report.jsonl");
        self.sandbox.start_ungated(&arguments).wait()
    }

    /// Runs the job, which must succeed, and returns the `state` in its report.
    #[track_caller]
    pub fn run_to_state(&self) -> String {
        self.run().succeeded();
        let report = self.sandbox.last_report();
        report["state"].as_str().unwrap().to_owned()
    }

    /// Closes a gate as [`Sandbox::hold`] does, starts the job, and waits until it is held there.
    pub fn start_held(&self, phase: Phase, first: u32) -> Process {
        self.sandbox.hold(phase, first);
        let mut process = self.sandbox.start(&self.arguments("report.jsonl"));
        self.sandbox.wait_until_held(phase, &mut process);
        process
    }

    /// Runs the job up to a gate, and kills it there.
    pub fn kill_at(&self, phase: Phase, first: u32) {
        self.start_held(phase, first).kill();
        self.sandbox.release(phase);
    }

    /// Runs the job until it has created the file that completes its commit, and kills it.
    pub fn kill_once_created(&self, file: &Path) {
        self.kill_once(|| file.exists());
    }

    /// Runs the job until it has committed, and kills it.
    ///
    /// There is no gate after a commit. The job's report therefore goes to a full pipe, on which
    /// the process blocks before it can print its outcome or exit.
    pub fn kill_once(&self, has_committed: impl Fn() -> bool) {
        assert!(!has_committed(), "the commit is there already");
        let _pipe = full_pipe(&self.sandbox.path("report.pipe"));
        let mut process = self.sandbox.start(&self.arguments("report.pipe"));
        eventually("the job has committed", || {
            process.assert_running();
            has_committed().then_some(())
        });
        process.kill();
    }
}

/// Makes a named pipe that takes no more bytes for as long as the returned file is open.
fn full_pipe(path: &Path) -> File {
    /// Linux's value of the flag.
    const O_NONBLOCK: i32 = 0o4000;

    let status = Command::new("mkfifo").arg(path).status().unwrap();
    assert!(status.success());
    let mut pipe = File::options()
        .read(true)
        .write(true)
        .custom_flags(O_NONBLOCK)
        .open(path)
        .unwrap();
    loop {
        if let Err(error) = pipe.write_all(&[0; 4096]) {
            assert_eq!(error.kind(), ErrorKind::WouldBlock);
            return pipe;
        }
    }
}
