//! A script behind a gate of its own, so that a test decides the order in which several go on.

use std::fs;

use redeal_common::{Fault, Phase};
use tempfile::TempDir;

use super::gates::variable_of;
use super::{BINARY, Outcome, Process, Sandbox, eventually};

/// A `redeal sql` that stops at one phase of its first job that gets there.
pub struct Held {
    process: Process,
    gates: TempDir,
    phase: Phase,
}

impl Held {
    /// Starts the script, and does not wait for it.
    pub fn start(sandbox: &Sandbox, phase: Phase, sql: &str) -> Self {
        let gates = TempDir::new().unwrap();
        fs::write(gates.path().join(format!("{phase:?}")), "0").unwrap();
        let mut command = sandbox.command(BINARY);
        command.args(["sql", "-e", sql]);
        command.env(variable_of(Fault::Gates), gates.path());
        Self {
            process: Process::start(&mut command),
            gates,
            phase,
        }
    }

    /// Waits until the script is at its gate. Returns false if it has ended without getting there.
    pub fn arrives(&mut self) -> bool {
        let marker = format!("{:?}.{}", self.phase, self.process.pid());
        let marker = self.gates.path().join(marker);
        eventually("the script is held or done", || {
            let has_arrived = marker.exists();
            (has_arrived || self.process.has_ended()).then_some(has_arrived)
        })
    }

    /// Opens the gate, and waits until the script ends.
    pub fn finish(self) -> Outcome {
        fs::remove_file(self.gates.path().join(format!("{:?}", self.phase))).unwrap();
        self.process.wait()
    }
}
