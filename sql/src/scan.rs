//! A pinned source as a DataFusion table: prunes its partitions, files and row groups, and deals the rest into tasks.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::datatypes::{Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use redeal_common::Hasher;
use redeal_proto::{Extent, PartitionValue, ReadSet, Split};
use redeal_table::{Condition, DataFile, HiveTable, Location, Part, Snapshot, Source};

use crate::codec::encode_reading;
use crate::errors::to_datafusion;
use crate::input::PlannedScan;
use crate::prune::condition;
use crate::read_set::{partition_filter, partition_schema, read_set};
use crate::{InputExec, InputSnapshot, ROW_ID, Tasks};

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
    pub changed_partitions: Option<ReadSet>,
    /// The files whose rows are read with their ids, each whole.
    pub numbered: Vec<Split>,
}

#[derive(Clone)]
pub(crate) struct Table {
    pub name: String,
    pub source: Arc<Source>,
    pub snapshot: Option<Arc<Snapshot>>,
    /// Has the files, which the source then lacks.
    pub hive: Option<Arc<HiveTable>>,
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
        let is_useful =
            |filter: &Expr| self.is_on_keys(filter) || !condition(filter, &self.stored_schema()).is_trivial();
        let support = |filter: &&Expr| match is_useful(filter) && !filter.is_volatile() {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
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
        let (on_keys, others): (Vec<_>, Vec<_>) = filters.iter().cloned().partition(|filter| self.is_on_keys(filter));
        let read = read_set(state, &partition_schema(&self.source, &self.schema), &on_keys)?;
        let filter = partition_filter(&read, &self.timezone).map_err(to_datafusion)?;
        if let Some(hive) = &self.hive {
            let source = Arc::new(hive.files_in(&filter).map_err(to_datafusion)?);
            return Self { source, hive: None, ..self.clone() }.scan(state, projection, filters, None).await;
        }
        let condition = Condition::All(others.iter().map(|filter| condition(filter, &self.stored_schema())).collect());
        let partitions: Vec<_> = self.source.files.iter().map(|file| file.partition.clone()).collect();
        let files = self.source.files.iter().zip(filter(&partitions)).filter_map(|(file, kept)| kept.then_some(file));
        let files: Vec<_> =
            files.filter(|file| condition.is_trivial() || file.may_meet(&condition, &self.source.reading)).collect();

        let Dealt { files, tasks, bytes } = self.deal(&files, &condition).map_err(to_datafusion)?;
        let input = self.snapshot_of(&files);
        let mut numbered: Vec<_> = tasks.iter().flatten().filter(|_| self.schema.index_of(ROW_ID).is_ok()).collect();
        numbered.dedup_by_key(|split| split.file_number);
        let numbered = numbered.into_iter().map(|split| Split { extent: None, ..split.clone() }).collect();
        let name = format!("{}, {} of {} files", self.name, files.len(), self.source.files.len());
        let rows = files.iter().map(|file| file.rows).sum();
        let scan = PlannedScan { name, tasks: Tasks::Splits(tasks), bytes, rows };
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        log.inputs.push(input);
        if self.schema.index_of(ROW_ID).is_ok() {
            log.numbered = numbered;
            log.changed_partitions = Some(read);
        } else {
            log.partitions.push((self.source.location.clone(), read));
        }

        let mut input = InputExec::scan(&self.schema, projection, scan)?;
        input.reading = Some(Arc::new(self.source.reading.clone()));
        Ok(Arc::new(input))
    }
}

impl Table {
    fn is_on_keys(&self, filter: &Expr) -> bool {
        let (keys, columns) = (partition_schema(&self.source, &self.schema), filter.column_refs());
        !columns.is_empty() && columns.iter().all(|column| keys.index_of(&column.name).is_ok())
    }

    /// The columns whose values come from files.
    fn stored_schema(&self) -> Schema {
        let keys = partition_schema(&self.source, &self.schema);
        Schema::new(
            self.schema
                .fields()
                .iter()
                .filter(|field| keys.index_of(field.name()).is_err())
                .cloned()
                .collect::<Fields>(),
        )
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

    /// Packs files, or parts of them, into tasks in their order. The result depends on the files alone.
    fn deal<'a>(&self, files: &[&'a DataFile], condition: &Condition) -> redeal_common::Result<Dealt<'a>> {
        let total: u64 = files.iter().map(|file| file.size + FILE_COST).sum();
        let target = (total / TASKS_PER_SCAN).clamp(MIN_TASK_BYTES, MAX_TASK_BYTES);
        let may_be_pruned =
            |file: &DataFile| !condition.is_trivial() && (file.size > MIN_TASK_BYTES || !file.has_statistics());
        let is_opened = |file: &DataFile| file.size > target + target / 2 || may_be_pruned(file);
        let opened: Vec<_> = files.iter().copied().filter(|file| is_opened(file)).collect();
        let mut parts = self.source.reading.parts(&opened, target, condition)?.into_iter();

        let (mut dealt, mut filled) = (Dealt { files: Vec::new(), tasks: vec![Vec::new()], bytes: 0 }, 0);
        for file in files {
            let extent = |Part { extent, bytes }| (Some(Extent { start: extent.start, end: extent.end }), bytes);
            let parts: Vec<_> = match is_opened(file) {
                true => parts.next().into_iter().flatten().map(extent).collect(),
                false => vec![(None, file.size)],
            };
            if parts.is_empty() {
                continue;
            }
            let whole = self.split(file)?;
            dealt.files.push(file);
            for (extent, bytes) in parts {
                if filled > 0 && filled + bytes / 2 > target {
                    dealt.tasks.push(Vec::new());
                    filled = 0;
                }
                dealt.tasks.last_mut().into_iter().for_each(|task| task.push(Split { extent, ..whole.clone() }));
                (filled, dealt.bytes) = (filled + bytes + FILE_COST, dealt.bytes + bytes);
            }
        }
        Ok(dealt)
    }

    fn split(&self, file: &DataFile) -> redeal_common::Result<Split> {
        let values = self.source.partitioning.names().into_iter().zip(file.partition.clone());
        Ok(Split {
            path: file.path.clone(),
            size: file.size,
            version: file.version.clone(),
            rows_in_file: file.rows,
            reading: file.reading.as_deref().filter(|own| own.format != self.source.reading.format).map(encode_reading),
            file_number: self.source.files.element_offset(file).unwrap_or_default() as u32,
            deleted_rows: self.snapshot.as_ref().map_or(Ok(Vec::new()), |snapshot| snapshot.deleted_rows(file))?,
            partition: values.map(|(column, value)| PartitionValue { column, value }).collect(),
            ..Split::default()
        })
    }
}

struct Dealt<'a> {
    /// Those that any part is read of.
    files: Vec<&'a DataFile>,
    tasks: Vec<Vec<Split>>,
    bytes: u64,
}
