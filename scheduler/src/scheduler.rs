use std::collections::BTreeMap;

use redeal_common::{AttemptId, Digest, Error, JobId, Result, StageId, WorkerId};

use crate::job::Job;
use crate::workers::Workers;
use crate::{Effect, Event, Limits, Millis, StageProgress, WorkerLoss};

#[derive(Debug, Default)]
pub struct Scheduler {
    limits: Limits,
    workers: Workers,
    jobs: BTreeMap<JobId, Job>,
    last_step: Millis,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Applies one event. Events that are late, repeated or about something unknown change nothing.
    pub fn step(&mut self, now: Millis, event: Event) -> Vec<Effect> {
        // After a pause of the caller's own, the workers' silence says nothing about them.
        if now.saturating_sub(self.last_step) > self.limits.heartbeat_timeout / 2 {
            self.workers.forgive_silence(now);
        }
        self.last_step = now;

        match event {
            Event::WorkerJoined { worker, slots, memory } => self.workers.join(worker, slots, memory, now),
            Event::Heartbeat { worker } => self.workers.heard(worker, now),
            Event::WorkerLost { worker, loss } => self.lose_worker(worker, loss),
            Event::JobSubmitted { job, shape } => {
                self.jobs.entry(job).or_insert_with(|| Job::new(job, shape));
            }
            Event::StageSized { job, stage, tasks } => {
                self.jobs.entry(job).and_modify(|job| job.size_stage(stage, tasks));
            }
            Event::AttemptEnded { attempt, worker, outcome } => self.end_attempt(now, attempt, worker, outcome),
            Event::ResultUnreadable { attempt } => {
                self.change_job(attempt.task.job, |job, limits| job.unreadable(attempt, limits));
            }
            Event::JobClosed { job } => {
                self.jobs.remove(&job);
            }
            Event::Tick => self.evict_silent_workers(now),
        }

        self.jobs.values_mut().for_each(|job| job.advance(now, &mut self.effects));
        self.launch_tasks();
        self.watch_starved_jobs(now);
        std::mem::take(&mut self.effects)
    }

    /// The live outputs of a stage, in task order. When a task is launched, those of its inputs are complete.
    pub fn outputs(&self, job: JobId, stage: StageId) -> Vec<(AttemptId, WorkerId)> {
        self.jobs.get(&job).map(|job| job.outputs(stage)).unwrap_or_default()
    }

    pub fn progress(&self, job: JobId) -> Vec<StageProgress> {
        self.jobs.get(&job).map(Job::progress).unwrap_or_default()
    }

    pub fn running_on(&self, worker: WorkerId) -> usize {
        self.workers.running(worker)
    }

    fn end_attempt(&mut self, now: Millis, attempt: AttemptId, worker: WorkerId, outcome: Result<Digest>) {
        self.workers.heard(worker, now);
        if !self.workers.end(worker, attempt) {
            return;
        }
        let first = self.change_job(attempt.task.job, |job, limits| match outcome {
            Ok(digest) => job.succeeded(attempt.task, digest, limits),
            Err(error) => job.failed(attempt.task, error, now, limits).map(|()| false),
        });
        if first == Some(true) {
            self.effects.push(Effect::Accept { attempt });
        }
    }

    /// The one path for every kind of lost worker.
    fn lose_worker(&mut self, worker: WorkerId, loss: WorkerLoss) {
        let Some(running) = self.workers.remove(worker) else { return };
        for attempt in running {
            self.change_job(attempt.task.job, |job, limits| job.interrupted(attempt.task, loss, limits));
        }
        self.jobs.values_mut().for_each(|job| job.drop_outputs_of(worker));
    }

    fn evict_silent_workers(&mut self, now: Millis) {
        for worker in self.workers.silent_since(now.saturating_sub(self.limits.heartbeat_timeout)) {
            self.effects.push(Effect::Evict { worker });
            self.lose_worker(worker, WorkerLoss::Died);
        }
    }

    /// Applies a change to a job, and fails the job if the change says so.
    fn change_job<T>(&mut self, id: JobId, change: impl FnOnce(&mut Job, &Limits) -> Result<T>) -> Option<T> {
        match change(self.jobs.get_mut(&id)?, &self.limits) {
            Ok(value) => Some(value),
            Err(error) => {
                self.jobs.remove(&id);
                self.effects.push(Effect::JobFailed { job: id, error });
                None
            }
        }
    }

    /// Fills the free slots, each time for the job that runs the fewest tasks.
    fn launch_tasks(&mut self) {
        loop {
            let candidates = self.jobs.values_mut().filter_map(|job| {
                let worker = self.workers.with_room(job.task_memory)?;
                Some((job.next_task()?, worker, job))
            });
            let Some((task, worker, job)) = candidates.min_by_key(|(_, _, job)| job.running()) else { return };
            let attempt = job.launch(task, worker, &mut self.effects);
            self.workers.start(worker, attempt, job.task_memory);
        }
    }

    fn watch_starved_jobs(&mut self, now: Millis) {
        let mut expired = Vec::new();
        for (id, job) in &mut self.jobs {
            if self.workers.could_ever_fit(job.task_memory) || job.next_task().is_none() {
                job.waiting_since = None;
            } else if let Some(since) = job.waiting_since {
                expired.extend((now.saturating_sub(since) >= self.limits.worker_wait).then_some(*id));
            } else {
                job.waiting_since = Some(now);
                self.effects.push(Effect::Waiting { job: *id });
            }
        }
        for id in expired {
            self.change_job::<()>(id, |job, limits| {
                let waited = match limits.worker_wait / 1000 {
                    0 => String::new(),
                    seconds => format!(", after a wait of {seconds} s"),
                };
                Err(Error::transient(format!("no worker has room for a task of {} MB{waited}", job.task_memory >> 20))
                    .with_hint(
                        "tasks get three quarters of a worker's --memory; raise that, or lower redeal.task.memory",
                    ))
            });
        }
    }
}
