//! Puts aggregates with `DISTINCT` in terms of two groupings, both of which can spill.
//!
//! The lower grouping removes duplicates, and the upper one aggregates what is left. If the
//! aggregates do not all have the same arguments, each row is first repeated for each set of
//! arguments, under that set's number. The aggregates without `DISTINCT` have a number of their
//! own. The lower grouping computes them, and the upper one passes them on.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use redeal_common::Result;
use redeal_formats::Type;
use redeal_functions::Constant;

use crate::logical::*;

pub(super) fn is_distinct(aggregate: &Expr) -> bool {
    matches!(&aggregate.kind, Kind::Aggregate(call) if call.is_distinct)
}

/// A bitmap takes kilobytes even for no rows, which is too much for each group of the lower
/// grouping. Duplicates make no difference to it, so it can be computed as if it had `DISTINCT`.
fn is_bitmap(aggregate: &Expr) -> bool {
    matches!(&aggregate.kind, Kind::Aggregate(call) if call.bound.call.name.starts_with("bitmap_"))
}

/// Returns a plan that gives the same keys and aggregates, and has no `DISTINCT` in any aggregate.
pub(super) fn without_distinct_aggregates(
    builder: &Builder,
    input: Plan,
    keys: &Definitions,
    aggregates: &Definitions,
) -> Result<Plan> {
    // Keys and arguments are used twice from here on, so each is evaluated into a column.
    let mut computed = Definitions::new();
    let mut known: IndexMap<Expr, Column> = IndexMap::new();
    let mut as_column = |value: &Expr| {
        let column = || builder.column_for(value.clone(), &value.label(), &mut computed);
        known.entry(value.clone()).or_insert_with(column).expr()
    };
    let mut grouping = Grouping {
        builder,
        keys: Definitions::new(),
        plain: Definitions::new(),
        by_arguments: IndexMap::new(),
    };
    for (column, value) in keys {
        grouping.keys.push((column.clone(), as_column(value)));
    }
    for (column, aggregate) in aggregates {
        let arguments: Vec<_> = aggregate.arguments.iter().map(&mut as_column).collect();
        let definition = (column.clone(), of_all_rows(aggregate, arguments.clone()));
        if is_distinct(aggregate) || is_bitmap(aggregate) {
            let alike = grouping.by_arguments.entry(arguments).or_default();
            alike.push(definition);
        } else {
            grouping.plain.push(definition);
        }
    }
    let input = input.extend(computed);
    if grouping.plain.is_empty() && grouping.by_arguments.len() == 1 {
        Ok(grouping.over_distinct_rows(input))
    } else {
        grouping.over_repeated_rows(input)
    }
}

/// Returns the aggregate with these arguments, and without `DISTINCT`.
fn of_all_rows(aggregate: &Expr, arguments: Vec<Expr>) -> Expr {
    let Kind::Aggregate(call) = &aggregate.kind else {
        return aggregate.clone();
    };
    let call = AggregateCall {
        is_distinct: false,
        ..AggregateCall::clone(call)
    };
    let kind = Kind::Aggregate(Arc::new(call));
    Expr::new(kind, arguments, aggregate.data_type.clone())
}

/// Returns keys that group by these columns, and keep their names.
fn keys_of<'a>(columns: impl Iterator<Item = &'a Expr>) -> Definitions {
    let columns: IndexSet<_> = columns.filter_map(Expr::as_column).collect();
    let key = |column: &Column| (column.clone(), column.expr());
    columns.into_iter().map(key).collect()
}

/// A grouping whose keys and arguments are all columns.
struct Grouping<'a> {
    builder: &'a Builder,
    keys: Definitions,
    /// The aggregates that had no `DISTINCT`.
    plain: Definitions,
    /// The aggregates that had `DISTINCT`, by their arguments. A filter counts as an argument.
    by_arguments: IndexMap<Vec<Expr>, Definitions>,
}

/// A key of the lower grouping that holds an argument. Sets share these keys, so that the width of
/// a row does not grow with their number.
struct Slot {
    column: Column,
    /// For each set that uses the slot, the test for that set's rows and the argument.
    branches: Vec<(Expr, Expr)>,
}

