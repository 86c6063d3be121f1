//! The stages of one job, and the rules by which its tasks are retried or fail it.

use redeal_common::{
    AttemptId, Digest, Error, ErrorKind, JobId, Result, StageId, TaskId, WorkerId,
};

use crate::churn::{Headway, Position};
use crate::stage::{Placed, Sizing, Stage, Task};
use crate::waiting::Backlog;
use crate::workers::Workers;
use crate::{
    Accepted, Effect, JobShape, Limits, Millis, Output, RetryCause, StageProgress, StageShape,
    WorkerLoss,
};

/// A job says that it is stalled once it has lost the cluster's workers this many times over.
const TURNOVERS_BEFORE_NOTICE: u32 = 2;

/// What a change to a job needs besides the job.
pub(crate) struct Step<'a> {
    pub now: Millis,
    pub limits: &'a Limits,
    pub workers: &'a Workers,
    pub effects: &'a mut Vec<Effect>,
}

impl Step<'_> {
    fn abort(&mut self, task: TaskId, Placed { number, worker }: Placed) {
        self.effects.push(Effect::Abort {
            attempt: AttemptId { task, number },
            worker,
        });
    }
}

/// The state of one job's tasks. A method that returns an error has found that the job must fail.
#[derive(Debug)]
pub(crate) struct Job {
    id: JobId,
    stages: Vec<Stage>,
    /// The job's settings. The shape's stages have been moved to `stages`.
    pub shape: JobShape,
    /// `JobDone` was given, and the result is still whole.
    announced: bool,
    pub waiting_since: Option<Millis>,
    /// The position of the job's latest launch among those of all jobs.
    pub last_launch: u64,
    headway: Headway,
}

impl Job {
    pub fn new(id: JobId, mut shape: JobShape, accepted: Vec<Accepted>) -> Self {
        let mut stages: Vec<_> = shape.stages.drain(..).map(Stage::new).collect();
        for accepted in accepted {
            if let Some(stage) = stages.get_mut(accepted.attempt.task.stage as usize) {
                stage.inherited.push(accepted);
            }
        }
        Self {
            id,
            stages,
            shape,
            announced: false,
            waiting_since: None,
            last_launch: 0,
            headway: Headway::default(),
        }
    }

    pub fn size_stage(&mut self, stage: StageId, tasks: u32) {
        if let Some(stage) = self
            .stages
            .get_mut(stage as usize)
            .filter(|stage| stage.sizing == Sizing::Asked)
        {
            stage.size(tasks);
        }
    }

    /// Puts a stage before the last one, whose size must have been asked for.
    pub fn insert_stage(&mut self, inputs: Vec<StageId>, tasks: u32, last_inputs: Vec<StageId>) {
        let Some(mut last) = self.stages.pop_if(|last| last.sizing == Sizing::Asked) else {
            return;
        };
        let mut inserted = Stage::new(StageShape {
            inputs,
            durable: false,
        });
        inserted.size(tasks);
        last.sizing = Sizing::NotAsked;
        last.inputs = last_inputs.iter().map(|input| *input as usize).collect();
        self.stages.extend([inserted, last]);
    }

    pub fn running(&self) -> u32 {
        self.stages.iter().map(|stage| stage.running).sum()
    }

    pub fn progress(&self) -> Vec<StageProgress> {
        self.stages.iter().map(Stage::progress).collect()
    }

    pub fn output(&self, task: TaskId) -> Option<Output> {
        let outputs = &self.stages.get(task.stage as usize)?.outputs;
        match outputs.held(task.index) {
            Some(Placed { number, worker }) => {
                Some(Output::Held(AttemptId { task, number }, worker))
            }
            None => outputs.is_stored(task.index).then_some(Output::Stored),
        }
    }

    fn task(&mut self, id: TaskId) -> Option<&mut Task> {
        self.stages
            .get_mut(id.stage as usize)?
            .tasks
            .get_mut(id.index as usize)
    }

