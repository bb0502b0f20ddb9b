//! The names of namespaces. The default one has no row.

use super::sql::{Intent, Row, cells};
use super::{Store, StoreError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
}

impl Store {
    /// Oldest first.
    pub fn namespaces(&mut self) -> Result<Vec<Namespace>, StoreError> {
        let read = |row: Row| {
            Ok(Namespace {
                id: row.text(0)?.into(),
                name: row.text(1)?.into(),
                description: row.optional(2)?,
            })
        };
        self.transaction(Intent::Read, |db| {
            db.rows("SELECT id, name, description FROM namespace ORDER BY rowid", &[], read)
        })
    }

    /// False if the id is taken.
    pub fn create_namespace(
        &mut self,
        Namespace { id, name, description }: &Namespace,
    ) -> Result<bool, StoreError> {
        let (insert, row) = (
            "INSERT INTO namespace (id, name, description) VALUES (?, ?, ?)",
            cells![&**id, &**name, description.as_deref()],
        );
        self.transaction(Intent::Write, |db| {
            Ok(!db.exists("SELECT 1 FROM namespace WHERE id = ?", cells![&**id])?
                && db.execute(insert, row)? == 1)
        })
    }

    /// False if there is no such namespace.
    pub fn rename_namespace(
        &mut self,
        Namespace { id, name, description }: &Namespace,
    ) -> Result<bool, StoreError> {
        let update = "UPDATE namespace SET name = ?, description = ? WHERE id = ?";
        self.transaction(Intent::Write, |db| {
            Ok(db.execute(update, cells![&**name, description.as_deref(), &**id])? == 1)
        })
    }

    /// Its configs stay.
    pub fn delete_namespace(&mut self, id: &str) -> Result<(), StoreError> {
        self.transaction(Intent::Write, |db| {
            db.execute("DELETE FROM namespace WHERE id = ?", cells![id]).map(drop)
        })
    }
}
