//! Applies events, and chooses the worker for each task.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{AttemptId, Digest, Error, ErrorKind, JobId, Result, TaskId, WorkerId};

use crate::churn::Suspects;
use crate::job::{Job, Step};
use crate::stage::Placed;
use crate::workers::{AVOIDED, Reader, Workers};
use crate::{Effect, Event, Limits, Millis, Output, StageProgress, WorkerLoss};

/// The state of a cluster's workers and jobs, which changes only in [`Self::step`].
#[derive(Debug, Default)]
pub struct Scheduler {
    limits: Limits,
    workers: Workers,
    jobs: BTreeMap<JobId, Job>,
    suspects: Suspects,
    /// Nothing is launched until this many workers have joined, or the wait for them is over.
    awaited_workers: usize,
    launches: u64,
    now: Millis,
    effects: Vec<Effect>,
}

impl Scheduler {
    /// Creates a scheduler whose time starts at zero. `awaited_workers` is how many workers the
    /// last leader had, if its jobs are to be resumed.
    pub fn new(limits: Limits, awaited_workers: usize) -> Self {
        Self {
            limits,
            awaited_workers,
            ..Self::default()
        }
    }

    /// Applies one event. Events that are late, repeated or about something unknown change nothing.
    pub fn step(&mut self, now: Millis, event: Event) -> Vec<Effect> {
        // After a pause of the caller's own, the workers' silence says nothing about them.
        if now.saturating_sub(self.now) > self.limits.heartbeat_timeout / 2 {
            self.workers.forgive_silence(now);
        }
        self.now = now;
        let is_tick = matches!(event, Event::Tick);
        let draining = self.draining_with_news(&event);
        self.apply(event);

        for job in self.jobs.values_mut() {
            job.advance(now, &mut self.effects);
        }
        if self.workers.count() >= self.awaited_workers || now >= self.limits.rejoin_wait {
            self.awaited_workers = 0;
            self.launch_tasks();
            if is_tick {
                self.make_room_for_lost_inputs();
                self.launch_speculative_attempts();
            }
            self.hand_over(&draining);
            self.watch_starved_jobs();
            self.release_drained_workers();
        }
        for job in self.jobs.values_mut() {
            job.announce_moves(&mut self.effects);
        }
        std::mem::take(&mut self.effects)
    }

    /// Returns the place of a task's output, if that is live. When a task is launched, all outputs
    /// of its inputs are.
    pub fn output(&self, task: TaskId) -> Option<Output> {
        self.jobs.get(&task.job)?.output(task)
    }

    /// Returns the progress of each stage of a job, or nothing for an unknown job.
    pub fn progress(&self, job: JobId) -> Vec<StageProgress> {
        self.jobs.get(&job).map(Job::progress).unwrap_or_default()
    }

    /// Returns how many tasks would start now if there were slots for them.
    pub fn tasks_waiting(&self) -> u32 {
        self.jobs.values().map(Job::tasks_waiting).sum()
    }

    /// Returns how many of a worker's slots are taken.
    pub fn running_on(&self, worker: WorkerId) -> usize {
        self.workers.running(worker)
    }

    /// Returns whether any attempt of the job, open or closed, has yet to end.
    pub fn runs_anything_of(&self, job: JobId) -> bool {
        self.workers.runs_anything_of(job)
    }

