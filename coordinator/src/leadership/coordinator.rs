//! A coordinator process: it leads, or stands by until it can.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::{Peers, Role};
use tokio_util::sync::CancellationToken;

use super::Leader;
use super::state::{Campaign, Etcd, EtcdAccess, Lease, Store};
use crate::config::Config;
use crate::job::Journal;

const CAMPAIGN_PAUSE: Duration = Duration::from_millis(200);

/// A coordinator is a process that leads a cluster, or stands by until it can.
pub struct Coordinator {
    pub(crate) config: Arc<Config>,
    peers: Arc<Peers>,
    /// A coordinator without an election always leads.
    election: Option<Election>,
    standing: Mutex<Standing>,
}

struct Election {
    etcd: Arc<Etcd>,
    /// Others reach this coordinator at this URL.
    own_url: String,
}

#[derive(Clone)]
enum Standing {
    Leading(Arc<Leader>),
    StandingBy(Standby),
}

/// What a coordinator knows while it does not lead.
#[derive(Clone, Default)]
struct Standby {
    /// The URL is empty if no leader is known.
    leader_url: String,
    /// The error of the last try to lead, unless another coordinator simply won.
    obstacle: Option<String>,
}

impl Coordinator {
    /// Makes a coordinator that leads at once, and whose jobs end with it. Call it on a runtime.
    pub fn in_memory(config: Config, peers: Arc<Peers>) -> Self {
        let config = Arc::new(config.within_file_limit());
        let leader = Leader::in_memory(Arc::clone(&config), Arc::clone(&peers));
        Self {
            config,
            peers,
            election: None,
            standing: Mutex::new(Standing::Leading(leader)),
        }
    }

    /// Makes a coordinator that stands by until it is served and has won an election. Others reach
    /// it at `own_url`.
    pub fn with_etcd(
        config: Config,
        peers: Arc<Peers>,
        etcd: &EtcdAccess,
        own_url: String,
    ) -> Result<Self> {
        let etcd = Etcd::new(etcd, &config.warehouse)?;
        Ok(Self {
            config: Arc::new(config.within_file_limit()),
            peers,
            election: Some(Election { etcd, own_url }),
            standing: Mutex::new(Standing::StandingBy(Standby::default())),
        })
    }

    fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the leader of the current term, if this coordinator leads.
    pub fn leader(&self) -> Option<Arc<Leader>> {
        match &*self.standing() {
            Standing::Leading(leader) => Some(Arc::clone(leader)),
            Standing::StandingBy(_) => None,
        }
    }

    /// Returns the leader, or an error for a client that does not look for the leader by itself.
    pub(crate) fn leading(&self) -> Result<Arc<Leader>> {
        let other = match self.standing().clone() {
            Standing::Leading(leader) => return Ok(leader),
            Standing::StandingBy(Standby {
                obstacle: Some(obstacle),
                ..
            }) => obstacle,
            Standing::StandingBy(Standby { leader_url, .. }) if leader_url.is_empty() => {
                "no other is known to".into()
            }
            Standing::StandingBy(Standby { leader_url, .. }) => format!("{leader_url} does"),
        };
        Err(Error::transient(format!(
            "this coordinator does not lead; {other}"
        )))
    }

    pub(crate) fn role(&self) -> Role {
        match self.standing().clone() {
            Standing::Leading(leader) => leader.role(),
            Standing::StandingBy(standby) => Role {
                durable: true,
                leader: standby.leader_url,
                obstacle: standby.obstacle,
                ..Role::default()
            },
        }
    }

    /// Leads whenever it can, until `stop`. Then it hands its jobs on, or cancels them if nobody
    /// could take them. A fault in the leader itself ends the run with an error, as a crash would.
    pub(crate) async fn run(&self, stop: &CancellationToken) -> Result<()> {
        let Some(Election { etcd, own_url }) = &self.election else {
            let leader = self.leading()?;
            if let Some(failure) = stop.run_until_cancelled(leader.failure()).await {
                return Err(failure);
            }
            leader.cancel_all().await;
            return Ok(());
        };
        let mut last_news = String::new();
        while !stop.is_cancelled() {
            let news = match etcd.campaign(own_url).await {
                Ok(Campaign::Won(lease)) => {
                    let ended = tokio::select! {
                        cause = lease.hold() => cause,
                        ended = self.lead(lease.clone()) => ended,
                        () = stop.cancelled() => {
                            Error::transient("this coordinator is being stopped")
                        }
                    };
                    if self.leader().is_some() {
                        *self.standing() = Standing::StandingBy(Standby::default());
                    } else {
                        // The term could not even be started.
                        self.note_obstacle(&ended);
                    }
                    lease.resign().await;
                    if ended.kind != ErrorKind::Transient {
                        return Err(ended);
                    }
                    format!("no longer leading: {ended}")
                }
                Ok(Campaign::Lost { leader_url }) => {
                    let news = if leader_url.is_empty() {
                        "standing by for another coordinator".into()
                    } else {
                        format!("standing by for {leader_url}")
                    };
                    *self.standing() = Standing::StandingBy(Standby {
                        leader_url,
                        obstacle: None,
                    });
                    news
                }
                Err(error) => {
                    self.note_obstacle(&error);
                    format!("waiting for {error}")
                }
            };
            if news != last_news {
                tracing::info!("{news}");
                last_news = news;
            }
            stop.run_until_cancelled(tokio::time::sleep(CAMPAIGN_PAUSE))
                .await;
        }
        Ok(())
    }

    fn note_obstacle(&self, error: &Error) {
        if let Standing::StandingBy(standby) = &mut *self.standing() {
            standby.obstacle = Some(error.message.clone());
        }
    }

    /// Leads for one term, and returns the reason why it ended. Dropping the future ends the term
    /// as well.
    async fn lead(&self, lease: Lease) -> Error {
        let (store, inherited) = match Store::open(lease, &self.config.warehouse).await {
            Ok(opened) => opened,
            Err(error) => return error,
        };
        let term = inherited.cluster.term;
        let jobs = inherited.jobs.len();
        let (journal, reader) = Journal::durable();
        let leader = Leader::start(
            Arc::clone(&self.config),
            Arc::clone(&self.peers),
            journal,
            inherited,
        );
        let _depose = leader.context.deposed.clone().drop_guard();
        *self.standing() = Standing::Leading(Arc::clone(&leader));
        tracing::info!("leading in term {term}; jobs to resume: {jobs}");
        tokio::select! {
            ended = store.run(reader) => ended,
            failure = leader.failure() => failure,
        }
    }
}
