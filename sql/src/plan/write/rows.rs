//! Shapes a query's rows for the shuffle that leads to a table's writers.
//!
//! That shuffle already serves `DISTRIBUTE BY`. If the query ends in `DISTINCT`, it can serve that
//! too: where a row's route is a function of its content, equal rows meet in one writer, which
//! keeps the first. So each `rand()` in the distribution keys is drawn from the hash of the row,
//! which spreads distinct rows just as evenly.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::UInt64Array;
use redeal_common::Result;
use redeal_formats::{Type, keeps_values_apart};
use redeal_proto::ShuffleKey;
use redeal_table::shown_name;

use super::derived::{hidden_values, sort_keys};
use super::{Fill, NewFiles};
use crate::logical::evaluate::{Builtin, DrawKind, row_hash};
use crate::logical::{Column, Columns, Expr, Kind, Plan, Query, SortKey, Substitution};
use crate::optimize::inline_shared;

pub(super) struct Rows {
    /// The query. It gives the columns of a `RowLayout`, with the table's columns not yet converted
    /// to their types.
    pub query: Query,
    pub order: Vec<redeal_proto::SortKey>,
    /// The partition columns and the distribution keys, as they are shown.
    pub keys: Vec<ShuffleKey>,
    pub keyed: bool,
    pub distinct: bool,
}

/// The keys of a final `DISTRIBUTE BY` and `SORT BY`.
#[derive(Default)]
pub(crate) struct Layout {
    pub keys: Vec<Expr>,
    pub order: Vec<SortKey>,
}

/// Takes the layout off the end of a plan.
pub(super) fn take_apart(plan: Plan) -> (Plan, Layout) {
    match plan {
        Plan::Distribute { input, keys, order } => (*input, Layout { keys, order }),
        other => (other, Layout::default()),
    }
}

/// Turns a query into the rows that are routed to a table's writers. `fills` has an item for each
/// column but the hidden ones.
pub(super) fn shape(files: &NewFiles, query: Query, fills: &[Fill]) -> Result<Rows> {
    let builder = &files.context.builder;
    let table = &files.columns;
    let outputs = query.values();
    let is_sorted = matches!(query.plan, Plan::Sort { .. });
    let (
        mut input,
        Layout {
            mut keys,
            mut order,
        },
    ) = take_apart(query.plan);
    let mut values: Vec<_> = fills
        .iter()
        .map(|fill| fill.value(builder, &outputs))
        .collect();
    for (value, field) in values.iter().zip(table) {
        let data_type = Type::from_arrow(field.data_type());
        builder.placeholders.note_stored(value, &data_type);
    }
    let values_at = |positions: Vec<usize>| -> Vec<Expr> {
        positions.into_iter().map(|at| values[at].clone()).collect()
    };
    let partition_values = values_at(files.given.partition_positions());
    let key_values = values_at(files.given.key_positions());
    let keyed = !keys.is_empty();
    // Rows are routed by their partition in any case.
    keys.retain(|key| !key_values.contains(key));

    let stored_key = |at: usize| ShuffleKey {
        name: shown_name(table[at].name()).into(),
        column: Some(at as u32),
    };
    let partition_columns = files.definition.partition_positions().into_iter();
    let mut shown_keys: Vec<_> = partition_columns.map(stored_key).collect();
    for key in &keys {
        shown_keys.push(match values.iter().position(|value| value == key) {
            Some(at) => stored_key(at),
            None => ShuffleKey {
                name: key.label(),
                column: None,
            },
        });
    }

    let hash = builder.column("#row_hash", row_hash(Vec::new()).data_type.clone());
    let from_content: Vec<_> = keys
        .iter()
        .map(|key| draw_from_content(key, &hash))
        .collect();
    // Two rows are equal in these columns exactly when the values stored for them are.
    let mut stored_whole = Columns::new();
    for (value, field) in values.iter().zip(table) {
        if let Some(column) = value.as_column()
            && keeps_values_apart(&column.data_type.to_arrow(&builder.zone), field.data_type())
        {
            stored_whole.insert(column.clone());
        }
    }
    let whole = Query {
        plan: input.clone(),
        columns: Vec::new(),
    };
    let inlined = inline_shared(builder, whole)?.root.plan;
    let with_duplicates = without_distinct(inlined).filter(|rows| {
        rows.columns
            .iter()
            .all(|column| stored_whole.contains(column))
            && !from_content.iter().any(|key| key.is_volatile)
    });
    let distinct = with_duplicates.is_some();
    if let Some(rows) = with_duplicates {
        // The empty string and NULL are one partition, and so one value for all that is computed
        // from it.
        let mut normalized = Vec::new();
        let mut replacements = Substitution::new();
        for column in partition_values
            .iter()
            .filter_map(Expr::as_column)
            .filter(|own| own.data_type.native() == Type::String)
        {
            let value = Builtin::NormalizePartition.of(column.expr());
            let replacement = builder.column_for(value, &column.name, &mut normalized);
            replacements.insert(column.clone(), replacement.expr());
        }
        let replaced = |values: &[Expr]| {
            values
                .iter()
                .map(|value| value.substitute(&replacements))
                .collect::<Vec<_>>()
        };
        input = rows
            .plan
            .extend(normalized)
            .extend(vec![(hash.clone(), row_hash(replaced(&outputs)))]);
        keys = replaced(&from_content);
        values = replaced(&values);
    }

    files.rules.guard(builder, &mut values)?;
    if order.is_empty() && !is_sorted {
        order = sort_keys(builder, files.given, &values)?;
    }
    values.extend(hidden_values(builder, files.given, &values)?);

    let key_hash = if keys.is_empty() {
        builder.literal(Arc::new(UInt64Array::from(vec![0])))
    } else {
        row_hash(keys)
    };
    let mut columns: Vec<_> = table
        .iter()
        .map(|field| field.name().clone())
        .zip(values)
        .collect();
    for (at, key) in order.iter().enumerate() {
        columns.push((format!("#sort_{at}"), key.value.clone()));
    }
    if keyed {
        columns.push(("#key_hash".into(), key_hash));
    }
    if distinct {
        columns.push((hash.name.to_string(), hash.expr()));
    }
    let direction = |key: &SortKey| redeal_proto::SortKey {
        descending: key.order.descending,
        nulls_first: key.order.nulls_first,
        name: key.value.label(),
    };
    Ok(Rows {
        query: builder.select(input, columns),
        order: order.iter().map(direction).collect(),
        keys: shown_keys,
        keyed,
        distinct,
    })
}

