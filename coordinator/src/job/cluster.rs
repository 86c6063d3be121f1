//! The scheduler with what it leaves to its caller: links to workers, and the contents of jobs.
//! Nothing here waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redeal_common::{
    AttemptId, Digest, Error, ErrorKind, Fault, JobId, Result, StageId, TaskId, WorkerId,
};
use redeal_proto::record::Kind as Record;
use redeal_proto::worker_command::Kind as Command;
use redeal_proto::{
    CopyOrder, Empty, Hello, JobRef, Peers, Progress, Saved, StageProgress, StoredRetry,
    TaskOutput, TaskReport, Unreadable, Welcome, WorkerCommand, WorkerState, digest_from, required,
    task_report,
};
use redeal_scheduler::{Accepted, Effect, Event, Output, Scheduler, WorkerLoss};
use redeal_storage::ShuffleStore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::execution::{Execution, Sizing};
use super::journal::Journal;
use super::locations::{LocationTable, Locator};
use crate::observe::Metrics;

/// A signal tells a job's driver what the scheduler has done with the job.
pub(crate) enum Signal {
    Progressed,
    Waiting,
    /// A task or the scheduler has a notice for the user.
    Noticed(String),
    Done,
    Failed(Error),
}

pub(crate) type Signals = UnboundedReceiver<Signal>;

struct WorkerLink {
    hello: Hello,
    commands: UnboundedSender<WorkerCommand>,
    tasks_done: u64,
}

/// The outputs that an event reports, with their worker.
type ReportedOutputs = BTreeMap<AttemptId, (WorkerId, TaskOutput)>;

/// A job that the scheduler has.
struct ScheduledJob {
    execution: Execution,
    signals: UnboundedSender<Signal>,
    /// The journal that gets the job's records. That of a key query stores nothing.
    journal: Journal,
    /// Whether a task's notice has been passed on. Those of later tasks would only repeat it.
    has_noticed: bool,
    /// The stages whose locations some worker has been told.
    locations: BTreeMap<StageId, LocationTable>,
}

/// The cluster feeds events to the scheduler, and carries out its effects.
pub(crate) struct Cluster {
    scheduler: Scheduler,
    journal: Journal,
    peers: Arc<Peers>,
    metrics: Metrics,
    /// The shuffle store as workers are told it, or the empty text.
    shuffle_store: String,
    /// The scheduler's clock. It stands still while the journal is stalled, since a task whose
    /// launch is held up is neither slow nor stuck.
    clock: Duration,
    clock_read: Instant,
    last_worker: u64,
    workers: BTreeMap<WorkerId, WorkerLink>,
    jobs: BTreeMap<JobId, ScheduledJob>,
}

impl Cluster {
    pub fn new(
        scheduler: Scheduler,
        journal: Journal,
        peers: Arc<Peers>,
        metrics: Metrics,
        shuffle_store: Option<&ShuffleStore>,
        last_worker: u64,
    ) -> Self {
        Self {
            scheduler,
            journal,
            peers,
            metrics,
            shuffle_store: shuffle_store.map(ShuffleStore::text).unwrap_or_default(),
            clock: Duration::ZERO,
            clock_read: Instant::now(),
            last_worker,
            workers: BTreeMap::new(),
            jobs: BTreeMap::new(),
        }
    }

    /// Queues a command behind the journal, so that it does not leave before what led to it is
    /// stored. If the worker is gone, its messages end too, and that is where the loss is handled.
    fn send(&self, worker: WorkerId, command: Command) {
        if let Some(commands) = self.workers.get(&worker).map(|link| link.commands.clone()) {
            self.journal.then(move || {
                let _ = commands.send(WorkerCommand {
                    kind: Some(command),
                });
            });
        }
    }

