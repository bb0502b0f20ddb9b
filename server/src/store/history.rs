//! A config's past, as Nacos shows it: a create with its content, an update or a delete with the content
//! that it replaced. So an entry needs the version before it too, and is gone when that one is pruned.

use confstorm_proto::{ConfigKey, Content};
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{SqliteStore, StoreError};

/// Versions looked at in one go. A commit waits for at most one such slice.
const PRUNE_SLICE: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HistoryEntry {
    pub revision: i64,
    /// `I`, `U` or `D`.
    pub operation: String,
    pub at_ms: i64,
    pub source_ip: String,
    pub user: Option<String>,
    pub app_name: Option<String>,
    pub data_key: Option<String>,
}

const COLUMNS: &str =
    "write.revision, iif(write.created IS NULL, 'D', iif(write.created = write.revision, 'I', 'U')),
    write.modified_ms, write.source_ip, write.user, shown.app_name, shown.data_key";
const ENTRIES: &str = "FROM config
    CROSS JOIN version AS write ON write.config_id = config.id
    CROSS JOIN version AS shown ON shown.config_id = config.id
        AND shown.serial = iif(write.created = write.revision, write.serial, write.serial - 1)
    WHERE data_id = ?1 AND group_name = ?2 AND namespace = ?3 AND variant = 'formal'";

impl SqliteStore {
    /// The number of entries, and a page of them, newest first.
    pub fn history(
        &self,
        key: &ConfigKey,
        skip: usize,
        take: usize,
    ) -> Result<(usize, Vec<HistoryEntry>), StoreError> {
        let (data_id, group, namespace) = key.names();
        let total: u32 = self
            .connection
            .prepare_cached(&format!("SELECT count(*) {ENTRIES}"))?
            .query_row(key.names(), |row| row.get(0))?;
        let mut page = self.connection.prepare_cached(&format!(
            "SELECT {COLUMNS} {ENTRIES} ORDER BY write.serial DESC LIMIT ?4 OFFSET ?5"
        ))?;
        let entries =
            page.query_map(params![data_id, group, namespace, take as i64, skip as i64], read_entry)?;
        Ok((total as usize, entries.collect::<Result<_, _>>()?))
    }

    /// One entry with its content: that of this revision, or else the newest.
    pub fn history_entry(
        &self,
        key: &ConfigKey,
        revision: Option<i64>,
    ) -> Result<Option<(HistoryEntry, Content)>, StoreError> {
        let (data_id, group, namespace) = key.names();
        let query = format!(
            "SELECT {COLUMNS}, shown.content {ENTRIES} AND write.revision = coalesce(?4, config.revision)"
        );
        let read = |row: &Row| Ok((read_entry(row)?, Content::new(row.get_ref(7)?.as_str()?)));
        Ok(self
            .connection
            .prepare_cached(&query)?
            .query_row(params![data_id, group, namespace, revision], read)
            .optional()?)
    }

    /// Removes one slice of the entries that are too old. Returns whether there may be more.
    pub fn prune_by_age(&mut self, epoch_ms: i64) -> Result<bool, StoreError> {
        let cutoff = epoch_ms - self.history.max_age.0.as_millis() as i64;
        let db = self.connection.transaction()?;
        let slice: Vec<(i64, i64, i64, i64)> = db
            .prepare_cached("SELECT revision, config_id, serial, modified_ms FROM version WHERE revision > ?1 ORDER BY revision LIMIT ?2")?
            .query_map([self.pruned_to, PRUNE_SLICE as i64], |row| row.try_into())?
            .collect::<Result<_, _>>()?;
        let old: Vec<_> = slice.into_iter().take_while(|&(.., modified_ms)| modified_ms < cutoff).collect();
        old.iter().try_for_each(|&(_, config_id, serial, _)| delete_before(&db, config_id, serial))?;
        db.commit()?;
        self.pruned_to = old.last().map_or(self.pruned_to, |&(revision, ..)| revision);
        Ok(old.len() == PRUNE_SLICE)
    }
}

/// Deletes a config's versions below `serial`: a few at a time, so that a lowered cap stalls no commit.
pub(super) fn delete_before(db: &Connection, config_id: i64, serial: i64) -> rusqlite::Result<()> {
    if serial > 1 {
        let oldest = "DELETE FROM version WHERE revision IN
            (SELECT revision FROM version WHERE config_id = ?1 AND serial < ?2 ORDER BY serial LIMIT 16)";
        db.prepare_cached(oldest)?.execute([config_id, serial])?;
    }
    Ok(())
}

fn read_entry(row: &Row) -> rusqlite::Result<HistoryEntry> {
    Ok(HistoryEntry {
        revision: row.get(0)?,
        operation: row.get(1)?,
        at_ms: row.get(2)?,
        source_ip: row.get(3)?,
        user: row.get(4)?,
        app_name: row.get(5)?,
        data_key: row.get(6)?,
    })
}
