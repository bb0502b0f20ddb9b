//! The pair of ports that SDKs expect.

use std::io;
use std::net::{IpAddr, SocketAddr};

use confstorm_proto::GRPC_PORT_OFFSET;
use tokio::net::{TcpListener, TcpSocket};

/// A whole fleet reconnects at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;
/// A search for a free pair fails this often in a row only if nearly every port is taken.
const PAIR_TRIES: usize = 200;

#[derive(Debug)]
pub struct Listeners {
    pub(crate) http: TcpListener,
    pub(crate) grpc: TcpListener,
}

impl Listeners {
    /// Binds `port` for HTTP and the port 1000 above it for gRPC. Port 0 finds a free pair.
    pub fn bind(ip: IpAddr, port: u16) -> io::Result<Self> {
        let pair = || {
            let http = listen((ip, port).into())?;
            let grpc_port = http.local_addr()?.port().checked_add(GRPC_PORT_OFFSET);
            let grpc = listen((ip, grpc_port.ok_or(io::ErrorKind::AddrNotAvailable)?).into())?;
            Ok(Self { http, grpc })
        };
        let retries = if port == 0 { PAIR_TRIES } else { 0 };
        (0..retries).find_map(|_| pair().ok()).map_or_else(pair, Ok)
    }

    /// The address to give to clients.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.http.local_addr()
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restart must not wait for the old connections' TIME_WAIT.
    socket.set_reuseaddr(true)?;
    socket
        .bind(address)
        .and_then(|()| socket.listen(BACKLOG))
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
}
