//! Turns errors into statuses from which a client can tell a failure from an unknown outcome.
//!
//! gRPC itself gives `UNAVAILABLE`, `INTERNAL` or `CANCELLED` when a connection breaks, whatever
//! became of the write. So a job that has failed gets a code that gRPC never makes up. Client
//! libraries merge some codes, and so the message states the outcome too, in its last line.

use redeal_client::EarlierCommits;
use redeal_common::{Error, ErrorKind};
use tonic::{Code, Status};

/// A status travels in a header, and clients refuse a long one.
const MAX_TEXT_BYTES: usize = 2000;

/// Returns the status of a call that has committed nothing before the error.
pub(super) fn status(error: Error) -> Status {
    status_after(&EarlierCommits::default(), error)
}

/// Returns the status of a call that has made these commits before the error.
pub(super) fn status_after(commits: &EarlierCommits, error: Error) -> Status {
    let code = match error.kind {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::Conflict => Code::Aborted,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::CommitUnknown => Code::Unknown,
        ErrorKind::Data
        | ErrorKind::Transient
        | ErrorKind::WorkerFault
        | ErrorKind::InputLost(_)
        | ErrorKind::Internal => Code::FailedPrecondition,
    };
    Status::new(code, text_of(commits, error))
}

/// Returns the status of a call that a standby has refused. Its code tells clients and proxies to
/// try another server.
pub(super) fn not_leading(error: Error) -> Status {
    Status::unavailable(text_of(&EarlierCommits::default(), error))
}

fn text_of(commits: &EarlierCommits, error: Error) -> String {
    let outcome = match error.kind {
        ErrorKind::CommitUnknown => "unknown",
        _ if commits.is_empty() => "failed",
        _ => "partial",
    };
    let error = commits.explain(error);
    let text = match &error.hint {
        Some(hint) => format!("{}\nhint: {hint}", error.message),
        None => error.message,
    };
    let shown = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    format!("{shown}\noutcome: {outcome}")
}

#[cfg(test)]
mod tests {
    use redeal_common::JobId;

    use super::*;

    #[test]
    fn a_failed_job_never_has_the_status_of_a_broken_connection() {
        let kinds = [
            ErrorKind::Data,
            ErrorKind::Transient,
            ErrorKind::WorkerFault,
            ErrorKind::InputLost(Vec::new()),
            ErrorKind::Internal,
        ];
        for kind in kinds {
            let status = status(Error::new(kind.clone(), "é".repeat(MAX_TEXT_BYTES)));
            assert_eq!(status.code(), Code::FailedPrecondition, "{kind:?}");
            assert!(status.message().ends_with("é\noutcome: failed"), "{kind:?}");
        }
    }

    #[test]
    fn a_commit_in_doubt_is_unknown() {
        let status = status(Error::in_doubt(JobId(1), "no answer"));
        assert_eq!(status.code(), Code::Unknown);
        assert!(status.message().ends_with("\noutcome: unknown"));
    }
}
