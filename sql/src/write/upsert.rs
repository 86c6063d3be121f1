//! Writes to a table with a key.
//!
//! Incoming rows are joined with the keys of the stored ones and sorted by key, so that the best incoming row and the
//! newest stored one are first in each run. That pair decides.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, Result as Planned, TableReference, not_impl_err};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SortExpr, lit};
use datafusion::scalar::ScalarValue;
use redeal_common::Result;
use redeal_proto::change_sink::Rule;
use redeal_table::Target;

use super::changes::{Changes, NEW, hidden, stored};
use super::rows::{Parts, take_apart};
use super::{Fill, Naming, fill_columns, replaced};
use crate::catalog::Catalog;
use crate::dialect::normalized;
use crate::errors::invalid;
use crate::functions::Builtin;
use crate::properties::Keys;
use crate::settings::WriteMode;
use crate::{Overwrite, ROW_ID};

const OLD_ORDER: &str = "#old_order";

/// Also returns what an `INSERT OVERWRITE` of this shape replaces.
pub(crate) fn upsert(
    catalog: &Catalog,
    target: &Target,
    query: LogicalPlan,
    naming: &Naming,
    (keys, mode): (&Keys, WriteMode),
) -> Result<(Changes, Overwrite)> {
    let (table, partition_columns) = (catalog.visible_columns(&target.definition.schema), target.partition_positions());
    let fills = fill_columns(
        table.fields(),
        &partition_columns,
        query.schema().fields(),
        naming,
        &mut catalog.notices.borrow_mut(),
    )?;
    let old = matches!(mode, WriteMode::Upsert | WriteMode::InsertIfAbsent)
        .then(|| catalog.numbered_rows(target, "#old"))
        .transpose()?;
    let changes = || {
        let Parts { input, outputs, keys: distribution, order } = take_apart(query);
        let value = |fill: &Fill| match fill {
            Fill::Query(at) => outputs[*at].clone().unalias(),
            Fill::Constant(value) => lit(value.clone()),
        };
        let values: Vec<_> = fills.iter().map(value).collect();
        let converted = values.iter().zip(table.fields()).map(|(value, field)| {
            Ok(stored(value.clone(), &value.get_type(input.schema())?, field)?.alias(field.name()))
        });
        let converted = converted.collect::<Planned<Vec<_>>>()?;
        let new = LogicalPlanBuilder::from(input).project(converted)?.alias(TableReference::bare(NEW))?.build()?;
        let columns: Vec<_> = new.schema().columns().into_iter().map(Expr::Column).collect();
        let marker = (!distribution.is_empty() || !order.is_empty())
            .then(|| Builtin::Distribute.call(distribution).sort(true, true));
        let layout = order
            .into_iter()
            .chain(marker)
            .map(|key| Ok(key.with_expr(over_columns(key.expr.clone(), &values, &columns)?)));
        let layout = layout.collect::<Planned<Vec<SortExpr>>>()?;

        let with_keys = |rows: LogicalPlan, side: &str, mut kept: Vec<Expr>| {
            let mut names = Vec::new();
            for (at, value) in keys.values(&rows, &partition_columns)?.into_iter().enumerate() {
                let own = value.try_as_col().filter(|_| kept.contains(&value)).cloned();
                let name = format!("#{side}_key_{at}");
                kept.extend(own.is_none().then(|| value.alias(&name)));
                names.push(own.unwrap_or(Column::new_unqualified(name)));
            }
            LogicalPlanBuilder::from(rows).project(kept).map(|rows| (rows, names))
        };
        let order_in = |rows: &LogicalPlan| {
            keys.order
                .map(|at| normalized(Expr::Column(rows.schema().columns().swap_remove(at)), rows.schema()))
                .transpose()
        };
        let (new_order, (mut rows, new_keys)) = (order_in(&new)?, with_keys(new, "new", columns.clone())?);
        let (mut row_id, mut wins, mut newest) = (lit(ScalarValue::Int64(None)), lit(true), None);
        if let Some(mut old) = old {
            // A key that counts within its partition can only be found in a partition that the statement names.
            for at in partition_columns.iter().filter(|_| !keys.is_table_wide) {
                if let Fill::Constant(value) = &fills[*at]
                    && !value.is_null()
                    && value.try_as_str() != Some(Some(""))
                {
                    let is_named = Expr::Column(old.schema().columns().swap_remove(*at)).eq(lit(value.clone()));
                    old = LogicalPlanBuilder::from(old).filter(is_named)?.build()?;
                }
            }
            let id = Expr::Column(Column::new(Some(TableReference::bare("#old")), ROW_ID));
            let kept =
                [id.alias("#old_id")].into_iter().chain(order_in(&old)?.map(|order| order.alias(OLD_ORDER))).collect();
            let (old, old_keys) = with_keys(old, "old", kept)?;
            let on = (old_keys, new_keys.clone());
            rows = old.join_detailed(rows.build()?, JoinType::Right, on, None, NullEquality::NullEqualsNull)?;
            (row_id, newest) = (hidden("#old_id"), keys.order.map(|_| hidden(OLD_ORDER)));
            wins = match (mode, new_order.clone()) {
                (WriteMode::InsertIfAbsent, _) => row_id.clone().is_null(),
                (_, Some(order)) => hidden(OLD_ORDER).is_null().or(order.gt_eq(hidden(OLD_ORDER)).is_true()),
                _ => lit(true),
            };
        }
        let run: Vec<_> = new_keys.into_iter().map(Expr::Column).collect();
        let best_first = new_order
            .into_iter()
            .chain([Builtin::RowHash.call(columns.clone())])
            .chain(newest)
            .map(|key| key.sort(false, false));
        let sort = run
            .iter()
            .map(|key| key.clone().sort(true, true))
            .chain(best_first)
            .chain([Builtin::Distribute.call(run.clone()).sort(true, true)]);
        let output = columns.into_iter().chain([row_id.alias(ROW_ID), wins.alias("#kept")]);
        let output = output.chain(run.iter().enumerate().map(|(at, key)| key.clone().alias(format!("#run_{at}"))));
        Ok(Changes {
            plan: rows.sort(sort.collect::<Vec<_>>())?.project(output)?.build()?,
            adds_rows: true,
            rule: Rule::Runs,
            layout,
        })
    };
    Ok((changes().map_err(invalid)?, replaced(&target.definition.partitioning, &partition_columns, &fills)?))
}

