//! The last stage of a write: drops duplicates, sorts, and writes each group of rows to its files, one at a time.
//!
//! A *group* is the rows of one table partition, or of one distribution key in it. A *unit* is the run of buckets
//! that holds all of this task's rows of a group. Most units hold one group.

mod dedup;
mod equal;
mod files;
mod groups;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::TryStreamExt;
use redeal_common::{Result, StageId};
use redeal_proto::{RowLayout, WriteSink, required};
use redeal_sql::{InputExec, Inputs, decode_schema, to_datafusion};

use crate::Batches;
use crate::inputs::{coalesce, for_datafusion};
use crate::shuffle::{Dealer, Encoding, Fetch};
use crate::task::{Finished, Task};
use files::Files;
use groups::Groups;

pub(crate) async fn run(task: &Arc<Task>, sink: &WriteSink) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let schema = decode_schema(&layout.schema)?;
    let fetch = Fetch::new(task, required(task.spec.inputs.first(), "input")?, &schema);
    let mut files = Files::new(task, sink, layout, &schema)?;

    for unit in units(fetch.buckets(), if sink.file_per_key { 1 } else { layout.lanes }) {
        // Equal rows share a bucket, so each bucket is searched for duplicates by itself.
        let (owner, shape) = (Arc::clone(task), layout.clone());
        let rows =
            fetch.rows(unit, move |rows| if shape.distinct { dedup::distinct(&owner, &shape, rows) } else { rows });
        let groups = Groups::new(layout, &schema, sink.file_per_key)?;
        write_unit(task, sorted(task, layout, &schema, rows)?, groups, &schema, &mut files).await?;
    }
    Ok(Finished { output: files.publish().await?, blocks: None })
}

fn units(buckets: Range<u32>, width: u32) -> impl Iterator<Item = Range<u32>> {
    let all = buckets.start / width..buckets.end.div_ceil(width);
    all.map(move |unit| (unit * width).max(buckets.start)..((unit + 1) * width).min(buckets.end))
}

/// The first group goes straight to its file. The others are set aside, in their order, until that one is done.
async fn write_unit(
    task: &Task,
    mut rows: Batches,
    mut groups: Groups,
    schema: &SchemaRef,
    files: &mut Files,
) -> Result<()> {
    let mut aside = Dealer::new(task, Encoding::Packed);
    while let Some(batch) = rows.try_next().await? {
        let (first, others) = groups.split(batch)?;
        files.write(&first).await?;
        if let Some((batch, groups)) = others {
            aside.push(batch, groups)?;
        }
    }
    drop(rows);
    files.end_group().await?;

    let aside = Arc::new(aside.finish()?);
    task.tally(|tally| tally.spill_bytes += aside.disk_bytes());
    for group in aside.sizes().into_keys() {
        let mut rows = aside.rows(group, schema);
        while let Some(batch) = rows.try_next().await? {
            task.check_wanted()?;
            files.write(&batch).await?;
        }
        files.end_group().await?;
    }
    Ok(())
}

fn sorted(task: &Arc<Task>, layout: &RowLayout, schema: &SchemaRef, rows: Batches) -> Result<Batches> {
    let keys = (layout.table_columns as usize..).zip(&layout.order).map(|(at, key)| {
        let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
        PhysicalSortExpr::new(Arc::new(Column::new(schema.field(at).name(), at)), options)
    });
    let Some(order) = LexOrdering::new(keys) else { return Ok(rows) };
    let input = InputExec::in_task(None, Arc::clone(schema), Arc::new(Given(Mutex::new(Some(coalesce(rows))))));
    task.execute(Arc::new(SortExec::new(order, Arc::new(input))))
}

/// Rows that are at hand, as the input of an operator.
struct Given(Mutex<Option<Batches>>);

impl Inputs for Given {
    fn open(&self, _: Option<StageId>, schema: SchemaRef) -> datafusion::common::Result<SendableRecordBatchStream> {
        let rows = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(for_datafusion(schema, required(rows, "rows").map_err(to_datafusion)?))
    }
}
