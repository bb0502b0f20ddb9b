//! Export, import and clone.

use std::collections::HashMap;
use std::time::SystemTime;

use axum::response::{IntoResponse, Response};
use confstorm_core::{Action, WriteError};
use confstorm_proto::{ConfigKey, HeldMd5, Publication, Variant};
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};

use super::reply::{ApiError, envelope};
use super::{Call, Reply, namespaces, search};
use crate::archive::{self, ArchiveError, Format, MAX_UNPACKED_BYTES, Unpacked};
use crate::auth::Access;

/// Enough to share commits, and a small part of the write queue even at the largest size.
const WRITES_AT_ONCE: usize = 16;
const SMALL_WRITES_AT_ONCE: usize = 512;
const SMALL_BYTES: usize = 64 * 1024;

pub async fn export(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let format = if call.is("exportV2", "true") { Format::V2 } else { Format::V1 };
        let zip = archive::pack(&search::find(call, true)?, format)
            .map_err(|error| ApiError::Internal(error.to_string()))?;
        let stamp = humantime::format_rfc3339_seconds(SystemTime::now())
            .to_string()
            .replace(|c: char| !c.is_ascii_digit(), "");
        let disposition = format!("attachment;filename=nacos_config_export_{stamp}.zip");
        Ok(([(CONTENT_TYPE, "application/octet-stream"), (CONTENT_DISPOSITION, &disposition)], zip)
            .into_response())
    })
    .await
}

/// A transfer that did not start. Nacos reports it with status 200 and a code of its own.
struct Declined(u32, String);

