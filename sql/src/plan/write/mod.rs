//! Plans the stages of a write: those of its query, whose last routes the rows, and one that writes
//! the files.

mod change_data;
mod changes;
mod columns;
mod rows;
mod text;
mod upsert;

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use redeal_common::Result;
use redeal_formats::columns::{TypeStyle, position_of};
use redeal_formats::{Type, encode_schema};
use redeal_proto::{RouteSink, RowLayout, WriteSink, sink};
use redeal_table::properties::{PrimaryKey, target_file_size};
use redeal_table::{Definition, Partitioning, Target};

use super::stage_list::StageList;
use crate::context::Context;
use crate::job::Overwrite;
use crate::logical::{Column, Query};
use crate::stage::Stage;
use crate::stages::{WriteEstimate, scanned_bytes, scanning_tasks};
pub(super) use changes::{Changes, plan_changes, stored};
pub(super) use columns::Naming;
use columns::{Fill, fill_columns};
pub(super) use upsert::{key_values, upsert};

/// Beyond this much input, one key may have so many rows that 32 bits of their hashes often collide.
const WHOLE_HASH_BYTES: u64 = 8 << 30;

/// Adds the stages that write a query's rows to a table. Returns the partitions that an
/// `INSERT OVERWRITE` of this shape replaces.
pub(super) fn plan_write(
    context: &Context,
    target: &Target,
    query: Query,
    naming: &Naming,
    stages: &mut StageList,
) -> Result<Overwrite> {
    plan_files(context, target, &target.definition, query, naming, stages)
}

/// Does the same for rows of a `definition` that may have further columns after the table's own.
fn plan_files(
    context: &Context,
    target: &Target,
    definition: &Definition,
    query: Query,
    naming: &Naming,
    stages: &mut StageList,
) -> Result<Overwrite> {
    let own_columns = 0..target.definition.schema.fields().len();
    let settings = &context.request.settings;
    let style = TypeStyle {
        stored: true,
        zone: &settings.timezone,
    };
    let column = |field: &Arc<Field>| {
        let is_nullable = field.is_nullable() && !PrimaryKey::names(definition, field.name());
        style.field(field).with_nullable(is_nullable)
    };
    let table: Fields = definition.schema.fields().iter().map(column).collect();
    let keys = definition.partition_positions();
    let mut fills = fill_columns(
        &table,
        &keys,
        &context.fields_of(&query.columns),
        naming,
        &mut context.notices.lock(),
    )?;
    let query = text::fit_text(&context.builder, target, own_columns, query, &mut fills)?;
    let rows = rows::shape(&context.builder, query, &table, &keys, &fills)?;
    let plan = stages.operators(context, rows.query)?;

    let carried = plan.schema();
    let carried = carried.fields().iter().skip(table.len());
    let carried =
        carried.map(|field| Arc::new(Field::new(field.name(), field.data_type().clone(), true)));
    let estimate = WriteEstimate {
        bytes: scanned_bytes(&plan),
        tasks: scanning_tasks(&plan).max(scanned_bytes(&plan) / settings.input_size),
        target_file_size: target_file_size(&definition.properties)?,
        is_partitioned: !keys.is_empty(),
        has_lanes: rows.keyed || rows.distinct,
    };
    let buckets = estimate.buckets();
    let layout = RowLayout {
        schema: encode_schema(&Schema::new(
            table.iter().cloned().chain(carried).collect::<Fields>(),
        )),
        table_columns: table.len() as u32,
        partition_columns: keys.iter().map(|at| *at as u32).collect(),
        order: rows.order,
        keyed: rows.keyed,
        distinct: rows.distinct,
        bucket_groups: buckets.bucket_groups,
        lanes: buckets.lanes,
        keeps_whole_hash: estimate.bytes > WHOLE_HASH_BYTES,
    };
    let compression = settings.compression_for(&definition.properties);
    let route = RouteSink {
        layout: Some(layout.clone()),
        compression: compression.into(),
        target_file_size: estimate.target_file_size,
        keys: rows.keys,
    };
    let routing_stage = stages.add(context, &plan, sink::Kind::Route(route))?;
    let footers = target.footers(&settings.timezone)?;
    let write = WriteSink {
        layout: Some(layout),
        table_root: target.files.folder.text()?,
        legacy_encoding: target.files.legacy_encoding,
        footer_marks: footers.marks,
        refuses_old_times: footers.drop_a_calendar,
        // Another engine in the session's zone would take an unmarked time for a local one.
        marks_utc: target.files.folders_hold_values && settings.timezone != "UTC",
        max_lengths: target.files.max_lengths.clone(),
        target_file_size: estimate.target_file_size,
        compression: compression.into(),
        allowed_paths: context.request.access.texts(),
        ..WriteSink::default()
    };
    let writers = Stage::without_plan(vec![routing_stage], sink::Kind::Write(write));
    stages.stages.push(writers);
    replaced(&definition.partitioning, &keys, &fills)
}

/// Returns a query that gives the values of a table's columns, but for its partition columns, in
/// their types. Also returns the partitions that an overwrite with this query replaces.
pub(super) fn stored_values(
    context: &Context,
    query: Query,
    table: &Fields,
    partitioning: &Partitioning,
    naming: &Naming,
) -> Result<(Query, Overwrite)> {
    let builder = &context.builder;
    let style = TypeStyle {
        stored: true,
        zone: &context.request.settings.timezone,
    };
    let table: &Fields = &table.iter().map(|field| style.field(field)).collect();
    let names = partitioning.names();
    let keys: Vec<_> = names
        .iter()
        .filter_map(|name| position_of(table, name))
        .collect();
    let given = context.fields_of(&query.columns);
    let fills = fill_columns(table, &keys, &given, naming, &mut context.notices.lock())?;
    let outputs = query.values();
    let mut computed = Vec::new();
    let mut columns = Vec::new();
    for at in (0..table.len()).filter(|at| !keys.contains(at)) {
        let field = &table[at];
        let given = fills[at].value(builder, &outputs);
        let data_type = Type::from_arrow(field.data_type());
        let value = stored(builder, given, field.name(), &data_type)?;
        columns.push(Column {
            name: field.name().as_str().into(),
            ..builder.column_for(value, field.name(), &mut computed)
        });
    }
    let plan = query.plan.extend_below_layout(computed);
    let replaced = replaced(partitioning, &keys, &fills)?;
    Ok((Query { plan, columns }, replaced))
}

/// Returns the partitions that an overwrite replaces: one if constants fill all partition columns,
/// and otherwise those that receive rows.
fn replaced(partitioning: &Partitioning, keys: &[usize], fills: &[Fill]) -> Result<Overwrite> {
    let value = |at: &usize| match &fills[*at] {
        // A column that the statement leaves out is filled with an untyped NULL, and names no
        // partition.
        Fill::Constant(value) if !value.data_type().is_null() => Some(Arc::clone(value)),
        _ => None,
    };
    let values: Option<Vec<_>> = keys.iter().map(value).collect();
    match values {
        Some(values) => Ok(Overwrite::Static(partitioning.of_row(&values, 0)?)),
        None => Ok(Overwrite::Dynamic),
    }
}
