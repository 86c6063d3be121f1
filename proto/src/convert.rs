//! Conversions between messages and the types of `redeal-common`, and helpers on messages.

use redeal_common::{
    AttemptId, BadRecord, Digest, Error, ErrorKind, JobId, Result, TaskCounts, TaskId,
};

use crate::failure::Kind;
use crate::{
    Attempt, Counts, Failure, Finished, JobEvent, Numbers, RowLayout, SetAsideRecord, job_event,
};

/// Unwraps a field that protobuf makes optional but the protocol does not.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| Error::internal(format!("a message lacks its {name}")))
}

/// Reads a digest from a message's field, and fails unless that has 32 bytes.
pub fn digest_from(bytes: &[u8]) -> Result<Digest> {
    bytes
        .try_into()
        .map(Digest)
        .map_err(|_| Error::internal(format!("a digest has {} bytes", bytes.len())))
}

/// Names a group: the rows of one distribution key in one partition.
#[inline]
pub fn group_id(partition_hash: u64, key_hash: u64) -> u64 {
    partition_hash.rotate_left(1) ^ key_hash
}

impl Numbers {
    /// Returns the number at a position. The product may wrap around, but for a position below the
    /// count the sum comes out right.
    pub fn at(&self, position: u64) -> i64 {
        self.first
            .wrapping_add(self.step.wrapping_mul(position as i64))
    }
}

impl RowLayout {
    /// Returns the number of buckets: one for each lane of each bucket group.
    pub fn buckets(&self) -> u32 {
        self.bucket_groups * self.lanes
    }

    /// Returns the positions of the columns that data files hold, which are the table's columns
    /// less its partition columns.
    pub fn stored_columns(&self) -> Vec<usize> {
        (0..self.table_columns)
            .filter(|at| !self.partition_columns.contains(at))
            .map(|at| at as usize)
            .collect()
    }

    /// Returns the position of the distribution key's hash, if there is one. It is the first column
    /// after the sort keys.
    pub fn key_hash_column(&self) -> usize {
        self.table_columns as usize + self.order.len()
    }

    /// Returns the position of the row's hash, which is there if duplicates are dropped.
    pub fn row_hash_column(&self) -> usize {
        self.key_hash_column() + usize::from(self.keyed)
    }
}

impl crate::JobState {
    /// Says whether each word of a filter occurs in the job's id, key, state or SQL, in any case.
    pub fn matches(&self, filter: &str) -> bool {
        if filter.is_empty() {
            return true;
        }
        let key = self.job_key.as_deref().unwrap_or_default();
        let text = format!("{} {key} {} {}", JobId(self.job), self.state, self.sql).to_lowercase();
        let filter = filter.to_lowercase();
        filter.split_whitespace().all(|word| text.contains(word))
    }
}

impl From<AttemptId> for Attempt {
    fn from(AttemptId { task, number }: AttemptId) -> Self {
        Self {
            job: task.job.0,
            stage: task.stage,
            task: task.index,
            number,
        }
    }
}

impl From<Attempt> for AttemptId {
    fn from(
        Attempt {
            job,
            stage,
            task,
            number,
        }: Attempt,
    ) -> Self {
        Self {
            task: TaskId {
                job: JobId(job),
                stage,
                index: task,
            },
            number,
        }
    }
}

impl From<Finished> for JobEvent {
    fn from(finished: Finished) -> Self {
        Self {
            kind: Some(job_event::Kind::Finished(finished)),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let mut lost = Vec::new();
        let kind = match error.kind {
            ErrorKind::Invalid => Kind::Invalid,
            ErrorKind::Data => Kind::Data,
            ErrorKind::Transient => Kind::Transient,
            ErrorKind::WorkerFault => Kind::WorkerFault,
            ErrorKind::InputLost(attempts) => {
                lost.extend(attempts.into_iter().map(Attempt::from));
                Kind::InputLost
            }
            ErrorKind::Conflict => Kind::Conflict,
            ErrorKind::CommitUnknown => Kind::CommitUnknown,
            ErrorKind::Cancelled => Kind::Cancelled,
            ErrorKind::Internal => Kind::Internal,
        };
        Self {
            kind: kind.into(),
            message: error.message,
            hint: error.hint,
            lost,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind() {
            Kind::Invalid => ErrorKind::Invalid,
            Kind::Data => ErrorKind::Data,
            Kind::Transient => ErrorKind::Transient,
            Kind::WorkerFault => ErrorKind::WorkerFault,
            Kind::InputLost => {
                ErrorKind::InputLost(failure.lost.into_iter().map(AttemptId::from).collect())
            }
            Kind::Conflict => ErrorKind::Conflict,
            Kind::CommitUnknown => ErrorKind::CommitUnknown,
            Kind::Cancelled => ErrorKind::Cancelled,
            Kind::Internal => ErrorKind::Internal,
        };
        Self {
            kind,
            message: failure.message,
            hint: failure.hint,
        }
    }
}

/// Converts both ways between a struct and a message that has the same fields.
macro_rules! convert_fields {
    ($own:ty, $message:ty: $($field:ident),*) => {
        impl From<$own> for $message {
            fn from(own: $own) -> Self {
                Self { $($field: own.$field),* }
            }
        }

        impl From<$message> for $own {
            fn from(message: $message) -> Self {
                Self { $($field: message.$field),* }
            }
        }
    };
}

convert_fields!(
    TaskCounts, Counts:
    rows_in_splits,
    rows_read,
    rows_addressed,
    rows_received,
    rows_read_in_part,
    rows_sent,
    rows_left_to_others,
    rows_dropped_as_duplicates,
    rows_written,
    rows_in_footers,
    bad_records
);
convert_fields!(BadRecord, SetAsideRecord: offset, line_breaks, reason, text, base64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_its_class_on_the_wire() {
        let attempt = AttemptId {
            task: TaskId {
                job: JobId(7),
                stage: 1,
                index: 2,
            },
            number: 3,
        };
        use ErrorKind::*;
        for kind in [
            Invalid,
            Data,
            Transient,
            WorkerFault,
            InputLost(vec![attempt]),
            Conflict,
            CommitUnknown,
            Cancelled,
            Internal,
        ] {
            let error = Error::new(kind, "cause").with_hint("next step");
            assert_eq!(Error::from(Failure::from(error.clone())), error);
        }
    }
}
