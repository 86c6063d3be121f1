//! Subqueries that DataFusion would answer wrongly once they are joins, or only with all their rows in memory.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, cast, exists, lit, not_exists,
    scalar_subquery, when,
};
use datafusion::optimizer::AnalyzerRule;

use crate::functions::Builtin;

/// Runs before types are coerced.
#[derive(Debug)]
pub(super) struct Subqueries;

impl AnalyzerRule for Subqueries {
    fn name(&self) -> &str {
        "subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite_node = |plan: LogicalPlan| {
            let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
            let is_filter = matches!(plan, LogicalPlan::Filter(_));
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(rewrite(expr, is_filter, &schema)?.update_data(|expr| name.restore(expr)))
            })
        };
        plan.transform_up_with_subqueries(rewrite_node).data()
    }
}

/// `is_filter` says that it makes no difference whether the expression is false or NULL.
fn rewrite(expr: Expr, is_filter: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(Transformed::yes(match expr {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => {
            return expr.map_children(|operand| rewrite(operand, is_filter, schema));
        }
        Expr::Not(ref inner) if let Expr::InSubquery(test) = inner.as_ref() => {
            rewrite(Expr::InSubquery(InSubquery { negated: !test.negated, ..test.clone() }), is_filter, schema)?.data
        }
        Expr::InSubquery(test) if test.negated && is_filter => not_in(&test, schema)?,
        Expr::InSubquery(test) if !is_filter => {
            let found = exists(where_equal(&test, schema, |equal| equal)?);
            when(found, lit(!test.negated)).when(not_in(&test, schema)?, lit(test.negated)).end()?
        }
        // As a join it would repeat the outer row for each of its own.
        Expr::ScalarSubquery(subquery)
            if subquery.outer_ref_columns.is_empty() && subquery.subquery.max_rows().is_none_or(|rows| rows > 1) =>
        {
            let values = [first_value(only_column(&subquery.subquery), Vec::new()), count(lit(1))];
            let rows = summary(&subquery.subquery, values, |columns| Builtin::Single.call(columns))?;
            scalar_subquery(rows)
        }
        other => return other.map_children(|operand| rewrite(operand, false, schema)),
    }))
}

/// True if no value equals the one sought, and no comparison with it is NULL.
fn not_in(test: &InSubquery, schema: &DFSchema) -> Result<Expr> {
    let rows = &test.subquery.subquery;
    let is_volatile = rows.exists(|node| Ok(node.expressions().iter().any(Expr::is_volatile)))?;
    if !test.subquery.outer_ref_columns.is_empty() || is_volatile {
        return Ok(not_exists(where_equal(test, schema, Expr::is_not_false)?));
    }
    // This way the join has a key: 2 if there are no values, 1 if none is NULL, and otherwise 0.
    let whole = |flag: Expr| cast(flag, DataType::Int32);
    let kind = summary(rows, [count(lit(1)), count(only_column(rows))], |counts| {
        whole(counts[0].clone().eq(lit(0_i64))) + whole(counts[0].clone().eq(counts[1].clone()))
    })?;
    let is_known = (scalar_subquery(kind) + whole(test.expr.clone().is_not_null())).gt_eq(lit(2));
    Ok(not_exists(where_equal(test, schema, |equal| equal)?).and(is_known))
}

/// The subquery's rows for which a test of their equality with the value sought holds.
fn where_equal(test: &InSubquery, schema: &DFSchema, holds: fn(Expr) -> Expr) -> Result<Arc<LogicalPlan>> {
    let as_outer = |expr: Expr| match &expr {
        Expr::Column(column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(expr.to_field(schema)?.1, column.clone())))
        }
        _ => Ok(Transformed::no(expr)),
    };
    let (rows, sought) = (Arc::clone(&test.subquery.subquery), test.expr.as_ref().clone().transform_up(as_outer)?.data);
    let value = only_column(&rows).alias("#value");
    let rows = LogicalPlanBuilder::from(rows).project([value])?.build()?;
    let equal = only_column(&rows).eq(sought);
    LogicalPlanBuilder::from(rows).filter(holds(equal))?.build().map(Arc::new)
}

fn summary(
    rows: &Arc<LogicalPlan>,
    aggregates: [Expr; 2],
    result: impl FnOnce(Vec<Expr>) -> Expr,
) -> Result<Arc<LogicalPlan>> {
    let named = aggregates.into_iter().zip(["#first", "#second"]).map(|(aggregate, name)| aggregate.alias(name));
    let rows = LogicalPlanBuilder::from(Arc::clone(rows)).aggregate(Vec::<Expr>::new(), named)?;
    let columns = rows.schema().columns().into_iter().map(Expr::Column).collect();
    rows.project([result(columns).alias("#summary")])?.build().map(Arc::new)
}

fn only_column(rows: &LogicalPlan) -> Expr {
    Expr::Column(rows.schema().qualified_field(0).into())
}
