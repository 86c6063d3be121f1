//! The leaves of a task's plan, and their side of the row ledger.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, StageId, TaskCounts};
use redeal_proto::{InputBucket, ShuffleInput, required};
use redeal_shuffle::packed::Packed;
use redeal_shuffle::{Batches, ShuffleReader};
use redeal_sql::{InputExec, Inputs, to_datafusion};

use crate::task::{Task, scan};

/// A block with fewer rows and bytes than these costs more to pass on by itself than to copy.
const SMALL_BLOCK_ROWS: usize = 128;
const SMALL_BLOCK_BYTES: usize = 32 << 10;

/// Opens the leaves of a plan on the task's splits and shuffle inputs.
pub(crate) struct TaskInputs(pub Arc<Task>);

impl Inputs for TaskInputs {
    fn open(&self, leaf: &InputExec) -> datafusion::common::Result<SendableRecordBatchStream> {
        let task = &self.0;
        let schema = leaf.schema();
        let rows = match leaf.stage {
            None => scan::read_splits(task, &schema, leaf.reading.clone()),
            Some(stage) => read_stage(task, stage, &schema).map_err(to_datafusion)?,
        };
        Ok(for_datafusion(schema, rows))
    }
}

/// Streams all the rows that the task reads from another stage. If the stream is read to its end,
/// the task reports their number.
pub(crate) fn read_stage(
    task: &Arc<Task>,
    stage: StageId,
    schema: &SchemaRef,
) -> Result<Batches, Error> {
    let input = task.spec.inputs.iter().find(|input| input.stage == stage);
    let input = required(input, "input")?;
    let reader = task.shuffle_reader(input, schema)?;
    let rows = read_buckets(task, &reader, input, &input.buckets, |rows| rows);
    let next = move |(task, mut rows, seen): (Arc<Task>, Batches, u64)| async move {
        let Some(batch) = rows.try_next().await? else {
            task.tally(|tally| tally.rows_received_from.insert(stage, seen));
            return Ok::<_, Error>(None);
        };
        let seen = seen + batch.num_rows() as u64;
        Ok(Some((batch, (task, rows, seen))))
    };
    Ok(stream::try_unfold((Arc::clone(task), coalesce(task, rows), 0), next).boxed())
}

/// Streams some buckets of an input, and enters them in the ledger. The rows of each bucket pass
/// through `step` by themselves. Buckets must be read in ascending order.
pub(crate) fn read_buckets(
    task: &Arc<Task>,
    reader: &ShuffleReader,
    input: &ShuffleInput,
    buckets: &[InputBucket],
    step: impl Fn(Batches<Packed>) -> Batches<Packed> + Send + 'static,
) -> Batches<Packed> {
    let task = Arc::clone(task);
    let reader = reader.clone();
    let is_partial = input.is_partial;
    let read = move |InputBucket { bucket, rows, .. }| {
        let settle = move |counts: &mut TaskCounts, received: u64| {
            // No task knows the rows of its part of a bucket. The coordinator checks their sum.
            counts.rows_addressed += if is_partial { received } else { rows };
            counts.rows_received += received;
        };
        step(counted(
            &task,
            reader.bucket(bucket),
            |batch| batch.rows,
            settle,
        ))
    };
    stream::iter(buckets.to_vec()).flat_map(read).boxed()
}

/// Makes a stream of rows the input of an operator.
pub(crate) fn as_input(schema: SchemaRef, rows: Batches) -> Arc<dyn ExecutionPlan> {
    Arc::new(InputExec::in_task(
        None,
        schema,
        Arc::new(Given(Mutex::new(Some(rows)))),
    ))
}

/// Makes the rows of `plan` the input of an operator, with what is known of their order.
pub(crate) fn as_input_like(plan: &dyn ExecutionPlan, rows: Batches) -> Arc<dyn ExecutionPlan> {
    Arc::new(
        InputExec::in_task(None, plan.schema(), Arc::new(Given(Mutex::new(Some(rows))))).like(plan),
    )
}

struct Given(Mutex<Option<Batches>>);

