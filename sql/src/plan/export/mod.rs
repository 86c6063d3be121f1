//! `COPY … TO` and `INSERT OVERWRITE DIRECTORY`.
//!
//! An export is planned as a write to a table without a log. For text, that table has one stored
//! column, which holds the lines.

mod external;
mod lines;
mod style;

use redeal_common::{Error, Result};
use redeal_proto::sink;
use redeal_storage::Location;
use redeal_table::{
    Definition, ExportState, Surroundings, Thing, WriteIntent, begin_export, begin_overwrite,
    check_may_overwrite, check_outside_tables, export_state, overwrite_state,
};

use super::insert::stored_columns;
use super::planner::Planner;
use super::stage_list::StageList;
use super::write::{Naming, plan_write};
use crate::job::Plan;
use crate::logical;
use crate::parse::{Export, ExportFiles};
use crate::stage::Tasks;
pub(super) use external::plan_external_overwrite;
use style::{Style, TextFormat};

/// A target size that no file reaches.
const ENDLESS_FILE: u64 = 1 << 50;

/// Where and how a statement writes its files.
struct Destination<'a> {
    /// The folder or the table, as the statement names it.
    name: &'a str,
    /// The folder, resolved.
    folder: Location,
    files: &'a ExportFiles,
    overwrites: bool,
    wants_one_file: bool,
}

pub(super) fn plan_export(planner: &Planner, export: &Export) -> Result<Plan> {
    let request = planner.context.request;
    let folder = Location::parse(&export.folder, &request.working_directory)?.resolved();
    request.access.check(&folder)?;
    let destination = Destination {
        name: &export.folder,
        folder,
        files: &export.files,
        overwrites: export.overwrites,
        wants_one_file: export.wants_one_file,
    };
    match check_folder(planner, &destination)? {
        Some(plan) => Ok(plan),
        None => plan_files(planner, &destination, planner.bind(&export.query)?),
    }
}

fn plan_files(planner: &Planner, export: &Destination, mut query: logical::Query) -> Result<Plan> {
    let context = &planner.context;
    let request = context.request;
    let root = &export.folder;
    let mut style = Style::of(export.files, context)?;
    let keys = export.files.partition_columns.iter();
    let keys: Vec<_> = keys.map(|key| key.name.clone()).collect();
    if export.wants_one_file
        && let logical::Plan::Distribute { keys, .. } = &mut query.plan
    {
        keys.clear();
    }
    let mut read_back = None;
    if let Style::Text(text) = &mut style {
        let columns = lines::columns_read_back(&context.fields_of(&query.columns), &keys, text);
        read_back = Some(Definition::new(root.clone(), columns, &keys));
        query = lines::as_lines(&context.builder, query, &keys, text)?;
    }

    let columns = stored_columns(context, &query)?;
    let naming = Naming::all(&columns);
    let definition = Definition::new(root.clone(), columns, &keys)?;
    let mut target = if export.overwrites {
        begin_overwrite(definition, request.job, request.restarts)?
    } else {
        let is_json = matches!(&style, Style::Text(text) if text.format == TextFormat::Json);
        begin_export(definition, is_json)?
    };
    target.files.is_orc = matches!(style, Style::Orc(_));
    let mut stages = StageList::default();
    plan_write(context, &target, query, &naming, &mut stages)?;
    instruct_writers(&mut stages, export, &style);
    check_holds_no_bad_records(root, &stages)?;
    if export.overwrites {
        check_keeps_input(root, &stages)?;
    }
    let intent = WriteIntent::Insert {
        only_partition: None,
    };
    let write = planner.write_plan(export.name, target, intent, &stages)?;
    // `redeal check` must take the folder for what a reader will find there, and not for lines.
    if let Some(read_back) = read_back {
        planner
            .redefined
            .replace(read_back.ok().map(|definition| Thing::Table {
                definition: Box::new(definition),
                is_plain: true,
            }));
    }
    Ok(planner.write_job(stages, write))
}

/// Refuses a folder that the statement may not write. Returns the statement's plan if an earlier job
/// has done its work, or has left work that comes first.
fn check_folder(planner: &Planner, export: &Destination) -> Result<Option<Plan>> {
    let root = &export.folder;
    let request = planner.context.request;
    let transaction = planner.transaction.as_deref();
    let state = if export.overwrites {
        overwrite_state(root, transaction, &request.access)?
    } else {
        export_state(root, request.job, transaction)?
    };
    match state {
        ExportState::Vacant if export.overwrites => {
            let around = Surroundings {
                warehouse: &request.warehouse,
                working_directory: &Location::Local(request.working_directory.clone()),
                access: &request.access,
            };
            check_may_overwrite(root, &around)?;
            check_outside_tables(root, &request.access).map(|()| None)
        }
        ExportState::Vacant => check_outside_tables(root, &request.access).map(|()| None),
        ExportState::Finished => Ok(Some(Plan::Skipped {
            table: Some(export.name.to_owned()),
            version: None,
        })),
        ExportState::Unfinished(_) if planner.is_disarmed => Ok(None),
        ExportState::Unfinished(repair) => {
            let unfinished =
                || Error::transient(format!("the export to {root} is still unfinished"));
            planner
                .repair_first(Some(repair))
                .map(Some)
                .ok_or_else(unfinished)
        }
    }
}

/// Tells the last stages of a write what sets an export's files apart from those of a table.
fn instruct_writers(stages: &mut StageList, export: &Destination, style: &Style) {
    for stage in &mut stages.stages {
        match &mut stage.sink {
            sink::Kind::Route(route) => route.set_compression(style.codec()),
            sink::Kind::Write(write) => {
                write.set_compression(style.codec());
                if let Style::Text(text) = style {
                    write.text = Some(text.files.clone());
                }
                // Readers expect the header or the columns. `COPY` to Parquet has never had them.
                write.writes_empty_file = export.files.partition_columns.is_empty()
                    && (export.overwrites || !matches!(style, Style::Parquet(_)));
                if export.wants_one_file {
                    write.target_file_size = ENDLESS_FILE;
                    write.keeps_partitions_whole = true;
                }
            }
            _ => {}
        }
    }
}

/// Refuses a folder in which the job would also keep bad records.
fn check_holds_no_bad_records(root: &Location, stages: &StageList) -> Result<()> {
    let mut folders = stages
        .scans
        .iter()
        .flat_map(|scan| &scan.bad_records_folder);
    match folders.find(|folder| folder.below(root).is_some()) {
        Some(folder) => Err(Error::invalid(format!(
            "cannot export to {root}: it holds the badRecordsPath {folder}"
        ))),
        None => Ok(()),
    }
}

/// Refuses to overwrite a folder that holds anything which the job reads. The job may read other
/// partitions of a table of which the folder is one.
fn check_keeps_input(root: &Location, stages: &StageList) -> Result<()> {
    let mut paths: Vec<_> = stages
        .scans
        .iter()
        .map(|scan| &scan.input.location)
        .collect();
    for branch in stages.stages.iter().flat_map(|stage| &stage.branches) {
        if let Tasks::Splits(tasks) = &branch.tasks {
            let files = tasks
                .iter()
                .flatten()
                .filter(|split| split.numbers.is_none());
            paths.extend(files.map(|split| &split.path));
        }
    }
    paths.dedup();
    for path in paths {
        if Location::from_text(path)?.resolved().below(root).is_some() {
            return Err(Error::invalid(format!(
                "cannot overwrite {root}: the statement reads {path}, and would delete its own input"
            ))
            .with_hint("export to another folder"));
        }
    }
    Ok(())
}
