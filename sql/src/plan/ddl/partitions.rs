//! The statements that change which partitions a catalog lists.

use redeal_common::{Error, Result, unsupported};
use redeal_formats::Conversion;
use redeal_storage::Location;
use redeal_table::{
    NewPartition, Partition, PartitionEdit, PartitionWork, Partitioning, Table, TableName,
};

use crate::context::Context;
use crate::job::{Overwrite, Plan, WritePlan};
use crate::parse::{AddedPartition, Alteration, Expr, ExprKind};
use crate::plan::partitions::{Chosen, choose_partitions, partition_value};
use crate::plan::planner::{Planner, check_is_latest};
use crate::plan::stage_list::StageList;

/// Plans an edit of a table that [lists its partitions](Table::lists_partitions).
pub(super) fn plan_partition_edit(
    planner: &Planner,
    name: &TableName,
    alteration: &Alteration,
) -> Result<Plan> {
    check_is_latest(name)?;
    let catalogs = &planner.context.catalogs;
    let table = catalogs.latest(name)?;
    if let Some(plan) = planner.settle_earlier_runs(name, table.as_ref())? {
        return Ok(plan);
    }
    let mut overwrite = None;
    let edit = match alteration {
        Alteration::AddPartitions {
            partitions,
            if_not_exists,
        } => PartitionEdit::Add {
            partitions: new_partitions(&planner.context, table.as_ref(), partitions)?,
            if_not_exists: *if_not_exists || planner.is_check(),
        },
        &Alteration::SyncPartitions { adds, drops } => PartitionEdit::Sync { adds, drops },
        Alteration::DropPartitions {
            conditions,
            if_exists,
            is_truncation,
        } => {
            let chosen = choose_dropped(planner, name, table.as_ref(), conditions, *if_exists)?;
            if *is_truncation {
                // The partitions are replaced by no rows.
                let partitions = Vec::from_iter(chosen.partitions.clone());
                overwrite = Some(Overwrite::Where(chosen.condition, partitions));
                PartitionEdit::Truncate(chosen.partitions)
            } else {
                PartitionEdit::Drop(chosen.partitions)
            }
        }
        _ => return Err(Error::internal("the statement edits no partitions")),
    };
    let commit = match catalogs.edit_partitions(table.as_ref(), &edit)? {
        PartitionWork::Nothing => {
            return Ok(planner.nothing_to_do(format!("no partition of {name} needs to change")));
        }
        PartitionWork::Change(change) => return Ok(planner.catalog_job(change)),
        PartitionWork::Commit(commit) => commit,
    };
    let write = WritePlan {
        table: name.to_string(),
        commit: commit.into(),
        overwrite,
        read: Vec::new(),
        row_count_guard: false,
        transaction: planner.transaction.clone(),
        naming: None,
    };
    Ok(planner.write_job(StageList::default(), write))
}

/// Finds the partitions that meet any of the conditions.
pub(super) fn choose_dropped(
    planner: &Planner,
    name: &TableName,
    table: &dyn Table,
    conditions: &[Expr],
    if_exists: bool,
) -> Result<Chosen> {
    // A check cannot know which partitions there will be when the script runs.
    let if_exists = if_exists || planner.is_check();
    let choose = |condition: &Expr| choose_partitions(&planner.context, table, condition);
    for condition in conditions {
        if !if_exists && choose(condition)?.partitions.is_empty() {
            return Err(
                Error::invalid(format!("{name} has no partition {}", condition.span))
                    .with_hint("to go on all the same, write DROP IF EXISTS PARTITION"),
            );
        }
    }
    let first = conditions
        .first()
        .ok_or_else(|| Error::internal("no partition is named"))?;
    choose(&first.beside(ExprKind::Or(conditions.to_vec())))
}

/// Evaluates the partitions of an `ADD PARTITION`.
pub(super) fn new_partitions(
    context: &Context,
    table: &dyn Table,
    partitions: &[AddedPartition],
) -> Result<Vec<NewPartition>> {
    let partitioning = &table.definition()?.partitioning;
    let new = |partition: &AddedPartition| {
        Ok(NewPartition {
            values: values_of(context, partitioning, partition)?,
            location: partition.location.clone(),
        })
    };
    partitions.iter().map(new).collect()
}

/// Converts a partition's values as `INSERT` does. Each partition column must have exactly one.
fn values_of(
    context: &Context,
    partitioning: &Partitioning,
    partition: &AddedPartition,
) -> Result<Partition> {
    let keys = partitioning.names();
    for (name, _) in &partition.values {
        if !keys.iter().any(|key| key.to_lowercase() == *name) {
            return Err(Error::invalid(format!(
                "`{name}` is not a partition column of the table"
            )));
        }
    }
    let mut values = Vec::new();
    for column in &partitioning.columns {
        let name = column.name().to_lowercase();
        let given = Vec::from_iter(partition.values.iter().filter(|(key, _)| *key == name));
        let [(_, value)] = given[..] else {
            return Err(Error::invalid(format!(
                "a new partition needs one value for `{name}`"
            )));
        };
        let value = partition_value(context, value)?;
        Conversion::Store.check(value.data_type(), column.data_type(), &name)?;
        values.push(
            Conversion::Store
                .apply(&value, column)
                .map_err(Error::invalid)?,
        );
    }
    partitioning.of_row(&values, 0)
}

/// Refuses a `LOCATION` other than the folder in which a table finds that partition by itself.
pub(super) fn check_locations_are_usual(
    context: &Context,
    name: &TableName,
    partitions: &[AddedPartition],
) -> Result<()> {
    for partition in partitions {
        let Some(given) = &partition.location else {
            continue;
        };
        let table = context.catalogs.latest(name)?;
        let definition = table.definition()?;
        let partitioning = &definition.partitioning;
        let values = values_of(context, partitioning, partition)?;
        let root = definition.root.resolved();
        // Hive and Spark start a relative path from the table's folder, and redeal from its own.
        let mut meanings = vec![Location::parse(given, &context.request.working_directory)?];
        if !given.starts_with('/') && !given.contains(":/") {
            meanings.push(root.join(given));
        }
        let is_usual = |folder: &Location| {
            let levels = folder.resolved().below(&root);
            levels
                .and_then(|levels| partitioning.of_folders(&levels))
                .as_ref()
                == Some(&values)
        };
        if !meanings.iter().any(is_usual) {
            let usual = root.join(&partitioning.folder(&values));
            return Err(unsupported(format!("a partition of {name} with the LOCATION '{given}'"))
                .with_hint(format!(
                    "only a metastore keeps a partition's location; this table reads it from {usual}"
                )));
        }
    }
    Ok(())
}
