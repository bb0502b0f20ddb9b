//! A file, or else a standard stream. `-` names the stream too.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::Usage;

fn named(path: Option<PathBuf>) -> Option<PathBuf> {
    path.filter(|path| path != Path::new("-"))
}

/// Returns the input's name too.
pub fn read(path: Option<PathBuf>, limit: usize) -> Result<(String, Vec<u8>), Usage> {
    let (name, source): (_, io::Result<Box<dyn Read>>) = match named(path) {
        Some(path) => (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _)),
        None => {
            if io::stdin().is_terminal() {
                eprintln!("reading standard input; Ctrl-D ends it");
            }
            ("standard input".to_owned(), Ok(Box::new(io::stdin())))
        }
    };
    let mut bytes = Vec::new();
    match source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes)) {
        Ok(length) if length > limit => Err(Usage(format!("{name} is over the limit of {limit} bytes"))),
        Ok(_) => Ok((name, bytes)),
        Err(error) => Err(Usage(format!("cannot read {name}: {error}"))),
    }
}

/// A file is replaced only by a whole one, and is its owner's alone: configs hold secrets.
pub fn write_zip(path: Option<PathBuf>, zip: &[u8]) -> anyhow::Result<()> {
    let write = |path: &Path| {
        // A link, a device or a pipe is written through, and not replaced.
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return std::fs::write(path, zip);
        }
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(zip)?;
        file.as_file().sync_all()?;
        Ok(file.persist(path).map(drop)?)
    };
    match named(path) {
        Some(path) => write(&path).with_context(|| format!("cannot write {}", path.display())),
        None if io::stdout().is_terminal() => {
            Err(Usage("a zip is not for a terminal: name a file, or redirect the output".to_owned()).into())
        }
        None => Ok(io::stdout().write_all(zip).and_then(|()| io::stdout().flush())?),
    }
}
