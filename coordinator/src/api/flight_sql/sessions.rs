//! Keeps the sessions of Flight SQL clients, which know theirs by a cookie.
//!
//! A client without the cookie is given one with each answer. By sending it back, the client shows
//! that it keeps cookies. Until then, a call that only changes the session is refused, so no `USE` is
//! accepted and then lost. A temporary definition that comes with another statement is kept all the
//! same, in case the cookie comes back. The cookie also says whether its session has been opened, so
//! that a session which is gone is never taken for a new one.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Instant;

use futures::FutureExt;
use futures::future::BoxFuture;
use redeal_client::Session;
use redeal_common::{Error, Result};
use tonic::codegen::Service;
use tonic::codegen::http::{self, HeaderMap, HeaderValue, header};
use tonic::server::NamedService;
use uuid::Uuid;

const COOKIE: &str = "arrow_flight_session_id";
const OPEN: &str = "open.";
/// A further session takes the place of the one that has been idle for longest.
const MAX_SESSIONS: usize = 4096;

struct Kept {
    session: Session,
    /// The client has sent its cookie back. Other sessions are the first to make room.
    is_claimed: bool,
    last_use: Instant,
}

#[derive(Clone, Default)]
struct Sessions(Arc<Mutex<HashMap<Uuid, Kept>>>);

impl Sessions {
    fn all(&self) -> MutexGuard<'_, HashMap<Uuid, Kept>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a request's cookie says.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cookie {
    id: Uuid,
    is_open: bool,
}

impl Cookie {
    fn in_headers(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(header::COOKIE).iter();
        let mut pairs = lines
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'));
        let value = pairs.find_map(|pair| pair.trim().strip_prefix(COOKIE)?.strip_prefix('='))?;
        Some(Self {
            id: value.trim_start_matches(OPEN).parse().ok()?,
            is_open: value.starts_with(OPEN),
        })
    }

    fn unused() -> Self {
        Self {
            id: Uuid::new_v4(),
            is_open: false,
        }
    }

    fn as_header(self) -> Option<HeaderValue> {
        let mark = if self.is_open { OPEN } else { "" };
        format!("{COOKIE}={mark}{}", self.id).parse().ok()
    }
}

/// The client that has made one request. Every request has one among its extensions.
#[derive(Clone)]
pub(super) struct Caller {
    sessions: Sessions,
    sent: Option<Cookie>,
    /// The cookie that the client is to have after the request.
    next: Arc<Mutex<Cookie>>,
}

impl Caller {
    pub fn of(extensions: &http::Extensions) -> Result<Self> {
        let caller = extensions.get::<Self>().cloned();
        caller.ok_or_else(|| Error::internal("a request has no caller"))
    }

    fn next(&self) -> MutexGuard<'_, Cookie> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns a copy of the client's session, if it has opened one.
    pub fn session(&self) -> Result<Option<Session>> {
        let Some(cookie) = self.sent else {
            return Ok(None);
        };
        match self.sessions.all().get_mut(&cookie.id) {
            Some(kept) => {
                kept.is_claimed = true;
                kept.last_use = Instant::now();
                Ok(Some(kept.session.clone()))
            }
            None if cookie.is_open => Err(Error::data(
                "the session has ended, and its settings and temporary views are gone",
            )
            .with_hint("connect again, and repeat the SET, USE and CREATE TEMPORARY statements")),
            None => Ok(None),
        }
    }

    /// Fails unless the client has shown that it would find a session again.
    pub fn check_keeps_cookies(&self) -> Result<()> {
        if self.sent.is_some() {
            return Ok(());
        }
        Err(Error::invalid(
            "without a session, a SET, a USE or a temporary definition lasts only for the call \
             that it is part of",
        )
        .with_hint(
            "send back the cookie of any earlier answer, this one's too; in ADBC, set \
             adbc.flight.sql.rpc.with_cookie_middleware to true. \
             Or put it before a statement, as in: USE sales; SELECT * FROM t",
        ))
    }

    /// Opens or replaces the client's session.
    pub fn keep(&self, session: Session) {
        let kept = Kept {
            session,
            is_claimed: self.sent.is_some(),
            last_use: Instant::now(),
        };
        let mut all = self.sessions.all();
        all.insert(self.next().id, kept);
        let worth = |kept: &Kept| (kept.is_claimed, kept.last_use);
        if all.len() > MAX_SESSIONS
            && let Some((&idlest, _)) = all.iter().min_by_key(|(_, kept)| worth(kept))
        {
            all.remove(&idlest);
        }
        self.next().is_open = true;
    }

    /// Ends the client's session. Its next calls have the defaults.
    pub fn close(&self) {
        if let Some(cookie) = self.sent {
            self.sessions.all().remove(&cookie.id);
        }
        *self.next() = Cookie::unused();
    }
}

/// Gives each request of a service its [`Caller`], and each answer the cookie that it needs.
#[derive(Clone)]
pub(crate) struct WithSessions<S> {
    service: S,
    sessions: Sessions,
}

impl<S> WithSessions<S> {
    pub fn new(service: S) -> Self {
        Self {
            service,
            sessions: Sessions::default(),
        }
    }
}

impl<S: NamedService> NamedService for WithSessions<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, Asked, Answer> Service<http::Request<Asked>> for WithSessions<S>
where
    S: Service<http::Request<Asked>, Response = http::Response<Answer>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Asked>) -> Self::Future {
        let sent = Cookie::in_headers(request.headers());
        let caller = Caller {
            sessions: self.sessions.clone(),
            sent,
            next: Arc::new(Mutex::new(sent.unwrap_or_else(Cookie::unused))),
        };
        request.extensions_mut().insert(caller.clone());
        let answer = self.service.call(request);
        async move {
            let mut response = answer.await?;
            let next = *caller.next();
            if sent != Some(next)
                && let Some(cookie) = next.as_header()
            {
                response.headers_mut().append(header::SET_COOKIE, cookie);
            }
            Ok(response)
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests {
    use redeal_client::SessionOptions;

    use super::*;

    #[test]
    fn the_idlest_session_makes_room_and_its_client_is_told() {
        let sessions = Sessions::default();
        let open = |_| {
            let cookie = Cookie {
                is_open: true,
                ..Cookie::unused()
            };
            let caller = Caller {
                sessions: sessions.clone(),
                sent: Some(cookie),
                next: Arc::new(Mutex::new(cookie)),
            };
            caller.keep(Session::new(SessionOptions::default()));
            caller
        };
        let callers: Vec<_> = (0..MAX_SESSIONS).map(open).collect();
        callers[0].session().unwrap();
        open(0);
        assert!(callers[1].session().is_err());
        assert!(callers[0].session().unwrap().is_some());
        assert_eq!(sessions.all().len(), MAX_SESSIONS);
    }
}
