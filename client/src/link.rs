//! The calls that a client makes of one leader, in this process or over gRPC.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use redeal_common::{JobId, Result, WorkerId};
use redeal_proto::{
    ClusterState, Coordinators, Inspection, JobEvent, JobRef, Leader, Role, Subscription,
    WorkerRef, call_failed,
};
use url::Url;

/// A leader that runs in the client's process. This is a trait because the coordinator's crate
/// depends on this one.
pub trait InProcessLeader: Send + Sync {
    /// Returns the leader's cluster, its term and the number of its next job.
    fn role(&self) -> Role;
    /// Returns the events of a job, and starts the job if it is new.
    fn follow(&self, subscription: Subscription) -> BoxStream<'static, JobEvent>;
    /// Tells the leader that the client has the job's whole result.
    fn confirm(&self, job: JobId);
    /// Cancels a job, unless it has begun to commit.
    fn cancel(&self, job: JobId);
    /// Gives a worker no more tasks.
    fn drain(&self, worker: WorkerId) -> Result<()>;
    /// Lists the workers, and the jobs that the inspection asks for.
    fn inspect(&self, inspection: Inspection) -> ClusterState;
}

/// A link reaches one leader for one term.
pub(crate) enum Link {
    InProcess(Arc<dyn InProcessLeader>),
    Remote(Box<Leader>, Arc<Coordinators>),
}

/// Calls a method of a remote leader.
macro_rules! call {
    ($leader:expr, $method:ident, $request:expr) => {
        $leader
            .link
            .clone()
            .$method($request)
            .await
            .map(tonic::Response::into_inner)
            .map_err(|status| call_failed(&$leader.url, &status))
    };
}

impl Link {
    pub fn role(&self) -> Role {
        match self {
            Self::InProcess(leader) => leader.role(),
            Self::Remote(leader, _) => leader.role.clone(),
        }
    }

    /// Returns the URL of a job's page, if the leader serves pages.
    pub fn page_of(&self, job: JobId) -> Option<String> {
        let Self::Remote(leader, _) = self else {
            return None;
        };
        let pages = reachable(leader.role.pages.as_ref()?, &leader.url)?;
        Some(format!(
            "{}/jobs/{job}",
            pages.as_str().trim_end_matches('/')
        ))
    }

    /// Gives the work up once another leader has taken over.
    pub async fn while_leading<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Self::Remote(leader, coordinators) = self else {
            return work.await;
        };
        tokio::select! {
            outcome = work => outcome,
            error = coordinators.superseded(leader) => Err(error),
        }
    }

    pub async fn follow(
        &self,
        subscription: Subscription,
    ) -> Result<BoxStream<'static, Result<JobEvent>>> {
        Ok(match self {
            Self::InProcess(leader) => leader.follow(subscription).map(Ok).boxed(),
            Self::Remote(leader, _) => {
                let url = leader.url.clone();
                call!(leader, follow, subscription)?
                    .map_err(move |status| call_failed(&url, &status))
                    .boxed()
            }
        })
    }

    pub async fn confirm(&self, job: JobId) -> Result<()> {
        match self {
            Self::InProcess(leader) => leader.confirm(job),
            Self::Remote(leader, _) => {
                call!(leader, confirm, JobRef { job: job.0 })?;
            }
        }
        Ok(())
    }

    pub async fn cancel(&self, job: JobId) -> Result<()> {
        match self {
            Self::InProcess(leader) => leader.cancel(job),
            Self::Remote(leader, _) => {
                call!(leader, cancel, JobRef { job: job.0 })?;
            }
        }
        Ok(())
    }

    pub async fn drain(&self, worker: WorkerId) -> Result<()> {
        match self {
            Self::InProcess(leader) => leader.drain(worker),
            Self::Remote(leader, _) => {
                call!(leader, drain, WorkerRef { worker: worker.0 })?;
                Ok(())
            }
        }
    }

    pub async fn inspect(&self, inspection: Inspection) -> Result<ClusterState> {
        match self {
            Self::InProcess(leader) => Ok(leader.inspect(inspection)),
            Self::Remote(leader, _) => call!(leader, inspect, inspection),
        }
    }
}

/// A server that listens on every address is given the host at which its leader has answered.
fn reachable(pages: &str, leader: &str) -> Option<Url> {
    let mut pages = Url::parse(pages).ok()?;
    if matches!(pages.host_str(), Some("0.0.0.0" | "[::]")) {
        pages.set_host(Url::parse(leader).ok()?.host_str()).ok()?;
    }
    Some(pages)
}
