//! The statements that define views, functions and variables.
//!
//! A stored definition is a change to a catalog. A temporary one is only checked here, and its
//! session applies it.

mod functions;
mod metastore_views;
mod variables;
mod views;

use redeal_common::{Error, Result};

use super::planner::Planner;
use crate::bind::{Scope, bind_table};
use crate::job::Plan;
use crate::parse::{IfExists, ObjectChange};
pub(super) use variables::pin_variables;

pub(super) fn plan_object_change(planner: &Planner, change: ObjectChange) -> Result<Plan> {
    match change {
        ObjectChange::CreateView(create) => views::plan_create(planner, &create),
        ObjectChange::CreateFileView {
            name,
            if_exists,
            files,
        } => views::plan_over_files(planner, &name, if_exists, files),
        ObjectChange::DropView { name, if_exists } => views::plan_drop(planner, &name, if_exists),
        ObjectChange::CreateFunction(create) => functions::plan_create(planner, &create),
        ObjectChange::DropFunction {
            name,
            is_temporary,
            if_exists,
        } => functions::plan_drop(planner, &name, is_temporary, if_exists),
        ObjectChange::Declare(declare) => variables::plan_declaration(planner, &declare),
        ObjectChange::Assign(assignment) => variables::plan_assignment(planner, &assignment),
        ObjectChange::DropVariable { name, if_exists } => {
            if !if_exists {
                variables::declared(&planner.context, &name)?;
            }
            Ok(Plan::Answer(None))
        }
        // Every statement reads the table as it is then, which is what a valid cache gives too.
        ObjectChange::Cache(name) => {
            bind_table(Scope::new(&planner.context), &name)?;
            Ok(Plan::Answer(None))
        }
        ObjectChange::Nothing(Some(notice)) => Ok(planner.nothing_to_do(notice.into())),
        ObjectChange::Nothing(None) => Ok(Plan::Answer(None)),
    }
}

/// Returns the plan of a statement that must leave a name as it is, or `None` if it may define it.
fn plan_if_taken(
    planner: &Planner,
    what: &str,
    if_exists: IfExists,
    exists: bool,
) -> Result<Option<Plan>> {
    let taken = format!("{what} already exists");
    match (if_exists, exists) {
        (IfExists::Fail, true) => {
            Err(Error::invalid(taken).with_hint("to replace it, write CREATE OR REPLACE"))
        }
        (IfExists::Keep, true) => Ok(Some(planner.nothing_to_do(taken))),
        (IfExists::MustReplace, false) => Err(Error::invalid(format!("{what} does not exist"))),
        _ => Ok(None),
    }
}

/// Refuses a stored definition whose text has named something that ends with the session.
fn check_uses_nothing_temporary(planner: &Planner, what: &str) -> Result<()> {
    match planner.context.first_temporary.take() {
        Some(temporary) => Err(Error::invalid(format!(
            "{what} would be stored, so it cannot use {temporary}"
        ))),
        None => Ok(()),
    }
}
