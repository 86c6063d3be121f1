//! Writes to a table with a key.
//!
//! Incoming rows are joined with the keys of the stored ones and sorted by key, so that the best
//! incoming row and the newest stored one are first in each run. That pair decides.

use redeal_common::{Result, unsupported};
use redeal_formats::Type;
use redeal_formats::cast::OnFailure;
use redeal_proto::change_sink::Rule;
use redeal_table::Target;
use redeal_table::properties::PrimaryKey;

use super::changes::{Changes, stored};
use super::rows::{Layout, take_apart};
use super::text::fit_key;
use super::{Fill, Naming, Rules, fill_columns, replaced_in};
use crate::context::Context;
use crate::job::Overwrite;
use crate::logical::evaluate::{Builtin, row_hash};
use crate::logical::{Builder, Column, Expr, JoinKind, Plan, Query, SortKey};
use crate::settings::WriteMode;

/// Returns the changes that a query's rows make to a table with a key, and the partitions that an
/// `INSERT OVERWRITE` of this shape replaces.
pub(crate) fn upsert(
    context: &Context,
    target: &Target,
    query: Query,
    naming: &Naming,
    keys: &PrimaryKey,
    mode: WriteMode,
) -> Result<(Changes, Overwrite)> {
    let builder = &context.builder;
    let table = context.columns_for(target.definition.schema.fields());
    let partition_columns = target.definition.partition_positions();
    let given = context.fields_of(&query.columns);
    let mut fills = fill_columns(
        &context.fields_of(&table),
        &target.definition.key_positions(),
        &given,
        naming,
        &mut context.notices.lock(),
    )?;
    if matches!(query.plan, Plan::Sort { .. }) {
        let notice = "ORDER BY does not order the files of a table with a key; \
                      use SORT BY to sort each file";
        context.notices.lock().push(notice.into());
    }
    let row_rules = Rules::of(context, target)?;
    let query = row_rules.fill_omitted(builder, query, &mut fills)?;
    let query = fit_key(builder, target, keys, query, &mut fills)?;

    let outputs = query.values();
    let (input, asked) = take_apart(query.plan);
    let values: Vec<_> = fills
        .iter()
        .map(|fill| fill.value(builder, &outputs))
        .collect();
    let in_table = |key: &Expr| over_columns(builder, key, &values, &table);
    let sort_key = |key: &SortKey| {
        Ok(SortKey {
            value: in_table(&key.value)?,
            order: key.order,
        })
    };
    let layout = Layout {
        keys: asked.keys.iter().map(in_table).collect::<Result<_>>()?,
        order: asked.order.iter().map(sort_key).collect::<Result<_>>()?,
    };
    let mut converted = Vec::new();
    for (value, column) in values.iter().zip(&table) {
        let value = stored(builder, value.clone(), &column.name, &column.data_type)?;
        converted.push((column.name.clone(), value));
    }
    let new = builder.select(input, converted);
    let mut columns = new.values();
    let with_keys = |plan, columns: &[Column]| {
        let values = key_values(keys, columns, &partition_columns);
        builder.select(plan, values.into_iter().map(|key| (key.label(), key)))
    };
    let new_keys = with_keys(new.plan, &new.columns);
    let run = new_keys.values();
    let new_order = keys.order.map(|at| columns[at].clone());

    let mut rows = new_keys.plan;
    let mut row_id = builder.null(&Type::BigInt);
    let mut wins = Expr::boolean(true);
    let mut old_order = None;
    let mut old_row = Vec::new();
    if matches!(mode, WriteMode::Upsert | WriteMode::InsertIfAbsent) {
        let Query {
            plan: mut old,
            columns: old_columns,
        } = context.numbered_rows(target)?;
        // A key that counts within its partition can only be found in a partition that the
        // statement names.
        for at in target.definition.key_positions() {
            if !keys.is_table_wide
                && matches!(fills[at], Fill::Constant(_))
                && let Some(value) = values[at].as_constant()
                && !value.is_null()
                && value.as_str() != Some("")
            {
                let operands = vec![old_columns[at].expr(), values[at].clone()];
                old = old.filter([builder.call("=", operands)?]);
            }
        }
        let old_keys = with_keys(old, &old_columns);
        let same_key = run
            .iter()
            .zip(old_keys.values())
            .map(|(new, old)| builder.call("<=>", vec![new.clone(), old]));
        rows = rows.join(
            JoinKind::Left,
            old_keys.plan,
            same_key.collect::<Result<Vec<_>>>()?,
        );
        row_id = old_columns[table.len()].expr();
        if target.has_change_feed() {
            old_row.extend(old_columns[..table.len()].iter().map(Column::expr));
        }
        old_order = keys.order.map(|at| old_columns[at].expr());
        if mode == WriteMode::InsertIfAbsent {
            wins = row_id.clone().null_test();
        } else if let Some((new, old)) = new_order.clone().zip(old_order.clone()) {
            wins = Expr::or(vec![
                old.clone().null_test(),
                builder.call(">=", vec![new, old])?.or_if_null(false),
            ]);
        }
    }
    let best_first = new_order
        .into_iter()
        .chain([row_hash(columns.clone())])
        .chain(old_order)
        .map(SortKey::descending);
    let order = run
        .iter()
        .cloned()
        .map(SortKey::ascending)
        .chain(best_first)
        .collect();
    let sorted = Plan::Distribute {
        input: Box::new(rows),
        keys: run.clone(),
        order,
    };
    let feeds = !old_row.is_empty();
    columns.extend(old_row);
    columns.extend([row_id, wins].into_iter().chain(run));
    let named = columns
        .into_iter()
        .enumerate()
        .map(|(at, value)| (format!("#column_{at}"), value));
    let query = builder.select(sorted, named);
    let changes = Changes {
        query,
        adds_rows: true,
        feeds,
        rule: Rule::Runs,
        row_rules,
        layout: Some((table, layout)),
    };
    let overwrite = replaced_in(&target.definition, &fills)?;
    Ok((changes, overwrite))
}

/// Rewrites a key in terms of the table's columns, which are all that stored rows have.
fn over_columns(builder: &Builder, key: &Expr, values: &[Expr], table: &[Column]) -> Result<Expr> {
    key.try_rewrite(&mut |node| {
        let Some(column) = node.as_column() else {
            return Ok(None);
        };
        let Some(at) = values.iter().position(|value| value == node) else {
            return Err(unsupported(format!(
                "DISTRIBUTE BY or SORT BY {}, which a table with a key does not store,",
                column.name
            )));
        };
        if node == key {
            return Ok(Some(table[at].expr()));
        }
        // The functions in the key are bound to the type that the query gives.
        let cast = builder.cast_or(table[at].expr(), &column.data_type, OnFailure::Null)?;
        Ok(Some(cast))
    })
}

/// Returns the key of rows that start with the table's columns, with one representation for values
/// that are equal.
pub(crate) fn key_values(
    key: &PrimaryKey,
    columns: &[Column],
    partition_columns: &[usize],
) -> Vec<Expr> {
    let value = |at: &usize| match columns[*at].expr() {
        column if partition_columns.contains(at) && column.data_type == Type::String => {
            Builtin::NormalizePartition.of(column)
        }
        column => column.normalized(),
    };
    key.columns.iter().map(value).collect()
}
