//! From a query's syntax to DataFusion's plans.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, Filter, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, VisitMut};
use redeal_common::{Error, Result};
use redeal_proto::ReadSet;
use redeal_table::{Partition, Source};

use crate::catalog::Catalog;
use crate::dialect::{count_first_rows, normalize_keys, reconcile_unions};
use crate::errors::{invalid, to_datafusion};
use crate::read_set::{meets, partition_schema, read_set};
use crate::syntax::{Rewriter, derived, select_all};

impl Catalog<'_> {
    /// The query with its types resolved, not yet optimized.
    pub fn logical_plan(&self, mut query: Box<ast::Query>) -> Result<LogicalPlan> {
        self.rewrite(&mut query)?;
        let plan = SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(query));
        plan.and_then(reconcile_unions).and_then(|plan| self.analyze(plan)).map_err(invalid)
    }

    /// A table or a subquery, not yet analyzed.
    pub fn relation(&self, factor: ast::TableFactor) -> Result<LogicalPlan> {
        let ast::TableFactor::Derived { mut subquery, .. } = derived(select_all(factor)?, None)? else {
            return Err(Error::internal("a query is not one"));
        };
        self.rewrite(&mut subquery)?;
        SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(subquery)).map_err(invalid)
    }

    pub fn expression(&self, mut expr: ast::Expr, schema: &DFSchema) -> datafusion::common::Result<Expr> {
        Rewriter::new(&mut self.spellings.borrow_mut(), &self.request.settings)
            .and_then(|rewriter| rewriter.inner().rewrite(&mut expr))
            .map_err(to_datafusion)?;
        SqlToRel::new(self).sql_to_expr(expr, schema, &mut PlannerContext::new())
    }

    pub fn physical_plan(&self, logical: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let optimized =
            self.state.optimize(logical).and_then(count_first_rows).and_then(normalize_keys).map_err(invalid)?;
        let planner = DefaultPhysicalPlanner::default();
        futures::executor::block_on(planner.create_physical_plan(&optimized, &self.state)).map_err(invalid)
    }

    pub fn constant(&self, mut expr: ast::Expr) -> Result<ScalarValue> {
        self.rewrite(&mut expr)?;
        let expr = SqlToRel::new(self).sql_to_expr(expr, &DFSchema::empty(), &mut PlannerContext::new());
        expr.and_then(|expr| self.evaluate(expr)).map_err(|error| invalid(error).at("in PARTITION"))
    }

    /// A condition on partition columns, and the partitions with files that meet it.
    pub fn partitions_where(&self, source: &Source, condition: ast::Expr) -> Result<(ReadSet, Vec<Partition>)> {
        self.those_where(source, source.files.iter().map(|file| file.partition.clone()).collect(), condition)
    }

    pub fn those_where(
        &self,
        source: &Source,
        all: BTreeSet<Partition>,
        mut condition: ast::Expr,
    ) -> Result<(ReadSet, Vec<Partition>)> {
        self.rewrite(&mut condition)?;
        let columns = self.visible_columns(&source.schema);
        let keys = partition_schema(source, &columns);
        let plan = || {
            let schema = Arc::new(DFSchema::try_from(columns)?);
            let predicate = SqlToRel::new(self).sql_to_expr(condition, &schema, &mut PlannerContext::new())?;
            let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::clone(&schema) });
            let filter = self.analyze(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(rows))?))?;
            let context = SimplifyContext::builder()
                .with_schema(schema)
                .with_config_options(Arc::clone(self.state.config_options()));
            ExprSimplifier::new(context.build()).simplify(filter.expressions().remove(0))
        };
        let predicate = plan().map_err(invalid)?;
        if let Some(column) =
            predicate.column_refs().into_iter().filter(|column| keys.index_of(&column.name).is_err()).min()
        {
            return Err(Error::invalid(format!(
                "`{}` is not a partition column, and only those can choose partitions",
                column.name
            )));
        }
        let is_subquery =
            |expr: &Expr| Ok(matches!(expr, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_)));
        if predicate.is_volatile() || predicate.exists(is_subquery).map_err(invalid)? {
            return Err(Error::invalid(
                "a condition that chooses partitions can hold neither a subquery nor a random function",
            ));
        }
        let condition = read_set(&self.state, &keys, &[predicate]).map_err(invalid)?;
        let all = Vec::from_iter(all);
        let verdicts = meets(&condition, &self.request.settings.timezone, &all)?;
        Ok((
            condition,
            all.into_iter().zip(verdicts).filter_map(|(partition, meets)| meets.then_some(partition)).collect(),
        ))
    }

    pub fn analyze(&self, plan: LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
        self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| ())
    }

    fn rewrite(&self, node: &mut impl VisitMut) -> Result<()> {
        Rewriter::new(&mut self.spellings.borrow_mut(), &self.request.settings)?.rewrite(node)
    }
}
