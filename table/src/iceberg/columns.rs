//! A table's columns as statements declare and change them, and the schema that they make.
//!
//! Unlike the fields by which files are read, these keep `NOT NULL`, and have ids at every depth.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::columns::{key_and_value, sql_name};

use super::schema::{ICEBERG_TYPE, Schema, SchemaField, Type, flat_type, iceberg_type, id_of};

const COMMENT: &str = "comment";

impl Schema {
    pub fn declared(&self) -> Result<Fields> {
        declared_fields(&self.fields)
    }

    /// Makes the schema of some columns. A field without an id gets the next after `last_id`, in
    /// the order in which Iceberg's own library gives them out.
    pub fn of(columns: &Fields, last_id: &mut i32) -> Result<Self> {
        Ok(Self {
            id: 0,
            identifier_field_ids: Vec::new(),
            fields: schema_fields(columns, last_id)?,
        })
    }
}

fn declared_fields(fields: &[SchemaField]) -> Result<Fields> {
    let declare = |own: &SchemaField| {
        let mut field = declared_field(&own.name, own.id, own.required, &own.data_type)?;
        if let Some(doc) = &own.doc {
            field.metadata_mut().insert(COMMENT.into(), doc.clone());
        }
        Ok(field)
    };
    fields.iter().map(declare).collect()
}

fn declared_field(name: &str, id: i32, is_required: bool, own_type: &Type) -> Result<Field> {
    let mut metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
    let data_type = match own_type {
        Type::Flat(name) => {
            metadata.insert(ICEBERG_TYPE.into(), name.clone());
            flat_type(name).ok_or_else(|| unsupported(format!("the Iceberg type {name}")))?
        }
        Type::Struct { fields } => DataType::Struct(declared_fields(fields)?),
        Type::List {
            element_id,
            element,
            element_required,
        } => {
            let element = declared_field("element", *element_id, *element_required, element)?;
            DataType::List(Arc::new(element))
        }
        Type::Map {
            key_id,
            key,
            value_id,
            value,
            value_required,
        } => {
            let pair = vec![
                declared_field("key", *key_id, true, key)?,
                declared_field("value", *value_id, *value_required, value)?,
            ];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
    };
    Ok(Field::new(name, data_type, !is_required).with_metadata(metadata))
}

fn id_for(field: &Field, last_id: &mut i32) -> i32 {
    id_of(field).map_or_else(
        || {
            *last_id += 1;
            *last_id
        },
        |id| id as i32,
    )
}

fn schema_fields(fields: &Fields, last_id: &mut i32) -> Result<Vec<SchemaField>> {
    let ids = Vec::from_iter(fields.iter().map(|field| id_for(field, last_id)));
    let mut converted = Vec::new();
    for (field, id) in fields.iter().zip(ids) {
        let in_field = |error: Error| error.at(format!("`{}`", field.name()));
        converted.push(SchemaField {
            id,
            name: field.name().clone(),
            required: !field.is_nullable(),
            data_type: type_of(field, last_id).map_err(in_field)?,
            doc: field.metadata().get(COMMENT).cloned(),
            initial_default: Default::default(),
        });
    }
    Ok(converted)
}

fn type_of(field: &Field, last_id: &mut i32) -> Result<Type> {
    Ok(match field.data_type() {
        DataType::Struct(fields) if !fields.is_empty() => Type::Struct {
            fields: schema_fields(fields, last_id)?,
        },
        DataType::List(element) => Type::List {
            element_id: id_for(element, last_id),
            element: Box::new(type_of(element, last_id)?),
            element_required: !element.is_nullable(),
        },
        DataType::Map(entries, _) if let Some((key, value)) = key_and_value(entries) => Type::Map {
            key_id: id_for(key, last_id),
            value_id: id_for(value, last_id),
            key: Box::new(type_of(key, last_id)?),
            value: Box::new(type_of(value, last_id)?),
            value_required: !value.is_nullable(),
        },
        own if flat_type(iceberg_type(field)).as_ref() == Some(own) => {
            Type::Flat(iceberg_type(field).into())
        }
        own => Type::Flat(flat_name(own)?),
    })
}

/// Iceberg has no narrower number than an INT.
pub(super) fn flat_name(data_type: &DataType) -> Result<String> {
    use DataType::*;
    let name = match data_type {
        Boolean => "boolean",
        Int8 | Int16 | Int32 => "int",
        Int64 => "long",
        Float32 => "float",
        Float64 => "double",
        Date32 => "date",
        Timestamp(_, None) => "timestamp",
        Timestamp(_, Some(_)) => "timestamptz",
        Utf8 => "string",
        Binary => "binary",
        Decimal128(precision, scale) => return Ok(format!("decimal({precision}, {scale})")),
        other => {
            let name = sql_name(other);
            return Err(unsupported(format!("{name} in an Iceberg table")));
        }
    };
    Ok(name.into())
}

/// Returns the fields of a struct, the element of a list, or the key and the value of a map.
pub(super) fn parts_of(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(element) => std::slice::from_ref(element),
        DataType::Map(entries, _) => parts_of(entries.data_type()),
        _ => &[],
    }
}

/// Returns the fields at every depth.
pub(super) fn fields_by_id(fields: &[FieldRef]) -> BTreeMap<i64, &Field> {
    let mut all = BTreeMap::new();
    for field in fields {
        all.extend(id_of(field).map(|id| (id, field.as_ref())));
        all.extend(fields_by_id(parts_of(field.data_type())));
    }
    all
}

/// Says whether a file's values of this field have the type that queries see.
pub(super) fn is_writable(field: &Field) -> bool {
    let name = iceberg_type(field);
    !(["uuid", "time", "unknown"].contains(&name)
        || name.starts_with("fixed[")
        || name.ends_with("_ns"))
}

/// Refuses to write rows that have a type which redeal only reads.
pub(super) fn check_is_writable(columns: &Fields) -> Result<()> {
    match fields_by_id(columns).values().find(|own| !is_writable(own)) {
        Some(field) => Err(unsupported(format!(
            "writing `{}`, whose Iceberg type is {},",
            field.name(),
            iceberg_type(field)
        ))),
        None => Ok(()),
    }
}
