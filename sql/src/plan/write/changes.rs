//! The stages of a job that changes rows in place.
//!
//! One stage finds the changes: it keeps the new rows as its output, and reports the ids of the
//! rows that go. Unless the table records those as deletes, the files that hold them are then read
//! again without them. The writers do that themselves, unless those rows must be laid out anew or
//! written beside a change data feed. The new rows always take the usual way to the writers.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use redeal_common::{Result, StageId};
use redeal_formats::{Conversion, Reading, Type};
use redeal_proto::change_sink::Rule;
use redeal_proto::{ChangeSink, sink};
use redeal_table::{Target, all_partitions};

use super::change_data::{as_data, rows_of_changes, with_feed_columns};
use super::kept::{Kept, may_keep};
use super::rows::Layout;
use super::{Naming, NewFiles, Rules, Way};
use crate::context::Context;
use crate::input::{InputExec, PlannedScan};
use crate::logical::evaluate::Builtin;
use crate::logical::{
    BYTES_PER_ROW, Builder, Column, Expr, Kind, Plan, Query, RowSource, Statistics,
};
use crate::plan::stage_list::StageList;
use crate::stage::Tasks;
use crate::stages::scanned_bytes;

/// What `EXPLAIN` calls the rows that stay.
const SURVIVORS: &str = "the other rows of the files that change";

/// A query that finds a statement's changes, and how to read its rows.
pub(crate) struct Changes {
    /// The query. It gives the table's columns if it `adds_rows`, and those of the row that goes
    /// if it `feeds`. Then come that row's id, whether the new row is kept, and what the rule needs.
    pub query: Query,
    pub adds_rows: bool,
    /// Whether the changes go to the table's change data feed.
    pub feeds: bool,
    pub rule: Rule,
    /// The table's rules, which the new rows must meet.
    pub row_rules: Rules,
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
        feeds,
        rule,
        row_rules,
        layout,
    } = changes;
    let table = target.definition.schema.fields();
    let mut stages = StageList::default();
    let plan = stages.operators(context, query)?;
    let files = stages.numbered_files();
    let partition_columns = target.definition.partition_positions();
    let images = usize::from(adds_rows) + usize::from(feeds);
    let sink = sink::Kind::Change(ChangeSink {
        columns: (table.len() * images) as u32,
        feeds,
        rule: rule.into(),
        partition_columns: partition_columns.iter().map(|at| *at as u32).collect(),
        file_numbers: files
            .iter()
            .filter(|file| file.file_rank != file.file_number)
            .map(|file| (file.file_rank, file.file_number))
            .collect(),
    });
    let found = stages.add(context, &plan, sink)?;

    let builder = &context.builder;
    let arm = |columns: Vec<Column>, stage, tasks, reading| {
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
    let (mut columns, Layout { keys, order }) =
        layout.unwrap_or_else(|| (context.columns_for(table), Layout::default()));
    let mut arms = Vec::new();
    let mut kept = None;
    if let Some(base) = &target.base
        && !target.records_deletes()
        && !files.is_empty()
    {
        let reading = Arc::new(base.scan(&all_partitions())?.reading.clone());
        if !feeds && keys.is_empty() && order.is_empty() && may_keep(&target.definition, &files) {
            kept = Some(Kept {
                files,
                reading,
                finder: Some(found),
                name: SURVIVORS.into(),
            });
        } else {
            let tasks = Tasks::Survivors(found, files);
            let survivors = arm(context.columns_for(table), None, tasks, Some(reading));
            arms.push(if feeds {
                as_data(builder, survivors)
            } else {
                survivors
            });
        }
    }
    let of_finder = |columns| arm(columns, Some(found), Tasks::Buckets(vec![found]), None);
    let mut definition = target.definition.clone();
    if feeds {
        definition = with_feed_columns(&definition);
        let read = || {
            let rows = (0..images).flat_map(|_| context.columns_for(table));
            let marks = ["adds", "removes"].map(|name| builder.column(name, Type::Boolean));
            of_finder(rows.chain(marks).collect())
        };
        arms.extend(rows_of_changes(builder, read, table.len(), adds_rows));
    } else if adds_rows {
        arms.push(of_finder(context.columns_for(table)));
    }
    let new_files = NewFiles {
        rules: row_rules,
        ..NewFiles::of(context, target, &definition)?
    };
    if !arms.is_empty() {
        let all = definition.schema.fields();
        columns.extend(context.columns_for(all).drain(table.len()..));
        let plan = Plan::Distribute {
            input: Box::new(Plan::Union {
                arms,
                columns: columns.clone(),
            }),
            keys,
            order,
        };
        let rows = Query { plan, columns };
        new_files.plan(rows, &Naming::all(all), Way::Shuffle, &mut stages)?;
    }
    if let Some(kept) = kept {
        new_files.keep(kept, &mut stages)?;
    }
    if let Some(sink::Kind::Write(write)) = stages.stages.last_mut().map(|stage| &mut stage.sink) {
        write.has_change_data = feeds;
    }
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
        let name = self.stage.map_or(SURVIVORS.into(), |stage| {
            format!("the new rows of stage {stage}")
        });
        let scan = PlannedScan {
            name,
            tasks: self.tasks.clone(),
            bytes: self.bytes,
        };
        let mut input = InputExec::scan(Arc::clone(&self.schema), scan);
        input.stage = self.stage;
        input.reading = self.reading.clone();
        Ok((input, (0..self.schema.fields().len()).collect()))
    }

    fn statistics(&self, _: &[(Column, usize)], _: &[Expr]) -> Result<Statistics> {
        Ok(Statistics {
            rows: self.bytes as f64 / BYTES_PER_ROW,
            ..Statistics::default()
        })
    }
}
