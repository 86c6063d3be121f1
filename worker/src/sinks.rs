//! The ways in which a task's rows are dealt to buckets for the next stage.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, UInt64Type};
use futures::TryStreamExt;
use redeal_common::{Error, Result};
use redeal_proto::{GatherSink, HashSink, MAX_KEYS_WITH_OWN_FILE, RouteSink, RowLayout, TaskOutput, required};
use redeal_sql::{decode_schema, hash_rows, pick};
use redeal_table::{Conversion, normalize_partition_column};

use crate::Batches;
use crate::shuffle::{Dealer, Encoding};
use crate::task::{Finished, Task};

pub(crate) async fn hash(task: &Task, rows: Batches, sink: &HashSink) -> Result<Finished> {
    deal(task, rows, Encoding::Packed, |mut batch| {
        let hashes = batch.remove_column(batch.num_columns() - 1);
        Ok((batch, hash_column(&hashes).iter().map(|hash| pick(*hash, sink.buckets)).collect()))
    })
    .await
}

pub(crate) async fn gather(task: &Task, rows: Batches, sink: &GatherSink) -> Result<Finished> {
    deal(task, rows, if sink.plain { Encoding::Plain } else { Encoding::Packed }, |batch| {
        let buckets = vec![0; batch.num_rows()];
        Ok((batch, buckets))
    })
    .await
}

pub(crate) async fn route(task: &Task, rows: Batches, sink: &RouteSink) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let mut router = Router {
        layout,
        schema: decode_schema(&layout.schema)?,
        own_lane: (u64::from(task.id.task.index) * u64::from(layout.lanes) / u64::from(task.spec.tasks_in_stage))
            as u32,
        keys: BTreeSet::new(),
        recent_keys: [None; 256],
    };
    let mut finished = deal(task, rows, Encoding::Packed, |batch| router.route(&batch)).await?;
    finished.output.keys = router.keys.into_iter().collect();
    Ok(finished)
}

pub(crate) fn hash_column(column: &ArrayRef) -> &[u64] {
    column.as_primitive::<UInt64Type>().values()
}

async fn deal(
    task: &Task,
    mut rows: Batches,
    encoding: Encoding,
    mut assign: impl FnMut(RecordBatch) -> Result<(RecordBatch, Vec<u32>)>,
) -> Result<Finished> {
    let mut dealer = Dealer::new(task, encoding);
    while let Some(batch) = rows.try_next().await? {
        task.check_wanted()?;
        let (batch, buckets) = assign(batch)?;
        dealer.push(batch, buckets)?;
    }
    let blocks = dealer.finish()?;
    let (digest, buckets) = (blocks.digest().0.to_vec().into(), blocks.sizes());
    task.tally(|tally| tally.counts.rows_sent = buckets.values().map(|size| size.rows).sum());
    Ok(Finished { output: TaskOutput { digest, buckets, ..TaskOutput::default() }, blocks: Some(blocks) })
}

struct Router<'a> {
    layout: &'a RowLayout,
    schema: SchemaRef,
    /// The lane of rows that may go anywhere. Neighbouring tasks share lanes, so the rows keep their order.
    own_lane: u32,
    keys: BTreeSet<u64>,
    /// Spares most rows the lookup in `keys`.
    recent_keys: [Option<u64>; 256],
}

impl Router<'_> {
    fn route(&mut self, batch: &RecordBatch) -> Result<(RecordBatch, Vec<u32>)> {
        let layout = self.layout;
        let mut columns = batch.columns().to_vec();
        for (at, field) in (0..layout.table_columns).zip(self.schema.fields()) {
            let column = &mut columns[at as usize];
            *column = Conversion::Store.apply(column, field)?;
            if layout.partition_columns.contains(&at) {
                // This may turn an empty string into a NULL that the column does not allow.
                *column = Conversion::Store.apply(&normalize_partition_column(column).map_err(Error::data)?, field)?;
            }
        }

        let partition: Vec<_> = layout.partition_columns.iter().map(|at| Arc::clone(&columns[*at as usize])).collect();
        let slots = hash_rows(&partition, batch.num_rows()).map_err(Error::data)?.into_iter();
        let first_buckets = slots.map(|hash| pick(hash, layout.slots) * layout.lanes);
        let spread_by = match (layout.keyed, layout.distinct) {
            (true, _) => Some(hash_column(&columns[layout.key_hash_column()])),
            (false, true) => Some(hash_column(&columns[layout.row_hash_column()])),
            (false, false) => None,
        };
        let buckets = match spread_by {
            Some(hashes) => first_buckets.zip(hashes).map(|(first, hash)| first + pick(*hash, layout.lanes)).collect(),
            None => first_buckets.map(|first| first + self.own_lane).collect(),
        };
        self.note_keys(spread_by.filter(|_| layout.keyed).unwrap_or_default());
        Ok((RecordBatch::try_new(Arc::clone(&self.schema), columns).map_err(Error::internal)?, buckets))
    }

    fn note_keys(&mut self, keys: &[u64]) {
        for key in keys {
            if self.keys.len() > MAX_KEYS_WITH_OWN_FILE {
                return;
            }
            if self.recent_keys[usize::from(*key as u8)].replace(*key) != Some(*key) {
                self.keys.insert(*key);
            }
        }
    }
}
