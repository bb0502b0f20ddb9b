//! Starts a confstorm server in a process of its own, with a data directory that lasts for one run.

use std::net::SocketAddr;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use confstorm_document::Table;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Login, RunError};

const START_PATIENCE: Duration = Duration::from_secs(30);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub struct OwnServer {
    pub address: SocketAddr,
    pub pid: Option<u32>,
    /// The admin, if the settings mention auth.
    pub login: Option<Login>,
    child: Child,
    _directory: TempDir,
}

impl OwnServer {
    pub async fn start(program: &Path, settings: &Table) -> Result<Self, RunError> {
        let directory = tempfile::Builder::new().prefix("confstorm-").tempdir()?;
        let config = directory.path().join("settings.toml");
        std::fs::write(&config, settings.to_string())?;
        let admin =
            || Login { user: "nacos".to_owned(), password: format!("{:032x}", rand::random::<u128>()) };
        let login = settings.contains_key("auth").then(admin);
        let mut child = Command::new(program)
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
        let address = line.split_whitespace().find_map(|word| word.parse().ok());
        let address = address.ok_or_else(|| {
            RunError("the server did not start; its error, if it gave one, is above".to_owned())
        })?;
        Ok(Self { address, pid: child.id(), login, child, _directory: directory })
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
