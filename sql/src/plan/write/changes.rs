//! The stages of a job that changes rows in place.
//!
//! One stage finds the changes: it keeps the new rows as its output, and reports the ids of the
//! rows that go. Unless the table records those as deletes, the files that hold them are then read
//! again without them. Both kinds of rows take the usual way to the writers.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use redeal_common::{Result, StageId};
use redeal_formats::{Conversion, Reading, Type};
use redeal_proto::change_sink::Rule;
use redeal_proto::{ChangeSink, sink};
use redeal_table::{Target, all_partitions};

use super::rows::Layout;
use super::{Naming, plan_write};
use crate::context::Context;
use crate::input::{InputExec, PlannedScan};
use crate::logical::evaluate::Builtin;
use crate::logical::{Builder, Column, Expr, Kind, Plan, Query, RowSource};
use crate::plan::stage_list::StageList;
use crate::stage::Tasks;
use crate::stages::scanned_bytes;

/// A query that finds a statement's changes, and how to read its rows.
pub(crate) struct Changes {
    /// The query. It gives the table's columns if it `adds_rows`, then the id of a row that goes,
    /// whether the new row is kept, and what the rule needs.
    pub query: Query,
    pub adds_rows: bool,
    pub rule: Rule,
    /// How the files are laid out, in terms of these stand-ins for the table's columns.
    pub layout: Option<(Vec<Column>, Layout)>,
}

/// Plans the stages that find the changes and write the new files.
pub(in crate::plan) fn plan_changes(
    context: &Context,
    target: &Target,
    changes: Changes,
) -> Result<StageList> {
    let Changes {
        query,
        adds_rows,
        rule,
        layout,
    } = changes;
    let table = target.definition.schema.fields();
    let mut stages = StageList::default();
    let plan = stages.operators(context, query)?;
    let files = stages.numbered_files();
    let partition_columns = target.definition.partition_positions();
    let sink = sink::Kind::Change(ChangeSink {
        columns: if adds_rows { table.len() as u32 } else { 0 },
        rule: rule.into(),
        partition_columns: partition_columns.iter().map(|at| *at as u32).collect(),
        file_numbers: files
            .iter()
            .filter(|file| file.file_rank != file.file_number)
            .map(|file| (file.file_rank, file.file_number))
            .collect(),
    });
    let found = stages.add(context, &plan, sink)?;

    let arm = |stage, tasks, reading| {
        let columns = context.columns_for(table);
        let source = Arc::new(Rows {
            schema: context.scan_schema(&columns),
            stage,
            tasks,
            reading,
            bytes: scanned_bytes(&plan),
        });
        Query {
            plan: Plan::Scan {
                source,
                columns: columns.iter().cloned().zip(0..).collect(),
                filters: Vec::new(),
            },
            columns,
        }
    };
    let mut arms = Vec::new();
    if let Some(base) = &target.base
        && !target.records_deletes()
        && !files.is_empty()
    {
        let reading = Arc::new(base.scan(&all_partitions())?.reading.clone());
        arms.push(arm(None, Tasks::Survivors(found, files), Some(reading)));
    }
    if adds_rows {
        arms.push(arm(Some(found), Tasks::Buckets(vec![found]), None));
    }
    if arms.is_empty() {
        return Ok(stages);
    }
    let (columns, Layout { keys, order }) =
        layout.unwrap_or_else(|| (context.columns_for(table), Layout::default()));
    let plan = Plan::Distribute {
        input: Box::new(Plan::Union {
            arms,
            columns: columns.clone(),
        }),
        keys,
        order,
    };
    plan_write(
        context,
        target,
        Query { plan, columns },
        &Naming::all(table),
        &mut stages,
    )?;
    Ok(stages)
}

/// Converts a value to the type of the table's column or field that will hold it.
pub(crate) fn stored(builder: &Builder, value: Expr, name: &str, data_type: &Type) -> Result<Expr> {
    builder.placeholders.note_stored(&value, data_type);
    Conversion::Store.check(
        &value.data_type.to_arrow(&builder.zone),
        &data_type.to_arrow(&builder.zone),
        name,
    )?;
    if value.data_type == *data_type {
        return Ok(value);
    }
    Ok(builder.fold(Expr::new(
        Kind::Builtin(Builtin::Store(name.into())),
        vec![value],
        data_type.clone(),
    )))
}

/// Rows that the stage of changes decides.
struct Rows {
    schema: SchemaRef,
    stage: Option<StageId>,
    tasks: Tasks,
    reading: Option<Arc<Reading>>,
    bytes: u64,
}

impl RowSource for Rows {
    fn scan(&self, _: &[(Column, usize)], _: &[Expr]) -> Result<(InputExec, Vec<usize>)> {
        let name = self
            .stage
            .map_or("the other rows of the files that change".into(), |stage| {
                format!("the new rows of stage {stage}")
            });
        let scan = PlannedScan {
            name,
            tasks: self.tasks.clone(),
            bytes: self.bytes,
            rows: None,
        };
        let mut input = InputExec::scan(Arc::clone(&self.schema), scan);
        input.stage = self.stage;
        input.reading = self.reading.clone();
        Ok((input, (0..self.schema.fields().len()).collect()))
    }
}
