//! The clauses that name or choose partitions.

use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use redeal_common::{Error, ErrorKind, Result};
use redeal_formats::columns::position_of;
use redeal_proto::ReadSet;
use redeal_table::{Partition, Table, Target};

use crate::bind::{Names, Scope, bind_condition, bind_row_value};
use crate::context::Context;
use crate::logical::evaluate::evaluate_constant;
use crate::parse::Expr;
use crate::scan::{meets, partition_schema, read_set};

/// A condition on partition columns, and the partitions of a table that meet it.
pub(crate) struct Chosen {
    pub condition: ReadSet,
    pub partitions: BTreeSet<Partition>,
}

/// Evaluates an expression in a `PARTITION` clause, to an array of one row.
pub(crate) fn partition_value(context: &Context, expr: &Expr) -> Result<ArrayRef> {
    let value = bind_row_value(Scope::new(context), expr, "PARTITION")?;
    if value.has_subquery {
        return Err(Error::invalid("a subquery cannot be used in PARTITION"));
    }
    match evaluate_constant(&value, &context.builder.zone) {
        Ok(constant) => Ok(constant.0),
        Err(error) => Err(Error {
            kind: ErrorKind::Invalid,
            ..error
        }
        .at("in PARTITION")),
    }
}

/// Returns the version that a write changes.
pub(crate) fn base_of(target: &Target) -> Result<&dyn Table> {
    target
        .base
        .as_deref()
        .ok_or_else(|| Error::internal("a new table has no partitions"))
}

/// Finds the partitions of a table that meet a condition.
pub(crate) fn choose_partitions(
    context: &Context,
    table: &dyn Table,
    condition: &Expr,
) -> Result<Chosen> {
    let definition = table.definition()?;
    let columns = context.columns_for(definition.schema.fields());
    let keys = partition_schema(&definition.partitioning, &context.scan_schema(&columns));
    let condition = bind_condition(
        Scope::new(context).over(&Names::of(&[], columns)),
        condition,
        "a choice of partitions",
    )?;
    if let Some(column) = condition
        .columns()
        .find(|column| position_of(keys.fields(), &column.name).is_none())
    {
        return Err(Error::invalid(format!(
            "`{}` is not a partition column, and only those can choose partitions",
            column.name
        )));
    }
    if condition.is_volatile || condition.has_subquery {
        return Err(Error::invalid(
            "a condition that chooses partitions can hold neither a subquery nor a random function",
        ));
    }
    let condition = read_set(&keys, &[condition], &context.builder.zone)?;
    let all = Vec::from_iter(table.partitions()?);
    let verdicts = meets(&condition, &context.request.settings.timezone, &all)?;
    let partitions = all
        .into_iter()
        .zip(verdicts)
        .filter_map(|(partition, meets)| meets.then_some(partition))
        .collect();
    Ok(Chosen {
        condition,
        partitions,
    })
}
