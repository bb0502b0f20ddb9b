//! Runs a [`Client`] over real sockets, with one task for its connection, its calls and its timers.

mod caller;
mod documents;
mod transport;

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use confstorm_proto::{Envelope, STREAM_PATH, ServerMessage, UNARY_PATH};
use confstorm_wire::{Alarm, Clock};
use futures_util::future::BoxFuture;
use http::uri::{InvalidUri, Uri};
use parking_lot::RwLock;

use crate::{Client, Event, Input, Output, Profile};
pub use caller::Caller;
use transport::{Transport, TransportError};

/// The application around a client.
pub trait Host {
    fn event(&mut self, now: Duration, event: Event);

    /// The next [`Input::Watch`] or [`Input::Call`]. `None` stops the client.
    fn poll_input(&mut self, _: &mut Context<'_>) -> Poll<Option<Input>> {
        Poll::Pending
    }

    /// Whether a notification reaches the client. A load test says no to imitate a lost one.
    fn hears(&mut self, _now: Duration, _slot: usize) -> bool {
        true
    }
}

/// The servers that a group of clients uses, and what they send with every call.
pub struct ServerList {
    endpoints: Vec<Arc<Endpoint>>,
    envelope: RwLock<Envelope>,
}

#[derive(Debug)]
struct Endpoint {
    address: SocketAddr,
    unary: Uri,
    stream: Uri,
}

impl ServerList {
    /// Takes the servers' gRPC addresses.
    pub fn new(addresses: &[SocketAddr], profile: &Profile) -> Result<Self, InvalidUri> {
        let endpoint = |&address| -> Result<_, InvalidUri> {
            let uri = |path| format!("http://{address}{path}").parse();
            Ok(Arc::new(Endpoint { address, unary: uri(UNARY_PATH)?, stream: uri(STREAM_PATH)? }))
        };
        let epoch_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Ok(Self {
            endpoints: addresses.iter().map(endpoint).collect::<Result<_, _>>()?,
            envelope: RwLock::new(Envelope::java(&profile.client_ip, "confstorm", epoch_ms)),
        })
    }

    /// Every later call of every client on this list carries it.
    pub fn set_token(&self, token: &str) {
        self.envelope.write().set_token(token);
    }

    pub fn count(&self) -> usize {
        self.endpoints.len()
    }
}

/// Runs until the host says stop, or the future is dropped.
pub fn drive(
    client: Client,
    servers: Arc<ServerList>,
    clock: Clock,
    host: impl Host,
) -> impl Future<Output = ()> {
    let (alarm, inbox, outbox) = (Alarm::new(clock), Vec::new(), Vec::new());
    let mut driver =
        Driver { client, host, servers, clock, alarm, connection: Connection::None, inbox, outbox };
    poll_fn(move |cx| driver.poll(cx))
}

struct Driver<H> {
    client: Client,
    host: H,
    servers: Arc<ServerList>,
    clock: Clock,
    alarm: Alarm,
    connection: Connection,
    inbox: Vec<Input>,
    outbox: Vec<Output>,
}

enum Connection {
    None,
    Dialling(BoxFuture<'static, Result<Box<Transport>, TransportError>>),
    Open(Box<Transport>),
}

impl<H: Host> Driver<H> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            while let Poll::Ready(input) = self.host.poll_input(cx) {
                let Some(input) = input else { return Poll::Ready(()) };
                self.feed(self.clock.now(), input);
            }
            self.poll_connection(cx);
            // Time-outs come last: a reply that is already here is not late.
            if self.inbox.is_empty() {
                std::task::ready!(self.alarm.poll(cx, Some(self.client.deadline())));
                self.inbox.push(Input::Tick);
            }
            let (now, mut inbox) = (self.clock.now(), std::mem::take(&mut self.inbox));
            for input in inbox.drain(..) {
                if !self.feed(now, input) {
                    break;
                }
            }
            self.inbox = inbox;
        }
    }

    fn poll_connection(&mut self, cx: &mut Context<'_>) {
        let outcome = match &mut self.connection {
            Connection::None => Ok(()),
            Connection::Dialling(dial) => match dial.as_mut().poll(cx) {
                Poll::Pending => Ok(()),
                Poll::Ready(dialled) => dialled.map(|transport| {
                    self.connection = Connection::Open(transport);
                    self.inbox.push(Input::Connected);
                }),
            },
            Connection::Open(transport) => transport.exchange(&mut self.inbox),
        };
        if let Err(error) = outcome {
            self.connection = Connection::None;
            self.inbox.push(Input::Disconnected(error.to_string().into()));
        }
    }

    /// Returns false if the client hung up, which makes the connection's other inputs void.
    fn feed(&mut self, now: Duration, input: Input) -> bool {
        if let Input::Message(ServerMessage::Notify { key, .. }) = &input
            && self.client.slot_of(&key.key).is_some_and(|slot| !self.host.hears(now, slot))
        {
            return true;
        }
        self.client.handle(now, input, &mut self.outbox);
        let mut connected = true;
        for output in self.outbox.drain(..) {
            match (output, &mut self.connection) {
                (Output::Event(event), _) => self.host.event(now, event),
                (Output::Dial(server), connection) => {
                    *connection = Connection::Dialling(Box::pin(Transport::dial(
                        self.servers.endpoints[server].clone(),
                    )));
                }
                (Output::HangUp, connection) => {
                    // One last turn sends what is queued, such as the answer to a reset.
                    if let Connection::Open(mut transport) = std::mem::replace(connection, Connection::None) {
                        let _ = transport.exchange(&mut Vec::new());
                    }
                    connected = false;
                }
                (Output::Request { call, request }, Connection::Open(transport)) => {
                    transport.request(call, request.encode(&self.servers.envelope.read()).to_frame());
                }
                (Output::Stream(message), Connection::Open(transport)) => {
                    transport.stream(message.encode().to_frame())
                }
                (Output::Cancel(call), Connection::Open(transport)) => transport.cancel(call),
                // The client is about to hear that the connection has gone.
                (Output::Request { .. } | Output::Stream(_) | Output::Cancel(_), _) => {}
            }
        }
        connected
    }
}
