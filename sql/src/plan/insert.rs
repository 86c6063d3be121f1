//! `INSERT`.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_table::properties::PrimaryKey;
use redeal_table::{
    Capability, ColumnRules, Redefinition, TableName, Target, WriteIntent, with_fields_of,
};

use super::export::plan_external_overwrite;
use super::multi_insert::check_copy_is_current;
use super::partitions::{base_of, choose_partitions, partition_value};
use super::planner::{Planner, Start};
use super::stage_list::StageList;
use super::write::{Naming, plan_changes, plan_new_rows, upsert};
use crate::columns::{storable, with_column};
use crate::context::Context;
use crate::job::{Overwrite, Plan, WritePlan};
use crate::logical::Query;
use crate::parse::Insert;
use crate::scan::everything;
use crate::settings::WriteMode;

/// The rows that a statement adds to a table.
pub(super) struct NewRows {
    pub query: Query,
    pub naming: Naming,
    /// Whether the rows replace all rows of their partitions.
    pub replace: bool,
    /// Whether every row is written, whatever the table's key and the write mode say.
    pub keeps_all: bool,
}

/// The stages and the write that add some rows.
pub(super) struct Insertion {
    pub stages: StageList,
    pub write: WritePlan,
    /// The partitions that an `INSERT OVERWRITE` of this shape replaces.
    pub shape: Overwrite,
}

pub(super) fn plan_insert(planner: &Planner, insert: Insert) -> Result<Plan> {
    let context = &planner.context;
    let name = &insert.table;
    let is_plain_overwrite = insert.overwrite && insert.replace_where.is_none();
    let naming = naming_in(context, &insert)?;
    if is_plain_overwrite && let Some(plan) = plan_external_overwrite(planner, &insert, &naming)? {
        return Ok(plan);
    }
    let capability = if is_plain_overwrite {
        Capability::Overwrite
    } else {
        Capability::Insert
    };
    let mut target = match planner.start_write(name, capability)? {
        Start::Write(target) => *target,
        Start::Settled(plan) => return Ok(plan),
    };
    let reads_copy_of_target = check_copy_is_current(context, name, &target)?;
    let chosen = match &insert.replace_where {
        Some(condition) => Some(choose_partitions(context, base_of(&target)?, condition)?),
        None => None,
    };
    let replace = insert.overwrite || chosen.is_some();
    if replace {
        target.check_may_remove()?;
    }
    let query = planner.bind(&insert.query)?;
    let settings = &context.request.settings;
    if settings.merge_schema
        && base_of(&target)?
            .check_supports(Capability::Alter, "")
            .is_ok()
    {
        merge_schema(&mut target, &context.fields_of(&query.columns), &naming)?;
    }
    let filled = insert.if_not_exists.then(|| base_of(&target)?.partitions());
    let filled = filled.transpose()?;
    let row_count_guard = settings.row_count_guard(&target.definition.properties)?;

    let Insertion {
        stages,
        mut write,
        shape,
    } = plan_insertion(
        planner,
        name,
        target,
        NewRows {
            query,
            naming,
            replace,
            keeps_all: false,
        },
    )?;
    if let Some(filled) = filled {
        let Overwrite::Static(partition) = &shape else {
            return Err(Error::invalid(
                "IF NOT EXISTS needs a value for every partition column",
            ));
        };
        if filled.contains(partition) {
            return Ok(planner.nothing_to_do(format!("{name} has that partition already")));
        }
    }
    if reads_copy_of_target {
        write.read.push(everything());
    }
    write.row_count_guard = row_count_guard;
    write.overwrite = match chosen {
        Some(chosen) => Some(Overwrite::Where(
            chosen.condition,
            Vec::from_iter(chosen.partitions),
        )),
        None => insert.overwrite.then_some(shape),
    };
    Ok(planner.write_job(stages, write))
}

fn naming_in(context: &Context, insert: &Insert) -> Result<Naming> {
    let mut partition = Vec::new();
    for (column, value) in &insert.partition {
        let value = value.as_ref().map(|value| partition_value(context, value));
        partition.push((column.clone(), value.transpose()?));
    }
    Ok(Naming {
        partition,
        columns: insert.columns.clone(),
        by_name: insert.by_name,
    })
}

