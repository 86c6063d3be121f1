//! Estimates how many rows a plan gives, from what its sources say. A wrong estimate costs time,
//! never rows.
//!
//! Values are taken to be spread evenly, and columns to be independent. Of two join keys, the one
//! with fewer values is taken to have only values of the other.

mod conditions;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use arrow::array::AsArray;
use redeal_common::{Result, check_cancelled};

use super::joins::key_sides;
use crate::logical::*;

/// The share of its input's rows that a grouping gives at most, if nothing better is known.
const GROUPS: f64 = 0.25;
/// The items in an array that is not a constant.
const ITEMS: f64 = 4.0;
/// The share of a join's pairs that pass a condition which is no key.
pub(super) const PAIRS_KEPT: f64 = 0.5;
/// Keeps the estimates of long chains of cross joins finite.
const MAX_ROWS: f64 = 1e30;

/// The rows of a plan, and what is known of its columns.
#[derive(Clone, Default)]
pub(crate) struct Estimate {
    pub rows: f64,
    columns: HashMap<Column, Values>,
}

/// What is known of the values of a column that comes from a scan.
#[derive(Clone, Copy)]
struct Values {
    known: ColumnStatistics,
    /// The scan's number, and its rows before any filter.
    scan: usize,
    scan_rows: f64,
    /// No more values than this are left, since an operator has given so few rows.
    most_distinct: f64,
}

impl Values {
    /// The number of values that the column can have, whatever filters other columns have had.
    fn domain(&self) -> f64 {
        self.known.distinct.unwrap_or(self.scan_rows)
    }
}

/// The number of distinct values in one side's key of a join.
struct KeyValues {
    distinct: f64,
    domain: f64,
    is_known: bool,
}

impl KeyValues {
    /// A key of which nothing is known is taken to refer to the other one.
    fn distinct_beside(&self, other: &Self) -> f64 {
        if self.is_known {
            return self.distinct;
        }
        self.distinct.min(other.domain).max(1.0)
    }
}

impl Estimate {
    fn of_rows(rows: f64) -> Self {
        Self {
            rows,
            columns: HashMap::new(),
        }
    }

    /// Returns what is known of an expression that only converts a column to a similar type.
    fn values(&self, mut value: &Expr) -> Option<Values> {
        loop {
            match (&value.kind, &value.arguments[..]) {
                (Kind::Column(column), _) => return self.columns.get(column).copied(),
                (Kind::Cast(_), [inner])
                    if inner.data_type.is_numeric() && value.data_type.is_numeric() =>
                {
                    value = inner;
                }
                _ => return None,
            }
        }
    }

    fn key_values(&self, key: &Expr) -> KeyValues {
        // A key that is computed from one column has at most that column's values.
        let mut columns = key.columns();
        let only = columns
            .next()
            .filter(|first| columns.all(|own| own == *first));
        let values = only.and_then(|column| self.columns.get(column));
        let distinct = values.map_or(self.rows, |own| own.domain().min(own.most_distinct));
        KeyValues {
            distinct: distinct.min(self.rows).max(1.0),
            domain: values.map_or(self.rows, Values::domain),
            is_known: values.is_some_and(|own| own.known.distinct.is_some()),
        }
    }

    /// Returns about how many distinct values an expression has.
    pub(super) fn distinct(&self, value: &Expr) -> f64 {
        self.key_values(value).distinct
    }

    /// Returns the rows of the scan from which a key comes, before any filter.
    fn rows_behind(&self, key: &Expr) -> f64 {
        let values = key.columns().filter_map(|column| self.columns.get(column));
        values.map(|own| own.scan_rows).fold(self.rows, f64::max)
    }

    fn with_rows(mut self, rows: f64) -> Self {
        self.rows = rows.clamp(1.0, MAX_ROWS);
        for values in self.columns.values_mut() {
            values.most_distinct = values.most_distinct.min(self.rows);
        }
        self
    }

