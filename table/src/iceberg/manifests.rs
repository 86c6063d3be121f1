//! Manifest lists and manifests, which are Avro files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use redeal_common::{Error, Result, check_cancelled, unsupported};
use redeal_formats::{PinnedFile, for_each_avro_batch};
use redeal_storage::{Access, Location, Node};

use super::metadata::location_of;
use super::partitions::Spread;
use super::values::Value;

/// The status of an entry whose file the snapshot no longer has.
const DELETED: i64 = 2;

/// One record of an Avro file, or one inside it.
#[derive(Clone, Debug)]
struct Record {
    all: Arc<StructArray>,
    row: usize,
}

impl Record {
    fn each_of(all: StructArray) -> impl Iterator<Item = Self> {
        let all = Arc::new(all);
        (0..all.len()).map(move |row| Self {
            all: Arc::clone(&all),
            row,
        })
    }

    /// Returns the values of a field, unless this record's is absent or NULL.
    fn field(&self, name: &str) -> Option<&ArrayRef> {
        let values = self.all.column_by_name(name)?;
        values.is_valid(self.row).then_some(values)
    }

    fn number(&self, name: &str) -> Option<i64> {
        number_at(self.field(name)?, self.row)
    }

    fn text(&self, name: &str) -> Option<&str> {
        Some(self.field(name)?.as_string_opt::<i32>()?.value(self.row))
    }

    fn bytes(&self, name: &str) -> Option<&[u8]> {
        Some(self.field(name)?.as_binary_opt::<i32>()?.value(self.row))
    }

    fn list(&self, name: &str) -> Option<ArrayRef> {
        Some(self.field(name)?.as_list_opt::<i32>()?.value(self.row))
    }

    fn records(&self, name: &str) -> Option<impl Iterator<Item = Self> + use<>> {
        Some(Self::each_of(self.list(name)?.as_struct_opt()?.clone()))
    }

    /// Returns the pair of a column's id in a map by ids.
    fn pair(&self, map: &str, id: i64) -> Option<Self> {
        self.records(map)?.find(|own| own.number("key") == Some(id))
    }

    fn check_is_not_encrypted(&self) -> Result<()> {
        match self.bytes("key_metadata") {
            Some([_, ..]) => Err(unsupported("an encrypted Iceberg table")),
            _ => Ok(()),
        }
    }
}

fn number_at(values: &ArrayRef, row: usize) -> Option<i64> {
    match values.data_type() {
        DataType::Int32 => Some(values.as_primitive::<Int32Type>().value(row).into()),
        DataType::Int64 => Some(values.as_primitive::<Int64Type>().value(row)),
        _ => None,
    }
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::data(format!("an entry lacks its {name}")))
}

/// Calls `visit` with the records of a file, a batch at a time.
fn for_each_batch(
    file: &Location,
    size: u64,
    mut visit: impl FnMut(StructArray) -> Result<()>,
) -> Result<()> {
    let pinned = PinnedFile {
        path: &file.text()?,
        size,
        version: None,
    };
    for_each_avro_batch(pinned, |records| {
        check_cancelled()?;
        visit(records).map_err(|error| error.at(file))
    })
}

/// A manifest, as a manifest list describes it.
pub(super) struct Manifest {
    location: Location,
    size: u64,
    pub spec_id: i64,
    pub holds_deletes: bool,
    /// The sequence number of the files that state none of their own.
    sequence: i64,
    /// The number of the files that the snapshot has, if the list states it.
    pub live_files: Option<i64>,
    record: Record,
}

impl Manifest {
    pub fn all_in(list: &str, access: &Access) -> Result<Vec<Self>> {
        let list = location_of(list)?;
        access.check(&list)?;
        let missing = || Error::data(format!("the manifest list {list} does not exist"));
        let (size, _) = Node::of_file(&list)?.ok_or_else(missing)?;
        let mut manifests = Vec::new();
        for_each_batch(&list, size, |records| {
            for record in Record::each_of(records) {
                manifests.push(Self::of(record)?);
            }
            Ok(())
        })?;
        Ok(manifests)
    }

    fn of(record: Record) -> Result<Self> {
        record.check_is_not_encrypted()?;
        let number = |name| required(record.number(name), name);
        // Writers have had two names for each count.
        let count = |state: &str| {
            let count = record.number(&format!("{state}_files_count"));
            count.or_else(|| record.number(&format!("{state}_data_files_count")))
        };
        Ok(Self {
            location: location_of(required(record.text("manifest_path"), "path")?)?,
            size: number("manifest_length")?.cast_unsigned(),
            spec_id: number("partition_spec_id")?,
            holds_deletes: record.number("content").unwrap_or(0) != 0,
            sequence: record.number("sequence_number").unwrap_or(0),
            live_files: count("added")
                .zip(count("existing"))
                .map(|(added, existing)| added.saturating_add(existing)),
            record,
        })
    }

