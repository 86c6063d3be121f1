//! Rewrites of a typed logical plan that keep DataFusion from giving a wrong value without an error.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result, not_impl_err};
use datafusion::functions::expr_fn::{rtrim, to_char};
use datafusion::logical_expr::expr::{InList, NullTreatment};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Between, BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, TryCast,
    WindowFunctionDefinition, binary_expr, cast, lit, when,
};
use datafusion::optimizer::AnalyzerRule;
use redeal_table::{needs_normalizing, sql_name};

use crate::functions::{Builtin, ignoring_nulls};

/// Runs after type coercion and before constants are folded.
#[derive(Debug)]
pub(super) struct SparkSemantics;

impl AnalyzerRule for SparkSemantics {
    fn name(&self) -> &str {
        "spark_semantics"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite_node = |plan: LogicalPlan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(|expr| rewrite(expr, &schema))?.update_data(|expr| name.restore(expr)))
            })
        };
        plan.transform_up_with_subqueries(rewrite_node).data()
    }
}

fn rewrite(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let replacement = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if op.is_numerical_operators() => {
            let operands = (left.get_type(schema)?, right.get_type(schema)?);
            let whole = operands.0.is_integer() && operands.0 == operands.1;
            let checked = match op {
                Operator::Plus if whole => Some(Builtin::Add),
                Operator::Minus if whole => Some(Builtin::Subtract),
                Operator::Multiply if whole => Some(Builtin::Multiply),
                Operator::Divide if operands == (DataType::Float64, DataType::Float64) => Some(Builtin::Divide),
                _ => None,
            };
            checked.map(|function| {
                // Typing nested calls takes DataFusion cubic time, so a sum of many columns becomes one call.
                let mut operands = match left.as_ref() {
                    Expr::ScalarFunction(call) if whole && call.func == function.udf() => call.args.clone(),
                    other => vec![other.clone()],
                };
                operands.push(right.as_ref().clone());
                function.call(operands)
            })
        }
        // Arrow orders NaNs by their bits, and tells the two zeros apart in places.
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if is_comparison(op) && needs_normalizing(&left.get_type(schema)?) =>
        {
            Some(binary_expr(normalized(*left.clone(), schema)?, *op, normalized(*right.clone(), schema)?))
        }
        Expr::InList(InList { expr: value, list, negated }) if needs_normalizing(&value.get_type(schema)?) => {
            let list = list.iter().map(|item| normalized(item.clone(), schema)).collect::<Result<_>>()?;
            Some(normalized(*value.clone(), schema)?.in_list(list, *negated))
        }
        Expr::Between(between) if needs_normalizing(&between.expr.get_type(schema)?) => Some(Expr::Between(Between {
            expr: Box::new(normalized(*between.expr.clone(), schema)?),
            ..between.clone()
        })),
        Expr::AggregateFunction(call) if call.params.distinct || ["min", "max"].contains(&call.func.name()) => {
            let mut call = call.clone();
            normalize_all(&mut call.params.args, schema)?;
            Some(Expr::AggregateFunction(call)).filter(|new| *new != expr)
        }
        Expr::WindowFunction(call) => {
            let mut call = call.clone();
            normalize_all(
                call.params.partition_by.iter_mut().chain(call.params.order_by.iter_mut().map(|key| &mut key.expr)),
                schema,
            )?;
            if let (WindowFunctionDefinition::WindowUDF(function), Some(NullTreatment::IgnoreNulls)) =
                (&call.fun, call.params.null_treatment)
            {
                (call.fun, call.params.null_treatment) =
                    (WindowFunctionDefinition::WindowUDF(ignoring_nulls(function)), None);
            }
            // A plan in bytes has no place for this either. Every aggregate that is a window function skips NULLs.
            if let Some((filter, value)) = call.params.filter.take().zip(call.params.args.first_mut()) {
                if matches!(call.fun, WindowFunctionDefinition::WindowUDF(_)) {
                    return not_impl_err!("FILTER with {}() OVER", call.fun.name());
                }
                *value = when(*filter, value.clone()).end()?;
            }
            Some(Expr::WindowFunction(call)).filter(|new| *new != expr)
        }
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            rewrite_cast(value, &value.get_type(schema)?, field.data_type())?
        }
        Expr::ScalarFunction(call) if call.name() == "round" && expr.get_type(schema)? == DataType::Float64 => {
            let places = call.args.get(1).map_or(lit(0_i32), |places| cast(places.clone(), DataType::Int32));
            call.args
                .first()
                .map(|value| Builtin::RoundDouble.call(vec![cast(value.clone(), DataType::Float64), places]))
        }
        _ => None,
    };
    Ok(replacement.map_or(Transformed::no(expr), Transformed::yes))
}

