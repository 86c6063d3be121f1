use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{AttemptId, WorkerId};

use crate::Millis;

#[derive(Debug)]
struct Worker {
    slots: u32,
    memory: u64,
    last_heard: Millis,
    /// Each attempt with its memory budget.
    running: BTreeMap<AttemptId, u64>,
}

/// The live workers and what they are running.
#[derive(Debug, Default)]
pub(crate) struct Workers {
    live: BTreeMap<WorkerId, Worker>,
    /// Workers with a free slot, the least busy first.
    free: BTreeSet<(usize, WorkerId)>,
}

impl Workers {
    pub fn join(&mut self, id: WorkerId, slots: u32, memory: u64, now: Millis) {
        self.live.entry(id).or_insert(Worker { slots, memory, last_heard: now, running: BTreeMap::new() });
        self.update(id, |_| ());
    }

    pub fn heard(&mut self, id: WorkerId, now: Millis) {
        if let Some(worker) = self.live.get_mut(&id) {
            worker.last_heard = now;
        }
    }

    /// Counts every worker's silence from `now` on.
    pub fn forgive_silence(&mut self, now: Millis) {
        self.live.values_mut().for_each(|worker| worker.last_heard = now);
    }

    pub fn silent_since(&self, time: Millis) -> Vec<WorkerId> {
        self.live.iter().filter(|(_, worker)| worker.last_heard < time).map(|(id, _)| *id).collect()
    }

    /// Returns the attempts that the worker was running, or `None` if it was already gone.
    pub fn remove(&mut self, id: WorkerId) -> Option<Vec<AttemptId>> {
        let worker = self.live.remove(&id)?;
        self.free.remove(&(worker.running.len(), id));
        Some(worker.running.into_keys().collect())
    }

    /// The least busy worker with a free slot and room for the budget.
    pub fn with_room(&self, budget: u64) -> Option<WorkerId> {
        let fits = |worker: &Worker| worker.running.values().sum::<u64>().saturating_add(budget) <= worker.memory;
        self.free.iter().map(|(_, id)| *id).find(|id| self.live.get(id).is_some_and(fits))
    }

    pub fn could_ever_fit(&self, budget: u64) -> bool {
        self.live.values().any(|worker| worker.slots > 0 && budget <= worker.memory)
    }

    pub fn start(&mut self, id: WorkerId, attempt: AttemptId, budget: u64) {
        self.update(id, |worker| worker.running.insert(attempt, budget));
    }

    /// Frees the attempt's slot. False if the worker is not known to run it: the report is late or repeated.
    pub fn end(&mut self, id: WorkerId, attempt: AttemptId) -> bool {
        self.update(id, |worker| worker.running.remove(&attempt)).flatten().is_some()
    }

    pub fn running(&self, id: WorkerId) -> usize {
        self.live.get(&id).map_or(0, |worker| worker.running.len())
    }

    fn update<T>(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let worker = self.live.get_mut(&id)?;
        self.free.remove(&(worker.running.len(), id));
        let result = change(worker);
        if worker.running.len() < worker.slots as usize {
            self.free.insert((worker.running.len(), id));
        }
        Some(result)
    }
}