    /// Returns the stages whose output is needed, with their positions, in order.
    fn needed_stages(&self) -> impl Iterator<Item = (StageId, &Stage)> {
        let mut needed = vec![false; self.stages.len()];
        for (position, stage) in self.stages.iter().enumerate().rev() {
            needed[position] |= position + 1 == self.stages.len();
            if needed[position] && !stage.complete() {
                for input in &stage.inputs {
                    needed[*input] = true;
                }
            }
        }
        (0..)
            .zip(&self.stages)
            .filter(move |(position, _)| needed[*position as usize])
    }

    /// Returns the needed stages whose inputs are complete. There are none while the job has all
    /// the slots that it may take.
    fn ready_stages(&self) -> impl Iterator<Item = (StageId, &Stage)> {
        let has_room = self
            .shape
            .max_slots
            .is_none_or(|most| self.running() < most);
        self.needed_stages()
            .filter(move |(_, stage)| has_room && self.has_inputs(stage))
    }

    fn has_inputs(&self, stage: &Stage) -> bool {
        let mut inputs = stage.inputs.iter();
        inputs.all(|input| self.stages[*input].complete())
    }

    /// Returns whether a wanted attempt runs while some of its stage's input is lost.
    pub fn lacks_input_of(&self, id: TaskId, attempt: Placed) -> bool {
        self.stages.get(id.stage as usize).is_some_and(|stage| {
            let task = stage.tasks.get(id.index as usize);
            task.is_some_and(|task| task.runs(attempt)) && !self.has_inputs(stage)
        })
    }

    /// Returns the work that could run now, however many slots the job has.
    pub fn backlog(&self) -> Backlog {
        let mut backlog = Backlog::default();
        for (_, stage) in self.needed_stages() {
            if self.has_inputs(stage) {
                backlog.idle += stage.idle_tasks();
                backlog.running += stage.running;
                backlog.time += Millis::from(stage.idle_tasks()) * stage.usual_time().unwrap_or(0);
            }
        }
        backlog
    }

    /// Returns the tasks that are ready, as far as the job may have more slots.
    pub fn tasks_waiting(&self) -> u32 {
        let limit = self.shape.max_slots.unwrap_or(u32::MAX);
        self.backlog()
            .idle
            .min(limit.saturating_sub(self.running()))
    }

    /// Stops a running attempt that waits for a lost input, so that its slot is free for that input.
    pub fn yield_slot(&mut self, id: TaskId, attempt: Placed, step: &mut Step) {
        self.stages[id.stage as usize].stop(id.index, attempt, RetryCause::InputLost, None);
        step.abort(id, attempt);
    }

    pub fn needs_output_on(&self, worker: WorkerId) -> bool {
        self.needed_stages()
            .any(|(_, stage)| stage.outputs.depend_on(worker))
    }

    /// Has the heirs copy the needed outputs that would be lost with a draining worker.
    pub fn hand_over(&mut self, from: WorkerId, heirs: &[WorkerId], effects: &mut Vec<Effect>) {
        let needed: Vec<_> = self.needed_stages().map(|(position, _)| position).collect();
        for position in needed {
            let stage = &mut self.stages[position as usize];
            while let Some(due) = stage.outputs.next_hand_over(from, heirs) {
                let index = due.task;
                let attempts = &mut stage.tasks[index as usize].attempts;
                *attempts += 1;
                let copy = Placed {
                    number: *attempts,
                    worker: due.to,
                };
                stage.outputs.start_copy(index, copy);
                let task = TaskId {
                    job: self.id,
                    stage: position,
                    index,
                };
                effects.push(Effect::HandOver {
                    source: AttemptId {
                        task,
                        number: due.source.number,
                    },
                    from,
                    copy: AttemptId {
                        task,
                        number: copy.number,
                    },
                    to: due.to,
                });
            }
        }
    }

