//! A config's past, as Nacos shows it: a create with its content, an update or a delete with the content
//! that it replaced. So an entry needs the version before it too, and is gone when that one is pruned.

use confstorm_proto::{ConfigKey, Content};

use super::sql::{Database, Intent, Row, cells};
use super::{Store, StoreError};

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

const COLUMNS: &str = "done.revision, done.created, done.modified_ms, done.source_ip, done.`user`, shown.app_name, shown.data_key";
const ENTRIES: &str = "FROM config
    CROSS JOIN version AS done ON done.config_id = config.id
    CROSS JOIN version AS shown ON shown.config_id = config.id
        AND shown.`serial` = CASE WHEN done.created = done.revision THEN done.`serial` ELSE done.`serial` - 1 END
    WHERE data_id = ? AND group_name = ? AND namespace = ? AND variant = 'formal'";

impl Store {
    /// The number of entries, and a page of them, newest first.
    pub fn history(
        &mut self,
        key: &ConfigKey,
        skip: usize,
        take: usize,
    ) -> Result<(usize, Vec<HistoryEntry>), StoreError> {
        let (data_id, group, namespace) = key.names();
        self.transaction(Intent::Read, |db| {
            let total =
                db.rows(&format!("SELECT count(*) {ENTRIES}"), cells![data_id, group, namespace], |row| {
                    row.int(0)
                })?;
            let page = format!("SELECT {COLUMNS} {ENTRIES} ORDER BY done.`serial` DESC LIMIT ? OFFSET ?");
            let entries =
                db.rows(&page, cells![data_id, group, namespace, take as i64, skip as i64], |row| {
                    read_entry(&row)
                })?;
            Ok((total.iter().sum::<i64>() as usize, entries))
        })
    }

    /// One entry with its content: that of this revision, or else the newest.
    pub fn history_entry(
        &mut self,
        key: &ConfigKey,
        revision: Option<i64>,
    ) -> Result<Option<(HistoryEntry, Content)>, StoreError> {
        let (data_id, group, namespace) = key.names();
        let query = format!(
            "SELECT {COLUMNS}, shown.content {ENTRIES} AND done.revision = coalesce(?, config.revision)"
        );
        let read = |row: Row| Ok((read_entry(&row)?, Content::new(row.text(7)?)));
        Ok(self
            .transaction(Intent::Read, |db| {
                db.rows(&query, cells![data_id, group, namespace, revision], read)
            })?
            .pop())
    }

    /// Removes one slice of the entries that are too old. Returns whether there may be more.
    pub fn prune_by_age(&mut self, epoch_ms: i64) -> Result<bool, StoreError> {
        let (cutoff, from) = (epoch_ms - self.history.max_age.0.as_millis() as i64, self.pruned_to);
        let query = "SELECT revision, config_id, `serial`, modified_ms FROM version WHERE revision > ? ORDER BY revision LIMIT ?";
        let read = |row: Row| Ok((row.int(0)?, row.int(1)?, row.int(2)?, row.int(3)?));
        let slice =
            self.transaction(Intent::Read, |db| db.rows(query, cells![from, PRUNE_SLICE as i64], read))?;
        let old: Vec<_> = slice.into_iter().take_while(|&(.., modified_ms)| modified_ms < cutoff).collect();
        if let Some(&(newest, ..)) = old.last() {
            self.transaction(Intent::Write, |db| {
                old.iter().try_for_each(|&(_, config_id, serial, _)| delete_before(db, config_id, serial))
            })?;
            self.pruned_to = newest;
        }
        Ok(old.len() == PRUNE_SLICE)
    }
}

/// Deletes a config's versions below `serial`: a few at a time, so that a lowered cap stalls no commit.
pub(super) fn delete_before(db: &mut dyn Database, config_id: i64, serial: i64) -> Result<(), StoreError> {
    if serial <= 1 {
        return Ok(());
    }
    let oldest =
        "SELECT `serial` FROM version WHERE config_id = ? AND `serial` < ? ORDER BY `serial` LIMIT 16";
    if let Some(&last) = db.rows(oldest, cells![config_id, serial], |row| row.int(0))?.last() {
        db.execute("DELETE FROM version WHERE config_id = ? AND `serial` <= ?", cells![config_id, last])?;
    }
    Ok(())
}

fn read_entry(row: &Row) -> Result<HistoryEntry, StoreError> {
    let operation = match () {
        () if row.is_null(1) => "D",
        () if row.int(1)? == row.int(0)? => "I",
        () => "U",
    };
    Ok(HistoryEntry {
        revision: row.int(0)?,
        operation: operation.to_owned(),
        at_ms: row.int(2)?,
        source_ip: row.text(3)?.to_owned(),
        user: row.optional(4)?,
        app_name: row.optional(5)?,
        data_key: row.optional(6)?,
    })
}
