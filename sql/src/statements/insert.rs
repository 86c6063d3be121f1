//! `INSERT` and `COPY … TO`.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use datafusion::sql::sqlparser::ast;
use redeal_common::Result;
use redeal_table::{Definition, Target, is_exported, position_of, with_fields_of};

use super::Planner;
use super::alter::with_column;
use super::create::partitioning;
use crate::syntax::{ColumnDefinition, Insert, visible_name};
use crate::write::{Naming, check_may_remove, plan_write};
use crate::{Overwrite, Plan, WritePlan};

impl Planner<'_> {
    pub(super) fn insert(&self, insert: Insert) -> Result<Plan> {
        let (catalog, snapshot) = (&self.catalog, self.catalog.existing(&insert.table)?);
        if let Some(skipped) = self.already_done(&insert.table, &snapshot)? {
            return Ok(skipped);
        }
        catalog.key.set(catalog.request.key(Some(snapshot.version)));
        let mut target = Target::existing(Arc::clone(&snapshot))?;
        let replaced =
            insert.replace_where.map(|condition| catalog.partitions_where(&snapshot.source, condition)).transpose()?;
        let replaces = insert.overwrite || replaced.is_some();
        if replaces {
            check_may_remove(&target)?;
        }
        let mut naming = Naming { partition: Vec::new(), columns: insert.columns, by_name: insert.by_name };
        for (column, value) in insert.partition {
            naming.partition.push((column, value.map(|value| catalog.constant(value)).transpose()?));
        }
        let query = catalog.logical_plan(insert.query)?;
        if catalog.request.settings.merge_schema {
            self.merge_schema(&mut target.definition, query.schema().fields(), &naming)?;
        }
        let (stages, shape) = plan_write(catalog, &target, query, &naming)?;

        let mut write = self.write(&insert.table, target);
        write.row_count_guard = catalog.request.settings.row_count_guard(&write.target.definition.properties)?;
        write.overwrite = insert.overwrite.then_some(shape);
        if let Some((condition, partitions)) = replaced {
            write.overwrite = Some(Overwrite::Where(condition, partitions));
        }
        Ok(self.job(stages, write))
    }

    /// Adds the columns and struct fields that a write names and its table lacks.
    fn merge_schema(&self, table: &mut Definition, query: &Fields, naming: &Naming) -> Result<()> {
        let own_names = query.iter().map(|field| self.catalog.spellings.borrow().restore(visible_name(field.name())));
        let names: Vec<_> = if naming.by_name { own_names.collect() } else { naming.columns.clone() };
        for (name, given) in names.iter().zip(query) {
            let mut columns = table.schema.fields().to_vec();
            // A field that the table has may be given as a bare NULL.
            let given = given.as_ref().clone().with_name(name);
            let columns = match position_of(table.schema.fields(), name) {
                Some(at) if !columns[at].data_type().is_nested() => continue,
                Some(at) => {
                    let merged = with_fields_of(columns[at].data_type(), given.data_type());
                    let checked = self.storable(&Field::new(name, merged, true))?;
                    let merged = with_fields_of(columns[at].data_type(), checked.data_type());
                    columns[at] = Arc::new(columns[at].as_ref().clone().with_data_type(merged));
                    columns.into()
                }
                None => with_column(table.schema.fields(), &table.partitioning.names(), self.storable(&given)?),
            };
            table.schema = Arc::new(Schema::new(columns));
        }
        table.check()
    }

    pub(super) fn copy(
        &self,
        query: Box<ast::Query>,
        folder: &str,
        partition_columns: &[ColumnDefinition],
    ) -> Result<Plan> {
        let root = self.catalog.location(folder)?.resolved();
        self.catalog.request.access.check(&root)?;
        if is_exported(&root, self.transaction.as_deref())? {
            return Ok(Plan::Skipped { table: Some(folder.into()), version: None });
        }
        let query = self.catalog.logical_plan(query)?;
        let columns = self.stored_columns(query.schema().fields())?;
        let (naming, partitioning) = (Naming::all(&columns), partitioning(&columns, partition_columns)?);
        let schema = Arc::new(Schema::new(columns));
        let target =
            Target::new(Definition { root, schema, partitioning, properties: Default::default(), comment: None })?;
        let (stages, _) = plan_write(&self.catalog, &target, query, &naming)?;
        Ok(self.job(stages, WritePlan { is_export: true, ..self.write(folder, target) }))
    }
}
