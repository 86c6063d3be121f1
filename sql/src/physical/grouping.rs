//! The operators for aggregates and window functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::{WindowFrameUnits, WindowFunctionDefinition};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use indexmap::IndexSet;
use redeal_common::{Error, Result};

use super::{Lowering, Operator};
use crate::errors::internal;
use crate::logical::{Column, Definitions, Expr, Kind, SortKey};

/// Names an aggregate uniquely, because DataFusion tells the states of aggregates apart by their
/// names.
fn unique_name(column: &Column) -> String {
    format!("{}#{}", column.name, column.id)
}

/// A partial aggregate in each task, and a final one where the groups meet.
pub(super) fn aggregate(
    lowering: &Lowering,
    input: Operator,
    keys: &Definitions,
    aggregates: &Definitions,
) -> Result<Operator> {
    let schema = input.plan.schema();
    let mut functions = Vec::new();
    let mut filters = Vec::new();
    for (column, value) in aggregates {
        let Kind::Aggregate(call) = &value.kind else {
            return Err(Error::internal(format!("{value} is no aggregate")));
        };
        if call.is_distinct {
            return Err(Error::internal(format!("{value} still has its duplicates")));
        }
        let mut arguments = lowering.compile_all(&value.arguments, &input)?;
        filters.push(arguments.pop_if(|_| call.has_filter));
        let function = AggregateExprBuilder::new(Arc::clone(&call.bound.function.udf), arguments);
        let function = function
            .schema(Arc::clone(&schema))
            .alias(unique_name(column))
            .human_display(value.to_string());
        functions.push(Arc::new(function.build().map_err(internal)?));
    }
    let groups = keys
        .iter()
        .map(|(column, value)| Ok((lowering.compile(value, &input)?, unique_name(column))));
    let groups = PhysicalGroupBy::new_single(groups.collect::<Result<_>>()?);
    let no_filters = vec![None; filters.len()];
    let partial = AggregateExec::try_new(
        AggregateMode::Partial,
        groups,
        functions,
        filters,
        input.plan,
        Arc::clone(&schema),
    );
    let partial = Arc::new(partial.map_err(internal)?);
    let groups = partial.group_expr().as_final();
    let functions = partial.aggr_expr().to_vec();
    let complete = AggregateExec::try_new(
        AggregateMode::Final,
        groups,
        functions,
        no_filters,
        partial,
        schema,
    );
    let columns = keys
        .iter()
        .chain(aggregates)
        .map(|(column, _)| column.clone())
        .collect();
    Ok(Operator::new(
        Arc::new(complete.map_err(internal)?),
        columns,
    ))
}

/// The rows that a window function needs at once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Holding {
    /// The function streams, and holds only its frame.
    Frame,
    /// The function aggregates a frame of `RANGE`, which takes in any number of equal rows. The
    /// worker's operator for whole partitions computes it from scratch files.
    Ranges,
    WholePartition,
    /// The function's frame moves, but always reaches the end of the partition.
    RestOfPartition,
}

/// Keeps only some columns, and drops most of each task's repeated rows. A task whose rows turn out
/// to differ passes them on, so this is cheap where it is of no use.
pub(super) fn thin_out(lowering: &Lowering, input: Operator, kept: &[Expr]) -> Result<Operator> {
    let columns: IndexSet<_> = kept.iter().flat_map(Expr::columns).cloned().collect();
    let group = |column: &Column| {
        Ok((
            lowering.compile(&column.expr(), &input)?,
            unique_name(column),
        ))
    };
    let groups = PhysicalGroupBy::new_single(columns.iter().map(group).collect::<Result<_>>()?);
    let schema = input.plan.schema();
    let partial = AggregateExec::try_new(
        AggregateMode::Partial,
        groups,
        Vec::new(),
        Vec::new(),
        input.plan,
        schema,
    );
    Ok(Operator::new(
        Arc::new(partial.map_err(internal)?),
        columns.into_iter().collect(),
    ))
}

/// An operator for each way in which the functions hold rows. `stages` adds the sort that they
/// need.
pub(super) fn window(
    lowering: &Lowering,
    input: Operator,
    functions: &Definitions,
) -> Result<Operator> {
    let mut arguments: Vec<_> = functions
        .iter()
        .flat_map(|(_, function)| function.arguments.clone())
        .collect();
    let mut rows = lowering.with_columns(input, &mut arguments)?;
    let mut groups: BTreeMap<Holding, Vec<_>> = BTreeMap::new();
    for (column, function) in functions {
        let Kind::Window(call) = &function.kind else {
            return Err(Error::internal(format!("{function} has no window")));
        };
        let arguments: Vec<_> = arguments.drain(..function.arguments.len()).collect();
        let [own, partition_by, order_by] = call.parts(&arguments);
        let order_by: Vec<_> = order_by
            .iter()
            .zip(&call.order)
            .map(|(value, order)| SortKey {
                value: value.clone(),
                order: *order,
            })
            .collect();
        let compiled = create_window_expr(
            &call.function.definition,
            unique_name(column),
            &lowering.compile_all(own, &rows)?,
            &lowering.compile_all(partition_by, &rows)?,
            &lowering.sort_keys(&order_by, &rows)?,
            Arc::new(call.frame.clone()),
            rows.plan.schema(),
            false,
            false,
            None,
        )
        .map_err(internal)?;
        let is_aggregate = matches!(
            call.function.definition,
            WindowFunctionDefinition::AggregateUDF(_)
        );
        let frame = &call.frame;
        let holding = if frame.start_bound.is_unbounded()
            && frame.end_bound.is_unbounded()
            && !compiled.uses_bounded_memory()
        {
            Holding::WholePartition
        } else if is_aggregate && frame.units == WindowFrameUnits::Range {
            Holding::Ranges
        } else if compiled.uses_bounded_memory() {
            Holding::Frame
        } else {
            Holding::RestOfPartition
        };
        groups
            .entry(holding)
            .or_default()
            .push((column.clone(), compiled));
    }
    for (holding, group) in groups {
        let (added, functions): (Vec<_>, Vec<_>) = group.into_iter().unzip();
        let plan: Arc<dyn ExecutionPlan> = if holding == Holding::Frame {
            Arc::new(
                BoundedWindowAggExec::try_new(functions, rows.plan, InputOrderMode::Sorted, false)
                    .map_err(internal)?,
            )
        } else {
            Arc::new(WindowAggExec::try_new(functions, rows.plan, false).map_err(internal)?)
        };
        rows = Operator::new(plan, [rows.columns, added].concat());
    }
    Ok(rows)
}
