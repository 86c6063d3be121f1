//! A block's bytes: one record batch as an Arrow IPC stream, whose columns stay
//! [packed](crate::packed).
//!
//! The reader knows the true schema, so a field's name is free to say how it is packed. That of
//! numbers is their least value, and they have no data at all if they are constant. A plain column
//! has an empty name. In a dense block, the values of [some columns](crate::dense) follow the stream.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, NullArray, UInt8Array};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt8Type};
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;

use crate::dense::Dense;
use crate::packed::{Column, FewStrings, Numbers, Packed, with_rows};

type Result<T> = std::result::Result<T, ArrowError>;

/// Buffers are aligned as 128-bit values need.
const ALIGNMENT: usize = 16;
/// The field name that marks a column of packed text.
const TEXT: &str = "text";
/// About what a dictionary takes besides its entries.
const DICTIONARY_HEADER_BYTES: usize = 256;

/// How hard a block's rows are packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Density {
    /// The block is an Arrow IPC stream and nothing else, and can be read without a copy.
    Arrow,
    /// Numbers and the lengths of texts take only the bits that they need.
    Dense,
}

/// Encodes columns as the body of a block.
pub(crate) fn encode(columns: &[Column], rows: usize, density: Density) -> Result<Bytes> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    let mut capacity = 256;
    let mut dense_columns = Vec::new();
    for column in columns {
        let dense = (density == Density::Dense).then(|| Dense::of(column));
        let (name, array) = match dense.flatten() {
            Some(dense) => {
                capacity += dense.size(rows);
                dense_columns.push((dense, column));
                (dense.to_string(), Dense::stand_in(column))
            }
            None => store(column)?,
        };
        capacity += Column::Plain(Arc::clone(&array)).logical_bytes(array.data_type()) + 256;
        // The writer gives a column a bitmap of its NULLs even if it has none.
        capacity += if array.data_type().is_null() {
            0
        } else {
            rows / 8
        };
        capacity += array
            .as_any_dictionary_opt()
            .map_or(0, |_| DICTIONARY_HEADER_BYTES);
        fields.push(Field::new(name, array.data_type().clone(), true));
        arrays.push(array);
    }
    let batch = with_rows(Arc::new(Schema::new(fields)), arrays, rows)?;
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(
        Vec::with_capacity(capacity),
        batch.schema_ref(),
        options,
    )?;
    writer.write(&batch)?;
    let mut body = writer.into_inner()?;
    for (dense, column) in dense_columns {
        dense.write(column, &mut body);
    }
    // The spare room would be much of a small block, and the worker's budget counts only the length.
    if body.capacity() > body.len() + body.len() / 8 {
        body = body.clone();
    }
    Ok(body.into())
}

/// Returns the field name and the array as which a column is stored.
fn store(column: &Column) -> Result<(String, ArrayRef)> {
    Ok(match column {
        Column::Numbers(numbers) if !numbers.distances.is_empty() && column.is_constant() => {
            let value = numbers.least + i128::from(numbers.view().get(0));
            (
                value.to_string(),
                Arc::new(NullArray::new(numbers.distances.len())),
            )
        }
        Column::Numbers(numbers) => {
            let Numbers { least, distances } = numbers.narrowed();
            (least.to_string(), distances)
        }
        Column::Text(text) if pays_as_dictionary(text) => {
            let entries = Arc::clone(&text.entries) as ArrayRef;
            (
                TEXT.into(),
                Arc::new(DictionaryArray::try_new(
                    text.keys.as_primitive::<UInt8Type>().clone(),
                    entries,
                )?),
            )
        }
        Column::Text(text) => (String::new(), text.unpack()?),
        // A view array would otherwise bring the whole of every buffer that it points into.
        Column::Plain(array) => match array.data_type() {
            DataType::Utf8View => (String::new(), Arc::new(array.as_string_view().gc())),
            DataType::BinaryView => (String::new(), Arc::new(array.as_binary_view().gc())),
            _ => (String::new(), Arc::clone(array)),
        },
    })
}

fn pays_as_dictionary(text: &FewStrings) -> bool {
    let cost = text.entries.value_data().len() + 4 * text.entries.len() + DICTIONARY_HEADER_BYTES;
    cost < 3 * text.keys.len() || cost + text.keys.len() < text.logical_bytes()
}

