//! Takes in what tasks report, and makes and replays the journal's records of that.
//!
//! A large job saves its records in batches, each with the totals of its tasks' output, so that the
//! journal grows with tasks plus buckets. That is safe because nothing reads a stage before its last
//! batch is stored. A task whose batch died with its leader is offered again by its worker.

use std::collections::BTreeSet;
use std::time::Instant;

use redeal_common::{AttemptId, Error, Result, TaskId, WorkerId};
use redeal_proto::record::Kind as Record;
use redeal_proto::{
    Acceptance, Attempt, OutputTotals, SAMPLES_PER_FILE, StoredRetry, TaskOutput, digest_from,
    required, sink,
};
use redeal_scheduler::Accepted;

use super::{Execution, Outcome, StageExecution, TaskExecution, Work};
use crate::sizing::{Measured, add_totals, totals_of};

/// A batch is due once it has a record for one in this many of the job's tasks.
const TASKS_PER_RECORD: usize = 128;
/// The most bytes of a bucket whose tasks are not known, which bounds how uneven its parts are.
const MAX_GRAIN: u64 = 16 << 20;

impl Execution {
    /// Takes in the output of a task's accepted attempt.
    pub fn accept(
        &mut self,
        attempt: AttemptId,
        worker: WorkerId,
        mut output: TaskOutput,
    ) -> Result<()> {
        self.note_output(attempt.task, &output)?;
        // These are values of rows, which the journal is not to hold.
        output.frequent_keys.clear();
        let grain = self.grain();
        let stage = &mut self.stages[attempt.task.stage as usize];
        let buckets = std::mem::take(&mut output.buckets);
        let totals = totals_of(attempt.task.index, buckets, output.stats.take(), grain);
        add_totals(&mut stage.unsaved_totals, totals);
        stage.unsaved.push(Acceptance {
            attempt: Some(attempt.into()),
            worker: worker.0,
            output: Some(output),
            totals: None,
        });
        Ok(())
    }

    /// A write must know its buckets finely enough to cut them into files.
    fn grain(&self) -> u64 {
        match self.stages.last().map(|stage| &stage.plan.sink) {
            Some(sink::Kind::Write(write)) => {
                MAX_GRAIN.min(write.target_file_size / SAMPLES_PER_FILE)
            }
            _ => MAX_GRAIN,
        }
    }

    fn note_output(&mut self, id: TaskId, output: &TaskOutput) -> Result<()> {
        let unknown = || Error::internal(format!("the plan has no {id}"));
        let stage = self.stages.get_mut(id.stage as usize).ok_or_else(unknown)?;
        let task = stage.task_mut(id.index).ok_or_else(unknown)?;
        // A worker that has only copied an output has no counts to offer.
        task.counts = required(output.counts, "counts")?.into();
        let set_aside = output
            .set_aside
            .iter()
            .map(|split| split.records.len() as u64);
        if set_aside.sum::<u64>() != task.counts.bad_records {
            return Err(Error::internal(format!(
                "{id} has not reported the bad records that it counted"
            )));
        }
        task.rows_received_from = output.rows_received_from.clone().into_iter().collect();
        task.launched = true;
        task.outcome = Some(Outcome {
            digest: digest_from(&output.digest)?,
            blocks_digest: output.blocks_digest,
            wall_ms: output.wall_ms,
        });
        let spent = match &task.work {
            Work::Write(writer)
                if writer.share.part.is_none() && !writer.share.buckets.is_empty() =>
            {
                Some((writer.stage, writer.share.buckets.clone()))
            }
            _ => None,
        };
        let branch = task.branch;
        stage.profile.add(branch, output);
        stage.fetch_requests += output.fetch_requests;
        stage.accepted += 1;
        stage.shuffle_bytes += output.buckets.values().map(|size| size.bytes).sum::<u64>();
        stage.shuffle_blocks += output.blocks;
        stage.spill_bytes += output.spill_bytes;
        if let Some(span) = &mut stage.span {
            span.end = Instant::now();
        }
        if let Some((pass, buckets)) = spent {
            let spent = &mut self.stages[pass as usize].spent_buckets;
            spent.insert(buckets.start, buckets.end);
        }
        self.files.extend_from_slice(&output.files);
        for partition in &output.partitions_read {
            let values = partition.values.iter().map(|key| key.value.clone());
            self.partitions_read.insert(values.collect());
        }
        for split in &output.set_aside {
            self.bad_records.add(split)?;
        }
        self.rows_inserted += output.rows_inserted;
        self.rows_updated += output.rows_updated;
        self.removed_rows.add_encoded(&output.removed_rows)
    }

