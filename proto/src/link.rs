//! Connections and their settings.

use std::net::SocketAddr;
use std::time::Duration;

use redeal_common::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Server, ServerTlsConfig};

use crate::control_client::ControlClient;
use crate::{MAX_MESSAGE_BYTES, Security};

const STREAM_WINDOW: u32 = 16 << 20;
const CONNECTION_WINDOW: u32 = 256 << 20;
const FRAME_SIZE: u32 = 1 << 20;
/// This many connections may wait to be accepted, as when a scheduler starts many jobs at once.
const BACKLOG: u32 = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Pings find a peer that is frozen or cut off, which never closes its connection.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// A channel that sends the cluster's token with each request.
pub type Authorized = InterceptedService<Channel, Security>;
/// A client of a coordinator's control service.
pub type ControlLink = ControlClient<Authorized>;

impl ControlLink {
    /// Prepares a link to the coordinator at `url`, which connects on first use.
    pub fn to(url: &str, security: &Security) -> Result<Self> {
        Ok(Self::new(channel(url, security)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

/// Returns a channel that connects on first use, and again after a failure.
pub fn channel(url: &str, security: &Security) -> Result<Authorized> {
    let endpoint = Endpoint::from_shared(url.to_owned())
        .ok()
        .filter(|endpoint| matches!(endpoint.uri().scheme_str(), Some("http" | "https")))
        .ok_or_else(|| {
            Error::invalid(format!(
                "'{url}' is not an address of the form http://HOST:PORT"
            ))
        })?;
    let endpoint = if endpoint.uri().scheme_str() == Some("https") {
        endpoint
            .tls_config(security.tls.client())
            .map_err(|error| tls_failed(&error).at(url))?
    } else if security.tls.is_on() {
        let error = Error::invalid(format!("TLS is on, but '{url}' is without it"));
        return Err(error.with_hint("write https://"));
    } else {
        endpoint
    };
    let channel = endpoint
        .tcp_nodelay(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .connect_lazy();
    Ok(InterceptedService::new(channel, security.clone()))
}

/// Returns a gRPC server with redeal's window sizes, and with TLS if the process has a certificate.
pub fn server(security: &Security) -> Result<Server> {
    let server = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE);
    let Some(identity) = security.tls.identity() else {
        return Ok(server);
    };
    let tls = ServerTlsConfig::new()
        .identity(identity)
        .timeout(PING_TIMEOUT);
    server.tls_config(tls).map_err(|error| tls_failed(&error))
}

fn tls_failed(error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |cause| cause.source())
        .last()
        .unwrap_or(error);
    Error::invalid(format!("cannot set up TLS: {cause}"))
}

/// Binds an address. One that other machines can reach needs a token, or the user's word that none
/// is wanted.
pub async fn listen(
    address: &str,
    security: &Security,
    insecure: bool,
) -> Result<(TcpListener, SocketAddr)> {
    let resolved: Vec<SocketAddr> = tokio::net::lookup_host(address)
        .await
        .map_err(|error| {
            Error::invalid(format!(
                "'{address}' is not an address of the form HOST:PORT: {error}"
            ))
        })?
        .collect();
    if !security.has_token()
        && !insecure
        && resolved.iter().any(|address| !address.ip().is_loopback())
    {
        return Err(Error::invalid(format!(
            "{address} can be reached from other machines, and no token is set"
        ))
        .with_hint("set REDEAL_TOKEN to one secret for every process, or pass --insecure"));
    }
    let failed = |error| Error::io(format!("listen on {address}"), &error);
    let listener = bind_first(&resolved).map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}

/// Listens on the first of the addresses that can be bound.
fn bind_first(addresses: &[SocketAddr]) -> std::io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let mut bound = Err(std::io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        bound = bound.or_else(|_| bind(*address));
    }
    bound
}

/// Returns the root cause of a failed call, without tonic's wrapping.
pub fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}
