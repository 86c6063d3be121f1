//! Decides a stage's tasks from the sizes of its inputs, and gives the spec of each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use redeal_common::{AttemptId, Fault, Hasher, StageId, TaskId, WorkerId};
use redeal_proto::change_sink::Rule;
use redeal_proto::{RefineSink, ShuffleInput, Sink, Split, TaskSpec, WriteSink, sink};
use redeal_sql::{Branch, Stage, Tasks};

use super::{Execution, StageExecution, TaskExecution, Work};
use crate::sizing::{self, KeptSizing, NextStage, Share, WriteSizing, Writer};

/// What has come of sizing a stage.
pub(crate) enum Sizing {
    /// The stage has so many tasks.
    Tasks(u32),
    /// The stage was to be the writers. Another pass has taken its position, and they follow that.
    Inserted {
        inputs: Vec<StageId>,
        tasks: u32,
        writer_inputs: Vec<StageId>,
    },
}

impl Execution {
    /// Decides a stage's tasks, unless that has been done. All of its inputs must be accepted.
    pub fn size_stage(&mut self, id: StageId) -> Sizing {
        let stage = &self.stages[id as usize];
        if stage.tasks.is_none() {
            if let sink::Kind::Write(write) = &stage.plan.sink
                && self.router().is_some()
            {
                return self.size_write(id, write.clone());
            }
            if let Some(kept) = self.kept_sizing(id) {
                let shares = kept.shares(&BTreeMap::new()).into_iter();
                let writers = shares.map(|share| Writer::without_buckets(id, share.files));
                self.stages[id as usize].tasks = Some(writers.map(writing).collect());
                return Sizing::Tasks(self.task_count(id));
            }
            let mut tasks = Vec::new();
            for (position, branch) in stage.plan.branches.iter().enumerate() {
                let work = self.work_of(branch, &stage.plan.sink).into_iter();
                tasks.extend(work.map(|work| TaskExecution::new(position, work)));
            }
            self.stages[id as usize].tasks = Some(tasks);
        }
        Sizing::Tasks(self.task_count(id))
    }

    fn work_of(&self, branch: &Branch, sink: &sink::Kind) -> Vec<Work> {
        // A join holds one side of its task in memory, where it takes several times the bytes of its
        // blocks. An upsert sorts whole rows, which is faster while they fit the processor's cache.
        let is_upsert = matches!(sink, sink::Kind::Change(change) if change.rule() == Rule::Runs);
        let broadcasts = branch.broadcasts.iter();
        let broadcast = broadcasts.map(|stage| self.stages[*stage as usize].measured.bytes());
        let growth = sizing::growth_for_broadcast(broadcast.sum(), self.settings.input_size);
        let task_bytes = self.settings.input_size / 2 * growth;
        let bucket_bytes = if is_upsert {
            task_bytes / 8
        } else {
            task_bytes
        };
        match &branch.tasks {
            Tasks::Splits(splits) => sizing::runs_of_tasks(splits.len(), growth)
                .map(Work::Splits)
                .collect(),
            Tasks::Survivors(..) if Fault::SurvivorsLost.planted().is_some() => {
                vec![Work::Survivors(Vec::new())]
            }
            Tasks::Survivors(_, files) => sizing::survivors(files, &self.removed_rows, task_bytes)
                .into_iter()
                .map(Work::Survivors)
                .collect(),
            Tasks::Buckets(stages) => {
                let measured = |stage: &StageId| (*stage, &self.stages[*stage as usize].measured);
                let inputs: Vec<_> = stages.iter().map(measured).collect();
                let mut shares = sizing::share_out(&inputs, &branch.divisible, bucket_bytes);
                if Fault::BucketsLost.planted().is_some() {
                    shares[0] = Share::default();
                }
                shares
                    .into_iter()
                    .map(Box::new)
                    .map(Work::Buckets)
                    .collect()
            }
        }
    }

