//! Plans the statements of `redeal check`, each as if those before it had run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use redeal_common::Result;
use redeal_table::{Imagined, PastVersions, TableName, Thing};

use super::planner::Planner;
use super::reading::read_statement;
use super::{Repairs, on_planner_thread, plan_statement};
use crate::job::Plan;
use crate::parse::{Statement, created_name};
use crate::request::Request;

/// Plans statements in turn, and remembers the tables and views that they would create.
#[derive(Default)]
pub struct Checker {
    imagined: Arc<Imagined>,
}

impl Checker {
    /// Plans a statement, and changes nothing that is stored. Returns the rows of its answer, if it
    /// has one without running. This call blocks.
    pub fn check(&mut self, mut request: Request) -> Result<Option<RecordBatch>> {
        request.imagined = Some(Arc::clone(&self.imagined));
        let (outcome, next) = on_planner_thread(|| {
            let planner = &mut checking(&request)?;
            let outcome = plan_for_check(planner);
            let next = match outcome {
                Ok(_) => planner.context.catalogs.take_imagined(),
                Err(_) => after_refusal(&request)?,
            };
            Ok((outcome, next))
        })?;
        if let Some(next) = next {
            self.imagined = Arc::new(next);
        }
        outcome
    }
}

fn checking(request: &Request) -> Result<Planner<'_>> {
    let mut planner = Planner::new(request, Repairs::Forbidden, PastVersions::new())?;
    planner.disarm();
    Ok(planner)
}

fn plan_for_check(planner: &mut Planner) -> Result<Option<RecordBatch>> {
    let statement = read_statement(&planner.context)?;
    // Planning this statement would read every file.
    if let Statement::Verify(name, _) = &statement {
        return planner.context.catalogs.table(name).map(|_| None);
    }
    let written = written_by(&statement);
    let plan = plan_statement(planner, statement)?;
    if let Some((name, thing)) = written.zip(planner.redefined.take()) {
        planner.context.catalogs.imagine(&name, thing);
    }
    Ok(match plan {
        Plan::Answer(rows) => rows,
        _ => None,
    })
}

fn written_by(statement: &Statement) -> Option<TableName> {
    match statement {
        Statement::Insert(insert) => Some(insert.table.clone()),
        Statement::Export(export) => Some(TableName::at_path(&export.folder)),
        Statement::CreateTable(create) => Some(create.table.clone()),
        Statement::ChangeRows(change) => Some(change.table.clone()),
        Statement::AlterTable(name, _) | Statement::Maintenance(name, _) => Some(name.clone()),
        _ => None,
    }
}

/// Marks what a refused statement was to create, so that those which use it are not blamed.
fn after_refusal(request: &Request) -> Result<Option<Imagined>> {
    let planner = checking(request)?;
    let catalogs = &planner.context.catalogs;
    let Some(created) = created_name(&request.sql).filter(|own| !own.is_temporary) else {
        return Ok(None);
    };
    let name = created.name;
    if !matches!(catalogs.find(&name), Ok(Some(_))) && !matches!(catalogs.view(&name), Ok(Some(_)))
    {
        catalogs.imagine(&name, Thing::Unknown);
    }
    Ok(catalogs.take_imagined())
}
