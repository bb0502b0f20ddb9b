//! The calls that only the HTTP port has: listing, zips, stopping a beta, and confstorm's counters.

use bytes::Bytes;
use confstorm_proto::{ConfigKey, RequestKind, STATS_PATH, ServerStats, WireKey};
use http::header::CONTENT_TYPE;
use http::request::Builder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::http_calls::{CONFIGS_PATH, form, key_fields, refusal};
use super::{HttpConnection, ServerList};
use crate::{CallError, Error};

/// The most content that a confstorm server takes in one import.
const MAX_REPLY_BYTES: usize = 1 << 30;

/// A config in a namespace's list.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub group: String,
    pub data_id: String,
    #[serde(rename = "type")]
    pub content_type: Option<String>,
}

/// What an import does with a config that exists already.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Clash {
    /// Keeps it, and stores none of the configs after it.
    #[default]
    Abort,
    Skip,
    Overwrite,
}

/// What became of the entries of a zip.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Imported {
    #[serde(rename = "succCount")]
    pub stored: u64,
    /// The clash that ended the import.
    #[serde(rename = "failData")]
    pub clashed: Vec<Listed>,
    #[serde(rename = "skipData")]
    pub skipped: Vec<Listed>,
    /// Entries that are no legal config.
    #[serde(rename = "unrecognizedData")]
    pub unrecognized: Vec<Unrecognized>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Unrecognized {
    #[serde(rename = "itemName")]
    pub name: String,
}

/// v1 reports some failures with status 200.
#[derive(Deserialize)]
struct Wrapped<T> {
    code: u32,
    message: Option<String>,
    data: Option<T>,
}

impl<T> Wrapped<T> {
    fn open(self) -> Result<T, Error> {
        let failed = || {
            Error::Invalid(
                self.message.unwrap_or_else(|| format!("the server answered with code {}", self.code)),
            )
        };
        self.data.filter(|_| self.code == 200).ok_or_else(failed)
    }
}

fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(reply)
        .map_err(|error| Error::Unknown(format!("the reply is not what Nacos sends: {error}")))
}

impl ServerList {
    /// The formal configs of a namespace, by group and data id.
    pub async fn list(&self, namespace: &str) -> Result<Vec<Listed>, Error> {
        let path = format!("/nacos/v1/cs/history/configs?{}", form([("tenant", Some(namespace))]));
        let mut listed: Vec<Listed> = parse(&self.fetch(|| http::Request::get(&path), Bytes::new()).await?)?;
        listed.sort_unstable();
        Ok(listed)
    }

    /// A zip in the format that keeps types and descriptions.
    pub async fn export(&self, namespace: &str, group: Option<&str>) -> Result<Bytes, Error> {
        // A blank group would export them all.
        group.map(|group| ConfigKey::new("any", group, namespace)).transpose()?;
        let query = form([
            ("exportV2", Some("true")),
            ("tenant", Some(namespace)),
            ("group", group),
            ("ids", Some("")),
        ]);
        let reply =
            self.fetch(|| http::Request::get(format!("{CONFIGS_PATH}?{query}")), Bytes::new()).await?;
        Some(reply)
            .filter(|reply| reply.starts_with(b"PK"))
            .ok_or_else(|| Error::Unavailable("the reply is not a zip".to_owned()))
    }

    pub async fn import(&self, namespace: &str, zip: &[u8], clash: Clash) -> Result<Imported, Error> {
        let policy = format!("{clash:?}").to_uppercase();
        let query =
            form([("import", Some("true")), ("namespace", Some(namespace)), ("policy", Some(&policy))]);
        let boundary = format!("{:032x}", rand::random::<u128>());
        let part = "Content-Disposition: form-data; name=\"file\"; filename=\"configs.zip\"\r\nContent-Type: application/zip";
        let body = [
            format!("--{boundary}\r\n{part}\r\n\r\n").as_bytes(),
            zip,
            format!("\r\n--{boundary}--\r\n").as_bytes(),
        ]
        .concat();
        let head = || {
            http::Request::post(format!("{CONFIGS_PATH}?{query}"))
                .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
        };
        parse::<Wrapped<_>>(&self.fetch(head, body.into()).await?)?.open()
    }

    /// It succeeds if there is no beta, too.
    pub async fn stop_beta(&self, key: &ConfigKey) -> Result<(), Error> {
        let key = WireKey::from(key.clone());
        let query = form(key_fields(&key).into_iter().chain([("beta", Some("true"))]));
        let reply =
            self.fetch(|| http::Request::delete(format!("{CONFIGS_PATH}?{query}")), Bytes::new()).await?;
        parse::<Wrapped<bool>>(&reply)?.open().map(drop)
    }

    /// Only a confstorm server has them.
    pub async fn stats(&self) -> Result<ServerStats, Error> {
        parse(&self.fetch(|| http::Request::get(STATS_PATH), Bytes::new()).await?)
    }

    /// Sends the request once, on a new connection, to the first server that can be reached.
    async fn fetch(&self, head: impl Fn() -> Builder, body: Bytes) -> Result<Bytes, Error> {
        let mut reply = Err(CallError::not_connected());
        for server in 0..self.count() {
            reply = HttpConnection::new(self, server).send(head(), body.clone(), MAX_REPLY_BYTES).await;
            if !matches!(reply, Err(CallError::Unsent(_))) {
                break;
            }
        }
        match reply? {
            reply if reply.status().is_success() => Ok(reply.into_body()),
            reply => Err(refusal(RequestKind::Query, &reply).into()),
        }
    }
}
