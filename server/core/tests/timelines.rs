//! A node, a table and sessions together, with a store that always works and a clock that jumps.

use std::sync::Arc;
use std::time::Duration;

use confstorm_core::*;
use confstorm_document::{Source, Span};
use confstorm_proto::*;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Settings {
    notify: NotifyPolicy,
    push: PushPolicy,
    session: SessionPolicy,
}

struct World {
    now: Duration,
    table: Table,
    node: Node<()>,
    session: Session,
    reading: bool,
    unacked: Vec<RequestId>,
    log: Vec<String>,
}

fn key(name: &str) -> WireKey {
    let spelling = if name.starts_with("public/") { Spelling::Public } else { Spelling::Plain };
    WireKey { key: ConfigKey::new(name.trim_start_matches("public/"), "G", "").unwrap(), spelling }
}

fn publish(name: &str, text: &str, cas: Option<&str>) -> Write {
    let cas = cas.map(|text| HeldMd5::Digest(Md5::of(text)));
    let publication = Publication::new(key(name), text, cas, Details::default()).unwrap();
    Write::new(Action::Publish(Box::new(publication)), "")
}

fn trial(name: &str, text: &str, ips: Option<&str>, tag: Option<&str>) -> Write {
    let details = Details { beta_ips: ips.map(Box::from), ..Details::default() };
    let publication =
        Publication::new(key(name), text, None, details).unwrap().tagged(Tag::parse(tag).unwrap());
    Write::new(Action::Publish(Box::new(publication)), "")
}

/// The client's address is "me", and its requests carry the header tag "mine".
impl World {
    fn new(settings: &str) -> Self {
        let Settings { notify, push, session } = Source::new("", settings).parse().unwrap();
        let (table, now) = (Table::default(), Duration::ZERO);
        let mut session =
            Session::new(SessionId(1), "".into(), Arc::new(SessionRules { push, session }), now);
        session.register(now, Setup { client_ip: "me".into(), ..Setup::default() });
        let node = Node::new(notify);
        Self { now, table, node, session, reading: true, unacked: Vec::new(), log: Vec::new() }
    }

    fn commit(&mut self, writes: impl IntoIterator<Item = Write>) -> Vec<Result<(), WriteError>> {
        writes.into_iter().for_each(|write| self.node.submit((), write).unwrap());
        let batch = self.node.next_batch().unwrap();
        let commit = Commit::plan(&self.table, batch.applied, Vec::new(), &batch.writes, 0);
        self.node
            .committed(self.now, &self.table, Ok(commit))
            .into_iter()
            .map(|((), answer)| answer)
            .collect()
    }

    fn call(&mut self, request: Request) -> Reply {
        self.session.request(self.now, &self.table, Ok(request), Some("mine"))
    }

    fn step(&mut self, words: &[&str]) {
        let entry = |name| vec![ListenEntry { key: key(name), held: HeldMd5::Nothing }];
        match *words {
            ["listen", name] => drop(self.call(Request::Listen(entry(name)))),
            ["unlisten", name] => drop(self.call(Request::Unlisten(entry(name)))),
            ["health"] => drop(self.call(Request::HealthCheck)),
            ["publish", name, ref texts @ ..] => {
                drop(self.commit(texts.iter().map(|text| publish(name, text, None))))
            }
            ["remove", name] => {
                drop(self.commit([Write::new(Action::Remove(key(name).key, Variant::Formal), "")]))
            }
            [answer @ ("ack" | "nack")] => {
                self.session.acknowledge(self.now, &self.unacked.remove(0), answer == "ack");
            }
            [state @ ("block" | "unblock")] => self.reading = state == "unblock",
            ["beta", name, text, ips] => drop(self.commit([trial(name, text, Some(ips), None)])),
            ["tag", name, text, tag] => drop(self.commit([trial(name, text, None, Some(tag))])),
            ["stop", name] => {
                drop(self.commit([Write::new(Action::Remove(key(name).key, Variant::Beta), "")]))
            }
            ["query", name] => {
                let held = match self.call(Request::Query { key: key(name), tag: None, notified: false }) {
                    Reply::Now(Response::Config(document)) => document.content.text().to_owned(),
                    _ => "nothing".to_owned(),
                };
                self.log.push(format!("got {held}"));
            }
            ["unregister"] => self.session.unregister(&self.table),
            ["end"] => {}
            _ => panic!("no step {words:?}"),
        }
    }

    fn flush(&mut self) {
        while let Some(fanout) = self.node.next_fanout(self.now, &self.table) {
            fanout.sessions.iter().for_each(|_| _ = self.session.changed(self.now, &fanout));
            self.node.fanout_done(self.now, fanout.ticket);
        }
        while let Some(message) = self.reading.then(|| self.session.next_message(self.now)).flatten() {
            let (what, id) = match message {
                ServerMessage::Notify { id, key } if key.spelling == Spelling::Public => {
                    (format!("push public/{}", key.key.names().0), id)
                }
                ServerMessage::Notify { id, key } => (format!("push {}", key.key.names().0), id),
                ServerMessage::Probe { id } => ("probe".to_owned(), id),
                other => panic!("unexpected {other:?}"),
            };
            self.unacked.push(id);
            self.log.push(format!("{:?} {what}", self.now));
        }
    }

