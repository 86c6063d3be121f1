//! The last stage of a write: drops duplicates, sorts, and writes each group of rows to its files,
//! one at a time.
//!
//! A *group* is the rows of one table partition, or of one distribution key in it. A *unit* is the
//! run of buckets that holds all of this task's rows of a group. Most units hold one group.

mod checks;
mod dedup;
mod equal;
mod files;
mod groups;
mod kept;
mod orc;
pub(crate) mod parquet;
mod sizes;
mod text;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, Result};
use redeal_formats::decode_schema;
use redeal_proto::{RowLayout, ShuffleInput, WriteSink, WriterStep, required};
use redeal_shuffle::Batches;
use redeal_shuffle::packed::Packed;

use crate::task::inputs::{as_input, coalesce, join_small_blocks, read_buckets};
use crate::task::sinks::as_stored;
use crate::task::{Finished, Task};
use files::Files;
use groups::{Groups, runs_of_partitions};
use kept::KeptFiles;

/// Writes the rows of the task's shuffle input and of its kept files, as data files.
pub(crate) async fn run(task: &Arc<Task>, sink: &WriteSink) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let schema = decode_schema(&layout.schema)?;
    let mut files = Files::new(task, sink, layout, &schema)?;
    let mut writer = Writer {
        task,
        sink,
        layout,
        schema: &schema,
        kept: KeptFiles::new(task, sink, layout, &schema, &files)?,
        files: &mut files,
    };
    match task.spec.inputs.first() {
        Some(input) => writer.write_input(input).await?,
        None if sink.writes_empty_file => writer.files.write_empty().await?,
        None => {}
    }
    writer.kept.write_rest(writer.files).await?;
    files.publish().await
}

/// Writes the rows of the task's plan, in which each partition is one run of rows.
pub(crate) async fn unshuffled(
    task: &Arc<Task>,
    mut rows: Batches,
    sink: &WriteSink,
) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let schema = decode_schema(&layout.schema)?;
    let mut files = Files::new(task, sink, layout, &schema)?;
    files.expect_rows_of(&task.spec.splits);
    while let Some(batch) = rows.try_next().await? {
        task.check_wanted()?;
        for run in runs_of_partitions(&packed_as_stored(task, &batch, layout, &schema)?, layout)? {
            files
                .end_group_unless_in(&files.partition_of(&run)?)
                .await?;
            files.write(&run).await?;
        }
    }
    files.end_group().await?;
    files.publish().await
}

/// Converts rows to the table's types and packs them, as a shuffle to the writers does.
fn packed_as_stored(
    task: &Task,
    batch: &RecordBatch,
    layout: &RowLayout,
    schema: &SchemaRef,
) -> Result<Packed> {
    let stored = RecordBatch::try_new(Arc::clone(schema), as_stored(batch, layout, schema)?);
    Ok(task.scanned_text.pack(&stored.map_err(Error::internal)?))
}

/// Writes the rows of one task that has no plan.
struct Writer<'a> {
    task: &'a Arc<Task>,
    sink: &'a WriteSink,
    layout: &'a RowLayout,
    schema: &'a SchemaRef,
    kept: KeptFiles<'a>,
    files: &'a mut Files,
}

impl Writer<'_> {
    async fn write_input(&mut self, input: &ShuffleInput) -> Result<()> {
        let task = self.task;
        let layout = self.layout;
        let reader = task.shuffle_reader(input, self.schema)?;
        let mut rest = &input.buckets[..];
        for end in &self.sink.unit_ends {
            let unit;
            (unit, rest) = rest.split_at(rest.partition_point(|next| next.bucket < *end));
            self.files
                .expect(unit.iter().map(|bucket| bucket.rows).sum());
            if !layout.keyed {
                let bytes = unit.iter().map(|bucket| bucket.bytes).sum();
                self.files.target_size = even_file_size(self.sink, bytes);
            }
            let mut rows = read_buckets(task, &reader, input, unit, self.step_for_each_bucket());
            if !layout.is_ranged {
                rows = sorted(task, layout, self.schema, rows)?;
            }
            self.write_unit(rows).await?;
        }
        Ok(())
    }

    /// Returns the work that needs the rows of only one bucket at a time. Equal rows share a bucket,
    /// and so do the rows of a range.
    fn step_for_each_bucket(&self) -> impl Fn(Batches<Packed>) -> Batches<Packed> + use<> {
        let task = Arc::clone(self.task);
        let layout = self.layout.clone();
        let schema = Arc::clone(self.schema);
        move |rows| {
            let rows = measured(&task, WriterStep::Read, join_small_blocks(&task, rows));
            if layout.distinct {
                let distinct = dedup::distinct(&task, &layout, rows);
                measured(&task, WriterStep::DropDuplicates, distinct)
            } else if layout.is_ranged {
                stream::iter([sorted(&task, &layout, &schema, rows)])
                    .try_flatten()
                    .boxed()
            } else {
                rows
            }
        }
    }

    /// Writes the groups of one unit. The first group goes straight to its file. The others are set
    /// aside, in their order, until that file is done.
    async fn write_unit(&mut self, mut rows: Batches<Packed>) -> Result<()> {
        let task = self.task;
        let mut groups = Groups::new(self.layout, self.schema, self.sink.file_per_key)?;
        let mut aside = task.partitioner();
        while let Some(batch) = rows.try_next().await? {
            let (first, others) = groups.split(batch)?;
            self.write(&first).await?;
            if let Some((batch, groups)) = others {
                aside.push(batch, &groups)?;
            }
        }
        drop(rows);
        self.files.end_group().await?;

        let aside = Arc::new(aside.finish()?);
        task.tally(|tally| tally.spill_bytes += aside.disk_bytes());
        for group in aside.sizes().into_keys() {
            let mut rows = aside.rows(group, self.schema);
            while let Some(batch) = rows.try_next().await? {
                task.check_wanted()?;
                self.write(&batch).await?;
            }
            self.files.end_group().await?;
        }
        Ok(())
    }

    /// Writes rows of one group, after the kept rows of their partition.
    async fn write(&mut self, batch: &Packed) -> Result<()> {
        if batch.rows > 0 && !self.kept.is_empty() {
            let partition = self.files.partition_of(batch)?;
            self.kept.write(&partition, self.files).await?;
        }
        self.files.write(batch).await
    }
}

/// Moves the target so that the last file of these rows is no stub, even if they take a little more
/// than expected.
fn even_file_size(sink: &WriteSink, block_bytes: u64) -> u64 {
    const SLACK: f64 = 0.1;
    let files = block_bytes as f64 / sink.block_bytes_per_file.max(1) as f64;
    let share = (files.max(1.0) + SLACK) / files.ceil().max(1.0);
    (sink.target_file_size as f64 * share) as u64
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
