//! `redeal workers` and `redeal jobs`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::json::ReaderBuilder;
use redeal_client::{EarlierCommits, Follower};
use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_proto::{Inspection, JobRef, JobState, Security};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::args::{Format, JobsAction, JobsArgs, WorkersAction, WorkersArgs};
use crate::connect;
use crate::outcome::{conclude, summary};
use crate::output::{Printer, note, print_bytes};
use crate::progress::watcher;

pub(crate) async fn workers(args: WorkersArgs, security: Security) -> Result<()> {
    let mut client = connect::to_cluster(&args.cluster.coordinator, security)?;
    if let Some(WorkersAction::Drain { id }) = args.action {
        client.drain(id).await?;
        note(format_args!("worker {id} is draining"));
        return Ok(());
    }
    let rows = client.inspect(Inspection::default()).await?.workers;
    let rows = rows.into_iter().map(redeal_coordinator::worker_as_json);
    let fields = [
        text("id"),
        text("address"),
        count("pid"),
        text("state"),
        count("slots"),
        count("running"),
        count("tasks_done"),
    ];
    print(args.cluster.format, fields.into(), rows.collect())
}

pub(crate) async fn jobs(args: JobsArgs, security: Security) -> Result<()> {
    let mut client = connect::to_cluster(&args.cluster.coordinator, security)?;
    let format = args.cluster.format;
    let Some(action) = args.action else {
        let inspection = Inspection {
            job: None,
            with_ended: args.all,
        };
        let mut listed = client.inspect(inspection).await?.jobs;
        listed.retain(|job| job.matches(args.filter.as_deref().unwrap_or_default()));
        let stage = DataType::Struct(vec![count("tasks"), count("done"), count("running")].into());
        let stages = Field::new("stages", DataType::new_list(stage, true), true);
        return print(
            format,
            vec![
                text("job_id"),
                text("state"),
                stages,
                text("sql"),
                text("job_key"),
            ],
            listed.iter().map(row).collect(),
        );
    };
    let (JobsAction::Show { id } | JobsAction::Wait { id } | JobsAction::Cancel { id }) = action;
    let inspection = Inspection {
        job: Some(JobRef { job: id.0 }),
        with_ended: true,
    };
    let Some(mut job) = client.inspect(inspection).await?.jobs.pop() else {
        return Err(Error::invalid(format!("there is no job {id}"))
            .with_hint("`redeal jobs --all` lists the jobs that the cluster remembers"));
    };
    if matches!(action, JobsAction::Show { .. }) {
        return show(format, &job);
    }

    let cancel = CancellationToken::new();
    if matches!(action, JobsAction::Cancel { .. }) {
        cancel.cancel();
    }
    let finished = Follower::of_job(id)
        .run(&mut client, &cancel, watcher(|_| Ok(())))
        .await?;
    job.finished = Some(finished.clone());
    show(format, &job)?;
    let outcome = conclude(finished, &EarlierCommits::default());
    if let Some(summary) = outcome.as_ref().ok().and_then(summary) {
        note(summary);
    }
    match outcome {
        Ok(_) if !cancel.is_cancelled() => Ok(()),
        Err(error) if !cancel.is_cancelled() => Err(error),
        Err(error) if error.kind == ErrorKind::Cancelled => Ok(()),
        Err(error) => Err(error.at(format!("job {id} has ended otherwise"))),
        Ok(_) => Err(Error::data(format!(
            "job {id} had got too far to be cancelled"
        ))),
    }
}

fn row(job: &JobState) -> Value {
    let stages = job.progress.iter().flat_map(|progress| &progress.stages);
    let stages = stages
        .map(|stage| json!({"tasks": stage.tasks, "done": stage.done, "running": stage.running}));
    json!({
        "job_id": JobId(job.job).to_string(),
        "state": job.state,
        "stages": Value::from_iter(stages),
        "sql": job.sql,
        "job_key": job.job_key,
    })
}

/// Prints a job as one object in JSON, and otherwise as one row for each field. The report stays
/// untyped here, so that exactly the fields that its coordinator wrote are shown.
fn show(format: Format, job: &JobState) -> Result<()> {
    let mut shown = match &job.finished {
        Some(finished) => serde_json::from_str(&finished.report).map_err(Error::internal)?,
        None => row(job),
    };
    shown["sql"] = job.sql.as_str().into();
    shown["job_key"] = job.job_key.as_deref().into();
    if matches!(format, Format::Json | Format::Jsonl) {
        return print_bytes(format!("{shown}\n").as_bytes());
    }
    let lines = |value: &Value| match value {
        Value::Array(items) => items
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join("\n"),
        other => other
            .as_str()
            .map_or_else(|| other.to_string(), str::to_owned),
    };
    let fields = shown
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    print(
        format,
        vec![text("field"), text("value")],
        fields
            .map(|(name, value)| json!({"field": name, "value": lines(value)}))
            .collect(),
    )
}

fn text(name: &str) -> Field {
    Field::new(name, DataType::Utf8, true)
}

fn count(name: &str) -> Field {
    Field::new(name, DataType::Int64, true)
}

fn print(format: Format, fields: Vec<Field>, rows: Vec<Value>) -> Result<()> {
    let schema = Arc::new(Schema::new(fields));
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema))
        .with_batch_size(rows.len().max(1))
        .build_decoder()
        .map_err(Error::internal)?;
    let batch = decoder
        .serialize(&rows)
        .and_then(|()| decoder.flush())
        .map_err(Error::internal)?;
    let mut printer = Printer::new(format);
    printer.print(&batch.unwrap_or_else(|| RecordBatch::new_empty(schema)))?;
    printer.finish()
}
