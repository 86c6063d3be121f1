//! Binds expressions.

use std::sync::Arc;

use arrow::compute::concat;
use itertools::Itertools;
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;
use redeal_formats::cast::OnFailure;
use redeal_formats::coercion::widest_type;

use super::calls::{bind_call, bind_operator};
use super::literals::{bind_literal, named_time};
use super::scope::{Attribute, Named, Scope};
use super::subqueries::{Wanted, bind_subquery};
use crate::logical::evaluate::ValueSet;
use crate::logical::{Builder, Expr, Kind};
use crate::parse::{self, ExprKind, Star};

/// `IN` compares a value with each constant of a list up to this long, and looks the value up in a
/// longer list.
const MAX_COMPARED: usize = 6;

pub(super) fn bind_expr(scope: Scope, expr: &parse::Expr) -> Result<Expr> {
    Ok(bind_named(scope, expr)?.value)
}

pub(super) fn bind_all(scope: Scope, exprs: &[parse::Expr]) -> Result<Vec<Expr>> {
    exprs.iter().map(|expr| bind_expr(scope, expr)).collect()
}

/// Binds an expression that has a value for each row by itself. `clause` names its place for an
/// error.
pub(crate) fn bind_row_value(scope: Scope, expr: &parse::Expr, clause: &str) -> Result<Expr> {
    let value = bind_expr(scope, expr)?;
    check_is_for_rows(&value, clause).map_err(|error| expr.span.locate(error))?;
    Ok(value)
}

/// Binds an expression as [`bind_row_value`] does, and requires it to be a boolean.
pub(crate) fn bind_condition(scope: Scope, expr: &parse::Expr, clause: &str) -> Result<Expr> {
    as_condition(
        scope.builder(),
        bind_row_value(scope, expr, clause)?,
        clause,
    )
    .map_err(|error| expr.span.locate(error))
}

pub(super) fn check_is_for_rows(value: &Expr, clause: &str) -> Result<()> {
    if value.contains(|kind| matches!(kind, Kind::Aggregate(_) | Kind::Grouping)) {
        return Err(Error::invalid(format!(
            "an aggregate cannot be used in {clause}"
        )));
    }
    check_has_no_window(value, clause)
}

pub(super) fn check_has_no_window(value: &Expr, clause: &str) -> Result<()> {
    if value.contains(|kind| matches!(kind, Kind::Window(_))) {
        return Err(Error::invalid(format!(
            "a window function cannot be used in {clause}"
        )));
    }
    Ok(())
}

pub(super) fn as_condition(builder: &Builder, value: Expr, place: &str) -> Result<Expr> {
    match value.data_type {
        Type::Boolean | Type::Null | Type::String => builder.cast(value, &Type::Boolean),
        _ => Err(Error::invalid(format!(
            "{place} needs a BOOLEAN, but is given {}",
            value.data_type
        ))),
    }
}

#[recursive::recursive]
pub(super) fn bind_named(scope: Scope, expr: &parse::Expr) -> Result<Named> {
    check_cancelled()?;
    let parse::Expr { kind, span } = expr;
    let Named { value, name } = bind_kind(scope, kind).map_err(|error| span.locate(error))?;
    Ok(Named {
        value: value.with_origin(|| Some(span.to_string().into())),
        name,
    })
}