    pub fn join(
        &mut self,
        mut hello: Hello,
        commands: UnboundedSender<WorkerCommand>,
    ) -> Result<WorkerId> {
        let worker = WorkerId(self.last_worker + 1);
        let mut reported = ReportedOutputs::new();
        let mut attempts: BTreeMap<_, _> = hello
            .running
            .drain(..)
            .map(|attempt| (attempt.into(), None))
            .collect();
        let running: Vec<AttemptId> = attempts.keys().copied().collect();
        for report in std::mem::take(&mut hello.finished) {
            let EndedAttempt { attempt, outcome } = unpack(report, worker, &mut reported)?;
            if let Ok(digest) = outcome {
                attempts.insert(attempt, Some(digest));
            }
        }
        // The worker has given up its last link, though that may not show here yet.
        let is_same =
            |link: &WorkerLink| link.hello.address == hello.address && link.hello.pid == hello.pid;
        let earlier = self
            .workers
            .iter()
            .find_map(|(id, link)| is_same(link).then_some(*id));
        if let Some(earlier) = earlier {
            self.lose(earlier, WorkerLoss::Preempted);
        }

        let slots = hello.slots;
        let memory = hello.task_memory;
        let draining = hello.draining;
        tracing::info!(
            "worker {worker} joined from {} with {slots} slots",
            hello.address
        );
        self.last_worker = worker.0;
        self.workers.insert(
            worker,
            WorkerLink {
                hello,
                commands,
                tasks_done: 0,
            },
        );
        self.journal.roster(self.workers.len(), self.last_worker);
        self.send(
            worker,
            Command::Welcome(Welcome {
                worker: worker.0,
                durable: self.journal.is_durable(),
            }),
        );
        self.step_with(
            Event::WorkerJoined {
                worker,
                slots,
                memory,
                attempts,
                draining,
            },
            reported,
        );
        for attempt in running {
            self.locate_inputs(attempt.task, worker);
        }
        for job in self.jobs.keys() {
            self.signal(*job, Signal::Progressed);
        }
        Ok(worker)
    }

    fn hang_up(&mut self, worker: WorkerId) -> Option<WorkerLink> {
        let link = self.workers.remove(&worker)?;
        // The worker will not be there to offer its attempts to a later leader.
        self.save_all();
        for job in self.jobs.values_mut() {
            for table in job.locations.values_mut() {
                table.unsubscribe(worker);
            }
        }
        self.journal.roster(self.workers.len(), self.last_worker);
        Some(link)
    }

    pub fn lose(&mut self, worker: WorkerId, loss: WorkerLoss) {
        if self.hang_up(worker).is_some() {
            let how = if loss == WorkerLoss::Died {
                "was lost"
            } else {
                "left"
            };
            self.note_loss(worker, how);
            self.step(Event::WorkerLost { worker, loss });
        }
    }

    fn note_loss(&mut self, worker: WorkerId, how: &'static str) {
        tracing::info!(%worker, "worker {worker} {how}");
        self.metrics.workers_lost.inc();
        for job in self.jobs.values_mut() {
            job.execution.timeline.lose(worker, how);
        }
    }

    pub fn drain(&mut self, worker: WorkerId) -> Result<()> {
        if !self.workers.contains_key(&worker) {
            return Err(Error::invalid(format!("there is no worker {worker}")));
        }
        tracing::info!("worker {worker} is draining");
        self.send(worker, Command::Drain(Empty {}));
        self.step(Event::WorkerDraining { worker });
        Ok(())
    }

    pub fn report(&mut self, worker: WorkerId, report: TaskReport) -> Result<()> {
        let mut reported = ReportedOutputs::new();
        let EndedAttempt { attempt, outcome } = unpack(report, worker, &mut reported)?;
        if outcome.is_ok()
            && let Some(link) = self.workers.get_mut(&worker)
        {
            link.tasks_done += 1;
        }
        if let Some(execution) = self.execution_mut(attempt.task.job) {
            match &outcome {
                Ok(_) => execution.timeline.end(attempt, "done"),
                Err(error) if error.kind == ErrorKind::Cancelled => {
                    execution.timeline.end(attempt, "stopped")
                }
                Err(error) => execution.timeline.end(attempt, &format!("failed: {error}")),
            }
        }
        assert!(Fault::SchedulerPanic.planted().is_none(), "a planted fault");
        self.step_with(
            Event::AttemptEnded {
                attempt,
                worker,
                outcome,
            },
            reported,
        );
        self.signal(attempt.task.job, Signal::Progressed);
        Ok(())
    }

