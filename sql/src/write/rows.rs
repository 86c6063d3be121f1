//! Shapes a query's rows for the shuffle that leads to a table's writers.
//!
//! That shuffle already serves `DISTRIBUTE BY`. If the query ends in `DISTINCT`, it can serve that too: where a row's
//! route is a function of its content, equal rows meet in one writer, which keeps the first. So each `rand()` in the
//! distribution keys is drawn from the hash of the row, which spreads distinct rows just as evenly.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, Projection, SortExpr, SubqueryAlias, Union, lit,
};
use redeal_proto::SortKey;
use redeal_table::keeps_values_apart;

use super::Fill;
use crate::dialect::normalized;
use crate::functions::{Builtin, ContentRandom, Random};

const ROW_HASH: &str = "#row_hash";

pub(super) struct Rows {
    /// Gives the columns of a `RowLayout`, with the table's columns not yet converted to its types.
    pub plan: LogicalPlan,
    pub order: Vec<SortKey>,
    pub keyed: bool,
    pub distinct: bool,
}

/// A query without its final `DISTRIBUTE BY` and `SORT BY`. All expressions refer to the columns of `input`.
pub(super) struct Parts {
    pub input: LogicalPlan,
    pub outputs: Vec<Expr>,
    pub keys: Vec<Expr>,
    pub order: Vec<SortExpr>,
}

/// `partition_columns` are positions in `table`, which `fills` follows.
pub(super) fn shape(query: LogicalPlan, table: &Fields, partition_columns: &[usize], fills: &[Fill]) -> Result<Rows> {
    let Parts { mut input, outputs, mut keys, order } = take_apart(query);
    let value = |fill: &Fill| match fill {
        Fill::Query(at) => outputs[*at].clone().unalias(),
        Fill::Constant(value) => lit(value.clone()),
    };
    let values: Vec<Expr> = fills.iter().map(value).collect();
    let partition_values: Vec<&Expr> = partition_columns.iter().map(|at| &values[*at]).collect();
    let keyed = !keys.is_empty();
    // Rows are routed by their partition in any case.
    keys.retain(|key| !partition_values.contains(&key));

    let from_content = keys.iter().cloned().map(draw_from_content).collect::<Result<Vec<_>>>()?;
    let fusable = stores_whole_rows(&input, &values, table)? && !from_content.iter().any(Expr::is_volatile);
    let with_duplicates = if fusable { without_distinct(&input)? } else { None };
    let distinct = with_duplicates.is_some();
    if let Some(rows) = with_duplicates {
        input = with_row_hash(normalize_columns(rows, &partition_values)?)?;
        keys = from_content;
    }

    let key_hash = if keys.is_empty() { lit(0_u64) } else { Builtin::RowHash.call(keys) };
    let mut columns: Vec<Expr> =
        values.iter().zip(table).map(|(value, field)| value.clone().alias(field.name())).collect();
    for (at, key) in order.iter().enumerate() {
        columns.push(normalized(key.expr.clone(), input.schema())?.alias(format!("#sort_{at}")));
    }
    columns.extend(keyed.then(|| key_hash.alias("#key_hash")));
    columns.extend(distinct.then(row_hash));
    let order = order.iter().map(|key| SortKey { descending: !key.asc, nulls_first: key.nulls_first }).collect();
    Ok(Rows { plan: project(input, columns)?, order, keyed, distinct })
}

pub(super) fn take_apart(query: LogicalPlan) -> Parts {
    // A key that is not in the select list puts a projection above the sort.
    let (below, outputs) = match &query {
        LogicalPlan::Projection(projection) => (projection.input.as_ref(), projection.expr.clone()),
        other => (other, columns_of(other)),
    };
    if let LogicalPlan::Sort(sort) = below
        && let Some((marker, order)) = sort.expr.split_last()
        && let Expr::ScalarFunction(call) = marker.expr.clone().unalias()
        && call.name() == Builtin::Distribute.name()
    {
        return Parts { input: sort.input.as_ref().clone(), outputs, keys: call.args, order: order.to_vec() };
    }
    Parts { outputs: columns_of(&query), input: query, keys: Vec::new(), order: Vec::new() }
}

