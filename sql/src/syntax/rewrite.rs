//! Rewrites a query's syntax tree wherever DataFusion would refuse it, or read it differently from Spark.

use std::collections::HashSet;
use std::ops::ControlFlow;

use chrono::{DateTime, SecondsFormat, Utc};
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::Location;
use redeal_common::{Error, Result};

use super::names::{column_name, is_clock, name_columns};
use super::{Spellings, TableName};
use crate::errors::unsupported;
use crate::functions::{Builtin, ONE_ARGUMENT_SCALARS};

/// Operators that no statement can spell. They ask the dialect for what takes the types of their operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    /// The left operand, a whole number, as an INT. A cast would do as much, but some functions need a literal.
    IntLiteral,
    /// The left operand as `sum` or `avg` should take it.
    SumInput,
    AvgInput,
    /// The left operand is that aggregate of the right one, and is given its proper type.
    SumResult,
    AvgResult,
}

impl Marker {
    pub fn of(operator: &BinaryOperator) -> Option<Self> {
        let BinaryOperator::Custom(name) = operator else { return None };
        let all = [Self::IntLiteral, Self::SumInput, Self::AvgInput, Self::SumResult, Self::AvgResult];
        all.into_iter().find(|marker| format!("{marker:?}") == *name)
    }

    fn on(self, left: Expr, right: Option<Expr>) -> Expr {
        let (left, right) = (Box::new(left), Box::new(right.unwrap_or(Expr::value(Value::Null))));
        Expr::BinaryOp { left, op: BinaryOperator::Custom(format!("{self:?}")), right }
    }
}

pub(crate) struct Rewriter<'a> {
    spellings: &'a mut Spellings,
    now: DateTime<Utc>,
    /// Where numbers stand that DataFusion must see as written: positions, limits, window frames and intervals.
    bare_numbers: HashSet<Location>,
}

impl<'a> Rewriter<'a> {
    pub fn new(spellings: &'a mut Spellings, now: DateTime<Utc>) -> Self {
        Self { spellings, now, bare_numbers: HashSet::new() }
    }

    pub fn rewrite(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(self).break_value().map_or(Ok(()), Err)
    }

    fn keep_bare(&mut self, expr: &Expr) {
        if let Expr::Value(value) = expr {
            self.bare_numbers.insert(value.span.start);
        }
    }

    fn keep_frame_bare(&mut self, window: &WindowSpec) {
        let bounds = window.window_frame.iter().flat_map(|frame| frame.end_bound.iter().chain([&frame.start_bound]));
        for bound in bounds {
            if let WindowFrameBound::Preceding(Some(size)) | WindowFrameBound::Following(Some(size)) = bound {
                self.keep_bare(size);
            }
        }
    }

    /// Turns `DISTRIBUTE BY`, `SORT BY` and `CLUSTER BY` into an `ORDER BY` with a marker, so that DataFusion resolves
    /// their names. The parser leaves them on the last select of a set operation, but they apply to its whole result.
    fn query(&mut self, query: &mut Query) -> Result<()> {
        let mut last = query.body.as_mut();
        while let SetExpr::SetOperation { right, .. } = last {
            last = right;
        }
        if let SetExpr::Select(select) = last
            && has_distribution(select)
        {
            let (mut keys, mut order) =
                (std::mem::take(&mut select.distribute_by), std::mem::take(&mut select.sort_by));
            let cluster = std::mem::take(&mut select.cluster_by);
            if query.order_by.is_some() || !(cluster.is_empty() || keys.is_empty() && order.is_empty()) {
                return Err(Error::invalid(
                    "ORDER BY and CLUSTER BY cannot be combined with each other, DISTRIBUTE BY or SORT BY",
                ));
            }
            let ascending = |expr| OrderByExpr { expr, options: OrderByOptions::default(), with_fill: None };
            order.extend(cluster.iter().cloned().map(ascending));
            keys.extend(cluster);
            order.push(ascending(call(Builtin::Distribute.name(), keys)));
            query.order_by = Some(OrderBy { kind: OrderByKind::Expressions(order), interpolate: None });
        }
        if let Some(OrderBy { kind: OrderByKind::Expressions(order), .. }) = &query.order_by {
            order.iter().for_each(|key| self.keep_bare(&key.expr));
        }
        if let Some(LimitClause::LimitOffset { limit, offset, .. }) = &query.limit_clause {
            limit.iter().chain(offset.iter().map(|offset| &offset.value)).for_each(|count| self.keep_bare(count));
        }
        self.selects(&mut query.body)
    }

