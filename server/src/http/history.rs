//! A config's history.

use confstorm_proto::ConfigKey;
use serde_json::{Value, json};

use super::reply::{ApiError, Paging, timestamp, with_fields};
use super::{Call, Reply};
use crate::auth::Access;
use crate::store::HistoryEntry;

/// Nacos's limit.
const MAX_PAGE: usize = 500;

pub async fn list(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let (key, mut paging) = (call.key(Access::Read)?, Paging::of(call, 100)?);
        paging.size = paging.size.min(MAX_PAGE);
        let (total, entries) = call.store()?.history(&key, paging.skipped(), paging.size)?;
        Ok(call.api.plain(paging.page(total, entries.iter().map(|entry| fields(&key, entry)))))
    })
    .await
}

pub async fn one(call: Call) -> Reply {
    let revision = call.numbers("nid").next().ok_or(ApiError::Missing("nid"))??;
    with_content(call, Some(revision)).await
}

pub async fn newest(call: Call) -> Reply {
    with_content(call, None).await
}

async fn with_content(call: Call, revision: Option<i64>) -> Reply {
    call.reply_off_runtime(move |call| {
        let key = call.key(Access::Read)?;
        let found = call.store()?.history_entry(&key, revision)?;
        let found = found.map(|(entry, content)| {
            let data_key = entry.data_key.as_deref().unwrap_or("");
            with_fields(fields(&key, &entry), json!({ "content": content.text(), "md5": content.md5().to_string(), "encryptedDataKey": data_key }))
        });
        Ok(call.api.plain(found.unwrap_or_default()))
    })
    .await
}

fn fields(key: &ConfigKey, entry: &HistoryEntry) -> Value {
    let (data_id, group, namespace) = key.names();
    let at = timestamp(entry.at_ms);
    json!({
        "id": entry.revision.to_string(),
        "lastId": -1,
        "dataId": data_id,
        "group": group,
        "tenant": namespace,
        "appName": entry.app_name.as_deref().unwrap_or(""),
        "srcIp": entry.source_ip,
        "srcUser": entry.user,
        "opType": entry.operation,
        "createdTime": at,
        "lastModifiedTime": at,
        "content": null,
        "md5": null,
        "encryptedDataKey": null,
    })
}
