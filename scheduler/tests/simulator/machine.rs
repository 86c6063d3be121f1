//! A worker process, which may outlive several links and leaders.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{AttemptId, Digest, Error, Result, TaskId, WorkerId};
use redeal_scheduler::{Event, Millis};

use crate::shuffle::Place;
use crate::world::{BUDGET, Command, Happening, Weather, World, true_digest};

/// A waiting reader looks for its inputs this often.
const POLL: Millis = 300;

pub enum Attempt {
    Running,
    /// With the outputs that it has yet to read.
    Waiting(Vec<TaskId>),
    Stuck,
    Finished(Digest),
}

#[derive(Default)]
pub struct Machine {
    pub slots: u32,
    pub memory: u64,
    pub dead: bool,
    pub frozen_until: Millis,
    pub bad_disk: bool,
    pub slow: bool,
    pub draining: bool,
    pub link: Option<WorkerId>,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    /// The latest word on each output, with the count of the message that brought it.
    pub places: BTreeMap<TaskId, (u64, Option<Place>)>,
    /// Tells a repeated command from a new one.
    started: BTreeSet<AttemptId>,
}

impl World {
    pub fn add_machine(&mut self) {
        let slots = 1 + self.random.below(3) as u32;
        let memory = BUDGET * (2 + self.random.below(3));
        self.machines.push(Machine {
            slots,
            memory,
            ..Machine::default()
        });
        self.reconnect(self.machines.len() - 1);
    }

    pub fn reconnect(&mut self, machine: usize) {
        self.machines[machine].link = None;
        // A new machine could pass for one that a new leader waits for, which costs only work.
        let is_new = self.weather == Weather::Gentle && self.machines[machine].started.is_empty();
        let delay = self.random.below(1000) + if is_new { 1000 } else { 0 };
        self.plan(delay, Happening::Join(machine));
    }

    pub fn join(&mut self, at: usize) {
        let machine = &mut self.machines[at];
        if machine.dead || machine.link.is_some() {
            return;
        }
        if machine.frozen_until > self.now {
            return self.reconnect(at);
        }
        self.last_worker += 1;
        let worker = WorkerId(self.last_worker);
        machine.link = Some(worker);
        machine.started = machine.attempts.keys().copied().collect();
        let finished = |attempt: &Attempt| {
            if let Attempt::Finished(digest) = attempt {
                Some(*digest)
            } else {
                None
            }
        };
        let attempts = machine
            .attempts
            .iter()
            .map(|(id, attempt)| (*id, finished(attempt)))
            .collect();
        let Machine {
            slots,
            memory,
            draining,
            ..
        } = *machine;
        self.admit(
            at,
            Event::WorkerJoined {
                worker,
                slots,
                memory,
                attempts,
                draining,
            },
        );
    }

    pub fn heartbeat(&mut self, at: usize) {
        let machine = &self.machines[at];
        if let Some(worker) = machine.link.filter(|_| machine.frozen_until <= self.now) {
            let running = machine
                .attempts
                .iter()
                .filter(|(_, attempt)| matches!(attempt, Attempt::Running));
            let advanced = running.map(|(id, _)| *id).collect();
            let waiting = machine
                .attempts
                .iter()
                .filter(|(_, attempt)| matches!(attempt, Attempt::Waiting(_)));
            let attempts = waiting.map(|(id, _)| *id).collect();
            self.tell(worker, Event::Heartbeat { worker, advanced });
            self.tell(worker, Event::AttemptsWaiting { worker, attempts });
        }
    }

    pub fn obey(&mut self, at: usize, link: WorkerId, command: Command) {
        let machine = &mut self.machines[at];
        if machine.link != Some(link) {
            return;
        }
        if machine.frozen_until > self.now {
            let delay = machine.frozen_until - self.now;
            return self.plan(delay, Happening::ToWorker(at, link, command));
        }
        match command {
            Command::Run(attempt) | Command::Copy(_, _, attempt)
                if !machine.started.insert(attempt) => {}
            Command::Copy(source, from, copy) => self.copy(at, source, from, copy),
            Command::Locate(count, places) => {
                for (task, place) in places {
                    let known = machine.places.entry(task).or_default();
                    if count >= known.0 {
                        *known = (count, place);
                    }
                }
            }
            Command::Run(attempt) => {
                let slowness = if machine.slow { 10 } else { 1 };
                let sticks = self.is_stormy() && self.random.one_in(40);
                self.machines[at].attempts.insert(
                    attempt,
                    if sticks {
                        Attempt::Stuck
                    } else {
                        Attempt::Running
                    },
                );
                *self.runs.entry(attempt.task).or_default() += 1;
                let time = slowness * (100 + self.random.below(900));
                self.plan(time, Happening::AttemptDue(at, attempt));
            }
            Command::Abort(attempt) => self.cancel(at, attempt),
            Command::Close(job) => {
                let of_job: Vec<_> = machine
                    .attempts
                    .keys()
                    .filter(|id| id.task.job == job)
                    .copied()
                    .collect();
                for attempt in of_job {
                    self.cancel(at, attempt);
                }
            }
            Command::Exit => self.bury(at),
            Command::HangUp => self.reconnect(at),
        }
    }

    pub fn bury(&mut self, at: usize) {
        self.machines[at] = Machine {
            dead: true,
            ..Machine::default()
        };
    }

    fn cancel(&mut self, at: usize, attempt: AttemptId) {
        self.machines[at].attempts.remove(&attempt);
        self.machines[at].started.insert(attempt);
        self.report(at, attempt, Err(Error::cancelled()));
    }

    pub fn end_attempt(&mut self, at: usize, attempt: AttemptId) {
        let machine = &self.machines[at];
        let inputs = match machine.attempts.get(&attempt) {
            Some(Attempt::Running) => self.inputs_of(attempt.task),
            Some(Attempt::Waiting(left)) => left.clone(),
            _ => return,
        };
        if machine.frozen_until > self.now {
            return self.plan(
                machine.frozen_until - self.now,
                Happening::AttemptDue(at, attempt),
            );
        }
        let left = self.read(at, inputs);
        if !left.is_empty() {
            self.have_waited.insert(attempt);
            self.machines[at]
                .attempts
                .insert(attempt, Attempt::Waiting(left));
            return self.plan(POLL, Happening::AttemptDue(at, attempt));
        }
        if self.have_waited.contains(&attempt) {
            self.note("reader resumed");
        }
        let machine = &self.machines[at];
        let job = &self.jobs[&attempt.task.job];
        let stormy = self.is_stormy();
        let outcome = match Some(attempt.task) {
            _ if machine.bad_disk => Err(Error::worker_fault("bad disk")),
            _ if stormy && self.random.one_in(20) => Err(Error::transient("hiccup")),
            task if task == job.poisoned => Err(Error::data("bad data")),
            task if task == job.erratic => Ok(Digest([self.random.below(256) as u8; 32])),
            _ => Ok(true_digest(attempt.task)),
        };
        match outcome {
            Ok(digest) => self.machines[at]
                .attempts
                .insert(attempt, Attempt::Finished(digest)),
            Err(_) => self.machines[at].attempts.remove(&attempt),
        };
        if outcome.is_ok() {
            self.start_upload(at, attempt);
        }
        self.report(at, attempt, outcome);
    }

    fn report(&mut self, at: usize, attempt: AttemptId, outcome: Result<Digest>) {
        if let Some(worker) = self.machines[at].link {
            self.transmit(
                worker,
                Happening::ToLeader(
                    worker,
                    Event::AttemptEnded {
                        attempt,
                        worker,
                        outcome,
                    },
                ),
            );
        }
    }
}
