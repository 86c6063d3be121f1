//! Chooses between broadcasting one side of a join and shuffling both. DataFusion builds on a join's left input.

use datafusion::common::{JoinType, Result};
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};

use super::fragment::{Fragment, attach};
use super::{Plan, Splitter, buckets_for, scanned_bytes};
use crate::Tasks;

/// The most compressed bytes that every task of a join reads whole.
const BROADCAST_BYTES: u64 = 4 << 20;

impl Splitter {
    pub(super) fn join(&mut self, plan: &Plan, left: &Plan, right: &Plan) -> Result<Fragment> {
        if scanned_bytes(left) > scanned_bytes(right)
            && let Some(swapped) = swap(plan)?
        {
            return self.visit(&swapped);
        }
        let (small, buckets) = (scanned_bytes(left) <= BROADCAST_BYTES, buckets_for(scanned_bytes(plan)));
        let (left, right) = (self.visit(left)?, self.visit(right)?);
        // NOT IN must see whether any row at all has a NULL key.
        let keyed = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware);
        let broadcast = can_broadcast_left(plan);

        match keyed {
            Some(join) if !(small && (broadcast || right.is_one_task())) => {
                let (left_keys, right_keys) = join.on().iter().cloned().unzip();
                let (left, right) = (self.deal(left, left_keys, buckets)?, self.deal(right, right_keys, buckets)?);
                Ok(Fragment::new(
                    attach(plan, vec![left.1, right.1])?,
                    Tasks::Buckets(vec![left.0, right.0]),
                    Vec::new(),
                ))
            }
            _ => {
                let left = self.collect(left)?;
                if broadcast { right } else { self.gather(right)? }.joined_with(plan, left)
            }
        }
    }
}

fn swap(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let swappable = !join.null_aware && join.join_type().supports_swap();
        swappable.then(|| join.swap_inputs(PartitionMode::CollectLeft)).transpose()
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        join.join_type().supports_swap().then(|| join.swap_inputs()).transpose()
    } else {
        plan.downcast_ref::<CrossJoinExec>().map(CrossJoinExec::swap_inputs).transpose()
    }
}

/// A side whose rows are emitted by whether they matched cannot be broadcast: no task would see all of the matches.
fn can_broadcast_left(plan: &Plan) -> bool {
    let keyed = plan.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware).map(HashJoinExec::join_type);
    let join_type = keyed.or(plan.downcast_ref::<NestedLoopJoinExec>().map(NestedLoopJoinExec::join_type));
    use JoinType::*;
    plan.is::<CrossJoinExec>() || matches!(join_type, Some(Inner | Right | RightSemi | RightAnti | RightMark))
}
