//! Encodes manifests and manifest lists of version 2.

use arrow::datatypes::DataType;
use redeal_common::{Error, Result, unsupported};
use serde_json::{Value as Json, json};

use super::avro::{Encoder, allowed_name, file_of, list, map_by_ids, optional, record, required};
use super::columns::is_writable;
use super::manifests::Content;
use super::metadata::{Metadata, Snapshot};
use super::schema::{Schema, path_to};
use super::spec::{NO_PARTITION_ID, PartitionField, Spec};
use super::values::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

/// An entry of a new manifest. An added file inherits its sequence numbers from the manifest.
pub(super) struct Line {
    pub status: Status,
    pub snapshot_id: Option<i64>,
    pub sequence: Option<i64>,
    pub file_sequence: Option<i64>,
    pub file: FileDescription,
}

/// What a manifest says of a data file or a delete file. An empty list is one that it leaves out.
#[derive(Clone, Default)]
pub(super) struct FileDescription {
    pub content: Content,
    pub path: String,
    pub format: String,
    pub partition: Vec<Value>,
    pub rows: u64,
    pub size: u64,
    pub column_sizes: Vec<(i64, i64)>,
    pub value_counts: Vec<(i64, i64)>,
    pub null_counts: Vec<(i64, i64)>,
    pub nan_counts: Vec<(i64, i64)>,
    pub lower_bounds: Vec<(i64, Vec<u8>)>,
    pub upper_bounds: Vec<(i64, Vec<u8>)>,
    pub split_offsets: Vec<i64>,
    pub equality_ids: Vec<i64>,
    pub sort_order_id: Option<i64>,
    pub referenced_file: Option<String>,
}

/// An entry of a new manifest list.
pub(super) struct ListedManifest {
    pub path: String,
    pub size: u64,
    pub spec_id: i64,
    pub holds_deletes: bool,
    pub sequence: i64,
    pub least_sequence: i64,
    pub added_by: i64,
    /// The numbers of the added, the existing and the deleted files.
    pub files: [i64; 3],
    /// The numbers of the rows in those files.
    pub rows: [i64; 3],
    pub partitions: Option<Vec<FieldSummary>>,
}

/// The values that one field of a spec has in a manifest.
pub(super) struct FieldSummary {
    pub has_nulls: bool,
    pub has_nan: Option<bool>,
    pub least: Option<Vec<u8>>,
    pub greatest: Option<Vec<u8>>,
}

/// Returns the type of each of a spec's fields. The source of an old one may have been dropped.
pub(super) fn partition_types(metadata: &Metadata, spec: &Spec) -> Result<Vec<DataType>> {
    let type_of = |field: &PartitionField| {
        let newest_first = metadata.schemas.iter().rev();
        for schema in [metadata.schema(None)?].into_iter().chain(newest_first) {
            let columns = schema.declared()?;
            let source = field.source_id.and_then(|id| path_to(&columns, id)?.pop());
            if let Some(source) = source.filter(|own| is_writable(own))
                && let Some(data_type) = field.result_type(source.data_type())
            {
                return Ok(data_type);
            }
        }
        Err(unsupported(format!(
            "writing a manifest with the partition field `{}`",
            field.name
        )))
    };
    spec.fields.iter().map(type_of).collect()
}

/// Writes the manifests that a snapshot has for the data files or the delete files of one spec.
pub(super) struct ManifestWriter<'a> {
    schema: &'a Schema,
    spec: &'a Spec,
    types: Vec<DataType>,
    snapshot: &'a Snapshot,
    holds_deletes: bool,
}

impl<'a> ManifestWriter<'a> {
    pub fn new(
        metadata: &'a Metadata,
        spec_id: i64,
        holds_deletes: bool,
        snapshot: &'a Snapshot,
    ) -> Result<Self> {
        let spec = metadata.spec(spec_id)?;
        Ok(Self {
            schema: metadata.schema(None)?,
            spec,
            types: partition_types(metadata, spec)?,
            snapshot,
            holds_deletes,
        })
    }

