//! Moves conditions toward the scans.
//!
//! A condition that can fail moves only together with all those before it, and never past an
//! operator that removes rows. Where it stops, a lenient copy goes on, so that it still prunes
//! partitions.

use std::cell::Cell;
use std::collections::HashMap;

use itertools::Itertools;
use redeal_common::{Result, check_cancelled};

use super::Optimized;
use super::conditions::{factored, implied_for, inlined, is_movable, movable_form};
use super::joins::push_into_join;
use crate::logical::*;

/// The most nodes in all the conditions that grow as they pass one projection. In a long chain of
/// queries, every condition would otherwise be rewritten, and larger, at every link below it.
const MAX_GROWN_NODES: usize = 2 * MAX_INLINED_NODES;

pub(super) fn push_down(builder: &Builder, plans: Optimized) -> Result<Optimized> {
    let Optimized {
        mut root,
        mut shared,
    } = plans;
    let mut pusher = Pusher {
        builder,
        reads: HashMap::new(),
    };
    root.plan = pusher.push(root.plan, Vec::new())?;
    // A shared query need give only the rows that some read of it wants. In this order, all reads
    // of a query are seen before the query itself.
    for (position, query) in shared.iter_mut().rev() {
        let in_own_terms = |Read {
                                columns,
                                conditions,
                            }| {
            let values = columns
                .into_iter()
                .map(|(column, position)| (column, query.columns[position].expr()))
                .collect();
            Expr::and(conditions).substitute(&values)
        };
        let wanted = Expr::or(
            pusher
                .reads
                .remove(position)
                .unwrap_or_default()
                .into_iter()
                .map(in_own_terms)
                .unique()
                .collect(),
        );
        let wanted = if wanted.size > MAX_INLINED_NODES {
            Vec::new()
        } else {
            wanted.conjuncts()
        };
        query.plan = pusher.push(std::mem::take(&mut query.plan), wanted)?;
    }
    Ok(Optimized { root, shared })
}

/// One read of a shared query, with the movable conditions on its rows.
struct Read {
    columns: Vec<(Column, usize)>,
    conditions: Vec<Expr>,
}

pub(super) struct Pusher<'a> {
    pub builder: &'a Builder,
    reads: HashMap<usize, Vec<Read>>,
}

/// Conditions on either side of an operator.
#[derive(Default)]
struct Split {
    below: Vec<Expr>,
    above: Vec<Expr>,
}

impl Split {
    /// Splits conditions around an operator. `translate` gives a condition in terms of the
    /// operator's input, if it can be tested there.
    fn of(conditions: Vec<Expr>, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let mut split = Self::default();
        for condition in conditions {
            match translate(&condition).filter(|_| !condition.is_volatile) {
                Some(moved) if split.above.is_empty() || !moved.can_fail => split.below.push(moved),
                moved => {
                    split.below.extend(moved.as_ref().and_then(movable_form));
                    split.above.push(condition);
                }
            }
        }
        split
    }

    /// Splits conditions as [`Self::of`] does, for an operator that may remove rows and so guards
    /// the conditions that can fail.
    fn guarded(conditions: Vec<Expr>, translate: impl Fn(&Expr) -> Option<Expr>) -> Self {
        let mut split = Self::default();
        for condition in conditions {
            let moved = translate(&condition);
            split.below.extend(moved.as_ref().and_then(movable_form));
            if !moved.as_ref().is_some_and(is_movable) {
                split.above.push(condition);
            }
        }
        split
    }
}

