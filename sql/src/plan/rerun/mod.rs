//! Plans a statement that has a job key.
//!
//! A script that runs again with its key must end as if it had run once, or refuse. Two rules see
//! to that:
//!
//! 1. A statement that has finished is skipped, whatever has become of its table since.
//! 2. A statement that is left runs only if the tables that the script has written are still as it
//!    left them, as far as the statement can see. `guard.rs` checks this, with the help of
//!    `clearing.rs` and `exports.rs`.

mod clearing;
mod exports;
mod guard;
mod inputs;
mod work;

use redeal_common::{ErrorKind, Result};
use redeal_table::{
    CatalogChange, NewName, Repair, ScriptRun, Step, StepEffect, StepRecord, TableName,
};

use super::objects::pin_variables;
use super::plan_statement;
use super::planner::Planner;
use crate::job::{Action, Plan};
use crate::parse::Statement;
use crate::script::code_tokens;
use clearing::Cleared;
use exports::{Export, find_export};
use guard::{Disturbance, Guard};
use work::{Subject, Work};

const SKIPPED: Plan = Plan::Skipped {
    table: None,
    version: None,
};

/// A keyed statement's plan, and what the driver records once it has carried the plan out.
pub(super) struct KeyedPlan {
    pub plan: Plan,
    /// The statement as a step of its script, unless it changes nothing.
    pub step: Option<Step>,
    /// The work that pins the values with which the script goes on.
    pub pins: Option<Repair>,
}

pub(super) fn plan_keyed(
    planner: &mut Planner,
    statement: Statement,
    job_key: &str,
    transaction: &str,
) -> Result<KeyedPlan> {
    let run = planner.context.catalogs.warehouse().script_run(job_key)?;
    let Some(work) = Work::of(&planner.context, &statement) else {
        let plan = plan_reading(planner, &run, statement)?;
        return Ok(KeyedPlan {
            plan,
            step: None,
            pins: None,
        });
    };
    let context = &planner.context;
    let subject = work.subject.identify(context)?;
    let request = context.request;
    let mut step = run.step(
        transaction,
        request.ordinal,
        request.line(),
        subject,
        work.effect,
    )?;
    let cleared = Cleared::by(&statement);
    let plan = match run.record_of(&step)? {
        Some(record) => plan_finished(planner, &run, &work, &record)?,
        None => plan_unrecorded(planner, &run, &work, &mut step, statement)?,
    };
    if matches!(plan, Plan::Skipped { .. })
        && let Some(cleared) = cleared
    {
        step.is_refilled = cleared.may_be_back(planner, &run, &step)?;
    }
    let may_change_rows = matches!(plan, Plan::Job(_)) && work.effect != StepEffect::Defines;
    let pins = may_change_rows.then(|| pin_variables(&planner.context, &run));
    Ok(KeyedPlan {
        plan,
        pins: pins.transpose()?.flatten(),
        step: Some(step),
    })
}

/// Says whether a query is there to stop its script if something is amiss.
fn is_check(sql: &str) -> bool {
    let tokens = code_tokens(sql).map(|(_, token)| token);
    let unquoted = tokens.filter(|token| !token.starts_with(['\'', '"', '`']));
    let code = unquoted.collect::<String>().to_lowercase();
    code.contains("assert_true(") || code.contains("raise_error(")
}

