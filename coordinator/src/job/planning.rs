//! Plans a job on a thread of its own, and runs the key queries for which the planner asks.
//!
//! A key query has an id of its own in the scheduler, and leaves nothing in the journal. Its tasks
//! are retried, compared and counted in the ledger as any others are, since a key that went missing
//! would take rows of the job with it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use redeal_client::random_bits;
use redeal_common::{Digest, Error, JobId, Result};
use redeal_sql::{Planned, QueryRunner, Repairs, Request, Settings, Stage};
use tokio::sync::{mpsc, oneshot};

use super::context::JobContext;
use super::execution::Execution;
use super::handle::JobHandle;
use super::ledger;
use super::result::ResultBlocks;
use crate::blocking::cancellable;

/// A query for which the planner waits.
struct KeyQuery {
    stages: Vec<Stage>,
    settings: Settings,
    answer: oneshot::Sender<Result<Vec<RecordBatch>>>,
}

/// The planner's end of the link to its job's driver.
#[derive(Debug)]
struct Asker(mpsc::UnboundedSender<KeyQuery>);

impl QueryRunner for Asker {
    fn run(&self, stages: Vec<Stage>, settings: &Settings) -> Result<Vec<RecordBatch>> {
        let (answer, answered) = oneshot::channel();
        let query = KeyQuery {
            stages,
            settings: settings.clone(),
            answer,
        };
        // The driver lets go of its end only if the job is cancelled or the leader is deposed.
        self.0.send(query).map_err(|_| Error::cancelled())?;
        answered.blocking_recv().map_err(|_| Error::cancelled())?
    }
}

/// Plans a statement when it is its job's turn. Dropping the future stops the planner.
pub(super) async fn plan(
    context: &JobContext,
    job: &JobHandle,
    request: &Request,
    repairs: Repairs,
) -> Result<Planned> {
    let (asker, mut queries) = mpsc::unbounded_channel();
    let request = Request {
        runner: Some(Arc::new(Asker(asker))),
        ..request.clone()
    };
    let mut turn = Some(context.turns.plan().await);
    let mut _turn_with_queries = None;
    let mut planned = std::pin::pin!(cancellable(move || redeal_sql::plan(&request, repairs)));
    loop {
        let query = tokio::select! {
            planned = &mut planned => return planned,
            Some(query) = queries.recv() => query,
        };
        if turn.is_some() {
            _turn_with_queries = Some(context.turns.plan_with_queries().await);
            turn = None;
        }
        let rows = run(context, job, query.stages, &query.settings).await;
        // The planner waits for this, unless it has panicked.
        let _ = query.answer.send(rows);
    }
}

async fn run(
    context: &JobContext,
    job: &JobHandle,
    stages: Vec<Stage>,
    settings: &Settings,
) -> Result<Vec<RecordBatch>> {
    // No key query draws a random value, so its tasks' seeds make no difference.
    let key = Digest([0; 32]);
    let execution = Execution::new(stages, key, context.effective_settings(settings));
    let submitted = Submitted {
        context,
        id: JobId(random_bits()),
    };
    let id = submitted.id;
    tracing::debug!(job = %job.id, "running a key query as {id}");
    let mut signals = context.cluster().submit_key_query(id, execution);
    context.wait_for(id, job, &mut signals).await?;
    context
        .cluster()
        .execution(id)
        .map_or(Ok(()), ledger::check_stages)?;

    let mut rows = Vec::new();
    let mut result = ResultBlocks::new(context, job, id);
    while let Some(piece) = result.next_piece(&mut signals).await? {
        for block in piece {
            let batches = StreamReader::try_new(&block.body[..], None);
            let batches = batches.and_then(Iterator::collect::<Result<Vec<_>, _>>);
            rows.extend(batches.map_err(Error::internal)?);
        }
    }
    Ok(rows)
}

/// Takes a key query from the scheduler when it is dropped.
struct Submitted<'a> {
    context: &'a JobContext,
    id: JobId,
}

impl Drop for Submitted<'_> {
    fn drop(&mut self) {
        self.context.cluster().close(self.id);
        self.context.job_closed.notify_one();
    }
}
