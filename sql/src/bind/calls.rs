//! Binds calls of the functions in the registry.

use itertools::Itertools;
use redeal_common::{Error, Result, nearest, unsupported, with_near_name};
use redeal_formats::Type;
use redeal_functions::aggregates::{TAKES_IGNORE_NULLS, TAKES_WITHIN_GROUP};
use redeal_functions::{Binding, Call, Function, LambdaParameters, find, topics};

use super::expressions::{
    as_condition, bind_expr, bind_named, check_is_for_rows, expand_star, padded_alike,
};
use super::routines::{Called, bind_routine};
use super::scope::{Named, Scope, Variables};
use super::special::bind_special;
use super::windows::bind_window_call;
use crate::logical::evaluate::Builtin;
use crate::logical::{Expr, Kind};
use crate::parse::{self, ExprKind, parse_schema};

const COMPARISONS: [&str; 7] = ["=", "!=", "<", "<=", ">", ">=", "<=>"];
/// Duplicates make no difference to these aggregates.
const IGNORE_DUPLICATES: [&str; 10] = [
    "min",
    "max",
    "bool_and",
    "every",
    "bool_or",
    "any",
    "some",
    "bit_and",
    "bit_or",
    "collect_set",
];

/// The registry's entry for a name.
pub(crate) fn function_named(name: &str) -> Result<&'static Function> {
    find(name)
        .filter(|_| !name.starts_with('#'))
        .ok_or_else(|| {
            let known = topics()
                .flat_map(|topic| topic.functions)
                .flat_map(|function| function.names);
            let error = Error::invalid(format!("there is no function {name}()"))
                .with_hint("SHOW FUNCTIONS lists them");
            with_near_name(
                error,
                nearest(
                    name,
                    known.filter(|known| known.starts_with(char::is_alphabetic)),
                ),
            )
        })
}

pub(super) fn bind_operator(scope: Scope, name: &str, operands: &[parse::Expr]) -> Result<Named> {
    let builder = scope.builder();
    let (call, values) = bind_arguments(scope, name, operands.iter(), None)?;
    let value = match &values[..] {
        _ if COMPARISONS.contains(&name) => builder.call(name, padded_alike(builder, values)?)?,
        [value, key]
            if name == "[]" && has_fields(&value.data_type) && key.data_type == Type::String =>
        {
            let field = key.as_constant().and_then(|key| key.as_str());
            return scope.field(
                value.clone(),
                field.ok_or_else(|| Error::invalid("a field's name must be a constant"))?,
            );
        }
        // Spark refuses to divide two strings. Hive reads both as numbers.
        [left, right]
            if name == "/" && left.data_type == Type::String && right.data_type == Type::String =>
        {
            builder.call(
                name,
                vec![builder.cast(left.clone(), &Type::Double)?, right.clone()],
            )?
        }
        _ => builder.apply(call, values)?,
    };
    Ok(Named { value, name: None })
}

fn has_fields(data_type: &Type) -> bool {
    match data_type {
        Type::Array(item) => matches!(**item, Type::Struct(_)),
        other => matches!(other, Type::Struct(_)),
    }
}

/// A call whose arguments and clauses are bound, and that the registry has not seen yet.
pub(super) struct Unapplied {
    pub call: Call,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    pub filter: Option<Expr>,
}

