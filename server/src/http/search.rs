//! Finding configs. A search scans the table in memory, so it never waits for the database.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::response::IntoResponse;
use confstorm_core::Version;
use confstorm_proto::ConfigKey;
use serde_json::json;

use super::reply::{ApiError, Paging, config_fields};
use super::{Call, Reply};
use crate::Wildcard;
use crate::auth::Access;
use crate::metrics::{HttpCall, Stopwatch};

/// Matching can take the pattern's length times the text's.
const MAX_PATTERN_BYTES: usize = 1024;

pub async fn search(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let blur = call.is("search", "blur");
        let _timed = blur.then(|| Stopwatch::start(&call.state, HttpCall::BlurSearch));
        let (paging, found) = (Paging::of(call, 100)?, find(call, blur)?);
        let items = found
            .iter()
            .skip(paging.skipped())
            .take(paging.size)
            .map(|(key, version)| config_fields(key, version));
        Ok(Json(paging.page(found.len(), items)).into_response())
    })
    .await
}

/// A namespace's keys, without their content.
pub async fn of_namespace(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let brief = |(key, version): &(ConfigKey, Arc<Version>)| {
            let ((data_id, group, namespace), details) = (key.names(), &version.details);
            json!({
                "id": "0", "dataId": data_id, "group": group, "tenant": namespace,
                "appName": details.app_name.as_deref().unwrap_or(""), "type": details.content_type,
                "content": null, "md5": null, "encryptedDataKey": null, "lastModified": 0,
            })
        };
        Ok(call.api.plain(find(call, false)?.iter().map(brief).collect()))
    })
    .await
}

/// The configs of the call's namespace that match all of its filters and that the caller may read, oldest first.
pub fn find(call: &Call, wildcards: bool) -> Result<Vec<(ConfigKey, Arc<Version>)>, ApiError> {
    call.require_whole_table()?;
    let pattern = |name| match call.optional(name) {
        Some(text) if text.len() > MAX_PATTERN_BYTES => {
            Err(ApiError::Invalid(format!("{name} is longer than {MAX_PATTERN_BYTES} bytes")))
        }
        text => Ok(text.map(|text| (text, Wildcard::new(text)))),
    };
    let matches = |pattern: &Option<(&str, Wildcard)>, text: &str| {
        pattern
            .as_ref()
            .is_none_or(|(exact, wildcard)| if wildcards { wildcard.matches(text) } else { text == *exact })
    };
    let (wanted_data_id, wanted_group, content) =
        (pattern("dataId")?, pattern("group")?, pattern("config_detail")?);
    let (wanted_namespace, app_name) = (call.namespace()?, call.optional("appName"));
    let ids: HashSet<u64> = call.numbers("ids").collect::<Result<_, _>>()?;
    let [labels, types]: [HashSet<&str>; 2] = ["config_tags", "types"].map(|name| call.list(name).collect());
    let identity = call.identity()?;
    Ok(call.state.table.find(|key, version| {
        let ((data_id, group, namespace), details) = (key.names(), &version.details);
        let mut own_labels = details.labels.iter().flat_map(|labels| labels.split(',')).map(str::trim);
        // An id names its namespace too.
        (if ids.is_empty() { namespace == wanted_namespace } else { ids.contains(&version.created.0) })
            && matches(&wanted_data_id, data_id)
            && matches(&wanted_group, group)
            && (app_name.is_none() || app_name == details.app_name.as_deref())
            && (labels.is_empty() || own_labels.any(|label| labels.contains(label)))
            && (types.is_empty() || types.contains(details.content_type.as_deref().unwrap_or("text")))
            && identity.may(Access::Read, key)
            && content.as_ref().is_none_or(|(_, wildcard)| wildcard.matches(version.document.content.text()))
    }))
}
