//! `DESCRIBE DETAIL` and `DESCRIBE FORMATTED`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int32Array, Int64Array, ListBuilder, StringArray, StringBuilder,
};
use itertools::Itertools;
use redeal_common::Result;
use redeal_table::properties::Properties;
use redeal_table::{Capability, Details, Table, TableName, all_partitions};

use super::{Columns, definitions, maps, times};
use crate::context::Context;
use crate::names::Source;

/// Returns one row, with the columns that Delta on Spark has.
pub(super) fn detail(context: &Context, name: &TableName) -> Result<Columns> {
    let table = context.catalogs.table(name)?;
    let definition = table.definition()?;
    let details = table.details()?;
    let files = &table.scan(&all_partitions())?.files;
    let mut latest = None;
    if table.check_supports(Capability::History, "").is_ok() {
        latest = table.history(1)?.pop();
    }
    let text = |value: Option<String>| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let count = |value: u64| Arc::new(Int64Array::from(vec![value as i64])) as ArrayRef;
    let version = |value: Option<u32>| {
        Arc::new(Int32Array::from(vec![value.map(|value| value as i32)])) as ArrayRef
    };
    let full_name = name
        .format()
        .is_none()
        .then(|| context.catalogs.full_name(name));
    Ok(vec![
        ("format", text(format_of(table.as_ref(), &details)?)),
        ("id", text(details.id)),
        ("name", text(full_name)),
        ("description", text(table.declaration()?.comment)),
        ("location", text(Some(definition.root.to_string()))),
        ("createdAt", times(context, [details.created_ms])),
        (
            "lastModified",
            times(context, [latest.and_then(|own| own.time_ms)]),
        ),
        ("partitionColumns", list(partition_names(definition))),
        ("numFiles", count(files.len() as u64)),
        (
            "sizeInBytes",
            count(files.iter().map(|file| file.size).sum()),
        ),
        ("properties", maps([Some(table.properties())])?),
        (
            "minReaderVersion",
            version(details.protocol.map(|(reader, _)| reader)),
        ),
        (
            "minWriterVersion",
            version(details.protocol.map(|(_, writer)| writer)),
        ),
        ("tableFeatures", list(details.features)),
    ])
}

fn list(items: Vec<String>) -> ArrayRef {
    let mut list = ListBuilder::new(StringBuilder::new());
    list.append_value(items.into_iter().map(Some));
    Arc::new(list.finish())
}

/// A table of plain files has its format only in the last word of a clause such as `STORED AS ORC`.
fn format_of(table: &dyn Table, details: &Details) -> Result<Option<String>> {
    let clause = table.declaration()?.format_clause;
    let declared = clause.and_then(|clause| clause.rsplit(' ').next().map(str::to_lowercase));
    Ok(details.format.clone().or(declared))
}

/// Lists the columns and then the facts about the whole, in the three columns that Spark has.
pub(super) fn formatted(context: &Context, name: &TableName) -> Result<Columns> {
    let described = definitions::describe(context, name)?;
    let cell = |column: usize, row| {
        described[column]
            .1
            .as_string::<i32>()
            .iter()
            .nth(row)
            .flatten()
    };
    let line = |row| [0, 1, 2].map(|column| cell(column, row).map(str::to_owned));
    let fact = |key: &str, value: &str| [key, value, ""].map(|text| Some(text.to_owned()));

    let mut lines: Vec<_> = (0..described[0].1.len()).map(line).collect();
    let keys: Vec<_> = described[3].1.as_boolean().values().set_indices().collect();
    if !keys.is_empty() {
        lines.push(fact("# Partition Information", ""));
        lines.push(["# col_name", "data_type", "comment"].map(|text| Some(text.to_owned())));
        lines.extend(keys.into_iter().map(line));
    }
    lines.push(fact("", ""));
    lines.push(fact("# Detailed Table Information", ""));
    lines.push(fact("Name", &name.to_string()));
    for (key, value) in facts(context, name)? {
        lines.extend(value.map(|value| fact(key, &value)));
    }
    let column = |at: usize| -> ArrayRef {
        Arc::new(
            lines
                .iter()
                .map(|line| line[at].as_ref())
                .collect::<StringArray>(),
        )
    };
    Ok(vec![
        ("col_name", column(0)),
        ("data_type", column(1)),
        ("comment", column(2)),
    ])
}

fn facts(context: &Context, name: &TableName) -> Result<Vec<(&'static str, Option<String>)>> {
    let listed = |properties: &Properties| {
        let mut pairs = properties
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        (!properties.is_empty()).then(|| format!("[{}]", pairs.join(", ")))
    };
    Ok(match context.source(name)? {
        Source::Table(name) => {
            let table = context.catalogs.table(&name)?;
            let declared = table.declaration()?;
            let is_external = declared.is_external
                || name.format().is_some()
                || context.catalogs.declared_location(&name)?.is_some();
            let kind = if is_external { "EXTERNAL" } else { "MANAGED" };
            vec![
                ("Type", Some(kind.into())),
                ("Comment", declared.comment),
                ("Provider", format_of(table.as_ref(), &table.details()?)?),
                ("Location", Some(table.definition()?.root.to_string())),
                ("Table Properties", listed(&table.properties())),
                ("Storage Properties", listed(&declared.options)),
            ]
        }
        Source::View(view, _) => vec![
            ("Type", Some("VIEW".into())),
            ("Table Properties", listed(&view.properties)),
            ("Comment", view.comment),
            ("View Text", Some(view.text)),
        ],
        Source::Files(files) => vec![
            ("Type", Some("VIEW".into())),
            ("Provider", files.qualifier),
            ("Location", Some(files.name)),
        ],
    })
}

/// Returns the partition columns, or else the terms of the derived partitions.
fn partition_names(table: &redeal_table::Definition) -> Vec<String> {
    let derived = table.derived_partitions.iter();
    let terms = derived.map(|own| own.term.to_string());
    table
        .partitioning
        .names()
        .into_iter()
        .chain(terms)
        .collect()
}
