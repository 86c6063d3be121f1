//! `FROM … INSERT … INSERT`, which its session runs as several jobs.
//!
//! The first job checks all inserts, and copies what they need of the source into a temporary table.
//! Each insert is then a job that reads the copy, and the last job drops it. Every job carries the
//! whole statement and its own number, and is planned as the ordinary statement that it comes to.

use redeal_common::{Error, ErrorKind, Result, unsupported};
use redeal_table::{PastVersions, Receipt, TableName, Target};

use super::planner::Planner;
use super::{Repairs, plan_statement};
use crate::context::Context;
use crate::parse::{CreateTable, MultiInsert, Needed, Query, Relation, Span, Statement, parse};
use crate::session::source_table;

/// Returns the statement that the request's job comes to.
pub(super) fn part_of(context: &Context, multi: MultiInsert) -> Result<Statement> {
    let request = context.request;
    let Some(part) = request.session.part else {
        return Err(unsupported("FROM … INSERT … INSERT as a single job")
            .with_hint("explain each INSERT by itself, or run it with a newer client"));
    };
    let first = request.ordinal.saturating_sub(part);
    let table = context.catalogs.temporary(&source_table(first));
    let MultiInsert {
        ctes,
        source,
        inserts,
        filters,
        words,
    } = multi;
    let Some(number) = (part as usize).checked_sub(1) else {
        let needed = Needed {
            source,
            filters,
            words,
        };
        let query = Query::all_of(Relation::Needed(Box::new(needed)), Span::default());
        return Ok(Statement::CreateTable(Box::new(CreateTable {
            table,
            query: Some(query.after(ctes)),
            ..CreateTable::default()
        })));
    };
    Ok(match inserts.into_iter().nth(number) {
        Some(insert) => {
            *context.source_copy.borrow_mut() = Some(table);
            insert
        }
        None => Statement::DropTable {
            table,
            if_exists: true,
        },
    })
}

/// Plans each insert before the first job runs, so that a mistake in one stops them all.
pub(super) fn check_inserts(asker: &Planner) -> Result<()> {
    let request = asker.context.request;
    if request.session.part != Some(0) {
        return Ok(());
    }
    for insert in inserts_of(&asker.context)? {
        let mut planner = Planner::new(request, Repairs::Forbidden, PastVersions::new())?;
        planner.disarm();
        plan_statement(&mut planner, insert)?;
    }
    Ok(())
}

fn inserts_of(context: &Context) -> Result<Vec<Statement>> {
    Ok(match parse(&context.request.sql)? {
        Statement::MultiInsert(multi) => multi.inserts,
        _ => Vec::new(),
    })
}

/// Says whether an insert's copy of the source holds rows of its own target. Fails if it does, and
/// another writer has changed the target since the copy was made.
pub(super) fn check_copy_is_current(
    context: &Context,
    name: &TableName,
    target: &Target,
) -> Result<bool> {
    let Some(copy) = context.source_copy.borrow().clone() else {
        return Ok(false);
    };
    let revision = context.catalogs.latest(&copy)?.revision();
    let Ok(receipt) = revision.and_then(|revision| Receipt::from_json(revision.receipt.as_ref()))
    else {
        // Only the stand-in of `redeal check` has no receipt.
        return Ok(false);
    };
    let root = target.definition.root.to_string();
    let of_target = receipt.inputs.iter().filter(|input| input.location == root);
    let Some(copied) = of_target.map(|input| input.version).max() else {
        return Ok(false);
    };
    let (Some(copied), Some(base)) = (copied, &target.base) else {
        return Err(unsupported(format!(
            "FROM … INSERT … INSERT that both reads and writes {name}, which is no Delta table,"
        ))
        .with_hint("copy the rows with CREATE TEMPORARY TABLE … AS SELECT first"));
    };
    let later = base.version()?.unwrap_or_default().saturating_sub(copied);
    let changes = base.changes_from(copied + 1)?;
    let session = &context.request.session;
    for revision in base.history(later as usize)? {
        let definitions = revision
            .receipt
            .map(|receipt| receipt["definitions"].clone());
        let is_own = definitions.is_some_and(|own| own["id"] == session.id.as_str());
        let mut changed = changes.iter().map(|change| change.version);
        if !is_own && changed.any(|version| version == Some(revision.version)) {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "version {} has changed {name} since the statement read it",
                    revision.version
                ),
            ));
        }
    }
    Ok(true)
}