fn bind_kind(scope: Scope, kind: &ExprKind) -> Result<Named> {
    let builder = scope.builder();
    let conditions = |operands: &[parse::Expr], place| {
        operands
            .iter()
            .map(|operand| as_condition(builder, bind_expr(scope, operand)?, place))
            .collect::<Result<_>>()
    };
    let value = match kind {
        ExprKind::Name(parts) => return bind_name(scope, parts),
        ExprKind::Field(value, name) => return scope.field(bind_expr(scope, value)?, name),
        ExprKind::Alias(value, name) => {
            return Ok(Named {
                value: bind_expr(scope, value)?,
                name: Some(name.clone()),
            });
        }
        ExprKind::Operator(name, operands) => return bind_operator(scope, name, operands),
        ExprKind::Literal(literal) => bind_literal(builder, literal)?,
        ExprKind::Call(call) => bind_call(scope, call)?,
        ExprKind::Row(values) => bind_operator(scope, "struct", values)?.value,
        ExprKind::And(operands) => builder.fold(Expr::and(conditions(operands, "AND")?)),
        ExprKind::Or(operands) => builder.fold(Expr::or(conditions(operands, "OR")?)),
        ExprKind::Not(operand) => {
            builder.fold(as_condition(builder, bind_expr(scope, operand)?, "NOT")?.negated())
        }
        ExprKind::IsNull(operand) | ExprKind::IsEmptyPartition(operand) => {
            bind_expr(scope, operand)?.null_test()
        }
        ExprKind::Between { value, low, high } => bind_expr(scope, value)?.reused(|value| {
            let above = compare(builder, ">=", value.clone(), bind_expr(scope, low)?)?;
            Ok(builder.fold(Expr::and(vec![
                above,
                compare(builder, "<=", value, bind_expr(scope, high)?)?,
            ])))
        })?,
        ExprKind::InList(value, list) => {
            in_list(builder, bind_expr(scope, value)?, bind_all(scope, list)?)?
        }
        ExprKind::LikeList {
            function,
            value,
            patterns,
            needs_all,
        } => bind_expr(scope, value)?.reused(|value| {
            let test = |pattern| builder.call(function, vec![value.clone(), pattern]);
            let tests = bind_all(scope, patterns)?
                .into_iter()
                .map(test)
                .collect::<Result<_>>()?;
            Ok(builder.fold(if *needs_all {
                Expr::and(tests)
            } else {
                Expr::or(tests)
            }))
        })?,
        ExprKind::AnyOfQuery {
            value,
            comparison,
            query,
        } => {
            let values = if let ExprKind::Row(values) = &*value.kind {
                values
            } else {
                std::slice::from_ref(value)
            };
            bind_subquery(
                scope,
                query,
                Wanted::Any(comparison, bind_all(scope, values)?),
            )?
        }
        ExprKind::Exists(query) => bind_subquery(scope, query, Wanted::Exists)?,
        ExprKind::Subquery(query) => bind_subquery(scope, query, Wanted::Value)?,
        ExprKind::Case {
            operand,
            branches,
            otherwise,
        } => bind_case(scope, operand.as_ref(), branches, otherwise.as_ref())?,
        ExprKind::Cast { value, to, is_try } => {
            let Named { value, name } = bind_named(scope, value)?;
            let on_failure = if *is_try {
                OnFailure::Null
            } else {
                OnFailure::Error
            };
            let value = written_cast(builder, value, to, on_failure)?;
            // As in Spark, a column keeps its name through a cast.
            return Ok(Named { value, name });
        }
        ExprKind::Star(Star {
            qualifier: _,
            except: _,
        }) => {
            return Err(Error::invalid(
                "* can only be an item of a select list, or an argument of a function",
            ));
        }
        ExprKind::Lambda {
            parameters: _,
            body: _,
        } => {
            return Err(Error::invalid(
                "a lambda can only be an argument of a function such as transform()",
            ));
        }
    };
    Ok(Named { value, name: None })
}

pub(super) fn written_cast(
    builder: &Builder,
    value: Expr,
    to: &Type,
    on_failure: OnFailure,
) -> Result<Expr> {
    let text = value.as_constant().and_then(|constant| constant.as_str());
    match text.map_or(Ok(None), |text| named_time(builder, text, to))? {
        Some(time) => Ok(time),
        None => Ok(builder
            .cast_or(value, to, on_failure)?
            .with_literal_mark(false)),
    }
}

fn bind_name(scope: Scope, parts: &[String]) -> Result<Named> {
    if let Some(found) = scope.resolve(parts)? {
        return Ok(found);
    }
    let last = parts
        .last()
        .map(|name| name.to_lowercase())
        .unwrap_or_default();
    // The columns of `VALUES` answer to `column1` as well as to `col1`.
    if let Some(number) = last
        .strip_prefix("column")
        .filter(|number| number.parse::<u32>().is_ok())
        && let Some(found) =
            scope.resolve(&[&parts[..parts.len() - 1], &[format!("col{number}")]].concat())?
    {
        return Ok(Named {
            value: found.value,
            name: Some(last),
        });
    }
    let value = match last.as_str() {
        "current_date" | "current_timestamp" if parts.len() == 1 => {
            scope.builder().call(&last, Vec::new())?
        }
        "grouping__id" if parts.len() == 1 => Expr::new(Kind::Grouping, Vec::new(), Type::BigInt),
        _ => return bind_variable(scope, parts),
    };
    Ok(Named {
        value,
        name: Some(last),
    })
}

