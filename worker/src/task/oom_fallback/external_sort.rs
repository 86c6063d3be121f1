//! A stable sort of any number of rows in a fixed amount of memory.
//!
//! DataFusion's sort fills its pool with rows, and then may lack the room to merge them. This one
//! asks no pool. It writes a sorted run whenever the logical size of its rows passes the limit, and
//! merges a fixed number of runs at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use redeal_formats::BatchSize;
use redeal_sql::to_datafusion;

use super::keyed::{KeyEncoder, Keyed};
use crate::task::Task;
use crate::task::spool::{BatchIterator, Spool, Spooled};

/// A merge reads at most this many runs.
const FAN_IN: usize = 16;
/// The bookkeeping for a row that waits to be sorted takes this many bytes.
const ROW_OVERHEAD: usize = 48;
/// A column of a batch takes about this many bytes besides its values.
const COLUMN_OVERHEAD: usize = 256;

/// Sorts rows within about `memory` bytes. Rows with equal keys keep their order.
pub(super) fn sort(
    task: &Arc<Task>,
    mut input: SendableRecordBatchStream,
    order: &[PhysicalSortExpr],
    memory: usize,
) -> Result<SendableRecordBatchStream> {
    let schema = input.schema();
    let mut batch_size = task.batch_size();
    batch_size.bytes = batch_size.bytes.min(memory / (2 * FAN_IN));
    let mut sorter = Sorter {
        shared: Arc::new(Shared {
            task: Arc::clone(task),
            schema: Arc::clone(&schema),
            encoder: KeyEncoder::new(order, &schema)?,
            batch_size,
        }),
        memory,
        held: Vec::new(),
        held_bytes: 0,
        runs: Vec::new(),
    };
    let sorted = async move {
        while let Some(batch) = input.try_next().await? {
            sorter.push(batch)?;
        }
        sorter.finish().map(stream::iter)
    };
    let batches = stream::once(sorted).try_flatten();
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
}

/// What all phases of one sort use.
struct Shared {
    task: Arc<Task>,
    schema: SchemaRef,
    encoder: KeyEncoder,
    batch_size: BatchSize,
}

/// The rows of the next sorted batch, each as the position of a batch and a row in that batch.
#[derive(Default)]
struct Picks {
    rows: Vec<(usize, usize)>,
    bytes: usize,
}

impl Picks {
    fn push(&mut self, source: usize, row: usize, bytes: usize) {
        self.rows.push((source, row));
        self.bytes += bytes;
    }

    fn is_full(&self, shared: &Shared) -> bool {
        self.rows.len() >= shared.batch_size.rows || self.bytes >= shared.batch_size.bytes
    }

    /// Copies the rows into a batch, unless there are none.
    fn gather(&self, shared: &Shared, sources: &[Arc<Keyed>]) -> Result<Option<RecordBatch>> {
        shared.task.check_wanted().map_err(to_datafusion)?;
        if self.rows.is_empty() {
            return Ok(None);
        }
        let mut columns = Vec::new();
        for at in 0..shared.schema.fields().len() {
            let parts: Vec<_> = sources
                .iter()
                .map(|source| source.batch.column(at).as_ref())
                .collect();
            columns.push(interleave(&parts, &self.rows)?);
        }
        let batch = RecordBatch::try_new(Arc::clone(&shared.schema), columns)?;
        Ok(Some(batch))
    }
}

/// Sorted rows on scratch.
struct Run {
    rows: Spooled,
    /// The number of merges that the rows have been through.
    level: usize,
}

struct Sorter {
    shared: Arc<Shared>,
    memory: usize,
    held: Vec<Arc<Keyed>>,
    held_bytes: usize,
    /// The runs, in the order of the input. Their levels never rise along it.
    runs: Vec<Run>,
}

