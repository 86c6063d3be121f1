//! Drives the scheduler by hand for a scenario, and records what it asks for.

use std::collections::{BTreeMap, VecDeque};

use redeal_common::{AttemptId, Digest, Error, JobId, TaskId, WorkerId};
use redeal_scheduler::{
    Effect, Event, JobShape, Limits, Output, RetryCause, Scheduler, StageShape, WorkerLoss,
};

pub(crate) const JOB: JobId = JobId(1);
pub(crate) const BUDGET: u64 = 100;

/// Runs one job whose stages form a chain, and whose last stage writes files.
pub(crate) struct Cluster {
    pub scheduler: Scheduler,
    pub now: u64,
    tasks: Vec<u32>,
    pub running: BTreeMap<AttemptId, WorkerId>,
    pub launched: Vec<(u32, u32)>,
    pub accepted: Vec<TaskId>,
    pub causes: Vec<RetryCause>,
    pub copies: Vec<(AttemptId, WorkerId)>,
    pub others: Vec<Effect>,
}

impl Cluster {
    pub fn new(workers: u64, tasks: &[u32]) -> Self {
        let mut cluster = Self {
            scheduler: Scheduler::new(Limits::default(), 0),
            now: 0,
            tasks: tasks.to_vec(),
            running: BTreeMap::new(),
            launched: Vec::new(),
            accepted: Vec::new(),
            causes: Vec::new(),
            copies: Vec::new(),
            others: Vec::new(),
        };
        for worker in 0..workers {
            cluster.join(worker);
        }
        cluster.submit(JOB, None, BUDGET);
        cluster
    }

    pub fn submit(&mut self, job: JobId, max_slots: Option<u32>, task_memory: u64) {
        let count = self.tasks.len() as u32;
        let stage = |id: u32| StageShape {
            inputs: id.checked_sub(1).into_iter().collect(),
            durable: id + 1 == count,
        };
        let shape = JobShape {
            stages: (0..count).map(stage).collect(),
            task_memory,
            max_slots,
            worker_wait: 600_000,
            task_timeout: 100_000,
            speculate_after: Some(30_000),
        };
        self.send(Event::JobSubmitted {
            job,
            shape,
            accepted: Vec::new(),
        });
    }

    pub fn send(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.scheduler.step(self.now, event) {
                match effect {
                    Effect::SizeStage { job, stage } => {
                        events.push_back(Event::StageSized {
                            job,
                            stage,
                            tasks: self.tasks[stage as usize],
                        });
                    }
                    Effect::Launch { attempt, worker } => {
                        let task = attempt.task;
                        if let Some(input) = task.stage.checked_sub(1) {
                            let live = self.outputs(task.job, input).len();
                            assert_eq!(
                                live as u32, self.tasks[input as usize],
                                "launched without its inputs"
                            );
                        }
                        self.launched.push((task.stage, task.index));
                        self.running.insert(attempt, worker);
                    }
                    Effect::Accept { attempt } => self.accepted.push(attempt.task),
                    Effect::Retry { cause, .. } => self.causes.push(cause),
                    Effect::Relocated { .. } | Effect::Stored { .. } => {}
                    Effect::HandOver { copy, to, .. } => self.copies.push((copy, to)),
                    other => self.others.push(other),
                }
            }
        }
    }

    /// Returns the live outputs of a stage.
    fn outputs(&self, job: JobId, stage: u32) -> Vec<Output> {
        let output = |index| self.scheduler.output(TaskId { job, stage, index });
        (0..self.tasks[stage as usize]).filter_map(output).collect()
    }

    /// Returns the outputs of the first stage that workers hold.
    pub fn held(&self) -> Vec<(AttemptId, WorkerId)> {
        let held = |output| match output {
            Output::Held(attempt, worker) => Some((attempt, worker)),
            Output::Stored => None,
        };
        self.outputs(JOB, 0).into_iter().filter_map(held).collect()
    }

    /// Has every running attempt of the second stage say that it waits for a lost input.
    pub fn block_readers(&mut self) {
        for (attempt, worker) in self.running.clone() {
            if attempt.task.stage == 1 {
                let attempts = vec![attempt];
                self.send(Event::AttemptsWaiting { worker, attempts });
            }
        }
    }

    pub fn upload_all(&mut self) {
        for (attempt, worker) in self.held() {
            self.send(Event::OutputStored { attempt, worker });
        }
    }

    pub fn join(&mut self, worker: u64) {
        self.join_with(worker, 1, BUDGET);
    }

    pub fn join_with(&mut self, worker: u64, slots: u32, memory: u64) {
        let worker = WorkerId(worker);
        let attempts = BTreeMap::new();
        self.send(Event::WorkerJoined {
            worker,
            slots,
            memory,
            attempts,
            draining: false,
        });
    }

    pub fn lose(&mut self, worker: u64, loss: WorkerLoss) {
        self.running.retain(|_, on| on.0 != worker);
        self.send(Event::WorkerLost {
            worker: WorkerId(worker),
            loss,
        });
    }

    pub fn end_first(&mut self, outcome: Result<Digest, Error>) {
        let (attempt, worker) = self.running.pop_first().unwrap();
        self.send(Event::AttemptEnded {
            attempt,
            worker,
            outcome,
        });
    }

    pub fn finish(&mut self, attempts: usize) {
        for _ in 0..attempts {
            self.end_first(Ok(Digest([0; 32])));
        }
    }

    pub fn finish_all(&mut self) {
        while !self.running.is_empty() {
            self.finish(1);
        }
    }

    /// Lets time pass while these workers send heartbeats.
    pub fn wait(&mut self, seconds: u64, heard: &[u64]) {
        for _ in 0..seconds {
            self.now += 1000;
            for worker in heard {
                self.send(Event::Heartbeat {
                    worker: WorkerId(*worker),
                    advanced: Vec::new(),
                });
            }
            self.send(Event::Tick);
        }
    }

    pub fn runs_of(&self, stage: u32) -> Vec<usize> {
        let runs = |index| {
            self.launched
                .iter()
                .filter(|task| **task == (stage, index))
                .count()
        };
        (0..self.tasks[stage as usize]).map(runs).collect()
    }

    pub fn done(&self) -> bool {
        self.others.contains(&Effect::JobDone { job: JOB })
    }

    pub fn failure(&self) -> Option<&str> {
        self.others.iter().find_map(|effect| match effect {
            Effect::JobFailed { error, .. } => Some(error.message.as_str()),
            _ => None,
        })
    }
}
