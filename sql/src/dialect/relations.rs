//! Plans the tables that `syntax` has marked: lateral views and set operations.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, NullHandling, Result, ScalarValue, UnnestOptions, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_nested::expr_fn::{array_length, map_entries, range};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Union, cast, lit,
};
use datafusion::optimizer::analyzer::type_coercion::coerce_union_schema;
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier, TableFactor};
use redeal_table::{common_type, position_of, sql_name};

use super::normalized;
use crate::errors::to_datafusion;
use crate::functions::Builtin;
use crate::syntax::{LateralView, SET_OPERATION, derived, visible_name};
use crate::write::hidden;

const ITEM: &str = "#item";
const POSITION: &str = "#position";

#[derive(Debug)]
pub(crate) struct Relations;

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let plan = match LateralView::from_factor(relation).map_err(|other| *other) {
            Ok(view) => lateral_view(view, context)?,
            Err(TableFactor::Derived { subquery, alias: Some(alias), .. }) if alias.name.value == SET_OPERATION => {
                let mut plan = |body| context.plan(derived(body, None).map_err(to_datafusion)?);
                match *subquery.body {
                    SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, left, right }
                        if op != SetOperator::Union =>
                    {
                        with_multiplicity(op, plan(*left)?, plan(*right)?)?
                    }
                    SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right }
                        if set_quantifier.to_string().ends_with("BY NAME") =>
                    {
                        let rows = union_by_name([plan(*left)?, plan(*right)?])?;
                        if set_quantifier == SetQuantifier::AllByName {
                            rows
                        } else {
                            LogicalPlanBuilder::from(rows).distinct()?.build()?
                        }
                    }
                    body => reconcile_unions(plan(body)?)?,
                }
            }
            Err(other) => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn lateral_view(view: LateralView, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let LateralView { input, filter, generator, argument, outer, name, columns } = view;
    let mut input = context.plan(input)?;
    if let Some(filter) = filter {
        let filter = context.sql_to_expr(filter, input.schema())?;
        input = LogicalPlanBuilder::from(input).filter(filter)?.build()?;
    }
    let (argument, item) = (context.sql_to_expr(argument, input.schema())?, hidden(ITEM));
    let member = |name: &str| (name.to_owned(), item.clone().field(name));
    let (list, mut outputs) = match (generator.as_str(), argument.get_type(input.schema())?) {
        ("inline", DataType::List(ref item)) if let DataType::Struct(fields) = item.data_type() => {
            (argument, fields.iter().map(|field| member(field.name())).collect())
        }
        ("explode" | "posexplode", DataType::List(_)) => (argument, vec![("col".to_owned(), item.clone())]),
        ("explode" | "posexplode", DataType::Map(..)) => (map_entries(argument), vec![member("key"), member("value")]),
        (_, other) => return plan_err!("{generator}() does not take a value of type {}", sql_name(&other)),
    };
    let kept = columns_of(&input);
    let mut rows = LogicalPlanBuilder::from(input).project(kept.iter().cloned().chain([list.alias(ITEM)]))?;
    let mut lists = vec![Column::new_unqualified(ITEM)];
    if generator == "posexplode" {
        let positions = range(lit(0_i64), cast(array_length(item.clone()), DataType::Int64), lit(1_i64));
        rows = rows.project(kept.iter().cloned().chain([item.clone(), positions.alias(POSITION)]))?;
        lists.push(Column::new_unqualified(POSITION));
        outputs.insert(0, ("pos".into(), cast(hidden(POSITION), DataType::Int32)));
    }
    if !columns.is_empty() && columns.len() != outputs.len() {
        return plan_err!("{generator}() gives {} columns here, but {} are named", outputs.len(), columns.len());
    }
    let named = outputs.into_iter().enumerate().map(|(at, (own, value))| {
        value.alias_qualified(
            Some(datafusion::common::TableReference::bare(name.as_str())),
            columns.get(at).unwrap_or(&own),
        )
    });
    let handling = if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    let rows = rows.unnest_columns_with_options(lists, UnnestOptions::new().with_null_handling(handling))?;
    let kept = kept.into_iter().filter(|column| *column != hidden("#one"));
    rows.project(kept.chain(named))?.build()
}

