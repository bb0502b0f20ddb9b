//! The other nodes on this database: what is known of each, and the calls to them.

mod moves;
mod peer;

use std::sync::atomic::{AtomicU16, Ordering};

use bytes::Bytes;
use confstorm_client::Address;
use confstorm_client::live::{Access, HttpConnection, ServerList};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

pub use moves::{hand_over, rebalance};
pub use peer::keep_in_touch;

use crate::Settings;
use crate::state::State;

/// Carries a token that only a holder of the database's secret can make.
pub const PEER_HEADER: &str = "confstorm-peer";
pub const PEER_PATH: &str = "/confstorm/v1/peer";
/// Missed heartbeats in a row, after which a suspicious member is down.
const MISSES_UNTIL_DOWN: u32 = 3;
const MAX_REPLY_BYTES: usize = 64 << 20;

/// What a node says of itself to a peer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub boot_id: String,
    /// Its main port, which is not the peer's way to it if there is a proxy between them.
    pub port: u16,
    pub revision: u64,
    pub streams: u64,
    pub ready: bool,
    /// Whether it follows the database. Clients that are sent to one that does not may go back in time.
    pub current: bool,
}

impl Report {
    pub fn of(state: &State) -> Self {
        Self {
            boot_id: state.boot_id.clone(),
            port: state.members.own_port.load(Ordering::Relaxed),
            revision: state.writes.node().applied().0,
            streams: state.sessions.streams(),
            ready: state.health.unready().is_none(),
            current: !state.health.database_down.get(),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Member {
    pub address: Address,
    /// The last that it gave.
    pub report: Option<Report>,
    pub misses: u32,
    pub is_self: bool,
}

impl Member {
    fn is_current(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.current)
    }

    /// In Nacos's words.
    pub fn condition(&self) -> &'static str {
        match (self.misses, &self.report) {
            (0, Some(report)) if report.ready => "UP",
            (0, _) => "STARTING",
            (..MISSES_UNTIL_DOWN, _) => "SUSPICIOUS",
            _ => "DOWN",
        }
    }
}

pub struct Members {
    servers: Option<ServerList>,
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
        let known =
            addresses.into_iter().map(|address| Member { address, report: None, misses: 0, is_self: false });
        Ok(Self { servers, known: Mutex::new(known.collect()), own_port: 0.into(), returned: Notify::new() })
    }

    pub fn count(&self) -> usize {
        self.servers.as_ref().map_or(0, ServerList::count)
    }

    pub fn all(&self) -> Vec<Member> {
        self.known.lock().clone()
    }

    /// The other nodes that are up, with their places in the list.
    fn up(&self) -> Vec<(usize, Member)> {
        self.all()
            .into_iter()
            .enumerate()
            .filter(|(_, member)| !member.is_self && member.condition() == "UP")
            .collect()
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
    join_all(state.members.up().into_iter().map(ask)).await.into_iter().flatten().collect()
}
