//! Links a leader and a worker by channels.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use redeal_client::{Client, InProcessLeader};
use redeal_common::{JobId, Result, WorkerId};
use redeal_coordinator::Leader;
use redeal_proto::{ClusterState, Inspection, JobEvent, Role, Subscription};
use redeal_worker::{Attach, Worker};
use tokio_util::sync::CancellationToken;

/// Starts a leader and one worker on the current runtime, and returns their client once the worker
/// has joined. [`Client::close`] stops the worker, which removes its scratch files.
pub async fn start(
    leader_config: redeal_coordinator::Config,
    worker_config: redeal_worker::Config,
) -> Result<Client> {
    let worker = Worker::new(worker_config)?;
    let leader = Leader::in_memory(leader_config.into(), worker.peers());
    let attached = CancellationToken::new();
    let find_leader = {
        let leader = Arc::clone(&leader);
        let attached = attached.clone();
        move || std::future::ready(Ok(attach_to(Arc::clone(&leader), attached.clone())))
    };
    let stop = CancellationToken::new();
    let working = tokio::spawn({
        let stop = stop.clone();
        async move { worker.work(find_leader, &stop).await }
    });
    attached.cancelled().await;
    let shutdown = async move {
        stop.cancel();
        match working.await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!("the worker failed: {error}"),
            Err(panic) => tracing::warn!("the worker failed: {panic}"),
        }
    };
    Ok(Client::in_process(
        Arc::new(EmbeddedLeader(leader)),
        shutdown,
    ))
}

/// Makes the worker's link to the leader. `attached` is cancelled once the leader has taken the
/// link on, or when the link is dropped before that, so that nobody waits for it for ever.
fn attach_to(leader: Arc<Leader>, attached: CancellationToken) -> Attach {
    let attached = attached.drop_guard();
    Box::new(move |messages| {
        let commands = async move {
            let commands = leader.attach(messages).await;
            drop(attached);
            commands
        };
        stream::once(commands).flatten().map(Ok).boxed()
    })
}

struct EmbeddedLeader(Arc<Leader>);

impl InProcessLeader for EmbeddedLeader {
    fn role(&self) -> Role {
        self.0.role()
    }

    fn follow(&self, subscription: Subscription) -> BoxStream<'static, JobEvent> {
        self.0.follow(subscription)
    }

    fn confirm(&self, job: JobId) {
        self.0.confirm(job);
    }

    fn cancel(&self, job: JobId) {
        self.0.cancel(job);
    }

    fn drain(&self, worker: WorkerId) -> Result<()> {
        self.0.drain(worker)
    }

    fn inspect(&self, inspection: Inspection) -> ClusterState {
        self.0.inspect(inspection)
    }
}
