//! A block's bytes: one record batch as an Arrow IPC stream.
//!
//! In a packed block, each column of whole numbers (also dates, timestamps and decimals) is held as distances from its
//! least value, in the narrowest unsigned type, or as no data at all if it is constant. The field's name is that least
//! value. Other columns have an empty name. Text with few distinct values is a dictionary, and the rest is as it was.
//! The reader knows the true schema.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, NullArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray,
    UInt8Array,
};
use arrow::buffer::Buffer;
use arrow::compute::{max, min};
use arrow::datatypes::*;
use arrow::error::ArrowError;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use bytes::Bytes;

use super::logical_bytes;
use crate::encode::Dictionary;

type Result<T> = std::result::Result<T, ArrowError>;

/// What 128-bit values need.
const ALIGNMENT: usize = 16;
/// A dictionary is tried on this many strings before it is tried on all.
const STRING_SAMPLE: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    /// Any Arrow reader can open it.
    Plain,
    Packed,
}

/// Calls a generic function with the Arrow type of a column that can be packed.
macro_rules! with_whole_type {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match $data_type {
            DataType::Int16 => $function::<Int16Type>($($argument),*),
            DataType::Int32 => $function::<Int32Type>($($argument),*),
            DataType::Int64 => $function::<Int64Type>($($argument),*),
            DataType::UInt64 => $function::<UInt64Type>($($argument),*),
            DataType::Date32 => $function::<Date32Type>($($argument),*),
            DataType::Timestamp(TimeUnit::Microsecond, _) => $function::<TimestampMicrosecondType>($($argument),*),
            DataType::Decimal128(..) => $function::<Decimal128Type>($($argument),*),
            _ => None,
        }
    };
}

/// A whole number, with conversions that wrap around.
trait Whole: ArrowNativeTypeOp + Into<i128> {
    fn from_wide(value: i128) -> Self;
}

macro_rules! whole {
    ($($native:ty),*) => {
        $(impl Whole for $native {
            #[inline]
            fn from_wide(value: i128) -> Self {
                value as Self
            }
        })*
    };
}

whole!(i16, i32, i64, i128, u8, u16, u32, u64);

pub(super) fn encode(batch: &RecordBatch, encoding: Encoding) -> Result<Bytes> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for column in batch.columns() {
        let packed =
            (encoding == Encoding::Packed).then(|| with_whole_type!(column.data_type(), pack(column))).flatten();
        let (name, column) = packed
            .map_or_else(|| (String::new(), compact(column, encoding)), |(least, packed)| (least.to_string(), packed));
        fields.push(Field::new(name, column.data_type().clone(), true));
        columns.push(column);
    }
    let batch = with_rows(Arc::new(Schema::new(fields)), columns, batch.num_rows())?;

    let capacity = logical_bytes(&batch) + batch.num_columns() * (batch.num_rows() / 8 + 256) + 256;
    let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::with_capacity(capacity), batch.schema_ref(), options)?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

/// Columns that are not packed refer to `body` without a copy, if it is aligned.
pub(super) fn decode(body: Bytes, schema: &SchemaRef) -> Result<RecordBatch> {
    let malformed = || ArrowError::IpcError("a shuffle block does not match its stage's schema".into());
    let stored = StreamDecoder::new().decode(&mut Buffer::from(body))?.ok_or_else(malformed)?;
    if stored.num_columns() != schema.fields().len() {
        return Err(malformed());
    }
    let column = |((column, stored), field): ((&ArrayRef, &FieldRef), &FieldRef)| match stored.name().parse::<i128>() {
        Ok(least) => {
            with_whole_type!(field.data_type(), unpack(column, least, field.data_type())).ok_or_else(malformed)
        }
        // Besides dictionaries: a function may name the parts of a list or map otherwise than its plan said.
        Err(_) if column.data_type() != field.data_type() => arrow::compute::cast(column, field.data_type()),
        Err(_) => Ok(Arc::clone(column)),
    };
    let columns = stored.columns().iter().zip(stored.schema_ref().fields()).zip(schema.fields()).map(column);
    with_rows(Arc::clone(schema), columns.collect::<Result<_>>()?, stored.num_rows())
}

/// A batch may have no columns, as below `count(*)`.
pub(crate) fn with_rows(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}

fn compact(column: &ArrayRef, encoding: Encoding) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8 if encoding == Encoding::Packed => {
            few_strings(column.as_string()).unwrap_or_else(|| Arc::clone(column))
        }
        // A view array would otherwise bring the whole of every buffer that it points into.
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => Arc::clone(column),
    }
}

fn few_strings(strings: &StringArray) -> Option<ArrayRef> {
    let first = |count: usize| (0..count.min(strings.len())).map(|row| strings.value(row)).collect::<Vec<_>>();
    Dictionary::of(&first(STRING_SAMPLE))?;
    let Dictionary { entries, positions } =
        Dictionary::of(&first(usize::MAX)).filter(|found| found.entries.len() <= 256)?;
    let keys =
        UInt8Array::new(positions.into_iter().map(|position| position as u8).collect(), strings.nulls().cloned());
    Some(Arc::new(DictionaryArray::try_new(keys, Arc::new(StringArray::from(entries))).ok()?))
}

