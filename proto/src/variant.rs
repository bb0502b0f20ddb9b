//! The versions that a config may have at one time.

use crate::InvalidParam;
use crate::key::check_name;

/// The connection label, and the request header, by which a client asks for a tag's version.
pub const TAG_HEADER: &str = "Vipserver-Tag";

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Variant {
    /// What everyone gets.
    #[default]
    Formal,
    /// For the clients whose addresses it lists.
    Beta,
    /// For the clients that ask for this tag.
    Tag(Tag),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(Box<str>);

impl Tag {
    /// A blank tag is none.
    pub fn parse(text: Option<&str>) -> Result<Option<Self>, InvalidParam> {
        let text = text.filter(|text| !text.trim().is_empty());
        text.map(|text| check_name("tag", text, 16, "_-.:").map(|()| Self(text.into()))).transpose()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Variant {
    pub fn tag(&self) -> Option<&str> {
        match self {
            Self::Tag(tag) => Some(tag.as_str()),
            Self::Formal | Self::Beta => None,
        }
    }
}

impl From<Option<Tag>> for Variant {
    fn from(tag: Option<Tag>) -> Self {
        tag.map_or(Self::Formal, Self::Tag)
    }
}
