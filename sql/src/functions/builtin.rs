//! redeal's own functions without state. All but `hash` and `hive_hash` are put into plans by the planner.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, StringArray, UInt64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use redeal_table::{Conversion, normalize, normalize_partition_column};

use super::floats;
use super::hive_hash::hive_hash;
use super::spark_hash::spark_hash;
use crate::{hash_rows, to_datafusion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Builtin {
    SparkHash,
    HiveHash,
    RowHash,
    /// As the last key of a sort, says that the sort stands for `DISTRIBUTE BY` its arguments and `SORT BY` the other
    /// keys. Its value is the row hash of its arguments.
    Distribute,
    Normalize,
    NormalizePartition,
    /// Integer arithmetic that fails on overflow, where DataFusion's operators wrap around. Each takes a whole
    /// chain of operands, from the left.
    Add,
    Subtract,
    Multiply,
    /// Division of doubles that fails on a zero divisor.
    Divide,
    RoundDouble,
    FloatText,
    /// The first argument in the type of the second, with struct fields matched by name.
    Conform,
    /// The first argument, unless the second counts more than one row.
    Single,
    /// The first argument as `INSERT` stores it in a column, whose name and type the others give.
    Store,
}

impl Builtin {
    pub const ALL: [Self; 15] = [
        Self::SparkHash,
        Self::RowHash,
        Self::Distribute,
        Self::Normalize,
        Self::NormalizePartition,
        Self::Add,
        Self::Subtract,
        Self::Multiply,
        Self::Divide,
        Self::RoundDouble,
        Self::FloatText,
        Self::HiveHash,
        Self::Conform,
        Self::Single,
        Self::Store,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::SparkHash => "hash",
            Self::RowHash => "row_hash",
            // Identifiers are put in lower case, so no statement can name this one.
            Self::Distribute => "DISTRIBUTE_BY",
            Self::Normalize => "normalize",
            Self::NormalizePartition => "normalize_partition",
            Self::Add => "add",
            Self::Subtract => "subtract",
            Self::Multiply => "multiply",
            Self::Divide => "divide",
            Self::RoundDouble => "round_double",
            Self::FloatText => "float_text",
            Self::HiveHash => "hive_hash",
            Self::Conform => "conform",
            Self::Single => "single",
            Self::Store => "store",
        }
    }

    pub fn udf(self) -> Arc<ScalarUDF> {
        let signature = match self {
            // Volatile, so that the optimizer neither folds nor moves it.
            Self::Distribute => {
                Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Volatile)
            }
            _ => Signature::variadic_any(Volatility::Immutable),
        };
        Arc::new(ScalarUDF::new_from_impl(Function { kind: self, signature }))
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        self.udf().call(arguments)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    kind: Builtin,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Builtin::SparkHash | Builtin::HiveHash => DataType::Int32,
            Builtin::Conform | Builtin::Store => arguments.last().cloned().unwrap_or(DataType::Null),
            Builtin::FloatText => DataType::Utf8,
            Builtin::RowHash | Builtin::Distribute => DataType::UInt64,
            _ => arguments.first().cloned().unwrap_or(DataType::Null),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = call.number_rows;
        let columns = || call.args.iter().map(|argument| argument.to_array(rows)).collect::<Result<Vec<_>>>();
        let result: ArrayRef = match (self.kind, call.args.as_slice()) {
            (Builtin::SparkHash, _) => Arc::new(spark_hash(&columns()?, rows)?),
            (Builtin::RowHash | Builtin::Distribute, _) => Arc::new(UInt64Array::from(hash_rows(&columns()?, rows)?)),
            (Builtin::HiveHash, _) => Arc::new(hive_hash(&columns()?, rows)?),
            (Builtin::Conform, [value, _]) => {
                Conversion::Read.apply(&value.to_array(rows)?, &call.return_field).map_err(to_datafusion)?
            }
            (Builtin::Store, [value, ColumnarValue::Scalar(name), _]) => {
                let column = call.return_field.as_ref().clone().with_name(name.to_string());
                Conversion::Store.apply(&value.to_array(rows)?, &column).map_err(to_datafusion)?
            }
            (Builtin::Single, [value, count]) => {
                match count.to_array(rows)?.as_primitive::<Int64Type>().iter().flatten().max() {
                    Some(2..) => return exec_err!("a subquery that stands for one value gives more than one row"),
                    _ => value.to_array(rows)?,
                }
            }
            (Builtin::Normalize, [value]) => normalize(&value.to_array(rows)?)?,
            (Builtin::NormalizePartition, [value]) => normalize_partition_column(&value.to_array(rows)?)?,
            (Builtin::Add, [first, rest @ ..]) => return fold(first, rest, numeric::add),
            (Builtin::Subtract, [first, rest @ ..]) => return fold(first, rest, numeric::sub),
            (Builtin::Multiply, [first, rest @ ..]) => return fold(first, rest, numeric::mul),
            (Builtin::Divide, [left, right]) => divide(&left.to_array(rows)?, &right.to_array(rows)?)?,
            (Builtin::RoundDouble, [value, places]) => round(&value.to_array(rows)?, &places.to_array(rows)?)?,
            (Builtin::FloatText, [value]) => float_text(&value.to_array(rows)?),
            _ => return datafusion::common::internal_err!("{} got {} arguments", self.name(), call.args.len()),
        };
        Ok(ColumnarValue::Array(result))
    }
}

fn fold(
    first: &ColumnarValue,
    rest: &[ColumnarValue],
    operator: fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>,
) -> Result<ColumnarValue> {
    rest.iter().try_fold(first.clone(), |left, right| apply(&left, right, operator))
}

fn divide(left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let (left, right) = (left.as_primitive::<Float64Type>(), right.as_primitive::<Float64Type>());
    let divide = |left, right| if right == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(left / right) };
    Ok(Arc::new(arrow::compute::try_binary::<_, _, _, Float64Type>(left, right, divide)?))
}

fn round(values: &ArrayRef, places: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let (values, places) = (values.as_primitive::<Float64Type>(), places.as_primitive::<Int32Type>());
    Ok(Arc::new(arrow::compute::binary::<_, _, _, Float64Type>(values, places, floats::round)?))
}

fn float_text(values: &ArrayRef) -> ArrayRef {
    Arc::new(match values.as_primitive_opt::<Float32Type>() {
        Some(values) => values.iter().map(|value| value.map(floats::text)).collect::<StringArray>(),
        None => values.as_primitive::<Float64Type>().iter().map(|value| value.map(floats::text)).collect(),
    })
}
