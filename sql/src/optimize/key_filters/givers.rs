//! Finds a cheap plan that gives every key of a join's side, and perhaps others.
//!
//! The job computes the side again, in other tasks and in another order. So the plan may hold only
//! operators whose rows cannot differ between the two runs. Any other operator, such as a `LIMIT`
//! or a filter on `rand()`, is left out, which can only add keys.

use std::collections::BTreeMap;

use redeal_common::Result;

use crate::logical::evaluate::Builtin;
use crate::logical::*;
use crate::optimize::conditions::equated_columns;
use crate::optimize::estimate::Estimator;

/// A key query has at most this many operators, and the search for it looks at as many again.
const MAX_OPERATORS: usize = 64;
/// These aggregates do not depend on the order of their rows, unless they take floats.
const ORDERLESS: [&str; 5] = ["min", "max", "count", "sum", "avg"];

/// Rows among whose keys are all those of a join's side.
pub(super) struct Giver {
    pub plan: Plan,
    pub key: Expr,
    /// About how many rows the plan's scans read.
    pub rows_read: f64,
}

pub(super) struct Givers<'a> {
    pub builder: &'a Builder,
    pub estimator: &'a Estimator,
    pub shared: &'a BTreeMap<usize, Query>,
}

/// One search, with its limits.
struct Search<'a> {
    givers: &'a Givers<'a>,
    most_rows: f64,
    may_read_target: bool,
    steps_left: usize,
}

impl Givers<'_> {
    /// Returns the rows with the fewest keys that it finds, whose scans read up to `most_rows`.
    pub fn find(
        &self,
        side: &Plan,
        key: &Expr,
        most_rows: f64,
        may_read_target: bool,
    ) -> Result<Option<Giver>> {
        let mut search = Search {
            givers: self,
            most_rows,
            may_read_target,
            steps_left: MAX_OPERATORS,
        };
        search.find(side, key)
    }

    /// Returns the plan of a read of a shared query.
    fn expand(&self, query: usize, columns: &[(Column, usize)]) -> Option<Plan> {
        let shared = self.shared.get(&query)?;
        let (outer, inner) = columns
            .iter()
            .map(|(column, at)| (column.clone(), shared.columns[*at].clone()))
            .unzip();
        let read = Query {
            plan: shared.plan.clone(),
            columns: inner,
        };
        Some(read.renamed(outer))
    }
}

