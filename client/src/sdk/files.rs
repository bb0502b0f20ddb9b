//! Failover files and snapshots. Everything here blocks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use confstorm_proto::{ConfigKey, Content, Document, Md5, guess_type};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Config, Options, Source};
use crate::Error;

pub struct Files {
    failover: PathBuf,
    snapshots: PathBuf,
}

/// The key is there for a person who opens the file.
#[derive(Serialize, Deserialize)]
struct Snapshot {
    key: String,
    content: String,
    content_type: Option<Box<str>>,
    data_key: Option<Box<str>>,
}

impl Files {
    pub fn new(root: &Path, options: &Options) -> Self {
        // Whatever decides what a client is served also decides whose snapshots it may take.
        let mut servers: Vec<_> = options.servers.iter().map(ToString::to_string).collect();
        servers.sort_unstable();
        let user = options.login.as_ref().map(|login| &login.user);
        let reader = serde_json::json!([servers, user, options.ip, options.tag]);
        Self {
            failover: root.join("failover"),
            snapshots: root.join("snapshots").join(Md5::of(&reader.to_string()).to_string()),
        }
    }

    pub fn failover(&self, key: &ConfigKey) -> Result<Option<Config>, Error> {
        let (data_id, group, namespace) = key.names();
        let mut path = self.failover.join(if namespace.is_empty() { "public" } else { namespace });
        // These two are legal names.
        path.extend(
            [group, data_id].map(|name| {
                if matches!(name, "." | "..") { name.replace('.', "%2E") } else { name.to_owned() }
            }),
        );
        match std::fs::read_to_string(&path) {
            Ok(text) => {
                let document = Document::new(Content::new(&text), Some(guess_type(data_id).into()), None, 0);
                Ok(Some(Config { document: Arc::new(document), source: Source::Failover }))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::Failover { path, cause: error.to_string() }),
        }
    }

    /// A damaged one is none.
    pub fn snapshot(&self, key: &ConfigKey) -> Option<Config> {
        let snapshot: Snapshot =
            serde_json::from_slice(&std::fs::read(self.snapshot_path(key)).ok()?).ok()?;
        let document =
            Document::new(Content::new(&snapshot.content), snapshot.content_type, snapshot.data_key, 0);
        Some(Config { document: Arc::new(document), source: Source::Snapshot })
    }

    /// Notes what the server said. A read that worked does not fail for a full disk.
    pub fn save(&self, key: &ConfigKey, config: Option<&Config>) {
        let path = self.snapshot_path(key);
        let saved = match config {
            Some(config) => self.write(&path, key, &config.document),
            None => {
                std::fs::remove_file(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })
            }
        };
        if let Err(error) = saved {
            tracing::warn!(path = %path.display(), %error, "cannot update a snapshot");
        }
    }

    pub fn save_all(&self, configs: &HashMap<ConfigKey, Option<Config>>) {
        configs.iter().for_each(|(key, config)| self.save(key, config.as_ref()));
    }

    fn write(&self, path: &Path, key: &ConfigKey, document: &Document) -> io::Result<()> {
        let json = serde_json::to_vec(&Snapshot {
            key: key.to_string(),
            content: document.content.text().to_owned(),
            content_type: document.content_type.clone(),
            data_key: document.data_key.clone(),
        })?;
        if std::fs::read(path).is_ok_and(|saved| saved == json) {
            return Ok(());
        }
        std::fs::create_dir_all(&self.snapshots)?;
        // A temporary file is its owner's alone, and the rename is atomic.
        let mut file = tempfile::NamedTempFile::new_in(&self.snapshots)?;
        file.write_all(&json)?;
        Ok(file.persist(path).map(drop)?)
    }

    /// Hashed, because names may differ only in case, which some file systems ignore.
    fn snapshot_path(&self, key: &ConfigKey) -> PathBuf {
        self.snapshots.join(format!("{}.json", Md5::of(&key.to_string())))
    }
}
