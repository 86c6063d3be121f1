//! Drops and adds the partitions of an external table in the warehouse.
//!
//! Such a table reads every folder that it finds, and a drop must leave the files alone. So the
//! table's entry lists the partitions that have been dropped, until a statement adds them again.

use redeal_common::Result;
use redeal_table::properties::{DROPPED_PARTITIONS, dropped_partitions};
use redeal_table::{Capability, Redefinition, TableName};

use super::partitions::{check_locations_are_usual, choose_dropped, new_partitions};
use crate::job::Plan;
use crate::parse::Alteration;
use crate::plan::planner::Planner;

/// Returns `None` unless the statement changes which partitions such a table has dropped.
pub(super) fn plan_external_partitions(
    planner: &Planner,
    name: &TableName,
    alteration: &Alteration,
) -> Result<Option<Plan>> {
    let is_about_partitions = matches!(
        alteration,
        Alteration::DropPartitions {
            is_truncation: false,
            ..
        } | Alteration::AddPartitions { .. }
            | Alteration::SyncPartitions { adds: true, .. }
    );
    let context = &planner.context;
    if !is_about_partitions
        || name.format().is_some()
        || context.catalogs.catalog_name(name).is_some()
    {
        return Ok(None);
    }
    let table = context.catalogs.latest(name)?;
    if table.check_supports(Capability::Alter, "").is_ok() {
        return Ok(None);
    }
    let before = dropped_partitions(&table.properties())?;
    let partitioning = &table.definition()?.partitioning;
    let mut dropped = before.clone();
    match alteration {
        Alteration::DropPartitions {
            conditions,
            if_exists,
            ..
        } => {
            let chosen = choose_dropped(planner, name, table.as_ref(), conditions, *if_exists)?;
            if chosen.partitions.is_empty() {
                return Ok(Some(
                    planner.nothing_to_do(format!("{name} has no such partition")),
                ));
            }
            dropped.extend(chosen.partitions.iter().map(|own| partitioning.folder(own)));
        }
        _ if before.is_empty() => return Ok(None),
        Alteration::AddPartitions { partitions, .. } => {
            check_locations_are_usual(context, name, partitions)?;
            for added in new_partitions(context, table.as_ref(), partitions)? {
                dropped.remove(&partitioning.folder(&added.values));
            }
        }
        _ => dropped.clear(),
    }
    let key = DROPPED_PARTITIONS.to_owned();
    let list = serde_json::json!(dropped).to_string();
    let change = if dropped.is_empty() {
        context
            .catalogs
            .alter_table(name, &Redefinition::UnsetProperties(&[key]))?
    } else {
        context
            .catalogs
            .alter_table(name, &Redefinition::SetProperties(&[(key, list)]))?
    };
    Ok(change.map(|change| planner.catalog_job(change)))
}