    /// Passes on that a worker could not read some outputs, and tells it at once of any other copy.
    pub fn note_unreadable(&mut self, worker: WorkerId, unreadable: Unreadable) {
        let task_of = |attempt| AttemptId::from(attempt).task;
        let mut stored: Vec<_> = unreadable.stored.into_iter().map(task_of).collect();
        if unreadable.is_store_away {
            let jobs = BTreeSet::from_iter(stored.iter().map(|task| task.job));
            for job in jobs {
                let notice = "warning: the shuffle store is away, so lost output is made again";
                self.signal(job, Signal::Noticed(notice.into()));
                stored.extend(self.only_in_store(job));
            }
        }
        self.step(Event::InputsUnreadable {
            worker,
            held: unreadable.held.into_iter().map(Into::into).collect(),
            stored,
            cause: unreadable.cause,
        });
        self.send_all_locations();
    }

    /// Returns the tasks of a job whose blocks only the shuffle store has.
    fn only_in_store(&self, job: JobId) -> Vec<TaskId> {
        let Some(execution) = self.execution(job) else {
            return Vec::new();
        };
        let tasks_of =
            |stage| (0..execution.task_count(stage)).map(move |index| TaskId { job, stage, index });
        let tasks = (0..execution.last_stage().unwrap_or(0)).flat_map(tasks_of);
        tasks
            .filter(|task| self.scheduler.output(*task) == Some(Output::Stored))
            .collect()
    }

    /// Lets time pass, and tells workers of the outputs that have moved.
    pub fn tick(&mut self) {
        self.step(Event::Tick);
        self.send_all_locations();
    }

    pub fn submit(&mut self, job: JobId, execution: Execution, accepted: Vec<Accepted>) -> Signals {
        self.schedule(job, execution, accepted, self.journal.clone())
    }

    /// Submits a key query. No later leader learns of it, since that one plans its job again.
    pub fn submit_key_query(&mut self, id: JobId, execution: Execution) -> Signals {
        self.schedule(id, execution, Vec::new(), Journal::default())
    }

    fn schedule(
        &mut self,
        job: JobId,
        execution: Execution,
        accepted: Vec<Accepted>,
        journal: Journal,
    ) -> Signals {
        let shape = execution.shape();
        let (sender, signals) = unbounded_channel();
        self.jobs.insert(
            job,
            ScheduledJob {
                execution,
                signals: sender,
                journal,
                has_noticed: false,
                locations: BTreeMap::new(),
            },
        );
        self.step(Event::JobSubmitted {
            job,
            shape,
            accepted,
        });
        signals
    }

    /// Stops what is left of the job, and frees its shuffle output.
    pub fn close(&mut self, job: JobId) -> Option<Execution> {
        let ScheduledJob {
            mut execution,
            journal,
            ..
        } = self.jobs.remove(&job)?;
        journal.record_together(job, execution.take_batch());
        execution.timeline.close();
        for worker in self.workers.keys() {
            self.send(*worker, Command::Close(JobRef { job: job.0 }));
        }
        self.step(Event::JobClosed { job });
        Some(execution)
    }

    pub fn step(&mut self, event: Event) {
        self.step_with(event, ReportedOutputs::new());
    }

