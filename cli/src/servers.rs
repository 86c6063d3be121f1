//! `redeal coordinator` and `redeal worker`.

use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_coordinator::{Config, Coordinator, serve};
use redeal_proto::{Peers, channel, listen};
use redeal_worker::Worker;
use tokio_util::sync::CancellationToken;

use crate::args::{CoordinatorArgs, WorkerArgs, absolute, token};

pub(crate) async fn coordinator(args: CoordinatorArgs, stop: &CancellationToken) -> Result<()> {
    let (token, insecure) = (token()?, args.exposure.insecure);
    let config = Config {
        warehouse: absolute(&args.warehouse)?,
        allowed_paths: Some(args.allow_path.iter().map(|path| absolute(path)).collect::<Result<_>>()?),
        build: crate::BUILD.into(),
        wait_for_workers: true,
    };
    let (control, address) = listen(&args.listen, &token, insecure).await?;
    let mut http = None;
    if let Some(wanted) = &args.http {
        let (listener, address) = listen(wanted, &token, insecure).await?;
        tracing::info!("health checks at http://{address}/health");
        http = Some(listener);
    }
    tracing::info!("coordinator of {} listening on http://{address}", config.warehouse.display());
    serve(Coordinator::start(config, Arc::new(Peers::new(token.clone(), None))), control, http, &token, stop).await
}

pub(crate) async fn worker(args: WorkerArgs, stop: &CancellationToken) -> Result<()> {
    let token = token()?;
    let (listener, address) = listen(&args.listen, &token, args.exposure.insecure).await?;
    let url = match args.advertise {
        Some(url) => channel(&url, &token).map(|_| url)?,
        None if address.ip().is_unspecified() => {
            return Err(Error::invalid(format!("other workers cannot fetch blocks from {address}"))
                .with_hint("pass --advertise http://HOST:PORT with a name that they can reach"));
        }
        None => format!("http://{address}"),
    };
    tracing::info!("worker listening on {url}");
    Worker::new(args.resources.worker(url, token))?.join_cluster(listener, &args.coordinator, stop).await
}
