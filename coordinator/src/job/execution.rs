//! What the coordinator keeps about a running job: its tasks' specs, and what their accepted
//! attempts reported.
//!
//! That is a few numbers for each task and for each bucket, never one for each pair of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

use redeal_client::{Report, Retry, StageReport};
use redeal_common::{
    AttemptId, Digest, Error, Fault, Hasher, Ledger, Result, Shuffle, StageId, TaskCounts, TaskId,
    WorkerId,
};
use redeal_proto::change_sink::Rule;
use redeal_proto::{
    Acceptance, BucketSize, MapOutput, ShuffleInput, Sink, Split, StoredRetry, TaskOutput,
    TaskSpec, WrittenFile, digest_from, required, sink,
};
use redeal_scheduler::{Accepted, JobShape, StageShape};
use redeal_sql::{Settings, Stage, Tasks};
use redeal_table::{Partition, RowIdSet};

use crate::observe::{JobDetail, StageNode, Timeline};
use crate::sizing::{self, BucketShare, MergedMapOutputStats};

/// An execution is the state of one job's stages and tasks.
pub(crate) struct Execution {
    key: Digest,
    settings: Settings,
    stages: Vec<StageExecution>,
    submitted: Instant,
    pub retries: Vec<StoredRetry>,
    pub files: Vec<WrittenFile>,
    pub removed_rows: RowIdSet,
    /// The partitions that the job turned out to depend on, beside those that its plan names.
    pub partitions_read: BTreeSet<Partition>,
    /// The number of new rows that the stage of changes found for no stored row.
    rows_inserted: u64,
    pub timeline: Timeline,
}

struct StageExecution {
    plan: Stage,
    tasks: Vec<TaskExecution>,
    buckets: Vec<BucketSize>,
    map_output_stats: MergedMapOutputStats,
    spill_bytes: u64,
    /// The span lasts from the first launch to the last accepted report.
    span: Option<Range<Instant>>,
}

struct TaskExecution {
    branch: usize,
    share: Share,
    counts: TaskCounts,
    /// The rows received from each stage whose output the task read to its end.
    rows_received_from: BTreeMap<StageId, u64>,
    launched: bool,
    /// The task's time is known once the task is accepted.
    wall_ms: Option<u64>,
}

/// A task's part of its branch's input.
enum Share {
    Splits(usize),
    /// The task reads the files at these positions among the branch's files.
    Survivors(Vec<usize>),
    Buckets(BucketShare),
}

