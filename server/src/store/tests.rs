//! One suite for both databases.

#[path = "../../../tests/end_to_end/support/database.rs"]
mod database;

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use confstorm_core::{Action, Change, Node, NotifyPolicy, Version, Write};
use confstorm_proto::{ConfigKey, Content, Details, HeldMd5, Md5, Publication, Tag, Variant};
use tempfile::TempDir;

use self::database::Database;
use super::*;
use crate::auth::Permission;

const HISTORY: HistorySettings =
    HistorySettings { max_entries: 3, max_age: confstorm_document::Span::secs(30 * 86_400) };

/// A store with its node's table.
struct Bench {
    store: Store,
    table: Table,
    node: Node<()>,
    _directory: TempDir,
}

impl Bench {
    fn open(database: &Database) -> Result<Self, StoreError> {
        let directory = TempDir::new().unwrap();
        let store = Store::open(directory.path(), Some(&database.url.parse().unwrap()), HISTORY)?;
        let mut bench = Self {
            store,
            table: Table::default(),
            node: Node::new(NotifyPolicy::default()),
            _directory: directory,
        };
        bench.load().map(|_| bench)
    }

    /// Returns the accounts, if they were read.
    fn load(&mut self) -> Result<Option<StoredAccounts>, StoreError> {
        let loaded = self.store.load(self.node.applied())?;
        self.node.loaded(Default::default(), &self.table, loaded.configs);
        Ok(loaded.accounts)
    }

    fn write_at(&mut self, epoch_ms: i64, writes: Vec<Write>) -> Vec<Result<(), WriteError>> {
        writes.into_iter().for_each(|write| self.node.submit((), write).unwrap());
        let result = self.store.commit(&self.table, &self.node.next_batch().unwrap(), epoch_ms);
        self.node
            .committed(Default::default(), &self.table, result)
            .into_iter()
            .map(|(_, answer)| answer)
            .collect()
    }

    fn write(&mut self, write: Write) -> Result<(), WriteError> {
        self.write_at(1234, vec![write]).remove(0)
    }

    fn text(&self, name: &str) -> Option<String> {
        Some(self.table.version(&key(name), &Variant::Formal)?.document.content.text().to_owned())
    }

    fn everything(&mut self) -> Vec<Change> {
        self.store.transaction(Intent::Read, versions::all).unwrap()
    }
}

fn key(name: &str) -> ConfigKey {
    ConfigKey::new(name, "G", "").unwrap()
}

fn publication(name: &str, text: &str, details: Details) -> Publication {
    Publication::new(key(name).into(), text, None, details).unwrap()
}

fn write_of(publication: Publication) -> Write {
    Write::new(Action::Publish(Box::new(publication)), "192.0.2.1")
}

fn publish(name: &str, text: &str) -> Write {
    write_of(publication(name, text, Details::default()))
}

#[test]
fn everything_reads_back_byte_for_byte_with_tombstones() {
    let [content_type, data_key, app_name, user, labels, description, usage, effect, schema] =
        ["yaml", "key", "app", "user", "a,b", "连接池😀", "use", "effect", "schema"]
            .map(|text| Some(text.into()));
    let details = Details {
        content_type,
        data_key,
        app_name,
        user,
        labels,
        description,
        usage,
        effect,
        schema,
        beta_ips: None,
    };
    let (odd, large) = ("\u{feff}a\0b\r\n😀 ", "x".repeat(10_000_000));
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
    for database in Database::both() {
        let mut bench = Bench::open(&database).unwrap();
        let remove = Write::new(Action::Remove(key(".."), Variant::Formal), "");
        bench.write_at(
            1234,
            vec![
                publish("k", "old"),
                write_of(publication("k", odd, details.clone())),
                publish("K", "007"),
                publish("..", "gone"),
                remove,
            ],
        );
        bench.write(publish("large", &large)).unwrap();
        let expected = [
            change(2, "k", Some((1, odd, details.clone()))),
            change(3, "K", Some((3, "007", Details::default()))),
            change(5, "..", None),
            change(6, "large", Some((6, &large, Details::default()))),
        ];
        assert!(Bench::open(&database).unwrap().everything() == expected, "{}", database.url);
    }
}

#[test]
fn beta_and_tag_versions_read_back_beside_the_formal_one() {
    for database in Database::both() {
        let beta = Details { beta_ips: Some("192.0.2.7".into()), ..Details::default() };
        let tagged = ["beta", "formal"].map(|tag| {
            write_of(publication("k", tag, Details::default()).tagged(Tag::parse(Some(tag)).unwrap()))
        });
        let mut bench = Bench::open(&database).unwrap();
        bench.write_at(
            1,
            [[publish("k", "formal"), write_of(publication("k", "beta", beta))], tagged].concat(),
        );
        let versions = bench.table.versions();
        assert_eq!((versions.len(), &versions), (4, &Bench::open(&database).unwrap().table.versions()));
    }
}

