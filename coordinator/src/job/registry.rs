//! The jobs that a leader knows: those under way, and the latest that have ended.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use redeal_client::random_bits;
use redeal_common::{Error, JobId, Result};
use redeal_proto::job_event::Kind;
use redeal_proto::{
    Admission, ClusterRecord, EndedJob, Finished, Inspection, JobEvent, JobState, Statement,
    Subscription,
};
use redeal_sql::{Settings, recorded};
use redeal_storage::{Location, redact, table_root};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::client_wait::evict_longest_waiting;
use super::handle::JobHandle;
use super::journal::{Journal, Stall};
use crate::clock::wall_clock_ms;
use crate::config::Config;
use crate::observe::{JobDetail, MAX_ENDED_SQL_BYTES, state_in};

const MAX_ENDED_JOBS: usize = 1000;
/// This many of the ended jobs that ran tasks keep their timeline and receipt as well.
const MAX_DETAILED_JOBS: usize = 100;

/// The job that a subscription names.
pub(crate) enum Lookup {
    New(Arc<JobHandle>, Admission),
    Live(Arc<JobHandle>),
    /// The job has ended, and these events give its notices and its end.
    Ended(Vec<JobEvent>),
}

pub(crate) struct JobRegistry {
    live: HashMap<JobId, Arc<JobHandle>>,
    /// The ended jobs are in the order in which they ended.
    ended: Vec<(JobId, EndedJob)>,
    details: VecDeque<(JobId, JobDetail)>,
    /// The notices of the jobs that ended under this leader, for clients that come back late.
    notices: HashMap<JobId, Vec<String>>,
    /// The job that works on each table's transaction.
    claims: BTreeMap<(Location, String), JobId>,
    cluster: u64,
    last_number: u64,
    forgotten: u64,
    journal: Journal,
    /// Each job's own token is a child of this one, so this cancels every job, now and to come.
    pub stopping: CancellationToken,
}

impl JobRegistry {
    pub fn new(
        record: &ClusterRecord,
        mut ended: Vec<(JobId, EndedJob)>,
        journal: Journal,
    ) -> Self {
        ended.sort_by_key(|(_, job)| job.number);
        Self {
            live: HashMap::new(),
            ended,
            details: VecDeque::new(),
            notices: HashMap::new(),
            claims: BTreeMap::new(),
            cluster: record.id,
            last_number: record.term << 32,
            forgotten: record.forgotten,
            journal,
            stopping: CancellationToken::new(),
        }
    }

    pub fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    pub fn live(&self, id: JobId) -> Option<&Arc<JobHandle>> {
        self.live.get(&id)
    }

    /// Gives a notice to the clients of every job that is under way. Each gets it once.
    pub fn notify_all(&self, notice: &str) {
        for job in self.live.values() {
            job.notify(notice.to_owned());
        }
    }

    /// Finds the subscription's job, or admits its statement as a new one. A statement that is sent
    /// again must not run again. So one with an unknown id runs only if it is certain that no job
    /// which arrived after it was first sent has been forgotten.
    pub fn find_or_admit(&mut self, subscription: Subscription, config: &Config) -> Result<Lookup> {
        let id = JobId(subscription.job);
        if let Some(job) = self.live.get(&id) {
            return Ok(Lookup::Live(Arc::clone(job)));
        }
        if let Some((_, ended)) = self.ended.iter().rfind(|(ended, _)| *ended == id) {
            return Ok(Lookup::Ended(self.events_of_ended(id, ended)));
        }
        let is_new = subscription
            .first_leader
            .is_some_and(|first| first.cluster == self.cluster && first.next_job > self.forgotten);
        let Some(statement) = subscription.statement.filter(|_| is_new) else {
            return Err(Error::in_doubt(id, "the coordinator has no record of it"));
        };
        if let Some(Stall {
            cause,
            is_full: true,
        }) = self.journal.stall()
        {
            return Err(cause.at("the cluster takes no jobs until their state can be stored"));
        }
        if self.live.len() >= config.max_jobs && !evict_longest_waiting(self.live.values()) {
            return Err(Error::transient(format!(
                "the queue is full: the cluster takes {} jobs at once",
                config.max_jobs
            ))
            .with_hint("try again later, or give the coordinator a larger --max-jobs, of at most a quarter of its limit on open files"));
        }
        self.last_number += 1;
        let admission = Admission {
            statement: Some(pinned(statement)),
            number: self.last_number,
            started_ms: wall_clock_ms(),
            build: config.build.clone(),
        };
        Ok(Lookup::New(self.open(id, &admission), admission))
    }

