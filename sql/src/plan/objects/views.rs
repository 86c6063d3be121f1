//! `CREATE VIEW` and `DROP VIEW`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use itertools::Itertools;
use redeal_common::{Error, Result, unsupported};
use redeal_table::{TableName, ViewColumn};

use super::metastore_views::text_for_spark;
use super::{check_uses_nothing_temporary, plan_if_taken};
use crate::bind::with_sparks_defaults;
use crate::columns::sql_type_name;
use crate::context::Context;
use crate::job::Plan;
use crate::logical::Query;
use crate::names::Expansion;
use crate::optimize::inline_shared;
use crate::parse::{CreateView, IfExists};
use crate::plan::ddl::plan_missing;
use crate::plan::planner::Planner;
use crate::plan::reading::is_taken;
use crate::session::SessionState;

pub(super) fn plan_create(planner: &Planner, create: &CreateView) -> Result<Plan> {
    let context = &planner.context;
    if context.request.session.is_temporary(create) {
        return plan_temporary(planner, create);
    }
    let name = &context.stored_name(&create.name);
    let what = format!("the view {}", context.catalogs.full_name(name));
    let old = context.catalogs.view(name)?;
    if old.is_none() && context.catalogs.find(name)?.is_some() {
        let taken = format!("{name} already exists, and is a table");
        return match create.if_exists {
            IfExists::Keep => Ok(planner.nothing_to_do(taken)),
            _ => Err(Error::invalid(taken)),
        };
    }
    if let Some(plan) = plan_if_taken(planner, &what, create.if_exists, old.is_some())? {
        return Ok(plan);
    }
    let rows = bind_definition(planner, create, what.clone())?;
    check_uses_nothing_temporary(planner, &what)?;
    let columns = columns_of(context, create, &rows)?;
    let mut new = create.view(&context.request.settings, columns);
    if let (IfExists::MustReplace, Some(old)) = (create.if_exists, &old) {
        new.comment.clone_from(&old.comment);
        new.properties.clone_from(&old.properties);
    }
    if let Some(catalog) = context.catalogs.catalog_name(name) {
        new.text = text_for_spark(context, &catalog, &new.text)?;
    }
    Ok(planner.catalog_job(context.catalogs.change_view(name, old, Some(new))?))
}

/// Answers with a row for each of the view's columns, which the session keeps.
fn plan_temporary(planner: &Planner, create: &CreateView) -> Result<Plan> {
    let context = &planner.context;
    let what = temporary_view(&create.name);
    if let Some(plan) = plan_if_temporary_taken(planner, &create.name, create.if_exists)? {
        return Ok(plan);
    }
    let rows = bind_definition(planner, create, what)?;
    let columns = columns_of(context, create, &rows)?;
    if create.is_cached && draws_random_values(context, rows)? {
        return Err(
            unsupported("CACHE TABLE … AS a query with a random function")
                .with_hint("to keep its rows, use CREATE TEMPORARY TABLE … AS SELECT"),
        );
    }
    let texts: Vec<_> = columns
        .iter()
        .map(serde_json::to_string)
        .try_collect()
        .map_err(Error::internal)?;
    let texts: ArrayRef = Arc::new(StringArray::from(texts));
    let answer = RecordBatch::try_from_iter([("column", texts)]).map_err(Error::internal)?;
    Ok(Plan::Answer(Some(answer)))
}

fn draws_random_values(context: &Context, rows: Query) -> Result<bool> {
    let inlined = inline_shared(&context.builder, rows)?;
    let mut queries = inlined.shared.values().chain([&inlined.root]);
    Ok(queries.any(|query| query.plan.has_expression(|expr| expr.is_volatile)))
}

fn temporary_view(name: &TableName) -> String {
    let key = SessionState::key_of(name).unwrap_or_default();
    format!("the temporary view {key}")
}

fn plan_if_temporary_taken(
    planner: &Planner,
    name: &TableName,
    if_exists: IfExists,
) -> Result<Option<Plan>> {
    let session = &planner.context.request.session;
    if session.has_table(name) {
        return Err(is_taken(name));
    }
    let exists = session.view(name).is_some();
    plan_if_taken(planner, &temporary_view(name), if_exists, exists)
}

/// Binds the query as the view's own, so that a view which would use itself is refused.
fn bind_definition(planner: &Planner, create: &CreateView, what: String) -> Result<Query> {
    let request = planner.context.request;
    let expansion = Expansion {
        what,
        database: request.settings.current_database(),
        timezone: None,
        sees: Some(request.session.relations_in(&create.text)),
    };
    planner
        .context
        .expand(expansion, || planner.bind(&create.query))
}

fn columns_of(context: &Context, create: &CreateView, rows: &Query) -> Result<Vec<ViewColumn>> {
    let named = create.columns.len();
    if named > 0 && named != rows.columns.len() {
        return Err(Error::invalid(format!(
            "the query gives {} columns, but the view names {named}",
            rows.columns.len()
        )));
    }
    let mut columns = Vec::new();
    for (at, source) in rows.columns.iter().enumerate() {
        let declared = create.columns.get(at);
        columns.push(ViewColumn {
            name: declared.map_or(source.name.to_string(), |own| own.name.clone()),
            source: Some(source.name.to_string()),
            data_type: sql_type_name(&source.data_type.native(), &context.builder.zone),
            comment: declared.and_then(|own| own.comment.clone()),
        });
    }
    let mut twice = columns.iter().duplicates_by(|own| own.name.to_lowercase());
    match twice.next() {
        Some(column) => Err(Error::invalid(format!(
            "the view would have two columns named `{}`",
            column.name
        ))),
        None => Ok(columns),
    }
}

pub(super) fn plan_over_files(
    planner: &Planner,
    name: &TableName,
    if_exists: IfExists,
    files: TableName,
) -> Result<Plan> {
    if let Some(plan) = plan_if_temporary_taken(planner, name, if_exists)? {
        return Ok(plan);
    }
    planner.context.scan(&with_sparks_defaults(files))?;
    Ok(Plan::Answer(None))
}

pub(super) fn plan_drop(planner: &Planner, name: &TableName, if_exists: bool) -> Result<Plan> {
    let context = &planner.context;
    if context.request.session.view(name).is_some() {
        return Ok(Plan::Answer(None));
    }
    match context.catalogs.view(name)? {
        Some(old) => {
            Ok(planner.catalog_job(context.catalogs.change_view(name, Some(old), None)?))
        }
        None if context.catalogs.find(name)?.is_some() => {
            Err(Error::invalid(format!("{name} is a table")).with_hint("use DROP TABLE"))
        }
        None => plan_missing(planner, &format!("the view {name}"), if_exists),
    }
}
