//! The report of a job, which the coordinator writes and clients read.
//!
//! The names and the order of the fields are part of redeal's interface. A client may be older or
//! newer than its coordinator, so reading ignores unknown fields and defaults missing ones. For the
//! same reason, a client that passes a report on copies its text and does not serialize it again.

use redeal_common::{Error, ErrorKind, JobId, Result, TaskCounts};
use redeal_proto::Finished;
use serde::{Deserialize, Serialize};

/// The state in which a job has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EndState {
    /// The job changed a table or the warehouse, or exported files.
    Committed,
    /// The job succeeded and had nothing to commit, as a query does.
    #[default]
    Succeeded,
    /// A job with the same key and statement has done the work.
    Skipped,
    /// The job failed and committed nothing.
    Failed,
    /// The job was cancelled and committed nothing.
    Cancelled,
    /// The job may or may not have committed. A state that this build lacks is read as this one.
    #[serde(other)]
    Unknown,
}

impl EndState {
    /// This list holds every state.
    pub const ALL: [Self; 6] = [
        Self::Committed,
        Self::Succeeded,
        Self::Skipped,
        Self::Failed,
        Self::Cancelled,
        Self::Unknown,
    ];

    /// Returns the state of a job that has ended with this error.
    pub fn of_error(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Cancelled => Self::Cancelled,
            ErrorKind::CommitUnknown => Self::Unknown,
            _ => Self::Failed,
        }
    }

    /// Returns the name that reports, logs and metrics give the state.
    pub fn name(self) -> &'static str {
        match self {
            Self::Committed => "committed",
            Self::Succeeded => "succeeded",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Unknown => "unknown",
        }
    }
}

/// A report says what a job did. `--report` gets one as a line of JSON for each job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// The job's id, as `redeal jobs` takes it.
    pub job_id: String,
    /// The state in which the job ended.
    pub state: EndState,
    /// The table version that the job committed, or that made it needless.
    pub version: Option<u64>,
    /// The seed of the statement's random functions.
    pub seed: u64,
    /// The number of rows in the files that the job committed.
    pub rows_written: u64,
    /// The number of data files that the job committed. Those that a `CONVERT TO DELTA` or a
    /// `RESTORE` puts into the table count.
    pub files_written: usize,
    /// The number of rows that an upsert, `DELETE`, `UPDATE`, `MERGE` or `DEDUPLICATE` removed. A
    /// row that changes counts.
    pub rows_removed: u64,
    /// The number of rows that the statement inserted, changed or deleted, each counted once.
    pub rows_affected: u64,
    /// A statement that the table wants run after this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow_up: Option<String>,
    /// The table or folder that the job writes to.
    pub table: Option<String>,
    /// The message of the job's error, without credentials.
    pub error: Option<String>,
    /// A digest of the partitions and the bytes of the files that the job wrote.
    pub output_digest: Option<String>,
    /// The time at which the job was admitted, in milliseconds since 1970.
    pub started_ms: i64,
    /// The time for which the planned job waited until its first task was launched.
    pub queued_ms: u64,
    /// The time from the job's admission to its end.
    pub wall_ms: u64,
    /// The number of input files that the job's scans kept.
    pub files_read: usize,
    /// The number of input files that the job's filters ruled out.
    pub files_pruned: usize,
    /// The figures of each stage, in the order of the plan.
    pub stages: Vec<StageReport>,
    /// The attempts whose tasks had to run again.
    pub retries: Vec<Retry>,
    /// The number of times that a new leader took the job over.
    pub leader_changes: u32,
    /// The row counts of each stage.
    pub ledger: Vec<TaskCounts>,
    /// The number of records of its input that the job set aside, each counted once.
    pub bad_records: u64,
}

/// The figures of one stage of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageReport {
    /// The number of tasks in the stage.
    pub tasks: usize,
    /// The number of tasks that were launched, plus the number of retries.
    pub attempts: u32,
    /// The number of rows that the stage read or received.
    pub rows_in: u64,
    /// The number of rows that the stage sent or wrote.
    pub rows_out: u64,
    /// The bytes that the stage wrote for other stages.
    pub shuffle_bytes: u64,
    /// The bytes that the stage's tasks spilled to disk.
    pub spill_bytes: u64,
    /// The time from the stage's first launch to its last accepted attempt.
    pub wall_ms: u64,
    /// The median time of the accepted attempts.
    pub median_task_ms: u64,
    /// The longest time of an accepted attempt.
    pub slowest_task_ms: u64,
    /// The number of blocks that hold the `shuffle_bytes`.
    pub shuffle_blocks: u64,
    /// The number of times that the accepted attempts asked a worker or the store for blocks.
    pub fetch_requests: u64,
}

/// An attempt whose task had to run again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// The position of the task's stage in the plan.
    pub stage: u32,
    /// The position of the task in its stage.
    pub task: u32,
    /// The number of the attempt.
    pub attempt: u32,
    /// The id of the worker that ran the attempt.
    pub worker: String,
    /// The reason why the task ran again.
    pub cause: String,
}

impl Report {
    /// Returns the report of a job that has done nothing yet.
    pub fn new(job: JobId) -> Self {
        Self {
            job_id: job.to_string(),
            ..Self::default()
        }
    }

    /// Reads the report in a job's last event.
    pub fn of(finished: &Finished) -> Result<Self> {
        serde_json::from_str(&finished.report).map_err(Error::internal)
    }
}

/// Makes the last event of a job whose end no leader has told. Its report holds only what the
/// client knows, since a count of zero would be a false claim.
pub fn finished_without_leader(job: JobId, error: Error) -> Finished {
    let report = serde_json::json!({
        "job_id": job.to_string(),
        "state": EndState::of_error(&error),
        "error": error.message,
    });
    Finished {
        report: report.to_string(),
        failure: Some(error.into()),
        attached_to: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_read_as_it_was_written() {
        for state in EndState::ALL {
            let report = Report {
                state,
                stages: vec![StageReport::default()],
                retries: vec![Retry::default()],
                ledger: vec![TaskCounts {
                    rows_read: 3,
                    ..TaskCounts::default()
                }],
                ..Report::new(JobId(7))
            };
            let text = serde_json::to_string(&report).unwrap();
            assert!(
                text.contains(&format!(r#""state":"{}""#, state.name())),
                "{text}"
            );
            assert_eq!(serde_json::from_str::<Report>(&text).unwrap(), report);
        }
    }

    #[test]
    fn missing_and_unknown_fields_are_tolerated() {
        let text = r#"{"state":"paused","new":1,"stages":[{"new":1}],"ledger":[{"rows_sent":2}]}"#;
        let report: Report = serde_json::from_str(text).unwrap();
        assert_eq!(report.state, EndState::Unknown);
        assert_eq!(report.stages, [StageReport::default()]);
        assert_eq!(report.ledger[0].rows_sent, 2);
    }

    #[test]
    fn a_report_without_a_leader_claims_no_counts() {
        let job = JobId(7);
        assert_eq!(
            finished_without_leader(job, Error::transient("away")).report,
            format!(r#"{{"error":"away","job_id":"{job}","state":"failed"}}"#)
        );
    }
}
