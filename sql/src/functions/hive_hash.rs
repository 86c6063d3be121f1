//! Hive's `hash()`, by which it fills buckets: `31 * hash + next` from 0, where NULL counts as 0.

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::*;
use datafusion::common::{Result, plan_err};
use redeal_table::{normalize, sql_name};

pub(super) fn hive_hash(columns: &[ArrayRef], rows: usize) -> Result<Int32Array> {
    of_rows(columns, rows).map(Int32Array::from)
}

fn of_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<i32>> {
    let columns = columns.iter().map(of_values).collect::<Result<Vec<_>>>()?;
    Ok((0..rows).map(|row| fold(columns.iter().map(|hashes| hashes[row]))).collect())
}

fn of_values(array: &ArrayRef) -> Result<Vec<i32>> {
    fn each<T: ArrowPrimitiveType>(array: &ArrayRef, hash: impl Fn(T::Native) -> i32) -> Vec<i32> {
        array.as_primitive::<T>().values().iter().map(|value| hash(*value)).collect()
    }
    let runs = |offsets: &OffsetBuffer<i32>, items: Vec<i32>, join: fn(&[i32]) -> i32| {
        offsets.windows(2).map(|run| join(&items[run[0] as usize..run[1] as usize])).collect()
    };
    let hashes = match array.data_type() {
        DataType::Null => vec![0; array.len()],
        DataType::Boolean | DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Date32 => {
            each::<Int32Type>(&cast(array, &DataType::Int32)?, |value| value)
        }
        DataType::Int64 => each::<Int64Type>(array, long),
        DataType::Float32 => each::<Float32Type>(&normalize(array)?, |value| value.to_bits() as i32),
        DataType::Float64 => each::<Float64Type>(&normalize(array)?, |value| long(value.to_bits() as i64)),
        DataType::Decimal128(_, scale) => each::<Decimal128Type>(array, |value| decimal(value, *scale)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => each::<TimestampMicrosecondType>(array, |micros| {
            long(((micros / 1_000_000) << 30) | (micros % 1_000_000 * 1000))
        }),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Binary => {
            let bytes = |value: Option<&[u8]>| fold(value.into_iter().flatten().map(|byte| (*byte as i8).into()));
            cast(array, &DataType::Binary)?.as_binary::<i32>().iter().map(bytes).collect()
        }
        DataType::Struct(_) => of_rows(array.as_struct().columns(), array.len())?,
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            runs(list.offsets(), of_values(list.values())?, |items| fold(items.iter().copied()))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let entries =
                of_values(map.keys())?.into_iter().zip(of_values(map.values())?).map(|(key, value)| key ^ value);
            runs(map.offsets(), entries.collect(), |entries| {
                entries.iter().fold(0, |sum, entry| sum.wrapping_add(*entry))
            })
        }
        other => return plan_err!("hive_hash() does not take a value of type {}", sql_name(other)),
    };
    Ok(hashes.into_iter().enumerate().map(|(row, hash)| if array.is_null(row) { 0 } else { hash }).collect())
}

fn fold(hashes: impl Iterator<Item = i32>) -> i32 {
    hashes.fold(0, |hash, next| hash.wrapping_mul(31).wrapping_add(next))
}

fn long(value: i64) -> i32 {
    (value ^ (value as u64 >> 32) as i64) as i32
}

/// That of Java's BigDecimal, once zeros at the end of the fraction are gone.
fn decimal(mut value: i128, mut scale: i8) -> i32 {
    while scale > 0 && value % 10 == 0 {
        (value, scale) = (value / 10, scale - 1);
    }
    let words = [96, 64, 32, 0].map(|shift| (value.unsigned_abs() >> shift) as i32);
    fold([fold(words.into_iter()).wrapping_mul(value.signum() as i32), scale.into()].into_iter())
}
