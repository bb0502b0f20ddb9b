//! Runs a [`Client`] with one task for its connection, its calls and its timers.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use confstorm_proto::{Origin, ServerMessage};
use confstorm_wire::{Alarm, Clock};
use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

use super::ServerList;
use super::grpc::Grpc;
use super::polling::Polling;
use crate::{Client, Event, Input, Output, Transport};

/// The application around a client.
pub trait Host {
    fn event(&mut self, now: Duration, event: Event);

    /// The next [`Input::Watch`], [`Input::Unwatch`] or [`Input::Call`], or an [`Input::Disconnected`] to hang up.
    /// `None` stops the client.
    fn poll_input(&mut self, _: &mut Context<'_>) -> Poll<Option<Input>> {
        Poll::Pending
    }

    /// Whether a notification reaches the client. A load test says no to imitate a lost one.
    fn hears(&mut self, _now: Duration, _slot: usize) -> bool {
        true
    }

    /// What to declare on a gRPC connection that has this address. `None` keeps the client's origin.
    fn origin(&self, _own_ip: IpAddr) -> Option<Origin> {
        None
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
    Dialling(BoxFuture<'static, Result<Connection, String>>),
    Grpc(Box<Grpc>),
    Polling(Box<Polling>),
}

fn text(error: impl ToString) -> String {
    error.to_string()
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
                Poll::Ready(dialled) => dialled.map(|connection| {
                    if let Connection::Grpc(grpc) = &connection
                        && let Some(origin) = self.host.origin(grpc.own_ip)
                    {
                        self.client.set_origin(origin);
                    }
                    self.connection = connection;
                    self.inbox.push(Input::Connected);
                }),
            },
            Connection::Grpc(grpc) => grpc.exchange(&mut self.inbox).map_err(text),
            Connection::Polling(polling) => polling.exchange(cx, &mut self.inbox).map_err(text),
        };
        if let Err(error) = outcome {
            self.connection = Connection::None;
            self.inbox.push(Input::Disconnected(error.into()));
        }
    }

    /// Returns false if the client hung up, which makes the connection's other inputs void.
    fn feed(&mut self, now: Duration, input: Input) -> bool {
        if let Input::Message(ServerMessage::Notify { key, .. }) = &input
            && self.client.slot_of(&key.key).is_some_and(|slot| !self.host.hears(now, slot))
        {
            return true;
        }
        if let Input::Message(ServerMessage::Reset { redirect: Some((host, port)), .. }) = &input
            && let Some(server) = self.servers.find(host, *port)
        {
            self.client.prefer(server);
        }
        self.client.handle(now, input, &mut self.outbox);
        let mut connected = true;
        for output in self.outbox.drain(..) {
            match (output, &mut self.connection) {
                (Output::Event(event), _) => self.host.event(now, event),
                (Output::Dial(server), connection) => {
                    let (servers, profile) = (&self.servers, self.client.profile());
                    *connection = Connection::Dialling(match profile.transport {
                        Transport::Grpc(_) => Box::pin(
                            Grpc::dial(servers.endpoints[server].clone(), profile.pings)
                                .map_ok(Connection::Grpc)
                                .map_err(text),
                        ),
                        Transport::LongPoll { keep_alive } => Box::pin(
                            Polling::dial(servers.clone(), server, keep_alive)
                                .map_ok(Connection::Polling)
                                .map_err(text),
                        ),
                    });
                }
                (Output::HangUp, connection) => {
                    // One last turn sends what is queued, such as the answer to a reset.
                    if let Connection::Grpc(mut grpc) = std::mem::replace(connection, Connection::None) {
                        let _ = grpc.exchange(&mut Vec::new());
                    }
                    connected = false;
                }
                (Output::Request { call, request }, Connection::Grpc(grpc)) => {
                    grpc.request(
                        call,
                        request.encode(&self.servers.envelope.read(), self.client.origin()).to_frame(),
                    );
                }
                (Output::Request { call, request }, Connection::Polling(polling)) => {
                    polling.request(call, request, self.client.origin().clone());
                }
                (Output::Stream(message), Connection::Grpc(grpc)) => grpc.stream(message.encode().to_frame()),
                (Output::Cancel(call), Connection::Grpc(grpc)) => grpc.cancel(call),
                (Output::Cancel(call), Connection::Polling(polling)) => polling.cancel(call),
                // The client is about to hear that the connection has gone.
                (Output::Request { .. } | Output::Stream(_) | Output::Cancel(_), _) => {}
            }
        }
        connected
    }
}
