//! Turns the rows of a query into the lines of text files.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::Fields;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Type;

use super::style::{TextFormat, TextStyle, refuse_options};
use crate::logical::evaluate::evaluate_constant;
use crate::logical::{Builder, Column, Expr, Query};

/// The name of the column of lines.
const LINE: &str = "#line";
/// Matches the start of a text that a spreadsheet may take for a formula, even once it is trimmed.
const FORMULA_START: &str = r"^([\x00-\x20]*[=+\-@]|[\t\r])";

/// Returns a query with the line of each row, and then its partition columns. The header is put into
/// the style.
pub(super) fn as_lines(
    builder: &Builder,
    query: Query,
    partition_columns: &[String],
    style: &mut TextStyle,
) -> Result<Query> {
    let is_partition = |column: &Column| is_among(&column.name, partition_columns);
    let (keys, stored): (Vec<_>, Vec<_>) = query.columns.into_iter().partition(is_partition);
    check_columns(&stored, style)?;
    let named = |column: &Column| (column.name.to_string(), column.expr());
    let line = line_of(builder, stored.iter().map(named).collect(), style)?;
    if style.has_header {
        let name = |column: &Column| (column.name.to_string(), builder.string(&column.name));
        let header = line_of(builder, stored.iter().map(name).collect(), style)?;
        let header = evaluate_constant(&header, &builder.zone)?;
        style.files.header = Some(header.as_str().unwrap_or_default().to_owned());
    }

    let mut computed = Vec::new();
    let line = Column {
        name: LINE.into(),
        ..builder.column_for(line, LINE, &mut computed)
    };
    let plan = query.plan.extend_below_layout(computed);
    let columns = [line].into_iter().chain(keys).collect();
    Ok(Query { plan, columns })
}

/// Returns the columns that a reader finds in the files, if it is told nothing of them.
pub(super) fn columns_read_back(
    columns: &Fields,
    partition_columns: &[String],
    style: &TextStyle,
) -> Fields {
    if style.has_header || style.format == TextFormat::Json {
        return columns.clone();
    }
    let mut stored = 0;
    let mut found = Vec::new();
    for column in columns {
        let mut column = column.as_ref().clone();
        if !is_among(column.name(), partition_columns) {
            column.set_name(format!("_c{stored}"));
            stored += 1;
        }
        found.push(column);
    }
    found.into()
}

fn is_among(name: &str, names: &[String]) -> bool {
    names
        .iter()
        .any(|other| other.to_lowercase() == name.to_lowercase())
}

fn check_columns(columns: &[Column], style: &TextStyle) -> Result<()> {
    if columns.is_empty() {
        return Err(Error::invalid(
            "an export needs a column that is not a partition column",
        ));
    }
    let is_one_string = matches!(columns, [only] if only.data_type.native() == Type::String);
    if style.format == TextFormat::Plain && !is_one_string {
        return Err(Error::invalid(
            "an export USING text needs one column, of type STRING",
        ));
    }
    let mut names = HashSet::new();
    for Column {
        name, data_type, ..
    } in columns
    {
        if style.format == TextFormat::Json && !names.insert(name.to_lowercase()) {
            return Err(Error::invalid(format!(
                "a JSON object cannot have the key `{name}` twice"
            )));
        }
        let takes_nested = match style.format {
            TextFormat::Json => true,
            TextFormat::Hive => !style.escapes_formulas,
            TextFormat::Csv | TextFormat::OpenCsv | TextFormat::Plain => false,
        };
        if data_type.is_nested() && !takes_nested {
            return Err(unsupported(format!(
                "in this export, the column `{name}` of type {data_type}"
            ))
            .with_hint("to_json() turns it into text"));
        }
    }
    Ok(())
}

fn line_of(builder: &Builder, mut fields: Vec<(String, Expr)>, style: &TextStyle) -> Result<Expr> {
    for (_, value) in &mut fields {
        if style.escapes_formulas && value.data_type.native() == Type::String {
            let arguments = vec![
                value.clone(),
                builder.string(FORMULA_START),
                builder.string("'$1"),
            ];
            *value = builder.call("regexp_replace", arguments)?;
        }
        if style.format == TextFormat::OpenCsv {
            *value = builder.cast(value.clone(), &Type::String)?;
        }
    }
    let function = match style.format {
        TextFormat::Csv => "#csv_line",
        TextFormat::Json => "to_json",
        TextFormat::Hive => "#hive_line",
        TextFormat::OpenCsv => "#open_csv_line",
        TextFormat::Plain => {
            refuse_options(&style.line_options)?;
            let (_, text) = fields.swap_remove(0);
            return builder.cast(text, &Type::String);
        }
    };
    let mut arguments = vec![builder.structure(fields)];
    if !style.line_options.is_empty() {
        // Of two values for one option, the later counts.
        let pairs = style.line_options.iter();
        let options: BTreeMap<_, _> = pairs.map(|pair| (pair.0.to_lowercase(), pair)).collect();
        let texts = options.into_values().flat_map(|(key, value)| [key, value]);
        arguments.push(builder.call("map", texts.map(|text| builder.string(text)).collect())?);
    }
    // The statement has not called the function, so its errors do not name it.
    builder.call(function, arguments).map_err(|error| Error {
        message: error
            .message
            .replace(&format!(" of {function}()"), "")
            .replace(&format!("{function}(): "), ""),
        ..error
    })
}