    fn run_until(&mut self, time: Duration) {
        while self.session.eviction().is_none() {
            let deadline = self.node.deadline().into_iter().fold(self.session.deadline(), Duration::min);
            self.now = deadline.min(time);
            if deadline > time {
                return;
            }
            self.session.tick(self.now);
            self.flush();
        }
    }
}

#[track_caller]
fn check(settings: &str, script: &str, expected: &str) -> World {
    let mut world = World::new(settings);
    for line in script.split("; ") {
        let words: Vec<_> = line.split(' ').collect();
        world.run_until(words[0].parse::<Span>().unwrap().0);
        if let Some(why) = world.session.eviction() {
            world.log.push(format!("{:?} closed {why:?}", world.now));
            break;
        }
        world.step(&words[1..]);
        world.flush();
    }
    assert_eq!(world.log.join("; "), expected);
    let c = world.session.push_counters();
    assert_eq!(c.submitted, c.merged + c.executed + c.dropped + c.pending);
    world
}

#[test]
fn only_a_change_to_a_listened_key_is_pushed() {
    let script = "0s listen k; 1s publish k A; 1s ack; 2s publish k A; 3s publish other A; 4s remove k; 4s ack; 5s remove k; 9s end";
    check("", script, "1s push k; 4s push k");
}

#[test]
fn changes_during_a_push_merge_into_one_more() {
    let script = "0s listen k; 1s publish k A; 2s publish k B; 2s publish k C; 3s ack; 3s ack; 9s end";
    assert_eq!(check("", script, "1s push k; 3s push k").session.push_counters().merged, 1);
}

#[test]
fn a_change_that_is_undone_in_the_same_commit_is_still_pushed() {
    let world = check("", "0s publish k A; 0s listen k; 1s publish k B A; 1s ack; 9s end", "1s push k");
    assert_eq!(world.node.notify_counters().merged, 1);
}

#[test]
fn retries_back_off_linearly_and_then_the_connection_is_closed() {
    let settings = "push.max_tries = 4\nsession.idle = '1h'";
    let expected = "1s push k; 6s push k; 13s push k; 22s push k; 25s closed PushesUnanswered";
    let counters = check(settings, "0s listen k; 1s publish k A; 60s end", expected).session.push_counters();
    assert_eq!((counters.tries, counters.retries, counters.backoff_ms, counters.given_up), (4, 3, 12_000, 1));
}

#[test]
fn by_default_a_client_gets_fifty_tries() {
    let mut world = World::new("session.idle = '1day'");
    world.step(&["listen", "k"]);
    world.step(&["publish", "k", "A"]);
    world.flush();
    world.run_until(Duration::from_secs(86_000));
    assert_eq!((world.log.len(), world.session.eviction()), (50, Some(Eviction::PushesUnanswered)));
}

#[test]
fn a_failure_ack_counts_as_a_try_and_a_late_ack_clears_nothing() {
    check("", "0s listen k; 1s publish k A; 2s nack; 5s ack; 15s end", "1s push k; 4s push k");
    check("", "0s listen k; 1s publish k A; 7s ack; 15s end", "1s push k; 6s push k; 13s push k");
}

#[test]
fn a_new_change_waits_for_the_push_in_flight_but_not_for_a_back_off() {
    check("", "0s listen k; 1s publish k A; 2s publish k B; 5s end", "1s push k; 4s push k");
    check("", "0s listen k; 1s publish k A; 5s publish k B; 7s end", "1s push k; 5s push k");
}

#[test]
fn a_window_is_a_fixed_tick() {
    let script = "0s listen k; 110ms publish k A; 190ms publish k B; 250ms ack; 299ms publish k C; 1s end";
    check("notify.window = '100ms'", script, "200ms push k; 300ms push k");
}

#[test]
fn without_merging_each_change_is_pushed_up_to_a_bound() {
    let script =
        "0s listen k; 1s publish k A; 1s publish k B; 1s publish k C; 1s publish k D; 1s publish k E; 2s end";
    check("push.merge = false", script, &["1s push k"; 5].join("; "));
    let bounded = check("push.merge = false\npush.max_unmerged = 2", script, &["1s push k"; 3].join("; "));
    assert_eq!(bounded.session.push_counters().pending, 4);
}