    /// Returns the bytes of a manifest, and its entry in a list if it is put at `path`.
    pub fn encode(&self, lines: &[Line], path: String) -> Result<(Vec<u8>, ListedManifest)> {
        if (lines.iter()).any(|line| line.file.partition.len() != self.types.len()) {
            return Err(Error::data("a file's partition does not fit its spec"));
        }
        let content = if self.holds_deletes {
            "deletes"
        } else {
            "data"
        };
        let header = vec![
            ("schema", json!(self.schema).to_string()),
            ("schema-id", self.schema.id.to_string()),
            ("partition-spec", json!(self.spec.fields).to_string()),
            ("partition-spec-id", self.spec.spec_id.to_string()),
            ("format-version", "2".into()),
            ("content", content.into()),
        ];
        let write = |out: &mut Encoder, line: &Line| self.write_line(out, line);
        let bytes = file_of(&self.entry_schema(), header, lines, write)?;

        let states = [Status::Added, Status::Existing, Status::Deleted];
        let that_are = |status| lines.iter().filter(move |line| line.status == status);
        let sequence = self.snapshot.sequence_number;
        let earlier = that_are(Status::Existing).filter_map(|line| line.sequence);
        let summaries = (0..self.types.len()).map(|field| self.summary(lines, field));
        let listed = ListedManifest {
            path,
            size: bytes.len() as u64,
            spec_id: self.spec.spec_id,
            holds_deletes: self.holds_deletes,
            sequence,
            least_sequence: earlier.min().unwrap_or(sequence),
            added_by: self.snapshot.snapshot_id,
            files: states.map(|status| that_are(status).count() as i64),
            rows: states.map(|status| that_are(status).map(|own| own.file.rows as i64).sum()),
            partitions: Some(summaries.collect()),
        };
        Ok((bytes, listed))
    }

    fn summary(&self, lines: &[Line], field: usize) -> FieldSummary {
        let values = || lines.iter().map(|line| &line.file.partition[field]);
        let ordered = || values().filter(|own| **own != Value::Null && !own.is_nan());
        let encode = |value: &Value| value.encode(&self.types[field]);
        FieldSummary {
            has_nulls: values().any(|value| *value == Value::Null),
            has_nan: Some(values().any(Value::is_nan)),
            least: ordered().min_by(|a, b| a.compare(b)).map(encode),
            greatest: ordered().max_by(|a, b| a.compare(b)).map(encode),
        }
    }

    fn entry_schema(&self) -> Json {
        let mut partition = Vec::new();
        let fields = self.spec.fields.iter().zip(&self.types);
        for (usual_id, (field, data_type)) in (NO_PARTITION_ID + 1..).zip(fields) {
            let id = field.field_id.unwrap_or(usual_id);
            let data_type = avro_type(data_type, id);
            partition.push(optional(id, &allowed_name(&field.name), data_type));
        }
        let mut file = vec![
            required(134, "content", "int"),
            required(100, "file_path", "string"),
            required(101, "file_format", "string"),
            required(102, "partition", record("r102", partition)),
            required(103, "record_count", "long"),
            required(104, "file_size_in_bytes", "long"),
            optional(108, "column_sizes", map_by_ids(117, "long")),
            optional(109, "value_counts", map_by_ids(119, "long")),
            optional(110, "null_value_counts", map_by_ids(121, "long")),
            optional(137, "nan_value_counts", map_by_ids(138, "long")),
            optional(125, "lower_bounds", map_by_ids(126, "bytes")),
            optional(128, "upper_bounds", map_by_ids(129, "bytes")),
            optional(132, "split_offsets", list(133, "long")),
            optional(135, "equality_ids", list(136, "int")),
            optional(140, "sort_order_id", "int"),
        ];
        if self.holds_deletes {
            file.push(optional(143, "referenced_data_file", "string"));
        }
        let entry = vec![
            required(0, "status", "int"),
            optional(1, "snapshot_id", "long"),
            optional(3, "sequence_number", "long"),
            optional(4, "file_sequence_number", "long"),
            required(2, "data_file", record("r2", file)),
        ];
        record("manifest_entry", entry)
    }

