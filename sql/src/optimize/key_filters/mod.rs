//! Passes the keys of a join's small side to the scans of its other side, as filters.
//!
//! A *key query* finds those keys while the statement is planned. Its answer follows from the data
//! alone, and enters the plan as a list or a range of constants. From there on it is a filter like
//! any other: it prunes partitions, files and row groups, and narrows the read set.
//!
//! `receivers` finds the scans that a filter can reach, and `givers` the query for the keys. That
//! query may find more keys than the join's side has, but never fewer.

mod givers;
mod receivers;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{filter, is_not_null};
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;
use redeal_functions::Constant;

use super::conditions::movable_form;
use super::estimate::Estimator;
use crate::logical::evaluate::ValueSet;
use crate::logical::*;
use givers::{Giver, Givers};
use receivers::{Receiver, receivers_in};

/// More keys than these are passed on as their range.
const MAX_KEYS: usize = 10_000;
const MAX_QUERIES: usize = 32;
/// A key query that can prune partitions may read this many rows, however small their table is.
const ROWS_FOR_PARTITIONS: f64 = 16e6;
/// Any other may read this share of the rows that it can save, or else these few.
const SHARE_OF_SAVED_ROWS: f64 = 1.0 / 8.0;
const FEW_ROWS: f64 = 1000.0;
/// Such a query runs only if it seems to have at most this share of the scan's keys.
const SHARE_OF_KEYS: f64 = 0.5;
/// Fewer rows are not worth a key query that only keeps some from a shuffle.
const MIN_SHUFFLED_ROWS: f64 = 1e5;

/// Runs the key queries of a statement.
pub(crate) trait KeyReader {
    /// Returns a query's rows, or `None` if it cannot be run. `purpose` describes it to people.
    fn read(&mut self, query: Query, purpose: String) -> Result<Option<RecordBatch>>;
}

/// What a filter is added for. Partitions come first, so that no other estimate lists the files of
/// a partition that is not read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Saving {
    Partitions,
    Rows,
}

/// A condition of a join, with the side that may get a filter first.
struct Comparison<'a> {
    operator: &'static str,
    receiving: &'a Expr,
    giving: &'a Expr,
}

impl<'a> Comparison<'a> {
    /// Returns both ways to read a condition, if it compares values that have a plain order.
    fn both_ways(condition: &'a Expr) -> Option<[Self; 2]> {
        let (name, left, right) = condition.as_binary()?;
        let (operator, reversed) = match name {
            "=" => ("=", "="),
            "<=>" => ("<=>", "<=>"),
            "<" => ("<", ">"),
            "<=" => ("<=", ">="),
            ">" => (">", "<"),
            ">=" => (">=", "<="),
            _ => return None,
        };
        let data_type = &left.data_type;
        let is_plain = data_type.is_integral()
            || data_type.is_datetime()
            || matches!(data_type, Type::Decimal(..) | Type::String | Type::Boolean);
        let has_columns = left.columns().next().and(right.columns().next()).is_some();
        if !is_plain || *data_type != right.data_type || condition.is_volatile || !has_columns {
            return None;
        }
        let way = |operator, receiving, giving| Self {
            operator,
            receiving,
            giving,
        };
        Some([way(operator, left, right), way(reversed, right, left)])
    }

    fn is_equality(&self) -> bool {
        ["=", "<=>"].contains(&self.operator)
    }
}

/// What a key query has found.
enum Keys {
    /// The keys that are not NULL, and whether there is one that is.
    Listed(Arc<ValueSet>, bool),
    /// The least and the greatest key.
    Range(ArrayRef, ArrayRef),
}

/// Adds the filters to one statement's plans.
pub(super) struct KeyFilters<'a> {
    pub builder: &'a Builder,
    pub estimator: &'a Estimator,
    pub reader: &'a mut dyn KeyReader,
    pub queries: usize,
}

