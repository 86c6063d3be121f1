//! Guesses how large a plan's output is, from what its scans read. A wrong guess costs time, never
//! rows.

use datafusion::common::JoinType;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use crate::input::InputExec;
use crate::logical::evaluate::Evaluated;
use crate::logical::{Expr, Kind};
use crate::stage::Tasks;

/// The assumed size of a row in a file that does not say how many rows it has, and of a value
/// without a fixed width.
const BYTES_PER_ROW: f64 = 64.0;
const BYTES_PER_VALUE: usize = 24;
/// The share of its input's rows that a grouping gives.
const GROUPS: f64 = 0.25;
/// The share of rows that pass a condition of which nothing is known.
const MOST: f64 = 0.9;

#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub rows: f64,
    /// The share of its rows that filters have left. A join on a key of these rows keeps as much of
    /// the other side.
    kept: f64,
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
    estimate(plan).rows * width as f64
}

/// Whether the plan gives at most one row. Unlike the estimates, this answer is certain.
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
    let scaled = |input: &Estimate, share: f64| Estimate {
        rows: input.rows * share,
        kept: input.kept * share,
    };
    let unlimited = match &inputs[..] {
        _ if is_one_row(plan) => whole(1.0),
        _ if plan.is::<UnionExec>() => whole(inputs.iter().map(|arm| arm.rows).sum()),
        [input] if let Some(filter) = plan.downcast_ref::<FilterExec>() => scaled(
            input,
            filter
                .predicate()
                .downcast_ref::<Evaluated>()
                .map_or(MOST, |predicate| selectivity(&predicate.expr)),
        ),
        [input]
            if plan
                .downcast_ref::<AggregateExec>()
                .is_some_and(|aggregate| *aggregate.mode() != AggregateMode::Partial) =>
        {
            whole(input.rows * GROUPS)
        }
        [input] => *input,
        [left, right] => match plan
            .downcast_ref::<HashJoinExec>()
            .map(HashJoinExec::join_type)
        {
            Some(JoinType::Inner) if left.rows / left.kept > right.rows / right.kept => {
                scaled(left, right.kept)
            }
            Some(JoinType::Inner | JoinType::RightSemi) => scaled(right, left.kept),
            Some(JoinType::LeftSemi) => scaled(left, right.kept),
            Some(JoinType::LeftAnti | JoinType::LeftMark) => *left,
            Some(JoinType::RightAnti | JoinType::RightMark) => *right,
            Some(_) => whole(left.rows.max(right.rows)),
            None => whole(left.rows * right.rows),
        },
        _ => match plan
            .downcast_ref::<InputExec>()
            .and_then(|input| input.scan.as_ref())
        {
            Some(scan) => whole(
                scan.rows
                    .map_or(scan.bytes as f64 / BYTES_PER_ROW, |rows| rows as f64),
            ),
            None => whole(1.0),
        },
    };
    Estimate {
        rows: plan
            .fetch()
            .map_or(unlimited.rows, |most| unlimited.rows.min(most as f64)),
        ..unlimited
    }
}

fn selectivity(predicate: &Expr) -> f64 {
    let operands = predicate.arguments.iter().map(selectivity);
    match &predicate.kind {
        Kind::And | Kind::All | Kind::Lenient => operands.product::<f64>().max(1e-4),
        Kind::Or => operands.sum::<f64>().min(1.0),
        Kind::Let => selectivity(&predicate.arguments[1]),
        Kind::InSet(_) => 0.2,
        Kind::Call(bound) => match bound.call.name.as_str() {
            "=" => 0.1,
            "like" => 0.2,
            "<" | "<=" | ">" | ">=" => 0.4,
            _ => MOST,
        },
        _ => MOST,
    }
}
