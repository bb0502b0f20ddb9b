//! The harness's two uses of a server's HTTP port: logging in, and reading confstorm's counters.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use confstorm_proto::{STATS_PATH, ServerStats};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const LOGIN_PATIENCE: Duration = Duration::from_secs(10);
const STATS_PATIENCE: Duration = Duration::from_secs(2);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub access_token: String,
    /// In seconds.
    pub token_ttl: u32,
}

/// From the first node that gives one.
pub async fn log_in(nodes: &[SocketAddr], login: &Login) -> Result<Grant, String> {
    let [user, password] =
        [&login.user, &login.password].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
    let (form, mut outcome) =
        (format!("username={user}&password={password}"), Err("there is no node".to_owned()));
    for node in nodes {
        let head = Request::post(format!("http://{node}/nacos/v1/auth/users/login"))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        outcome = fetch(head, form.clone(), LOGIN_PATIENCE).await.map_err(|error| format!("{node}: {error}"));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

pub async fn stats(node: SocketAddr, token: Option<&str>) -> Option<ServerStats> {
    let head = Request::get(format!("http://{node}{STATS_PATH}"));
    let head =
        token.into_iter().fold(head, |head, token| head.header(AUTHORIZATION, format!("Bearer {token}")));
    fetch(head, String::new(), STATS_PATIENCE).await.ok()
}

/// The error leaves out the reply's text, which might repeat a credential.
async fn fetch<T: DeserializeOwned>(
    head: http::request::Builder,
    body: String,
    patience: Duration,
) -> Result<T, Box<dyn std::error::Error + Send + Sync>> {
    let exchange = async {
        let client = Client::builder(TokioExecutor::new()).build_http::<Full<Bytes>>();
        let response = client.request(head.body(body.into())?).await?;
        if !response.status().is_success() {
            return Err(format!("status {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await?.to_bytes();
        serde_json::from_slice(&body).map_err(|_| "the reply is not what Nacos sends".into())
    };
    tokio::time::timeout(patience, exchange).await?
}
