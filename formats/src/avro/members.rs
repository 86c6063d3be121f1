//! Keeps files from being read together if one field of a union's struct would hold different types.

use std::collections::{BTreeMap, HashSet};

use redeal_common::{Error, Result};

use super::schema::{Kind, Schema, TypeId};

/// The name of each record, enum and fixed that is a member of a union, by its path in lower case.
#[derive(Default)]
pub(crate) struct Members(BTreeMap<String, String>);

impl Members {
    /// A named type is entered only where it first occurs, which bounds the walk.
    pub(super) fn of(schema: &Schema) -> Self {
        let mut members = BTreeMap::new();
        let mut seen = HashSet::new();
        let columns = schema.columns().iter().rev();
        let mut waiting: Vec<(String, TypeId)> = columns
            .map(|own| (own.name.to_lowercase(), own.data_type))
            .collect();
        while let Some((path, id)) = waiting.pop() {
            if !seen.insert(id) {
                continue;
            }
            match &schema[id].kind {
                Kind::Flat(_) | Kind::Enum { .. } => {}
                Kind::Array(part) | Kind::Map(part) => waiting.push((path, *part)),
                Kind::Record(fields) => {
                    for field in fields.iter().rev() {
                        let name = field.name.to_lowercase();
                        waiting.push((format!("{path}.{name}"), field.data_type));
                    }
                }
                Kind::Union(branches) => {
                    let own = schema.members(branches);
                    if let Some(only) = schema.widest(&own) {
                        waiting.push((path, only));
                        continue;
                    }
                    for (at, member) in own.into_iter().enumerate() {
                        let path = format!("{path}.member{at}");
                        if let Some(name) = schema[member].names.first() {
                            members.insert(path.clone(), name.clone());
                        }
                        waiting.push((path, member));
                    }
                }
            }
        }
        Self(members)
    }

    /// Adds the members of another file.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        for (path, name) in other.0 {
            let earlier = self.0.entry(path.clone()).or_insert_with(|| name.clone());
            if *earlier != name {
                return Err(Error::data(format!(
                    "`{path}` holds the type `{name}` here, but `{earlier}` in the files before"
                ))
                .with_hint("give the option avroSchema, to match the members of unions by name"));
            }
        }
        Ok(())
    }
}
