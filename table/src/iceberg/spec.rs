//! Partition specs and sort orders, which refer to columns by their ids.

use arrow::datatypes::{DataType, Fields};
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Column;
use redeal_formats::columns::position_of;
use serde::{Deserialize, Serialize};

use super::metrics::field_at;
use super::schema::{id_of, path_to};
use super::values::Value;
use crate::interface::{DerivedPartition, SortTerm, Term, Transform};

/// The transform that always gives NULL. Version 1 puts it in the place of a dropped field.
const VOID: &str = "void";
/// The id before that of a table's first partition field.
pub(super) const NO_PARTITION_ID: i64 = 999;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Spec {
    pub spec_id: i64,
    pub fields: Vec<PartitionField>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct PartitionField {
    /// A transform of several columns has none.
    pub source_id: Option<i64>,
    /// Version 1 may leave it out.
    pub field_id: Option<i64>,
    #[serde(default)]
    pub name: String,
    pub transform: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct SortOrder {
    pub order_id: i64,
    pub fields: Vec<SortField>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct SortField {
    pub source_id: Option<i64>,
    transform: String,
    direction: String,
    null_order: String,
}

/// Returns `None` for a transform that redeal cannot compute.
pub(super) fn transform_named(name: &str) -> Option<Transform> {
    let parameter = |prefix| name.strip_prefix(prefix)?.strip_suffix(']')?.parse().ok();
    match name {
        "identity" => Some(Transform::Identity),
        "year" => Some(Transform::Year),
        "month" => Some(Transform::Month),
        "day" => Some(Transform::Day),
        "hour" => Some(Transform::Hour),
        _ => {
            let bucket = parameter("bucket[").filter(|count| *count > 0);
            let width = parameter("truncate[").filter(|width| *width > 0);
            (bucket.map(Transform::Bucket)).or(width.map(Transform::Truncate))
        }
    }
}

fn name_of(transform: Transform) -> String {
    match transform {
        Transform::Identity => "identity".into(),
        Transform::Bucket(count) => format!("bucket[{count}]"),
        Transform::Truncate(width) => format!("truncate[{width}]"),
        Transform::Year => "year".into(),
        Transform::Month => "month".into(),
        Transform::Day => "day".into(),
        Transform::Hour => "hour".into(),
    }
}

fn term_of(source_id: Option<i64>, transform: &str, columns: &Fields) -> Result<Term> {
    let unknown = || unsupported(format!("writing by the Iceberg transform {transform}"));
    let transform = transform_named(transform).ok_or_else(unknown)?;
    let id = source_id.ok_or_else(unknown)?;
    let path = path_to(columns, id).ok_or_else(|| {
        Error::invalid(format!(
            "the table is partitioned or sorted by the field {id}, which it lacks"
        ))
    })?;
    let term = Term {
        path: path.iter().map(|field| field.name().clone()).collect(),
        transform,
    };
    term.result_type(path[0].data_type())?;
    Ok(term)
}

/// Returns the id of a term's column or field. Refuses a term that cannot be computed.
fn source_of(term: &Term, columns: &Fields) -> Result<i64> {
    term.result_type(columns[term.position_in(columns)?].data_type())?;
    let id = field_at(columns, &term.path).and_then(id_of);
    id.ok_or_else(|| Error::internal("a column has no id"))
}

impl PartitionField {
    pub fn is_identity(&self) -> bool {
        self.transform == "identity"
    }

    pub fn is_void(&self) -> bool {
        self.transform == VOID
    }

    fn computes_as(&self, other: &Self) -> bool {
        self.source_id == other.source_id && self.transform == other.transform
    }

    /// Returns the field's source as a condition names it.
    pub fn source_in(&self, columns: &Fields) -> Option<Column> {
        let path = path_to(columns, self.source_id?)?;
        Some(Column {
            data_type: path.last()?.data_type().clone(),
            path: path.iter().map(|field| field.name().clone()).collect(),
        })
    }

    /// Returns the type of the field's values, given that of its source.
    pub fn result_type(&self, source: &DataType) -> Option<DataType> {
        if self.is_void() {
            return Some(source.clone());
        }
        transform_named(&self.transform)?.result_type(source)
    }
}

impl Spec {
    /// Makes the spec of some terms. A field keeps the id that it has in one of the `earlier` specs.
    pub fn of(terms: &[Term], columns: &Fields, earlier: &[Self], last_id: i64) -> Result<Self> {
        let is_time = |name: &str| ["year", "month", "day", "hour"].contains(&name);
        let mut last_id = last_id.max(NO_PARTITION_ID);
        let mut fields = Vec::<PartitionField>::new();
        for term in terms {
            let source_id = source_of(term, columns)?;
            let names = path_to(columns, source_id).unwrap_or_default();
            let source = Vec::from_iter(names.iter().map(|own| own.name().as_str())).join(".");
            let mut field = PartitionField {
                source_id: Some(source_id),
                field_id: None,
                name: match term.transform {
                    Transform::Identity => source,
                    Transform::Bucket(_) => format!("{source}_bucket"),
                    Transform::Truncate(_) => format!("{source}_trunc"),
                    period => format!("{source}_{}", name_of(period)),
                },
                transform: name_of(term.transform),
            };
            let repeats = |other: &PartitionField| {
                let are_times = is_time(&other.transform) && is_time(&field.transform);
                other.name == field.name || (are_times && other.source_id == field.source_id)
            };
            if fields.iter().any(repeats) {
                return Err(Error::invalid(format!(
                    "{term} repeats another partition of its column"
                )));
            }
            if !field.is_identity() && position_of(columns, &field.name).is_some() {
                return Err(Error::invalid(format!(
                    "{term} would have the name of the column `{}`",
                    field.name
                )));
            }
            let mut known = earlier.iter().flat_map(|spec| &spec.fields);
            match known.find(|other| other.computes_as(&field)) {
                Some(same) => field = same.clone(),
                None => {
                    last_id += 1;
                    field.field_id = Some(last_id);
                }
            }
            fields.push(field);
        }
        Ok(Self { spec_id: 0, fields })
    }

    /// Says whether all files of the spec are in one partition.
    pub fn is_unpartitioned(&self) -> bool {
        self.fields.iter().all(PartitionField::is_void)
    }

    /// Returns a partition for each field that is not void.
    pub fn derived_partitions(&self, columns: &Fields) -> Result<Vec<DerivedPartition>> {
        let derived = |field: &PartitionField| {
            Ok(DerivedPartition {
                name: field.name.clone(),
                term: term_of(field.source_id, &field.transform, columns)?,
            })
        };
        let fields = self.fields.iter().filter(|field| !field.is_void());
        fields.map(derived).collect()
    }

    /// Returns what a partition of another spec says of each of this spec's fields.
    pub fn project<'a>(
        &'a self,
        other: &'a Self,
        values: &'a [Value],
    ) -> impl Iterator<Item = Option<&'a Value>> {
        self.fields.iter().map(|field| {
            if field.is_void() {
                return Some(&Value::Null);
            }
            values.get(other.fields.iter().position(|own| own.computes_as(field))?)
        })
    }
}

impl SortOrder {
    pub fn of(keys: &[SortTerm], columns: &Fields) -> Result<Self> {
        let field = |key: &SortTerm| {
            let direction = if key.descending { "desc" } else { "asc" };
            let nulls = if key.nulls_first { "first" } else { "last" };
            Ok(SortField {
                source_id: Some(source_of(&key.term, columns)?),
                transform: name_of(key.term.transform),
                direction: direction.into(),
                null_order: format!("nulls-{nulls}"),
            })
        };
        Ok(Self {
            order_id: 0,
            fields: keys.iter().map(field).collect::<Result<_>>()?,
        })
    }

    pub fn terms(&self, columns: &Fields) -> Result<Vec<SortTerm>> {
        let key = |field: &SortField| {
            Ok(SortTerm {
                term: term_of(field.source_id, &field.transform, columns)?,
                descending: field.direction == "desc",
                nulls_first: field.null_order == "nulls-first",
            })
        };
        let fields = self.fields.iter().filter(|field| field.transform != VOID);
        fields.map(key).collect()
    }
}
