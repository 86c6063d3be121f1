//! What follows from a condition.

use itertools::Itertools;
use redeal_formats::Type;

use crate::logical::{Builder, Column, Columns, Expr, Kind, MAX_INLINED_NODES, Substitution};

/// The operators that give NULL if an operand is NULL.
const STRICT: [&str; 11] = ["=", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "like"];

/// Whether a condition may be tested earlier or later than it is written.
pub(super) fn is_movable(condition: &Expr) -> bool {
    !condition.can_fail && !condition.is_volatile
}

/// A condition that may be tested anywhere, and that holds for every row that meets this one.
pub(super) fn movable_form(condition: &Expr) -> Option<Expr> {
    match condition {
        _ if condition.is_volatile => None,
        _ if condition.can_fail => Some(Expr::new(
            Kind::Lenient,
            vec![condition.clone()],
            Type::Boolean,
        )),
        _ => Some(condition.clone()),
    }
}

/// The expression with values in place of columns, unless one is random or the result would be too
/// large.
pub(super) fn inlined(builder: &Builder, expr: &Expr, values: &Substitution) -> Option<Expr> {
    let result = folded(builder, expr, values);
    let is_too_large = result.size > expr.size.max(MAX_INLINED_NODES);
    (!is_too_large && result.is_volatile == expr.is_volatile).then_some(result)
}

#[recursive::recursive]
fn folded(builder: &Builder, expr: &Expr, values: &Substitution) -> Expr {
    if let Some(value) = expr.as_column().and_then(|column| values.get(column)) {
        return value.clone();
    }
    let changed = expr.with_arguments(
        expr.arguments
            .iter()
            .map(|argument| folded(builder, argument, values))
            .collect(),
    );
    if changed.size == expr.size && changed == *expr {
        return changed;
    }
    let has_constant = changed.arguments.iter().any(|own| own.as_bool().is_some());
    match changed.kind {
        Kind::And if has_constant => Expr::and(changed.arguments.clone()),
        Kind::Or if has_constant => Expr::or(changed.arguments.clone()),
        Kind::All if has_constant => Expr::all(changed.arguments.clone()),
        _ => builder.fold(changed),
    }
}

/// Splits an `OR` into the conditions that all of its operands have, and what is left of it.
pub(super) fn factored(condition: Expr) -> Vec<Expr> {
    if condition.kind != Kind::Or || condition.is_volatile {
        return vec![condition];
    }
    let operands: Vec<_> = condition.arguments.iter().map(Expr::conjuncts).collect();
    let is_common =
        |part: &&Expr| is_movable(part) && operands.iter().all(|parts| parts.contains(part));
    let mut common: Vec<_> = operands[0]
        .iter()
        .filter(is_common)
        .unique()
        .cloned()
        .collect();
    if common.is_empty() {
        return vec![condition];
    }
    let rest = |parts: &Vec<Expr>| {
        Expr::and(
            parts
                .iter()
                .filter(|part| !common.contains(part))
                .cloned()
                .collect(),
        )
    };
    let rest = Expr::or(operands.iter().map(rest).collect());
    common.extend(rest.conjuncts());
    common
}

/// A movable condition on just these columns that holds for every row that meets this one.
pub(super) fn implied_for(condition: &Expr, columns: &Columns) -> Option<Expr> {
    let implied = |operand: &Expr| implied_for(operand, columns);
    match &condition.kind {
        _ if condition.uses_only(columns) => movable_form(condition),
        Kind::Or => condition
            .arguments
            .iter()
            .map(implied)
            .collect::<Option<_>>()
            .map(Expr::or),
        Kind::And | Kind::All => Some(Expr::and(
            condition.arguments.iter().filter_map(implied).collect(),
        ))
        .filter(|all| all.as_bool().is_none()),
        _ => None,
    }
}

/// The two columns of an equality between columns whose equal values cannot be told apart.
pub(super) fn equated_columns(condition: &Expr) -> Option<(&Column, &Column)> {
    let (_, left, right) = condition
        .as_binary()
        .filter(|(name, left, _)| *name == "=" && (*left).clone().normalized() == **left)?;
    left.as_column().zip(right.as_column())
}

/// Whether a condition is never true for a row in which all of these columns are NULL.
pub(super) fn rejects_nulls(condition: &Expr, columns: &Columns) -> bool {
    match &condition.kind {
        Kind::And | Kind::All => condition
            .arguments
            .iter()
            .any(|operand| rejects_nulls(operand, columns)),
        Kind::Or => condition
            .arguments
            .iter()
            .all(|operand| rejects_nulls(operand, columns)),
        Kind::Not if condition.arguments[0].kind == Kind::IsNull => {
            is_null_with(&condition.arguments[0].arguments[0], columns)
        }
        _ => is_null_with(condition, columns),
    }
}

fn is_null_with(value: &Expr, columns: &Columns) -> bool {
    let is_strict = match &value.kind {
        Kind::Column(column) => return columns.contains(column),
        Kind::Call(bound) => STRICT.contains(&bound.call.name.as_str()),
        other => matches!(
            other,
            Kind::Cast(_) | Kind::Not | Kind::Field(_) | Kind::InSet(_)
        ),
    };
    is_strict
        && value
            .arguments
            .iter()
            .any(|argument| is_null_with(argument, columns))
}