#[test]
fn a_node_meets_what_it_missed_in_its_next_commit_or_load() {
    for database in Database::both() {
        let [mut one, mut other] = [(); 2].map(|()| Bench::open(&database).unwrap());
        one.write(publish("k", "A")).unwrap();
        other.load().unwrap();
        one.write(publish("k", "B")).unwrap();
        let mut swap = publication("k", "C", Details::default());
        swap.cas = Some(HeldMd5::Digest(Md5::of("A")));
        assert_eq!(other.write(write_of(swap)), Err(WriteError::CasMismatch));
        assert_eq!((other.text("k").unwrap(), other.node.applied()), ("B".into(), Revision(2)));
    }
}

#[test]
fn nodes_that_first_start_together_and_race_give_every_write_its_own_revision() {
    for database in Database::both() {
        std::thread::scope(|scope| {
            for node in 0..4 {
                let database = &database;
                scope.spawn(move || {
                    let mut bench = Bench::open(database).unwrap();
                    (0..25).for_each(|turn| bench.write(publish(&format!("{node}-{turn}"), "x")).unwrap());
                });
            }
        });
        assert!(
            Bench::open(&database).unwrap().everything().iter().map(|change| change.revision.0).eq(1..=100)
        );
    }
}

#[test]
fn a_database_that_was_restored_or_replaced_is_read_anew_before_any_write() {
    let restore = "DELETE FROM config WHERE revision = 2; DELETE FROM version WHERE revision = 2;";
    for head in ["revision = 1", "secret = NULL"] {
        for database in Database::both() {
            let mut bench = Bench::open(&database).unwrap();
            bench.write_at(1, vec![publish("kept", "A"), publish("lost", "B")]);
            database.execute(&format!("{restore} UPDATE head SET {head}"));
            assert!(matches!(bench.write(publish("new", "C")), Err(WriteError::NotStored(_))));
            bench.load().unwrap();
            bench.write(publish("new", "C")).unwrap();
            assert_eq!(["kept", "lost", "new"].map(|name| bench.text(name).is_some()), [true, false, true]);
        }
    }
}

#[test]
fn a_restore_that_is_half_done_is_not_taken_for_an_empty_database() {
    for database in Database::both() {
        let mut bench = Bench::open(&database).unwrap();
        bench.write(publish("k", "A")).unwrap();
        database.execute("DELETE FROM version; UPDATE head SET secret = NULL");
        assert!(matches!(bench.load(), Err(StoreError::Failed(_))) && bench.text("k").is_some());
    }
}

