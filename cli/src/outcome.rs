//! What the user is told when a job has ended.

use redeal_client::{EarlierCommits, EndState, Report};
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::Finished;

/// Returns the job's report, or its error with what became of its table.
pub(crate) fn conclude(finished: Finished, earlier: &EarlierCommits) -> Result<Report> {
    let report = Report::of(&finished)?;
    match finished.failure.map(Error::from) {
        Some(error) if error.kind == ErrorKind::CommitUnknown => Err(error),
        Some(error) => {
            let unchanged = match (&report.table, earlier.is_empty()) {
                (Some(table), true) => format!("{table} was not changed"),
                (Some(table), false) => format!("{table} was not changed by this statement"),
                (None, true) => "no table was changed".into(),
                (None, false) => "this statement changed nothing".into(),
            };
            Err(Error {
                message: format!("{}\nnote: {unchanged}", error.message.trim_end()),
                ..error
            })
        }
        None => Ok(report),
    }
}

/// Returns the line that tells what a write has done.
pub(crate) fn summary(report: &Report) -> Option<String> {
    match (report.state, &report.table) {
        (EndState::Skipped, _) => Some(skip_summary(report)),
        (EndState::Committed, Some(table)) => Some(commit_summary(report, table)),
        _ => None,
    }
}

fn skip_summary(report: &Report) -> String {
    let what = match (&report.table, report.version) {
        (Some(table), Some(version)) => format!("committed {table} version {version}"),
        _ => "has run".into(),
    };
    format!("skipped: a job with this key and statement {what}")
}

fn commit_summary(report: &Report, table: &str) -> String {
    let done = match report.version {
        Some(version) => format!("committed {table} version {version}"),
        None => format!("exported to {table}"),
    };
    let rows = counted(report.rows_written, "row");
    let files = counted(report.files_written as u64, "file");
    let removed = match report.rows_removed {
        0 => String::new(),
        rows => format!(", {} removed or changed", counted(rows, "row")),
    };
    let again = match report.retries.len() {
        0 => String::new(),
        retries => format!(", {} run again", counted(retries as u64, "task")),
    };
    let seconds = report.wall_ms as f64 / 1000.0;
    let seed = report.seed;
    let job = &report.job_id;
    format!("{done}: {rows} in {files}{removed} ({seconds:.2} s, seed {seed}{again}), job {job}")
}

fn counted(count: u64, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

/// Returns the exit status that goes with an error.
pub(crate) fn exit_status(error: &Error) -> u8 {
    match error.kind {
        ErrorKind::Invalid => 2,
        ErrorKind::Conflict => 3,
        ErrorKind::CommitUnknown => 4,
        ErrorKind::Cancelled => 130,
        ErrorKind::Data
        | ErrorKind::Transient
        | ErrorKind::WorkerFault
        | ErrorKind::InputLost(_)
        | ErrorKind::Internal => 1,
    }
}
