//! The Python programs through which the tests drive other engines.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

use serde_json::Value;

use super::BINARY;
use super::tier::forbid_in_quick_tier;
use super::{Process, Sandbox};

const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/python");
const OTHER_ENGINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/python/others.py");

/// The first run of `scripts/python` installs the packages, which two threads must not do at once.
fn install_packages() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let status = Command::new(PYTHON).args(["-c", ""]).status().unwrap();
        assert!(status.success(), "Python is missing");
    });
}

impl Sandbox {
    /// Calls a function of `python/others.py`, and returns its result.
    pub fn python(&self, function: &str, arguments: &[&str]) -> Value {
        let outcome = self.start_python(function, arguments).wait();
        outcome.rows().remove(0)
    }

    /// Starts a function of `python/others.py`.
    pub fn start_python(&self, function: &str, arguments: &[&str]) -> Process {
        Process::start(&mut self.python_command(function, arguments))
    }

    /// Lays out the package `redeal` as pip does, with the binary under test as its program.
    pub fn install_package(&mut self) {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../python/redeal");
        let info = self.path("site/redeal-0.1.0.dist-info");
        fs::create_dir_all(&info).unwrap();
        fs::write(info.join("METADATA"), "Name: redeal\nVersion: 0.1.0\n").unwrap();
        fs::write(info.join("RECORD"), "../bin/redeal,,\n").unwrap();
        symlink(source, self.path("site/redeal")).unwrap();
        self.add_program("redeal", BINARY);
        let site = self.path("site");
        self.set("PYTHONPATH", &site.to_string_lossy());
    }

    /// A command that calls a function of `python/others.py`.
    pub fn python_command(&self, function: &str, arguments: &[&str]) -> Command {
        let mut command = self.python_program(Path::new(OTHER_ENGINES));
        command.arg(function).args(arguments);
        command
    }

    /// A command that runs a Python program with the tests' packages.
    pub fn python_program(&self, program: &Path) -> Command {
        forbid_in_quick_tier("Python");
        install_packages();
        let mut command = self.command(PYTHON);
        command.arg(program);
        command
    }
}