fn is_comparison(op: &Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn normalize_all<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    exprs.into_iter().try_for_each(|expr| normalized(expr.clone(), schema).map(|normal| *expr = normal))
}

fn rewrite_cast(value: &Expr, from: &DataType, to: &DataType) -> Result<Option<Expr>> {
    let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
    // Arrow would count days, or a timestamp's own units where Spark counts seconds.
    let is_instant = |data_type: &DataType| is_time(data_type) || *data_type == DataType::Date32;
    if (is_instant(from) && to.is_numeric()) || (from.is_numeric() && is_instant(to)) {
        return not_impl_err!("a cast from {} to {}; see unix_date() and unix_seconds()", sql_name(from), sql_name(to));
    }
    if matches!(from, DataType::Float32 | DataType::Float64) && to.is_string() {
        return Ok(Some(cast(Builtin::FloatText.call(vec![value.clone()]), to.clone())));
    }
    Ok((is_time(from) && to.is_string()).then(|| {
        let text = to_char(value.clone(), lit("%Y-%m-%d %H:%M:%S%.6f"));
        cast(rtrim(vec![rtrim(vec![text, lit("0")]), lit(".")]), to.clone())
    }))
}

/// The expression with one representation for values that are equal.
pub(crate) fn normalized(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let is_normal = matches!(&expr, Expr::ScalarFunction(call) if call.name() == Builtin::Normalize.name());
    Ok(if !is_normal && needs_normalizing(&expr.get_type(schema)?) {
        Builtin::Normalize.call(vec![expr.unalias()])
    } else {
        expr
    })
}

/// Normalizes the keys of groups, joins and sorts. It runs on the optimized plan, where `DISTINCT` is a group and
/// equalities are join keys.
pub(crate) fn normalize_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite_node = |mut plan: LogicalPlan| {
        let names = NamePreserver::new(&plan);
        match &mut plan {
            // The keys of grouping sets are named after their expressions, so their columns are normalized below.
            LogicalPlan::Aggregate(aggregate) if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
                let (keys, schema) = (aggregate.group_expr[0].column_refs(), aggregate.input.schema());
                let column =
                    |column: Column| match keys.contains(&column)
                        && needs_normalizing(schema.field_from_column(&column)?.data_type())
                    {
                        true => Ok(normalized(Expr::Column(column.clone()), schema)?
                            .alias_qualified(column.relation, column.name)),
                        false => Ok(Expr::Column(column)),
                    };
                let columns = schema.columns().into_iter().map(column).collect::<Result<_>>()?;
                aggregate.input =
                    Arc::new(LogicalPlan::Projection(Projection::try_new(columns, Arc::clone(&aggregate.input))?));
            }
            LogicalPlan::Aggregate(aggregate) => {
                for key in aggregate.group_expr.iter_mut().filter(|key| !matches!(key, Expr::GroupingSet(_))) {
                    *key = names.save(key).restore(normalized(key.clone(), aggregate.input.schema())?);
                }
            }
            LogicalPlan::Join(join) => {
                for (left, right) in &mut join.on {
                    *left = normalized(left.clone(), join.left.schema())?;
                    *right = normalized(right.clone(), join.right.schema())?;
                }
            }
            LogicalPlan::Sort(sort) => {
                for key in &mut sort.expr {
                    key.expr = normalized(key.expr.clone(), sort.input.schema())?;
                }
            }
            _ => return Ok(Transformed::no(plan)),
        }
        Ok(Transformed::yes(plan))
    };
    plan.transform_up(rewrite_node).data()
}