/// The same key in terms of the table's columns, which are all that stored rows have.
fn over_columns(key: Expr, values: &[Expr], columns: &[Expr]) -> Planned<Expr> {
    let replace = |expr: Expr| match values.iter().position(|value| *value == expr && value.any_column_refs()) {
        Some(at) => Ok(Transformed::new(columns[at].clone(), true, TreeNodeRecursion::Jump)),
        None if matches!(expr, Expr::Column(_)) => {
            not_impl_err!("DISTRIBUTE BY or SORT BY {expr}, which a table with a key does not store")
        }
        None => Ok(Transformed::no(expr)),
    };
    Ok(key.transform_down(replace)?.data)
}

impl Keys {
    /// Of rows that start with the table's columns, with one representation for values that are equal.
    pub fn values(&self, rows: &LogicalPlan, partition_columns: &[usize]) -> Planned<Vec<Expr>> {
        let columns = rows.schema().columns();
        let value = |at: &usize| match Expr::Column(columns[*at].clone()) {
            column if partition_columns.contains(at) && !rows.schema().field(*at).data_type().is_integer() => {
                Ok(Builtin::NormalizePartition.call(vec![column]))
            }
            column => normalized(column, rows.schema()),
        };
        self.columns.iter().map(value).collect()
    }
}