    /// Returns what decides how a stage's kept files are shared out, if it has any.
    fn kept_sizing(&self, id: StageId) -> Option<KeptSizing<'_>> {
        let plan = &self.stages[id as usize].plan;
        let sink::Kind::Write(write) = &plan.sink else {
            return None;
        };
        Some(KeptSizing {
            kept: plan.kept.as_ref()?,
            removed_rows: &self.removed_rows,
            target_file_size: write.target_file_size,
            input_size: self.settings.input_size,
        })
    }

    /// Sizes what follows the latest pass of a write, which is the stage before `id`.
    fn size_write(&mut self, id: StageId, mut sink: WriteSink) -> Sizing {
        let pass = id - 1;
        let measured = &self.stages[pass as usize].measured;
        let mut sizing = self.write_sizing.take().unwrap_or_else(|| {
            let layout = sink.layout.clone().unwrap_or_default();
            let mut sizing = WriteSizing::new(
                layout,
                sink.target_file_size,
                self.settings.input_size,
                measured,
            );
            if sink.keeps_partitions_whole {
                sizing.never_split_for_speed();
            }
            if let Some(kept) = self.kept_sizing(id) {
                sizing.keep(&kept, pass, measured);
            }
            sizing
        });
        let NextStage::Refine(scopes) = sizing.advance(pass, measured) else {
            sink.file_per_key = sizing.file_per_key;
            let mut writers = sizing.into_writers();
            if writers.is_empty() && sink.writes_empty_file {
                writers.push(Writer::without_buckets(pass, Vec::new()));
            }
            let tasks = writers.into_iter().map(writing);
            let stage = &mut self.stages[id as usize];
            stage.plan.sink = sink::Kind::Write(sink);
            stage.tasks = Some(tasks.collect());
            return Sizing::Tasks(self.task_count(id));
        };

        let mut tasks = Vec::new();
        for (routes, shares) in scopes {
            let routes = Arc::new(routes);
            let work = |share| Work::Refine(Box::new(share), Arc::clone(&routes));
            tasks.extend(
                shares
                    .into_iter()
                    .map(|share| TaskExecution::new(0, work(share))),
            );
        }
        let writer_inputs = [sizing.passes_read(), vec![id]].concat();
        self.write_sizing = Some(sizing);
        let writers = &mut self.stages[id as usize].plan;
        writers.read_passes(writer_inputs.clone());
        self.insert_pass().tasks = Some(tasks);
        Sizing::Inserted {
            inputs: vec![pass],
            tasks: self.task_count(id),
            writer_inputs,
        }
    }

    /// Puts a pass before the writers, which are the last stage.
    pub(super) fn insert_pass(&mut self) -> &mut StageExecution {
        let position = self.stages.len() - 1;
        let sink = sink::Kind::Refine(RefineSink::default());
        let plan = Stage::without_plan(vec![position as StageId - 1], sink);
        self.stages.insert(position, StageExecution::new(plan));
        &mut self.stages[position]
    }

    /// Notes that an attempt starts, and returns its spec.
    pub fn launch(&mut self, attempt: AttemptId, worker: WorkerId) -> TaskSpec {
        let stage = &mut self.stages[attempt.task.stage as usize];
        let task = stage.task_mut(attempt.task.index);
        let is_first = task.is_some_and(|task| !std::mem::replace(&mut task.launched, true));
        self.timeline.start(attempt, worker, is_first);
        stage
            .span
            .get_or_insert_with(|| Instant::now()..Instant::now());
        TaskSpec {
            attempt: Some(attempt.into()),
            ..self.spec(attempt.task)
        }
    }

    /// Returns what every attempt of a task is told.
    fn spec(&self, id: TaskId) -> TaskSpec {
        let stage = &self.stages[id.stage as usize];
        let task = &stage.tasks()[id.index as usize];
        let branch = &stage.plan.branches[task.branch];
        let whole = Share {
            buckets: 0..1,
            ..Share::default()
        };
        let broadcasts = branch.broadcasts.iter();
        let mut inputs: Vec<_> = broadcasts.map(|stage| self.input(*stage, &whole)).collect();
        let mut splits = Vec::new();
        let mut sink = stage.plan.sink.clone();
        match (&branch.tasks, &task.work) {
            (Tasks::Splits(all), Work::Splits(own)) => splits = all[own.clone()].concat(),
            (Tasks::Survivors(_, files), Work::Survivors(own)) => {
                splits.extend(own.iter().map(|at| self.without_removed_rows(&files[*at])));
            }
            (Tasks::Buckets(stages), Work::Buckets(share)) => {
                inputs.extend(stages.iter().map(|stage| self.input(*stage, share)));
            }
            (_, Work::Refine(share, routes)) => {
                inputs.push(self.input(id.stage - 1, share));
                sink = sink::Kind::Refine(RefineSink::clone(routes));
            }
            (_, Work::Write(writer)) if let sink::Kind::Write(write) = &mut sink => {
                if !writer.share.buckets.is_empty() {
                    inputs.push(self.input(writer.stage, &writer.share));
                }
                if let Some(kept) = &stage.plan.kept
                    && Fault::SurvivorsLost.planted().is_none()
                {
                    let files = writer.kept.iter().map(|at| &kept.files[*at]);
                    splits.extend(files.map(|file| self.without_removed_rows(file)));
                }
                write.unit_ends.clone_from(&writer.share.unit_ends);
                write.block_bytes_per_file = writer.bytes_per_file;
            }
            _ => {}
        }
        let seed = Hasher::default()
            .raw(&self.key.0)
            .number(id.stage.into())
            .number(id.index.into())
            .finish();
        TaskSpec {
            plan: branch.plan.clone(),
            seed: seed.0.to_vec().into(),
            tasks_in_stage: self.task_count(id.stage),
            memory: self.settings.task_memory,
            timezone: self.settings.timezone.clone(),
            splits,
            inputs,
            sink: Some(Sink { kind: Some(sink) }),
            ..TaskSpec::default()
        }
    }

    fn input(&self, stage: StageId, share: &Share) -> ShuffleInput {
        let part = share.part.filter(|part| part.stage == stage);
        let measured = &self.stages[stage as usize].measured;
        measured.input(stage, share.buckets.clone(), part)
    }

    fn without_removed_rows(&self, file: &Split) -> Split {
        let removed = self.removed_rows.positions_in(file.file_number);
        Split {
            removed_rows: removed.encode(),
            ..file.clone()
        }
    }
}

fn writing(writer: Writer) -> TaskExecution {
    TaskExecution::new(0, Work::Write(Box::new(writer)))
}