pub async fn import(call: Call) -> Reply {
    transfer(call, |call, namespace| {
        Ok(archive::unpack(&call.body, namespace).map_err(|error| {
            let code = match error {
                ArchiveError::BadIndex(_) => 100002,
                ArchiveError::Unreadable(_) => 100004,
                ArchiveError::Empty => 100005,
            };
            Declined(code, error.to_string())
        }))
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CloneItem {
    /// A number, or a string of one.
    cfg_id: Value,
    data_id: Option<String>,
    group: Option<String>,
}

pub async fn clone(call: Call) -> Reply {
    transfer(call, |call, namespace| {
        let items: Vec<CloneItem> = serde_json::from_slice(&call.body).map_err(|error| {
            ApiError::Invalid(format!("the body is not a list of configs to clone: {error}"))
        })?;
        let id = |item: &CloneItem| item.cfg_id.as_u64().or_else(|| item.cfg_id.as_str()?.parse().ok());
        let mut sources: HashMap<_, _> = items.iter().map(|item| (id(item), None)).collect();
        for (key, version) in
            call.state.table.find(|_, version| sources.contains_key(&Some(version.created.0)))
        {
            sources.insert(Some(version.created.0), Some((key, version)));
        }
        let (mut unpacked, mut bytes) = (Unpacked::default(), 0);
        for item in &items {
            let Some((key, version)) = &sources[&id(item)] else {
                unpacked.unrecognized.push(format!("cfgId {}", item.cfg_id));
                continue;
            };
            call.identity()?.require(Access::Read, key)?;
            bytes +=
                version.document.content.text().len() + version.details.schema.as_deref().map_or(0, str::len);
            if bytes as u64 > MAX_UNPACKED_BYTES {
                return Err(ApiError::TooLarge(format!(
                    "a clone may copy at most {MAX_UNPACKED_BYTES} bytes"
                )));
            }
            let renamed = |new: &Option<String>, old: &str| {
                new.clone().filter(|new| !new.trim().is_empty()).unwrap_or_else(|| old.to_owned())
            };
            let copy = ConfigKey::new(
                &renamed(&item.data_id, key.names().0),
                &renamed(&item.group, key.names().1),
                namespace,
            )?;
            unpacked.configs.push(Publication::new(
                copy.into(),
                version.document.content.text(),
                None,
                version.details.clone(),
            )?);
        }
        Ok(match () {
            () if items.is_empty() => Err(Declined(100006, "no config was selected".to_owned())),
            () if unpacked.configs.is_empty() => {
                Err(Declined(100005, "none of the selected configs exists".to_owned()))
            }
            () => Ok(unpacked),
        })
    })
    .await
}

/// What to do with a config that exists already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    /// The ones before it are stored, and the ones after it are skipped.
    Abort,
    Skip,
    Overwrite,
}

type Gather = fn(&Call, &str) -> Result<Result<Unpacked, Declined>, ApiError>;

async fn transfer(call: Call, gather: Gather) -> Reply {
    // Before any work is done for the caller.
    call.identity()?.require_some_write()?;
    let policy = match call.optional("policy").map(str::to_uppercase).as_deref() {
        None | Some("ABORT") => Policy::Abort,
        Some("SKIP") => Policy::Skip,
        Some("OVERWRITE") => Policy::Overwrite,
        Some(_) => return Err(ApiError::Invalid("policy is ABORT, SKIP or OVERWRITE".to_owned())),
    };
    let prepare = move |call: &Call| {
        // Nacos has one name for this in an import and another in a clone. To ignore the other name would
        // overwrite the default namespace.
        let namespace = call
            .optional("namespace")
            .map_or_else(|| call.namespace(), |id| Ok(ConfigKey::namespace_id(id)?))?;
        match namespaces::is_known(call, namespace)? {
            true => gather(call, namespace),
            false => Ok(Err(Declined(100001, ApiError::NoSuchNamespace(namespace.to_owned()).to_string()))),
        }
    };
    match call.off_runtime(prepare).await? {
        // On a task of its own, so that a caller who leaves does not leave half an import.
        (call, Ok(unpacked)) => {
            let stored = tokio::spawn(async move { store(&call, unpacked, policy).await }).await;
            stored.map_err(|error| ApiError::Internal(error.to_string()))?
        }
        (_, Err(Declined(code, message))) => Ok(envelope(code, Some(&message), json!({ "succCount": 0 }))),
    }
}

async fn store(
    call: &Call,
    Unpacked { mut configs, unrecognized }: Unpacked,
    policy: Policy,
) -> Result<Response, ApiError> {
    let name =
        |config: &Publication| json!({ "dataId": config.key.fields().0, "group": config.key.fields().1 });
    for config in &mut configs {
        // A zip has no data keys, and ciphertext without its key is lost.
        let current = call.state.table.version(&config.key.key, &Variant::Formal);
        if let Some(current) =
            current.filter(|current| current.document.content.md5() == config.content.md5())
        {
            config.details.data_key =
                config.details.data_key.take().or_else(|| current.details.data_key.clone());
        }
        config.details.user = call.optional("src_user").map(Box::from);
        config.details.check()?;
        call.identity()?.require(Access::Write, &config.key.key)?;
    }
    let (mut stored, mut failed, mut skipped) = (0, Vec::new(), Vec::new());
    let exists = |config: &Publication| call.state.table.version(&config.key.key, &Variant::Formal).is_some();
    if policy == Policy::Abort
        && let Some(clash) = configs.iter().position(exists)
    {
        let mut rest = configs.drain(clash..).map(|config| name(&config));
        failed.extend(rest.next());
        skipped.extend(rest);
    }
    let all_small = configs.iter().all(|config| config.content.text().len() <= SMALL_BYTES);
    let write = |mut config: Publication| {
        // An md5 that equals nothing creates a missing config and leaves an existing one, even in a race.
        config.cas = (policy != Policy::Overwrite).then_some(HeldMd5::Unknown);
        let (name, outcome) = (name(&config), call.write(Action::Publish(Box::new(config))));
        async { (name, outcome.await) }
    };
    let mut outcomes = stream::iter(configs).map(write).buffered(if all_small {
        SMALL_WRITES_AT_ONCE
    } else {
        WRITES_AT_ONCE
    });
    while let Some((name, outcome)) = outcomes.next().await {
        match outcome {
            Ok(()) => stored += 1,
            Err(WriteError::CasMismatch) if policy == Policy::Skip => skipped.push(name),
            Err(WriteError::CasMismatch) => failed.push(name),
            Err(error) => return Err(error.into()),
        }
    }
    let mut data = json!({ "succCount": stored, "skipCount": skipped.len() });
    if !unrecognized.is_empty() {
        data["unrecognizedCount"] = unrecognized.len().into();
    }
    let unrecognized = unrecognized.into_iter().map(|name| json!({ "itemName": name })).collect();
    for (field, items) in [("failData", failed), ("skipData", skipped), ("unrecognizedData", unrecognized)] {
        if !items.is_empty() {
            data[field] = items.into();
        }
    }
    Ok(envelope(200, Some("done"), data))
}
