//! The coordinator on the network.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use redeal_common::{Error, JobId};
use redeal_proto::control_server::{Control, ControlServer};
use redeal_proto::{
    ClusterState, Empty, JobEvent, JobRef, MAX_MESSAGE_BYTES, Statement, Token, WorkerCommand, WorkerMessage,
};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::Coordinator;

/// Lets the last events of cancelled jobs reach their clients.
const LINGER: Duration = Duration::from_millis(200);

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

/// Serves workers and clients on `control`, and `GET /health` on `http`. At `stop` it cancels all jobs and returns.
pub async fn serve(
    coordinator: Arc<Coordinator>,
    control: TcpListener,
    http: Option<TcpListener>,
    token: &Token,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let service = ControlServer::new(Service(Arc::clone(&coordinator))).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let incoming = TcpIncoming::from(control).with_nodelay(Some(true));
    let control = redeal_proto::server().serve_with_incoming(InterceptedService::new(service, token.guard()), incoming);
    let http = async {
        let Some(listener) = http else { return std::future::pending().await };
        axum::serve(listener, axum::Router::new().route("/health", axum::routing::get(async || "ok\n"))).await
    };
    let stopped = async {
        stop.cancelled().await;
        coordinator.stop().await;
        tokio::time::sleep(LINGER).await;
    };
    tokio::select! {
        served = control => served.map_err(Error::internal),
        served = http => served.map_err(Error::internal),
        () = stopped => Ok(()),
    }
}

struct Service(Arc<Coordinator>);

#[tonic::async_trait]
impl Control for Service {
    type AttachStream = Items<WorkerCommand>;
    type SubmitStream = Items<JobEvent>;

    async fn attach(&self, request: Request<Streaming<WorkerMessage>>) -> Reply<Self::AttachStream> {
        let messages = tokio_stream::StreamExt::map_while(request.into_inner(), Result::ok);
        Ok(Response::new(self.0.attach(messages).await.map(Ok).boxed()))
    }

    async fn submit(&self, request: Request<Statement>) -> Reply<Self::SubmitStream> {
        Ok(Response::new(self.0.submit(request.into_inner()).map(Ok).boxed()))
    }

    async fn cancel(&self, request: Request<JobRef>) -> Reply<Empty> {
        self.0.cancel(JobId(request.into_inner().job));
        Ok(Response::new(Empty {}))
    }

    async fn inspect(&self, _: Request<Empty>) -> Reply<ClusterState> {
        Ok(Response::new(self.0.inspect()))
    }
}
