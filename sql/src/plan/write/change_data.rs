//! The rows that a table's change data feed gets from a job that changes rows in place.
//!
//! They take the same way to the writers as the table's rows do. Two further columns tell them
//! apart: `_change_type`, and a partition column by which they get files of their own.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use redeal_formats::Type;
use redeal_table::Definition;

use crate::logical::{Builder, Expr, Query};

/// Returns the table's definition with the two further columns.
pub(super) fn with_feed_columns(table: &Definition) -> Definition {
    let kind = Arc::new(Field::new("_change_type", DataType::Utf8, true));
    let mark = Arc::new(Field::new("#is_change_data", DataType::Boolean, true));
    let mut wider = table.clone();
    let columns = table.schema.fields().iter().cloned();
    let columns: Vec<_> = columns.chain([kind, Arc::clone(&mark)]).collect();
    wider.schema = Arc::new(Schema::new(columns));
    wider.partitioning.columns.push(mark);
    wider
}

/// Returns the test for a row of change data, if a row has the `further` columns of a feed.
pub(super) fn is_change_data(further: &[Expr]) -> Option<Expr> {
    Some(further.last()?.clone().not_null_test())
}

/// Marks rows as the table's own.
pub(super) fn as_data(builder: &Builder, rows: Query) -> Query {
    let marks = [builder.null(&Type::String), builder.null(&Type::Boolean)];
    let values = rows.values().into_iter().chain(marks);
    builder.select(rows.plan, values.map(|value| ("value", value)))
}

/// Returns the rows to write for the changes, which `read` gives anew each time. A change has the
/// `width` columns of its new row if the job `adds_rows`, those of its old row, and then whether it
/// adds the one and whether it removes the other.
pub(super) fn rows_of_changes(
    builder: &Builder,
    read: impl Fn() -> Query,
    width: usize,
    adds_rows: bool,
) -> Vec<Query> {
    /// One side of a change.
    #[derive(Clone, Copy, PartialEq)]
    enum Side {
        New,
        Old,
    }
    let side = |side| {
        let changes = read();
        let mut values = changes.values();
        let marks = values.split_off(values.len() - 2);
        let (own, other) = match side {
            Side::New => (&marks[0], &marks[1]),
            Side::Old => (&marks[1], &marks[0]),
        };
        if side == Side::Old && adds_rows {
            values.drain(..width);
        }
        values.truncate(width);
        (changes.plan.filter([own.clone()]), values, other.clone())
    };
    let feed = |which, if_update: &str, otherwise: &str| {
        let (plan, mut values, is_update) = side(which);
        let branch = (is_update, builder.string(if_update));
        values.push(Expr::case(vec![branch], builder.string(otherwise)));
        values.push(Expr::boolean(true));
        builder.select(plan, values.into_iter().map(|value| ("value", value)))
    };
    let mut arms = vec![feed(Side::Old, "update_preimage", "delete")];
    if adds_rows {
        arms.push(feed(Side::New, "update_postimage", "insert"));
        let (plan, values, _) = side(Side::New);
        let rows = builder.select(plan, values.into_iter().map(|value| ("value", value)));
        arms.push(as_data(builder, rows));
    }
    arms
}
