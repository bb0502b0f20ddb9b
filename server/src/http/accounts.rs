//! Managing users, roles and permissions. It is for the admin, except that users change their own passwords.

use axum::Json;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::reply::{ApiError, Paging, envelope};
use super::{Call, Reply};
use crate::Wildcard;
use crate::auth::{ADMIN_ROLE, MAX_PASSWORD_BYTES, Permission};

/// Nacos's limits.
const MAX_NAME_CHARS: usize = 50;
const MAX_RESOURCE_CHARS: usize = 512;

pub async fn users(call: Call) -> Reply {
    let accounts = call.state.auth.accounts();
    list(&call, accounts.users.keys().map(|name| json!({ "username": name })))
}

pub async fn roles(call: Call) -> Reply {
    let accounts = call.state.auth.accounts();
    list(
        &call,
        accounts
            .users
            .values()
            .flat_map(|user| user.roles.iter().map(|role| json!({ "role": role, "username": user.name }))),
    )
}

pub async fn permissions(call: Call) -> Reply {
    list(&call, call.state.auth.accounts().permissions.iter().map(|permission| json!(permission)))
}

fn list(call: &Call, items: impl Iterator<Item = Value>) -> Reply {
    call.identity()?.require_admin()?;
    let wanted = |item: &Value| {
        ["username", "role"].into_iter().all(|field| match (call.optional(field), item[field].as_str()) {
            (Some(pattern), Some(value)) if call.is("search", "blur") => {
                Wildcard::new(pattern).matches(value)
            }
            (Some(name), Some(value)) => name == value,
            _ => true,
        })
    };
    let (paging, found) = (Paging::of(call, 100)?, items.filter(wanted).collect::<Vec<_>>());
    Ok(Json(paging.page(found.len(), found.into_iter().skip(paging.skipped()).take(paging.size)))
        .into_response())
}

pub async fn create_user(call: Call) -> Reply {
    call.identity()?.require_admin()?;
    let (name, hash) =
        (text(&call, "username", MAX_NAME_CHARS)?, hashed(&call, call.required("password")?).await?);
    match call.change_accounts(move |store| store.create_user(&name, &hash)).await? {
        true => done("create user ok!"),
        false => Err(ApiError::Invalid("this user exists already".to_owned())),
    }
}

pub async fn set_password(call: Call) -> Reply {
    let name = text(&call, "username", MAX_NAME_CHARS)?;
    if call.identity()?.name() != Some(&name) {
        call.identity()?.require_admin()?;
    }
    let hash = hashed(&call, call.required("newPassword")?).await?;
    match call.change_accounts(move |store| store.set_password(&name, &hash)).await? {
        true => done("update user ok!"),
        false => Err(no_such_user()),
    }
}

pub async fn delete_user(call: Call) -> Reply {
    call.identity()?.require_admin()?;
    let name = text(&call, "username", MAX_NAME_CHARS)?;
    if call.state.auth.accounts().users.get(&name).is_some_and(|user| user.is_admin()) {
        return Err(ApiError::Invalid("the admin cannot be deleted".to_owned()));
    }
    call.change_accounts(move |store| store.delete_user(&name)).await?;
    done("delete user ok!")
}

pub async fn add_role(call: Call) -> Reply {
    let (role, user) = (plain_role(&call)?, text(&call, "username", MAX_NAME_CHARS)?);
    if !call.state.auth.accounts().users.contains_key(&user) {
        return Err(no_such_user());
    }
    call.change_accounts(move |store| store.add_role(&role, &user)).await?;
    done("add role ok!")
}

pub async fn remove_role(call: Call) -> Reply {
    let (role, user) = (plain_role(&call)?, call.optional("username").map(str::to_owned));
    call.change_accounts(move |store| store.remove_role(&role, user.as_deref())).await?;
    done("delete role ok!")
}

pub async fn grant(call: Call) -> Reply {
    let permission = permission(&call)?;
    call.change_accounts(move |store| store.grant(&permission)).await?;
    done("add permission ok!")
}

pub async fn revoke(call: Call) -> Reply {
    let permission = permission(&call)?;
    // Success for a permission that was mistyped would leave the real one in force, unnoticed.
    match call.change_accounts(move |store| store.revoke(&permission)).await? {
        true => done("delete permission ok!"),
        false => Err(ApiError::Invalid("there is no such permission".to_owned())),
    }
}

pub async fn hashed(call: &Call, password: &str) -> Result<String, ApiError> {
    let hash = if password.trim().is_empty() { None } else { call.state.auth.hash(password).await? };
    hash.ok_or_else(|| ApiError::Invalid(format!("a password has 1 to {MAX_PASSWORD_BYTES} bytes")))
}

/// The role that the admin's call names. The admin's own is fixed.
fn plain_role(call: &Call) -> Result<String, ApiError> {
    call.identity()?.require_admin()?;
    let role = text(call, "role", MAX_NAME_CHARS)?;
    if role == ADMIN_ROLE {
        Err(ApiError::Invalid(format!("{ADMIN_ROLE} cannot be given, taken or changed")))
    } else {
        Ok(role)
    }
}

fn permission(call: &Call) -> Result<Permission, ApiError> {
    let (role, resource, action) =
        (plain_role(call)?, text(call, "resource", MAX_RESOURCE_CHARS)?, call.required("action")?);
    match action {
        "r" | "w" | "rw" => Ok(Permission { role, resource, action: action.to_owned() }),
        _ => Err(ApiError::Invalid("action is r, w or rw".to_owned())),
    }
}

fn text(call: &Call, name: &'static str, limit: usize) -> Result<String, ApiError> {
    let text = call.optional(name).ok_or(ApiError::Missing(name))?;
    if text.chars().count() > limit {
        Err(ApiError::Invalid(format!("{name} is longer than {limit} characters")))
    } else {
        Ok(text.to_owned())
    }
}

fn no_such_user() -> ApiError {
    ApiError::Invalid("there is no such user".to_owned())
}

fn done(words: &str) -> Reply {
    Ok(envelope(200, None, words.into()))
}
