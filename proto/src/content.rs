//! A config's content, its md5, and what is published and served with it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use md5::Digest;
use serde::{Deserialize, Serialize};

use crate::{InvalidParam, MAX_MESSAGE_BYTES, Tag, Variant, WireKey};

/// The digest by which Nacos compares content.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Md5(pub [u8; 16]);

impl Md5 {
    pub fn of(text: &str) -> Self {
        Self(md5::Md5::digest(text).into())
    }
}

impl fmt::Display for Md5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 32];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Md5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a client says it holds, in a listen or a compare-and-swap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeldMd5 {
    /// `""`: the config does not exist.
    Nothing,
    Digest(Md5),
    /// Null, or not 32 lower-case hex digits. Nacos compares strings, so this equals nothing.
    Unknown,
}

impl HeldMd5 {
    pub fn matches(self, current: Option<Md5>) -> bool {
        self == current.into()
    }

    pub fn parse(text: Option<&str>) -> Self {
        let mut digest = [0; 16];
        match text {
            Some("") => Self::Nothing,
            Some(text)
                if hex::decode_to_slice(text, &mut digest).is_ok()
                    && !text.bytes().any(|byte| byte.is_ascii_uppercase()) =>
            {
                Self::Digest(Md5(digest))
            }
            _ => Self::Unknown,
        }
    }

    pub fn text(self) -> String {
        match self {
            Self::Nothing => String::new(),
            Self::Digest(md5) => md5.to_string(),
            Self::Unknown => "unknown".to_owned(),
        }
    }
}

impl From<Option<Md5>> for HeldMd5 {
    fn from(md5: Option<Md5>) -> Self {
        md5.map_or(Self::Nothing, Self::Digest)
    }
}

/// Text with its digest. Cheap to clone, and never normalised.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Content {
    text: Arc<str>,
    md5: Md5,
}

impl Content {
    pub fn new(text: &str) -> Self {
        Self::stored(text, Md5::of(text))
    }

    /// Content whose digest was stored with it.
    pub fn stored(text: &str, md5: Md5) -> Self {
        Self { text: text.into(), md5 }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text, without a copy.
    pub fn to_bytes(&self) -> Bytes {
        Bytes::from_owner(Arc::<[u8]>::from(self.text.clone()))
    }

    pub fn md5(&self) -> Md5 {
        self.md5
    }
}

/// What a publisher may say about a config. Blank values are absent.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Details {
    pub content_type: Option<Box<str>>,
    pub data_key: Option<Box<str>>,
    pub app_name: Option<Box<str>>,
    pub user: Option<Box<str>>,
    /// Comma-separated search labels (`config_tags`).
    pub labels: Option<Box<str>>,
    pub description: Option<Box<str>>,
    pub usage: Option<Box<str>>,
    pub effect: Option<Box<str>>,
    pub schema: Option<Box<str>>,
    /// Comma-separated addresses. They make a publication the beta.
    pub beta_ips: Option<Box<str>>,
}

impl Details {
    pub fn check(&self) -> Result<(), InvalidParam> {
        let limits = [
            ("type", &self.content_type, 32),
            ("encryptedDataKey", &self.data_key, 1024),
            ("appName", &self.app_name, 128),
            ("src_user", &self.user, 1024),
            ("desc", &self.description, 128),
            ("use", &self.usage, 32),
            ("effect", &self.effect, 32),
            ("schema", &self.schema, 32768),
            ("betaIps", &self.beta_ips, 32768),
        ];
        for (field, value, limit) in limits {
            if value.as_ref().is_some_and(|value| value.chars().count() > limit) {
                return Err(InvalidParam(format!("{field} is longer than {limit} characters")));
            }
        }
        let labels = self.labels.iter().flat_map(|labels| labels.split_terminator(','));
        if labels.enumerate().any(|(index, label)| index >= 5 || label.chars().count() > 64) {
            return Err(InvalidParam("config_tags takes at most 5 tags of 64 characters".to_owned()));
        }
        Ok(())
    }
}

