//! `IGNORE NULLS` as a function of its own, since the clause is lost when DataFusion turns a plan into bytes.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::function::{ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl};
use datafusion::physical_expr::PhysicalExpr;

#[derive(Debug, PartialEq, Eq, Hash)]
struct IgnoringNulls {
    name: String,
    inner: Arc<WindowUDF>,
}

pub(crate) fn ignoring_nulls(function: &Arc<WindowUDF>) -> Arc<WindowUDF> {
    let name = format!("{}_IGNORING_NULLS", function.name());
    Arc::new(WindowUDF::new_from_impl(IgnoringNulls { name, inner: Arc::clone(function) }))
}

impl WindowUDFImpl for IgnoringNulls {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.inner.field(arguments)
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner.expressions(arguments)
    }

    fn partition_evaluator(&self, call: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let call = PartitionEvaluatorArgs::new(call.input_exprs(), call.input_fields(), call.is_reversed(), true);
        self.inner.partition_evaluator_factory(call)
    }
}
