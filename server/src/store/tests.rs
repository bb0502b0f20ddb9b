use std::os::unix::fs::PermissionsExt;

use confstorm_core::{Action, Node, NotifyPolicy, Write};
use confstorm_proto::Publication;

use super::*;

fn key(name: &str) -> ConfigKey {
    ConfigKey::new(name, "G", "").unwrap()
}

fn publish(name: &str, text: &str, details: Details) -> Write {
    let publication = Publication::new(key(name).into(), text, None, details).unwrap();
    Write { action: Action::Publish(Box::new(publication)), source_ip: "192.0.2.1".into() }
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
    };
    let odd = "\u{feff}a\0b\r\n😀 ";
    let writes = vec![
        publish("k", "old", Details::default()),
        publish("k", odd, details.clone()),
        publish("K", "007", Details::default()),
        publish("..", "gone", Details::default()),
        Write { action: Action::Remove(key("..")), source_ip: "".into() },
    ];
    commit(&mut SqliteStore::open(directory.path()).unwrap(), 0, writes);

    let mut store = SqliteStore::open(directory.path()).unwrap();
    let change = |revision, name, stored: Option<(&str, Details)>| Change {
        revision: Revision(revision),
        key: key(name),
        config: stored.map(|(text, details)| Arc::new(Config::new(Content::new(text), details, 1234))),
    };
    let expected = vec![
        change(2, "k", Some((odd, details))),
        change(3, "K", Some(("007", Details::default()))),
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
    let (mut store, table) = (SqliteStore::open(directory.path()).unwrap(), Table::default());
    let mut node = Node::new(NotifyPolicy::default(), &table, Revision(0), Vec::new());
    commit(&mut store, 0, vec![publish("unseen", "A", Details::default())]);
    node.submit((), publish("next", "B", Details::default())).unwrap();
    let result = store.commit(&table, &node.next_batch().unwrap(), 0);
    assert_eq!(node.committed(Default::default(), &table, result), [((), Ok(()))]);
    assert_eq!(table.config(&key("unseen")).unwrap().document.content.text(), "A");
    assert_eq!((node.applied(), node.notify_counters().submitted), (Revision(2), 2));
}

#[test]
fn a_full_disk_refuses_the_whole_batch_and_the_store_recovers() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = SqliteStore::open(directory.path()).unwrap();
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
    let mut store = SqliteStore::open(directory.path()).unwrap();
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
    let store = SqliteStore::open(directory.path()).unwrap();
    assert!(matches!(SqliteStore::open(directory.path()), Err(StoreError::InUse(_))));
    store.connection.pragma_update(None, "user_version", 99).unwrap();
    drop(store);
    assert!(matches!(SqliteStore::open(directory.path()), Err(StoreError::TooNew { found: 99, .. })));

    let other = tempfile::tempdir().unwrap();
    Connection::open(other.path().join("confstorm.db"))
        .unwrap()
        .execute_batch("CREATE TABLE mine (x)")
        .unwrap();
    assert!(matches!(SqliteStore::open(other.path()), Err(StoreError::Foreign(_))));
}
