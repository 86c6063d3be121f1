//! The scheduler with what it leaves to its caller: links to workers, and the contents of jobs. Nothing here waits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use redeal_common::{AttemptId, Error, JobId, Result, StageId, WorkerId};
use redeal_proto::{
    ClusterState, Hello, JobRef, JobState, MapOutput, Progress, StageProgress, TaskOutput, TaskReport, WorkerCommand,
    WorkerState, digest_from, required, task_report, worker_command,
};
use redeal_scheduler::{Effect, Event, Limits, Scheduler, WorkerLoss};
use tokio::sync::mpsc::UnboundedSender;

use crate::report::Retry;
use crate::run::Run;

/// What a job's driver is told.
pub(crate) enum Signal {
    Progressed,
    Waiting,
    Done,
    Failed(Error),
}

struct Link {
    hello: Hello,
    commands: UnboundedSender<WorkerCommand>,
    tasks_done: u64,
}

impl Link {
    /// If the worker is gone, its messages end too, and that is where the loss is handled.
    fn send(&self, kind: worker_command::Kind) {
        let _ = self.commands.send(WorkerCommand { kind: Some(kind) });
    }
}

struct Job {
    sql: String,
    run: Run,
    signals: UnboundedSender<Signal>,
}

pub(crate) struct Cluster {
    scheduler: Scheduler,
    epoch: Instant,
    last_worker: u64,
    workers: BTreeMap<WorkerId, Link>,
    jobs: BTreeMap<JobId, Job>,
}

impl Cluster {
    pub fn new(limits: Limits) -> Self {
        Self {
            scheduler: Scheduler::new(limits),
            epoch: Instant::now(),
            last_worker: 0,
            workers: BTreeMap::new(),
            jobs: BTreeMap::new(),
        }
    }

    pub fn join(&mut self, hello: Hello, commands: UnboundedSender<WorkerCommand>) -> WorkerId {
        self.last_worker += 1;
        let (worker, slots, memory) = (WorkerId(self.last_worker), hello.slots, hello.task_memory);
        tracing::info!("worker {worker} joined from {} with {slots} slots", hello.address);
        let link = Link { hello, commands, tasks_done: 0 };
        link.send(worker_command::Kind::Welcome(worker.0));
        self.workers.insert(worker, link);
        self.step(Event::WorkerJoined { worker, slots, memory });
        worker
    }

    pub fn lose(&mut self, worker: WorkerId, loss: WorkerLoss) {
        if self.workers.remove(&worker).is_some() {
            tracing::info!("worker {worker} {}", if loss == WorkerLoss::Died { "was lost" } else { "left" });
            self.step(Event::WorkerLost { worker, loss });
        }
    }

    pub fn report(&mut self, worker: WorkerId, report: TaskReport) -> Result<()> {
        let attempt = AttemptId::from(required(report.attempt, "attempt")?);
        let (outcome, output) = match required(report.outcome, "outcome")? {
            task_report::Outcome::Output(output) => (Ok(digest_from(&output.digest)?), Some(output)),
            task_report::Outcome::Failure(failure) => (Err(failure.into()), None),
        };
        self.workers.entry(worker).and_modify(|link| link.tasks_done += u64::from(outcome.is_ok()));
        self.step_with(Event::AttemptEnded { attempt, worker, outcome }, output);
        self.signal(attempt.task.job, Signal::Progressed);
        Ok(())
    }

    pub fn submit(&mut self, job: JobId, sql: String, run: Run, signals: UnboundedSender<Signal>) {
        let shape = run.shape();
        self.jobs.insert(job, Job { sql, run, signals });
        self.step(Event::JobSubmitted { job, shape });
    }

    /// Stops what is left of the job, and frees its shuffle output.
    pub fn close(&mut self, job: JobId) -> Option<Run> {
        self.workers.values().for_each(|link| link.send(worker_command::Kind::Close(JobRef { job: job.0 })));
        self.step(Event::JobClosed { job });
        self.jobs.remove(&job).map(|job| job.run)
    }