impl Pusher<'_> {
    /// The plan with these conditions tested on its rows, in their order.
    #[recursive::recursive]
    pub fn push(&mut self, plan: Plan, conditions: Vec<Expr>) -> Result<Plan> {
        check_cancelled()?;
        let builder = self.builder;
        let by_definitions =
            |definitions: &Definitions| -> Substitution { definitions.iter().cloned().collect() };
        let is_predictable = |value: &Expr| {
            value.contains(|kind| matches!(kind, Kind::Draw(draw) if draw.is_predictable()))
        };
        let Split { below, above } = match &plan {
            Plan::Filter { .. }
            | Plan::Join(_)
            | Plan::Union { .. }
            | Plan::Scan { .. }
            | Plan::Shared { .. } => {
                return self.push_into(plan, conditions);
            }
            _ if conditions.is_empty() => Split::default(),
            _ if plan.expressions().into_iter().any(is_predictable) => {
                Split::of(conditions, |_| None)
            }
            Plan::Extend { columns, .. } | Plan::Project { columns, .. } => {
                let values = by_definitions(columns);
                let grown = Cell::new(0);
                Split::of(conditions, |condition| {
                    let moved = inlined(builder, condition, &values)?;
                    if moved.size <= condition.size {
                        return Some(moved);
                    }
                    grown.set(grown.get() + moved.size);
                    (grown.get() <= MAX_GROWN_NODES).then_some(moved)
                })
            }
            // An aggregate without keys gives its row even if a condition has left it no input.
            Plan::Aggregate { keys, .. } if !keys.is_empty() => {
                let known = keys.iter().map(|(key, _)| key.clone()).collect();
                let values = by_definitions(keys);
                let translate =
                    |own: &Expr| inlined(builder, own, &values).filter(|_| own.uses_only(&known));
                let on_both = conditions.iter().filter(|own| !own.uses_only(&known));
                let implied: Vec<_> = on_both
                    .filter_map(|own| movable_form(&translate(&implied_for(own, &known)?)?))
                    .collect();
                let mut split = Split::of(conditions, translate);
                split.below.extend(implied);
                split
            }
            Plan::Window { functions, .. } => {
                let keys = functions
                    .first()
                    .map(|(_, function)| partition_columns(function))
                    .unwrap_or_default();
                Split::of(conditions, |own| own.uses_only(&keys).then(|| own.clone()))
            }
            Plan::Generate { item, .. } => Split::guarded(conditions, |own| {
                (!own.columns().contains(item)).then(|| own.clone())
            }),
            Plan::Sort { .. } | Plan::Distribute { .. } => {
                Split::of(conditions, |own| Some(own.clone()))
            }
            Plan::OneRow | Plan::Aggregate { .. } | Plan::Limit { .. } => {
                Split::of(conditions, |_| None)
            }
        };
        let mut below = Some(below);
        Ok(filtered(
            plan.map_inputs(|input| self.push(input, below.take().unwrap_or_default()))?,
            above,
        ))
    }

    /// Does what `push` does, for the operators that take conditions in rather than just passing
    /// them on.
    fn push_into(&mut self, plan: Plan, conditions: Vec<Expr>) -> Result<Plan> {
        match plan {
            Plan::Filter {
                input,
                conditions: own,
            } => {
                let own: Vec<_> = own.into_iter().flat_map(factored).collect();
                let is_predictable = |own: &Expr| {
                    own.contains(|kind| matches!(kind, Kind::Draw(draw) if draw.is_predictable()))
                };
                if own.iter().any(is_predictable) && !conditions.is_empty() {
                    return Ok(filtered(
                        self.push(input.filter(own), Vec::new())?,
                        conditions,
                    ));
                }
                match *input {
                    // The `WHERE` over a list of tables has the conditions of their joins.
                    Plan::Join(mut join)
                        if join.kind == JoinKind::Inner && join.conditions.is_empty() =>
                    {
                        join.conditions = own;
                        push_into_join(self, *join, conditions)
                    }
                    input => self.push(input, [own, conditions].concat()),
                }
            }
            Plan::Join(join) => push_into_join(self, *join, conditions),
            Plan::Union { arms, columns } => {
                let Split { below, above } = Split::of(conditions, |own| Some(own.clone()));
                let arm = |Query { plan, columns: own }| {
                    let values = columns
                        .iter()
                        .cloned()
                        .zip(own.iter().map(Column::expr))
                        .collect();
                    let conditions = below
                        .iter()
                        .map(|condition| condition.substitute(&values))
                        .collect();
                    Ok(Query {
                        plan: self.push(plan, conditions)?,
                        columns: own,
                    })
                };
                let arms = arms.into_iter().map(arm).collect::<Result<_>>()?;
                Ok(filtered(Plan::Union { arms, columns }, above))
            }
            Plan::Scan {
                source,
                columns,
                filters: _,
            } => {
                let filters = conditions
                    .iter()
                    .filter(|condition| !condition.is_volatile)
                    .cloned()
                    .collect();
                Ok(filtered(
                    Plan::Scan {
                        source,
                        columns,
                        filters,
                    },
                    conditions,
                ))
            }
            Plan::Shared { query, columns } => {
                let read = Read {
                    columns: columns.clone(),
                    conditions: conditions.iter().filter_map(movable_form).collect(),
                };
                self.reads.entry(query).or_default().push(read);
                Ok(filtered(Plan::Shared { query, columns }, conditions))
            }
            other => Ok(filtered(other, conditions)),
        }
    }
}

/// Tests conditions on a plan, without repeats and without the lenient copies of those that are
/// there themselves.
pub(super) fn filtered(plan: Plan, conditions: Vec<Expr>) -> Plan {
    let is_copy = |own: &Expr| own.kind == Kind::Lenient && conditions.contains(&own.arguments[0]);
    plan.filter(
        conditions
            .iter()
            .filter(|own| !is_copy(own))
            .unique()
            .cloned(),
    )
}

pub(super) fn partition_columns(function: &Expr) -> Columns {
    let Kind::Window(call) = &function.kind else {
        return Columns::new();
    };
    call.parts(&function.arguments)[1]
        .iter()
        .filter_map(Expr::as_column)
        .cloned()
        .collect()
}