    fn events_of_ended(&self, id: JobId, ended: &EndedJob) -> Vec<JobEvent> {
        let notices = self.notices.get(&id).cloned().unwrap_or_default();
        let end = Kind::Finished(ended.finished.clone().unwrap_or_default());
        notices
            .into_iter()
            .map(Kind::Notice)
            .chain([end])
            .map(|kind| JobEvent { kind: Some(kind) })
            .collect()
    }

    pub fn open(&mut self, id: JobId, admission: &Admission) -> Arc<JobHandle> {
        let statement = admission.statement.as_ref();
        let job = Arc::new(JobHandle {
            id,
            number: admission.number,
            sql: statement.map(|own| shown_sql(&own.sql)).unwrap_or_default(),
            key: statement.and_then(|own| own.job_key.clone()),
            started_ms: admission.started_ms,
            detail: Default::default(),
            cancel: self.stopping.child_token(),
            confirmed: CancellationToken::new(),
            status: watch::Sender::default(),
            reader: watch::Sender::default(),
            client_wait: Default::default(),
        });
        self.live.insert(id, Arc::clone(&job));
        job
    }

    /// Returns the job that is at work on this transaction already, if there is one that is still
    /// wanted.
    pub fn claim(&mut self, id: JobId, root: &Location, transaction: String) -> Option<JobId> {
        let holder = self
            .claims
            .entry((table_root(root), transaction))
            .or_insert(id);
        if self
            .live
            .get(holder)
            .is_none_or(|job| job.cancel.is_cancelled())
        {
            *holder = id;
        }
        Some(*holder).filter(|holder| *holder != id)
    }

    pub fn end(&mut self, job: &JobHandle, finished: Finished) {
        let sql = job.sql[..job.sql.floor_char_boundary(MAX_ENDED_SQL_BYTES)].to_owned();
        let ended = EndedJob {
            number: job.number,
            sql,
            finished: Some(finished.clone()),
            job_key: job.key.clone(),
        };
        self.journal.archive(job.id, &ended);
        self.ended.push((job.id, ended));
        self.live.remove(&job.id);
        self.notices
            .insert(job.id, job.status.borrow().notices.clone());
        let detail = std::mem::take(&mut *job.detail());
        if !detail.is_empty() {
            self.details.push_back((job.id, detail));
        }
        while self.details.len() > MAX_DETAILED_JOBS {
            self.details.pop_front();
        }
        self.claims.retain(|_, holder| *holder != job.id);
        for (id, oldest) in self
            .ended
            .drain(..self.ended.len().saturating_sub(MAX_ENDED_JOBS))
        {
            self.forgotten = self.forgotten.max(oldest.number);
            self.notices.remove(&id);
            self.journal.forget(id, oldest.number);
        }
        job.reader.send_replace(None);
        job.status
            .send_modify(|status| status.finished = Some(finished));
    }

    pub fn detail_of_ended(&self, id: JobId) -> Option<&JobDetail> {
        self.details
            .iter()
            .find_map(|(ended, detail)| (*ended == id).then_some(detail))
    }

