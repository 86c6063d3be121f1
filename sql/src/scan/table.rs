//! A scan of a table: it prunes partitions and files, and records what it reads.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use redeal_common::{Error, Hasher, Result};
use redeal_formats::{BadRecordSettings, Condition, Reading, Zone};
use redeal_proto::Split;
use redeal_storage::{Access, Location};
use redeal_table::{
    InputSnapshot, PartitionFilter, Partitioning, ScanFile, ScanFiles, Selection, Table,
    table_around,
};

use super::order::in_reading_order;
use super::prune::condition;
use super::read_set::{partition_filter, partition_schema, read_set};
use super::splits::deal;
use super::weights::Weights;
use crate::input::{FILE_NAME, InputExec, PlannedScan, ROW_ID, ScanRecord};
use crate::logical::{Column, Expr, RowSource};
use crate::stage::Tasks;

/// What a scan reads.
pub(crate) enum Scanned {
    Table(Arc<dyn Table>),
    /// Some files that the planner has chosen from a table.
    Files(Arc<ScanFiles>),
}

impl Scanned {
    fn partitioning(&self) -> Result<&Partitioning> {
        match self {
            Self::Table(table) => Ok(&table.definition()?.partitioning),
            Self::Files(files) => Ok(&files.partitioning),
        }
    }

    /// Selects the files to read. Row ids follow from the positions of files among all, so a scan
    /// that `has_ids` gets the whole list.
    fn select(
        &self,
        filter: &PartitionFilter,
        condition: &Condition,
        has_ids: bool,
    ) -> Result<Selection> {
        let all = match self {
            Self::Table(table) if has_ids => table.scan(filter)?,
            Self::Table(table) => return table.select(filter, condition),
            Self::Files(files) => Arc::clone(files),
        };
        Ok(Selection::among(all, filter, condition))
    }
}

pub(crate) struct TableScan {
    /// The table's name for `EXPLAIN`.
    pub name: String,
    pub scanned: Scanned,
    /// The table's columns as queries see them, and then the column of row ids or of file names, if
    /// the scan has one.
    pub schema: SchemaRef,
    pub zone: Zone,
    pub drops_nanoseconds: bool,
    pub bad_records: BadRecordSettings,
    /// The most bytes that a task should read.
    pub input_size: u64,
    pub access: Access,
}

impl RowSource for TableScan {
    /// Filters only prune here. The plan applies them to the rows as well.
    fn scan(
        &self,
        columns: &[(Column, usize)],
        filters: &[Expr],
    ) -> Result<(InputExec, Vec<usize>)> {
        let keys = partition_schema(self.scanned.partitioning()?, &self.schema);
        let is_on_keys = |filter: &Expr| {
            filter
                .columns()
                .all(|column| keys.fields().find(&column.name).is_some())
        };
        let (on_keys, others): (Vec<_>, Vec<_>) = self
            .with_stored_names(columns, filters)
            .into_iter()
            .partition(is_on_keys);

        let partitions = read_set(&keys, &on_keys, &self.zone)?;
        let filter = partition_filter(&partitions, &self.zone.name())?;
        let stored = stored_columns(&self.schema, &keys);
        let condition = Condition::All(
            others
                .iter()
                .map(|filter| condition(filter, &stored))
                .collect(),
        );
        let positions: Vec<_> = columns.iter().map(|(_, position)| *position).collect();
        let schema = self.schema.project(&positions).map_err(Error::internal)?;
        let has_ids = schema.index_of(ROW_ID).is_ok();

        let selection = self.scanned.select(&filter, &condition, has_ids)?;
        let source = &selection.source;
        let files = in_reading_order(source, &selection.is_wanted, &self.access)?;
        let read = stored_columns(&schema, &keys);
        let weights = if read.len() < stored.len() {
            Weights::of_columns(source, &files, &read, self.input_size)?
        } else {
            Weights::whole(source)
        };
        let dealt = deal(source, &files, &condition, &weights, self)?;

        let reading = self.with_settings(&source.reading, &source.reading);
        let record = ScanRecord {
            bad_records_folder: self.bad_records_folder(&reading)?,
            input: snapshot_of(&selection, &dealt.files),
            partitioning: source.partitioning.clone(),
            partitions,
            numbered_files: has_ids.then(|| whole_files(&dealt.tasks)),
        };
        let scan = PlannedScan {
            name: format!(
                "{}, {} of {} files",
                self.name,
                dealt.files.len(),
                selection.candidates()
            ),
            rows: dealt.files.iter().map(|file| weights.rows_of(file)).sum(),
            tasks: Tasks::Splits(dealt.tasks),
            // A job that changes rows may go on to rewrite every column of their files.
            bytes: if has_ids { dealt.bytes } else { dealt.weight },
        };
        let mut leaf = InputExec::scan(Arc::new(schema), scan);
        leaf.reading = Some(Arc::new(reading));
        leaf.record = Some(Arc::new(record));
        Ok((leaf, positions))
    }
}

