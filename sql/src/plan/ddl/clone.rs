//! `CREATE TABLE … DEEP CLONE`, which moves a table that redeal only reads to a Delta table.

use redeal_common::{Error, Result, unsupported};
use redeal_table::{Cloning, TableName};

use crate::logical::Query;
use crate::names::Source;
use crate::parse::{ColumnDefinition, CreateTable};
use crate::plan::planner::Planner;

/// Gives the new table the partition columns and the properties that it takes from its source.
/// The statement may give others in their place.
pub(super) fn define_as_clone(
    planner: &Planner,
    source: &TableName,
    create: &mut CreateTable,
) -> Result<()> {
    if !matches!(create.format.as_deref(), None | Some("delta")) || create.external {
        return Err(Error::invalid(
            "a clone is a Delta table, and takes no other format",
        ));
    }
    create.format = Some("delta".into());
    let (partition_columns, cloning) = look_at(planner, source)?;
    if create.partition_columns.is_empty() {
        let keys = partition_columns.into_iter();
        create.partition_columns = keys.map(ColumnDefinition::named).collect();
        planner.context.notices.lock().extend(cloning.notices);
    }
    for (key, value) in cloning.properties {
        if !(create.properties.iter()).any(|(own, _)| own.eq_ignore_ascii_case(&key)) {
            create.properties.push((key, value));
        }
    }
    Ok(())
}

/// Removes the columns that a clone does not take from the query of its source's rows.
pub(super) fn keep_own_columns(
    planner: &Planner,
    source: &TableName,
    rows: &mut Query,
) -> Result<()> {
    let (_, Cloning { left_out, .. }) = look_at(planner, source)?;
    let is_left_out = |name: &str| left_out.iter().any(|own| own == name);
    rows.columns.retain(|column| !is_left_out(&column.name));
    Ok(())
}

/// Returns the names of the source's partition columns, and what else a clone takes from it.
fn look_at(planner: &Planner, source: &TableName) -> Result<(Vec<String>, Cloning)> {
    let context = &planner.context;
    if let Source::Table(name) = context.source(source)? {
        let table = context.catalogs.table(&name)?;
        if let Some(cloning) = table.cloning()? {
            return Ok((table.definition()?.partitioning.names(), cloning));
        }
    }
    Err(unsupported(format!(
        "a CLONE of {source}, which is no Hudi or Hive ACID table,"
    ))
    .with_hint("use CREATE TABLE … AS SELECT"))
}
