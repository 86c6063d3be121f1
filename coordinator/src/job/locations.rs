//! Tells workers where the outputs of a stage are. A worker gets the stage's whole table once, before
//! its first task that reads the stage, and from then on only what changes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;
use redeal_common::{JobId, StageId, TaskId, WorkerId};
use redeal_proto::Locations;
use redeal_scheduler::{Output, Scheduler};

use super::execution::Execution;

/// All that it takes to say where a job's outputs are.
pub(super) struct Locator<'a> {
    pub job: JobId,
    pub scheduler: &'a Scheduler,
    pub execution: &'a Execution,
    pub address_of: &'a dyn Fn(WorkerId) -> Option<&'a str>,
    pub shuffle_store: &'a str,
}

impl Locator<'_> {
    pub fn locate(&self, stage: StageId, tasks: BTreeSet<u32>) -> Locations {
        let job = self.job;
        let mut locations = Locations {
            job: job.0,
            stage,
            shuffle_store: self.shuffle_store.into(),
            ..Locations::default()
        };
        for index in tasks {
            let task = TaskId { job, stage, index };
            match self.scheduler.output(task) {
                Some(Output::Held(attempt, holder))
                    if let Some(address) = (self.address_of)(holder) =>
                {
                    let known = locations.addresses.entry(holder.0);
                    known.or_insert_with(|| address.into());
                    locations.held.push(index);
                    locations.holders.push(holder.0);
                    locations.numbers.push(attempt.number);
                }
                Some(Output::Stored) if let Some(outcome) = self.execution.outcome(task) => {
                    locations.stored.push(index);
                    locations.digests.push(outcome.blocks_digest);
                }
                _ => locations.lost.push(index),
            }
        }
        locations
    }
}

/// The messages that add up to one stage's locations, and how many of them each worker has had.
pub(super) struct LocationTable {
    messages: Vec<Bytes>,
    /// The tasks that no message is up to date on.
    stale: BTreeSet<u32>,
    sent: BTreeMap<WorkerId, usize>,
}

impl LocationTable {
    pub fn new(tasks: u32) -> Self {
        Self {
            messages: Vec::new(),
            stale: (0..tasks).collect(),
            sent: BTreeMap::new(),
        }
    }

    pub fn note_moves(&mut self, tasks: Vec<u32>) {
        self.stale.extend(tasks);
    }

    pub fn subscribe(&mut self, worker: WorkerId) {
        self.sent.entry(worker).or_default();
    }

    pub fn unsubscribe(&mut self, worker: WorkerId) {
        self.sent.remove(&worker);
    }

    /// Returns the messages that the subscribers lack, which count as sent from now on. `locate`
    /// says where the outputs of some tasks are.
    pub fn news(
        &mut self,
        locate: impl FnOnce(BTreeSet<u32>) -> Locations,
    ) -> Vec<(WorkerId, Bytes)> {
        if !self.stale.is_empty() {
            let locations = locate(std::mem::take(&mut self.stale));
            self.messages.push(locations.encode_to_vec().into());
        }
        let mut news = Vec::new();
        for (worker, sent) in &mut self.sent {
            let unsent = &self.messages[std::mem::replace(sent, self.messages.len())..];
            news.extend(unsent.iter().map(|message| (*worker, message.clone())));
        }
        news
    }

    /// Returns whether a worker knows all that there is to know.
    pub fn is_known_to(&self, worker: WorkerId) -> bool {
        self.stale.is_empty() && self.sent.get(&worker) == Some(&self.messages.len())
    }
}
