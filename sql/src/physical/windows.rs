//! The operators for window functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::{WindowFrameUnits, WindowFunctionDefinition};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, create_window_expr};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use redeal_common::{Error, Result};

use super::grouping::unique_name;
use super::{Lowering, Operator};
use crate::errors::internal;
use crate::logical::{Definitions, Kind, SortKey};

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
