//! Adds up the records that earlier leaders stored about a job.

use redeal_proto::record::Kind;
use redeal_proto::{Acceptance, Admission, Attempt, Ending, Record, StoredPlan, StoredRetry};

/// A history is the state that a job's records add up to.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub admission: Admission,
    pub plan: Option<StoredPlan>,
    pub accepted: Vec<Acceptance>,
    /// The tasks whose output went to the shuffle store.
    pub uploaded: Vec<Attempt>,
    pub retries: Vec<StoredRetry>,
    pub leader_changes: u32,
    pub committing: bool,
    pub ending: Option<Ending>,
}

impl History {
    pub fn add(&mut self, record: Record) {
        match record.kind {
            Some(Kind::Admitted(admission)) => {
                *self = Self {
                    admission,
                    leader_changes: self.leader_changes,
                    ..Self::default()
                };
            }
            Some(Kind::Planned(plan)) => self.plan = Some(plan),
            Some(Kind::Accepted(acceptance)) => self.accepted.push(acceptance),
            Some(Kind::Uploaded(task)) => self.uploaded.push(task),
            Some(Kind::Retried(retry)) => self.retries.push(retry),
            Some(Kind::Resumed(_)) => self.leader_changes += 1,
            Some(Kind::Committing(_)) => self.committing = true,
            Some(Kind::Ended(ending)) => self.ending = Some(ending),
            None => {}
        }
    }
}
