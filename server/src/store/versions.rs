//! Configs and their versions, as rows.

use std::sync::Arc;

use confstorm_core::{Change, Commit, Revision, Version, Write};
use confstorm_proto::{ConfigKey, Content, Details, InvalidParam, Md5, Tag, Variant};

use super::sql::{Database, Row, cells};
use super::{StoreError, history};
use crate::settings::HistorySettings;

const COLUMNS: &str = "version.revision, data_id, group_name, namespace, variant, md5, content, created, source_ip, \
    modified_ms, content_type, data_key, app_name, `user`, labels, description, `usage`, effect, `schema`, beta_ips";

pub fn variant_name(variant: &Variant) -> String {
    match variant {
        Variant::Formal => "formal".to_owned(),
        Variant::Beta => "beta".to_owned(),
        Variant::Tag(tag) => format!("tag={}", tag.as_str()),
    }
}

pub fn parse_variant(name: &str) -> Result<Variant, InvalidParam> {
    Ok(if name == "beta" { Variant::Beta } else { Tag::parse(name.strip_prefix("tag="))?.into() })
}

pub(super) fn write(
    db: &mut dyn Database,
    writes: &[Write],
    commit: &Commit,
    epoch_ms: i64,
    history: HistorySettings,
) -> Result<(), StoreError> {
    for (write, outcome) in writes.iter().zip(&commit.outcomes) {
        if let Ok(Some(change)) = outcome {
            let (config_id, serial) = insert(db, change, write, epoch_ms)?;
            // As in Nacos, only the formal version has a history.
            let entries = if change.variant == Variant::Formal { history.max_entries } else { 0 };
            history::delete_before(db, config_id, serial - i64::from(entries))?;
        }
    }
    Ok(())
}

/// Returns the config's id and the version's serial number.
fn insert(
    db: &mut dyn Database,
    change: &Change,
    write: &Write,
    epoch_ms: i64,
) -> Result<(i64, i64), StoreError> {
    let (revision, variant) = (change.revision.0.cast_signed(), variant_name(&change.variant));
    let (data_id, group, namespace) = change.key.names();
    let find = "SELECT id, writes FROM config WHERE namespace = ? AND group_name = ? AND data_id = ? AND variant = ?";
    let found = db
        .rows(find, cells![namespace, group, data_id, &*variant], |row| Ok((row.int(0)?, row.int(1)? + 1)))?;
    let (config_id, serial) = match found.first() {
        Some(&(id, serial)) => {
            db.execute(
                "UPDATE config SET revision = ?, writes = ? WHERE id = ?",
                cells![revision, serial, id],
            )?;
            (id, serial)
        }
        None => {
            let add = "INSERT INTO config (namespace, group_name, data_id, variant, revision, writes) VALUES (?, ?, ?, ?, ?, 1)";
            (db.insert(add, cells![namespace, group, data_id, &*variant, revision])?, 1)
        }
    };
    let (version, none) = (change.version.as_deref(), Details::default());
    let details = version.map_or(&none, |version| &version.details);
    let content = version.map(|version| &version.document.content);
    let md5 = content.map(Content::md5);
    let row = cells![
        revision,
        config_id,
        serial,
        epoch_ms,
        &*write.source_ip,
        version.map(|version| version.created.0.cast_signed()),
        md5.as_ref().map(|md5| &md5.0[..]),
        details.content_type.as_deref(),
        details.data_key.as_deref(),
        details.app_name.as_deref(),
        details.user.as_deref().or(write.user.as_deref()),
        details.labels.as_deref(),
        details.description.as_deref(),
        details.usage.as_deref(),
        details.effect.as_deref(),
        details.schema.as_deref(),
        details.beta_ips.as_deref(),
        content.map(Content::text),
    ];
    db.execute("INSERT INTO version VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
    Ok((config_id, serial))
}

/// From `config`, so the cost follows the number of keys and not the length of the history.
pub(super) fn all(db: &mut dyn Database) -> Result<Vec<Change>, StoreError> {
    let query =
        format!("SELECT {COLUMNS} FROM config CROSS JOIN version ON version.revision = config.revision");
    let (changes, count) =
        (db.rows(&query, &[], read_change)?, db.rows("SELECT count(*) FROM config", &[], |row| row.int(0))?);
    if count != [changes.len() as i64] {
        return Err(StoreError::Failed(
            "some configs have no version, as in the middle of a restore".to_owned(),
        ));
    }
    Ok(in_order(changes))
}

/// From `version`, so the cost follows the number of new writes.
pub(super) fn changes_above(
    db: &mut dyn Database,
    applied: Revision,
    head: Revision,
) -> Result<Vec<Change>, StoreError> {
    if head <= applied {
        return Ok(Vec::new());
    }
    let query = format!(
        "SELECT {COLUMNS} FROM version CROSS JOIN config ON config.id = version.config_id \
         WHERE version.revision > ? AND config.revision = version.revision"
    );
    db.rows(&query, cells![applied.0.cast_signed()], read_change).map(in_order)
}

/// Sorted here, because a database would move the content about to do it.
fn in_order(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_unstable_by_key(|change| change.revision);
    changes
}

fn read_change(row: Row) -> Result<Change, StoreError> {
    let revision = |column| row.int(column).map(|revision| Revision(revision.cast_unsigned()));
    let key = ConfigKey::new(row.text(1)?, row.text(2)?, row.text(3)?).map_err(StoreError::damaged)?;
    let variant = parse_variant(row.text(4)?).map_err(StoreError::damaged)?;
    let read_version = || {
        let details = Details {
            content_type: row.optional(10)?,
            data_key: row.optional(11)?,
            app_name: row.optional(12)?,
            user: row.optional(13)?,
            labels: row.optional(14)?,
            description: row.optional(15)?,
            usage: row.optional(16)?,
            effect: row.optional(17)?,
            schema: row.optional(18)?,
            beta_ips: row.optional(19)?,
        };
        let content =
            Content::stored(row.text(6)?, Md5(row.bytes(5)?.try_into().map_err(StoreError::damaged)?));
        Ok::<_, StoreError>(Arc::new(Version::new(
            revision(7)?,
            variant.clone(),
            content,
            details,
            row.text(8)?,
            row.int(9)?,
        )))
    };
    let version = (!row.is_null(5)).then(read_version).transpose()?;
    Ok(Change { revision: revision(0)?, key, variant, version })
}
