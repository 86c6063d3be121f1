//! The state of one attempt, and the way of its rows from its inputs to its shuffle blocks.
//!
//! `scan` and `inputs` feed the leaves of the task's plan. `sinks` takes the plan's rows, has
//! `buckets` choose the bucket of each, and gives them to the partitioner.

mod bad_records;
pub(crate) mod buckets;
mod build_sides;
mod cancellation;
pub(crate) mod changes;
mod frequent_keys;
mod group_stats;
pub(crate) mod inputs;
pub(crate) mod map_output_stats;
mod oom_fallback;
pub(crate) mod prefetch;
mod profile;
mod ranges;
pub(crate) mod refine;
pub(crate) mod scan;
pub(crate) mod sinks;
mod spool;
mod widening;
mod windows;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};
use redeal_common::{
    AttemptId, Error, ErrorKind, Fault, Phase, Result, StageId, TaskCounts, TaskId,
};
use redeal_formats::BatchSize;
use redeal_proto::sink::Kind;
use redeal_proto::{SetAside, ShuffleInput, TaskOutput, TaskSpec, digest_from};
use redeal_shuffle::packed::ScannedText;
use redeal_shuffle::{
    BLOCK_BYTES, BLOCK_ROWS, Batches, BlockSet, Density, FetchState, Fetcher, Partitioner,
    PartitionerConfig, Scratch, ShuffleReader,
};
use redeal_sql::{decode_plan, from_datafusion, is_from_expression, task_context};
use tokio_util::sync::CancellationToken;

use build_sides::with_smaller_build_sides;
use cancellation::{CheckedPool, with_checks};
use inputs::TaskInputs;
use profile::Profile;
use widening::with_bounded_batches;
use windows::with_own_windows;

/// A partitioner gathers this many bytes of rows before it makes blocks, or a twelfth of its task's
/// budget if that is less.
const BUFFER_BYTES: u64 = 32 << 20;

/// What a worker lends to its tasks.
#[derive(Clone)]
pub(crate) struct Services {
    pub scratch: Arc<Scratch>,
    pub fetcher: Arc<Fetcher>,
}

/// The handle through which a worker cancels a running attempt and sees that it advances.
#[derive(Default)]
pub(crate) struct TaskHandle {
    pub cancel: CancellationToken,
    /// The attempt sets this as it works, and each heartbeat clears it.
    pub advanced: AtomicBool,
    pub fetches: Arc<FetchState>,
}

/// The result of an attempt: its report, and its shuffle blocks unless it wrote files.
pub(crate) struct Finished {
    pub output: TaskOutput,
    pub blocks: Option<BlockSet>,
}

/// The counts that an attempt keeps as it runs.
#[derive(Default)]
pub(crate) struct Tally {
    pub counts: TaskCounts,
    /// The rows received from each stage whose output the task's plan has read to its end.
    pub rows_received_from: BTreeMap<StageId, u64>,
    pub spill_bytes: u64,
    /// The number of splits that the task has begun to read.
    pub splits_opened: usize,
    /// The number of splits of files that the task has read to their ends.
    pub splits_finished: usize,
    /// What has been set aside of those splits, and the bytes that it takes.
    pub set_aside: Vec<SetAside>,
    pub set_aside_bytes: u64,
    /// The first notice from the reader of a split.
    pub notice: Option<String>,
    ran_out_of_memory: bool,
}

/// One running attempt, which its operators and its sink share.
pub(crate) struct Task {
    pub id: AttemptId,
    pub spec: TaskSpec,
    pub services: Services,
    pub scanned_text: Arc<ScannedText>,
    pub profile: Profile,
    handle: Arc<TaskHandle>,
    tally: Mutex<Tally>,
}

impl Task {
    pub fn new(id: AttemptId, spec: TaskSpec, services: Services, handle: Arc<TaskHandle>) -> Self {
        Self {
            id,
            spec,
            services,
            scanned_text: Arc::default(),
            profile: Profile::start(),
            handle,
            tally: Mutex::default(),
        }
    }

