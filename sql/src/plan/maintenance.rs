//! The statements that look after a table: its duplicates, its files, its versions and its
//! manifests.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_proto::change_sink::Rule;
use redeal_table::properties::{PrimaryKey, file_retention_ms, target_file_size};
use redeal_table::{
    Capability, Converted, ScanFiles, TableName, Target, WriteIntent, all_partitions,
};

use super::partitions::{base_of, choose_files, choose_partitions};
use super::planner::{Planner, Start, check_is_latest};
use super::query::plan_query;
use super::stage_list::StageList;
use super::write::{
    Changes, Naming, Rules, key_values, plan_changes, plan_compaction_in_place, plan_write,
};
use super::zorder::{in_z_order, rows_per_file};
use crate::bind::{Names, Scope, bind_condition, filter};
use crate::columns::declared_columns;
use crate::context::Context;
use crate::job::{Plan, vacuumed_files};
use crate::logical::evaluate::row_hash;
use crate::logical::{self, Expr, Query, SortKey};
use crate::parse::{self, ColumnDefinition, Maintenance};
use crate::scan::everything;

const HOUR_MS: f64 = 3.6e6;
/// `OPTIMIZE` rewrites the small files of a partition that has at least this many.
const MIN_FILES_TO_JOIN: usize = 2;

pub(super) fn plan_maintenance(
    planner: &Planner,
    name: &TableName,
    work: Maintenance,
) -> Result<Plan> {
    let with_target = |name, capability, plan: &dyn Fn(Target) -> Result<Plan>| match planner
        .start_write(name, capability)?
    {
        Start::Write(target) => plan(*target),
        Start::Settled(plan) => Ok(plan),
    };
    let latest = TableName {
        options: Vec::new(),
        ..name.clone()
    };
    match &work {
        Maintenance::Convert {
            partition_columns,
            dry_run,
        } => plan_conversion(planner, name, partition_columns, *dry_run),
        Maintenance::Deduplicate { condition, dry_run } => {
            with_target(name, Capability::ChangeRows, &|target| {
                plan_deduplication(planner, name, target, condition.as_ref(), *dry_run)
            })
        }
        Maintenance::Compact {
            condition,
            only_deletes,
            zorder,
        } => with_target(name, Capability::Compact, &|target| {
            plan_compaction(
                planner,
                name,
                target,
                condition.as_ref(),
                *only_deletes,
                zorder,
            )
        }),
        Maintenance::Vacuum { hours, dry_run } => {
            with_target(name, Capability::Vacuum, &|target| {
                plan_vacuum(planner, name, target, *hours, *dry_run)
            })
        }
        Maintenance::Restore(condition) => with_target(&latest, Capability::Restore, &|target| {
            plan_restore(planner, name, target, condition.as_ref())
        }),
        Maintenance::WriteManifests => with_target(name, Capability::WriteManifests, &|target| {
            if planner.is_disarmed {
                return Ok(planner.nothing_to_do(format!("it would write the manifests of {name}")));
            }
            base_of(&target)?
                .regenerate_manifests(&name.to_string())
                .map(Plan::Repair)
        }),
    }
}

/// `name` asks for the version that is restored.
fn plan_restore(
    planner: &Planner,
    name: &TableName,
    target: Target,
    condition: Option<&parse::Expr>,
) -> Result<Plan> {
    let context = &planner.context;
    target.check_may_remove()?;
    let old = context.catalogs.table(name)?;
    let version = old.version()?;
    let version = version.ok_or_else(|| Error::internal("the table has no versions"))?;
    // The commit would undo whatever another writer has done meanwhile to what it restores.
    let mut read = everything();
    let mut partitions = None;
    if let Some(condition) = condition {
        if PrimaryKey::of(&target.definition)?.is_some_and(|key| key.is_table_wide) {
            return Err(Error::invalid(
                "the table's key counts across partitions, \
                 and restoring some could bring back a key that has moved to another",
            ));
        }
        let mut chosen = choose_partitions(context, base_of(&target)?, condition)?;
        let then = choose_partitions(context, old.as_ref(), condition)?;
        chosen.partitions.extend(then.partitions);
        if chosen.partitions.is_empty() {
            return Ok(planner.nothing_to_do(format!(
                "warning: no partition of {name} meets the condition, now or in version {version}"
            )));
        }
        read = chosen.condition;
        partitions = Some(chosen.partitions);
    }
    let stages = StageList::default();
    let intent = WriteIntent::Restore {
        version,
        partitions,
    };
    let mut write = planner.write_plan(name, target, intent, &stages)?;
    write.read = vec![read];
    Ok(planner.write_job(stages, write))
}

