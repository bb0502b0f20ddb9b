//! Starts a confstorm server in a process of its own, with a data directory that lasts for one run.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use confstorm_client::{Address, Login};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{RunError, Target};
use crate::scenario::Cluster;

const START_PATIENCE: Duration = Duration::from_secs(30);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub struct OwnServer {
    pub target: Target,
    pub pid: Option<u32>,
    child: Child,
    _directory: TempDir,
}

impl OwnServer {
    pub async fn start(program: &Path, cluster: &Cluster) -> Result<Self, RunError> {
        let directory = tempfile::Builder::new().prefix("confstorm-").tempdir()?;
        let config = directory.path().join("settings.toml");
        std::fs::write(&config, cluster.settings.to_string())?;
        let admin =
            || Login { user: "nacos".to_owned(), password: format!("{:032x}", rand::random::<u128>()) };
        let login = cluster.settings.contains_key("auth").then(admin);
        let mut command = Command::new(program);
        // The scenario alone says how the server is set.
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"CONFSTORM_"))
        {
            command.env_remove(name);
        }
        let [cert, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name));
        if cluster.tls {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])
                .map_err(std::io::Error::other)?;
            std::fs::write(&cert, made.cert.pem())?;
            std::fs::write(&key, made.signing_key.serialize_pem())?;
            command.env("CONFSTORM_TLS_CERT", &cert).env("CONFSTORM_TLS_KEY", &key);
        }
        let mut child = command
            // The pipe closes however the harness ends, so the server never outlives it.
            .args(["serve", "--port", "0", "--stop-with-stdin", "--data-dir"])
            .arg(directory.path())
            .arg("--config")
            .arg(&config)
            .env("RUST_LOG", "warn")
            .env("CONFSTORM_ADMIN_PASSWORD", login.as_ref().map_or("", |login| &login.password))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C goes to the harness alone, which stops things in order.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let mut line = String::new();
        if let Some(stdout) = child.stdout.take() {
            let _ = tokio::time::timeout(START_PATIENCE, BufReader::new(stdout).read_line(&mut line)).await;
        }
        let address = line
            .split_whitespace()
            .find(|word| word.parse::<SocketAddr>().is_ok())
            .and_then(|word| word.parse().ok());
        let mut address: Address = address.ok_or_else(|| {
            RunError("the server did not start; its error, if it gave one, is above".to_owned())
        })?;
        address.tls = cluster.tls;
        let target = Target {
            addresses: vec![address],
            namespace: String::new(),
            login,
            ca_cert: cluster.tls.then_some(cert),
            balanced_nodes: None,
        };
        Ok(Self { target, pid: child.id(), child, _directory: directory })
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub async fn stop(mut self) {
        // `wait` closes the child's standard input first.
        if tokio::time::timeout(STOP_PATIENCE, self.child.wait()).await.is_err() {
            let _ = self.child.kill().await;
        }
    }
}
