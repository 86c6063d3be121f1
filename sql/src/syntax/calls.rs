//! Spells Spark's functions in terms of those that the planner has.

use std::ops::ControlFlow;

use chrono::SecondsFormat;
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::parser::Parser;
use redeal_common::{Error, Result};

use super::generators::is_generator;
use super::names::is_clock;
use super::rewrite::Rewriter;
use super::terms::{Marker, arguments, call, cast, function_name, parsed, text};
use crate::errors::unsupported;
use crate::functions::{Builtin, ONE_ARGUMENT_SCALARS};

/// Names, the number of arguments, and what such a call stands for. `_1` is the first argument. A name that starts with
/// `DF_` is DataFusion's own function, and another in capitals is one of redeal's; no statement can spell either.
#[rustfmt::skip]
const SCALARS: &[(&str, usize, &str)] = &[
    ("int integer", 1, "CAST(_1 AS INT)"), ("bigint", 1, "CAST(_1 AS BIGINT)"), ("smallint", 1, "CAST(_1 AS SMALLINT)"),
    ("tinyint", 1, "CAST(_1 AS TINYINT)"), ("float", 1, "CAST(_1 AS FLOAT)"), ("double", 1, "CAST(_1 AS DOUBLE)"),
    ("string", 1, "CAST(_1 AS STRING)"), ("boolean", 1, "CAST(_1 AS BOOLEAN)"), ("binary", 1, "CAST(_1 AS BINARY)"),
    ("date to_date", 1, "CAST(_1 AS DATE)"), ("timestamp to_timestamp", 1, "CAST(_1 AS TIMESTAMP)"),
    ("isnull", 1, "_1 IS NULL"), ("isnotnull", 1, "_1 IS NOT NULL"), ("equal_null", 2, "_1 <=> _2"),
    ("nullifzero", 1, "nullif(_1, CAST(0 AS TINYINT))"), ("zeroifnull", 1, "coalesce(_1, CAST(0 AS TINYINT))"),

    ("e", 0, "exp(CAST(1 AS DOUBLE))"),
    ("ln log", 1, "CASE WHEN _1 > 0 THEN DF_ln(CAST(_1 AS DOUBLE)) END"),
    ("log10", 1, "CASE WHEN _1 > 0 THEN DF_log10(CAST(_1 AS DOUBLE)) END"),
    ("log2", 1, "CASE WHEN _1 > 0 THEN DF_ln(CAST(_1 AS DOUBLE)) / DF_ln(CAST(2 AS DOUBLE)) END"),
    ("log", 2, "CASE WHEN _1 > 0 AND _2 > 0 THEN DF_ln(CAST(_2 AS DOUBLE)) / DF_ln(CAST(_1 AS DOUBLE)) END"),
    ("try_divide", 2, "_1 / nullif(_2, CAST(0 AS TINYINT))"),

    ("left", 2, "`substring`(_1, 1, _2)"),
    ("right", 2, "DF_right(_1, CASE WHEN _2 < 0 THEN 0 ELSE _2 END)"),
    ("locate", 2, "instr(_2, _1)"),
    ("split", 2, "SPLIT(_1, _2, -1)"), ("split", 3, "SPLIT(_1, _2, _3)"),
    ("regexp_extract", 2, "REGEXP_EXTRACT(_1, _2, 1)"), ("regexp_extract", 3, "REGEXP_EXTRACT(_1, _2, _3)"),
    ("regexp_extract_all", 2, "REGEXP_EXTRACT_ALL(_1, _2, 1)"), ("regexp_extract_all", 3, "REGEXP_EXTRACT_ALL(_1, _2, _3)"),
    ("regexp_replace", 3, "REGEXP_REPLACE(_1, _2, _3)"), ("regexp rlike", 2, "regexp_like(_1, _2)"),
    ("initcap", 1, "INITCAP(_1)"), ("get_json_object", 2, "GET_JSON_OBJECT(_1, _2)"), ("to_json", 1, "TO_JSON(_1)"),

    ("year", 1, "CAST(date_part('year', CAST(_1 AS DATE)) AS INT)"),
    ("quarter", 1, "CAST(date_part('quarter', CAST(_1 AS DATE)) AS INT)"),
    ("month", 1, "CAST(date_part('month', CAST(_1 AS DATE)) AS INT)"),
    ("day dayofmonth", 1, "CAST(date_part('day', CAST(_1 AS DATE)) AS INT)"),
    ("dayofweek", 1, "CAST(DF_date_part('dow', CAST(_1 AS DATE)) + 1 AS INT)"),
    ("dayofyear", 1, "CAST(DF_date_part('doy', CAST(_1 AS DATE)) AS INT)"),
    ("weekofyear", 1, "CAST(DF_date_part('week', CAST(_1 AS DATE)) AS INT)"),
    ("hour", 1, "CAST(DF_date_part('hour', CAST(_1 AS TIMESTAMP)) AS INT)"),
    ("minute", 1, "CAST(DF_date_part('minute', CAST(_1 AS TIMESTAMP)) AS INT)"),
    ("second", 1, "CAST(DF_date_part('second', CAST(_1 AS TIMESTAMP)) AS INT)"),
    ("date_add dateadd", 2, "date_add(CAST(_1 AS DATE), _2)"), ("date_sub", 2, "date_sub(CAST(_1 AS DATE), _2)"),
    ("add_months", 2, "add_months(CAST(_1 AS DATE), _2)"), ("last_day", 1, "last_day(CAST(_1 AS DATE))"),
    ("datediff date_diff", 2, "date_diff(CAST(_1 AS DATE), CAST(_2 AS DATE))"),
    ("months_between", 2, "MONTHS_BETWEEN(CAST(_1 AS TIMESTAMP), CAST(_2 AS TIMESTAMP))"),
    ("make_date", 3, "DF_make_date(_1, _2, _3)"),
    ("date_format", 2, "DATE_FORMAT(CAST(_1 AS TIMESTAMP), _2)"),
    ("to_timestamp", 2, "PARSE_TIME(_1, _2, CAST(NULL AS TIMESTAMP))"),
    ("to_date", 2, "CAST(PARSE_TIME(_1, _2, CAST(NULL AS TIMESTAMP)) AS DATE)"),
    ("unix_timestamp to_unix_timestamp", 1, "unix_seconds(CAST(_1 AS TIMESTAMP))"),
    ("unix_timestamp to_unix_timestamp", 2, "unix_seconds(PARSE_TIME(_1, _2, CAST(NULL AS TIMESTAMP)))"),
    ("timestamp_seconds", 1, "FROM_MICROS(CAST(CAST(_1 AS DECIMAL(24, 6)) * CAST(1000000 AS DECIMAL(7, 0)) AS BIGINT), CAST(NULL AS TIMESTAMP))"),
    ("timestamp_millis", 1, "FROM_MICROS(CAST(_1 AS BIGINT) * 1000, CAST(NULL AS TIMESTAMP))"),
    ("timestamp_micros", 1, "FROM_MICROS(_1, CAST(NULL AS TIMESTAMP))"),
    ("from_unixtime", 1, "DATE_FORMAT(FROM_MICROS(CAST(_1 AS BIGINT) * 1000000, CAST(NULL AS TIMESTAMP)), 'yyyy-MM-dd HH:mm:ss')"),
    ("from_unixtime", 2, "DATE_FORMAT(FROM_MICROS(CAST(_1 AS BIGINT) * 1000000, CAST(NULL AS TIMESTAMP)), _2)"),

    ("size array_size cardinality", 1, "CASE WHEN _1 IS NOT NULL THEN size(_1) END"),
    ("sort_array", 1, "DF_array_sort(_1, 'ASC', 'NULLS FIRST')"), ("array_sort", 1, "DF_array_sort(_1, 'ASC', 'NULLS LAST')"),
    ("sort_array", 2, "CASE WHEN _2 THEN DF_array_sort(_1, 'ASC', 'NULLS FIRST') ELSE DF_array_sort(_1, 'DESC', 'NULLS LAST') END"),
    ("array_position", 2, "CASE WHEN _1 IS NOT NULL AND _2 IS NOT NULL THEN coalesce(CAST(DF_array_position(_1, _2) AS BIGINT), 0) END"),
    ("array_remove", 2, "DF_array_remove_all(_1, _2)"), ("array_compact", 1, "DF_array_compact(_1)"),
    ("array_union", 2, "DF_array_union(_1, _2)"), ("array_except", 2, "DF_array_except(_1, _2)"),
    ("array_append", 2, "CASE WHEN _1 IS NOT NULL THEN DF_array_append(_1, _2) END"),
    ("map_contains_key", 2, "array_contains(map_keys(_1), _2)"),
];

