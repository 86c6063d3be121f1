//! Puts a coordinator on the network.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use redeal_common::Error;
use redeal_proto::control_server::ControlServer;
use redeal_proto::{Acceptor, MAX_MESSAGE_BYTES, Security};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::InterceptorLayer;

use super::flight_sql::{FlightSql, WithSessions};
use super::grpc::ControlService;
use crate::file_budget::FileBudget;
use crate::leadership::Coordinator;

/// This pause before the server stops lets the last events of cancelled jobs reach their clients.
const LINGER: Duration = Duration::from_millis(200);

/// Serves workers, clients and Flight SQL on `control`, and pages and metrics on `http`. It returns
/// after `stop`.
pub async fn serve(
    coordinator: Arc<Coordinator>,
    control: TcpListener,
    http: Option<TcpListener>,
    security: &Security,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let budget = FileBudget::of_this_process();
    let own = ControlServer::new(ControlService(Arc::clone(&coordinator)))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let flight_sql = FlightServiceServer::new(FlightSql::new(Arc::clone(&coordinator)))
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let control = redeal_proto::server(security)?
        .layer(InterceptorLayer::new(security.guard()))
        .add_service(own)
        .add_service(WithSessions::new(flight_sql))
        .serve_with_incoming(Acceptor::new(control, budget.connections).into_stream());
    let http = async {
        let Some(listener) = http else {
            return std::future::pending().await;
        };
        let acceptor = Acceptor::new(listener, budget.page_connections);
        super::http::serve(acceptor, Arc::clone(&coordinator), security).await
    };
    let stopped = async {
        let ended = coordinator.run(stop).await;
        tokio::time::sleep(LINGER).await;
        ended
    };
    tokio::select! {
        served = control => served.map_err(Error::internal),
        served = http => served.map_err(Error::internal),
        ended = stopped => ended,
    }
}
