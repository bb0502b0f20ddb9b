//! One HTTP request that has been let in: who made it, what it names, and its ways to the server.

use std::borrow::Cow;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request};
use base64::prelude::{BASE64_STANDARD, Engine};
use confstorm_core::{Action, CANNOT_TELL, Write, WriteError};
use confstorm_proto::{ConfigKey, Tag};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use parking_lot::MutexGuard;
use serde::de::DeserializeOwned;

use super::guard;
use super::params::Params;
use super::reply::{Api, ApiError};
use crate::auth::{Access, Credentials, Denial, Identity};
use crate::cluster::PEER_HEADER;
use crate::state::State;
use crate::store::{Store, StoreError};

const MAX_UPLOAD_BYTES: usize = 256 << 20;
const MAX_STRANGERS_UPLOAD_BYTES: usize = 1 << 20;

pub struct Call {
    pub state: Arc<State>,
    pub api: Api,
    pub peer: SocketAddr,
    identity: Result<Identity, Denial>,
    is_from_peer: bool,
    headers: HeaderMap,
    params: Params,
}

impl Deref for Call {
    type Target = Params;

    fn deref(&self) -> &Params {
        &self.params
    }
}

/// Who may make a call at all, when auth is on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Open,
    LoggedIn,
    /// Whether auth is on or off, only for a holder of the database's secret.
    Peer,
}

