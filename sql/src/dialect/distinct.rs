//! Counts distinct values without holding them all in one task's memory.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Aggregate, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, lit};

use super::normalized;

/// DataFusion turns a lone `count(DISTINCT x)` into a grouping, which can spill. For one that it has left beside other
/// aggregates, a window marks the first row of each value, and those rows are counted.
pub(crate) fn count_first_rows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_plain_key = |key: &Expr| !matches!(key, Expr::GroupingSet(_)) && !key.is_volatile();
    let rewrite = |plan: LogicalPlan| match &plan {
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.iter().all(is_plain_key) => {
            let mut input = LogicalPlanBuilder::from(Arc::clone(&aggregate.input));
            let mut functions = aggregate.aggr_expr.clone();
            for (at, function) in functions.iter_mut().enumerate() {
                let Expr::AggregateFunction(mut call) = function.clone().unalias_nested().data else { continue };
                let (params, mark) = (&mut call.params, format!("#first_{at}"));
                let is_plain = params.distinct && params.filter.is_none() && params.order_by.is_empty();
                if let ("count", true, [value]) = (call.func.name(), is_plain, &params.args[..])
                    && !value.is_volatile()
                    && value.any_column_refs()
                {
                    let keys = aggregate.group_expr.iter().chain([value]);
                    let keys = keys.map(|key| normalized(key.clone().unalias(), aggregate.input.schema()));
                    input = input
                        .window([row_number().partition_by(keys.collect::<Result<_>>()?).build()?.alias(&mark)])?;
                    let is_first = Expr::Column(Column::new_unqualified(mark)).eq(lit(1_u64));
                    (params.distinct, params.filter) = (false, Some(Box::new(is_first)));
                    *function = Expr::AggregateFunction(call).alias(function.qualified_name().1);
                }
            }
            if functions == aggregate.aggr_expr {
                return Ok(Transformed::no(plan));
            }
            let rewritten = Aggregate::try_new(Arc::new(input.build()?), aggregate.group_expr.clone(), functions)?;
            Ok(Transformed::yes(LogicalPlan::Aggregate(rewritten)))
        }
        _ => Ok(Transformed::no(plan)),
    };
    plan.transform_up(rewrite).data()
}
