//! The coordinator's part: it feeds the scheduler, stores what is accepted, and only then acts on
//! it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use redeal_common::{AttemptId, Digest, JobId, StageId, TaskId, WorkerId};
use redeal_scheduler::{Accepted, Effect, Event, Limits, Millis, Output, RetryCause, Scheduler};

use crate::shuffle::Place;
use crate::world::{Command, Happening, World};

/// What the leader has been told about a worker, kept apart from the scheduler's own books.
#[derive(Default)]
pub struct Link {
    pub machine: usize,
    pub slots: u32,
    pub memory: u64,
    pub draining: bool,
    /// A lost message can hold a slot for good. Real links break instead.
    pub lossy: bool,
    pub running: BTreeSet<AttemptId>,
    pub aborted: BTreeSet<AttemptId>,
    pub finished: BTreeMap<AttemptId, Digest>,
    /// The copies that the worker has been told to make.
    pub copies: BTreeSet<AttemptId>,
}

/// Waits for the store. It is lost with its leader.
enum Pending {
    Accept(Accepted),
    Stored(TaskId),
    Send(usize, WorkerId, Command),
    End(JobId),
}

pub struct Leader {
    term: u32,
    since: Millis,
    pub scheduler: Scheduler,
    pub links: BTreeMap<WorkerId, Link>,
    pub accepted: BTreeMap<TaskId, Digest>,
    pub open_jobs: BTreeSet<JobId>,
    /// The jobs whose second pass the scheduler has yet to hear of.
    pub unrefined: BTreeSet<JobId>,
    /// The outputs that workers have said they uploaded.
    pub uploaded: BTreeSet<TaskId>,
    pending: Vec<Pending>,
}

impl Leader {
    pub fn new(term: u32, since: Millis, limits: Limits, awaited: usize) -> Self {
        Self {
            term,
            since,
            scheduler: Scheduler::new(limits, awaited),
            links: BTreeMap::new(),
            accepted: BTreeMap::new(),
            open_jobs: BTreeSet::new(),
            unrefined: BTreeSet::new(),
            uploaded: BTreeSet::new(),
            pending: Vec::new(),
        }
    }
}

impl World {
    pub fn change_leader(&mut self) {
        self.note("leader change");
        let alive: Vec<_> = (0..self.machines.len())
            .filter(|at| !self.machines[*at].dead)
            .collect();
        self.leader = Leader::new(self.leader.term + 1, self.now, self.limits, alive.len());
        let open: Vec<_> = self
            .jobs
            .iter()
            .filter(|(_, job)| job.submitted && !job.ended)
            .map(|(id, _)| *id)
            .collect();
        for job in open {
            self.submit(job);
        }
        for machine in alive {
            self.reconnect(machine);
        }
    }

    pub fn submit(&mut self, id: JobId) {
        let job = self.jobs.get_mut(&id).unwrap();
        job.submitted = true;
        self.leader.open_jobs.insert(id);
        self.leader.accepted.extend(
            job.stored
                .iter()
                .map(|(task, accepted)| (*task, accepted.digest)),
        );
        let stored = job.stored.iter().filter(|(_, accepted)| accepted.is_stored);
        self.leader.uploaded.extend(stored.map(|(task, _)| *task));
        let mut shape = job.shape.clone();
        let is_late = |task: &TaskId| task.stage as usize + 2 >= shape.stages.len();
        if job.has_second_pass && !job.stored.keys().any(is_late) {
            let last = shape.stages.pop().unwrap();
            shape.stages.last_mut().unwrap().durable = last.durable;
            self.leader.unrefined.insert(id);
        }
        let accepted = job.stored.values().copied().collect();
        self.step(Event::JobSubmitted {
            job: id,
            shape,
            accepted,
        });
    }

