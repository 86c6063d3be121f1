//! Iceberg's schemas, as Arrow fields that say how files hold them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::{map_of, timestamp_type};
use redeal_formats::{NAMES_WITHOUT_ID, VALUE_IF_ABSENT, field_id};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::name_mapping::NameMapping;

/// The key of a field's metadata that holds Iceberg's name for its type, if that is flat.
pub(super) const ICEBERG_TYPE: &str = "iceberg.type";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename = "struct", rename_all = "kebab-case")]
pub(super) struct Schema {
    #[serde(rename = "schema-id", default)]
    pub id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub identifier_field_ids: Vec<i64>,
    pub fields: Vec<SchemaField>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SchemaField {
    pub id: i32,
    pub name: String,
    #[serde(default)]
    pub required: bool,
    #[serde(rename = "type")]
    pub data_type: Type,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    /// The field's value in the rows from before it was added.
    #[serde(rename = "initial-default", default)]
    #[serde(skip_serializing_if = "Value::is_null")]
    pub initial_default: Value,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "lowercase",
    rename_all_fields = "kebab-case"
)]
pub(super) enum Type {
    Struct {
        fields: Vec<SchemaField>,
    },
    List {
        element_id: i32,
        element: Box<Type>,
        element_required: bool,
    },
    Map {
        key_id: i32,
        key: Box<Type>,
        value_id: i32,
        value: Box<Type>,
        value_required: bool,
    },
    #[serde(untagged)]
    Flat(String),
}

impl Schema {
    /// Returns the columns as a scan reads them from files.
    pub fn columns(&self, mapping: &NameMapping) -> Result<Fields> {
        let columns = self.fields.iter();
        columns.map(|column| column.to_arrow(mapping)).collect()
    }
}

impl SchemaField {
    fn to_arrow(&self, mapping: &NameMapping) -> Result<Field> {
        let in_field = |error: Error| error.at(format!("`{}`", self.name));
        let data_type = self.data_type.to_arrow(mapping).map_err(in_field)?;
        let mut metadata = HashMap::new();
        let mut note = |key: &str, value: String| {
            metadata.insert(key.to_owned(), value);
        };
        note(PARQUET_FIELD_ID_META_KEY, self.id.to_string());
        if let Type::Flat(name) = &self.data_type {
            note(ICEBERG_TYPE, name.clone());
        }
        if let Some(doc) = &self.doc {
            note("comment", doc.clone());
        }
        if let Some(names) = mapping.names_of(self.id) {
            note(NAMES_WITHOUT_ID, Value::from(names).to_string());
        }
        match &self.initial_default {
            Value::Null => {}
            _ if data_type.is_nested() || data_type == DataType::Binary => {
                return Err(in_field(unsupported(
                    "a default of a binary or nested type",
                )));
            }
            Value::String(text) => note(VALUE_IF_ABSENT, text.clone()),
            other => note(VALUE_IF_ABSENT, other.to_string()),
        }
        Ok(Field::new(&self.name, data_type, true).with_metadata(metadata))
    }
}

impl Type {
    fn to_arrow(&self, mapping: &NameMapping) -> Result<DataType> {
        Ok(match self {
            Self::Flat(name) => {
                flat_type(name).ok_or_else(|| unsupported(format!("the Iceberg type {name}")))?
            }
            Self::Struct { fields } if fields.iter().any(|own| !own.initial_default.is_null()) => {
                return Err(unsupported("a default for a field of a struct"));
            }
            Self::Struct { fields } => {
                let fields = fields.iter().map(|field| field.to_arrow(mapping));
                DataType::Struct(fields.collect::<Result<_>>()?)
            }
            Self::List { element, .. } => DataType::new_list(element.to_arrow(mapping)?, true),
            Self::Map { key, value, .. } => {
                map_of(key.to_arrow(mapping)?, value.to_arrow(mapping)?)
            }
        })
    }
}

pub(super) fn flat_type(name: &str) -> Option<DataType> {
    Some(match name {
        "unknown" => DataType::Null,
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" | "timestamp_ns" => timestamp_type(None),
        "timestamptz" | "timestamptz_ns" => timestamp_type(Some("UTC")),
        "string" | "uuid" => DataType::Utf8,
        _ if name == "binary" || name.starts_with("fixed[") => DataType::Binary,
        _ => {
            let digits = name.strip_prefix("decimal(")?.strip_suffix(')')?;
            let (precision, scale) = digits.split_once(',')?;
            let precision: u8 = precision.trim().parse().ok()?;
            let scale: u8 = scale.trim().parse().ok()?;
            let is_valid = (1..=38).contains(&precision) && scale <= precision;
            is_valid.then_some(DataType::Decimal128(precision, scale.cast_signed()))?
        }
    })
}

/// Returns Iceberg's name for the type of a flat field.
pub(super) fn iceberg_type(field: &Field) -> &str {
    (field.metadata().get(ICEBERG_TYPE)).map_or("", String::as_str)
}

pub(super) fn id_of(field: &Field) -> Option<i64> {
    field_id(field)?.parse().ok()
}

/// Returns the column and the fields of structs that lead to the field of an id.
pub(super) fn path_to(fields: &Fields, id: i64) -> Option<Vec<FieldRef>> {
    fields.iter().find_map(|field| {
        let mut path = match field.data_type() {
            _ if id_of(field) == Some(id) => Vec::new(),
            DataType::Struct(inner) => path_to(inner, id)?,
            _ => return None,
        };
        path.insert(0, Arc::clone(field));
        Some(path)
    })
}
