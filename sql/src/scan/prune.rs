//! What a scan's filters say about single columns, for skipping files and row groups by their
//! statistics.

use std::cmp::Ordering::{Equal, Greater, Less};

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Fields};
use datafusion::scalar::ScalarValue;
use redeal_formats::normalize::normalize;
use redeal_formats::{Bound, Column, Condition};

use crate::logical::{Expr, Kind};

/// Returns a condition that holds for every row that passes the filter. `stored` has the columns
/// that come from files, which the filter must name in the same letter case.
pub(crate) fn condition(filter: &Expr, stored: &Fields) -> Condition {
    known_condition(filter, stored).unwrap_or(Condition::All(Vec::new()))
}

fn known_condition(filter: &Expr, stored: &Fields) -> Option<Condition> {
    let operands = || {
        filter
            .arguments
            .iter()
            .map(|operand| condition(operand, stored))
            .collect()
    };
    let compares = |value, orderings: &[_], bound| {
        Some(Condition::Compares(
            column(value, stored)?,
            orderings.to_vec(),
            bound,
        ))
    };
    match (&filter.kind, &filter.arguments[..]) {
        (Kind::And | Kind::All | Kind::Lenient, _) => Some(Condition::All(operands())),
        (Kind::Or, _) => Some(Condition::Any(operands())),
        (Kind::Call(bound), [text, pattern]) if bound.call.name == "like" => {
            let pattern = pattern.as_constant()?.as_str()?;
            let mut prefix = pattern.split(['%', '_', '\\']).next()?.to_owned();
            let least = compares(text, &[Greater, Equal], Bound::Text(prefix.clone()))?;
            let next = char::from_u32(u32::from(prefix.pop()?) + 1)?;
            let beyond = compares(text, &[Less], Bound::Text(format!("{prefix}{next}")))?;
            Some(Condition::All(vec![least, beyond]))
        }
        (Kind::Call(call), [left, right]) => {
            let orderings: &[_] = match call.call.name.as_str() {
                "=" | "<=>" => &[Equal],
                "!=" => &[Less, Greater],
                "<" => &[Less],
                "<=" => &[Less, Equal],
                ">" => &[Greater],
                ">=" => &[Greater, Equal],
                _ => return None,
            };
            if left.data_type != right.data_type {
                return None;
            }
            if let Some(value) = right.as_constant() {
                return compares(left, orderings, bound(&value.0, 0)?);
            }
            let value = left.as_constant()?;
            let reversed = Vec::from_iter(orderings.iter().map(|own| own.reverse()));
            compares(right, &reversed, bound(&value.0, 0)?)
        }
        (Kind::InSet(set), [value]) => {
            let listed = (0..set.values.len()).filter(|row| set.values.is_valid(*row));
            let mut values: Vec<_> = listed
                .map(|row| bound(&set.values, row))
                .collect::<Option<_>>()?;
            // Statistics leave NaN out, so any file may hold it.
            if values.iter().any(|own| own.partial_cmp(own).is_none()) {
                return None;
            }
            values.sort_by(|one, other| one.partial_cmp(other).unwrap_or(Equal));
            Some(Condition::IsAmong(column(value, stored)?, values))
        }
        (Kind::IsNull, [value]) => column(value, stored).map(Condition::IsNull),
        (Kind::Not, [test]) if test.kind == Kind::IsNull => {
            column(&test.arguments[0], stored).map(Condition::IsNotNull)
        }
        (Kind::Not, [test])
            if let Some(("=", value, other)) = test.as_binary()
                && value.data_type == other.data_type =>
        {
            compares(value, &[Less, Greater], bound(&other.as_constant()?.0, 0)?)
        }
        (Kind::Not, [flag]) => compares(flag, &[Equal], Bound::Integer(0)),
        _ => compares(filter, &[Equal], Bound::Integer(1)),
    }
}

/// Returns the stored column or field whose values an expression gives.
fn column(expr: &Expr, stored: &Fields) -> Option<Column> {
    match (&expr.kind, &expr.arguments[..]) {
        (Kind::Column(column), _) => {
            let (_, field) = stored.find(&column.name)?;
            Some(Column {
                path: vec![field.name().clone()],
                data_type: field.data_type().clone(),
            })
        }
        // Whole numbers of every width have the same bounds.
        (Kind::Cast(_), [value])
            if value.data_type.is_integral() && expr.data_type.is_integral() =>
        {
            column(value, stored)
                .filter(|_| value.data_type.as_decimal() < expr.data_type.as_decimal())
        }
        (Kind::Field(position), [outer]) => {
            let Column {
                mut path,
                data_type: DataType::Struct(fields),
            } = column(outer, stored)?
            else {
                return None;
            };
            path.push(fields[*position].name().to_lowercase());
            Some(Column {
                path,
                data_type: fields[*position].data_type().clone(),
            })
        }
        _ => None,
    }
}

pub(super) fn bound(values: &ArrayRef, row: usize) -> Option<Bound> {
    use ScalarValue::*;
    let normalized = normalize(&values.slice(row, 1)).ok()?;
    Some(match &ScalarValue::try_from_array(&normalized, 0).ok()? {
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
