//! Tells a task that kills its workers from workers that are taken away, and bounds how long a job
//! goes on under such losses without getting further.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{JobId, TaskId};

/// The unfinished tasks under which workers have died.
///
/// A worker that is killed from outside looks like one that its task has killed. But two things
/// show that workers die of other causes, and each starts every count again: a worker dies that ran
/// no suspect, or all the tasks of an earlier death have since finished.
#[derive(Debug, Default)]
pub(crate) struct Suspects {
    /// The deaths under each task since the counts last started.
    counts: BTreeMap<TaskId, u32>,
    /// For each death, the tasks that may still turn out to be its cause.
    deaths: Vec<BTreeSet<TaskId>>,
}

impl Suspects {
    /// Counts a worker's death against the tasks that it ran and that have never finished. Returns
    /// those that have reached `most` deaths.
    pub fn note_death(&mut self, tasks: &[TaskId], most: u32) -> Vec<TaskId> {
        if !tasks.iter().any(|task| self.counts.contains_key(task)) {
            self.start_again();
        }
        if !tasks.is_empty() {
            self.deaths.push(tasks.iter().copied().collect());
        }
        let mut guilty = Vec::new();
        for task in tasks {
            let deaths = self.counts.entry(*task).or_default();
            *deaths += 1;
            if *deaths >= most {
                guilty.push(*task);
            }
        }
        guilty
    }

    /// Forgets a task that has finished.
    pub fn clear(&mut self, task: TaskId) {
        if self.counts.remove(&task).is_some() && self.forget(|other| *other == task) {
            self.start_again();
        }
    }

    /// Forgets the tasks of a job that has ended.
    pub fn clear_job(&mut self, job: JobId) {
        self.counts.retain(|task, _| task.job != job);
        self.forget(|task| task.job == job);
    }

    /// Takes tasks off the deaths. Returns whether that leaves a death without any.
    fn forget(&mut self, is_gone: impl Fn(&TaskId) -> bool) -> bool {
        let before = self.deaths.len();
        self.deaths.retain_mut(|tasks| {
            tasks.retain(|task| !is_gone(task));
            !tasks.is_empty()
        });
        self.deaths.len() < before
    }

    fn start_again(&mut self) {
        for deaths in self.counts.values_mut() {
            *deaths = 0;
        }
    }
}

/// How far a job has got. Of two positions, the greater is the further.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    /// The tasks that have finished at some time.
    pub accepted: u32,
    /// The tasks whose output is live.
    pub done: u32,
}

/// Counts the lost workers that have set a job back since it was last further than ever before.
#[derive(Debug, Default)]
pub(crate) struct Headway {
    furthest: Position,
    pub losses: u32,
    /// The most workers that the cluster had at any of those losses.
    workers: u32,
    pub has_warned: bool,
}

impl Headway {
    pub fn note_position(&mut self, position: Position) {
        if position > self.furthest {
            *self = Self {
                furthest: position,
                has_warned: self.has_warned,
                ..Self::default()
            };
        }
    }

    /// Counts the loss of one of so many workers. Returns how many times over the job has now lost
    /// the whole cluster, so that one wave of preemptions counts the same at any size.
    pub fn note_loss(&mut self, workers: u32) -> u32 {
        self.losses += 1;
        self.workers = self.workers.max(workers);
        self.losses / self.workers.max(1)
    }
}
