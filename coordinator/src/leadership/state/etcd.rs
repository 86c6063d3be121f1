//! The election, and writes that only its winner can make.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use etcd_client::{
    Client, Compare, CompareOp, ConnectOptions, DeleteOptions, GetOptions, KeyValue, PutOptions,
    Txn, TxnOp, TxnOpResponse, TxnResponse,
};
use redeal_common::{Error, Fault, Hasher, Result};
use redeal_proto::Tls;
use redeal_storage::{Location, redact};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout};
use tonic::codegen::http::uri::Authority;

use crate::job::Stall;

/// A dead leader is replaced after this long, and a live one steps down if it cannot renew its
/// lease for as long.
static LEASE_TTL: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(if Fault::LongLease.planted().is_some() {
        600
    } else {
        5
    })
});
const RENEWAL: Duration = Duration::from_secs(1);
/// A leader whose other threads are stuck for this long gives its lease up.
const LONGEST_STALL: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// This limit is short enough to try a second member before the lease is over.
const QUICK_CALL: Duration = Duration::from_millis(1500);
const SLOW_CALL: Duration = Duration::from_secs(10);
/// With the largest values, a page is 8 MB.
const PAGE_KEYS: i64 = 64;
const MAX_PAGE_BYTES: usize = 64 << 20;

/// etcd gives the same status code for too many requests, so only this text tells the two apart.
const NO_SPACE: &str = "database space exceeded";

const LEADER: &str = "leader";
pub(super) const CLUSTER: &str = "cluster";

/// These settings say where etcd is, and how a coordinator proves itself there.
pub struct EtcdAccess {
    /// The URL of each of etcd's members.
    pub urls: Vec<String>,
    /// The certificates for members at `https://`.
    pub tls: Tls,
    /// The name and the password to log in with.
    pub user: Option<(String, String)>,
}

struct Member {
    url: String,
    options: ConnectOptions,
    client: Mutex<Option<Client>>,
}

impl Member {
    fn client(&self) -> MutexGuard<'_, Option<Client>> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn connect(&self) -> Result<Client, etcd_client::Error> {
        if let Some(client) = self.client().clone() {
            return Ok(client);
        }
        let client = Client::connect([&self.url], Some(self.options.clone())).await?;
        Ok(self.client().insert(client).clone())
    }
}

pub(crate) struct Etcd {
    /// Each member has its own client, so that a failure can move on to the next.
    members: Vec<Member>,
    turn: AtomicUsize,
    prefix: String,
}

/// A lease is one coordinator's claim to lead.
#[derive(Clone)]
pub(crate) struct Lease {
    pub(super) etcd: Arc<Etcd>,
    id: i64,
    /// The revision at which the leader key was created. No other lease has the same.
    revision: i64,
    granted: Instant,
}

/// The outcome of one try to become the leader.
pub(crate) enum Campaign {
    Won(Lease),
    /// Another coordinator leads. Its URL is empty if that is not known.
    Lost {
        leader_url: String,
    },
}

/// A mutation names keys without the cluster's prefix.
pub(super) enum Mutation {
    Put(String, Vec<u8>),
    Delete(String),
    DeleteBelow(String),
}

impl Etcd {
    /// Checks the URLs. Each member is connected to on first use.
    pub fn new(access: &EtcdAccess, warehouse: &Location) -> Result<Arc<Self>> {
        let member = |url: &String| {
            let mut options = ConnectOptions::new()
                .with_connect_timeout(QUICK_CALL)
                .with_keep_alive(*LEASE_TTL, *LEASE_TTL);
            let (scheme, host) = url.split_once("://").unwrap_or(("http", url));
            let is_host =
                host.trim_end_matches('/').parse::<Authority>().is_ok() && !host.contains('@');
            match scheme {
                "https" if is_host => options = options.with_tls(access.tls.client()),
                "http" if is_host => {}
                _ => {
                    return Err(Error::invalid(format!(
                        "--etcd: '{}' is not of the form http://HOST:PORT",
                        redact(url)
                    )));
                }
            }
            if let Some((name, password)) = &access.user {
                options = options.with_user(name, password);
            }
            Ok(Member {
                url: url.clone(),
                options,
                client: Mutex::default(),
            })
        };
        let members = access.urls.iter().map(member).collect::<Result<_>>()?;
        let prefix = format!(
            "redeal/{:016x}/",
            Hasher::default()
                .field(warehouse.resolved().to_string())
                .finish()
                .prefix()
        );
        Ok(Arc::new(Self {
            members,
            turn: AtomicUsize::new(0),
            prefix,
        }))
    }

