//! How large a plan's output is. A wrong guess costs time, never rows.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::Plan;
use crate::input::InputExec;
use crate::stage::Tasks;

/// The assumed size of a value without a fixed width.
const BYTES_PER_VALUE: usize = 24;

/// Marks an input of a join or a sort with the optimizer's estimate of its rows. No stage keeps it.
#[derive(Debug)]
pub(crate) struct Estimated {
    pub(super) input: Plan,
    rows: f64,
}

impl Estimated {
    pub fn new(input: Plan, rows: f64) -> Self {
        Self { input, rows }
    }
}

/// The bytes that the scans below a plan read.
pub(crate) fn scanned_bytes(plan: &Plan) -> u64 {
    let own = plan
        .downcast_ref::<InputExec>()
        .and_then(|input| input.scan.as_ref())
        .map_or(0, |scan| scan.bytes);
    plan.children()
        .into_iter()
        .map(scanned_bytes)
        .fold(own, u64::saturating_add)
        .min(1 << 60)
}

/// The tasks that read the splits of the scans below a plan.
pub(crate) fn scanning_tasks(plan: &Plan) -> u64 {
    let leaf = plan.downcast_ref::<InputExec>();
    match leaf
        .and_then(|leaf| leaf.scan.as_ref())
        .map(|scan| &scan.tasks)
    {
        Some(Tasks::Splits(tasks)) => tasks.len() as u64,
        _ => plan.children().into_iter().map(scanning_tasks).sum(),
    }
}

/// The estimated size of the plan's output in memory.
pub(super) fn estimated_bytes(plan: &Plan) -> f64 {
    let width: usize = plan
        .schema()
        .fields()
        .iter()
        .map(|field| {
            field
                .data_type()
                .primitive_width()
                .unwrap_or(BYTES_PER_VALUE)
        })
        .sum();
    estimated_rows(plan) * width as f64
}

/// The estimated rows of a marked plan, or of a projection of one.
pub(super) fn estimated_rows(plan: &Plan) -> f64 {
    match plan.downcast_ref::<Estimated>() {
        Some(marked) => marked.rows,
        None => plan.children().into_iter().map(estimated_rows).sum(),
    }
}

/// Whether the plan gives at most one row. Unlike the estimates, this answer is certain.
pub(super) fn is_one_row(plan: &Plan) -> bool {
    match plan.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.group_expr().is_true_no_grouping(),
        None => {
            (plan.is::<ProjectionExec>() || plan.is::<Estimated>())
                && plan.children().into_iter().all(is_one_row)
        }
    }
}

impl DisplayAs for Estimated {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Estimated {
    fn name(&self) -> &str {
        "Estimated"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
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
        Ok(Arc::new(Self::new(children.remove(0), self.rows)))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("an estimate was left in a stage")
    }
}
