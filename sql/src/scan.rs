//! A pinned source as a DataFusion table: prunes its partitions and deals its files into tasks.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use redeal_common::Hasher;
use redeal_proto::{PartitionValue, ReadSet, Split};
use redeal_table::{DataFile, Location, ParquetFile, Snapshot, Source, position_of, read_footers};

use crate::errors::to_datafusion;
use crate::input::PlannedScan;
use crate::read_set::{partition_filter, read_set};
use crate::{InputExec, InputSnapshot};

/// A scan aims at this many tasks, so that a small job still fills a few cores, within these bounds on a task's bytes.
const TASKS_PER_SCAN: u64 = 16;
const MIN_TASK_BYTES: u64 = 256 << 10;
const MAX_TASK_BYTES: u64 = 64 << 20;
/// What opening a file costs, in bytes read.
const FILE_COST: u64 = 16 << 10;

/// What the scans of one statement read.
#[derive(Default)]
pub(crate) struct ScanLog {
    pub inputs: Vec<InputSnapshot>,
    pub partitions: Vec<(Location, ReadSet)>,
}

pub(crate) struct Table {
    pub name: String,
    pub source: Arc<Source>,
    pub snapshot: Option<Arc<Snapshot>>,
    /// The source's schema as queries see it.
    pub schema: SchemaRef,
    pub timezone: String,
    pub log: Arc<Mutex<ScanLog>>,
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters only prune here. The plan applies them to the rows as well.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let keys = self.partition_schema();
        let support = |filter: &&Expr| {
            let columns = filter.column_refs();
            let on_keys = !columns.is_empty() && columns.iter().all(|column| keys.index_of(&column.name).is_ok());
            if on_keys && !filter.is_volatile() {
                TableProviderFilterPushDown::Inexact
            } else {
                TableProviderFilterPushDown::Unsupported
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let read = read_set(state, &self.partition_schema(), filters)?;
        let filter = partition_filter(&read, &self.timezone).map_err(to_datafusion)?;
        let partitions: Vec<_> = self.source.files.iter().map(|file| file.partition.clone()).collect();
        let files: Vec<_> =
            self.source.files.iter().zip(filter(&partitions)).filter_map(|(file, kept)| kept.then_some(file)).collect();

        let input = self.snapshot_of(&files);
        let scan = PlannedScan {
            name: format!("{}, {} of {} files", self.name, files.len(), self.source.files.len()),
            tasks: self.tasks(&files).map_err(to_datafusion)?,
            bytes: input.bytes,
        };
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        log.inputs.push(input);
        log.partitions.push((self.source.location.clone(), read));

        Ok(Arc::new(InputExec::scan(&self.schema, projection, scan)?))
    }
}

impl Table {
    fn partition_schema(&self) -> SchemaRef {
        let fields = self.schema.fields();
        let positions = self.source.partitioning.columns.iter().filter_map(|column| position_of(fields, column.name()));
        Arc::new(Schema::new(positions.map(|at| Arc::clone(&fields[at])).collect::<Vec<_>>()))
    }

    fn snapshot_of(&self, files: &[&DataFile]) -> InputSnapshot {
        let mut listing = Hasher::default();
        for file in files {
            listing.field(&file.path).number(file.size).field(file.version.as_deref().unwrap_or_default());
        }
        InputSnapshot {
            location: self.source.location.to_string(),
            version: self.source.version,
            files_read: files.len(),
            files_pruned: self.source.files.len() - files.len(),
            bytes: files.iter().map(|file| file.size).sum(),
            listing_digest: listing.finish().to_string(),
        }
    }

    /// Packs files, or runs of row groups, into tasks in their order. The result depends on the files alone.
    fn tasks(&self, files: &[&DataFile]) -> redeal_common::Result<Vec<Vec<Split>>> {
        let total: u64 = files.iter().map(|file| file.size + FILE_COST).sum();
        let target = (total / TASKS_PER_SCAN).clamp(MIN_TASK_BYTES, MAX_TASK_BYTES);
        let is_large = |file: &DataFile| file.size > target + target / 2;
        let large: Vec<_> = files.iter().copied().filter(|file| is_large(file)).collect();
        let mut footers = read_footers(&large, ParquetFile::row_groups)?.into_iter();
        let mut tasks = Vec::new();
        let (mut task, mut filled) = (Vec::new(), 0);
        for file in files {
            let row_groups = if is_large(file) { footers.next() } else { None };
            for (split, bytes) in self.splits(file, row_groups, target)? {
                if filled > 0 && filled + bytes / 2 > target {
                    tasks.push(std::mem::take(&mut task));
                    filled = 0;
                }
                task.push(split);
                filled += bytes + FILE_COST;
            }
        }
        tasks.push(task);
        Ok(tasks)
    }

    /// A file is cut only if its row groups are given.
    fn splits(
        &self,
        file: &DataFile,
        row_groups: Option<Vec<(u64, u64)>>,
        target: u64,
    ) -> redeal_common::Result<Vec<(Split, u64)>> {
        let columns = self.source.partitioning.columns.iter().map(|column| column.name().clone());
        let whole = Split {
            path: file.path.clone(),
            size: file.size,
            version: file.version.clone(),
            row_groups: Vec::new(),
            numbers: None,
            rows_in_file: file.rows,
            deleted_rows: self.snapshot.as_ref().map_or(Ok(Vec::new()), |snapshot| snapshot.deleted_rows(file))?,
            partition: columns
                .zip(file.partition.clone())
                .map(|(column, value)| PartitionValue { column, value })
                .collect(),
        };
        let Some(row_groups) = row_groups else { return Ok(vec![(whole, file.size)]) };
        let mut splits: Vec<(Split, u64)> = Vec::new();
        for (position, (_, bytes)) in (0..).zip(row_groups) {
            match splits.last_mut().filter(|(_, filled)| filled + bytes / 2 <= target) {
                Some((split, filled)) => {
                    split.row_groups.push(position);
                    *filled += bytes;
                }
                None => splits.push((Split { row_groups: vec![position], ..whole.clone() }, bytes)),
            }
        }
        Ok(splits)
    }
}
