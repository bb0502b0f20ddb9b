//! Reading, publishing and removing one config.

use std::collections::HashSet;

use axum::body::Body;
use axum::response::Response;
use confstorm_core::{Action, Reader};
use confstorm_proto::{Details, Document, HeldMd5, Publication, TAG_HEADER, Tag, Variant, known_type};
use futures_util::future::try_join_all;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, LAST_MODIFIED, PRAGMA, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::reply::{Api, ApiError, config_fields, envelope, system_time, with_fields};
use super::{Call, Reply};
use crate::auth::Access;
use crate::metrics::{HttpCall, Stopwatch};

pub async fn read(call: Call) -> Reply {
    let _timed = Stopwatch::start(&call.state, HttpCall::Read);
    let (key, tag, ip) = (call.key(Access::Read)?, call.tag()?, call.client_ip());
    let reader = Reader { ip: &ip, tag: tag.as_ref().map(Tag::as_str), header_tag: call.header(TAG_HEADER) };
    let missing = call.require_whole_table().err().unwrap_or(ApiError::NoSuchConfig);
    let document = call.state.table.read(&key, |config| Some(config.select(reader)?.document.clone()));
    let document = document.flatten().ok_or(missing)?;
    let mut response = match call.api {
        Api::V1 => raw_content(&document),
        Api::V2 => call.api.plain(document.content.text().into()),
    };
    describe(&document, tag.is_some(), response.headers_mut())?;
    Ok(response)
}

fn raw_content(document: &Document) -> Response {
    let media_type = match document.content_type.as_deref() {
        Some("json") => "application/json;charset=UTF-8",
        Some("xml") => "application/xml;charset=UTF-8",
        Some("html") => "text/html;charset=UTF-8",
        _ => "text/plain;charset=UTF-8",
    };
    let mut response = Response::new(Body::from(document.content.to_bytes()));
    let headers = response.headers_mut();
    headers.reserve(12);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    // A config is its publisher's text: a browser must never run it as this server's own page or script.
    headers.insert(CONTENT_SECURITY_POLICY, const { HeaderValue::from_static("sandbox") });
    headers.insert(X_CONTENT_TYPE_OPTIONS, const { HeaderValue::from_static("nosniff") });
    response
}

fn describe(document: &Document, tag_was_named: bool, headers: &mut HeaderMap) -> Result<(), ApiError> {
    forbid_caching(headers);
    let mut add = |name: HeaderName, text: &str| {
        let value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| {
            ApiError::Internal(format!("this config's {name} does not fit in a header; read it over gRPC"))
        })?;
        headers.insert(name, value);
        Ok::<_, ApiError>(())
    };
    add(LAST_MODIFIED, &httpdate::fmt_http_date(system_time(document.modified_ms)))?;
    add(const { HeaderName::from_static("content-md5") }, &document.content.md5().to_string())?;
    add(
        const { HeaderName::from_static("config-type") },
        document.content_type.as_deref().unwrap_or("text"),
    )?;
    add(const { HeaderName::from_static("encrypted-data-key") }, document.data_key.as_deref().unwrap_or(""))?;
    match &document.variant {
        Variant::Beta => add(const { HeaderName::from_static("isbeta") }, "true"),
        Variant::Tag(tag) if !tag_was_named => {
            add(const { HeaderName::from_static("vipserver-tag") }, tag.as_str())
        }
        _ => Ok(()),
    }
}

pub fn forbid_caching(headers: &mut HeaderMap) {
    headers.insert(CACHE_CONTROL, const { HeaderValue::from_static("no-cache,no-store") });
    headers.insert(PRAGMA, const { HeaderValue::from_static("no-cache") });
}

pub fn details(call: &Call) -> Reply {
    call.require_whole_table()?;
    let key = call.key(Access::Read)?;
    let found = call.state.table.version(&key, &Variant::Formal).map(|version| {
        let (document, details) = (&version.document, &version.details);
        // In Nacos the `create` fields describe the last write.
        let more = json!({
            "md5": document.content.md5().to_string(),
            "createTime": document.modified_ms,
            "modifyTime": document.modified_ms,
            "createUser": details.user,
            "createIp": version.source_ip,
            "desc": details.description,
            "use": details.usage,
            "effect": details.effect,
            "schema": details.schema,
            "configTags": details.labels,
        });
        with_fields(config_fields(&key, &version), more)
    });
    Ok(call.api.plain(found.unwrap_or_default()))
}

pub fn beta(call: &Call) -> Reply {
    call.require_whole_table()?;
    let key = call.key(Access::Read)?;
    let found = call.state.table.version(&key, &Variant::Beta).map(|version| {
        let more =
            json!({ "betaIps": version.details.beta_ips, "lastModified": version.document.modified_ms });
        with_fields(config_fields(&key, &version), more)
    });
    Ok(envelope(200, Some("query beta ok"), found.unwrap_or_default()))
}

pub async fn publish(call: Call) -> Reply {
    let _timed = Stopwatch::start(&call.state, HttpCall::Publish);
    let first_of = |names: &[&str]| names.iter().find_map(|name| call.optional(name)).map(Box::from);
    let details = Details {
        content_type: Some(known_type(call.optional("type")).into()),
        data_key: first_of(&["encryptedDataKey"]),
        app_name: first_of(&["appName"]),
        user: first_of(&["src_user", "srcUser"]),
        labels: first_of(&["config_tags", "configTags"]),
        description: first_of(&["desc"]),
        usage: first_of(&["use"]),
        effect: first_of(&["effect"]),
        schema: first_of(&["schema"]),
        beta_ips: call.condition("betaIps")?.map(Box::from),
    };
    let cas = call.condition("casMd5")?.map(|md5| HeldMd5::parse(Some(md5)));
    let publication =
        Publication::new(call.key(Access::Write)?.into(), call.required("content")?, cas, details)?
            .tagged(call.tag()?);
    call.write(Action::Publish(Box::new(publication))).await?;
    Ok(call.api.plain(Value::Bool(true)))
}

pub async fn remove(call: Call) -> Reply {
    call.write(Action::Remove(call.key(Access::Write)?, call.tag()?.into())).await?;
    Ok(call.api.plain(Value::Bool(true)))
}

pub async fn stop_beta(call: Call) -> Reply {
    call.write(Action::Remove(call.key(Access::Write)?, Variant::Beta)).await?;
    Ok(envelope(200, Some("stop beta ok"), Value::Bool(true)))
}

pub async fn remove_by_ids(call: Call) -> Reply {
    call.required("ids")?;
    call.require_whole_table()?;
    let ids: HashSet<u64> = call.numbers("ids").collect::<Result<_, _>>()?;
    let (call, found) = call
        .off_runtime(move |call| Ok(call.state.table.find(|_, version| ids.contains(&version.created.0))))
        .await?;
    found.iter().try_for_each(|(key, _)| call.identity()?.require(Access::Write, key))?;
    try_join_all(found.into_iter().map(|(key, _)| call.write(Action::Remove(key, Variant::Formal)))).await?;
    Ok(call.api.wrapped(Value::Bool(true)))
}
