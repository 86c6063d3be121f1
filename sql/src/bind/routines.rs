//! Binds calls of the functions that are written in SQL.
//!
//! A call is replaced by the function's body, in which each parameter stands for its argument.

use itertools::Itertools;
use redeal_common::{Error, Result, unsupported};
use redeal_formats::Type;
use redeal_table::StoredFunction;

use super::expressions::{bind_expr, bind_row_value};
use super::queries::bind_query;
use super::scope::{Arguments, Scope, Variables};
use crate::context::Context;
use crate::logical::{Builder, Expr, Kind, Query};
use crate::names::Expansion;
use crate::parse::{self, Body, ColumnDefinition, Function, Parameter, parse_function};

/// What a call gives.
pub(super) enum Called {
    Value(Expr),
    Rows(Query),
}

/// Binds a call if it is one of a function that is written in SQL.
pub(super) fn bind_routine(scope: Scope, call: &parse::Call) -> Result<Option<Called>> {
    let Some((StoredFunction { text, .. }, expansion)) = scope.context.function(&call.name)? else {
        return Ok(None);
    };
    let place = format!("in {}", expansion.what);
    let function = parse_function(&text).map_err(|error| error.at(&place))?;
    let given = bind_arguments(scope, call, &function.parameters)?;
    let own_name = call.name.rsplit('.').next().unwrap_or_default();
    let bind = || {
        let mut values = Vec::new();
        for (parameter, given) in function.parameters.iter().zip(given) {
            values.push(match (given, &parameter.default) {
                (Some(value), _) => value,
                (None, Some(default)) => default_of(scope.context, parameter, default)?,
                (None, None) => return Err(Error::internal("an argument is missing")),
            });
        }
        bind_body(scope, own_name, &function, values)
    };
    let called = scope
        .context
        .expand(expansion, || bind().map_err(|error| error.at(place)))?;
    Ok(Some(called))
}

/// Binds the body of a function that is being defined, to find its faults.
pub(crate) fn check_function(
    context: &Context,
    name: &str,
    function: &Function,
    expansion: Expansion,
) -> Result<()> {
    let mut names = function.parameters.iter().map(|own| &own.name).duplicates();
    if let Some(twice) = names.next() {
        return Err(Error::invalid(format!(
            "the function has two parameters named `{twice}`"
        )));
    }
    context.expand(expansion, || {
        let mut values = Vec::new();
        for parameter in &function.parameters {
            if let Some(default) = &parameter.default {
                default_of(context, parameter, default)?;
            }
            let stand_in = context
                .builder
                .column(&parameter.name, parameter.data_type.clone());
            values.push(match function.body {
                Body::Value(..) => stand_in.expr(),
                Body::Rows(..) => context.builder.null(&parameter.data_type),
            });
        }
        match bind_body(Scope::new(context), name, function, values)? {
            Called::Value(value) => super::expressions::check_is_for_rows(&value, "a function"),
            Called::Rows(_) => Ok(()),
        }
    })
}

fn default_of(context: &Context, parameter: &Parameter, default: &parse::Expr) -> Result<Expr> {
    let value = bind_row_value(Scope::new(context), default, "DEFAULT")?;
    converted(&context.builder, value, &parameter.data_type)
}

