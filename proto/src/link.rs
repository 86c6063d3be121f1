//! Connections: their settings, and the token that guards them.

use std::net::SocketAddr;
use std::time::Duration;

use redeal_common::{Error, Hasher, Result};
use tokio::net::TcpListener;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Status};

use crate::MAX_MESSAGE_BYTES;
use crate::control_client::ControlClient;

const STREAM_WINDOW: u32 = 16 << 20;
const CONNECTION_WINDOW: u32 = 256 << 20;
const FRAME_SIZE: u32 = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Pings find a peer that is frozen or cut off, which never closes its connection.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(20);

/// The secret that the processes of a cluster share, if they have one.
#[derive(Clone, Default)]
pub struct Token(Option<AsciiMetadataValue>);

impl Token {
    pub fn new(secret: Option<&str>) -> Result<Self> {
        let header = secret.filter(|secret| !secret.is_empty()).map(|secret| format!("Bearer {secret}").parse());
        header.transpose().map(Self).map_err(|_| Error::invalid("REDEAL_TOKEN must be printable ASCII"))
    }

    /// The interceptor of a server that asks for this token.
    pub fn guard(&self) -> impl Interceptor + Clone + use<> {
        // Comparing digests takes a time that says nothing about the secret.
        let digest = |value: &AsciiMetadataValue| Hasher::default().raw(value.as_bytes()).finish();
        let expected = self.0.as_ref().map(digest);
        move |request: Request<()>| {
            if expected.is_some() && request.metadata().get("authorization").map(digest) != expected {
                return Err(Status::unauthenticated("REDEAL_TOKEN is missing or wrong"));
            }
            Ok(request)
        }
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

pub type Authorized = InterceptedService<Channel, Token>;
pub type ControlLink = ControlClient<Authorized>;

impl ControlLink {
    pub fn to(url: &str, token: &Token) -> Result<Self> {
        Ok(Self::new(channel(url, token)?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

/// A channel that connects on first use, and again after a failure.
pub fn channel(url: &str, token: &Token) -> Result<Authorized> {
    let endpoint = Endpoint::from_shared(url.to_owned())
        .ok()
        .filter(|endpoint| endpoint.uri().scheme_str() == Some("http"))
        .ok_or_else(|| Error::invalid(format!("'{url}' is not an address of the form http://HOST:PORT")))?;
    let channel = endpoint
        .tcp_nodelay(true)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .connect_lazy();
    Ok(InterceptedService::new(channel, token.clone()))
}

pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(FRAME_SIZE)
}

/// Binds an address. One that other machines can reach needs a token, or the user's word that none is wanted.
pub async fn listen(address: &str, token: &Token, insecure: bool) -> Result<(TcpListener, SocketAddr)> {
    let resolved: Vec<SocketAddr> = tokio::net::lookup_host(address)
        .await
        .map_err(|error| Error::invalid(format!("'{address}' is not an address of the form HOST:PORT: {error}")))?
        .collect();
    if token.0.is_none() && !insecure && resolved.iter().any(|address| !address.ip().is_loopback()) {
        return Err(Error::invalid(format!("{address} can be reached from other machines, and no token is set"))
            .with_hint("set REDEAL_TOKEN to one secret for every process, or pass --insecure"));
    }
    let failed = |error| Error::io(format!("listen on {address}"), &error);
    let listener = TcpListener::bind(&resolved[..]).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}

/// The root cause of a failed call, without tonic's wrapping.
pub fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    causes.last().map_or_else(|| status.message().to_owned(), ToString::to_string)
}