    /// Stops waiting for the copies that a worker was to make.
    pub fn forget_copies_to(&mut self, worker: WorkerId) {
        for stage in &mut self.stages {
            stage.outputs.forget_copies_to(worker);
        }
    }

    /// Records the end of a copy. The draining worker keeps its own, for readers that have yet to
    /// hear of the move.
    pub fn copy_ended(&mut self, id: TaskId, copy: Placed, is_whole: bool, step: &mut Step) {
        let Some(stage) = self.stages.get_mut(id.stage as usize) else {
            return;
        };
        if !stage.outputs.awaits_copy(id.index, copy) {
            if is_whole && stage.outputs.held(id.index) != Some(copy) {
                step.abort(id, copy);
            }
        } else if is_whole && let Some(digest) = stage.tasks[id.index as usize].digest {
            // The source may have been lost meanwhile, and the task be running again.
            stage.start(id.index, copy, None);
            for beaten in stage.finish(id.index, copy, digest, step.now) {
                step.abort(id, beaten);
            }
        } else {
            stage.outputs.fail_copy(id.index);
        }
    }

    /// Records an upload. Only that of the held output counts, since its digest has been checked.
    pub fn stored(&mut self, id: TaskId, attempt: Placed, step: &mut Step) {
        if let Some(stage) = self.stages.get_mut(id.stage as usize)
            && stage.outputs.held(id.index) == Some(attempt)
            && !stage.outputs.is_stored(id.index)
        {
            stage.outputs.set_stored(id.index, true);
            step.effects.push(Effect::Stored { task: id });
        }
    }

    /// Forgets an output that the shuffle store did not serve. That counts against no bound, since
    /// a bad store must never fail a job.
    pub fn drop_stored(&mut self, id: TaskId) {
        if let Some(stage) = self.stages.get_mut(id.stage as usize) {
            stage.drop_stored(id.index);
        }
    }

    /// Tells the caller of the outputs that have moved.
    pub fn announce_moves(&mut self, effects: &mut Vec<Effect>) {
        for (position, stage) in (0..).zip(&mut self.stages) {
            if !stage.relocated.is_empty() {
                effects.push(Effect::Relocated {
                    job: self.id,
                    stage: position,
                    tasks: std::mem::take(&mut stage.relocated),
                });
            }
        }
    }

    /// Ends the back-offs that are over, asks for the sizes that can be known, and announces a
    /// complete result.
    pub fn advance(&mut self, now: Millis, effects: &mut Vec<Effect>) {
        for position in 0..self.stages.len() {
            let (earlier, rest) = self.stages.split_at_mut(position);
            let stage = &mut rest[0];
            stage.end_pauses(now);
            if stage.sizing == Sizing::NotAsked
                && stage.inputs.iter().all(|input| earlier[*input].settled())
            {
                stage.sizing = Sizing::Asked;
                effects.push(Effect::SizeStage {
                    job: self.id,
                    stage: position as StageId,
                });
            }
        }
        self.headway.note_position(Position {
            accepted: self.stages.iter().map(|stage| stage.accepted).sum(),
            done: self.stages.iter().map(|stage| stage.done).sum(),
        });
        let complete = self.stages.last().is_none_or(Stage::complete);
        if complete && !self.announced {
            effects.push(Effect::JobDone { job: self.id });
        }
        self.announced = complete;
    }

    pub fn next_task(&self) -> Option<TaskId> {
        self.ready_stages().find_map(|(stage, tasks)| {
            Some(TaskId {
                job: self.id,
                stage,
                index: tasks.next_idle()?,
            })
        })
    }

