//! `SHOW`, `DESCRIBE` and `ANALYZE TABLE`, which read no rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{Field, Fields};
use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_formats::columns::{char_length, max_length};
use redeal_functions::topics;
use redeal_table::{Capability, Partition, Revision, Table, TableName, only_partitions};
use serde_json::Value;

use super::partitions::choose_partitions;
use super::planner::Planner;
use crate::bind::function_named;
use crate::columns::{identifier, quoted, type_name};
use crate::context::Context;
use crate::job::Plan;
use crate::logical::Column;
use crate::parse::{self, Expr, Question};

/// The columns of an answer, by their names.
type Columns = Vec<(&'static str, ArrayRef)>;

pub(super) fn plan_question(planner: &Planner, question: Question) -> Result<Plan> {
    Ok(Plan::Answer(Some(answer(planner, question)?)))
}

pub(super) fn answer(planner: &Planner, question: Question) -> Result<RecordBatch> {
    let context = &planner.context;
    let columns: Columns = match question {
        Question::Databases { like } => vec![(
            "namespace",
            texts(matching(context.catalogs.databases()?, like)?),
        )],
        Question::Tables { database, like } => {
            let database = database.unwrap_or_else(|| context.request.settings.database.clone());
            let tables = matching(context.catalogs.tables(&database)?, like)?;
            vec![
                ("namespace", texts(vec![database; tables.len()])),
                ("tableName", texts(tables)),
            ]
        }
        Question::Partitions(name, condition) => {
            show_partitions(context, &name, condition.as_deref())?
        }
        Question::Statistics(name, condition) => statistics(context, &name, condition.as_deref())?,
        Question::History(name, limit) => history(context, &name, limit)?,
        Question::CreateTable(name) => {
            vec![("createtab_stmt", texts([create_statement(context, &name)?]))]
        }
        Question::Properties(name) => {
            let properties = table_with(context, &name, Capability::ShowProperties)?.properties();
            vec![
                ("key", texts(properties.keys())),
                ("value", texts(properties.values())),
            ]
        }
        Question::Columns(name) => {
            let declared = context.catalogs.table(&name)?.declaration()?;
            describe(&declared.columns, &declared.partition_columns)
        }
        Question::QueryColumns(query) => describe_query(planner, &query)?,
        Question::Functions { like } => {
            let names = topics()
                .flat_map(|topic| topic.functions)
                .flat_map(|function| function.names)
                .filter(|name| name.starts_with(char::is_alphabetic))
                .map(|name| name.to_string());
            vec![("function", texts(matching(names.collect(), like)?))]
        }
        Question::Function(name) => {
            let function = function_named(&name)?;
            let usage = format!(
                "Usage: {name}({}) - {}",
                function.parameters, function.description
            );
            vec![("function_desc", texts([format!("Function: {name}"), usage]))]
        }
    };
    RecordBatch::try_from_iter(columns).map_err(Error::internal)
}

/// Pins a table, which must have a capability.
fn table_with(
    context: &Context,
    name: &TableName,
    capability: Capability,
) -> Result<Arc<dyn Table>> {
    let table = context.catalogs.table(name)?;
    table.check_supports(capability, &name.to_string())?;
    Ok(table)
}

fn history(context: &Context, name: &TableName, limit: Option<u64>) -> Result<Columns> {
    let limit = limit.map_or(usize::MAX, |limit| limit as usize);
    let all = table_with(context, name, Capability::History)?.history(limit)?;
    let text = |value: fn(&Revision) -> Option<String>| -> ArrayRef {
        Arc::new(all.iter().map(value).collect::<StringArray>())
    };
    let versions: Int64Array = all.iter().map(|revision| revision.version as i64).collect();
    let times: TimestampMicrosecondArray = all
        .iter()
        .map(|revision| revision.time_ms?.checked_mul(1000))
        .collect();
    Ok(vec![
        ("version", Arc::new(versions)),
        (
            "timestamp",
            Arc::new(times.with_timezone(context.request.settings.timezone.clone())),
        ),
        ("operation", text(|revision| revision.operation.clone())),
        (
            "operationParameters",
            text(|revision| revision.parameters.clone()),
        ),
        ("engineInfo", text(|revision| revision.engine.clone())),
        (
            "job_id",
            text(|revision| Some(revision.receipt.as_ref()?["job_id"].as_str()?.to_owned())),
        ),
        (
            "receipt",
            text(|revision| revision.receipt.as_ref().map(Value::to_string)),
        ),
    ])
}

fn partitions_where(
    context: &Context,
    table: &dyn Table,
    condition: Option<&Expr>,
) -> Result<BTreeSet<Partition>> {
    match condition {
        Some(condition) => Ok(choose_partitions(context, table, condition)?.partitions),
        None => table.partitions(),
    }
}

fn show_partitions(
    context: &Context,
    name: &TableName,
    condition: Option<&Expr>,
) -> Result<Columns> {
    let table = context.catalogs.table(name)?;
    let partitioning = &table.definition()?.partitioning;
    if partitioning.columns.is_empty() {
        return Err(Error::invalid(format!("{name} is not partitioned")));
    }
    let partitions = partitions_where(context, table.as_ref(), condition)?;
    Ok(vec![(
        "partition",
        texts(
            partitions
                .iter()
                .map(|partition| partitioning.describe(partition)),
        ),
    )])
}

/// The size of a partition, or of a whole table.
#[derive(Clone, Copy)]
struct Totals {
    files: i64,
    /// The number of rows, unless some file does not state its own.
    rows: Option<i64>,
    bytes: i64,
}

/// Answers `ANALYZE TABLE`, with a line for each chosen partition or else one for the table.
fn statistics(context: &Context, name: &TableName, condition: Option<&Expr>) -> Result<Columns> {
    let table = context.catalogs.table(name)?;
    let by_partition = condition.is_some();
    let chosen = partitions_where(context, table.as_ref(), condition)?;
    let groups = if by_partition {
        chosen.clone()
    } else {
        [Partition::new()].into()
    };
    let nothing = Totals {
        files: 0,
        rows: Some(0),
        bytes: 0,
    };
    let mut totals: BTreeMap<_, _> = groups.into_iter().map(|group| (group, nothing)).collect();

    let source = table.scan(&only_partitions(chosen))?;
    for file in &source.files {
        let group = if by_partition {
            &file.partition[..]
        } else {
            &[]
        };
        if let Some(total) = totals.get_mut(group) {
            total.files += 1;
            total.bytes += file.size as i64;
            total.rows = total
                .rows
                .zip(source.live_rows(file)?)
                .map(|(rows, more)| rows + more as i64);
        }
    }
    let names = totals
        .keys()
        .map(|partition| by_partition.then(|| source.partitioning.describe(partition)));
    let numbers = |value: fn(&Totals) -> Option<i64>| {
        Arc::new(totals.values().map(value).collect::<Int64Array>())
    };
    Ok(vec![
        ("partition", Arc::new(names.collect::<StringArray>())),
        ("numFiles", numbers(|total| Some(total.files))),
        ("numRows", numbers(|total| total.rows)),
        ("totalSize", numbers(|total| Some(total.bytes))),
    ])
}

fn create_statement(context: &Context, name: &TableName) -> Result<String> {
    let table = table_with(context, name, Capability::ShowCreate)?;
    let declared = table.declaration()?;
    let columns: Vec<_> = declared
        .columns
        .iter()
        .map(|field| column_definition(field))
        .collect();
    let kind = if declared.is_external {
        "EXTERNAL TABLE"
    } else {
        "TABLE"
    };
    let keys = declared.partition_columns.iter().map(|key| identifier(key));
    let location = context.catalogs.declared_location(name)?;
    let clauses = [
        Some(format!("CREATE {kind} {name} ({})", columns.join(","))),
        declared.format_clause,
        list_clause("OPTIONS", pairs(&declared.options)),
        list_clause("PARTITIONED BY", keys.collect()),
        declared
            .comment
            .map(|text| format!("COMMENT {}", quoted(&text))),
        location.map(|location| format!("LOCATION {}", quoted(&location))),
        list_clause("TBLPROPERTIES", pairs(&table.properties())),
    ];
    Ok(clauses.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

fn column_definition(field: &Field) -> String {
    let mut text = format!("\n  {} {}", identifier(field.name()), column_type(field));
    if !field.is_nullable() {
        text += " NOT NULL";
    }
    if let Some(comment) = field.metadata().get("comment") {
        text += &format!(" COMMENT {}", quoted(comment));
    }
    text
}

fn list_clause(word: &str, items: Vec<String>) -> Option<String> {
    (!items.is_empty()).then(|| format!("{word} ({})", items.join(", ")))
}

fn pairs(pairs: &BTreeMap<String, String>) -> Vec<String> {
    pairs
        .iter()
        .map(|(key, value)| format!("{} = {}", quoted(key), quoted(value)))
        .collect()
}

fn describe_query(planner: &Planner, query: &parse::Query) -> Result<Columns> {
    let context = &planner.context;
    let columns = planner.bind(query)?.columns;
    // The Arrow type of an interval does not say which fields it has.
    let name = |column: &Column| {
        if column.data_type.contains(&Type::is_interval) {
            column.data_type.simple_name()
        } else {
            type_name(&column.data_type.to_arrow(&context.builder.zone))
        }
    };
    let mut described = describe(&context.fields_of(&columns), &[]);
    described[1].1 = texts(columns.iter().map(name));
    Ok(described)
}

fn describe(columns: &Fields, keys: &[String]) -> Columns {
    vec![
        ("col_name", texts(columns.iter().map(|field| field.name()))),
        (
            "data_type",
            texts(columns.iter().map(|field| column_type(field))),
        ),
        (
            "comment",
            Arc::new(
                columns
                    .iter()
                    .map(|field| field.metadata().get("comment"))
                    .collect::<StringArray>(),
            ),
        ),
        (
            "is_partition",
            Arc::new(
                columns
                    .iter()
                    .map(|field| keys.contains(field.name()))
                    .collect::<BooleanArray>(),
            ),
        ),
    ]
}

fn column_type(column: &Field) -> String {
    match (char_length(column), max_length(column)) {
        (Some(length), _) => format!("char({length})"),
        (None, Some(length)) => format!("varchar({length})"),
        (None, None) => type_name(column.data_type()),
    }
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
