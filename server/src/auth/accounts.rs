//! Users, their roles, and what the roles may do.

use std::collections::BTreeMap;
use std::sync::Arc;

use confstorm_proto::ConfigKey;
use serde::{Deserialize, Serialize};

use crate::Wildcard;

pub const ADMIN_USER: &str = "nacos";
/// Passes every check. Only the first admin has it.
pub const ADMIN_ROLE: &str = "ROLE_ADMIN";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Permission {
    pub role: String,
    /// `NAMESPACE:GROUP:config/DATA_ID`, in which `*` stands for any text.
    pub resource: String,
    /// `r`, `w` or `rw`.
    pub action: String,
}

/// All that the database holds for auth.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredAccounts {
    /// It signs tokens, and peers prove that they hold it.
    pub secret: [u8; 32],
    /// Each one's name, password hash and roles.
    pub users: Vec<(String, String, Vec<String>)>,
    pub permissions: Vec<Permission>,
}

#[derive(Debug, Default)]
pub struct Accounts {
    pub users: BTreeMap<String, Arc<User>>,
    pub permissions: Vec<Permission>,
}

#[derive(Debug)]
pub struct User {
    pub name: String,
    pub password_hash: String,
    pub roles: Vec<String>,
    grants: Vec<(Access, Wildcard)>,
}

impl Accounts {
    /// Takes each user's name, password hash and roles.
    pub fn new(users: Vec<(String, String, Vec<String>)>, permissions: Vec<Permission>) -> Self {
        let mut by_role: BTreeMap<&str, Vec<(Access, Wildcard)>> = BTreeMap::new();
        for Permission { role, resource, action } in &permissions {
            let resource =
                resource.strip_prefix("public").filter(|rest| rest.starts_with(':')).unwrap_or(resource);
            let granted = [('r', Access::Read), ('w', Access::Write)]
                .into_iter()
                .filter(|(letter, _)| action.contains(*letter));
            by_role
                .entry(role)
                .or_default()
                .extend(granted.map(|(_, access)| (access, Wildcard::new(resource))));
        }
        let user = |(name, password_hash, roles): (String, String, Vec<String>)| {
            let grants =
                roles.iter().filter_map(|role| by_role.get(role.as_str())).flatten().cloned().collect();
            (name.clone(), Arc::new(User { name, password_hash, roles, grants }))
        };
        Self { users: users.into_iter().map(user).collect(), permissions }
    }

    pub fn has_admin(&self) -> bool {
        self.users.values().any(|user| user.is_admin())
    }
}

impl User {
    pub fn is_admin(&self) -> bool {
        self.roles.iter().any(|role| role == ADMIN_ROLE)
    }

    pub fn may_write_something(&self) -> bool {
        self.is_admin() || self.grants.iter().any(|(access, _)| *access == Access::Write)
    }

    pub fn may(&self, access: Access, key: &ConfigKey) -> bool {
        let (data_id, group, namespace) = key.names();
        self.is_admin() || {
            let resource = format!("{namespace}:{group}:config/{data_id}");
            self.grants.iter().any(|(granted, pattern)| *granted == access && pattern.matches(&resource))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_exactly_what_it_names() {
        let cases = [
            ("team:*:*", "r", ("a", "G", "team"), [true, false]),
            ("team:*:*", "w", ("a", "G", "team"), [false, true]),
            ("team:*:*", "rw", ("a", "G", "team-2"), [false, false]),
            ("team:*:*", "rw", ("a", "team:", ""), [false, false]),
            (":*:*", "r", ("a", "G", "public"), [true, false]),
            (":*:*", "r", ("a", "G", "team"), [false, false]),
            ("public:*:*", "rw", ("a", "G", ""), [true, true]),
            ("public-2:*:*", "r", ("a", "G", "public-2"), [true, false]),
            (":G:config/a.txt", "r", ("a.txt", "G", ""), [true, false]),
            (":G:config/a.txt", "r", ("a-txt", "G", ""), [false, false]),
        ];
        for (resource, action, (data_id, group, namespace), expected) in cases {
            let permission =
                Permission { role: "role".into(), resource: resource.into(), action: action.into() };
            let accounts =
                Accounts::new(vec![("user".into(), String::new(), vec!["role".into()])], vec![permission]);
            let key = ConfigKey::new(data_id, group, namespace).unwrap();
            let allowed =
                [Access::Read, Access::Write].map(|access| accounts.users["user"].may(access, &key));
            assert_eq!(allowed, expected, "{resource} {action} on {key}");
        }
    }
}