/// The same for aggregates, whose call keeps its `DISTINCT`, `FILTER` and `OVER`, and then stands for `_0`.
#[rustfmt::skip]
const AGGREGATES: &[(&str, usize, &str, &str)] = &[
    ("first any_value", 1, "first_value(_1)", "_0"), ("last", 1, "last_value(_1)", "_0"),
    ("every", 1, "bool_and(_1)", "_0"), ("some any", 1, "bool_or(_1)", "_0"),
    ("std", 1, "stddev(_1)", "_0"), ("variance", 1, "var_samp(_1)", "_0"),
    ("count_if", 1, "count(nullif(_1, false))", "_0"),
    ("approx_count_distinct", 1, "count(DISTINCT _1)", "_0"),
    ("array_agg", 1, "collect_list(_1)", "_0"),
    ("collect_set", 1, "collect_list(NORMALIZE(_1))", "array_distinct(_0)"),
    ("median", 1, "DF_median(CAST(_1 AS DOUBLE))", "_0"),
    ("percentile", 2, "DF_percentile_cont(CAST(_1 AS DOUBLE), CAST(_2 AS DOUBLE))", "_0"),
    ("max_by", 2, "max(CASE WHEN _2 IS NOT NULL THEN named_struct('k', NORMALIZE(_2), 'v', _1) END)", "DF_get_field(_0, 'v')"),
    ("min_by", 2, "min(CASE WHEN _2 IS NOT NULL THEN named_struct('k', NORMALIZE(_2), 'v', _1) END)", "DF_get_field(_0, 'v')"),
];

