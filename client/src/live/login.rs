//! Keeps a server list's token fresh.

use std::sync::Arc;
use std::time::Duration;

use confstorm_proto::RequestKind;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use tokio::sync::Mutex;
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
    /// When the token came, and when it is half spent. Held during a login, so that callers share one.
    token: Mutex<Option<(Instant, Instant)>>,
}

impl Authenticator {
    pub fn new(servers: Arc<ServerList>, login: Login) -> Self {
        Self { servers, login, token: Mutex::new(None) }
    }

    /// Logs in, unless that has been done.
    pub async fn ensure(&self) -> Result<(), Error> {
        if self.servers.envelope.read().token().is_some() {
            return Ok(());
        }
        self.refresh().await
    }

    /// Logs in, unless that has only just been done.
    pub async fn refresh(&self) -> Result<(), Error> {
        let mut token = self.token.lock().await;
        if token.is_some_and(|(came, _)| came.elapsed() < SHORTEST_GAP) {
            return Ok(());
        }
        let (asked, grant) = (Instant::now(), self.log_in().await?);
        self.servers.envelope.write().set_token(&grant.access_token);
        *token = Some((asked, asked + Duration::from_secs(grant.token_ttl.into()) / 2));
        Ok(())
    }

    /// Renews the token whenever it is half spent. It never ends.
    pub async fn keep_fresh(&self) {
        loop {
            let renew_at = self.token.lock().await.map(|(_, renew_at)| renew_at);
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
        serde_json::from_slice(reply.body()).map_err(|_| match refusal(RequestKind::Query, &reply).into() {
            Error::Denied(_) => Error::Denied(format!("{failed}: unknown user or wrong password")),
            _ => Error::Unavailable(failed),
        })
    }
}
