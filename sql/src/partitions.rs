//! The clauses that name or choose partitions.

use std::collections::BTreeSet;

use arrow::array::ArrayRef;
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::ReadSet;
use redeal_table::{Definition, Partition, ScanFiles, Table, Target};

use crate::bind::{Names, Scope, bind_condition, bind_row_value};
use crate::context::Context;
use crate::logical::evaluate::{Builtin, evaluate_constant};
use crate::logical::{self, Column, Kind, Substitution};
use crate::parse::{Expr, ExprKind, Literal};
use crate::scan::{self, meets, partition_schema, read_set};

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
    let (columns, condition) = bind_choice(context, definition, condition)?;
    if let Some(name) = first_non_key(definition, &columns, &condition) {
        return Err(Error::invalid(format!(
            "`{name}` is not a partition column, and only those can choose partitions"
        )));
    }

    let partitioning = definition.file_partitioning()?;
    let hidden = &partitioning.columns[definition.partitioning.columns.len()..];
    let hidden = context.columns_for(&hidden.into());
    let mut from_hidden = Substitution::new();
    for (derived, own) in definition.derived_partitions.iter().zip(&hidden) {
        if derived.term.is_column() {
            let column = &columns[derived.term.position_in(definition.schema.fields())?];
            let call = Kind::Builtin(Builtin::FromHidden);
            let value = logical::Expr::new(call, vec![own.expr()], column.data_type.clone());
            from_hidden.insert(column.clone(), value);
        }
    }
    let keys = partition_schema(
        &partitioning,
        &context.scan_schema(&[columns, hidden].concat()),
    );
    let condition = condition.substitute(&from_hidden);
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

/// Finds a column of a condition that no `PARTITION` clause could name.
fn first_non_key(
    table: &Definition,
    columns: &[Column],
    condition: &logical::Expr,
) -> Option<String> {
    let positions = table.key_positions();
    let is_key = |column: &Column| positions.iter().any(|at| columns[*at] == *column);
    let other = condition.columns().find(|column| !is_key(column))?;
    Some(other.name.to_string())
}

/// Binds the condition of a choice. Returns it with the stand-ins for the table's columns.
fn bind_choice(
    context: &Context,
    table: &Definition,
    condition: &Expr,
) -> Result<(Vec<Column>, logical::Expr)> {
    let columns = context.columns_for(table.schema.fields());
    let condition = bind_condition(
        Scope::new(context).over(&Names::of(&[], columns.clone())),
        &as_meant_for(table, condition),
        "a choice of partitions",
    )?;
    if condition.is_volatile || condition.has_subquery {
        return Err(Error::invalid(
            "a condition that chooses partitions can hold neither a subquery nor a random function",
        ));
    }
    Ok((columns, condition))
}

/// Returns the condition of some `PARTITION` clauses as it is meant for a table. A derived partition
/// keeps the empty string apart from NULL.
pub(crate) fn as_meant_for(table: &Definition, condition: &Expr) -> Expr {
    let each = |parts: &[Expr]| parts.iter().map(|own| as_meant_for(table, own)).collect();
    condition.beside(match &*condition.kind {
        _ if table.derived_partitions.is_empty() => return condition.clone(),
        ExprKind::And(parts) => ExprKind::And(each(parts)),
        ExprKind::Or(parts) => ExprKind::Or(each(parts)),
        ExprKind::IsEmptyPartition(column) => {
            let empty = condition.beside(ExprKind::Literal(Literal::String(String::new())));
            ExprKind::Operator("=", vec![column.clone(), empty])
        }
        _ => return condition.clone(),
    })
}

/// Says of each of a table's files whether a condition chooses it for a rewrite. In a table with
/// derived partitions, it may name any column, and chooses the files that may have such a row.
pub(crate) fn choose_files(
    context: &Context,
    table: &dyn Table,
    all: &ScanFiles,
    condition: &Expr,
) -> Result<Vec<bool>> {
    let definition = table.definition()?;
    let files = all.files.iter();
    if !definition.derived_partitions.is_empty() {
        let (columns, bound) = bind_choice(context, definition, condition)?;
        let is_exact = first_non_key(definition, &columns, &bound).is_none()
            && files.clone().all(|file| all.is_in_one_partition(file));
        if !is_exact {
            let condition = scan::condition(&bound, &context.fields_of(&columns));
            return Ok(files.map(|file| all.may_meet(file, &condition)).collect());
        }
    }
    let chosen = choose_partitions(context, table, condition)?.partitions;
    Ok(files.map(|file| chosen.contains(&file.partition)).collect())
}
