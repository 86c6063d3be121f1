//! Finds the delete files that apply to each data file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use redeal_common::{Error, Result};
use redeal_formats::encode_schema;
use redeal_proto::Overlay;
use redeal_storage::Access;

use super::NAME;
use super::deletes::{DeleteFile, Equalities, Reference, Vector};
use super::manifests::{Content, Entry, PartitionKey};
use super::metadata::Metadata;
use super::schema::id_of;
use super::values::Value;

/// The id of the column of paths in a file of position deletes.
const FILE_PATH_ID: i64 = 2_147_483_546;
const VECTOR_FORMAT: &str = "PUFFIN";

/// The delete files of a scan, by the data files that they can apply to.
#[derive(Default)]
pub(super) struct DeleteIndex<'a> {
    by_path: HashMap<String, Vec<&'a Entry>>,
    by_partition: HashMap<&'a PartitionKey, Vec<&'a Entry>>,
    /// The equality deletes of a spec without partitions apply to every partition.
    global: Vec<&'a Entry>,
}

/// Returns the bounds of the paths that a file of position deletes holds.
fn paths_in(deletes: &Entry) -> Option<(String, String)> {
    if let Some(path) = deletes.referenced_file() {
        return Some((path.into(), path.into()));
    }
    match deletes.range(FILE_PATH_ID, &DataType::Utf8)? {
        (Value::Text(least), Value::Text(greatest)) => Some((least, greatest)),
        _ => None,
    }
}

impl<'a> DeleteIndex<'a> {
    pub fn add(&mut self, deletes: &'a Entry, metadata: &Metadata) -> Result<()> {
        let is_global = metadata.spec(deletes.partition.spec_id)?.is_unpartitioned();
        let list = match (deletes.content, paths_in(deletes)) {
            (Content::Data, _) => {
                let path = &deletes.path;
                return Err(Error::data(format!("a manifest of deletes lists {path}")));
            }
            (Content::EqualityDeletes, _) if is_global => &mut self.global,
            (Content::PositionDeletes, Some((least, greatest))) if least == greatest => {
                self.by_path.entry(least).or_default()
            }
            _ => self.by_partition.entry(&deletes.partition).or_default(),
        };
        list.push(deletes);
        Ok(())
    }

    /// Returns the delete files that apply to a data file.
    pub fn applying_to(&self, data: &Entry) -> impl Iterator<Item = &'a Entry> {
        let of_file = self.by_path.get(&data.path).into_iter().flatten();
        let of_partition = self.by_partition.get(&data.partition).into_iter().flatten();
        let candidates = of_file.chain(of_partition).chain(&self.global).copied();
        candidates.filter(move |deletes| applies(deletes, data))
    }

    /// Returns the overlay of a data file, if any deletes apply to it. `path_to` gives the column
    /// and the fields that lead to the field of an id.
    pub fn overlay(
        &self,
        data: &Entry,
        path_to: impl Fn(i64) -> Result<Vec<FieldRef>>,
        access: &Access,
    ) -> Result<Option<Overlay>> {
        let mut reference = Reference {
            data_file: data.path.clone(),
            ..Reference::default()
        };
        let mut by_ids = BTreeMap::<_, Vec<_>>::new();
        for deletes in self.applying_to(data) {
            let file = DeleteFile {
                path: deletes.location(access)?,
                rows: deletes.rows,
            };
            if deletes.format == VECTOR_FORMAT {
                let (start, length) = deletes.vector_place()?;
                let vector = Vector {
                    file,
                    start,
                    length,
                };
                if reference.vector.replace(vector).is_some() {
                    let path = &data.path;
                    return Err(Error::data(format!("{path} has two deletion vectors")));
                }
                continue;
            }
            deletes.check_is_parquet()?;
            match deletes.content {
                Content::EqualityDeletes => {
                    by_ids
                        .entry(deletes.equality_ids()?)
                        .or_default()
                        .push(file);
                }
                _ => reference.positions.push(file),
            }
        }
        // A vector holds all the positions that were deleted before it.
        if reference.vector.is_some() {
            reference.positions.clear();
        }
        for (ids, files) in by_ids {
            let paths = ids.iter().map(|id| path_to(*id)).collect::<Result<_>>()?;
            reference.equalities.push(equalities(paths, files));
        }
        if reference.is_empty() {
            return Ok(None);
        }
        Ok(Some(Overlay {
            format: NAME.into(),
            reference: serde_json::to_string(&reference).map_err(Error::internal)?,
            added_bytes: 0,
        }))
    }
}

/// A commit may delete rows of its own by their positions, but never by their values.
fn applies(deletes: &Entry, data: &Entry) -> bool {
    if deletes.content == Content::EqualityDeletes {
        return data.sequence < deletes.sequence;
    }
    let may_name_it = |(least, greatest)| (least..=greatest).contains(&data.path);
    data.sequence <= deletes.sequence && paths_in(deletes).is_none_or(may_name_it)
}

/// Each column is named after its id, since a dropped one may share its name with another.
fn equalities(paths: Vec<Vec<FieldRef>>, files: Vec<DeleteFile>) -> Equalities {
    let mut columns = BTreeMap::new();
    let mut keys = Vec::new();
    for path in paths {
        let name = id_of(&path[0]).unwrap_or_default().to_string();
        columns.insert(name.clone(), Field::clone(&path[0]).with_name(&name));
        let inner = path[1..].iter().map(|field| field.name().clone());
        keys.push([name].into_iter().chain(inner).collect());
    }
    let columns = Schema::new(Vec::from_iter(columns.into_values().map(Arc::new)));
    Equalities {
        columns: BASE64_STANDARD.encode(encode_schema(&columns)),
        keys,
        files,
    }
}