    pub fn note_retry(&mut self, retry: StoredRetry) {
        self.retries.push(retry.clone());
        self.unsaved.push(Record::Retried(retry));
    }

    pub fn note_stored(&mut self, task: TaskId) {
        let unnumbered = AttemptId { task, number: 0 };
        self.unsaved.push(Record::Uploaded(unnumbered.into()));
    }

    /// Returns whether the unsaved records are many, or complete a stage.
    pub fn has_batch_due(&self) -> bool {
        let mut tasks = 0;
        let mut unsaved = self.unsaved.len();
        for stage in &self.stages {
            if !stage.unsaved.is_empty() && stage.accepted == stage.tasks().len() {
                return true;
            }
            tasks += stage.tasks().len();
            unsaved += stage.unsaved.len();
        }
        unsaved > tasks / TASKS_PER_RECORD
    }

    /// Returns the unsaved records, which must be stored together.
    pub fn take_batch(&mut self) -> Vec<Record> {
        let mut batch = Vec::new();
        for stage in &mut self.stages {
            let Some(last) = stage.unsaved.last_mut() else {
                continue;
            };
            let totals = std::mem::take(&mut stage.unsaved_totals);
            last.totals = Some(totals.clone());
            batch.extend(stage.unsaved.drain(..).map(Record::Accepted));
            stage.add_saved(totals);
        }
        batch.append(&mut self.unsaved);
        batch
    }

    /// Takes in what earlier leaders of this build stored about a job that goes on. A stage's inputs
    /// were all accepted before its first task.
    pub fn replay(
        &mut self,
        accepted: Vec<Acceptance>,
        uploaded: &[Attempt],
    ) -> Result<Vec<Accepted>> {
        let uploaded: BTreeSet<_> = uploaded
            .iter()
            .map(|task| (task.stage, task.task))
            .collect();
        let mut replayed = Vec::new();
        for acceptance in accepted {
            let attempt = AttemptId::from(required(acceptance.attempt, "attempt")?);
            let TaskId { stage, index, .. } = attempt.task;
            if (stage as usize) < self.stages.len() {
                self.size_stage(stage);
            }
            replayed.push(Accepted {
                attempt,
                worker: WorkerId(acceptance.worker),
                digest: self.replay_one(attempt.task, acceptance)?.digest,
                is_stored: uploaded.contains(&(stage, index)),
            });
        }
        Ok(replayed)
    }

    /// Takes in the records of a job whose tasks have all finished. The tasks are taken as they were
    /// stored, since another build may have sized them.
    pub fn replay_finished(&mut self, accepted: Vec<Acceptance>) -> Result<()> {
        let mut counts = Vec::new();
        for acceptance in &accepted {
            let Attempt { stage, task, .. } = required(acceptance.attempt, "attempt")?;
            if stage.max(task) as usize > accepted.len() + self.stages.len() {
                return Err(Error::internal("the journal lacks some of the job's tasks"));
            }
            counts.resize(counts.len().max(stage as usize + 1), 0);
            counts[stage as usize] = counts[stage as usize].max(task as usize + 1);
        }
        if counts.iter().sum::<usize>() != accepted.len() {
            return Err(Error::internal("the journal lacks some of the job's tasks"));
        }
        while self.writer().is_some() && self.stages.len() < counts.len() {
            self.insert_pass();
        }
        for (stage, count) in self.stages.iter_mut().zip(counts) {
            let tasks = (0..count).map(|_| TaskExecution::new(0, Work::Past));
            stage.tasks = Some(tasks.collect());
        }
        for acceptance in accepted {
            let attempt = AttemptId::from(required(acceptance.attempt, "attempt")?);
            self.replay_one(attempt.task, acceptance)?;
        }
        Ok(())
    }

    fn replay_one(&mut self, task: TaskId, acceptance: Acceptance) -> Result<Outcome> {
        self.note_output(task, &required(acceptance.output, "output")?)?;
        if let Some(totals) = acceptance.totals {
            let stage = &mut self.stages[task.stage as usize];
            let sizes = totals.buckets.values().filter_map(|total| total.size);
            stage.shuffle_bytes += sizes.map(|size| size.bytes).sum::<u64>();
            stage.add_saved(totals);
        }
        required(self.outcome(task), "outcome")
    }
}

impl StageExecution {
    /// Adds the totals of the tasks that have been accepted since the last call.
    fn add_saved(&mut self, totals: OutputTotals) {
        add_totals(&mut self.totals, totals);
        if self.accepted == self.tasks().len() {
            self.measured = Measured::new(std::mem::take(&mut self.totals));
        }
    }
}
