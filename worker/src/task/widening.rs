//! Bounds the batches of the operators whose output can be far larger than their input.
//!
//! A leaf's batches are bounded in bytes. But an expression may turn a number into a long text, and
//! a generator turns one row into thousands. Such an operator therefore gets its input in pieces.
//! The pieces follow from the rows alone, so every attempt makes the same batches.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::Projector;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

type Plan = Arc<dyn ExecutionPlan>;

/// A projection tries this many rows first, since it cannot know how large its values will be.
const FIRST_ROWS: usize = 64;
/// Each piece has at most this many times the rows of the one before it.
const GROWTH: usize = 8;

/// Makes each projection and generator of a plan give batches of about `bytes` at most, unless a
/// single row of its input gives more.
pub(crate) fn with_bounded_batches(plan: Plan, bytes: usize) -> Result<Plan> {
    let bound = |node: Plan| {
        if let Some(unnest) = node.downcast_ref::<UnnestExec>()
            && let [list] = unnest.list_column_indices()
        {
            let input = Arc::clone(unnest.input());
            let pieces = InPieces {
                properties: Arc::clone(input.properties()),
                input,
                work: Work::PrepareGenerator(list.index_in_input_schema),
                bytes,
            };
            return replace_children_if_necessary(node, vec![Arc::new(pieces)])
                .map(Transformed::yes);
        }
        let Some(projection) = node.downcast_ref::<ProjectionExec>() else {
            return Ok(Transformed::no(node));
        };
        let computed = computed_without_fixed_width(projection);
        if computed.is_empty() {
            return Ok(Transformed::no(node));
        }
        let input = Arc::clone(projection.input());
        let projector = projection
            .projection_expr()
            .make_projector(&input.schema())?;
        Ok(Transformed::yes(Arc::new(InPieces {
            input,
            properties: Arc::clone(node.properties()),
            work: Work::Project(projector, computed),
            bytes,
        }) as Plan))
    };
    plan.transform_up(bound).data()
}

fn computed_without_fixed_width(projection: &ProjectionExec) -> Vec<usize> {
    let schema = projection.schema();
    let may_be_large = |at: &usize| {
        let data_type = schema.field(*at).data_type();
        projection.expr()[*at]
            .expr
            .downcast_ref::<Column>()
            .is_none()
            && (data_type.is_nested() || data_type.is_string() || data_type.is_binary())
    };
    (0..schema.fields().len()).filter(may_be_large).collect()
}

#[derive(Clone, Debug)]
enum Work {
    /// Evaluates a projection, and measures its columns at these positions.
    Project(Projector, Vec<usize>),
    /// Passes rows on to a generator that explodes the list at this position.
    PrepareGenerator(usize),
}

/// The operator keeps the order of its input.
#[derive(Clone, Debug)]
struct InPieces {
    input: Plan,
    properties: Arc<PlanProperties>,
    work: Work,
    bytes: usize,
}

impl DisplayAs for InPieces {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for InPieces {
    fn name(&self) -> &str {
        "InPieces"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: children.remove(0),
            ..Self::clone(&self)
        }))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let cutter = Cutter {
            input: self.input.execute(0, context)?,
            work: self.work.clone(),
            bytes: self.bytes,
            batch: RecordBatch::new_empty(self.input.schema()),
            start: 0,
            rows: FIRST_ROWS,
        };
        let next = |mut cutter: Cutter| async move {
            Ok(cutter.next().await?.map(|piece| (piece, cutter)))
        };
        let pieces = stream::try_unfold(cutter, next).boxed();
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            pieces,
        )))
    }
}

struct Cutter {
    input: SendableRecordBatchStream,
    work: Work,
    bytes: usize,
    /// The latest batch of the input, which is used up to the row `start`.
    batch: RecordBatch,
    start: usize,
    /// The most rows in the next piece of a projection.
    rows: usize,
}

impl Cutter {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while self.start == self.batch.num_rows() {
            let Some(batch) = self.input.try_next().await? else {
                return Ok(None);
            };
            self.batch = batch;
            self.start = 0;
        }
        let end = match &self.work {
            Work::Project(..) => self.batch.num_rows().min(self.start + self.rows),
            Work::PrepareGenerator(list) => self.end_for_generator(*list)?,
        };
        let piece = copy_of(&self.batch, self.start..end)?;
        self.start = end;

        let Work::Project(projector, measured) = &self.work else {
            return Ok(Some(piece));
        };
        let output = projector.project_batch(&piece)?;
        let bytes = bytes_of(measured.iter().map(|at| output.column(*at)))?;
        let fitting = self.bytes.saturating_mul(piece.num_rows()) / bytes.max(1);
        self.rows = fitting.clamp(1, self.rows * GROWTH).min(u32::MAX as usize);
        Ok(Some(output))
    }

    /// A generator repeats a row's other columns for each item of its list.
    fn end_for_generator(&self, list: usize) -> Result<usize> {
        let rows = self.batch.num_rows();
        let columns = self.batch.columns();
        let lists = columns[list].as_list::<i32>();
        let item_bytes = bytes_of([lists.values()])? / lists.values().len().max(1);
        let row_bytes = bytes_of(columns[..list].iter().chain(&columns[list + 1..]))? / rows;
        let most_items = self.bytes / (item_bytes + row_bytes).max(1);
        let ends = &lists.offsets()[self.start..];
        let fitting = ends[1..].partition_point(|end| (end - ends[0]) as usize <= most_items);
        Ok(self.start + fitting.max(1))
    }
}

/// Copies some rows, because DataFusion would charge a slice for the whole of its batch.
fn copy_of(batch: &RecordBatch, rows: Range<usize>) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    if batch.num_columns() == 0 {
        return Ok(batch.slice(rows.start, rows.len()));
    }
    let rows = UInt32Array::from_iter_values(rows.start as u32..rows.end as u32);
    Ok(take_record_batch(batch, &rows)?)
}

/// Returns the bytes of the columns' values, whatever allocations they lie in.
pub(super) fn bytes_of<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<usize> {
    let sizes = columns
        .into_iter()
        .map(|column| column.to_data().get_slice_memory_size());
    Ok(sizes.sum::<Result<usize, _>>()?)
}
