//! The names by which the files that were written without ids hold a table's fields.

use std::collections::HashMap;

use arrow::datatypes::FieldRef;
use redeal_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::columns::parts_of;
use super::schema::id_of;
use crate::interface::properties::Properties;

const NAME_MAPPING: &str = "schema.name-mapping.default";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Mapped {
    #[serde(rename = "field-id", skip_serializing_if = "Option::is_none")]
    id: Option<i64>,
    #[serde(default)]
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fields: Vec<Mapped>,
}

fn parse(json: &str) -> Result<Vec<Mapped>> {
    serde_json::from_str(json)
        .map_err(|error| Error::data(format!("{NAME_MAPPING} is damaged: {error}")))
}

/// The names of each field, by its id.
#[derive(Default)]
pub(super) struct NameMapping(HashMap<i64, Vec<String>>);

impl NameMapping {
    pub fn of(properties: &Properties) -> Result<Self> {
        let mut pending = parse(properties.get(NAME_MAPPING).map_or("[]", String::as_str))?;
        let mut mapping = Self::default();
        while let Some(Mapped { id, names, fields }) = pending.pop() {
            mapping.0.extend(id.map(|id| (id, names)));
            pending.extend(fields);
        }
        Ok(mapping)
    }

    pub fn names_of(&self, id: i32) -> Option<&[String]> {
        self.0.get(&id.into()).map(Vec::as_slice)
    }

    /// Says whether the table may have files that another format's writer has made.
    pub fn has_imports(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Adds the present names of some columns to a table's mapping, if it has one.
pub(super) fn extend_mapping(properties: &mut Properties, columns: &[FieldRef]) -> Result<()> {
    if let Some(json) = properties.get_mut(NAME_MAPPING) {
        let before = parse(json)?;
        let mut after = before.clone();
        add_names(&mut after, columns);
        if after != before {
            *json = serde_json::to_string(&after).map_err(Error::internal)?;
        }
    }
    Ok(())
}

/// A name stays with the field that had it first, since imported files hold that field by it.
fn add_names(siblings: &mut Vec<Mapped>, fields: &[FieldRef]) {
    for field in fields {
        let id = id_of(field);
        let is_taken = siblings.iter().any(|own| own.names.contains(field.name()));
        let at = match siblings.iter().position(|own| own.id == id) {
            Some(at) => at,
            None if is_taken => continue,
            None => {
                siblings.push(Mapped::default());
                siblings.len() - 1
            }
        };
        let mapped = &mut siblings[at];
        mapped.id = id;
        if !is_taken {
            mapped.names.push(field.name().clone());
        }
        add_names(&mut mapped.fields, parts_of(field.data_type()));
    }
}