pub(super) fn bind_call(scope: Scope, written: &parse::Call) -> Result<Expr> {
    match bind_routine(scope, written)? {
        Some(Called::Value(value)) => return Ok(value),
        Some(Called::Rows(_)) => {
            return Err(Error::invalid(format!(
                "{}() gives rows, and so must stand in FROM",
                written.name
            )));
        }
        None => {}
    }
    let builder = scope.builder();
    let function = function_named(&written.name)?;
    let Unapplied {
        call,
        arguments,
        is_distinct,
        filter,
    } = match (bind_clauses(scope, function, written)?, &written.over) {
        (unapplied, Some(window)) => return bind_window_call(scope, function, unapplied, window),
        (unapplied, None) => unapplied,
    };
    match function.binding {
        Binding::Scalar(_) | Binding::HigherOrder(..) => {
            // The absolute value of the smallest INT is not an INT, and a hash is as likely to be
            // that as any other.
            if let ("abs", [value], [operand]) =
                (call.name.as_str(), &arguments[..], &written.arguments[..])
                && let ExprKind::Call(inner) = &*operand.kind
                && ["hash", "hive_hash"].contains(&inner.name.as_str())
            {
                return builder.call("abs", vec![builder.cast(value.clone(), &Type::BigInt)?]);
            }
            if call.name == "decode" && arguments.len() > 2 {
                return bind_special(scope, &call, arguments);
            }
            builder.apply(call, arguments)
        }
        Binding::Special => bind_special(scope, &call, arguments),
        Binding::Window(_) => Err(Error::invalid(format!(
            "{}() needs an OVER clause",
            call.name
        ))),
        Binding::Generator(_) => Err(Error::invalid(format!(
            "{}() must stand by itself in a select list, in FROM, or in a LATERAL VIEW",
            call.name
        ))),
        Binding::Aggregate(_) => {
            for argument in arguments.iter().chain(&filter) {
                check_is_for_rows(argument, "another aggregate")?;
            }
            let name = call.name.clone();
            let aggregate = builder.apply_aggregate(call, arguments, is_distinct)?;
            let aggregate = filter.into_iter().fold(aggregate, |own, filter| {
                builder.filtered_aggregate(&own, filter)
            });
            in_its_own_query(scope, aggregate, &name)
        }
    }
}

/// An aggregate of nothing but outer columns belongs to the outer query.
fn in_its_own_query(scope: Scope, aggregate: Expr, name: &str) -> Result<Expr> {
    let Some(outer) = scope.outer else {
        return Ok(aggregate);
    };
    if aggregate.columns().next().is_none()
        || aggregate
            .columns()
            .any(|column| outer.argument(column).is_none())
    {
        return Ok(aggregate);
    }
    let outside = aggregate.rewrite(&mut |node| outer.argument(node.as_column()?));
    outer.parameter(in_its_own_query(outer.scope, outside, name)?, name)
}

/// Binds all of a call but its `OVER` clause, and refuses the clauses that the function does not
/// take.
pub(super) fn bind_clauses(
    scope: Scope,
    function: &Function,
    written: &parse::Call,
) -> Result<Unapplied> {
    let parse::Call {
        name,
        arguments,
        named_arguments,
        distinct,
        within_group,
        filter,
        ignore_nulls,
        over,
    } = written;
    let is_aggregate = matches!(function.binding, Binding::Aggregate(_));
    let clauses = [
        ("DISTINCT", *distinct && !is_aggregate),
        ("FILTER", filter.is_some() && !is_aggregate),
        (
            "IGNORE NULLS or RESPECT NULLS",
            ignore_nulls.is_some() && !TAKES_IGNORE_NULLS.contains(&name.as_str()),
        ),
        (
            "an order",
            !within_group.is_empty()
                && !TAKES_WITHIN_GROUP.contains(&name.as_str())
                && by_sort_key(name).is_none(),
        ),
    ];
    if let Some((clause, _)) = clauses.into_iter().find(|(_, is_refused)| *is_refused) {
        return Err(Error::invalid(format!("{name}() does not take {clause}")));
    }
    let scope = Scope {
        is_in_aggregate: scope.is_in_aggregate || (is_aggregate && over.is_none()),
        ..scope
    };
    let mut all = in_order(function, name, arguments, named_arguments)?;
    if name == "count"
        && !distinct
        && let [only] = all[..]
        && let ExprKind::Star(star) = &*only.kind
    {
        if !star.qualifier.is_empty() || !star.except.is_empty() {
            return Err(unsupported(format!("count({})", only.span))
                .with_hint("write count(*), or name the columns"));
        }
        all.clear();
    } else if name == "count" && all.is_empty() {
        return Err(Error::invalid("count() needs an argument").with_hint("write count(*)"));
    }
    all.extend(
        within_group
            .iter()
            .map(|parse::SortKey { value, order: _ }| value),
    );
    let lambdas = if let Binding::HigherOrder(lambdas, _) = function.binding {
        Some(lambdas)
    } else {
        None
    };
    let (mut call, arguments) = bind_arguments(scope, name, all.into_iter(), lambdas)?;
    call.modifiers.ignore_nulls = *ignore_nulls;
    call.modifiers.within_group = within_group.iter().map(|key| key.order).collect();
    if *distinct && arguments.len() > within_group.len() {
        let (own, keys) = arguments.split_at(arguments.len() - within_group.len());
        if !keys.iter().all(|key| own.contains(key)) {
            return Err(Error::invalid(format!(
                "with DISTINCT, {name}() can be ordered only by its arguments"
            )));
        }
    }
    let is_distinct = (*distinct && !IGNORE_DUPLICATES.contains(&name.as_str()))
        || name == "approx_count_distinct";
    let filter = filter
        .as_ref()
        .map(|filter| as_condition(scope.builder(), bind_expr(scope, filter)?, "FILTER"));
    let unapplied = Unapplied {
        call,
        arguments,
        is_distinct,
        filter: filter.transpose()?,
    };
    match by_sort_key(name).filter(|_| !within_group.is_empty()) {
        Some(extreme) => in_its_order(scope, unapplied, extreme),
        None => Ok(unapplied),
    }
}

