//! The servers that a group of clients uses, how to reach them, and what goes with every call.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use confstorm_proto::{Envelope, STREAM_PATH, UNARY_PATH};
use confstorm_wire::{Connector, Protocol, Socket};
use http::{HeaderValue, Uri};
use parking_lot::RwLock;
use tokio::net::TcpStream;

use super::Address;
use crate::Error;

pub struct ServerList {
    pub(super) endpoints: Vec<Arc<Endpoint>>,
    pub(super) envelope: Arc<RwLock<Envelope>>,
}

pub(super) struct Endpoint {
    pub address: Address,
    pub host_header: HeaderValue,
    pub unary: Uri,
    pub stream: Uri,
    pub shares_replies: bool,
    grpc_port: u16,
    tls: Option<Connector>,
}

/// How the servers of a list are used.
#[derive(Debug, Clone, Copy, Default)]
pub struct Access<'a> {
    /// A PEM file of the certificates to trust, in place of the system's.
    pub ca_cert: Option<&'a Path>,
    /// Whether equal replies are decoded once for each thread, as suits a fleet.
    pub shares_replies: bool,
}

impl ServerList {
    pub fn new(addresses: &[Address], access: Access) -> Result<Self, Error> {
        let uses_tls = addresses.iter().any(|address| address.tls);
        if addresses.is_empty() {
            return Err(Error::Invalid("the list of servers is empty".to_owned()));
        } else if (uses_tls || access.ca_cert.is_some()) && !addresses.iter().all(|address| address.tls) {
            // A failover would send the password in the clear.
            return Err(Error::Invalid("with TLS, write each server as https://HOST:PORT".to_owned()));
        }
        let tls = uses_tls.then(|| Connector::load(access.ca_cert)).transpose().map_err(Error::invalid)?;
        let endpoint = |address| Endpoint::new(address, tls.clone(), access.shares_replies);
        let epoch_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        Ok(Self {
            endpoints: addresses.iter().map(endpoint).collect::<Result<_, Error>>()?,
            envelope: Arc::new(RwLock::new(Envelope::java("confstorm", epoch_ms))),
        })
    }

    /// One of the servers alone. It shares this list's token.
    pub fn only(&self, server: usize) -> Self {
        Self { endpoints: vec![self.endpoints[server].clone()], envelope: self.envelope.clone() }
    }

    /// The same servers, in their order, at other addresses. It shares this list's token.
    pub fn by_way_of(&self, addresses: &[Address]) -> Result<Self, Error> {
        let moved = |(old, address): (&Arc<Endpoint>, &Address)| {
            Endpoint::new(address, old.tls.clone(), old.shares_replies)
        };
        Ok(Self {
            endpoints: self.endpoints.iter().zip(addresses).map(moved).collect::<Result<_, _>>()?,
            envelope: self.envelope.clone(),
        })
    }

    pub fn count(&self) -> usize {
        self.endpoints.len()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.endpoints.iter().map(|endpoint| &endpoint.address)
    }

    /// The entry that a server means by a redirect. A client goes nowhere that it was not given.
    pub(super) fn find(&self, host: &str, port: u16) -> Option<usize> {
        let is_host = |address: &Address| {
            address.host().eq_ignore_ascii_case(host) || address.ip.is_some_and(|ip| host.parse() == Ok(ip))
        };
        let exact = self.addresses().position(|address| is_host(address) && address.port == port);
        exact.or_else(|| {
            self.addresses()
                .position(is_host)
                .filter(|_| self.addresses().filter(|address| is_host(address)).count() == 1)
        })
    }
}

impl Endpoint {
    fn new(address: &Address, tls: Option<Connector>, shares_replies: bool) -> Result<Arc<Self>, Error> {
        let no_room =
            || Error::Invalid(format!("{address} is not a main (HTTP) port: gRPC is 1000 above that"));
        let grpc_port = address.grpc_port.ok_or_else(no_room)?;
        let scheme = if address.tls { "https" } else { "http" };
        let uri = |path| {
            format!("{scheme}://{}{path}", address.authority(grpc_port)).parse().map_err(Error::invalid)
        };
        Ok(Arc::new(Self {
            address: address.clone(),
            host_header: address.authority(address.port).try_into().map_err(Error::invalid)?,
            unary: uri(UNARY_PATH)?,
            stream: uri(STREAM_PATH)?,
            shares_replies,
            grpc_port,
            tls,
        }))
    }

    /// Returns the socket, and its own end's address.
    pub async fn dial(&self, protocol: Protocol) -> io::Result<(Socket, std::net::IpAddr)> {
        let (address, host) = (&self.address, self.address.host());
        let port = match protocol {
            Protocol::Http1 => address.port,
            Protocol::Http2 => self.grpc_port,
        };
        let dial = async {
            let stream = match address.ip {
                Some(ip) => TcpStream::connect((ip, port)).await,
                None => TcpStream::connect((host, port)).await,
            }?;
            stream.set_nodelay(true)?;
            let own_ip = stream.local_addr()?.ip();
            Ok::<_, io::Error>(match &self.tls {
                Some(tls) => (Box::pin(tls.connect(stream, host, protocol)).await?, own_ip),
                None => (Socket::Left(stream), own_ip),
            })
        };
        dial.await
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", address.authority(port))))
    }
}