/// Window functions that DataFusion computes with a whole partition in memory, in terms of those that need less.
/// `count(0)` is over the whole partition, and every other call is over the window as it was written.
#[rustfmt::skip]
const RANKS: &[(&str, usize, &str)] = &[
    ("percent_rank", 0, "coalesce((CAST(rank() AS BIGINT) - 1) / nullif(count(0) - 1, 0), 0)"),
    ("cume_dist", 0, "count(1) / count(0)"),
    // The first groups have one row more than the others.
    ("ntile", 1, "CAST(greatest((CAST(row_number() AS BIGINT) - 1) DIV (count(0) DIV _1 + 1), \
        (CAST(row_number() AS BIGINT) - 1 - count(0) % _1) DIV nullif(count(0) DIV _1, 0)) + 1 AS INT)"),
];

impl Rewriter<'_> {
    /// Its arguments have been rewritten. Returns what replaces the call, unless it is changed in place.
    pub(super) fn function(&mut self, function: &mut Function) -> Result<Option<Expr>> {
        let (name, whole) = (function.name.to_string().replace('`', ""), function.clone());
        let mut given = arguments(function);
        let values: Vec<Expr> = given.iter().map(|argument| (**argument).clone()).collect();
        let is_call = |names: &str, count: usize| count == values.len() && names.split(' ').any(|known| known == name);
        if let Some((_, _, template)) = SCALARS.iter().find(|(names, count, _)| is_call(names, *count)) {
            if whole.over.is_some() || whole.filter.is_some() {
                return Err(Error::invalid(format!("{name}() is not an aggregate")));
            }
            return expand(&name, template, &values, 1).map(Some);
        }
        if let Some((_, _, template)) = RANKS.iter().find(|(names, count, _)| is_call(names, *count))
            && let Some(WindowType::WindowSpec(window @ WindowSpec { window_name: None, window_frame: None, .. })) =
                &whole.over
            && values.iter().all(|count| count.to_string().starts_with(|c| ('1'..='9').contains(&c)))
        {
            return expand(&name, template, &values, 1).map(|ranks| Some(over(ranks, window)));
        }
        if let Some((_, _, inner, outer)) = AGGREGATES.iter().find(|(names, count, ..)| is_call(names, *count)) {
            return aggregate(whole, expand(&name, inner, &values, 1)?, outer).map(Some);
        }
        Ok(match (name.as_str(), given.as_mut_slice()) {
            (name, []) if name == "now" || is_clock(name) => Some(self.clock(name)),
            ("unix_timestamp", []) => Some(call("unix_seconds", vec![self.clock("now")])),
            (name @ ("sum" | "avg" | "mean"), [argument]) => {
                let (input, result) = if name == "sum" {
                    (Marker::SumInput, Marker::SumResult)
                } else {
                    (Marker::AvgInput, Marker::AvgResult)
                };
                **argument = input.on(values[0].clone(), None);
                Some(result.on(Expr::Function(function.clone()), values.first().cloned()))
            }
            (
                "first" | "first_value" | "any_value" | "last" | "last_value",
                [_, Expr::Value(ValueWithSpan { value: Value::Boolean(ignore), .. })],
            ) => {
                let plain =
                    call(if name.starts_with("last") { "last_value" } else { "first_value" }, values[..1].to_vec());
                Some(aggregate(
                    Function { null_treatment: ignore.then_some(NullTreatment::IgnoreNulls), ..whole },
                    plain,
                    "_0",
                )?)
            }
            ("concat", [_, ..]) => Some(Marker::Concat.on(Expr::Function(whole), values.first().cloned())),
            ("count", [_, _, ..]) => {
                let known: Vec<_> = (1..=values.len()).map(|number| format!("_{number} IS NOT NULL")).collect();
                let fields: Vec<_> = (1..=values.len()).map(|number| format!("'c{number}', _{number}")).collect();
                let row =
                    format!("count(CASE WHEN {} THEN named_struct({}) END)", known.join(" AND "), fields.join(", "));
                Some(aggregate(whole, expand(&name, &row, &values, 1)?, "_0")?)
            }
            ("element_at" | "try_element_at", [_, _]) => {
                Some(Marker::ElementAt.on(values[0].clone(), values.last().cloned()))
            }
            ("sequence", [_, _] | [_, _, _]) => {
                let step = if values.len() == 3 { "_3" } else { "CASE WHEN _1 > _2 THEN -1 ELSE 1 END" };
                let numbers = expand(&name, &format!("DF_generate_series(_1, _2, {step})"), &values, 1)?;
                Some(Marker::ArrayOf.on(numbers, Some(call("coalesce", values[..2].to_vec()))))
            }
            ("from_json", [_, Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(schema), .. })]) => {
                let data_type =
                    self.spellings.parse_type(schema).map_err(|error| error.at("the schema of from_json()"))?;
                Some(call("FROM_JSON", vec![values[0].clone(), cast(Expr::value(Value::Null), data_type)]))
            }
            (name @ ("transform" | "filter" | "exists"), [_, Expr::Lambda(_)]) => {
                function.name = function_name(if name == "exists" {
                    "DF_array_any_match"
                } else if name == "filter" {
                    "DF_array_filter"
                } else {
                    "DF_array_transform"
                });
                None
            }
            // The absolute value of the smallest INT is not an INT.
            ("abs", [argument]) if is_hash(argument) => {
                **argument = cast((*argument).clone(), DataType::BigInt(None));
                None
            }
            ("named_struct", pairs) => {
                for name in pairs.iter_mut().step_by(2) {
                    if let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(name), .. }) = name {
                        *name = self.spellings.note_alias(name);
                    }
                }
                None
            }
            ("map", _) => {
                let every_other = |first| call("array", values.iter().skip(first).step_by(2).cloned().collect());
                Some(call("map_from_arrays", vec![every_other(0), every_other(1)]))
            }
            (name, _) if is_generator(name) => {
                return Err(Error::invalid(format!(
                    "{name}() must stand by itself in a select list, or in a LATERAL VIEW"
                )));
            }
            (name, _)
                if (values.len() > 1 && ONE_ARGUMENT_SCALARS.contains(&name))
                    || SCALARS.iter().any(|(names, ..)| names.split(' ').any(|known| known == name)) =>
            {
                return Err(unsupported(format!("{name}() with {} arguments", values.len())));
            }
            _ => None,
        })
    }

    pub(super) fn clock(&self, name: &str) -> Expr {
        let now = text(&self.now.to_rfc3339_opts(SecondsFormat::Micros, true));
        let now = cast(now, DataType::Timestamp(None, TimezoneInfo::None));
        if name == "current_date" { cast(now, DataType::Date) } else { now }
    }
}

