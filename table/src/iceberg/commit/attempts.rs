//! Offers a job's snapshot to its table until the table has it, or never can.

use std::sync::Arc;
use std::time::Duration;

use redeal_common::{Error, ErrorKind, Phase, Result};
use redeal_storage::{Access, Location};

use super::conflict::{Judge, Obstacle};
use super::removal::Replaced;
use super::{IcebergCommit, Work};
use crate::iceberg::job_keys::VACUUM_CUTOFF;
use crate::iceberg::listing::Listing;
use crate::iceberg::pointer::{Current, Proposal};
use crate::iceberg::updates::Update;
use crate::iceberg::vacuum::Vacuum;
use crate::interface::{CommitOutcome, Committed, JobOutput, Offer};

/// Offers that may lose to a commit that does not conflict, before the job gives up.
const MAX_RACES: u32 = 100;
/// The pauses after failures that leave the table as it was.
const PAUSES: [Duration; 4] = [
    Duration::from_millis(100),
    Duration::from_millis(500),
    Duration::from_secs(2),
    Duration::from_secs(5),
];

pub(super) fn commit(commit: &IcebergCommit, output: &JobOutput, access: &Access) -> CommitOutcome {
    let mut attempts = Attempts {
        commit,
        output,
        access,
        judge: None,
        vacuum: None,
        is_in_doubt: output.resumed,
        last: None,
        pauses: &PAUSES,
    };
    match attempts.run() {
        Ok(Ending::Committed(version)) => CommitOutcome::Committed(attempts.follow(version)),
        Ok(Ending::Skipped(version)) => CommitOutcome::AlreadyDone(version),
        Ok(Ending::Lost(conflict)) => CommitOutcome::Rejected(conflict),
        Err(error) if attempts.is_in_doubt || attempts.last.is_some() => {
            CommitOutcome::InDoubt(Error::in_doubt(output.job, error))
        }
        Err(error) => CommitOutcome::Rejected(error),
    }
}

/// What the table proves about a job.
enum Ending {
    Committed(u64),
    /// Another job with the same key has committed this version.
    Skipped(u64),
    /// The job has not committed, and never will.
    Lost(Error),
}

/// An offer that was not accepted as far as is known, and whose table has not been seen since.
struct Failed {
    /// What told the table that it was made for from later ones.
    state: Option<State>,
    error: Error,
    /// The files that were written for the offer, unless it may still be under way.
    files: Vec<Location>,
}

#[derive(PartialEq)]
struct State {
    file: Option<String>,
    sequence: i64,
}

impl State {
    fn of(current: &Current) -> Self {
        Self {
            file: current.file.clone(),
            sequence: current.metadata.last_sequence_number,
        }
    }
}

struct Attempts<'a> {
    commit: &'a IcebergCommit,
    output: &'a JobOutput,
    access: &'a Access,
    /// It is made once the job is known not to have committed, since it reads the base's manifests.
    judge: Option<Judge<'a>>,
    vacuum: Option<Vacuum>,
    /// Whether an offer has gone unanswered, be it an earlier leader's.
    is_in_doubt: bool,
    last: Option<Failed>,
    pauses: &'static [Duration],
}

