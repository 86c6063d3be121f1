//! Makes a scalar function from a closure that computes one row.
//!
//! The marker types name the SQL types of the parameters and of the result:
//!
//! ```text
//! rows::map::<(Text, Text), Int>(call, |(text, part)| Ok(Some(count(text, part))))
//! ```
//!
//! A row with a NULL argument gives NULL, and the closure does not see it, unless that parameter is
//! [`Nullable`].

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, StringArray, StringBuilder,
};
use arrow::datatypes as arrow_types;
use arrow::datatypes::DataType;
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;

use crate::{Call, Scalar, Value};

/// A marker for the type of a parameter.
pub trait Parameter: 'static {
    /// The Arrow array that holds the values.
    type Array;
    /// The value that the closure is given for this parameter.
    type Item<'a>;
    /// The SQL type that the argument is cast to.
    fn sql_type() -> Type;
    /// Downcasts an argument's array to its concrete Arrow type.
    fn downcast(array: &ArrayRef) -> &Self::Array;
    /// The value at an index, or `None` if that makes the result NULL.
    fn get(array: &Self::Array, index: usize) -> Option<Self::Item<'_>>;
}

/// A marker for the type of a result.
pub trait Output: Parameter {
    /// The value that the closure returns for a row.
    type Owned;
    /// Builds the result, which has this Arrow type.
    fn collect(values: Vec<Option<Self::Owned>>, data_type: &DataType) -> Result<ArrayRef>;
}

macro_rules! marker {
    ($(#[$doc:meta])* $name:ident, $sql:expr, $array:ty, $item:ty, $downcast:expr) => {
        $(#[$doc])*
        pub struct $name;

        impl Parameter for $name {
            type Array = $array;
            type Item<'a> = $item;

            fn sql_type() -> Type {
                $sql
            }

            fn downcast(array: &ArrayRef) -> &Self::Array {
                $downcast(array)
            }

            #[inline]
            fn get(array: &Self::Array, index: usize) -> Option<Self::Item<'_>> {
                array.is_valid(index).then(|| array.value(index))
            }
        }
    };
}

macro_rules! primitive {
    ($(#[$doc:meta])* $name:ident, $sql:expr, $arrow:ident, $native:ty) => {
        marker!(
            $(#[$doc])* $name,
            $sql,
            PrimitiveArray<arrow_types::$arrow>,
            $native,
            AsArray::as_primitive
        );

        impl Output for $name {
            type Owned = $native;

            fn collect(values: Vec<Option<$native>>, data_type: &DataType) -> Result<ArrayRef> {
                Ok(Arc::new(Self::Array::from_iter(values).with_data_type(data_type.clone())))
            }
        }
    };
}

primitive!(
    /// Marks an INT.
    Int, Type::Int, Int32Type, i32
);
primitive!(
    /// Marks a BIGINT.
    BigInt, Type::BigInt, Int64Type, i64
);
primitive!(
    /// Marks a DOUBLE.
    Double, Type::Double, Float64Type, f64
);
primitive!(
    /// Marks a DATE, as days since 1970.
    Date, Type::Date, Date32Type, i32
);
primitive!(
    /// Marks a TIMESTAMP, as microseconds since 1970.
    Timestamp, Type::Timestamp, TimestampMicrosecondType, i64
);
primitive!(
    /// Marks a TIMESTAMP_NTZ, as microseconds since 1970.
    TimestampNtz, Type::TimestampNtz, TimestampMicrosecondType, i64
);
primitive!(
    /// Marks an INTERVAL YEAR TO MONTH, as months.
    Months, Type::YEAR_TO_MONTH, IntervalYearMonthType, i32
);
primitive!(
    /// Marks an INTERVAL DAY TO SECOND, as microseconds.
    Micros, Type::DAY_TO_SECOND, DurationMicrosecondType, i64
);
marker!(
    /// Marks a BOOLEAN.
    Boolean, Type::Boolean, BooleanArray, bool, AsArray::as_boolean
);
marker!(
    /// Marks a STRING. A function that returns a string is made with [`text`].
    Text, Type::String, StringArray, &'a str, AsArray::as_string
);
marker!(
    /// Marks a BINARY.
    Binary, Type::Binary, BinaryArray, &'a [u8], AsArray::as_binary
);

impl Output for Boolean {
    type Owned = bool;

    fn collect(values: Vec<Option<bool>>, _: &DataType) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(values)))
    }
}

impl Output for Binary {
    type Owned = Vec<u8>;

    fn collect(values: Vec<Option<Vec<u8>>>, _: &DataType) -> Result<ArrayRef> {
        check_batch_bytes(values.iter().flatten().map(Vec::len).sum())?;
        Ok(Arc::new(BinaryArray::from_iter(values)))
    }
}

/// A parameter whose NULLs the closure sees.
pub struct Nullable<P>(PhantomData<P>);

