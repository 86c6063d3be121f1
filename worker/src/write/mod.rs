//! The last stage of a write: drops duplicates, sorts, and writes each group of rows to its files,
//! one at a time.
//!
//! A *group* is the rows of one table partition, or of one distribution key in it. A *unit* is the
//! run of buckets that holds all of this task's rows of a group. Most units hold one group.

mod dedup;
mod equal;
mod files;
mod groups;
pub(crate) mod parquet;
mod text;

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt};
use redeal_common::Result;
use redeal_formats::decode_schema;
use redeal_proto::{RowLayout, WriteSink, WriterStep, required};
use redeal_shuffle::Batches;
use redeal_shuffle::packed::Packed;

use crate::task::inputs::{as_input, coalesce, join_small_blocks, read_buckets};
use crate::task::{Finished, Task};
use files::Files;
use groups::Groups;

/// Writes the rows of the task's one shuffle input as Parquet or text files.
pub(crate) async fn run(task: &Arc<Task>, sink: &WriteSink) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let schema = decode_schema(&layout.schema)?;
    let input = required(task.spec.inputs.first(), "input")?;
    let reader = task.shuffle_reader(input, &schema)?;
    let mut files = Files::new(task, sink, layout, &schema)?;

    let mut rest = &input.buckets[..];
    for end in &sink.unit_ends {
        let unit;
        (unit, rest) = rest.split_at(rest.partition_point(|next| next.bucket < *end));
        files.expect(unit.iter().map(|bucket| bucket.rows).sum());
        if !layout.keyed {
            files.target_size = even_file_size(sink, unit.iter().map(|bucket| bucket.bytes).sum());
        }
        let owner = Arc::clone(task);
        let shape = layout.clone();
        let rows = read_buckets(task, &reader, input, unit, move |rows| {
            let rows = measured(&owner, WriterStep::Read, join_small_blocks(&owner, rows));
            // Equal rows share a bucket, so each bucket is searched for duplicates by itself.
            if shape.distinct {
                let distinct = dedup::distinct(&owner, &shape, rows);
                measured(&owner, WriterStep::DropDuplicates, distinct)
            } else {
                rows
            }
        });
        let groups = Groups::new(layout, &schema, sink.file_per_key)?;
        write_unit(
            task,
            sorted(task, layout, &schema, rows)?,
            groups,
            &schema,
            &mut files,
        )
        .await?;
    }
    if sink.writes_empty_file && input.buckets.is_empty() {
        files.write_empty(&schema).await?;
    }
    Ok(Finished {
        output: files.publish().await?,
        blocks: None,
    })
}

/// Moves the target so that the last file of these rows is no stub, even if they take a little more
/// than expected.
fn even_file_size(sink: &WriteSink, block_bytes: u64) -> u64 {
    const SLACK: f64 = 0.1;
    let files = block_bytes as f64 / sink.block_bytes_per_file.max(1) as f64;
    let share = (files.max(1.0) + SLACK) / files.ceil().max(1.0);
    (sink.target_file_size as f64 * share) as u64
}

/// Writes the groups of one unit. The first group goes straight to its file. The others are set
/// aside, in their order, until that file is done.
async fn write_unit(
    task: &Task,
    mut rows: Batches<Packed>,
    mut groups: Groups,
    schema: &SchemaRef,
    files: &mut Files,
) -> Result<()> {
    let mut aside = task.partitioner();
    while let Some(batch) = rows.try_next().await? {
        let (first, others) = groups.split(batch)?;
        files.write(&first).await?;
        if let Some((batch, groups)) = others {
            aside.push(batch, &groups)?;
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

/// Sorts rows by the layout's sort keys, if it has any.
fn sorted(
    task: &Arc<Task>,
    layout: &RowLayout,
    schema: &SchemaRef,
    rows: Batches<Packed>,
) -> Result<Batches<Packed>> {
    let keys = (layout.table_columns as usize..)
        .zip(&layout.order)
        .map(|(at, key)| {
            let options = SortOptions {
                descending: key.descending,
                nulls_first: key.nulls_first,
            };
            PhysicalSortExpr::new(Arc::new(Column::new(schema.field(at).name(), at)), options)
        });
    let Some(order) = LexOrdering::new(keys) else {
        return Ok(rows);
    };
    let input = as_input(Arc::clone(schema), coalesce(task, rows));
    let rows = task.execute(Arc::new(SortExec::new(order, input)), task.plan_memory())?;
    let rows = rows.map_ok(|batch| Packed::of(&batch)).boxed();
    Ok(measured(task, WriterStep::Sort, rows))
}

fn measured(task: &Task, step: WriterStep, rows: Batches<Packed>) -> Batches<Packed> {
    task.profile
        .measure(step as usize, rows, |batch| batch.rows)
}
