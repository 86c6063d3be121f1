//! Faults and gates, which the binary under test heeds because it has the feature `faults`.
//!
//! A gate is a file in the sandbox's folder `gates`. While the file exists, a job waits at the
//! phase that the file is named after. [`Phase::is_held`] is the other side of this protocol.

use std::fs;
use std::path::PathBuf;

use redeal_common::{Fault, Phase};

use super::{BINARY, Process, Sandbox, eventually};

/// The environment variable that plants a fault.
pub fn variable_of(fault: Fault) -> String {
    format!("REDEAL_FAULT_{fault:?}")
}

impl Sandbox {
    /// Plants the fault in every process that is started from now on.
    pub fn plant(&mut self, fault: Fault, value: &str) {
        self.set(&variable_of(fault), value);
    }

    /// Lets gates hold the processes that are started from now on.
    pub fn allow_gates(&mut self) {
        let gates = self.path("gates");
        fs::create_dir_all(&gates).unwrap();
        self.plant(Fault::Gates, &gates.to_string_lossy());
    }

    /// Starts a redeal process that no gate holds.
    pub fn start_ungated(&self, arguments: &[&str]) -> Process {
        let mut command = self.command(BINARY);
        command.args(arguments);
        command.env_remove(variable_of(Fault::Gates));
        Process::start(&mut command)
    }

    fn gate(&self, phase: Phase) -> PathBuf {
        self.path(&format!("gates/{phase:?}"))
    }

    /// Makes the tasks from number `first` on wait at the phase, until [`Self::release`]. For
    /// [`Phase::Swap`], `first` counts the changes that the commit has made in the metastore.
    pub fn hold(&self, phase: Phase, first: u32) {
        if !self.gate(phase).exists() {
            self.forget_waits(phase);
        }
        fs::write(self.gate(phase), first.to_string()).unwrap();
    }

    /// Removes the marks of an earlier hold. A new leader may have come to the gate just before that
    /// one was released, and would seem to wait there already.
    fn forget_waits(&self, phase: Phase) {
        let gate = self.gate(phase);
        for entry in fs::read_dir(gate.parent().unwrap()).unwrap() {
            let mark = entry.unwrap().path();
            if mark.with_extension("") == gate {
                fs::remove_file(mark).unwrap();
            }
        }
    }

    /// Lets every task that waits at the phase go on.
    pub fn release(&self, phase: Phase) {
        fs::remove_file(self.gate(phase)).unwrap();
    }

    /// Whether the process has waited at the phase since that was last held.
    pub fn has_reached(&self, phase: Phase, process: &Process) -> bool {
        let marker = self.gate(phase).with_extension(process.pid().to_string());
        marker.exists()
    }

    /// Waits until the process is held at the phase. The test fails if the process ends first.
    pub fn wait_until_held(&self, phase: Phase, process: &mut Process) {
        eventually(&format!("the job is held at {phase:?}"), || {
            process.assert_running();
            self.has_reached(phase, process).then_some(())
        });
    }

    /// Makes the writers from number `first` on wait with a file staged, until
    /// [`Self::release_writers`].
    pub fn hold_writers(&mut self, first: u32) {
        self.allow_gates();
        self.hold(Phase::Write, first);
    }

    /// Lets the writers that [`Self::hold_writers`] holds go on.
    pub fn release_writers(&self) {
        self.release(Phase::Write);
    }

    /// Waits until a job has a file in its staging folder in a table of the warehouse.
    pub fn wait_for_staged_file(&self, table: &str) {
        let root = self.path("warehouse").join(table);
        let staged = eventually("a writer has staged a file", || {
            let staging = fs::read_dir(&root)
                .ok()?
                .flatten()
                .find(|entry| entry.file_name().to_string_lossy().starts_with(".redeal-"))?;
            fs::read_dir(staging.path()).ok()?.next()
        });
        staged.unwrap();
    }
}