    /// Returns the plan's share of the memory budget. The rest is for the task's sink.
    pub fn plan_memory(&self) -> u64 {
        self.spec.memory / 4 * 3
    }

    /// An operator must hold a few batches at once, so a small budget has small ones.
    pub fn batch_size(&self) -> BatchSize {
        BatchSize {
            rows: BLOCK_ROWS,
            bytes: BLOCK_BYTES.min((self.spec.memory / 32) as usize),
        }
    }

    /// Returns a partitioner for the task's output, or for rows that the task spills.
    pub fn partitioner(&self) -> Partitioner {
        self.partitioner_with(BUFFER_BYTES.min(self.spec.memory / 12))
    }

    /// Returns a partitioner that gathers this many bytes of rows before it makes blocks.
    pub fn partitioner_with(&self, buffer_bytes: u64) -> Partitioner {
        // Other tasks than writers are sized by their blocks' bytes, and hold the rows unpacked.
        let density = match self.spec.sink.as_ref().and_then(|sink| sink.kind.as_ref()) {
            Some(Kind::Route(_) | Kind::Refine(_)) => Density::Dense,
            _ => Density::Arrow,
        };
        Partitioner::new(PartitionerConfig {
            map: self.id.task.index,
            buffer_bytes,
            block_bytes: self.batch_size().bytes,
            density,
            scratch: Arc::clone(&self.services.scratch),
        })
    }

    /// Returns a reader of one of the task's shuffle inputs.
    pub fn shuffle_reader(
        &self,
        input: &ShuffleInput,
        schema: &SchemaRef,
    ) -> Result<ShuffleReader> {
        // The tables of a job that has been closed are gone.
        self.check_wanted()?;
        let fetcher = Arc::clone(&self.services.fetcher);
        let state = Arc::clone(&self.handle.fetches);
        ShuffleReader::new(self.id.task.job, input, schema, fetcher, state)
    }