fn plan_deduplication(
    planner: &Planner,
    name: &TableName,
    target: Target,
    condition: Option<&parse::Expr>,
    dry_run: bool,
) -> Result<Plan> {
    let context = &planner.context;
    let duplicates = find_duplicates(context, name, &target, condition)?;
    if dry_run {
        return plan_query(planner, count_by_partition(context, &target, duplicates)?);
    }
    target.check_may_remove()?;
    let feeds = target.has_change_feed();
    let mut values = duplicates.values();
    if !feeds {
        // Only the id is needed, which comes last.
        values.drain(..target.definition.schema.fields().len());
    }
    values.push(Expr::boolean(false));
    let named = (0..).map(|at| format!("#column_{at}")).zip(values);
    let changes = Changes {
        query: context.builder.select(duplicates.plan, named),
        adds_rows: false,
        feeds,
        rule: Rule::Each,
        row_rules: Rules::default(),
        layout: None,
    };
    let stages = plan_changes(context, &target, changes)?;
    let intent = WriteIntent::ChangeRows {
        operation: Some("DEDUPLICATE"),
        reads_own_partitions: false,
    };
    let write = planner.write_plan(name, target, intent, &stages)?;
    Ok(planner.write_job(stages, write))
}

/// Returns, with their ids, all but the best of the rows that share a key. Without a primary key,
/// the whole row is the key.
fn find_duplicates(
    context: &Context,
    name: &TableName,
    target: &Target,
    condition: Option<&parse::Expr>,
) -> Result<Query> {
    let builder = &context.builder;
    let width = target.definition.schema.fields().len();
    let key = PrimaryKey::of(&target.definition)?.unwrap_or(PrimaryKey {
        columns: (0..width).collect(),
        order: None,
        is_table_wide: false,
    });
    let rows = context.numbered_rows(target)?;
    let all = rows.values();
    // Among equals the choice follows the content, as in an upsert.
    let ties = [row_hash(all[..width].to_vec()), all[width].clone()];
    let best_first = key.order.map(|at| all[at].clone()).into_iter().chain(ties);
    let best_first: Vec<_> = best_first.map(SortKey::descending).collect();
    let same_key = key_values(
        &key,
        &rows.columns,
        &target.definition.partition_positions(),
    );
    let mut rank = [builder.row_number(&same_key, &best_first)?];

    let names = Names::of(&[name.name.to_lowercase()], rows.columns[..width].to_vec());
    let condition = match condition {
        Some(condition) => bind_condition(Scope::new(context).over(&names), condition, "WHERE")?,
        None => Expr::boolean(true),
    };
    let ranked = builder.compute_windows(filter(builder, rows.plan, &condition)?, &mut rank);
    let is_duplicate = builder.call(">", vec![rank[0].clone(), builder.int(1)])?;
    Ok(Query {
        plan: ranked.filter([is_duplicate]),
        columns: rows.columns,
    })
}

fn count_by_partition(context: &Context, target: &Target, duplicates: Query) -> Result<Query> {
    let builder = &context.builder;
    let positions = target.definition.partition_positions();
    let mut columns: Vec<_> = positions
        .iter()
        .map(|at| duplicates.columns[*at].clone())
        .collect();
    let groups = columns
        .iter()
        .map(|key| (key.clone(), key.expr()))
        .collect();
    let order = columns
        .iter()
        .map(|key| SortKey::ascending(key.expr()))
        .collect();
    let count = builder.column("duplicates", Type::BigInt);
    let counts = vec![(count.clone(), builder.aggregate_call("count", Vec::new())?)];
    let counted = logical::Plan::Aggregate {
        input: Box::new(duplicates.plan),
        keys: groups,
        aggregates: counts,
    };
    columns.push(count);
    Ok(Query {
        plan: logical::Plan::Sort {
            input: Box::new(counted),
            keys: order,
        },
        columns,
    })
}

