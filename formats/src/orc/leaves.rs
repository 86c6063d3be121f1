//! Decides from an ORC footer how each flat column or field is stored.

use arrow::datatypes::DataType;
use orc_rust::schema::DataType as OrcType;

use super::footer::Marks;
use crate::stored::{Calendar, Leaf};

/// Adds the leaves of a column, in the order of its schema.
pub(super) fn add_leaves(column: &OrcType, marks: &Marks, leaves: &mut Vec<Leaf>) {
    let first = leaves.len();
    match column {
        OrcType::Struct { children, .. } => {
            for child in children {
                add_leaves(child.data_type(), marks, leaves);
            }
        }
        OrcType::List { child, .. } => add_leaves(child, marks, leaves),
        OrcType::Map { key, value, .. } => {
            add_leaves(key, marks, leaves);
            add_leaves(value, marks, leaves);
        }
        OrcType::Union { variants, .. } => {
            let mut inside = Vec::new();
            for variant in variants {
                add_leaves(variant, marks, &mut inside);
            }
            let is_plain = |leaf: &Leaf| matches!(leaf, Leaf::Plain | Leaf::Char);
            leaves.push(if inside.iter().all(is_plain) {
                Leaf::Plain
            } else {
                Leaf::Unreadable("is a union with a date, a timestamp or an encrypted part")
            });
        }
        flat => leaves.push(flat_leaf(flat, marks)),
    }
    // Without the key, the file gives a mask in the place of each value.
    if marks.is_encrypted(column.column_index()) {
        leaves[first..].fill(Leaf::Unreadable("is encrypted"));
    }
}

fn flat_leaf(column: &OrcType, marks: &Marks) -> Leaf {
    let calendar = marks.calendar();
    let counted = |name: &str, stored: &DataType| {
        Leaf::of_spark_type(name, stored).unwrap_or_else(|| Leaf::Lacking(name.to_uppercase()))
    };
    match (column, marks.spark_type(column.column_index())) {
        (OrcType::Int { .. }, Some(name)) if name != "int" => counted(name, &DataType::Int32),
        (OrcType::Long { .. }, Some(name)) if name != "bigint" => counted(name, &DataType::Int64),
        (OrcType::Date { .. }, _) if calendar == Calendar::Hybrid => Leaf::HybridDate,
        (OrcType::Timestamp { .. }, name) => Leaf::OrcLocalTime {
            calendar,
            is_from_java: marks.is_from_java(),
            is_ntz: name.is_some_and(|name| name.starts_with("timestamp_ntz")),
        },
        (OrcType::TimestampWithLocalTimezone { .. }, _) => Leaf::OrcInstant(calendar),
        (OrcType::Char { .. }, _) => Leaf::Char,
        _ => Leaf::Plain,
    }
}
