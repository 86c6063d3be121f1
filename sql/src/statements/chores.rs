//! The statements that look after a table: its duplicates, its files, its versions and its manifests.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Fields;
use datafusion::functions_aggregate::count::count_all;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast;
use redeal_common::{Error, Result};
use redeal_proto::change_sink::Rule;
use redeal_table::{Edit, Location, Source, Target, Vacuum, position_of, write_manifests};

use super::Planner;
use super::create::declared_columns;
use crate::dialect::normalized;
use crate::errors::invalid;
use crate::functions::Builtin;
use crate::properties::{FILE_RETENTION, Keys, retention, target_file_size};
use crate::read_set::everything;
use crate::syntax::{Chore, ColumnDefinition, TableName};
use crate::write::{Changes, Naming, check_may_remove, hidden, plan_write};
use crate::{Plan, WritePlan};

impl Planner<'_> {
    pub(super) fn chore(&self, named: &TableName, chore: Chore) -> Result<Plan> {
        let table = &TableName { options: Vec::new(), ..named.clone() };
        if !named.options.is_empty() && !matches!(chore, Chore::Restore) {
            return Err(Error::invalid("only a table's latest version can be changed"));
        }
        if let Chore::Convert { partition_columns, dry_run } = chore {
            return self.convert(table, &partition_columns, dry_run);
        }
        let target = match self.target(table)? {
            Ok(target) => target,
            Err(skipped) => return Ok(skipped),
        };
        let root = &target.definition.root;
        match chore {
            Chore::Deduplicate { condition, dry_run } => self.deduplicate(table, target, condition, dry_run),
            Chore::Compact { condition, only_vectors } => self.compact(table, target, condition, only_vectors),
            Chore::Vacuum { hours, dry_run } => self.vacuum(table, target, hours, dry_run),
            Chore::Restore => {
                check_may_remove(&target)?;
                let edit = Edit::restoring(&*self.catalog.existing(table)?, &*self.catalog.existing_as_of(named)?)?;
                Ok(self.job(
                    Vec::new(),
                    WritePlan { read: vec![everything()], ..self.editing(table, target, edit, "RESTORE") },
                ))
            }
            _ if self.is_explained => Ok(self.pass(format!("it would write the manifests of {table}"))),
            _ => {
                Ok(self.pass(format!("{table} has {} manifests", write_manifests(root, &self.catalog.request.access)?)))
            }
        }
    }

    fn editing(&self, table: &TableName, target: Target, edit: Edit, operation: &str) -> WritePlan {
        WritePlan { edit, operation: Some(operation.into()), ..self.write(table, target) }
    }

    fn deduplicate(
        &self,
        table: &TableName,
        target: Target,
        condition: Option<ast::Expr>,
        dry_run: bool,
    ) -> Result<Plan> {
        let (columns, partition_columns) = (target.definition.schema.fields().len(), target.partition_positions());
        let keys = Keys::of(&target.definition)?.unwrap_or(Keys {
            columns: (0..columns).collect(),
            order: None,
            is_table_wide: false,
        });
        let rows = self.catalog.numbered_rows(&target, &table.name)?;
        let plan = || {
            let all: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
            let newest = keys.order.map(|at| normalized(all[at].clone(), rows.schema())).transpose()?;
            // Among equals the choice follows the content, as in an upsert.
            let best_first =
                newest.into_iter().chain([Builtin::RowHash.call(all[..columns].to_vec()), all[columns].clone()]);
            let place = row_number()
                .partition_by(keys.values(&rows, &partition_columns)?)
                .order_by(best_first.map(|key| key.sort(false, false)).collect());
            let condition =
                condition.map_or(Ok(lit(true)), |condition| self.catalog.expression(condition, rows.schema()))?;
            let rows = LogicalPlanBuilder::from(rows).filter(condition)?.window([place.build()?.alias("#place")])?;
            let duplicates = rows.filter(hidden("#place").gt(lit(1_u64)))?;
            let partitions: Vec<_> = partition_columns.iter().map(|at| all[*at].clone()).collect();
            let result = match dry_run {
                false => duplicates.project([all[columns].clone(), lit(false)])?,
                true if partitions.is_empty() => duplicates.aggregate(partitions, [count_all().alias("duplicates")])?,
                true => duplicates
                    .aggregate(partitions.clone(), [count_all().alias("duplicates")])?
                    .sort(partitions.into_iter().map(|key| key.sort(true, true)))?,
            };
            self.catalog.analyze(result.build()?)
        };
        let plan = plan().map_err(invalid)?;
        if dry_run {
            return self.rows_of(&plan);
        }
        check_may_remove(&target)?;
        let changes = Changes { plan, adds_rows: false, rule: Rule::Each, layout: Vec::new() };
        let (stages, write) = self.changing(table, target, changes, "DEDUPLICATE")?;
        Ok(self.job(stages, write))
    }

    fn compact(
        &self,
        table: &TableName,
        target: Target,
        condition: Option<ast::Expr>,
        only_vectors: bool,
    ) -> Result<Plan> {
        let base = self.catalog.existing(table)?;
        let (source, size) = (&base.source, target_file_size(&target.definition.properties)?);
        let with_vectors =
            || (0..).zip(&source.files).filter(|(_, file)| file.has_vector()).map(|(at, _)| at).collect();
        let mut removed: Vec<u32> = if only_vectors { with_vectors() } else { Edit::compactable(source, size, 2) };
        if let Some(condition) = condition {
            let partitions = self.catalog.partitions_where(source, condition)?.1;
            removed.retain(|at| partitions.binary_search(&source.files[*at as usize].partition).is_ok());
        }
        if removed.is_empty() {
            return Ok(self.pass(format!("{table} has no files to rewrite")));
        }
        let chosen = Source {
            files: removed.iter().map(|at| source.files[*at as usize].clone()).collect(),
            ..Source::clone(source)
        };
        let rows = self.catalog.scan_of(&target, Arc::new(chosen), &table.name, false)?;
        // With one key for each partition, it gets as few files as its rows fit in.
        let together = LogicalPlanBuilder::from(rows).sort([Builtin::Distribute.call(vec![lit(0)]).sort(true, true)]);
        let rows = together.and_then(LogicalPlanBuilder::build).map_err(invalid)?;
        let (stages, _) = plan_write(&self.catalog, &target, rows, &Naming::all(source.schema.fields()))?;
        let mut edit = Edit::default();
        (edit.removed, edit.keeps_rows) = (removed, true);
        // Rows that others add meanwhile make no difference to it.
        let write = WritePlan {
            read: Vec::new(),
            ..self.editing(table, target, edit, if only_vectors { "REORG" } else { "OPTIMIZE" })
        };
        Ok(self.job(stages, write))
    }

    fn vacuum(&self, table: &TableName, target: Target, hours: Option<f64>, dry_run: bool) -> Result<Plan> {
        let usual = retention(&target.definition.properties, FILE_RETENTION)?;
        let kept = hours.map_or(usual, |hours| (hours * 3.6e6) as i64);
        if dry_run {
            let vacuum =
                Vacuum::list(&target.definition.root, None, chrono::Utc::now().timestamp_millis(), kept, false)?;
            return paths(&vacuum.due(&self.catalog.request.access)?).map(|rows| Plan::Answer(Some(rows)));
        }
        if kept < usual {
            self.catalog.notify(
                "jobs that began before the retention will fail, and older versions can no longer be read".into(),
            );
        }
        let mut edit = Edit::default();
        edit.vacuum = Some(kept);
        Ok(self.job(Vec::new(), self.editing(table, target, edit, "VACUUM START")))
    }

    pub(super) fn convert(
        &self,
        table: &TableName,
        partition_columns: &[ColumnDefinition],
        dry_run: bool,
    ) -> Result<Plan> {
        let catalog = &self.catalog;
        if let Some(snapshot) = catalog.snapshot_at(&catalog.root(table)?)? {
            return Ok(self
                .already_done(table, &snapshot)?
                .unwrap_or_else(|| self.pass(format!("{table} is a Delta table already"))));
        }
        if table.format() == Some("manifest") {
            return Err(Error::invalid("only a folder can be converted"));
        }
        let mut source = catalog.pinned(table)?.source;
        if let Some(mut files) = catalog.plain_files(table)?.filter(|_| !partition_columns.is_empty()) {
            let keys = declared_columns(partition_columns, &catalog.spellings.borrow())?;
            let others = source.schema.fields().iter().filter(|field| position_of(&keys, field.name()).is_none());
            files.partition_columns = keys.iter().map(|key| key.name().clone()).collect();
            files.declared = Some(others.chain(&keys).cloned().collect::<Fields>());
            source = Arc::new(files.open(&catalog.request.access, &mut Vec::new())?);
        }
        let properties = catalog.entry(table)?.map(|entry| entry.properties).unwrap_or_default();
        let (target, edit) = Edit::adopting(&source, properties).map_err(|error| {
            let keys = source.partitioning.names().join(", ");
            let partitioned = if keys.is_empty() { keys } else { format!(" PARTITIONED BY ({keys})") };
            error.with_hint(format!(
                "to rewrite the files, run CREATE TABLE new_table{partitioned} AS SELECT * FROM {table}"
            ))
        })?;
        catalog.notify(format!(
            "warning: once {table} is converted and changed, engines that list its folder will see replaced files too"
        ));
        if dry_run {
            let sizes: ArrayRef = Arc::new(source.files.iter().map(|file| file.size as i64).collect::<Int64Array>());
            let names: ArrayRef = Arc::new(StringArray::from_iter_values(source.files.iter().map(|file| &file.path)));
            return RecordBatch::try_from_iter([("path", names), ("size", sizes)])
                .map(|rows| Plan::Answer(Some(rows)))
                .map_err(Error::internal);
        }
        Ok(self.job(Vec::new(), self.editing(table, target, edit, "CONVERT")))
    }
}

/// The answer of a `VACUUM`.
pub fn paths(files: &[Location]) -> Result<RecordBatch> {
    let column: ArrayRef = Arc::new(StringArray::from_iter_values(files.iter().map(Location::to_string)));
    RecordBatch::try_from_iter([("path", column)]).map_err(Error::internal)
}