fn plan_compaction(
    planner: &Planner,
    name: &TableName,
    target: Target,
    condition: Option<&parse::Expr>,
    only_deletes: bool,
    zorder: &[Vec<String>],
) -> Result<Plan> {
    let context = &planner.context;
    let base = base_of(&target)?;
    let all = base.scan(&all_partitions())?;
    let size = target_file_size(&target.definition.properties)?;
    let mut files: Vec<u32> = if only_deletes {
        (0..)
            .zip(&all.files)
            .filter(|(_, file)| all.is_outdated(file))
            .map(|(at, _)| at)
            .collect()
    } else if !zorder.is_empty() {
        (0..all.files.len() as u32).collect()
    } else {
        all.compactable(size, MIN_FILES_TO_JOIN)
    };
    if let Some(condition) = condition {
        let is_chosen = choose_files(context, base, &all, condition)?;
        files.retain(|at| is_chosen[*at as usize]);
    }
    let chosen = ScanFiles {
        files: files
            .iter()
            .map(|at| all.files[*at as usize].clone())
            .collect(),
        ..ScanFiles::clone(&all)
    };
    let operation = if only_deletes { "REORG" } else { "OPTIMIZE" };
    if zorder.is_empty()
        && !files.is_empty()
        && let Some(stages) = plan_compaction_in_place(context, &target, &chosen)?
    {
        let intent = WriteIntent::Compact { files, operation };
        let write = planner.write_plan(name, target, intent, &stages)?;
        return Ok(planner.write_job(stages, write));
    }
    let rows = if zorder.is_empty() {
        let mut rows = context.scan_files(&target, chosen);
        // With one distribution key, each partition gets as few files as its rows fit in.
        rows.plan = logical::Plan::Distribute {
            input: Box::new(rows.plan),
            keys: vec![context.builder.int(0)],
            order: Vec::new(),
        };
        rows
    } else {
        let rows_per_file = rows_per_file(&chosen, size)?;
        let rows = context.scan_files(&target, chosen);
        in_z_order(context, &target.definition, rows, zorder, rows_per_file)?
    };
    if files.is_empty() {
        return Ok(planner.nothing_to_do(format!("{name} has no files to rewrite")));
    }
    let mut stages = StageList::default();
    plan_write(
        context,
        &target,
        rows,
        &Naming::all(all.schema.fields()),
        &mut stages,
    )?;
    let write = planner.write_plan(
        name,
        target,
        WriteIntent::Compact { files, operation },
        &stages,
    )?;
    Ok(planner.write_job(stages, write))
}

fn plan_vacuum(
    planner: &Planner,
    name: &TableName,
    target: Target,
    hours: Option<f64>,
    dry_run: bool,
) -> Result<Plan> {
    let usual_ms = file_retention_ms(&target.definition.properties)?;
    let retention_ms = hours.map_or(usual_ms, |hours| (hours * HOUR_MS) as i64);
    if dry_run {
        let due = base_of(&target)?.due_for_vacuum(retention_ms)?;
        return Ok(Plan::Answer(Some(vacuumed_files(&due)?)));
    }
    planner.commit_job(name, target, WriteIntent::Vacuum { retention_ms })
}

/// Plans `CONVERT TO DELTA`.
pub(super) fn plan_conversion(
    planner: &Planner,
    name: &TableName,
    partition_columns: &[ColumnDefinition],
    dry_run: bool,
) -> Result<Plan> {
    check_is_latest(name)?;
    if !name.options.is_empty() {
        return Err(Error::invalid("files cannot be converted with options"));
    }
    let keys = declared_columns(partition_columns, false)?;
    let catalogs = &planner.context.catalogs;
    // A commit that is under way must end first, so that its files are among those that are listed.
    let unfinished = catalogs
        .latest(name)?
        .pending_repair(false, &name.to_string())?;
    if let Some(plan) = planner.repair_first(unfinished.filter(|_| !dry_run)) {
        return Ok(plan);
    }
    let converted = catalogs.convert(name, &keys)?;
    let registration = catalogs.registration_as_delta(name)?.filter(|_| !dry_run);
    match converted {
        // An earlier run has died between its commit and its change to the catalog.
        Converted::Already(_) if let Some(change) = registration.clone() => {
            Ok(planner.catalog_job(change))
        }
        Converted::Already(table) => match planner.settle_earlier_runs(name, table.as_ref())? {
            Some(plan) => Ok(plan),
            None => Ok(planner.nothing_to_do(format!("{name} is a Delta table already"))),
        },
        Converted::Planned { files, .. } if dry_run => Ok(Plan::Answer(Some(list_files(&files)?))),
        Converted::Planned { target, .. } => {
            let stages = StageList::default();
            let mut write = planner.write_plan(name, *target, WriteIntent::Create, &stages)?;
            write.naming = registration;
            Ok(planner.write_job(stages, write))
        }
    }
}

fn list_files(source: &ScanFiles) -> Result<RecordBatch> {
    let paths: ArrayRef = Arc::new(StringArray::from_iter_values(
        source.files.iter().map(|file| &file.path),
    ));
    let sizes: ArrayRef = Arc::new(Int64Array::from_iter_values(
        source.files.iter().map(|file| file.size as i64),
    ));
    RecordBatch::try_from_iter([("path", paths), ("size", sizes)]).map_err(Error::internal)
}
