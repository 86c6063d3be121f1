//! `ALTER TABLE`, which rewrites no file.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::{char_length, check_distinct_names, max_length, position_of};
use redeal_table::{Capability, ColumnRules, Redefinition, TableName, WriteIntent};

use super::external_partitions::plan_external_partitions;
use super::partitions::{check_locations_are_usual, choose_dropped, plan_partition_edit};
use crate::columns::{declared_column, with_column};
use crate::job::{Action, Overwrite, Plan};
use crate::parse::{Alteration, ColumnDefinition, ColumnPlace, Expr};
use crate::plan::maintenance::plan_conversion;
use crate::plan::partitions::base_of;
use crate::plan::planner::{Planner, Start};
use crate::plan::stage_list::StageList;

pub(in crate::plan) fn plan_alter_table(
    planner: &Planner,
    name: &TableName,
    alteration: Alteration,
) -> Result<Plan> {
    if let Some(plan) = planner.skip_if_made(Some(name))? {
        return Ok(plan);
    }
    let redefine =
        |operation, change: Redefinition| plan_redefinition(planner, name, operation, &change);
    let catalogs = &planner.context.catalogs;
    let lists_partitions = || catalogs.latest(name).map(|table| table.lists_partitions());
    if let Some(plan) = plan_external_partitions(planner, name, &alteration)? {
        return Ok(plan);
    }
    match &alteration {
        Alteration::Refresh => plan_refresh(planner, name),
        Alteration::AddPartitions { .. }
        | Alteration::SyncPartitions { .. }
        | Alteration::DropPartitions { .. }
            if lists_partitions()? =>
        {
            plan_partition_edit(planner, name, &alteration)
        }
        Alteration::AddPartitions { partitions, .. } => {
            // In a check, a table that the script would create in the metastore is only imagined.
            if !(planner.is_check() && catalogs.is_in_metastore(name)) {
                check_locations_are_usual(&planner.context, name, partitions)?;
            }
            plan_refresh(planner, name)
        }
        Alteration::SyncPartitions { .. } => plan_refresh(planner, name),
        Alteration::DropPartitions {
            conditions,
            if_exists,
            ..
        } => plan_drop_partitions(planner, name, conditions, *if_exists),
        // This is how Hive makes a table of plain files transactional.
        Alteration::SetProperties(properties)
            if only_sets_transactional(properties) && !lists_partitions()? =>
        {
            plan_conversion(planner, name, &[], false)
        }
        Alteration::SetProperties(properties) => {
            if asks_for_external(properties)
                && !catalogs.is_in_metastore(name)
                && name.format().is_none()
                && catalogs.declared_location(name)?.is_none()
            {
                return Err(cannot_become_external());
            }
            redefine("SET TBLPROPERTIES", Redefinition::SetProperties(properties))
        }
        Alteration::UnsetProperties(keys) => {
            redefine("UNSET TBLPROPERTIES", Redefinition::UnsetProperties(keys))
        }
        Alteration::AddColumns { columns, cascades } => {
            let mut plan = redefine(
                "ADD COLUMNS",
                Redefinition::Columns(&|rules| add_columns(rules, columns)),
            )?;
            if *cascades
                && let Plan::Job(job) = &mut plan
                && let Action::Change(change) = &mut job.action
            {
                change.cascade();
            }
            Ok(plan)
        }
        Alteration::ChangeColumn(column) => redefine(
            "CHANGE COLUMN",
            Redefinition::Columns(&|rules| change_column(rules, column)),
        ),
    }
}

/// Says whether properties ask, in Hive's way, that a `DROP TABLE` keep the files.
pub(super) fn asks_for_external(properties: &[(String, String)]) -> bool {
    let is_external = |(key, value): &(String, String)| {
        key.eq_ignore_ascii_case("external") && value.eq_ignore_ascii_case("true")
    };
    properties.iter().any(is_external)
}

pub(super) fn cannot_become_external() -> Error {
    Error::invalid(
        "the property EXTERNAL would not keep DROP TABLE from deleting the table's files",
    )
    .with_hint("only a table that is created with a LOCATION keeps its files")
}

fn only_sets_transactional(properties: &[(String, String)]) -> bool {
    let [(key, value)] = properties else {
        return false;
    };
    key == "transactional" && value.eq_ignore_ascii_case("true")
}

fn plan_refresh(planner: &Planner, name: &TableName) -> Result<Plan> {
    let table = planner.context.catalogs.table(name)?;
    table.check_supports(Capability::Refresh, &name.to_string())?;
    // Listing the files reports a fault in them.
    table.definition()?;
    if table.lists_partitions() {
        return Ok(planner.nothing_to_do(format!(
            "nothing is changed: only MSCK REPAIR TABLE adds the new folders of {name}"
        )));
    }
    Ok(planner.nothing_to_do(format!(
        "there is nothing to do: every statement finds the files of {name} anew"
    )))
}

/// Changes a definition where it is kept: in the table's catalog, or in the table by a commit.
fn plan_redefinition(
    planner: &Planner,
    name: &TableName,
    operation: &'static str,
    change: &Redefinition,
) -> Result<Plan> {
    if let Some(change) = planner.context.catalogs.alter_table(name, change)? {
        return Ok(planner.catalog_job(change));
    }
    let mut target = match planner.start_write(name, Capability::Alter)? {
        Start::Write(target) => *target,
        Start::Settled(plan) => return Ok(plan),
    };
    target.redefine(change)?;
    planner.commit_job(name, target, WriteIntent::Alter { operation })
}

