//! The forms in which Hive 2 and 3 read values, as Spark and Presto do too: INT96 for a timestamp,
//! and bytes of a fixed length for every decimal.
//!
//! The parquet crate cannot write INT96 from Arrow. Its pages are those of 12 fixed bytes, so it is
//! encoded as that.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, FixedSizeBinaryArray, make_array};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimestampMicrosecondType};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};
use redeal_proto::FooterMarks;

const INT96_BYTES: i32 = 12;
const MICROS_PER_DAY: i64 = 86_400_000_000;
const JULIAN_DAY_OF_1970: i64 = 2_440_588;

/// Adds the marks by which Hive decides what a file's timestamps mean.
pub(super) fn with_marks(
    properties: WriterPropertiesBuilder,
    marks: &FooterMarks,
) -> WriterPropertiesBuilder {
    let pair = |(key, value): (&String, &String)| KeyValue::new(key.clone(), value.clone());
    let pairs = Vec::from_iter(marks.pairs.iter().map(pair));
    properties
        .set_created_by(marks.created_by.clone())
        .set_key_value_metadata((!pairs.is_empty()).then_some(pairs))
}

/// Returns the schema with fixed bytes in place of each timestamp.
pub(super) fn with_bytes(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(
        schema
            .fields()
            .iter()
            .map(field_with_bytes)
            .collect::<Vec<_>>(),
    ))
}

fn field_with_bytes(field: &FieldRef) -> FieldRef {
    Arc::new(
        field
            .as_ref()
            .clone()
            .with_data_type(match field.data_type() {
                DataType::Timestamp(..) => DataType::FixedSizeBinary(INT96_BYTES),
                DataType::List(item) => DataType::List(field_with_bytes(item)),
                DataType::Map(entries, sorted) => DataType::Map(field_with_bytes(entries), *sorted),
                DataType::Struct(fields) => {
                    DataType::Struct(fields.iter().map(field_with_bytes).collect())
                }
                other => other.clone(),
            }),
    )
}

/// Converts a column's timestamps to the bytes of INT96. `to` is its type in [`with_bytes`].
pub(super) fn as_bytes(column: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    fn convert(data: &ArrayData, to: &DataType) -> Result<ArrayData> {
        let parts = match to {
            _ if data.data_type() == to => return Ok(data.clone()),
            DataType::Struct(fields) => &fields[..],
            DataType::List(inner) | DataType::Map(inner, _) => std::slice::from_ref(inner),
            _ => {
                let int96 = |micros: i64| {
                    let day = micros.div_euclid(MICROS_PER_DAY);
                    let nanos = micros.rem_euclid(MICROS_PER_DAY) * 1000;
                    [
                        &nanos.to_le_bytes()[..],
                        &((day + JULIAN_DAY_OF_1970) as i32).to_le_bytes(),
                    ]
                    .concat()
                };
                let times = make_array(data.clone());
                let values = times
                    .as_primitive::<TimestampMicrosecondType>()
                    .iter()
                    .map(|time| time.map(int96));
                return Ok(FixedSizeBinaryArray::try_from_sparse_iter_with_size(
                    values,
                    INT96_BYTES,
                )?
                .into_data());
            }
        };
        let children = data
            .child_data()
            .iter()
            .zip(parts)
            .map(|(child, part)| convert(child, part.data_type()));
        Ok(data
            .clone()
            .into_builder()
            .data_type(to.clone())
            .child_data(children.collect::<Result<_>>()?)
            .build()?)
    }
    if column.data_type() == to {
        Ok(column)
    } else {
        convert(&column.to_data(), to).map(make_array)
    }
}

/// Returns the file's schema, with this physical type for its timestamps.
pub(super) fn layout(schema: &Schema, timestamps: Physical) -> Result<TypePtr> {
    fn convert(part: &TypePtr, timestamps: Physical) -> Result<TypePtr> {
        let info = part.get_basic_info();
        let leaf = |kind, length| {
            Type::primitive_type_builder(info.name(), kind)
                .with_repetition(info.repetition())
                .with_length(length)
        };
        Ok(Arc::new(match (part.as_ref(), info.logical_type_ref()) {
            (Type::GroupType { basic_info, fields }, _) => {
                let fields = fields
                    .iter()
                    .map(|field| convert(field, timestamps))
                    .collect::<Result<_>>()?;
                Type::GroupType {
                    basic_info: basic_info.clone(),
                    fields,
                }
            }
            (_, Some(LogicalType::Timestamp { .. })) => leaf(
                timestamps,
                if timestamps == Physical::INT96 {
                    -1
                } else {
                    INT96_BYTES
                },
            )
            .build()?,
            (
                Type::PrimitiveType {
                    precision, scale, ..
                },
                logical @ Some(LogicalType::Decimal { .. }),
            ) => {
                let length = (1..16)
                    .find(|bytes| 10_i128.pow(*precision as u32) <= 1 << (8 * bytes - 1))
                    .unwrap_or(16);
                let decimal = leaf(Physical::FIXED_LEN_BYTE_ARRAY, length)
                    .with_logical_type(logical.cloned());
                decimal
                    .with_precision(*precision)
                    .with_scale(*scale)
                    .build()?
            }
            (other, _) => other.clone(),
        }))
    }
    convert(
        &ArrowSchemaConverter::new()
            .convert(schema)?
            .root_schema_ptr(),
        timestamps,
    )
}

/// Makes a chunk of fixed bytes one of INT96. That has no order, and so no bounds.
pub(super) fn relabel(chunk: &mut ColumnCloseResult, column: ColumnDescPtr) -> Result<()> {
    let old = &chunk.metadata;
    chunk.metadata = ColumnChunkMetaData::builder(column)
        .set_compression_codec(old.compression_codec())
        .set_encodings_mask(*old.encodings_mask())
        .set_total_compressed_size(old.compressed_size())
        .set_total_uncompressed_size(old.uncompressed_size())
        .set_num_values(old.num_values())
        .set_data_page_offset(old.data_page_offset())
        .set_dictionary_page_offset(old.dictionary_page_offset())
        .build()?;
    Ok(())
}
