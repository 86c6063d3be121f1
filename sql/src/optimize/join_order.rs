//! Chooses the order of inner joins, by the estimated rows of each step.
//!
//! Only joins whose conditions can neither fail nor draw random values change places. The search
//! builds the best way to join each set of two tables, then of three, and so on. It keeps only the
//! most promising sets of each size, so it is exhaustive for a few tables and fast for many.

use std::collections::BTreeMap;
use std::rc::Rc;

use redeal_common::{Result, check_cancelled};

use super::estimate::{Estimate, Estimator, PAIRS_KEPT};
use super::filters::filtered;
use super::joins::{flatten, join_in_turn, key_sides, may_be_reordered};
use crate::logical::*;

/// Two tables have no order to choose. Which of them is held in memory is decided later.
const MIN_TABLES: usize = 3;
const SETS_PER_SIZE: usize = 32;
/// What a row costs on the side that a join holds, where one that it streams or gives costs 1.
const BUILD_COST: f64 = 4.0;
/// A join that holds more rows than this is expected to shuffle both of its sides, at this cost for
/// each row.
const MAX_BROADCAST_ROWS: f64 = 150_000.0;
const SHUFFLE_COST: f64 = 4.0;

/// A set of tables, with a bit for each.
type Tables = u64;

/// Reorders each run of inner joins in a plan.
#[recursive::recursive]
pub(super) fn reorder(estimator: &Estimator, plan: Plan) -> Result<Plan> {
    check_cancelled()?;
    if !(MIN_TABLES..=Tables::BITS as usize).contains(&count_tables(&plan)) {
        return plan.map_inputs(|input| reorder(estimator, input));
    }
    let mut tables = Vec::new();
    let mut conditions = Vec::new();
    flatten(plan, &mut tables, &mut conditions);
    let tables = tables.into_iter().map(|table| reorder(estimator, table));
    let tables: Vec<_> = tables.collect::<Result<_>>()?;
    let graph = Graph::new(estimator, &tables, &conditions)?;

    let mut tables: Vec<_> = tables.into_iter().map(Some).collect();
    let mut parts = Vec::new();
    for part in graph.connected_parts() {
        parts.push(build(&graph.best_tree(part), &mut tables, &mut conditions)?);
    }
    let joined = join_in_turn(parts, &mut conditions)?;
    Ok(filtered(joined, conditions))
}

/// Counts the tables that [`flatten`] would list.
#[recursive::recursive]
fn count_tables(plan: &Plan) -> usize {
    match plan {
        Plan::Join(join) if may_be_reordered(join) => {
            count_tables(&join.left) + count_tables(&join.right)
        }
        _ => 1,
    }
}

/// Makes the joins of a tree, which take their tables and their conditions.
fn build(
    tree: &Tree,
    tables: &mut [Option<Plan>],
    conditions: &mut Vec<Expr>,
) -> Result<(Plan, Columns)> {
    let plan = match &tree.sides {
        Some((left, right)) => {
            let left = build(left, tables, conditions)?;
            let right = build(right, tables, conditions)?;
            join_in_turn(vec![left, right], conditions)?
        }
        None => {
            let table = &mut tables[tree.tables.trailing_zeros() as usize];
            table.take().unwrap_or_default()
        }
    };
    let columns = plan.columns();
    Ok((plan, columns))
}

/// One way to join some tables.
struct Tree {
    tables: Tables,
    rows: f64,
    cost: f64,
    /// The two sides of the last join, unless the tree is one table.
    sides: Option<(Rc<Tree>, Rc<Tree>)>,
}

/// The conditions on some tables, which keep a share of their combined rows.
struct Link {
    tables: Tables,
    share: f64,
}

/// The tables of a run of joins, and what ties them.
struct Graph {
    rows: Vec<f64>,
    /// For each table, those to which an equality ties it.
    neighbours: Vec<Tables>,
    links: Vec<Link>,
}

impl Graph {
    fn new(estimator: &Estimator, tables: &[Plan], conditions: &[Expr]) -> Result<Self> {
        let estimates = tables.iter().map(|table| estimator.estimate(table));
        let estimates: Vec<Estimate> = estimates.collect::<Result<_>>()?;
        let columns: Vec<_> = tables.iter().map(Plan::columns).collect();
        let tables_of = |value: &Expr| -> Tables {
            let used = (0..tables.len()).filter(|at| value.uses_any(&columns[*at]));
            used.map(|at| 1 << at).sum()
        };
        let only_table = |value: &Expr| {
            let used = tables_of(value);
            used.is_power_of_two().then(|| used.ilog2() as usize)
        };

        let mut links = Vec::new();
        let mut keys = BTreeMap::<(usize, usize), Vec<_>>::new();
        for condition in conditions {
            let sides = key_sides(condition).and_then(|(left, right)| {
                Some((left, only_table(left)?, right, only_table(right)?))
            });
            match sides {
                Some((left, one, right, other)) if one < other => {
                    keys.entry((one, other)).or_default().push((left, right));
                }
                Some((left, one, right, other)) if one > other => {
                    keys.entry((other, one)).or_default().push((right, left));
                }
                _ => links.push(Link {
                    tables: tables_of(condition),
                    share: PAIRS_KEPT,
                }),
            }
        }
        let mut neighbours = vec![0; tables.len()];
        for ((one, other), keys) in keys {
            neighbours[one] |= 1 << other;
            neighbours[other] |= 1 << one;
            links.push(Link {
                tables: 1 << one | 1 << other,
                share: estimates[one].share_of_pairs(&estimates[other], &keys),
            });
        }
        Ok(Self {
            rows: estimates.iter().map(|table| table.rows).collect(),
            neighbours,
            links,
        })
    }

