//! A table's partition folders, and the values that their names give.
//!
//! A key generator makes a folder's name from a row, and not every one can be undone. Where one
//! cannot, the table has no partition columns here, and its files give those values.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, Fields};
use redeal_common::{Error, Result};
use redeal_formats::columns::position_of;
use redeal_storage::{Access, Location, Tree};

use super::METADATA_FOLDER;
use super::config::Config;
use super::file_names::FileName;
use super::timeline::Timeline;
use crate::interface::{NULL_FOLDER, Partition, Partitioning};

const MARKER: &str = ".hoodie_partition_metadata";
/// Deeper than any real layout. It ends the walk through a cycle of symbolic links.
const MAX_DEPTH: usize = 32;

/// The names of the files in each partition's folder, by the folder's path below the table's.
pub(super) type Folders = BTreeMap<String, Vec<String>>;

/// Finds the folders that have Hudi's marker, or that a write in the timeline names.
pub(super) fn find_folders(
    root: &Location,
    tree: &Tree,
    timeline: &Timeline,
    access: &Access,
) -> Result<Folders> {
    let named = timeline.groups.keys();
    let mut found = Folders::from_iter(named.map(|path| (path.clone(), Vec::new())));
    let mut unvisited = vec![String::new()];
    while let Some(path) = unvisited.pop() {
        let folder = root.join(&path);
        access.check(&folder)?;
        let names = tree.names_in(&folder)?;
        if !path.is_empty() && names.iter().any(|name| name == METADATA_FOLDER) {
            continue;
        }
        let mut files = Vec::new();
        for name in names {
            if FileName::parse(&name).is_some() || !tree.is_folder(&folder.join(&name)) {
                files.push(name);
            } else if path.matches('/').count() == MAX_DEPTH {
                return Err(Error::data(format!(
                    "{folder} is more than {MAX_DEPTH} folders deep"
                )));
            } else if name != METADATA_FOLDER {
                unvisited.push(format!("{path}/{name}").trim_start_matches('/').into());
            }
        }
        if found.contains_key(&path) || files.iter().any(|name| name.starts_with(MARKER)) {
            found.insert(path, files);
        } else if let Some(name) = files.iter().find(|name| FileName::parse(name).is_some()) {
            return Err(Error::data(format!(
                "{folder} holds {name}, but lacks the {MARKER} of a Hudi partition"
            )));
        }
    }
    Ok(found)
}

/// The partition columns, and their values in each folder.
#[derive(Default)]
pub(super) struct Layout {
    pub partitioning: Partitioning,
    pub values: BTreeMap<String, Partition>,
}

impl Layout {
    pub fn of(config: &Config, columns: &Fields, folders: &Folders) -> Result<Self> {
        if let Some(layout) = Self::by_folder_names(config, columns, folders) {
            return Ok(layout);
        }
        config.check_among("hoodie.datasource.write.drop.partition.columns", &["false"])?;
        let values = folders.keys().map(|path| (path.clone(), Partition::new()));
        Ok(Self {
            partitioning: Partitioning::default(),
            values: values.collect(),
        })
    }

    fn by_folder_names(config: &Config, columns: &Fields, folders: &Folders) -> Option<Self> {
        let names = plain_partition_fields(config)?;
        let column = |name: &String| {
            let column = &columns[position_of(columns, name)?];
            let is_spelled_plainly = matches!(
                column.data_type(),
                DataType::Utf8
                    | DataType::Int32
                    | DataType::Int64
                    | DataType::Boolean
                    | DataType::Date32
            );
            is_spelled_plainly.then(|| column.clone())
        };
        let partitioning = Partitioning {
            columns: names.iter().map(column).collect::<Option<_>>()?,
        };
        let mut values = BTreeMap::new();
        for path in folders.keys() {
            let texts = values_in(path, &names, config)?;
            let value_of = |name: &str| {
                let at = names
                    .iter()
                    .position(|own| own.eq_ignore_ascii_case(name))?;
                Some(texts[at].as_str()).filter(|text| *text != NULL_FOLDER)
            };
            values.insert(path.clone(), partitioning.respell(value_of).ok()?);
        }
        Some(Self {
            partitioning,
            values,
        })
    }
}

pub(super) fn partition_fields(config: &Config) -> Vec<String> {
    config.list("hoodie.table.partition.fields")
}

/// Returns the partition fields, if folders are named after their values as they are.
fn plain_partition_fields(config: &Config) -> Option<Vec<String>> {
    let class = config
        .get("hoodie.table.keygenerator.class")
        .and_then(|class| {
            let name = class.strip_prefix("org.apache.hudi.keygen.")?;
            name.strip_suffix("KeyGenerator")
        });
    let generator = class.or(config.get("hoodie.table.keygenerator.type"))?;
    let generator = generator
        .to_lowercase()
        .replace("_avro", "")
        .replace("avro", "");
    if config.is_set("hoodie.datasource.write.slash.separated.date.partitioning") {
        return None;
    }
    let plain = |field: String| match (generator.as_str(), field.split_once(':')) {
        ("simple" | "complex", None) => Some(field),
        ("custom", Some((name, "SIMPLE" | "simple"))) => Some(name.to_owned()),
        _ => None,
    };
    partition_fields(config).into_iter().map(plain).collect()
}

/// Returns the text of each field's value in a folder's path, unless that is in doubt.
fn values_in(path: &str, fields: &[String], config: &Config) -> Option<Vec<String>> {
    // A value may hold slashes, which tells nothing apart if there is only one.
    let parts = match fields {
        [_] => vec![path],
        _ => path.split('/').collect(),
    };
    if parts.len() != fields.len() {
        return None;
    }
    let value = |(part, field): (&str, &String)| {
        let named = part.strip_prefix(&format!("{field}="));
        let text = match config.flag("hoodie.datasource.write.hive_style_partitioning") {
            Some(true) => named?,
            Some(false) | None if named.is_none() => part,
            None => named?,
            Some(false) => return None,
        };
        match config.flag("hoodie.datasource.write.partitionpath.urlencode") {
            Some(true) => Some(
                percent_encoding::percent_decode_str(text)
                    .decode_utf8()
                    .ok()?
                    .into(),
            ),
            None if text.contains('%') => None,
            _ => Some(text.to_owned()),
        }
    };
    parts.into_iter().zip(fields).map(value).collect()
}
