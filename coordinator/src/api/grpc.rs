//! The gRPC service that workers and redeal's own clients call.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use redeal_common::{JobId, WorkerId};
use redeal_proto::control_server::Control;
use redeal_proto::{
    ClusterState, Empty, Inspection, JobEvent, JobRef, Role, Subscription, WorkerCommand,
    WorkerMessage, WorkerRef, describe,
};
use tonic::{Request, Response, Status, Streaming};

use crate::leadership::{Coordinator, Leader};

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct ControlService(pub Arc<Coordinator>);

impl ControlService {
    fn leader(&self) -> Result<Arc<Leader>, Status> {
        self.0
            .leader()
            .ok_or_else(|| Status::unavailable("it does not lead"))
    }
}

#[tonic::async_trait]
impl Control for ControlService {
    type AttachStream = Items<WorkerCommand>;
    type FollowStream = Items<JobEvent>;

    async fn locate(&self, _: Request<Empty>) -> Reply<Role> {
        Ok(Response::new(self.0.role()))
    }

    async fn attach(
        &self,
        request: Request<Streaming<WorkerMessage>>,
    ) -> Reply<Self::AttachStream> {
        let until_broken = |message: Result<WorkerMessage, Status>| match message {
            Ok(message) => Some(message),
            Err(status) => {
                tracing::info!("a worker's link broke: {}", describe(&status));
                None
            }
        };
        let messages = tokio_stream::StreamExt::map_while(request.into_inner(), until_broken);
        Ok(Response::new(
            self.leader()?.attach(messages).await.map(Ok).boxed(),
        ))
    }

    async fn follow(&self, request: Request<Subscription>) -> Reply<Self::FollowStream> {
        Ok(Response::new(
            self.leader()?.follow(request.into_inner()).map(Ok).boxed(),
        ))
    }

    async fn confirm(&self, request: Request<JobRef>) -> Reply<Empty> {
        self.leader()?.confirm(JobId(request.into_inner().job));
        Ok(Response::new(Empty {}))
    }

    async fn cancel(&self, request: Request<JobRef>) -> Reply<Empty> {
        self.leader()?.cancel(JobId(request.into_inner().job));
        Ok(Response::new(Empty {}))
    }

    async fn drain(&self, request: Request<WorkerRef>) -> Reply<Empty> {
        let drained = self.leader()?.drain(WorkerId(request.into_inner().worker));
        drained
            .map(|()| Response::new(Empty {}))
            .map_err(|error| Status::not_found(error.message))
    }

    async fn inspect(&self, request: Request<Inspection>) -> Reply<ClusterState> {
        Ok(Response::new(self.leader()?.inspect(request.into_inner())))
    }
}
