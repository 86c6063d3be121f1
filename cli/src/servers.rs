//! `redeal coordinator` and `redeal worker`.

use std::net::SocketAddr;
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_coordinator::{Config, Coordinator, serve};
use redeal_proto::{Peers, Token, channel, listen};
use redeal_worker::Worker;
use tokio_util::sync::CancellationToken;

use crate::args::{CoordinatorArgs, WorkerArgs, absolute, token};

pub(crate) async fn coordinator(args: CoordinatorArgs, stop: &CancellationToken) -> Result<()> {
    let (token, insecure) = (token()?, args.exposure.insecure);
    let config = Config {
        warehouse: absolute(&args.warehouse)?,
        allowed_paths: Some(args.allow_path.iter().map(|path| absolute(path)).collect::<Result<_>>()?),
        build: crate::build(),
        wait_for_workers: true,
        max_jobs: args.max_jobs as usize,
        worker_timeout: args.worker_timeout,
    };
    let (control, address) = listen(&args.listen, &token, insecure).await?;
    let mut http = None;
    if let Some(wanted) = &args.http {
        let (listener, address) = listen(wanted, &token, insecure).await?;
        tracing::info!("health checks at http://{address}/health");
        http = Some(listener);
    }
    let (warehouse, peers) = (config.warehouse.clone(), Arc::new(Peers::new(token.clone(), None)));
    let coordinator = match args.etcd.as_slice() {
        [] => Coordinator::in_memory(config, peers),
        etcd => Coordinator::with_etcd(config, peers, etcd, own_url(args.advertise, address, &token)?).await?,
    };
    tracing::info!("coordinator of {warehouse} listening on http://{address}");
    serve(Arc::new(coordinator), control, http, &token, stop).await
}

pub(crate) async fn worker(args: WorkerArgs, stop: &CancellationToken) -> Result<()> {
    let token = token()?;
    let (listener, address) = listen(&args.listen, &token, args.exposure.insecure).await?;
    let url = own_url(args.advertise, address, &token)?;
    tracing::info!("worker listening on {url}");
    Worker::new(args.resources.worker(url, token, args.drain_timeout))?
        .join_cluster(listener, &args.coordinator, stop)
        .await
}

fn own_url(advertised: Option<String>, address: SocketAddr, token: &Token) -> Result<String> {
    match advertised {
        Some(url) => channel(&url, token).map(|_| url),
        None if address.ip().is_unspecified() => Err(Error::invalid(format!("others cannot connect to {address}"))
            .with_hint("pass --advertise http://HOST:PORT with a name that they can reach")),
        None => Ok(format!("http://{address}")),
    }
}