/// DataFusion's `EXCEPT ALL` and `INTERSECT ALL` do not count copies. Numbered, the copies are rows of their own.
fn with_multiplicity(op: SetOperator, left: LogicalPlan, right: LogicalPlan) -> Result<LogicalPlan> {
    let numbered = |rows: LogicalPlan, side: &str| {
        let keys =
            columns_of(&rows).into_iter().map(|column| normalized(column, rows.schema())).collect::<Result<_>>()?;
        LogicalPlanBuilder::from(rows)
            .window([row_number().partition_by(keys).build()?.alias("#copy")])?
            .alias(side)?
            .build()
    };
    let (count, left, right) = (left.schema().fields().len(), numbered(left, "#left")?, numbered(right, "#right")?);
    let rows = match op {
        SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, true)?,
        _ => LogicalPlanBuilder::except(left, right, true)?,
    };
    LogicalPlanBuilder::from(rows.clone()).project(columns_of(&rows).into_iter().take(count))?.build()
}

fn union_by_name(arms: [LogicalPlan; 2]) -> Result<LogicalPlan> {
    let mut names: Vec<String> = Vec::new();
    for arm in &arms {
        let own: Vec<_> = arm.schema().fields().iter().map(|field| visible_name(field.name())).collect();
        for (at, name) in own.iter().enumerate() {
            if own[..at].contains(name) {
                return plan_err!("UNION BY NAME cannot take a query with two columns named `{name}`");
            }
            names.extend((!names.iter().any(|known| known == name)).then(|| name.to_string()));
        }
    }
    let aligned = |arm: LogicalPlan| {
        let column = |name: &String| {
            arm.schema()
                .columns()
                .into_iter()
                .find(|column| column.name == *name)
                .map_or(lit(ScalarValue::Null), Expr::Column)
                .alias(name)
        };
        let columns: Vec<_> = names.iter().map(column).collect();
        LogicalPlanBuilder::from(arm).project(columns)?.build().map(Arc::new)
    };
    let inputs = arms.into_iter().map(aligned).collect::<Result<_>>()?;
    reconcile_unions(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?))
}

/// Gives each union its final types. Struct fields match by name, at any depth, and those that an arm lacks are NULL.
pub(crate) fn reconcile_unions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut is_changed = false;
    let reconcile = |plan: LogicalPlan| {
        let LogicalPlan::Union(Union { inputs, schema }) = &plan else {
            return if is_changed { plan.recompute_schema().map(Transformed::yes) } else { Ok(Transformed::no(plan)) };
        };
        let shared = (0..schema.fields().len()).map(|at| shared_type(inputs, at)).collect::<Result<Vec<_>>>()?;
        let conform = |arm: &Arc<LogicalPlan>| {
            let column = |(column, shared): (Expr, &Option<DataType>)| match shared {
                Some(shared) if column.get_type(arm.schema())? != *shared => {
                    let (relation, name) = column.qualified_name();
                    Ok(Builtin::Conform
                        .call(vec![column, lit(ScalarValue::try_from(shared)?)])
                        .alias_qualified(relation, name))
                }
                _ => Ok(column),
            };
            let columns = columns_of(arm).into_iter().zip(&shared).map(column).collect::<Result<Vec<_>>>()?;
            if columns == columns_of(arm) {
                Ok(Arc::clone(arm))
            } else {
                LogicalPlanBuilder::from(Arc::clone(arm)).project(columns)?.build().map(Arc::new)
            }
        };
        let inputs = inputs.iter().map(conform).collect::<Result<Vec<_>>>()?;
        let coerced = coerce_union_schema(&inputs)?;
        let typed = schema.iter().zip(coerced.fields()).map(|((relation, field), coerced)| {
            (relation.cloned(), Arc::new(field.as_ref().clone().with_data_type(coerced.data_type().clone())))
        });
        let typed = datafusion::common::DFSchema::new_with_metadata(typed.collect(), schema.metadata().clone())?;
        is_changed |= typed.fields() != schema.fields();
        Ok(Transformed::yes(LogicalPlan::Union(Union { inputs, schema: Arc::new(typed) })))
    };
    plan.transform_up(reconcile).data()
}

/// `None` for a column without structs, whose types DataFusion reconciles.
fn shared_type(arms: &[Arc<LogicalPlan>], column: usize) -> Result<Option<DataType>> {
    let mut types = arms.iter().map(|arm| arm.schema().field(column).data_type());
    if !types.clone().any(|data_type| sql_name(data_type).contains("STRUCT<")) {
        return Ok(None);
    }
    types.try_fold(Some(DataType::Null), |shared, next| {
        let shared = shared.unwrap_or(DataType::Null);
        let are_strangers = matches!((&shared, next), (DataType::Struct(one), DataType::Struct(other))
            if one.iter().all(|field| position_of(other, field.name()).is_none()) && other.iter().chain(one).any(|field| field.name() == "col1"));
        match common_type(&shared, next).filter(|_| !are_strangers) {
            None => plan_err!("a union cannot hold both {} and {} in one column; cast one", sql_name(&shared), sql_name(next)),
            common => Ok(common),
        }
    })
}