/// The aggregate that computes `first`, `last` or their like when the call has an `ORDER BY`.
fn by_sort_key(name: &str) -> Option<&'static str> {
    match name {
        "first" | "first_value" => Some("min_by"),
        "last" | "last_value" => Some("max_by"),
        _ => None,
    }
}

/// Turns `first(value ORDER BY keys)` or its like into the value with the extreme keys.
fn in_its_order(scope: Scope, ordered: Unapplied, extreme: &str) -> Result<Unapplied> {
    let builder = scope.builder();
    let Unapplied {
        call,
        arguments,
        is_distinct: _,
        filter,
    } = ordered;
    let orders = &call.modifiers.within_group;
    let Some((value, keys)) = arguments
        .split_first()
        .filter(|(_, keys)| keys.len() == orders.len())
    else {
        return Err(call.mismatch());
    };
    let keys = keys.iter().cloned().map(Expr::normalized).collect();
    let mut key = Expr::new(
        Kind::Builtin(Builtin::SortBytes(orders.clone())),
        keys,
        Type::Binary,
    );
    if call.modifiers.ignore_nulls == Some(true) {
        key = builder.only_if(value.clone().not_null_test(), key);
    }
    let arguments = vec![value.clone(), key];
    Ok(Unapplied {
        call: builder.describe(extreme, &arguments),
        arguments,
        is_distinct: false,
        filter,
    })
}

/// Puts named arguments in the places of their parameters.
fn in_order<'a>(
    function: &Function,
    name: &str,
    positional: &'a [parse::Expr],
    named: &'a [(String, parse::Expr)],
) -> Result<Vec<&'a parse::Expr>> {
    let parameters = function
        .parameters
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty());
    let mut arguments: Vec<_> = positional.iter().collect();
    for parameter in parameters.skip(positional.len()).take(named.len()) {
        arguments.extend(
            named
                .iter()
                .find(|(own, _)| own.eq_ignore_ascii_case(parameter))
                .map(|(_, value)| value),
        );
    }
    if arguments.len() < positional.len() + named.len() {
        let error = Error::invalid(format!(
            "the named arguments of {name}() must be its next parameters, each once"
        ));
        return Err(error.with_hint(format!("it is called as {name}({})", function.parameters)));
    }
    Ok(arguments)
}

