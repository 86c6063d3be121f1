//! The stages of a job that changes rows in place.
//!
//! One stage finds the changes: it keeps the new rows as its output, and reports the ids of the rows that go. Unless those
//! become deletion vectors, the files that hold them are then read again without them. Both kinds of rows take the usual
//! way to the writers.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, Result as Planned, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, TableType, lit};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::scalar::ScalarValue;
use redeal_common::{Result, StageId};
use redeal_proto::change_sink::Rule;
use redeal_proto::{ChangeSink, sink};
use redeal_table::{Conversion, Reading, Target};

use super::{Naming, plan_rows};
use crate::catalog::Catalog;
use crate::errors::{invalid, to_datafusion};
use crate::functions::Builtin;
use crate::input::PlannedScan;
use crate::stages::{columns_of, scanned_bytes, split};
use crate::{InputExec, Stage, Tasks};

/// Qualifies the table's columns on their way to the writers.
pub(super) const NEW: &str = "#new";

pub(crate) struct Changes {
    /// Gives the table's columns if it `adds_rows`, the id of a row that goes, whether the new row is kept, and what
    /// the rule needs.
    pub plan: LogicalPlan,
    pub adds_rows: bool,
    pub rule: Rule,
    /// The keys of a sort that stands for `DISTRIBUTE BY` and `SORT BY`, over columns qualified by [`NEW`].
    pub layout: Vec<SortExpr>,
}

pub(crate) fn plan_changes(
    catalog: &Catalog,
    target: &Target,
    changes: Changes,
    by_vectors: bool,
) -> Result<Vec<Stage>> {
    let (plan, schema) = (catalog.physical_plan(&changes.plan)?, catalog.visible_columns(&target.definition.schema));
    let columns = if changes.adds_rows { schema.fields().len() as u32 } else { 0 };
    let sink = sink::Kind::Change(ChangeSink { columns, rule: changes.rule.into() });
    let stages = split(&plan, sink, Vec::new()).map_err(invalid)?;
    let (found, files) = (stages.len() as StageId - 1, std::mem::take(&mut catalog.scans().numbered));

    let rows = |stage, tasks, reading| Rows {
        schema: Arc::clone(&schema),
        stage,
        tasks,
        reading,
        bytes: scanned_bytes(&plan),
    };
    let new = changes.adds_rows.then(|| rows(Some(found), Tasks::Buckets(vec![found]), None));
    let base = target.base.as_ref().filter(|_| !by_vectors && !files.is_empty());
    let survivors =
        base.map(|base| rows(None, Tasks::Survivors(found, files), Some(Arc::new(base.source.reading.clone()))));
    let all = || {
        let scan = |rows| LogicalPlanBuilder::scan("rows", provider_as_source(Arc::new(rows)), None);
        let mut arms = survivors.into_iter().chain(new).map(scan).collect::<Planned<Vec<_>>>()?.into_iter();
        let Some(first) = arms.next() else { return Ok(None) };
        let all = arms.try_fold(first, |all, arm| all.union(arm.build()?))?.alias(TableReference::bare(NEW))?;
        if changes.layout.is_empty() { all.build() } else { all.sort(changes.layout)?.build() }.map(Some)
    };
    match all().map_err(invalid)? {
        Some(rows) => Ok(plan_rows(catalog, target, rows, &Naming::all(schema.fields()), stages)?.0),
        None => Ok(stages),
    }
}

/// The value as a column of the table holds it.
pub(crate) fn stored(
    value: Expr,
    from: &arrow::datatypes::DataType,
    column: &arrow::datatypes::Field,
) -> Planned<Expr> {
    Conversion::Store.check(from, column.data_type(), column.name()).map_err(to_datafusion)?;
    let as_type = lit(ScalarValue::try_from(column.data_type())?);
    Ok(if from == column.data_type() { value } else { Builtin::Store.call(vec![value, lit(column.name()), as_type]) })
}

pub(crate) fn hidden(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// Rows that the stage of changes decides.
#[derive(Debug)]
struct Rows {
    schema: SchemaRef,
    stage: Option<StageId>,
    tasks: Tasks,
    reading: Option<Arc<Reading>>,
    bytes: u64,
}

#[async_trait]
impl TableProvider for Rows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Planned<Arc<dyn ExecutionPlan>> {
        let name = self
            .stage
            .map_or("the other rows of the files that change".into(), |stage| format!("the new rows of stage {stage}"));
        let scan = PlannedScan { name, tasks: self.tasks.clone(), bytes: self.bytes, rows: None };
        let mut input = InputExec::scan(&self.schema, None, scan)?;
        (input.stage, input.reading) = (self.stage, self.reading.clone());
        let all = columns_of(&self.schema);
        Ok(match projection.filter(|wanted| !wanted.iter().copied().eq(0..all.len())) {
            Some(wanted) => {
                Arc::new(ProjectionExec::try_new(wanted.iter().map(|at| all[*at].clone()), Arc::new(input))?)
            }
            None => Arc::new(input),
        })
    }
}
