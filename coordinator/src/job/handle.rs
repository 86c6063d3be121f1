//! A job that is under way, as its driver and its clients share it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redeal_common::JobId;
use redeal_proto::job_event::Kind;
use redeal_proto::{Empty, Finished, JobEvent, Progress};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::client_wait::ClientWait;
use crate::observe::JobDetail;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// The job's admission is not stored yet.
    #[default]
    Arriving,
    Planning,
    /// No task has had a slot yet.
    Queued,
    Running,
    Committing,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Arriving | Self::Planning => "planning",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Committing => "committing",
        }
    }
}

/// The status holds all that a job's clients are told, apart from its rows.
#[derive(Clone, Default)]
pub(crate) struct JobStatus {
    pub phase: Phase,
    pub notices: Vec<String>,
    pub progress: Option<Progress>,
    pub finished: Option<Finished>,
}

impl JobStatus {
    /// Returns the events that bring a client from the status `told` to this one.
    fn events_since(&self, told: &Self) -> Vec<Kind> {
        let mut events = Vec::new();
        if told.phase == Phase::Arriving && self.phase != Phase::Arriving {
            events.push(Kind::Started(Empty {}));
        }
        let notices = &self.notices[told.notices.len()..];
        events.extend(notices.iter().cloned().map(Kind::Notice));
        if self.progress != told.progress {
            events.extend(self.progress.clone().map(Kind::Progress));
        }
        events.extend(self.finished.clone().map(Kind::Finished));
        events
    }
}

/// The client that takes a job's result.
#[derive(Clone)]
pub(crate) struct ResultReader {
    pub events: mpsc::Sender<JobEvent>,
    /// The number of `rows` events that the client got on earlier links.
    pub seen: u64,
}

/// A handle is what a job's driver shares with the job's clients.
pub(crate) struct JobHandle {
    pub id: JobId,
    pub number: u64,
    /// The statement, without credentials and without the literals of a `DELETE`.
    pub sql: String,
    pub key: Option<String>,
    pub started_ms: i64,
    /// The detail is empty until the scheduler is done with the job.
    pub detail: Mutex<JobDetail>,
    pub cancel: CancellationToken,
    /// This token is cancelled once the reader has the whole result.
    pub confirmed: CancellationToken,
    pub status: watch::Sender<JobStatus>,
    pub reader: watch::Sender<Option<ResultReader>>,
    pub client_wait: ClientWait,
}

impl JobHandle {
    pub fn detail(&self) -> MutexGuard<'_, JobDetail> {
        self.detail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(&self, phase: Phase) {
        self.status.send_modify(|status| status.phase = phase);
    }

    pub fn notify(&self, notice: String) {
        self.status.send_if_modified(|status| {
            let is_new = !status.notices.contains(&notice);
            if is_new {
                status.notices.push(notice);
            }
            is_new
        });
    }

    /// Tells one client all there is to know, until the job has ended or the client is gone.
    pub async fn send_events(
        self: Arc<Self>,
        events: mpsc::Sender<JobEvent>,
        rows_seen: Option<u64>,
    ) {
        if let Some(seen) = rows_seen {
            self.reader.send_replace(Some(ResultReader {
                events: events.clone(),
                seen,
            }));
        }
        let mut statuses = self.status.subscribe();
        let mut told = JobStatus::default();
        while told.finished.is_none() {
            let status = statuses.borrow_and_update().clone();
            for kind in status.events_since(&told) {
                if events.send(JobEvent { kind: Some(kind) }).await.is_err() {
                    return;
                }
            }
            told = status;
            tokio::select! {
                _ = statuses.changed(), if told.finished.is_none() => {}
                () = events.closed(), if told.finished.is_none() => return,
                else => {}
            }
        }
    }
}
