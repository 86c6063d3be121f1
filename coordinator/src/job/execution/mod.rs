//! What the coordinator keeps about a running job: its tasks, and what their accepted attempts
//! reported. That is a few numbers for each task and for each bucket, never one for each pair.
//!
//! `tasks` decides each stage's tasks and gives their specs, `records` takes in what is accepted and
//! what earlier leaders stored, and `figures` adds it all up.

mod figures;
mod records;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use redeal_common::{Digest, StageId, TaskCounts, TaskId};
use redeal_proto::{Acceptance, OutputTotals, RefineSink, StoredRetry, WrittenFile, record, sink};
use redeal_scheduler::{JobShape, StageShape};
use redeal_sql::{Settings, Stage};
use redeal_table::{Partition, RowIdSet};

use super::bad_records::BadRecords;
use crate::observe::{StageProfile, Timeline};
use crate::sizing::{Measured, Share, WriteSizing, Writer};
pub(crate) use tasks::Sizing;

/// An execution is the state of one job's stages and tasks.
pub(crate) struct Execution {
    key: Digest,
    settings: Settings,
    stages: Vec<StageExecution>,
    submitted: Instant,
    pub retries: Vec<StoredRetry>,
    pub files: Vec<WrittenFile>,
    pub removed_rows: RowIdSet,
    pub bad_records: BadRecords,
    /// The partitions that the job turned out to depend on, beside those that its plan names.
    pub partitions_read: BTreeSet<Partition>,
    /// The number of new rows that the stage of changes found for no stored row.
    rows_inserted: u64,
    /// The number of its other new rows.
    rows_updated: u64,
    pub timeline: Timeline,
    /// This is set while the passes of a write are being decided.
    write_sizing: Option<WriteSizing>,
    /// The records other than acceptances that the journal has yet to get.
    unsaved: Vec<record::Kind>,
}

struct StageExecution {
    plan: Stage,
    /// The tasks are `None` until the stage is sized.
    tasks: Option<Vec<TaskExecution>>,
    accepted: usize,
    /// The acceptances that the journal has yet to get, and the totals of their output.
    unsaved: Vec<Acceptance>,
    unsaved_totals: OutputTotals,
    /// The totals of all other accepted tasks. They become `measured` when the last is among them.
    totals: OutputTotals,
    measured: Measured,
    /// The end of each range of buckets whose writer has finished, by its start.
    spent_buckets: BTreeMap<u32, u32>,
    shuffle_bytes: u64,
    shuffle_blocks: u64,
    fetch_requests: u64,
    spill_bytes: u64,
    profile: StageProfile,
    /// The span lasts from the first launch to the last accepted report.
    span: Option<Range<Instant>>,
}

impl StageExecution {
    fn new(plan: Stage) -> Self {
        Self {
            plan,
            tasks: None,
            accepted: 0,
            unsaved: Vec::new(),
            unsaved_totals: OutputTotals::default(),
            totals: OutputTotals::default(),
            measured: Measured::default(),
            spent_buckets: BTreeMap::new(),
            shuffle_bytes: 0,
            shuffle_blocks: 0,
            fetch_requests: 0,
            spill_bytes: 0,
            profile: StageProfile::default(),
            span: None,
        }
    }

    fn tasks(&self) -> &[TaskExecution] {
        self.tasks.as_deref().unwrap_or_default()
    }

    fn task_mut(&mut self, index: u32) -> Option<&mut TaskExecution> {
        self.tasks.as_mut()?.get_mut(index as usize)
    }
}

struct TaskExecution {
    branch: usize,
    work: Work,
    counts: TaskCounts,
    /// The rows received from each stage whose output the task read to its end.
    rows_received_from: Vec<(StageId, u64)>,
    launched: bool,
    /// This is known once the task is accepted.
    outcome: Option<Outcome>,
}

impl TaskExecution {
    fn new(branch: usize, work: Work) -> Self {
        Self {
            branch,
            work,
            counts: TaskCounts::default(),
            rows_received_from: Vec::new(),
            launched: false,
            outcome: None,
        }
    }
}

/// What every attempt of a task gives, and how long the accepted one took.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub digest: Digest,
    pub blocks_digest: u64,
    wall_ms: u64,
}