/// Takes a final `DISTINCT` off a plan. Returns the plan that gives the rows with their duplicates,
/// and the columns in which the rows differ. Every other column is computed from those.
fn without_distinct(plan: Plan) -> Option<Query> {
    match plan {
        Plan::Aggregate {
            input,
            mut keys,
            aggregates,
        } if aggregates.is_empty() && !keys.iter().any(|(_, key)| key.is_volatile) => {
            let columns = keys.iter().map(|(column, _)| column.clone()).collect();
            keys.retain(|(column, value)| value.as_column() != Some(column));
            Some(Query {
                plan: input.extend(keys),
                columns,
            })
        }
        Plan::Extend { input, columns } if !columns.iter().any(|(_, value)| value.is_volatile) => {
            without_distinct(*input).map(|rows| Query {
                plan: rows.plan.extend(columns),
                columns: rows.columns,
            })
        }
        Plan::Union {
            mut arms,
            columns: outer,
        } if arms.len() == 1 => {
            let Query {
                plan,
                columns: inner,
            } = arms.remove(0);
            let rows = without_distinct(plan)?;
            // A column that the arm gives twice takes the first of its names.
            let names: HashMap<_, _> = inner.iter().zip(&outer).rev().collect();
            let renamed = |column: &Column| names.get(column).copied().cloned();
            let columns = rows.columns.iter().map(renamed).collect::<Option<_>>()?;
            let arm = Query {
                plan: rows.plan,
                columns: inner,
            };
            Some(Query {
                plan: arm.renamed(outer),
                columns,
            })
        }
        _ => None,
    }
}

fn draw_from_content(key: &Expr, hash: &Column) -> Expr {
    key.rewrite(&mut |node| match &node.kind {
        Kind::Draw(draw) if draw.kind == DrawKind::Uniform => Some(Expr::new(
            Kind::Builtin(Builtin::RandomFromContent(draw.content_key())),
            vec![hash.expr()],
            Type::Double,
        )),
        _ => None,
    })
}
