//! What work costs on one server and one machine.

use confstorm_document::{Diagnostic, Problem, Source, Span};
use confstorm_loadgen::result::Machine;
use serde::{Deserialize, Serialize};

use crate::work::{Unit, Work};

/// Grows when a field is removed or changes its meaning.
pub const FORMAT: u32 = 1;
/// Ten seconds, in microseconds.
const MAX_PRICE: f64 = 1e7;
pub const MAX_UNEVENNESS: f64 = 0.5;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub format: u32,
    /// The server that was measured.
    pub fitted_to: String,
    /// How long the database takes to make a commit durable.
    pub commit: Span,
    /// From the start of a node's process until it answers.
    pub boot: Span,
    /// The machine's speed wanders by up to this share. Only `--like-live` uses it.
    pub unevenness: f64,
    /// Microseconds of CPU time for each unit of work.
    pub server: Work,
    pub generator: Work,
    pub machine: Machine,
}

impl Default for Profile {
    fn default() -> Self {
        Self::load(&Source::new("the default profile", include_str!("../default-profile.toml")))
            .expect("a test reads it")
    }
}

impl Profile {
    pub fn load(source: &Source) -> Result<Self, Diagnostic> {
        let profile: Self = source.parse()?;
        profile.check().map_err(|problem| source.locate(problem))?;
        Ok(profile)
    }

    pub fn to_toml(&self) -> String {
        let fields = toml::to_string(self).expect("a profile has only tables, numbers and text");
        format!(
            "# For `confstorm sim --profile`. [server] and [generator] are microseconds of CPU time for a unit of work.\n{fields}"
        )
    }

    fn check(&self) -> Result<(), Problem> {
        if self.format != FORMAT {
            let message = format!("this version reads format {FORMAT}");
            return Err(Problem::new(&["format"], message, "upgrade confstorm, or calibrate again"));
        }
        for (side, prices) in [("server", &self.server), ("generator", &self.generator)] {
            if let Some(unit) = Unit::ALL.into_iter().find(|&unit| !(0.0..=MAX_PRICE).contains(&prices[unit]))
            {
                let message = format!("{} is no possible cost", prices[unit]);
                return Err(Problem::new(
                    &[side],
                    message,
                    format!("use microseconds from 0 to {MAX_PRICE}"),
                ));
            }
        }
        if !(0.0..=MAX_UNEVENNESS).contains(&self.unevenness) {
            return Err(Problem::new(
                &["unevenness"],
                "it is out of range",
                format!("use 0 to {MAX_UNEVENNESS}"),
            ));
        }
        if !(1..=1024).contains(&self.machine.usable_cores) {
            return Err(Problem::new(&["machine", "usable_cores"], "it is out of range", "use 1 to 1024"));
        }
        Ok(())
    }
}
