//! The servers under test, and the untimed calls to them: seeding, reading back, and cleaning up.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use confstorm_client::live::{Caller, ServerList};
use confstorm_client::{Client, Profile};
use confstorm_proto::{ErrorCode, GRPC_PORT_OFFSET, Refusal, Request, Response, ServerStats};
use confstorm_wire::Clock;
use futures_util::{Stream, StreamExt, TryStreamExt, future, stream};

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::RunError;
use super::admin_api::{self, Grant, Login};
use crate::content::Seen;
use crate::plan::Plan;

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const CALL_PATIENCE: Duration = Duration::from_secs(20);
const LOGIN_RETRY: Duration = Duration::from_secs(1);
const REREAD_PAUSE: Duration = Duration::from_millis(100);

pub struct Nodes {
    /// The main ports.
    pub addresses: Vec<SocketAddr>,
    /// All of them, for clients that may fail over.
    pub all: Arc<ServerList>,
    each: Vec<Arc<ServerList>>,
    /// One connection to each node.
    control: Vec<Caller>,
    token: watch::Sender<Option<String>>,
    /// The renewal of the token, which ends with this.
    renewal: JoinSet<()>,
    profile: Arc<Profile>,
    plan: Arc<Plan>,
    clock: Clock,
}

impl Nodes {
    pub async fn connect(
        addresses: Vec<SocketAddr>,
        plan: Arc<Plan>,
        clock: Clock,
    ) -> Result<Self, RunError> {
        let profile = Arc::new(Profile::java());
        let grpc =
            |main: &SocketAddr| SocketAddr::new(main.ip(), main.port().saturating_add(GRPC_PORT_OFFSET));
        let list = |mains: &[SocketAddr]| {
            let list = ServerList::new(&mains.iter().map(grpc).collect::<Vec<_>>(), &profile);
            list.map(Arc::new).map_err(|error| RunError(format!("a target's address is not usable: {error}")))
        };
        let (all, each) = (list(&addresses)?, addresses.chunks(1).map(list).collect::<Result<_, _>>()?);
        let mut nodes = Self {
            addresses,
            all,
            each,
            control: Vec::new(),
            token: watch::Sender::new(None),
            renewal: JoinSet::new(),
            profile,
            plan,
            clock,
        };
        for (index, main) in nodes.addresses.iter().enumerate() {
            let caller = nodes.caller(Some(index as u32), 0);
            Self::await_connection(
                &caller,
                &format!("the harness, at {} (the gRPC port of {main}),", grpc(main)),
            )
            .await?;
            nodes.control.push(caller);
        }
        Ok(nodes)
    }

    /// Logs in once for all clients, and again before each token expires.
    pub async fn log_in(&mut self, login: Login) -> Result<(), RunError> {
        let lists: Vec<_> = self.each.iter().chain([&self.all]).cloned().collect();
        let (addresses, token) = (self.addresses.clone(), self.token.clone());
        let put_to_use = move |grant: Grant| {
            lists.iter().for_each(|list| list.set_token(&grant.access_token));
            token.send_replace(Some(grant.access_token));
            (Duration::from_secs(grant.token_ttl.into()) / 2).max(LOGIN_RETRY)
        };
        let first = admin_api::log_in(&addresses, &login).await;
        let mut pause = put_to_use(first.map_err(|error| RunError(format!("the login failed at {error}")))?);
        self.renewal.spawn(async move {
            loop {
                tokio::time::sleep(pause).await;
                pause = admin_api::log_in(&addresses, &login).await.map_or(LOGIN_RETRY, &put_to_use);
            }
        });
        Ok(())
    }

    /// A new connection, on the current runtime: to one node, or else to the `turn`th with fail-over.
    pub fn caller(&self, node: Option<u32>, turn: usize) -> Caller {
        let servers = node.map_or(&self.all, |node| &self.each[node as usize]).clone();
        let client = Client::new(
            self.profile.clone(),
            servers.count(),
            turn % servers.count(),
            turn as u64,
            self.clock.now(),
        );
        Caller::spawn(client, servers, self.clock)
    }

    pub async fn await_connection(caller: &Caller, who: &str) -> Result<(), RunError> {
        caller
            .connected(CONNECT_PATIENCE)
            .await
            .map_err(|reason| RunError(format!("{who} could not connect: {reason}")))
    }

