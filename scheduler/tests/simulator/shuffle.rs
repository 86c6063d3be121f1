//! The ways of outputs: how readers find them, and how they get to the store and to other workers.

use redeal_common::{AttemptId, Digest, TaskId};
use redeal_scheduler::Event;

use crate::machine::Attempt;
use crate::world::{Happening, World};

/// Where a worker has been told to read an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Machine(AttemptId, usize),
    Store,
}

impl World {
    pub fn inputs_of(&self, reader: TaskId) -> Vec<TaskId> {
        let stages = &self.jobs[&reader.job].shape.stages[reader.stage as usize].inputs;
        let tasks = |stage: &u32| self.tasks(reader.job, *stage);
        stages.iter().flat_map(tasks).collect()
    }

    fn held_on(&self, at: usize, attempt: AttemptId) -> Option<Digest> {
        match self.machines[at].attempts.get(&attempt) {
            Some(Attempt::Finished(digest)) => Some(*digest),
            _ => None,
        }
    }

    /// Tries to read these outputs, tells the leader of those that fail, and returns all that are
    /// left to read.
    pub fn read(&mut self, at: usize, inputs: Vec<TaskId>) -> Vec<TaskId> {
        let mut left = Vec::new();
        let mut held = Vec::new();
        let mut stored = Vec::new();
        for input in inputs {
            let known = self.machines[at].places.get(&input);
            let Some(place) = known.and_then(|(_, place)| *place) else {
                left.push(input);
                continue;
            };
            let found = match place {
                Place::Machine(attempt, holder) => self.held_on(holder, attempt),
                Place::Store => self.store.as_ref().unwrap().get(&input).copied(),
            };
            let is_spoiled = self.is_stormy() && self.random.one_in(100);
            match (found.filter(|_| !is_spoiled), place) {
                (Some(digest), _) => self.check_read(input, digest, place),
                (None, Place::Machine(attempt, _)) => held.push(attempt),
                (None, Place::Store) => stored.push(input),
            }
        }
        left.extend(held.iter().map(|attempt| attempt.task));
        left.extend(&stored);
        if let Some(worker) = self.machines[at].link
            && held.len() + stored.len() > 0
        {
            let event = Event::InputsUnreadable {
                worker,
                held,
                stored,
                cause: "cannot fetch".into(),
            };
            self.tell(worker, event);
        }
        left
    }

    pub fn start_upload(&mut self, at: usize, attempt: AttemptId) {
        let stages = &self.jobs[&attempt.task.job].shape.stages;
        if self.store.is_some() && attempt.task.stage as usize + 1 < stages.len() {
            let time = self.random.below(1500);
            self.plan(time, Happening::UploadDue(at, attempt));
        }
    }

    pub fn end_upload(&mut self, at: usize, attempt: AttemptId) {
        let Some(digest) = self.held_on(at, attempt) else {
            return self.note("upload cut off");
        };
        // An object's name holds its digest, so one with other bytes is never found.
        let accepted = self.leader.accepted.get(&attempt.task);
        if accepted != Some(&digest) {
            return;
        }
        self.store.as_mut().unwrap().insert(attempt.task, digest);
        if let Some(worker) = self.machines[at].link {
            self.tell(worker, Event::OutputStored { attempt, worker });
        }
    }

    pub fn damage_objects(&mut self) {
        if let Some(store) = self.store.as_mut().filter(|store| !store.is_empty()) {
            store.retain(|_, _| self.random.one_in(2));
            self.note("damaged object");
        }
    }

    pub fn copy(&mut self, at: usize, source: AttemptId, from: usize, copy: AttemptId) {
        let found = self.held_on(from, source);
        let found = found.filter(|_| !self.machines[at].bad_disk);
        if let Some(digest) = found {
            self.machines[at]
                .attempts
                .insert(copy, Attempt::Finished(digest));
            self.start_upload(at, copy);
        }
        self.note(found.map_or("copy failed", |_| "handed over"));
        if let Some(worker) = self.machines[at].link {
            let is_whole = found.is_some();
            let event = Event::CopyEnded {
                copy,
                worker,
                is_whole,
            };
            self.tell(worker, event);
        }
    }
}
