//! Where a command's result goes: the screen, standard output and `--out`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Context;
use confstorm_document::{Diagnostic, Problem};
use serde::Serialize;

/// The exit code after Ctrl-C.
pub const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub struct Output {
    /// Write result.json into this directory
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as JSON; the summary then goes to standard error
    #[arg(long)]
    pub json: bool,
}

impl Output {
    /// Fails now rather than after the run.
    pub fn prepare(&self) -> Result<(), Diagnostic> {
        self.out.as_deref().map_or(Ok(()), |directory| check_writable(directory, directory))
    }

    pub fn deliver(
        &self,
        file_name: &str,
        result: &impl Serialize,
        summary: impl Display,
    ) -> anyhow::Result<()> {
        let json = serde_json::to_string_pretty(result)? + "\n";
        let saved = self.out.as_ref().map(|directory| save(&directory.join(file_name), &json));
        if self.json {
            crate::print(json)?;
            eprint!("{summary}");
        } else {
            crate::print(summary)?;
        }
        saved.unwrap_or(Ok(()))
    }
}

pub fn save(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Makes the directory. `out` is what the user wrote.
pub fn check_writable(directory: &Path, out: &Path) -> Result<(), Diagnostic> {
    let writable = std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
    writable.map(drop).map_err(|error| Diagnostic {
        place: format!("--out {}", out.display()),
        excerpt: None,
        problem: Problem::new(
            &[],
            format!("cannot write there: {error}"),
            "name a place that you can write to",
        ),
    })
}
