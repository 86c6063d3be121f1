//! Reaches a leader, which is either in this process or one of a cluster's coordinators.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use redeal_common::{Error, ErrorKind, Result, WorkerId};
use redeal_proto::{ClusterState, Coordinators, Inspection, LEADERLESS_WAIT, Search, Security};

use crate::link::{InProcessLeader, Link};

const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// A coordinator that was started a moment ago may not be listening yet.
const START_WAIT: Duration = Duration::from_secs(2);
/// Coordinators that store their jobs get this long to answer, since one may be restarting.
const RESTART_WAIT: Duration = Duration::from_secs(120);
/// A request that is no job waits this long for a leader, which covers an election.
const ELECTION_WAIT: Duration = Duration::from_secs(30);
/// A shorter wait is not worth a word.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// A client finds the leader of one cluster, and finds the next when that leader is replaced.
pub struct Client(Cluster);

enum Cluster {
    InProcess {
        leader: Arc<dyn InProcessLeader>,
        shutdown: BoxFuture<'static, ()>,
    },
    Remote(RemoteCluster),
}

struct RemoteCluster {
    coordinators: Arc<Coordinators>,
    /// This is true if the last leader that was found stores its jobs.
    durable: bool,
    on_notice: Box<dyn Fn(&str) + Send + Sync>,
}

impl Client {
    /// Makes a client of the coordinators at these URLs, which connects on first use. `on_notice`
    /// is told when the client has to wait for a leader.
    pub fn remote(
        urls: &[String],
        security: Security,
        on_notice: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self(Cluster::Remote(RemoteCluster {
            coordinators: Arc::new(Coordinators::new(urls, security)?),
            durable: false,
            on_notice: Box::new(on_notice),
        })))
    }

    /// Makes a client of a leader in this process. [`Self::close`] awaits `shutdown`.
    pub fn in_process(
        leader: Arc<dyn InProcessLeader>,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        Self(Cluster::InProcess {
            leader,
            shutdown: Box::pin(shutdown),
        })
    }

    /// Says whether the client's jobs run in other processes.
    pub fn is_remote(&self) -> bool {
        matches!(self.0, Cluster::Remote(_))
    }

    /// Lists the cluster's workers, and the jobs that the inspection asks for.
    pub async fn inspect(&mut self, inspection: Inspection) -> Result<ClusterState> {
        self.ask(async |link| link.inspect(inspection).await).await
    }

    /// Tells the leader to give a worker no more tasks.
    pub async fn drain(&mut self, worker: WorkerId) -> Result<()> {
        self.ask(async |link| link.drain(worker).await).await
    }

    /// Stops the cluster if it runs in this process, and waits until it has stopped.
    pub async fn close(self) {
        if let Cluster::InProcess { shutdown, .. } = self.0 {
            shutdown.await;
        }
    }

    /// Waits for a leader for as long as one may be expected.
    pub(crate) async fn link(&mut self) -> Result<Link> {
        self.link_within(LEADERLESS_WAIT).await
    }

    async fn link_within(&mut self, patience: Duration) -> Result<Link> {
        match &mut self.0 {
            Cluster::InProcess { leader, .. } => Ok(Link::InProcess(Arc::clone(leader))),
            Cluster::Remote(cluster) => cluster.find_leader(patience).await,
        }
    }

    /// Makes a request that may be repeated, of whichever coordinator leads.
    async fn ask<T>(&mut self, request: impl AsyncFn(&Link) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            let link = self.link_within(ELECTION_WAIT).await?;
            match link.while_leading(request(&link)).await {
                Err(error)
                    if error.kind == ErrorKind::Transient && started.elapsed() < ELECTION_WAIT =>
                {
                    tokio::time::sleep(SEARCH_PAUSE).await;
                }
                answer => return answer,
            }
        }
    }
}

impl RemoteCluster {
    async fn find_leader(&mut self, patience: Duration) -> Result<Link> {
        let started = Instant::now();
        let mut last_answer = started;
        let mut has_notified = false;
        // The obstacles to an election that the user has been told of.
        let mut reported = BTreeSet::new();
        loop {
            let mut unreported = None;
            match self.coordinators.search().await? {
                Search::Found(leader) => {
                    self.durable = leader.role.durable;
                    return Ok(Link::Remote(leader, Arc::clone(&self.coordinators)));
                }
                Search::Leaderless(obstacle) if started.elapsed() > patience => {
                    let cause = obstacle.map_or(String::new(), |obstacle| format!(": {obstacle}"));
                    return Err(Error::transient(format!(
                        "the cluster has had no leader for {} s{cause}",
                        patience.as_secs()
                    ))
                    .with_hint("see in the coordinators' logs whether they reach etcd"));
                }
                Search::Leaderless(obstacle) => {
                    unreported = obstacle.filter(|obstacle| !reported.contains(obstacle));
                    // Only a coordinator with etcd ever stands by.
                    self.durable = true;
                    last_answer = Instant::now();
                }
                Search::Unreachable(error) => {
                    let longest_silence = if self.durable {
                        RESTART_WAIT.min(patience)
                    } else {
                        START_WAIT
                    };
                    if last_answer.elapsed() > longest_silence {
                        return Err(error);
                    }
                }
            }
            if self.durable && !has_notified && started.elapsed() > QUIET_WAIT {
                has_notified = true;
                (self.on_notice)("waiting for the cluster to have a leader");
            }
            if has_notified && let Some(obstacle) = unreported {
                (self.on_notice)(&format!("no coordinator can lead: {obstacle}"));
                reported.insert(obstacle);
            }
            tokio::time::sleep(SEARCH_PAUSE).await;
        }
    }
}
