//! The columns and the definitions of tables, views and queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, StringArray};
use arrow::datatypes::{Field, Fields};
use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_formats::columns::{char_length, max_length};
use redeal_table::properties::Properties;
use redeal_table::{Capability, TableName, View};

use super::{Columns, table_with, texts};
use crate::bind::{Scope, bind_query, bind_table};
use crate::columns::{identifier, quoted, sql_type_name, type_name};
use crate::context::Context;
use crate::logical::Column;
use crate::names::Source;
use crate::parse;

pub(super) fn create_statement(context: &Context, name: &TableName) -> Result<String> {
    match context.source(name)? {
        Source::Table(table) => create_table(context, &table),
        Source::View(view, expansion) if expansion.sees.is_none() => Ok(create_view(name, &view)),
        _ => Err(Error::invalid(format!(
            "{name} is a temporary view, and has no stored definition"
        ))),
    }
}

fn create_view(name: &TableName, view: &View) -> String {
    let comment = |text: &String| format!("COMMENT {}", quoted(text));
    let columns = view.columns.iter().map(|column| {
        let own = column.comment.iter().map(comment);
        [identifier(&column.name)].into_iter().chain(own).join(" ")
    });
    let clauses = [
        Some(format!("CREATE VIEW {name} ({})", columns.format(", "))),
        view.comment.as_ref().map(comment),
        list_clause("TBLPROPERTIES", pairs(&view.properties)),
        Some(format!("AS {}", view.text)),
    ];
    clauses.into_iter().flatten().join("\n")
}

fn create_table(context: &Context, name: &TableName) -> Result<String> {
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
    let keys: Vec<_> = match &declared.derived_partitions[..] {
        [] => (declared.partition_columns.iter().map(|key| identifier(key))).collect(),
        derived => derived
            .iter()
            .map(|own| own.term.to_sql(identifier))
            .collect(),
    };
    let location = context.catalogs.declared_location(name)?;
    let clauses = [
        Some(format!("CREATE {kind} {name} ({})", columns.join(","))),
        declared.format_clause,
        list_clause("OPTIONS", pairs(&declared.options)),
        list_clause("PARTITIONED BY", keys),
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

pub(super) fn describe_query(context: &Context, query: &parse::Query) -> Result<Columns> {
    let columns = bind_query(Scope::new(context), query)?.columns;
    Ok(of_query(context, &columns))
}

fn of_query(context: &Context, columns: &[Column]) -> Columns {
    let name = |column: &Column| sql_type_name(&column.data_type, &context.builder.zone);
    let mut described = of_fields(&context.fields_of(columns), &[]);
    described[1].1 = texts(columns.iter().map(name));
    described
}

/// Lists the columns of a table or a view.
pub(super) fn describe(context: &Context, name: &TableName) -> Result<Columns> {
    let source = context.source(name)?;
    if let Source::Table(table) = &source {
        let declared = context.catalogs.table(table)?.declaration()?;
        return Ok(of_fields(&declared.columns, &declared.partition_columns));
    }
    context.only_describes.set(true);
    let names = bind_table(Scope::new(context), name)?.names;
    let mut described = of_query(context, &Vec::from_iter(names.visible().cloned()));
    if let Source::View(view, _) = source
        && !view.columns.is_empty()
    {
        let comments = view.columns.iter().map(|column| column.comment.as_ref());
        described[2].1 = Arc::new(comments.collect::<StringArray>());
    }
    Ok(described)
}

pub(super) fn properties(context: &Context, name: &TableName) -> Result<Properties> {
    Ok(match context.source(name)? {
        Source::Table(table) => {
            table_with(context, &table, Capability::ShowProperties)?.properties()
        }
        Source::View(view, _) => view.properties,
        Source::Files(_) => Properties::new(),
    })
}

fn of_fields(columns: &Fields, keys: &[String]) -> Columns {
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