impl Grouping<'_> {
    /// Plans aggregates that all have `DISTINCT` and the same arguments.
    fn over_distinct_rows(self, input: Plan) -> Plan {
        let keys = self.keys.iter().map(|(_, key)| key);
        let distinct = Plan::Aggregate {
            input: Box::new(input),
            keys: keys_of(keys.chain(self.by_arguments.keys().flatten())),
            aggregates: Vec::new(),
        };
        Plan::Aggregate {
            input: Box::new(distinct),
            keys: self.keys,
            aggregates: self.by_arguments.into_values().flatten().collect(),
        }
    }

    /// Plans any mix of aggregates.
    fn over_repeated_rows(self, input: Plan) -> Result<Plan> {
        let builder = self.builder;
        let set = builder.column("set", Type::Int);
        let mut numbers = Vec::new();
        let mut test_for_new_set = || {
            let number = builder.int(numbers.len() as i32);
            numbers.push(number.clone());
            builder.call("=", vec![set.expr(), number])
        };

        let mut slots = Vec::new();
        let mut upper = Definitions::new();
        for (arguments, aggregates) in &self.by_arguments {
            let is_in_set = test_for_new_set()?;
            let arguments = self.put_in_slots(arguments, &is_in_set, &mut slots);
            for (column, aggregate) in aggregates {
                let aggregate = of_all_rows(aggregate, arguments.clone());
                let aggregate = builder.filtered_aggregate(&aggregate, is_in_set.clone());
                upper.push((column.clone(), aggregate));
            }
        }

        let mut lower = Definitions::new();
        let mut completed = Definitions::new();
        if !self.plain.is_empty() {
            let is_in_set = test_for_new_set()?;
            for (column, aggregate) in &self.plain {
                let computed = builder.column(&column.name, column.data_type.clone());
                let first = builder.aggregate_call("first", vec![computed.expr()])?;
                let first = builder.filtered_aggregate(&first, is_in_set.clone());
                let filtered = builder.filtered_aggregate(aggregate, is_in_set.clone());
                lower.push((computed, filtered));

                // Without keys there is a group even for no rows, of which the count is 0.
                let if_empty = builder.of_no_rows(aggregate)?;
                if !self.keys.is_empty() || if_empty.as_constant().is_some_and(Constant::is_null) {
                    upper.push((column.clone(), first));
                    continue;
                }
                let passed = builder.column(&column.name, column.data_type.clone());
                let value = builder.coalesce(vec![passed.expr(), if_empty], &column.data_type);
                upper.push((passed, first));
                completed.push((column.clone(), value));
            }
        }

        let mut keys = keys_of(self.keys.iter().map(|(_, key)| key));
        keys.push((set.clone(), set.expr()));
        for Slot { column, branches } in slots {
            let value = Expr::case(branches, builder.null(&column.data_type));
            keys.push((column, value));
        }
        let repeated = Plan::Generate {
            input: Box::new(input),
            items: builder.call("array", numbers)?,
            item: set,
            is_outer: false,
        };
        let distinct = Plan::Aggregate {
            input: Box::new(repeated),
            keys,
            aggregates: lower,
        };
        let grouped = Plan::Aggregate {
            input: Box::new(distinct),
            keys: self.keys,
            aggregates: upper,
        };
        Ok(grouped.extend(completed))
    }

    /// Gives each argument of a set a slot of its type, and returns the slots' columns.
    fn put_in_slots(
        &self,
        arguments: &[Expr],
        is_in_set: &Expr,
        slots: &mut Vec<Slot>,
    ) -> Vec<Expr> {
        let mut taken = Vec::new();
        for argument in arguments {
            let data_type = &argument.data_type;
            let fits =
                |at: &usize| slots[*at].column.data_type == *data_type && !taken.contains(at);
            let at = (0..slots.len()).find(fits).unwrap_or(slots.len());
            if at == slots.len() {
                slots.push(Slot {
                    column: self.builder.column("value", data_type.clone()),
                    branches: Vec::new(),
                });
            }
            slots[at]
                .branches
                .push((is_in_set.clone(), argument.clone()));
            taken.push(at);
        }
        taken.iter().map(|at| slots[*at].column.expr()).collect()
    }
}
