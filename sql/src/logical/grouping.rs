//! Builds aggregates and windows, and the operators that compute them.

use std::sync::Arc;

use datafusion::logical_expr::{WindowFrame, WindowFunctionDefinition};
use indexmap::IndexMap;
use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_functions::{Binding, Call, Constant, find};

use super::*;

impl Builder {
    /// Calls an aggregate function without any clause.
    pub fn aggregate_call(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        self.apply_aggregate(self.describe(name, &arguments), arguments, false)
    }

    pub fn apply_aggregate(
        &self,
        call: Call,
        arguments: Vec<Expr>,
        is_distinct: bool,
    ) -> Result<Expr> {
        let Some(Binding::Aggregate(bind)) = find(&call.name).map(|function| function.binding)
        else {
            return Err(Error::internal(format!(
                "{} is not an aggregate",
                call.name
            )));
        };
        let function = bind(&call)?;
        let mut arguments = if arguments.is_empty() {
            vec![Expr::boolean(true)]
        } else {
            self.cast_arguments(&call, arguments, &function.parameters)?
        };
        if is_distinct {
            arguments = arguments.into_iter().map(Expr::normalized).collect();
        }
        let result = function.result.clone();
        let call = AggregateCall {
            bound: Arc::new(Bound { call, function }),
            is_distinct,
            has_filter: false,
        };
        Ok(Expr::new(
            Kind::Aggregate(Arc::new(call)),
            arguments,
            result,
        ))
    }

    /// The aggregate of just the rows that meet the condition, and any filter that it has.
    pub fn filtered_aggregate(&self, aggregate: &Expr, condition: Expr) -> Expr {
        let Kind::Aggregate(call) = &aggregate.kind else {
            return aggregate.clone();
        };
        let mut arguments = aggregate.arguments.clone();
        let own_filter = arguments.pop_if(|_| call.has_filter);
        let guarded = |value: Expr| {
            if value.can_fail {
                self.only_if(condition.clone(), value)
            } else {
                value
            }
        };
        let mut arguments: Vec<_> = arguments.into_iter().map(guarded).collect();
        arguments.push(Expr::all(
            [condition].into_iter().chain(own_filter).collect(),
        ));
        let call = AggregateCall {
            has_filter: true,
            ..AggregateCall::clone(call)
        };
        Expr::new(
            Kind::Aggregate(Arc::new(call)),
            arguments,
            aggregate.data_type.clone(),
        )
    }

    /// Calls a window function, or an aggregate without `DISTINCT`, over a window.
    pub fn apply_window(
        &self,
        call: Call,
        arguments: Vec<Expr>,
        partition_by: &[Expr],
        order_by: &[SortKey],
        frame: WindowFrame,
    ) -> Result<Expr> {
        let (definition, parameters, result) =
            match find(&call.name).map(|function| function.binding) {
                Some(Binding::Window(bind)) => bind(&call).map(|own| {
                    (
                        WindowFunctionDefinition::WindowUDF(own.udf),
                        own.parameters,
                        own.result,
                    )
                })?,
                Some(Binding::Aggregate(bind)) => bind(&call).map(|own| {
                    (
                        WindowFunctionDefinition::AggregateUDF(own.udf),
                        own.parameters,
                        own.result,
                    )
                })?,
                _ => {
                    return Err(Error::invalid(format!(
                        "{}() cannot be used with OVER",
                        call.name
                    )));
                }
            };
        let mut arguments = match definition {
            WindowFunctionDefinition::AggregateUDF(_) if arguments.is_empty() => {
                vec![Expr::boolean(true)]
            }
            _ => self.cast_arguments(&call, arguments, &parameters)?,
        };
        arguments.extend(partition_by.iter().cloned().map(Expr::normalized));
        arguments.extend(order_by.iter().map(|key| key.value.clone()));
        let order = order_by.iter().map(|key| key.order).collect();
        let function = WindowFunction { call, definition };
        let call = WindowCall {
            function,
            partition_keys: partition_by.len(),
            order,
            frame,
        };
        Ok(Expr::new(Kind::Window(Arc::new(call)), arguments, result))
    }

    pub fn row_number(&self, partition_by: &[Expr], order_by: &[SortKey]) -> Result<Expr> {
        let frame = WindowFrame::new(Some(true));
        self.apply_window(
            self.describe("row_number", &[]),
            Vec::new(),
            partition_by,
            order_by,
            frame,
        )
    }

    /// Adds the operators that compute the window functions in these expressions, and puts columns
    /// in their place.
    pub fn compute_windows(&self, mut plan: Plan, values: &mut [Expr]) -> Plan {
        let is_window = |kind: &Kind| matches!(kind, Kind::Window(_));
        loop {
            let mut found: IndexMap<Expr, Column> = IndexMap::new();
            for value in values.iter_mut() {
                *value = value.rewrite(&mut |node| {
                    let Kind::Window(_) = &node.kind else {
                        return None;
                    };
                    if node
                        .arguments
                        .iter()
                        .any(|argument| argument.contains(is_window))
                    {
                        return None;
                    }
                    let column = || self.column(&node.label(), node.data_type.clone());
                    Some(found.entry(node.clone()).or_insert_with(column).expr())
                });
            }
            if found.is_empty() {
                return plan;
            }
            let mut by_window: IndexMap<_, Definitions> = IndexMap::new();
            for (function, column) in found {
                let Kind::Window(call) = &function.kind else {
                    continue;
                };
                let [_, partition_by, order_by] = call.parts(&function.arguments);
                let window = (partition_by.to_vec(), order_by.to_vec(), call.order.clone());
                by_window
                    .entry(window)
                    .or_default()
                    .push((column, function));
            }
            for functions in by_window.into_values() {
                plan = Plan::Window {
                    input: Box::new(plan),
                    functions,
                };
            }
        }
    }

    /// The column that holds a key of a group, and the key with one representation for values that
    /// are equal.
    pub fn group_key(&self, value: Expr, name: &str) -> (Column, Expr) {
        let value = value.normalized();
        (self.column_for(value.clone(), name, &mut Vec::new()), value)
    }

    /// The query without duplicates.
    pub fn distinct(&self, query: Query) -> Query {
        let keys: Vec<_> = query
            .columns
            .iter()
            .map(|column| self.group_key(column.expr(), &column.name))
            .collect();
        let named = |((key, _), column): (&(Column, Expr), &Column)| Column {
            name: column.name.clone(),
            ..key.clone()
        };
        let columns = keys.iter().zip(&query.columns).map(named).collect();
        let mut keys: Vec<_> = keys.into_iter().unique().collect();
        if keys.is_empty() {
            keys.push(self.group_key(Expr::boolean(true), "key"));
        }
        Query {
            plan: Plan::Aggregate {
                input: Box::new(query.plan),
                keys,
                aggregates: Vec::new(),
            },
            columns,
        }
    }

    /// The value that an aggregate has for no rows.
    pub fn of_no_rows(&self, aggregate: &Expr) -> Result<Expr> {
        let Kind::Aggregate(call) = &aggregate.kind else {
            return Err(Error::internal(format!("{aggregate} is no aggregate")));
        };
        let data_type = aggregate.data_type.to_arrow(&self.zone);
        let value = call.bound.function.udf.default_value(&data_type);
        let value = value
            .and_then(|value| value.to_array())
            .map_err(Error::internal)?;
        Ok(Expr::constant(Constant(value), aggregate.data_type.clone()))
    }
}