    fn step_with(&mut self, event: Event, mut reported: ReportedOutputs) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let now = self.now_ms();
            for effect in self.scheduler.step(now, event) {
                events.extend(self.carry_out(effect, &mut reported));
            }
        }
    }

    fn now_ms(&mut self) -> u64 {
        let before = std::mem::replace(&mut self.clock_read, Instant::now());
        if self.journal.stall().is_none() {
            self.clock += self.clock_read - before;
        }
        self.clock.as_millis() as u64
    }

    /// Returns the scheduler's answer, for an effect that asks for one.
    fn carry_out(&mut self, effect: Effect, reported: &mut ReportedOutputs) -> Option<Event> {
        match effect {
            Effect::SizeStage { job, stage } => {
                return Some(match self.execution_mut(job)?.size_stage(stage) {
                    Sizing::Tasks(tasks) => Event::StageSized { job, stage, tasks },
                    Sizing::Inserted {
                        inputs,
                        tasks,
                        writer_inputs,
                    } => Event::StageInserted {
                        job,
                        inputs,
                        tasks,
                        last_inputs: writer_inputs,
                    },
                });
            }
            Effect::Launch { attempt, worker } => {
                let job = attempt.task.job;
                let mut spec = self.execution_mut(job)?.launch(attempt, worker);
                spec.shuffle_store = self.store_for(attempt.task);
                self.locate_inputs(attempt.task, worker);
                self.send(worker, Command::Run(spec));
                self.signal(job, Signal::Progressed);
            }
            Effect::Stored { task } => {
                tracing::debug!(job = %task.job, "the shuffle store has the output of {task}");
                self.execution_mut(task.job)?.note_stored(task);
                self.save_if_due(task.job);
            }
            Effect::Relocated { job, stage, tasks } => {
                let table = self.jobs.get_mut(&job)?.locations.get_mut(&stage)?;
                table.note_moves(tasks);
            }
            Effect::HandOver {
                source,
                from,
                copy,
                to,
            } => {
                let execution = self.execution(copy.task.job)?;
                let outcome = execution.outcome(copy.task)?;
                let order = CopyOrder {
                    source: Some(source.into()),
                    address: self.workers.get(&from)?.hello.address.clone(),
                    copy: Some(copy.into()),
                    digest: outcome.digest.0.to_vec().into(),
                    blocks_digest: outcome.blocks_digest,
                    shuffle_store: self.store_for(copy.task),
                    spent_buckets: execution.spent_buckets(copy.task.stage),
                };
                // A copy comes without a report, so a later leader must know the task already.
                self.save_all();
                self.send(to, Command::Copy(order));
            }
            Effect::Abort { attempt, worker } => self.send(worker, Command::Abort(attempt.into())),
            Effect::Accept { attempt } => {
                let job = attempt.task.job;
                let Some((worker, output)) = reported.remove(&attempt) else {
                    let lost = format!("{} was accepted without its output", attempt.task);
                    self.signal(job, Signal::Failed(Error::internal(lost)));
                    return None;
                };
                if let Some(notice) = &output.notice
                    && !std::mem::replace(&mut self.jobs.get_mut(&job)?.has_noticed, true)
                {
                    self.signal(job, Signal::Noticed(notice.clone()));
                }
                if let Err(error) = self.execution_mut(job)?.accept(attempt, worker, output) {
                    self.signal(job, Signal::Failed(error));
                }
                self.save_if_due(job);
            }
            Effect::Retry {
                attempt,
                worker,
                cause,
            } => {
                let job = attempt.task.job;
                let cause = cause.to_string();
                tracing::info!(
                    %job,
                    stage = attempt.task.stage,
                    task = attempt.task.index,
                    attempt = attempt.number,
                    %worker,
                    "running a task again: {cause}"
                );
                self.metrics.count_retry(&cause);
                let execution = self.execution_mut(job)?;
                execution.timeline.retry(attempt, &cause);
                let retry = StoredRetry {
                    attempt: Some(attempt.into()),
                    worker: worker.0,
                    cause,
                };
                execution.note_retry(retry);
                self.save_if_due(job);
            }
            Effect::Evict { worker } => {
                self.note_loss(worker, "stopped sending heartbeats");
                let address = self.hang_up(worker)?.hello.address;
                self.peers.give_up_on(&address);
                for other in self.workers.keys() {
                    self.send(*other, Command::PeerLost(address.clone()));
                }
            }
            Effect::Drained { worker } => {
                tracing::info!("worker {worker} is drained");
                self.save_all();
                self.send(worker, Command::Dismiss(Empty {}));
                self.hang_up(worker);
            }
            Effect::Waiting { job } => self.signal(job, Signal::Waiting),
            Effect::Stalled { job } => {
                let notice = "warning: the job makes no progress, since lost workers keep undoing \
                              its work; it fails if that goes on";
                self.signal(job, Signal::Noticed(notice.into()));
            }
            Effect::JobDone { job } => self.signal(job, Signal::Done),
            Effect::JobFailed { job, error } => self.signal(job, Signal::Failed(error)),
        }
        None
    }

    fn signal(&self, job: JobId, signal: Signal) {
        if let Some(job) = self.jobs.get(&job) {
            let _ = job.signals.send(signal);
        }
    }

    fn save_if_due(&mut self, job: JobId) {
        if self.execution(job).is_some_and(Execution::has_batch_due) {
            self.save(job);
        }
    }

    fn save_all(&mut self) {
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            self.save(job);
        }
    }

    /// Gives the journal a job's unsaved records, and then lets workers drop their own copies.
    fn save(&mut self, job: JobId) {
        let Some(scheduled) = self.jobs.get_mut(&job) else {
            return;
        };
        let batch = scheduled.execution.take_batch();
        let mut saved = BTreeMap::<WorkerId, Saved>::new();
        for record in &batch {
            if let Record::Accepted(acceptance) = record {
                let own = saved.entry(WorkerId(acceptance.worker)).or_default();
                own.attempts.extend(acceptance.attempt);
            }
        }
        scheduled.journal.record_together(job, batch);
        for (worker, saved) in saved {
            self.send(worker, Command::Saved(saved));
        }
    }

    /// Returns the store that is to get a task's output. A job's result is read from its workers.
    fn store_for(&self, task: TaskId) -> String {
        if self.execution(task.job).and_then(Execution::last_stage) == Some(task.stage) {
            return String::new();
        }
        self.shuffle_store.clone()
    }

    /// Makes sure that a worker knows where a task's inputs are, now and from now on.
    fn locate_inputs(&mut self, task: TaskId, worker: WorkerId) {
        let Some(job) = self.jobs.get_mut(&task.job) else {
            return;
        };
        let mut is_known = true;
        for stage in job.execution.inputs_of(task.stage) {
            let new = || LocationTable::new(job.execution.task_count(stage));
            let table = job.locations.entry(stage).or_insert_with(new);
            is_known &= table.is_known_to(worker);
            table.subscribe(worker);
        }
        if !is_known {
            self.send_locations(task.job);
        }
    }

    fn send_all_locations(&mut self) {
        for job in Vec::from_iter(self.jobs.keys().copied()) {
            self.send_locations(job);
        }
    }

    fn send_locations(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let locator = Locator {
            job: id,
            scheduler: &self.scheduler,
            execution: &job.execution,
            address_of: &|worker| Some(self.workers.get(&worker)?.hello.address.as_str()),
            shuffle_store: &self.shuffle_store,
        };
        let mut news = Vec::new();
        for (stage, table) in &mut job.locations {
            news.extend(table.news(|tasks| locator.locate(*stage, tasks)));
        }
        for (worker, message) in news {
            self.send(worker, Command::Locations(message));
        }
    }

    /// Returns the attempt whose output of a task is live, and the address of its worker.
    pub fn holder_of(&self, task: TaskId) -> Option<(AttemptId, String)> {
        let Output::Held(attempt, worker) = self.scheduler.output(task)? else {
            return None;
        };
        Some((attempt, self.workers.get(&worker)?.hello.address.clone()))
    }

    pub fn execution(&self, job: JobId) -> Option<&Execution> {
        self.jobs.get(&job).map(|job| &job.execution)
    }

    fn execution_mut(&mut self, job: JobId) -> Option<&mut Execution> {
        self.jobs.get_mut(&job).map(|job| &mut job.execution)
    }

    pub fn runs_anything_of(&self, job: JobId) -> bool {
        self.scheduler.runs_anything_of(job)
    }

    pub fn progress(&self, job: JobId) -> Progress {
        let stages = self.scheduler.progress(job).into_iter();
        Progress {
            stages: stages
                .map(|stage| StageProgress {
                    tasks: stage.tasks,
                    done: stage.done,
                    running: stage.running,
                })
                .collect(),
            retries: self
                .execution(job)
                .map_or(0, |execution| execution.retries.len() as u32),
        }
    }

    pub fn tasks_waiting(&self) -> u32 {
        self.scheduler.tasks_waiting()
    }

    pub fn workers(&self) -> Vec<WorkerState> {
        let worker = |(id, link): (&WorkerId, &WorkerLink)| WorkerState {
            id: id.0,
            hello: Some(link.hello.clone()),
            running: self.scheduler.running_on(*id) as u32,
            tasks_done: link.tasks_done,
            draining: self.scheduler.is_draining(*id),
        };
        self.workers.iter().map(worker).collect()
    }
}

/// The part of a task's report that the scheduler is told.
struct EndedAttempt {
    attempt: AttemptId,
    outcome: Result<Digest>,
}

/// Checks a report, and sets its output aside until the scheduler accepts it.
fn unpack(
    report: TaskReport,
    worker: WorkerId,
    reported: &mut ReportedOutputs,
) -> Result<EndedAttempt> {
    let attempt = AttemptId::from(required(report.attempt, "attempt")?);
    let outcome = match required(report.outcome, "outcome")? {
        task_report::Outcome::Failure(failure) => Err(failure.into()),
        task_report::Outcome::Output(output) => {
            let digest = digest_from(&output.digest)?;
            reported.insert(attempt, (worker, output));
            Ok(digest)
        }
    };
    Ok(EndedAttempt { attempt, outcome })
}