    /// Returns the slow attempts that deserve a speculative attempt.
    pub fn stragglers(&self, now: Millis) -> Vec<(TaskId, Placed)> {
        let Some(at_least) = self.shape.speculate_after else {
            return Vec::new();
        };
        let of_stage = |(stage, tasks): (StageId, &Stage)| {
            let slow = tasks.stragglers(now, at_least).into_iter();
            slow.map(move |(index, attempt)| {
                (
                    TaskId {
                        job: self.id,
                        stage,
                        index,
                    },
                    attempt,
                )
            })
        };
        let room = self
            .shape
            .max_slots
            .map_or(u32::MAX, |most| most.saturating_sub(self.running()));
        self.ready_stages()
            .flat_map(of_stage)
            .take(room as usize)
            .collect()
    }

    /// Starts the task's next attempt. If `slow` is given, the new attempt is speculative and runs
    /// beside that one.
    pub fn launch(
        &mut self,
        id: TaskId,
        worker: WorkerId,
        slow: Option<Placed>,
        step: &mut Step,
    ) -> AttemptId {
        let stage = &mut self.stages[id.stage as usize];
        let task = &mut stage.tasks[id.index as usize];
        if let Some((earlier, cause)) = slow
            .map(|slow| (slow, RetryCause::Slow))
            .or(task.replaces.take())
        {
            let attempt = AttemptId {
                task: id,
                number: earlier.number,
            };
            step.effects.push(Effect::Retry {
                attempt,
                worker: earlier.worker,
                cause,
            });
        }
        task.attempts += 1;
        let attempt = AttemptId {
            task: id,
            number: task.attempts,
        };
        stage.start(
            id.index,
            Placed {
                number: attempt.number,
                worker,
            },
            Some(step.now),
        );
        step.effects.push(Effect::Launch { attempt, worker });
        attempt
    }

    /// Takes over an attempt that a joining worker runs or holds. Returns false if there is no use
    /// for it.
    pub fn adopt(&mut self, id: TaskId, attempt: Placed, is_finished: bool) -> bool {
        let Some(task) = self.task(id) else {
            return false;
        };
        task.attempts = task.attempts.max(attempt.number);
        let stage = &mut self.stages[id.stage as usize];
        let wanted = stage.wants(id.index, is_finished);
        if wanted {
            stage.start(id.index, attempt, None);
        }
        wanted
    }

    /// Records that an attempt has finished. Even one that is no longer wanted must agree with the
    /// accepted attempt.
    pub fn succeeded(
        &mut self,
        id: TaskId,
        attempt: Placed,
        digest: Digest,
        step: &mut Step,
    ) -> Result<()> {
        let Some(task) = self.task(id) else {
            return Ok(());
        };
        if let Some(accepted) = task
            .digest
            .filter(|accepted| *accepted != digest && step.limits.check_digests)
        {
            return Err(Error::internal(format!(
                "stage {} is not deterministic: task {} gave other output when it ran again \
                 (digest {digest}, accepted {accepted})",
                id.stage, id.index
            )));
        }
        if task.runs(attempt) {
            if task.digest.is_none() {
                step.effects.push(Effect::Accept {
                    attempt: AttemptId {
                        task: id,
                        number: attempt.number,
                    },
                });
            }
            for beaten in self.stages[id.stage as usize].finish(id.index, attempt, digest, step.now)
            {
                step.abort(id, beaten);
            }
        }
        Ok(())
    }

