//! Window functions that need the end of their partition. DataFusion's operator holds all of a
//! task's rows, outside any budget. This one holds one partition, and sets it aside on scratch if
//! it is large and only aggregated as a whole.

use std::fmt;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::task::Task;
use crate::task::widening::bytes_of;

type Plan = Arc<dyn ExecutionPlan>;
type Output = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A partition of up to this many rows cannot repeat its aggregates often enough to matter.
const FEW_ROWS: usize = 64;

/// Replaces each of DataFusion's unbounded window operators in a plan.
pub(crate) fn with_bounded_windows(task: &Arc<Task>, plan: Plan) -> Result<Plan> {
    let replace = |node: Plan| match node.downcast_ref::<WindowAggExec>() {
        Some(window) => Ok(Transformed::yes(Arc::new(Windows {
            task: Arc::clone(task),
            window: window.clone(),
        }) as Plan)),
        None => Ok(Transformed::no(node)),
    };
    plan.transform_up(replace).data()
}

/// The operator's input is sorted by partition, and it keeps that order.
struct Windows {
    task: Arc<Task>,
    window: WindowAggExec,
}

impl fmt::Debug for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.window.fmt(f)
    }
}

impl DisplayAs for Windows {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.window.fmt_as(format, f)
    }
}

impl ExecutionPlan for Windows {
    fn name(&self) -> &str {
        "Windows"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.window.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.window.children()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let window = WindowAggExec::try_new(
            self.window.window_expr().to_vec(),
            children.remove(0),
            false,
        )?;
        Ok(Arc::new(Self {
            task: Arc::clone(&self.task),
            window,
        }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut state = Partitions {
            task: Arc::clone(&self.task),
            keys: self
                .window
                .partition_by_sort_keys()?
                .into_iter()
                .map(|key| key.expr)
                .collect(),
            functions: self.window.window_expr().to_vec(),
            schema: self.schema(),
            last_key: Vec::new(),
            held: Vec::new(),
            held_bytes: 0,
            spill: None,
        };
        let batches = self
            .window
            .input()
            .execute(0, context)?
            .map_ok(Some)
            .chain(stream::iter([Ok(None)]));
        let outputs = batches.map(move |batch| state.take(batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            outputs.map_ok(stream::iter).try_flatten(),
        )))
    }
}

struct Partitions {
    task: Arc<Task>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
    last_key: Vec<ScalarValue>,
    /// The rows of the partition that has not ended yet.
    held: Vec<RecordBatch>,
    held_bytes: u64,
    spill: Option<Spill>,
}

/// The spilled rows of the partition that has not ended yet, with its aggregates so far.
struct Spill {
    file: StreamWriter<BufWriter<File>>,
    aggregates: Vec<Box<dyn Accumulator>>,
}

impl Partitions {
    /// Takes a batch, or `None` at the end of the input, and returns the rows of every partition
    /// that ends there.
    fn take(&mut self, batch: Option<RecordBatch>) -> Result<Output> {
        let Some(batch) = batch else {
            return self.end_partition();
        };
        let keys = self
            .keys
            .iter()
            .map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()))
            .collect::<Result<Vec<_>>>()?;
        let key_at = |row| {
            keys.iter()
                .map(|key| ScalarValue::try_from_array(key, row))
                .collect::<Result<Vec<_>>>()
        };
        let Some(last_row) = batch.num_rows().checked_sub(1) else {
            return Ok(Box::new(std::iter::empty()));
        };
        let mut runs = if keys.is_empty() {
            Vec::from_iter(Some(0..last_row + 1))
        } else {
            partition(&keys)?.ranges()
        };
        if key_at(0)? == std::mem::replace(&mut self.last_key, key_at(last_row)?) {
            self.hold(batch.slice(0, runs.remove(0).len()))?;
        }
        let Some(last) = runs.pop() else {
            return Ok(Box::new(std::iter::empty()));
        };
        let ended = self.end_partition()?;
        let whole = self.evaluate(&batch, &runs)?;
        self.hold(batch.slice(last.start, last.len()))?;
        Ok(Box::new(ended.chain(whole)))
    }

    fn hold(&mut self, rows: RecordBatch) -> Result<()> {
        self.held_bytes += bytes_of(rows.columns())? as u64;
        self.held.push(rows);
        // Joining the batches doubles them, and the sort below has its share of the budget.
        if self.held_bytes <= self.task.spec.memory / 8 {
            return Ok(());
        }
        if self.spill.is_none() {
            let Some(aggregates) = self.aggregates()? else {
                return resources_err!(
                    "one partition of a window that looks ahead to its end is over an eighth of it"
                );
            };
            let file = tempfile::tempfile_in(self.task.services.scratch.folder())?;
            self.spill = Some(Spill {
                file: StreamWriter::try_new_buffered(file, self.held[0].schema_ref())?,
                aggregates,
            });
        }
        self.spill_held_rows()
    }

    fn spill_held_rows(&mut self) -> Result<()> {
        let Some(Spill { file, aggregates }) = &mut self.spill else {
            return Ok(());
        };
        for rows in self.held.drain(..) {
            file.write(&rows)?;
            for (aggregate, function) in aggregates.iter_mut().zip(&self.functions) {
                aggregate.update_batch(&function.evaluate_args(&rows)?)?;
            }
        }
        self.task
            .tally(|tally| tally.spill_bytes += std::mem::take(&mut self.held_bytes));
        Ok(())
    }

    fn end_partition(&mut self) -> Result<Output> {
        self.spill_held_rows()?;
        let Some(Spill { file, aggregates }) = self.spill.take() else {
            let held = std::mem::take(&mut self.held);
            self.held_bytes = 0;
            let Some(first) = held.first() else {
                return Ok(Box::new(std::iter::empty()));
            };
            let rows = concat_batches(first.schema_ref(), &held)?;
            return self.evaluate(&rows, std::slice::from_ref(&(0..rows.num_rows())));
        };
        let mut file = file
            .into_inner()?
            .into_inner()
            .map_err(|error| error.into_error())?;
        file.rewind()?;
        self.beside(StreamReader::try_new_buffered(file, None)?, aggregates)
    }

    /// Returns a new accumulator for each function, if all of them aggregate whole partitions.
    fn aggregates(&self) -> Result<Option<Vec<Box<dyn Accumulator>>>> {
        let accumulator = |function: &Arc<dyn WindowExpr>| {
            let plain = function
                .as_any()
                .downcast_ref::<PlainAggregateWindowExpr>()?;
            let is_whole = function.get_window_frame().end_bound.is_unbounded();
            is_whole.then(|| plain.get_aggregate_expr().create_accumulator())
        };
        let all: Option<Vec<_>> = self.functions.iter().map(accumulator).collect();
        all.map(|all| all.into_iter().collect()).transpose()
    }

    /// Repeats the aggregates of a partition beside each of its rows. An aggregate may be as large
    /// as its partition, so the batches are cut to fit.
    fn beside(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
        mut aggregates: Vec<Box<dyn Accumulator>>,
    ) -> Result<Output> {
        let values = aggregates
            .iter_mut()
            .map(|aggregate| aggregate.evaluate())
            .collect::<Result<Vec<_>>>()?;
        let once = values.iter().map(ScalarValue::to_array);
        let row_bytes = bytes_of(&once.collect::<Result<Vec<_>>>()?)?;
        let most = (self.task.batch_size().bytes / row_bytes.max(1)).max(1);
        let pieces = batches.map_ok(move |rows| {
            let starts = (0..rows.num_rows()).step_by(most);
            starts.map(move |start| rows.slice(start, most.min(rows.num_rows() - start)))
        });
        let schema = Arc::clone(&self.schema);
        Ok(Box::new(pieces.flatten_ok().map(move |rows| {
            let rows = rows?;
            let columns = values
                .iter()
                .map(|value| value.to_array_of_size(rows.num_rows()));
            extended(&schema, &rows, columns)
        })))
    }

    /// Evaluates the functions on whole partitions, which are neighbouring runs of a batch.
    fn evaluate(&self, batch: &RecordBatch, runs: &[Range<usize>]) -> Result<Output> {
        let results = &self.schema.fields()[batch.num_columns()..];
        let may_be_large = results
            .iter()
            .any(|field| !field.data_type().is_primitive());
        let stands_alone = |run: &Range<usize>| may_be_large && run.len() > FEW_ROWS;
        let slice = |run: &Range<usize>| batch.slice(run.start, run.len());
        let mut outputs: Vec<Output> = Vec::new();
        for runs in runs.chunk_by(|a, b| !stands_alone(a) && !stands_alone(b)) {
            let rows = slice(&(runs[0].start..runs[runs.len() - 1].end));
            if stands_alone(&runs[0])
                && let Some(mut aggregates) = self.aggregates()?
            {
                for (aggregate, function) in aggregates.iter_mut().zip(&self.functions) {
                    aggregate.update_batch(&function.evaluate_args(&rows)?)?;
                }
                outputs.push(self.beside(std::iter::once(Ok(rows)), aggregates)?);
            } else {
                let partitions: Vec<_> = runs.iter().map(slice).collect();
                let output = self.evaluate_at_once(&rows, &partitions);
                outputs.push(Box::new(std::iter::once(output)));
            }
        }
        Ok(Box::new(outputs.into_iter().flatten()))
    }

    fn evaluate_at_once(
        &self,
        rows: &RecordBatch,
        partitions: &[RecordBatch],
    ) -> Result<RecordBatch> {
        let column = |function: &Arc<dyn WindowExpr>| {
            let parts = partitions
                .iter()
                .map(|rows| function.evaluate(rows))
                .collect::<Result<Vec<_>>>()?;
            Ok(concat(
                &parts.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
            )?)
        };
        extended(&self.schema, rows, self.functions.iter().map(column))
    }
}

fn extended(
    schema: &SchemaRef,
    rows: &RecordBatch,
    more: impl Iterator<Item = Result<ArrayRef>>,
) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(
        Arc::clone(schema),
        rows.columns()
            .iter()
            .cloned()
            .map(Ok)
            .chain(more)
            .collect::<Result<_>>()?,
    )?)
}
