//! Operators whose result type differs from DataFusion's, planned as the statement is read.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, plan_err};
use datafusion::functions_nested::expr_fn::{array_concat, array_element, map_extract};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, cast, lit, when};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::syntax::Marker;

#[derive(Debug)]
pub(super) struct SparkOperators;

impl ExprPlanner for SparkOperators {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if let Some(marker) = Marker::of(&raw.op) {
            return plan_marker(marker, raw, schema).map(PlannerResult::Planned);
        }
        let types = || Ok::<_, DataFusionError>((raw.left.get_type(schema)?, raw.right.get_type(schema)?));
        match raw.op {
            Divide => return divide(types()?, raw).map(PlannerResult::Planned),
            MyIntegerDivide => {
                let (left, right) = types()?;
                if ![left, right].iter().all(|operand| operand.is_integer() || operand.is_null()) {
                    return plan_err!("DIV takes whole numbers");
                }
                return Ok(PlannerResult::Planned(cast(raw.left, DataType::Int64) / cast(raw.right, DataType::Int64)));
            }
            // A FLOAT meets any other number as a DOUBLE. DataFusion would squeeze that number into a FLOAT.
            Plus | Minus | Multiply | Modulo | Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship
                if let Ok((DataType::Float32, other) | (other, DataType::Float32)) = types()
                    && other.is_numeric()
                    && other != DataType::Float32 =>
            {
                (raw.left, raw.right) = (cast(raw.left, DataType::Float64), cast(raw.right, DataType::Float64));
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }

    /// Arrays count from 0, and an index outside the array gives NULL.
    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        match raw.field_access {
            GetFieldAccess::ListIndex { key } if raw.expr.get_type(schema)?.is_list() => {
                let index = cast(*key, DataType::Int64);
                let position = when(index.clone().gt_eq(lit(0_i64)), index + lit(1_i64))
                    .otherwise(lit(ScalarValue::Int64(None)))?;
                Ok(PlannerResult::Planned(array_element(raw.expr, position)))
            }
            GetFieldAccess::ListRange { .. } => plan_err!("a slice in brackets is not supported; use slice()"),
            _ => Ok(PlannerResult::Original(raw)),
        }
    }
}

/// DataFusion's sum of whole numbers wraps around, and its mean of decimals is cut off. So each is computed in a wider
/// decimal, and the cast back fails on overflow or rounds.
fn plan_marker(marker: Marker, RawBinaryExpr { left, right, .. }: RawBinaryExpr, schema: &DFSchema) -> Result<Expr> {
    let values = if matches!(marker, Marker::SumResult | Marker::AvgResult | Marker::Concat) { &right } else { &left };
    Ok(match (marker, values.get_type(schema)?) {
        (Marker::IntLiteral, _) if let Expr::Literal(value, _) = &left => lit(value.cast_to(&DataType::Int32)?),
        (Marker::ElementAt, DataType::Map(..)) => array_element(map_extract(left, right), lit(1_i64)),
        (Marker::ElementAt, _) => array_element(left, cast(right, DataType::Int64)),
        (Marker::Concat, DataType::List(_)) if let Expr::ScalarFunction(call) = &left => {
            let are_known = call.args.iter().cloned().map(Expr::is_not_null).fold(lit(true), Expr::and);
            when(are_known, array_concat(call.args.clone())).end()?
        }
        (Marker::ArrayOf, _) => cast(left, DataType::new_list(right.get_type(schema)?, true)),
        (Marker::SumInput, values) if values.is_integer() => cast(left, DataType::Decimal128(20, 0)),
        (Marker::SumResult, values) if values.is_integer() => cast(left, DataType::Int64),
        (Marker::AvgInput, DataType::Decimal128(all @ ..=33, scale)) => {
            cast(left, DataType::Decimal128(all + 1, scale + 1))
        }
        (Marker::AvgResult, DataType::Decimal128(all @ ..=33, scale)) => {
            cast(left, DataType::Decimal128(all + 4, scale + 4))
        }
        _ => left,
    })
}

/// Gives a DOUBLE unless a DECIMAL meets an exact number. That quotient has Spark's precision and scale, rounded.
fn divide(types: (DataType, DataType), RawBinaryExpr { left, right, .. }: RawBinaryExpr) -> Result<Expr> {
    let exact = digits(&left, &types.0).zip(digits(&right, &types.1));
    let Some(((all, scale), (divisor_all, divisor_scale))) =
        exact.filter(|_| types.0.is_decimal() || types.1.is_decimal())
    else {
        if [&types.0, &types.1].iter().all(|operand| operand.is_numeric() || operand.is_string() || operand.is_null()) {
            return Ok(cast(left, DataType::Float64) / cast(right, DataType::Float64));
        }
        return Ok(left / right);
    };
    let whole = all - scale + divisor_scale;
    let fraction = (scale + divisor_all + 1).max(6).min((38 - whole).max(6));
    // Arrow's quotient has four more places than its dividend, cut off. The last cast rounds them away.
    let wide = |expr, whole: i16, scale: i16| cast(expr, DataType::Decimal256((whole + scale) as u8, scale as i8));
    let quotient =
        wide(left, all - scale, scale.max(fraction)) / wide(right, divisor_all - divisor_scale, divisor_scale);
    Ok(cast(quotient, DataType::Decimal128((whole + fraction).min(38) as u8, fraction as i8)))
}

/// The precision and scale of an exact number. A whole literal has just the digits that it is written with.
fn digits(operand: &Expr, data_type: &DataType) -> Option<(i16, i16)> {
    match (operand, data_type) {
        (_, DataType::Decimal128(all, scale)) => Some(((*all).into(), (*scale).into())),
        (Expr::Literal(value, _), _) if data_type.is_integer() => {
            Some((value.to_string().trim_start_matches('-').len() as i16, 0))
        }
        (_, DataType::Int8) => Some((3, 0)),
        (_, DataType::Int16) => Some((5, 0)),
        (_, DataType::Int32) => Some((10, 0)),
        _ => data_type.is_integer().then_some((20, 0)),
    }
}