/// A variable of the session is the last thing that a name may stand for.
fn bind_variable(scope: Scope, parts: &[String]) -> Result<Named> {
    let Some((variable, length)) = scope.context.variable(parts) else {
        return Err(scope.unknown(parts));
    };
    let root = Named {
        value: variable.expr(scope.builder())?,
        name: Some(parts[length - 1].clone()),
    };
    scope.fields(root, &parts[length..])
}

fn bind_case(
    scope: Scope,
    operand: Option<&parse::Expr>,
    branches: &[(parse::Expr, parse::Expr)],
    otherwise: Option<&parse::Expr>,
) -> Result<Expr> {
    let builder = scope.builder();
    let with_tests = |test: &dyn Fn(Expr) -> Result<Expr>| {
        let branch = |(condition, value): &(_, _)| {
            Ok((
                test(bind_expr(scope, condition)?)?,
                bind_expr(scope, value)?,
            ))
        };
        let branches = branches.iter().map(branch).collect::<Result<_>>()?;
        choose(
            builder,
            branches,
            otherwise.map(|value| bind_expr(scope, value)).transpose()?,
            "CASE",
        )
    };
    match operand {
        Some(operand) => bind_expr(scope, operand)?
            .reused(|operand| with_tests(&|value| compare(builder, "=", operand.clone(), value))),
        None => with_tests(&Ok),
    }
}

/// `CASE` over values that may differ in type.
pub(super) fn choose(
    builder: &Builder,
    branches: Vec<(Expr, Expr)>,
    otherwise: Option<Expr>,
    place: &str,
) -> Result<Expr> {
    let (conditions, mut values): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    values.push(otherwise.unwrap_or_else(|| builder.null(&Type::Null)));
    let values = builder.unify(values, place)?;
    let conditions = conditions
        .into_iter()
        .map(|condition| as_condition(builder, condition, place));
    let conditions: Vec<_> = conditions.collect::<Result<_>>()?;
    let otherwise = values[conditions.len()].clone();
    Ok(Expr::case(
        conditions.into_iter().zip(values).collect(),
        otherwise,
    ))
}

pub(super) fn compare(
    builder: &Builder,
    comparison: &str,
    left: Expr,
    right: Expr,
) -> Result<Expr> {
    builder.call(comparison, padded_alike(builder, vec![left, right])?)
}

/// Where a `CHAR` column meets constants or other such columns, trailing spaces make no difference.
pub(super) fn padded_alike(builder: &Builder, values: Vec<Expr>) -> Result<Vec<Expr>> {
    let declared = |value: &Expr| value.as_column()?.char_length;
    let length = |value: &Expr| match value.as_constant() {
        Some(constant) if constant.is_null() => Some(0),
        Some(constant) => constant.as_str().map(|text| text.chars().count() as u32),
        None => declared(value),
    };
    if !values.iter().any(|value| declared(value).is_some()) {
        return Ok(values);
    }
    let Some(longest) = values
        .iter()
        .try_fold(0, |longest, value| Some(length(value)?.max(longest)))
    else {
        return Ok(values);
    };
    let pad = |value: Expr| {
        if length(&value) == Some(longest) {
            Ok(value)
        } else {
            padded(builder, value, longest)
        }
    };
    values.into_iter().map(pad).collect()
}

/// The text with spaces after it up to a length. Longer text stays whole.
pub(super) fn padded(builder: &Builder, text: Expr, length: u32) -> Result<Expr> {
    let length = builder.int(length.try_into().unwrap_or(i32::MAX));
    let length = builder.call(
        "greatest",
        vec![length, builder.call("length", vec![text.clone()])?],
    )?;
    builder.call("rpad", vec![text, length, builder.string(" ")])
}

fn in_list(builder: &Builder, value: Expr, list: Vec<Expr>) -> Result<Expr> {
    let mut values = padded_alike(builder, [vec![value], list].concat())?;
    // Structs are compared by position, whatever their fields are called.
    let is_struct = |value: &Expr| {
        value
            .data_type
            .contains(&|inner| matches!(inner, Type::Struct(_)))
    };
    let has_one_type = widest_type(values.iter().map(|value| &value.data_type)).is_some();
    if has_one_type || !values.iter().any(is_struct) {
        values = builder.unify(values, "IN")?;
    }
    let value = values.remove(0);
    let constants: Option<Vec<_>> = values
        .iter()
        .map(|item| Some(item.as_constant()?.0.as_ref()))
        .collect();
    match constants
        .filter(|all| all.len() > MAX_COMPARED && has_one_type && value.data_type != Type::Null)
    {
        Some(constants) => {
            let set = ValueSet::new(&concat(&constants).map_err(Error::internal)?)?;
            Ok(builder.fold(Expr::new(
                Kind::InSet(Arc::new(set)),
                vec![value],
                Type::Boolean,
            )))
        }
        None => value.reused(|value| {
            let tests = values
                .into_iter()
                .map(|item| builder.call("=", vec![value.clone(), item]));
            Ok(builder.fold(Expr::or(tests.collect::<Result<_>>()?)))
        }),
    }
}