/// Adds rows by the table's rules: as they come, or by its primary key.
pub(super) fn plan_insertion(
    planner: &Planner,
    name: &TableName,
    target: Target,
    rows: NewRows,
) -> Result<Insertion> {
    let mode = planner.context.request.settings.write_mode;
    match PrimaryKey::of(&target.definition)? {
        Some(key) if mode != WriteMode::Insert && !rows.keeps_all => {
            plan_keyed_insertion(planner, name, target, rows, &key)
        }
        _ => {
            let mut stages = StageList::default();
            let shape = plan_new_rows(
                &planner.context,
                &target,
                rows.query,
                &rows.naming,
                &mut stages,
            )?;
            let only_partition = match &shape {
                Overwrite::Static(partition) => Some(partition.clone()),
                _ => None,
            };
            let write = planner.write_plan(
                name,
                target,
                WriteIntent::Insert { only_partition },
                &stages,
            )?;
            Ok(Insertion {
                stages,
                write,
                shape,
            })
        }
    }
}

fn plan_keyed_insertion(
    planner: &Planner,
    name: &TableName,
    target: Target,
    rows: NewRows,
    key: &PrimaryKey,
) -> Result<Insertion> {
    let context = &planner.context;
    let mut mode = context.request.settings.write_mode;
    let deciding = target.definition.deciding_positions()?;
    let may_move = !deciding.iter().all(|at| key.columns.contains(at));
    let is_within_partition = !key.is_table_wide && target.definition.derived_partitions.is_empty();
    if rows.replace && may_move && mode != WriteMode::InsertCombined {
        return Err(Error::invalid(
            "the table's key counts across partitions, \
             and an overwrite of some could leave it in another",
        )
        .with_hint(
            "use INSERT INTO or MERGE; if no key moves, \
             run it after SET redeal.write.mode=insert_combined",
        ));
    }
    if rows.replace || target.base.is_none() {
        mode = WriteMode::InsertCombined;
    } else if mode == WriteMode::Upsert {
        target.check_may_remove()?;
    }
    let (changes, shape) = upsert(context, &target, rows.query, &rows.naming, key, mode)?;
    let stages = plan_changes(context, &target, changes)?;
    let reads_stored_keys = mode != WriteMode::InsertCombined;
    let intent = WriteIntent::ChangeRows {
        operation: reads_stored_keys.then_some("MERGE"),
        reads_own_partitions: reads_stored_keys && is_within_partition,
    };
    let write = planner.write_plan(name, target, intent, &stages)?;
    Ok(Insertion {
        stages,
        write,
        shape,
    })
}

/// Adds the columns and struct fields that a write names and its table lacks.
pub(super) fn merge_schema(target: &mut Target, query: &Fields, naming: &Naming) -> Result<()> {
    let names: Vec<_> = if naming.by_name {
        query.iter().map(|field| field.name().clone()).collect()
    } else {
        naming.columns.clone()
    };
    let merge = |rules: &ColumnRules| {
        let mut columns = rules.columns.clone();
        for (name, given) in names.iter().zip(query) {
            // A field that the table has may be given as a bare NULL.
            let given = given.as_ref().clone().with_name(name);
            columns = match position_of(&columns, name) {
                Some(at) if !columns[at].data_type().is_nested() => continue,
                Some(at) => {
                    let mut columns = columns.to_vec();
                    let merged = with_fields_of(columns[at].data_type(), given.data_type());
                    let checked = storable(&Field::new(name, merged, true))?;
                    let merged = with_fields_of(columns[at].data_type(), checked.data_type());
                    columns[at] = Arc::new(columns[at].as_ref().clone().with_data_type(merged));
                    columns.into()
                }
                None => with_column(&columns, rules.partition_columns, storable(&given)?),
            };
        }
        Ok(columns)
    };
    target.redefine(&Redefinition::Columns(&merge))?;
    target.definition.check()
}

/// Returns the columns of a table that holds a query's result.
pub(super) fn stored_columns(context: &Context, query: &Query) -> Result<Fields> {
    context
        .fields_of(&query.columns)
        .iter()
        .map(|field| storable(field))
        .collect()
}
