//! `ALTER TABLE`, which rewrites no file.

use redeal_common::{Error, Result};
use redeal_table::{Capability, Redefinition, TableName, WriteIntent};

use super::columns::{add_columns, change_column, drop_columns, rename_column};
use super::external_partitions::plan_external_partitions;
use super::partitions::{check_locations_are_usual, choose_dropped, plan_partition_edit};
use crate::job::{Action, Overwrite, Plan};
use crate::parse::{Alteration, Expr};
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
            if !(planner.is_check() && catalogs.catalog_name(name).is_some()) {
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
                && catalogs.catalog_name(name).is_none()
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
        Alteration::SortOrder(keys) => redefine("SET SORT ORDER", Redefinition::SortOrder(keys)),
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
        Alteration::RenameColumn { column, new_name } => redefine(
            "RENAME COLUMN",
            Redefinition::Columns(&|rules| rename_column(rules, column, new_name)),
        ),
        Alteration::DropColumns { columns, if_exists } => redefine(
            "DROP COLUMNS",
            Redefinition::Columns(&|rules| drop_columns(rules, columns, *if_exists)),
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
