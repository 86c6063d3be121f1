//! What a complete write says of itself, in JSON or, from version 8 on, in Avro.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use arrow::json::LineDelimitedWriter;
use redeal_common::{Error, Result};
use redeal_formats::columns::map_of;
use redeal_formats::{BatchSize, Columns, Format, Options, PinnedFile, Reading};
use redeal_storage::{Location, Node};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Commit {
    partition_to_write_stats: Option<BTreeMap<String, Vec<WrittenFile>>>,
    partition_to_replace_file_ids: Option<BTreeMap<String, Vec<String>>>,
    extra_metadata: Option<BTreeMap<String, Option<String>>>,
    operation_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenFile {
    path: Option<String>,
    file_size_in_bytes: Option<i64>,
}

impl Commit {
    pub fn read(file: &Location, is_avro: bool) -> Result<Self> {
        let json = if is_avro {
            avro_as_json(file)?
        } else {
            file.read()?.ok_or_else(|| vanished(file))?.into()
        };
        serde_json::from_slice(&json)
            .map_err(|error| Error::data(format!("{file} is damaged: {error}")))
    }

    /// Returns each written file by its path below the table's folder, with its size at the time.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let all = self.partition_to_write_stats.iter().flatten();
        all.flat_map(|(_, files)| files).filter_map(|file| {
            let size = file.file_size_in_bytes.unwrap_or(0).max(0);
            Some((file.path.as_deref()?, size.cast_unsigned()))
        })
    }

    /// Returns the partition and the id of each file group that the write has replaced.
    pub fn replaced_groups(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.partition_to_replace_file_ids.iter().flatten();
        all.flat_map(|(partition, ids)| ids.iter().map(|id| (partition.as_str(), id.as_str())))
    }

    pub fn extra(&self, key: &str) -> Option<&str> {
        let value = self.extra_metadata.as_ref()?.get(key)?.as_deref();
        value.filter(|value| !value.is_empty())
    }

    /// Says whether the write only reorganised files. Such a write may state an outdated schema.
    pub fn is_maintenance(&self) -> bool {
        let operation = self.operation_type.as_deref();
        matches!(
            operation,
            Some("CLUSTER" | "COMPACT" | "LOG_COMPACT" | "INDEX")
        )
    }
}

fn vanished(file: &Location) -> Error {
    Error::transient(format!(
        "{file} was archived while the table was being opened"
    ))
}

/// Returns the fields of an Avro file's record that [`Commit`] has, as they would be in JSON.
fn avro_as_json(file: &Location) -> Result<Vec<u8>> {
    let field = |name, data_type| Field::new(name, data_type, true);
    let lists_of = |item| map_of(DataType::Utf8, DataType::new_list(item, true));
    let written = Fields::from(vec![
        field("path", DataType::Utf8),
        field("fileSizeInBytes", DataType::Int64),
    ]);
    let fields = Fields::from(vec![
        field("partitionToWriteStats", lists_of(DataType::Struct(written))),
        field("partitionToReplaceFileIds", lists_of(DataType::Utf8)),
        field("extraMetadata", map_of(DataType::Utf8, DataType::Utf8)),
        field("operationType", DataType::Utf8),
    ]);
    let schema = Arc::new(Schema::new(fields.clone()));
    let mut json = LineDelimitedWriter::new(Vec::new());
    for_each_batch(file, Format::Avro, fields, |columns| {
        let rows = RecordBatch::try_new(Arc::clone(&schema), columns);
        rows.and_then(|rows| json.write(&rows)).map_err(Error::data)
    })?;
    Ok(json.into_inner())
}

/// Calls `visit` with some columns of one of the timeline's files, a batch at a time.
pub(super) fn for_each_batch(
    file: &Location,
    format: Format,
    fields: Fields,
    mut visit: impl FnMut(Vec<ArrayRef>) -> Result<()>,
) -> Result<()> {
    let (size, _) = Node::of_file(file)?.ok_or_else(|| vanished(file))?;
    let pinned = PinnedFile {
        path: &file.text()?,
        size,
        version: None,
    };
    let reading = Reading {
        format: Some(format),
        options: Options::default(),
        columns: Columns::Declared,
        fields,
    };
    let batch = BatchSize::default();
    let mut rows = reading.rows(pinned, None, &reading.fields, batch)?;
    while let Some(columns) = rows.next_columns()? {
        visit(columns)?;
    }
    Ok(())
}
