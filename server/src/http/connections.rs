//! An operator's calls about gRPC connections: list them, move them away, and ask what they hold.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;
use confstorm_proto::{ClientMetrics, WireKey};
use futures_util::future::join_all;
use http::uri::Authority;
use serde_json::{Map, json};

use super::reply::ApiError;
use super::{Call, Reply};
use crate::sessions::Link;

/// Nacos's wait for a client's metrics.
const INQUIRY_PATIENCE: Duration = Duration::from_secs(1);
/// One host runs far fewer clients. Each answer may be as large as a config.
const MAX_INQUIRIES: usize = 100;

/// The registered ones, oldest first.
fn streams(call: &Call) -> Result<Vec<Arc<Link>>, ApiError> {
    call.identity()?.require_admin()?;
    Ok(call.state.sessions.stream_links())
}

pub async fn list(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let describe = |link: &Arc<Link>| {
            let session = link.session.lock();
            let meta = json!({
                "connectionId": session.connection_id(), "clientIp": session.client_ip(),
                "version": session.client_version(), "connectType": "GRPC",
            });
            (session.connection_id().to_owned(), json!({ "connected": true, "metaInfo": meta }))
        };
        Ok(Json(streams(call)?.iter().map(describe).collect::<Map<_, _>>()).into_response())
    })
    .await
}

pub async fn reset_one(call: Call) -> Reply {
    refuse_browsers(&call)?;
    call.reply_off_runtime(|call| {
        let (streams, id) = (streams(call)?, call.required("connectionId")?);
        let link = streams.iter().find(|link| link.session.lock().connection_id() == id);
        link.ok_or_else(|| ApiError::Invalid(format!("there is no connection {id:.80}")))?
            .reset(redirect(call)?);
        Ok("success".into_response())
    })
    .await
}

/// Resets the newest connections, so that `count` remain.
pub async fn reset_surplus(call: Call) -> Reply {
    refuse_browsers(&call)?;
    call.reply_off_runtime(|call| {
        let (streams, redirect) = (streams(call)?, redirect(call)?);
        let count = call.numbers("count").next().ok_or(ApiError::Missing("count"))??;
        for link in streams.iter().skip(count) {
            link.reset(redirect.clone());
        }
        Ok("success".into_response())
    })
    .await
}

/// A reset is a GET, which any page can make a browser send, and over plain HTTP nothing says whose page it was.
fn refuse_browsers(call: &Call) -> Result<(), ApiError> {
    let is_browser = call.header("user-agent").is_some_and(|agent| agent.contains("Gecko"));
    match is_browser && !call.state.auth.enabled && call.header("sec-fetch-site").is_none() {
        true => {
            Err(ApiError::Forbidden("without auth, a browser may not reset connections; use curl".to_owned()))
        }
        false => Ok(()),
    }
}

fn redirect(call: &Call) -> Result<Option<(Box<str>, u16)>, ApiError> {
    let parse = |text: &str| {
        let authority: Authority = text.trim().parse().ok().filter(|_| text.len() <= 300)?;
        Some((authority.host().trim_matches(['[', ']']).into(), authority.port_u16()?))
    };
    let invalid = || ApiError::Invalid("redirectAddress is HOST:PORT".to_owned());
    call.optional("redirectAddress").map(|text| parse(text).ok_or_else(invalid)).transpose()
}

/// What the clients at one address say about themselves, on this node. One that does not answer is left out.
pub async fn client_metrics(call: Call) -> Reply {
    Ok(Json(inquire(call).await?.1).into_response())
}

pub async fn cluster_client_metrics(call: Call) -> Reply {
    let (call, mut metrics) = inquire(call).await?;
    metrics.extend(call.ask_peers::<ClientMetrics>("metrics").await.into_iter().flatten());
    Ok(Json(metrics).into_response())
}

async fn inquire(call: Call) -> Result<(Call, ClientMetrics), ApiError> {
    let (call, answers) = call
        .off_runtime(|call| {
            let (streams, ip) = (streams(call)?, call.required("ip")?);
            let key =
                |data_id| WireKey::parse(Some(data_id), call.optional("group"), call.optional("tenant"));
            let key = call.optional("dataId").map(key).transpose()?;
            let asked = streams.iter().filter(|link| link.session.lock().client_ip() == Some(ip));
            Ok(asked.take(MAX_INQUIRIES).map(|link| link.inquire(key.clone())).collect::<Vec<_>>())
        })
        .await?;
    let answers =
        join_all(answers.into_iter().map(|answer| tokio::time::timeout(INQUIRY_PATIENCE, answer))).await;
    Ok((call, answers.into_iter().flatten().flatten().flatten().collect()))
}