impl Search<'_> {
    fn find(&mut self, plan: &Plan, key: &Expr) -> Result<Option<Giver>> {
        if self.steps_left == 0 || key.is_volatile || key.size > MAX_INLINED_NODES {
            return Ok(None);
        }
        self.steps_left -= 1;
        if !key.uses_only(&plan.columns()) {
            return Ok(None);
        }
        if let Some(rows_read) = self.rows_read_by(plan, key)? {
            return Ok(Some(Giver {
                plan: plan.clone(),
                key: key.clone(),
                rows_read,
            }));
        }
        let in_terms_of = |values: &Definitions| key.substitute(&values.iter().cloned().collect());
        match plan {
            Plan::Filter { input, .. }
            | Plan::Window { input, .. }
            | Plan::Generate { input, .. }
            | Plan::Sort { input, .. }
            | Plan::Distribute { input, .. }
            | Plan::Limit { input, .. } => self.find(input, key),
            Plan::Extend { input, columns } => self.find(input, &in_terms_of(columns)),
            Plan::Aggregate { input, keys, .. } if !keys.is_empty() => {
                let known = keys.iter().map(|(column, _)| column.clone()).collect();
                if !key.uses_only(&known) {
                    return Ok(None);
                }
                self.find(input, &in_terms_of(keys))
            }
            Plan::Union { arms, columns } => self.find_in_arms(arms, columns, key),
            Plan::Join(join) => self.find_in_join(join, key),
            Plan::Shared { query, columns } => match self.givers.expand(*query, columns) {
                Some(plan) => self.find(&plan, key),
                None => Ok(None),
            },
            Plan::OneRow | Plan::Scan { .. } | Plan::Project { .. } | Plan::Aggregate { .. } => {
                Ok(None)
            }
        }
    }

    fn find_in_arms(
        &mut self,
        arms: &[Query],
        columns: &[Column],
        key: &Expr,
    ) -> Result<Option<Giver>> {
        let builder = self.givers.builder;
        let mut found = Vec::new();
        let mut rows_read = 0.0;
        for arm in arms {
            let values = columns.iter().cloned().zip(arm.values()).collect();
            let Some(giver) = self.find(&arm.plan, &key.substitute(&values))? else {
                return Ok(None);
            };
            rows_read += giver.rows_read;
            found.push(builder.select(giver.plan, [("key", giver.key)]));
        }
        let column = builder.column("key", key.data_type.clone());
        let giver = Giver {
            key: column.expr(),
            plan: Plan::Union {
                arms: found,
                columns: vec![column],
            },
            rows_read,
        };
        Ok(Some(giver).filter(|_| rows_read <= self.most_rows))
    }

    /// A side whose missing rows the join replaces with NULLs lacks the key of those rows.
    fn find_in_join(&mut self, join: &Join, key: &Expr) -> Result<Option<Giver>> {
        let mut keys = vec![key.clone()];
        let sides = match join.kind {
            JoinKind::Full => return Ok(None),
            JoinKind::Inner => vec![&join.left, &join.right],
            _ => vec![&join.left],
        };
        if join.kind == JoinKind::Inner {
            for (one, other) in join.conditions.iter().filter_map(equated_columns) {
                if one.data_type != other.data_type {
                    continue;
                }
                if key.as_column() == Some(one) {
                    keys.push(other.expr());
                } else if key.as_column() == Some(other) {
                    keys.push(one.expr());
                }
            }
        }
        let mut found = Vec::new();
        for side in sides {
            for key in &keys {
                found.extend(self.find(side, key)?);
            }
        }
        let cheaper = |one: &Giver, other: &Giver| one.rows_read.total_cmp(&other.rows_read);
        Ok(found.into_iter().min_by(cheaper))
    }

    /// Returns the rows that a plan reads, if it can be the key query as it is.
    fn rows_read_by(&self, plan: &Plan, key: &Expr) -> Result<Option<f64>> {
        let is_allowed = |node: &Plan| match node {
            Plan::Scan { source, .. } => self.may_read_target || !source.is_target(),
            _ => is_repeatable(node, key),
        };
        if plan.nodes().nth(MAX_OPERATORS).is_some() || !plan.nodes().all(is_allowed) {
            return Ok(None);
        }
        let mut rows = 0.0;
        for node in plan.nodes() {
            match self.givers.estimator.statistics(node)? {
                Some(scan) if scan.is_repeatable => rows += scan.rows,
                Some(_) => return Ok(None),
                None => {}
            }
        }
        Ok(Some(rows).filter(|rows| *rows <= self.most_rows))
    }
}

/// Says whether an operator gives the same rows however its input is ordered and divided.
fn is_repeatable(node: &Plan, key: &Expr) -> bool {
    if node.expressions().iter().any(|own| own.is_volatile) {
        return false;
    }
    match node {
        Plan::Shared { .. } | Plan::Window { .. } | Plan::Limit { .. } => false,
        Plan::Aggregate { aggregates, .. } => aggregates
            .iter()
            .all(|(column, value)| is_orderless(value) || is_only_value(column, key)),
        _ => true,
    }
}

fn is_orderless(aggregate: &Expr) -> bool {
    let Kind::Aggregate(call) = &aggregate.kind else {
        return false;
    };
    let has_floats = |value: &Expr| value.data_type.contains(&|part| part.is_floating());
    ORDERLESS.contains(&call.bound.call.name.as_str())
        && !aggregate.arguments.iter().any(has_floats)
}

/// Says whether a key takes a column as the value of a scalar subquery, and so fails unless the
/// subquery has at most one row.
fn is_only_value(column: &Column, key: &Expr) -> bool {
    key.nodes().any(|node| {
        node.kind == Kind::Builtin(Builtin::Single) && node.arguments[0].as_column() == Some(column)
    })
}
