//! `INSERT OVERWRITE` of an external table in the warehouse, or of one of its partitions.
//!
//! Plain files have no log, so the only change that can be atomic is that of one whole folder. The
//! statement is therefore an export that overwrites that folder.

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Format;
use redeal_formats::columns::max_length;
use redeal_storage::Location;
use redeal_table::properties::dropped_partitions;
use redeal_table::{Declaration, Definition, Partition, Partitioning, Table, all_partitions};

use super::{Destination, check_folder, plan_files};
use crate::job::{Overwrite, Plan};
use crate::parse::{ExportFiles, Insert};
use crate::plan::planner::{Planner, check_is_latest};
use crate::plan::write::{Naming, stored_values};

/// The options of a table that say nothing of how its files are written.
const ONLY_FOR_READING: [&str; 5] = [
    "badRecordsPath",
    "byPosition",
    "maxBadRecords",
    "nanoseconds",
    "serde",
];

/// Returns `None` unless the statement overwrites a named folder of plain files.
pub(in crate::plan) fn plan_external_overwrite(
    planner: &Planner,
    insert: &Insert,
    naming: &Naming,
) -> Result<Option<Plan>> {
    let context = &planner.context;
    let name = &insert.table;
    let table = context.catalogs.latest(name)?;
    let Some((root, format)) = table.plain_folder() else {
        return Ok(None);
    };
    check_is_latest(name)?;
    let declared = table.declaration()?;
    check_needs_no_log(planner, insert, table.as_ref(), &declared.columns)?;

    let keys = &declared.partition_columns;
    let definition = Definition::new(root.clone(), declared.columns.clone(), keys)?;
    let partitioning = &definition.partitioning;
    let query = planner.bind(&insert.query)?;
    let (query, shape) = stored_values(context, query, &definition, naming)?;
    let Overwrite::Static(partition) = shape else {
        return Err(needs_log(
            insert,
            "overwriting partitions that it does not name",
        ));
    };
    let folder = match partitioning.folder(&partition) {
        below if below.is_empty() => root.clone(),
        below => root.join(&below),
    };
    let folder = folder.resolved();
    context.request.access.check(&folder)?;
    let files = export_files(format, &declared, table.as_ref());
    let destination = Destination {
        name: &name.to_string(),
        folder,
        files: &files,
        overwrites: true,
        wants_one_file: false,
    };
    if let Some(plan) = check_folder(planner, &destination)? {
        return Ok(Some(plan));
    }
    check_is_only_folder(
        table.as_ref(),
        &root,
        partitioning,
        &partition,
        &destination.folder,
    )?;
    let plan = plan_files(planner, &destination, query)?;
    // The table's columns stay as they are declared.
    planner.redefined.replace(None);
    Ok(Some(plan))
}

fn needs_log(insert: &Insert, what: &str) -> Error {
    let name = &insert.table;
    Error::invalid(format!(
        "{name} is not a Delta table, and plain files cannot be changed atomically by {what}"
    ))
    .with_hint(format!(
        "convert it with CONVERT TO DELTA {name}, or keep it in a metastore"
    ))
}

fn check_needs_no_log(
    planner: &Planner,
    insert: &Insert,
    table: &dyn Table,
    columns: &Fields,
) -> Result<()> {
    if insert.if_not_exists {
        return Err(needs_log(insert, "INSERT OVERWRITE … IF NOT EXISTS"));
    }
    let settings = &planner.context.request.settings;
    if settings.row_count_guard(&table.properties())? {
        return Err(needs_log(insert, "a write with the row count guard"));
    }
    match columns.iter().find(|column| max_length(column).is_some()) {
        Some(column) => Err(unsupported(format!(
            "writing the CHAR or VARCHAR column `{}` of an external table",
            column.name()
        ))),
        None => Ok(()),
    }
}

/// Refuses a partition that would not then consist of just the folder's files.
fn check_is_only_folder(
    table: &dyn Table,
    root: &Location,
    partitioning: &Partitioning,
    partition: &Partition,
    folder: &Location,
) -> Result<()> {
    let name = partitioning.folder(partition);
    if dropped_partitions(&table.properties())?.contains(&name) {
        return Err(Error::invalid(format!(
            "the partition {name} has been dropped, and its old files are still there"
        ))
        .with_hint("to overwrite them, run ALTER TABLE … ADD PARTITION first"));
    }
    if partition.is_empty() || root.names()?.is_empty() {
        return Ok(());
    }
    // The folder `month=01` has the same value as `month=1`.
    let all = table.scan(&all_partitions())?;
    for file in all.files.iter().filter(|file| file.partition == *partition) {
        let path = Location::from_text(&file.path)?.resolved();
        if path.below(folder).is_none() {
            return Err(Error::invalid(format!(
                "cannot overwrite {folder}: the partition also has the file {path}"
            )));
        }
    }
    Ok(())
}

fn export_files(format: Format, declared: &Declaration, table: &dyn Table) -> ExportFiles {
    let is_for_writing = |(key, _): &(String, String)| !ONLY_FOR_READING.contains(&key.as_str());
    let options = declared.options.clone().into_iter();
    let mut options: Vec<_> = options.filter(is_for_writing).collect();
    let name = match format {
        _ if declared.options.contains_key("serde") => "opencsv",
        Format::Parquet => {
            options.extend(table.properties().remove_entry("parquet.compression"));
            "parquet"
        }
        Format::Orc | Format::AcidOrc => {
            options.extend(table.properties().remove_entry("orc.compress"));
            "orc"
        }
        Format::Avro => "avro",
        Format::Csv => "csv",
        Format::HiveText => "textfile",
        Format::Json => "json",
    };
    ExportFiles {
        format: Some(name.into()),
        options,
        partition_columns: Vec::new(),
    }
}
