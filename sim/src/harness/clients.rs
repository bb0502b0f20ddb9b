//! Drives the client machines: the fleets' first, and then those of the gRPC publishers and readers.

use confstorm_client::{CallId, Client, Event as ClientEvent, Input, Output, Transport};
use confstorm_loadgen::content::Seen;
use confstorm_loadgen::ledger::{LEFT_BY_PLAN, Lateness};
use confstorm_loadgen::subscriber::Subscriber;
use confstorm_proto::{Document, Md5, Request, ServerMessage};

use crate::agenda::{Event, Timer, nanos};
use crate::cpu::Job;
use crate::message::{Down, Message, Up};
use crate::network::{Owner, Stage};
use crate::world::World;

#[derive(Default)]
pub struct Clients {
    all: Vec<Driven>,
    /// Whether the fleets' bad habits are on.
    flaky: bool,
    /// By key: the last content that was fetched. Comparing each fetch's bytes would cost more than all the rest.
    identified: Vec<Option<(Md5, Seen)>>,
    outputs: Vec<Output>,
}

struct Driven {
    machine: Client,
    role: Role,
    connection: Option<u32>,
    /// The node of its last dial.
    node: u32,
    /// Whether it has a job in its thread's queue.
    queued: bool,
    /// It looks at its socket and its timer only when it naps.
    dozing: bool,
}

enum Role {
    Subscriber(Subscriber),
    /// `only` is the one node that it knows, if so.
    Caller {
        only: Option<u32>,
        is_ready: bool,
    },
}

impl Clients {
    pub fn machine(&self, client: u32) -> &Client {
        &self.all[client as usize].machine
    }

    pub fn prefetch(&self, client: u32) {
        crate::warming::prefetch(&self.all[client as usize]);
    }

    pub fn is_ready(&self, caller: u32) -> bool {
        matches!(self.all[caller as usize].role, Role::Caller { is_ready: true, .. })
    }
}

impl World {
    /// `callers` is how many more clients will follow.
    pub(super) fn start_fleets(&mut self, callers: usize) {
        self.clients.identified = vec![None; self.plan.key_count() as usize];
        self.clients.all.reserve_exact(self.plan.members.len() + callers);
        for index in 0..self.plan.members.len() {
            let (subscriber, machine) =
                Subscriber::new(&self.plan, index, self.nodes.len(), self.agenda.time());
            self.add_client(machine, Role::Subscriber(subscriber));
        }
    }

    pub(super) fn add_caller(&mut self, machine: Client, only: Option<u32>) -> u32 {
        self.add_client(machine, Role::Caller { only, is_ready: false })
    }

    fn add_client(&mut self, machine: Client, role: Role) -> u32 {
        let client = self.clients.all.len() as u32;
        self.agenda.set(Timer::Client, client, nanos(machine.deadline()));
        self.clients.all.push(Driven {
            machine,
            role,
            connection: None,
            node: 0,
            queued: false,
            dozing: false,
        });
        client
    }

    /// Turns `drop_acks`, `reads_every` and `reconnects_every` on or off.
    pub(super) fn set_flaky(&mut self, flaky: bool) {
        self.clients.flaky = flaky;
        let (plan, now) = (self.plan.clone(), self.agenda.now());
        for (member, client) in plan.members.iter().zip(0..) {
            if let Some(period) = member.fleet.reads_every {
                self.clients.all[client as usize].dozing = flaky;
                self.agenda.plan(if flaky { now + nanos(period.0) } else { now }, Event::Nap(client));
            }
            if let Some(period) = member.fleet.reconnects_every.filter(|_| flaky)
                && let Role::Subscriber(subscriber) = &mut self.clients.all[client as usize].role
            {
                self.agenda.plan(now + nanos(subscriber.first_departure(period.0)), Event::Departure(client));
            }
        }
    }

    pub fn nap(&mut self, client: u32) {
        if let Some(period) =
            self.plan.members[client as usize].fleet.reads_every.filter(|_| self.clients.flaky)
        {
            self.agenda.plan(self.agenda.now() + nanos(period.0), Event::Nap(client));
        }
        self.give_turn(client);
    }

