use std::collections::BTreeSet;

use redeal_common::{AttemptId, Digest, Error, ErrorKind, JobId, Result, StageId, TaskId, WorkerId};

use crate::{Effect, JobShape, Limits, Millis, RetryCause, StageShape, WorkerLoss};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StageProgress {
    /// `None` until the stage's inputs are complete.
    pub tasks: Option<u32>,
    /// Tasks whose output is live.
    pub done: u32,
    pub running: u32,
}

#[derive(Debug, Default)]
struct Task {
    attempts: u32,
    /// The worker of the latest attempt.
    worker: Option<WorkerId>,
    /// The latest attempt finished, and its output can be read.
    live: bool,
    /// The digest of the first attempt to finish. Every later one must match it.
    digest: Option<Digest>,
    /// Why the latest attempt does not count.
    cause: Option<RetryCause>,
    failures: u32,
    worker_deaths: u32,
    unreadable_outputs: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sizing {
    NotAsked,
    Asked,
    Known,
}

#[derive(Debug)]
struct Stage {
    shape: StageShape,
    sizing: Sizing,
    tasks: Vec<Task>,
    /// Tasks that have no live output and are neither running nor backing off.
    idle: BTreeSet<u32>,
    backing_off: BTreeSet<(Millis, u32)>,
    done: u32,
    running: u32,
}

impl Stage {
    fn complete(&self) -> bool {
        self.sizing == Sizing::Known && self.done as usize == self.tasks.len()
    }

    fn drop_output(&mut self, index: u32) {
        let task = &mut self.tasks[index as usize];
        task.live = false;
        task.cause = Some(RetryCause::OutputLost);
        self.done -= 1;
        self.idle.insert(index);
    }
}

/// The state of one job's tasks. A method that returns an error has found that the job must fail.
#[derive(Debug)]
pub(crate) struct Job {
    id: JobId,
    stages: Vec<Stage>,
    pub task_memory: u64,
    max_slots: u32,
    /// `JobDone` was given, and the result is still whole.
    announced: bool,
    pub waiting_since: Option<Millis>,
}

impl Job {
    pub fn new(id: JobId, shape: JobShape) -> Self {
        let stage = |shape| Stage {
            shape,
            sizing: Sizing::NotAsked,
            tasks: Vec::new(),
            idle: BTreeSet::new(),
            backing_off: BTreeSet::new(),
            done: 0,
            running: 0,
        };
        Self {
            id,
            stages: shape.stages.into_iter().map(stage).collect(),
            task_memory: shape.task_memory,
            max_slots: shape.max_slots.unwrap_or(u32::MAX),
            announced: false,
            waiting_since: None,
        }
    }

    pub fn size_stage(&mut self, stage: StageId, tasks: u32) {
        if let Some(stage) = self.stages.get_mut(stage as usize).filter(|stage| stage.sizing == Sizing::Asked) {
            stage.sizing = Sizing::Known;
            stage.tasks.resize_with(tasks as usize, Task::default);
            stage.idle = (0..tasks).collect();
        }
    }

    pub fn running(&self) -> u32 {
        self.stages.iter().map(|stage| stage.running).sum()
    }

    pub fn progress(&self) -> Vec<StageProgress> {
        let of = |stage: &Stage| StageProgress {
            tasks: (stage.sizing == Sizing::Known).then_some(stage.tasks.len() as u32),
            done: stage.done,
            running: stage.running,
        };
        self.stages.iter().map(of).collect()
    }

    pub fn outputs(&self, stage: StageId) -> Vec<(AttemptId, WorkerId)> {
        let tasks = self.stages.get(stage as usize).into_iter().flat_map(|stage| (0..).zip(&stage.tasks));
        tasks
            .filter(|(_, task)| task.live)
            .filter_map(|(index, task)| {
                let attempt = AttemptId { task: TaskId { job: self.id, stage, index }, number: task.attempts };
                Some((attempt, task.worker?))
            })
            .collect()
    }

    /// The stages that are needed and incomplete, and whose inputs are complete.
    fn ready_stages(&self) -> Vec<usize> {
        let mut needed = vec![false; self.stages.len()];
        let mut ready = Vec::new();
        for (position, stage) in self.stages.iter().enumerate().rev() {
            if (needed[position] || position + 1 == self.stages.len()) && !stage.complete() {
                let inputs = stage.shape.inputs.iter().map(|input| *input as usize);
                inputs.clone().for_each(|input| needed[input] = true);
                if inputs.into_iter().all(|input| self.stages[input].complete()) {
                    ready.push(position);
                }
            }
        }
        ready.reverse();
        ready
    }

    /// Ends the back-offs that are over, asks for the sizes of ready stages, and announces a complete result.
    pub fn advance(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        for position in self.ready_stages() {
            let stage = &mut self.stages[position];
            while let Some(&(_, index)) = stage.backing_off.first().filter(|(until, _)| *until <= now) {
                stage.backing_off.pop_first();
                stage.idle.insert(index);
            }
            if stage.sizing == Sizing::NotAsked {
                stage.sizing = Sizing::Asked;
                effects.push(Effect::SizeStage { job: self.id, stage: position as StageId });
            }
        }
        let complete = self.stages.last().is_none_or(Stage::complete);
        if complete && !self.announced {
            effects.push(Effect::JobDone { job: self.id });
        }
        self.announced = complete;
    }

