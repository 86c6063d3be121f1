//! The operators for aggregates.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Field;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use indexmap::IndexSet;
use redeal_common::{Error, Result};
use redeal_formats::Type;

use super::{Lowering, Operator};
use crate::errors::internal;
use crate::logical::{Column, Columns, Definitions, Expr, Kind, Plan};

/// Names an aggregate uniquely, because DataFusion tells the states of aggregates apart by their
/// names.
pub(super) fn unique_name(column: &Column) -> String {
    format!("{}#{}", column.name, column.id)
}

/// A partial aggregate in each task, and a final one where the groups meet.
pub(super) fn aggregate(
    lowering: &Lowering,
    input: &Plan,
    keys: &Definitions,
    aggregates: &Definitions,
) -> Result<Operator> {
    let partial = match GroupingSets::of(input, keys, aggregates) {
        Some(sets) => sets.partial(lowering, keys, aggregates)?,
        None => partial(lowering, lowering.operator(input, None)?, keys, aggregates)?,
    };
    let groups = partial.group_expr().as_final();
    let complete = merging(AggregateMode::Final, groups, &partial, partial.clone())?;
    let columns = keys
        .iter()
        .chain(aggregates)
        .map(|(column, _)| column.clone())
        .collect();
    Ok(Operator::new(complete, columns))
}

/// An aggregate whose input repeats each row for each of its sets, with the set's id.
struct GroupingSets<'a> {
    rows: &'a Plan,
    ids: &'a Expr,
    id: &'a Column,
}

impl<'a> GroupingSets<'a> {
    /// Recognizes such an aggregate, if only its keys depend on the set.
    fn of(input: &'a Plan, keys: &Definitions, aggregates: &Definitions) -> Option<Self> {
        let Plan::Generate {
            input,
            items,
            item,
            is_outer: false,
        } = input
        else {
            return None;
        };
        let id = Columns::from([item.clone()]);
        let is_same_in_each_set = |value: &Expr| !value.is_volatile && !value.uses_any(&id);
        let is_exact = |column: &Column| {
            !column.data_type.contains(&Type::is_floating) && !column.data_type.is_nested()
        };
        let is_plain_key = |key: &Expr| !key.is_volatile && key.columns().all(is_exact);
        let has_sets = items.as_constant()?.0.as_list_opt::<i32>()?.value_length(0) > 1;
        let is_suited = has_sets
            && keys
                .iter()
                .flat_map(|(_, key)| key.columns())
                .any(|own| own != item)
            && keys.iter().all(|(_, key)| is_plain_key(key))
            && aggregates.iter().all(|(_, own)| is_same_in_each_set(own));
        is_suited.then_some(Self {
            rows: input,
            ids: items,
            id: item,
        })
    }

    /// Aggregates the rows by all keys first, and repeats only those partial groups for each set.
    fn partial(
        &self,
        lowering: &Lowering,
        keys: &Definitions,
        aggregates: &Definitions,
    ) -> Result<Arc<AggregateExec>> {
        let used = keys.iter().flat_map(|(_, key)| key.columns());
        let used: IndexSet<_> = used.filter(|own| *own != self.id).cloned().collect();
        let finest = used.iter().map(|own| (own.clone(), own.expr())).collect();
        let rows = lowering.operator(self.rows, None)?;
        let first = partial(lowering, rows, &finest, aggregates)?;

        let schema = first.schema();
        let state = |field: &Arc<Field>| {
            let data_type = Type::from_arrow(field.data_type());
            lowering.builder.column(field.name(), data_type)
        };
        let states: Vec<_> = schema.fields()[used.len()..].iter().map(state).collect();
        let columns = used.into_iter().chain(states.iter().cloned()).collect();
        let groups = Operator::new(first.clone(), columns);
        let repeated = lowering.generate(groups, self.ids, self.id, false)?;
        let states = states.iter().map(|own| (own.clone(), own.expr()));
        let by_set = lowering.project(repeated, &keys.iter().cloned().chain(states).collect())?;

        let key =
            |(column, _): &(Column, Expr)| Ok((by_set.reference(column)?, unique_name(column)));
        let groups = PhysicalGroupBy::new_single(keys.iter().map(key).collect::<Result<_>>()?);
        merging(AggregateMode::PartialReduce, groups, &first, by_set.plan)
    }
}

/// Merges the states that the functions of `partial` have made. They follow the keys in `input`.
fn merging(
    mode: AggregateMode,
    groups: PhysicalGroupBy,
    partial: &AggregateExec,
    input: Arc<dyn ExecutionPlan>,
) -> Result<Arc<AggregateExec>> {
    let functions = partial.aggr_expr().to_vec();
    let no_filters = vec![None; functions.len()];
    let schema = partial.input_schema();
    AggregateExec::try_new(mode, groups, functions, no_filters, input, schema)
        .map(Arc::new)
        .map_err(internal)
}

fn partial(
    lowering: &Lowering,
    input: Operator,
    keys: &Definitions,
    aggregates: &Definitions,
) -> Result<Arc<AggregateExec>> {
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
    let partial = AggregateExec::try_new(
        AggregateMode::Partial,
        groups,
        functions,
        filters,
        input.plan,
        schema,
    );
    partial.map(Arc::new).map_err(internal)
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
