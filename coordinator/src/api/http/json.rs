//! Jobs and workers as the JSON routes give them.
//!
//! A stored report stays untyped here, so that a route gives exactly the fields that were written,
//! by whichever build led then.

use redeal_client::Report;
use redeal_common::{JobId, WorkerId};
use redeal_proto::{Inspection, JobRef, JobState, WorkerState};
use serde_json::{Map, Value, json};

use crate::clock::wall_clock_ms;
use crate::job::JobContext;
use crate::observe::shortened;

const MAX_LISTED_SQL_BYTES: usize = 500;
/// The list of jobs copies these fields from each report.
const LISTED_FIELDS: [&str; 9] = [
    "job_id",
    "job_key",
    "state",
    "table",
    "version",
    "rows_written",
    "started_ms",
    "wall_ms",
    "error",
];

/// Lists the jobs that the leader knows and that match the filter, the newest first.
pub(super) fn jobs_as_json(context: &JobContext, filter: &str) -> Value {
    let jobs = context.jobs().list(Inspection {
        job: None,
        with_ended: true,
    });
    jobs.iter()
        .rev()
        .filter(|job| job.matches(filter))
        .map(|job| summary_of(context, job))
        .collect()
}

fn summary_of(context: &JobContext, job: &JobState) -> Value {
    let mut report = report_of(context, job, Report::new(JobId(job.job)));
    let mut summary = Map::new();
    for name in LISTED_FIELDS {
        summary.insert(name.into(), report[name].take());
    }
    let retries = report["retries"].as_array().map_or(0, Vec::len);
    summary.insert("retries".into(), retries.into());
    summary.insert(
        "sql".into(),
        shortened(&job.sql, MAX_LISTED_SQL_BYTES).into(),
    );
    summary.into()
}

/// Returns a job's report together with its detail.
pub(super) fn job_as_json(context: &JobContext, id: JobId) -> Option<Value> {
    let mut report = Report::new(id);
    let mut running_detail = None;
    if let Some(execution) = context.cluster().execution(id) {
        execution.describe(&mut report);
        running_detail = Some(execution.detail());
    }

    let jobs = context.jobs();
    let kept_detail = match jobs.live(id) {
        Some(job) => Some(job.detail().clone()),
        None => jobs.detail_of_ended(id).cloned(),
    };
    let inspection = Inspection {
        job: Some(JobRef { job: id.0 }),
        with_ended: true,
    };
    let job = jobs.list(inspection).pop()?;
    // `report_of` takes the same lock.
    drop(jobs);

    let mut all = report_of(context, &job, report);
    let detail = json!(running_detail.or(kept_detail).unwrap_or_default());
    all.as_object_mut()?.extend(detail.as_object()?.clone());
    Some(all)
}

/// Returns the report of an ended job, or else completes the one so far.
fn report_of(context: &JobContext, job: &JobState, mut so_far: Report) -> Value {
    let ended = job
        .finished
        .as_ref()
        .and_then(|finished| serde_json::from_str(&finished.report).ok());
    let mut report: Value = ended.unwrap_or_else(|| {
        if let Some(live) = context.jobs().live(JobId(job.job)) {
            so_far.started_ms = live.started_ms;
            so_far.wall_ms = (wall_clock_ms() - live.started_ms).max(0) as u64;
        }
        let mut report = json!(so_far);
        // Only the job's driver knows the seed.
        report["seed"] = Value::Null;
        report
    });
    report["state"] = job.state.as_str().into();
    report["sql"] = job.sql.as_str().into();
    report["job_key"] = job.job_key.as_deref().into();
    report["has_ended"] = job.finished.is_some().into();
    report
}

/// Returns a worker as `/api/workers` and `redeal workers` list it.
pub fn worker_as_json(worker: WorkerState) -> Value {
    let hello = worker.hello.unwrap_or_default();
    json!({
        "id": WorkerId(worker.id).to_string(),
        "address": hello.address,
        "pid": hello.pid,
        "state": if worker.draining { "draining" } else { "live" },
        "slots": hello.slots,
        "running": worker.running,
        "tasks_done": worker.tasks_done,
    })
}