    /// Lists jobs in the order in which they arrived, without their progress.
    pub fn list(&self, inspection: Inspection) -> Vec<JobState> {
        let wanted =
            |id: JobId, by_default| inspection.job.map_or(by_default, |only| only.job == id.0);
        let mut listed = Vec::new();
        for job in self.live.values().filter(|job| wanted(job.id, true)) {
            let sql = job.sql.clone();
            let state = job.status.borrow().phase.name().into();
            listed.push((
                job.number,
                JobState {
                    job: job.id.0,
                    sql,
                    state,
                    job_key: job.key.clone(),
                    ..JobState::default()
                },
            ));
        }
        for (id, ended) in self
            .ended
            .iter()
            .filter(|(id, _)| wanted(*id, inspection.with_ended))
        {
            let EndedJob {
                number,
                sql,
                finished,
                job_key,
            } = ended.clone();
            let state = finished
                .as_ref()
                .and_then(|finished| state_in(&finished.report))
                .unwrap_or_default();
            listed.push((
                number,
                JobState {
                    job: id.0,
                    sql,
                    state,
                    finished,
                    job_key,
                    progress: None,
                },
            ));
        }
        listed.sort_by_key(|(number, _)| *number);
        listed.into_iter().map(|(_, job)| job).collect()
    }
}

/// Returns a statement as others may see it. This runs under the registry's lock, where a panic
/// over one client's text would end the leader.
fn shown_sql(sql: &str) -> String {
    std::panic::catch_unwind(|| redact(&recorded(sql)))
        .unwrap_or_else(|_| "(a statement that cannot be shown)".into())
}

/// Gives the statement its seed and its time, so that every leader runs the same job.
fn pinned(mut statement: Statement) -> Statement {
    // The seed is below 2^53, so that every JSON reader gets it exactly.
    statement.seed.get_or_insert_with(|| random_bits() >> 11);
    Settings::pin_now(&mut statement.settings);
    statement
}

#[cfg(test)]
mod tests {
    use redeal_common::ErrorKind;
    use redeal_proto::Role;

    use super::*;

    #[test]
    fn a_statement_that_is_sent_again_never_runs_again() {
        let config = Config::private(Location::Local("/".into()), String::new());
        let mut jobs = JobRegistry::new(
            &ClusterRecord {
                id: 7,
                ..ClusterRecord::default()
            },
            Vec::new(),
            Journal::default(),
        );
        let send = |jobs: &mut JobRegistry, job, cluster, next_job| {
            let first_leader = Some(Role {
                cluster,
                next_job,
                ..Role::default()
            });
            jobs.find_or_admit(
                Subscription {
                    job,
                    statement: Some(Statement::default()),
                    first_leader,
                    rows_seen: None,
                },
                &config,
            )
        };
        let unknown = |found: Result<Lookup>| {
            found.is_err_and(|error| error.kind == ErrorKind::CommitUnknown)
        };
        assert!(
            unknown(send(&mut jobs, 1, 8, 1)),
            "it was first sent to a coordinator whose state is gone"
        );
        for job in 1..=MAX_ENDED_JOBS as u64 + 1 {
            let Ok(Lookup::New(new, _)) = send(&mut jobs, job, 7, job) else {
                panic!("job {job} is new")
            };
            assert!(matches!(send(&mut jobs, job, 7, job), Ok(Lookup::Live(_))));
            new.detail().keep_receipt(redeal_table::Receipt {
                statement: "x".repeat(1 << 16),
                ..Default::default()
            });
            new.notify(format!("about job {job}"));
            jobs.end(&new, Finished::default());
        }
        assert_eq!(
            (jobs.live.len(), jobs.ended.len(), jobs.details.len()),
            (0, MAX_ENDED_JOBS, MAX_DETAILED_JOBS)
        );
        assert!(serde_json::to_string(&jobs.details[0].1).unwrap().len() < 2 * MAX_ENDED_SQL_BYTES);
        assert_eq!(jobs.notices.len(), MAX_ENDED_JOBS);
        let Ok(Lookup::Ended(events)) = send(&mut jobs, 2, 7, 2) else {
            panic!("job 2 has ended")
        };
        let notice = JobEvent {
            kind: Some(Kind::Notice("about job 2".into())),
        };
        assert_eq!(events, [notice, Finished::default().into()]);
        assert!(unknown(send(&mut jobs, 1, 7, 1)), "it has been forgotten");
    }
}
