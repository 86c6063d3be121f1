//! The live workers: their slots, their memory, and the blame that each has earned.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{AttemptId, JobId, WorkerId};

use crate::Millis;

/// A worker with this much blame is avoided while there is one with less. A fault of its disk earns
/// it all at once. A failed fetch earns one at each end, so that the end which is at fault stands
/// out after the second.
pub(crate) const AVOIDED: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    Working,
    /// The attempt waits for a lost input.
    Waiting,
    /// The attempt has been told to stop, so that its slot can make the input that it waited for.
    Yielding,
}

/// An attempt that waits for a lost input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reader {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub started: Millis,
}

/// A slot that an attempt occupies.
#[derive(Debug)]
struct Slot {
    budget: u64,
    timeout: Millis,
    started: Millis,
    activity: Activity,
    /// When the attempt last advanced. This is `None` once it is taken for stuck, since it may
    /// never give its slot back.
    last_advance: Option<Millis>,
}

#[derive(Debug)]
struct Worker {
    slots: u32,
    memory: u64,
    last_heard: Millis,
    running: BTreeMap<AttemptId, Slot>,
    draining: bool,
    blame: u32,
    last_blamed: Millis,
    /// For each point of blame that a failed fetch has earned the worker, the one that it asked.
    asked_in_vain: Vec<WorkerId>,
}

impl Worker {
    /// Returns whether the worker has a slot, and room for the budget, beside these attempts.
    fn fits<'a>(&self, budget: u64, beside: impl Iterator<Item = &'a Slot>) -> bool {
        let (count, used) = beside.fold((0, budget), |(count, used), slot| {
            (count + 1, slot.budget.saturating_add(used))
        });
        !self.draining && count < self.slots && used <= self.memory
    }

    fn could_ever_fit(&self, budget: u64) -> bool {
        self.fits(
            budget,
            self.running
                .values()
                .filter(|slot| slot.last_advance.is_none()),
        )
    }
}

/// The live workers and what they are running.
#[derive(Debug, Default)]
pub(crate) struct Workers {
    live: BTreeMap<WorkerId, Worker>,
    /// Workers with a free slot, the least busy first.
    free: BTreeSet<(usize, WorkerId)>,
    draining: BTreeSet<WorkerId>,
}

impl Workers {
    /// Adds a worker, and returns false if it has joined already.
    pub fn join(&mut self, id: WorkerId, slots: u32, memory: u64, now: Millis) -> bool {
        if self.live.contains_key(&id) {
            return false;
        }
        let running = BTreeMap::new();
        self.live.insert(
            id,
            Worker {
                slots,
                memory,
                last_heard: now,
                running,
                draining: false,
                blame: 0,
                last_blamed: 0,
                asked_in_vain: Vec::new(),
            },
        );
        self.update(id, |_| true).is_some()
    }

    pub fn count(&self) -> usize {
        self.live.len()
    }

    pub fn heard(&mut self, id: WorkerId, advanced: &[AttemptId], now: Millis) {
        let Some(worker) = self.live.get_mut(&id) else {
            return;
        };
        worker.last_heard = now;
        for attempt in advanced {
            if let Some(slot) = worker.running.get_mut(attempt) {
                slot.last_advance = slot.last_advance.and(Some(now));
            }
        }
    }

    /// Records which of a worker's attempts wait for lost inputs.
    pub fn note_waiting(&mut self, id: WorkerId, waiting: &[AttemptId]) {
        let Some(worker) = self.live.get_mut(&id) else {
            return;
        };
        for (attempt, slot) in &mut worker.running {
            if slot.activity == Activity::Yielding {
                continue;
            }
            slot.activity = if waiting.contains(attempt) {
                Activity::Waiting
            } else {
                Activity::Working
            };
        }
    }

    /// Returns the attempts with this activity, leaving out those that are taken for stuck.
    fn readers(&self, activity: Activity) -> Vec<Reader> {
        let mut readers = Vec::new();
        for (id, worker) in &self.live {
            for (attempt, slot) in &worker.running {
                if slot.activity == activity && slot.last_advance.is_some() {
                    readers.push(Reader {
                        attempt: *attempt,
                        worker: *id,
                        started: slot.started,
                    });
                }
            }
        }
        readers
    }

    pub fn waiting(&self) -> Vec<Reader> {
        self.readers(Activity::Waiting)
    }

    pub fn yielding(&self) -> Vec<Reader> {
        self.readers(Activity::Yielding)
    }

    fn slot_of(&mut self, reader: Reader) -> Option<&mut Slot> {
        let worker = self.live.get_mut(&reader.worker)?;
        worker.running.get_mut(&reader.attempt)
    }

    /// Counts a reader as advancing, since its input really is lost.
    pub fn excuse(&mut self, reader: Reader, now: Millis) {
        if let Some(slot) = self.slot_of(reader) {
            slot.last_advance = Some(now);
        }
    }

    pub fn note_yielding(&mut self, reader: Reader) {
        if let Some(slot) = self.slot_of(reader) {
            slot.activity = Activity::Yielding;
        }
    }

    /// Counts every silence from `now` on.
    pub fn forgive_silence(&mut self, now: Millis) {
        for worker in self.live.values_mut() {
            worker.last_heard = now;
            for slot in worker.running.values_mut() {
                slot.last_advance = slot.last_advance.and(Some(now));
            }
        }
    }

    pub fn silent_since(&self, time: Millis) -> Vec<WorkerId> {
        self.live
            .iter()
            .filter(|(_, worker)| worker.last_heard < time)
            .map(|(id, _)| *id)
            .collect()
    }