    pub fn next_task(&self) -> Option<TaskId> {
        if self.running() >= self.max_slots {
            return None;
        }
        self.ready_stages().into_iter().find_map(|stage| {
            let index = *self.stages[stage].idle.first()?;
            Some(TaskId { job: self.id, stage: stage as StageId, index })
        })
    }

    pub fn launch(&mut self, id: TaskId, worker: WorkerId, effects: &mut Vec<Effect>) -> AttemptId {
        let stage = &mut self.stages[id.stage as usize];
        stage.idle.remove(&id.index);
        stage.running += 1;
        let task = &mut stage.tasks[id.index as usize];
        if let (Some(cause), Some(worker)) = (task.cause.take(), task.worker) {
            effects.push(Effect::Retry { attempt: AttemptId { task: id, number: task.attempts }, worker, cause });
        }
        task.attempts += 1;
        task.worker = Some(worker);
        let attempt = AttemptId { task: id, number: task.attempts };
        effects.push(Effect::Launch { attempt, worker });
        attempt
    }

    /// Records that a running attempt finished. True if it is the first of its task to do so.
    pub fn succeeded(&mut self, id: TaskId, digest: Digest, limits: &Limits) -> Result<bool> {
        let stage = &mut self.stages[id.stage as usize];
        stage.running -= 1;
        stage.done += 1;
        let task = &mut stage.tasks[id.index as usize];
        task.live = true;
        match task.digest.replace(digest) {
            Some(accepted) if accepted != digest && limits.check_digests => Err(Error::internal(format!(
                "stage {} is not deterministic: task {} gave other output when it ran again \
                 (digest {digest}, accepted {accepted})",
                id.stage, id.index
            ))),
            accepted => Ok(accepted.is_none()),
        }
    }

    pub fn failed(&mut self, id: TaskId, error: Error, now: Millis, limits: &Limits) -> Result<()> {
        let stage = &mut self.stages[id.stage as usize];
        stage.running -= 1;
        let task = &mut stage.tasks[id.index as usize];
        match &error.kind {
            // The producer is charged for this, so the reader's retries are bounded by the producers'.
            ErrorKind::InputLost(producers) if !producers.is_empty() => {
                task.cause = Some(RetryCause::InputLost);
                stage.idle.insert(id.index);
                let unreadable = producers.iter().try_for_each(|producer| self.unreadable(*producer, limits));
                unreadable.map_err(|bound| Error::new(bound.kind, format!("{}: {}", bound.message, error.message)))
            }
            ErrorKind::Transient => {
                task.failures += 1;
                if task.failures >= limits.failures {
                    return Err(error.at(format!("{id} failed {} times", task.failures)));
                }
                stage.backing_off.insert((now + (limits.backoff << (task.failures - 1)), id.index));
                task.cause = Some(RetryCause::Failed(error.message));
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// Drops the output of this attempt, unless it is already dropped or replaced.
    pub fn unreadable(&mut self, attempt: AttemptId, limits: &Limits) -> Result<()> {
        let id = attempt.task;
        let Some(stage) = self.stages.get_mut(id.stage as usize) else { return Ok(()) };
        let current = |task: &&mut Task| task.live && task.attempts == attempt.number;
        let Some(task) = stage.tasks.get_mut(id.index as usize).filter(current) else { return Ok(()) };
        task.unreadable_outputs += 1;
        if task.unreadable_outputs >= limits.unreadable_outputs {
            let times = task.unreadable_outputs;
            return Err(Error::transient(format!("the output of {id} was made {times} times and never could be read")));
        }
        stage.drop_output(id.index);
        Ok(())
    }

    /// Records that a running attempt went down with its worker.
    pub fn interrupted(&mut self, id: TaskId, loss: WorkerLoss, limits: &Limits) -> Result<()> {
        let stage = &mut self.stages[id.stage as usize];
        stage.running -= 1;
        stage.idle.insert(id.index);
        let task = &mut stage.tasks[id.index as usize];
        task.cause = Some(if loss == WorkerLoss::Died { RetryCause::WorkerLost } else { RetryCause::Preempted });
        task.worker_deaths += u32::from(loss == WorkerLoss::Died);
        if task.worker_deaths >= limits.worker_deaths {
            return Err(Error::transient(format!("{} workers died while running {id}", task.worker_deaths))
                .with_hint("the task may exhaust its worker's memory; see the workers' logs"));
        }
        Ok(())
    }

    pub fn drop_outputs_of(&mut self, worker: WorkerId) {
        for stage in self.stages.iter_mut().filter(|stage| !stage.shape.durable) {
            for index in 0..stage.tasks.len() {
                if stage.tasks[index].live && stage.tasks[index].worker == Some(worker) {
                    stage.drop_output(index as u32);
                }
            }
        }
    }
}
