//! The values of the variables that `DECLARE` creates.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use redeal_common::{Error, Hasher, Result};
use redeal_formats::Type;
use redeal_functions::Constant;
use serde::{Deserialize, Serialize};

use crate::logical::{Builder, Expr};
use crate::parse::parse_schema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variable {
    /// The type in SQL.
    pub data_type: String,
    /// An Arrow IPC stream of one value, in hexadecimal. No text would hold every value exactly.
    pub value: String,
    /// The expression after `DEFAULT`.
    pub default: Option<String>,
    /// The name under which a job key keeps the value, unless a rerun would compute the same one.
    pub pin: Option<String>,
}

impl Variable {
    /// Returns a value as [`Self::value`] holds it.
    pub fn encode(value: ArrayRef) -> Result<String> {
        let encode = || {
            let row = RecordBatch::try_from_iter_with_nullable([("value", value, true)])?;
            let mut writer = StreamWriter::try_new(Vec::new(), row.schema_ref())?;
            writer.write(&row)?;
            writer.into_inner()
        };
        encode().map(hex::encode).map_err(Error::internal)
    }

    fn array(&self) -> Result<ArrayRef> {
        let damaged = || Error::invalid("the value of a variable is damaged");
        let bytes = hex::decode(&self.value).map_err(|_| damaged())?;
        let mut reader = StreamReader::try_new(Cursor::new(bytes), None).map_err(|_| damaged())?;
        match reader.next() {
            Some(Ok(row)) if row.num_rows() == 1 && row.num_columns() == 1 => {
                Ok(Arc::clone(row.column(0)))
            }
            _ => Err(damaged()),
        }
    }

    pub fn sql_type(&self) -> Result<Type> {
        parse_schema(&self.data_type)
    }

    /// Returns the value as a constant. The session's zone may have changed since it was computed,
    /// and a timestamp's Arrow type names that zone.
    pub fn expr(&self, builder: &Builder) -> Result<Expr> {
        let data_type = self.sql_type()?;
        let value = cast(&self.array()?, &data_type.to_arrow(&builder.zone));
        let value = Constant(value.map_err(Error::internal)?);
        Ok(Expr::constant(value, data_type))
    }
}

/// Returns the name under which a job key keeps what a statement has assigned to a variable.
pub(crate) fn pin_of(ordinal: u32, sql: &str, variable: &str) -> String {
    let mut digest = Hasher::default();
    digest
        .number(ordinal.into())
        .field(sql.trim())
        .field(variable);
    digest.finish().to_string()
}

/// Returns the row of a statement that gives these variables their values. It has two columns for
/// each, its value and the name of its type.
pub(crate) fn rows_of_variables(variables: &[Variable]) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for variable in variables {
        let name: ArrayRef = Arc::new(StringArray::from(vec![variable.data_type.as_str()]));
        columns.extend([("value", variable.array()?, true), ("type", name, true)]);
    }
    RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)
}
