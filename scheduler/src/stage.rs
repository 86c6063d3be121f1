//! The tasks of one stage. Each is in exactly one state: idle, backing off, running, or with live
//! output.

use std::collections::{BTreeSet, VecDeque};

use redeal_common::{AttemptId, Digest, WorkerId};

use crate::outputs::Outputs;
use crate::{Accepted, Millis, RetryCause, StageShape};

/// The usual time of a task is the median of this many of the latest.
const TIMES_KEPT: usize = 31;
/// An attempt is slow once it has run this many times as long as is usual.
const SLOW_FACTOR: u64 = 3;

/// The task counts of one stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StageProgress {
    /// The number of tasks, which is `None` until the stage's inputs are complete.
    pub tasks: Option<u32>,
    /// The number of tasks whose output is live.
    pub done: u32,
    /// The number of running attempts, of which a task may have two.
    pub running: u32,
}

/// An attempt of a known task. Two leaders may have given out one number, but never to one worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placed {
    pub number: u32,
    pub worker: WorkerId,
}

impl Placed {
    pub fn of(attempt: AttemptId, worker: WorkerId) -> Self {
        Self {
            number: attempt.number,
            worker,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Task {
    /// The highest number that an attempt is known to have had.
    pub attempts: u32,
    /// The running attempts, each with its start unless that was under an earlier link.
    running: Vec<(Placed, Option<Millis>)>,
    /// The digest of the first attempt to finish. Every later one must match it.
    pub digest: Option<Digest>,
    /// The attempt that the next one would replace, and why.
    pub replaces: Option<(Placed, RetryCause)>,
    /// The end of the task's back-off.
    pause: Option<Millis>,
    pub failures: u32,
    pub worker_faults: u32,
    /// The workers that have failed to serve the task's output, once for each time.
    pub unreadable_on: Vec<WorkerId>,
}

impl Task {
    pub fn runs(&self, attempt: Placed) -> bool {
        self.running.iter().any(|(running, _)| *running == attempt)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sizing {
    #[default]
    NotAsked,
    Asked,
    Known,
}

#[derive(Debug, Default)]
pub(crate) struct Stage {
    pub inputs: Vec<usize>,
    durable: bool,
    pub sizing: Sizing,
    /// What an earlier leader accepted, until the stage is sized.
    pub inherited: Vec<Accepted>,
    pub tasks: Vec<Task>,
    idle: BTreeSet<u32>,
    /// The idle tasks whose workers have died under them. They start first, which tends to put them
    /// on the dead workers' replacements, so that steady preemption does not strike them again.
    orphaned: BTreeSet<u32>,
    backing_off: BTreeSet<(Millis, u32)>,
    busy: BTreeSet<u32>,
    pub outputs: Outputs,
    /// The tasks whose output has moved since the caller was last told.
    pub relocated: Vec<u32>,
    times: VecDeque<Millis>,
    pub accepted: u32,
    pub done: u32,
    pub running: u32,
}

impl Stage {
    pub fn new(shape: StageShape) -> Self {
        let inputs = shape
            .inputs
            .into_iter()
            .map(|input| input as usize)
            .collect();
        Self {
            inputs,
            durable: shape.durable,
            ..Self::default()
        }
    }

    pub fn size(&mut self, tasks: u32) {
        self.sizing = Sizing::Known;
        self.tasks.resize_with(tasks as usize, Task::default);
        self.idle = (0..tasks).collect();
        self.outputs = Outputs::new(tasks);
        for Accepted {
            attempt,
            worker,
            digest,
            is_stored,
        } in std::mem::take(&mut self.inherited)
        {
            let index = attempt.task.index;
            let placed = Placed::of(attempt, worker);
            let Some(task) = self
                .tasks
                .get_mut(index as usize)
                .filter(|task| task.digest.is_none())
            else {
                continue;
            };
            task.attempts = placed.number;
            task.digest = Some(digest);
            self.accepted += 1;
            task.replaces = Some((placed, RetryCause::OutputLost));
            if self.durable || is_stored {
                self.outputs.set_stored(index, true);
                self.done += 1;
                self.idle.remove(&index);
            }
        }
    }

    /// Returns whether every task has finished at some time, so that the sizes of the stage's
    /// output are known.
    pub fn settled(&self) -> bool {
        self.sizing == Sizing::Known && self.accepted as usize == self.tasks.len()
    }

    pub fn complete(&self) -> bool {
        self.sizing == Sizing::Known && self.done as usize == self.tasks.len()
    }

    pub fn progress(&self) -> StageProgress {
        let tasks = (self.sizing == Sizing::Known).then_some(self.tasks.len() as u32);
        StageProgress {
            tasks,
            done: self.done,
            running: self.running,
        }
    }

    pub fn next_idle(&self) -> Option<u32> {
        self.orphaned.first().or(self.idle.first()).copied()
    }

    pub fn idle_tasks(&self) -> u32 {
        self.idle.len() as u32
    }

    /// Returns the median time of the latest tasks, if any has been timed.
    pub fn usual_time(&self) -> Option<Millis> {
        let mut times = Vec::from(self.times.clone());
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    /// Returns whether there is use for an attempt that a joining worker offers. A worker's copy of
    /// an output is worth having even if the shuffle store has one too.
    pub fn wants(&self, index: u32, is_finished: bool) -> bool {
        let is_only_stored = !self.durable && self.outputs.held(index).is_none();
        !self.outputs.is_live(index) || (is_finished && is_only_stored)
    }

    pub fn end_pauses(&mut self, now: Millis) {
        while let Some(&(_, index)) = self.backing_off.first().filter(|(until, _)| *until <= now) {
            self.backing_off.pop_first();
            self.tasks[index as usize].pause = None;
            self.idle.insert(index);
        }
    }

    /// Records that an attempt runs. If the task's output is live, `finish` must follow at once.
    pub fn start(&mut self, index: u32, attempt: Placed, since: Option<Millis>) {
        let task = &mut self.tasks[index as usize];
        task.running.push((attempt, since));
        if let Some(until) = task.pause.take() {
            self.backing_off.remove(&(until, index));
        }
        self.idle.remove(&index);
        self.orphaned.remove(&index);
        self.busy.insert(index);
        self.running += 1;
    }

    /// Ends a running attempt that gave no output. Unless another attempt runs, the task is idle at
    /// once or at `pause`.
    pub fn stop(&mut self, index: u32, attempt: Placed, cause: RetryCause, pause: Option<Millis>) {
        let task = &mut self.tasks[index as usize];
        task.running.retain(|(running, _)| *running != attempt);
        self.running -= 1;
        if task.running.is_empty() {
            if cause == RetryCause::WorkerLost {
                self.orphaned.insert(index);
            }
            task.replaces = Some((attempt, cause));
            task.pause = pause;
            self.busy.remove(&index);
            match pause {
                Some(until) => self.backing_off.insert((until, index)),
                None => self.idle.insert(index),
            };
        }
    }

    /// Makes a running attempt's output the task's, and returns the other attempts, which it has
    /// beaten.
    pub fn finish(
        &mut self,
        index: u32,
        attempt: Placed,
        digest: Digest,
        now: Millis,
    ) -> Vec<Placed> {
        let task = &mut self.tasks[index as usize];
        let running = std::mem::take(&mut task.running);
        let is_first = task.digest.replace(digest).is_none();
        self.running -= running.len() as u32;
        self.busy.remove(&index);
        self.done += u32::from(!self.outputs.is_live(index));
        if self.durable {
            self.outputs.set_stored(index, true);
        } else {
            self.move_output(index, Some(attempt));
        }
        self.accepted += u32::from(is_first);
        if let Some((_, Some(since))) = running.iter().find(|(running, _)| *running == attempt) {
            self.times.push_front(now.saturating_sub(*since));
            self.times.truncate(TIMES_KEPT);
        }
        running
            .into_iter()
            .map(|(other, _)| other)
            .filter(|other| *other != attempt)
            .collect()
    }

    /// Records which worker holds a task's output, if any does.
    fn move_output(&mut self, index: u32, held: Option<Placed>) {
        self.outputs.set_held(index, held);
        if let Some(held) = held {
            self.tasks[index as usize].replaces = Some((held, RetryCause::OutputLost));
        }
        if self.settled() {
            self.relocated.push(index);
        }
    }

    /// Forgets a worker's copy of an output, which it must hold.
    pub fn drop_held(&mut self, index: u32) {
        self.move_output(index, None);
        self.make_idle_if_lost(index);
    }

    /// Forgets the shuffle store's copy of an output, if it has one.
    pub fn drop_stored(&mut self, index: u32) {
        if self.outputs.is_stored(index) && !self.durable {
            self.outputs.set_stored(index, false);
            self.relocated.push(index);
            self.make_idle_if_lost(index);
        }
    }

    fn make_idle_if_lost(&mut self, index: u32) {
        if !self.outputs.is_live(index) {
            self.done -= 1;
            self.idle.insert(index);
        }
    }

    pub fn drop_outputs_of(&mut self, worker: WorkerId) {
        self.outputs.forget_copies_to(worker);
        for index in self.outputs.held_by(worker) {
            self.drop_held(index);
        }
    }

    /// Returns the slow attempts that run alone, once half of the stage is done and nothing else is
    /// left to start.
    pub fn stragglers(&self, now: Millis, at_least: Millis) -> Vec<(u32, Placed)> {
        let is_ending = self.idle.is_empty() && self.done as usize >= self.tasks.len() / 2;
        let Some(usual) = self.usual_time().filter(|_| is_ending) else {
            return Vec::new();
        };
        let limit = (usual * SLOW_FACTOR).max(at_least);
        let slow = |index: &u32| match self.tasks[*index as usize].running[..] {
            [(attempt, Some(since))] if now.saturating_sub(since) > limit => {
                Some((*index, attempt))
            }
            _ => None,
        };
        self.busy.iter().filter_map(slow).collect()
    }
}
