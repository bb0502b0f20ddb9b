//! What an application chooses: how to reach the servers, and how to publish.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use confstorm_proto::{Details, Md5};

use crate::{Address, Error, Login};

/// The group that Nacos's SDKs use when they are given none.
pub const DEFAULT_GROUP: &str = "DEFAULT_GROUP";

/// Start from [`Options::new`], and change the fields that you need.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The client uses one at a time, and moves on to another when it fails.
    pub servers: Vec<Address>,
    /// Empty, or `public`, for the default one.
    pub namespace: String,
    /// For a server with auth on. The client logs in when it has to, and renews its token.
    pub login: Option<Login>,
    /// For `https://` servers: a PEM file of the certificates to trust, in place of the system's.
    pub ca_cert: Option<PathBuf>,
    /// Where failover files are looked for, and snapshots are kept. Without it, neither is used.
    ///
    /// A failover file is `failover/NAMESPACE/GROUP/DATA_ID`, with `public` for the default namespace.
    pub cache_dir: Option<PathBuf>,
    /// The address by which a beta picks this client. The default is that of its socket.
    pub ip: Option<IpAddr>,
    /// The client gets this tag's version of every config that has one.
    pub tag: Option<String>,
    /// For each get, publish or remove, with its wait for a connection. The default is 10 s.
    pub timeout: Duration,
    /// How often every watched key is checked, in case a push was lost. The default is 3 minutes.
    pub resync: Duration,
}

impl Options {
    /// `servers` holds [`Address`]es, with commas or semicolons between them.
    pub fn new(servers: &str) -> Result<Self, Error> {
        let servers = servers.split([',', ';']).filter(|server| !server.trim().is_empty());
        Ok(Self::with_servers(servers.map(str::parse).collect::<Result<_, _>>().map_err(Error::Invalid)?))
    }

    pub fn with_servers(servers: Vec<Address>) -> Self {
        Self {
            servers,
            namespace: String::new(),
            login: None,
            ca_cert: None,
            cache_dir: None,
            ip: None,
            tag: None,
            timeout: Duration::from_secs(10),
            resync: Duration::from_secs(180),
        }
    }
}

/// One of the versions that a config may have at the same time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Version {
    /// What everyone gets.
    #[default]
    Formal,
    /// For the clients at these addresses. A removal ignores them.
    Beta(Vec<IpAddr>),
    /// For the clients with this tag.
    Tag(String),
}

/// How to publish. The default is an unconditional write of the formal version.
#[derive(Debug, Clone, Default)]
pub struct Publish {
    pub version: Version,
    /// Compare and swap: fail with [`Error::Conflict`] if the version has another md5. As in Nacos, a
    /// version that does not exist is created.
    pub if_md5: Option<Md5>,
    /// Without a type, the data id's extension gives it.
    pub details: Details,
}
