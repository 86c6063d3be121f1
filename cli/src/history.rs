//! Shortens the rows of `DESCRIBE HISTORY` for a terminal, where one receipt would fill the screen.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::DataType;
use redeal_common::{Error, Result};
use redeal_table::Receipt;

const COLUMNS: [&str; 7] = [
    "version",
    "timestamp",
    "operation",
    "operationParameters",
    "engineInfo",
    "job_id",
    "receipt",
];
const ENGINE: usize = 4;
const RECEIPT: usize = 6;
const MAX_STATEMENT_CHARS: usize = 100;

/// Says whether a result has just the columns of `DESCRIBE HISTORY`.
pub(crate) fn is_history(batch: &RecordBatch) -> bool {
    let fields = batch.schema_ref().fields();
    let is_text = |at: usize| *fields[at].data_type() == DataType::Utf8;
    fields.iter().map(|field| field.name()).eq(COLUMNS) && is_text(ENGINE) && is_text(RECEIPT)
}

/// Keeps each version's number, time and operation, and sums up the rest.
pub(crate) fn in_brief(history: &RecordBatch) -> Result<RecordBatch> {
    let texts = |at: usize| history.column(at).as_string::<i32>().iter();
    let receipts: Vec<Option<Receipt>> = texts(RECEIPT)
        .map(|text| serde_json::from_str(text?).ok())
        .collect();
    let rows_written = |receipt: &Option<Receipt>| {
        let stages = receipt.as_ref()?.ledger.iter();
        Some(stages.map(|stage| stage.rows_written).sum::<u64>())
    };
    let rows: UInt64Array = receipts.iter().map(rows_written).collect();
    let origin = |(receipt, engine): (&Option<Receipt>, Option<&str>)| match receipt {
        Some(receipt) => Some(describe_job(receipt)),
        None => engine.map(str::to_owned),
    };
    let origins: StringArray = receipts.iter().zip(texts(ENGINE)).map(origin).collect();

    let kept = COLUMNS.into_iter().zip(history.columns().to_vec()).take(3);
    let added: [(_, ArrayRef); 2] = [("rows", Arc::new(rows)), ("made by", Arc::new(origins))];
    let columns = kept.chain(added).map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(columns).map_err(Error::internal)
}

fn describe_job(receipt: &Receipt) -> String {
    let statement = Vec::from_iter(receipt.statement.split_whitespace()).join(" ");
    let mut lines = vec![format!("job {}", receipt.job_id)];
    lines.extend(receipt.job_key.as_ref().map(|key| format!("key {key}")));
    lines.push(console::truncate_str(&statement, MAX_STATEMENT_CHARS, "…").into_owned());
    lines.join("\n")
}
