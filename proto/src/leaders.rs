//! Finds the coordinator that leads, and notices when another has taken over.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use redeal_common::{Error, ErrorKind, Result};
use tonic::Status;

use crate::{ControlLink, Empty, Role, Security, describe};

/// How long workers keep their output, and clients wait, while a cluster that stores its jobs has
/// no leader.
pub const LEADERLESS_WAIT: Duration = Duration::from_secs(3600);

const ANSWER_WAIT: Duration = Duration::from_secs(5);
/// Once one coordinator has answered, a silent one does not hold up the search for long.
const LAGGARD_WAIT: Duration = Duration::from_millis(500);
const WATCH_PAUSE: Duration = Duration::from_millis(500);
/// Bounds the addresses that are learned from standbys.
const MAX_KNOWN: usize = 64;

/// A coordinator that said that it leads.
#[derive(Clone)]
pub struct Leader {
    /// The address at which the leader answered.
    pub url: String,
    /// The client of the leader's control service.
    pub link: ControlLink,
    /// The leader's answer, with its cluster and its term.
    pub role: Role,
}

/// The outcome of asking each coordinator once.
pub enum Search {
    /// A coordinator leads, and no later term is known.
    Found(Box<Leader>),
    /// A coordinator answers, but none leads. The text says what keeps one from leading, if that is
    /// known.
    Leaderless(Option<String>),
    /// No coordinator answers.
    Unreachable(Error),
}

/// The coordinators of one cluster.
pub struct Coordinators {
    security: Security,
    known: Mutex<Known>,
}

struct Known {
    links: BTreeMap<String, ControlLink>,
    /// The cluster of the newest leader found.
    cluster: u64,
    /// The term of that leader.
    term: u64,
}

impl Coordinators {
    /// Prepares a link to each URL. No connection is made until the first search.
    pub fn new(urls: &[String], security: Security) -> Result<Self> {
        let links = urls
            .iter()
            .map(|url| Ok((url.clone(), ControlLink::to(url, &security)?)))
            .collect::<Result<_>>()?;
        Ok(Self {
            security,
            known: Mutex::new(Known {
                links,
                cluster: 0,
                term: 0,
            }),
        })
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks each coordinator once. It fails only if the token is refused.
    pub async fn search(&self) -> Result<Search> {
        self.search_without(None).await
    }

    /// Resolves once a later leader is found. A leader that is frozen or cut off never says that it
    /// is gone.
    pub async fn superseded(&self, leader: &Leader) -> Error {
        if !leader.role.durable {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(WATCH_PAUSE).await;
            if let Ok(Search::Found(other)) = self.search_without(Some(&leader.url)).await
                && other.role.cluster == leader.role.cluster
                && other.role.term > leader.role.term
            {
                return Error::transient(format!("{} leads now", other.url));
            }
        }
    }

    async fn search_without(&self, except: Option<&String>) -> Result<Search> {
        let ask = |(url, mut link): (String, ControlLink)| async move {
            let answer = locate(&mut link).await;
            (url, link, answer)
        };
        let links = self
            .known()
            .links
            .clone()
            .into_iter()
            .filter(|(url, _)| Some(url) != except);
        let mut answers: FuturesUnordered<_> = links.map(ask).collect();
        let mut failures = Vec::new();
        let mut obstacle = None;
        let mut wait = Duration::MAX;
        while let Ok(Some((url, link, answer))) = tokio::time::timeout(wait, answers.next()).await {
            match answer.map_err(|status| call_failed(&url, &status)) {
                Ok(role) if self.is_current(&role) => {
                    return Ok(Search::Found(Box::new(Leader { url, link, role })));
                }
                Ok(role) => {
                    wait = LAGGARD_WAIT;
                    obstacle = obstacle.or(role.obstacle);
                    answers.extend(self.learn(role.leader).map(ask));
                }
                Err(error) if error.kind == ErrorKind::Invalid => return Err(error),
                Err(error) => failures.push(error.message),
            }
        }
        let unreachable = Error::transient(format!(
            "cannot reach a coordinator at {}",
            failures.join("; ")
        ));
        Ok(if wait == LAGGARD_WAIT {
            Search::Leaderless(obstacle)
        } else {
            Search::Unreachable(unreachable)
        })
    }

    /// A deposed leader may not know it yet, but its term gives it away.
    fn is_current(&self, role: &Role) -> bool {
        let mut known = self.known();
        let current = role.leading && (role.cluster != known.cluster || role.term >= known.term);
        if current {
            known.cluster = role.cluster;
            known.term = role.term;
        }
        current
    }

    fn learn(&self, url: String) -> Option<(String, ControlLink)> {
        let links = &mut self.known().links;
        if links.contains_key(&url) || links.len() >= MAX_KNOWN {
            return None;
        }
        let link = ControlLink::to(&url, &self.security).ok()?;
        links.insert(url.clone(), link.clone());
        Some((url, link))
    }
}

/// Classifies a failed call. Only a refused token, or a request that makes no sense, is not worth
/// another try.
pub fn call_failed(url: &str, status: &Status) -> Error {
    match status.code() {
        tonic::Code::Unauthenticated | tonic::Code::NotFound => {
            Error::invalid(status.message()).at(url)
        }
        _ => Error::transient(describe(status)).at(url),
    }
}

/// Asks one server for its role. A worker answers too, and has none.
pub async fn ping(url: &str, security: &Security) -> Result<Option<Role>> {
    match locate(&mut ControlLink::to(url, security)?).await {
        Ok(role) => Ok(Some(role)),
        Err(status) if status.code() == tonic::Code::Unimplemented => Ok(None),
        Err(status) => Err(call_failed(url, &status)),
    }
}

async fn locate(link: &mut ControlLink) -> Result<Role, Status> {
    let answer = tokio::time::timeout(ANSWER_WAIT, link.locate(Empty {})).await;
    let answer = answer.map_err(|_| Status::deadline_exceeded("it does not answer"))?;
    answer.map(tonic::Response::into_inner)
}
