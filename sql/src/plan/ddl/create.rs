//! `CREATE TABLE` and `CREATE DATABASE`.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_storage::Location;
use redeal_table::{
    Capability, CatalogChange, Creation, NewTable, Table, TableName, Target, WriteIntent,
};

use super::alter::{asks_for_external, cannot_become_external};
use super::clauses::{is_iceberg, with_usual_clauses};
use super::clone::{define_as_clone, keep_own_columns};
use crate::columns::declared_columns;
use crate::job::Plan;
use crate::parse::{CreateTable, IfExists};
use crate::plan::insert::{NewRows, plan_insertion, stored_columns};
use crate::plan::multi_insert::check_inserts;
use crate::plan::planner::{Planner, check_is_latest};
use crate::plan::stage_list::StageList;
use crate::plan::write::Naming;

pub(in crate::plan) fn plan_create_database(
    planner: &Planner,
    name: &str,
    if_not_exists: bool,
    location: Option<&str>,
) -> Result<Plan> {
    if let Some(plan) = planner.skip_if_made(None)? {
        return Ok(plan);
    }
    let exists = format!("the database {name} already exists");
    let catalogs = &planner.context.catalogs;
    match catalogs.create_database(&catalogs.full_database(name), location)? {
        Some(change) => Ok(planner.catalog_job(change)),
        None if if_not_exists => Ok(planner.nothing_to_do(exists)),
        None => Err(Error::invalid(exists)),
    }
}

pub(in crate::plan) fn plan_create_table(planner: &Planner, create: CreateTable) -> Result<Plan> {
    if let Some(plan) = planner.skip_if_made(Some(&create.table))? {
        return Ok(plan);
    }
    let catalogs = &planner.context.catalogs;
    let mut create = with_usual_clauses(planner, create)?;
    if let Some(source) = create.cloned.clone() {
        // The source of a clone that has been made may be gone.
        let is_kept = matches!(create.if_exists, IfExists::Keep | IfExists::Fail);
        if is_kept && let Some(table) = catalogs.find(&create.table)? {
            return plan_existing(planner, &create, Some(table.as_ref()));
        }
        define_as_clone(planner, &source, &mut create)?;
    }
    let name = &create.table;
    let is_managed = create.location.is_none() && name.format().is_none();
    if is_managed && catalogs.catalog_name(name).is_none() && asks_for_external(&create.properties)
    {
        return Err(cannot_become_external());
    }
    let new = NewTable {
        is_external: create.external,
        has_query: create.query.is_some(),
        declared: declared_in(&create, true).map(|columns| in_stored_order(&create, &columns)),
        partition_columns: create
            .partition_columns
            .iter()
            .map(|key| key.name.clone())
            .collect(),
        partition_terms: create.partition_terms.clone(),
        format: create.format.clone(),
        serde: create.serde.clone(),
        location: create.location.clone(),
        options: create.options.clone(),
        properties: create.properties.clone(),
        comment: create.comment.clone(),
        transaction: planner.transaction.clone(),
        is_dry_run: planner.is_disarmed || planner.is_check(),
    };
    let replaces = matches!(create.if_exists, IfExists::Replace | IfExists::MustReplace);
    if replaces && let Some(plan) = plan_replacement(planner, &create, &new)? {
        return Ok(plan);
    }
    match catalogs.create_table(name, &new)? {
        Creation::Exists(table) => plan_existing(planner, &create, table.as_deref()),
        Creation::Named { change, repair } => Ok(planner
            .repair_first(repair)
            .unwrap_or_else(|| planner.catalog_job(change))),
        Creation::RepairFirst(repair) => planner.repair_first(Some(repair)).ok_or_else(|| {
            Error::invalid("the table's folder still holds the files of an unfinished DROP TABLE")
        }),
        Creation::Write { begin, naming } => plan_first_write(planner, &create, begin, naming),
    }
}

/// Plans `CREATE OR REPLACE TABLE`. Returns `None` if there is no table to replace.
fn plan_replacement(
    planner: &Planner,
    create: &CreateTable,
    new: &NewTable,
) -> Result<Option<Plan>> {
    let context = &planner.context;
    let name = &create.table;
    check_is_latest(name)?;
    let named = match create.if_exists {
        IfExists::MustReplace => Some(context.catalogs.latest(name)?),
        _ => context.catalogs.find(name)?,
    };
    let at_location = match &create.location {
        Some(location) if new.is_iceberg() => {
            let place = Location::parse(location, &context.request.working_directory)?.resolved();
            let is_there = |own: &Arc<dyn Table>| {
                (own.definition()).is_ok_and(|own| own.root.resolved() == place)
            };
            named.clone().filter(is_there)
        }
        Some(location) => context.catalogs.find(&TableName::at_path(location))?,
        None => None,
    };
    if let Some(table) = &named
        && table.check_supports(Capability::ChangeRows, "").is_err()
    {
        return Err(
            unsupported(format!("replacing {name}, which is not a Delta table,"))
                .with_hint("use DROP TABLE and CREATE TABLE, or INSERT OVERWRITE"),
        );
    }
    let mut naming = None;
    let table = match (named, at_location) {
        (None, None) => return Ok(None),
        (Some(table), None) if create.location.is_none() => table,
        (Some(table), Some(there)) if table.definition()?.root == there.definition()?.root => table,
        (Some(_), _) => {
            return Err(Error::invalid(format!(
                "{name} is at another LOCATION, and a table cannot move as it is replaced"
            )));
        }
        (None, Some(table)) => {
            let bare = NewTable {
                has_query: false,
                declared: Ok(Fields::empty()),
                ..new.clone()
            };
            let Creation::Named { change, .. } = context.catalogs.create_table(name, &bare)? else {
                return Ok(None);
            };
            if planner.settle_earlier_runs(name, table.as_ref())?.is_some() {
                // An earlier run has committed, and died before it gave the table its name.
                return Ok(Some(planner.catalog_job(change)));
            }
            naming = Some(change);
            table
        }
    };
    if let Some(plan) = planner.settle_earlier_runs(name, table.as_ref())? {
        return Ok(Some(plan));
    }
    let keeps_format = if is_iceberg(table.as_ref())? {
        new.is_iceberg()
    } else {
        matches!(create.format.as_deref(), None | Some("delta" | "parquet"))
    };
    if !keeps_format || !create.options.is_empty() {
        return Err(unsupported(
            "replacing a table by one with options, or in another format,",
        ));
    }
    context
        .builder
        .key
        .set(context.request.key(table.version()?));
    let root = table.definition()?.root.clone();
    let begin = |columns| table.begin_replacement(new.definition(root, columns)?, &new.properties);
    plan_first_write(planner, create, begin, naming).map(Some)
}