/// `first` is the number that stands for the first value.
fn expand(name: &str, template: &str, values: &[Expr], first: usize) -> Result<Expr> {
    let is_random = |expr: &Expr| matches!(expr, Expr::Function(call) if ["rand", "random", "randn", "uuid"].contains(&call.name.to_string().trim_matches('`')));
    for (value, number) in values.iter().zip(first..) {
        let draws = || {
            visit_expressions(
                value,
                |expr| if is_random(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
            )
        };
        // Each copy would draw numbers of its own.
        if template.matches(&format!("_{number}")).count() > 1 && draws().is_break() {
            return Err(
                unsupported(format!("a random function inside {name}()")).with_hint("draw the value in a subquery")
            );
        }
    }
    let mut expr = parsed(template, Parser::parse_expr)?;
    let _ = visit_expressions_mut(&mut expr, |expr| {
        if let Expr::Identifier(word) = expr
            && let Some(value) =
                word.value.strip_prefix('_').and_then(|number| values.get(number.parse::<usize>().ok()? - first))
        {
            *expr = value.clone();
        } else if let Expr::Function(function) = expr {
            // Only in quotes does a name keep its capitals.
            function.name = function_name(&function.name.to_string().replace('`', ""));
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(expr)
}

fn aggregate(mut written: Function, inner: Expr, outer: &str) -> Result<Expr> {
    let Expr::Function(Function { name, args: FunctionArguments::List(new), .. }) = inner else { return Ok(inner) };
    if let FunctionArguments::List(list) = &mut written.args {
        (list.args, list.duplicate_treatment) = (new.args, new.duplicate_treatment.or(list.duplicate_treatment));
    }
    expand(&written.name.to_string(), outer, &[Expr::Function(Function { name, ..written.clone() })], 0)
}

fn over(mut ranks: Expr, window: &WindowSpec) -> Expr {
    let _ = visit_expressions_mut(&mut ranks, |expr| {
        if let Expr::Function(function) = expr
            && let call @ ("rank()" | "row_number()" | "count(0)" | "count(1)") =
                &*function.to_string().replace('`', "")
        {
            let order_by = if call == "count(0)" { Vec::new() } else { window.order_by.clone() };
            function.over = Some(WindowType::WindowSpec(WindowSpec { order_by, ..window.clone() }));
        }
        ControlFlow::<()>::Continue(())
    });
    ranks
}

fn is_hash(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_hash(inner),
        Expr::Function(function) => {
            [Builtin::SparkHash.name(), Builtin::HiveHash.name()].contains(&&*function.name.to_string())
        }
        _ => false,
    }
}
