//! `redeal workers` and `redeal jobs`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use redeal_common::{Error, JobId, Result, WorkerId};
use serde_json::{Value, json};

use crate::args::{Format, InspectArgs};
use crate::client::Client;
use crate::output::Printer;

pub(crate) async fn workers(args: InspectArgs) -> Result<()> {
    let rows = Client::connect(&args.coordinator).await?.1.workers.into_iter().map(|worker| {
        let hello = worker.hello.unwrap_or_default();
        json!({
            "id": WorkerId(worker.id).to_string(),
            "address": hello.address,
            "pid": hello.pid,
            "slots": hello.slots,
            "running": worker.running,
            "tasks_done": worker.tasks_done,
        })
    });
    let fields = [text("id"), text("address"), count("pid"), count("slots"), count("running"), count("tasks_done")];
    print(args.format, fields.into(), rows.collect())
}

pub(crate) async fn jobs(args: InspectArgs) -> Result<()> {
    let rows = Client::connect(&args.coordinator).await?.1.jobs.into_iter().map(|job| {
        let progress = job.progress.unwrap_or_default();
        let stages = progress
            .stages
            .iter()
            .map(|stage| json!({"tasks": stage.tasks, "done": stage.done, "running": stage.running}));
        json!({"job_id": JobId(job.job).to_string(), "stages": Value::from_iter(stages), "sql": job.sql})
    });
    let stage = DataType::Struct(vec![count("tasks"), count("done"), count("running")].into());
    let stages = Field::new("stages", DataType::new_list(stage, true), true);
    print(args.format, vec![text("job_id"), stages, text("sql")], rows.collect())
}

fn text(name: &str) -> Field {
    Field::new(name, DataType::Utf8, true)
}

fn count(name: &str) -> Field {
    Field::new(name, DataType::Int64, true)
}

fn print(format: Format, fields: Vec<Field>, rows: Vec<Value>) -> Result<()> {
    let schema = Arc::new(Schema::new(fields));
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema)).build_decoder().map_err(Error::internal)?;
    let batch = decoder.serialize(&rows).and_then(|()| decoder.flush()).map_err(Error::internal)?;
    let mut printer = Printer::new(format);
    printer.print(&batch.unwrap_or_else(|| RecordBatch::new_empty(schema)))?;
    printer.finish()
}