impl TableScan {
    /// Returns how files are read under the session's settings. `usual` is how most files of their
    /// table are read, which decides whether a task looks for bad records.
    pub(super) fn with_settings(&self, reading: &Reading, usual: &Reading) -> Reading {
        let mut reading = reading.clone();
        if reading.format == usual.format {
            let declared = Some(&reading.fields);
            reading
                .options
                .follow(&self.bad_records, reading.format, declared);
        }
        if self.drops_nanoseconds {
            reading.options.drop_nanoseconds();
        }
        reading
    }

    /// Returns the folder in which the scan's bad records are kept, if it may write there.
    fn bad_records_folder(&self, reading: &Reading) -> Result<Option<Location>> {
        let Some(folder) = reading.options.bad_records_folder()? else {
            return Ok(None);
        };
        self.access.check(&folder)?;
        if let Some(table) = table_around(&folder, &self.access)? {
            return Err(Error::invalid(format!(
                "the badRecordsPath {folder} is inside the table at {table}"
            ))
            .with_hint("name a folder outside the table, where no VACUUM deletes the records"));
        }
        Ok(Some(folder))
    }

    /// Makes the filters name each column as the table does, whatever an alias called it.
    fn with_stored_names(&self, columns: &[(Column, usize)], filters: &[Expr]) -> Vec<Expr> {
        let as_stored = |(column, position): &(Column, usize)| {
            let name = self.schema.field(*position).name().as_str().into();
            (
                column.clone(),
                Column {
                    name,
                    ..column.clone()
                }
                .expr(),
            )
        };
        let stored_names = columns.iter().map(as_stored).collect();
        filters
            .iter()
            .map(|filter| filter.substitute(&stored_names))
            .collect()
    }
}

/// Returns the columns of a scan's schema whose values come from files.
fn stored_columns(schema: &Schema, keys: &Schema) -> Fields {
    let is_stored =
        |name: &str| keys.index_of(name).is_err() && ![ROW_ID, FILE_NAME].contains(&name);
    let fields = schema.fields().iter();
    fields
        .filter(|field| is_stored(field.name()))
        .cloned()
        .collect()
}

/// Returns one split for the whole of each file that the tasks read any part of.
fn whole_files(tasks: &[Vec<Split>]) -> Vec<Split> {
    let mut splits: Vec<_> = tasks.iter().flatten().collect();
    splits.dedup_by_key(|split| split.file_number);
    splits
        .into_iter()
        .map(|split| Split {
            extent: None,
            rows: None,
            ..split.clone()
        })
        .collect()
}

fn snapshot_of(selection: &Selection, files: &[&ScanFile]) -> InputSnapshot {
    let source = &selection.source;
    let mut listing = Hasher::default();
    for file in files {
        listing
            .field(&file.path)
            .number(file.size)
            .field(file.version.as_deref().unwrap_or_default());
    }
    InputSnapshot {
        location: source.location.to_string(),
        version: source.version,
        files_read: files.len(),
        files_pruned: selection.candidates() - files.len(),
        bytes: files.iter().map(|file| file.size).sum(),
        listing_digest: listing.finish().to_string(),
    }
}