    /// Returns what the list says of one of the spec's fields, whose values have this type.
    pub fn spread(&self, field: usize, data_type: &DataType) -> Option<Spread> {
        let summary = self.record.records("partitions")?.nth(field)?;
        let bound = |name| Value::decode(summary.bytes(name)?, data_type);
        let has_nulls = summary.field("contains_null")?.as_boolean_opt()?;
        Some(Spread {
            range: bound("lower_bound").zip(bound("upper_bound")),
            has_nulls: has_nulls.value(summary.row),
            has_only_nulls: false,
        })
    }

    /// Reads the entries of the files that the snapshot has.
    pub fn live_entries(&self, access: &Access) -> Result<Vec<Entry>> {
        access.check(&self.location)?;
        let mut entries = Vec::new();
        for_each_batch(&self.location, self.size, |records| {
            let files = records.column_by_name("data_file");
            let files = required(files.and_then(AsArray::as_struct_opt), "file")?.clone();
            for (record, file) in Record::each_of(records).zip(Record::each_of(files)) {
                if required(record.number("status"), "status")? != DELETED {
                    let sequence = record.number("sequence_number").unwrap_or(self.sequence);
                    entries.push(Entry::of(file, self.spec_id, sequence)?);
                }
            }
            Ok(())
        })?;
        match self.live_files {
            Some(stated) if stated != entries.len() as i64 => Err(Error::data(format!(
                "{} has {} files, but its manifest list says {stated}",
                self.location,
                entries.len()
            ))),
            _ => Ok(entries),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// The partition of a file. Files of different specs are never in the same one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct PartitionKey {
    pub spec_id: i64,
    pub values: Vec<Value>,
}

/// A data file or a delete file, as its manifest describes it.
#[derive(Debug)]
pub(super) struct Entry {
    pub content: Content,
    /// The path as the manifest spells it, which is how deletes refer to the file.
    pub path: String,
    /// The file's format in capitals.
    pub format: String,
    pub size: u64,
    pub rows: u64,
    pub sequence: i64,
    pub partition: PartitionKey,
    file: Record,
}

impl Entry {
    fn of(file: Record, spec_id: i64, sequence: i64) -> Result<Self> {
        file.check_is_not_encrypted()?;
        let count = |name| required(file.number(name).and_then(|own| own.try_into().ok()), name);
        let fields = file.all.column_by_name("partition");
        let fields = required(fields.and_then(AsArray::as_struct_opt), "partition")?;
        let values = fields.columns().iter().map(|own| Value::at(own, file.row));
        Ok(Self {
            content: match file.number("content").unwrap_or(0) {
                0 => Content::Data,
                1 => Content::PositionDeletes,
                2 => Content::EqualityDeletes,
                other => return Err(unsupported(format!("a file whose content is {other}"))),
            },
            path: required(file.text("file_path"), "path")?.into(),
            format: required(file.text("file_format"), "format")?.to_uppercase(),
            size: count("file_size_in_bytes")?,
            rows: count("record_count")?,
            sequence,
            partition: PartitionKey {
                spec_id,
                values: values.collect::<Result<_>>()?,
            },
            file,
        })
    }

    /// Returns the file's place. Refuses one that SQL may not reach.
    pub fn location(&self, access: &Access) -> Result<String> {
        let location = location_of(&self.path)?;
        access.check(&location)?;
        location.text()
    }

    pub fn check_is_parquet(&self) -> Result<()> {
        if self.format == "PARQUET" {
            return Ok(());
        }
        let what = format!("a file of {} in an Iceberg table", self.format);
        Err(unsupported(what).at(&self.path))
    }

    pub fn has_bounds(&self) -> bool {
        (self.file.list("lower_bounds")).is_some_and(|bounds| !bounds.is_empty())
    }

    /// Returns the bounds of the column of an id.
    pub fn range(&self, id: i64, data_type: &DataType) -> Option<(Value, Value)> {
        let bound = |map| Value::decode(self.file.pair(map, id)?.bytes("value")?, data_type);
        bound("lower_bounds").zip(bound("upper_bounds"))
    }

    pub fn nulls(&self, id: i64) -> Option<u64> {
        let count = self.file.pair("null_value_counts", id)?.number("value")?;
        count.try_into().ok()
    }

    /// Returns the ids of the columns by which a file of equality deletes finds rows.
    pub fn equality_ids(&self) -> Result<Vec<i64>> {
        let ids = self.file.list("equality_ids").filter(|ids| !ids.is_empty());
        let ids = ids.and_then(|ids| (0..ids.len()).map(|at| number_at(&ids, at)).collect());
        required(ids, "equality_ids").map_err(|error| error.at(&self.path))
    }

    /// Returns the path of the one data file whose rows a delete file names, if the entry states it.
    pub fn referenced_file(&self) -> Option<&str> {
        self.file.text("referenced_data_file")
    }

    /// Returns the start and the length of a deletion vector in its Puffin file.
    pub fn vector_place(&self) -> Result<(u64, u64)> {
        let number = |name| self.file.number(name)?.try_into().ok();
        let place = number("content_offset").zip(number("content_size_in_bytes"));
        required(place, "content_offset").map_err(|error| error.at(&self.path))
    }
}
