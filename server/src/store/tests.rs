use std::os::unix::fs::PermissionsExt;

use confstorm_core::{Action, Node, NotifyPolicy, Write};
use confstorm_proto::Publication;

use super::*;

fn open(directory: &tempfile::TempDir) -> Result<SqliteStore, StoreError> {
    SqliteStore::open(directory.path(), HistorySettings { max_entries: 3, ..HistorySettings::default() })
}

fn key(name: &str) -> ConfigKey {
    ConfigKey::new(name, "G", "").unwrap()
}

fn publish(name: &str, text: &str, details: Details) -> Write {
    let publication = Publication::new(key(name).into(), text, None, details).unwrap();
    Write::new(Action::Publish(Box::new(publication)), "192.0.2.1")
}

fn commit(store: &mut SqliteStore, applied: u64, writes: Vec<Write>) -> Commit {
    store.commit(&Table::default(), &Batch { applied: Revision(applied), writes }, 1234).unwrap()
}

#[test]
fn everything_reads_back_byte_for_byte_with_tombstones_and_history() {
    let directory = tempfile::tempdir().unwrap();
    let text = |value: &str| Some(value.into());
    let details = Details {
        content_type: text("yaml"),
        data_key: text("key"),
        app_name: text("app"),
        user: text("user"),
        labels: text("a,b"),
        description: text("连接池"),
        usage: text("use"),
        effect: text("effect"),
        schema: text("schema"),
        beta_ips: None,
    };
    let odd = "\u{feff}a\0b\r\n😀 ";
    let writes = vec![
        publish("k", "old", Details::default()),
        publish("k", odd, details.clone()),
        publish("K", "007", Details::default()),
        publish("..", "gone", Details::default()),
        Write::new(Action::Remove(key(".."), Variant::Formal), ""),
    ];
    commit(&mut open(&directory).unwrap(), 0, writes);

    let mut store = open(&directory).unwrap();
    let change = |revision, name, stored: Option<(u64, &str, Details)>| Change {
        revision: Revision(revision),
        key: key(name),
        variant: Variant::Formal,
        version: stored.map(|(created, text, details)| {
            Arc::new(Version::new(
                Revision(created),
                Variant::Formal,
                Content::new(text),
                details,
                "192.0.2.1",
                1234,
            ))
        }),
    };
    let expected = vec![
        change(2, "k", Some((1, odd, details))),
        change(3, "K", Some((3, "007", Details::default()))),
        change(5, "..", None),
    ];
    assert_eq!(store.load().unwrap(), (Revision(5), expected));
    let mut history = store.connection.prepare("SELECT content FROM version ORDER BY revision").unwrap();
    let history: Vec<Option<String>> =
        history.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert_eq!(
        history,
        [Some("old"), Some(odd), Some("007"), Some("gone"), None].map(|text| text.map(String::from))
    );
}

#[test]
fn a_commit_that_landed_unseen_reaches_the_table_with_the_next_one() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, table) = (open(&directory).unwrap(), Table::default());
    let mut node = Node::new(NotifyPolicy::default(), &table, Revision(0), Vec::new());
    commit(&mut store, 0, vec![publish("unseen", "A", Details::default())]);
    node.submit((), publish("next", "B", Details::default())).unwrap();
    let result = store.commit(&table, &node.next_batch().unwrap(), 0);
    assert_eq!(node.committed(Default::default(), &table, result), [((), Ok(()))]);
    assert_eq!(table.version(&key("unseen"), &Variant::Formal).unwrap().document.content.text(), "A");
    assert_eq!((node.applied(), node.notify_counters().submitted), (Revision(2), 2));
}

