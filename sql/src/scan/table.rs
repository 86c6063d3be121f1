//! A scan of a table: it prunes partitions and files, and records what it reads.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use redeal_common::{Error, Hasher, Result};
use redeal_formats::{BadRecordSettings, Condition, Reading, Zone};
use redeal_proto::{ReadSet, Split};
use redeal_storage::{Access, Location};
use redeal_table::{
    InputSnapshot, PartitionFilter, Partitioning, ScanFile, ScanFiles, Selection, Table,
    table_around,
};

use super::order::in_reading_order;
use super::prune::condition;
use super::read_set::{partition_filter, partition_schema, read_set};
use super::splits::deal;
use super::statistics::describe;
use super::weights::Weights;
use crate::input::{FILE_NAME, InputExec, PlannedScan, ROW_ID, ScanRecord};
use crate::logical::{Column, Expr, RowSource, Statistics};
use crate::stage::Tasks;

/// What a scan reads.
pub(crate) enum Scanned {
    Table(Arc<dyn Table>),
    /// Some files that the planner has chosen from a table.
    Files(Arc<ScanFiles>),
}

impl Scanned {
    /// Says whether the table has this resolved folder.
    pub fn is_at(&self, root: &Location) -> bool {
        match self {
            Self::Table(table) => table
                .definition()
                .is_ok_and(|table| table.root.resolved() == *root),
            Self::Files(files) => files.location.resolved() == *root,
        }
    }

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
    /// Whether the table is the one that the statement changes.
    pub is_target: bool,
}

impl RowSource for TableScan {
    /// Filters only prune here. The plan applies them to the rows as well.
    fn scan(
        &self,
        columns: &[(Column, usize)],
        filters: &[Expr],
    ) -> Result<(InputExec, Vec<usize>)> {
        let positions: Vec<_> = columns.iter().map(|(_, position)| *position).collect();
        let schema = self.schema.project(&positions).map_err(Error::internal)?;
        let has_ids = schema.index_of(ROW_ID).is_ok();
        let Pruned {
            partitions,
            condition,
            selection,
        } = self.prune(columns, filters, has_ids)?;

        let keys = partition_schema(self.scanned.partitioning()?, &self.schema);
        let stored = stored_columns(&self.schema, &keys);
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
            condition,
            numbered_files: has_ids.then(|| whole_files(&dealt.tasks)),
        };
        let scan = PlannedScan {
            name: format!(
                "{}, {} of {} files",
                self.name,
                dealt.files.len(),
                selection.candidates()
            ),
            tasks: Tasks::Splits(dealt.tasks),
            // A job that changes rows may go on to rewrite every column of their files.
            bytes: if has_ids { dealt.bytes } else { dealt.weight },
        };
        let mut leaf = InputExec::scan(Arc::new(schema), scan);
        leaf.reading = Some(Arc::new(reading));
        leaf.record = Some(Arc::new(record));
        Ok((leaf, positions))
    }

    fn statistics(&self, columns: &[(Column, usize)], filters: &[Expr]) -> Result<Statistics> {
        let Pruned { selection, .. } = self.prune(columns, filters, false)?;
        let source = &selection.source;
        let wanted = source.files.iter().zip(&selection.is_wanted);
        let files: Vec<_> = wanted
            .filter_map(|(file, is_wanted)| is_wanted.then_some(file))
            .collect();
        let positions: Vec<_> = columns.iter().map(|(_, position)| *position).collect();
        let own_readings = files.iter().filter_map(|file| file.reading.as_deref());
        let is_tolerant = own_readings.chain([&source.reading]).any(|reading| {
            self.with_settings(reading, &source.reading)
                .tolerates_bad_records()
        });
        Ok(Statistics {
            is_repeatable: !is_tolerant,
            ..describe(source, &files, &self.schema, &positions)?
        })
    }

    fn partition_positions(&self) -> Result<Vec<usize>> {
        let keys = partition_schema(self.scanned.partitioning()?, &self.schema);
        let positions = keys
            .fields()
            .iter()
            .map(|key| self.schema.index_of(key.name()));
        positions.collect::<Result<_, _>>().map_err(Error::internal)
    }

    fn is_target(&self) -> bool {
        self.is_target
    }
}

/// What a scan's filters leave of its table.
struct Pruned {
    partitions: ReadSet,
    /// What the filters say of the columns that files hold.
    condition: Condition,
    selection: Selection,
}

impl TableScan {
    fn prune(
        &self,
        columns: &[(Column, usize)],
        filters: &[Expr],
        has_ids: bool,
    ) -> Result<Pruned> {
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
        Ok(Pruned {
            selection: self.scanned.select(&filter, &condition, has_ids)?,
            partitions,
            condition,
        })
    }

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
pub(crate) fn whole_files(tasks: &[Vec<Split>]) -> Vec<Split> {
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
        if let Some(overlay) = &file.overlay {
            listing.field(&overlay.reference);
        }
    }
    InputSnapshot {
        location: source.location.to_string(),
        version: source.version,
        files_read: files.len(),
        files_pruned: selection.candidates() - files.len(),
        bytes: files
            .iter()
            .map(|file| file.size + file.added_bytes())
            .sum(),
        listing_digest: listing.finish().to_string(),
    }
}
