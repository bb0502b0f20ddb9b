//! The keys that an application watches: what each now is, and who wants to know.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use confstorm_proto::{ConfigKey, HeldMd5, ListenEntry, Origin, Tag};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::{Config, ConfigClient, Source};
use crate::live::{Authenticator, Host};
use crate::{Error, Event, Input};

/// A listener. It keeps only the newest value, so a slow reader skips versions and holds nobody up.
/// Dropping a key's last one unlistens it.
pub struct Watch {
    client: ConfigClient,
    key: ConfigKey,
    latest: watch::Receiver<Latest>,
}

#[derive(Clone, Default)]
struct Latest {
    config: Option<Config>,
    denial: Option<Error>,
}

impl Watch {
    /// The value now. `None` if the config does not exist.
    pub fn current(&self) -> Option<Config> {
        self.latest.borrow().config.clone()
    }

    /// Waits for the content to differ, and returns it. `None` means that the config was deleted.
    ///
    /// An outage is no error: the client reconnects and catches up. [`Error::Denied`] says that the
    /// permission is gone; the watch lives on, and yields again if it comes back. Cancel-safe.
    pub async fn changed(&mut self) -> Result<Option<Config>, Error> {
        self.latest.changed().await.expect("a key stays in the table while it is watched");
        let Latest { config, denial } = self.latest.borrow_and_update().clone();
        denial.map_or(Ok(config), Err)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.client.0.watches.release(&self.key);
    }
}

#[derive(Default)]
pub struct Watches {
    table: Mutex<Table>,
    /// Rung when there are snapshots to save, or the token is in doubt.
    pub chores: Notify,
}

#[derive(Default)]
struct Table {
    keys: HashMap<ConfigKey, Watched>,
    /// For the connection's task. A watch is made only after a read, so they cannot come faster than it takes them.
    inputs: VecDeque<Input>,
    task: Option<Waker>,
    chores: Chores,
}

/// Work for a task that may wait.
#[derive(Default)]
pub struct Chores {
    /// Only the newest of each key.
    pub unsaved: HashMap<ConfigKey, Option<Config>>,
    pub was_denied: bool,
}

struct Watched {
    watchers: usize,
    failover: Option<Config>,
    /// `None` until a server or a snapshot has said anything.
    served: Option<Latest>,
    /// Since when the server has refused the key.
    denied_since: Option<Instant>,
    latest: watch::Sender<Latest>,
}

impl Watched {
    fn announce(&self) {
        let overridden = self.failover.clone().map(|config| Latest { config: Some(config), denial: None });
        let Some(new) = overridden.or_else(|| self.served.clone()) else { return };
        let outline = |latest: &Latest| (latest.config.as_ref().map(Config::md5), latest.denial.is_some());
        self.latest.send_if_modified(|old| outline(&std::mem::replace(old, new)) != outline(old));
    }
}

impl Table {
    fn tell(&mut self, input: Input) {
        self.inputs.push_back(input);
        self.task.iter().for_each(Waker::wake_by_ref);
    }
}

impl Watches {
    /// `served` is what a server said last, if that is known, and `failover` what overrides it. A key that is watched already keeps its own.
    pub fn add(
        &self,
        client: &ConfigClient,
        key: ConfigKey,
        served: Option<Option<Config>>,
        failover: Option<Config>,
    ) -> Watch {
        let mut table = self.table.lock();
        if !table.keys.contains_key(&key) {
            let held =
                served.as_ref().map_or(HeldMd5::Unknown, |config| config.as_ref().map(Config::md5).into());
            table.tell(Input::Watch(vec![ListenEntry { key: key.clone().into(), held }]));
        }
        let watched = table.keys.entry(key.clone()).or_insert_with(|| Watched {
            watchers: 0,
            failover,
            served: served.map(|config| Latest { config, denial: None }),
            denied_since: None,
            latest: watch::Sender::default(),
        });
        watched.watchers += 1;
        watched.announce();
        Watch { client: client.clone(), latest: watched.latest.subscribe(), key }
    }

    fn release(&self, key: &ConfigKey) {
        let mut table = self.table.lock();
        let Some(watched) = table.keys.get_mut(key) else { return };
        watched.watchers -= 1;
        if watched.watchers == 0 {
            table.keys.remove(key);
            table.tell(Input::Unwatch(key.clone()));
        }
    }

    pub fn keys(&self) -> Vec<ConfigKey> {
        self.table.lock().keys.keys().cloned().collect()
    }

    pub fn contains(&self, key: &ConfigKey) -> bool {
        self.table.lock().keys.contains_key(key)
    }

    pub fn set_failover(&self, key: &ConfigKey, failover: Option<Config>) {
        if let Some(watched) = self.table.lock().keys.get_mut(key) {
            watched.failover = failover;
            watched.announce();
        }
    }

    pub fn take_chores(&self) -> Chores {
        std::mem::take(&mut self.table.lock().chores)
    }
}

/// The watches' side of the connection's task.
pub struct WatchHost {
    pub watches: Arc<Watches>,
    pub authenticator: Option<Arc<Authenticator>>,
    pub ip: Option<IpAddr>,
    pub tag: Option<Tag>,
}

impl Host for WatchHost {
    fn event(&mut self, _: Duration, event: Event) {
        let (key, outcome) = match event {
            Event::Fetched { key, document, .. } => {
                (key, Ok(document.map(|document| Config { document, source: Source::Server })))
            }
            Event::Denied { key, refusal } => (key, Err(refusal.into())),
            _ => return,
        };
        let Table { keys, chores, inputs, .. } = &mut *self.watches.table.lock();
        // Before an unwatch is taken up, a reply belongs to the key's earlier watch.
        let is_earlier =
            inputs.iter().any(|input| matches!(input, Input::Unwatch(dropped) if *dropped == key));
        let Some(watched) = keys.get_mut(&key).filter(|_| !is_earlier) else { return };
        match outcome {
            Ok(config) => {
                chores.unsaved.insert(key, config.clone());
                (watched.served, watched.denied_since) = (Some(Latest { config, denial: None }), None);
            }
            Err(denial) => {
                chores.was_denied = true;
                // It may be only the token that is out of date, which a new login shows.
                let since = *watched.denied_since.get_or_insert_with(Instant::now);
                if self
                    .authenticator
                    .as_ref()
                    .is_none_or(|authenticator| authenticator.was_judged_since(since))
                {
                    watched.served.get_or_insert_default().denial = Some(denial);
                }
            }
        }
        watched.announce();
        self.watches.chores.notify_one();
    }

    fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<Option<Input>> {
        let mut table = self.watches.table.lock();
        table.task.get_or_insert_with(|| cx.waker().clone());
        table.inputs.pop_front().map_or(Poll::Pending, |input| Poll::Ready(Some(input)))
    }

    fn origin(&self, own_ip: IpAddr) -> Option<Origin> {
        Some(Origin::new(self.ip.unwrap_or(own_ip), self.tag.clone()))
    }
}
