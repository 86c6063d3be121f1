//! What a scan's filters say about single columns, for skipping files and row groups by their statistics.

use std::cmp::Ordering::{Equal, Greater, Less};

use arrow::datatypes::{DataType, Fields, Schema};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use datafusion::scalar::ScalarValue;
use redeal_table::{Bound, Column, Condition, position_of};

use crate::functions::Builtin;

/// A longer list of values would cost more to check against every file than it is likely to save.
const MAX_LISTED: usize = 200;

/// Holds for every row that passes the filter. `stored` has the columns that come from files.
pub(crate) fn condition(filter: &Expr, stored: &Schema) -> Condition {
    let column = |expr| column(expr, stored.fields());
    let compares = |expr, orderings: &[_], value: &Expr| {
        let (column, value) = (column(expr)?, value.as_literal()?);
        let bound = bound(value).filter(|_| value.data_type() == column.data_type)?;
        Some(Condition::Compares(column, orderings.to_vec(), bound))
    };
    let known = || match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let both = || vec![condition(left, stored), condition(right, stored)];
            let (expr, op, value) =
                if left.as_literal().is_some() { (right, op.swap()?, left) } else { (left, *op, right) };
            match op {
                Operator::And => Some(Condition::All(both())),
                Operator::Or => Some(Condition::Any(both())),
                Operator::Eq => compares(expr, &[Equal], value),
                Operator::NotEq => compares(expr, &[Less, Greater], value),
                Operator::Lt => compares(expr, &[Less], value),
                Operator::LtEq => compares(expr, &[Less, Equal], value),
                Operator::Gt => compares(expr, &[Greater], value),
                Operator::GtEq => compares(expr, &[Greater, Equal], value),
                _ => None,
            }
        }
        Expr::InList(InList { expr, list, negated: false }) if list.len() <= MAX_LISTED => {
            list.iter().map(|value| compares(expr, &[Equal], value)).collect::<Option<_>>().map(Condition::Any)
        }
        Expr::Like(Like { negated: false, expr, pattern, escape_char: None, case_insensitive: false }) => {
            let mut prefix = pattern.as_literal()?.try_as_str()??.split(['%', '_', '\\']).next()?.to_owned();
            let least = compares(expr, &[Greater, Equal], &Expr::Literal(prefix.clone().into(), None))?;
            let next = char::from_u32(u32::from(prefix.pop()?) + 1)?;
            let beyond = compares(expr, &[Less], &Expr::Literal(format!("{prefix}{next}").into(), None))?;
            Some(Condition::All(vec![least, beyond]))
        }
        Expr::IsNull(expr) => column(expr).map(Condition::IsNull),
        Expr::IsNotNull(expr) => column(expr).map(Condition::IsNotNull),
        Expr::Not(expr) => compares(expr, &[Equal], &Expr::Literal(false.into(), None)),
        _ => compares(filter, &[Equal], &Expr::Literal(true.into(), None)),
    };
    known().unwrap_or(Condition::All(Vec::new()))
}

fn column(expr: &Expr, stored: &Fields) -> Option<Column> {
    let member = |fields: &Fields, mut path: Vec<String>, name: &str| {
        path.push(name.to_owned());
        Some(Column { path, data_type: fields[position_of(fields, name)?].data_type().clone() })
    };
    match expr {
        Expr::Column(column) => member(stored, Vec::new(), &column.name),
        Expr::ScalarFunction(call) if call.name() == Builtin::Normalize.name() => column(call.args.first()?, stored),
        Expr::ScalarFunction(call) if call.name() == "get_field" => {
            let (outer, names) = call.args.split_first()?;
            names.iter().try_fold(column(outer, stored)?, |Column { path, data_type }, name| match data_type {
                DataType::Struct(fields) => member(&fields, path, name.as_literal()?.try_as_str()??),
                _ => None,
            })
        }
        _ => None,
    }
}

fn bound(value: &ScalarValue) -> Option<Bound> {
    use ScalarValue::*;
    Some(match value {
        Boolean(value) => Bound::Integer((*value)?.into()),
        Int8(value) => Bound::Integer((*value)?.into()),
        Int16(value) => Bound::Integer((*value)?.into()),
        Int32(value) | Date32(value) => Bound::Integer((*value)?.into()),
        Int64(value) | TimestampMicrosecond(value, _) => Bound::Integer((*value)?.into()),
        Decimal128(value, ..) => Bound::Integer((*value)?),
        Float32(value) => Bound::Float((*value)?.into()),
        Float64(value) => Bound::Float((*value)?),
        Utf8(text) => Bound::Text(text.clone()?),
        _ => return None,
    })
}
