//! Plans each kind of statement.

mod alter;
mod create;
mod drop;
mod insert;
mod show;

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use datafusion::sql::sqlparser::ast;
use redeal_common::Result;
use redeal_proto::{GatherSink, sink};
use redeal_table::{Change, Snapshot, Target, TypeStyle};

use crate::catalog::Catalog;
use crate::errors::invalid;
use crate::explain::explain;
use crate::stages::split;
use crate::syntax::{Statement, TableName, visible_name};
use crate::{Action, JobPlan, Plan, Stage, WritePlan};
pub(crate) use create::declared_columns;

pub(crate) struct Planner<'a> {
    pub catalog: Catalog<'a>,
    pub transaction: Option<String>,
}

impl Planner<'_> {
    pub fn statement(&mut self, statement: Statement) -> Result<Plan> {
        match statement {
            Statement::Query(query) => self.query(query),
            Statement::Insert(insert) => self.insert(*insert),
            Statement::Copy { query, folder, partition_columns } => self.copy(query, &folder, &partition_columns),
            Statement::Use(database) => self.catalog.check_database(&database).map(|()| Plan::Answer(None)),
            Statement::Show(question) => self.answer(question).map(|rows| Plan::Answer(Some(rows))),
            Statement::Explain(inner) => {
                self.transaction = None;
                match self.statement(*inner)? {
                    Plan::Job(job) => Ok(Plan::Answer(Some(explain(&job)?))),
                    answer => Ok(answer),
                }
            }
            // What is left may change names, which no table's log records.
            _ if self.transaction.as_ref().map_or(Ok(false), |id| self.catalog.warehouse().has_made(id))? => {
                Ok(Plan::Skipped { table: None, version: None })
            }
            Statement::CreateTable(create) => self.create_table(*create),
            Statement::AlterTable(table, alteration) => self.alter(&table, alteration),
            Statement::DropTable { table, if_exists } => self.drop_table(&table, if_exists),
            Statement::CreateDatabase { name, if_not_exists } => self.create_database(name, if_not_exists),
            Statement::DropDatabase { name, if_exists } => self.drop_database(name, if_exists),
        }
    }

    /// Asked before the statement's sources are looked at, since a job that is done may no longer have them.
    fn already_done(&self, table: &TableName, snapshot: &Snapshot) -> Result<Option<Plan>> {
        let version = self.transaction.as_ref().map_or(Ok(None), |id| snapshot.version_of_transaction(id))?;
        Ok(version.map(|version| Plan::Skipped { table: Some(table.to_string()), version: Some(version) }))
    }

    fn query(&self, query: Box<ast::Query>) -> Result<Plan> {
        let logical = self.catalog.logical_plan(query)?;
        let physical = self.catalog.physical_plan(&logical)?;
        let stages = split(&physical, sink::Kind::Gather(GatherSink { plain: true })).map_err(invalid)?;
        Ok(self.job(stages, Action::Query(Arc::new(Schema::new(self.result_columns(logical.schema().fields()))))))
    }

    fn result_columns(&self, columns: &Fields) -> Fields {
        let rename = |name: &str| self.catalog.spellings.borrow().restore(visible_name(name));
        let style = TypeStyle { stored: false, zone: &self.catalog.request.settings.timezone, rename: &rename };
        columns.iter().map(|field| style.field(field)).collect()
    }

    /// A write that adds what its stages give, and does nothing else yet. Call it once they are planned.
    fn write(&self, table: impl ToString, target: Target) -> WritePlan {
        let scans = std::mem::take(&mut self.catalog.scans().partitions);
        let read = scans.into_iter().filter(|(location, _)| *location == target.definition.root);
        WritePlan {
            table: table.to_string(),
            read: read.map(|(_, filter)| filter).collect(),
            target,
            overwrite: None,
            row_count_guard: false,
            transaction: self.transaction.clone(),
            operation: None,
            is_export: false,
            naming: None,
        }
    }

    fn change(&self, change: Change) -> Plan {
        self.job(Vec::new(), Action::Change(change))
    }

    /// For a statement with nothing to do.
    fn pass(&self, notice: String) -> Plan {
        self.catalog.notify(notice);
        Plan::Answer(None)
    }

    fn job(&self, stages: Vec<Stage>, action: impl Into<Action>) -> Plan {
        let mut inputs = std::mem::take(&mut self.catalog.scans().inputs);
        inputs.sort_by(|a, b| (&a.location, &a.listing_digest).cmp(&(&b.location, &b.listing_digest)));
        Plan::Job(Box::new(JobPlan { stages, key: self.catalog.key.get(), inputs, action: action.into() }))
    }
}
