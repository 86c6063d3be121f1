//! What must hold when a table's columns change, so that every engine still reads its rows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use redeal_common::{Error, Result};
use redeal_formats::columns::{key_and_value, position_of, sql_name};

use super::columns::{fields_by_id, flat_name, is_writable, parts_of};
use super::metadata::Metadata;
use super::name_mapping::extend_mapping;
use super::schema::id_of;
use crate::interface::properties::Properties;

const METRICS_OF_COLUMN: &str = "write.metadata.metrics.column.";
/// The starts of the properties that end with the path of a column.
const OF_COLUMN: [&str; 4] = [
    METRICS_OF_COLUMN,
    "write.parquet.bloom-filter-enabled.column.",
    "write.parquet.bloom-filter-fpp.column.",
    "write.parquet.stats-enabled.column.",
];

/// Returns the names that lead to each field, with dots between them.
fn paths_by_id(fields: &[FieldRef]) -> BTreeMap<i64, String> {
    let mut all = BTreeMap::new();
    for field in fields {
        let name = field.name();
        all.extend(id_of(field).map(|id| (id, name.clone())));
        let inner = paths_by_id(parts_of(field.data_type())).into_iter();
        all.extend(inner.map(|(id, path)| (id, format!("{name}.{path}"))));
    }
    all
}

fn is_promotion(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Int32, Int64) | (Float32, Float64) => true,
        (Decimal128(from, scale), Decimal128(to, same)) => from < to && scale == same,
        _ => false,
    }
}

/// Refuses a change of type that Iceberg's readers cannot follow.
pub(super) fn check_promotions(old: &Fields, new: &Fields) -> Result<()> {
    let now = fields_by_id(new);
    for (id, field) in fields_by_id(old) {
        let Some(present) = now.get(&id) else {
            continue;
        };
        let from = field.data_type();
        let to = present.data_type();
        let may_change = match from {
            DataType::Map(..) => parts_of(from).first() == parts_of(to).first(),
            _ => from == to || from.is_nested() || is_promotion(from, to),
        };
        if !may_change {
            return Err(Error::invalid(format!(
                "`{}` cannot change from {} to {} in an Iceberg table",
                field.name(),
                sql_name(from),
                sql_name(to)
            )));
        }
    }
    Ok(())
}

/// Gives each new field the id of its old namesake, if it can hold that one's values.
pub(super) fn with_ids_of(old: &Fields, new: &Fields) -> Fields {
    let with_id = |field: &FieldRef| {
        let kept = position_of(old, field.name()).and_then(|at| as_successor(&old[at], field));
        kept.unwrap_or_else(|| Arc::clone(field))
    };
    new.iter().map(with_id).collect()
}

fn as_successor(old: &Field, new: &Field) -> Option<FieldRef> {
    use DataType::*;
    let data_type = match (old.data_type(), new.data_type()) {
        (Struct(from), Struct(to)) => {
            let fields = with_ids_of(from, to);
            let keeps_any = fields.iter().any(|own| id_of(own).is_some());
            keeps_any.then_some(Struct(fields))?
        }
        (List(from), List(to)) => List(as_successor(from, to)?),
        (Map(from, _), Map(to, is_sorted)) => {
            let (old_key, old_value) = key_and_value(from)?;
            let (key, value) = key_and_value(to)?;
            let pair = vec![as_successor(old_key, key)?, as_successor(old_value, value)?];
            Map(
                Arc::new(Field::new_struct(to.name(), pair, false)),
                *is_sorted,
            )
        }
        (from, to) => {
            let holds = flat_name(from).ok()? == flat_name(to).ok()? || is_promotion(from, to);
            (holds && is_writable(old)).then(|| to.clone())?
        }
    };
    let mut field = new.clone().with_data_type(data_type);
    let id = id_of(old)?.to_string();
    (field.metadata_mut()).insert(PARQUET_FIELD_ID_META_KEY.into(), id);
    Some(Arc::new(field))
}

/// Refuses the names with which Iceberg's own library cannot load a table.
pub(super) fn check_names(table: &Metadata) -> Result<()> {
    let paths = paths_by_id(&table.schema(None)?.declared()?);
    let mut seen = HashSet::new();
    if let Some(path) = paths.values().find(|own| !seen.insert(own.to_lowercase())) {
        return Err(Error::invalid(format!(
            "two fields of an Iceberg table cannot both be known as `{path}`"
        )));
    }
    for field in table.partition_specs.iter().flat_map(|spec| &spec.fields) {
        let clashes = |(id, path)| path == &field.name && Some(id) != field.source_id.as_ref();
        if paths.iter().any(clashes) {
            return Err(Error::invalid(format!(
                "`{}` is the name of one of the table's partitions, or once was",
                field.name
            ))
            .with_hint("give the column another name"));
        }
    }
    Ok(())
}

/// Brings the properties that name columns up to date with a change of the columns.
pub(super) fn follow_columns(
    properties: &mut Properties,
    old: &Fields,
    new: &Fields,
) -> Result<()> {
    let now = paths_by_id(new);
    let mut moved = Properties::new();
    for (id, path) in paths_by_id(old) {
        // A replacement may have put another column in this one's place.
        let present = now.get(&id).or(now.values().find(|own| **own == path));
        for start in OF_COLUMN {
            if let Some(value) = properties.remove(&format!("{start}{path}")) {
                moved.extend(present.map(|path| (format!("{start}{path}"), value)));
            }
        }
    }
    properties.extend(moved);
    extend_mapping(properties, new)
}

/// Refuses a new property that sets the metrics of a column which the table lacks.
pub(super) fn check_names_column(key: &str, columns: &Fields) -> Result<()> {
    let Some(name) = key.strip_prefix(METRICS_OF_COLUMN) else {
        return Ok(());
    };
    if paths_by_id(columns).values().any(|path| path == name) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{key} names no column of the table"
    )))
}

/// Refuses to restore rows which the table's present columns would not show as they were.
pub(super) fn check_may_restore(then: &Fields, now: &Fields) -> Result<()> {
    let refuse = |name: &str, cause: &str| {
        let message = format!("RESTORE keeps an Iceberg table's columns, and `{name}` {cause}");
        Err(Error::invalid(message)
            .with_hint("use CREATE OR REPLACE TABLE t AS SELECT * FROM t VERSION AS OF …"))
    };
    let present = fields_by_id(now);
    for (id, path) in paths_by_id(then) {
        if !present.contains_key(&id) {
            return refuse(&path, "has been dropped or replaced since that version");
        }
    }
    match first_newly_required(then, now) {
        Some(field) => refuse(field.name(), "has become NOT NULL since that version"),
        None => Ok(()),
    }
}

fn first_newly_required<'a>(then: &[FieldRef], now: &'a [FieldRef]) -> Option<&'a FieldRef> {
    now.iter().find_map(|field| {
        let old = then.iter().find(|own| id_of(own) == id_of(field));
        if !field.is_nullable() && old.is_none_or(|own| own.is_nullable()) {
            return Some(field);
        }
        first_newly_required(parts_of(old?.data_type()), parts_of(field.data_type()))
    })
}