impl KeyFilters<'_> {
    /// Adds filters to the scans of a plan, which may read these shared queries.
    pub fn add(&mut self, plan: &mut Plan, shared: &BTreeMap<usize, Query>) -> Result<()> {
        let givers = Givers {
            builder: self.builder,
            estimator: self.estimator,
            shared,
        };
        self.visit(plan, &[], &givers, Saving::Partitions)?;
        self.visit(plan, &[], &givers, Saving::Rows)
    }

    /// `above` has the conditions of a filter that every row of an inner join must also pass.
    #[recursive::recursive]
    fn visit(
        &mut self,
        plan: &mut Plan,
        above: &[Expr],
        givers: &Givers,
        saving: Saving,
    ) -> Result<()> {
        check_cancelled()?;
        let own = match plan {
            Plan::Filter { conditions, .. } if !conditions.iter().any(|own| own.is_volatile) => {
                conditions.clone()
            }
            Plan::Join(join) if join.kind == JoinKind::Inner => above.to_vec(),
            _ => Vec::new(),
        };
        for input in plan.inputs_mut() {
            self.visit(input, &own, givers, saving)?;
        }
        let Plan::Join(join) = plan else {
            return Ok(());
        };
        if join.kind == JoinKind::Full || join.conditions.iter().any(|own| own.is_volatile) {
            return Ok(());
        }
        let conditions = [join.conditions.clone(), own].concat();
        for ways in conditions.iter().filter_map(Comparison::both_ways) {
            self.filter_either_side(join, &ways, givers, saving)?;
        }
        Ok(())
    }

    /// Filters at most one side of a join by a comparison with the other.
    fn filter_either_side(
        &mut self,
        join: &mut Join,
        ways: &[Comparison; 2],
        givers: &Givers,
        saving: Saving,
    ) -> Result<()> {
        let Join {
            kind, left, right, ..
        } = join;
        let right_columns = right.columns();
        let is_for_right = |way: &&Comparison| {
            way.receiving.uses_only(&right_columns) && !way.giving.uses_any(&right_columns)
        };
        let Some(at) = ways.iter().position(|way| is_for_right(&way)) else {
            return Ok(());
        };
        let for_right = self.plan(right, left, &ways[at], givers, saving)?;
        // Any other join keeps the left rows that have no match.
        let for_left = match kind {
            JoinKind::Inner | JoinKind::Semi => {
                self.plan(left, right, &ways[1 - at], givers, saving)?
            }
            _ => None,
        };
        match (for_left, for_right) {
            (Some(one), Some(other)) if one.rows_read < other.rows_read => {
                self.apply(left, &ways[1 - at], one, saving)
            }
            (_, Some(giver)) => self.apply(right, &ways[at], giver, saving),
            (Some(giver), None) => self.apply(left, &ways[1 - at], giver, saving),
            (None, None) => Ok(()),
        }
    }

    /// Returns the rows whose keys are worth passing to some scans of the receiving side.
    fn plan(
        &self,
        receiving: &mut Plan,
        giving: &Plan,
        comparison: &Comparison,
        givers: &Givers,
        saving: Saving,
    ) -> Result<Option<Giver>> {
        let receivers = self.receivers(receiving, comparison, saving)?;
        if receivers.is_empty() || self.queries == MAX_QUERIES {
            return Ok(None);
        }
        // A query of the target would put all of it into the job's read set.
        let may_read_target = receivers.iter().any(Receiver::is_target);
        let find = |most_rows| givers.find(giving, comparison.giving, most_rows, may_read_target);
        if saving == Saving::Partitions
            && let Some(giver) = find(ROWS_FOR_PARTITIONS)?
        {
            return Ok(Some(giver));
        }
        let mut rows = 0.0;
        let mut keys = 1.0_f64;
        for receiver in &receivers {
            let estimate = self.estimator.estimate(receiver.scan)?;
            rows += estimate.rows;
            keys = keys.max(estimate.distinct(&receiver.key));
        }
        if saving == Saving::Partitions {
            return find(rows);
        }
        let Some(giver) = find((rows * SHARE_OF_SAVED_ROWS).max(FEW_ROWS))? else {
            return Ok(None);
        };
        let given = self.distinct_keys(&giver)?;
        let is_of_use = |receiver: &Receiver| receiver.is_clustered || given <= MAX_KEYS as f64;
        Ok(
            Some(giver)
                .filter(|_| given <= keys * SHARE_OF_KEYS && receivers.iter().any(is_of_use)),
        )
    }

    fn distinct_keys(&self, giver: &Giver) -> Result<f64> {
        Ok(self.estimator.estimate(&giver.plan)?.distinct(&giver.key))
    }

    /// Returns the scans in which a filter could save what is wanted.
    fn receivers<'p>(
        &self,
        side: &'p mut Plan,
        comparison: &Comparison,
        saving: Saving,
    ) -> Result<Vec<Receiver<'p>>> {
        let mut chosen = Vec::new();
        for mut receiver in receivers_in(side, comparison.receiving)? {
            if receiver.is_by_partition || saving == Saving::Partitions {
                let is_wanted = receiver.is_by_partition && saving == Saving::Partitions;
                chosen.extend(is_wanted.then_some(receiver));
                continue;
            }
            let statistics = self
                .estimator
                .statistics(receiver.scan)?
                .unwrap_or_default();
            let column = receiver
                .position()
                .and_then(|at| statistics.columns.get(&at));
            receiver.is_clustered = column.is_some_and(|column| column.is_clustered);
            receiver.is_shuffled &=
                comparison.is_equality() && statistics.rows >= MIN_SHUFFLED_ROWS;
            if receiver.is_clustered || receiver.is_shuffled {
                chosen.push(receiver);
            }
        }
        Ok(chosen)
    }

    /// Runs the key query, and gives its answer to the scans of the receiving side.
    fn apply(
        &mut self,
        receiving: &mut Plan,
        comparison: &Comparison,
        giver: Giver,
        saving: Saving,
    ) -> Result<()> {
        self.queries += 1;
        let receivers = self.receivers(receiving, comparison, saving)?;
        let Some(keys) = self.read_keys(giver, comparison, saving)? else {
            return Ok(());
        };
        for receiver in receivers {
            let condition = self.condition(&receiver.key, comparison.operator, &keys)?;
            // The join drops the same rows, so a test of each row pays only before a shuffle.
            let pays = receiver.is_shuffled && matches!(keys, Keys::Listed(..));
            let tests_rows = !receiver.is_by_partition && (pays || receiver.is_grouped);
            receiver.add(movable_form(&condition), tests_rows);
        }
        Ok(())
    }

    fn read_keys(
        &mut self,
        giver: Giver,
        comparison: &Comparison,
        saving: Saving,
    ) -> Result<Option<Keys>> {
        let builder = self.builder;
        let wanted = comparison.receiving.label();
        let may_be_few =
            saving == Saving::Partitions || self.distinct_keys(&giver)? <= MAX_KEYS as f64;
        let Giver { plan, key, .. } = giver;
        if comparison.is_equality() && may_be_few {
            let distinct = builder.distinct(builder.select(plan.clone(), [("key", key.clone())]));
            let query = Query {
                plan: Plan::Limit {
                    input: Box::new(distinct.plan),
                    skip: 0,
                    fetch: Some(MAX_KEYS + 1),
                },
                columns: distinct.columns,
            };
            let purpose = format!("the values that {wanted} can match");
            let Some(rows) = self.reader.read(query, purpose)? else {
                return Ok(None);
            };
            if rows.num_rows() <= MAX_KEYS {
                return listed(rows.column(0)).map(Some);
            }
        }
        let mut aggregates = Definitions::new();
        for name in ["min", "max"] {
            let value = builder.aggregate_call(name, vec![key.clone()])?;
            aggregates.push((builder.column(name, key.data_type.clone()), value));
        }
        let query = Query {
            columns: aggregates.iter().map(|(own, _)| own.clone()).collect(),
            plan: Plan::Aggregate {
                input: Box::new(plan),
                keys: Vec::new(),
                aggregates,
            },
        };
        let purpose = format!("the range of values that {wanted} can match");
        let rows = self.reader.read(query, purpose)?;
        Ok(rows.map(|rows| Keys::Range(Arc::clone(rows.column(0)), Arc::clone(rows.column(1)))))
    }

    /// Returns a condition that holds for each value of `key` which can be compared so with a key.
    fn condition(&self, key: &Expr, operator: &str, keys: &Keys) -> Result<Expr> {
        let compare = |operator, value: &ArrayRef| {
            let value = Expr::constant(Constant(Arc::clone(value)), key.data_type.clone());
            self.builder.call(operator, vec![key.clone(), value])
        };
        let matches = match keys {
            Keys::Listed(set, _) if set.values.is_empty() => Expr::boolean(false),
            Keys::Listed(set, _) => Expr::new(
                Kind::InSet(Arc::clone(set)),
                vec![key.clone()],
                Type::Boolean,
            ),
            Keys::Range(least, _) if least.is_null(0) => Expr::boolean(false),
            Keys::Range(least, greatest) => match operator {
                ">" | ">=" => compare(operator, least)?,
                "<" | "<=" => compare(operator, greatest)?,
                _ => Expr::and(vec![compare(">=", least)?, compare("<=", greatest)?]),
            },
        };
        if operator == "<=>" && !matches!(keys, Keys::Listed(_, false)) {
            return Ok(Expr::or(vec![matches, key.clone().null_test()]));
        }
        Ok(matches)
    }
}

fn listed(keys: &ArrayRef) -> Result<Keys> {
    let present = is_not_null(keys).and_then(|is_present| filter(keys, &is_present));
    let set = ValueSet::new(&present.map_err(Error::internal)?)?;
    Ok(Keys::Listed(Arc::new(set), keys.null_count() > 0))
}
