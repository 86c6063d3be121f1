//! Moves conditions into and through joins.
//!
//! Inner joins stay in the order in which they are written, except that a table waits until an
//! equality ties it to those before it. `join_order` may find a better order later.

use itertools::Itertools;
use redeal_common::{Result, check_cancelled};

use super::conditions::{
    equated_columns, factored, implied_for, is_movable, movable_form, rejects_nulls,
};
use super::filters::{Pusher, filtered};
use crate::logical::*;

/// The join with these conditions tested on its rows.
pub(super) fn push_into_join(
    pusher: &mut Pusher,
    mut join: Join,
    mut above: Vec<Expr>,
) -> Result<Plan> {
    join.conditions = join.conditions.into_iter().flat_map(factored).collect();
    let needs = |side: &Plan| {
        let columns = side.columns();
        above
            .iter()
            .any(|condition| rejects_nulls(condition, &columns))
    };
    if join.kind == JoinKind::Full && !above.is_empty() {
        if needs(&join.right) {
            std::mem::swap(&mut join.left, &mut join.right);
        }
        if needs(&join.left) {
            join.kind = JoinKind::Left;
        }
    }
    if join.kind == JoinKind::Left && needs(&join.right) {
        join.kind = JoinKind::Inner;
    }
    if join.kind == JoinKind::Inner {
        return push_into_inner_joins(pusher, join, above);
    }

    let Join {
        kind,
        left,
        right,
        mut conditions,
    } = join;
    let left_columns = left.columns();
    let right_columns = right.columns();
    let mut for_left = Vec::new();
    let mut for_right = Vec::new();
    if kind != JoinKind::Full {
        // A semi or anti join removes left rows, and so guards what can fail.
        let keeps_left_rows = matches!(kind, JoinKind::Left | JoinKind::Mark(_));
        for_left = take_for_side(&mut above, &left_columns, keeps_left_rows);
        for_right = take_for_side(&mut conditions, &right_columns, false);
        if kind == JoinKind::Semi {
            for_left.extend(take_for_side(&mut conditions, &left_columns, false));
        }
        let known = [&for_left[..], &conditions].concat();
        for_right.extend(
            carried_over(&known, &conditions)
                .into_iter()
                .filter(|own| own.uses_only(&right_columns)),
        );
    }
    let joined =
        pusher
            .push(left, for_left)?
            .join(kind, pusher.push(right, for_right)?, conditions);
    Ok(filtered(joined, above))
}

/// Takes out the conditions that one side can test, and adds what the others imply for it. A
/// condition that can fail is taken only if all before it were taken, and the join keeps all rows
/// of that side.
fn take_for_side(conditions: &mut Vec<Expr>, side: &Columns, keeps_all_rows: bool) -> Vec<Expr> {
    let mut taken = Vec::new();
    for condition in std::mem::take(conditions) {
        let is_unguarded = keeps_all_rows && conditions.is_empty() && !condition.is_volatile;
        if condition.uses_only(side) && (is_movable(&condition) || is_unguarded) {
            taken.push(condition);
        } else {
            taken.extend(implied_for(&condition, side));
            conditions.push(condition);
        }
    }
    taken
}

/// What conditions on one column say of the columns that `equalities` make equal to it.
fn carried_over(conditions: &[Expr], equalities: &[Expr]) -> Vec<Expr> {
    let pairs: Vec<_> = equalities
        .iter()
        .filter_map(equated_columns)
        .flat_map(|(left, right)| [(left, right), (right, left)])
        .collect();
    let mut carried = Vec::new();
    for condition in conditions
        .iter()
        .filter_map(movable_form)
        .filter(|own| own.size <= MAX_INLINED_NODES)
    {
        let Ok(own) = condition.columns().all_equal_value() else {
            continue;
        };
        let mut reached = vec![own];
        while let Some((_, next)) = pairs
            .iter()
            .find(|(from, to)| reached.contains(from) && !reached.contains(to))
        {
            reached.push(next);
            carried.push(condition.substitute(&[(own.clone(), next.expr())].into()));
        }
    }
    carried
}

/// The two sides of an equality that can be the key of a join.
pub(super) fn key_sides(condition: &Expr) -> Option<(&Expr, &Expr)> {
    let (_, left, right) = condition
        .as_binary()
        .filter(|(name, ..)| ["=", "<=>"].contains(name))?;
    left.columns()
        .next()
        .and(right.columns().next())
        .map(|_| (left, right))
}

fn ties(condition: &Expr, one: &Columns, other: &Columns) -> bool {
    key_sides(condition).is_some_and(|(left, right)| {
        (left.uses_only(one) && right.uses_only(other))
            || (left.uses_only(other) && right.uses_only(one))
    })
}

