//! Binds a query: its `WITH` clause, its body, and its limit.

use std::cell::RefCell;

use itertools::Itertools;
use redeal_common::{Error, Result, check_cancelled};
use redeal_formats::Type;

use super::expressions::bind_expr;
use super::relations::{BoundRelation, renamed};
use super::scope::{Ctes, Names, Scope};
use super::select::{bind_select, select_from};
use super::set_operations::bind_set_operations;
use crate::logical::{Plan, Query};
use crate::parse::{self, Alias, Arrangement, Cte, ExprKind, Literal, QueryBody};

#[recursive::recursive]
pub(crate) fn bind_query(scope: Scope, query: &parse::Query) -> Result<Query> {
    check_cancelled()?;
    let parse::Query {
        ctes,
        body,
        arrangement,
        limit,
        offset,
    } = query;
    with_ctes(scope, ctes, |scope| {
        let rows = bind_body(scope, body, arrangement)?;
        limited(scope, rows, limit.as_ref(), offset.as_ref())
    })
}

/// Binds a query that the planner has written, in which each of some names stands for some rows.
pub(crate) fn bind_over(
    scope: Scope,
    named: impl IntoIterator<Item = (&'static str, Query)>,
    sql: &str,
) -> Result<Query> {
    let defined = Ctes {
        queries: RefCell::default(),
        outer: None,
    };
    for (name, rows) in named {
        let shared = scope.builder().share(rows)?;
        defined.queries.borrow_mut().insert(name.into(), shared);
    }
    let scope = Scope {
        ctes: Some(&defined),
        ..scope
    };
    bind_query(scope, &parse::parse_query(sql)?)
}

/// Binds a `WITH` clause, and then whatever can use it.
pub(crate) fn with_ctes<T>(
    scope: Scope,
    ctes: &[Cte],
    bind: impl FnOnce(Scope) -> Result<T>,
) -> Result<T> {
    if let Some(twice) = ctes
        .iter()
        .duplicates_by(|cte| cte.alias.name.to_lowercase())
        .next()
    {
        return Err(Error::invalid(format!(
            "WITH defines `{}` twice",
            twice.alias.name
        )));
    }
    let defined = Ctes {
        queries: RefCell::default(),
        outer: scope.ctes,
    };
    let scope = Scope {
        ctes: Some(&defined),
        ..scope
    };
    for Cte {
        alias: Alias {
            name,
            columns: names,
        },
        query,
    } in ctes
    {
        let Query { plan, columns } = bind_query(scope, query)?;
        let shared = scope.builder().share_guarded(Query {
            plan,
            columns: renamed(columns, name, names)?,
        })?;
        defined
            .queries
            .borrow_mut()
            .insert(name.to_lowercase(), shared);
    }
    bind(scope)
}

fn limited(
    scope: Scope,
    rows: Query,
    limit: Option<&parse::Expr>,
    offset: Option<&parse::Expr>,
) -> Result<Query> {
    let Query { mut plan, columns } = rows;
    let fetch = limit
        .map(|limit| row_count(scope, limit, "LIMIT"))
        .transpose()?;
    let skip = offset.map_or(Ok(0), |offset| row_count(scope, offset, "OFFSET"))?;
    if fetch.is_some() || skip > 0 {
        // With a limit, a single task keeps the first rows, and so must receive all rows.
        if let Plan::Distribute {
            input,
            keys: _,
            order,
        } = plan
        {
            plan = if order.is_empty() {
                *input
            } else {
                Plan::Sort { input, keys: order }
            };
        }
        plan = Plan::Limit {
            input: Box::new(plan),
            skip,
            fetch,
        };
    }
    Ok(Query { plan, columns })
}

pub(super) fn bind_body(
    scope: Scope,
    body: &QueryBody,
    arrangement: &Arrangement,
) -> Result<Query> {
    let rows = match body {
        QueryBody::Select(select) => return bind_select(scope, select, arrangement),
        // Parentheses alone do not hide the columns of `FROM` from `ORDER BY`.
        QueryBody::Nested(inner) => match &**inner {
            parse::Query {
                ctes,
                body,
                arrangement: Arrangement::None,
                limit: None,
                offset: None,
            } if ctes.is_empty() => {
                return bind_body(scope, body, arrangement);
            }
            inner => bind_query(scope, inner)?,
        },
        QueryBody::SetOperations(first, rest) => bind_set_operations(scope, first, rest)?,
    };
    if matches!(arrangement, Arrangement::None) {
        return Ok(rows);
    }
    select_from(
        scope,
        BoundRelation {
            plan: rows.plan,
            names: Names::of(&[], rows.columns),
        },
        None,
        arrangement,
    )
}

fn row_count(scope: Scope, count: &parse::Expr, clause: &str) -> Result<usize> {
    let value = bind_expr(scope, count)?;
    if let ExprKind::Literal(Literal::Parameter(_)) = &*count.kind {
        scope
            .builder()
            .placeholders
            .note_cast(&value, &Type::BigInt);
        // The statement is only being described, so any count will do.
        return Ok(1);
    }
    let number = value
        .as_constant()
        .filter(|_| value.data_type != Type::Null)
        .and_then(|constant| constant.as_i64());
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| {
            count.span.locate(Error::invalid(format!(
                "{clause} needs a constant whole number that is not negative"
            )))
        })
}
