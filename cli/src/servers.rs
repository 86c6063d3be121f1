//! `redeal coordinator` and `redeal worker`.

use std::net::SocketAddr;
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_coordinator::{Config, Coordinator, EtcdAccess, serve};
use redeal_proto::{Peers, Security, Tls, channel, listen};
use redeal_storage::ShuffleStore;
use redeal_worker::Worker;
use tokio_util::sync::CancellationToken;

use crate::args::{CoordinatorArgs, TlsArgs, WorkerArgs, absolute, secret};

pub(crate) async fn coordinator(
    args: CoordinatorArgs,
    tls: &TlsArgs,
    stop: &CancellationToken,
) -> Result<()> {
    let security = server_security(tls)?;
    let insecure = args.server.insecure;
    let scheme = security.tls.scheme();
    let warehouse = absolute(&args.warehouse)?;
    let shuffle_store = args.shuffle_store.as_deref().map(absolute).transpose()?;
    let mut http = None;
    let mut pages = None;
    if let Some(wanted) = &args.http {
        let (listener, address) = listen(wanted, &security, insecure).await?;
        let url = format!("{scheme}://{address}");
        tracing::info!("pages at {url}");
        http = Some(listener);
        pages = Some(
            args.advertise_http
                .as_ref()
                .map_or(url, ToString::to_string),
        );
    }
    let config = Config {
        warehouse: warehouse.clone(),
        shuffle_store: shuffle_store.map(|folder| ShuffleStore::new(&folder, &warehouse)),
        allowed_paths: Some(
            args.allow_path
                .iter()
                .map(|path| absolute(path))
                .collect::<Result<_>>()?,
        ),
        catalogs: args.catalogs.servers()?,
        build: crate::version::build(),
        wait_for_workers: true,
        max_jobs: args.max_jobs as usize,
        worker_timeout: args.worker_timeout,
        pages,
    };
    let (control, address) = listen(&args.listen, &security, insecure).await?;
    let peers = Arc::new(Peers::new(security.clone(), None));
    let coordinator = if args.etcd.is_empty() {
        Coordinator::in_memory(config, peers)
    } else {
        let access = etcd(&args, tls)?;
        let url = own_url(args.advertise, address, &security)?;
        Coordinator::with_etcd(config, peers, &access, url)?
    };
    tracing::info!("coordinator of {warehouse} listening on {scheme}://{address}");
    serve(Arc::new(coordinator), control, http, &security, stop).await
}

pub(crate) async fn worker(
    args: WorkerArgs,
    tls: &TlsArgs,
    stop: &CancellationToken,
) -> Result<()> {
    let security = server_security(tls)?;
    if !security.tls.is_on() && args.coordinator.iter().any(|url| url.starts_with("https:")) {
        return Err(without_certificate());
    }
    let (listener, address) = listen(&args.listen, &security, args.server.insecure).await?;
    let url = own_url(args.advertise, address, &security)?;
    tracing::info!("worker listening on {url}");
    Worker::new(args.resources.worker(url, security, args.drain_timeout))?
        .join_cluster(listener, &args.coordinator, stop)
        .await
}

fn server_security(tls: &TlsArgs) -> Result<Security> {
    if tls.tls_ca.is_some() && tls.own().is_none() {
        Err(without_certificate())
    } else {
        tls.security()
    }
}

fn without_certificate() -> Error {
    Error::invalid("TLS is on, but this server would listen without it")
        .with_hint("pass --tls-cert and --tls-key")
}

fn etcd(args: &CoordinatorArgs, tls: &TlsArgs) -> Result<EtcdAccess> {
    let own = args.etcd_cert.as_deref().zip(args.etcd_key.as_deref());
    if (own.is_some() || args.etcd_ca.is_some())
        && !args.etcd.iter().all(|url| url.starts_with("https://"))
    {
        return Err(
            Error::invalid("TLS is on for etcd, but --etcd names a member without it")
                .with_hint("write https://"),
        );
    }
    let with_password = |name: &String| {
        let missing = || Error::invalid("--etcd-user needs a password in REDEAL_ETCD_PASSWORD");
        secret("REDEAL_ETCD_PASSWORD")
            .map(|password| (name.clone(), password))
            .ok_or_else(missing)
    };
    Ok(EtcdAccess {
        urls: args.etcd.clone(),
        tls: Tls::load(
            own.or(tls.own()),
            args.etcd_ca.as_deref().or(tls.tls_ca.as_deref()),
        )?,
        user: args.etcd_user.as_ref().map(with_password).transpose()?,
    })
}

fn own_url(advertised: Option<String>, address: SocketAddr, security: &Security) -> Result<String> {
    match advertised {
        Some(url) => {
            // Making a channel checks the URL.
            channel(&url, security)?;
            Ok(url)
        }
        None if address.ip().is_unspecified() => Err(Error::invalid(format!(
            "others cannot connect to {address}"
        ))
        .with_hint("pass --advertise http://HOST:PORT with a name that they can reach")),
        None => Ok(format!("{}://{address}", security.tls.scheme())),
    }
}