fn bind_arguments<'a>(
    scope: Scope,
    name: &str,
    arguments: impl Iterator<Item = &'a parse::Expr>,
    lambdas: Option<LambdaParameters>,
) -> Result<(Call, Vec<Expr>)> {
    let builder = scope.builder();
    let takes_star =
        name.starts_with(char::is_alphabetic) && !["negative", "positive", "div"].contains(&name);
    let mut values = Vec::new();
    let mut names = Vec::new();
    for argument in arguments {
        let bound = match (&*argument.kind, lambdas) {
            (ExprKind::Star(star), _) if takes_star => {
                let columns = expand_star(scope, star)?.into_iter();
                columns
                    .map(|(name, value)| Named {
                        value,
                        name: Some(name),
                    })
                    .collect()
            }
            (ExprKind::Lambda { parameters, body }, Some(lambdas)) => {
                let types = lambdas(&builder.describe(name, &values), parameters.len())?;
                vec![Named {
                    value: bind_lambda(scope, parameters, &types, body)?,
                    name: None,
                }]
            }
            // A cast keeps a column's name only in a select list.
            (
                ExprKind::Cast {
                    value: _,
                    to: _,
                    is_try: _,
                },
                _,
            ) => {
                vec![Named {
                    value: bind_expr(scope, argument)?,
                    name: None,
                }]
            }
            _ => vec![bind_named(scope, argument)?],
        };
        for Named { value, name } in bound {
            values.push(value);
            names.push(name);
        }
    }
    let mut call = builder.describe(name, &values);
    for (argument, name) in call.arguments.iter_mut().zip(names) {
        argument.name = name;
    }
    if let ("from_json" | "from_csv", Some(schema)) = (name, call.arguments.get_mut(1))
        && let Some(text) = schema
            .constant
            .as_ref()
            .and_then(|constant| constant.as_str())
    {
        let unreadable = |error: Error| {
            Error::invalid(format!("'{text}' is not a schema")).with_hint(error.message)
        };
        schema.spelled_type = Some(parse_schema(text).map_err(unreadable)?);
    }
    Ok((call, values))
}

fn bind_lambda(scope: Scope, names: &[String], types: &[Type], body: &parse::Expr) -> Result<Expr> {
    if names.len() > types.len() {
        return Err(Error::invalid(format!(
            "the lambda has {} parameters, but gets {}",
            names.len(),
            types.len()
        )));
    }
    if let Some(name) = names
        .iter()
        .duplicates_by(|name| name.to_lowercase())
        .next()
    {
        return Err(Error::invalid(format!(
            "the lambda has two parameters named `{name}`"
        )));
    }
    let first = scope
        .variables
        .map_or(0, |outer| outer.first + outer.names.len() as u32);
    let variables = Variables {
        names,
        types,
        first,
        outer: scope.variables,
    };
    let body = bind_expr(
        Scope {
            variables: Some(&variables),
            ..scope
        },
        body,
    )?;
    let numbers = first..first + names.len() as u32;
    let uses_variable = |node: &Expr| {
        node.arguments.iter().any(|own| {
            own.contains(|kind| matches!(kind, Kind::Variable(number) if numbers.contains(number)))
        })
    };
    if body.nodes().any(|node| {
        matches!(
            node.kind,
            Kind::Aggregate(_) | Kind::Window(_) | Kind::Subquery(_)
        ) && uses_variable(node)
    }) {
        return Err(unsupported(
            "a lambda's parameter in an aggregate, a window function or a subquery",
        ));
    }
    let data_type = body.data_type.clone();
    Ok(Expr::new(
        Kind::Lambda(first..first + names.len() as u32),
        vec![body],
        data_type,
    ))
}

/// A generator as the array of structs whose items become rows.
pub(super) struct Generator {
    pub items: Expr,
    pub item_type: Type,
    pub is_outer: bool,
}

/// Binds a call if it is one of a generator.
pub(super) fn bind_generator(scope: Scope, written: &parse::Call) -> Result<Option<Generator>> {
    let Some(function) =
        find(&written.name).filter(|function| matches!(function.binding, Binding::Generator(_)))
    else {
        return Ok(None);
    };
    if written.over.is_some() {
        return Err(Error::invalid(format!(
            "{}() cannot be used with OVER",
            written.name
        )));
    }
    let Unapplied {
        call,
        arguments,
        is_distinct: _,
        filter: _,
    } = bind_clauses(scope, function, written)?;
    Generator::of(
        scope.builder().apply(call, arguments)?,
        written.name.ends_with("_outer"),
    )
    .map(Some)
}

impl Generator {
    pub fn of(items: Expr, is_outer: bool) -> Result<Self> {
        match &items.data_type {
            Type::Array(item) => Ok(Self {
                item_type: Type::clone(item),
                items,
                is_outer,
            }),
            other => Err(Error::internal(format!("a generator gives {other}"))),
        }
    }
}
