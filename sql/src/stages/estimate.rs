//! Guesses how large a plan's output is, from what its scans read. A wrong guess costs time, never rows.

use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, LikeExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::union::UnionExec;

use super::{Key, Plan};
use crate::InputExec;

/// For files that do not say how many rows they have, and for values without a fixed width.
const BYTES_PER_ROW: f64 = 64.0;
const BYTES_PER_VALUE: usize = 24;
/// The share of its input's rows that a grouping gives.
const GROUPS: f64 = 0.25;

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub rows: f64,
    /// The share of its rows that filters have left. A join on a key of these rows keeps as much of the other side.
    kept: f64,
}

/// The bytes that the scans below a plan read.
pub(crate) fn scanned_bytes(plan: &Plan) -> u64 {
    let own = plan.downcast_ref::<InputExec>().and_then(|input| input.scan.as_ref()).map_or(0, |scan| scan.bytes);
    own + plan.children().into_iter().map(scanned_bytes).sum::<u64>()
}

/// In memory.
pub(super) fn estimated_bytes(plan: &Plan) -> f64 {
    let width: usize =
        plan.schema().fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(BYTES_PER_VALUE)).sum();
    estimate(plan).rows * width as f64
}

/// Whether the plan gives at most one row, which is no guess.
pub(super) fn is_one_row(plan: &Plan) -> bool {
    match plan.downcast_ref::<AggregateExec>() {
        Some(aggregate) => aggregate.group_expr().is_true_no_grouping(),
        None => {
            plan.is::<datafusion::physical_plan::projection::ProjectionExec>()
                && plan.children().into_iter().all(is_one_row)
        }
    }
}

pub(super) fn estimate(plan: &Plan) -> Estimate {
    let whole = |rows| Estimate { rows, kept: 1.0 };
    let inputs: Vec<_> = plan.children().into_iter().map(estimate).collect();
    let scaled = |input: &Estimate, share: f64| Estimate { rows: input.rows * share, kept: input.kept * share };
    let unlimited = match &inputs[..] {
        _ if is_one_row(plan) => whole(1.0),
        _ if plan.is::<UnionExec>() => whole(inputs.iter().map(|arm| arm.rows).sum()),
        [input] if let Some(filter) = plan.downcast_ref::<FilterExec>() => {
            scaled(input, selectivity(filter.predicate()))
        }
        [input]
            if plan
                .downcast_ref::<AggregateExec>()
                .is_some_and(|aggregate| *aggregate.mode() != AggregateMode::Partial) =>
        {
            whole(input.rows * GROUPS)
        }
        [input] => *input,
        [left, right] => match plan.downcast_ref::<HashJoinExec>().map(HashJoinExec::join_type) {
            Some(JoinType::Inner) if left.rows / left.kept > right.rows / right.kept => scaled(left, right.kept),
            Some(JoinType::Inner | JoinType::RightSemi) => scaled(right, left.kept),
            Some(JoinType::LeftSemi) => scaled(left, right.kept),
            Some(JoinType::LeftAnti | JoinType::LeftMark) => *left,
            Some(JoinType::RightAnti | JoinType::RightMark) => *right,
            Some(_) => whole(left.rows.max(right.rows)),
            None => whole(left.rows * right.rows),
        },
        _ => match plan.downcast_ref::<InputExec>().and_then(|input| input.scan.as_ref()) {
            Some(scan) => whole(scan.rows.map_or(scan.bytes as f64 / BYTES_PER_ROW, |rows| rows as f64)),
            None => whole(1.0),
        },
    };
    Estimate { rows: plan.fetch().map_or(unlimited.rows, |most| unlimited.rows.min(most as f64)), ..unlimited }
}

fn selectivity(predicate: &Key) -> f64 {
    let Some(binary) = predicate.downcast_ref::<BinaryExpr>() else {
        let is_match = predicate.downcast_ref::<LikeExpr>().is_some_and(|like| !like.negated())
            || predicate.downcast_ref::<InListExpr>().is_some_and(|list| !list.negated());
        return if is_match { 0.2 } else { 0.9 };
    };
    match binary.op() {
        Operator::And => (selectivity(binary.left()) * selectivity(binary.right())).max(1e-4),
        Operator::Or => (selectivity(binary.left()) + selectivity(binary.right())).min(1.0),
        Operator::Eq => 0.1,
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => 0.4,
        _ => 0.9,
    }
}
