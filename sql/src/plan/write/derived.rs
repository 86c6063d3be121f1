//! The values that a write computes from its rows: derived partitions, and the table's sort keys.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Schema;
use redeal_common::Result;
use redeal_formats::Type;
use redeal_functions::SortOrder;
use redeal_table::{Definition, Term, hidden_type, to_hidden};

use super::{Fill, stored};
use crate::job::Overwrite;
use crate::logical::evaluate::Builtin;
use crate::logical::{Builder, Expr, Kind, SortKey};

/// Returns the table as its writers see it: with the hidden columns as its last ones, and as its
/// partition columns.
pub(super) fn with_hidden_columns(table: &Definition) -> Result<Definition> {
    let mut wider = table.clone();
    wider.partitioning = table.file_partitioning()?;
    let hidden = &wider.partitioning.columns[table.partitioning.columns.len()..];
    let columns = table.schema.fields().iter().chain(hidden).cloned();
    wider.schema = Arc::new(Schema::new(Vec::from_iter(columns)));
    Ok(wider)
}

/// Computes a term from the values that are given for a table's columns, as those will be stored.
fn compute(builder: &Builder, table: &Definition, term: &Term, values: &[Expr]) -> Result<Expr> {
    let at = term.position_in(table.schema.fields())?;
    let column = table.schema.field(at);
    let data_type = Type::from_arrow(column.data_type());
    let source = stored(builder, values[at].clone(), column.name(), &data_type)?;
    if term.is_column() {
        return Ok(source);
    }
    let result = Type::from_arrow(&term.result_type(column.data_type())?);
    let call = Kind::Builtin(Builtin::Term(term.clone()));
    Ok(Expr::new(call, vec![source], result))
}

/// Returns the values of the hidden columns.
pub(super) fn hidden_values(
    builder: &Builder,
    table: &Definition,
    values: &[Expr],
) -> Result<Vec<Expr>> {
    let mut hidden = Vec::new();
    for derived in &table.derived_partitions {
        let value = compute(builder, table, &derived.term, values)?;
        let data_type = Type::from_arrow(&hidden_type(&value.data_type.to_arrow(&builder.zone)));
        let call = Kind::Builtin(Builtin::ToHidden);
        hidden.push(Expr::new(call, vec![value], data_type));
    }
    Ok(hidden)
}

/// Returns the keys of the table's own order.
pub(super) fn sort_keys(
    builder: &Builder,
    table: &Definition,
    values: &[Expr],
) -> Result<Vec<SortKey>> {
    let mut keys = Vec::new();
    for key in &table.sort_order {
        keys.push(SortKey {
            value: compute(builder, table, &key.term, values)?.normalized(),
            order: SortOrder {
                descending: key.descending,
                nulls_first: key.nulls_first,
            },
        });
    }
    Ok(keys)
}

/// Returns the partitions of a table that an overwrite replaces: one if constants fill all columns
/// that decide the partition, and otherwise those that receive rows.
pub(super) fn replaced_in(table: &Definition, fills: &[Fill]) -> Result<Overwrite> {
    let mut values: Vec<ArrayRef> = Vec::new();
    for at in table.deciding_positions()? {
        match &fills[at] {
            fill @ Fill::Constant(value) if !fill.is_omitted() => values.push(Arc::clone(value)),
            _ => return Ok(Overwrite::Dynamic),
        }
    }
    let of_derived = &mut values[table.partitioning.columns.len()..];
    for (value, derived) in of_derived.iter_mut().zip(&table.derived_partitions) {
        *value = to_hidden(&derived.term.apply(value)?)?;
    }
    let partition = table.file_partitioning()?.of_row(&values, 0)?;
    Ok(Overwrite::Static(partition))
}