fn pack<T: ArrowNumericType<Native: Whole>>(column: &ArrayRef) -> Option<(i128, ArrayRef)> {
    fn distances<T: ArrowPrimitiveType<Native: Whole>, N: ArrowPrimitiveType<Native: Whole>>(
        values: &PrimitiveArray<T>,
        least: T::Native,
    ) -> Option<ArrayRef> {
        let narrower = size_of::<N::Native>() < size_of::<T::Native>();
        narrower.then(|| {
            Arc::new(values.unary::<_, N>(|value| Whole::from_wide(value.sub_wrapping(least).into()))) as ArrayRef
        })
    }
    let values = column.as_primitive::<T>();
    let (least, greatest) = (min(values)?, max(values)?);
    let packed = match u64::try_from(greatest.into().checked_sub(least.into())?).ok()? {
        0 if values.null_count() == 0 => Arc::new(NullArray::new(values.len())),
        0..=0xff => distances::<T, UInt8Type>(values, least)?,
        0x100..=0xffff => distances::<T, UInt16Type>(values, least)?,
        0x1_0000..=0xffff_ffff => distances::<T, UInt32Type>(values, least)?,
        _ => distances::<T, UInt64Type>(values, least)?,
    };
    Some((least.into(), packed))
}

fn unpack<T: ArrowPrimitiveType<Native: Whole>>(
    packed: &ArrayRef,
    least: i128,
    data_type: &DataType,
) -> Option<ArrayRef> {
    fn widen<N: ArrowPrimitiveType<Native: Whole>, T: ArrowPrimitiveType<Native: Whole>>(
        packed: &ArrayRef,
        least: T::Native,
    ) -> PrimitiveArray<T> {
        packed.as_primitive::<N>().unary(|distance| least.add_wrapping(Whole::from_wide(distance.into())))
    }
    let least = Whole::from_wide(least);
    let values = match packed.data_type() {
        DataType::Null => PrimitiveArray::<T>::from_value(least, packed.len()),
        DataType::UInt8 => widen::<UInt8Type, T>(packed, least),
        DataType::UInt16 => widen::<UInt16Type, T>(packed, least),
        DataType::UInt32 => widen::<UInt32Type, T>(packed, least),
        DataType::UInt64 => widen::<UInt64Type, T>(packed, least),
        _ => return None,
    };
    Some(Arc::new(values.with_data_type(data_type.clone())))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int16Array, Int64Array, StringViewArray, UInt64Array};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn batch_of(columns: Vec<ArrayRef>) -> RecordBatch {
        RecordBatch::try_from_iter(columns.into_iter().map(|column| ("c", column))).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn numbers_of_any_range_come_back(
            base in prop_oneof![Just(0), Just(i128::from(i64::MAX)), Just(i128::MIN), any::<i128>()],
            shift in 0..128_u32,
            offsets in prop::collection::vec(prop::option::weighted(0.9, any::<u128>()), 1..20),
        ) {
            let values = || offsets.iter().map(|offset| offset.map(|offset| base.wrapping_add((offset >> shift >> 1) as i128)));
            let batch = batch_of(vec![
                Arc::new(values().collect::<Decimal128Array>()),
                Arc::new(values().map(|value| value.map(|value| value as i64)).collect::<Int64Array>()),
                Arc::new(values().map(|value| value.map(|value| value as u64)).collect::<UInt64Array>()),
                Arc::new(values().map(|value| value.map(|value| value as i16)).collect::<Int16Array>()),
            ]);
            prop_assert_eq!(&decode(encode(&batch, Encoding::Packed).unwrap(), batch.schema_ref()).unwrap(), &batch);
        }
    }

    #[test]
    fn repeated_text_takes_a_byte_a_row_and_comes_back() {
        for (distinct, packs) in [(1, true), (255, true), (256, false)] {
            // The NULLs lie over empty strings, which are one more value.
            let text = (0..8000).map(|row| (row % 11 != 0).then(|| format!("value {}", row / 4 % distinct)));
            let batch = batch_of(vec![Arc::new(text.collect::<StringArray>())]).slice(3, 7990);
            let block = encode(&batch, Encoding::Packed).unwrap();
            assert_eq!(block.len() < 16_000, packs, "{distinct}");
            assert_eq!(decode(block, batch.schema_ref()).unwrap(), batch);
        }
    }

    #[test]
    fn a_block_is_no_larger_than_its_rows_need() {
        let narrow = Decimal128Array::from_iter_values((0..8000).map(|row| 1_000_000 + row % 200));
        let constant = Int64Array::from_value(i64::MIN, 8000);
        assert!(
            encode(&batch_of(vec![Arc::new(narrow), Arc::new(constant)]), Encoding::Packed).unwrap().len() < 10_000
        );

        let views = StringViewArray::from_iter_values((0..1000).map(|row| format!("{row:1000}")));
        assert!(encode(&batch_of(vec![Arc::new(views.slice(5, 1))]), Encoding::Packed).unwrap().len() < 2000);
    }
}
