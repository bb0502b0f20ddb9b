//! What a write does to a config. Every store decides it here, inside its own transaction.

use std::sync::Arc;

use confstorm_proto::{ConfigKey, ErrorCode, Publication, RequestKind, Response, Variant};
use foldhash::HashMap;

use crate::{Table, Version};

/// A write's place in the one order of all writes. The first is 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

#[derive(Debug, Clone, PartialEq)]
pub struct Write {
    pub action: Action,
    /// The writer's address, for the history.
    pub source_ip: Box<str>,
    /// Who logged in. The history names them, whoever the request claims to be.
    pub user: Option<Box<str>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Publish(Box<Publication>),
    Remove(ConfigKey, Variant),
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

/// What one revision did to one of a key's variants. No version is a tombstone.
#[derive(Debug, Clone, PartialEq)]
pub struct Change {
    pub revision: Revision,
    pub key: ConfigKey,
    pub variant: Variant,
    pub version: Option<Arc<Version>>,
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
        let mut newer: HashMap<(&ConfigKey, &Variant), Option<Arc<Version>>> =
            missed.iter().map(|change| ((&change.key, &change.variant), change.version.clone())).collect();
        let mut outcomes = Vec::with_capacity(writes.len());
        for write in writes {
            let (key, variant) = write.target();
            let current = newer.entry((key, variant)).or_insert_with(|| table.version(key, variant));
            let revision = Revision(head.0 + 1);
            outcomes.push(decide(current.as_deref(), write, revision, epoch_ms).map(|version| {
                (current.is_some() || version.is_some()).then(|| {
                    (head, *current) = (revision, version.map(Arc::new));
                    Change { revision, key: key.clone(), variant: variant.clone(), version: current.clone() }
                })
            }));
        }
        drop(newer);
        Self { missed, outcomes, head }
    }
}

fn decide(
    current: Option<&Version>,
    write: &Write,
    revision: Revision,
    epoch_ms: i64,
) -> Result<Option<Version>, WriteError> {
    let Action::Publish(publication) = &write.action else { return Ok(None) };
    let mut details = publication.details.clone();
    details.user = write.user.clone().or(details.user);
    // As in Nacos, compare-and-swap creates a missing version, and only these two details outlive an update.
    if let Some(current) = current {
        if publication.cas.is_some_and(|expected| !expected.matches(Some(current.document.content.md5()))) {
            return Err(WriteError::CasMismatch);
        }
        details.app_name = details.app_name.or_else(|| current.details.app_name.clone());
        details.labels = details.labels.or_else(|| current.details.labels.clone());
    }
    let (created, variant) =
        (current.map_or(revision, |current| current.created), publication.variant.clone());
    Ok(Some(Version::new(created, variant, publication.content.clone(), details, &write.source_ip, epoch_ms)))
}

impl Write {
    pub fn new(action: Action, source_ip: &str) -> Self {
        Self { action, source_ip: source_ip.into(), user: None }
    }

    pub fn target(&self) -> (&ConfigKey, &Variant) {
        match &self.action {
            Action::Publish(publication) => (&publication.key.key, &publication.variant),
            Action::Remove(key, variant) => (key, variant),
        }
    }

    /// Roughly the memory that it holds while it waits.
    pub(crate) fn weight(&self) -> usize {
        const OVERHEAD: usize = 1024;
        match &self.action {
            Action::Publish(publication) => {
                let long_details =
                    [&publication.details.schema, &publication.details.beta_ips].into_iter().flatten();
                OVERHEAD
                    + publication.content.text().len()
                    + long_details.map(|text| text.len()).sum::<usize>()
            }
            Action::Remove(..) => OVERHEAD,
        }
    }

    /// How the outcome of this write is told to a gRPC client.
    pub fn responder(&self) -> impl FnOnce(Result<(), WriteError>) -> Response + use<> {
        let (kind, success) = match self.action {
            Action::Publish(_) => (RequestKind::Publish, Response::Published),
            Action::Remove(..) => (RequestKind::Remove, Response::Removed),
        };
        move |outcome| {
            let Err(error) = outcome else { return success };
            let (of, code) = match error {
                WriteError::CasMismatch => (Some(kind), ErrorCode::SERVER_ERROR),
                WriteError::Overloaded | WriteError::NotStored(_) => (Some(kind), ErrorCode::OVERLOADED),
                WriteError::Unknown(_) => (None, ErrorCode::SERVER_ERROR),
            };
            Response::refused(of, code, error.to_string())
        }
    }
}