    /// Returns the same etcd with no connection yet, since one is tied to the runtime that made it.
    fn with_own_connections(&self) -> Arc<Self> {
        let unconnected = |member: &Member| Member {
            url: member.url.clone(),
            options: member.options.clone(),
            client: Mutex::default(),
        };
        Arc::new(Self {
            members: self.members.iter().map(unconnected).collect(),
            turn: AtomicUsize::new(self.turn.load(Ordering::Relaxed)),
            prefix: self.prefix.clone(),
        })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    async fn call<T, F>(
        &self,
        limit: Duration,
        request: impl FnOnce(Client) -> F,
    ) -> Result<T, Stall>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let turn = self.turn.load(Ordering::Relaxed);
        let member = &self.members[turn % self.members.len()];
        let cause = match timeout(limit, async { request(member.connect().await?).await }).await {
            Ok(Ok(answer)) => return Ok(answer),
            // The member is sound, and the others would say the same.
            Ok(Err(etcd_client::Error::GRpcStatus(status)))
                if status.message().contains(NO_SPACE) =>
            {
                return Err(out_of_space());
            }
            Ok(Err(etcd_client::Error::GRpcStatus(status))) => redeal_proto::describe(&status),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".into(),
        };
        // etcd forgets a login when it restarts.
        member.client().take();
        let _ = self
            .turn
            .compare_exchange(turn, turn + 1, Ordering::Relaxed, Ordering::Relaxed);
        Err(Error::transient(format!("etcd at {}: {cause}", member.url)).into())
    }

    /// Takes the lead if nobody has it.
    pub async fn campaign(self: &Arc<Self>, url: &str) -> Result<Campaign> {
        let key = &self.key(LEADER);
        let found = self
            .call(QUICK_CALL, |mut client| async move {
                client.get(key.as_str(), None).await
            })
            .await?;
        if let Some(leader) = found.kvs().first() {
            let leader_url = String::from_utf8_lossy(leader.value()).into_owned();
            return Ok(Campaign::Lost { leader_url });
        }
        let granted = Instant::now();
        let seconds = LEASE_TTL.as_secs() as i64;
        let lease = self
            .call(QUICK_CALL, |mut client| async move {
                client.lease_grant(seconds, None).await
            })
            .await?
            .id();
        let claim = Txn::new()
            .when([Compare::create_revision(key.as_str(), CompareOp::Equal, 0)])
            .and_then([TxnOp::put(
                key.as_str(),
                url,
                Some(PutOptions::new().with_lease(lease)),
            )]);
        let answer = self
            .call(
                QUICK_CALL,
                |mut client| async move { client.txn(claim).await },
            )
            .await?;
        let revision = answer
            .header()
            .map(|header| header.revision())
            .filter(|_| answer.succeeded());
        Ok(match revision {
            Some(revision) => Campaign::Won(Lease {
                etcd: Arc::clone(self),
                id: lease,
                revision,
                granted,
            }),
            None => Campaign::Lost {
                leader_url: String::new(),
            },
        })
    }

    /// Returns every key with its value, in order and without the prefix.
    pub(super) async fn read_all(&self) -> Result<Vec<(String, KeyValue)>> {
        let mut from = self.prefix.clone().into_bytes();
        // '0' is the character after '/'.
        let end = format!("{}0", self.prefix.trim_end_matches('/'));
        let mut all = Vec::new();
        loop {
            let start = from.clone();
            let options = GetOptions::new()
                .with_range(end.as_str())
                .with_limit(PAGE_KEYS);
            let get = |client: Client| async move {
                client
                    .kv_client()
                    .max_decoding_message_size(MAX_PAGE_BYTES)
                    .get(start, Some(options))
                    .await
            };
            let mut page = self.call(SLOW_CALL, get).await?;
            for entry in page.take_kvs() {
                from = [entry.key(), &[0]].concat();
                all.push((
                    String::from_utf8_lossy(&entry.key()[self.prefix.len()..]).into_owned(),
                    entry,
                ));
            }
            if !page.more() {
                return Ok(all);
            }
        }
    }
}

fn out_of_space() -> Stall {
    let cause = Error::transient("etcd: it is out of space").with_hint(
        "run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm disarm`, and start etcd with \
         --auto-compaction-retention",
    );
    Stall {
        cause,
        is_full: true,
    }
}

