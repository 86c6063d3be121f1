//! The statements that ask about tables: `SHOW`, `DESCRIBE`, `ANALYZE TABLE` and `DIFF`.

mod definitions;
mod detail;
mod diff;
mod history;
mod statistics;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, MapBuilder, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use redeal_common::{Error, Result};
use redeal_functions::topics;
use redeal_table::properties::Properties;
use redeal_table::{Capability, Table, TableName};

use crate::bind::{function_named, rows_of_batch};
use crate::context::Context;
use crate::logical::Query;
use crate::parse::Question;

/// The columns of an answer, by their names.
type Columns = Vec<(&'static str, ArrayRef)>;

/// Binds a question as a table that a query reads.
pub(crate) fn bind_answer(context: &Context, question: &Question) -> Result<Query> {
    let rows = match question {
        Question::Diff(diff) => return diff::bind_diff(context, diff),
        Question::History(name, limit) => batch(history::as_table(context, name, *limit)?)?,
        other => answer(context, other.clone())?,
    };
    rows_of_batch(&context.builder, rows)
}

/// Answers a question that needs no rows to be read.
pub(crate) fn answer(context: &Context, question: Question) -> Result<RecordBatch> {
    let catalogs = &context.catalogs;
    let session = &context.request.session;
    let or_current = |database: Option<String>| {
        database.unwrap_or_else(|| context.request.settings.database.clone())
    };
    batch(match question {
        Question::Databases { like } => {
            vec![("namespace", texts(matching(catalogs.databases()?, like)?))]
        }
        Question::Tables { database, like } => {
            let database = or_current(database);
            let stored = catalogs.tables(&catalogs.full_database(&database))?;
            let temporary = session
                .views
                .keys()
                .chain(&session.tables)
                .cloned()
                .collect();
            listing("tableName", &database, stored, temporary, like)?
        }
        Question::Views { database, like } => {
            let database = or_current(database);
            let temporary = session.views.keys().cloned().collect();
            listing(
                "viewName",
                &database,
                catalogs.views(&catalogs.full_database(&database))?,
                temporary,
                like,
            )?
        }
        Question::Partitions(name, condition) => {
            statistics::partitions(context, &name, condition.as_deref())?
        }
        Question::Statistics {
            table,
            condition,
            columns,
        } => statistics::statistics(context, &table, condition.as_deref(), &columns)?,
        Question::History(name, limit) => history::as_text(context, &name, limit)?,
        Question::CreateTable(name) => {
            let statement = definitions::create_statement(context, &name)?;
            vec![("createtab_stmt", texts([statement]))]
        }
        Question::Properties(name, key) => {
            let mut properties = definitions::properties(context, &name)?;
            properties.retain(|own, _| key.as_ref().is_none_or(|key| key == own));
            vec![
                ("key", texts(properties.keys())),
                ("value", texts(properties.values())),
            ]
        }
        Question::Columns(name) => definitions::describe(context, &name)?,
        Question::ColumnNames(name) => definitions::describe(context, &name)?.drain(..1).collect(),
        Question::Formatted(name) => detail::formatted(context, &name)?,
        Question::Detail(name) => detail::detail(context, &name)?,
        Question::QueryColumns(query) => definitions::describe_query(context, &query)?,
        Question::Functions { like, only_users } => {
            let built_in = topics()
                .flat_map(|topic| topic.functions)
                .flat_map(|function| function.names)
                .filter(|name| !only_users && name.starts_with(char::is_alphabetic))
                .map(|name| name.to_string());
            let mut names = catalogs.functions()?;
            names.extend(built_in.chain(session.functions.keys().cloned()));
            vec![("function", texts(matching(names, like)?))]
        }
        Question::Function(name) => {
            let usage = match context.function(&name)? {
                Some((own, _)) => format!("Usage: {name}{}", own.text),
                None => {
                    let function = function_named(&name)?;
                    format!(
                        "Usage: {name}({}) - {}",
                        function.parameters, function.description
                    )
                }
            };
            vec![("function_desc", texts([format!("Function: {name}"), usage]))]
        }
        Question::Diff(_) => return Err(Error::internal("DIFF needs a job")),
    })
}

fn batch(columns: Columns) -> Result<RecordBatch> {
    RecordBatch::try_from_iter(columns).map_err(Error::internal)
}

/// Lists the names in a database, and then the temporary ones, which are in none.
fn listing(
    heading: &'static str,
    database: &str,
    stored: BTreeSet<String>,
    temporary: BTreeSet<String>,
    like: Option<String>,
) -> Result<Columns> {
    let stored = matching(stored, like.clone())?;
    let temporary = matching(temporary, like)?;
    let databases = [vec![database; stored.len()], vec![""; temporary.len()]];
    Ok(vec![
        ("namespace", texts(databases.concat())),
        (heading, texts([stored, temporary].concat())),
    ])
}

/// Pins a table, which must have a capability.
pub(crate) fn table_with(
    context: &Context,
    name: &TableName,
    capability: Capability,
) -> Result<Arc<dyn Table>> {
    let table = context.catalogs.table(name)?;
    table.check_supports(capability, &name.to_string())?;
    Ok(table)
}

/// In a pattern `*` or `%` stands for any text, and `|` separates choices.
fn matching(names: BTreeSet<String>, pattern: Option<String>) -> Result<Vec<String>> {
    let choice = |choice: &str| {
        choice
            .split(['*', '%'])
            .map(regex::escape)
            .collect::<Vec<_>>()
            .join(".*")
    };
    let choices: Vec<_> = pattern
        .as_deref()
        .unwrap_or("*")
        .split('|')
        .map(choice)
        .collect();
    let pattern =
        regex::Regex::new(&format!("(?i)^({})$", choices.join("|"))).map_err(Error::invalid)?;
    Ok(names
        .into_iter()
        .filter(|name| pattern.is_match(name))
        .collect())
}

fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(
        values.into_iter().collect::<Vec<_>>(),
    ))
}

/// Makes a column of times from milliseconds since 1970.
fn times(context: &Context, values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    let micros = values.into_iter().map(|time| time?.checked_mul(1000));
    let zone = context.request.settings.timezone.clone();
    Arc::new(TimestampMicrosecondArray::from_iter(micros).with_timezone(zone))
}

fn maps(values: impl IntoIterator<Item = Option<Properties>>) -> Result<ArrayRef> {
    let mut all = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for map in values {
        for (key, value) in map.iter().flatten() {
            all.keys().append_value(key);
            all.values().append_value(value);
        }
        all.append(map.is_some()).map_err(Error::internal)?;
    }
    Ok(Arc::new(all.finish()))
}