    /// Returns the estimate with just these columns.
    fn projected<'a>(&self, columns: impl IntoIterator<Item = (&'a Column, Expr)>) -> Self {
        let known = |(column, value): (&Column, Expr)| Some((column.clone(), self.values(&value)?));
        Self {
            rows: self.rows,
            columns: columns.into_iter().filter_map(known).collect(),
        }
    }

    fn defined(&self, columns: &Definitions) -> Self {
        self.projected(columns.iter().map(|(own, value)| (own, value.clone())))
    }

    fn grouped(&self, keys: &Definitions) -> Self {
        // The columns of one scan have no more combinations than it has rows.
        let mut by_scan = BTreeMap::<Option<usize>, f64>::new();
        for (_, key) in keys.iter().filter(|(_, key)| key.as_constant().is_none()) {
            let values = key.columns().find_map(|column| self.columns.get(column));
            let groups = by_scan.entry(values.map(|own| own.scan)).or_insert(1.0);
            let most = values.map_or(self.rows, |own| own.most_distinct);
            *groups = most.min(*groups * self.distinct(key));
        }
        let groups: f64 = by_scan.into_values().product();
        let rows = if groups < self.rows {
            groups
        } else {
            self.rows * GROUPS
        };
        self.defined(keys).with_rows(rows)
    }

    /// Returns the share of all pairs of rows in which some pairs of keys are equal.
    pub(super) fn share_of_pairs(&self, other: &Self, keys: &[(&Expr, &Expr)]) -> f64 {
        let mut combinations = 1.0;
        let mut most = 1.0_f64;
        for (own_key, other_key) in keys {
            let own = self.key_values(own_key);
            let others = other.key_values(other_key);
            combinations *= own
                .distinct_beside(&others)
                .max(others.distinct_beside(&own));
            most = most.max(self.rows_behind(own_key));
            most = most.max(other.rows_behind(other_key));
        }
        // Several keys together are seldom independent, and mostly the key of one table.
        1.0 / f64::min(combinations, most)
    }

    /// Returns the share of these rows that have a match among the other's.
    fn share_with_match(&self, other: &Self, keys: &[(&Expr, &Expr)]) -> f64 {
        let share = |(own_key, other_key): &(&Expr, &Expr)| {
            let own = self.key_values(own_key);
            let others = other.key_values(other_key);
            others.distinct_beside(&own) / own.distinct_beside(&others)
        };
        keys.iter().map(share).fold(1.0, f64::min)
    }

    fn joined(mut self, right: Self, join: &Join) -> Self {
        let left_columns = join.left.columns();
        let mut keys = Vec::new();
        let mut others_kept = 1.0;
        for condition in &join.conditions {
            match key_sides(condition) {
                Some((one, other)) if one.uses_only(&left_columns) => keys.push((one, other)),
                Some((one, other)) if other.uses_only(&left_columns) => keys.push((other, one)),
                _ => others_kept *= PAIRS_KEPT,
            }
        }
        let pairs = self.rows * right.rows * self.share_of_pairs(&right, &keys) * others_kept;
        let rows = match join.kind {
            JoinKind::Inner => pairs,
            JoinKind::Left => pairs.max(self.rows),
            JoinKind::Full => pairs.max(self.rows).max(right.rows),
            JoinKind::Semi => self.rows * self.share_with_match(&right, &keys),
            JoinKind::Anti | JoinKind::Mark(_) => self.rows,
        };
        if join.kind.gives_right() {
            self.columns.extend(right.columns);
        }
        self.with_rows(rows)
    }
}

/// A source, by its address, with the filters of one of its scans.
type ScanKey = (*const (), Vec<Expr>);

/// Makes the estimates for one query and its shared queries.
#[derive(Default)]
pub(crate) struct Estimator {
    /// Each scan so far, with its number. The source is held so that its address stays its own.
    scans: RefCell<HashMap<ScanKey, KnownScan>>,
    /// The estimate and the columns of each shared query.
    shared: RefCell<HashMap<usize, (Estimate, Vec<Column>)>>,
}

#[derive(Clone)]
struct KnownScan {
    number: usize,
    statistics: Rc<Statistics>,
    _source: Arc<dyn RowSource>,
}

impl Estimator {
    /// Notes a shared query, before any plan that reads it is estimated.
    pub(super) fn share(&self, position: usize, query: &Query) -> Result<()> {
        let known = (self.estimate(&query.plan)?, query.columns.clone());
        self.shared.borrow_mut().insert(position, known);
        Ok(())
    }

    /// Returns what the source of a scan says. Any other operator has no source.
    pub fn statistics(&self, plan: &Plan) -> Result<Option<Rc<Statistics>>> {
        Ok(self.known_scan(plan)?.map(|known| known.statistics))
    }

