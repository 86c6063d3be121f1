//! Carries redeal's typed errors through DataFusion, and puts DataFusion's own into users' words.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use redeal_common::{Error, ErrorKind};

pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// `kind` is for errors that DataFusion itself raised and that are the statement's or the data's fault.
pub fn from_datafusion(error: &DataFusionError, kind: ErrorKind) -> Error {
    let mut causes = std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |cause| cause.source());
    if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return own.clone();
    }
    let converted = match error.find_root() {
        DataFusionError::ResourcesExhausted(cause) => {
            Error::data(format!("a task ran out of its memory budget: {cause}")).with_hint("raise redeal.task.memory")
        }
        DataFusionError::IoError(cause) => Error::worker_fault(format!("cannot spill to scratch: {cause}")),
        DataFusionError::NotImplemented(what) => Error::invalid(format!("not supported: {what}")),
        DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::IoError(_, cause) => Error::worker_fault(format!("cannot spill to scratch: {cause}")),
            ArrowError::CastError(cause) => Error::new(kind, cause).with_hint("TRY_CAST gives NULL for such values"),
            other => Error::new(kind, other),
        },
        other => Error::new(kind, other.message()),
    };
    match error.diagnostic().and_then(|diagnostic| diagnostic.span).filter(|span| span.start.line > 0) {
        Some(span) => converted.at(format!("line {}, column {}", span.start.line, span.start.column)),
        None => converted,
    }
}

/// An error that arose while a statement was planned.
pub(crate) fn invalid(error: DataFusionError) -> Error {
    from_datafusion(&error, ErrorKind::Invalid)
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} is not supported"))
}
