//! The conditions of a job's scans of its own table, in a form that can be stored.

use std::cmp::Ordering;

use arrow::datatypes::DataType;
use redeal_formats::{Bound, Column, Condition};
use serde::{Deserialize, Serialize};

/// A condition that is deeper or lists more values is stored as a wider one.
const MAX_DEPTH: usize = 16;
const MAX_VALUES: usize = 1000;

/// A [`Condition`] whose columns are known by their names alone.
#[derive(Serialize, Deserialize)]
pub(in crate::iceberg) enum Read {
    All(Vec<Read>),
    Any(Vec<Read>),
    IsNull(Vec<String>),
    IsNotNull(Vec<String>),
    /// An ordering is -1, 0 or 1.
    Compares(Vec<String>, Vec<i8>, StoredBound),
    IsAmong(Vec<String>, Vec<StoredBound>),
}

#[derive(Serialize, Deserialize)]
pub(in crate::iceberg) enum StoredBound {
    Integer(i128),
    /// The bits of a DOUBLE, since JSON has no NaN.
    Float(u64),
    Text(String),
}

impl Read {
    pub fn of(condition: &Condition) -> Self {
        Self::within(condition, MAX_DEPTH)
    }

    fn within(condition: &Condition, depth: usize) -> Self {
        let each = |parts: &[Condition]| {
            let parts = parts.iter();
            parts.map(|part| Self::within(part, depth - 1)).collect()
        };
        let compares = |column: &Column, orderings: &[Ordering], value| {
            let orderings = orderings.iter().map(|ordering| *ordering as i8);
            Self::Compares(column.path.clone(), orderings.collect(), store(value))
        };
        match condition {
            _ if depth == 0 => Self::All(Vec::new()),
            Condition::All(parts) => Self::All(each(parts)),
            Condition::Any(parts) => Self::Any(each(parts)),
            Condition::IsNull(column) => Self::IsNull(column.path.clone()),
            Condition::IsNotNull(column) => Self::IsNotNull(column.path.clone()),
            Condition::Compares(column, orderings, value) => compares(column, orderings, value),
            Condition::IsAmong(column, values) => match &values[..] {
                [least, .., greatest] if values.len() > MAX_VALUES => Self::All(vec![
                    compares(column, &[Ordering::Greater, Ordering::Equal], least),
                    compares(column, &[Ordering::Less, Ordering::Equal], greatest),
                ]),
                _ => Self::IsAmong(column.path.clone(), values.iter().map(store).collect()),
            },
        }
    }

    pub fn to_condition(&self) -> Condition {
        let each = |parts: &[Self]| parts.iter().map(Self::to_condition).collect();
        // A manifest's bounds are read by the table's own types.
        let column = |path: &[String]| Column {
            path: path.to_vec(),
            data_type: DataType::Null,
        };
        match self {
            Self::All(parts) => Condition::All(each(parts)),
            Self::Any(parts) => Condition::Any(each(parts)),
            Self::IsNull(path) => Condition::IsNull(column(path)),
            Self::IsNotNull(path) => Condition::IsNotNull(column(path)),
            Self::Compares(path, orderings, value) => {
                let orderings = orderings.iter().map(|sign| sign.cmp(&0)).collect();
                Condition::Compares(column(path), orderings, restore(value))
            }
            Self::IsAmong(path, values) => {
                Condition::IsAmong(column(path), values.iter().map(restore).collect())
            }
        }
    }
}

fn store(bound: &Bound) -> StoredBound {
    match bound {
        Bound::Integer(number) => StoredBound::Integer(*number),
        Bound::Float(number) => StoredBound::Float(number.to_bits()),
        Bound::Text(text) => StoredBound::Text(text.clone()),
    }
}

fn restore(stored: &StoredBound) -> Bound {
    match stored {
        StoredBound::Integer(number) => Bound::Integer(*number),
        StoredBound::Float(bits) => Bound::Float(f64::from_bits(*bits)),
        StoredBound::Text(text) => Bound::Text(text.clone()),
    }
}