    /// Returns whether a worker is to get no more tasks.
    pub fn is_draining(&self, worker: WorkerId) -> bool {
        self.workers.is_draining(worker)
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::WorkerJoined {
                worker,
                slots,
                memory,
                attempts,
                draining,
            } => {
                if self.workers.join(worker, slots, memory, self.now) {
                    for (attempt, finished) in attempts {
                        self.adopt(attempt, worker, finished.is_some());
                        if let Some(digest) = finished {
                            self.end_attempt(attempt, worker, Ok(digest));
                        }
                    }
                }
                if draining {
                    self.workers.drain(worker);
                }
            }
            Event::Heartbeat { worker, advanced } => {
                self.workers.heard(worker, &advanced, self.now)
            }
            Event::AttemptsWaiting { worker, attempts } => {
                self.workers.note_waiting(worker, &attempts)
            }
            Event::InputsUnreadable {
                worker,
                held,
                stored,
                cause,
            } => self.drop_unreadable(worker, held, stored, &cause),
            Event::OutputStored { attempt, worker } => {
                self.change_job(attempt.task.job, |job, step| {
                    job.stored(attempt.task, Placed::of(attempt, worker), step);
                    Ok(())
                });
            }
            Event::CopyEnded {
                copy,
                worker,
                is_whole,
            } if self.workers.is_live(worker) => {
                self.change_job(copy.task.job, |job, step| {
                    job.copy_ended(copy.task, Placed::of(copy, worker), is_whole, step);
                    Ok(())
                });
            }
            Event::CopyEnded { .. } => {}
            Event::WorkerDraining { worker } => self.workers.drain(worker),
            Event::WorkerLost { worker, loss } => self.lose_worker(worker, loss),
            Event::JobSubmitted {
                job,
                shape,
                accepted,
            } => {
                self.jobs
                    .entry(job)
                    .or_insert_with(|| Job::new(job, shape, accepted));
            }
            Event::StageSized { job, stage, tasks } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.size_stage(stage, tasks);
                }
            }
            Event::StageInserted {
                job,
                inputs,
                tasks,
                last_inputs,
            } => {
                if let Some(job) = self.jobs.get_mut(&job) {
                    job.insert_stage(inputs, tasks, last_inputs);
                }
            }
            Event::AttemptEnded {
                attempt,
                worker,
                outcome,
            } => self.end_attempt(attempt, worker, outcome),
            Event::ResultUnreadable { attempt } => {
                let holder =
                    self.change_job(attempt.task.job, |job, step| job.unreadable(attempt, step));
                if let Some(holder) = holder.flatten() {
                    self.workers.blame(holder, 1, self.now);
                }
            }
            Event::JobClosed { job } => {
                self.jobs.remove(&job);
                self.suspects.clear_job(job);
            }
            Event::Tick => {
                self.workers
                    .forget_blame_before(self.now.saturating_sub(self.limits.blame_time));
                self.evict_silent_workers();
                self.abort_stuck_attempts();
            }
        }
    }

    fn adopt(&mut self, attempt: AttemptId, worker: WorkerId, is_finished: bool) {
        let job = self.jobs.get_mut(&attempt.task.job);
        // The attempt of a job that has ended gets as long to stop as a worker gets to answer.
        let unknown = (0, self.limits.heartbeat_timeout);
        let (budget, timeout) = job.as_ref().map_or(unknown, |job| {
            (job.shape.task_memory, job.shape.task_timeout)
        });
        self.workers
            .start(worker, attempt, budget, timeout, self.now);
        let placed = Placed::of(attempt, worker);
        let is_wanted = job.is_some_and(|job| job.adopt(attempt.task, placed, is_finished));
        if !is_wanted {
            self.effects.push(Effect::Abort { attempt, worker });
        }
    }

    fn end_attempt(&mut self, attempt: AttemptId, worker: WorkerId, outcome: Result<Digest>) {
        self.workers.heard(worker, &[], self.now);
        if !self.workers.end(worker, attempt) {
            return;
        }
        let task = attempt.task;
        let placed = Placed::of(attempt, worker);
        match outcome {
            Ok(digest) => {
                self.suspects.clear(task);
                self.change_job(task.job, |job, step| {
                    job.succeeded(task, placed, digest, step)
                });
            }
            Err(error) => self.fail_attempt(task, placed, error),
        }
    }

    fn fail_attempt(&mut self, task: TaskId, attempt: Placed, error: Error) {
        let mut elsewhere = false;
        if error.kind == ErrorKind::WorkerFault {
            self.workers.blame(attempt.worker, AVOIDED, self.now);
            elsewhere = self
                .jobs
                .get(&task.job)
                .is_some_and(|job| self.workers.has_blameless(job.shape.task_memory));
        }
        let holders = self.change_job(task.job, |job, step| {
            job.failed(task, attempt, error, elsewhere, step)
        });
        self.blame_for_fetches(attempt.worker, holders.unwrap_or_default());
    }

    fn blame_for_fetches(&mut self, reader: WorkerId, holders: Vec<WorkerId>) {
        for holder in BTreeSet::from_iter(holders) {
            self.workers.blame_for_fetch(reader, holder, self.now);
        }
    }

    /// Forgets the copies of outputs that a worker could not read.
    fn drop_unreadable(
        &mut self,
        reader: WorkerId,
        held: Vec<AttemptId>,
        stored: Vec<TaskId>,
        cause: &str,
    ) {
        if !self.workers.is_live(reader) {
            return;
        }
        let mut holders = Vec::new();
        for attempt in held {
            let explain = |bound: Error| Error::transient(format!("{bound}: {cause}"));
            let holder = self.change_job(attempt.task.job, |job, step| {
                job.unreadable(attempt, step).map_err(explain)
            });
            holders.extend(holder.flatten());
        }
        self.blame_for_fetches(reader, holders);
        for task in stored {
            if let Some(job) = self.jobs.get_mut(&task.job) {
                job.drop_stored(task);
            }
        }
    }

    /// Stops as many waiting readers as it pays to stop. All free slots have been filled by now.
    fn make_room_for_lost_inputs(&mut self) {
        let mut by_job = BTreeMap::<JobId, Vec<Reader>>::new();
        for reader in self.workers.waiting() {
            let Reader {
                attempt, worker, ..
            } = reader;
            if let Some(job) = self.jobs.get(&attempt.task.job)
                && job.lacks_input_of(attempt.task, Placed::of(attempt, worker))
            {
                self.workers.excuse(reader, self.now);
                by_job.entry(attempt.task.job).or_default().push(reader);
            }
        }
        for (id, mut readers) in by_job {
            readers.sort_by_key(|reader| std::cmp::Reverse(reader.started));
            let yielding = self.workers.yielding().into_iter();
            let freed = yielding.filter(|other| other.attempt.task.job == id);
            let ages = readers.iter().map(|reader| self.now - reader.started);
            let backlog = self.jobs[&id].backlog();
            let count = backlog.readers_to_stop(ages, freed.count() as u32);
            for reader in readers.into_iter().take(count) {
                self.workers.note_yielding(reader);
                let attempt = Placed::of(reader.attempt, reader.worker);
                self.change_job(id, |job, step| {
                    job.yield_slot(reader.attempt.task, attempt, step);
                    Ok(())
                });
            }
        }
    }

    /// Returns the draining workers that may have something new to hand over after this event.
    /// Looking through all their outputs after every event would take too long.
    fn draining_with_news(&self, event: &Event) -> Vec<WorkerId> {
        match event {
            Event::Tick | Event::WorkerJoined { .. } | Event::CopyEnded { .. } => {
                self.workers.draining()
            }
            Event::WorkerDraining { worker } => vec![*worker],
            Event::AttemptEnded { worker, .. } if self.is_draining(*worker) => vec![*worker],
            _ => Vec::new(),
        }
    }

    fn hand_over(&mut self, draining: &[WorkerId]) {
        if draining.is_empty() {
            return;
        }
        let heard_since = self.now.saturating_sub(self.limits.heir_timeout);
        for silent in self.workers.silent_since(heard_since) {
            for job in self.jobs.values_mut() {
                job.forget_copies_to(silent);
            }
        }
        let heirs = self.workers.heirs(heard_since);
        for from in draining {
            for job in self.jobs.values_mut() {
                job.hand_over(*from, &heirs, &mut self.effects);
            }
        }
    }

    /// Forgets a worker with its attempts and its outputs. Every kind of loss takes this path.
    fn lose_worker(&mut self, worker: WorkerId, loss: WorkerLoss) {
        let loss = if self.workers.is_draining(worker) {
            WorkerLoss::Preempted
        } else {
            loss
        };
        let workers = self.workers.count() as u32;
        let Some(running) = self.workers.remove(worker) else {
            return;
        };
        let mut set_back = BTreeSet::new();
        let mut unproven = Vec::new();
        for AttemptId { task, number } in running {
            if let Some(job) = self.jobs.get_mut(&task.job)
                && job.interrupted(task, Placed { number, worker }, loss)
            {
                set_back.insert(task.job);
                if !job.has_finished(task) {
                    unproven.push(task);
                }
            }
        }
        for (id, job) in &mut self.jobs {
            if job.needs_output_on(worker) {
                set_back.insert(*id);
            }
            job.drop_outputs_of(worker);
        }
        if loss == WorkerLoss::Died {
            self.blame_for_death(&unproven);
        }
        for id in set_back {
            self.change_job(id, |job, step| job.set_back(workers, step));
        }
    }

    /// Fails the job of any of a dead worker's tasks that has now seen too many deaths.
    fn blame_for_death(&mut self, tasks: &[TaskId]) {
        let most = self.limits.worker_deaths;
        for task in self.suspects.note_death(tasks, most) {
            let error = Error::transient(format!("{most} workers died while running {task}"))
                .with_hint(
                    "nothing shows that they died of another cause, so the task may exhaust its worker's memory, \
                     or may take longer than the workers last; see the workers' logs",
                );
            self.change_job::<()>(task.job, |_, _| Err(error));
        }
    }

    fn evict_silent_workers(&mut self) {
        for worker in self
            .workers
            .silent_since(self.now.saturating_sub(self.limits.heartbeat_timeout))
        {
            self.effects.push(Effect::Evict { worker });
            self.lose_worker(worker, WorkerLoss::Died);
        }
    }

    fn abort_stuck_attempts(&mut self) {
        for (attempt, worker, timeout) in self.workers.newly_stuck(self.now) {
            self.effects.push(Effect::Abort { attempt, worker });
            self.workers.blame(worker, AVOIDED, self.now);
            let error = Error::transient(format!("it was stuck for {} s", timeout as f64 / 1000.0))
                .with_hint("if the task is only slow, raise redeal.task.timeout");
            self.fail_attempt(attempt.task, Placed::of(attempt, worker), error);
        }
    }

    fn release_drained_workers(&mut self) {
        for worker in self.workers.draining_and_idle() {
            if !self.jobs.values().any(|job| job.needs_output_on(worker)) {
                self.effects.push(Effect::Drained { worker });
                self.lose_worker(worker, WorkerLoss::Preempted);
            }
        }
    }

    /// Applies a change to a job, and fails the job if the change says so.
    fn change_job<T>(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Job, &mut Step) -> Result<T>,
    ) -> Option<T> {
        let mut step = Step {
            now: self.now,
            limits: &self.limits,
            workers: &self.workers,
            effects: &mut self.effects,
        };
        match change(self.jobs.get_mut(&id)?, &mut step) {
            Ok(value) => Some(value),
            Err(error) => {
                self.jobs.remove(&id);
                self.effects.push(Effect::JobFailed { job: id, error });
                None
            }
        }
    }

    /// Fills the free slots, each time for the job that runs the fewest tasks. Equals take turns.
    fn launch_tasks(&mut self) {
        while let Some((task, worker)) = self.next_launch() {
            self.launch(task, worker, None);
        }
    }

    fn next_launch(&self) -> Option<(TaskId, WorkerId)> {
        if !self.workers.any_free() {
            return None;
        }
        let wish = |job: &Job| {
            Some((
                job.running(),
                job.last_launch,
                job.next_task()?,
                job.shape.task_memory,
            ))
        };
        let mut wishes: Vec<_> = self.jobs.values().filter_map(wish).collect();
        wishes.sort_unstable();
        // One worker is left to empty for the first job that finds no room, or smaller tasks could
        // starve it.
        let mut reserved = None;
        for (_, _, task, budget) in wishes {
            match self.workers.with_room(budget, reserved) {
                Some(worker) => return Some((task, worker)),
                None => reserved = reserved.or_else(|| self.workers.suited_to(budget)),
            }
        }
        None
    }

    /// Launches speculative attempts, which get only the slots that no other task wants.
    fn launch_speculative_attempts(&mut self) {
        let slow = self.jobs.values().flat_map(|job| {
            job.stragglers(self.now)
                .into_iter()
                .map(|(task, attempt)| (task, attempt, job.shape.task_memory))
        });
        for (task, attempt, budget) in slow.collect::<Vec<_>>() {
            if let Some(worker) = self.workers.with_room(budget, Some(attempt.worker)) {
                self.launch(task, worker, Some(attempt));
            }
        }
    }

    fn launch(&mut self, task: TaskId, worker: WorkerId, slow: Option<Placed>) {
        let Some(job) = self.jobs.get_mut(&task.job) else {
            return;
        };
        let mut step = Step {
            now: self.now,
            limits: &self.limits,
            workers: &self.workers,
            effects: &mut self.effects,
        };
        let attempt = job.launch(task, worker, slow, &mut step);
        self.launches += 1;
        job.last_launch = self.launches;
        self.workers.start(
            worker,
            attempt,
            job.shape.task_memory,
            job.shape.task_timeout,
            self.now,
        );
    }

    fn watch_starved_jobs(&mut self) {
        let mut expired = Vec::new();
        for (id, job) in &mut self.jobs {
            if self.workers.suited_to(job.shape.task_memory).is_some() || job.next_task().is_none()
            {
                job.waiting_since = None;
            } else if let Some(since) = job.waiting_since {
                if self.now.saturating_sub(since) >= job.shape.worker_wait {
                    expired.push(*id);
                }
            } else {
                job.waiting_since = Some(self.now);
                self.effects.push(Effect::Waiting { job: *id });
            }
        }
        let no_workers = self.workers.count() == 0;
        for id in expired {
            self.change_job::<()>(id, |job, _| {
                let waited = match job.shape.worker_wait {
                    0 => String::new(),
                    wait => format!(", after a wait of {} s", wait as f64 / 1000.0),
                };
                Err(if no_workers {
                    Error::transient(format!("the cluster has no workers{waited}"))
                        .with_hint("start one with `redeal worker`, or raise redeal.job.workerWait")
                } else {
                    let budget = job.shape.task_memory >> 20;
                    let message = format!("no worker has room for a task of {budget} MB{waited}");
                    Error::transient(message).with_hint(
                        "tasks get three quarters of a worker's --memory; \
                         raise that, or lower redeal.task.memory",
                    )
                })
            });
        }
    }
}