/// Whether two rows of `input` are equal exactly when the rows stored for them are.
fn stores_whole_rows(input: &LogicalPlan, values: &[Expr], table: &Fields) -> Result<bool> {
    for column in columns_of(input) {
        let from = column.get_type(input.schema())?;
        if !values
            .iter()
            .zip(table)
            .any(|(value, field)| *value == column && keeps_values_apart(&from, field.data_type()))
        {
            return Ok(false);
        }
    }
    Ok(!values.iter().any(Expr::is_volatile))
}

/// For a plan whose rows are distinct because it ends in `DISTINCT`, the plan that gives them with their duplicates.
fn without_distinct(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => without_inner_distinct(input).map(Some),
        LogicalPlan::SubqueryAlias(named) => without_distinct(&named.input)?
            .map(|input| SubqueryAlias::try_new(Arc::new(input), named.alias.clone()).map(LogicalPlan::SubqueryAlias))
            .transpose(),
        // A projection that keeps every column neither merges nor, if it is deterministic, separates rows.
        LogicalPlan::Projection(Projection { expr, input, .. })
            if !expr.iter().any(Expr::is_volatile)
                && columns_of(input).iter().all(|column| expr.iter().any(|kept| kept.clone().unalias() == *column)) =>
        {
            without_distinct(input)?.map(|input| project(normalize_columns(input, &[])?, expr.clone())).transpose()
        }
        _ => Ok(None),
    }
}

/// Below a `DISTINCT`, those of a chain of unions do nothing more.
fn without_inner_distinct(plan: &LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => without_inner_distinct(input),
        LogicalPlan::Union(Union { inputs, schema }) => {
            let inputs = inputs.iter().map(|arm| without_inner_distinct(arm).map(Arc::new)).collect::<Result<_>>()?;
            Ok(LogicalPlan::Union(Union { inputs, schema: Arc::clone(schema) }))
        }
        other => Ok(other.clone()),
    }
}

/// Gives equal rows one representation, so that whatever is computed from them is equal too.
fn normalize_columns(input: LogicalPlan, partition_values: &[&Expr]) -> Result<LogicalPlan> {
    let normalize = |column: Expr| {
        let normal = match partition_values.contains(&&column) {
            true => Builtin::NormalizePartition.call(vec![column.clone()]),
            false => normalized(column.clone(), input.schema())?,
        };
        let (relation, name) = column.qualified_name();
        Ok(if normal == column { column } else { normal.alias_qualified(relation, name) })
    };
    let columns = columns_of(&input).into_iter().map(normalize).collect::<Result<_>>()?;
    project(input, columns)
}

fn with_row_hash(input: LogicalPlan) -> Result<LogicalPlan> {
    let mut columns = columns_of(&input);
    columns.push(Builtin::RowHash.call(columns.clone()).alias(ROW_HASH));
    project(input, columns)
}

fn draw_from_content(key: Expr) -> Result<Expr> {
    let replace = |expr: Expr| {
        if let Expr::ScalarFunction(ScalarFunction { func, args }) = &expr
            && let Some(call) = (func.inner().as_ref() as &dyn Any).downcast_ref::<Random>()
            && func.name() == "rand"
            && !args.iter().any(Expr::any_column_refs)
        {
            let function = ContentRandom::replacing(call, args.first().map(ToString::to_string));
            return Ok(Transformed::yes(function.call(vec![row_hash()])));
        }
        Ok(Transformed::no(expr))
    };
    key.transform_up(replace).data()
}

fn row_hash() -> Expr {
    Expr::Column(Column::new_unqualified(ROW_HASH))
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn project(input: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(columns, Arc::new(input)).map(LogicalPlan::Projection)
}
