//! The binary as a server and as the harness.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use confstorm_client::{ConfigClient, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::http::Http;

pub fn confstorm() -> Command {
    Command::new(env!("CARGO_BIN_EXE_confstorm"))
}

/// Runs a command to its end, and returns its exit code, output and errors.
pub fn outcome_of(command: &mut Command, input: &[u8]) -> (i32, Vec<u8>, String) {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input);
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), output.stdout, String::from_utf8(output.stderr).unwrap())
}

/// Killed when dropped, so a failed test leaves nothing running.
pub struct Process(pub Child);

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    pub directory: Arc<TempDir>,
}

impl Server {
    pub fn start(settings: &[&str]) -> Self {
        Self::start_in(Arc::new(TempDir::new().unwrap()), settings)
    }

    pub fn start_with(prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::launch(Arc::new(TempDir::new().unwrap()), prepare)
    }

    pub fn start_in(directory: Arc<TempDir>, settings: &[&str]) -> Self {
        Self::launch(directory, |command| {
            command.args(settings.iter().flat_map(|setting| ["--set", setting]))
        })
    }

    pub fn launch(directory: Arc<TempDir>, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = confstorm();
        command
            .args(["serve", "--data-dir"])
            .arg(directory.path())
            .env("RUST_LOG", "warn")
            .env("CONFSTORM_PORT", "0");
        prepare(command.env_remove("CONFSTORM_ADMIN_PASSWORD"));
        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address: line.split(' ').find_map(|word| word.parse().ok()).unwrap(), directory }
    }

    pub fn options(&self) -> Options {
        Options::new(&self.address.to_string()).unwrap()
    }

    pub fn client(&self) -> ConfigClient {
        ConfigClient::new(self.options()).unwrap()
    }

    pub fn grpc(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), self.address.port() + 1000)
    }

    pub fn http(&self) -> Http {
        Http::new(self.address)
    }

    /// The status line and the body.
    pub fn get(&self, path: &str) -> (String, String) {
        let (mut socket, mut reply) = (TcpStream::connect(self.address).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n\r\n", self.address).unwrap();
        socket.read_to_string(&mut reply).unwrap();
        (reply.lines().next().unwrap().to_owned(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn stats(&self) -> Value {
        serde_json::from_str(&self.get("/confstorm/v1/stats").1).unwrap()
    }
}

/// A `confstorm run` in progress.
pub struct Run {
    pub process: Process,
    progress: Lines<BufReader<ChildStderr>>,
    directory: TempDir,
    /// Runs measure time, so they take turns.
    _turn: MutexGuard<'static, ()>,
}

pub struct Finished {
    pub code: Option<i32>,
    pub screen: String,
    pub result: Value,
}

impl Run {
    pub fn start(scenario: &str, arguments: &[&str]) -> Self {
        Self::start_as(("", ""), scenario, arguments)
    }

    pub fn start_as((user, password): (&str, &str), scenario: &str, arguments: &[&str]) -> Self {
        Self::start_with(
            &[("CONFSTORM_USERNAME", user), ("CONFSTORM_PASSWORD", password)],
            scenario,
            arguments,
        )
    }

    pub fn start_with(variables: &[(&str, &str)], scenario: &str, arguments: &[&str]) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("test.toml");
        std::fs::write(&file, scenario).unwrap();
        let mut command = confstorm();
        command
            .arg("run")
            .arg(file)
            .args(arguments)
            .arg("--out")
            .arg(directory.path())
            .env("TMPDIR", directory.path());
        command.env_remove("CONFSTORM_DATABASE").envs(variables.iter().copied());
        let mut process = Process(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        Self {
            progress: BufReader::new(process.0.stderr.take().unwrap()).lines(),
            process,
            directory,
            _turn: turn,
        }
    }

    /// Where the run keeps its result, and its server's data.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn await_phase(&mut self, phase: &str) {
        assert!(self.progress.any(|line| line.unwrap().starts_with(phase)), "the run never reached {phase}");
    }

    /// Waits for standard error to close, which the run's own server holds open too.
    pub fn await_silence(&mut self) {
        self.progress.by_ref().for_each(|line| eprintln!("{}", line.unwrap()));
    }

    /// Every result must fit the published schema and add up.
    pub fn finish(mut self) -> Finished {
        self.await_silence();
        let screen = std::io::read_to_string(self.process.0.stdout.take().unwrap()).unwrap();
        eprintln!("{screen}");
        let code = self.process.0.wait().unwrap().code();
        let result: Value =
            serde_json::from_slice(&std::fs::read(self.directory().join("result.json")).unwrap()).unwrap();
        let schema = serde_json::from_str(include_str!("../../../docs/result.schema.json")).unwrap();
        jsonschema::validate(&schema, &result).unwrap();
        let finished = Finished { code, screen, result };
        for calls in ["publish", "read"] {
            finished.assert_sum(calls, "planned", &["acked", "failed", "unknown", "unsent"]);
        }
        finished.assert_sum("push", "expected", &["delivered", "superseded", "undelivered", "excluded"]);
        finished.assert_sum(
            "push",
            "delivered",
            &["cause.push", "cause.retry", "cause.reconnect", "cause.resync"],
        );
        for stage in ["notify", "push", "dump", "sync", "load"] {
            finished.assert_sum(
                &format!("merge.stages.{stage}"),
                "submitted",
                &["merged", "executed", "dropped", "pending"],
            );
        }
        assert_eq!(self.directory().read_dir().unwrap().count(), 2, "the run left files behind");
        finished
    }
}

impl Finished {
    pub fn at(&self, path: &str) -> &Value {
        path.split('.').fold(&self.result, |value, field| &value[field])
    }

    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        self.at(path).as_f64().unwrap_or_else(|| panic!("{path} is {}", self.at(path)))
    }

    pub fn outcome(&self) -> (Option<i32>, &str) {
        (self.code, self.result["verdict"].as_str().unwrap())
    }

    fn assert_sum(&self, section: &str, whole: &str, parts: &[&str]) {
        if !self.at(section).is_null() {
            let sum: f64 = parts.iter().map(|part| self.number(&format!("{section}.{part}"))).sum();
            assert_eq!(self.number(&format!("{section}.{whole}")), sum, "{section}.{whole}");
        }
    }
}
