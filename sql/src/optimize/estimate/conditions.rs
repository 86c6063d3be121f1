//! Estimates the share of rows that pass a filter.

use std::collections::HashMap;

use super::{Estimate, Values};
use crate::logical::{Column, Expr, Kind};
use crate::scan::as_number;

/// The shares of rows that pass a condition on values of which nothing is known.
const EQUAL: f64 = 0.1;
const IN_RANGE: f64 = 0.4;
const LISTED: f64 = 0.5;
const OTHER: f64 = 0.75;
/// Conditions on one table are seldom so independent that fewer rows than this pass them all.
const LEAST_SHARE: f64 = 1e-5;

/// What the conditions so far have left of some columns' values.
#[derive(Clone)]
struct Narrowed<'a> {
    input: &'a Estimate,
    columns: HashMap<Column, Values>,
}

impl Estimate {
    pub(super) fn filtered(mut self, conditions: &[Expr]) -> Self {
        let mut narrowed = Narrowed {
            input: &self,
            columns: HashMap::new(),
        };
        let rows = self.rows * narrowed.share_of_all(conditions).max(LEAST_SHARE);
        let columns = narrowed.columns;
        self.columns.extend(columns);
        self.with_rows(rows)
    }
}

impl Narrowed<'_> {
    fn share_of_all(&mut self, conditions: &[Expr]) -> f64 {
        conditions.iter().map(|own| self.share(own)).product()
    }

    #[recursive::recursive]
    fn share(&mut self, condition: &Expr) -> f64 {
        match (&condition.kind, &condition.arguments[..]) {
            (Kind::And | Kind::All | Kind::Lenient, operands) => self.share_of_all(operands),
            (Kind::Or, operands) => {
                let shares = operands.iter().map(|own| self.clone().share(own));
                shares.sum::<f64>().min(1.0)
            }
            (Kind::Not, [operand]) => (1.0 - self.clone().share(operand)).max(EQUAL),
            (Kind::Let, [_, body]) => self.share(body),
            (Kind::IsNull, _) => EQUAL,
            (Kind::InSet(set), [value]) => self.share_among(value, set.values.len() as f64),
            (Kind::Constant(_), _) => f64::from(condition.as_bool() == Some(true)),
            _ => match condition.as_binary() {
                Some((name, left, right)) => self.share_of_comparison(name, left, right),
                None => OTHER,
            },
        }
    }

    fn share_of_comparison(&mut self, name: &str, left: &Expr, right: &Expr) -> f64 {
        let (value, constant, is_upper_bound) = match (left.as_constant(), right.as_constant()) {
            (Some(constant), _) => (right, Some(constant), name.starts_with('>')),
            (None, constant) => (left, constant, name.starts_with('<')),
        };
        match (name, constant) {
            ("=" | "<=>", Some(_)) => self.share_among(value, 1.0),
            ("=" | "<=>" | "like", _) => EQUAL,
            ("<" | "<=" | ">" | ">=", _) => constant
                .and_then(|constant| as_number(&constant.0, 0))
                .and_then(|bound| self.share_up_to(value, bound, is_upper_bound))
                .unwrap_or(IN_RANGE),
            _ => OTHER,
        }
    }

    /// Returns the column that an expression only converts, with what is left of its values.
    fn values_mut(&mut self, value: &Expr) -> Option<&mut Values> {
        let known = self.input.values(value)?;
        let column = value.columns().next()?;
        Some(self.columns.entry(column.clone()).or_insert(known))
    }

    /// Returns the share of rows that have one of so many values.
    fn share_among(&mut self, value: &Expr, count: f64) -> f64 {
        let values = self.values_mut(value);
        match values.and_then(|values| values.known.distinct.as_mut()) {
            Some(distinct) if *distinct > count => count / std::mem::replace(distinct, count),
            Some(_) => 1.0,
            None => (count * EQUAL).min(LISTED),
        }
    }

    /// Returns the share of rows on one side of a bound, if the range of the values is known.
    fn share_up_to(&mut self, value: &Expr, bound: f64, is_upper_bound: bool) -> Option<f64> {
        let known = &mut self.values_mut(value)?.known;
        let (least, greatest) = known.range?;
        let bound = bound.clamp(least, greatest);
        let (low, high) = if is_upper_bound {
            (least, bound)
        } else {
            (bound, greatest)
        };
        // Each value has a width of its own, so that a range of one value is not empty.
        let step = (greatest - least) / known.distinct.unwrap_or(1.0 / LEAST_SHARE).max(1.0);
        let share = (high - low + step) / (greatest - least + step);
        if !share.is_finite() {
            return Some(1.0);
        }
        known.range = Some((low, high));
        known.distinct = known.distinct.map(|count| (count * share).max(1.0));
        Some(share)
    }
}
