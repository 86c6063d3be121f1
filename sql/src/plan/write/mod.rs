//! Plans the stages of a write: those of its query, whose last routes the rows, and one that writes
//! the files.
//!
//! Three kinds of write take a shorter way. In `unshuffled`, the tasks that read files write the new
//! ones. In `kept`, writers read the files that they replace. In `ordered`, the shuffle to the
//! writers also serves an `ORDER BY`.

mod change_data;
mod changes;
mod columns;
mod derived;
mod kept;
mod ordered;
mod rows;
mod rules;
mod text;
mod unshuffled;
mod upsert;

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema};
use redeal_common::Result;
use redeal_formats::columns::TypeStyle;
use redeal_formats::{Type, encode_schema};
use redeal_proto::{Compression, OrcFiles, RouteSink, RowLayout, WriteSink, sink};
use redeal_table::properties::{PrimaryKey, property, target_file_size};
use redeal_table::{Definition, Target};

use super::stage_list::StageList;
use crate::context::Context;
use crate::job::Overwrite;
use crate::logical::{Column, Query};
use crate::settings::orc_codec_named;
use crate::stage::{Stage, Tasks};
use crate::stages::{WriteEstimate, scanned_bytes, scanning_tasks};
pub(super) use changes::{Changes, plan_changes, stored};
pub(super) use columns::Naming;
use columns::{Fill, fill_columns};
use derived::{replaced_in, with_hidden_columns};
pub(super) use kept::plan_compaction_in_place;
pub(super) use rules::Rules;
pub(super) use upsert::{key_values, upsert};

/// Beyond this much input, one key may have so many rows that 32 bits of their hashes often collide.
const WHOLE_HASH_BYTES: u64 = 8 << 30;

/// The ways that a write's rows may take to its writers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// The rows take the shortest way that gives well-sized files.
    Shortest,
    /// The rows are shuffled in their order, so that the writers can still be told how large their
    /// files are to be.
    Shuffle,
}

/// Adds the stages that write a query's rows to a table, by its rules. Returns the partitions that
/// an `INSERT OVERWRITE` of this shape replaces.
pub(super) fn plan_new_rows(
    context: &Context,
    target: &Target,
    query: Query,
    naming: &Naming,
    stages: &mut StageList,
) -> Result<Overwrite> {
    let files = NewFiles {
        rules: Rules::of(context, target)?,
        ..NewFiles::of(context, target, &target.definition)?
    };
    files.plan(query, naming, Way::Shortest, stages)
}

/// Adds the stages that write the rows of an export, or rows that their table has already.
pub(super) fn plan_write(
    context: &Context,
    target: &Target,
    query: Query,
    naming: &Naming,
    stages: &mut StageList,
) -> Result<()> {
    let files = NewFiles::of(context, target, &target.definition)?;
    files.plan(query, naming, Way::Shuffle, stages).map(drop)
}

/// The files that a job writes to a table.
struct NewFiles<'a> {
    context: &'a Context<'a>,
    target: &'a Target,
    /// The definition of the rows, which may have further columns after the table's own.
    given: &'a Definition,
    /// That definition with the hidden columns that the write adds to the rows.
    definition: Definition,
    /// The columns of the routed rows, in the types that files hold.
    columns: Fields,
    /// The rules that the rows must meet.
    rules: Rules,
}

impl<'a> NewFiles<'a> {
    fn of(context: &'a Context, target: &'a Target, given: &'a Definition) -> Result<Self> {
        let definition = with_hidden_columns(given)?;
        let style = TypeStyle {
            stored: true,
            zone: &context.request.settings.timezone,
        };
        let column = |field: &Arc<Field>| {
            let is_nullable = field.is_nullable() && !PrimaryKey::names(given, field.name());
            style.field(field).with_nullable(is_nullable)
        };
        Ok(Self {
            context,
            target,
            given,
            columns: definition.schema.fields().iter().map(column).collect(),
            definition,
            rules: Rules::default(),
        })
    }