    fn selects(&mut self, body: &mut SetExpr) -> Result<()> {
        match body {
            SetExpr::SetOperation { left, right, .. } => self.selects(left).and_then(|()| self.selects(right)),
            SetExpr::Select(select) => self.select(select),
            SetExpr::Query(_) | SetExpr::Values(_) => Ok(()),
            _ => Err(unsupported("a statement inside a query")),
        }
    }

    fn select(&mut self, select: &mut Select) -> Result<()> {
        if has_distribution(select) {
            return Err(Error::invalid(
                "DISTRIBUTE BY, SORT BY and CLUSTER BY belong after the last query of a set operation",
            )
            .with_hint("to apply one to an earlier query, put that query in parentheses"));
        }
        if select.into.is_some() || !select.connect_by.is_empty() || select.prewhere.is_some() {
            return Err(unsupported("a SELECT with INTO, CONNECT BY or PREWHERE"));
        }
        if let GroupByExpr::Expressions(keys, modifiers) = &select.group_by {
            if let Some(modifier) = modifiers.first() {
                return Err(
                    unsupported(format!("GROUP BY … {modifier}")).with_hint("write GROUP BY ROLLUP (…) or CUBE (…)")
                );
            }
            keys.iter().for_each(|key| self.keep_bare(key));
        }
        for NamedWindowDefinition(_, window) in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                self.keep_frame_bare(window);
            }
        }

        name_columns(select, self.spellings);
        Ok(())
    }

    fn table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, version, partitions, sample, .. } = factor else {
            let sampled = matches!(factor, TableFactor::Derived { sample: Some(_), .. });
            return if sampled { Err(unsupported("TABLESAMPLE")) } else { Ok(()) };
        };
        // DataFusion would ignore these without a word.
        if version.is_some() || sample.is_some() || !partitions.is_empty() {
            return Err(unsupported("a version, TABLESAMPLE or PARTITION after a table's name"));
        }
        if let [ObjectNamePart::Identifier(format), ObjectNamePart::Identifier(path)] = name.0.as_mut_slice()
            && TableName::is_format(&format.value)
        {
            path.value = self.spellings.of(path);
        }
        Ok(())
    }

    fn before_operands(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Interval(interval) => self.keep_bare(&interval.value),
            Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => self.keep_frame_bare(window),
            // The sign is part of the literal: -2147483648 is an INT.
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand }
                if let Expr::Value(ValueWithSpan { value: Value::Number(digits, long), span }) = operand.as_ref()
                    && !digits.starts_with('-') =>
            {
                *expr = Expr::Value(Value::Number(format!("-{digits}"), *long).with_span(*span));
            }
            _ => {}
        }
    }

    fn after_operands(&mut self, expr: &mut Expr) -> Result<()> {
        let replacement = match expr {
            Expr::Value(ValueWithSpan { value: Value::Number(digits, long), span })
                if !self.bare_numbers.contains(&span.start) =>
            {
                if digits.contains(['e', 'E']) {
                    cast(text(digits), DataType::Double(ExactNumberInfo::None))
                } else if !*long && digits.parse::<i32>().is_ok() {
                    Marker::IntLiteral.on(expr.clone(), None)
                } else {
                    return Ok(());
                }
            }
            Expr::Identifier(name) if name.quote_style.is_none() && is_clock(&name.value) => self.clock(&name.value),
            Expr::RLike { negated, expr, pattern, .. } => {
                let matches = call("regexp_like", vec![expr.as_ref().clone(), pattern.as_ref().clone()]);
                if *negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(matches) } } else { matches }
            }
            Expr::Struct { values, fields } if fields.is_empty() => {
                let field = |(position, value): (usize, &Expr)| match value {
                    Expr::Named { expr, name } => [text(&name.value), expr.as_ref().clone()],
                    _ => [
                        text(&column_name(value).map_or_else(|| format!("col{position}"), str::to_owned)),
                        value.clone(),
                    ],
                };
                call("named_struct", (1..).zip(&*values).flat_map(field).collect())
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                // Leading names may still be a table's and a column's. DataFusion takes later ones only as strings.
                let is_path = matches!(root.as_ref(), Expr::Identifier(_));
                for access in
                    access_chain.iter_mut().skip_while(|access| is_path && matches!(access, AccessExpr::Dot(_)))
                {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        *access = AccessExpr::Dot(text(&field.value));
                    }
                }
                return Ok(());
            }
            Expr::Function(function) => match self.function(function)? {
                Some(replacement) => replacement,
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        *expr = replacement;
        Ok(())
    }

    fn function(&mut self, function: &mut Function) -> Result<Option<Expr>> {
        let name = function.name.to_string();
        let listed = match &mut function.args {
            FunctionArguments::List(list) => list.args.as_mut_slice(),
            _ => &mut [],
        };
        let plain = listed.iter_mut().filter_map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            _ => None,
        });
        let mut arguments: Vec<&mut Expr> = plain.collect();
        let part = |part: &str, of: &Expr| cast(call("date_part", vec![text(part), of.clone()]), DataType::Int(None));
        Ok(match (name.as_str(), arguments.as_mut_slice()) {
            (name, []) if name == "now" || is_clock(name) => Some(self.clock(name)),
            (name @ ("year" | "quarter" | "month" | "day"), [date]) => {
                Some(part(name, &cast((*date).clone(), DataType::Date)))
            }
            ("dayofmonth", [date]) => Some(part("day", &cast((*date).clone(), DataType::Date))),
            ("to_date" | "date", [value]) => Some(cast((*value).clone(), DataType::Date)),
            ("to_timestamp", [value]) => Some(cast((*value).clone(), DataType::Timestamp(None, TimezoneInfo::None))),
            ("date_add" | "date_sub" | "add_months" | "last_day", [date, ..]) => {
                **date = cast((*date).clone(), DataType::Date);
                None
            }
            (name @ ("sum" | "avg" | "mean"), [argument]) => {
                let (input, result) = if name == "sum" {
                    (Marker::SumInput, Marker::SumResult)
                } else {
                    (Marker::AvgInput, Marker::AvgResult)
                };
                let values = (*argument).clone();
                **argument = input.on(values.clone(), None);
                Some(result.on(Expr::Function(function.clone()), Some(values)))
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
            ("map", pairs) => {
                let every_other =
                    |first| call("array", pairs.iter().skip(first).step_by(2).map(|expr| (*expr).clone()).collect());
                Some(call("map_from_arrays", vec![every_other(0), every_other(1)]))
            }
            (name, [_, _, ..]) if ONE_ARGUMENT_SCALARS.contains(&name) => {
                return Err(unsupported(format!("{name}() with more than one argument")));
            }
            _ => None,
        })
    }

    fn clock(&self, name: &str) -> Expr {
        let now = text(&self.now.to_rfc3339_opts(SecondsFormat::Micros, true));
        let now = cast(now, DataType::Timestamp(None, TimezoneInfo::None));
        if name == "current_date" { cast(now, DataType::Date) } else { now }
    }
}

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(self.query(query))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.before_operands(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(self.after_operands(expr))
    }
}

fn has_distribution(select: &Select) -> bool {
    !(select.distribute_by.is_empty() && select.sort_by.is_empty() && select.cluster_by.is_empty())
}

fn is_hash(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => is_hash(inner),
        Expr::Function(function) => function.name.to_string() == Builtin::SparkHash.name(),
        _ => false,
    }
}

fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

fn cast(expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(expr), data_type, array: false, format: None }
}

fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|expr| FunctionArg::Unnamed(FunctionArgExpr::Expr(expr))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::with_quote('`', name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
