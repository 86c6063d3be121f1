//! Adds up a job's tasks, for its ledger, its report and its page.

use std::collections::BTreeMap;
use std::time::Instant;

use redeal_client::{Report, Retry, StageReport};
use redeal_common::{Ledger, Shuffle, StageId, WorkerId};
use redeal_proto::{StoredRetry, sink};
use redeal_sql::Tasks;
use redeal_storage::redact;
use redeal_table::RowChanges;

use super::{Execution, StageExecution, TaskExecution, Work};
use crate::observe::{HotValue, JobDetail, StageNode};
use crate::sizing::Share;

impl TaskExecution {
    /// Returns the rows that the task got from a stage, if it read them to their end.
    fn rows_from(&self, feeder: StageId) -> Option<u64> {
        let mut received = self.rows_received_from.iter();
        received.find_map(|(stage, rows)| (*stage == feeder).then_some(*rows))
    }
}

impl StageExecution {
    /// Returns the times of the accepted attempts, ascending.
    fn task_times(&self) -> Vec<u64> {
        let outcomes = self.tasks().iter().filter_map(|task| task.outcome);
        let mut times: Vec<_> = outcomes.map(|outcome| outcome.wall_ms).collect();
        times.sort_unstable();
        times
    }

    fn has_slow_task(&self) -> bool {
        const SLOW_FACTOR: u64 = 4;
        const MIN_SLOW_MS: u64 = 500;
        let times = self.task_times();
        let is_slow =
            |slowest: &u64| *slowest >= (SLOW_FACTOR * times[times.len() / 2]).max(MIN_SLOW_MS);
        times.last().is_some_and(is_slow)
    }

    fn rows_out(&self) -> u64 {
        self.tasks().iter().map(|task| task.counts.rows_out()).sum()
    }
}

impl Execution {
    pub fn ledger(&self) -> Ledger {
        let counts =
            |stage: &StageExecution| stage.tasks().iter().map(|task| task.counts).collect();
        Ledger::new(self.stages.iter().map(counts).collect())
    }

    /// Returns every reading of a stage's output, except those on the way to the writers.
    pub fn shuffles(&self) -> Vec<Shuffle> {
        let mut shuffles = Vec::new();
        for (reader, stage) in (0..).zip(&self.stages) {
            let mut readings = BTreeMap::<(usize, StageId), Vec<_>>::new();
            for task in stage.tasks() {
                let branch = &stage.plan.branches[task.branch];
                for &feeder in &branch.broadcasts {
                    let all = self.stages[feeder as usize].measured.rows(0..1);
                    shuffles.push(Shuffle {
                        feeder,
                        reader,
                        rows_received: task.rows_from(feeder).unwrap_or(all),
                    });
                }
                if let (Tasks::Buckets(feeders), Work::Buckets(share)) = (&branch.tasks, &task.work)
                {
                    for &feeder in feeders {
                        let reading = readings.entry((task.branch, feeder)).or_default();
                        reading.push((share.as_ref(), task.rows_from(feeder)));
                    }
                }
            }
            for ((_, feeder), reading) in readings {
                shuffles.push(Shuffle {
                    feeder,
                    reader,
                    rows_received: self.rows_received(feeder, &reading),
                });
            }
        }
        shuffles
    }

    /// Counts the rows that some tasks together got from a stage, given the share and the rows of
    /// each. Buckets of which a task needed only some rows, as under a `LIMIT`, count with all. So
    /// does a bucket that several tasks each read whole, and it counts once.
    fn rows_received(&self, feeder: StageId, reading: &[(&Share, Option<u64>)]) -> u64 {
        let measured = &self.stages[feeder as usize].measured;
        let of_buckets = |tasks: &[(&Share, Option<u64>)]| {
            let (share, first) = tasks[0];
            let received = match share.part {
                Some(part) if part.stage == feeder => tasks.iter().map(|(_, rows)| *rows).sum(),
                _ => first,
            };
            received.unwrap_or_else(|| measured.rows(share.buckets.clone()))
        };
        let same_buckets = reading.chunk_by(|(one, _), (next, _)| one.buckets == next.buckets);
        same_buckets.map(of_buckets).sum()
    }

    /// Returns the number of rows that the job inserts, changes or deletes, each counted once, if it
    /// is a job that changes rows in place.
    pub fn rows_changed(&self) -> Option<u64> {
        self.stages
            .iter()
            .any(|stage| matches!(stage.plan.sink, sink::Kind::Change(_)))
            .then(|| self.rows_inserted + self.removed_rows.count())
    }

    /// Tells those rows apart by what has become of them.
    pub fn row_changes(&self) -> Option<RowChanges> {
        self.rows_changed().map(|_| RowChanges {
            inserted: self.rows_inserted,
            updated: self.rows_updated,
            deleted: self.removed_rows.count().saturating_sub(self.rows_updated),
        })
    }

    fn hot_inputs_of(&self, reader: &StageExecution) -> Vec<HotValue> {
        let is_skewed = reader.has_slow_task();
        let from = |id: StageId| {
            let feeder = &self.stages[id as usize];
            (feeder.profile).hot_values(id, &feeder.plan, feeder.rows_out(), is_skewed)
        };
        reader.plan.inputs().into_iter().flat_map(from).collect()
    }

    pub fn detail(&self) -> JobDetail {
        let node = |stage: &StageExecution| {
            let plan = &stage.plan;
            let tasks = stage.tasks();
            let done = tasks.iter().filter(|task| task.outcome.is_some());
            let mut rows: Vec<_> = done.map(|task| task.counts.rows_in()).collect();
            rows.sort_unstable();
            StageNode {
                purpose: redact(&plan.purpose()),
                operators: stage.profile.operators(plan, stage.rows_out()),
                hot_values: self.hot_inputs_of(stage),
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
        report.bad_records = self.bad_records.count();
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
            let times = stage.task_times();
            let is_result = matches!(stage.plan.sink, sink::Kind::Gather(gather) if gather.plain);
            report.stages.push(StageReport {
                tasks: stage.tasks().len(),
                attempts: (stage.tasks().iter().filter(|task| task.launched).count() + retries)
                    as u32,
                rows_in: counts.rows_in(),
                rows_out: counts.rows_out(),
                shuffle_bytes: if is_result { 0 } else { stage.shuffle_bytes },
                shuffle_blocks: if is_result { 0 } else { stage.shuffle_blocks },
                fetch_requests: stage.fetch_requests,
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
