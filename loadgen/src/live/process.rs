//! A server's process, with all that it starts. It never outlives the harness.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use confstorm_proto::GRPC_PORT_OFFSET;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

/// Under the ports that kernels hand out to clients, one of which could take a dead node's.
const PORTS: std::ops::Range<u16> = 20_000..30_000;

/// A main port whose gRPC port is free too.
pub fn free_port_pair() -> io::Result<u16> {
    let is_free = |port: &u16| {
        [*port, port + GRPC_PORT_OFFSET]
            .iter()
            .all(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
    };
    (0..200)
        .map(|_| rand::random_range(PORTS))
        .find(is_free)
        .ok_or_else(|| io::Error::other("no pair of ports is free"))
}

pub struct Process {
    pub pid: u32,
    child: Child,
    /// It kills the group when its input closes, which happens however the harness ends.
    watchdog: Child,
}

impl Process {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let program = command.as_std().get_program().display().to_string();
        // In a group of its own, so that Ctrl-C goes to the harness alone, which stops things in order.
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).kill_on_drop(true).spawn();
        let child = child
            .map_err(|error| io::Error::new(error.kind(), format!("cannot start {program}: {error}")))?;
        let pid = child.id().ok_or(io::ErrorKind::NotFound)?;
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", "read -r _; kill -s KILL -- \"-$0\"", &pid.to_string()]);
        let watchdog = watchdog
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { pid, child, watchdog })
    }

    pub fn signal(&self, signal: Signal) {
        // It may have ended by itself.
        let _ = killpg(Pid::from_raw(self.pid.cast_signed()), signal);
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Waits this long for it to end, and then kills what is left of its group.
    pub async fn end(mut self, patience: Duration) -> Option<ExitStatus> {
        let status = tokio::time::timeout(patience, self.child.wait()).await.ok().and_then(Result::ok);
        self.signal(Signal::SIGKILL);
        let _ = tokio::join!(self.child.wait(), self.watchdog.kill());
        status
    }

    /// The same for a command that may leave something running on purpose: that is spared, if it succeeds.
    pub async fn finish(mut self, patience: Duration) -> Option<ExitStatus> {
        match tokio::time::timeout(patience, self.child.wait()).await {
            Ok(Ok(status)) if status.success() => self.watchdog.kill().await.ok().map(|()| status),
            Ok(Ok(status)) => self.end(Duration::ZERO).await.or(Some(status)),
            _ => self.end(Duration::ZERO).await,
        }
    }
}