impl Lease {
    /// Renews the lease, and returns when it may have run out. The renewals have a thread and
    /// connections of their own, so that no long piece of the leader's work can hold them up. They
    /// end when this future is dropped, or when it has not been polled for so long that the leader
    /// must be stuck.
    pub async fn hold(&self) -> Error {
        let lease = Self {
            etcd: self.etcd.with_own_connections(),
            ..self.clone()
        };
        let (alive, mut signs_of_life) = watch::channel(());
        let (sender, mut ended) = oneshot::channel();
        let renew = async move {
            let is_alive = async {
                while let Ok(Ok(())) = timeout(LONGEST_STALL, signs_of_life.changed()).await {}
            };
            let _ = sender.send(tokio::select! {
                cause = lease.renew() => cause,
                () = is_alive => Error::transient("this process was held up"),
            });
        };
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.map(|runtime| runtime.block_on(renew))
        };
        if let Err(error) = std::thread::Builder::new().name("lease".into()).spawn(run) {
            return Error::transient(format!("cannot start a thread for the lease: {error}"));
        }
        loop {
            if let Ok(cause) = timeout(RENEWAL, &mut ended).await {
                return cause.unwrap_or_else(|_| Error::transient("the lease cannot be renewed"));
            }
            alive.send_replace(());
        }
    }

    async fn renew(&self) -> Error {
        let mut until = self.granted + *LEASE_TTL;
        let mut cause = Error::transient("this process was held up");
        let mut pause = RENEWAL;
        loop {
            let renew = async {
                tokio::time::sleep(pause).await;
                let asked = Instant::now();
                let lease = self.id;
                // Opening the stream renews the lease once, and fails if it is gone.
                let renew = |mut client: Client| async move {
                    client.lease_keep_alive(lease).await.map(|_| asked)
                };
                self.etcd.call(QUICK_CALL, renew).await
            };
            match tokio::time::timeout_at(until, renew).await {
                Ok(Ok(asked)) => {
                    until = asked + *LEASE_TTL;
                    pause = RENEWAL;
                }
                Ok(Err(stall)) => {
                    cause = stall.cause;
                    pause = RETRY_PAUSE;
                }
                Err(_) => return cause.at("the lease has run out"),
            }
        }
    }

    /// Lets another coordinator lead without waiting for the lease to run out.
    pub async fn resign(&self) {
        let lease = self.id;
        let revoke = |mut client: Client| async move { client.lease_revoke(lease).await };
        if let Err(Stall { cause, .. }) = self.etcd.call(QUICK_CALL, revoke).await {
            tracing::debug!("the lease is left to run out: {cause}");
        }
    }

    /// Asks whether etcd would take a write, and writes nothing. etcd checks its space and its
    /// permissions for a put even in the branch of a transaction that is not taken.
    pub(super) async fn probe(&self) -> Result<(), Stall> {
        let key = self.etcd.key(CLUSTER);
        let never = Compare::version(key.as_str(), CompareOp::Less, 0);
        let txn = Txn::new()
            .when([never])
            .and_then([TxnOp::put(key, "", None)]);
        let send = |mut client: Client| async move { client.txn(txn).await };
        self.etcd.call(QUICK_CALL, send).await?;
        Ok(())
    }

    /// Applies the mutations and puts the cluster's record, if this lease lasts and that record is
    /// at `version`. Returns false if the lease is over. The version makes it safe to send the
    /// write again, and voids a copy that arrives late.
    pub(super) async fn write(
        &self,
        version: i64,
        cluster: &[u8],
        mutations: &[Mutation],
    ) -> Result<bool, Stall> {
        let etcd = &self.etcd;
        let operation = |mutation: &Mutation| match mutation {
            Mutation::Put(name, value) => TxnOp::put(etcd.key(name), value.clone(), None),
            Mutation::Delete(name) => TxnOp::delete(etcd.key(name), None),
            Mutation::DeleteBelow(name) => {
                TxnOp::delete(etcd.key(name), Some(DeleteOptions::new().with_prefix()))
            }
        };
        let operations =
            mutations
                .iter()
                .map(operation)
                .chain([TxnOp::put(etcd.key(CLUSTER), cluster, None)]);
        let txn = Txn::new()
            .when([
                Compare::create_revision(etcd.key(LEADER), CompareOp::Equal, self.revision),
                Compare::version(etcd.key(CLUSTER), CompareOp::Equal, version),
            ])
            .and_then(operations.collect::<Vec<_>>())
            .or_else([LEADER, CLUSTER].map(|name| TxnOp::get(etcd.key(name), None)));
        let answer = etcd
            .call(SLOW_CALL, |mut client| async move { client.txn(txn).await })
            .await?;
        Ok(answer.succeeded() || self.was_applied(&answer, version))
    }

    fn was_applied(&self, refusal: &TxnResponse, version: i64) -> bool {
        let found = |response| {
            if let TxnOpResponse::Get(mut got) = response {
                got.take_kvs().pop()
            } else {
                None
            }
        };
        let found: Vec<_> = refusal
            .op_responses()
            .into_iter()
            .filter_map(found)
            .collect();
        let [leader, cluster] = &found[..] else {
            return false;
        };
        leader.create_revision() == self.revision && cluster.version() == version + 1
    }
}
