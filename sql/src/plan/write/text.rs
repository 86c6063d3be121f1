//! Fits text to the length of a `CHAR(n)` or `VARCHAR(n)` column, as Spark does when it writes.
//!
//! Only spaces are added or cut here. The writers refuse text that is still too long.

use arrow::datatypes::Field;
use redeal_common::{Result, unsupported};
use redeal_formats::Type;
use redeal_formats::columns::{char_length, max_length};
use redeal_table::Target;
use redeal_table::properties::PrimaryKey;

use super::{Fill, stored};
use crate::logical::evaluate::evaluate_constant;
use crate::logical::{Builder, Expr, Query};

/// Makes `fills` fill those of the `chosen` columns that have a length with fitted text. Returns the
/// query with the columns that this takes.
pub(super) fn fit_text(
    builder: &Builder,
    target: &Target,
    chosen: impl IntoIterator<Item = usize>,
    query: Query,
    fills: &mut [Fill],
) -> Result<Query> {
    if !target.fits_text() {
        return Ok(query);
    }
    let outputs = query.values();
    let Query { plan, mut columns } = query;
    let mut computed = Vec::new();
    for at in chosen {
        let field = target.definition.schema.field(at);
        let fill = &mut fills[at];
        let Some(length) = max_length(field) else {
            continue;
        };
        if matches!(fill, Fill::Constant(value) if value.logical_null_count() > 0) {
            continue;
        }
        let value = fitted(builder, fill.value(builder, &outputs), field, length)?;
        *fill = match fill {
            // A constant may name the partition that an overwrite replaces, so it stays one.
            Fill::Constant(_) => Fill::Constant(evaluate_constant(&value, &builder.zone)?.0),
            Fill::Query(_) => {
                columns.push(builder.column_for(value, field.name(), &mut computed));
                Fill::Query(columns.len() - 1)
            }
        };
    }
    let plan = plan.extend_below_layout(computed);
    Ok(Query { plan, columns })
}

/// Fits the text of a primary key, so that an upsert compares it as it will be stored.
pub(super) fn fit_key(
    builder: &Builder,
    target: &Target,
    key: &PrimaryKey,
    query: Query,
    fills: &mut [Fill],
) -> Result<Query> {
    for at in &key.columns {
        let column = target.definition.schema.field(*at);
        // Not every writer pads what it stores, so a stored key may not equal its own value.
        if char_length(column).is_some() {
            let name = column.name();
            return Err(unsupported(format!(
                "an upsert by the CHAR column `{name}`"
            )));
        }
    }
    fit_text(builder, target, key.columns.iter().copied(), query, fills)
}

pub(super) fn fitted(builder: &Builder, value: Expr, column: &Field, length: u32) -> Result<Expr> {
    let text = stored(builder, value, column.name(), &Type::String)?;
    let needed = builder.call("length", vec![builder.call("rtrim", vec![text.clone()])?])?;
    let allowed = builder.int(length.try_into().unwrap_or(i32::MAX));
    let length = builder.call("greatest", vec![allowed, needed])?;
    if char_length(column).is_some() {
        builder.call("rpad", vec![text, length, builder.string(" ")])
    } else {
        builder.call("left", vec![text, length])
    }
}
