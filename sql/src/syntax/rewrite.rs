//! Rewrites a query's syntax tree wherever DataFusion would refuse it, or read it differently from Spark.

use std::collections::HashSet;
use std::ops::ControlFlow;

use chrono::{DateTime, Utc};
use datafusion::sql::sqlparser::ast::*;
use datafusion::sql::sqlparser::tokenizer::Location;
use redeal_common::{Error, Result};

use super::Spellings;
use super::generators::move_generators;
use super::names::{column_name, is_clock, name_columns};
use super::terms::{Marker, call, cast, derived, select_all, text};
use super::using::merge_using_columns;
use crate::Settings;
use crate::errors::unsupported;
use crate::functions::Builtin;

/// The name of a table that is one set operation, which the dialect plans.
pub(crate) const SET_OPERATION: &str = "#set";

pub(crate) struct Rewriter<'a> {
    pub(super) spellings: &'a mut Spellings,
    pub(super) now: DateTime<Utc>,
    /// The next query is the statement's own, or the one inside a [`SET_OPERATION`].
    is_outermost: bool,
    in_set_table: bool,
    /// Where numbers stand that DataFusion must see as written: positions, limits, window frames and intervals.
    bare_numbers: HashSet<Location>,
}

impl<'a> Rewriter<'a> {
    pub fn new(spellings: &'a mut Spellings, settings: &Settings) -> Result<Self> {
        Ok(Self {
            spellings,
            now: settings.now()?,
            is_outermost: true,
            in_set_table: false,
            bare_numbers: HashSet::new(),
        })
    }

    /// For an expression, in which every query is a subquery.
    pub fn inner(self) -> Self {
        Self { is_outermost: false, ..self }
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
        let is_outermost = std::mem::take(&mut self.is_outermost);
        if std::mem::take(&mut self.in_set_table) {
            let SetExpr::SetOperation { left, right, .. } = query.body.as_mut() else { return Ok(()) };
            return self.selects(left).and_then(|()| self.selects(right));
        }
        // DataFusion gives a union the types of its first arm until the whole plan stands, too late for a query above it.
        if !is_outermost && matches!(*query.body, SetExpr::SetOperation { .. }) {
            return as_table(&mut query.body);
        }
        self.selects(&mut query.body)
    }

    fn selects(&mut self, body: &mut SetExpr) -> Result<()> {
        match body {
            SetExpr::SetOperation { op, set_quantifier, .. }
                if set_quantifier.to_string().ends_with("BY NAME")
                    || (*op != SetOperator::Union && *set_quantifier == SetQuantifier::All) =>
            {
                as_table(body)
            }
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
        if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
            keys.iter().for_each(|key| self.keep_bare(key));
            for modifier in std::mem::take(modifiers) {
                let each = std::mem::take(keys).into_iter().map(|key| vec![key]).collect();
                keys.push(match modifier {
                    GroupByWithModifier::Rollup => Expr::Rollup(each),
                    GroupByWithModifier::Cube => Expr::Cube(each),
                    GroupByWithModifier::GroupingSets(sets) => sets,
                    GroupByWithModifier::Totals => return Err(unsupported("GROUP BY … WITH TOTALS")),
                });
            }
        }
        for NamedWindowDefinition(_, window) in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                self.keep_frame_bare(window);
            }
        }

        merge_using_columns(select)?;
        move_generators(select, self.spellings)?;
        name_columns(select, self.spellings);
        Ok(())
    }

    fn table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let TableFactor::Table { name, version, partitions, sample, .. } = factor else {
            return match factor {
                TableFactor::Derived { sample: Some(_), .. } => Err(unsupported("TABLESAMPLE")),
                TableFactor::Pivot { aggregate_functions, value_source: PivotValueSource::List(values), .. }
                    if values.is_empty() && aggregate_functions.len() == 1 =>
                {
                    Ok(())
                }
                TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => Err(unsupported("PIVOT or UNPIVOT")),
                TableFactor::Derived { alias: Some(alias), .. } => {
                    self.in_set_table = alias.name.value == SET_OPERATION;
                    Ok(())
                }
                _ => Ok(()),
            };
        };
        // DataFusion would ignore these without a word.
        if version.is_some() || sample.is_some() || !partitions.is_empty() {
            return Err(unsupported("a version, TABLESAMPLE or PARTITION after a table's name"));
        }
        let parts: Vec<_> = name.0.iter().filter_map(ObjectNamePart::as_ident).cloned().collect();
        let table = self.spellings.table_name(&parts)?;
        if let Some(last) =
            parts.last().filter(|_| table.format().is_some() || !table.options.is_empty() || parts.len() > 2)
        {
            let catalog = (!table.options.is_empty()).then(|| last.span.start.to_string());
            let parts = catalog.into_iter().chain([table.qualifier.unwrap_or_default(), table.name]);
            *name = ObjectName::from(parts.map(|part| Ident::with_quote('`', part)).collect::<Vec<_>>());
        }
        Ok(())
    }

    fn before_operands(&mut self, expr: &mut Expr) {
        match expr {
            Expr::Interval(interval) => self.keep_bare(&interval.value),
            Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => self.keep_frame_bare(window),
            // DataFusion would take `x.field` for a table's column.
            Expr::Lambda(LambdaFunction { params, body, .. }) => {
                let _ = visit_expressions_mut(body, |expr| {
                    if let Expr::CompoundIdentifier(path) = expr
                        && params.iter().any(|param| param.name.value == path[0].value)
                    {
                        let root = Box::new(Expr::Nested(Box::new(Expr::Identifier(path[0].clone()))));
                        let access_chain = path[1..].iter().map(|field| AccessExpr::Dot(text(&field.value))).collect();
                        *expr = Expr::CompoundFieldAccess { root, access_chain };
                    }
                    ControlFlow::<()>::Continue(())
                });
            }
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

fn as_table(body: &mut SetExpr) -> Result<()> {
    select_all(derived(body.clone(), Some(SET_OPERATION))?).map(|select| *body = select)
}

fn has_distribution(select: &Select) -> bool {
    !(select.distribute_by.is_empty() && select.sort_by.is_empty() && select.cluster_by.is_empty())
}
