//! Keeps a server list's token fresh.

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::{ErrorCode, RequestKind};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::http_calls::{form, post_form, refusal};
use super::{HttpConnection, ServerList};
use crate::Error;

const PATIENCE: Duration = Duration::from_secs(10);
/// The next server is asked if the one before has not answered in this time.
const HEAD_START: Duration = Duration::from_millis(500);
/// Logins are at least this far apart: each costs the server a password hash.
const SHORTEST_GAP: Duration = Duration::from_secs(1);
/// Before the first login has worked, which is usually for a wrong password.
const RETRY_WITHOUT_TOKEN: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 * 1024;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Grant {
    access_token: String,
    /// In seconds.
    token_ttl: u32,
}

pub struct Authenticator {
    servers: Arc<ServerList>,
    login: Login,
    /// Held during a login, so that callers share one.
    turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the token is half spent.
    renew_at: Option<Instant>,
    /// When the last login ended, and how.
    last: Option<(Instant, Result<(), Error>)>,
}

impl Authenticator {
    pub fn new(servers: Arc<ServerList>, login: Login) -> Self {
        Self { servers, login, turn: Default::default(), state: Mutex::default() }
    }

    /// Logs in, unless that has been done.
    pub async fn ensure(&self) -> Result<(), Error> {
        if self.servers.envelope.read().token().is_some() {
            return Ok(());
        }
        self.refresh().await
    }

    /// Logs in, unless that has only just been tried.
    pub async fn refresh(&self) -> Result<(), Error> {
        let _turn = self.turn.lock().await;
        if let Some((_, outcome)) =
            self.state.lock().last.clone().filter(|(ended, _)| ended.elapsed() < SHORTEST_GAP)
        {
            return outcome;
        }
        let asked = Instant::now();
        let outcome = self.log_in().await.map(|grant| {
            self.servers.envelope.write().set_token(&grant.access_token);
            self.state.lock().renew_at = Some(asked + Duration::from_secs(grant.token_ttl.into()) / 2);
        });
        self.state.lock().last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    /// Whether a server has accepted or refused the password since then.
    pub fn was_judged_since(&self, then: Instant) -> bool {
        matches!(self.state.lock().last, Some((ended, Ok(()) | Err(Error::Denied(_)))) if ended > then)
    }

    /// Renews the token whenever it is half spent. It never ends.
    pub async fn keep_fresh(&self) {
        loop {
            let renew_at = self.state.lock().renew_at;
            if renew_at.is_none_or(|at| at <= Instant::now())
                && let Err(error) = self.refresh().await
            {
                tracing::debug!(%error, "cannot log in");
                tokio::time::sleep(renew_at.map_or(RETRY_WITHOUT_TOKEN, |_| SHORTEST_GAP)).await;
            }
            // Short naps, because a login after a refusal may bring a token with a shorter life.
            tokio::time::sleep(SHORTEST_GAP / 4).await;
        }
    }

    async fn log_in(&self) -> Result<Grant, Error> {
        let attempt = async |server: usize| {
            tokio::time::sleep(HEAD_START * server as u32).await;
            tokio::time::timeout(PATIENCE, self.log_in_at(server))
                .await
                .unwrap_or_else(|_| Err(Error::timed_out()))
        };
        let mut attempts: FuturesUnordered<_> = (0..self.servers.count()).map(attempt).collect();
        let mut outcome = Err(Error::timed_out());
        while matches!(outcome, Err(Error::Unavailable(_)))
            && let Some(next) = attempts.next().await
        {
            outcome = next;
        }
        outcome
    }

    /// An error leaves out the reply's text, which might repeat a credential.
    async fn log_in_at(&self, server: usize) -> Result<Grant, Error> {
        let body = form([("username", Some(&*self.login.user)), ("password", Some(&self.login.password))]);
        // Not with the old token, which a server might judge in place of the password.
        let mut connection = HttpConnection::new(&self.servers, server).without_token();
        let reply =
            connection.send(post_form("/nacos/v1/auth/users/login"), body.into(), MAX_REPLY_BYTES).await;
        let reply = reply.map_err(|error| Error::Unavailable(format!("the login failed: {error}")))?;
        let failed = format!(
            "the login failed at {}: status {}",
            self.servers.endpoints[server].address,
            reply.status()
        );
        serde_json::from_slice(reply.body()).map_err(|_| {
            // Nacos answers an unknown user with a 500.
            let refusal = refusal(RequestKind::Query, &reply);
            match refusal.code == ErrorCode::FORBIDDEN
                || refusal.message.contains(&format!("User {} not found", self.login.user))
            {
                true => Error::Denied(format!("{failed}: unknown user or wrong password")),
                false => Error::Unavailable(failed),
            }
        })
    }
}