    fn known_scan(&self, plan: &Plan) -> Result<Option<KnownScan>> {
        let Plan::Scan {
            source,
            columns,
            filters,
        } = plan
        else {
            return Ok(None);
        };
        let key = (Arc::as_ptr(source).cast(), filters.clone());
        let mut scans = self.scans.borrow_mut();
        if let Some(known) = scans.get(&key) {
            return Ok(Some(known.clone()));
        }
        let known = KnownScan {
            number: scans.len(),
            statistics: Rc::new(source.statistics(columns, filters)?),
            _source: Arc::clone(source),
        };
        scans.insert(key, known.clone());
        Ok(Some(known))
    }

    pub fn estimate(&self, plan: &Plan) -> Result<Estimate> {
        self.estimate_all(plan, &mut |_, _| {})
    }

    /// Estimates a plan, and tells `note` the rows of each of its operators.
    #[recursive::recursive]
    pub fn estimate_all(&self, plan: &Plan, note: &mut dyn FnMut(&Plan, f64)) -> Result<Estimate> {
        check_cancelled()?;
        let inputs = plan.inputs().into_iter();
        let inputs = inputs.map(|input| self.estimate_all(input, note));
        let estimate = self.estimate_one(plan, inputs.collect::<Result<_>>()?)?;
        note(plan, estimate.rows);
        Ok(estimate)
    }

    fn estimate_one(&self, plan: &Plan, mut inputs: Vec<Estimate>) -> Result<Estimate> {
        let mut last = || inputs.pop().unwrap_or_default();
        Ok(match plan {
            Plan::OneRow => Estimate::of_rows(1.0),
            Plan::Scan { columns, .. } => match self.known_scan(plan)? {
                Some(scan) => of_scan(&scan, columns),
                None => Estimate::default(),
            },
            Plan::Shared { query, columns } => match self.shared.borrow().get(query) {
                Some((estimate, all)) => {
                    estimate.projected(columns.iter().map(|(own, at)| (own, all[*at].expr())))
                }
                None => Estimate::of_rows(1.0),
            },
            Plan::Filter { conditions, .. } => last().filtered(conditions),
            Plan::Extend { columns, .. } => {
                let mut input = last();
                let added = input.defined(columns);
                input.columns.extend(added.columns);
                input
            }
            Plan::Project { columns, .. } => last().defined(columns),
            Plan::Aggregate { keys, .. } => last().grouped(keys),
            Plan::Generate { items, .. } => {
                let input = last();
                let rows = input.rows * length_of(items).unwrap_or(ITEMS);
                input.with_rows(rows)
            }
            Plan::Join(join) => {
                let right = last();
                last().joined(right, join)
            }
            Plan::Union { arms, columns } => {
                let rows = inputs.iter().map(|arm| arm.rows).sum();
                // The largest arm stands for all.
                let arms = arms.iter().zip(&inputs);
                match arms.max_by(|(_, one), (_, other)| one.rows.total_cmp(&other.rows)) {
                    Some((arm, largest)) => largest
                        .projected(columns.iter().zip(arm.values()))
                        .with_rows(rows),
                    None => Estimate::default(),
                }
            }
            Plan::Limit {
                fetch: Some(most), ..
            } => {
                let input = last();
                let rows = input.rows.min(*most as f64);
                input.with_rows(rows)
            }
            Plan::Limit { .. }
            | Plan::Window { .. }
            | Plan::Sort { .. }
            | Plan::Distribute { .. } => last(),
        })
    }
}

fn of_scan(scan: &KnownScan, columns: &[(Column, usize)]) -> Estimate {
    let rows = scan.statistics.rows.max(1.0);
    let values = |(column, position): &(Column, usize)| {
        let known = scan.statistics.columns.get(position);
        let values = Values {
            known: known.copied().unwrap_or_default(),
            scan: scan.number,
            scan_rows: rows,
            most_distinct: rows,
        };
        (column.clone(), values)
    };
    Estimate {
        rows,
        columns: columns.iter().map(values).collect(),
    }
}

/// Returns the number of items in an array that is a constant.
fn length_of(items: &Expr) -> Option<f64> {
    let list = items.as_constant()?.0.as_list_opt::<i32>()?;
    Some(list.value_length(0).into())
}
