//! `confstorm run`.

use std::process::ExitCode;

use confstorm_client::Address;
use confstorm_document::Problem;
use confstorm_loadgen::forecast::Forecast;
use confstorm_loadgen::live::{self, Limits, Servers};
use confstorm_loadgen::report::words::counted;
use confstorm_loadgen::report::{DryRun, Screen};
use confstorm_loadgen::scenario::{self, DEFAULT_SCENARIO, Scenario};
use confstorm_server::Settings;

use crate::aim::{Aim, run_live};
use crate::outcome::{INTERRUPTED, Output};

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
    #[command(flatten)]
    aim: Aim,
    #[command(flatten)]
    output: Output,
    /// Print the load that the run would offer, and connect to nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = scenario::open(&args.scenario)?.with_overrides(&args.set)?;
    let scenario = Scenario::load(&source)?;
    let servers = args.aim.servers(&scenario)?;
    live::preflight(&scenario, &servers, Limits::of_this_process())
        .and_then(|()| check_settings(&scenario))
        .map_err(|problem| source.locate(problem))?;
    if args.dry_run {
        return dry_run(source.name(), &scenario, &servers, args.output.json).map(|()| ExitCode::SUCCESS);
    }
    args.output.prepare()?;
    let (result, interrupted) = run_live(source.name(), &scenario, &servers, true)?;
    args.output.deliver("result.json", &result, Screen(&result))?;
    Ok(ExitCode::from(if interrupted { INTERRUPTED } else { result.verdict.exit_code() }))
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
pub fn check_settings(scenario: &Scenario) -> Result<(), Problem> {
    let check = |table, field| {
        let checked = confstorm_document::deserialize(table).and_then(|settings: Settings| settings.check());
        checked.map_err(|problem| problem.under(&["cluster", field]))
    };
    let cluster = &scenario.cluster;
    check(cluster.settings.clone(), "settings")?;
    (0..cluster.node_settings.len()).try_for_each(|node| check(cluster.settings_of(node), "node_settings"))
}