impl Call {
    pub async fn read(state: Arc<State>, request: Request, entry: Entry) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        if !state.health.has_configs.get() {
            return Err(ApiError::Unavailable(state.health.unready().unwrap_or("")));
        }
        let is_peer = entry == Entry::Peer;
        if !is_peer {
            guard::admit(&head.headers, &state.settings)?;
        } else if !head
            .headers
            .get(PEER_HEADER)
            .and_then(|token| token.to_str().ok())
            .is_some_and(|token| state.auth.is_peer(token))
        {
            return Err(ApiError::Forbidden(
                "only a node on the same database may make this call".to_owned(),
            ));
        }
        let peer = head.extensions.get().map_or((Ipv4Addr::UNSPECIFIED, 0).into(), |ConnectInfo(peer)| *peer);
        let (api, identity) = (
            Api::of(head.uri.path()),
            if is_peer { Ok(Identity::Anyone) } else { Err(Denial::NoCredentials) },
        );
        let mut call = Self {
            state,
            api,
            peer,
            identity,
            is_from_peer: is_peer,
            headers: head.headers,
            params: Params::default(),
        };
        call.params.add_form(head.uri.query().unwrap_or("").as_bytes())?;
        if entry == Entry::LoggedIn {
            call.identity = call.identify().await;
        }
        // Credentials may be in a form, so a stranger's body is read too, but not an upload's worth of it.
        let upload_limit = if call.identity.is_ok() { MAX_UPLOAD_BYTES } else { MAX_STRANGERS_UPLOAD_BYTES };
        if let Some(content_type) = call.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()) {
            call.params.add_body(content_type, body, upload_limit).await?;
        }
        if entry == Entry::LoggedIn {
            if call.identity.as_ref().is_err_and(|denial| *denial == Denial::NoCredentials) {
                call.identity = call.identify().await;
            }
            call.identity()?;
        }
        Ok(call)
    }

    async fn identify(&self) -> Result<Identity, Denial> {
        if !self.state.auth.enabled {
            return Ok(Identity::Anyone);
        }
        let basic = self
            .header("authorization")
            .and_then(|value| BASE64_STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let credentials = match basic.as_deref().and_then(|pair| str::from_utf8(pair).ok()?.split_once(':')) {
            Some((user, password)) => Credentials::Password { user, password },
            None => Credentials::find(|name| self.header(name).or_else(|| self.optional(name))),
        };
        self.state.auth.identify(credentials).await
    }

    pub fn identity(&self) -> Result<&Identity, Denial> {
        self.identity.as_ref().map_err(Denial::clone)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.trim().is_empty())
    }

    /// A header or parameter that narrows a write. To overlook one, for its place or for its characters,
    /// would publish to everyone, or over someone's change.
    pub fn condition(&self, name: &str) -> Result<Option<&str>, ApiError> {
        if self.headers.get(name).is_some_and(|value| value.to_str().is_err()) {
            return Err(ApiError::Invalid(format!("the header {name} may hold only ASCII characters")));
        }
        Ok(self.header(name).or_else(|| self.optional(name)))
    }

    /// The stored id of the namespace, under either API's name for it.
    pub fn namespace(&self) -> Result<&str, ApiError> {
        Ok(ConfigKey::namespace_id(
            self.optional("namespaceId").or_else(|| self.optional("tenant")).unwrap_or(""),
        )?)
    }

    /// The key that the call names, if the caller has this access to it.
    pub fn key(&self, access: Access) -> Result<ConfigKey, ApiError> {
        let key = ConfigKey::new(self.required("dataId")?, self.required("group")?, self.namespace()?)?;
        self.identity()?.require(access, &key)?;
        Ok(key)
    }

    pub fn tag(&self) -> Result<Option<Tag>, ApiError> {
        Ok(Tag::parse(self.optional("tag"))?)
    }

    /// As in Nacos, a client may name its address. It chooses the beta, and grants nothing.
    pub fn client_ip(&self) -> Cow<'_, str> {
        let forwarded = self.header("x-forwarded-for").and_then(|chain| chain.split(',').next());
        let named = forwarded.or_else(|| self.header("x-real-ip")).map(str::trim).filter(|ip| ip.len() <= 64);
        named.map_or_else(|| self.peer.ip().to_canonical().to_string().into(), Cow::from)
    }

    /// Queues the write at once.
    pub fn write(&self, action: Action) -> impl Future<Output = Result<(), WriteError>> + use<> {
        crate::writer::submit(
            &self.state,
            Write {
                action,
                source_ip: self.client_ip().into(),
                user: self.identity().ok().and_then(Identity::name).map(Box::from),
            },
        )
    }

    /// Puts the call's question to the other nodes. The caller's permission must have been checked here.
    pub async fn ask_peers<T: DeserializeOwned>(&self, path: &str) -> Vec<T> {
        if self.is_from_peer {
            return Vec::new();
        }
        let fields = ["dataId", "group", "tenant", "namespaceId", "ip", "all"]
            .into_iter()
            .filter_map(|name| Some((name, self.optional(name)?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        crate::cluster::ask_all(&self.state, &format!("{path}?{query}")).await
    }

    /// For an answer that would pass off a dump as all that there is.
    pub fn require_whole_table(&self) -> Result<(), ApiError> {
        if self.state.table.is_stale() { Err(ApiError::Unavailable(CANNOT_TELL)) } else { Ok(()) }
    }

    /// Only off the runtime. While the database is down, it fails at once.
    pub fn store(&self) -> Result<MutexGuard<'_, Store>, ApiError> {
        match self.state.health.database_down.get() {
            true => Err(ApiError::Unavailable("the database is down")),
            false => Ok(self.state.store.lock()),
        }
    }

    /// Runs work that scans the table or waits for the database, off the threads that push.
    pub async fn off_runtime<T: Send + 'static>(
        self,
        work: impl FnOnce(&Self) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(Self, T), ApiError> {
        let turn = self.state.slow_calls.clone().acquire_owned().await;
        let outcome = tokio::task::spawn_blocking(move || {
            // The work goes on if the caller leaves, so it holds the turn.
            let _turn = turn;
            work(&self).map(|output| (self, output))
        })
        .await;
        outcome.map_err(|error| ApiError::Internal(error.to_string()))?
    }

    /// The same, for a change to the users, roles or permissions.
    pub async fn change_accounts(
        self,
        change: impl FnOnce(&mut Store) -> Result<bool, StoreError> + Send + 'static,
    ) -> Result<bool, ApiError> {
        let change = |call: &Self| {
            let (state, mut store) = (&call.state, call.store()?);
            let changed = change(&mut store)?;
            store.accounts()?.into_iter().for_each(|accounts| state.auth.install(accounts));
            drop(store);
            state.writes.replicate(|replication| replication.announce(state.clock.now()));
            state.writes.announced.send_replace(());
            Ok(changed)
        };
        Ok(self.off_runtime(change).await?.1)
    }

    /// The same, for work that makes the whole reply.
    pub async fn reply_off_runtime(
        self,
        work: impl FnOnce(&Self) -> super::Reply + Send + 'static,
    ) -> super::Reply {
        Ok(self.off_runtime(work).await?.1)
    }
}
