//! Plain calls over a connection that keeps itself registered.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use confstorm_proto::{Origin, Request, Response};
use confstorm_wire::Clock;
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use super::{Host, ServerList, drive};
use crate::{CallError, Client, Event, Input};

/// Calls that the connection's task has not yet seen. Past it, `call` waits.
const QUEUE: usize = 1024;

type Answer = oneshot::Sender<Result<Response, CallError>>;

#[derive(Debug)]
struct Status {
    /// Connected, or why not.
    link: Result<(), Arc<str>>,
    /// Connections and attempts that have ended.
    losses: u64,
}

/// Owns a client's task, which ends when this is dropped.
#[derive(Debug)]
pub struct Caller {
    requests: mpsc::Sender<(Request, Answer)>,
    status: watch::Receiver<Status>,
    task: AbortHandle,
}

impl Caller {
    pub fn spawn(client: Client, servers: Arc<ServerList>, clock: Clock) -> Self {
        Self::spawn_with(client, servers, clock, ())
    }

    /// `watcher` is the host for everything but the calls.
    pub fn spawn_with(
        client: Client,
        servers: Arc<ServerList>,
        clock: Clock,
        watcher: impl Host + Send + 'static,
    ) -> Self {
        let (requests, inbox) = mpsc::channel(QUEUE);
        let (report, status) = watch::channel(Status { link: Err("no answer".into()), losses: 0 });
        let host = CallerHost { watcher, inbox, report, answers: HashMap::default(), last_token: 0 };
        Self { requests, status, task: tokio::spawn(drive(client, servers, clock, host)).abort_handle() }
    }

    pub fn is_connected(&self) -> bool {
        self.status.borrow().link.is_ok()
    }

    /// Waits for a registered connection, for at most this long and this many attempts. The error is why
    /// the last one failed.
    pub async fn connected(&self, patience: Duration, attempts: u64) -> Result<(), Arc<str>> {
        let (mut status, give_up) =
            (self.status.clone(), self.status.borrow().losses.saturating_add(attempts));
        let settled = status.wait_for(|status| status.link.is_ok() || status.losses >= give_up);
        drop(tokio::time::timeout(patience, settled).await);
        self.status.borrow().link.clone()
    }

    /// Sends the request once, and waits until it is answered or its connection drops.
    pub async fn call(&self, request: Request) -> Result<Response, CallError> {
        let (answer, answered) = oneshot::channel();
        self.requests.send((request, answer)).await.map_err(|_| CallError::not_connected())?;
        answered.await.unwrap_or_else(|_| Err(CallError::lost("no answer came")))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Host for () {
    fn event(&mut self, _: Duration, _: Event) {}
}

struct CallerHost<H> {
    watcher: H,
    inbox: mpsc::Receiver<(Request, Answer)>,
    report: watch::Sender<Status>,
    answers: HashMap<u64, Answer>,
    last_token: u64,
}

impl<H: Host> Host for CallerHost<H> {
    fn event(&mut self, now: Duration, event: Event) {
        match event {
            Event::Ready { .. } => self.report.send_modify(|status| status.link = Ok(())),
            Event::Leaving => self.report.send_modify(|status| status.link = Err("reconnecting".into())),
            Event::Down { reason } => self
                .report
                .send_modify(|status| *status = Status { link: Err(reason), losses: status.losses + 1 }),
            Event::Answer { token, result } => {
                drop(self.answers.remove(&token).map(|answer| answer.send(result)))
            }
            other => self.watcher.event(now, other),
        }
    }

    fn origin(&self, own_ip: IpAddr) -> Option<Origin> {
        self.watcher.origin(own_ip)
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Input>> {
        if let ready @ Poll::Ready(_) = self.watcher.poll_input(cx) {
            return ready;
        }
        self.inbox.poll_recv(cx).map(|next| {
            let (request, answer) = next?;
            self.last_token += 1;
            self.answers.insert(self.last_token, answer);
            Some(Input::Call { token: self.last_token, request })
        })
    }
}
