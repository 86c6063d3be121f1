//! `JOIN … USING`. DataFusion takes such a column from the left side even for rows that have none, and leaves it in its
//! place under `*`, where Spark puts it first.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::*;
use redeal_common::{Error, Result};

use super::names::relation_names;
use super::terms::{call, parsed};
use crate::errors::unsupported;

pub(super) fn merge_using_columns(select: &mut Select) -> Result<()> {
    let keeps_right = |(constraint, side): &(&mut JoinConstraint, Side)| {
        *side != Side::Left && matches!(constraint, JoinConstraint::Using(_) | JoinConstraint::Natural)
    };
    let is_outer = select
        .from
        .iter_mut()
        .flat_map(|from| &mut from.joins)
        .filter_map(constraint_of)
        .any(|join| keeps_right(&join));
    let [from] = &mut select.from[..] else { return if is_outer { Err(refused()) } else { Ok(()) } };

    let (mut merged, mut is_all_using, mut shared) = (Merged { columns: Vec::new(), depth: 0 }, true, 0);
    for (at, join) in from.joins.iter_mut().enumerate() {
        let right = join.relation.clone();
        let Some((constraint, side)) = constraint_of(join) else {
            is_all_using = false;
            continue;
        };
        let JoinConstraint::Using(names) = constraint else {
            if is_outer && *constraint == JoinConstraint::Natural {
                return Err(refused());
            }
            is_all_using = false;
            continue;
        };
        let (mut columns, mut equalities) = (Vec::new(), Vec::new());
        for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
            let known =
                merged.columns.extract_if(.., |(known, _)| known.value == name.value).last().map(|(_, value)| value);
            if !is_outer {
                columns.push((name.clone(), Expr::Identifier(name.clone())));
                continue;
            }
            let of = |relation| match relation_names(relation)[..] {
                [relation] => Some(Expr::CompoundIdentifier(vec![Ident::with_quote('`', relation), name.clone()])),
                _ => None,
            };
            let (left, right) = known.or(of(&from.relation).filter(|_| at == 0)).zip(of(&right)).ok_or_else(refused)?;
            equalities.push(Expr::BinaryOp {
                left: Box::new(left.clone()),
                op: BinaryOperator::Eq,
                right: Box::new(right.clone()),
            });
            let value = match side {
                Side::Left => left,
                Side::Right => right,
                Side::Either => call("coalesce", vec![left, right]),
            };
            columns.push((name.clone(), value));
        }
        let both =
            |left, right| Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) };
        equalities
            .into_iter()
            .reduce(both)
            .into_iter()
            .for_each(|condition| *constraint = JoinConstraint::On(condition));
        // Otherwise it is not known which tables have which of the columns.
        is_all_using &= merged.columns.is_empty() && (at == 0 || columns.len() == shared);
        shared = columns.len();
        merged.columns.splice(..0, columns);
    }
    if merged.columns.is_empty() {
        return Ok(());
    }

    let names: Vec<_> = merged.columns.iter().map(|(name, _)| format!("`{}`", name.value.replace('`', "``"))).collect();
    let tables = [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation));
    let tables: Vec<_> = tables.flat_map(relation_names).map(|name| name.replace('`', "``")).collect();
    is_all_using &= tables.len() == from.joins.len() + 1;
    let is_star = |item: &SelectItem| matches!(item, SelectItem::Wildcard(_));
    match select.projection.iter().position(is_star) {
        Some(at) if is_all_using && select.projection[at].to_string() == "*" => {
            let rest = |table| {
                parsed(&format!("`{table}`.* EXCEPT ({})", names.join(", ")), |parser| parser.parse_select_item())
            };
            let rest = tables.iter().map(rest).collect::<Result<Vec<_>>>()?;
            let first = merged.columns.iter().map(|(name, _)| SelectItem::UnnamedExpr(Expr::Identifier(name.clone())));
            select.projection.splice(at..=at, first.chain(rest));
        }
        Some(_) if is_outer => return Err(refused()),
        _ => {}
    }
    if is_outer {
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item {
                *item = SelectItem::ExprWithAlias { expr: Expr::Identifier(name.clone()), alias: name.clone() };
            }
        }
        // A name that this misses is ambiguous by now, and so an error.
        let _ = VisitMut::visit(select, &mut merged);
    }
    Ok(())
}

fn refused() -> Error {
    unsupported("a RIGHT or FULL JOIN of this shape with USING or NATURAL")
        .with_hint("give each side a name, and write ON")
}

/// Where a merged column's value comes from.
#[derive(PartialEq)]
enum Side {
    Left,
    Right,
    Either,
}

fn constraint_of(join: &mut Join) -> Option<(&mut JoinConstraint, Side)> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(constraint) | Inner(constraint) | Left(constraint) | LeftOuter(constraint) => {
            Some((constraint, Side::Left))
        }
        Right(constraint) | RightOuter(constraint) => Some((constraint, Side::Right)),
        FullOuter(constraint) => Some((constraint, Side::Either)),
        _ => None,
    }
}

struct Merged {
    columns: Vec<(Ident, Expr)>,
    /// Of subqueries, where the same names may mean something else.
    depth: usize,
}

impl VisitorMut for Merged {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (Expr::Identifier(name), 0) = (&expr, self.depth)
            && let Some((_, value)) = self.columns.iter().find(|(known, _)| known.value == name.value)
        {
            *expr = value.clone();
        }
        ControlFlow::Continue(())
    }
}