fn plan_existing(
    planner: &Planner,
    create: &CreateTable,
    table: Option<&dyn Table>,
) -> Result<Plan> {
    let name = &create.table;
    // Only a table that redeal can write to may be the work of an earlier run.
    if let Some(table) = table
        && table
            .check_supports(Capability::Overwrite, &name.to_string())
            .is_ok()
        && let Some(plan) = planner.settle_earlier_runs(name, table)?
    {
        return Ok(plan);
    }
    let exists = format!("the table {name} already exists");
    if create.if_exists == IfExists::Keep {
        return Ok(planner.nothing_to_do(exists));
    }
    Err(Error::invalid(exists).with_hint("to replace its rows, use INSERT OVERWRITE"))
}

/// Plans the job that creates a table, with the rows of the statement's query if it has one.
fn plan_first_write(
    planner: &Planner,
    create: &CreateTable,
    begin: impl FnOnce(Fields) -> Result<Target>,
    naming: Option<CatalogChange>,
) -> Result<Plan> {
    let name = &create.table;
    check_inserts(planner)?;
    let mut query = create
        .query
        .as_ref()
        .map(|query| planner.bind(query))
        .transpose()?;
    if let Some((source, rows)) = create.cloned.as_ref().zip(query.as_mut()) {
        keep_own_columns(planner, source, rows)?;
    }
    let declared = declared_in(create, false)?;
    let columns = match &query {
        None => declared,
        Some(query) if declared.is_empty() => stored_columns(&planner.context, query)?,
        Some(_) => {
            return Err(Error::invalid(
                "CREATE TABLE … AS SELECT takes its columns from the query, and cannot declare any",
            )
            .with_hint("in PARTITIONED BY, name columns of the query without their types"));
        }
    };
    let all = Naming::all(&columns);
    let stored = in_stored_order(create, &columns);
    if stored != columns {
        let notice = format!("as in Spark, the partition columns of {name} come last");
        planner.context.notices.push(notice);
    }
    let target = begin(stored)?;
    if let Some(clause) = create.layout {
        // Other engines would rely on a metastore table's buckets, or on their absence.
        if target.only_overwrites() {
            return Err(unsupported(clause));
        }
        let notice = format!("{clause} has no effect on the files of {name}");
        planner.context.notices.push(notice);
    }
    if let Some(plan) = planner.repair_first(target.pending_repair(&name.to_string())?) {
        return Ok(plan);
    }
    let (stages, mut write) = match query {
        Some(query) => {
            let replace = target.only_overwrites();
            let mut insertion = plan_insertion(
                planner,
                name,
                target,
                NewRows {
                    query,
                    naming: all,
                    replace,
                    keeps_all: create.cloned.is_some(),
                },
            )?;
            insertion.write.overwrite = replace.then_some(insertion.shape);
            (insertion.stages, insertion.write)
        }
        None => {
            let stages = StageList::default();
            let write = planner.write_plan(name, target, WriteIntent::Create, &stages)?;
            (stages, write)
        }
    };
    write.naming = naming;
    Ok(planner.write_job(stages, write))
}

/// Returns the declared columns. Hive declares partition columns apart, and they come last.
fn declared_in(create: &CreateTable, pads_chars: bool) -> Result<Fields> {
    let hive_style = create
        .partition_columns
        .iter()
        .filter(|column| column.data_type.is_some());
    declared_columns(create.columns.iter().chain(hive_style), pads_chars)
}

fn in_stored_order(create: &CreateTable, columns: &Fields) -> Fields {
    if !create.has_keys_last {
        return columns.clone();
    }
    let key_position = |column: &FieldRef| {
        let mut keys = create.partition_columns.iter();
        keys.position(|key| key.name.to_lowercase() == column.name().to_lowercase())
    };
    let mut ordered = columns.to_vec();
    ordered.sort_by_key(key_position);
    ordered.into()
}