#[test]
fn a_full_disk_refuses_the_whole_batch_and_the_store_recovers() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(&directory).unwrap();
    store.connection.pragma_update(None, "max_page_count", 20).unwrap();
    let writes = vec![
        publish("small", "A", Details::default()),
        publish("large", &"x".repeat(1 << 20), Details::default()),
    ];
    let result = store.commit(&Table::default(), &Batch { applied: Revision(0), writes }, 0);
    assert!(matches!(result, Err(WriteError::NotStored(_))), "{result:?}");
    assert_eq!(store.load().unwrap(), (Revision(0), Vec::new()));
    assert_eq!(commit(&mut store, 0, vec![publish("small", "A", Details::default())]).head, Revision(1));
}

#[test]
fn commits_are_synced_and_the_files_are_private() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = open(&directory).unwrap();
    commit(&mut store, 0, vec![publish("secret", "A", Details::default())]);
    const FULL: i32 = 2;
    assert_eq!(store.connection.pragma_query_value(None, "synchronous", |row| row.get(0)), Ok(FULL));
    let modes: Vec<_> = directory
        .path()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777)
        .collect();
    assert_eq!(modes, [0o600; 4]);
}

#[test]
fn a_directory_in_use_a_newer_format_and_a_foreign_database_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let store = open(&directory).unwrap();
    assert!(matches!(open(&directory), Err(StoreError::InUse(_))));
    store.connection.pragma_update(None, "user_version", 99).unwrap();
    drop(store);
    assert!(matches!(open(&directory), Err(StoreError::TooNew { found: 99, .. })));

    let other = tempfile::tempdir().unwrap();
    Connection::open(other.path().join("confstorm.db"))
        .unwrap()
        .execute_batch("CREATE TABLE mine (x)")
        .unwrap();
    assert!(matches!(open(&other), Err(StoreError::Foreign(_))));
}

#[test]
fn beta_and_tag_versions_read_back_beside_the_formal_one() {
    let directory = tempfile::tempdir().unwrap();
    let beta = Details { beta_ips: Some("192.0.2.7".into()), ..Details::default() };
    let mut writes = vec![publish("k", "formal", Details::default()), publish("k", "beta", beta)];
    for tag in ["beta", "formal"] {
        let publication = Publication::new(key("k").into(), "tagged", None, Details::default()).unwrap();
        let action = Action::Publish(Box::new(publication.tagged(Tag::parse(Some(tag)).unwrap())));
        writes.push(Write::new(action, ""));
    }
    let written = commit(&mut open(&directory).unwrap(), 0, writes).outcomes;
    let written: Vec<_> = written.into_iter().map(|outcome| outcome.unwrap().unwrap()).collect();
    assert_eq!(open(&directory).unwrap().load().unwrap(), (Revision(4), written));
}

#[test]
fn the_history_is_capped_by_count_and_by_age_and_the_current_version_stays() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, table) = (open(&directory).unwrap(), Table::default());
    let mut node = Node::new(NotifyPolicy::default(), &table, Revision(0), Vec::new());
    const DAY_MS: i64 = 86_400_000;
    for day in 1..=6 {
        node.submit((), publish("k", &format!("day {day}"), Details::default())).unwrap();
        let result = store.commit(&table, &node.next_batch().unwrap(), day * DAY_MS);
        node.committed(Default::default(), &table, result);
    }
    let shown = |store: &SqliteStore| {
        let entries = store.history(&key("k"), 0, 10).unwrap().1;
        let content =
            |entry: &HistoryEntry| store.history_entry(&key("k"), Some(entry.revision)).unwrap().unwrap().1;
        entries.iter().map(|entry| content(entry).text().to_owned()).collect::<Vec<_>>()
    };
    // An update shows what it replaced.
    assert_eq!(shown(&store), ["day 5", "day 4", "day 3"]);
    assert!(!store.prune_by_age(34 * DAY_MS + 1).unwrap());
    assert_eq!(shown(&store), ["day 5", "day 4"]);
    store.prune_by_age(99 * DAY_MS).unwrap();
    assert!(shown(&store).is_empty());
    assert_eq!(store.load().unwrap().1[0].version.as_ref().unwrap().document.content.text(), "day 6");
}
