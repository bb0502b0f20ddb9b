//! The flags that aim load at running servers, and the live run that they lead to.

use std::cell::Cell;

use confstorm_client::Address;
use confstorm_loadgen::live::{self, Servers};
use confstorm_loadgen::result::RunResult;
use confstorm_loadgen::scenario::Scenario;

use crate::Usage;
use crate::access::Access;
use crate::progress_line::ProgressLine;

#[derive(Clone, clap::Args)]
pub struct Aim {
    /// Drive running servers, named by their main port and with https:// for TLS, instead of starting one
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = target)]
    pub target: Vec<Address>,
    #[command(flatten)]
    access: Access,
    /// Each target is a load balancer in front of this many nodes
    #[arg(long, value_name = "NODES", requires = "target", value_parser = clap::value_parser!(u32).range(1..=100))]
    load_balancer: Option<u32>,
    /// The targets' processes on this machine, for their CPU time and memory
    #[arg(long, value_name = "PID,...", value_delimiter = ',', value_parser = pid, requires = "target")]
    pub pid: Vec<u32>,
}

/// Looked up once, and not by each of thousands of clients.
fn target(text: &str) -> Result<Address, String> {
    text.parse::<Address>()?
        .resolve()
        .map_err(|error| format!("{error}; write HOST:PORT, like 127.0.0.1:8848"))
}

fn pid(text: &str) -> Result<u32, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|&pid| live::can_watch(pid))
        .ok_or("no process on this machine has this id")
}

impl Aim {
    pub fn servers(self, scenario: &Scenario) -> anyhow::Result<Servers> {
        if !self.target.is_empty() {
            let mut target = self.access.target(self.target)?;
            target.balanced_nodes = self.load_balancer;
            return Ok(Servers::Targets { target, pids: self.pid });
        }
        if self.access.is_given() {
            return Err(Usage("--namespace, --grpc-port and --ca-cert need a --target".to_owned()).into());
        }
        // Only where it is of use, because a shell may have it set for a server that is not to be loaded.
        let shares = scenario.shares_database();
        let database = std::env::var("CONFSTORM_DATABASE").ok().map(|url| url.trim().to_owned());
        Ok(Servers::Own {
            program: std::env::current_exe()?,
            database: database.filter(|url| shares && !url.is_empty()),
        })
    }
}

/// Returns the result, and whether the run was interrupted.
pub fn run_live(
    name: &str,
    scenario: &Scenario,
    servers: &Servers,
    shows_progress: bool,
) -> anyhow::Result<(RunResult, bool)> {
    let interrupted = Cell::new(false);
    let result = crate::block_on(async {
        let (stop, mut line) = (crate::signals::stop_requested()?, shows_progress.then(ProgressLine::new));
        let interrupt = async {
            stop.await;
            interrupted.set(true);
        };
        Ok(live::run(name, scenario, servers, interrupt, &mut |progress| {
            line.iter_mut().for_each(|line| line.show(progress))
        })
        .await)
    })?;
    Ok((result, interrupted.get()))
}
