//! The writes that give a table a whole new definition.

use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Result, unsupported};
use redeal_storage::Access;

use super::columns::fields_by_id;
use super::evolution::with_ids_of;
use super::listing::Listing;
use super::metadata::Metadata;
use super::pointer::Pointer;
use super::properties::{FORMAT_VERSION, check_may_set};
use super::schema::Schema;
use super::spec::{NO_PARTITION_ID, SortOrder, Spec};
use super::table::{IcebergTable, MARK};
use super::updates::Update;
use super::write::{IcebergWrite, Origin, base_of};
use crate::interface::properties::Properties;
use crate::interface::{Definition, Target};

/// Where a new table is to be.
pub(crate) struct Birthplace {
    pub pointer: Pointer,
    /// The table's folder as its metadata will spell it. Only a REST catalog chooses one itself.
    pub location: Option<String>,
    /// Whether the job writes files into the table, and so needs to know its folder and its ids.
    pub gets_files: bool,
}

/// Starts the write that creates a table. The definition's root does not count.
pub(crate) fn begin_creation(
    place: Birthplace,
    definition: &Definition,
    properties: &[(String, String)],
    access: &Access,
) -> Result<Target> {
    let mut table = new_table(definition, given_properties(definition, properties)?)?;
    table.location = place.location.unwrap_or_default();
    if let Pointer::Rest(rest) = &place.pointer
        && place.gets_files
    {
        // A fault of the statement's must show before the catalog is asked.
        IcebergWrite::check_new_table(&table)?;
        table = rest.stage(&table)?;
    }
    IcebergWrite::begin(place.pointer, Origin::New(Box::new(table)), access)
}

/// Returns a table without rows in the place of an Iceberg table that a script would have defined.
pub(crate) fn stand_in(definition: &Definition) -> Result<Option<IcebergTable>> {
    if !definition.schema.metadata().contains_key(MARK) {
        return Ok(None);
    }
    let mut table = new_table(definition, definition.properties.clone())?;
    table.location = definition.root.text()?;
    let pointer = Pointer::Folder(table.location.clone());
    IcebergTable::latest(table, Ok(pointer), &Access::everywhere()).map(Some)
}

fn given_properties(definition: &Definition, given: &[(String, String)]) -> Result<Properties> {
    let mut properties = Properties::new();
    for (key, value) in given {
        check_may_set(key, value)?;
        properties.insert(key.clone(), value.clone());
    }
    properties.remove(FORMAT_VERSION);
    let comment = definition.comment.clone();
    properties.extend(comment.map(|text| ("comment".into(), text)));
    Ok(properties)
}

fn new_table(definition: &Definition, properties: Properties) -> Result<Metadata> {
    let columns = definition.schema.fields();
    let empty = Metadata {
        format_version: 2,
        table_uuid: Some(uuid::Uuid::new_v4().to_string()),
        last_updated_ms: chrono::Utc::now().timestamp_millis(),
        last_column_id: fields_by_id(columns).into_keys().max().unwrap_or(0) as i32,
        last_partition_id: NO_PARTITION_ID,
        properties,
        ..Metadata::default()
    };
    Ok(empty.updated(&redefinition(&empty, definition, columns)?))
}

/// Returns the updates that give a table these columns, and the partitions and the order of a
/// definition.
fn redefinition(table: &Metadata, new: &Definition, columns: &Fields) -> Result<Vec<Update>> {
    let mut last_id = table.last_column_id;
    let schema = Schema::of(columns, &mut last_id)?;
    let columns = schema.declared()?;
    let terms = Vec::from_iter(new.derived_partitions.iter().map(|own| own.term.clone()));
    let earlier = &table.partition_specs;
    let spec = Spec::of(&terms, &columns, earlier, table.last_partition_id)?;
    let mut updates = table.switch_schema(schema, last_id);
    updates.extend(table.switch_spec(spec));
    updates.extend(table.switch_sort_order(SortOrder::of(&new.sort_order, &columns)?));
    Ok(updates)
}

/// Starts the write of `CREATE OR REPLACE TABLE`. As in Spark, the table keeps the properties that
/// the statement does not give, and a column that stays or widens keeps its id.
pub(super) fn begin_replacement(
    old: &Arc<Listing>,
    pointer: Pointer,
    new: &Definition,
    properties: &[(String, String)],
) -> Result<Target> {
    let base = base_of(old);
    let columns = with_ids_of(&old.columns, new.schema.fields());
    let kept = fields_by_id(&columns);
    // Some readers cannot open a table in which any spec has lost a column.
    let mut fields = base.partition_specs.iter().flat_map(|spec| &spec.fields);
    if let Some(lost) = fields.find(|own| own.source_id.is_some_and(|id| !kept.contains_key(&id))) {
        return Err(unsupported(format!(
            "a replacement that drops or changes the column of the partition `{}`",
            lost.name
        ))
        .with_hint("use DROP TABLE and CREATE TABLE"));
    }
    let mut updates = redefinition(&base, new, &columns)?;
    updates.push(Update::SetProperties {
        updates: given_properties(new, properties)?,
    });
    let origin = Origin::Replaced(Arc::clone(old), updates);
    IcebergWrite::begin(pointer, origin, &old.access)
}