/// A checked request to store content.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Publication {
    pub key: WireKey,
    pub variant: Variant,
    pub content: Content,
    /// Store it only if the config is missing or has this md5.
    pub cas: Option<HeldMd5>,
    pub details: Details,
}

impl Publication {
    /// The most that content may take as a JSON string. The rest of a message is room for the other
    /// fields of a query's reply at their longest, so whatever is stored can be read by every SDK.
    pub const MAX_ENCODED_BYTES: usize = MAX_MESSAGE_BYTES - 8 * 1024;

    pub fn new(
        key: WireKey,
        text: &str,
        cas: Option<HeldMd5>,
        details: Details,
    ) -> Result<Self, InvalidParam> {
        if text.trim().is_empty() {
            return Err(InvalidParam("content is blank".to_owned()));
        }
        // An escape takes at most six bytes, so only large content needs encoding to be sure.
        if text.len() * 6 > Self::MAX_ENCODED_BYTES {
            let encoded = crate::json::to_bytes(&text).len();
            if encoded > Self::MAX_ENCODED_BYTES {
                let limit = Self::MAX_ENCODED_BYTES;
                return Err(InvalidParam(format!(
                    "content takes {encoded} bytes as JSON; the limit is {limit}"
                )));
            }
        }
        details.check()?;
        let variant = if details.beta_ips.is_some() { Variant::Beta } else { Variant::Formal };
        Ok(Self { key, variant, content: Content::new(text), cas, details })
    }

    /// The optional fields, by the names that gRPC and HTTP share. The type and the data key are always sent.
    pub fn additions(&self) -> [(&'static str, Option<&str>); 11] {
        let details = &self.details;
        [
            ("type", details.content_type.as_deref().or(Some("text"))),
            ("encryptedDataKey", details.data_key.as_deref().or(Some(""))),
            ("appName", details.app_name.as_deref()),
            ("src_user", details.user.as_deref()),
            ("config_tags", details.labels.as_deref()),
            ("desc", details.description.as_deref()),
            ("use", details.usage.as_deref()),
            ("effect", details.effect.as_deref()),
            ("schema", details.schema.as_deref()),
            ("betaIps", details.beta_ips.as_deref()),
            ("tag", self.variant.tag()),
        ]
    }

    /// Aims it at a tag. As in Nacos, a beta stays a beta.
    pub fn tagged(mut self, tag: Option<Tag>) -> Self {
        if self.variant != Variant::Beta {
            self.variant = tag.into();
        }
        self
    }
}

/// One version of a config as a query returns it.
#[derive(Debug)]
pub struct Document {
    pub variant: Variant,
    pub content: Content,
    pub content_type: Option<Box<str>>,
    pub data_key: Option<Box<str>>,
    pub modified_ms: i64,
    /// The whole reply, encoded at the first query and shared by all later ones.
    pub(crate) frame: OnceLock<Bytes>,
}

impl Document {
    pub fn new(
        content: Content,
        content_type: Option<Box<str>>,
        data_key: Option<Box<str>>,
        modified_ms: i64,
    ) -> Self {
        Self {
            variant: Variant::Formal,
            content,
            content_type,
            data_key,
            modified_ms,
            frame: OnceLock::new(),
        }
    }

    pub fn with_type(&self, content_type: Option<Box<str>>) -> Self {
        Self {
            variant: self.variant.clone(),
            ..Self::new(self.content.clone(), content_type, self.data_key.clone(), self.modified_ms)
        }
    }
}

impl PartialEq for Document {
    fn eq(&self, other: &Self) -> bool {
        (&self.variant, &self.content, &self.content_type, &self.data_key, self.modified_ms)
            == (&other.variant, &other.content, &other.content_type, &other.data_key, other.modified_ms)
    }
}
