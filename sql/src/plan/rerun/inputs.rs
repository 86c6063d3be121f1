//! Warns when a statement is skipped although its input is no longer what it read.
//!
//! The statement is skipped in any case, so no failure here fails it.

use std::collections::BTreeSet;

use redeal_common::Result;
use redeal_table::{AsOf, InputSnapshot, PastVersions, Receipt, StepEffect, StepRecord, TableName};

use super::work::as_committed;
use crate::job::Plan;
use crate::plan::planner::Planner;
use crate::plan::query::plan_query;
use crate::plan::reading::read_statement;
use crate::plan::{Repairs, plan_statement};

/// Returns the inputs that a commit's receipt lists. A log that has been cleaned has no receipt.
pub(super) fn in_receipt(planner: &Planner, name: &TableName, version: u64) -> Vec<InputSnapshot> {
    let read = || -> Result<Receipt> {
        let table = planner.context.catalogs.latest(&as_committed(name))?;
        let then = table.as_of(&AsOf::Version(version.to_string()), &name.to_string())?;
        Receipt::from_json(then.revision()?.receipt.as_ref())
    };
    read().map_or(Vec::new(), |receipt| receipt.inputs)
}

/// Compares what a finished statement read with what it would read now. The tables that its script
/// writes are expected to differ, and are left out.
pub(super) fn warn_of_changes(planner: &Planner, then: &[InputSnapshot], records: &[StepRecord]) {
    let is_written_by_script = |location: &str| {
        records.iter().any(|record| {
            let has_written =
                record.table_version.is_some() || record.effect == StepEffect::Exports;
            has_written && record.place == location
        })
    };
    let mut locations: BTreeSet<_> = then.iter().map(|input| input.location.as_str()).collect();
    locations.retain(|location| !is_written_by_script(location));
    if locations.is_empty() {
        return;
    }

    let notices = &planner.context.notices;
    let now = match inputs_now(planner) {
        Ok(now) => now,
        Err(_)
            if records
                .iter()
                .any(|record| record.effect == StepEffect::Drops) =>
        {
            return;
        }
        Err(error) => {
            return notices.push(format!(
                "warning: the input of this statement can no longer be read: {error}"
            ));
        }
    };

    for location in locations {
        if listings(then, location) != listings(&now, location) && !is_own_target(planner, location)
        {
            notices.push(format!(
                "warning: the files in {location} have changed since this statement read them; \
                 to run it again, use a new job key"
            ));
        }
    }
}

/// Says whether the statement's target is at a location. A skipped statement has looked up no other
/// table.
fn is_own_target(planner: &Planner, location: &str) -> bool {
    planner.context.catalogs.named().iter().any(|name| {
        let root = || -> Result<String> {
            let table = planner.context.catalogs.latest(name)?;
            Ok(table.definition()?.root.to_string())
        };
        root().is_ok_and(|root| root == location)
    })
}

fn listings<'a>(inputs: &'a [InputSnapshot], location: &str) -> BTreeSet<&'a str> {
    let of_location = inputs.iter().filter(|input| input.location == location);
    of_location
        .map(|input| input.listing_digest.as_str())
        .collect()
}

/// Plans the statement's query alone where it has one, since its target may be gone or in the way.
fn inputs_now(asker: &Planner) -> Result<Vec<InputSnapshot>> {
    let request = asker.context.request;
    let mut planner = Planner::new(request, Repairs::Forbidden, PastVersions::new())?;
    planner.disarm();
    let statement = read_statement(&planner.context)?;
    let plan = match statement.query() {
        Some(query) => plan_query(&planner, planner.bind(query)?)?,
        None => plan_statement(&mut planner, statement)?,
    };
    Ok(match plan {
        Plan::Job(job) => job.inputs,
        _ => Vec::new(),
    })
}
