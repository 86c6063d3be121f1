//! Puts values in the place of each `?` of a statement, as literals. The statement's receipt
//! therefore holds all that a replay needs.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field};
use arrow::util::display::array_value_to_string;
use redeal_common::{Error, Result};
use redeal_formats::Conversion;
use redeal_formats::columns::storable_type;

use crate::columns::{quoted, type_name};
use crate::script::code_tokens;

/// Counts the `?` placeholders of a statement, leaving out those in quotes and comments.
pub fn count_parameters(sql: &str) -> usize {
    code_tokens(sql).filter(|(_, token)| *token == "?").count()
}

/// Replaces each `?` with a literal from `values`. Returns a statement for each row of values, or
/// one statement for all rows if `sql` is `INSERT … VALUES (…)`.
pub fn bind(sql: &str, values: &[RecordBatch]) -> Result<Vec<String>> {
    let wanted = count_parameters(sql);
    let mut rows = Vec::new();
    for batch in values {
        if batch.num_columns() != wanted {
            return Err(Error::invalid(format!(
                "the statement has {wanted} parameters, but got {}",
                batch.num_columns()
            )));
        }
        let columns = batch
            .columns()
            .iter()
            .map(stored)
            .collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            rows.push(
                columns
                    .iter()
                    .map(|column| literal(column, row))
                    .collect::<Result<Vec<_>>>()?,
            );
        }
    }
    Ok(match last_row(sql).filter(|_| !rows.is_empty()) {
        Some((head, row)) => {
            vec![
                head.to_owned()
                    + &rows
                        .iter()
                        .map(|values| filled(row, values))
                        .collect::<Vec<_>>()
                        .join(", "),
            ]
        }
        None => rows.iter().map(|values| filled(sql, values)).collect(),
    })
}

/// Puts the texts in the places of the parameters.
pub(crate) fn filled(sql: &str, values: &[String]) -> String {
    let mut text = String::new();
    let mut done = 0;
    for ((at, _), value) in code_tokens(sql)
        .filter(|(_, token)| *token == "?")
        .zip(values)
    {
        text.extend([&sql[done..at], " ", value, " "]);
        done = at + 1;
    }
    text + &sql[done..]
}

/// Splits a script that ends in `INSERT … VALUES` and one row, if that row has all of the script's
/// parameters.
fn last_row(sql: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    let mut statement = 0;
    let mut row = 0..0;
    let mut is_last = false;
    let mut starts_statement = true;
    for (at, token) in code_tokens(sql) {
        match token {
            ";" => {}
            _ if starts_statement => {
                statement = at;
                is_last = false;
            }
            "(" if depth == 0 => {
                row.start = at;
                depth = 1;
                is_last = false;
            }
            "(" => depth += 1,
            ")" => {
                row.end = at + 1;
                is_last = depth == 1;
                depth -= 1;
            }
            _ => is_last = false,
        }
        starts_statement = token == ";";
    }
    let head = &sql[..row.start];
    let words = sql.get(statement..row.start)?.trim_end().to_lowercase();
    let is_insert =
        words.starts_with("insert") && words.ends_with("values") && count_parameters(head) == 0;
    (is_last && is_insert).then(|| (head, &sql[row]))
}

fn stored(column: &ArrayRef) -> Result<ArrayRef> {
    match column.data_type() {
        DataType::Null => Ok(column.clone()),
        given => {
            Conversion::Store.apply(column, &Field::new("?", storable_type(given, "?")?, true))
        }
    }
}

fn literal(column: &ArrayRef, row: usize) -> Result<String> {
    let all = |values: &ArrayRef| {
        (0..values.len())
            .map(|row| literal(values, row))
            .collect::<Result<Vec<_>>>()
    };
    let value = match column.data_type() {
        DataType::Null => return Ok("NULL".into()),
        _ if column.is_null(row) => "NULL".into(),
        DataType::Utf8 => return Ok(quoted(column.as_string::<i32>().value(row))),
        DataType::Binary => format!(
            "unhex('{}')",
            array_value_to_string(column, row).map_err(Error::invalid)?
        ),
        DataType::List(_) => format!(
            "array({})",
            all(&column.as_list::<i32>().value(row))?.join(", ")
        ),
        DataType::Map(..) => {
            let entries = column.as_map().value(row);
            let pairs = all(entries.column(0))?
                .into_iter()
                .zip(all(entries.column(1))?);
            format!(
                "map({})",
                pairs
                    .map(|(key, value)| format!("{key}, {value}"))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().zip(column.as_struct().columns());
            let pairs = fields.map(|(field, values)| {
                Ok(format!(
                    "{}, {}",
                    quoted(field.name()),
                    literal(values, row)?
                ))
            });
            format!(
                "named_struct({})",
                pairs.collect::<Result<Vec<_>>>()?.join(", ")
            )
        }
        _ => quoted(&array_value_to_string(column, row).map_err(Error::invalid)?),
    };
    Ok(format!(
        "CAST({value} AS {})",
        type_name(column.data_type())
    ))
}
