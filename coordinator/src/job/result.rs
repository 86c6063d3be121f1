//! Fetches the blocks of a query's last stage from the workers, in their order.

use futures::TryStreamExt;
use redeal_common::{JobId, Result, StageId, TaskId};
use redeal_proto::{Block, BlockRequest};
use redeal_scheduler::Event;

use super::cluster::Signals;
use super::context::JobContext;
use super::handle::JobHandle;

/// A piece of a result ends with the block at which it reaches this size.
const PIECE_BYTES: u64 = 1 << 20;

/// A place in a result. If the output there is lost, it is computed again, with the same blocks.
pub(super) struct ResultBlocks<'a> {
    context: &'a JobContext,
    job: &'a JobHandle,
    /// The task whose blocks come next, and how many of them have been given.
    task: TaskId,
    given: u64,
    tasks: Option<u32>,
}

impl<'a> ResultBlocks<'a> {
    /// Starts at the first block of the stages that were submitted under `id`.
    pub fn new(context: &'a JobContext, job: &'a JobHandle, id: JobId) -> Self {
        let stages = context.cluster().progress(id).stages;
        Self {
            context,
            job,
            task: TaskId {
                job: id,
                stage: stages.len().saturating_sub(1) as StageId,
                index: 0,
            },
            given: 0,
            tasks: stages.last().and_then(|stage| stage.tasks),
        }
    }

    /// Returns the next blocks, or `None` at the end of the result.
    pub async fn next_piece(&mut self, signals: &mut Signals) -> Result<Option<Vec<Block>>> {
        let context = self.context;
        let TaskId { job, stage, index } = self.task;
        while Some(index) != self.tasks {
            let live = context.cluster().holder_of(self.task);
            let Some((attempt, address)) = live else {
                context.wait_for(job, self.job, signals).await?;
                continue;
            };
            let request = BlockRequest {
                maps: vec![attempt.into()],
                end_bucket: 1,
                skip_blocks: self.given,
                max_bytes: PIECE_BYTES,
                ..BlockRequest::default()
            };
            match context.peers.fetch(&address, request).try_collect().await {
                Ok(piece) => return Ok(Some(self.pass(piece))),
                Err(error) => {
                    tracing::warn!(%job, stage, task = index, "{error}");
                    context.cluster().step(Event::ResultUnreadable { attempt });
                }
            }
        }
        Ok(None)
    }

    /// Moves past a piece.
    fn pass(&mut self, piece: Vec<Block>) -> Vec<Block> {
        self.given += piece.len() as u64;
        let bytes: u64 = piece.iter().map(|block| block.body.len() as u64).sum();
        // Only the end of the task's output cuts a piece short.
        if bytes < PIECE_BYTES {
            self.task.index += 1;
            self.given = 0;
        }
        piece
    }
}
