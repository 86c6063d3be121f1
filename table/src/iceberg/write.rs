//! A write to an Iceberg table while it is being planned.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields, Schema as ArrowSchema};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Condition;
use redeal_storage::Access;

use super::columns::{check_is_writable, fields_by_id};
use super::commit::{IcebergCommit, Plan, Read, Work};
use super::evolution::{
    check_may_restore, check_names, check_names_column, check_promotions, follow_columns,
};
use super::history::RESTORE;
use super::listing::Listing;
use super::metadata::{Metadata, location_of};
use super::pointer::Pointer;
use super::properties::{
    FORMAT_VERSION, check_allows_rows, check_allows_vacuum, check_may_set, check_values,
    for_planner, unwritable_version,
};
use super::schema::Schema;
use super::spec::SortOrder;
use super::table::{IcebergTable, definition_of};
use super::updates::Update;
use super::vacuum::check_folders;
use crate::interface::properties::{PrimaryKey, Properties};
use crate::interface::{
    ColumnRules, CommitHandle, Definition, Evolution, FileSpec, PendingWrite, Redefinition, Target,
    WriteIntent,
};

/// The folder that stands for that of a new table whose catalog has yet to choose one.
pub(super) const UNKNOWN_FOLDER: &str = "/the catalog's choice";

/// What a write starts from.
pub(super) enum Origin {
    /// The table is created, with this metadata.
    New(Box<Metadata>),
    /// The write changes this snapshot.
    Kept(Arc<Listing>),
    /// The write takes the place of this snapshot, in a table with these updates.
    Replaced(Arc<Listing>, Vec<Update>),
}

pub(super) struct IcebergWrite {
    pointer: Pointer,
    origin: Origin,
    /// The table as the job plans its rows for it, unless the job alters it.
    start: Metadata,
    reads: Vec<Condition>,
    access: Access,
}

/// Returns as much of a table's metadata as a commit on top of a listing needs.
pub(super) fn base_of(listing: &Listing) -> Metadata {
    Metadata {
        current_schema_id: Some(listing.schema_id),
        ..listing.metadata.with_only(listing.snapshot.as_ref())
    }
}

pub(super) fn begin_change(table: Arc<IcebergTable>, pointer: Pointer) -> Result<Target> {
    let origin = Origin::Kept(Arc::clone(&table.listing));
    let mut target = IcebergWrite::begin(pointer, origin, &table.listing.access)?;
    target.base = Some(table);
    Ok(target)
}

/// Returns the definition of a table that may lack its location as yet.
fn define(table: &Metadata) -> Result<Definition> {
    let listing = Listing::new(Arc::new(table.located()), None, None, &Access::everywhere())?;
    Ok(definition_of(&listing))
}

impl Metadata {
    /// Returns the metadata with some location, even if the catalog has yet to choose it.
    pub fn located(&self) -> Self {
        let mut table = self.clone();
        if table.location.is_empty() {
            table.location = UNKNOWN_FOLDER.into();
        }
        table
    }
}

impl IcebergWrite {
    pub fn begin(pointer: Pointer, origin: Origin, access: &Access) -> Result<Target> {
        let start = match &origin {
            Origin::New(table) => Metadata::clone(table),
            Origin::Kept(listing) => base_of(listing),
            Origin::Replaced(listing, updates) => base_of(listing).updated(updates),
        };
        if start.format_version != 2 {
            return Err(unwritable_version(start.format_version));
        }
        if start.table_uuid.is_none() {
            return Err(Error::data(format!("{pointer} has no table-uuid")));
        }
        if !start.location.is_empty() {
            check_folders(&start, access)?;
        }
        let definition = define(&start)?;
        let files = FileSpec::plain(&location_of(&start.located().own_data_folder())?);
        let write = Self {
            pointer,
            origin,
            start,
            reads: Vec::new(),
            access: access.clone(),
        };
        Ok(Target::new(definition, None, files, write))
    }

    /// Refuses a new table that could take no rows.
    pub fn check_new_table(table: &Metadata) -> Result<()> {
        check_names(table)?;
        let columns = table.schema(None)?.declared()?;
        for key in table.properties.keys() {
            check_names_column(key, &columns)?;
        }
        check_definition(table)?;
        check_takes_rows(table)
    }