#[test]
fn a_client_that_does_not_read_holds_one_task_a_key_and_is_closed_in_the_end() {
    let storm: String = (1..=9).map(|n| format!("{n}s publish k {n}; ")).collect();
    let world = check("", &format!("0s listen k; 0s block; {storm}10s unblock; 11s end"), "10s push k");
    assert_eq!((world.session.push_counters().pending, world.session.push_counters().tries), (1, 1));
    check("session.idle = '1h'", "0s listen k; 0s block; 1s publish k A; 400s end", "301s closed NotReading");
}

#[test]
fn a_silent_client_is_probed_and_then_closed() {
    check("", "60s end", "20s probe; 25s closed Silent");
    check("", "15s health; 36s ack; 70s end", "35s probe; 56s probe; 61s closed Silent");
}

#[test]
fn each_spelling_of_the_default_namespace_is_pushed_as_it_listened() {
    let script = "0s listen k; 0s listen public/k; 1s publish k A; 1s ack; 1s ack; 2s unlisten k; 3s publish public/k B; 4s end";
    check("", script, "1s push k; 1s push public/k; 3s push public/k");
}

#[test]
fn unlistening_and_unregistering_end_the_retries() {
    for leave in ["unlisten k", "unregister"] {
        let world = check(
            "",
            &format!("0s listen k; 1s publish k A; 2s {leave}; 3s publish k B; 15s end"),
            "1s push k",
        );
        assert_eq!((world.session.push_counters().dropped, world.session.push_counters().pending), (1, 0));
    }
}

#[test]
fn listens_past_the_limit_are_refused_and_repeats_are_not() {
    let mut world = World::new("session.max_listens = 1");
    let mut listen =
        |name| world.call(Request::Listen(vec![ListenEntry { key: key(name), held: HeldMd5::Nothing }]));
    assert_eq!([listen("a"), listen("a")], [(); 2].map(|()| Reply::Now(Response::Changed(Vec::new()))));
    assert!(
        matches!(listen("b"), Reply::Now(Response::Refused(refusal)) if refusal.code == ErrorCode::BAD_PARAM)
    );
}

#[test]
fn writes_that_share_a_commit_each_get_their_own_cas_result_and_revision() {
    let mut world = World::new("");
    let answers = world.commit([
        publish("k", "1", Some("missing")),
        publish("k", "2", Some("1")),
        publish("k", "lost race", Some("1")),
        publish("k", "3", Some("2")),
    ]);
    assert_eq!(answers, [Ok(()), Ok(()), Err(WriteError::CasMismatch), Ok(())]);
    assert_eq!((world.node.applied(), world.node.commits()), (Revision(3), 1));
    assert_eq!(world.table.version(&key("k").key, &Variant::Formal).unwrap().document.content.text(), "3");
}

#[test]
fn a_failed_commit_changes_nothing_and_a_full_queue_refuses() {
    let World { mut node, table, now, .. } = World::new("");
    node.submit((), publish("k", "A", None)).unwrap();
    node.next_batch().unwrap();
    let large = publish("k", &"x".repeat(1 << 20), None);
    let accepted = (0..300).take_while(|_| node.submit((), large.clone()).is_ok()).count();
    assert_eq!(accepted, 255);
    assert!(node.next_batch().is_none());
    let error = WriteError::Unknown("disk".into());
    assert_eq!(node.committed(now, &table, Err(error.clone())), [((), Err(error))]);
    assert_eq!((table.version(&key("k").key, &Variant::Formal), node.next_fanout(now, &table)), (None, None));
    assert_eq!(node.next_batch().unwrap().writes.len(), 4);
}

#[test]
fn a_beta_notifies_its_old_and_new_addresses_and_nobody_else() {
    let script = "0s listen k; 1s beta k B other; 2s beta k B other,me; 2s ack; 2s query k; 3s beta k B me,other; \
                  4s beta k B other; 4s ack; 4s query k; 5s beta k C other; 6s stop k; 9s end";
    check("", script, "2s push k; got B; 4s push k; got nothing");
}

#[test]
fn promoting_a_beta_leaves_everyone_on_it_and_deleting_the_formal_version_keeps_a_tag() {
    let script = "0s publish k A; 0s beta k B me; 0s listen k; 1s publish k B; 1s ack; 2s stop k; 2s ack; 2s query k; \
                  3s tag k T theirs; 4s tag k M mine; 4s ack; 5s remove k; 5s ack; 5s query k";
    check("", script, "1s push k; 2s push k; got B; 4s push k; 5s push k; got M");
}

#[test]
fn merged_changes_unite_their_audiences() {
    for changes in [
        "10ms beta k B me; 20ms tag k T theirs",
        "10ms tag k T theirs; 20ms publish k A",
        "10ms tag k M mine; 20ms beta k B other",
    ] {
        check("notify.window = '1s'", &format!("0s listen k; {changes}; 2s end"), "1s push k");
    }
    check("notify.window = '1s'", "0s listen k; 10ms tag k T theirs; 20ms beta k B other; 2s end", "");
}