    /// Returns a context whose memory pool is private and of a fixed size, so that every attempt
    /// spills at the same row.
    fn context(&self, memory: u64) -> Result<Arc<TaskContext>> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(CheckedPool(FairSpillPool::new(memory as usize))));
        let runtime = runtime
            .with_temp_file_path(self.services.scratch.folder())
            .with_max_temp_directory_size(u64::MAX);
        Ok(task_context(
            &self.spec.timezone,
            runtime.build_arc().map_err(Error::worker_fault)?,
        ))
    }

    /// Reads or changes the task's counts.
    pub fn tally<T>(&self, change: impl FnOnce(&mut Tally) -> T) -> T {
        change(&mut self.tally.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Runs the task's plan into a sink. A plan that runs out of memory starts over in a form that
    /// needs less. Every attempt runs out at the same row.
    pub async fn run_plan<F: Future<Output = Result<Finished>>>(
        self: &Arc<Self>,
        sink: impl Fn(Batches) -> F,
    ) -> Result<Finished> {
        let plan = self.plan()?;
        let tolerant = bad_records::tolerant_reading(&plan);
        let mut outcome = sink(self.execute(plan, self.plan_memory())?).await;
        if outcome.is_err()
            && self.tally(|tally| tally.ran_out_of_memory)
            && let Ok(Some(plan)) =
                oom_fallback::rewrite(self, self.plan()?, self.plan_memory() / 2)
        {
            self.tally(|tally| *tally = Tally::default());
            outcome = sink(self.execute(plan, self.plan_memory() / 2)?).await;
        }
        let finished = outcome?;
        if let Some(reading) = tolerant {
            bad_records::check_unread(self, &reading)?;
        }
        Ok(finished)
    }

    fn plan(self: &Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        let inputs = Arc::new(TaskInputs(Arc::clone(self)));
        let plan = decode_plan(
            &self.spec.plan,
            &task_context(&self.spec.timezone, Arc::default()),
            self.id.task,
            digest_from(&self.spec.seed)?,
            inputs,
        );
        plan.and_then(|plan| self.profile.measure_plan(plan))
            .and_then(|plan| with_smaller_build_sides(&self.spec, plan))
            .and_then(|plan| with_own_windows(self, plan))
            .map_err(|error| from_datafusion(&error, ErrorKind::Internal))
    }

    /// Streams the one partition of a plan, whose operators share a pool of `memory` bytes.
    pub fn execute(self: &Arc<Self>, plan: Arc<dyn ExecutionPlan>, memory: u64) -> Result<Batches> {
        let task = Arc::clone(self);
        let failed = move |error: DataFusionError| {
            task.tally(|tally| {
                tally.ran_out_of_memory |=
                    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
            });
            task.with_file(from_datafusion(&error, ErrorKind::Data))
        };
        let plan = with_bounded_batches(plan, self.batch_size().bytes)
            .and_then(with_checks)
            .map_err(&failed)?;
        let rows = plan
            .execute(0, self.context(memory)?)
            .map_err(&failed)?
            .map_err(failed);
        let task = Arc::clone(self);
        let watched = Arc::clone(&plan);
        let rows = rows.map(move |batch| {
            while Fault::Gates.planted().is_some()
                && spilled(&watched) + task.tally(|tally| tally.spill_bytes) > 0
                && Phase::Spill.is_held(task.id.task.index)
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            batch
        });
        let task = Arc::clone(self);
        let count_spills = futures::stream::once(async move {
            task.tally(|tally| tally.spill_bytes += spilled(&plan));
            None
        });
        Ok(rows
            .chain(count_spills.filter_map(std::future::ready))
            .boxed())
    }

    /// Adds to an expression's error the file that its value came from, for a task that reads
    /// nothing but files.
    fn with_file(&self, mut error: Error) -> Error {
        let opened = &self.spec.splits[..self.tally(|tally| tally.splits_opened)];
        let Some(last) = opened
            .last()
            .filter(|split| split.numbers.is_none() && self.spec.inputs.is_empty())
        else {
            return error;
        };
        if error.kind == ErrorKind::Data && is_from_expression(&error) {
            // An operator may still hold rows of the files before.
            let earlier = if opened.iter().all(|split| split.path == last.path) {
                ""
            } else {
                " or one read before it"
            };
            error.message += &format!(", in the file {}{earlier}", last.path);
        }
        error
    }

    /// Fails if the attempt is cancelled. A task computes without yielding, so it must call this
    /// often. The call also shows that the task is not stuck.
    pub fn check_wanted(&self) -> Result<()> {
        self.handle.advanced.store(true, Ordering::Relaxed);
        if self.handle.cancel.is_cancelled() {
            Err(Error::cancelled())
        } else {
            Ok(())
        }
    }

    /// Waits while a test holds the task at this phase.
    pub async fn pass(&self, phase: Phase) {
        pass(phase, self.id.task).await;
    }
}

/// Waits while a test holds a task's work at this phase.
pub(crate) async fn pass(phase: Phase, task: TaskId) {
    while phase.is_held(task.index) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn spilled(plan: &Arc<dyn ExecutionPlan>) -> u64 {
    let own = plan
        .metrics()
        .and_then(|metrics| metrics.spilled_bytes())
        .unwrap_or(0) as u64;
    own + plan.children().into_iter().map(spilled).sum::<u64>()
}

#[cfg(test)]
impl Task {
    /// A task with no inputs, whose blocks all go to disk.
    pub fn for_test(memory: u64) -> Arc<Self> {
        let peers = redeal_proto::Peers::new(redeal_proto::Security::default(), None);
        let services = Services {
            scratch: Arc::new(Scratch::new(&std::env::temp_dir(), 0).unwrap()),
            fetcher: Arc::new(Fetcher::new(
                peers.into(),
                tokio::runtime::Handle::current(),
            )),
        };
        let spec = TaskSpec {
            memory,
            timezone: "UTC".into(),
            ..TaskSpec::default()
        };
        Arc::new(Self::new(
            redeal_proto::Attempt::default().into(),
            spec,
            services,
            Arc::default(),
        ))
    }
}
