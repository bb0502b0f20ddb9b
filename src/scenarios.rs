//! `confstorm scenarios`.

use clap::builder::PossibleValuesParser;
use confstorm_document::Source;
use confstorm_loadgen::scenario::{BUILT_IN, Scenario};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  confstorm scenarios storm > mine.toml && confstorm run mine.toml")]
pub struct Args {
    /// The scenario to print, comments included
    #[arg(value_parser = PossibleValuesParser::new(BUILT_IN.map(|(name, _)| name)), ignore_case = true)]
    name: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    for (name, text) in BUILT_IN {
        match &args.name {
            Some(wanted) if wanted.eq_ignore_ascii_case(name) => crate::print(text)?,
            Some(_) => {}
            None => crate::print(format_args!(
                "{name:<16} {}\n",
                Scenario::load(&Source::new(name, text))?.description
            ))?,
        }
    }
    Ok(())
}