    pub fn admit(&mut self, machine: usize, event: Event) {
        let Event::WorkerJoined {
            worker,
            slots,
            memory,
            ref attempts,
            draining,
        } = event
        else {
            return;
        };
        let mut link = Link {
            machine,
            slots,
            memory,
            draining,
            ..Link::default()
        };
        for (attempt, finished) in attempts {
            self.note("adopted");
            match finished {
                Some(digest) => _ = link.finished.insert(*attempt, *digest),
                None => _ = link.running.insert(*attempt),
            }
        }
        let running = link.running.clone();
        self.leader.links.insert(worker, link);
        self.step(event);
        for attempt in running {
            self.locate(worker, self.inputs_of(attempt.task));
        }
    }

    pub fn receive(&mut self, from: WorkerId, event: Event) {
        match (self.leader.links.get_mut(&from), &event) {
            (
                Some(link),
                Event::AttemptEnded {
                    attempt, outcome, ..
                },
            ) if link.running.contains(attempt) => {
                link.running.remove(attempt);
                link.finished
                    .extend(outcome.as_ref().ok().map(|digest| (*attempt, *digest)));
            }
            (Some(link), Event::CopyEnded { copy, is_whole, .. })
                if *is_whole && link.copies.contains(copy) =>
            {
                link.finished
                    .insert(*copy, self.leader.accepted[&copy.task]);
            }
            (Some(_), Event::OutputStored { attempt, .. }) => {
                self.leader.uploaded.insert(attempt.task);
            }
            (Some(link), Event::WorkerDraining { .. }) => link.draining = true,
            (Some(_), Event::WorkerLost { .. }) => self.hang_up(from, Command::HangUp),
            // What comes from a link that is gone, or from an earlier leader's, must change
            // nothing.
            _ => {}
        }
        self.step(event);
    }