    /// Returns the updates that lead from the start to a definition.
    fn alterations(&self, definition: &Definition) -> Result<Vec<Update>> {
        let start = &self.start;
        let columns = definition.schema.fields();
        let old = start.schema(None)?;
        let mut updates = Vec::new();
        if *columns != old.declared()? {
            let mut last_id = self.last_id(columns);
            let schema = Schema {
                identifier_field_ids: old.identifier_field_ids.clone(),
                ..Schema::of(columns, &mut last_id)?
            };
            updates.extend(start.switch_schema(schema, last_id));
        }
        let old_order = start.default_sort_order().map(|own| own.terms(columns));
        if old_order.and_then(Result::ok).unwrap_or_default() != definition.sort_order {
            let order = SortOrder::of(&definition.sort_order, columns)?;
            updates.extend(start.switch_sort_order(order));
        }
        updates.extend(property_updates(
            &for_planner(start),
            &definition.properties,
        ));
        Ok(updates)
    }

    fn last_id(&self, columns: &Fields) -> i32 {
        let in_use = fields_by_id(columns).into_keys().map(|id| id as i32);
        in_use.fold(self.start.last_column_id, i32::max)
    }

    /// Refuses to drop a column to which something else in the table refers.
    fn check_keeps_used(&self, old: &Fields, new: &Fields) -> Result<()> {
        let table = &self.start;
        let kept = fields_by_id(new);
        for (id, field) in fields_by_id(old) {
            let mut partitions = table.partition_specs.iter().flat_map(|spec| &spec.fields);
            let mut keys = table
                .default_sort_order()
                .into_iter()
                .flat_map(|own| &own.fields);
            let cause = if kept.contains_key(&id) {
                continue;
            } else if partitions.any(|own| own.source_id == Some(id)) {
                "the table is partitioned by it, or once was"
            } else if keys.any(|own| own.source_id == Some(id)) {
                "the table's sort order uses it"
            } else if table.schema(None)?.identifier_field_ids.contains(&id) {
                "it is an identifier field"
            } else {
                continue;
            };
            let name = field.name();
            return Err(Error::invalid(format!(
                "`{name}` cannot be dropped: {cause}"
            )));
        }
        Ok(())
    }

    fn set_columns(&self, definition: &mut Definition, columns: &Fields) -> Result<()> {
        let old = definition.schema.fields();
        let columns = Schema::of(columns, &mut self.last_id(old))?.declared()?;
        check_promotions(old, &columns)?;
        self.check_keeps_used(old, &columns)?;
        let marks = definition.schema.metadata().clone();
        definition.schema = Arc::new(ArrowSchema::new_with_metadata(columns.clone(), marks));
        // A term names its column, which may have another name now.
        let spec = self.start.default_spec()?;
        if !definition.derived_partitions.is_empty() {
            definition.derived_partitions = spec.derived_partitions(&columns)?;
        }
        if let Some(order) = self.start.default_sort_order() {
            definition.sort_order = order.terms(&columns).unwrap_or_default();
        }
        Ok(())
    }

    fn work_of(&self, intent: WriteIntent) -> Result<(Work, &'static str)> {
        Ok(match (intent, &self.origin) {
            (_, Origin::Replaced(..)) => (Work::Replace, "CREATE OR REPLACE TABLE"),
            (WriteIntent::Create, _) => (Work::Create, "CREATE TABLE"),
            (_, Origin::New(_)) => (Work::Rows, "CREATE TABLE AS SELECT"),
            (WriteIntent::Insert { .. }, _) => (Work::Rows, "WRITE"),
            (WriteIntent::ChangeRows { operation, .. }, _) => {
                (Work::Rows, operation.unwrap_or("WRITE"))
            }
            (WriteIntent::Alter { operation }, _) => (Work::Alter, operation),
            (WriteIntent::Compact { files, operation }, _) => (Work::Compact(files), operation),
            (WriteIntent::Vacuum { retention_ms }, _) => {
                check_allows_vacuum(&self.start.properties)?;
                (Work::Vacuum { retention_ms }, "VACUUM")
            }
            (
                WriteIntent::Restore {
                    partitions: Some(_),
                    ..
                },
                _,
            ) => {
                return Err(unsupported("restoring some partitions of an Iceberg table")
                    .with_hint("use INSERT OVERWRITE … SELECT * FROM … VERSION AS OF … WHERE …"));
            }
            (WriteIntent::Restore { version, .. }, Origin::Kept(listing)) => {
                // Only the stand-in of a check lacks the version.
                let snapshot = listing.metadata.snapshot_of_version(version);
                if let Some(id) = snapshot.and_then(|own| own.schema_id) {
                    let then = listing.metadata.schema(Some(id))?.declared()?;
                    check_may_restore(&then, &listing.columns)?;
                }
                let snapshot_id = snapshot.map_or(0, |own| own.snapshot_id);
                (Work::Restore { snapshot_id }, RESTORE)
            }
        })
    }
}