/// A join whose conditions guard each other stays whole.
pub(super) fn may_be_reordered(join: &Join) -> bool {
    join.kind == JoinKind::Inner && join.conditions.iter().all(is_movable)
}

/// Lists the tables of nested inner joins, and their conditions.
pub(super) fn flatten(plan: Plan, tables: &mut Vec<Plan>, conditions: &mut Vec<Expr>) {
    match plan {
        Plan::Join(join) if may_be_reordered(&join) => {
            flatten(join.left, tables, conditions);
            flatten(join.right, tables, conditions);
            conditions.extend(join.conditions.into_iter().flat_map(factored));
        }
        table => tables.push(table),
    }
}

/// Lists the tables of nested cross joins. A join with a condition counts as one table.
fn flatten_cross_joins(plan: Plan, tables: &mut Vec<Plan>) {
    match plan {
        Plan::Join(join) if join.kind == JoinKind::Inner && join.conditions.is_empty() => {
            flatten_cross_joins(join.left, tables);
            flatten_cross_joins(join.right, tables);
        }
        table => tables.push(table),
    }
}

/// Whether one of a join's keys can fail on the rows of this side.
fn has_key_that_can_fail(conditions: &[Expr], side: &Plan) -> bool {
    let columns = side.columns();
    let keys = conditions.iter().filter_map(key_sides);
    keys.flat_map(|(left, right)| [left, right])
        .any(|key| key.can_fail && key.uses_any(&columns))
}

fn push_into_inner_joins(pusher: &mut Pusher, join: Join, above: Vec<Expr>) -> Result<Plan> {
    let mut tables = Vec::new();
    let mut movable = Vec::new();
    for side in [join.left, join.right] {
        // The joins within a side guard its keys, so they must come first.
        if has_key_that_can_fail(&join.conditions, &side) {
            flatten_cross_joins(side, &mut tables);
        } else {
            flatten(side, &mut tables, &mut movable);
        }
    }
    let columns: Vec<_> = tables.iter().map(Plan::columns).collect();
    let is_of_one_table = |condition: &Expr| columns.iter().any(|own| condition.uses_only(own));

    // As in Spark, an equality of the join's own is a key even if it can fail. Any other condition
    // that can fail is tested last.
    let mut last = Vec::new();
    let mut keys = Vec::new();
    let own_count = join.conditions.len();
    for (position, condition) in join.conditions.into_iter().chain(above).enumerate() {
        if is_movable(&condition) {
            movable.push(condition);
        } else if position < own_count
            && key_sides(&condition).is_some()
            && !is_of_one_table(&condition)
        {
            keys.push(condition);
        } else {
            last.push(condition);
        }
    }
    movable.extend(carried_over(&[&movable[..], &last].concat(), &movable));

    let mut waiting = Vec::new();
    for (table, own) in tables.into_iter().zip(columns.iter().cloned()) {
        let for_table = movable
            .iter()
            .chain(&last)
            .filter_map(|condition| implied_for(condition, &own))
            .unique()
            .collect();
        waiting.push((pusher.push(table, for_table)?, own));
    }
    movable.retain(|condition| !is_of_one_table(condition));
    movable.extend(keys);
    let joined = join_in_turn(waiting, &mut movable)?;
    last.extend(movable);
    Ok(filtered(joined, last))
}

/// Joins at least one table, each as soon as an equality ties it to those before it. The joins take
/// the conditions that they can test, and leave the others.
pub(super) fn join_in_turn(
    mut waiting: Vec<(Plan, Columns)>,
    movable: &mut Vec<Expr>,
) -> Result<Plan> {
    let (mut joined, mut known) = waiting.remove(0);
    while !waiting.is_empty() {
        check_cancelled()?;
        let is_tied = |(_, own): &(Plan, Columns)| {
            movable.iter().any(|condition| ties(condition, &known, own))
        };
        let (next, own) = waiting.remove(waiting.iter().position(is_tied).unwrap_or(0));
        let is_key = |condition: &Expr| ties(condition, &known, &own);
        let both: Columns = known.union(&own).cloned().collect();
        // An equality that can fail and is no key after all waits for the conditions before it.
        let is_ready = |own: &mut Expr| own.uses_only(&both) && (is_movable(own) || is_key(own));
        let conditions: Vec<_> = movable.extract_if(.., is_ready).unique().collect();
        joined = joined.join(JoinKind::Inner, next, conditions);
        known = both;
    }
    Ok(joined)
}
