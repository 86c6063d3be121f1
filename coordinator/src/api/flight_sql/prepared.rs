//! Prepared statements. A statement's handle is its text, so the server keeps nothing for one.

use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::FlightInfo;
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::sql::ActionCreatePreparedStatementResult;
use arrow_flight::sql::server::PeekableFlightDataStream;
use bytes::Bytes;
use futures::TryStreamExt;
use redeal_common::Error;
use redeal_sql::{Description, ResultColumns, bind, count_parameters};
use tonic::Status;

use super::columns::result_schema;
use super::results::bytes_of;
use super::status::status;

const MAX_PARAMETER_BYTES: usize = 64 << 20;
/// This byte parts the two texts of a handle, since no UTF-8 holds it.
const SEPARATOR: u8 = 0xff;

/// The texts in the handle of a prepared statement.
pub(super) struct PreparedHandle<'a> {
    /// The statement with its parameters open.
    pub template: &'a str,
    /// The statement with the values that have been bound, if there are any.
    pub script: &'a str,
}

impl<'a> PreparedHandle<'a> {
    pub fn parse(handle: &'a [u8]) -> Result<Self, Status> {
        let (template, script) = match handle.iter().position(|byte| *byte == SEPARATOR) {
            Some(at) => (&handle[..at], &handle[at + 1..]),
            None => (handle, handle),
        };
        let text = |bytes| {
            str::from_utf8(bytes).map_err(|_| refusal("there is no such prepared statement"))
        };
        Ok(Self {
            template: text(template)?,
            script: text(script)?,
        })
    }

    pub fn encode(&self) -> Bytes {
        let parts = [self.template.as_bytes(), self.script.as_bytes()];
        parts.join(&SEPARATOR).into()
    }

    /// Returns the statement once for each row of the uploaded parameters, with that row bound.
    pub async fn bind(&self, upload: PeekableFlightDataStream) -> Result<Vec<String>, Status> {
        // Without parameters, the one message holds only the command.
        let messages =
            upload.try_filter(|message| std::future::ready(!message.data_header.is_empty()));
        let mut batches =
            FlightRecordBatchStream::new_from_flight_data(messages.map_err(FlightError::from));
        let unreadable = |error| refusal(format!("the parameters cannot be read: {error}"));
        let mut values = Vec::new();
        let mut bytes = 0;
        while let Some(batch) = batches.try_next().await.map_err(unreadable)? {
            bytes += bytes_of(&batch).map_err(|error| unreadable(error.into()))?;
            // A column of NULLs takes no bytes until it is written into the statement.
            bytes = bytes.saturating_add(batch.num_rows().saturating_mul(batch.num_columns()));
            if bytes > MAX_PARAMETER_BYTES {
                return Err(refusal(
                    "the parameters take over 64 MB; load so much from a file",
                ));
            }
            if batch.num_columns() > 0 {
                values.push(batch);
            }
        }
        let has_columns = batches
            .schema()
            .is_some_and(|schema| !schema.fields().is_empty());
        match count_parameters(self.template) {
            0 if values.is_empty() => Ok(vec![self.template.into()]),
            wanted if !has_columns => Err(refusal(format!(
                "the statement has {wanted} parameters, but got 0"
            ))),
            _ => bind(self.template, &values).map_err(status),
        }
    }
}

pub(super) fn refusal(message: impl std::fmt::Display) -> Status {
    status(Error::invalid(message))
}

/// Returns the answer to a request to prepare a script.
pub(super) fn prepared(
    script: String,
    description: Description,
) -> Result<ActionCreatePreparedStatementResult, Status> {
    // The JDBC driver sends a statement as an update exactly if it has no columns.
    let columns = match description.columns {
        ResultColumns::None => Schema::empty(),
        ResultColumns::Unknown => Schema::new(vec![Field::new("result", DataType::Null, true)]),
        ResultColumns::Known(columns) => result_schema(&columns),
    };
    let parameters = description.parameters.into_iter().enumerate();
    let parameters: Vec<_> = parameters
        .map(|(at, data_type)| Field::new(at.to_string(), data_type, true))
        .collect();
    let encoded = |schema: &Schema| {
        let info = FlightInfo::new().try_with_schema(schema);
        info.map(|info| info.schema).map_err(FlightError::from)
    };
    Ok(ActionCreatePreparedStatementResult {
        prepared_statement_handle: script.into(),
        dataset_schema: encoded(&columns)?,
        parameter_schema: encoded(&Schema::new(parameters))?,
    })
}