fn property_updates(before: &Properties, after: &Properties) -> Vec<Update> {
    let mut updates = Vec::new();
    let mut changed = after.clone();
    changed.retain(|key, value| before.get(key) != Some(value));
    if !changed.is_empty() {
        updates.push(Update::SetProperties { updates: changed });
    }
    let gone = before.keys().filter(|key| !after.contains_key(*key));
    let removals = Vec::from_iter(gone.cloned());
    if !removals.is_empty() {
        updates.push(Update::RemoveProperties { removals });
    }
    updates
}

/// Checks what a job changes in a table, and returns the updates that must go with that.
fn consequences(before: &Metadata, after: &Metadata) -> Result<Vec<Update>> {
    let columns = after.schema(None)?.declared()?;
    for key in after.properties.keys() {
        if !before.properties.contains_key(key) {
            check_names_column(key, &columns)?;
        }
    }
    let layout = |own: &Metadata| (own.current_schema_id, own.default_spec_id);
    if layout(before) == layout(after) {
        return Ok(Vec::new());
    }
    check_names(after)?;
    let mut properties = after.properties.clone();
    follow_columns(&mut properties, &before.schema(None)?.declared()?, &columns)?;
    Ok(property_updates(&after.properties, &properties))
}

fn check_definition(table: &Metadata) -> Result<()> {
    check_values(&table.properties)?;
    PrimaryKey::of(&define(table)?).map(drop)
}

fn check_takes_rows(table: &Metadata) -> Result<()> {
    let columns = table.schema(None)?.declared()?;
    check_allows_rows(&table.properties)?;
    check_is_writable(&columns)?;
    table.default_spec()?.derived_partitions(&columns)?;
    let order = table.default_sort_order().map(|own| own.terms(&columns));
    order.transpose().map(drop)
}

impl PendingWrite for IcebergWrite {
    fn into_commit(
        self: Box<Self>,
        definition: Definition,
        intent: WriteIntent,
    ) -> Result<Box<dyn CommitHandle>> {
        let (work, operation) = self.work_of(intent)?;
        let alterations = self.alterations(&definition)?;
        let after = self.start.updated(&alterations);
        check_definition(&after)?;
        if matches!(
            work,
            Work::Create | Work::Rows | Work::Compact(_) | Work::Replace
        ) {
            check_takes_rows(&after)?;
        }
        let (base, listing, mut updates) = match self.origin {
            Origin::New(table) => (*table, None, Vec::new()),
            Origin::Kept(listing) => (base_of(&listing), Some(listing), Vec::new()),
            Origin::Replaced(listing, updates) => (base_of(&listing), Some(listing), updates),
        };
        updates.extend(alterations);
        match listing {
            Some(_) => updates.extend(consequences(&base, &after)?),
            None => Self::check_new_table(&after)?,
        }
        let plan = Plan {
            pointer: self.pointer,
            base,
            is_new: listing.is_none(),
            updates,
            work,
            operation: operation.into(),
            reads: self.reads.iter().map(Read::of).collect(),
        };
        Ok(Box::new(IcebergCommit::new(plan, listing, &self.access)?))
    }

    fn as_in_files(&self, definition: &Definition, columns: &Fields) -> Option<Fields> {
        let declared = definition.schema.fields();
        let column = |(at, own): (usize, &FieldRef)| {
            let known = Field::clone(declared.get(at).unwrap_or(own));
            known.with_nullable(own.is_nullable())
        };
        Some(columns.iter().enumerate().map(column).collect())
    }

    fn depend_on_rows(&mut self, conditions: &[Condition]) -> bool {
        self.reads.extend_from_slice(conditions);
        true
    }

    fn redefine(&self, definition: &mut Definition, change: &Redefinition) -> Result<()> {
        change.apply_to_comment(&mut definition.comment);
        match change {
            Redefinition::SetProperties(given) => {
                for (key, value) in *given {
                    check_may_set(key, value)?;
                    if key != FORMAT_VERSION {
                        definition.properties.insert(key.clone(), value.clone());
                    }
                }
            }
            Redefinition::UnsetProperties(keys) => {
                definition.properties.retain(|key, _| !keys.contains(key));
            }
            Redefinition::SortOrder(keys) => {
                let columns = definition.schema.fields();
                definition.sort_order = SortOrder::of(keys, columns)?.terms(columns)?;
            }
            Redefinition::Columns(alter) => {
                let columns = alter(&ColumnRules {
                    columns: definition.schema.fields(),
                    partition_columns: &[],
                    evolution: Evolution {
                        may_widen: true,
                        by_position: false,
                    },
                    pads_chars: false,
                    is_mapped: true,
                })?;
                self.set_columns(definition, &columns)?;
            }
        }
        Ok(())
    }
}
