//! Chooses between broadcasting one side of a join and shuffling both. DataFusion builds on a
//! join's left input.

use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};

use super::estimate::{estimated_bytes, estimated_rows, is_one_row};
use super::fragment::Fragment;
use super::{Key, NullKeys, Plan, Splitter, scanned_bytes};

/// A side that scans at most this many compressed bytes is read whole by every task of its join. So
/// is a side of up to the second size, if building its table in each task should cost less than
/// shuffling the other side.
const BROADCAST_BYTES: u64 = 4 << 20;
const MAX_BROADCAST_BYTES: u64 = 64 << 20;
/// Filters and joins may leave a small side of a larger scan. An estimate of up to the first size is
/// trusted if the scan has at most the second, which bounds the harm of a wrong one.
const TRUSTED_ESTIMATE_BYTES: f64 = (16 << 20) as f64;
const MAX_TRUSTED_SCAN_BYTES: u64 = 1 << 30;

impl Splitter {
    pub(super) fn join(&mut self, plan: &Plan, left: &Plan, right: &Plan) -> Result<Fragment> {
        if estimated_bytes(left) > estimated_bytes(right)
            && let Some(swapped) = swap(plan)?
        {
            return self.visit(&swapped);
        }
        let build = self.visit(left)?;
        let probe = self.visit(right)?;
        let is_worth_it = estimated_rows(left) * probe.tasks() as f64 <= estimated_rows(right);
        let most_scanned = if !is_worth_it {
            BROADCAST_BYTES
        } else if estimated_bytes(left) > TRUSTED_ESTIMATE_BYTES {
            MAX_BROADCAST_BYTES
        } else {
            MAX_TRUSTED_SCAN_BYTES
        };
        let is_small = is_one_row(left) || scanned_bytes(left) <= most_scanned;
        let broadcast = can_broadcast_left(plan);

        match plan
            .downcast_ref::<HashJoinExec>()
            .filter(|join| !join.null_aware)
        {
            Some(join) if !(is_small && (broadcast || probe.is_one_task())) => {
                self.shuffled_join(plan, join, build, probe)
            }
            _ => {
                let build = self.collect(build)?;
                if broadcast {
                    probe
                } else {
                    self.gather(probe)?
                }
                .joined_with(plan, build)
            }
        }
    }

    /// Runs a join in tasks that each hold the same buckets of both sides.
    fn shuffled_join(
        &mut self,
        plan: &Plan,
        join: &HashJoinExec,
        build: Fragment,
        probe: Fragment,
    ) -> Result<Fragment> {
        let (left_keys, right_keys): (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
        // A side that lies in buckets by some of its keys stays there, and the other is dealt to
        // match.
        let dealt = |side: &Fragment, keys: &[Key]| side.dealt_by(keys).zip(side.buckets);
        let anew = ((0..left_keys.len()).collect(), self.buckets_for(plan));
        let chosen = dealt(&probe, &right_keys)
            .or(dealt(&build, &left_keys))
            .filter(|(_, buckets)| buckets * 4 >= anew.1);
        let chosen = chosen.unwrap_or(anew);
        let mut deal = |side: Fragment, keys: &[Key], nulls| {
            if dealt(&side, keys).as_ref() == Some(&chosen) {
                return Ok(side);
            }
            let (positions, buckets) = &chosen;
            let keys = positions.iter().map(|at| keys[*at].clone()).collect();
            self.shuffle(side, keys, *buckets, nulls)
        };
        let mut left = deal(build, &left_keys, null_keys(join, JoinSide::Left))?;
        let mut right = deal(probe, &right_keys, null_keys(join, JoinSide::Right))?;

        // Several tasks may share a large bucket of one side, if each can have the other's whole.
        let join_type = *join.join_type();
        if !(may_repeat(join_type, JoinSide::Left) && left.is_leaf()) {
            right = right.undivided();
        }
        if !(may_repeat(join_type, JoinSide::Right) && right.is_leaf()) {
            left = left.undivided();
        }
        let mut joined = Fragment::zip(plan, left, right)?;
        // Rows with NULL keys have been spread, so no later operator may take them to have met.
        joined.buckets.take_if(|_| join_type == JoinType::Full);
        Ok(joined)
    }
}

/// Returns the type that a join has when `side` is its left one.
fn seen_from(join_type: JoinType, side: JoinSide) -> JoinType {
    match side {
        JoinSide::Right => join_type.swap(),
        _ => join_type,
    }
}

/// Whether several tasks may each join all rows of one side. A side whose rows are emitted by
/// whether they matched may not be repeated, because no task would see all of the matches.
fn may_repeat(join_type: JoinType, side: JoinSide) -> bool {
    use JoinType::*;
    matches!(
        seen_from(join_type, side),
        Inner | Right | RightSemi | RightAnti | RightMark
    )
}

/// Decides where one side's rows with NULL keys go.
fn null_keys(join: &HashJoinExec, side: JoinSide) -> NullKeys {
    use JoinType::*;
    match seen_from(*join.join_type(), side) {
        _ if join.null_equality() == NullEquality::NullEqualsNull => NullKeys::Meet,
        Full => NullKeys::Spread,
        // Their bucket is divided if it is large, unless a later operator needs them to have met.
        Left | LeftAnti | LeftMark => NullKeys::Meet,
        Inner | LeftSemi | Right | RightSemi | RightAnti | RightMark => NullKeys::Drop,
    }
}

fn swap(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let swappable = !join.null_aware && join.join_type().supports_swap();
        swappable
            .then(|| join.swap_inputs(PartitionMode::CollectLeft))
            .transpose()
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
        join.join_type()
            .supports_swap()
            .then(|| join.swap_inputs())
            .transpose()
    } else {
        plan.downcast_ref::<CrossJoinExec>()
            .map(CrossJoinExec::swap_inputs)
            .transpose()
    }
}

/// Whether the join's left side may be broadcast.
fn can_broadcast_left(plan: &Plan) -> bool {
    let keyed = plan
        .downcast_ref::<HashJoinExec>()
        .filter(|join| !join.null_aware)
        .map(HashJoinExec::join_type);
    let join_type = keyed.or(plan
        .downcast_ref::<NestedLoopJoinExec>()
        .map(NestedLoopJoinExec::join_type));
    plan.is::<CrossJoinExec>()
        || join_type.is_some_and(|join_type| may_repeat(*join_type, JoinSide::Left))
}