    pub fn step(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let reporter = match event {
                Event::AttemptEnded { worker, .. } | Event::WorkerJoined { worker, .. } => {
                    Some(worker)
                }
                _ => None,
            };
            for effect in self
                .leader
                .scheduler
                .step(self.now - self.leader.since, event)
            {
                self.log(format_args!("    {effect:?}"));
                self.check(&effect);
                events.extend(self.carry_out(effect, reporter));
            }
            self.check_books();
        }
    }

    fn carry_out(&mut self, effect: Effect, reporter: Option<WorkerId>) -> Option<Event> {
        match effect {
            Effect::SizeStage { job, stage } => {
                let stages = &self.jobs[&job].shape.stages;
                if stage as usize + 2 == stages.len() && self.leader.unrefined.remove(&job) {
                    let inserted = Event::StageInserted {
                        job,
                        inputs: stages[stage as usize].inputs.clone(),
                        tasks: self.jobs[&job].tasks[stage as usize],
                        last_inputs: stages[stage as usize + 1].inputs.clone(),
                    };
                    self.note("stage inserted");
                    return Some(inserted);
                }
                return Some(Event::StageSized {
                    job,
                    stage,
                    tasks: self.jobs[&job].tasks[stage as usize],
                });
            }
            Effect::Launch { attempt, worker } => {
                self.locate(worker, self.inputs_of(attempt.task));
                self.leader
                    .links
                    .get_mut(&worker)
                    .unwrap()
                    .running
                    .insert(attempt);
                self.command(worker, Command::Run(attempt));
            }
            Effect::Relocated { job, stage, tasks } => self.announce(job, stage, &tasks),
            Effect::Stored { task } => self.enqueue(Pending::Stored(task)),
            Effect::HandOver {
                source,
                from,
                copy,
                to,
            } => {
                let from = self.leader.links[&from].machine;
                self.leader.links.get_mut(&to).unwrap().copies.insert(copy);
                self.command(to, Command::Copy(source, from, copy));
            }
            Effect::Abort { attempt, worker } => {
                self.leader
                    .links
                    .get_mut(&worker)
                    .unwrap()
                    .aborted
                    .insert(attempt);
                self.command(worker, Command::Abort(attempt));
            }
            Effect::Accept { attempt } => {
                let worker = reporter.expect("nothing was reported");
                let digest = self.leader.links[&worker].finished[&attempt];
                self.leader.accepted.insert(attempt.task, digest);
                self.enqueue(Pending::Accept(Accepted {
                    attempt,
                    worker,
                    digest,
                    is_stored: false,
                }));
            }
            Effect::Retry { cause, .. } => self.note(match cause {
                RetryCause::WorkerLost => "WorkerLost",
                RetryCause::Preempted => "Preempted",
                RetryCause::OutputLost => "OutputLost",
                RetryCause::InputLost => "reader yielded",
                RetryCause::Slow => "Slow",
                RetryCause::Failed(cause) => ["stuck", "bad disk"]
                    .into_iter()
                    .find(|kind| cause.contains(kind))?,
            }),
            Effect::Evict { worker } => {
                self.note("Evict");
                self.hang_up(worker, Command::HangUp);
            }
            Effect::Drained { worker } => {
                self.note("Drained");
                self.hang_up(worker, Command::Exit);
            }
            Effect::Waiting { .. } => self.note("Waiting"),
            Effect::Stalled { .. } => self.note("Stalled"),
            Effect::JobDone { job } | Effect::JobFailed { job, .. } => {
                self.leader.open_jobs.remove(&job);
                self.enqueue(Pending::End(job));
                let workers: Vec<_> = self.leader.links.keys().copied().collect();
                for worker in workers {
                    self.command(worker, Command::Close(job));
                }
                return Some(Event::JobClosed { job });
            }
        }
        None
    }

    fn announce(&mut self, job: JobId, stage: StageId, tasks: &[u32]) {
        let task = |index: &u32| TaskId {
            job,
            stage,
            index: *index,
        };
        let workers: Vec<_> = self.leader.links.keys().copied().collect();
        for worker in workers {
            self.locate(worker, tasks.iter().map(task).collect());
        }
    }

    /// Tells a worker where the scheduler has these outputs.
    fn locate(&mut self, worker: WorkerId, tasks: Vec<TaskId>) {
        let place = |task| match self.leader.scheduler.output(task)? {
            Output::Held(attempt, holder) => {
                Some(Place::Machine(attempt, self.leader.links[&holder].machine))
            }
            Output::Stored => Some(Place::Store),
        };
        let places = tasks.into_iter().map(|task| (task, place(task))).collect();
        if self.leader.links.contains_key(&worker) {
            self.planned += 1;
            self.command(worker, Command::Locate(self.planned, places));
        }
    }

    fn command(&mut self, worker: WorkerId, command: Command) {
        self.enqueue(Pending::Send(
            self.leader.links[&worker].machine,
            worker,
            command,
        ));
    }

    fn hang_up(&mut self, worker: WorkerId, how: Command) {
        self.command(worker, how);
        self.leader.links.remove(&worker);
    }

    fn enqueue(&mut self, pending: Pending) {
        if self.leader.pending.is_empty() {
            let longest = if self.is_stormy() && self.random.one_in(30) {
                2000
            } else {
                50
            };
            let delay = self.random.below(longest);
            self.plan(delay, Happening::Stored(self.leader.term));
        }
        self.leader.pending.push(pending);
    }

    pub fn stored(&mut self, term: u32) {
        if term != self.leader.term {
            return;
        }
        for pending in std::mem::take(&mut self.leader.pending) {
            match pending {
                Pending::Accept(accepted) => {
                    let task = accepted.attempt.task;
                    let earlier = self
                        .jobs
                        .get_mut(&task.job)
                        .unwrap()
                        .stored
                        .insert(task, accepted);
                    assert!(earlier.is_none(), "{task} was stored twice");
                }
                Pending::Stored(task) => {
                    let stored = &mut self.jobs.get_mut(&task.job).unwrap().stored;
                    stored.get_mut(&task).unwrap().is_stored = true;
                }
                // The end of a link is no message, and is never lost.
                Pending::Send(at, link, end @ (Command::HangUp | Command::Exit)) => {
                    self.plan(5, Happening::ToWorker(at, link, end));
                }
                Pending::Send(at, link, command) => {
                    self.transmit(link, Happening::ToWorker(at, link, command))
                }
                Pending::End(job) => self.jobs.get_mut(&job).unwrap().ended = true,
            }
        }
    }
}
