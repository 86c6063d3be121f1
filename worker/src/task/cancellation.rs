//! The points at which DataFusion's operators notice that their task is cancelled.
//!
//! A task's leaves and redeal's own expressions look for a cancellation. But an operator can work
//! for hours between two reads of its input without evaluating any expression. These checks cover
//! that time, and change no row, no order and no batch:
//!
//! | Work | Check |
//! |---|---|
//! | A join or a generator emits many batches for one that it reads | After each operator |
//! | A semi, anti or mark join goes through many matches, and emits none | In the join's filter |
//! | A sort or an aggregate sorts, spills and merges what it holds | In the memory pool |

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use redeal_common::check_cancelled;
use redeal_sql::to_datafusion;

use super::profile::unmeasured;

type Plan = Arc<dyn ExecutionPlan>;

fn check() -> Result<()> {
    check_cancelled().map_err(to_datafusion)
}

/// Adds the checks to a plan's operators.
pub(crate) fn with_checks(plan: Plan) -> Result<Plan> {
    let add = |node: Plan| {
        if node.children().is_empty() || !Arc::ptr_eq(unmeasured(&node), &node) {
            return Ok(Transformed::no(node));
        }
        let node = match node.downcast_ref::<HashJoinExec>() {
            Some(join) if has_silent_matches(join) => {
                let filter =
                    JoinFilter::new(Arc::new(CheckedTrue), Vec::new(), Arc::new(Schema::empty()));
                join.builder().with_filter(Some(filter)).build_exec()?
            }
            _ => node,
        };
        Ok(Transformed::yes(Arc::new(CheckedExec(node)) as Plan))
    };
    plan.transform_up(add).data()
}

/// Returns whether the join finds pairs of rows that it neither emits nor tests.
fn has_silent_matches(join: &HashJoinExec) -> bool {
    let emits_pairs = matches!(
        join.join_type(),
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
    );
    !emits_pairs && join.filter().is_none() && !join.null_aware
}

/// The operator passes on its input's batches as they are, until the task is cancelled.
#[derive(Debug)]
struct CheckedExec(Plan);

impl DisplayAs for CheckedExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for CheckedExec {
    fn name(&self) -> &str {
        "CheckedExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = self.0.execute(partition, context)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            batches.schema(),
            batches.map(|batch| check().and(batch)),
        )))
    }
}

/// The condition is true for every row, until the task is cancelled.
#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedTrue;

impl fmt::Display for CheckedTrue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true")
    }
}

impl PhysicalExpr for CheckedTrue {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        check()?;
        let all = BooleanArray::new(BooleanBuffer::new_set(batch.num_rows()), None);
        Ok(ColumnarValue::Array(Arc::new(all)))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(self)
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The pool refuses memory to a task that is cancelled.
#[derive(Debug)]
pub(crate) struct CheckedPool(pub FairSpillPool);

impl fmt::Display for CheckedPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl MemoryPool for CheckedPool {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.0.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.0.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.0.grow(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.0.shrink(reservation, shrink);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        check()?;
        self.0.try_grow(reservation, additional)
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}
