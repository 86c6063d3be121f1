//! Keeps a leader from acting on what it has not stored: whatever follows an item waits until that
//! item is durable.

use std::sync::{Arc, OnceLock};

use redeal_common::{Error, JobId};
use redeal_proto::{EndedJob, Record, record};
use tokio::sync::{mpsc, oneshot, watch};

/// An item is something to store, or an action that waits for the items before it.
pub(crate) enum JournalItem {
    /// Records of one job, which are stored together or not at all.
    Records(JobId, Vec<Record>),
    /// The summary of an ended job replaces the job's records.
    Archive(JobId, EndedJob),
    /// An archived job, which had this number, is dropped.
    Forget(JobId, u64),
    Roster {
        workers: u32,
        last_worker: u64,
    },
    Then(Box<dyn FnOnce() + Send>),
}

/// The reason why items cannot be stored for now.
#[derive(Clone, Debug)]
pub(crate) struct Stall {
    pub cause: Error,
    /// Whether etcd is out of space, which lasts until an operator frees some.
    pub is_full: bool,
}

impl Stall {
    /// Returns what clients and operators are told.
    pub fn as_error(&self) -> Error {
        let place = "jobs are paused until their state can be stored";
        self.cause.clone().at(place)
    }
}

impl From<Error> for Stall {
    fn from(cause: Error) -> Self {
        Self {
            cause,
            is_full: false,
        }
    }
}

impl From<Stall> for Error {
    fn from(stall: Stall) -> Self {
        stall.cause
    }
}

/// The store's end of a journal.
pub(crate) struct JournalReader {
    pub items: mpsc::UnboundedReceiver<JournalItem>,
    /// The store says here when it cannot go on, and when it can again.
    pub stall: watch::Sender<Option<Stall>>,
}

/// A journal queues items for the leader's store. The default journal stores nothing, and holds
/// nothing up.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    items: Option<mpsc::UnboundedSender<JournalItem>>,
    stall: watch::Sender<Option<Stall>>,
    seal: Arc<OnceLock<Error>>,
}

impl Journal {
    /// Returns a journal and its other end. While nothing is stored nothing new is launched, so the
    /// queue is bounded by the cluster's slots and jobs.
    pub fn durable() -> (Self, JournalReader) {
        let (sender, items) = mpsc::unbounded_channel();
        let journal = Self {
            items: Some(sender),
            ..Self::default()
        };
        let stall = journal.stall.clone();
        (journal, JournalReader { items, stall })
    }

    pub fn is_durable(&self) -> bool {
        self.items.is_some()
    }

    /// Returns the reason why nothing is being stored, if there is one.
    pub fn stall(&self) -> Option<Stall> {
        self.stall.borrow().clone()
    }

    /// Drops every later item, because the leader's state can no longer be trusted. To its jobs,
    /// workers and clients, the leader has died at this point.
    pub fn seal(&self, cause: Error) {
        self.seal.get_or_init(|| cause);
    }

    /// Returns the first cause for which the journal was sealed, if it has been.
    pub fn sealed_for(&self) -> Option<&Error> {
        self.seal.get()
    }

    fn push(&self, item: impl FnOnce() -> JournalItem) {
        if let Some(items) = &self.items
            && self.sealed_for().is_none()
        {
            // The store is gone only if the leader has been deposed.
            let _ = items.send(item());
        }
    }

    pub fn record(&self, job: JobId, kind: impl FnOnce() -> record::Kind) {
        self.push(|| JournalItem::Records(job, vec![Record { kind: Some(kind()) }]));
    }

    pub fn record_together(&self, job: JobId, kinds: Vec<record::Kind>) {
        if !kinds.is_empty() {
            let records = kinds.into_iter().map(|kind| Record { kind: Some(kind) });
            self.push(|| JournalItem::Records(job, records.collect()));
        }
    }

    pub fn archive(&self, job: JobId, ended: &EndedJob) {
        self.push(|| JournalItem::Archive(job, ended.clone()));
    }

    pub fn forget(&self, job: JobId, number: u64) {
        self.push(|| JournalItem::Forget(job, number));
    }

    pub fn roster(&self, workers: usize, last_worker: u64) {
        self.push(|| JournalItem::Roster {
            workers: workers as u32,
            last_worker,
        });
    }

    /// Runs `act` once all earlier items are stored, and never if this leader is deposed first.
    pub fn then(&self, act: impl FnOnce() + Send + 'static) {
        if self.is_durable() {
            self.push(|| JournalItem::Then(Box::new(act)));
        } else if self.sealed_for().is_none() {
            act();
        }
    }

    /// Waits until all earlier items are stored. It never resolves if this leader is deposed first.
    pub async fn stored(&self) {
        let (sender, stored) = oneshot::channel();
        self.then(move || {
            let _ = sender.send(());
        });
        if stored.await.is_err() {
            std::future::pending().await
        }
    }
}
