//! The servers that a run starts, each in a process of its own with a data directory that lasts for the run.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use confstorm_client::{Address, Error, Login};
use confstorm_proto::GRPC_PORT_OFFSET;
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::process::Command;

use super::Target;
use super::network::Network;
use super::process::{Process, free_port_pair};
use crate::conduct::RunError;
use crate::scenario::Scenario;

const READY_POLL: Duration = Duration::from_millis(20);

pub struct OwnCluster {
    pub target: Target,
    /// Every process that it has started.
    pub pids: Arc<Mutex<Vec<u32>>>,
    nodes: Vec<Node>,
    breakdowns: Mutex<Vec<String>>,
    patience: Duration,
    /// The database, if the nodes share a SQLite file.
    shared_file: Option<PathBuf>,
    _directory: TempDir,
}

struct Node {
    /// Placeholders, and what to fill in for them.
    fields: [(&'static str, String); 5],
    environment: Vec<(&'static str, String)>,
    /// A fault holds the lock for as long as it has the node down.
    running: tokio::sync::Mutex<Running>,
}

pub struct Running {
    pub command: Vec<String>,
    pub process: Option<Process>,
}

impl OwnCluster {
    /// Plans the nodes, and starts none. `database` is a shared one that outlives the run.
    pub async fn plan(
        program: &Path,
        scenario: &Scenario,
        database: Option<&str>,
        network: &Network,
    ) -> Result<Self, RunError> {
        let (cluster, directory) =
            (&scenario.cluster, tempfile::Builder::new().prefix("confstorm-").tempdir()?);
        let path = |name: &str| directory.path().join(name).display().to_string();
        let login = cluster.setting_names().any(|name| name == "auth").then(|| Login {
            user: "nacos".to_owned(),
            password: format!("{:032x}", rand::random::<u128>()),
        });
        let mut environment = vec![(
            "CONFSTORM_ADMIN_PASSWORD",
            login.as_ref().map_or_else(String::new, |login| login.password.clone()),
        )];
        if cluster.tls {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
                .map_err(std::io::Error::other)?;
            std::fs::write(path("cert.pem"), made.cert.pem())?;
            std::fs::write(path("key.pem"), made.signing_key.serialize_pem())?;
            environment.extend([
                ("CONFSTORM_TLS_CERT", path("cert.pem")),
                ("CONFSTORM_TLS_KEY", path("key.pem")),
                ("CONFSTORM_CLUSTER_CA_CERT", path("cert.pem")),
            ]);
        }
        let mut command = cluster.command.clone();
        if command.is_empty() {
            let arguments = [
                "serve",
                "--port",
                "{port}",
                "--data-dir",
                "{data_dir}",
                "--config",
                "{data_dir}/settings.toml",
            ];
            command = [&*program.to_string_lossy()].into_iter().chain(arguments).map(str::to_owned).collect();
            environment.push(("RUST_LOG", "warn".to_owned()));
        }
        let mut ports: Vec<u16> = Vec::new();
        while ports.len() < cluster.nodes as usize {
            let port = free_port_pair()?;
            // Other servers take a few more ports beside these two.
            ports.extend(
                ports.iter().all(|taken| (taken.abs_diff(port) + 5) % GRPC_PORT_OFFSET > 10).then_some(port),
            );
        }
        let mains: Vec<SocketAddr> = ports.iter().map(|&port| (Ipv4Addr::LOCALHOST, port).into()).collect();
        let shared_file = (mains.len() > 1 && database.is_none()).then(|| directory.path().join("shared.db"));
        let mut nodes = Vec::new();
        for (index, port) in ports.iter().enumerate() {
            let (peers, mut environment) = (network.peers_of(index, &mains)?.join(","), environment.clone());
            let url = match database {
                Some(url) => Some(network.database_of(index, url).await?),
                None => shared_file.as_ref().map(|file| format!("sqlite://{}", file.display())),
            };
            environment.extend(
                url.into_iter()
                    .flat_map(|url| [("CONFSTORM_DATABASE", url), ("CONFSTORM_PEERS", peers.clone())]),
            );
            let data_dir = path(&format!("node-{index}"));
            std::fs::create_dir(&data_dir)?;
            if cluster.command.is_empty() {
                std::fs::write(format!("{data_dir}/settings.toml"), cluster.settings_of(index).to_string())?;
            }
            let fields = [
                ("{port}", port.to_string()),
                ("{grpc_port}", (port + GRPC_PORT_OFFSET).to_string()),
                ("{data_dir}", data_dir),
                ("{peers}", peers),
                ("{node}", index.to_string()),
            ];
            nodes.push(Node {
                fields,
                environment,
                running: Running { command: command.clone(), process: None }.into(),
            });
        }
        let address = |main: &SocketAddr| {
            format!("{}://{main}", if cluster.tls { "https" } else { "http" }).parse::<Address>()
        };
        let target = Target {
            addresses: mains.iter().map(address).collect::<Result<_, _>>().map_err(RunError)?,
            namespace: String::new(),
            login,
            ca_cert: cluster.tls.then(|| path("cert.pem").into()),
            balanced_nodes: None,
        };
        Ok(Self {
            target,
            pids: Arc::default(),
            breakdowns: Mutex::default(),
            nodes,
            patience: cluster.ready_timeout.0,
            shared_file,
            _directory: directory,
        })
    }

    pub async fn start_all(&self) -> Result<(), RunError> {
        try_join_all(
            (0..self.nodes.len()).map(async |node| self.start(node, &mut *self.take(node).await).await),
        )
        .await
        .map(drop)
    }

    /// Waits until no other fault has the node.
    pub async fn take(&self, node: usize) -> tokio::sync::MutexGuard<'_, Running> {
        self.nodes[node].running.lock().await
    }

    pub fn fill_in(&self, node: usize, word: &str) -> String {
        self.nodes[node]
            .fields
            .iter()
            .fold(word.to_owned(), |word, (field, value)| word.replace(field, value))
    }

    /// Returns how long the node took to answer a query.
    pub async fn start(&self, node: usize, running: &mut Running) -> Result<Duration, RunError> {
        let mut words = running.command.iter().map(|word| self.fill_in(node, word));
        let mut command = Command::new(words.next().unwrap_or_default());
        // The scenario alone says how the server is set.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CONFSTORM_"))
        {
            command.env_remove(name);
        }
        let began = Instant::now();
        let process = running
            .process
            .insert(Process::start(command.args(words).envs(self.nodes[node].environment.clone()))?);
        self.pids.lock().push(process.pid);
        loop {
            let client = self
                .target
                .client(&self.target.addresses[node..=node])
                .map_err(|error| RunError(error.to_string()))?;
            let probe = tokio::time::timeout(
                self.patience.saturating_sub(began.elapsed()),
                client.get("ready", "confstorm"),
            )
            .await;
            let why = match (probe, process.exit_status()) {
                (_, Some(status)) => format!("it ended ({status}); its error, if it gave one, is above"),
                (Ok(Ok(_) | Err(Error::Denied(_))), _) => return Ok(began.elapsed()),
                // A node that serves from its dump cannot tell whether a key exists.
                (Ok(Err(error)), _) if error.to_string().contains("database is down") => {
                    return Ok(began.elapsed());
                }
                _ if began.elapsed() >= self.patience => {
                    "it did not answer within cluster.ready_timeout".to_owned()
                }
                _ => {
                    tokio::time::sleep(READY_POLL.max(began.elapsed() / 50)).await;
                    continue;
                }
            };
            return Err(RunError(format!("node {node} did not start: {why}")));
        }
    }

    pub async fn stop(&self, node: usize, running: &mut Running, signal: Signal) {
        let Some(mut process) = running.process.take() else { return };
        let ended_before = process.exit_status();
        process.signal(signal);
        // A JVM reports SIGTERM as exit code 143.
        let is_orderly = |status: ExitStatus| {
            matches!(status.code(), Some(0 | 143)) || status.signal() == Some(signal as i32)
        };
        let breakdown = match (ended_before, process.end(self.patience).await) {
            (Some(status), _) => format!("node {node} of the server ended by itself ({status})"),
            (None, Some(status)) if is_orderly(status) => return,
            (None, Some(status)) => format!("node {node} failed as it stopped ({status})"),
            (None, None) => format!("node {node} did not stop within cluster.ready_timeout"),
        };
        self.breakdowns.lock().push(breakdown);
    }

    /// Sees that a node runs and none is paused, for a run that has keys to remove.
    pub async fn revive(&self) -> Result<(), RunError> {
        for node in 0..self.nodes.len() {
            self.take(node).await.process.iter().for_each(|process| process.signal(Signal::SIGCONT));
        }
        if !self.alive().await.contains(&true) {
            self.start(0, &mut *self.take(0).await).await?;
        }
        Ok(())
    }

    /// A node that froze while it held SQLite's lock would hold it until it woke, so the lock is taken first.
    pub async fn pause(&self, running: &Running) -> Result<(), RunError> {
        let file = self.shared_file.clone();
        let lock = move || {
            let take = |file| {
                let mut db = rusqlite::Connection::open(file)?;
                db.busy_handler(Some(|tries| {
                    std::thread::sleep(Duration::from_micros(100));
                    tries < 50_000
                }))?;
                db.execute_batch("BEGIN IMMEDIATE").map(|()| db)
            };
            file.map(take).transpose()
        };
        let held = tokio::task::spawn_blocking(lock).await.map_err(std::io::Error::from)?;
        let _held = held.map_err(|error| RunError(format!("cannot take the database's lock: {error}")))?;
        running.process.iter().for_each(|process| process.signal(Signal::SIGSTOP));
        // The signal is not there yet when the call returns.
        tokio::time::sleep(READY_POLL).await;
        Ok(())
    }

    /// Whether each node is meant to be running.
    pub async fn alive(&self) -> Vec<bool> {
        futures_util::future::join_all(
            (0..self.nodes.len()).map(async |node| self.take(node).await.process.is_some()),
        )
        .await
    }

    /// Their data goes with them, so they are simply killed. Returns what went wrong with any of their processes.
    pub async fn shut_down(&self) -> Vec<String> {
        for node in 0..self.nodes.len() {
            self.stop(node, &mut *self.take(node).await, Signal::SIGKILL).await;
        }
        std::mem::take(&mut self.breakdowns.lock())
    }
}