impl Inputs for Given {
    fn open(&self, leaf: &InputExec) -> datafusion::common::Result<SendableRecordBatchStream> {
        let rows = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(for_datafusion(
            leaf.schema(),
            required(rows, "rows").map_err(to_datafusion)?,
        ))
    }
}

fn for_datafusion(schema: SchemaRef, rows: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        rows.map_err(to_datafusion),
    ))
}

/// Counts an input's rows as read in part until it ends. Only then does `settle` enter their number
/// in the ledger.
pub(crate) fn counted<B: 'static, F: Fn(&mut TaskCounts, u64) + Send + 'static>(
    task: &Arc<Task>,
    rows: Batches<B>,
    count: fn(&B) -> usize,
    settle: F,
) -> Batches<B> {
    struct Input<B, F> {
        task: Arc<Task>,
        rows: Batches<B>,
        seen: u64,
        settle: F,
    }
    let next = move |mut input: Input<B, F>| async move {
        input.task.check_wanted()?;
        let Some(batch) = input.rows.try_next().await? else {
            input.task.tally(|tally| {
                tally.counts.rows_read_in_part -= input.seen;
                (input.settle)(&mut tally.counts, input.seen);
            });
            return Ok(None);
        };
        let count = count(&batch) as u64;
        input
            .task
            .tally(|tally| tally.counts.rows_read_in_part += count);
        input.seen += count;
        Ok(Some((batch, input)))
    };
    let input = Input {
        task: Arc::clone(task),
        rows,
        seen: 0,
        settle,
    };
    stream::try_unfold(input, next).boxed()
}

/// Joins blocks into full batches with buffers of their own. DataFusion charges each column of a
/// block for the whole allocation that it is a slice of, and a block's allocation depends on how it
/// travelled.
pub(crate) fn coalesce(task: &Task, rows: Batches<Packed>) -> Batches {
    let size = task.batch_size();
    let next = move |mut rows: stream::Fuse<Batches<Packed>>| async move {
        let mut batches = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        while count < size.rows / 2
            && bytes < size.bytes / 2
            && let Some(batch) = rows.try_next().await?
        {
            count += batch.rows;
            bytes += batch.logical_bytes();
            batches.push(batch.unpack().map_err(Error::internal)?);
        }
        let joined = (!batches.is_empty()).then(|| concatenate(batches));
        Ok::<_, Error>(joined.transpose()?.map(|batch| (batch, rows)))
    };
    stream::try_unfold(rows.fuse(), next).boxed()
}

/// Copies at least one batch into a new one.
fn concatenate(mut batches: Vec<RecordBatch>) -> Result<RecordBatch, Error> {
    // A single batch would be passed on as it is.
    batches.push(batches[0].slice(0, 0));
    concat_batches(batches[0].schema_ref(), &batches).map_err(Error::data)
}

/// Joins each run of small blocks into batches, and passes all other blocks on as they are.
pub(crate) fn join_small_blocks(task: &Task, rows: Batches<Packed>) -> Batches<Packed> {
    let size = task.batch_size();
    let is_small = |block: &Result<Packed, Error>| {
        block.as_ref().is_ok_and(|block| {
            block.rows < SMALL_BLOCK_ROWS && block.logical_bytes() < SMALL_BLOCK_BYTES
        })
    };
    let next = move |mut rows: stream::Peekable<Batches<Packed>>| async move {
        let mut small = Vec::new();
        let mut count = 0;
        let mut bytes = 0;
        while count < size.rows / 2
            && bytes < size.bytes / 2
            && let Some(block) = Pin::new(&mut rows).next_if(is_small).await.transpose()?
        {
            count += block.rows;
            bytes += block.logical_bytes();
            small.push(block);
        }
        let batch = match small.len() {
            0 => rows.try_next().await?,
            1 => small.pop(),
            _ => {
                let unpacked: Result<_, _> = small.iter().map(Packed::unpack).collect();
                Some(Packed::of(&concatenate(
                    unpacked.map_err(Error::internal)?,
                )?))
            }
        };
        Ok::<_, Error>(batch.map(|batch| (batch, rows)))
    };
    stream::try_unfold(rows.peekable(), next).boxed()
}