    /// Records that an attempt has failed, and returns the workers whose output it could not read.
    /// `elsewhere` says that the next attempt can go to a worker that is not to blame.
    pub fn failed(
        &mut self,
        id: TaskId,
        attempt: Placed,
        error: Error,
        elsewhere: bool,
        step: &mut Step,
    ) -> Result<Vec<WorkerId>> {
        let Some(task) = self.task(id).filter(|task| task.runs(attempt)) else {
            return Ok(Vec::new());
        };
        let mut holders = Vec::new();
        let mut pause = None;
        let mut cause = RetryCause::Failed(error.message.clone());
        match &error.kind {
            // The producer is charged for this, so the reader's retries are bounded by the
            // producers'.
            ErrorKind::InputLost(producers) if !producers.is_empty() => {
                cause = RetryCause::InputLost;
                for producer in producers {
                    let explain = |bound: Error| Error::transient(format!("{bound}: {error}"));
                    holders.extend(self.unreadable(*producer, step).map_err(explain)?);
                }
            }
            // It was stopped under an earlier link, and taken over before it had ended.
            ErrorKind::Cancelled => cause = RetryCause::Preempted,
            ErrorKind::WorkerFault
                if elsewhere && task.worker_faults < step.limits.worker_faults =>
            {
                task.worker_faults += 1;
            }
            ErrorKind::Transient | ErrorKind::WorkerFault => {
                task.failures += 1;
                if task.failures >= step.limits.failures {
                    return Err(error.at(format!(
                        "{id} failed {} times",
                        task.failures + task.worker_faults
                    )));
                }
                pause = Some(step.now + (step.limits.backoff << (task.failures - 1)));
            }
            _ => return Err(error),
        }
        self.stages[id.stage as usize].stop(id.index, attempt, cause, pause);
        Ok(holders)
    }

    /// Drops a worker's copy of this attempt's output, unless it is already dropped or replaced. Returns the
    /// worker that held it.
    pub fn unreadable(&mut self, attempt: AttemptId, step: &mut Step) -> Result<Option<WorkerId>> {
        let id = attempt.task;
        let Some(stage) = self.stages.get_mut(id.stage as usize) else {
            return Ok(None);
        };
        let held = stage.outputs.held(id.index);
        let Some(output) = held.filter(|output| output.number == attempt.number) else {
            return Ok(None);
        };
        // A reader often finds a worker gone before the scheduler does, which is no fault of the task.
        let failed_on = &mut stage.tasks[id.index as usize].unreadable_on;
        failed_on.retain(|worker| step.workers.is_live(*worker));
        failed_on.push(output.worker);
        let times = failed_on.len() as u32;
        if times >= step.limits.unreadable_outputs {
            return Err(Error::transient(format!(
                "the output of {id} was made {times} times and never could be read"
            )));
        }
        stage.drop_held(id.index);
        step.abort(id, output);
        Ok(Some(output.worker))
    }

    /// Records that a running attempt went down with its worker. Returns whether the attempt was
    /// wanted.
    pub fn interrupted(&mut self, id: TaskId, attempt: Placed, loss: WorkerLoss) -> bool {
        if !self.task(id).is_some_and(|task| task.runs(attempt)) {
            return false;
        }
        let cause = if loss == WorkerLoss::Died {
            RetryCause::WorkerLost
        } else {
            RetryCause::Preempted
        };
        self.stages[id.stage as usize].stop(id.index, attempt, cause, None);
        true
    }

    /// Returns whether a task has finished before, and so has shown that it kills no worker.
    pub fn has_finished(&mut self, id: TaskId) -> bool {
        self.task(id).is_some_and(|task| task.digest.is_some())
    }

    /// Records that the loss of one of the cluster's `workers` has cost the job some work.
    pub fn set_back(&mut self, workers: u32, step: &mut Step) -> Result<()> {
        let turnovers = self.headway.note_loss(workers);
        if turnovers >= step.limits.turnovers {
            return Err(Error::transient(format!(
                "the job makes no progress: it has lost {} workers since it last got further",
                self.headway.losses
            ))
            .with_hint(
                "workers are taken away faster than a stage can finish; \
                 give the job workers that last longer, or a longer --drain-timeout",
            ));
        }
        if turnovers >= TURNOVERS_BEFORE_NOTICE && !self.headway.has_warned {
            self.headway.has_warned = true;
            step.effects.push(Effect::Stalled { job: self.id });
        }
        Ok(())
    }

    pub fn drop_outputs_of(&mut self, worker: WorkerId) {
        for stage in &mut self.stages {
            stage.drop_outputs_of(worker);
        }
    }
}
