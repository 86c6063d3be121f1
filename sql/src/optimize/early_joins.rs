//! Moves a join that only picks rows of one table, such as that of `IN (SELECT …)` or of
//! `= (SELECT …)`, below the inner joins of that table.
//!
//! The binder puts such a join above all tables of its `FROM`, and [`super::join_order`] moves
//! neither a semi join nor a key that can fail.

use redeal_common::{Result, check_cancelled};

use super::conditions::is_movable;
use super::estimate::Estimator;
use super::joins::{key_sides, may_be_reordered};
use crate::logical::*;

/// A join moves only if it is expected to keep at most this share of its table's rows.
const MAX_SHARE_KEPT: f64 = 0.5;

/// Moves each join of a plan that pays for it.
#[recursive::recursive]
pub(super) fn move_down(estimator: &Estimator, plan: Plan) -> Result<Plan> {
    check_cancelled()?;
    match plan.map_inputs(|input| move_down(estimator, input))? {
        Plan::Join(join) if may_move(&join) => move_to_its_table(estimator, *join),
        other => Ok(other),
    }
}

/// Whether a join gives the same rows and errors on any input that has the columns which it tests.
fn may_move(join: &Join) -> bool {
    let is_above_inner_joins = matches!(&join.left, Plan::Join(below) if may_be_reordered(below));
    let is_candidate = match join.kind {
        JoinKind::Semi => true,
        JoinKind::Inner => !may_be_reordered(join),
        _ => false,
    };
    if !(is_above_inner_joins && is_candidate) {
        return false;
    }
    let left = join.left.columns();
    let right = join.right.columns();
    // The key of the right side is computed for all rows of that side, wherever the join stands.
    let fails_only_on_right = |condition: &Expr| {
        key_sides(condition).is_some_and(|(one, other)| {
            [(one, other), (other, one)].iter().any(|(own, theirs)| {
                own.uses_only(&left) && is_movable(own) && theirs.uses_only(&right)
            })
        })
    };
    let is_safe = |own: &Expr| is_movable(own) || (!own.is_volatile && fails_only_on_right(own));
    join.conditions.iter().all(is_safe)
}

fn move_to_its_table(estimator: &Estimator, mut join: Join) -> Result<Plan> {
    let rows_above = estimator.estimate(&join.left)?.rows;
    let left = join.left.columns();
    let used = join.conditions.iter().flat_map(Expr::columns);
    let tested: Columns = used.filter(|own| left.contains(own)).cloned().collect();

    let table = table_with(&mut join.left, &tested);
    if !tested.is_empty() && !matches!(table, Plan::Join(own) if may_be_reordered(own)) {
        let table_rows = estimator.estimate(table)?.rows;
        let right = join.right.clone();
        let conditions = join.conditions.clone();
        let picked = table.clone().join(join.kind.clone(), right, conditions);
        if table_rows <= rows_above
            && estimator.estimate(&picked)?.rows <= table_rows * MAX_SHARE_KEPT
        {
            *table = picked;
            return Ok(join.left);
        }
    }
    Ok(Plan::Join(Box::new(join)))
}

/// Returns the smallest part of a run of inner joins that has all of these columns.
#[recursive::recursive]
fn table_with<'a>(plan: &'a mut Plan, columns: &Columns) -> &'a mut Plan {
    let has_all = |side: &Plan| columns.is_subset(&side.columns());
    let is_within_a_side = matches!(
        plan,
        Plan::Join(join) if may_be_reordered(join) && (has_all(&join.left) || has_all(&join.right))
    );
    if !is_within_a_side {
        return plan;
    }
    let Plan::Join(join) = plan else {
        return plan;
    };
    let Join { left, right, .. } = join.as_mut();
    table_with(if has_all(left) { left } else { right }, columns)
}
