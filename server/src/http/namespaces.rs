//! Naming namespaces. Only import and clone need a namespace to have been created.

use std::collections::HashMap;

use confstorm_proto::ConfigKey;
use serde_json::{Value, json};

use super::reply::{Api, ApiError};
use super::{Call, Reply};
use crate::store::Namespace;

pub async fn list(call: Call) -> Reply {
    call.reply_off_runtime(|call| Ok(call.api.wrapped(described(call)?.into()))).await
}

pub async fn one(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let id = call.namespace()?;
        let found = described(call)?.into_iter().find(|namespace| namespace["namespace"] == id);
        Ok(call.api.plain(found.ok_or_else(|| ApiError::NoSuchNamespace(id.to_owned()))?))
    })
    .await
}

pub async fn exists(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let exists =
            call.optional("customNamespaceId").map(|id| is_known(call, ConfigKey::namespace_id(id)?));
        Ok(call.api.plain(exists.transpose()?.unwrap_or(false).into()))
    })
    .await
}

pub async fn create(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let chosen = call.optional("customNamespaceId").or_else(|| call.optional("namespaceId"));
        let id = chosen.map_or_else(|| uuid::Uuid::new_v4().to_string(), |id| id.trim().to_owned());
        let namespace = named(call, &id, "namespaceName")?;
        let created = !namespace.id.is_empty() && call.store()?.create_namespace(&namespace)?;
        if !created && call.api == Api::V2 {
            Err(ApiError::NamespaceTaken(id))
        } else {
            Ok(call.api.plain(created.into()))
        }
    })
    .await
}

pub async fn rename(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        let namespace = match call.api {
            Api::V1 => named(call, call.required("namespace")?, "namespaceShowName")?,
            Api::V2 => named(call, call.required("namespaceId")?, "namespaceName")?,
        };
        Ok(call.api.plain(call.store()?.rename_namespace(&namespace)?.into()))
    })
    .await
}

pub async fn delete(call: Call) -> Reply {
    call.reply_off_runtime(|call| {
        call.identity()?.require_admin()?;
        call.store()?.delete_namespace(call.required("namespaceId")?)?;
        Ok(call.api.plain(Value::Bool(true)))
    })
    .await
}

/// Blocks.
pub fn is_known(call: &Call, id: &str) -> Result<bool, ApiError> {
    Ok(id.is_empty() || call.store()?.namespaces()?.iter().any(|namespace| namespace.id == id))
}

/// The namespace as the admin's call describes it.
fn named(call: &Call, id: &str, name_param: &'static str) -> Result<Namespace, ApiError> {
    call.identity()?.require_admin()?;
    let (name, description) =
        (call.optional(name_param).ok_or(ApiError::Missing(name_param))?, call.optional("namespaceDesc"));
    if name.contains(['@', '#', '$', '%', '^', '&', '*']) {
        return Err(ApiError::Invalid(format!("{name_param} may not hold any of @#$%^&*")));
    }
    if description.into_iter().chain([name]).any(|text| text.chars().count() > 256) {
        return Err(ApiError::Invalid(
            "a namespace's name and description may each have 256 characters".to_owned(),
        ));
    }
    Ok(Namespace {
        id: ConfigKey::namespace_id(id)?.to_owned(),
        name: name.to_owned(),
        description: description.map(str::to_owned),
    })
}

/// The default namespace first.
fn described(call: &Call) -> Result<Vec<Value>, ApiError> {
    let default = Namespace { id: String::new(), name: "public".to_owned(), description: None };
    let all: Vec<_> = [default].into_iter().chain(call.store()?.namespaces()?).collect();
    let mut counts: HashMap<&str, u64> = all.iter().map(|namespace| (namespace.id.as_str(), 0)).collect();
    call.state.table.find(|key, _| {
        counts.get_mut(key.names().2).into_iter().for_each(|count| *count += 1);
        false
    });
    let describe = |Namespace { id, name, description }: &Namespace| {
        // Nacos shows this quota, and by default does not enforce it either.
        json!({
            "namespace": id, "namespaceShowName": name, "namespaceDesc": description,
            "quota": 200, "configCount": counts[id.as_str()], "type": if id.is_empty() { 0 } else { 2 },
        })
    };
    Ok(all.iter().map(describe).collect())
}
