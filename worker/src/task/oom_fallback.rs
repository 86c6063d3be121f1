//! The way out for a plan that has run out of memory. Its hash joins sort both sides instead and
//! its cross joins become nested loops, both of which can spill. Its sorts stop competing for one
//! pool, and one with a limit sorts all rows, since only that can spill.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use redeal_sql::to_datafusion;

use crate::task::Task;
use crate::task::inputs::as_input_like;

type Plan = Arc<dyn ExecutionPlan>;
type Key = Arc<dyn PhysicalExpr>;

/// A sort needs about this much to get anywhere.
const MIN_SORT_BYTES: u64 = 8 << 20;

/// Returns the node if it is a hash join that can sort instead. The join of a `NOT IN` needs its
/// hash table.
fn sortable(plan: &Plan) -> Option<&HashJoinExec> {
    plan.downcast_ref::<HashJoinExec>()
        .filter(|join| !join.null_aware)
}

/// A merge join has a pool for the rows of one key, and one for the sort of each side.
fn count_pools(plan: &Plan) -> u64 {
    let own = 3 * u64::from(sortable(plan).is_some()) + u64::from(plan.is::<SortExec>());
    own + plan.children().into_iter().map(count_pools).sum::<u64>()
}

/// Rewrites a plan to need less memory, or returns `None` if nothing would change. The sorts and
/// joins share `memory`, each with a pool of its own, since neither gives memory back to an operator
/// that cannot spill.
pub(crate) fn rewrite(task: &Arc<Task>, plan: Plan, memory: u64) -> Result<Option<Plan>> {
    let share = (memory / count_pools(&plan).max(1)).max(MIN_SORT_BYTES);
    let with_own_pool = |operator: Plan| {
        Ok(as_input_like(
            operator.as_ref(),
            task.execute(Arc::clone(&operator), share)
                .map_err(to_datafusion)?,
        ))
    };
    let side = |input: &Plan, keys: Vec<Key>| {
        with_own_pool(sorted(
            Arc::clone(input),
            LexOrdering::new(keys.into_iter().map(PhysicalSortExpr::new_default)),
        ))
    };
    let replace = |node: Plan| {
        let replacement = match (sortable(&node), node.downcast_ref::<CrossJoinExec>()) {
            (Some(join), _) => with_own_pool(merge_join(join, side)?)?,
            (_, Some(cross)) => {
                let left = Arc::clone(cross.left());
                let right = Arc::clone(cross.right());
                Arc::new(NestedLoopJoinExec::try_new(
                    left,
                    right,
                    None,
                    &JoinType::Inner,
                    None,
                )?)
            }
            _ if let Some(sort) = node.downcast_ref::<SortExec>() => {
                let all = with_own_pool(Arc::new(sort.with_fetch(None)))?;
                return Ok(Transformed::yes(match sort.fetch() {
                    Some(rows) => Arc::new(LocalLimitExec::new(all, rows)),
                    None => all,
                }));
            }
            _ => return Ok(Transformed::no(node)),
        };
        Ok(Transformed::yes(sorted(
            replacement,
            node.output_ordering().cloned(),
        )))
    };
    let replaced = plan.transform_up(replace)?;
    Ok(replaced.transformed.then_some(replaced.data))
}

/// Sorts a plan's rows if there is an order. The operators above a join may rely on the order that
/// it kept.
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
    let Some(projection) = &join.projection else {
        return Ok(merged);
    };
    let schema = merged.schema();
    let column = |at: &usize| {
        let name = schema.field(*at).name();
        (Arc::new(Column::new(name, *at)) as Key, name.clone())
    };
    Ok(Arc::new(ProjectionExec::try_new(
        projection.iter().map(column),
        merged,
    )?))
}
