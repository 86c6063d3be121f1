//! Deals rows into the blocks of their buckets. Within a bucket they keep their order.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use redeal_common::{Error, Result};
use redeal_proto::Block;

use super::codec::{encode, with_rows};
use super::{BLOCK_BYTES, BLOCK_ROWS, BlockSet, Encoding, logical_bytes};
use crate::task::Task;

/// Rows are gathered first, since a block of a few rows costs more in headers than in data.
const MAX_GATHERED_BYTES: u64 = 32 << 20;

pub(crate) struct Dealer {
    map: u32,
    encoding: Encoding,
    limit: usize,
    gathered: Vec<(RecordBatch, Vec<u32>)>,
    gathered_bytes: usize,
    blocks: BlockSet,
}

impl Dealer {
    pub fn new(task: &Task, encoding: Encoding) -> Self {
        Self {
            map: task.id.task.index,
            encoding,
            limit: (task.spec.memory / 12).min(MAX_GATHERED_BYTES) as usize,
            gathered: Vec::new(),
            gathered_bytes: 0,
            blocks: BlockSet::new(Arc::clone(&task.services.scratch)),
        }
    }

    /// Takes the bucket of each row.
    pub fn push(&mut self, batch: RecordBatch, buckets: Vec<u32>) -> Result<()> {
        if batch.num_rows() > 0 {
            self.gathered_bytes += logical_bytes(&batch) + size_of::<(usize, usize)>() * buckets.len();
            self.gathered.push((batch, buckets));
        }
        if self.gathered_bytes >= self.limit { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<BlockSet> {
        self.flush()?;
        self.blocks.seal();
        Ok(self.blocks)
    }

    fn flush(&mut self) -> Result<()> {
        let (gathered, bytes) = (std::mem::take(&mut self.gathered), std::mem::take(&mut self.gathered_bytes));
        let Some((first, _)) = gathered.first() else { return Ok(()) };
        let (order, ends) = sort_by_bucket(&gathered);
        let block_rows = (BLOCK_BYTES * order.len() / bytes).clamp(1, BLOCK_ROWS);

        let mut blocks = Vec::new();
        let mut start = 0;
        for (bucket, end) in (0..).zip(ends) {
            blocks.extend(order[start..end].chunks(block_rows).map(|rows| (bucket, rows, Vec::new())));
            start = end;
        }
        // A column at a time, so that the column stays in the cache while every block takes its rows from it.
        for column in 0..first.num_columns() {
            let sources: Vec<&dyn Array> = gathered.iter().map(|(batch, _)| batch.column(column).as_ref()).collect();
            for (_, rows, columns) in &mut blocks {
                columns.push(interleave(&sources, rows).map_err(Error::data)?);
            }
        }
        for (bucket, rows, columns) in blocks {
            let batch = with_rows(first.schema(), columns, rows.len());
            let body = batch.and_then(|batch| encode(&batch, self.encoding)).map_err(Error::data)?;
            self.blocks.append(Block::new(self.map, bucket, rows.len() as u64, body))?;
        }
        Ok(())
    }
}

/// A stable counting sort. Returns each row's batch and position in it, and where each bucket's rows end.
fn sort_by_bucket(gathered: &[(RecordBatch, Vec<u32>)]) -> (Vec<(usize, usize)>, Vec<usize>) {
    let all = || gathered.iter().flat_map(|(_, buckets)| buckets);
    let mut next = vec![0; all().max().map_or(0, |last| *last as usize + 1)];
    all().for_each(|bucket| next[*bucket as usize] += 1);
    let mut total = 0;
    for count in &mut next {
        total += std::mem::replace(count, total);
    }
    let mut order = vec![(0, 0); total];
    for (batch, (_, buckets)) in gathered.iter().enumerate() {
        for (row, bucket) in buckets.iter().enumerate() {
            let place = &mut next[*bucket as usize];
            order[*place] = (batch, row);
            *place += 1;
        }
    }
    (order, next)
}
