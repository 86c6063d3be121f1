//! Accepts connections without using up the file descriptors that jobs need.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::transport::server::{Connected, TcpConnectInfo, TcpIncoming};

/// After a failed accept the connection is still queued, so another try at once would spin.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// Probes free the connection of a peer that has vanished without closing it.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// An acceptor keeps a bounded number of connections open. Further ones wait in the system's queue.
pub struct Acceptor {
    incoming: TcpIncoming,
    most: usize,
    places: Arc<Semaphore>,
    last_warning: Option<Instant>,
}

impl Acceptor {
    /// Takes up to `most` connections at once from the listener.
    pub fn new(listener: TcpListener, most: usize) -> Self {
        let incoming = TcpIncoming::from(listener)
            .with_nodelay(Some(true))
            .with_keepalive(Some(KEEPALIVE_IDLE))
            .with_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        Self {
            incoming,
            most,
            places: Arc::new(Semaphore::new(most)),
            last_warning: None,
        }
    }

    /// Returns the address that is listened on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.incoming.local_addr()
    }

    /// Waits for the next connection, through any failure. Dropping the future loses none.
    pub async fn accept(&mut self) -> Connection {
        loop {
            match self.try_accept().await {
                Ok(connection) => return connection,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.warn(&format!("cannot accept a connection: {error}"));
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn try_accept(&mut self) -> io::Result<Connection> {
        if self.places.available_permits() == 0 {
            self.warn(&format!(
                "further connections wait, since {} are open; to take more, raise the hard limit \
                 on open files, `ulimit -Hn`",
                self.most
            ));
        }
        let place = Arc::clone(&self.places).acquire_owned().await;
        let place = place.map_err(io::Error::other)?;
        let stream = self.incoming.next().await;
        Ok(Connection {
            stream: stream.ok_or(io::ErrorKind::NotConnected)??,
            _place: place,
        })
    }

    fn warn(&mut self, warning: &str) {
        let is_due = |last: Instant| last.elapsed() > WARNING_INTERVAL;
        if self.last_warning.is_none_or(is_due) {
            tracing::warn!("{warning}");
            self.last_warning = Some(Instant::now());
        }
    }

    /// Returns the connections in the form that a gRPC server takes. The stream never fails.
    pub fn into_stream(self) -> impl Stream<Item = io::Result<Connection>> {
        futures::stream::unfold(self, |mut acceptor| async move {
            let connection = acceptor.accept().await;
            Some((Ok(connection), acceptor))
        })
    }
}

/// An accepted connection, which counts against its [`Acceptor`]'s bound until it is dropped.
pub struct Connection {
    stream: TcpStream,
    _place: OwnedSemaphorePermit,
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.connect_info()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