/// Decodes the body of a block. The columns refer to `body` without a copy, if it is aligned.
pub(crate) fn decode(body: Bytes, rows: u64, schema: &SchemaRef) -> Result<Packed> {
    let malformed = || {
        ArrowError::IpcError(
            "a shuffle block does not match its header or its stage's schema".into(),
        )
    };
    // Arrow panics on some malformed streams.
    let body = Buffer::from(body);
    let read = std::panic::catch_unwind(|| StreamDecoder::new().decode(&mut body.clone()));
    let stored = read.map_err(|_| malformed())??.ok_or_else(malformed)?;
    if stored.num_columns() != schema.fields().len() || stored.num_rows() as u64 != rows {
        return Err(malformed());
    }
    let names = stored
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name());
    let dense_sizes = names.filter_map(|name| Some(Dense::from_name(name)?.size(rows as usize)));
    let dense_start = body.len().checked_sub(dense_sizes.sum());
    let mut next = dense_start.ok_or_else(malformed)?;
    let mut column = |array: &ArrayRef, packing: &str, field: &FieldRef| match packing {
        _ if let Some(dense) = Dense::from_name(packing) => {
            let values = body.slice_with_length(next, dense.size(array.len()));
            next += values.len();
            dense.read(array, values).ok_or_else(malformed)
        }
        "" if array.data_type() == field.data_type() => Ok(Column::Plain(Arc::clone(array))),
        // A function may name the parts of a list or map otherwise than its plan said.
        "" => arrow::compute::cast(array, field.data_type()).map(Column::Plain),
        TEXT => {
            let text = array
                .as_dictionary_opt::<UInt8Type>()
                .ok_or_else(malformed)?;
            let entries = Arc::new(text.values().as_string_opt().ok_or_else(malformed)?.clone());
            Ok(Column::Text(FewStrings {
                keys: Arc::new(text.keys().clone()),
                entries,
            }))
        }
        least => {
            let distances = match array.data_type() {
                DataType::Null => Arc::new(UInt8Array::from_value(0, array.len())),
                unsigned if unsigned.is_unsigned_integer() => Arc::clone(array),
                _ => return Err(malformed()),
            };
            Ok(Column::Numbers(Numbers {
                least: least.parse().map_err(|_| malformed())?,
                distances,
            }))
        }
    };
    let columns = stored
        .columns()
        .iter()
        .zip(stored.schema_ref().fields())
        .zip(schema.fields())
        .map(|((array, stored), field)| column(array, stored.name(), field));
    Ok(Packed {
        schema: Arc::clone(schema),
        columns: columns.collect::<Result<_>>()?,
        rows: stored.num_rows(),
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array, RecordBatch, StringArray, StringViewArray};

    use super::*;

    /// Returns the block's size.
    fn round_trip(columns: Vec<ArrayRef>) -> usize {
        let batch =
            RecordBatch::try_from_iter(columns.into_iter().map(|column| ("c", column))).unwrap();
        size_in(Density::Dense, &batch);
        size_in(Density::Arrow, &batch)
    }

    fn size_in(density: Density, batch: &RecordBatch) -> usize {
        let block = encode(&Packed::of(batch).columns, batch.num_rows(), density).unwrap();
        let back = decode(block.clone(), batch.num_rows() as u64, batch.schema_ref());
        assert_eq!(back.unwrap().unpack().unwrap(), *batch);
        block.len()
    }

    #[test]
    fn a_dense_block_takes_the_bits_that_its_numbers_and_lengths_need() {
        let is_present = |row: &i64| row % 9 != 0;
        let rows = || (0..8000).map(|row| Some(row).filter(is_present));
        let numbers: Int64Array = rows().map(|row| Some(row? * 37 - 1_000_000)).collect();
        let text: StringArray = rows().map(|row| Some(format!("é{}", row?))).collect();
        let columns = [
            ("19 bits", Arc::new(numbers.slice(3, 7990)) as ArrayRef),
            ("3 bits and 6 bytes", Arc::new(text.slice(3, 7990))),
        ];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        assert!(size_in(Density::Dense, &batch) < 8000 * 9);
        assert!(size_in(Density::Arrow, &batch) > 8000 * 13);
    }

    #[test]
    fn repeated_text_takes_a_byte_a_row_and_comes_back() {
        for (distinct, packs) in [(1, true), (255, true), (256, false)] {
            // The NULLs lie over empty strings, which are one more value.
            let text = (0..8000)
                .map(|row| (row % 11 != 0).then(|| format!("value {}", row / 4 % distinct)));
            let size = round_trip(vec![Arc::new(text.collect::<StringArray>().slice(3, 7990))]);
            assert_eq!(size < 16_000, packs, "{distinct}");
        }
    }

    #[test]
    fn a_block_is_no_larger_than_its_rows_need() {
        let narrow = Decimal128Array::from_iter_values((0..8000).map(|row| 1_000_000 + row % 200));
        assert!(
            round_trip(vec![
                Arc::new(narrow),
                Arc::new(Int64Array::from_value(i64::MIN, 8000))
            ]) < 10_000
        );
        let views = StringViewArray::from_iter_values((0..1000).map(|row| format!("{row:1000}")));
        assert!(round_trip(vec![Arc::new(views.slice(5, 1))]) < 2000);
    }

    #[test]
    fn fuzzed_blocks_give_an_error_or_the_stated_rows() {
        let text = |distinct: u32| {
            Arc::new(StringArray::from_iter_values(
                (0..300).map(|row| format!("v{}", row % distinct)),
            ))
        };
        let numbers = |step: i64| {
            Arc::new(Int64Array::from_iter(
                (0..300).map(|row| (step == 0 || row != 5).then_some(row * step)),
            ))
        };
        let batch = RecordBatch::try_from_iter([
            ("a", text(2) as ArrayRef),
            ("b", numbers(0)),
            ("c", numbers(-9)),
            ("d", text(300)),
        ])
        .unwrap();
        let plain = Packed::as_it_is(&batch);
        let samples = [
            (Packed::of(&batch), Density::Dense),
            (Packed::of(&batch), Density::Arrow),
            (plain, Density::Arrow),
        ]
        .map(|(packed, density)| encode(&packed.columns, 300, density).unwrap().to_vec());
        for body in redeal_common::fuzz::mutant_bytes(samples.into(), 5000) {
            if let Ok(Ok(rows)) =
                decode(body.into(), 300, batch.schema_ref()).map(|packed| packed.unpack())
            {
                assert_eq!((rows.num_rows(), rows.schema()), (300, batch.schema()));
            }
        }
    }
}
