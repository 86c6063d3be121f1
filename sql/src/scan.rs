//! A pinned source as a DataFusion table: prunes its partitions and deals its files into tasks.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use redeal_common::Hasher;
use redeal_proto::{PartitionValue, Split};
use redeal_table::{
    DataFile, ParquetFile, Partition, PartitionFilter, Snapshot, Source, parse_partition_values, position_of,
};

use crate::errors::to_datafusion;
use crate::input::PlannedScan;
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
    pub partitions: Vec<(PathBuf, PartitionFilter)>,
}

pub(crate) struct Table {
    pub name: String,
    pub source: Arc<Source>,
    pub snapshot: Option<Arc<Snapshot>>,
    /// The source's schema as queries see it.
    pub schema: SchemaRef,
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
        let filter = self.partition_filter(state, filters)?;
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
        log.partitions.push((self.source.location.clone(), filter));

        Ok(Arc::new(InputExec::scan(&self.schema, projection, scan)?))
    }
}

impl Table {
    fn partition_schema(&self) -> SchemaRef {
        let fields = self.schema.fields();
        let positions = self.source.partitioning.columns.iter().filter_map(|column| position_of(fields, column.name()));
        Arc::new(Schema::new(positions.map(|at| Arc::clone(&fields[at])).collect::<Vec<_>>()))
    }

    fn partition_filter(&self, state: &dyn Session, filters: &[Expr]) -> Result<PartitionFilter> {
        let schema = self.partition_schema();
        let logical = DFSchema::try_from(Arc::clone(&schema))?;
        let predicates = filters.iter().map(|filter| state.create_physical_expr(filter.clone(), &logical));
        let predicates = predicates.collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(move |partitions| {
            let mut kept = vec![true; partitions.len()];
            // A filter that fails on some value prunes nothing. If a row reaches it, the task reports the error.
            for verdicts in predicates.iter().filter_map(|predicate| passing(predicate, &schema, partitions)) {
                kept.iter_mut().zip(verdicts).for_each(|(kept, passes)| *kept &= passes);
            }
            kept
        }))
    }

    fn snapshot_of(&self, files: &[&DataFile]) -> InputSnapshot {
        let mut listing = Hasher::default();
        for file in files {
            listing.field(&file.path).number(file.size).field(file.version.as_deref().unwrap_or_default());
        }
        InputSnapshot {
            location: self.source.location.display().to_string(),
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
        let mut tasks = Vec::new();
        let (mut task, mut filled) = (Vec::new(), 0);
        for file in files {
            for (split, bytes) in self.splits(file, target)? {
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

    fn splits(&self, file: &DataFile, target: u64) -> redeal_common::Result<Vec<(Split, u64)>> {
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
        if file.size <= target + target / 2 {
            return Ok(vec![(whole, file.size)]);
        }
        let mut splits: Vec<(Split, u64)> = Vec::new();
        let row_groups = ParquetFile::open(&file.path, file.size, file.version.as_deref())?.row_groups();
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

fn passing(predicate: &Arc<dyn PhysicalExpr>, schema: &SchemaRef, partitions: &[Partition]) -> Option<Vec<bool>> {
    let columns = schema.fields().iter().enumerate().map(|(at, field)| {
        parse_partition_values(field, partitions.iter().map(|partition| partition[at].as_deref())).ok()
    });
    let batch = RecordBatch::try_new(Arc::clone(schema), columns.collect::<Option<_>>()?).ok()?;
    let verdicts = predicate.evaluate(&batch).ok()?.into_array(partitions.len()).ok()?;
    Some(verdicts.as_boolean_opt()?.iter().map(|verdict| verdict == Some(true)).collect())
}
