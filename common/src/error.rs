//! The one error type, whose kind decides how a failure is handled.

use std::fmt::Display;

use crate::{AttemptId, JobId};

/// A result whose error is redeal's [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the receiver of an error should do about it. Recovery and exit statuses follow the kind,
/// never the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The statement or the command line is wrong.
    Invalid,
    /// The input is missing, damaged or does not fit. Another attempt would fail in the same way.
    Data,
    /// Another attempt may succeed.
    Transient,
    /// The worker's own disk is full or failing. Another worker may succeed.
    WorkerFault,
    /// The output of these map attempts could not be read, and has to be computed again.
    InputLost(Vec<AttemptId>),
    /// Another writer committed first.
    Conflict,
    /// The commit may or may not have happened.
    CommitUnknown,
    /// The job or the attempt was told to stop.
    Cancelled,
    /// One of the engine's own checks failed.
    Internal,
}

/// A failure, with the class that decides recovery and the text that the user reads.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The class of the failure.
    pub kind: ErrorKind,
    /// The text that says what went wrong.
    pub message: String,
    /// The user's next step, where there is one.
    pub hint: Option<String>,
}

impl Error {
    /// Creates an error without a hint.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            message: message.to_string(),
            hint: None,
        }
    }

    /// Creates an [`ErrorKind::Invalid`] error.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Creates an [`ErrorKind::Data`] error.
    pub fn data(message: impl Display) -> Self {
        Self::new(ErrorKind::Data, message)
    }

    /// Creates an [`ErrorKind::Transient`] error.
    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorKind::Transient, message)
    }

    /// Creates an [`ErrorKind::WorkerFault`] error.
    pub fn worker_fault(message: impl Display) -> Self {
        Self::new(ErrorKind::WorkerFault, message)
    }

    /// Creates an [`ErrorKind::Internal`] error.
    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    /// Creates the error of a cancelled job.
    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the job was cancelled")
    }

    /// Creates the error of a job whose commit may or may not have happened.
    pub fn in_doubt(job: JobId, cause: impl Display) -> Self {
        Self::new(
            ErrorKind::CommitUnknown,
            format!("the outcome of job {job} is unknown: {cause}"),
        )
        .with_hint(format!(
            "a write committed if DESCRIBE HISTORY of its table names job {job}"
        ))
    }

    /// Classifies a failed file operation. `action` completes the words "cannot …".
    pub fn io(action: impl Display, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let lasting = matches!(
            error.kind(),
            NotFound
                | PermissionDenied
                | NotADirectory
                | IsADirectory
                | InvalidFilename
                | InvalidInput
                | UnexpectedEof
        );
        let kind = if lasting {
            ErrorKind::Data
        } else {
            ErrorKind::Transient
        };
        let failure = Self::new(kind, format!("cannot {action}: {error}"));
        if is_out_of_descriptors(error) {
            return failure.with_hint("raise the hard limit on open files, `ulimit -Hn`");
        }
        failure
    }

    /// Turns the payload of a caught panic, from a library that met input it did not expect, into
    /// an error.
    pub fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref::<&str>().copied());
        Self::internal(format!(
            "internal error: {}",
            text.unwrap_or("unknown cause")
        ))
    }

    /// Sets the user's next step.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Puts the place of the error before its message.
    #[must_use]
    pub fn at(mut self, place: impl Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

/// Returns whether an operation failed because the process or the system has too many open files.
pub fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    // Every Unix gives these errors the same numbers.
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}