impl Sorter {
    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.held_bytes += batch.num_rows() * ROW_OVERHEAD + batch.num_columns() * COLUMN_OVERHEAD;
        let keyed = self.shared.encoder.encode(batch)?;
        self.held_bytes += keyed.sizes.iter().sum::<usize>();
        self.held.push(Arc::new(keyed));
        if self.held_bytes <= self.memory {
            return Ok(());
        }
        let sorted = self.sort_held();
        self.add_run(sorted, 0)?;
        // Merging runs of one level as soon as there are enough keeps the open files few.
        while let Some(newest) = self.runs.last_chunk::<FAN_IN>()
            && newest[0].level == newest[FAN_IN - 1].level
        {
            self.merge_newest()?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<BatchIterator> {
        let sorted = self.sort_held();
        if self.runs.is_empty() {
            return Ok(sorted);
        }
        self.add_run(sorted, 0)?;
        while self.runs.len() > FAN_IN {
            self.merge_newest()?;
        }
        merge(&self.shared, &self.runs)
    }

    /// Takes the rows that are in memory, and returns them in order.
    fn sort_held(&mut self) -> BatchIterator {
        let held = std::mem::take(&mut self.held);
        self.held_bytes = 0;
        let mut keys = Vec::with_capacity(held.iter().map(|keyed| keyed.sizes.len()).sum());
        for (source, keyed) in held.iter().enumerate() {
            keys.extend((0..keyed.sizes.len()).map(|row| (keyed.key(row), source, row)));
        }
        keys.sort_unstable();
        let order: Vec<_> = keys.iter().map(|&(_, source, row)| (source, row)).collect();

        let mut order = order.into_iter();
        let shared = Arc::clone(&self.shared);
        Box::new(std::iter::from_fn(move || {
            let mut picks = Picks::default();
            while !picks.is_full(&shared)
                && let Some((source, row)) = order.next()
            {
                picks.push(source, row, held[source].sizes[row]);
            }
            picks.gather(&shared, &held).transpose()
        }))
    }

    fn add_run(&mut self, sorted: BatchIterator, level: usize) -> Result<()> {
        let mut spool = Spool::new(&self.shared.task, &self.shared.schema, 0);
        for batch in sorted {
            spool.push(batch?)?;
        }
        let rows = spool.take()?;
        self.runs.push(Run { rows, level });
        Ok(())
    }

    fn merge_newest(&mut self) -> Result<()> {
        let newest = self.runs.split_off(self.runs.len() - FAN_IN);
        self.add_run(merge(&self.shared, &newest)?, newest[0].level + 1)
    }
}

/// Merges runs. Of rows with equal keys, those of the earlier run come first.
fn merge(shared: &Arc<Shared>, runs: &[Run]) -> Result<BatchIterator> {
    let mut merge = Merge {
        shared: Arc::clone(shared),
        readers: Vec::new(),
        heads: Vec::new(),
        sources: Vec::new(),
    };
    for (position, run) in runs.iter().enumerate() {
        merge.readers.push(run.rows.read(&shared.task)?);
        merge.read_batch(position)?;
    }
    Ok(Box::new(std::iter::from_fn(move || {
        merge.next_batch().transpose()
    })))
}

/// The next row of a run.
struct Head {
    run: usize,
    /// The position of the row's batch among the merge's sources.
    source: usize,
    row: usize,
}

struct Merge {
    shared: Arc<Shared>,
    readers: Vec<BatchIterator>,
    /// The head of each run that has rows left. The least is last.
    heads: Vec<Head>,
    /// The batches that the next merged batch may take rows from.
    sources: Vec<Arc<Keyed>>,
}

impl Merge {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut picks = Picks::default();
        while !picks.is_full(&self.shared)
            && let Some(mut head) = self.heads.pop()
        {
            let sizes = &self.sources[head.source].sizes;
            picks.push(head.source, head.row, sizes[head.row]);
            head.row += 1;
            if head.row < sizes.len() {
                self.insert(head);
            } else {
                self.read_batch(head.run)?;
            }
        }
        let batch = picks.gather(&self.shared, &self.sources)?;

        let sources = std::mem::take(&mut self.sources);
        for head in &mut self.heads {
            self.sources.push(Arc::clone(&sources[head.source]));
            head.source = self.sources.len() - 1;
        }
        Ok(batch)
    }

    /// Gives a run a head in its next batch, if it has one.
    fn read_batch(&mut self, run: usize) -> Result<()> {
        if let Some(batch) = self.readers[run].next() {
            let keyed = self.shared.encoder.encode(batch?)?;
            self.sources.push(Arc::new(keyed));
            self.insert(Head {
                run,
                source: self.sources.len() - 1,
                row: 0,
            });
        }
        Ok(())
    }

    fn insert(&mut self, head: Head) {
        let sources = &self.sources;
        let rank = |head: &Head| (sources[head.source].key(head.row), head.run);
        let own = rank(&head);
        let position = self.heads.partition_point(|other| rank(other) > own);
        self.heads.insert(position, head);
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;
    use datafusion::physical_expr::expressions::Column;

    use super::*;

    /// The three limits give no run, a few runs, and runs of three levels.
    #[tokio::test]
    async fn equal_keys_keep_their_order_through_any_number_of_merges() {
        let key_of = |id: i64| (id % 5 != 0).then_some(id * 7919 % 101);
        let batch = |start: i64| {
            let ids = start..start + 10;
            let keys: ArrayRef = Arc::new(Int64Array::from_iter(ids.clone().map(key_of)));
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
            RecordBatch::try_from_iter_with_nullable([("key", keys, true), ("id", ids, true)])
                .unwrap()
        };
        let mut expected = Vec::from_iter(0..5100);
        expected.sort_by_key(|id| key_of(*id));
        for memory in [1 << 20, 100_000, 1000] {
            let batches: Vec<_> = (0..5100).step_by(10).map(batch).map(Ok).collect();
            let input = RecordBatchStreamAdapter::new(batch(0).schema(), stream::iter(batches));
            let key = Arc::new(Column::new("key", 0));
            let order = [PhysicalSortExpr::new_default(key)];
            let sorted = sort(&Task::for_test(16 << 20), Box::pin(input), &order, memory);
            let sorted: Vec<_> = sorted.unwrap().try_collect().await.unwrap();
            let ids = sorted.iter().flat_map(|batch| {
                let ids = batch.column(1).as_primitive::<Int64Type>();
                ids.values().iter().copied()
            });
            assert_eq!(Vec::from_iter(ids), expected, "{memory} bytes");
        }
    }
}