/// Returns the argument of each parameter, or `None` where the call leaves it to its default.
fn bind_arguments(
    scope: Scope,
    call: &parse::Call,
    parameters: &[Parameter],
) -> Result<Vec<Option<Expr>>> {
    let parse::Call {
        name,
        arguments,
        named_arguments,
        distinct,
        within_group,
        filter,
        ignore_nulls,
        over,
    } = call;
    let has_clause = *distinct
        || !within_group.is_empty()
        || filter.is_some()
        || ignore_nulls.is_some()
        || over.is_some();
    if has_clause {
        return Err(Error::invalid(format!("{name}() takes no clause")));
    }
    let mismatch = |cause: String| {
        let listed = parameters
            .iter()
            .map(|own| format!("{} {}", own.name, own.data_type));
        Error::invalid(cause).with_hint(format!("it is called as {name}({})", listed.format(", ")))
    };
    if arguments.len() > parameters.len() {
        return Err(mismatch(format!("{name}() is given too many arguments")));
    }
    let mut written: Vec<_> = (0..parameters.len()).map(|at| arguments.get(at)).collect();
    for (key, value) in named_arguments {
        let at = parameters
            .iter()
            .position(|own| own.name == key.to_lowercase());
        match at.map(|at| &mut written[at]) {
            Some(place @ None) => *place = Some(value),
            _ => return Err(mismatch(format!("{name}() has no open parameter `{key}`"))),
        }
    }
    let mut values = Vec::new();
    for (parameter, written) in parameters.iter().zip(written) {
        let Some(written) = written else {
            if parameter.default.is_none() {
                let lacking = &parameter.name;
                return Err(mismatch(format!("{name}() needs a value for `{lacking}`")));
            }
            values.push(None);
            continue;
        };
        let value = bind_expr(scope, written)?;
        let value = converted(scope.builder(), value, &parameter.data_type);
        values.push(Some(value.map_err(|error| mismatch(error.message))?));
    }
    Ok(values)
}

fn converted(builder: &Builder, value: Expr, to: &Type) -> Result<Expr> {
    Ok(builder.cast(value, to)?.with_literal_mark(false))
}

fn bind_body(caller: Scope, name: &str, function: &Function, values: Vec<Expr>) -> Result<Called> {
    let builder = caller.builder();
    let names = function.parameters.iter().map(|own| own.name.clone());
    let random: Vec<_> = values
        .iter()
        .filter(|own| own.is_volatile)
        .cloned()
        .collect();
    let arguments = Arguments {
        function: name,
        values: names.zip(values).collect(),
    };
    // The body's lambdas must not capture a variable that an argument has brought along.
    let lambdas = Variables {
        names: &[],
        types: &[],
        first: caller
            .variables
            .map_or(0, |outer| outer.first + outer.names.len() as u32),
        outer: None,
    };
    let scope = Scope {
        arguments: Some(&arguments),
        variables: Some(&lambdas),
        ..Scope::new(caller.context)
    };
    match &function.body {
        Body::Value(body, result) => {
            let mut value = bind_expr(scope, body)?;
            if let Some(result) = result {
                value = converted(builder, value, result)?;
            }
            // Each place of a random value in the body would draw it anew.
            let is_repeated = |own: &Expr| value.nodes().filter(|node| *node == own).count() > 1;
            let has_lambda = value.contains(|kind| matches!(kind, Kind::Lambda(_)));
            if random.iter().any(|own| has_lambda || is_repeated(own)) {
                return Err(random_argument());
            }
            Ok(Called::Value(value.with_literal_mark(false)))
        }
        Body::Rows(..) if !random.is_empty() => Err(random_argument()),
        Body::Rows(query, columns) => {
            let rows = bind_query(scope, query)?;
            with_result_columns(builder, rows, columns).map(Called::Rows)
        }
    }
}

fn random_argument() -> Error {
    unsupported("a random argument that a function uses several times")
        .with_hint("compute it in a subquery, and pass its column")
}

fn with_result_columns(
    builder: &Builder,
    rows: Query,
    columns: &[ColumnDefinition],
) -> Result<Query> {
    if columns.is_empty() {
        return Ok(rows);
    }
    if columns.len() != rows.columns.len() {
        return Err(Error::invalid(format!(
            "RETURNS TABLE has {} columns, but the query gives {}",
            columns.len(),
            rows.columns.len()
        )));
    }
    let mut values = Vec::new();
    for (column, value) in columns.iter().zip(rows.values()) {
        let declared = column.data_type.clone().unwrap_or(value.data_type.clone());
        values.push((&column.name, builder.cast(value, &declared)?));
    }
    Ok(builder.select(rows.plan, values))
}
