//! Loopback proxies whose links a fault can cut. They need no privileges.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};

use http::Uri;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;

use crate::scenario::Cut;

/// For each direction of each link. A fleet has thousands.
const BUFFER_BYTES: usize = 2048;
const BACKLOG: u32 = 65_535;

#[derive(Debug, Default)]
struct Position {
    /// Faults that hold it shut.
    holders: u32,
    last_cut: Option<Cut>,
    was_used: AtomicBool,
}

/// One switch for any number of proxies, which end with its last clone.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<Position>);

impl Gate {
    /// Cuts every link for good, and new ones too until [`Self::open`].
    pub fn close(&self, cut: Cut) {
        self.0.send_modify(|position| {
            (position.holders, position.last_cut) = (position.holders + 1, Some(cut))
        });
    }

    pub fn open(&self) {
        // Links that are up need not hear of it.
        self.0.send_if_modified(|position| {
            position.holders = position.holders.saturating_sub(1);
            false
        });
    }

    /// Whether anyone has ever connected to it.
    pub fn was_used(&self) -> bool {
        self.0.borrow().was_used.load(Ordering::Relaxed)
    }

    /// Starts a proxy on the current runtime, and returns its port on 127.0.0.1.
    pub fn in_front_of(&self, upstream: SocketAddr) -> io::Result<u16> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let port = listener.local_addr()?.port();
        tokio::spawn(accept(listener, upstream, self.0.subscribe()));
        Ok(port)
    }

    /// Takes a MySQL URL, and returns the one that leads through this gate.
    pub async fn in_front_of_database(&self, url: &str) -> io::Result<String> {
        let invalid = || io::Error::other("the database's URL has no host");
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let authority = uri.authority().ok_or_else(invalid)?;
        let found = tokio::net::lookup_host((
            authority.host().trim_matches(['[', ']']),
            authority.port_u16().unwrap_or(3306),
        ))
        .await?;
        let port = self.in_front_of(found.min_by_key(SocketAddr::is_ipv6).ok_or_else(invalid)?)?;
        let login =
            authority.as_str().rsplit_once('@').map_or_else(String::new, |(login, _)| format!("{login}@"));
        Ok(format!(
            "mysql://{login}127.0.0.1:{port}{}",
            uri.path_and_query().map_or("", |rest| rest.as_str())
        ))
    }
}

async fn accept(listener: TcpListener, upstream: SocketAddr, mut gate: watch::Receiver<Position>) {
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => drop(tokio::spawn(link(client, upstream, gate.clone()))),
                Err(_) => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
            },
            changed = gate.changed() => if changed.is_err() { return },
        }
    }
}

async fn link(
    mut client: TcpStream,
    upstream: SocketAddr,
    mut gate: watch::Receiver<Position>,
) -> io::Result<()> {
    let mut server = None;
    gate.borrow().was_used.store(true, Ordering::Relaxed);
    if gate.borrow_and_update().holders == 0 {
        let server = server.insert(TcpStream::connect(upstream).await?);
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        tokio::select! {
            biased;
            _ = gate.changed() => {}
            copied = tokio::io::copy_bidirectional_with_sizes(&mut client, server, BUFFER_BYTES, BUFFER_BYTES) => return copied.map(drop),
        }
    }
    if gate.borrow().last_cut == Some(Cut::Silent) {
        // Each end has to give up by itself.
        let swallow = async |mut end: TcpStream| tokio::io::copy(&mut end, &mut tokio::io::sink()).await;
        Box::pin(futures_util::future::join_all([client].into_iter().chain(server).map(swallow))).await;
    }
    Ok(())
}