#[test]
fn a_commit_that_does_not_get_the_lock_stores_nothing() {
    for database in Database::both() {
        let [mut holder, mut other] = [(); 2].map(|()| Bench::open(&database).unwrap());
        holder.store.db.begin(Intent::Write).unwrap();
        std::thread::scope(|scope| {
            let write = scope.spawn(|| other.write(publish("k", "A")));
            while !write.is_finished() {
                head(&mut *holder.store.db).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
            let outcome = write.join().unwrap();
            assert!(
                matches!(&outcome, Err(WriteError::NotStored(why)) if why.to_lowercase().contains("lock")),
                "{outcome:?}"
            );
        });
    }
}

#[test]
fn accounts_and_namespaces_reach_another_node() {
    for database in Database::both() {
        let [mut one, mut other] = [(); 2].map(|()| Bench::open(&database).unwrap());
        let (store, permission) =
            (&mut one.store, Permission { role: "r".into(), resource: ":*:*".into(), action: "r".into() });
        let namespace = |id: &str| Namespace { id: id.into(), name: "名".into(), description: None };
        for first in [true, false] {
            let changed = [
                store.create_admin("h"),
                store.create_user("App", "h"),
                store.create_user("app", "h"),
                store.add_role("r", "app"),
                store.grant(&permission),
                store.create_namespace(&namespace("z")),
            ];
            assert_eq!(changed.map(Result::unwrap), [first; 6]);
        }
        assert!(
            store.set_password("app", "h").unwrap()
                && !store.add_role("r", "nobody").unwrap()
                && store.delete_user("App").unwrap()
        );
        assert!(
            store.create_namespace(&namespace("a")).unwrap()
                && store.rename_namespace(&namespace("a")).unwrap()
        );
        let mut accounts = other.load().unwrap().unwrap();
        accounts.users.sort();
        let user = |name: &str, role: &str| (name.to_owned(), "h".to_owned(), vec![role.to_owned()]);
        assert_eq!(
            (accounts.users, accounts.permissions),
            (vec![user("app", "r"), user("nacos", "ROLE_ADMIN")], vec![permission])
        );
        assert!(other.load().unwrap().is_none());
        assert_eq!(other.store.namespaces().unwrap(), [namespace("z"), namespace("a")]);
    }
}

#[test]
fn the_history_is_capped_by_count_and_by_age_and_the_current_version_stays() {
    const DAY_MS: i64 = 86_400_000;
    let shown = |store: &mut Store| {
        let entries = store.history(&key("k"), 0, 10).unwrap().1;
        let mut content =
            |entry: &HistoryEntry| store.history_entry(&key("k"), Some(entry.revision)).unwrap().unwrap().1;
        entries.iter().map(|entry| content(entry).text().to_owned()).collect::<Vec<_>>()
    };
    for database in Database::both() {
        let mut bench = Bench::open(&database).unwrap();
        (1..=6).for_each(|day| _ = bench.write_at(day * DAY_MS, vec![publish("k", &format!("day {day}"))]));
        // An update shows what it replaced.
        assert_eq!(shown(&mut bench.store), ["day 5", "day 4", "day 3"]);
        assert_eq!(bench.store.history_entry(&key("k"), None).unwrap().unwrap().1.text(), "day 5");
        assert!(!bench.store.prune_by_age(34 * DAY_MS + 1).unwrap());
        assert_eq!(shown(&mut bench.store), ["day 5", "day 4"]);
        bench.store.prune_by_age(99 * DAY_MS).unwrap();
        assert!(shown(&mut bench.store).is_empty());
        assert_eq!(Bench::open(&database).unwrap().text("k").unwrap(), "day 6");
    }
}

#[test]
fn a_newer_format_and_a_foreign_database_are_refused() {
    for database in Database::both() {
        Bench::open(&database).unwrap();
        database.execute(if database.url.starts_with("mysql") {
            "UPDATE head SET format = 99"
        } else {
            "PRAGMA user_version = 99"
        });
        assert!(matches!(Bench::open(&database), Err(StoreError::TooNew { found: 99, .. })));
    }
    for database in Database::both() {
        database.execute("CREATE TABLE config (x INT)");
        assert!(matches!(Bench::open(&database), Err(StoreError::Foreign(_))));
    }
}

#[test]
fn a_sqlite_database_of_format_1_opens_whole() {
    let database = Database::sqlite();
    database.execute(&format!(
        "{} PRAGMA application_id = 0x63667374; PRAGMA user_version = 1; UPDATE head SET revision = 1, secret = zeroblob(32);
         INSERT INTO config VALUES (1, '', 'G', 'k', 'formal', 1, 1); INSERT INTO user VALUES ('app', 'h');
         INSERT INTO version (revision, config_id, serial, modified_ms, source_ip, created, md5, content)
         VALUES (1, 1, 1, 0, '', 1, x'{}', 'kept')",
        include_str!("sqlite-1.sql"),
        Md5::of("kept"),
    ));
    let mut bench = Bench::open(&database).unwrap();
    let accounts = bench.store.accounts().unwrap().unwrap();
    assert_eq!(
        (bench.text("k").unwrap(), accounts.secret, accounts.users.len()),
        ("kept".into(), [0; 32], 1)
    );
}

#[test]
fn a_full_disk_refuses_the_whole_batch_and_the_store_recovers() {
    let database = Database::sqlite();
    let mut bench = Bench::open(&database).unwrap();
    bench.store.db.exists("PRAGMA max_page_count = 20", &[]).unwrap();
    let answers = bench.write_at(0, vec![publish("small", "A"), publish("large", &"x".repeat(1 << 20))]);
    assert!(
        matches!(answers[..], [Err(WriteError::NotStored(_)), Err(WriteError::NotStored(_))])
            && bench.everything().is_empty()
    );
    assert_eq!((bench.write(publish("small", "A")), bench.node.applied()), (Ok(()), Revision(1)));
}

#[test]
fn a_data_directory_is_synced_private_and_for_one_server() {
    let directory = TempDir::new().unwrap();
    let mut store = Store::open(directory.path(), None, HISTORY).unwrap();
    store.load(Revision(0)).unwrap();
    const FULL: i64 = 2;
    assert_eq!(store.db.rows("PRAGMA synchronous", &[], |row| row.int(0)).unwrap(), [FULL]);
    let modes = directory
        .path()
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o600; 4]);
    assert!(matches!(Store::open(directory.path(), None, HISTORY), Err(StoreError::InUse(_))));
}
