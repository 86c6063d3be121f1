//! Binds `table_changes`, which reads a table's change data feed.

use redeal_common::{Error, Result};
use redeal_formats::Type;
use redeal_functions::Constant;
use redeal_table::AsOf;

use super::expressions::bind_all;
use super::relations::BoundRelation;
use super::scope::Scope;
use crate::logical::{Expr, Plan, Query};
use crate::names::Source;
use crate::parse::{self, parse_table_name};

pub(super) const TABLE_CHANGES: &str = "table_changes";

pub(super) fn bind_table_changes(scope: Scope, arguments: &[parse::Expr]) -> Result<BoundRelation> {
    let context = scope.context;
    let builder = scope.builder();
    let arguments = bind_all(scope, arguments)?;
    let (table, start, end) = match &arguments[..] {
        [table, start] => (table, start, None),
        [table, start, end] => (table, start, Some(end)),
        _ => return Err(misuse()),
    };
    let text = table.as_constant().and_then(Constant::as_str);
    let written = parse_table_name(text.ok_or_else(misuse)?)?;
    if !written.options.is_empty() {
        return Err(misuse());
    }
    let Source::Table(name) = context.source(&written)? else {
        return Err(Error::invalid(format!(
            "{written} is a view, so it has no change data feed"
        )));
    };
    let start = bound(scope, start)?;
    let end = end.map(|end| bound(scope, end)).transpose()?;
    let feed = context.catalogs.change_feed(&name, &start, end.as_ref())?;

    let scan = |files| context.scan_chosen(format!("the changes of {name}"), &feed.columns, files);
    let columns = context.columns_for(&feed.columns);
    let plan = Plan::Union {
        arms: feed.parts.into_iter().map(scan).collect(),
        columns: columns.clone(),
    };
    BoundRelation::of_table(builder, &[TABLE_CHANGES.into()], Query { plan, columns })
}

/// Reads one end of the versions. A whole number is a version, and anything else is a time.
fn bound(scope: Scope, argument: &Expr) -> Result<AsOf> {
    let builder = scope.builder();
    let text_of = |value: Expr| -> Result<String> {
        let text = builder.cast(value, &Type::String)?;
        let text = text.as_constant().and_then(Constant::as_str);
        text.map(str::to_owned).ok_or_else(misuse)
    };
    let text = text_of(argument.clone())?;
    if argument.data_type.is_integral() {
        return Ok(AsOf::Version(text));
    }
    let time_ms = match argument.data_type {
        Type::String | Type::Date => {
            let settings = &scope.context.request.settings;
            settings.time_of(&text)?.timestamp_millis()
        }
        // Its text would stand for two instants in the hour that the clocks repeat.
        Type::Timestamp => {
            let millis = builder.call("unix_millis", vec![argument.clone()])?;
            let millis = millis.as_constant().and_then(Constant::as_i64);
            millis.ok_or_else(misuse)?
        }
        _ => return Err(misuse()),
    };
    Ok(AsOf::Time { text, time_ms })
}

fn misuse() -> Error {
    Error::invalid(
        "table_changes() takes a table's name, the first version or time, and perhaps the last, \
         all as constants",
    )
    .with_hint("write table_changes('db.t', 2, 5) or table_changes('db.t', '2024-01-31 06:00:00')")
}
