//! Manifest lists and manifests, which are Avro files.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use redeal_common::{Error, Result, check_cancelled, unsupported};
use redeal_formats::{PinnedFile, for_each_avro_batch};
use redeal_storage::{Access, Location, Node};

use super::manifest_writer::{FieldSummary, FileDescription, Line, ListedManifest, Status};
use super::metadata::location_of;
use super::pruning::Spread;
use super::values::Value;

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

    fn truth(&self, name: &str) -> Option<bool> {
        Some(self.field(name)?.as_boolean_opt()?.value(self.row))
    }

    fn numbers(&self, name: &str) -> Option<Vec<i64>> {
        let numbers = self.list(name)?;
        (0..numbers.len())
            .map(|at| number_at(&numbers, at))
            .collect()
    }

    /// Returns a map by ids, which is empty if the record lacks it.
    fn by_ids<T>(&self, map: &str, value_of: impl Fn(&Self) -> Option<T>) -> Vec<(i64, T)> {
        let pairs = self.records(map).into_iter().flatten();
        let pair = |own: Self| own.number("key").zip(value_of(&own));
        pairs.filter_map(pair).collect()
    }

    /// Returns a manifest's number of files in a state. Writers have had two names for it.
    fn files_that_are(&self, state: &str) -> Option<i64> {
        let count = self.number(&format!("{state}_files_count"));
        count.or_else(|| self.number(&format!("{state}_data_files_count")))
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
    pub location: Location,
    pub size: u64,
    /// The snapshot that added the manifest.
    pub added_by: Option<i64>,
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
        let count = |state| record.files_that_are(state);
        Ok(Self {
            location: location_of(required(record.text("manifest_path"), "path")?)?,
            size: number("manifest_length")?.cast_unsigned(),
            added_by: record.number("added_snapshot_id"),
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
        Some(Spread {
            range: bound("lower_bound").zip(bound("upper_bound")),
            has_nulls: summary.truth("contains_null")?,
            has_only_nulls: false,
        })
    }

    /// Returns the manifest as the list of a later snapshot describes it.
    pub fn relisted(&self) -> Result<ListedManifest> {
        let record = &self.record;
        let states = ["added", "existing", "deleted"];
        let rows = states.map(|state| record.number(&format!("{state}_rows_count")));
        let files = states.map(|state| record.files_that_are(state));
        let all = |[added, existing, deleted]: [_; 3]| Some([added?, existing?, deleted?]);
        let summary = |own: Record| FieldSummary {
            has_nulls: own.truth("contains_null").unwrap_or(true),
            has_nan: own.truth("contains_nan"),
            least: own.bytes("lower_bound").map(Vec::from),
            greatest: own.bytes("upper_bound").map(Vec::from),
        };
        let listed = || {
            Some(ListedManifest {
                path: record.text("manifest_path")?.into(),
                size: self.size,
                spec_id: self.spec_id,
                holds_deletes: self.holds_deletes,
                sequence: self.sequence,
                least_sequence: record.number("min_sequence_number").unwrap_or(0),
                added_by: self.added_by?,
                files: all(files)?,
                rows: all(rows)?,
                partitions: (record.records("partitions")).map(|all| all.map(summary).collect()),
            })
        };
        listed().ok_or_else(|| {
            unsupported("writing to a table whose manifest list lacks its counts")
                .at(&self.location)
        })
    }

    /// Reads all entries, with those of the files that the manifest's snapshot has removed.
    pub fn entries(&self, access: &Access) -> Result<Vec<Entry>> {
        access.check(&self.location)?;
        let mut entries = Vec::new();
        for_each_batch(&self.location, self.size, |records| {
            let files = records.column_by_name("data_file");
            let files = required(files.and_then(AsArray::as_struct_opt), "file")?.clone();
            for (record, file) in Record::each_of(records).zip(Record::each_of(files)) {
                entries.push(Entry::of(&record, file, self)?);
            }
            Ok(())
        })?;
        Ok(entries)
    }

    /// Reads the entries of the files that the snapshot has.
    pub fn live_entries(&self, access: &Access) -> Result<Vec<Entry>> {
        let mut entries = self.entries(access)?;
        entries.retain(|entry| entry.status != Status::Deleted);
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Content {
    #[default]
    Data = 0,
    PositionDeletes = 1,
    EqualityDeletes = 2,
}

/// The partition of a file. Files of different specs are never in the same one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PartitionKey {
    pub spec_id: i64,
    pub values: Vec<Value>,
}

/// A data file or a delete file, as its manifest describes it.
#[derive(Debug)]
pub(super) struct Entry {
    pub status: Status,
    /// The snapshot that gave the file its status.
    pub snapshot_id: Option<i64>,
    pub content: Content,
    /// The path as the manifest spells it, which is how deletes refer to the file.
    pub path: String,
    /// The file's format in capitals.
    pub format: String,
    pub size: u64,
    pub rows: u64,
    pub sequence: i64,
    /// The sequence number of the commit that added the file. Older writers do not keep it.
    file_sequence: Option<i64>,
    pub partition: PartitionKey,
    file: Record,
}

impl Entry {
    fn of(entry: &Record, file: Record, manifest: &Manifest) -> Result<Self> {
        file.check_is_not_encrypted()?;
        let count = |name| required(file.number(name).and_then(|own| own.try_into().ok()), name);
        let fields = file.all.column_by_name("partition");
        let fields = required(fields.and_then(AsArray::as_struct_opt), "partition")?;
        let values = fields.columns().iter().map(|own| Value::at(own, file.row));
        let status = match required(entry.number("status"), "status")? {
            0 => Status::Existing,
            1 => Status::Added,
            2 => Status::Deleted,
            other => return Err(Error::data(format!("an entry has the status {other}"))),
        };
        let inherits = status == Status::Added || manifest.sequence == 0;
        let inherited = inherits.then_some(manifest.sequence);
        Ok(Self {
            status,
            snapshot_id: entry.number("snapshot_id").or(manifest.added_by),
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
            sequence: (entry.number("sequence_number")).unwrap_or(manifest.sequence),
            file_sequence: entry.number("file_sequence_number").or(inherited),
            partition: PartitionKey {
                spec_id: manifest.spec_id,
                values: values.collect::<Result<_>>()?,
            },
            file,
        })
    }

    /// Returns the entry as a later manifest has it.
    pub fn carried_over(&self) -> Line {
        let file = &self.file;
        let counts = |map| file.by_ids(map, |pair| pair.number("value"));
        let bounds = |map| file.by_ids(map, |pair| pair.bytes("value").map(Vec::from));
        Line {
            status: Status::Existing,
            snapshot_id: self.snapshot_id,
            sequence: Some(self.sequence),
            file_sequence: self.file_sequence,
            file: FileDescription {
                content: self.content,
                path: self.path.clone(),
                format: self.format.clone(),
                partition: self.partition.values.clone(),
                rows: self.rows,
                size: self.size,
                column_sizes: counts("column_sizes"),
                value_counts: counts("value_counts"),
                null_counts: counts("null_value_counts"),
                nan_counts: counts("nan_value_counts"),
                lower_bounds: bounds("lower_bounds"),
                upper_bounds: bounds("upper_bounds"),
                split_offsets: file.numbers("split_offsets").unwrap_or_default(),
                equality_ids: file.numbers("equality_ids").unwrap_or_default(),
                sort_order_id: file.number("sort_order_id"),
                referenced_file: self.referenced_file().map(str::to_owned),
            },
        }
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
        let ids = self
            .file
            .numbers("equality_ids")
            .filter(|ids| !ids.is_empty());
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