fn plan_drop_partitions(
    planner: &Planner,
    name: &TableName,
    conditions: &[Expr],
    if_exists: bool,
) -> Result<Plan> {
    let target = match planner.start_write(name, Capability::Alter)? {
        Start::Write(target) => *target,
        Start::Settled(plan) => return Ok(plan),
    };
    target.check_may_remove()?;
    let chosen = choose_dropped(planner, name, base_of(&target)?, conditions, if_exists)?;

    let stages = StageList::default();
    let mut write = planner.write_plan(
        name,
        target,
        WriteIntent::Alter {
            operation: "DELETE",
        },
        &stages,
    )?;
    write.overwrite = Some(Overwrite::Where(
        chosen.condition,
        Vec::from_iter(chosen.partitions),
    ));
    Ok(planner.write_job(stages, write))
}

fn add_columns(rules: &ColumnRules, added: &[ColumnDefinition]) -> Result<Fields> {
    let mut columns = rules.columns.clone();
    for column in added {
        columns = within(&columns, &column.parents, &|fields| {
            let name = &column.name;
            if position_of(fields, name).is_some() {
                return Err(Error::invalid(format!(
                    "there already is a column `{name}`"
                )));
            }
            if !column.nullable {
                return Err(Error::invalid(format!(
                    "`{name}` cannot be NOT NULL, since old files lack it"
                )));
            }
            let keys = if column.parents.is_empty() {
                rules.partition_columns
            } else {
                &[]
            };
            let longer = with_column(fields, keys, declared_column(column, rules.pads_chars)?);
            placed(rules, longer, column)
        })?;
    }
    with_distinct_names(columns)
}

fn change_column(rules: &ColumnRules, column: &ColumnDefinition) -> Result<Fields> {
    let name = &column.name;
    let change = |old: &Field| {
        let to = match column.data_type {
            Some(_) => declared_column(column, rules.pads_chars)?
                .data_type()
                .clone(),
            None => old.data_type().clone(),
        };
        let is_key = column.parents.is_empty() && rules.partition_columns.contains(old.name());
        if is_key && to != *old.data_type() {
            return Err(Error::invalid(format!(
                "the partition column `{name}` cannot change its type"
            )));
        }
        // Where a statement's VARCHAR means STRING, it cannot say what becomes of a length.
        if let Some(length) = max_length(old)
            && !rules.pads_chars
            && column.data_type.is_some()
            && (column.char_length.is_none() || column.char_length != char_length(old))
        {
            return Err(Error::invalid(format!(
                "`{name}` takes {length} characters, and redeal cannot change that"
            )));
        }
        let mut new = rules.evolution.apply(old, &to, name)?;
        if let Some(comment) = &column.comment {
            new.metadata_mut().insert("comment".into(), comment.clone());
        }
        Ok(new)
    };
    with_distinct_names(within(rules.columns, &column.parents, &|fields| {
        placed(rules, replace(fields, name, change)?, column)
    })?)
}

/// Moves a column to where `FIRST` or `AFTER` wants it.
fn placed(rules: &ColumnRules, fields: Fields, column: &ColumnDefinition) -> Result<Fields> {
    let Some(place) = &column.place else {
        return Ok(fields);
    };
    let find = |fields: &Fields, name: &str| {
        position_of(fields, name)
            .ok_or_else(|| Error::invalid(format!("there is no column `{name}`")))
    };
    let from = find(&fields, &column.name)?;
    let mut others = fields.to_vec();
    let moved = others.remove(from);
    let to = match place {
        ColumnPlace::First => 0,
        ColumnPlace::After(name) => find(&others.clone().into(), name)? + 1,
    };
    // Only a Delta table, which pads no CHAR, is sure to find its columns by their names.
    if to != from && rules.pads_chars {
        return Err(unsupported("moving a column in a table of plain files")
            .with_hint("its files may hold the columns by their positions"));
    }
    others.insert(to, moved);
    Ok(others.into())
}

fn with_distinct_names(columns: Fields) -> Result<Fields> {
    check_distinct_names(&DataType::Struct(columns.clone())).map_err(Error::invalid)?;
    Ok(columns)
}

fn replace(
    fields: &Fields,
    name: &str,
    change: impl FnOnce(&Field) -> Result<Field>,
) -> Result<Fields> {
    let at = position_of(fields, name)
        .ok_or_else(|| Error::invalid(format!("there is no column `{name}`")))?;
    let mut all = fields.to_vec();
    all[at] = Arc::new(change(&fields[at])?);
    Ok(all.into())
}

/// Changes the fields of the struct that a path leads to. It goes through a list by `element` and a
/// map by `value`.
fn within(
    fields: &Fields,
    path: &[String],
    change: &dyn Fn(&Fields) -> Result<Fields>,
) -> Result<Fields> {
    let Some((name, rest)) = path.split_first() else {
        return change(fields);
    };
    replace(fields, name, |field| {
        Ok(field.clone().with_data_type(match field.data_type() {
            DataType::Struct(inner) => DataType::Struct(within(inner, rest, change)?),
            DataType::List(item) if !rest.is_empty() => {
                DataType::List(within(&vec![item.clone()].into(), rest, change)?[0].clone())
            }
            DataType::Map(entries, sorted)
                if let (DataType::Struct(pair), [_, ..]) = (entries.data_type(), rest) =>
            {
                let pair = DataType::Struct(within(pair, rest, change)?);
                DataType::Map(
                    Arc::new(entries.as_ref().clone().with_data_type(pair)),
                    *sorted,
                )
            }
            _ => return Err(Error::invalid(format!("`{name}` is not a struct"))),
        }))
    })
}
