//! Everything that an operator can set. `settings.toml` documents it.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};

use confstorm_client::Address;
use confstorm_core::{ClusterPolicy, LoadPolicy, NotifyPolicy, PushPolicy, SessionPolicy, SyncPolicy};
use confstorm_document::{Problem, Span};
use confstorm_proto::GRPC_PORT_OFFSET;
use serde::{Deserialize, Serialize};

use crate::store::Location;

/// It has no `Debug`, because the database's URL may hold a password.
#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub bind: IpAddr,
    /// The HTTP port. gRPC is 1000 above it; 0 finds a free pair.
    pub port: u16,
    pub data_dir: PathBuf,
    /// Empty for the one in the data directory.
    pub database: String,
    pub peers: Vec<String>,
    pub cluster: ClusterPolicy,
    pub sync: SyncPolicy,
    pub load: LoadPolicy,
    pub auth: AuthSettings,
    pub tls: TlsSettings,
    pub http: HttpSettings,
    pub history: HistorySettings,
    pub notify: NotifyPolicy,
    pub push: PushPolicy,
    pub session: SessionPolicy,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuthSettings {
    pub enabled: Option<bool>,
    pub token_ttl: Span,
}

impl Default for AuthSettings {
    fn default() -> Self {
        Self { enabled: None, token_ttl: Span::secs(18_000) }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TlsSettings {
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub allow_cleartext: bool,
}

impl TlsSettings {
    /// The certificate chain and its key, if TLS is on.
    pub fn files(&self) -> Option<(&Path, &Path)> {
        self.cert.as_deref().zip(self.key.as_deref())
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// Public DNS names by which clients reach this server.
    pub allowed_hosts: Vec<String>,
}

/// A key's history ends at whichever limit comes first.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistorySettings {
    pub max_age: Span,
    pub max_entries: u32,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self { max_age: Span::secs(30 * 86_400), max_entries: 1000 }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bind: Ipv4Addr::LOCALHOST.into(),
            port: 8848,
            data_dir: "confstorm-data".into(),
            database: String::new(),
            peers: Vec::new(),
            cluster: ClusterPolicy::default(),
            sync: SyncPolicy::default(),
            load: LoadPolicy::default(),
            auth: AuthSettings::default(),
            tls: TlsSettings::default(),
            http: HttpSettings::default(),
            history: HistorySettings::default(),
            notify: NotifyPolicy::default(),
            push: PushPolicy::default(),
            session: SessionPolicy::default(),
        }
    }
}

impl Settings {
    /// A settings file that explains every setting, and changes none.
    pub const EXAMPLE: &str = include_str!("../settings.toml");

    /// Unless it is written out, auth is on for any address but loopback.
    pub fn auth_enabled(&self) -> bool {
        self.auth.enabled.unwrap_or(!self.bind.is_loopback())
    }

    /// The database that other nodes may share, if there is one.
    pub fn shared_database(&self) -> Result<Option<Location>, Problem> {
        let hint =
            "write sqlite://PATH or mysql://USER:PASSWORD@HOST:PORT/NAME, with %-escapes in the password";
        let url = Some(self.database.trim()).filter(|url| !url.is_empty());
        url.map(str::parse).transpose().map_err(|fault| Problem::new(&["database"], fault, hint))
    }

    /// With TLS on, peers speak it too.
    pub fn peer_addresses(&self) -> Result<Vec<Address>, Problem> {
        let parse = |peer: &String| {
            peer.parse().map(|mut address: Address| {
                address.tls |= self.tls.files().is_some() && !self.tls.allow_cleartext;
                // Peers use only the main port.
                address.grpc_port.get_or_insert(0);
                address
            })
        };
        self.peers
            .iter()
            .map(parse)
            .collect::<Result<_, _>>()
            .map_err(|fault| Problem::new(&["peers"], fault, "list each node's main port"))
    }

    /// Finds the values that have the right type and still cannot work.
    pub fn check(&self) -> Result<(), Problem> {
        if self.port.checked_add(GRPC_PORT_OFFSET).is_none() {
            let hint = format!("use a port up to {}", u16::MAX - GRPC_PORT_OFFSET);
            return Err(Problem::new(&["port"], "the gRPC port, 1000 higher, would not exist", hint));
        }
        if self.shared_database()?.is_none() & !self.peer_addresses()?.is_empty() {
            return Err(Problem::new(
                &["peers"],
                "nodes with a database each are no cluster",
                "give them all the same --database",
            ));
        }
        for (path, period) in [
            (["load", "poll"], self.load.poll),
            (["load", "retry"], self.load.retry),
            (["sync", "backoff"], self.sync.backoff),
        ] {
            if period < Span::millis(1) {
                return Err(Problem::new(&path, "the node would never rest", "use 1ms or more"));
            }
        }
        if self.tls.cert.is_some() != self.tls.key.is_some() {
            let given = if self.tls.cert.is_some() { "cert" } else { "key" };
            return Err(Problem::new(
                &["tls", given],
                "TLS needs a certificate and its key",
                "set both tls.cert and tls.key",
            ));
        }
        if self.auth.token_ttl < Span::secs(1) {
            return Err(Problem::new(
                &["auth", "token_ttl"],
                "a token would expire at once",
                "use 1s or more",
            ));
        }
        let waits = [
            (["push", "timeout"], self.push.timeout),
            (["sync", "timeout"], self.sync.timeout),
            (["session", "idle"], self.session.idle),
            (["session", "probe_timeout"], self.session.probe_timeout),
            (["session", "blocked"], self.session.blocked),
        ];
        if let Some((path, _)) = waits.iter().find(|(_, wait)| wait.0.is_zero()) {
            return Err(Problem::new(path, "no client can answer in no time", "use a duration above zero"));
        }
        if self.push.max_tries == 0 {
            return Err(Problem::new(&["push", "max_tries"], "a push needs a try", "use 1 or more"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_file_has_every_setting_at_its_default() {
        let values = |text: &str| {
            serde_json::to_value(confstorm_document::Source::new("", text).parse::<Settings>().unwrap())
                .unwrap()
        };
        assert_eq!(values(Settings::EXAMPLE), values(""));
        for (path, _) in confstorm_document::fields(&values("")) {
            let assignment = format!("{} = ", path.join("."));
            let sets_it = |line: &str| line.trim_start_matches("# ").starts_with(&assignment);
            assert!(Settings::EXAMPLE.lines().any(sets_it), "{assignment}");
        }
    }

    #[test]
    fn auth_is_on_beyond_loopback_unless_it_is_written_out() {
        let enabled = |text: &str| {
            confstorm_document::Source::new("", text).parse::<Settings>().unwrap().auth_enabled()
        };
        let texts = [
            "",
            "bind = '::1'",
            "bind = '0.0.0.0'",
            "bind = '::'",
            "bind = '192.0.2.1'\nauth.enabled = false",
        ];
        assert_eq!(texts.map(enabled), [false, false, true, true, false]);
    }
}
