//! Reads a request's statement, and settles what its session makes of it.

use crate::session::TemporaryView;
use redeal_common::{Error, Result, unsupported};
use redeal_table::{TableName, depends_on_refused};

use super::multi_insert::part_of;
use crate::context::Context;
use crate::parse::{Alteration, IfExists, ObjectChange, Question, Statement, parse};

pub(super) fn read_statement(context: &Context) -> Result<Statement> {
    in_session(context, parse(&context.request.sql)?)
}

fn in_session(context: &Context, statement: Statement) -> Result<Statement> {
    let session = &context.request.session;
    let catalogs = &context.catalogs;
    let inner = |inner: Box<Statement>| in_session(context, *inner).map(Box::new);
    Ok(match statement {
        Statement::Explain(explained) => Statement::Explain(inner(explained)?),
        Statement::ExplainAnalyze(explained) => Statement::ExplainAnalyze(inner(explained)?),
        Statement::MultiInsert(multi) => part_of(context, *multi)?,
        Statement::CreateTable(mut create) => {
            if create.is_temporary {
                if session.view(&create.table).is_some() {
                    return Err(is_taken(&create.table));
                }
                if create.external || create.location.is_some() {
                    return Err(unsupported("a temporary table with a LOCATION")
                        .with_hint("to read files, use CREATE TEMPORARY VIEW … USING"));
                }
                create.table = catalogs.temporary(&create.table.name);
            } else if session.has_table(&create.table) {
                if matches!(create.if_exists, IfExists::Replace | IfExists::MustReplace) {
                    return Err(Error::invalid(format!(
                        "{} names a temporary table, so it is not clear which table to replace",
                        create.table
                    ))
                    .with_hint("write TEMPORARY, or name the stored table's database"));
                }
                create.table = context.stored_name(&create.table);
            }
            Statement::CreateTable(create)
        }
        // As in Spark, the temporary view goes, and not the table that it hides.
        Statement::DropTable { table, if_exists } if session.view(&table).is_some() => {
            ObjectChange::DropView {
                name: table,
                if_exists,
            }
            .into()
        }
        Statement::Rename(from, to)
            if session.view(&from).is_some() || session.has_table(&from) =>
        {
            if to.qualifier != from.qualifier {
                return Err(Error::invalid(format!(
                    "{from} is temporary, and cannot move to a database"
                )));
            }
            if session.view(&to).is_some() || session.has_table(&to) {
                return Err(is_taken(&to));
            }
            if session.has_table(&from) {
                Statement::Rename(from, catalogs.temporary(&to.name))
            } else {
                ObjectChange::Nothing(None).into()
            }
        }
        // As in Spark, a new name without a database is in that of the old one.
        Statement::Rename(from, mut to) if to.qualifier.is_none() => {
            to.qualifier.clone_from(&from.qualifier);
            Statement::Rename(from, to)
        }
        // A view keeps no rows that could be out of date.
        Statement::AlterTable(name, Alteration::Refresh)
            if session.view(&name).is_some() || catalogs.view(&name)?.is_some() =>
        {
            ObjectChange::Nothing(None).into()
        }
        other => other,
    })
}

pub(super) fn is_taken(name: &TableName) -> Error {
    Error::invalid(format!("the temporary view or table {name} already exists"))
}

/// Refuses a statement that needs a table, and names a temporary view that hides one.
pub(super) fn check_names_no_view(context: &Context, statement: &Statement) -> Result<()> {
    let name = match statement {
        Statement::Insert(insert) => &insert.table,
        Statement::ChangeRows(change) => &change.table,
        Statement::AlterTable(name, _)
        | Statement::Maintenance(name, _)
        | Statement::Verify(name, _)
        | Statement::Show(
            Question::Partitions(name, _)
            | Question::Detail(name)
            | Question::History(name, _)
            | Question::Statistics { table: name, .. },
        ) => name,
        _ => return Ok(()),
    };
    match context.request.session.view(name) {
        Some(TemporaryView::Unknown) => Err(depends_on_refused(name)),
        Some(_) => Err(Error::invalid(format!(
            "{name} is a temporary view, and the statement needs a table"
        ))),
        None => Ok(()),
    }
}