    /// Writes the fields in the order of [`Self::entry_schema`].
    fn write_line(&self, out: &mut Encoder, line: &Line) {
        out.number(line.status as i64);
        for number in [line.snapshot_id, line.sequence, line.file_sequence] {
            out.optional(number, Encoder::number);
        }
        let file = &line.file;
        out.number(file.content as i64);
        out.bytes(&file.path);
        out.bytes(&file.format);
        for (value, data_type) in file.partition.iter().zip(&self.types) {
            let value = Some(value).filter(|value| **value != Value::Null);
            out.optional(value, |out, value| write_value(out, value, data_type));
        }
        out.number(file.rows as i64);
        out.number(file.size as i64);
        let counts = [
            &file.column_sizes,
            &file.value_counts,
            &file.null_counts,
            &file.nan_counts,
        ];
        for by_id in counts {
            write_unless_empty(out, by_id, |out, (id, count)| {
                out.number(*id);
                out.number(*count);
            });
        }
        for by_id in [&file.lower_bounds, &file.upper_bounds] {
            write_unless_empty(out, by_id, |out, (id, bound)| {
                out.number(*id);
                out.bytes(bound);
            });
        }
        for numbers in [&file.split_offsets, &file.equality_ids] {
            write_unless_empty(out, numbers, |out, number| out.number(*number));
        }
        out.optional(file.sort_order_id, Encoder::number);
        if self.holds_deletes {
            out.optional(file.referenced_file.as_ref(), Encoder::bytes);
        }
    }
}

fn write_unless_empty<T>(out: &mut Encoder, items: &[T], write: impl Fn(&mut Encoder, &T)) {
    let items = Some(items).filter(|items| !items.is_empty());
    out.optional(items, |out, items| out.items(items, write));
}

/// Returns the fewest bytes that hold every decimal of a precision.
fn decimal_size(precision: u8) -> usize {
    let bits = 128 - (10_u128.pow(precision.into()) - 1).leading_zeros();
    bits as usize / 8 + 1
}

fn avro_type(data_type: &DataType, field_id: i64) -> Json {
    match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
        DataType::Timestamp(_, zone) => json!({
            "type": "long",
            "logicalType": "timestamp-micros",
            "adjust-to-utc": zone.is_some(),
        }),
        DataType::Decimal128(precision, scale) => json!({
            "type": "fixed",
            "name": format!("decimal_{field_id}"),
            "size": decimal_size(*precision),
            "logicalType": "decimal",
            "precision": precision,
            "scale": scale,
        }),
        DataType::Utf8 => json!("string"),
        _ => json!("bytes"),
    }
}

fn write_value(out: &mut Encoder, value: &Value, data_type: &DataType) {
    match (value, data_type) {
        (Value::Integer(digits), DataType::Decimal128(precision, _)) => {
            out.raw(&digits.to_be_bytes()[16 - decimal_size(*precision)..]);
        }
        (Value::Float(_), _) | (_, DataType::Boolean) => out.raw(&value.encode(data_type)),
        (Value::Integer(number), _) => out.number(*number as i64),
        _ => out.bytes(value.encode(data_type)),
    }
}

/// Returns the bytes of a snapshot's manifest list.
pub(super) fn encode_list(snapshot: &Snapshot, manifests: &[ListedManifest]) -> Result<Vec<u8>> {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", list(508, record("r508", summary))),
    ];
    let parent = json!(snapshot.parent_snapshot_id);
    let header = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", parent.to_string()),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", "2".into()),
    ];
    let schema = record("manifest_file", fields);
    file_of(&schema, header, manifests, write_listed)
}

fn write_listed(out: &mut Encoder, manifest: &ListedManifest) {
    out.bytes(&manifest.path);
    out.number(manifest.size as i64);
    out.number(manifest.spec_id);
    out.number(manifest.holds_deletes.into());
    out.number(manifest.sequence);
    out.number(manifest.least_sequence);
    out.number(manifest.added_by);
    for count in manifest.files.into_iter().chain(manifest.rows) {
        out.number(count);
    }
    out.optional(manifest.partitions.as_deref(), |out, summaries| {
        out.items(summaries, |out, summary| {
            out.truth(summary.has_nulls);
            out.optional(summary.has_nan, Encoder::truth);
            out.optional(summary.least.as_ref(), Encoder::bytes);
            out.optional(summary.greatest.as_ref(), Encoder::bytes);
        });
    });
}
