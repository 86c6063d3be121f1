//! `DROP TABLE` and `DROP DATABASE`.

use redeal_common::{Error, Result};
use redeal_table::{CatalogChange, TableName};

use crate::job::Plan;
use crate::plan::planner::Planner;

pub(in crate::plan) fn plan_drop_table(
    planner: &Planner,
    name: &TableName,
    if_exists: bool,
) -> Result<Plan> {
    if let Some(plan) = planner.skip_if_made(Some(name))? {
        return Ok(plan);
    }
    match planner.context.catalogs.drop_table(name)? {
        Some(change) => Ok(planner.catalog_job(change)),
        None => plan_missing(planner, &format!("the table {name}"), if_exists),
    }
}

pub(in crate::plan) fn plan_drop_database(
    planner: &Planner,
    name: &str,
    if_exists: bool,
    cascades: bool,
) -> Result<Plan> {
    if let Some(plan) = planner.skip_if_made(None)? {
        return Ok(plan);
    }
    let catalogs = &planner.context.catalogs;
    match catalogs.drop_database(&catalogs.full_database(name), cascades)? {
        Some(change) => Ok(planner.catalog_job(change)),
        None => plan_missing(planner, &format!("the database {name}"), if_exists),
    }
}

pub(in crate::plan) fn plan_missing(
    planner: &Planner,
    what: &str,
    if_exists: bool,
) -> Result<Plan> {
    let missing = format!("{what} does not exist");
    if !if_exists {
        return Err(Error::invalid(missing));
    }
    // With a key, the report says that the statement has committed, as its record does.
    if planner.transaction.is_some() {
        return Ok(planner.catalog_job(CatalogChange::Nothing));
    }
    Ok(planner.nothing_to_do(missing))
}