/// A task's part of its branch's input.
enum Work {
    /// The task reads the splits of these planned tasks.
    Splits(Range<usize>),
    /// The task reads the files at these positions among the branch's files.
    Survivors(Vec<usize>),
    /// The task reads the same buckets of each of the branch's stages.
    Buckets(Box<Share>),
    /// The task deals a share of the last pass of a write anew.
    Refine(Box<Share>, Arc<RefineSink>),
    Write(Box<Writer>),
    /// The task finished under an earlier leader, and will never run again.
    Past,
}

impl Execution {
    pub fn new(stages: Vec<Stage>, key: Digest, settings: Settings) -> Self {
        Self {
            key,
            settings,
            stages: stages.into_iter().map(StageExecution::new).collect(),
            submitted: Instant::now(),
            retries: Vec::new(),
            files: Vec::new(),
            removed_rows: RowIdSet::default(),
            bad_records: BadRecords::default(),
            partitions_read: BTreeSet::new(),
            rows_inserted: 0,
            rows_updated: 0,
            timeline: Timeline::default(),
            write_sizing: None,
            unsaved: Vec::new(),
        }
    }

    pub fn shape(&self) -> JobShape {
        let stage = |stage: &StageExecution| StageShape {
            inputs: stage.plan.inputs(),
            durable: matches!(stage.plan.sink, sink::Kind::Write(_)),
        };
        JobShape {
            stages: self.stages.iter().map(stage).collect(),
            task_memory: self.settings.task_memory,
            max_slots: self.settings.max_slots,
            worker_wait: self.settings.worker_wait.as_millis() as u64,
            task_timeout: self.settings.task_timeout.as_millis() as u64,
            speculate_after: self
                .settings
                .speculation
                .map(|after| after.as_millis() as u64),
        }
    }

    pub fn last_stage(&self) -> Option<StageId> {
        (self.stages.len() as StageId).checked_sub(1)
    }

    /// Returns the stage that writes files, if there is one.
    pub fn writer(&self) -> Option<StageId> {
        self.last_stage()
            .filter(|last| matches!(self.stages[*last as usize].plan.sink, sink::Kind::Write(_)))
    }

    /// Returns the stage that finds the rows to change, if there is one.
    pub fn finder(&self) -> Option<StageId> {
        let finds = |stage: &StageExecution| matches!(stage.plan.sink, sink::Kind::Change(_));
        self.stages.iter().position(finds).map(|at| at as StageId)
    }

    /// Says whether the job writes its changes to a change data feed too.
    pub fn writes_change_data(&self) -> bool {
        let mut sinks = self.stages.iter().map(|stage| &stage.plan.sink);
        sinks.any(|sink| matches!(sink, sink::Kind::Change(change) if change.feeds))
    }

    /// Returns the stage that sends rows toward the writers first, if there is one.
    pub fn router(&self) -> Option<StageId> {
        let routes = |stage: &StageExecution| matches!(stage.plan.sink, sink::Kind::Route(_));
        self.stages.iter().position(routes).map(|at| at as StageId)
    }

    /// Returns the number of a stage's tasks, which is 0 until it is sized.
    pub fn task_count(&self, stage: StageId) -> u32 {
        self.stages[stage as usize].tasks().len() as u32
    }

    /// Returns the stages that the tasks of a stage read, if those tasks are known.
    pub fn inputs_of(&self, stage: StageId) -> Vec<StageId> {
        let stage = self.stages.get(stage as usize);
        let sized = stage.filter(|stage| stage.tasks.is_some());
        sized.map(|stage| stage.plan.inputs()).unwrap_or_default()
    }

    /// Returns the buckets of a stage that no task will read again, as a `CopyOrder` has them.
    pub fn spent_buckets(&self, stage: StageId) -> BTreeMap<u32, u32> {
        self.stages[stage as usize].spent_buckets.clone()
    }

    /// Returns what a task has given, if it is accepted.
    pub fn outcome(&self, task: TaskId) -> Option<Outcome> {
        let stage = self.stages.get(task.stage as usize)?;
        stage.tasks().get(task.index as usize)?.outcome
    }
}
