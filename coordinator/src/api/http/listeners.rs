//! Hands connections to the HTTP server, with or without TLS. No route needs a peer's address.

use std::time::Duration;

use axum::serve::Listener;
use redeal_proto::{Acceptor, Connection};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;

pub(super) struct PlainListener(pub Acceptor);

impl Listener for PlainListener {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        (self.0.accept().await, ())
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The listener accepts connections whose handshake succeeds. One that stalls holds up no other.
pub(super) struct TlsListener {
    tcp: Acceptor,
    tls: TlsAcceptor,
    handshakes: JoinSet<Option<TlsStream<Connection>>>,
}

impl TlsListener {
    pub fn new(tcp: Acceptor, tls: TlsAcceptor) -> Self {
        Self {
            tcp,
            tls,
            handshakes: JoinSet::new(),
        }
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<Connection>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            let has_room = self.handshakes.len() < MAX_HANDSHAKES;
            tokio::select! {
                connection = self.tcp.accept(), if has_room => {
                    let handshake = timeout(HANDSHAKE_WAIT, self.tls.accept(connection));
                    // A handshake that fails concerns only its client, which sees the failure.
                    self.handshakes.spawn(async move { handshake.await.ok()?.ok() });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return (connection, ());
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<()> {
        Ok(())
    }
}
