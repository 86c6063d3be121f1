//! What a worker has been told about where outputs are, and what it has found out itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};

use redeal_common::{AttemptId, Error, ErrorKind, JobId, Result, StageId, TaskId};
use redeal_proto::{Attempt, Locations, Unreadable};
use redeal_storage::ShuffleStore;
use tokio::sync::{Notify, watch};

/// Where one task's output is to be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Place {
    /// The output is being made again, or this worker has failed to read it where it was.
    #[default]
    Unknown,
    Worker {
        id: u64,
        number: u32,
    },
    Store {
        digest: u64,
    },
}

/// The places of one stage's outputs.
#[derive(Default)]
pub(crate) struct Table {
    places: Vec<Place>,
    addresses: HashMap<u64, String>,
    store: Option<ShuffleStore>,
}

/// Some outputs of a stage, sorted by where they are to be read.
#[derive(Default)]
pub(crate) struct Sources {
    /// The outputs that workers hold, by their addresses.
    pub held: BTreeMap<String, Vec<Attempt>>,
    /// The outputs that only the store holds, each with the digest of its blocks.
    pub stored: Vec<(TaskId, u64)>,
    pub store: Option<ShuffleStore>,
    pub unknown: Vec<u32>,
}

impl Table {
    /// Looks up the tasks at these positions in the stage.
    pub fn sources(&self, job: JobId, stage: StageId, tasks: &[u32]) -> Sources {
        let mut sources = Sources {
            store: self.store.clone(),
            ..Sources::default()
        };
        for &index in tasks {
            let task = TaskId { job, stage, index };
            match self.places.get(index as usize).copied().unwrap_or_default() {
                Place::Worker { id, number } if let Some(address) = self.addresses.get(&id) => {
                    let attempt = AttemptId { task, number }.into();
                    match sources.held.get_mut(address) {
                        Some(attempts) => attempts.push(attempt),
                        None => _ = sources.held.insert(address.clone(), vec![attempt]),
                    }
                }
                Place::Store { digest } => sources.stored.push((task, digest)),
                _ => sources.unknown.push(index),
            }
        }
        sources
    }

    fn set(&mut self, task: u32, place: Place) {
        let task = task as usize;
        if task >= self.places.len() {
            self.places.resize(task + 1, Place::Unknown);
        }
        self.places[task] = place;
    }

    /// Forgets a task's place if it is one that `has_failed`. Returns whether it was.
    fn forget(&mut self, task: u32, has_failed: impl Fn(Place) -> bool) -> bool {
        let place = self.places.get_mut(task as usize);
        let failed = place.filter(|place| has_failed(**place));
        failed.map(std::mem::take).is_some()
    }
}

/// A worker's tables of locations, which all of its tasks share. The leader sends each table once,
/// and then its changes.
#[derive(Default)]
pub struct Directory {
    tables: Mutex<HashMap<(JobId, StageId), watch::Sender<Table>>>,
    unreadable: Mutex<Vec<Unreadable>>,
    news: Notify,
}

fn locked<T>(state: &Mutex<T>) -> MutexGuard<'_, T> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Directory {
    /// Takes in what the leader says, and wakes the readers that wait for the stage.
    pub fn update(&self, locations: Locations) -> Result<()> {
        let store = ShuffleStore::from_text(&locations.shuffle_store)?;
        let key = (JobId(locations.job), locations.stage);
        let table = locked(&self.tables).entry(key).or_default().clone();
        table.send_modify(|table| {
            table.store = store;
            table.addresses.extend(locations.addresses);
            let holders = locations.holders.into_iter().zip(locations.numbers);
            for (task, (id, number)) in locations.held.into_iter().zip(holders) {
                table.set(task, Place::Worker { id, number });
            }
            for (task, digest) in locations.stored.into_iter().zip(locations.digests) {
                table.set(task, Place::Store { digest });
            }
            for task in locations.lost {
                table.set(task, Place::Unknown);
            }
        });
        Ok(())
    }

    /// Drops the tables of the jobs that are chosen.
    pub fn close(&self, is_chosen: impl Fn(JobId) -> bool) {
        locked(&self.tables).retain(|(job, _), _| !is_chosen(*job));
    }

    pub(crate) fn table(&self, job: JobId, stage: StageId) -> Option<watch::Sender<Table>> {
        locked(&self.tables).get(&(job, stage)).cloned()
    }

    /// Notes that workers did not serve these outputs. No reader asks for them there again, and the
    /// leader will be told, unless it has named other places meanwhile.
    pub(crate) fn note_not_held(
        &self,
        table: &watch::Sender<Table>,
        lost: &[AttemptId],
        cause: &str,
    ) {
        let mut held = Vec::new();
        table.send_modify(|table| {
            for attempt in lost {
                let has_failed = |place| matches!(place, Place::Worker { number, .. } if number == attempt.number);
                if table.forget(attempt.task.index, has_failed) {
                    held.push((*attempt).into());
                }
            }
        });
        self.report(Unreadable {
            held,
            cause: cause.into(),
            ..Unreadable::default()
        });
    }

    /// Does the same for an output that the shuffle store did not serve. Only an object that is
    /// missing or damaged is no fault of the store as a whole.
    pub(crate) fn note_not_stored(
        &self,
        table: &watch::Sender<Table>,
        task: TaskId,
        error: &Error,
    ) {
        let is_stored = |place| matches!(place, Place::Store { .. });
        if table.send_if_modified(|table| table.forget(task.index, is_stored)) {
            self.report(Unreadable {
                stored: vec![AttemptId { task, number: 0 }.into()],
                cause: error.message.clone(),
                is_store_away: error.kind != ErrorKind::Data,
                ..Unreadable::default()
            });
        }
    }

    /// Queues a report for the leader. Those of a store that is away are all alike, and become one.
    fn report(&self, unreadable: Unreadable) {
        if unreadable.held.is_empty() && unreadable.stored.is_empty() {
            return;
        }
        let mut queued = locked(&self.unreadable);
        match queued.last_mut() {
            Some(last) if last.is_store_away && unreadable.is_store_away => {
                last.stored.extend(unreadable.stored);
            }
            _ => queued.push(unreadable),
        }
        self.announce();
    }

    pub(crate) fn announce(&self) {
        self.news.notify_one();
    }

    /// Waits until an output has proved unreadable, or a reader has begun or ceased to wait.
    pub async fn news(&self) {
        self.news.notified().await;
    }

    /// Returns what the leader has yet to be told.
    pub fn take_unreadable(&self) -> Vec<Unreadable> {
        std::mem::take(&mut locked(&self.unreadable))
    }
}
