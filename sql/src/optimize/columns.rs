//! Removes the columns that nothing uses, and joins each run of computed columns into one
//! projection.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use redeal_common::{Result, check_cancelled};

use super::Optimized;
use super::conditions::inlined;
use super::distinct::{is_distinct, without_distinct_aggregates};
use crate::logical::*;

pub(super) fn prune(builder: &Builder, plans: Optimized) -> Result<Optimized> {
    let Optimized {
        root,
        shared: unpruned,
    } = plans;
    let mut pruner = Pruner {
        builder,
        read_positions: HashMap::new(),
    };
    let root = Query {
        plan: pruner.prune(root.plan, &root.columns.iter().cloned().collect())?,
        columns: root.columns,
    };
    let mut shared = BTreeMap::new();
    for (position, Query { plan, columns }) in unpruned.into_iter().rev() {
        let Some(read) = pruner.read_positions.remove(&position) else {
            continue;
        };
        let plan = pruner.prune(
            plan,
            &read
                .iter()
                .map(|position| columns[*position].clone())
                .collect(),
        )?;
        shared.insert(position, Query { plan, columns });
    }
    Ok(Optimized { root, shared })
}

struct Pruner<'a> {
    builder: &'a Builder,
    /// For each shared query, the positions of the columns that are read of it.
    read_positions: HashMap<usize, BTreeSet<usize>>,
}

fn used_by<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Columns {
    values
        .into_iter()
        .flat_map(Expr::columns)
        .cloned()
        .collect()
}

fn passed_on<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Definitions {
    columns
        .into_iter()
        .map(|column| (column.clone(), column.expr()))
        .collect()
}

impl Pruner<'_> {
    /// A plan that gives the needed columns, and perhaps a few more.
    #[recursive::recursive]
    fn prune(&mut self, mut plan: Plan, needed: &Columns) -> Result<Plan> {
        check_cancelled()?;
        let mut passing = needed.clone();
        match &mut plan {
            Plan::Scan {
                columns, filters, ..
            } => {
                passing.extend(used_by(&*filters));
                columns.retain(|(column, _)| passing.contains(column));
            }
            Plan::Shared { query, columns } => {
                columns.retain(|(column, _)| needed.contains(column));
                self.read_positions
                    .entry(*query)
                    .or_default()
                    .extend(columns.iter().map(|(_, position)| position));
            }
            Plan::Extend { input, columns } | Plan::Project { input, columns } => {
                columns.retain(|(column, _)| passing.remove(column));
                return self.project(
                    std::mem::take(input),
                    [passed_on(&passing), std::mem::take(columns)].concat(),
                );
            }
            Plan::Union { arms, columns } => {
                let kept: Vec<_> = (0..columns.len())
                    .filter(|position| needed.contains(&columns[*position]))
                    .collect();
                let narrowed = |all: &[Column]| {
                    kept.iter()
                        .map(|position| all[*position].clone())
                        .collect::<Vec<_>>()
                };
                *columns = narrowed(columns);
                if let [only] = &mut arms[..] {
                    let values = narrowed(&only.columns)
                        .into_iter()
                        .map(|column| column.expr());
                    return self.project(
                        std::mem::take(&mut only.plan),
                        columns.iter().cloned().zip(values).collect(),
                    );
                }
                for arm in arms {
                    arm.columns = narrowed(&arm.columns);
                    arm.plan = self.prune(
                        std::mem::take(&mut arm.plan),
                        &arm.columns.iter().cloned().collect(),
                    )?;
                }
                return Ok(plan);
            }
            Plan::Aggregate {
                input,
                keys,
                aggregates,
            } => {
                aggregates.retain(|(column, _)| needed.contains(column));
                if keys.is_empty() && aggregates.is_empty() {
                    return Ok(Plan::OneRow);
                }
                // Only now is it known which of the distinct aggregates need their rows.
                if aggregates.iter().any(|(_, value)| is_distinct(value)) {
                    let input = std::mem::take(&mut **input);
                    let plan = without_distinct_aggregates(self.builder, input, keys, aggregates)?;
                    return self.prune(plan, needed);
                }
                passing.clear();
            }
            Plan::Window { input, functions } => {
                functions.retain(|(column, _)| passing.remove(column));
                if functions.is_empty() {
                    return self.prune(std::mem::take(input), needed);
                }
            }
            _ => {}
        }
        passing.extend(used_by(plan.expressions()));
        // These operators copy or hold all columns of their input, so the input must have no more
        // columns than they need.
        let is_narrowed = !matches!(plan, Plan::Aggregate { .. } | Plan::Limit { .. });
        plan.map_inputs(|input| {
            let own = input.columns().intersection(&passing).cloned().collect();
            if is_narrowed {
                self.project(input, passed_on(&own))
            } else {
                self.prune(input, &own)
            }
        })
    }

    /// A plan that gives just these columns.
    fn project(&mut self, input: Plan, columns: Definitions) -> Result<Plan> {
        let input = self.prune(input, &used_by(columns.iter().map(|(_, value)| value)))?;
        Ok(match input {
            Plan::Project {
                input,
                columns: lower,
            } => match self.merged(&columns, &lower) {
                Some(columns) => Plan::Project { input, columns },
                None => Plan::Project {
                    input: Box::new(Plan::Project {
                        input,
                        columns: lower,
                    }),
                    columns,
                },
            },
            input => Plan::Project {
                input: Box::new(input),
                columns,
            },
        })
    }

    /// One projection in place of two, if that computes nothing twice.
    fn merged(&self, upper: &Definitions, lower: &Definitions) -> Option<Definitions> {
        let uses = upper.iter().flat_map(|(_, value)| value.columns()).counts();
        let is_repeated = |(column, value): &(Column, Expr)| {
            !value.arguments.is_empty() && uses.get(column).is_some_and(|uses| *uses > 1)
        };
        // In a lambda a value would be computed for each item.
        let has_lambda = upper
            .iter()
            .any(|(_, value)| value.contains(|kind| matches!(kind, Kind::Lambda(_))));
        if lower.iter().any(|own| {
            is_repeated(own) || own.1.is_volatile || (has_lambda && !own.1.arguments.is_empty())
        }) {
            return None;
        }
        let values: Substitution = lower.iter().cloned().collect();
        let value = |own: &Expr| match own.as_column() {
            Some(column) => values.get(column).cloned(),
            None => inlined(self.builder, own, &values),
        };
        upper
            .iter()
            .map(|(column, own)| Some((column.clone(), value(own)?)))
            .collect()
    }
}
