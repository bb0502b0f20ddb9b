//! Users, roles and permissions. Each change returns whether it changed anything.

use std::collections::BTreeMap;

use super::sql::{Database, Intent, cells};
use super::{Store, StoreError};
use crate::auth::{ADMIN_ROLE, ADMIN_USER, Permission, StoredAccounts};

pub(super) fn read(db: &mut dyn Database, secret: [u8; 32]) -> Result<StoredAccounts, StoreError> {
    let mut roles: BTreeMap<String, Vec<String>> = BTreeMap::new();
    db.rows("SELECT `user`, `role` FROM `role` ORDER BY 1, 2", &[], |row| {
        roles.entry(row.text(0)?.to_owned()).or_default().push(row.text(1)?.to_owned());
        Ok(())
    })?;
    let users = db.rows("SELECT name, password_hash FROM `user`", &[], |row| {
        Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned(), roles.remove(row.text(0)?).unwrap_or_default()))
    })?;
    let permissions =
        db.rows("SELECT `role`, resource, action FROM permission ORDER BY 1, 2, 3", &[], |row| {
            Ok(Permission {
                role: row.text(0)?.into(),
                resource: row.text(1)?.into(),
                action: row.text(2)?.into(),
            })
        })?;
    Ok(StoredAccounts { secret, users, permissions })
}

fn has_user(db: &mut dyn Database, name: &str) -> Result<bool, StoreError> {
    db.exists("SELECT 1 FROM `user` WHERE name = ?", cells![name])
}

fn set_password(db: &mut dyn Database, name: &str, hash: &str) -> Result<u64, StoreError> {
    db.execute("UPDATE `user` SET password_hash = ? WHERE name = ?", cells![hash, name])
}

fn add_user(db: &mut dyn Database, name: &str, hash: &str) -> Result<u64, StoreError> {
    db.execute("INSERT INTO `user` VALUES (?, ?)", cells![name, hash])
}

fn add_role(db: &mut dyn Database, role: &str, user: &str) -> Result<u64, StoreError> {
    if !has_user(db, user)?
        || db.exists("SELECT 1 FROM `role` WHERE `user` = ? AND `role` = ?", cells![user, role])?
    {
        return Ok(0);
    }
    db.execute("INSERT INTO `role` VALUES (?, ?)", cells![user, role])
}

const ONE_PERMISSION: &str = "FROM permission WHERE `role` = ? AND resource = ? AND action = ?";

impl Store {
    /// Does nothing if there is an admin. It takes over a plain user of the admin's name.
    pub fn create_admin(&mut self, password_hash: &str) -> Result<bool, StoreError> {
        self.change_accounts(|db| {
            if db.exists("SELECT 1 FROM `role` WHERE `role` = ?", cells![ADMIN_ROLE])? {
                return Ok(0);
            }
            if set_password(db, ADMIN_USER, password_hash)? == 0 {
                add_user(db, ADMIN_USER, password_hash)?;
            }
            add_role(db, ADMIN_ROLE, ADMIN_USER)
        })
    }

    pub fn create_user(&mut self, name: &str, password_hash: &str) -> Result<bool, StoreError> {
        self.change_accounts(|db| if has_user(db, name)? { Ok(0) } else { add_user(db, name, password_hash) })
    }

    pub fn set_password(&mut self, name: &str, password_hash: &str) -> Result<bool, StoreError> {
        self.change_accounts(|db| set_password(db, name, password_hash))
    }

    /// Its roles go with it, so a later user of that name starts with none.
    pub fn delete_user(&mut self, name: &str) -> Result<bool, StoreError> {
        self.change_accounts(|db| {
            db.execute("DELETE FROM `role` WHERE `user` = ?", cells![name])?;
            db.execute("DELETE FROM `user` WHERE name = ?", cells![name])
        })
    }

    pub fn add_role(&mut self, role: &str, user: &str) -> Result<bool, StoreError> {
        self.change_accounts(|db| add_role(db, role, user))
    }

    /// From one user, or from all.
    pub fn remove_role(&mut self, role: &str, user: Option<&str>) -> Result<bool, StoreError> {
        self.change_accounts(|db| match user {
            Some(user) => {
                db.execute("DELETE FROM `role` WHERE `role` = ? AND `user` = ?", cells![role, user])
            }
            None => db.execute("DELETE FROM `role` WHERE `role` = ?", cells![role]),
        })
    }

    pub fn grant(&mut self, Permission { role, resource, action }: &Permission) -> Result<bool, StoreError> {
        let permission = cells![&**role, &**resource, &**action];
        self.change_accounts(|db| match db.exists(&format!("SELECT 1 {ONE_PERMISSION}"), permission)? {
            true => Ok(0),
            false => db.execute("INSERT INTO permission VALUES (?, ?, ?)", permission),
        })
    }

    pub fn revoke(&mut self, Permission { role, resource, action }: &Permission) -> Result<bool, StoreError> {
        self.change_accounts(|db| {
            db.execute(&format!("DELETE {ONE_PERMISSION}"), cells![&**role, &**resource, &**action])
        })
    }

    /// `change` returns the number of rows that it changed. The next load of every node puts them in force.
    fn change_accounts(
        &mut self,
        change: impl FnOnce(&mut dyn Database) -> Result<u64, StoreError>,
    ) -> Result<bool, StoreError> {
        self.transaction(Intent::Write, |db| {
            Ok(change(db)? > 0 && db.execute("UPDATE head SET accounts = accounts + 1", &[])? > 0)
        })
    }

    /// As they are now, without a load.
    pub fn accounts(&mut self) -> Result<Option<StoredAccounts>, StoreError> {
        self.transaction(Intent::Read, |db| {
            super::head(db)?.secret.map(|secret| read(db, secret)).transpose()
        })
    }
}