    /// Publishes version 0 of every key.
    pub async fn seed(&self) -> Result<(), RunError> {
        let seeded =
            self.write_all(|key| self.plan.publish(key, 0), &Response::Published).try_collect().await;
        let hint = |error: &ControlError| match error {
            ControlError::Refused(refusal) if refusal.code == ErrorCode::FORBIDDEN => {
                " (CONFSTORM_USERNAME and CONFSTORM_PASSWORD must name a user who may read and write :confstorm-*:*)"
            }
            _ => "",
        };
        seeded.map_err(|error| {
            RunError(format!("the server did not store the run's configs: {error}{}", hint(&error)))
        })
    }

    /// Goes on past a refusal, and stops only when the server no longer answers.
    pub async fn remove_keys(&self) -> Result<(), ControlError> {
        let mut removals = pin!(self.write_all(|key| self.plan.remove(key), &Response::Removed));
        let mut outcome = Ok(());
        while let Some(removal) = removals.next().await {
            if let Err(ControlError::Unanswered(_)) = removal {
                return removal;
            }
            outcome = outcome.and(removal);
        }
        outcome
    }

    fn write_all(
        &self,
        request: impl Fn(u32) -> Request,
        success: &Response,
    ) -> impl Stream<Item = Result<(), ControlError>> {
        let caller = self.control.iter().find(|caller| caller.is_connected()).unwrap_or(&self.control[0]);
        let write = move |request| async move {
            match call(caller, request).await? {
                response if response == *success => Ok(()),
                _ => Err(ControlError::WrongType),
            }
        };
        stream::iter(0..self.plan.key_count()).map(request).map(write).buffer_unordered(self.concurrency())
    }

    /// Reads every key from every node. A key that is not current is read again until `deadline`,
    /// because Nacos serves a write some time after it has acknowledged it.
    pub async fn read_back(
        &self,
        is_current: impl Fn(u32, Seen) -> bool,
        deadline: Duration,
    ) -> Vec<Result<Vec<Seen>, ControlError>> {
        let read_node = async |caller: &Caller| {
            let mut values = vec![Seen::Absent; self.plan.key_count() as usize];
            let mut keys: Vec<u32> = (0..self.plan.key_count()).collect();
            loop {
                let read = async |key: u32| match call(caller, self.plan.query(key)).await? {
                    Response::Config(document) => {
                        Ok::<_, ControlError>((key, self.plan.identify(key, Some(&document))))
                    }
                    _ => Ok((key, Seen::Absent)),
                };
                let reads = stream::iter(keys.iter().copied()).map(read).buffer_unordered(self.concurrency());
                let outcome =
                    reads.map_ok(|(key, seen)| values[key as usize] = seen).try_collect::<()>().await;
                keys.retain(|&key| !is_current(key, values[key as usize]));
                if keys.is_empty() || self.clock.now() >= deadline {
                    return outcome.map(|()| values);
                }
                tokio::time::sleep(REREAD_PAUSE).await;
            }
        };
        future::join_all(self.control.iter().map(read_node)).await
    }

    /// Every node's counters, if all of them are confstorm servers.
    pub async fn stats(&self) -> Option<Vec<ServerStats>> {
        let token = self.token.borrow().clone();
        future::join_all(self.addresses.iter().map(|&node| admin_api::stats(node, token.as_deref())))
            .await
            .into_iter()
            .collect()
    }

    /// Enough calls to share commits, and few enough that large configs do not pile up in memory.
    fn concurrency(&self) -> usize {
        ((8 << 20) / self.plan.largest_config().max(1)).clamp(1, 128)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("error {}: {}", .0.code.0, .0.message.escape_debug())]
    Refused(Refusal),
    #[error("the reply had another request's type")]
    WrongType,
    #[error("{0}")]
    Unanswered(Arc<str>),
}

async fn call(caller: &Caller, request: Request) -> Result<Response, ControlError> {
    if !caller.is_connected() {
        caller.connected(CONNECT_PATIENCE).await.map_err(ControlError::Unanswered)?;
    }
    match tokio::time::timeout(CALL_PATIENCE, caller.call(request)).await {
        Ok(Ok(Response::Refused(refusal))) => Err(ControlError::Refused(refusal)),
        Ok(result) => result.map_err(|error| ControlError::Unanswered(error.to_string().into())),
        Err(_) => Err(ControlError::Unanswered(format!("no answer in {CALL_PATIENCE:?}").into())),
    }
}
