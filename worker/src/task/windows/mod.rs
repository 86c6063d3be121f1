//! Window functions that need the end of their partition, or of a peer group. DataFusion's operator
//! holds all of a task's rows, outside any budget. This one holds one partition, and sets it aside
//! on scratch if it is large and only aggregated, as a whole or over frames of `RANGE`.

mod ranges;
mod ranks;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches, partition};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, internal_err, resources_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, WindowExpr,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::task::Task;
use crate::task::spool::{BatchIterator, Spool, Spooled};
use crate::task::widening::bytes_of;
use ranges::{is_over_range, over_ranges};
use ranks::Ranks;

type Plan = Arc<dyn ExecutionPlan>;

/// A partition of up to this many rows cannot repeat its aggregates often enough to matter.
const FEW_ROWS: usize = 64;

/// Replaces each of DataFusion's unbounded window operators in a plan, and each that only numbers
/// rows.
pub(crate) fn with_own_windows(task: &Arc<Task>, plan: Plan) -> Result<Plan> {
    let replace = |node: Plan| {
        if let Some(window) = node.downcast_ref::<WindowAggExec>() {
            return Ok(Transformed::yes(Arc::new(Windows {
                task: Arc::clone(task),
                window: window.clone(),
            }) as Plan));
        }
        let bounded = node.downcast_ref::<BoundedWindowAggExec>();
        Ok(match bounded.and_then(Ranks::replacing) {
            Some(ranks) => Transformed::yes(Arc::new(ranks) as Plan),
            None => Transformed::no(node),
        })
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
        // Joining the batches doubles them, and the sort below has its share of the budget.
        let most_held = self.task.spec.memory as usize / 8;
        let functions = self.window.window_expr();
        let mut state = Partitions {
            task: Arc::clone(&self.task),
            keys: self
                .window
                .partition_by_sort_keys()?
                .into_iter()
                .map(|key| key.expr)
                .collect(),
            functions: functions.to_vec(),
            frames: Frames::of(functions),
            schema: self.schema(),
            last_key: Vec::new(),
            held: Spool::new(&self.task, &self.window.input().schema(), most_held),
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

/// The frames of an operator's functions, which decide how it computes a large partition.
#[derive(Clone, Copy, PartialEq)]
enum Frames {
    /// All functions aggregate whole partitions.
    Whole,
    /// All functions aggregate frames of `RANGE`.
    Ranges,
    /// The partition must fit in memory.
    Other,
}

impl Frames {
    fn of(functions: &[Arc<dyn WindowExpr>]) -> Self {
        let is_whole = |function: &Arc<dyn WindowExpr>| {
            function.as_any().is::<PlainAggregateWindowExpr>()
                && function.get_window_frame().end_bound.is_unbounded()
        };
        if functions.iter().all(is_whole) {
            Self::Whole
        } else if functions.iter().all(is_over_range) {
            Self::Ranges
        } else {
            Self::Other
        }
    }
}

struct Partitions {
    task: Arc<Task>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    functions: Vec<Arc<dyn WindowExpr>>,
    frames: Frames,
    schema: SchemaRef,
    last_key: Vec<ScalarValue>,
    /// The rows of the partition that has not ended yet.
    held: Spool,
}

impl Partitions {
    /// Takes a batch, or `None` at the end of the input, and returns the rows of every partition
    /// that ends there.
    fn take(&mut self, batch: Option<RecordBatch>) -> Result<BatchIterator> {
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
        self.held.push(rows)?;
        if self.held.has_spilled() && self.frames == Frames::Other {
            return resources_err!(
                "one partition of a window that looks ahead to its end is over an eighth of it"
            );
        }
        Ok(())
    }

    fn end_partition(&mut self) -> Result<BatchIterator> {
        let rows = self.held.take()?;
        let Spooled::InMemory(batches) = &rows else {
            return self.evaluate_large(&rows);
        };
        let Some(first) = batches.first() else {
            return Ok(Box::new(std::iter::empty()));
        };
        let rows = concat_batches(first.schema_ref(), batches)?;
        self.evaluate(&rows, std::slice::from_ref(&(0..rows.num_rows())))
    }

    /// Evaluates the functions on one partition, a batch at a time.
    fn evaluate_large(&self, rows: &Spooled) -> Result<BatchIterator> {
        match self.frames {
            Frames::Whole => self.beside(rows.read(&self.task)?, self.aggregate_whole(rows)?),
            Frames::Ranges => over_ranges(&self.task, rows, &self.functions, &self.schema),
            Frames::Other => internal_err!("a window cannot be evaluated in batches"),
        }
    }

    /// Returns each function's aggregate of a whole partition.
    fn aggregate_whole(&self, rows: &Spooled) -> Result<Vec<ScalarValue>> {
        let mut accumulators = Vec::new();
        for function in &self.functions {
            accumulators.push(aggregate_of(function)?.create_accumulator()?);
        }
        for batch in rows.read(&self.task)? {
            let batch = batch?;
            for (accumulator, function) in accumulators.iter_mut().zip(&self.functions) {
                accumulator.update_batch(&function.evaluate_args(&batch)?)?;
            }
        }
        accumulators.iter_mut().map(|own| own.evaluate()).collect()
    }

    /// Repeats the aggregates of a partition beside each of its rows. An aggregate may be as large
    /// as its partition, so the batches are cut to fit.
    fn beside(&self, batches: BatchIterator, values: Vec<ScalarValue>) -> Result<BatchIterator> {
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
    fn evaluate(&self, batch: &RecordBatch, runs: &[Range<usize>]) -> Result<BatchIterator> {
        let results = &self.schema.fields()[batch.num_columns()..];
        let may_be_large = results
            .iter()
            .any(|field| !field.data_type().is_primitive());
        let gains_alone = match self.frames {
            Frames::Whole => may_be_large,
            Frames::Ranges => true,
            Frames::Other => false,
        };
        let stands_alone = |run: &Range<usize>| gains_alone && run.len() > FEW_ROWS;
        let slice = |run: &Range<usize>| batch.slice(run.start, run.len());
        let mut outputs: Vec<BatchIterator> = Vec::new();
        for runs in runs.chunk_by(|a, b| !stands_alone(a) && !stands_alone(b)) {
            let rows = slice(&(runs[0].start..runs[runs.len() - 1].end));
            if stands_alone(&runs[0]) {
                outputs.push(self.evaluate_large(&Spooled::InMemory(vec![rows]))?);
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

fn aggregate_of(function: &Arc<dyn WindowExpr>) -> Result<&AggregateFunctionExpr> {
    if let Some(plain) = function.as_any().downcast_ref::<PlainAggregateWindowExpr>() {
        return Ok(plain.get_aggregate_expr());
    }
    match function
        .as_any()
        .downcast_ref::<SlidingAggregateWindowExpr>()
    {
        Some(sliding) => Ok(sliding.get_aggregate_expr()),
        None => internal_err!("{} is no aggregate", function.name()),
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