/// The columns, or the fields of a struct, that a `*` stands for.
pub(super) fn expand_star(scope: Scope, star: &Star) -> Result<Vec<(String, Expr)>> {
    let Star { qualifier, except } = star;
    let lower: Vec<_> = qualifier.iter().map(|part| part.to_lowercase()).collect();
    let attributes = scope
        .input
        .map(|input| input.attributes())
        .unwrap_or_default();
    let is_named = |attribute: &&Attribute| {
        attribute.qualifier.ends_with(&lower) && !(attribute.is_hidden && lower.is_empty())
    };
    // As in Spark, the `USING` columns that only their table's name reaches come first.
    let named: Vec<_> = attributes
        .iter()
        .filter(is_named)
        .sorted_by_key(|attribute| !attribute.is_hidden)
        .collect();
    let mut values: Vec<_> = named
        .iter()
        .map(|own| (own.column.name.to_string(), own.column.expr()))
        .collect();
    if values.is_empty() && !qualifier.is_empty() {
        values = match (scope.resolve(qualifier)?, scope.outer) {
            (Some(Named { value, name: _ }), _) if matches!(value.data_type, Type::Struct(_)) => {
                value.fields()
            }
            (None, Some(outer)) => {
                let outside = expand_star(
                    outer.scope,
                    &Star {
                        qualifier: qualifier.clone(),
                        except: Vec::new(),
                    },
                )?;
                let inside = |(name, value): (String, Expr)| {
                    outer.parameter(value, &name).map(|value| (name, value))
                };
                outside.into_iter().map(inside).collect::<Result<_>>()?
            }
            _ => {
                return Err(Error::invalid(format!(
                    "there is no table or struct `{}`",
                    qualifier.join(".")
                )));
            }
        };
    }
    let mut paths = Vec::new();
    for path in except {
        match scope
            .input
            .map_or(Ok(None), |input| input.find(path))?
            .filter(|_| qualifier.is_empty() || path.len() > 1)
        {
            Some((column, length))
                if values
                    .iter()
                    .any(|(_, value)| value.as_column() == Some(column)) =>
            {
                let position = values
                    .iter()
                    .position(|(_, value)| value.as_column() == Some(column));
                paths.extend(position.map(|position| (position, &path[length..])));
            }
            _ => paths.push((position_named(&values, &path[0])?, &path[1..])),
        }
    }
    without(scope.builder(), values, &paths)
}

fn position_named(values: &[(String, Expr)], name: &str) -> Result<usize> {
    let position = values
        .iter()
        .position(|(own, _)| own.to_lowercase() == name.to_lowercase());
    position.ok_or_else(|| Error::invalid(format!("EXCEPT names `{name}`, which is not there")))
}

/// Leaves out values, or fields inside them. A path is the position of a value and the fields that
/// lead on from it.
fn without(
    builder: &Builder,
    values: Vec<(String, Expr)>,
    paths: &[(usize, &[String])],
) -> Result<Vec<(String, Expr)>> {
    let mut kept = Vec::new();
    for (position, (name, value)) in values.into_iter().enumerate() {
        let inner: Vec<_> = paths
            .iter()
            .filter(|(own, _)| *own == position)
            .map(|(_, rest)| *rest)
            .collect();
        match inner[..] {
            [] => kept.push((name, value)),
            [[]] => {}
            _ if inner.iter().any(|rest| rest.is_empty()) => {
                return Err(Error::invalid(format!("EXCEPT names `{name}` twice")));
            }
            _ => {
                let fields = value.fields();
                let inner = inner
                    .iter()
                    .map(|rest| Ok((position_named(&fields, &rest[0])?, &rest[1..])));
                let inner = inner.collect::<Result<Vec<_>>>()?;
                let narrower = builder.structure(without(builder, fields, &inner)?);
                kept.push((name, builder.only_if(value.not_null_test(), narrower)));
            }
        }
    }
    Ok(kept)
}
