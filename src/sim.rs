//! `confstorm sim`.

use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::Ordering;

use confstorm_document::Source;
use confstorm_loadgen::report::Screen;
use confstorm_loadgen::report::words::{counted, grouped};
use confstorm_loadgen::result::Verdict;
use confstorm_loadgen::scenario::{self, DEFAULT_SCENARIO, Scenario};
use confstorm_sim::{Profile, Setup, Simulator, Subject, Trace, with_random_faults};
use indicatif::ProgressBar;

use crate::Usage;
use crate::outcome::{INTERRUPTED, Output};
use crate::own_cost::OwnCost;
use crate::progress_line::ProgressLine;

/// A sweep's summary lists this many failures.
const SHOWN_FAILURES: usize = 5;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  confstorm sim million
  confstorm sim node-failure --set clients.apps.count=200000 --set sim.cores=8 --out results
  confstorm sim chaos --seeds 1..1000 --random-faults
  confstorm sim chaos --random-faults --set seed=7 --trace clients.java.0

Exit codes: 0 pass, 1 fail, 2 bad usage or scenario, 5 could not run, 130 interrupted")]
pub struct Args {
    /// A built-in scenario (see `confstorm scenarios`) or a TOML file
    #[arg(default_value = DEFAULT_SCENARIO)]
    scenario: String,
    /// Override a field of the scenario; may be repeated
    #[arg(long, value_name = "PATH=VALUE")]
    set: Vec<String>,
    /// Use the costs that `confstorm calibrate` wrote to this file
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Predict `confstorm run`: the nodes and the load generator share the profile's machine
    #[arg(long)]
    like_live: bool,
    /// Run once for each of these seeds, on all cores, and list those that fail; --out gets sweep.json
    #[arg(long, value_name = "FIRST..LAST", value_parser = seeds)]
    seeds: Option<RangeInclusive<u64>>,
    /// Draw faults and a network from the seed, and judge only correctness
    #[arg(long)]
    random_faults: bool,
    /// Follow one client or key on standard error: clients.NAME.N or configs.NAME.N, counted from 0
    #[arg(long, value_name = "WHO", conflicts_with = "seeds")]
    trace: Option<String>,
    #[command(flatten)]
    output: Output,
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    // A scenario's seed is a TOML integer.
    let seed = |text: &str| text.trim_start_matches('=').trim().parse::<i64>().ok()?.try_into().ok();
    let range = seed(first).zip(seed(last)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write the first and the last seed, like 1..200")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = scenario::open(&args.scenario)?.with_overrides(&args.set)?;
    let written = Scenario::load(&source)?;
    let profile = args
        .profile
        .as_deref()
        .map(|path| Profile::load(&Source::read(path)?))
        .transpose()?
        .unwrap_or_default();
    let scenario = if args.random_faults { with_random_faults(written.clone()) } else { written.clone() };
    let setup =
        crate::run::check_settings(&scenario).and_then(|()| Setup::new(&scenario, &profile, args.like_live));
    let setup = setup.map_err(|problem| source.locate(problem))?;
    let subject =
        args.trace.as_deref().map(|who| Subject::parse(who, &scenario)).transpose().map_err(Usage)?;
    args.output.prepare()?;

    let interrupted = &*crate::signals::stop_flag()?;
    let simulator =
        Simulator { name: source.name(), profile: &profile, like_live: args.like_live, interrupted };
    let verdict = match args.seeds.clone() {
        Some(seeds) => sweep(&args, &simulator, &written, seeds)?,
        None => simulate(&args, &simulator, &scenario, &setup, subject)?,
    };
    Ok(ExitCode::from(if interrupted.load(Ordering::Relaxed) { INTERRUPTED } else { verdict.exit_code() }))
}

fn simulate(
    args: &Args,
    simulator: &Simulator,
    scenario: &Scenario,
    setup: &Setup,
    subject: Option<Subject>,
) -> anyhow::Result<Verdict> {
    // A closed log must not end the run.
    let trace = subject.map(|subject| {
        Trace(subject, Box::new(|line| _ = io::stderr().write_all(format!("{line}\n").as_bytes())))
    });
    let (mut line, mut cost) = (trace.is_none().then(ProgressLine::new), OwnCost::start());
    let outcome = simulator.run(scenario, setup, trace, &mut |progress| {
        cost.enter(progress.phase);
        line.iter_mut().for_each(|line| line.show(progress));
    });
    drop(line);
    let result = outcome.result;
    eprintln!("{}", cost.describe(&result));
    let mut summary = Screen(&result).to_string();
    if result.verdict != Verdict::Pass {
        writeln!(
            summary,
            "\nReplay it, and add --trace to follow a client or a key:\n  {}",
            replay(args, scenario.seed)
        )?;
    }
    args.output.deliver("result.json", &result, summary).map(|()| result.verdict)
}

fn sweep(
    args: &Args,
    simulator: &Simulator,
    scenario: &Scenario,
    seeds: RangeInclusive<u64>,
) -> anyhow::Result<Verdict> {
    let bar = ProgressBar::new(seeds.end() - seeds.start() + 1);
    let sweep = simulator.sweep(scenario, seeds, args.random_faults, || bar.inc(1));
    bar.finish_and_clear();
    let (verdict, word) = match () {
        () if sweep.failed > 0 => (Verdict::Fail, "FAIL"),
        () if simulator.interrupted.load(Ordering::Relaxed) => (Verdict::Error, "INTERRUPTED"),
        () => (Verdict::Pass, "PASS"),
    };
    let mut summary = format!(
        "{word}  {}: {} of {} passed, with {} and {} pairs delivered\n",
        simulator.name,
        grouped(sweep.passed),
        counted(sweep.passed + sweep.failed, "seed"),
        counted(sweep.faults, "fault"),
        grouped(sweep.deliveries),
    );
    for failure in sweep.failures.iter().take(SHOWN_FAILURES) {
        writeln!(summary, "\nseed {}", failure.seed)?;
        failure.reasons.iter().try_for_each(|reason| writeln!(summary, "  - {reason}"))?;
        writeln!(summary, "  {}", replay(args, failure.seed))?;
    }
    args.output.deliver("sweep.json", &sweep, summary).map(|()| verdict)
}

/// The command that runs this seed alone.
fn replay(args: &Args, seed: u64) -> String {
    let (seed, profile) = (format!("seed={seed}"), args.profile.as_ref().map(|path| path.to_string_lossy()));
    let audit = (args.seeds.is_some() && !args.random_faults).then_some("sim.audit=true");
    let overrides = args
        .set
        .iter()
        .map(String::as_str)
        .filter(|set| !set.starts_with("seed="))
        .chain(audit)
        .chain([&*seed]);
    let words = ["confstorm", "sim", &args.scenario]
        .into_iter()
        .chain(profile.iter().flat_map(|path| ["--profile", path]))
        .chain(args.like_live.then_some("--like-live"))
        .chain(args.random_faults.then_some("--random-faults"))
        .chain(overrides.flat_map(|set| ["--set", set]));
    shlex::try_join(words).expect("an argument holds no NUL")
}