impl<P: Parameter> Parameter for Nullable<P> {
    type Array = P::Array;
    type Item<'a> = Option<P::Item<'a>>;

    fn sql_type() -> Type {
        P::sql_type()
    }

    fn downcast(array: &ArrayRef) -> &Self::Array {
        P::downcast(array)
    }

    #[inline]
    fn get(array: &Self::Array, index: usize) -> Option<Self::Item<'_>> {
        Some(P::get(array, index))
    }
}

/// A tuple of [`Parameter`]s.
pub trait Parameters: 'static {
    /// The tuple that the closure is given.
    type Row<'a>;
    /// The SQL types that the arguments are cast to.
    fn sql_types() -> Vec<Type>;
    /// Iterates over the arguments of each row, and gives `None` for a row whose result is NULL.
    fn rows(values: &[Value], rows: usize) -> impl Iterator<Item = Option<Self::Row<'_>>>;
}

macro_rules! tuple {
    ($($parameter:ident $position:tt),+) => {
        impl<$($parameter: Parameter),+> Parameters for ($($parameter,)+) {
            type Row<'a> = ($($parameter::Item<'a>,)+);

            fn sql_types() -> Vec<Type> {
                vec![$($parameter::sql_type()),+]
            }

            fn rows(values: &[Value], rows: usize) -> impl Iterator<Item = Option<Self::Row<'_>>> {
                let arrays = ($($parameter::downcast(&values[$position].array),)+);
                (0..rows).map(move |row| {
                    Some(($($parameter::get(arrays.$position, values[$position].index(row))?,)+))
                })
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);
tuple!(A 0, B 1, C 2, D 3);
tuple!(A 0, B 1, C 2, D 3, E 4);

/// Binds a call to a closure that gives a row's result, or `None` for NULL.
pub fn map<P: Parameters, O: Output>(
    call: &Call,
    compute: impl Fn(P::Row<'_>) -> Result<Option<O::Owned>> + Send + Sync + 'static,
) -> Result<Scalar> {
    call.check(&P::sql_types())?;
    Ok(Scalar::new(P::sql_types(), O::sql_type(), move |inputs| {
        let mut results = Vec::with_capacity(inputs.rows);
        let checks = CancellationChecks::for_values(&inputs.values);
        for row in P::rows(&inputs.values, inputs.rows) {
            checks.before(results.len())?;
            results.push(row.map_or(Ok(None), &compute)?);
        }
        O::collect(results, inputs.result)
    }))
}

/// Binds a call to a closure that writes a row's result into an empty string. It returns `None` for
/// NULL.
pub fn text<P: Parameters>(
    call: &Call,
    compute: impl Fn(P::Row<'_>, &mut String) -> Result<Option<()>> + Send + Sync + 'static,
) -> Result<Scalar> {
    call.check(&P::sql_types())?;
    Ok(Scalar::new(P::sql_types(), Type::String, move |inputs| {
        let mut results = StringBuilder::with_capacity(inputs.rows, 0);
        let mut text = String::new();
        let checks = CancellationChecks::for_values(&inputs.values);
        for (index, row) in P::rows(&inputs.values, inputs.rows).enumerate() {
            checks.before(index)?;
            text.clear();
            let written = row.map_or(Ok(None), |row| compute(row, &mut text))?;
            check_batch_bytes(results.values_slice().len() + text.len())?;
            results.append_option(written.map(|()| &text));
        }
        Ok(Arc::new(results.finish()))
    }))
}

/// Looks for a cancellation between rows, since one batch of long texts can take minutes.
struct CancellationChecks {
    /// A row is checked if its index has none of these bits.
    mask: usize,
}

impl CancellationChecks {
    fn for_values(values: &[Value]) -> Self {
        const LONG_TEXT_BYTES: usize = 256;
        const ROWS_BETWEEN_CHECKS: usize = 64;
        let has_long_texts = |value: &Value| {
            value.array.as_string_opt::<i32>().is_some_and(|texts| {
                let offsets = texts.value_offsets();
                (offsets[texts.len()] - offsets[0]) as usize > LONG_TEXT_BYTES * texts.len()
            })
        };
        let mask = if values.iter().any(has_long_texts) {
            0
        } else {
            ROWS_BETWEEN_CHECKS - 1
        };
        Self { mask }
    }

    #[inline]
    fn before(&self, row: usize) -> Result<()> {
        if row & self.mask == 0 {
            return check_cancelled();
        }
        Ok(())
    }
}

/// Refuses a batch of strings or bytes that Arrow's 32-bit offsets cannot hold.
pub fn check_batch_bytes(bytes: usize) -> Result<()> {
    if bytes > i32::MAX as usize {
        return Err(Error::data(
            "the results for one batch of rows are over 2 GB",
        ));
    }
    Ok(())
}
