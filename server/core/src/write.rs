//! What a write does to a config. Every store decides it here, inside its own transaction.

use std::sync::Arc;

use confstorm_proto::{ConfigKey, Content, Details, Document, ErrorCode, Publication, RequestKind, Response};
use foldhash::HashMap;

use crate::Table;

/// A write's place in the one order of all writes. The first is 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

/// A config as one write left it. Never changed afterwards.
#[derive(Debug, PartialEq)]
pub struct Config {
    pub document: Arc<Document>,
    pub details: Details,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub action: Action,
    /// The writer's address, for the history.
    pub source_ip: Box<str>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Publish(Box<Publication>),
    Remove(ConfigKey),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    #[error("Cas publish fail, server md5 may have changed.")]
    CasMismatch,
    #[error("too many writes are waiting for the database; try again")]
    Overloaded,
    #[error("the write was not stored: {0}")]
    NotStored(Arc<str>),
    /// Never retried by the server: it may have been stored.
    #[error("the write may or may not have been stored: {0}")]
    Unknown(Arc<str>),
}

/// A key's state at one revision. No config is a tombstone.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub revision: Revision,
    pub key: ConfigKey,
    pub config: Option<Arc<Config>>,
}

/// One transaction: what the store must write, and then what the node must apply.
#[derive(Debug)]
pub struct Commit {
    /// Changes that the store already had and this node had not seen, in order.
    pub missed: Vec<Change>,
    /// For each write: its change, nothing if it had nothing to do, or its refusal.
    pub outcomes: Vec<Result<Option<Change>, WriteError>>,
    pub head: Revision,
}

impl Commit {
    /// Decides `writes` in order. `head` and `missed` must be read under the store's write lock.
    pub fn plan(
        table: &Table,
        mut head: Revision,
        missed: Vec<Change>,
        writes: &[Write],
        epoch_ms: i64,
    ) -> Self {
        let mut newer: HashMap<&ConfigKey, Option<Arc<Config>>> =
            missed.iter().map(|change| (&change.key, change.config.clone())).collect();
        let mut outcomes = Vec::with_capacity(writes.len());
        for write in writes {
            let key = write.key();
            let current = newer.entry(key).or_insert_with(|| table.config(key));
            outcomes.push(decide(current.as_deref(), &write.action, epoch_ms).map(|config| {
                (current.is_some() || config.is_some()).then(|| {
                    head.0 += 1;
                    *current = config.map(Arc::new);
                    Change { revision: head, key: key.clone(), config: current.clone() }
                })
            }));
        }
        drop(newer);
        Self { missed, outcomes, head }
    }
}

fn decide(current: Option<&Config>, action: &Action, epoch_ms: i64) -> Result<Option<Config>, WriteError> {
    let Action::Publish(publication) = action else { return Ok(None) };
    let mut details = publication.details.clone();
    // As in Nacos, compare-and-swap creates a missing config, and only these two details outlive an update.
    if let Some(current) = current {
        if publication.cas.is_some_and(|expected| !expected.matches(Some(current.document.content.md5()))) {
            return Err(WriteError::CasMismatch);
        }
        details.app_name = details.app_name.or_else(|| current.details.app_name.clone());
        details.labels = details.labels.or_else(|| current.details.labels.clone());
    }
    Ok(Some(Config::new(publication.content.clone(), details, epoch_ms)))
}

impl Config {
    pub fn new(content: Content, details: Details, modified_ms: i64) -> Self {
        let document =
            Document::new(content, details.content_type.clone(), details.data_key.clone(), modified_ms);
        Self { document: Arc::new(document), details }
    }
}

impl Write {
    pub fn key(&self) -> &ConfigKey {
        match &self.action {
            Action::Publish(publication) => &publication.key.key,
            Action::Remove(key) => key,
        }
    }

    /// Roughly the memory that it holds while it waits.
    pub(crate) fn weight(&self) -> usize {
        const OVERHEAD: usize = 1024;
        match &self.action {
            Action::Publish(publication) => {
                let schema = publication.details.schema.as_deref().unwrap_or("");
                OVERHEAD + publication.content.text().len() + schema.len()
            }
            Action::Remove(_) => OVERHEAD,
        }
    }

    /// How the outcome of this write is told to a gRPC client.
    pub fn responder(&self) -> impl FnOnce(Result<(), WriteError>) -> Response + use<> {
        let (kind, success) = match self.action {
            Action::Publish(_) => (RequestKind::Publish, Response::Published),
            Action::Remove(_) => (RequestKind::Remove, Response::Removed),
        };
        move |outcome| {
            let Err(error) = outcome else { return success };
            let (of, code) = match error {
                WriteError::CasMismatch | WriteError::NotStored(_) => (Some(kind), ErrorCode::SERVER_ERROR),
                WriteError::Overloaded => (Some(kind), ErrorCode::OVERLOADED),
                WriteError::Unknown(_) => (None, ErrorCode::SERVER_ERROR),
            };
            Response::refused(of, code, error.to_string())
        }
    }
}