impl Attempts<'_> {
    /// An error proves nothing about the offers that have been made.
    fn run(&mut self) -> Result<Ending> {
        for _ in 0..MAX_RACES {
            match self.attempt() {
                Ok(Some(ending)) => return Ok(ending),
                Ok(None) => {}
                Err(error) if error.kind == ErrorKind::Transient => self.pause_after(error)?,
                Err(error) => return Err(error),
            }
        }
        let cause = format!("other writers took the next version {MAX_RACES} times");
        Err(self.commit.conflict(cause))
    }

    /// Returns the error once the pauses are used up.
    fn pause_after(&mut self, error: Error) -> Result<()> {
        let (pause, rest) = self.pauses.split_first().ok_or(error)?;
        self.pauses = rest;
        std::thread::sleep(*pause);
        Ok(())
    }

    /// Looks at the table, and makes an offer unless that settles the job.
    fn attempt(&mut self) -> Result<Option<Ending>> {
        let plan = &self.commit.plan;
        let found = plan.pointer.load(self.access)?;
        if let Some(Current { metadata, .. }) = &found {
            if let Work::Vacuum { retention_ms } = plan.work
                && self.vacuum.is_none()
                && metadata.table_uuid == plan.base.table_uuid
            {
                self.vacuum = Some(Vacuum::for_job(metadata, self.output, retention_ms)?);
            }
            if let Some(version) = metadata.version_of_job(self.output.job) {
                return Ok(Some(Ending::Committed(version)));
            }
        }
        let state = found.as_ref().map(State::of);
        if let Some(failed) = self.last.take() {
            self.clear_up(failed, state.as_ref())?;
        }
        let is_new = found.is_none();
        let current = match found {
            Some(current) if current.metadata.table_uuid == plan.base.table_uuid => current,
            None if plan.is_new => Current {
                metadata: plan.base.clone(),
                file: None,
            },
            Some(other) if plan.is_new => {
                let lost = || Ending::Lost(self.commit.conflict("it was created in the meantime"));
                return Ok(Some(self.skipped_for(&other).unwrap_or_else(lost)));
            }
            _ => return Err(self.commit.conflict("it was dropped, renamed or replaced")),
        };
        let now = Listing::latest(Arc::new(current.metadata.located()), self.access)?;
        let done_by_another = self.skipped_for(&current);
        // The key's property outlives a snapshot, which may have been this very job's.
        if done_by_another.is_some() && !(self.is_in_doubt && self.has_lost_history(&now)) {
            return Ok(done_by_another);
        }
        self.prepare_judge()?;
        match self.judge()?.obstacle(&now)? {
            Some(Obstacle::Conflict(error)) => return Ok(Some(Ending::Lost(error))),
            Some(Obstacle::Unsettled(error)) => return Err(error),
            None => {}
        }

        let (updates, files) = self.updates_for(&current, &now)?;
        while Phase::Commit.is_held(0) {
            std::thread::sleep(PAUSES[0]);
        }
        let proposal = Proposal {
            job: self.output.job,
            base: &current,
            is_new,
            updates: &updates,
        };
        let (error, files) = match plan.pointer.offer(&proposal, self.access) {
            Offer::Accepted => return Ok(Some(Ending::Committed(self.next_version(&current)))),
            Offer::Refused(error) => (error, files),
            Offer::Unanswered(error) => {
                self.is_in_doubt = true;
                (Error::transient(error.message), Vec::new())
            }
        };
        self.last = Some(Failed {
            state,
            error,
            files,
        });
        Ok(None)
    }

    /// Decides whether an offer is worth repeating, given the table after it. That lacks the job.
    fn clear_up(&mut self, failed: Failed, now: Option<&State>) -> Result<()> {
        for file in &failed.files {
            if let Err(error) = file.remove() {
                tracing::warn!("{error}");
            }
        }
        match failed.error.kind {
            _ if failed.state.as_ref() != now => Ok(()),
            ErrorKind::Conflict => self.pause_after(failed.error),
            _ => Err(failed.error),
        }
    }

    fn skipped_for(&self, current: &Current) -> Option<Ending> {
        let transaction = self.output.transaction.as_deref()?;
        let version = current.metadata.version_of_transaction(transaction)?;
        Some(Ending::Skipped(version))
    }

    /// Says whether some snapshot since the job's base has expired.
    fn has_lost_history(&self, now: &Listing) -> bool {
        self.commit.snapshots_since_base(&now.metadata).is_none()
    }

    fn prepare_judge(&mut self) -> Result<()> {
        if self.judge.is_none() {
            let replaced = Replaced::of(&self.commit.base, self.output.replaced.as_ref())?;
            self.judge = Some(Judge {
                commit: self.commit,
                output: self.output,
                removed: self.commit.removed(self.output, &replaced)?,
                replaced,
            });
        }
        Ok(())
    }

    fn judge(&self) -> Result<&Judge<'_>> {
        (self.judge.as_ref()).ok_or_else(|| Error::internal("a commit was not prepared"))
    }

    fn next_version(&self, current: &Current) -> u64 {
        match self.commit.plan.work {
            Work::Create => 0,
            _ => current.metadata.last_sequence_number.cast_unsigned() + 1,
        }
    }

    /// Returns all updates of an offer, and the files that it has written for them.
    fn updates_for(
        &self,
        current: &Current,
        now: &Listing,
    ) -> Result<(Vec<Update>, Vec<Location>)> {
        let plan = &self.commit.plan;
        let table = current.metadata.updated(&plan.updates);
        let mut updates = plan.updates.clone();
        let marks = table.marks_of_commit(
            plan.is_new.then_some(self.output.job),
            self.output.transaction.as_deref(),
            self.next_version(current),
        );
        if !marks.is_empty() {
            updates.push(Update::SetProperties { updates: marks });
        }
        let restored;
        let parent = match plan.work {
            Work::Create => return Ok((updates, Vec::new())),
            Work::Restore { snapshot_id } if let Some(snapshot) = table.snapshot(snapshot_id) => {
                restored = now.of_other(snapshot)?;
                &restored
            }
            // The base has read some of its manifests already.
            _ if now.snapshot_id() == self.commit.base.snapshot_id() => &self.commit.base,
            _ => now,
        };
        let mut draft = self.judge()?.draft(&table, parent)?;
        if let Some(vacuum) = &self.vacuum {
            let summary = &mut draft.snapshot.summary;
            summary.insert(VACUUM_CUTOFF.into(), vacuum.cutoff.to_string());
        }
        updates.extend(table.switch_snapshot(draft.snapshot));
        if let Some(vacuum) = &self.vacuum {
            updates.extend(vacuum.expiry(&current.metadata)?);
        }
        Ok((updates, draft.files))
    }

    /// Does what follows a commit.
    fn follow(&self, version: u64) -> Committed {
        let plan = &self.commit.plan;
        let table_now = || match plan.pointer.load(self.access)? {
            Some(now) if now.metadata.table_uuid == plan.base.table_uuid => Ok(now.metadata),
            _ => Err(self.commit.conflict("it was dropped, renamed or replaced")),
        };
        let finish = |vacuum: &Vacuum| vacuum.finish(&table_now()?, self.access);
        let mut committed = Committed {
            version: Some(version),
            vacuumed: self.vacuum.as_ref().map(finish),
            ..Committed::default()
        };
        if let Work::Restore { snapshot_id } = plan.work {
            match table_now().and_then(|now| self.commit.relisted_by(&now, snapshot_id)) {
                Ok(relisted) => committed.relisted = relisted,
                Err(error) => committed
                    .warnings
                    .push(format!("the restored rows were not counted: {error}")),
            }
        }
        committed
    }
}
