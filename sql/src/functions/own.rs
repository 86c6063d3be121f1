//! Spark's functions that neither DataFusion nor datafusion-spark has with the same meaning. `syntax::calls` calls them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use redeal_table::sql_name;

use super::{json, text, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Type {
    Text,
    Texts,
    Whole,
    Double,
    /// For an argument, whichever it has. For a result, that of the last argument, which is there only to give it.
    Any,
}

type Body = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// Each with its arguments and its result.
const ALL: &[(&str, &[Type], Type, Body)] = {
    use Type::*;
    &[
        ("SPLIT", &[Text, Text, Whole], Texts, text::split),
        ("REGEXP_EXTRACT", &[Text, Text, Whole], Text, text::extract),
        ("REGEXP_EXTRACT_ALL", &[Text, Text, Whole], Texts, text::extract_all),
        ("REGEXP_REPLACE", &[Text, Text, Text], Text, text::replace),
        ("INITCAP", &[Text], Text, text::initcap),
        ("GET_JSON_OBJECT", &[Text, Text], Text, json::get),
        ("TO_JSON", &[Any], Text, json::write),
        ("FROM_JSON", &[Text, Any], Any, json::read),
        ("DATE_FORMAT", &[Any, Text], Text, time::format),
        ("PARSE_TIME", &[Text, Text, Any], Any, time::parse),
        ("FROM_MICROS", &[Whole, Any], Any, time::from_micros),
        ("MONTHS_BETWEEN", &[Any, Any], Double, time::months_between),
    ]
};

pub(super) fn all() -> Vec<Arc<ScalarUDF>> {
    let function = |position| Own { position, signature: Signature::user_defined(Volatility::Immutable) };
    (0..ALL.len()).map(|position| Arc::new(ScalarUDF::new_from_impl(function(position)))).collect()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Own {
    position: usize,
    signature: Signature,
}

impl Type {
    fn or(self, given: &DataType) -> DataType {
        match self {
            Self::Text => DataType::Utf8,
            Self::Texts => DataType::new_list(DataType::Utf8, true),
            Self::Whole => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Any => given.clone(),
        }
    }
}

impl ScalarUDFImpl for Own {
    fn name(&self) -> &str {
        ALL[self.position].0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let coerce = |(wanted, given): (&Type, &DataType)| match *wanted != Type::Any && given.is_nested() {
            true => plan_err!("{}() does not take a value of type {}", self.name().to_lowercase(), sql_name(given)),
            false => Ok(wanted.or(given)),
        };
        ALL[self.position].1.iter().zip(given).map(coerce).collect()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(ALL[self.position].2.or(arguments.last().unwrap_or(&DataType::Null)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        ALL[self.position].3(&columns.collect::<Result<Vec<_>>>()?).map(ColumnarValue::Array)
    }
}

/// A pattern is nearly always the same in every row, so the last one is kept compiled.
pub(super) struct Compiled<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Compiled<'a, T> {
    pub fn new() -> Self {
        Self(None)
    }

    pub fn get(&mut self, pattern: &'a str, compile: impl FnOnce(&str) -> Result<T>) -> Result<&T> {
        let known = self.0.take().filter(|(known, _)| *known == pattern);
        Ok(&self.0.insert(known.map_or_else(|| compile(pattern).map(|compiled| (pattern, compiled)), Ok)?).1)
    }
}
