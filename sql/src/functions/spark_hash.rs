//! Spark's `hash()`: 32-bit Murmur3 with seed 42, where each value's hash seeds the next and NULL changes nothing.

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::compute::cast;
use arrow::datatypes::*;
use datafusion::common::{Result, plan_err};
use redeal_table::{sql_name, timestamp_type};

/// Takes a row and the hash so far, and gives the next hash.
type Step = Box<dyn Fn(usize, u32) -> u32>;

pub(super) fn spark_hash(columns: &[ArrayRef], rows: usize) -> Result<Int32Array> {
    let mut hashes = vec![42; rows];
    for column in columns {
        let step = step(column)?;
        hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = step(row, *hash));
    }
    Ok(hashes.into_iter().map(|hash| hash as i32).collect())
}

fn step(array: &ArrayRef) -> Result<Step> {
    fn each<T: ArrowPrimitiveType>(array: &ArrayRef, hash: impl Fn(T::Native, u32) -> u32 + 'static) -> Step {
        let values = array.as_primitive::<T>().values().clone();
        Box::new(move |row, seed| hash(values[row], seed))
    }
    let as_type = |data_type: DataType| step(&cast(array, &data_type)?);
    let valid: Step = match array.data_type() {
        DataType::Null => Box::new(|_, seed| seed),
        DataType::Int32 => each::<Int32Type>(array, |value, seed| int(value as u32, seed)),
        DataType::Int64 => each::<Int64Type>(array, |value, seed| long(value as u64, seed)),
        DataType::Boolean
        | DataType::Int8
        | DataType::Int16
        | DataType::UInt8
        | DataType::UInt16
        | DataType::Date32 => {
            return as_type(DataType::Int32);
        }
        DataType::UInt32 | DataType::Timestamp(TimeUnit::Microsecond, _) => return as_type(DataType::Int64),
        DataType::Timestamp(_, zone) => return as_type(timestamp_type(zone.as_deref())),
        DataType::UInt64 => return as_type(DataType::Decimal128(20, 0)),
        DataType::Float32 => {
            each::<Float32Type>(array, |x, seed| int(if x.is_nan() { 0x7fc0_0000 } else { (x + 0.0).to_bits() }, seed))
        }
        DataType::Float64 => each::<Float64Type>(array, |x, seed| {
            long(if x.is_nan() { 0x7ff8 << 48 } else { (x + 0.0).to_bits() }, seed)
        }),
        DataType::Decimal128(..=18, _) => each::<Decimal128Type>(array, |value, seed| long(value as u64, seed)),
        DataType::Decimal128(..) => each::<Decimal128Type>(array, |value, seed| {
            // The shortest two's complement form, as Java's BigInteger gives it.
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            bytes(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..], seed)
        }),
        DataType::Binary => {
            let values = array.as_binary::<i32>().clone();
            Box::new(move |row, seed| bytes(values.value(row), seed))
        }
        DataType::Utf8
        | DataType::LargeUtf8
        | DataType::Utf8View
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => {
            return as_type(DataType::Binary);
        }
        DataType::Dictionary(_, values) => return as_type(values.as_ref().clone()),
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter().map(step).collect::<Result<Vec<_>>>()?;
            Box::new(move |row, seed| fields.iter().fold(seed, |hash, field| field(row, hash)))
        }
        DataType::List(_) => {
            let (offsets, item) = (array.as_list::<i32>().offsets().clone(), step(array.as_list::<i32>().values())?);
            Box::new(move |row, seed| (offsets[row]..offsets[row + 1]).fold(seed, |hash, at| item(at as usize, hash)))
        }
        other => return plan_err!("hash() does not take a value of type {}", sql_name(other)),
    };
    Ok(match array.nulls().cloned() {
        Some(nulls) => Box::new(move |row, seed| if nulls.is_null(row) { seed } else { valid(row, seed) }),
        None => valid,
    })
}

fn round(hash: u32, word: u32) -> u32 {
    let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

fn finish(hash: u32, length: usize) -> u32 {
    let hash = hash ^ length as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

fn int(value: u32, seed: u32) -> u32 {
    finish(round(seed, value), 4)
}

fn long(value: u64, seed: u32) -> u32 {
    finish(round(round(seed, value as u32), (value >> 32) as u32), 8)
}

/// Unlike in standard Murmur3, each leftover byte takes a full round, as a signed number.
fn bytes(value: &[u8], seed: u32) -> u32 {
    let (words, rest) = value.as_chunks::<4>();
    let words = words.iter().map(|word| u32::from_le_bytes(*word)).chain(rest.iter().map(|byte| *byte as i8 as u32));
    finish(words.fold(seed, round), value.len())
}
