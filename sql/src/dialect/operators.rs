//! Operators whose result type differs from DataFusion's, planned as the statement is read.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, cast, lit, when};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::syntax::INT_LITERAL;

#[derive(Debug)]
pub(super) struct SparkOperators;

impl ExprPlanner for SparkOperators {
    fn plan_binary_op(&self, mut raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        match &raw.op {
            Custom(name)
                if name == INT_LITERAL
                    && let Expr::Literal(value, _) = &raw.left =>
            {
                return Ok(PlannerResult::Planned(lit(value.cast_to(&DataType::Int32)?)));
            }
            Divide | MyIntegerDivide => {}
            _ => return Ok(PlannerResult::Original(raw)),
        }
        let (left, right) = (raw.left.get_type(schema)?, raw.right.get_type(schema)?);
        let whole = |data_type: &DataType| data_type.is_integer() || data_type.is_null();
        let as_double = |data_type: &DataType| whole(data_type) || data_type.is_floating() || data_type.is_string();
        let operand_type = match raw.op {
            MyIntegerDivide if whole(&left) && whole(&right) => DataType::Int64,
            MyIntegerDivide => return plan_err!("DIV takes whole numbers"),
            _ if (as_double(&left) && as_double(&right)) || left.is_floating() || right.is_floating() => {
                DataType::Float64
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        raw.left = cast(raw.left, operand_type.clone());
        Ok(PlannerResult::Planned(raw.left / cast(raw.right, operand_type)))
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
