//! The names of namespaces. The default one has no row.

use rusqlite::params;

use super::{SqliteStore, StoreError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
}

impl SqliteStore {
    /// Oldest first.
    pub fn namespaces(&self) -> Result<Vec<Namespace>, StoreError> {
        let mut query =
            self.connection.prepare_cached("SELECT id, name, description FROM namespace ORDER BY rowid")?;
        let rows = query.query_map([], |row| {
            Ok(Namespace { id: row.get(0)?, name: row.get(1)?, description: row.get(2)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// False if the id is taken.
    pub fn create_namespace(
        &self,
        Namespace { id, name, description }: &Namespace,
    ) -> Result<bool, StoreError> {
        Ok(self
            .connection
            .execute("INSERT OR IGNORE INTO namespace VALUES (?1, ?2, ?3)", params![id, name, description])?
            == 1)
    }

    /// False if there is no such namespace.
    pub fn rename_namespace(
        &self,
        Namespace { id, name, description }: &Namespace,
    ) -> Result<bool, StoreError> {
        Ok(self.connection.execute(
            "UPDATE namespace SET name = ?2, description = ?3 WHERE id = ?1",
            params![id, name, description],
        )? == 1)
    }

    /// Its configs stay.
    pub fn delete_namespace(&self, id: &str) -> Result<(), StoreError> {
        self.connection.execute("DELETE FROM namespace WHERE id = ?1", [id])?;
        Ok(())
    }
}