/// Plans a statement that changes nothing, and that therefore runs again in every rerun.
fn plan_reading(planner: &mut Planner, run: &ScriptRun, statement: Statement) -> Result<Plan> {
    let is_check = is_check(&planner.context.request.sql);
    let planned = plan_statement(planner, statement);
    if planned.is_ok() && !run.is_rerun() && !is_check {
        return planned;
    }
    let context = &planner.context;
    let records = run.records()?;
    let is_later = |record: &&StepRecord| record.ordinal > context.request.ordinal;
    let later: Vec<_> = records
        .iter()
        .filter(is_later)
        .map(|record| record.effect)
        .collect();
    if is_check && !later.is_empty() {
        context
            .notices
            .push("the check is skipped, since the script has got past it before");
        return Ok(SKIPPED);
    }
    if planned.is_ok() && !run.is_rerun() {
        return planned;
    }
    let disturbance = Guard::new(context, records).find_disturbance(planned.as_ref().ok())?;
    if is_check
        && context.request.settings.rerun_guard
        && let Some(disturbance) = disturbance
    {
        return Err(disturbance.into_refusal());
    }
    let error = match planned {
        Ok(plan) => {
            if let Some(disturbance) = disturbance {
                context.notices.push(format!(
                    "warning: the result may not be this script's own: {disturbance}"
                ));
            }
            return Ok(plan);
        }
        Err(error) if error.kind == ErrorKind::Invalid => error,
        Err(error) => return Err(error),
    };

    // The statement did succeed before a later one finished, and must not hold up the rest.
    let is_outdated =
        later.contains(&StepEffect::Drops) || (disturbance.is_some() && !later.is_empty());
    if is_outdated {
        context.notices.push(format!(
            "warning: the statement is skipped, since it has run before and can no longer run: {error}"
        ));
        return Ok(SKIPPED);
    }
    Err(disturbance.map_or(error, Disturbance::into_refusal))
}

/// Plans a statement that has a record.
fn plan_finished(
    planner: &Planner,
    run: &ScriptRun,
    work: &Work,
    record: &StepRecord,
) -> Result<Plan> {
    let records = run.records()?;
    let plan = match (&work.subject, record.table_version) {
        (Subject::Table(name), Some(version)) => plan_committed(planner, name, record, &records)?
            .unwrap_or(Plan::Skipped {
                table: Some(name.to_string()),
                version: Some(version),
            }),
        (Subject::Export(folder), _) => plan_exported(planner, folder, record, &records)?,
        _ => SKIPPED,
    };
    inputs::warn_of_changes(planner, &record.inputs, &records);
    Ok(plan)
}

/// Returns the plan that a statement's table gives it, if the table still holds its commit.
fn plan_committed(
    planner: &Planner,
    name: &TableName,
    record: &StepRecord,
    records: &[StepRecord],
) -> Result<Option<Plan>> {
    let is_dropped_by_script = records.iter().any(|later| {
        later.effect == StepEffect::Drops
            && later.subject == record.subject
            && later.ordinal > record.ordinal
    });
    if is_dropped_by_script {
        return Ok(None);
    }
    let notices = &planner.context.notices;
    let table = match planner.context.catalogs.find(&work::as_committed(name)) {
        Ok(table) => table,
        // A drop that was killed may have left the log damaged, and the rerun has to reach it.
        Err(error) if error.kind != ErrorKind::Transient => {
            notices.push(format!("warning: {error}"));
            return Ok(None);
        }
        Err(error) => return Err(error),
    };
    if let Some(table) = table
        && let Some(plan) = planner.settle_earlier_runs(name, table.as_ref())?
    {
        return Ok(Some(plan));
    }
    notices.push(format!(
        "warning: {name} has been dropped or replaced, or rolled back, since this statement wrote to it; \
         to write again, use a new job key"
    ));
    Ok(None)
}

fn plan_exported(
    planner: &Planner,
    folder: &str,
    record: &StepRecord,
    records: &[StepRecord],
) -> Result<Plan> {
    let is_replaced_by_script = records.iter().any(|later| {
        later.effect == StepEffect::Exports
            && later.place == record.place
            && later.ordinal > record.ordinal
    });
    match find_export(record, planner.context.request.job)? {
        Export::Whole => {}
        Export::Gone if is_replaced_by_script => {}
        Export::Untidy(repair) => {
            if let Some(plan) = planner.repair_first(Some(repair)) {
                return Ok(plan);
            }
        }
        Export::Gone => planner.context.notices.push(format!(
            "warning: {folder} no longer holds this statement's export; \
             to export again, use a new job key"
        )),
    }
    Ok(Plan::Skipped {
        table: Some(folder.to_owned()),
        version: None,
    })
}

