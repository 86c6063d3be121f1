//! Tells workers where the outputs of a stage are. A worker gets the stage's whole table once, before
//! its first task that reads the stage, and from then on only what changes.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use prost::Message;
use redeal_common::WorkerId;
use redeal_proto::Locations;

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
