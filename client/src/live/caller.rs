//! Plain calls over a connection that keeps itself registered.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use confstorm_proto::{Request, Response};
use confstorm_wire::Clock;
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;

use super::{Host, ServerList, drive};
use crate::{CallError, Client, Event, Input};

/// Calls that the connection's task has not yet seen. Past it, `call` waits.
const QUEUE: usize = 1024;

type Answer = oneshot::Sender<Result<Response, CallError>>;
/// Connected, or why not.
type Status = Result<(), Arc<str>>;

/// Owns a client's task, which ends when this is closed or dropped.
#[derive(Debug)]
pub struct Caller {
    requests: mpsc::Sender<(Request, Answer)>,
    status: watch::Receiver<Status>,
    task: AbortHandle,
}

impl Caller {
    pub fn spawn(client: Client, servers: Arc<ServerList>, clock: Clock) -> Self {
        let (requests, inbox) = mpsc::channel(QUEUE);
        let (report, status) = watch::channel(Err("no answer".into()));
        let host = CallerHost { inbox, report, answers: HashMap::default(), last_token: 0 };
        Self { requests, status, task: tokio::spawn(drive(client, servers, clock, host)).abort_handle() }
    }

    pub fn is_connected(&self) -> bool {
        self.status.borrow().is_ok()
    }

    /// Waits for a registered connection. The error is why the last attempt failed.
    pub async fn connected(&self, patience: Duration) -> Result<(), Arc<str>> {
        let mut status = self.status.clone();
        let _ = tokio::time::timeout(patience, status.wait_for(Result::is_ok)).await;
        self.status.borrow().clone()
    }

    /// Sends the request once, and waits until it is answered or its connection drops.
    pub async fn call(&self, request: Request) -> Result<Response, CallError> {
        let (answer, answered) = oneshot::channel();
        self.requests.send((request, answer)).await.map_err(|_| CallError::NotConnected)?;
        answered.await.unwrap_or_else(|_| Err(CallError::Lost("no answer came".into())))
    }

    /// Drops the connection. Calls that are out end as lost.
    pub fn close(&self) {
        self.task.abort();
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.close();
    }
}

struct CallerHost {
    inbox: mpsc::Receiver<(Request, Answer)>,
    report: watch::Sender<Status>,
    answers: HashMap<u64, Answer>,
    last_token: u64,
}

impl Host for CallerHost {
    fn event(&mut self, _: Duration, event: Event) {
        match event {
            Event::Ready { .. } => drop(self.report.send_replace(Ok(()))),
            Event::Down { reason } => drop(self.report.send_replace(Err(reason))),
            Event::Answer { token, result } => {
                drop(self.answers.remove(&token).map(|answer| answer.send(result)))
            }
            Event::Notified { .. } | Event::Fetched { .. } | Event::InSync => {}
        }
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Input>> {
        self.inbox.poll_recv(cx).map(|next| {
            let (request, answer) = next?;
            self.last_token += 1;
            self.answers.insert(self.last_token, answer);
            Some(Input::Call { token: self.last_token, request })
        })
    }
}
