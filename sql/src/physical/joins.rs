//! The operators for joins: a hash join where there is an equality between the sides, and otherwise
//! nested loops.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::expressions::Column as Position;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use indexmap::IndexSet;
use redeal_common::Result;
use redeal_formats::Type;

use super::{Lowering, Operator, grouping};
use crate::errors::internal;
use crate::logical::evaluate::Evaluated;
use crate::logical::{Builder, Columns, Expr, Join, JoinKind};

/// A join's conditions, split into its keys and the rest.
#[derive(Default)]
struct Keys {
    left: Vec<Expr>,
    right: Vec<Expr>,
    /// Whether each key is one of `<=>`.
    matches_null: Vec<bool>,
    rest: Vec<Expr>,
}

impl Keys {
    fn of(builder: &Builder, conditions: &[Expr], left: &Columns, right: &Columns) -> Self {
        let mut keys = Self::default();
        for condition in conditions {
            let is_of =
                |value: &Expr, side: &Columns| value.uses_only(side) && value.uses_any(side);
            let sides = match condition.as_binary() {
                Some((_, value, _)) if value.data_type.contains(&|inner| *inner == Type::Null) => {
                    None
                }
                Some((_, one, other)) if one.data_type != other.data_type => None,
                Some((name @ ("=" | "<=>"), one, other))
                    if is_of(one, left) && is_of(other, right) =>
                {
                    Some((name, one, other))
                }
                Some((name @ ("=" | "<=>"), one, other))
                    if is_of(one, right) && is_of(other, left) =>
                {
                    Some((name, other, one))
                }
                _ => None,
            };
            let Some((name, left_key, right_key)) = sides else {
                keys.rest.push(condition.clone());
                continue;
            };
            // A key is evaluated for every row of its side, so the earlier conditions on that side
            // guard it here.
            let guarded = |key: &Expr, side: &Columns| {
                let guards = keys
                    .rest
                    .iter()
                    .filter(|guard| key.can_fail && guard.uses_only(side) && !guard.is_volatile);
                let key = key.clone().with_origin(|| condition.origin.clone());
                builder
                    .only_if(Expr::all(guards.cloned().collect()), key)
                    .normalized()
            };
            let pair = (guarded(left_key, left), guarded(right_key, right));
            keys.left.push(pair.0);
            keys.right.push(pair.1);
            keys.matches_null.push(name == "<=>");
        }
        keys
    }

    /// One rule for NULL holds for all keys of an operator. Where that lets NULLs match, this adds a
    /// key in which a left row differs from every right one if it has NULL in a key of `=`.
    fn keep_strict_nulls_apart(&mut self) {
        let strict = self.left.iter().zip(&self.matches_null);
        let tests: Vec<_> = strict
            .filter(|(_, matches_null)| !**matches_null)
            .map(|(key, _)| key.clone().not_null_test())
            .collect();
        if !tests.is_empty() {
            self.left.push(Expr::all(tests));
            self.right.push(Expr::boolean(true));
        }
    }
}

pub(super) fn join(lowering: &Lowering, join: &Join) -> Result<Operator> {
    let Join {
        kind,
        left,
        right,
        conditions,
    } = join;
    let left = lowering.operator(left, None)?;
    let right = lowering.operator(right, None)?;
    let columns_of = |side: &Operator| side.columns.iter().cloned().collect();
    let mut keys = Keys::of(
        lowering.builder,
        conditions,
        &columns_of(&left),
        &columns_of(&right),
    );
    let mut left = lowering.with_columns(left, &mut keys.left)?;
    let matches_null = keys.matches_null.contains(&true);
    if matches_null {
        keys.keep_strict_nulls_apart();
        left = lowering.with_columns(left, &mut keys.left)?;
    }
    let mut right = lowering.with_columns(right, &mut keys.right)?;
    let only_tests = matches!(kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_));
    if only_tests && keys.rest.is_empty() && !keys.right.is_empty() {
        // The join would otherwise visit every pair of rows that share a key.
        right = grouping::thin_out(lowering, right, &keys.right)?;
    }
    let left = lowering.estimated(left, &join.left)?;
    let right = lowering.estimated(right, &join.right)?;
    let filter = (!keys.rest.is_empty())
        .then(|| join_filter(lowering, &Expr::all(keys.rest.clone()), &left, &right))
        .transpose()?;

    let (join_type, added) = match kind {
        JoinKind::Inner => (JoinType::Inner, right.columns.clone()),
        JoinKind::Left => (JoinType::Left, right.columns.clone()),
        JoinKind::Full => (JoinType::Full, right.columns.clone()),
        JoinKind::Semi => (JoinType::LeftSemi, Vec::new()),
        JoinKind::Anti => (JoinType::LeftAnti, Vec::new()),
        JoinKind::Mark(mark) => (JoinType::LeftMark, vec![mark.clone()]),
    };
    let on = lowering
        .compile_all(&keys.left, &left)?
        .into_iter()
        .zip(lowering.compile_all(&keys.right, &right)?);
    let plan: Arc<dyn ExecutionPlan> = if !keys.left.is_empty() {
        let nulls = if matches_null {
            NullEquality::NullEqualsNull
        } else {
            NullEquality::NullEqualsNothing
        };
        let join = HashJoinExec::try_new(
            left.plan,
            right.plan,
            on.collect(),
            filter,
            &join_type,
            None,
            PartitionMode::CollectLeft,
            nulls,
            false,
        );
        Arc::new(join.map_err(internal)?)
    } else if filter.is_none() && join_type == JoinType::Inner {
        Arc::new(CrossJoinExec::new(left.plan, right.plan))
    } else {
        Arc::new(
            NestedLoopJoinExec::try_new(left.plan, right.plan, filter, &join_type, None)
                .map_err(internal)?,
        )
    };
    Ok(Operator::new(plan, [left.columns, added].concat()))
}

/// A condition on pairs of rows. It is evaluated on a batch of the columns that it uses, and at
/// least one.
fn join_filter(
    lowering: &Lowering,
    condition: &Expr,
    left: &Operator,
    right: &Operator,
) -> Result<JoinFilter> {
    let mut used: IndexSet<_> = condition.columns().collect();
    if used.is_empty() {
        used.extend(left.columns.first());
    }
    // A join that sorts both sides expects the left columns first.
    used.sort_by_key(|column| !left.positions.contains_key(*column));
    let mut indices = Vec::new();
    let mut fields = Vec::new();
    for column in &used {
        let (side, operator) = if left.positions.contains_key(*column) {
            (JoinSide::Left, left)
        } else {
            (JoinSide::Right, right)
        };
        let index = operator.position(column)?;
        fields.push(
            operator
                .plan
                .schema()
                .field(index)
                .clone()
                .with_nullable(true),
        );
        indices.push(ColumnIndex { index, side });
    }
    let expression = Evaluated::compile(condition, &lowering.builder.zone, |column| {
        let position = used.get_index_of(column).unwrap_or_default();
        Ok(Arc::new(Position::new(fields[position].name(), position)))
    })?;
    Ok(JoinFilter::new(
        expression,
        indices,
        Arc::new(Schema::new(fields)),
    ))
}