/// Plans a statement that has no record. It may have done its work all the same, if its process
/// died before the record or if the first release ran it.
fn plan_unrecorded(
    planner: &mut Planner,
    run: &ScriptRun,
    work: &Work,
    step: &mut Step,
    statement: Statement,
) -> Result<Plan> {
    let begun = run.begun_change(step)?;
    if let Some(to) = &work.new_name {
        let renamed = planner.context.catalogs.identify(to)?;
        step.record.new_name = Some(NewName {
            subject: renamed.full_name,
            place: renamed.place,
        });
    }
    // Such a change may take several steps, and only making it again finishes them all.
    if let Some(change @ CatalogChange::Metastore(_)) = &begun
        && planner.context.catalogs.warehouse().reflects(change)?
    {
        return Ok(planner.catalog_job(change.clone()));
    }
    if let Some(change) = &begun
        && planner.context.catalogs.warehouse().reflects(change)?
    {
        note_place(step, change);
        return Ok(SKIPPED);
    }
    // The changes that are left may no longer be what the statement would plan now.
    if let Some(change @ CatalogChange::Several(_)) = &begun {
        note_place(step, change);
        return Ok(planner.catalog_job(change.clone()));
    }
    // A drop that has begun was checked then, and may have left its table unreadable.
    let is_mid_drop = matches!(begun, Some(CatalogChange::DropTable { .. }));
    let is_guarded = run.is_rerun() && planner.context.request.settings.rerun_guard && !is_mid_drop;

    let planned = plan_statement(planner, statement);
    match &planned {
        Ok(Plan::RepairFirst(_)) => {}
        Ok(Plan::Skipped { version, .. }) => {
            step.record.table_version = *version;
            if let (Subject::Table(name), Some(version)) = (&work.subject, version) {
                step.record.inputs = inputs::in_receipt(planner, name, *version);
                inputs::warn_of_changes(planner, &step.record.inputs, &run.records()?);
            }
        }
        _ if is_guarded => {
            let guard = Guard::new(&planner.context, run.records()?);
            if let (Subject::Table(name), StepEffect::Drops) = (&work.subject, work.effect)
                && work.new_name.is_none()
                && guard.is_own_table_gone(name)?
            {
                planner.context.notices.push(format!(
                    "the table {name} that this script wrote has been dropped already"
                ));
                return Ok(planner.catalog_job(CatalogChange::Nothing));
            }
            if let Subject::Table(name) = &work.subject
                && work.effect != StepEffect::Drops
            {
                // Not every statement looks its own table up, and the guard checks those that were.
                planner.context.catalogs.find(&work::as_committed(name))?;
            }
            if let Some(disturbance) = guard.find_disturbance(planned.as_ref().ok())? {
                return Err(disturbance.into_refusal());
            }
            if let (Subject::Table(name), Some(_), Ok(_)) =
                (&work.subject, &work.new_name, &planned)
                && let Some(disturbance) = guard.find_any_changed_rows(name)?
            {
                return Err(disturbance.into_refusal());
            }
            if let Subject::Table(name) = &work.subject
                && work.appends
                && planned.is_ok()
                && let Some(disturbance) = guard.find_refill(name, &run.refilled()?)?
            {
                return Err(disturbance.into_refusal());
            }
        }
        _ => {}
    }

    let plan = planned?;
    if let Plan::Job(job) = &plan {
        step.record.inputs.clone_from(&job.inputs);
        let change = match &job.action {
            Action::Change(change) => Some(change),
            Action::Write(write) => write.naming.as_ref(),
            Action::Query(_) | Action::DryRun(_) => None,
        };
        if let Some(change) = change {
            note_place(step, change);
        }
    }
    Ok(plan)
}

fn note_place(step: &mut Step, change: &CatalogChange) {
    if let Some(location) = change.new_location() {
        location.clone_into(&mut step.record.place);
        if let Some(new_name) = &mut step.record.new_name {
            location.clone_into(&mut new_name.place);
        }
    }
}
