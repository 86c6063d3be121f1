//! `DECLARE` and `SET VARIABLE`, each of which is a query for the new values.
//!
//! A script may compute a value from a table that it then changes, such as the latest day in its
//! target. Its rerun must go on with the same value. So under a job key, the first statement that
//! changes rows pins the values of all computed variables, and a rerun takes those.

use arrow::array::RecordBatch;
use itertools::Itertools;
use redeal_common::{Error, ErrorKind, Result};
use redeal_formats::Type;
use redeal_table::{Repair, ScriptRun};

use crate::bind::{Scope, bind_row_value, lift_subqueries};
use crate::columns::sql_type_name;
use crate::context::Context;
use crate::job::Plan;
use crate::logical::{self, Expr};
use crate::parse::{self, Assigned, Assignment, Declare, parse_expression};
use crate::plan::planner::Planner;
use crate::plan::query::plan_query;
use crate::session::{Variable, pin_of, rows_of_variables};

pub(super) fn declared<'a>(context: &Context<'a>, name: &str) -> Result<&'a Variable> {
    context.request.session.variables.get(name).ok_or_else(|| {
        Error::invalid(format!("there is no variable `{name}`"))
            .with_hint(format!("create it with DECLARE {name} TYPE"))
    })
}

pub(super) fn plan_declaration(planner: &Planner, declare: &Declare) -> Result<Plan> {
    let context = &planner.context;
    let variables = &context.request.session.variables;
    let mut taken = declare
        .names
        .iter()
        .filter(|own| variables.contains_key(*own));
    if let Some(name) = taken.next().filter(|_| !declare.or_replace) {
        return Err(
            Error::invalid(format!("the variable `{name}` already exists"))
                .with_hint("to replace it, write DECLARE OR REPLACE"),
        );
    }
    if let Some(plan) = plan_pinned(context, &declare.names)? {
        return Ok(plan);
    }
    let value = value_of(context, declare.default.as_ref())?;
    let data_type = declare.data_type.clone();
    let data_type = data_type.unwrap_or_else(|| value.data_type.native());
    let values = vec![(value, data_type); declare.names.len()];
    plan_values(planner, logical::Plan::OneRow, values)
}

pub(super) fn plan_assignment(planner: &Planner, assignment: &Assignment) -> Result<Plan> {
    let context = &planner.context;
    let Assignment { names, values } = assignment;
    if let Some(twice) = names.iter().duplicates().next() {
        return Err(Error::invalid(format!("`{twice}` is given twice")));
    }
    let variables: Vec<_> = names
        .iter()
        .map(|name| declared(context, name))
        .try_collect()?;
    if let Some(plan) = plan_pinned(context, names)? {
        return Ok(plan);
    }
    let (rows, values) = match values {
        Assigned::Each(written) => {
            let mut values = Vec::new();
            for (variable, written) in variables.iter().zip(written) {
                let default = variable
                    .default
                    .as_deref()
                    .map(parse_expression)
                    .transpose()?;
                values.push(value_of(context, written.as_ref().or(default.as_ref()))?);
            }
            (logical::Plan::OneRow, values)
        }
        Assigned::Row(query) => {
            let rows = planner.bind(query)?;
            let values = rows.values();
            // A second row is enough for the session to refuse them.
            let limited = logical::Plan::Limit {
                input: Box::new(rows.plan),
                skip: 0,
                fetch: Some(2),
            };
            (limited, values)
        }
    };
    if values.len() != names.len() {
        return Err(Error::invalid(format!(
            "the query gives {} values for {} variables",
            values.len(),
            names.len()
        )));
    }
    let types: Vec<_> = variables.iter().map(|own| own.sql_type()).try_collect()?;
    plan_values(planner, rows, values.into_iter().zip(types).collect())
}

fn value_of(context: &Context, written: Option<&parse::Expr>) -> Result<Expr> {
    match written {
        Some(value) => bind_row_value(Scope::new(context), value, "a variable's value"),
        None => Ok(context.builder.null(&Type::Null)),
    }
}

/// Plans the rows that [`rows_of_variables`] describes.
fn plan_values(planner: &Planner, rows: logical::Plan, values: Vec<(Expr, Type)>) -> Result<Plan> {
    let builder = &planner.context.builder;
    let mut columns = Vec::new();
    for (value, data_type) in values {
        let value = builder.cast(value, &data_type)?;
        // A check runs no query, so it goes on with NULL.
        let is_unknown = planner.is_check() && value.as_constant().is_none();
        columns.push(if is_unknown {
            builder.null(&data_type)
        } else {
            value
        });
        columns.push(builder.string(&sql_type_name(&data_type, &builder.zone)));
    }
    let is_constant = |value: &Expr| value.as_constant().is_some();
    let names = (0..).map(|at| format!("column_{at}"));
    let has_one_row = matches!(rows, logical::Plan::OneRow) || planner.is_check();
    if has_one_row && columns.iter().all(is_constant) {
        let arrays = columns
            .iter()
            .filter_map(|value| Some(value.as_constant()?.0.clone()));
        let row = RecordBatch::try_from_iter(names.zip(arrays));
        return Ok(Plan::Answer(Some(row.map_err(Error::internal)?)));
    }
    let rows = lift_subqueries(builder, rows, &mut columns)?;
    let query = builder.select(rows, names.zip(columns));
    plan_query(planner, query)
}

/// Answers with the values that an earlier run under the same key has gone on with, if it has.
fn plan_pinned(context: &Context, names: &[String]) -> Result<Option<Plan>> {
    let request = context.request;
    let Some(key) = &request.job_key else {
        return Ok(None);
    };
    let run = context.catalogs.warehouse().script_run(key)?;
    let mut variables = Vec::new();
    for name in names {
        match run.pinned(&pin_of(request.ordinal, &request.sql, name))? {
            Some(variable) => variables.push(variable),
            None => return Ok(None),
        }
    }
    Ok(Some(Plan::Answer(Some(rows_of_variables(&variables)?))))
}

/// Returns the work that pins the session's computed variables, if some are not pinned yet.
pub(in crate::plan) fn pin_variables(context: &Context, run: &ScriptRun) -> Result<Option<Repair>> {
    let mut new = Vec::new();
    for (name, variable) in &context.request.session.variables {
        let Some(pin) = &variable.pin else { continue };
        match run.pinned::<Variable>(pin)? {
            None => new.push((pin.clone(), variable.clone())),
            Some(pinned) if pinned.value == variable.value => {}
            Some(_) => {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    format!("another run with this job key has another value for `{name}`"),
                )
                .with_hint("run the script again with the same key"));
            }
        }
    }
    if new.is_empty() {
        return Ok(None);
    }
    run.pin(&new).map(Some)
}
