//! `confstorm calibrate`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{anyhow, bail};
use confstorm_loadgen::live::{self, Limits};
use confstorm_loadgen::report::words::{figure, grouped};
use confstorm_loadgen::result::{Percentile, RunResult, Verdict};
use confstorm_sim::{Calibration, calibrate, probes};

use crate::Usage;
use crate::aim::{Aim, run_live};
use crate::outcome::{self, INTERRUPTED};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  confstorm calibrate --out here.toml && confstorm sim million --profile here.toml
  confstorm calibrate --out theirs.toml --target 127.0.0.1:8848 --pid 4242

It takes about a minute, with up to 5,000 clients. Run it on the server's machine while that is quiet.")]
pub struct Args {
    /// Write the profile to this file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    aim: Aim,
}

pub fn run(Args { out, aim }: Args) -> anyhow::Result<ExitCode> {
    if out.is_dir() {
        return Err(Usage(format!("--out {} is a directory; name a file", out.display())).into());
    }
    outcome::check_writable(out.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new(".")), &out)?;
    let mut runs = Vec::new();
    for (name, scenario) in
        probes().into_iter().filter(|(_, probe)| aim.target.is_empty() || probe.cluster.nodes == 1)
    {
        let servers = aim.clone().servers(&scenario)?;
        live::preflight(&scenario, &servers, Limits::of_this_process()).map_err(|problem| {
            Usage(format!("cannot measure {}: {}", scenario.description, problem.message))
        })?;
        runs.push((name, scenario, servers));
    }
    let mut measured = Vec::new();
    for ((name, scenario, servers), number) in runs.iter().zip(1..) {
        eprintln!("measuring {number} of {}: {}", runs.len(), scenario.description);
        let (result, interrupted) = run_live(name, scenario, servers, false)?;
        result
            .warnings
            .iter()
            .filter(|it| it.contains("confstorm clean"))
            .for_each(|it| eprintln!("warning: {it}"));
        match result.verdict {
            _ if interrupted => return Ok(ExitCode::from(INTERRUPTED)),
            Verdict::Pass => measured.push(result),
            _ => bail!("measuring {} failed: {}", scenario.description, result.reasons.join("; ")),
        }
    }
    let Calibration { profile, predicted } = calibrate(&measured).map_err(|why| anyhow!(why))?;
    outcome::save(&out, &profile.to_toml())?;

    let figures = |run: &RunResult| {
        let cpu = run.server.as_ref().and_then(|server| server.cost.cpu_ms).map_or("-".to_owned(), grouped);
        (cpu, figure(run.push.as_ref().and_then(|push| push.latency_ms.as_ref()), Percentile::P50))
    };
    crate::print(format_args!(
        "{:<36}{:>20}{:>20}\n",
        "Measured / fitted", "server CPU (ms)", "push p50 (ms)"
    ))?;
    for (live, fitted) in measured.iter().zip(&predicted) {
        let ((cpu, p50), (fitted_cpu, fitted_p50)) = (figures(live), figures(fitted));
        let (cpu, p50) = (format!("{cpu} / {fitted_cpu}"), format!("{p50} / {fitted_p50}"));
        crate::print(format_args!("{:<36}{cpu:>20}{p50:>20}\n", live.scenario.description))?;
    }
    if !aim.target.is_empty() && aim.pid.is_empty() {
        eprintln!("warning: without --pid only the server's overall speed was fitted, from its push latency");
    }
    crate::print(format_args!("wrote {}\n", out.display())).map(|()| ExitCode::SUCCESS)
}