    pub fn depart(&mut self, client: u32) {
        if let Some(period) =
            self.plan.members[client as usize].fleet.reconnects_every.filter(|_| self.clients.flaky)
        {
            self.agenda.plan(self.agenda.now() + nanos(period.0), Event::Departure(client));
            self.tell(client, Input::Disconnected(LEFT_BY_PLAN.into()));
        }
    }

    /// Gives a client an input from its application.
    pub(super) fn tell(&mut self, client: u32, input: Input) {
        self.job = Default::default();
        self.feed(client, input);
        let sent_on = self.finish_turn(client);
        self.charge_senders();
        sent_on.into_iter().for_each(|slot| self.flush(slot, self.agenda.now()));
    }

    pub fn wake_client(&mut self, client: u32) {
        if !self.clients.all[client as usize].dozing {
            self.give_turn(client);
        }
    }

    fn give_turn(&mut self, client: u32) {
        match self.process_of(client) {
            // In a real fleet each has a machine to itself.
            None => self.run_client(client).into_iter().for_each(|slot| self.flush(slot, self.agenda.now())),
            Some(_) if std::mem::replace(&mut self.clients.all[client as usize].queued, true) => {}
            Some(process) => self.begin(process, Job::Client(client)),
        }
    }

    /// Returns its connection, which may have something to send.
    pub fn run_client(&mut self, client: u32) -> Option<u32> {
        let driven = &mut self.clients.all[client as usize];
        driven.queued = false;
        if let Some(slot) = driven.connection
            && let connection = &self.connections[slot as usize]
            && connection.down.is_full()
            && connection.stage == Stage::Open
        {
            // Reading opens the window again.
            self.serve_soon(slot);
        }
        while let Some(slot) = self.clients.all[client as usize].connection
            && let Some(message) =
                self.connections[slot as usize].down.receive(self.agenda.now(), &mut self.spares.1)
        {
            message.count(&mut self.job);
            match message {
                Down::Accepted => self.feed(client, Input::Connected),
                Down::Reply { call, response } => {
                    if self.clients.all[client as usize].machine.profile().transport
                        == (Transport::LongPoll { keep_alive: false })
                    {
                        self.drop_connection(client);
                    }
                    self.feed(client, Input::Reply { call, result: Ok(response) })
                }
                Down::Stream(message) => self.hear(client, message),
                Down::Closed(why) => {
                    self.drop_connection(client);
                    self.feed(client, Input::Disconnected(why.into()))
                }
                Down::Report(_) => {}
            }
        }
        self.finish_turn(client)
    }

    /// Time-outs come last: a reply that is already here is not late.
    fn finish_turn(&mut self, client: u32) -> Option<u32> {
        loop {
            let driven = &self.clients.all[client as usize];
            let deadline = nanos(driven.machine.deadline());
            if deadline > self.agenda.now() {
                self.agenda.set(Timer::Client, client, deadline);
                return driven.connection;
            }
            self.feed(client, Input::Tick);
        }
    }

    fn hear(&mut self, client: u32, message: ServerMessage) {
        let Driven { machine, role, .. } = &mut self.clients.all[client as usize];
        match (&message, role) {
            (ServerMessage::Notify { key, .. }, Role::Subscriber(subscriber)) if self.clients.flaky => {
                if subscriber.ignores()
                    && let Some(slot) = machine.slot_of(&key.key)
                {
                    let ignored = subscriber.ignored(self.agenda.time(), slot);
                    return self.ledger.iter_mut().zip([ignored]).for_each(|(ledger, it)| ledger.record(it));
                }
            }
            (ServerMessage::Reset { .. }, Role::Caller { only: Some(_), .. }) => {}
            (ServerMessage::Reset { redirect: Some((_, node)), .. }, _) => machine.prefer((*node).into()),
            _ => {}
        }
        self.feed(client, Input::Message(message));
    }

