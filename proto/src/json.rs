//! The JSON inside a payload, and the pieces that several messages share.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Body, InvalidParam, Metadata, Payload, WireKey};

/// A message that is not what its type says.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl From<InvalidParam> for Malformed {
    fn from(error: InvalidParam) -> Self {
        Self(error.0)
    }
}

impl Payload {
    /// A payload of the named type around JSON that is already encoded.
    pub fn new(type_name: impl Into<Bytes>, json: impl Into<Bytes>) -> Self {
        Self {
            metadata: Some(Metadata { r#type: type_name.into(), ..Metadata::default() }),
            body: Some(Body { value: json.into() }),
        }
    }

    pub fn type_name(&self) -> &str {
        self.metadata.as_ref().and_then(|metadata| str::from_utf8(&metadata.r#type).ok()).unwrap_or("")
    }

    /// A request header that is not blank. The name's case does not matter.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.find_header(|written| written.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// The same, for credentials, whose names Nacos compares exactly.
    pub fn exact_header(&self, name: &str) -> Option<&str> {
        self.find_header(|written| written == name.as_bytes())
    }

    fn find_header(&self, is_named: impl Fn(&[u8]) -> bool) -> Option<&str> {
        let header = self.metadata.as_ref()?.headers.iter().find(|header| is_named(&header.name))?;
        str::from_utf8(&header.value).ok().filter(|value| !value.trim().is_empty())
    }

    pub fn json(&self) -> &[u8] {
        self.body.as_ref().map_or(&[], |body| &body.value)
    }

    pub(crate) fn encode_json(type_name: &'static str, body: &impl Serialize) -> Self {
        Self::new(type_name, to_bytes(body))
    }

    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Malformed> {
        let malformed =
            |error: &dyn std::fmt::Display| Malformed(format!("bad {}: {error}", self.type_name()));
        // One check of the whole body is cheaper than serde_json's check of each string.
        let text = str::from_utf8(self.json()).map_err(|error| malformed(&error))?;
        serde_json::from_str(text).map_err(|error| malformed(&error))
    }
}

pub(crate) fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut json = Vec::with_capacity(256);
    serde_json::to_writer(&mut json, value)
        .expect("messages have only string keys, and a Vec takes any write");
    json
}

/// A string that borrows from the message unless it has escapes, also inside an `Option`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub(crate) fn text<'a>(value: impl Into<Cow<'a, str>>) -> Option<Text<'a>> {
    Some(Text(value.into()))
}

pub(crate) fn as_str<'a>(field: &'a Option<Text<'_>>) -> Option<&'a str> {
    field.as_ref().map(|text| &*text.0)
}

/// Go and Python send `""` where Java leaves a field out.
pub(crate) fn unless_blank<'a>(field: &'a Option<Text<'_>>) -> Option<&'a str> {
    as_str(field).filter(|text| !text.trim().is_empty())
}

/// `{}`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Empty {}

/// The fields that every request carries. The Rust SDK ignores a push without `headers`.
#[derive(Serialize)]
pub(crate) struct Requested<T> {
    headers: Empty,
    #[serde(flatten)]
    fields: T,
    module: &'static str,
}

impl<T> Requested<T> {
    pub fn config(fields: T) -> Self {
        Self { headers: Empty {}, fields, module: "config" }
    }

    pub fn internal(fields: T) -> Self {
        Self { headers: Empty {}, fields, module: "internal" }
    }
}

/// A key with whichever other fields its message has. Nulls are never written: they break SDKs.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Keyed<'a> {
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub data_id: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub group: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub md5: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub tag: Option<Text<'a>>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<bool>,
}

impl<'a> Keyed<'a> {
    pub fn of(key: &'a WireKey) -> Self {
        let (data_id, group, tenant) = key.fields();
        Self { data_id: text(data_id), group: text(group), tenant: tenant.and_then(text), ..Self::default() }
    }

    pub fn key(&self) -> Result<WireKey, InvalidParam> {
        WireKey::parse(as_str(&self.data_id), as_str(&self.group), as_str(&self.tenant))
    }
}
