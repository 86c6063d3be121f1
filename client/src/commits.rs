//! What the earlier statements of a script have committed, for the error of a later one.

use redeal_common::Error;
use redeal_sql::Piece;

use crate::{EndState, Report};

/// The most commits that an error lists.
const MAX_LISTED: usize = 20;

/// The commits of one run of a script. A script is no transaction, so they stay when it fails.
#[derive(Debug, Default)]
pub struct EarlierCommits(Vec<String>);

impl EarlierCommits {
    /// Notes the job of a statement that has succeeded, if it has committed anything.
    pub fn add(&mut self, piece: &Piece, report: &Report) {
        if report.state != EndState::Committed {
            return;
        }
        let what = match (&report.table, report.version) {
            (Some(table), Some(version)) => format!("{table} version {version}"),
            (Some(folder), None) => format!("an export to {folder}"),
            (None, _) => "a change to the catalog".into(),
        };
        self.0.push(format!("{what} (line {})", piece.line));
    }

    /// Says whether no statement has committed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a note that lists the commits, if there are any.
    pub fn explain(&self, mut error: Error) -> Error {
        if self.is_empty() {
            return error;
        }
        let left_out = self.0.len().saturating_sub(MAX_LISTED);
        let mut listed = self.0[left_out..].join(", ");
        if left_out > 0 {
            listed.push_str(&format!(", and {left_out} before those"));
        }
        error.message = format!(
            "{}\nnote: earlier statements have committed {listed}",
            error.message.trim_end()
        );
        error
    }
}