impl Execution {
    pub fn new(stages: Vec<Stage>, key: Digest, settings: Settings) -> Self {
        let stage = |plan: Stage| {
            let buckets = match &plan.sink {
                sink::Kind::Hash(hash) => hash.buckets,
                sink::Kind::Route(route) => {
                    route.layout.as_ref().map_or(0, |layout| layout.buckets())
                }
                sink::Kind::Range(range) => range.buckets,
                sink::Kind::Change(_) => redeal_proto::CHANGE_BUCKETS,
                sink::Kind::Gather(_) => 1,
                sink::Kind::Write(_) => 0,
            };
            let buckets = vec![BucketSize::default(); buckets as usize];
            StageExecution {
                plan,
                tasks: Vec::new(),
                buckets,
                map_output_stats: MergedMapOutputStats::default(),
                spill_bytes: 0,
                span: None,
            }
        };
        let stages = stages.into_iter().map(stage).collect();
        Self {
            key,
            settings,
            stages,
            submitted: Instant::now(),
            retries: Vec::new(),
            files: Vec::new(),
            removed_rows: RowIdSet::default(),
            partitions_read: BTreeSet::new(),
            rows_inserted: 0,
            timeline: Timeline::default(),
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

    /// Takes in what earlier leaders stored, in their order: a stage's inputs were all accepted
    /// before its first task.
    pub fn replay(
        &mut self,
        accepted: Vec<Acceptance>,
        retries: Vec<StoredRetry>,
    ) -> Result<Vec<Accepted>> {
        self.retries = retries;
        let mut replayed = Vec::new();
        for acceptance in accepted {
            let attempt = AttemptId::from(required(acceptance.attempt, "attempt")?);
            let output = required(acceptance.output, "output")?;
            let task = attempt.task;
            if task.stage as usize >= self.stages.len() || task.index >= self.size_stage(task.stage)
            {
                return Err(Error::internal(format!("the plan has no {task}")));
            }
            self.accept(task, &output)?;
            replayed.push(Accepted {
                attempt,
                worker: WorkerId(acceptance.worker),
                digest: digest_from(&output.digest)?,
            });
        }
        Ok(replayed)
    }

    /// Decides a stage's tasks from the sizes of its inputs, and returns their number.
    pub fn size_stage(&mut self, id: StageId) -> u32 {
        let (earlier, rest) = self.stages.split_at_mut(id as usize);
        let StageExecution { plan, tasks, .. } = &mut rest[0];
        if !tasks.is_empty() {
            return tasks.len() as u32;
        }
        for (position, branch) in plan.branches.iter().enumerate() {
            let shares: Vec<_> = match &branch.tasks {
                Tasks::Splits(splits) => (0..splits.len()).map(Share::Splits).collect(),
                Tasks::Survivors(..) if Fault::SurvivorsLost.planted().is_some() => {
                    vec![Share::Survivors(Vec::new())]
                }
                Tasks::Survivors(_, files) => sizing::survivors(files, &self.removed_rows)
                    .into_iter()
                    .map(Share::Survivors)
                    .collect(),
                Tasks::Buckets(inputs) => {
                    let inputs: Vec<_> = inputs
                        .iter()
                        .map(|input| &earlier[*input as usize])
                        .collect();
                    share_out(&inputs, &mut plan.sink)
                        .into_iter()
                        .map(Share::Buckets)
                        .collect()
                }
            };
            tasks.extend(shares.into_iter().map(|share| TaskExecution {
                branch: position,
                share,
                counts: TaskCounts::default(),
                rows_received_from: BTreeMap::new(),
                launched: false,
                wall_ms: None,
            }));
        }
        tasks.len() as u32
    }

    /// Returns an attempt's spec. `locate` gives the live outputs of a stage. Apart from those,
    /// every attempt of a task gets the same spec.
    pub fn launch(
        &mut self,
        attempt: AttemptId,
        worker: WorkerId,
        locate: impl Fn(StageId) -> Vec<MapOutput>,
    ) -> TaskSpec {
        let TaskId {
            stage: id, index, ..
        } = attempt.task;
        let stage = &mut self.stages[id as usize];
        let is_first = !std::mem::replace(&mut stage.tasks[index as usize].launched, true);
        self.timeline.start(attempt, worker, is_first);
        stage
            .span
            .get_or_insert_with(|| Instant::now()..Instant::now());

        let stage = &self.stages[id as usize];
        let task = &stage.tasks[index as usize];
        let branch = &stage.plan.branches[task.branch];
        let input = |stage: &StageId, range: Range<u32>, slice| ShuffleInput {
            slice,
            stage: *stage,
            first_bucket: range.start,
            buckets: self.stages[*stage as usize].buckets[range.start as usize..range.end as usize]
                .to_vec(),
            maps: locate(*stage),
        };
        let mut inputs: Vec<_> = branch
            .broadcasts
            .iter()
            .map(|stage| input(stage, 0..1, None))
            .collect();
        let mut splits = Vec::new();
        match (&branch.tasks, &task.share) {
            (Tasks::Splits(all), Share::Splits(at)) => splits.clone_from(&all[*at]),
            (Tasks::Survivors(_, files), Share::Survivors(own)) => {
                let without_doomed = |file: &Split| Split {
                    removed_rows: self.removed_rows.positions_in(file.file_number).encode(),
                    ..file.clone()
                };
                splits.extend(own.iter().map(|at| without_doomed(&files[*at])));
            }
            (Tasks::Buckets(stages), Share::Buckets(share)) => inputs.extend(
                stages
                    .iter()
                    .map(|stage| input(stage, share.buckets.clone(), share.slice)),
            ),
            _ => {}
        }
        let seed = Hasher::default()
            .raw(&self.key.0)
            .number(id.into())
            .number(index.into())
            .finish();
        TaskSpec {
            attempt: Some(attempt.into()),
            plan: branch.plan.clone(),
            seed: seed.0.to_vec().into(),
            tasks_in_stage: stage.tasks.len() as u32,
            memory: self.settings.task_memory,
            timezone: self.settings.timezone.clone(),
            splits,
            inputs,
            sink: Some(Sink {
                kind: Some(stage.plan.sink.clone()),
            }),
        }
    }

    /// Adds the output of a task's accepted attempt to the totals.
    pub fn accept(&mut self, id: TaskId, output: &TaskOutput) -> Result<()> {
        let stage = &mut self.stages[id.stage as usize];
        for (bucket, size) in &output.buckets {
            let total = stage
                .buckets
                .get_mut(*bucket as usize)
                .ok_or_else(|| Error::internal(format!("{id} filled an unknown bucket")))?;
            total.rows += size.rows;
            total.bytes += size.bytes;
        }
        if let Some(stats) = &output.stats {
            stage.map_output_stats.add(stats);
        }
        stage.spill_bytes += output.spill_bytes;
        if let Some(span) = &mut stage.span {
            span.end = Instant::now();
        }
        let task = &mut stage.tasks[id.index as usize];
        task.counts = output.counts.unwrap_or_default().into();
        task.rows_received_from
            .clone_from(&output.rows_received_from);
        task.launched = true;
        task.wall_ms = Some(output.wall_ms);
        self.files.extend_from_slice(&output.files);
        for partition in &output.partitions_read {
            let values = partition.values.iter().map(|key| key.value.clone());
            self.partitions_read.insert(values.collect());
        }
        self.rows_inserted += output.rows_inserted;
        self.removed_rows.add_encoded(&output.removed_rows)
    }

    pub fn ledger(&self) -> Ledger {
        Ledger::new(
            self.stages
                .iter()
                .map(|stage| stage.tasks.iter().map(|task| task.counts).collect())
                .collect(),
        )
    }

    /// Returns every reading of a stage's output, except the writers', who may share buckets.
    pub fn shuffles(&self) -> Vec<Shuffle> {
        let mut shuffles = Vec::new();
        for (reader, stage) in (0..).zip(&self.stages) {
            if Some(reader) == self.writer() {
                continue;
            }
            let mut received = BTreeMap::<(usize, StageId), u64>::new();
            for task in &stage.tasks {
                let branch = &stage.plan.branches[task.branch];
                for &feeder in &branch.broadcasts {
                    shuffles.push(Shuffle {
                        feeder,
                        reader,
                        rows_received: self.rows_received(task, feeder, 0..1),
                    });
                }
                if let (Tasks::Buckets(feeders), Share::Buckets(share)) =
                    (&branch.tasks, &task.share)
                {
                    for &feeder in feeders {
                        *received.entry((task.branch, feeder)).or_default() +=
                            self.rows_received(task, feeder, share.buckets.clone());
                    }
                }
            }
            for ((_, feeder), rows_received) in received {
                shuffles.push(Shuffle {
                    feeder,
                    reader,
                    rows_received,
                });
            }
        }
        shuffles
    }

    /// Counts the rows that a task got from its buckets of a stage. A task that needed only some of
    /// them, as under a `LIMIT`, counts with all.
    fn rows_received(&self, task: &TaskExecution, feeder: StageId, buckets: Range<u32>) -> u64 {
        if let Some(rows) = task.rows_received_from.get(&feeder) {
            return *rows;
        }
        let sizes = &self.stages[feeder as usize].buckets;
        buckets.map(|bucket| sizes[bucket as usize].rows).sum()
    }

    /// Returns the number of rows that the job inserts, changes or deletes, each counted once, if it
    /// is a job that changes rows in place.
    pub fn rows_changed(&self) -> Option<u64> {
        self.stages
            .iter()
            .any(|stage| matches!(stage.plan.sink, sink::Kind::Change(_)))
            .then(|| self.rows_inserted + self.removed_rows.count())
    }

    pub fn detail(&self) -> JobDetail {
        let node = |StageExecution { plan, tasks, .. }: &StageExecution| {
            let done = tasks.iter().filter(|task| task.wall_ms.is_some());
            let mut rows: Vec<_> = done.map(|task| task.counts.rows_in()).collect();
            rows.sort_unstable();
            StageNode {
                purpose: plan.purpose(),
                inputs: plan.inputs(),
                scans: plan.scans(),
                tasks: tasks.len(),
                done: rows.len(),
                median_task_rows: rows.get(rows.len() / 2).copied().unwrap_or(0),
                largest_task_rows: rows.last().copied().unwrap_or(0),
            }
        };
        JobDetail {
            graph: self.stages.iter().map(node).collect(),
            timeline: self.timeline.clone(),
            receipt: None,
        }
    }

    /// Writes the ledger, the retries and each stage's figures into the report.
    pub fn describe(&self, report: &mut Report) {
        let millis = |from: Instant, to: Instant| to.duration_since(from).as_millis() as u64;
        report.ledger = self.ledger().totals();
        let retry = |retry: &StoredRetry| {
            let attempt = retry.attempt.unwrap_or_default();
            Retry {
                stage: attempt.stage,
                task: attempt.task,
                attempt: attempt.number,
                worker: WorkerId(retry.worker).to_string(),
                cause: retry.cause.clone(),
            }
        };
        report.retries = self.retries.iter().map(retry).collect();
        let first_launch = self
            .stages
            .iter()
            .filter_map(|stage| stage.span.as_ref())
            .map(|span| span.start)
            .min();
        report.queued_ms = millis(self.submitted, first_launch.unwrap_or_else(Instant::now));
        for ((id, stage), counts) in (0..).zip(&self.stages).zip(&report.ledger) {
            let retries = report
                .retries
                .iter()
                .filter(|retry| retry.stage == id)
                .count();
            let mut times: Vec<_> = stage.tasks.iter().filter_map(|task| task.wall_ms).collect();
            times.sort_unstable();
            let is_result = matches!(stage.plan.sink, sink::Kind::Gather(gather) if gather.plain);
            report.stages.push(StageReport {
                tasks: stage.tasks.len(),
                attempts: (stage.tasks.iter().filter(|task| task.launched).count() + retries)
                    as u32,
                rows_in: counts.rows_in(),
                rows_out: counts.rows_out(),
                shuffle_bytes: if is_result {
                    0
                } else {
                    stage.buckets.iter().map(|size| size.bytes).sum()
                },
                spill_bytes: stage.spill_bytes,
                wall_ms: stage
                    .span
                    .as_ref()
                    .map_or(0, |span| millis(span.start, span.end)),
                median_task_ms: times.get(times.len() / 2).copied().unwrap_or(0),
                slowest_task_ms: times.last().copied().unwrap_or(0),
            });
        }
    }
}

/// Groups the buckets of a stage's inputs into its tasks.
fn share_out(inputs: &[&StageExecution], sink: &mut sink::Kind) -> Vec<BucketShare> {
    let is_upsert = matches!(sink, sink::Kind::Change(change) if change.rule() == Rule::Runs);
    let most = if is_upsert {
        sizing::MAX_UPSERT_BYTES
    } else {
        sizing::MAX_TASK_BYTES
    };
    if let (sink::Kind::Write(write), [feeder]) = (sink, inputs) {
        return feeder.map_output_stats.share_out(&feeder.buckets, write);
    }
    let count = inputs.first().map_or(0, |input| input.buckets.len());
    let bytes: Vec<u64> = (0..count)
        .map(|bucket| inputs.iter().map(|input| input.buckets[bucket].bytes).sum())
        .collect();
    let mut ranges = sizing::by_size(&bytes, most);
    if Fault::BucketsLost.planted().is_some() {
        ranges[0] = 0..0;
    }
    ranges.into_iter().map(BucketShare::whole).collect()
}
