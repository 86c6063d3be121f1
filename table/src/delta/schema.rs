//! A table's columns as a Delta log spells them.

use arrow::datatypes::{Fields, Schema};
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use delta_kernel::schema::StructType;
use redeal_common::{Error, Result};
use redeal_formats::{MAPPING_ID, PHYSICAL_NAME};
use serde_json::{Value, json};

/// Returns columns as a `schemaString`'s JSON. Keeps what the `old` schema says about each field,
/// and records each type that has widened since.
pub(crate) fn to_json(columns: &Fields, old: Option<&Value>) -> Result<Value> {
    let schema: StructType = (&Schema::new(columns.clone()))
        .try_into_kernel()
        .map_err(Error::invalid)?;
    let mut json = serde_json::to_value(&schema).map_err(Error::internal)?;
    with_ids_as_numbers(&mut json);
    if let Some(old) = old {
        inherit(&mut json, old, "", &mut Vec::new());
    }
    Ok(json)
}

/// Arrow's metadata holds only text, but the log holds the id of a field as a number.
fn with_ids_as_numbers(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(with_ids_as_numbers),
        Value::Object(members) => {
            if let Some(id) = members.get_mut(MAPPING_ID)
                && let Some(number) = id.as_str().and_then(|id| id.parse::<i64>().ok())
            {
                *id = number.into();
            }
            members.values_mut().for_each(with_ids_as_numbers);
        }
        _ => {}
    }
}

pub(crate) fn from_json(json: Value) -> Result<Fields> {
    let schema: StructType = serde_json::from_value(json).map_err(Error::data)?;
    let schema: Schema = (&schema).try_into_arrow().map_err(Error::data)?;
    Ok(schema.fields)
}

/// Copies the metadata of the fields in the type `old` to those in `new`, and adds each change of a
/// flat type to `changes`. Those belong to the nearest struct field, and `path` leads from that
/// field through lists and maps.
fn inherit(new: &mut Value, old: &Value, path: &str, changes: &mut Vec<Value>) {
    if new.is_string() {
        if new != old {
            let mut change = json!({"fromType": old, "toType": new});
            if let Some(path) = path.strip_prefix('.') {
                change["fieldPath"] = json!(path);
            }
            changes.push(change);
        }
        return;
    }
    for (key, name) in [
        ("elementType", "element"),
        ("keyType", "key"),
        ("valueType", "value"),
    ] {
        if let Some(part) = new.get_mut(key) {
            inherit(part, &old[key], &format!("{path}.{name}"), changes);
        }
    }
    let Some(fields) = new.get_mut("fields").and_then(Value::as_array_mut) else {
        return;
    };
    let Some(old_fields) = old["fields"].as_array() else {
        return;
    };
    for field in fields {
        let by_name = old_fields.iter().find(|old| old["name"] == field["name"]);
        let id = &field["metadata"][MAPPING_ID];
        let is_renamed = |old: &&Value| !id.is_null() && old["metadata"][MAPPING_ID] == *id;
        if let Some(old) = by_name.or_else(|| old_fields.iter().find(is_renamed)) {
            inherit_field(field, old);
        }
    }
}

/// Gives a struct field the metadata of its `old` self. Only a new comment and a new mapping
/// override that.
fn inherit_field(field: &mut Value, old: &Value) {
    let new_metadata = std::mem::replace(&mut field["metadata"], old["metadata"].clone());
    for (key, value) in new_metadata.as_object().into_iter().flatten() {
        if ["comment", MAPPING_ID, PHYSICAL_NAME].contains(&key.as_str()) {
            field["metadata"][key] = value.clone();
        }
    }
    let mut changes = old["metadata"]["delta.typeChanges"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    inherit(&mut field["type"], &old["type"], "", &mut changes);
    if !changes.is_empty() {
        field["metadata"]["delta.typeChanges"] = changes.into();
    }
}
