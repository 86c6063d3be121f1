//! Serves stored blocks over Arrow Flight. Only `DoGet` is offered.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use redeal_common::{Error, ErrorKind, open_file_limit};
use redeal_proto::{Acceptor, Attempt, BlockRequest, BlockServer, MAX_MESSAGE_BYTES, Security};
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::BlockStore;

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

/// Serves the store's blocks on `listener`, until the server fails.
pub async fn serve_flight(
    listener: TcpListener,
    store: Arc<BlockStore>,
    security: &Security,
) -> Result<(), Error> {
    let service =
        FlightServiceServer::new(BlockService(store)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    // The other half is for the worker's own fetches, and for its tasks' files.
    let incoming = Acceptor::new(listener, open_file_limit() / 2).into_stream();
    let served = redeal_proto::server(security)?
        .serve_with_incoming(InterceptedService::new(service, security.guard()), incoming);
    served
        .await
        .map_err(|error| Error::internal(error).at("the Flight server"))
}

struct BlockService(Arc<BlockStore>);

/// Words a failure to serve blocks. If one map's output is missing, the details name that map.
fn not_served(error: Error) -> Status {
    let missing = match &error.kind {
        ErrorKind::InputLost(maps) => maps.first().copied().map(Attempt::from),
        _ => None,
    };
    let details = missing.map(|map| map.encode_to_vec()).unwrap_or_default();
    Status::with_details(Code::NotFound, error.message, details.into())
}

fn not_offered<T>() -> Reply<T> {
    Err(Status::unimplemented("a redeal worker offers only DoGet"))
}

#[tonic::async_trait]
impl FlightService for BlockService {
    type HandshakeStream = Items<HandshakeResponse>;
    type ListFlightsStream = Items<FlightInfo>;
    type DoGetStream = Items<FlightData>;
    type DoPutStream = Items<PutResult>;
    type DoExchangeStream = Items<FlightData>;
    type DoActionStream = Items<arrow_flight::Result>;
    type ListActionsStream = Items<ActionType>;

    async fn do_get(&self, ticket: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let request = BlockRequest::decode(ticket.into_inner().ticket)
            .map_err(|_| Status::invalid_argument("bad ticket"))?;
        let blocks = self.0.blocks(&request).map_ok(move |block| {
            FlightData::from(if request.compress {
                block.compressed()
            } else {
                block
            })
        });
        Ok(Response::new(blocks.map_err(not_served).boxed()))
    }

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        not_offered()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        not_offered()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        not_offered()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        not_offered()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        not_offered()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        not_offered()
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        not_offered()
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        not_offered()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        not_offered()
    }
}

#[cfg(test)]
mod tests {
    use redeal_proto::{Block, Peers};

    use super::*;
    use crate::BlockSet;
    use crate::scratch::Scratch;

    #[tokio::test]
    async fn blocks_arrive_as_they_were_stored_whether_or_not_they_travel_compressed() {
        let noise = (0..1000_u64)
            .flat_map(|word| xxhash_rust::xxh3::xxh3_64(&word.to_le_bytes()).to_le_bytes());
        let blocks =
            [vec![7; 100_000], noise.collect()].map(|body| Block::new(0, 0, 1, body.into()));
        assert_eq!(
            blocks
                .clone()
                .map(|block| block.compressed().body.len() < 1000),
            [true, false]
        );
        let mut set = BlockSet::new(Scratch::for_test());
        for block in &blocks {
            set.append(block.clone()).unwrap();
        }
        let store = Arc::new(BlockStore::default());
        store.insert(Attempt::default().into(), Arc::new(set));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { serve_flight(listener, store, &Security::default()).await });

        for compress in [false, true] {
            let request = BlockRequest {
                maps: vec![Attempt::default()],
                end_bucket: 1,
                compress,
                ..BlockRequest::default()
            };
            let fetched = Arc::new(Peers::new(Security::default(), None)).fetch(&address, request);
            let bodies: Vec<_> = fetched
                .map_ok(|block| block.body)
                .try_collect()
                .await
                .unwrap();
            assert_eq!(bodies, blocks.clone().map(|block| block.body));
        }
    }
}
