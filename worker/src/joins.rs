//! The way out for a join whose smaller side does not fit its task's budget: both sides are sorted, which can spill.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use redeal_sql::to_datafusion;

use crate::inputs::as_input;
use crate::task::Task;

type Plan = Arc<dyn ExecutionPlan>;
type Key = Arc<dyn PhysicalExpr>;

/// A sort needs about this much to get anywhere.
const MIN_SORT_BYTES: u64 = 8 << 20;

/// One for `NOT IN` needs its hash table.
fn sortable(plan: &Plan) -> Option<&HashJoinExec> {
    plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware)
}

fn count_joins(plan: &Plan) -> u64 {
    u64::from(sortable(plan).is_some()) + plan.children().into_iter().map(count_joins).sum::<u64>()
}

/// `None` if the plan has no join that sorting can do. The sorts share `memory`, each with a pool of its own, since one
/// that has begun to give its rows never gives memory back.
pub(crate) fn with_sorted_joins(task: &Arc<Task>, plan: Plan, memory: u64) -> Result<Option<Plan>> {
    let Some(share) = memory.checked_div(2 * count_joins(&plan)) else { return Ok(None) };
    let side = |input: &Plan, keys: Vec<Key>| {
        let sort = sorted(Arc::clone(input), LexOrdering::new(keys.into_iter().map(PhysicalSortExpr::new_default)));
        Ok(as_input(sort.schema(), task.execute(sort, share.max(MIN_SORT_BYTES)).map_err(to_datafusion)?))
    };
    let replace = |node: Plan| match sortable(&node) {
        Some(join) => Ok(Transformed::yes(sorted(merge_join(join, side)?, node.output_ordering().cloned()))),
        None => Ok(Transformed::no(node)),
    };
    Ok(Some(plan.transform_up(replace)?.data))
}

/// The operators above a join may rely on the order that it kept.
fn sorted(plan: Plan, order: Option<LexOrdering>) -> Plan {
    match order {
        Some(order) => Arc::new(SortExec::new(order, plan)),
        None => plan,
    }
}

fn merge_join(join: &HashJoinExec, side: impl Fn(&Plan, Vec<Key>) -> Result<Plan>) -> Result<Plan> {
    let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
    let merged: Plan = Arc::new(SortMergeJoinExec::try_new(
        side(join.left(), left_keys)?,
        side(join.right(), right_keys)?,
        join.on().to_vec(),
        join.filter().cloned(),
        *join.join_type(),
        vec![SortOptions::default(); join.on().len()],
        join.null_equality(),
    )?);
    let Some(projection) = &join.projection else { return Ok(merged) };
    let schema = merged.schema();
    let column = |at: &usize| {
        let name = schema.field(*at).name();
        (Arc::new(Column::new(name, *at)) as Key, name.clone())
    };
    Ok(Arc::new(ProjectionExec::try_new(projection.iter().map(column), merged)?))
}
