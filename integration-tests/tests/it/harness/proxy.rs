//! A proxy between redeal and MinIO, which sees each request and spoils those that a test picks.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};

/// What the proxy does to a request in place of passing it on and its answer back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The request has no effect, and is answered with "503 Slow Down".
    Throttle,
    /// The request has no effect, and is answered with a server error.
    ServerError,
    /// The request has no effect, and is not answered.
    Reset,
    /// The request takes effect, and is answered with a server error.
    ErrorAfterwards,
    /// The request takes effect, and is not answered.
    ResetAfterwards,
    /// The request has no effect, and is answered with success.
    FalseSuccess,
    /// The request is refused and sent back whole, as S3 does when it rejects a signature.
    Echo,
    /// The answer to a request to assume a role names that role, as Amazon's does and MinIO's does
    /// not.
    NamedRole,
}

type Rule = Box<dyn FnMut(&str) -> Option<Mishap> + Send>;

type Route = Arc<dyn Fn(&str) -> String + Send + Sync>;

struct State {
    rule: Rule,
    seen: Vec<SeenRequest>,
}

struct SeenRequest {
    /// The request line and the headers, in lower case.
    head: String,
    mishap: Option<Mishap>,
}

/// An HTTP proxy on loopback. It takes no more connections once it is dropped.
pub struct Proxy {
    pub address: String,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    /// Starts a proxy that passes every request on to the address `target`.
    pub fn to(target: &str) -> Self {
        let target = target.to_owned();
        Self::routing(move |_| target.clone())
    }

    /// Starts a proxy that picks each request's target from the request's head.
    pub fn routing(route: impl Fn(&str) -> String + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(Mutex::new(State {
            rule: Box::new(|_| None),
            seen: Vec::new(),
        }));
        let route: Route = Arc::new(route);
        let weak_state = Arc::downgrade(&state);
        std::thread::spawn(move || accept(&listener, &route, &weak_state));
        Self { address, state }
    }

    /// Sets the rule that picks each request's mishap from the request's head, in lower case.
    pub fn spoil(&self, rule: impl FnMut(&str) -> Option<Mishap> + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    /// How many requests the proxy has spoiled.
    pub fn mishaps(&self) -> usize {
        let state = self.state.lock().unwrap();
        let spoiled = state.seen.iter().filter(|seen| seen.mishap.is_some());
        spoiled.count()
    }

    /// How many requests had a head, in lower case, for which `chosen` holds.
    pub fn count(&self, chosen: impl Fn(&str) -> bool) -> usize {
        let state = self.state.lock().unwrap();
        state.seen.iter().filter(|seen| chosen(&seen.head)).count()
    }
}

/// Whether the head is that of a put into a Delta log.
pub fn is_commit(head: &str) -> bool {
    head.starts_with("put ") && head.contains("/_delta_log/")
}

fn accept(listener: &TcpListener, route: &Route, state: &Weak<Mutex<State>>) {
    for client in listener.incoming().flatten() {
        let Some(state) = state.upgrade() else {
            return;
        };
        let route = Arc::clone(route);
        std::thread::spawn(move || serve(&client, &route, &state));
    }
}

struct Request {
    head: String,
    body: Vec<u8>,
}

impl Request {
    /// Reads one request, or returns `None` if the client hangs up before the end of the head.
    fn read(client: &TcpStream) -> io::Result<Option<Self>> {
        let mut reader = BufReader::new(client);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Ok(None);
            }
        }
        let length = head
            .to_lowercase()
            .lines()
            .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        reader.read_exact(&mut body)?;
        Ok(Some(Self { head, body }))
    }

    /// Sends the request to the server, and returns the server's whole reply.
    fn forward(&self, target: &str) -> io::Result<Vec<u8>> {
        let head = self.head.replacen("\r\n", "\r\nConnection: close\r\n", 1);
        let mut server = TcpStream::connect(target)?;
        server.write_all(&[head.as_bytes(), &self.body].concat())?;
        let mut reply = Vec::new();
        server.read_to_end(&mut reply)?;
        Ok(reply)
    }
}

/// Serves one request. The connection then closes.
fn serve(mut client: &TcpStream, route: &Route, state: &Mutex<State>) -> io::Result<()> {
    let Some(request) = Request::read(client)? else {
        return Ok(());
    };
    let target = &route(&request.head);
    let mishap = {
        let head = request.head.to_lowercase();
        let mut state = state.lock().unwrap();
        let mishap = (state.rule)(&head);
        state.seen.push(SeenRequest { head, mishap });
        mishap
    };
    let Some(mishap) = mishap else {
        return client.write_all(&request.forward(target)?);
    };

    if matches!(mishap, Mishap::ErrorAfterwards | Mishap::ResetAfterwards) {
        request.forward(target)?;
    }
    match mishap {
        Mishap::Reset | Mishap::ResetAfterwards => Ok(()),
        Mishap::Throttle => {
            let error = "<Error><Code>SlowDown</Code></Error>";
            answer(client, "503 Slow Down", error)
        }
        Mishap::ServerError | Mishap::ErrorAfterwards => {
            let error = "<Error><Code>InternalError</Code></Error>";
            answer(client, "500 Oops", error)
        }
        Mishap::FalseSuccess => answer(client, "200 OK", ""),
        Mishap::NamedRole => {
            let reply = String::from_utf8(request.forward(target)?).unwrap();
            let (_, body) = reply.split_once("\r\n\r\n").unwrap();
            let named = "<Arn>arn:aws:sts::0:assumed-role/test/test</Arn>";
            answer(client, "200 OK", &body.replace("<Arn></Arn>", named))
        }
        Mishap::Echo => {
            let head = request.head;
            let error = format!(
                "<Error><Code>SignatureDoesNotMatch</Code><Request>{head}</Request></Error>"
            );
            answer(client, "403 Forbidden", &error)
        }
    }
}

fn answer(mut client: &TcpStream, status: &str, body: &str) -> io::Result<()> {
    let length = body.len();
    write!(
        client,
        "HTTP/1.1 {status}\r\nETag: \"0\"\r\nConnection: close\r\n\
         Content-Length: {length}\r\n\r\n{body}"
    )
}
