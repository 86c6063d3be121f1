//! The way out for a plan that has run out of memory. Its hash joins sort both sides instead and
//! its cross joins become nested loops, both of which can spill. Its sorts stop competing for one
//! pool, and one with a limit sorts all rows, since only that can spill.

mod external_sort;
mod keyed;
mod merge_join;
mod sorted_side;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt};
use redeal_common::ErrorKind;
use redeal_sql::{from_datafusion, to_datafusion};

use crate::task::Task;
use crate::task::inputs::as_input_like;
use external_sort::sort;
use merge_join::merge_join;

type Plan = Arc<dyn ExecutionPlan>;

/// An operator needs about this much to get anywhere.
const MIN_SHARE_BYTES: u64 = 8 << 20;

/// Returns the node if it is a hash join that can sort instead. The join of a `NOT IN` needs its
/// hash table.
fn sortable(plan: &Plan) -> Option<&HashJoinExec> {
    plan.downcast_ref::<HashJoinExec>()
        .filter(|join| !join.null_aware)
}

/// A merge join has a share for the rows of one key, and one for the sort of each side.
fn count_shares(plan: &Plan) -> u64 {
    let own = 3 * u64::from(sortable(plan).is_some()) + u64::from(plan.is::<SortExec>());
    own + plan.children().into_iter().map(count_shares).sum::<u64>()
}

/// Rewrites a plan to need less memory, or returns `None` if nothing would change. The sorts and
/// joins each get a fixed share of `memory`, since neither gives memory back to an operator that
/// cannot spill.
pub(crate) fn rewrite(task: &Arc<Task>, plan: Plan, memory: u64) -> Result<Option<Plan>> {
    let rewriter = Rewriter {
        task,
        share: (memory / count_shares(&plan).max(1)).max(MIN_SHARE_BYTES),
    };
    let replaced = plan.transform_up(|node| rewriter.replace(node))?;
    Ok(replaced.transformed.then_some(replaced.data))
}

struct Rewriter<'a> {
    task: &'a Arc<Task>,
    share: u64,
}

impl Rewriter<'_> {
    fn replace(&self, node: Plan) -> Result<Transformed<Plan>> {
        let replacement = if let Some(join) = sortable(&node) {
            let left = self.execute(Arc::clone(join.left()))?;
            let right = self.execute(Arc::clone(join.right()))?;
            let rows = merge_join(self.task, join, left, right, self.held_bytes())?;
            self.in_order_of(&node, rows)?
        } else if let Some(cross) = node.downcast_ref::<CrossJoinExec>() {
            let left = Arc::clone(cross.left());
            let right = Arc::clone(cross.right());
            let loops = NestedLoopJoinExec::try_new(left, right, None, &JoinType::Inner, None)?;
            match node.output_ordering() {
                Some(_) => self.in_order_of(&node, self.execute(Arc::new(loops))?)?,
                None => Arc::new(loops),
            }
        } else if let Some(sorting) = node.downcast_ref::<SortExec>() {
            let input = self.execute(Arc::clone(sorting.input()))?;
            let rows = sort(self.task, input, sorting.expr(), self.held_bytes())?;
            let all = in_place_of(&node, rows);
            match sorting.fetch() {
                Some(rows) => Arc::new(LocalLimitExec::new(all, rows)),
                None => all,
            }
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(replacement))
    }

    /// A sort holds half of its share, which leaves room for the operators that feed it.
    fn held_bytes(&self) -> usize {
        self.share as usize / 2
    }

    /// Runs a part of the plan with a pool of its own.
    fn execute(&self, plan: Plan) -> Result<SendableRecordBatchStream> {
        let schema = plan.schema();
        let batches = self.task.execute(plan, self.share).map_err(to_datafusion)?;
        let batches = batches.map_err(to_datafusion);
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    /// Puts rows in the place of a join. The operators above may rely on the order that it kept.
    fn in_order_of(&self, join: &Plan, mut rows: SendableRecordBatchStream) -> Result<Plan> {
        if let Some(order) = join.output_ordering() {
            rows = sort(self.task, rows, order, self.held_bytes())?;
        }
        Ok(in_place_of(join, rows))
    }
}

fn in_place_of(node: &Plan, rows: SendableRecordBatchStream) -> Plan {
    let rows = rows.map_err(|error| from_datafusion(&error, ErrorKind::Data));
    as_input_like(node.as_ref(), rows.boxed())
}