    /// Does what [`plan_new_rows`] does.
    fn plan(
        &self,
        query: Query,
        naming: &Naming,
        way: Way,
        stages: &mut StageList,
    ) -> Result<Overwrite> {
        let context = self.context;
        let builder = &context.builder;
        let keys = self.definition.partition_positions();
        let mut fills = fill_columns(
            &self.columns[..self.given.schema.fields().len()].into(),
            &self.given.key_positions(),
            &context.fields_of(&query.columns),
            naming,
            &mut context.notices.lock(),
        )?;
        let query = self.rules.fill_omitted(builder, query, &mut fills)?;
        let has_one_partition = (self.given.deciding_positions()?)
            .iter()
            .all(|at| matches!(fills[*at], Fill::Constant(_)));
        let (query, order) = match way {
            Way::Shortest if has_one_partition => ordered::take_over(builder, query)?,
            _ => (query, None),
        };
        let own_columns = 0..self.target.definition.schema.fields().len();
        let query = text::fit_text(builder, self.target, own_columns, query, &mut fills)?;
        let rows = rows::shape(self, query, &fills)?;
        let plan = stages.operators(context, rows.query)?;

        let carried = plan.schema();
        let carried = carried.fields().iter().skip(self.columns.len());
        let carried = carried.map(|own| Field::new(own.name(), own.data_type().clone(), true));
        let mut layout = RowLayout {
            order: rows.order,
            keyed: rows.keyed,
            distinct: rows.distinct,
            ..self.layout(carried)
        };
        let file_size = self.target_file_size()?;
        let input_size = context.request.settings.input_size;
        if way == Way::Shortest
            && let Some(tasks) = unshuffled::tasks_for(&plan, &layout, file_size, input_size)
        {
            let stage = stages.add(context, &plan, sink::Kind::Write(self.sink(layout)?))?;
            stages.stages[stage as usize].branches[0].tasks = Tasks::Splits(tasks);
            return replaced_in(self.given, &fills);
        }

        let bytes = scanned_bytes(&plan);
        let mut sample = None;
        if let Some(order) = order {
            sample = order.plan_ranges(context, bytes, &mut layout, stages)?;
        } else {
            let estimate = WriteEstimate {
                bytes,
                tasks: scanning_tasks(&plan).max(bytes / input_size),
                target_file_size: file_size,
                is_partitioned: !keys.is_empty(),
                has_lanes: rows.keyed || rows.distinct,
            };
            let buckets = estimate.buckets();
            layout.bucket_groups = buckets.bucket_groups;
            layout.lanes = buckets.lanes;
            layout.keeps_whole_hash = bytes > WHOLE_HASH_BYTES;
        }
        let route = RouteSink {
            layout: Some(layout.clone()),
            compression: self.compression().into(),
            target_file_size: file_size,
            keys: rows.keys,
            sample,
        };
        let router = stages.add(context, &plan, sink::Kind::Route(route))?;
        for branch in &mut stages.stages[router as usize].branches {
            branch.broadcasts.extend(sample);
        }
        let writers = Stage::without_plan(vec![router], sink::Kind::Write(self.sink(layout)?));
        stages.stages.push(writers);
        replaced_in(self.given, &fills)
    }

    /// Returns the layout of rows that have these columns after the table's, and one bucket.
    fn layout(&self, carried: impl Iterator<Item = Field>) -> RowLayout {
        let fields = self.columns.iter().cloned().chain(carried.map(Arc::new));
        let keys = self.definition.partition_positions();
        RowLayout {
            schema: encode_schema(&Schema::new(fields.collect::<Fields>())),
            table_columns: self.columns.len() as u32,
            partition_columns: keys.iter().map(|at| *at as u32).collect(),
            bucket_groups: 1,
            lanes: 1,
            ..RowLayout::default()
        }
    }

    fn target_file_size(&self) -> Result<u64> {
        target_file_size(&self.definition.properties)
    }

    fn compression(&self) -> Compression {
        let settings = &self.context.request.settings;
        if self.target.files.is_orc {
            let named = property(&self.definition.properties, "orc.compress");
            return named
                .and_then(orc_codec_named)
                .unwrap_or(Compression::Snappy);
        }
        settings.compression_for(&self.definition.properties)
    }

    /// Returns the writers' sink. The job's scans must have been planned.
    fn sink(&self, layout: RowLayout) -> Result<WriteSink> {
        let request = self.context.request;
        let timezone = &request.settings.timezone;
        let files = &self.target.files;
        let footers = self.target.footers(timezone)?;
        Ok(WriteSink {
            layout: Some(layout),
            file_schema: (self.target.as_in_files(&self.columns))
                .map(|columns| encode_schema(&Schema::new(columns)))
                .unwrap_or_default(),
            table_root: files.folder.text()?,
            orc: files.is_orc.then(|| OrcFiles {
                zone: timezone.clone(),
            }),
            legacy_encoding: files.legacy_encoding,
            footer_marks: footers.marks,
            refuses_old_times: footers.drop_a_calendar,
            // Another engine in the session's zone would take an unmarked time for a local one.
            marks_utc: files.folders_hold_values && timezone != "UTC",
            max_lengths: files.max_lengths.clone(),
            target_file_size: self.target_file_size()?,
            compression: self.compression().into(),
            allowed_paths: request.access.texts(),
            ..WriteSink::default()
        })
    }
}

/// Returns a query that gives the values of a table's columns, but for its partition columns, in
/// their types. Also returns the partitions that an overwrite with this query replaces.
pub(super) fn stored_values(
    context: &Context,
    query: Query,
    definition: &Definition,
    naming: &Naming,
) -> Result<(Query, Overwrite)> {
    let builder = &context.builder;
    let style = TypeStyle {
        stored: true,
        zone: &context.request.settings.timezone,
    };
    let declared = definition.schema.fields().iter();
    let table: &Fields = &declared.map(|field| style.field(field)).collect();
    let keys = definition.partition_positions();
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
    let replaced = replaced_in(definition, &fills)?;
    Ok((Query { plan, columns }, replaced))
}
