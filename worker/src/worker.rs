//! A worker's parts, and how they are joined to a cluster.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, Fault, Result};
use redeal_proto::{
    BlockServer, Coordinators, Hello, Leader, Peers, Search, Security, call_failed,
};
use redeal_shuffle::{BlockStore, Fetcher, Scratch, serve_flight};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::resources::Resources;
use crate::session::{Attach, Session};
use crate::slots::Slots;
use crate::task::Services;

/// The settings of a worker.
pub struct Config {
    /// The id of this build. A leader gives no task to a worker of another build.
    pub build: String,
    /// The URL at which other workers fetch this one's blocks.
    pub address: String,
    /// The number of task threads, which is how many tasks run at once.
    pub slots: u32,
    /// The worker's memory in bytes. A quarter keeps shuffle blocks off the disk, and the rest is
    /// for tasks.
    pub memory: u64,
    /// The folder in which the worker makes its own scratch folder.
    pub scratch: PathBuf,
    /// The token and the certificates for the worker's links.
    pub security: Security,
    /// How long the worker goes on with what it has, once it is told to stop.
    pub drain_timeout: Duration,
}

/// A worker runs the tasks that its leader sends, and keeps their shuffle blocks.
pub struct Worker {
    resources: Resources,
    security: Security,
}

impl Worker {
    /// Creates a worker. Call this on the runtime that is to carry heartbeats and blocks. Tasks get
    /// threads of their own.
    pub fn new(config: Config) -> Result<Self> {
        let Config {
            build,
            address,
            slots,
            memory,
            scratch,
            security,
            drain_timeout,
        } = config;
        let store = Arc::new(BlockStore::default());
        let local = (address.clone(), Arc::clone(&store) as Arc<dyn BlockServer>);
        let block_memory = if Fault::BlocksOnDisk.planted().is_some() {
            0
        } else {
            memory / 4
        };
        let peers = Arc::new(Peers::new(security.clone(), Some(local)));
        let services = Services {
            scratch: Arc::new(Scratch::new(&scratch, block_memory)?),
            fetcher: Arc::new(Fetcher::new(peers, tokio::runtime::Handle::current())),
        };
        let task_memory = memory - memory / 4;
        let pid = std::process::id();
        let hello = Hello {
            build,
            address,
            slots,
            task_memory,
            pid,
            ..Hello::default()
        };
        let resources = Resources {
            hello,
            drain_timeout,
            store,
            services,
            slots: Slots::new(slots)?,
        };
        Ok(Self {
            resources,
            security,
        })
    }

    /// Returns the pool of peers, which reaches this worker's own blocks without the network.
    pub fn peers(&self) -> Arc<Peers> {
        Arc::clone(&self.resources.services.fetcher.peers)
    }

    /// Serves blocks on `listener`, and works for whichever of the coordinators leads.
    pub async fn join_cluster(
        &self,
        listener: TcpListener,
        urls: &[String],
        stop: &CancellationToken,
    ) -> Result<()> {
        let coordinators = Arc::new(Coordinators::new(urls, self.security.clone())?);
        let find = || async {
            match coordinators.search().await? {
                Search::Found(leader) => Ok(attach_to(*leader, Arc::clone(&coordinators))),
                Search::Leaderless(_) => Err(Error::transient("the cluster has no leader")),
                Search::Unreachable(error) => Err(error),
            }
        };
        let store = Arc::clone(&self.resources.store);
        tokio::select! {
            served = serve_flight(listener, store, &self.security) => served,
            worked = self.work(find, stop) => worked,
        }
    }

    /// Works for each leader that `find` gives, until it has been drained. `stop` starts a drain.
    pub async fn work<F: Future<Output = Result<Attach>>>(
        &self,
        find: impl FnMut() -> F,
        stop: &CancellationToken,
    ) -> Result<()> {
        let ended = Session::new(&self.resources, stop).run(find).await;
        self.resources.services.scratch.remove();
        ended
    }
}

/// The link ends with an error when it breaks, and also when another leader takes over.
fn attach_to(leader: Leader, coordinators: Arc<Coordinators>) -> Attach {
    Box::new(move |messages| {
        let mut link = leader.link.clone();
        let place = format!("the coordinator at {}", leader.url);
        let failed = move |status| call_failed(&place, &status);
        let open = async move {
            Ok::<_, Error>(
                link.attach(messages)
                    .await
                    .map_err(&failed)?
                    .into_inner()
                    .map_err(failed),
            )
        };
        let closed = stream::iter([Err(Error::transient(
            "the coordinator closed the connection",
        ))]);
        let superseded = stream::once(async move { Err(coordinators.superseded(&leader).await) });
        stream::select(stream::once(open).try_flatten().chain(closed), superseded).boxed()
    })
}