    pub fn step(&mut self, event: Event) {
        self.step_with(event, None);
    }

    /// `output` is that of the attempt which the event reports.
    fn step_with(&mut self, event: Event, mut output: Option<TaskOutput>) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for effect in self.scheduler.step(self.epoch.elapsed().as_millis() as u64, event) {
                events.extend(self.carry_out(effect, &mut output));
            }
        }
    }

    /// Returns the scheduler's answer, for an effect that asks for one.
    fn carry_out(&mut self, effect: Effect, output: &mut Option<TaskOutput>) -> Option<Event> {
        match effect {
            Effect::SizeStage { job, stage } => {
                return Some(Event::StageSized { job, stage, tasks: self.jobs.get_mut(&job)?.run.size_stage(stage) });
            }
            Effect::Launch { attempt, worker } => {
                let job = attempt.task.job;
                let spec = self
                    .jobs
                    .get_mut(&job)?
                    .run
                    .launch(attempt, |stage| locate(&self.scheduler, &self.workers, job, stage));
                self.workers.get(&worker)?.send(worker_command::Kind::Run(spec));
                self.signal(job, Signal::Progressed);
            }
            Effect::Accept { attempt } => {
                if let Err(error) = self.jobs.get_mut(&attempt.task.job)?.run.accept(attempt.task, output.take()?) {
                    self.signal(attempt.task.job, Signal::Failed(error));
                }
            }
            Effect::Retry { attempt: AttemptId { task, number }, worker, cause } => {
                tracing::info!("job {}: running {task} again: {cause} ({worker})", task.job);
                let retry = Retry {
                    stage: task.stage,
                    task: task.index,
                    attempt: number,
                    worker: worker.to_string(),
                    cause: cause.to_string(),
                };
                self.jobs.get_mut(&task.job)?.run.retries.push(retry);
            }
            Effect::Evict { worker } => {
                tracing::warn!("worker {worker} stopped sending heartbeats");
                self.workers.remove(&worker);
            }
            Effect::Waiting { job } => self.signal(job, Signal::Waiting),
            Effect::JobDone { job } => self.signal(job, Signal::Done),
            Effect::JobFailed { job, error } => self.signal(job, Signal::Failed(error)),
        }
        None
    }

    fn signal(&self, job: JobId, signal: Signal) {
        self.jobs.get(&job).map(|job| job.signals.send(signal));
    }

    pub fn outputs(&self, job: JobId, stage: StageId) -> Vec<MapOutput> {
        locate(&self.scheduler, &self.workers, job, stage)
    }

    pub fn progress(&self, job: JobId) -> Progress {
        let stages = self.scheduler.progress(job).into_iter();
        Progress {
            stages: stages
                .map(|stage| StageProgress { tasks: stage.tasks, done: stage.done, running: stage.running })
                .collect(),
            retries: self.jobs.get(&job).map_or(0, |job| job.run.retries.len() as u32),
        }
    }

    pub fn state(&self) -> ClusterState {
        let worker = |(id, link): (&WorkerId, &Link)| WorkerState {
            id: id.0,
            hello: Some(link.hello.clone()),
            running: self.scheduler.running_on(*id) as u32,
            tasks_done: link.tasks_done,
        };
        let job = |(id, job): (&JobId, &Job)| JobState {
            job: id.0,
            sql: job.sql.clone(),
            progress: Some(self.progress(*id)),
        };
        ClusterState { workers: self.workers.iter().map(worker).collect(), jobs: self.jobs.iter().map(job).collect() }
    }
}

fn locate(scheduler: &Scheduler, workers: &BTreeMap<WorkerId, Link>, job: JobId, stage: StageId) -> Vec<MapOutput> {
    let output = |(attempt, worker): (AttemptId, WorkerId)| MapOutput {
        attempt: Some(attempt.into()),
        address: workers.get(&worker).map(|link| link.hello.address.clone()).unwrap_or_default(),
    };
    scheduler.outputs(job, stage).into_iter().map(output).collect()
}