    /// Returns the attempts whose time to advance has just run out, each with its timeout.
    pub fn newly_stuck(&mut self, now: Millis) -> Vec<(AttemptId, WorkerId, Millis)> {
        let mut stuck = Vec::new();
        for (id, worker) in &mut self.live {
            for (attempt, slot) in &mut worker.running {
                if slot
                    .last_advance
                    .take_if(|last| now.saturating_sub(*last) > slot.timeout)
                    .is_some()
                {
                    stuck.push((*attempt, *id, slot.timeout));
                }
            }
        }
        stuck
    }

    pub fn blame(&mut self, id: WorkerId, amount: u32, now: Millis) {
        if let Some(worker) = self.live.get_mut(&id) {
            worker.blame += amount;
            worker.last_blamed = now;
        }
    }

    /// Blames both ends of a failed fetch. The reader is forgiven if the holder turns out to be gone.
    pub fn blame_for_fetch(&mut self, reader: WorkerId, holder: WorkerId, now: Millis) {
        self.blame(holder, 1, now);
        self.blame(reader, 1, now);
        if let Some(reader) = self.live.get_mut(&reader) {
            reader.asked_in_vain.push(holder);
        }
    }

    pub fn forget_blame_before(&mut self, time: Millis) {
        for worker in self.live.values_mut() {
            if worker.last_blamed < time {
                worker.blame = 0;
                worker.asked_in_vain.clear();
            }
        }
    }

    pub fn drain(&mut self, id: WorkerId) {
        if self.update(id, |worker| worker.draining = true).is_some() {
            self.draining.insert(id);
        }
    }

    pub fn is_draining(&self, id: WorkerId) -> bool {
        self.draining.contains(&id)
    }

    pub fn is_live(&self, id: WorkerId) -> bool {
        self.live.contains_key(&id)
    }

    pub fn draining(&self) -> Vec<WorkerId> {
        self.draining.iter().copied().collect()
    }

    /// Returns the workers that may take over the outputs of a draining one, if they have been heard
    /// since this time.
    pub fn heirs(&self, heard_since: Millis) -> Vec<WorkerId> {
        let is_fit = |worker: &Worker| {
            !worker.draining && worker.blame < AVOIDED && worker.last_heard >= heard_since
        };
        let fit = self.live.iter().filter(|(_, worker)| is_fit(worker));
        fit.map(|(id, _)| *id).collect()
    }

    pub fn draining_and_idle(&self) -> Vec<WorkerId> {
        self.draining
            .iter()
            .copied()
            .filter(|id| self.running(*id) == 0)
            .collect()
    }

    /// Returns the attempts that the worker was running, or `None` if it was already gone.
    pub fn remove(&mut self, id: WorkerId) -> Option<Vec<AttemptId>> {
        let worker = self.live.remove(&id)?;
        self.free.remove(&(worker.running.len(), id));
        self.draining.remove(&id);
        for other in self.live.values_mut() {
            let forgiven = other.asked_in_vain.extract_if(.., |holder| *holder == id);
            other.blame -= forgiven.count() as u32;
        }
        Some(worker.running.into_keys().collect())
    }

    pub fn any_free(&self) -> bool {
        !self.free.is_empty()
    }

    /// Returns the least busy worker with a free slot and room for the budget.
    pub fn with_room(&self, budget: u64, except: Option<WorkerId>) -> Option<WorkerId> {
        let fits = |worker: &Worker| {
            worker.fits(budget, worker.running.values()) && !self.avoids(worker, budget)
        };
        let mut free = self.free.iter().map(|(_, id)| *id);
        free.find(|id| Some(*id) != except && self.live.get(id).is_some_and(fits))
    }

    fn avoids(&self, worker: &Worker, budget: u64) -> bool {
        let better = |other: &Worker| other.blame < worker.blame && other.could_ever_fit(budget);
        worker.blame >= AVOIDED && self.live.values().any(better)
    }

    pub fn has_blameless(&self, budget: u64) -> bool {
        self.live
            .values()
            .any(|worker| worker.blame < AVOIDED && worker.could_ever_fit(budget))
    }

    /// Returns a worker that takes tasks of this budget when it has room.
    pub fn suited_to(&self, budget: u64) -> Option<WorkerId> {
        let mut all = self.live.iter();
        all.find(|(_, worker)| worker.could_ever_fit(budget) && !self.avoids(worker, budget))
            .map(|(id, _)| *id)
    }

    pub fn start(
        &mut self,
        id: WorkerId,
        attempt: AttemptId,
        budget: u64,
        timeout: Millis,
        now: Millis,
    ) {
        self.update(id, |worker| {
            worker.running.insert(
                attempt,
                Slot {
                    budget,
                    timeout,
                    started: now,
                    activity: Activity::Working,
                    last_advance: Some(now),
                },
            )
        });
    }

    /// Frees the attempt's slot. Returns false if the worker is not known to run it, as when a
    /// report is late or repeated.
    pub fn end(&mut self, id: WorkerId, attempt: AttemptId) -> bool {
        self.update(id, |worker| worker.running.remove(&attempt))
            .flatten()
            .is_some()
    }

    pub fn running(&self, id: WorkerId) -> usize {
        self.live.get(&id).map_or(0, |worker| worker.running.len())
    }

    pub fn runs_anything_of(&self, job: JobId) -> bool {
        self.live
            .values()
            .flat_map(|worker| worker.running.keys())
            .any(|attempt| attempt.task.job == job)
    }

    /// Changes a worker, and keeps `free` in step with it.
    fn update<T>(&mut self, id: WorkerId, change: impl FnOnce(&mut Worker) -> T) -> Option<T> {
        let worker = self.live.get_mut(&id)?;
        self.free.remove(&(worker.running.len(), id));
        let result = change(worker);
        if !worker.draining && worker.running.len() < worker.slots as usize {
            self.free.insert((worker.running.len(), id));
        }
        Some(result)
    }
}
