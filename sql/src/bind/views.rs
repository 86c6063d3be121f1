//! Binds the views that a statement reads.

use itertools::Itertools;
use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_formats::cast::OnFailure;
use redeal_table::{TableName, View, ViewColumn};

use super::queries::bind_query;
use super::scope::Scope;
use crate::context::Context;
use crate::logical::{Builder, Column, Expr, Query};
use crate::names::Expansion;
use crate::parse::{parse_query, parse_schema};

pub(super) fn bind_view(context: &Context, view: &View, expansion: Expansion) -> Result<Query> {
    let place = format!("in {}", expansion.what);
    let bind = || {
        if let Some(obstacle) = &view.obstacle {
            return Err(
                Error::invalid(obstacle).with_hint("define it again with CREATE OR REPLACE VIEW")
            );
        }
        let rows = bind_query(Scope::new(context), &parse_query(&view.text)?)?;
        with_columns_of(&context.builder, view, rows)
    };
    context.expand(expansion, || bind().map_err(|error| error.at(place)))
}

/// Gives a view the columns with which it was created, whatever its tables have gained since.
fn with_columns_of(builder: &Builder, view: &View, rows: Query) -> Result<Query> {
    // A rerun has skipped the creation of this temporary view.
    if view.columns.is_empty() {
        return Ok(rows);
    }
    let mut values = Vec::new();
    for (position, column) in view.columns.iter().enumerate() {
        let source = source_of(view, position, &rows.columns).ok_or_else(|| {
            Error::invalid(format!(
                "the query no longer gives the column `{}`",
                column.name
            ))
            .with_hint("define the view again with CREATE OR REPLACE VIEW")
        })?;
        values.push((&column.name, as_declared(builder, source, column)?));
    }
    Ok(builder.select(rows.plan, values))
}

/// Of several columns with one name, the first fills the view's first that has it, and so on.
fn source_of<'a>(view: &View, position: usize, given: &'a [Column]) -> Option<&'a Column> {
    let Some(name) = &view.columns[position].source else {
        return given
            .get(position)
            .filter(|_| given.len() == view.columns.len());
    };
    let is_named = |other: &str| other.to_lowercase() == name.to_lowercase();
    let before = view.columns[..position].iter();
    let earlier = before.filter(|other| other.source.as_deref().is_some_and(is_named));
    let found = given.iter().filter(|column| is_named(&column.name));
    let found = found.collect_vec();
    // Spark and redeal give an expression without an alias different names.
    if found.is_empty() && name.contains(['(', ' ']) && given.len() == view.columns.len() {
        return given.get(position);
    }
    found.get(earlier.count()).copied()
}

fn as_declared(builder: &Builder, source: &Column, column: &ViewColumn) -> Result<Expr> {
    let declared = parse_schema(&column.data_type)?;
    let value = source.expr();
    if value.data_type.native() == declared {
        return Ok(value);
    }
    let changed = || {
        Error::invalid(format!(
            "the column `{}` was {declared}, but the query now gives {}",
            column.name, source.data_type
        ))
        .with_hint("define the view again with CREATE OR REPLACE VIEW")
    };
    // A cast would match the fields of two structs by their positions.
    if declared.contains(&|part| matches!(part, Type::Struct(_))) {
        return Err(changed());
    }
    builder
        .cast_or(value, &declared, OnFailure::Error)
        .map_err(|_| changed())
}

/// Returns the files of a view with the options that Spark assumes where the view gives none.
pub(crate) fn with_sparks_defaults(mut files: TableName) -> TableName {
    let defaults: &[(&str, &str)] = match files.format() {
        Some("csv") => &[
            ("header", "false"),
            ("delimiter", ","),
            ("inferSchema", "false"),
        ],
        _ => &[],
    };
    // A later option takes the place of an earlier one.
    let defaults = defaults
        .iter()
        .map(|(key, value)| ((*key).into(), (*value).into()));
    files.options.splice(..0, defaults);
    if files.format() == Some("csv") {
        match_declared_columns_as_spark(&mut files.options);
    }
    files
}

/// Spark skips a header unread, and fills declared columns by their positions.
fn match_declared_columns_as_spark(options: &mut Vec<(String, String)>) {
    let value = |name: &str| {
        let found = options
            .iter()
            .rfind(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value)
    };
    let has_header = value("header").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let starts_with_header = has_header && value("comment").or(value("skipRows")).is_none();
    if value("schema").is_some() && starts_with_header {
        options.push(("header".into(), "false".into()));
        options.push(("skipRows".into(), "1".into()));
    }
}

/// Says whether Spark would order the columns of a view over these files by their names.
pub(super) fn has_sorted_columns(files: &TableName) -> bool {
    let mut keys = files.options.iter().map(|(key, _)| key);
    files.format() == Some("json") && !keys.any(|key| key.eq_ignore_ascii_case("schema"))
}
