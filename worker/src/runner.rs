//! Runs one attempt on a single-threaded runtime of its own, with the sink that its spec names.

use std::sync::Arc;
use std::time::Instant;

use redeal_common::{AttemptId, Cancellation, Error, Phase, Result};
use redeal_proto::sink::Kind;
use redeal_proto::{TaskSpec, required};
use redeal_shuffle::packed::Packed;

use crate::task::{Finished, Services, Task, TaskHandle, changes, refine, sinks};
use crate::write;
use crate::write::parquet::encoded_size;

/// Runs an attempt on the calling thread, and blocks until it has ended.
pub(crate) fn run(
    id: AttemptId,
    spec: TaskSpec,
    services: Services,
    handle: &Arc<TaskHandle>,
) -> Result<Finished> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .map_err(|error| Error::io("start a task", &error))?;
    let task = Arc::new(Task::new(id, spec, services, Arc::clone(handle)));
    // The token ends the attempt when it waits, and the cancellation when it computes or blocks.
    let token = handle.cancel.clone();
    let mut finished = Cancellation::when(move || token.is_cancelled())
        .run(|| runtime.block_on(handle.cancel.run_until_cancelled(run_task(task))))
        .ok_or_else(Error::cancelled)??;
    finished.output.fetch_requests = handle.fetches.requests();
    Ok(finished)
}

async fn run_task(task: Arc<Task>) -> Result<Finished> {
    let started = Instant::now();
    let phase = match task.spec.sink.as_ref().and_then(|sink| sink.kind.as_ref()) {
        Some(Kind::Refine(_)) => Phase::Refine,
        _ if task.spec.inputs.is_empty() => Phase::Map,
        _ => Phase::Fetch,
    };
    task.pass(phase).await;
    let mut finished = run_sink(&task).await?;
    task.tally(|tally| {
        finished.output.counts = Some(tally.counts.into());
        finished.output.rows_received_from = std::mem::take(&mut tally.rows_received_from);
        finished.output.spill_bytes = tally.spill_bytes;
        finished.output.set_aside = std::mem::take(&mut tally.set_aside);
        finished.output.notice = tally.notice.take();
    });
    task.profile.finish(&mut finished.output);
    finished.output.wall_ms = started.elapsed().as_millis() as u64;
    Ok(finished)
}

async fn run_sink(task: &Arc<Task>) -> Result<Finished> {
    let kind = task.spec.sink.as_ref().and_then(|sink| sink.kind.as_ref());
    match required(kind, "sink")? {
        Kind::Write(sink) if task.spec.plan.is_empty() => write::run(task, sink).await,
        Kind::Write(sink) => {
            task.run_plan(|rows| write::unshuffled(task, rows, sink))
                .await
        }
        Kind::Refine(sink) => refine::run(task, sink).await,
        Kind::Hash(sink) => task.run_plan(|rows| sinks::hash(task, rows, sink)).await,
        Kind::Range(sink) => task.run_plan(|rows| sinks::range(task, rows, sink)).await,
        Kind::Change(sink) => task.run_plan(|rows| changes::run(task, rows, sink)).await,
        Kind::Gather(sink) => task.run_plan(|rows| sinks::gather(task, rows, sink)).await,
        Kind::Route(sink) => {
            let size_in_file =
                |sample: &[Packed]| encoded_size(sample, sink.compression()).map_err(Error::data);
            task.run_plan(|rows| sinks::route(task, rows, sink, size_in_file))
                .await
        }
    }
}
