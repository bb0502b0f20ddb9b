//! Users, roles, permissions, and the secret that signs tokens. Each change returns whether it changed anything.

use rusqlite::Params;

use super::{SqliteStore, StoreError};
use crate::auth::{ADMIN_ROLE, ADMIN_USER, Accounts, Permission};

impl SqliteStore {
    /// Made at the first start.
    pub fn secret(&self) -> Result<[u8; 32], StoreError> {
        self.changes("UPDATE head SET secret = ?1 WHERE secret IS NULL", [rand::random::<[u8; 32]>()])?;
        Ok(self.connection.query_row("SELECT secret FROM head", [], |row| row.get(0))?)
    }

    pub fn accounts(&self) -> Result<Accounts, StoreError> {
        let mut roles = self.connection.prepare("SELECT role FROM role WHERE user = ?1 ORDER BY role")?;
        let mut users = self.connection.prepare("SELECT name, password_hash FROM user")?;
        let users = users.query_map([], |row| {
            let name: String = row.get(0)?;
            let roles = roles.query_map([&name], |row| row.get(0))?.collect::<Result<_, _>>()?;
            Ok((name, row.get(1)?, roles))
        })?;
        let mut permissions =
            self.connection.prepare("SELECT role, resource, action FROM permission ORDER BY 1, 2, 3")?;
        let permissions = permissions.query_map([], |row| {
            Ok(Permission { role: row.get(0)?, resource: row.get(1)?, action: row.get(2)? })
        })?;
        Ok(Accounts::new(users.collect::<Result<_, _>>()?, permissions.collect::<Result<_, _>>()?))
    }

    /// Does nothing if there is an admin. It takes over a plain user of the admin's name.
    pub fn create_admin(&mut self, password_hash: &str) -> Result<bool, StoreError> {
        let db = self.connection.transaction()?;
        let created = !db.prepare("SELECT 1 FROM role WHERE role = ?1")?.exists([ADMIN_ROLE])?;
        if created {
            db.execute(
                "INSERT INTO user VALUES (?1, ?2) ON CONFLICT DO UPDATE SET password_hash = ?2",
                [ADMIN_USER, password_hash],
            )?;
            db.execute("INSERT INTO role VALUES (?1, ?2)", [ADMIN_USER, ADMIN_ROLE])?;
        }
        db.commit()?;
        Ok(created)
    }

    pub fn create_user(&self, name: &str, password_hash: &str) -> Result<bool, StoreError> {
        self.changes("INSERT OR IGNORE INTO user VALUES (?1, ?2)", [name, password_hash])
    }

    pub fn set_password(&self, name: &str, password_hash: &str) -> Result<bool, StoreError> {
        self.changes("UPDATE user SET password_hash = ?2 WHERE name = ?1", [name, password_hash])
    }

    /// Its roles go with it, so a later user of that name starts with none.
    pub fn delete_user(&self, name: &str) -> Result<bool, StoreError> {
        self.changes("DELETE FROM user WHERE name = ?1", [name])
    }

    pub fn add_role(&self, role: &str, user: &str) -> Result<bool, StoreError> {
        self.changes("INSERT OR IGNORE INTO role SELECT name, ?1 FROM user WHERE name = ?2", [role, user])
    }

    /// From one user, or from all.
    pub fn remove_role(&self, role: &str, user: Option<&str>) -> Result<bool, StoreError> {
        self.changes("DELETE FROM role WHERE role = ?1 AND user = coalesce(?2, user)", (role, user))
    }

    pub fn grant(&self, Permission { role, resource, action }: &Permission) -> Result<bool, StoreError> {
        self.changes("INSERT OR IGNORE INTO permission VALUES (?1, ?2, ?3)", [role, resource, action])
    }

    pub fn revoke(&self, Permission { role, resource, action }: &Permission) -> Result<bool, StoreError> {
        self.changes(
            "DELETE FROM permission WHERE (role, resource, action) = (?1, ?2, ?3)",
            [role, resource, action],
        )
    }

    fn changes(&self, statement: &str, params: impl Params) -> Result<bool, StoreError> {
        Ok(self.connection.execute(statement, params)? > 0)
    }
}