    fn feed(&mut self, client: u32, input: Input) {
        let mut outputs = std::mem::take(&mut self.clients.outputs);
        self.clients.all[client as usize].machine.handle(self.agenda.time(), input, &mut outputs);
        for output in outputs.drain(..) {
            let driven = &mut self.clients.all[client as usize];
            match (output, driven.connection) {
                (Output::Event(event), _) => self.observe(client, event),
                (Output::Dial(server), _) => {
                    let only = if let Role::Caller { only, .. } = driven.role { only } else { None };
                    driven.node = only.unwrap_or(server as u32);
                    self.connect(client);
                }
                (Output::HangUp, _) => self.drop_connection(client),
                (Output::Request { call, request }, _) => self.call(client, call, request),
                (Output::Stream(message), Some(slot)) => self.send_up(slot, Up::Stream(message)),
                (Output::Cancel(_), _) if driven.machine.profile().polls() => self.drop_connection(client),
                (Output::Cancel(call), Some(slot)) => self.cancel(slot, call),
                (Output::Stream(_) | Output::Cancel(_), None) => {}
            }
        }
        self.clients.outputs = outputs;
    }

    fn connect(&mut self, client: u32) -> u32 {
        let Driven { machine, node, .. } = &self.clients.all[client as usize];
        let slot = self.dial(Owner::Client(client), *node, !machine.profile().polls());
        self.clients.all[client as usize].connection = Some(slot);
        slot
    }

    fn drop_connection(&mut self, client: u32) {
        self.clients.all[client as usize].connection.take().into_iter().for_each(|slot| self.hang_up(slot));
    }

    fn call(&mut self, client: u32, call: CallId, request: Request) {
        let Driven { machine, connection, .. } = &self.clients.all[client as usize];
        let (polls, connection) = (machine.profile().polls(), *connection);
        let origin = Some(machine.origin()).filter(|origin| polls || origin.tag().is_some()).cloned();
        if let Some(slot) = connection.or_else(|| polls.then(|| self.connect(client))) {
            self.send_up(slot, Up::Request { call: Some(call), request, origin });
        }
    }

    /// The node still does the work, and the client never sees the reply.
    fn cancel(&mut self, slot: u32, cancelled: CallId) {
        let connection = &mut self.connections[slot as usize];
        connection
            .down
            .0
            .retain(|(_, message)| !matches!(message, Down::Reply { call, .. } if *call == cancelled));
        for (_, message) in &mut connection.up.0 {
            if let Up::Request { call, .. } = message {
                call.take_if(|call| *call == cancelled);
            }
        }
    }

    fn observe(&mut self, client: u32, event: ClientEvent) {
        self.trace_event(client, &event);
        let Clients { all, identified, .. } = &mut self.clients;
        match (&mut all[client as usize].role, event) {
            (Role::Subscriber(subscriber), event) => {
                let identify = |subscription: u32, document: Option<&Document>| {
                    let key = self.plan.subscriptions[subscription as usize];
                    let seen =
                        match (document.map(|document| &document.content), &mut identified[key as usize]) {
                            (None, _) => Seen::Absent,
                            (Some(content), Some((md5, seen))) if *md5 == content.md5() => *seen,
                            (Some(content), last) => {
                                last.insert((content.md5(), self.plan.identify(key, Some(content.text())))).1
                            }
                        };
                    (seen, Lateness::default())
                };
                if let Some(ledger) = &mut self.ledger
                    && let Some(observation) = subscriber.observe(self.agenda.time(), event, identify)
                {
                    ledger.record(observation);
                }
            }
            (Role::Caller { is_ready, .. }, ClientEvent::Ready { .. }) => *is_ready = true,
            (Role::Caller { is_ready, .. }, ClientEvent::Down { .. } | ClientEvent::Leaving) => {
                *is_ready = false
            }
            (_, ClientEvent::Answer { token, result }) => self.senders.answers.push_back((token, result)),
            _ => {}
        }
    }
}
