//! TOML files as people write them: with `--set` overrides, units, and errors that name the file,
//! the line, the field and the fix. Scenarios and server settings are both read this way.

mod environment;
mod problem;
mod source;
mod units;

pub use environment::{Environment, fields};
pub use problem::{Diagnostic, Problem, closest};
pub use source::Source;
pub use toml::Table;
pub use units::{Size, Span};

/// Turns a table into `T`. A problem's path starts at that table.
pub fn deserialize<T: serde::de::DeserializeOwned>(table: Table) -> Result<T, Problem> {
    serde_path_to_error::deserialize(table).map_err(|error| {
        let path = error.path().iter().map(ToString::to_string).collect();
        Problem::from_serde(path, error.inner().message())
    })
}
