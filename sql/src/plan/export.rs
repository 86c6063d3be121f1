//! `COPY … TO`.

use redeal_common::{Error, Result};
use redeal_storage::Location;
use redeal_table::{Definition, ExportState, WriteIntent, begin_export, export_state};

use super::insert::stored_columns;
use super::planner::Planner;
use super::stage_list::StageList;
use super::write::{Naming, plan_write};
use crate::job::Plan;
use crate::parse::Export;

pub(super) fn plan_export(planner: &Planner, export: &Export) -> Result<Plan> {
    let Export {
        query,
        folder,
        partition_columns,
    } = export;
    let context = &planner.context;
    let root = Location::parse(folder, &context.request.working_directory)?.resolved();
    context.request.access.check(&root)?;
    match export_state(&root, context.request.job, planner.transaction.as_deref())? {
        ExportState::Vacant => redeal_table::check_outside_tables(&root, &context.request.access)?,
        ExportState::Finished => {
            return Ok(Plan::Skipped {
                table: Some(folder.into()),
                version: None,
            });
        }
        ExportState::Unfinished(repair) => {
            let unfinished =
                || Error::transient(format!("the export to {root} is still unfinished"));
            return planner.repair_first(Some(repair)).ok_or_else(unfinished);
        }
    }
    let query = planner.bind(query)?;
    let columns = stored_columns(context, &query)?;
    let naming = Naming::all(&columns);
    let keys: Vec<_> = partition_columns
        .iter()
        .map(|key| key.name.clone())
        .collect();
    let target = begin_export(Definition::new(root, columns, &keys)?)?;
    let mut stages = StageList::default();
    plan_write(context, &target, query, &naming, &mut stages)?;
    let write = planner.write_plan(
        folder,
        target,
        WriteIntent::Insert {
            only_partition: None,
        },
        &stages,
    )?;
    Ok(planner.write_job(stages, write))
}
