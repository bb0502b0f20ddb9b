//! A config's versions, and which of them a client is served.

use std::collections::BTreeSet;
use std::sync::Arc;

use confstorm_proto::{Content, Details, Document, Variant};

use crate::{Merge, Revision};

/// What one write stored. Never changed afterwards.
#[derive(Debug, Clone, PartialEq)]
pub struct Version {
    /// The write that created it. It serves as its id until it is deleted.
    pub created: Revision,
    pub document: Arc<Document>,
    pub details: Details,
    pub source_ip: Box<str>,
}

impl Version {
    pub fn new(
        created: Revision,
        variant: Variant,
        content: Content,
        details: Details,
        source_ip: &str,
        modified_ms: i64,
    ) -> Self {
        let mut document =
            Document::new(content, details.content_type.clone(), details.data_key.clone(), modified_ms);
        document.variant = variant;
        Self { created, document: Arc::new(document), details, source_ip: source_ip.into() }
    }

    fn beta_ips(&self) -> impl Iterator<Item = &str> {
        self.details.beta_ips.iter().flat_map(|ips| ips.split(',')).map(str::trim).filter(|ip| !ip.is_empty())
    }
}

/// All of one key's versions. A beta or a tag needs no formal version, and outlives it.
#[derive(Debug, Clone, Default)]
pub struct Config {
    /// In the order of their variants.
    versions: Vec<Arc<Version>>,
}

/// Who asks for a config.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reader<'a> {
    pub ip: &'a str,
    /// Nothing else will do.
    pub tag: Option<&'a str>,
    /// The formal version will do if this tag has none.
    pub header_tag: Option<&'a str>,
}

impl Config {
    pub fn get(&self, variant: &Variant) -> Option<&Arc<Version>> {
        self.position(variant).ok().map(|index| &self.versions[index])
    }

    pub fn versions(&self) -> &[Arc<Version>] {
        &self.versions
    }

    pub fn is_empty(&self) -> bool {
        self.versions.is_empty()
    }

    /// The one choice of a version, for queries and listens on every transport.
    pub fn select(&self, reader: Reader) -> Option<&Arc<Version>> {
        let tagged = |tag: Option<&str>| {
            tag.and_then(|_| self.versions.iter().find(|version| version.document.variant.tag() == tag))
        };
        let beta = self.get(&Variant::Beta).filter(|beta| beta.beta_ips().any(|ip| ip == reader.ip));
        beta.or_else(|| match reader.tag {
            Some(_) => tagged(reader.tag),
            None => tagged(reader.header_tag).or_else(|| self.get(&Variant::Formal)),
        })
    }

    /// As in Nacos, the formal version's type is that of all versions.
    pub fn content_type(&self) -> Option<&str> {
        self.get(&Variant::Formal)?.details.content_type.as_deref()
    }

    /// Replaces or removes one version, and returns who may now be served something else.
    pub(crate) fn set(&mut self, variant: &Variant, new: Option<Arc<Version>>) -> Option<Audience> {
        let position = self.position(variant);
        let old = position.ok().map(|index| self.versions.remove(index));
        let audience = Audience::of(variant, old.as_deref(), new.as_deref());
        if let (Ok(index) | Err(index), Some(new)) = (position, new) {
            // Nearly every config has one version.
            self.versions.reserve_exact(1);
            self.versions.insert(index, new);
        }
        let content_type = self.content_type().map(Box::from);
        for version in
            self.versions.iter_mut().filter(|version| version.document.content_type != content_type)
        {
            Arc::make_mut(version).document = Arc::new(version.document.with_type(content_type.clone()));
        }
        audience
    }

    fn position(&self, variant: &Variant) -> Result<usize, usize> {
        self.versions.binary_search_by(|version| version.document.variant.cmp(variant))
    }
}

/// The listeners to tell of a change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Audience {
    Everyone,
    Only { ips: BTreeSet<Box<str>>, tags: BTreeSet<Box<str>> },
}

impl Audience {
    /// Merged audiences grow with the writes. Past this, telling everyone is simpler and still right.
    const MAX_NAMES: usize = 10_000;

    /// Compared now and never again: after A, B, A some client may hold B.
    fn of(variant: &Variant, old: Option<&Version>, new: Option<&Version>) -> Option<Self> {
        let md5 = |version: Option<&Version>| version.map(|version| version.document.content.md5());
        let ips = |version: Option<&Version>| {
            version.into_iter().flat_map(Version::beta_ips).map(Box::from).collect::<BTreeSet<_>>()
        };
        let (old_ips, new_ips) = (ips(old), ips(new));
        (md5(old) != md5(new) || old_ips != new_ips).then(|| match variant {
            Variant::Formal => Self::Everyone,
            _ => Self::Only {
                ips: &old_ips | &new_ips,
                tags: variant.tag().map(Box::from).into_iter().collect(),
            },
        })
    }
}

impl Merge for Audience {
    fn absorb(&mut self, newer: Self) {
        match (&mut *self, newer) {
            (Self::Only { ips, tags }, Self::Only { ips: more_ips, tags: more_tags })
                if ips.len() + tags.len() < Self::MAX_NAMES =>
            {
                ips.extend(more_ips);
                tags.extend(more_tags);
            }
            _ => *self = Self::Everyone,
        }
    }
}
