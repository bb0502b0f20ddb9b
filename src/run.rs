//! `confstorm run`.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use confstorm_client::Address;
use confstorm_document::{Diagnostic, Problem};
use confstorm_loadgen::forecast::Forecast;
use confstorm_loadgen::live::{self, Limits, Servers};
use confstorm_loadgen::report::words::counted;
use confstorm_loadgen::report::{DryRun, Screen};
use confstorm_loadgen::scenario::{self, DEFAULT_SCENARIO, FaultKind, Scenario};
use confstorm_server::Settings;

use crate::Usage;
use crate::access::Access;
use crate::progress_line::ProgressLine;

const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  confstorm run
  confstorm run fanout --set clients.apps.count=5000 --out results
  confstorm run mine.toml --target 127.0.0.1:8848 --pid 4242
  confstorm run storm --target https://staging.internal:8848 --namespace load --set abort.latency=5s --dry-run

For a target with auth on, set CONFSTORM_USERNAME and CONFSTORM_PASSWORD.
Exit codes: 0 pass, 1 fail, 2 bad usage or scenario, 4 invalid, 5 could not run, 130 interrupted")]
pub struct Args {
    /// A built-in scenario (see `confstorm scenarios`) or a TOML file
    #[arg(default_value = DEFAULT_SCENARIO)]
    scenario: String,
    /// Override a field of the scenario; may be repeated
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<String>,
    /// Drive running servers, named by their main port and with https:// for TLS, instead of starting one
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = target)]
    target: Vec<Address>,
    #[command(flatten)]
    access: Access,
    /// Each target is a load balancer in front of this many nodes
    #[arg(long, value_name = "NODES", requires = "target", value_parser = clap::value_parser!(u32).range(1..=100))]
    load_balancer: Option<u32>,
    /// The targets' processes on this machine, for their CPU time and memory
    #[arg(long, value_name = "PID,...", value_delimiter = ',', value_parser = pid, requires = "target")]
    pid: Vec<u32>,
    /// Write result.json into this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the load that the run would offer, and connect to nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON; the summary then goes to standard error
    #[arg(long)]
    json: bool,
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

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = scenario::open(&args.scenario)?.with_overrides(&args.set)?;
    let scenario = Scenario::load(&source)?;
    let servers = match args.target.is_empty() {
        true if args.access.is_given() => {
            return Err(Usage("--namespace, --grpc-port and --ca-cert need a --target".to_owned()).into());
        }
        true => {
            // Only where it is of use, because a shell may have it set for a server that is not to be loaded.
            let shares = scenario.cluster.nodes > 1 || scenario.has_fault(FaultKind::DatabaseDown);
            let database = std::env::var("CONFSTORM_DATABASE")
                .ok()
                .map(|url| url.trim().to_owned())
                .filter(|url| shares && !url.is_empty());
            Servers::Own { program: std::env::current_exe()?, database }
        }
        false => {
            let mut target = args.access.target(args.target)?;
            target.balanced_nodes = args.load_balancer;
            Servers::Targets { target, pids: args.pid }
        }
    };
    live::preflight(&scenario, &servers, Limits::of_this_process())
        .and_then(|()| check_settings(&scenario))
        .map_err(|problem| source.locate(problem))?;
    if args.dry_run {
        return dry_run(source.name(), &scenario, &servers, args.json).map(|()| ExitCode::SUCCESS);
    }
    let result_path = args.out.as_deref().map(prepare_output).transpose()?;

    let interrupted = Cell::new(false);
    let result = crate::block_on(async {
        let (stop, mut line) = (crate::signals::stop_requested()?, ProgressLine::new());
        let interrupt = async {
            stop.await;
            interrupted.set(true);
        };
        Ok(live::run(source.name(), &scenario, &servers, interrupt, &mut |progress| line.show(progress))
            .await)
    })?;

    let json = serde_json::to_string_pretty(&result)? + "\n";
    let saved = result_path
        .map(|path| std::fs::write(&path, &json).with_context(|| format!("cannot write {}", path.display())));
    if args.json {
        crate::print(json)?;
        eprint!("{}", Screen(&result));
    } else {
        crate::print(Screen(&result))?;
    }
    saved.transpose()?;
    Ok(ExitCode::from(if interrupted.get() { INTERRUPTED } else { result.verdict.exit_code() }))
}

fn dry_run(name: &str, scenario: &Scenario, servers: &Servers, json: bool) -> anyhow::Result<()> {
    let forecast = Forecast::of(scenario, servers.probes(scenario));
    if json {
        return crate::print(serde_json::to_string_pretty(&forecast)? + "\n");
    }
    let aim = match servers {
        Servers::Own { .. } => format!("{} of its own", counted(scenario.cluster.nodes.into(), "server")),
        Servers::Targets { target, .. } => {
            let addresses: Vec<_> = target.addresses.iter().map(Address::to_string).collect();
            let namespace = Some(target.namespace.as_str()).filter(|id| !id.is_empty()).unwrap_or("public");
            format!("{}, namespace {namespace}", addresses.join(", "))
        }
    };
    crate::print(DryRun { name, aim: &aim, scenario, forecast: &forecast })
}

/// The harness does not know the server's settings, so they are checked here.
fn check_settings(scenario: &Scenario) -> Result<(), Problem> {
    let check = |table, field| {
        let checked = confstorm_document::deserialize(table).and_then(|settings: Settings| settings.check());
        checked.map_err(|problem| problem.under(&["cluster", field]))
    };
    let cluster = &scenario.cluster;
    check(cluster.settings.clone(), "settings")?;
    (0..cluster.node_settings.len()).try_for_each(|node| check(cluster.settings_of(node), "node_settings"))
}

/// Fails now rather than after the run.
fn prepare_output(directory: &Path) -> Result<PathBuf, Diagnostic> {
    let path = directory.join("result.json");
    let probe = directory.join(".result.json.new");
    let writable = std::fs::create_dir_all(directory)
        .and_then(|()| std::fs::write(&probe, ""))
        .and_then(|()| std::fs::remove_file(&probe));
    writable.map(|()| path).map_err(|error| Diagnostic {
        place: format!("--out {}", directory.display()),
        excerpt: None,
        problem: Problem::new(
            &[],
            format!("cannot write there: {error}"),
            "name a directory that you can write to",
        ),
    })
}