    fn members(&self, tables: Tables) -> impl Iterator<Item = usize> {
        (0..self.rows.len()).filter(move |at| tables >> at & 1 == 1)
    }

    fn neighbours_of(&self, tables: Tables) -> Tables {
        let each = self.members(tables).map(|at| self.neighbours[at]);
        each.fold(0, |all, own| all | own)
    }

    /// Returns the sets of tables that equalities tie together, in the order of their first tables.
    fn connected_parts(&self) -> Vec<Tables> {
        let mut parts: Vec<Tables> = Vec::new();
        for first in 0..self.rows.len() {
            if parts.iter().any(|part| part >> first & 1 == 1) {
                continue;
            }
            let mut part = 1 << first;
            while self.neighbours_of(part) & !part != 0 {
                part |= self.neighbours_of(part);
            }
            parts.push(part);
        }
        parts
    }

    /// Returns the cheapest tree that it finds for a connected set of tables.
    fn best_tree(&self, part: Tables) -> Rc<Tree> {
        let leaf = |at: usize| {
            Rc::new(Tree {
                tables: 1 << at,
                rows: self.rows[at],
                cost: 0.0,
                sides: None,
            })
        };
        // The trees of one table, of two, and so on.
        let mut by_size = vec![Vec::from_iter(self.members(part).map(leaf))];
        while by_size.len() < part.count_ones() as usize {
            by_size.push(self.next_size(&by_size, part));
        }
        Rc::clone(&by_size[by_size.len() - 1][0])
    }

    /// Returns the most promising trees that have one table more than the largest so far.
    fn next_size(&self, by_size: &[Vec<Rc<Tree>>], part: Tables) -> Vec<Rc<Tree>> {
        let mut best = BTreeMap::<Tables, Tree>::new();
        let pairs_of_sizes = by_size.iter().rev().zip(by_size);
        for (larger, smaller) in pairs_of_sizes.take(by_size.len().div_ceil(2)) {
            for left in larger {
                let neighbours = self.neighbours_of(left.tables);
                let is_joinable = |right: &&Rc<Tree>| {
                    right.tables & left.tables == 0 && right.tables & neighbours != 0
                };
                for right in smaller.iter().filter(is_joinable) {
                    let tree = self.join(left, right);
                    let known = best.get(&tree.tables);
                    if known.is_none_or(|known| tree.cost < known.cost) {
                        best.insert(tree.tables, tree);
                    }
                }
            }
        }
        // The tree's own rows, and those of each table that it lacks, have yet to enter a join.
        let least_total = |tree: &Tree| {
            let lacking = self.members(part & !tree.tables).map(|at| self.rows[at]);
            tree.cost + tree.rows + lacking.sum::<f64>()
        };
        let mut trees: Vec<_> = best
            .into_values()
            .map(|own| (least_total(&own), own))
            .collect();
        trees.sort_by(|(one, _), (other, _)| one.total_cmp(other));
        trees.truncate(SETS_PER_SIZE);
        trees.into_iter().map(|(_, tree)| Rc::new(tree)).collect()
    }

    fn join(&self, left: &Rc<Tree>, right: &Rc<Tree>) -> Tree {
        let tables = left.tables | right.tables;
        let is_new = |link: &&Link| {
            link.tables & !tables == 0
                && link.tables & left.tables != 0
                && link.tables & right.tables != 0
        };
        let share: f64 = self
            .links
            .iter()
            .filter(is_new)
            .map(|link| link.share)
            .product();
        let rows = (left.rows * right.rows * share).max(1.0);
        let held = left.rows.min(right.rows);
        let streamed = left.rows.max(right.rows);
        let mut cost = BUILD_COST * held + streamed + rows;
        if held > MAX_BROADCAST_ROWS {
            cost += SHUFFLE_COST * (held + streamed);
        }
        Tree {
            tables,
            rows,
            cost: left.cost + right.cost + cost,
            sides: Some((Rc::clone(left), Rc::clone(right))),
        }
    }
}
