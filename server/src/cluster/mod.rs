//! The other nodes on this database: what is known of each, and the calls to them.

mod moves;
mod peer;

use std::sync::atomic::AtomicU16;

use bytes::Bytes;
use confstorm_client::Address;
use confstorm_client::live::{Access, HttpConnection, ServerList};
use confstorm_core::Member;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

pub use moves::{hand_over, rebalance};
pub use peer::keep_in_touch;

use crate::Settings;
use crate::state::State;

/// Carries a token that only a holder of the database's secret can make.
pub const PEER_HEADER: &str = "confstorm-peer";
pub const PEER_PATH: &str = "/confstorm/v1/peer";
const MAX_REPLY_BYTES: usize = 64 << 20;

pub struct Members {
    servers: Option<ServerList>,
    pub addresses: Vec<Address>,
    known: Mutex<Vec<Member>>,
    pub own_port: AtomicU16,
    /// Rung when a member that was away is up.
    returned: Notify,
}

impl Members {
    pub fn new(settings: &Settings) -> Result<Self, confstorm_client::Error> {
        let addresses =
            settings.peer_addresses().map_err(|problem| confstorm_client::Error::Invalid(problem.message))?;
        let access = Access { ca_cert: settings.cluster.ca_cert.as_deref(), shares_replies: false };
        let servers = (!addresses.is_empty()).then(|| ServerList::new(&addresses, access)).transpose()?;
        let known = Mutex::new(vec![Member::default(); addresses.len()]);
        Ok(Self { servers, addresses, known, own_port: 0.into(), returned: Notify::new() })
    }

    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    pub fn all(&self) -> Vec<Member> {
        self.known.lock().clone()
    }

    fn connection(&self, peer: usize) -> Option<HttpConnection> {
        Some(HttpConnection::new(self.servers.as_ref()?, peer))
    }
}

async fn call<T: DeserializeOwned>(
    state: &State,
    connection: &mut HttpConnection,
    path: &str,
    patience: std::time::Duration,
) -> Result<T, String> {
    let head = http::Request::post(format!("{PEER_PATH}/{path}"))
        .header(PEER_HEADER, state.auth.peer_token().unwrap_or_default());
    let reply = tokio::time::timeout(patience, connection.send(head, Bytes::new(), MAX_REPLY_BYTES)).await;
    let reply =
        reply.map_err(|_| "it did not answer in time".to_owned())?.map_err(|error| error.to_string())?;
    match reply.status().is_success() {
        true => serde_json::from_slice(reply.body()).map_err(|error| error.to_string()),
        false => {
            Err(format!("{}: {:.200}", reply.status(), String::from_utf8_lossy(reply.body()).escape_debug()))
        }
    }
}

/// The answers of the other nodes that are up. One that does not answer is left out.
pub async fn ask_all<T: DeserializeOwned>(state: &State, path: &str) -> Vec<T> {
    // A node may itself wait a second for its clients.
    let patience = state.settings.sync.timeout.0 + std::time::Duration::from_secs(1);
    let ask = async |(peer, _)| call(state, &mut state.members.connection(peer)?, path, patience).await.ok();
    let up = state.members.all().into_iter().enumerate().filter(|(_, member)| member.is_up());
    join_all(up.map(ask)).await.into_iter().flatten().collect()
}
