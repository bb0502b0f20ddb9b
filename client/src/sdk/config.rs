//! A config as an application gets it.

use std::sync::Arc;

use confstorm_proto::{Document, Md5};

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Config {
    pub(super) document: Arc<Document>,
    pub(super) source: Source,
}

/// Where a config came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// An operator's file, which overrides the server.
    Failover,
    Server,
    /// The last answer of a server, because none answers now. It may be out of date.
    Snapshot,
}

impl Config {
    /// Byte for byte as it was published.
    pub fn content(&self) -> &str {
        self.document.content.text()
    }

    /// For [`Publish::if_md5`](crate::Publish::if_md5).
    pub fn md5(&self) -> Md5 {
        self.document.content.md5()
    }

    /// Such as `yaml` or `json`.
    pub fn content_type(&self) -> &str {
        self.document.content_type.as_deref().unwrap_or("text")
    }

    /// The `encryptedDataKey` that was published with it. The client decrypts nothing.
    pub fn data_key(&self) -> Option<&str> {
        self.document.data_key.as_deref()
    }

    pub fn source(&self) -> Source {
        self.source
    }
}
