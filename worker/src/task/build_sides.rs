//! Plans a task's hash joins again, now that the sizes of their sides are measured. The planner chose
//! each build side by an estimate, and for all tasks at once. The sizes are in the task's spec, so
//! every attempt chooses alike.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use redeal_proto::{Split, TaskSpec};
use redeal_sql::InputExec;

use super::profile::unmeasured;

type Plan = Arc<dyn ExecutionPlan>;

/// A build side of fewer bytes costs little, whatever the other side is.
const MIN_BYTES: u64 = 1 << 20;
/// The sides change places only if the build side is this many times as large.
const MIN_RATIO: u64 = 2;

/// An upper bound on what one side of a join gives in this task.
struct Size {
    rows: u64,
    /// The bytes of the side's blocks. A side that reads files has none.
    bytes: Option<u64>,
}

/// Swaps the sides of each hash join whose build side has turned out to be the far larger one.
pub(super) fn with_smaller_build_sides(spec: &TaskSpec, plan: Plan) -> Result<Plan> {
    let swap = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
        // The operators above a join may rely on the order of its probe side.
        Some(join) if node.output_ordering().is_none() && is_better_swapped(spec, join) => join
            .swap_inputs(PartitionMode::CollectLeft)
            .map(Transformed::yes),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(swap)?.data)
}

fn is_better_swapped(spec: &TaskSpec, join: &HashJoinExec) -> bool {
    if join.null_aware
        || !join.join_type().supports_swap()
        || !unmeasured(join.left()).is::<InputExec>()
    {
        return false;
    }
    let (Some(build), Some(probe)) = (size_of(spec, join.left()), size_of(spec, join.right()))
    else {
        return false;
    };
    match (build.bytes, probe.bytes) {
        (Some(..MIN_BYTES) | None, _) => false,
        (Some(build), Some(probe)) => build > probe * MIN_RATIO,
        (Some(_), None) => build.rows > probe.rows.saturating_mul(MIN_RATIO),
    }
}

/// Returns the size of a side that only filters and projects one of the task's inputs.
fn size_of(spec: &TaskSpec, side: &Plan) -> Option<Size> {
    let side = unmeasured(side);
    if side.is::<ProjectionExec>() || side.is::<FilterExec>() {
        return size_of(spec, side.children().first()?);
    }
    let Some(stage) = side.downcast_ref::<InputExec>()?.stage else {
        return Some(Size {
            rows: spec.splits.iter().map(rows_of).sum::<Option<u64>>()?,
            bytes: None,
        });
    };
    let input = spec.inputs.iter().find(|input| input.stage == stage)?;
    Some(Size {
        rows: input.buckets.iter().map(|bucket| bucket.rows).sum(),
        bytes: Some(input.buckets.iter().map(|bucket| bucket.bytes).sum()),
    })
}

fn rows_of(split: &Split) -> Option<u64> {
    let counted = split.numbers.map(|numbers| numbers.count);
    let planned = split.rows.map(|rows| rows.end - rows.start);
    counted.or(planned).or(split.rows_in_file)
}
