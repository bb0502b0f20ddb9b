//! The client that applications use.

mod config;
mod files;
mod housekeeping;
mod options;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use confstorm_proto::{ConfigKey, ErrorCode, HeldMd5, Publication, Request, Response, Tag, guess_type};
use confstorm_wire::Clock;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub use config::{Config, Source};
use files::Files;
use housekeeping::off_runtime;
pub use options::{DEFAULT_GROUP, Options, Publish, Version};
pub use watches::Watch;
use watches::{WatchHost, Watches};

use crate::live::{Access, Authenticator, Caller, ServerList};
use crate::{CallError, Clash, Client, Error, Imported, Listed, Profile};

/// An import or export of a large namespace takes a while.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(600);
/// Sends of one call. A write is sent again only if it surely had no effect.
const MAX_SENDS: u32 = 3;
const BUSY_PAUSE: Duration = Duration::from_millis(50);

/// One namespace of a config centre, over one gRPC connection that keeps itself alive.
///
/// Clones share the connection, which closes with the last clone or [`Watch`].
#[derive(Clone)]
pub struct ConfigClient(Arc<Inner>);

struct Inner {
    namespace: String,
    timeout: Duration,
    servers: Arc<ServerList>,
    caller: Caller,
    authenticator: Option<Arc<Authenticator>>,
    files: Option<Arc<Files>>,
    watches: Arc<Watches>,
    _housekeeping: JoinSet<()>,
}

impl Drop for Inner {
    /// A program may end straight after a change. This blocks, for as many small files as are not yet saved.
    fn drop(&mut self) {
        if let Some(files) = &self.files {
            files.save_all(&self.watches.take_chores().unsaved);
        }
    }
}

impl ConfigClient {
    /// Checks the options, and connects in the background: it succeeds with every server down.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn new(options: Options) -> Result<Self, Error> {
        let namespace = ConfigKey::namespace_id(&options.namespace)?.to_owned();
        if ["public", "null"].iter().any(|name| name.eq_ignore_ascii_case(&namespace)) {
            let why = "Nacos takes it for the default namespace in some calls and not in others";
            return Err(Error::invalid(format_args!("{namespace:?} is no safe id for a namespace: {why}")));
        }
        let allowed = Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
        if !allowed.contains(&options.timeout) || !allowed.contains(&options.resync) {
            return Err(Error::invalid(
                "the time-out and the resync period are from a millisecond to a year",
            ));
        }
        let access = Access { ca_cert: options.ca_cert.as_deref(), shares_replies: false };
        let (servers, watches) =
            (Arc::new(ServerList::new(&options.servers, access)?), Arc::<Watches>::default());

        let profile =
            Arc::new(Profile { resync: options.resync, query_timeout: options.timeout, ..Profile::native() });
        let client = Client::new(
            profile,
            servers.count(),
            rand::random_range(0..servers.count()),
            rand::random(),
            Duration::ZERO,
        );
        let files = options.cache_dir.as_deref().map(|root| Arc::new(Files::new(root, &options)));
        let authenticator = options.login.map(|login| Arc::new(Authenticator::new(servers.clone(), login)));
        let tag = Tag::parse(options.tag.as_deref())?;
        let host =
            WatchHost { watches: watches.clone(), authenticator: authenticator.clone(), ip: options.ip, tag };
        let mut housekeeping = JoinSet::new();
        housekeeping.spawn(housekeeping::run(watches.clone(), files.clone(), authenticator.clone()));
        Ok(Self(Arc::new(Inner {
            namespace,
            timeout: options.timeout,
            caller: Caller::spawn_with(client, servers.clone(), Clock::start(), host),
            servers,
            authenticator,
            files,
            watches,
            _housekeeping: housekeeping,
        })))
    }

    /// The failover file if there is one, else the server's answer, else the snapshot. `None` if the
    /// config does not exist. A denial is never papered over with a snapshot.
    pub async fn get(&self, data_id: &str, group: &str) -> Result<Option<Config>, Error> {
        let key = self.key(data_id, group)?;
        match self.failover(&key).await? {
            None => self.served(&key).await,
            failover => Ok(failover),
        }
    }

    /// Reads the config as [`Self::get`] does, with the same errors, and follows it from there on.
    pub async fn watch(&self, data_id: &str, group: &str) -> Result<Watch, Error> {
        let key = self.key(data_id, group)?;
        let failover = self.failover(&key).await?;
        // Under a failover file the server is followed too, for when the file goes; but nothing waits for it.
        let served = if failover.is_some() {
            self.snapshot(&key).await.map(Some)
        } else {
            Some(self.served(&key).await?)
        };
        Ok(self.0.watches.add(self, key, served, failover))
    }

    /// Creates or replaces the formal version.
    pub async fn publish(&self, data_id: &str, group: &str, content: &str) -> Result<(), Error> {
        self.publish_with(data_id, group, content, Publish::default()).await
    }

    /// Publishes a beta or a tag's version, with details, or by compare and swap.
    pub async fn publish_with(
        &self,
        data_id: &str,
        group: &str,
        content: &str,
        how: Publish,
    ) -> Result<(), Error> {
        let Publish { version, if_md5, mut details } = how;
        details.content_type.get_or_insert_with(|| guess_type(data_id).into());
        if let Version::Beta(ips) = &version {
            // An empty list would make it a formal publish, to everyone.
            ips.first().ok_or_else(|| Error::invalid("a beta needs at least one address"))?;
            details.beta_ips = Some(ips.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").into());
        } else if details.beta_ips.is_some() {
            return Err(Error::invalid("a beta's addresses go into Version::Beta"));
        }
        let publication = Publication::new(
            self.key(data_id, group)?.into(),
            content,
            if_md5.map(HeldMd5::Digest),
            details,
        )?;
        self.write(Request::Publish(Box::new(publication.tagged(tag_of(&version)?))), Response::Published)
            .await
    }

    /// Removes the formal version. It succeeds if there is none, too.
    pub async fn remove(&self, data_id: &str, group: &str) -> Result<(), Error> {
        self.remove_version(data_id, group, &Version::Formal).await
    }

    /// Removes one version, and leaves the others.
    pub async fn remove_version(&self, data_id: &str, group: &str, version: &Version) -> Result<(), Error> {
        let key = self.key(data_id, group)?;
        match version {
            Version::Beta(_) => self.over_http(self.0.timeout, || self.0.servers.stop_beta(&key)).await,
            _ => {
                self.write(Request::Remove { key: key.into(), tag: tag_of(version)? }, Response::Removed)
                    .await
            }
        }
    }

    /// The namespace's configs that the user may read, by group and data id.
    pub async fn list(&self) -> Result<Vec<Listed>, Error> {
        self.over_http(TRANSFER_TIMEOUT, || self.0.servers.list(&self.0.namespace))
            .await
            .map_err(Error::of_read)
    }

    /// The formal versions of the namespace, or of one group, as a zip that Nacos imports too.
    pub async fn export(&self, group: Option<&str>) -> Result<Bytes, Error> {
        self.over_http(TRANSFER_TIMEOUT, || self.0.servers.export(&self.0.namespace, group))
            .await
            .map_err(Error::of_read)
    }

    /// Stores the configs of a zip in either of Nacos's formats. The namespace must exist.
    pub async fn import(&self, zip: &[u8], clash: Clash) -> Result<Imported, Error> {
        self.over_http(TRANSFER_TIMEOUT, || self.0.servers.import(&self.0.namespace, zip, clash)).await
    }

    fn key(&self, data_id: &str, group: &str) -> Result<ConfigKey, Error> {
        Ok(ConfigKey::new(data_id, group, &self.0.namespace)?)
    }

    async fn with_files<T: Send + 'static>(
        &self,
        key: &ConfigKey,
        work: impl FnOnce(&Files, &ConfigKey) -> T + Send + 'static,
    ) -> Option<T> {
        let (files, key) = (self.0.files.clone()?, key.clone());
        Some(off_runtime(move || work(&files, &key)).await)
    }

    async fn failover(&self, key: &ConfigKey) -> Result<Option<Config>, Error> {
        self.with_files(key, Files::failover).await.unwrap_or(Ok(None))
    }

    async fn snapshot(&self, key: &ConfigKey) -> Option<Config> {
        self.with_files(key, Files::snapshot).await?
    }

    /// From a server, or else from the snapshot.
    async fn served(&self, key: &ConfigKey) -> Result<Option<Config>, Error> {
        let query = Request::Query { key: key.clone().into(), tag: None, notified: false };
        let config = match self.call(&query).await.map_err(Error::of_read) {
            Ok(Response::Config(document)) => Some(Config { document, source: Source::Server }),
            Ok(Response::NotFound) => None,
            Ok(_) => return Err(wrong_type().of_read()),
            Err(error @ Error::Unavailable(_)) => return self.snapshot(key).await.map(Some).ok_or(error),
            Err(error) => return Err(error),
        };
        // A watch saves its own, and this one might be older.
        if self.0.files.is_some() && !self.0.watches.contains(key) {
            let saved = config.clone();
            self.with_files(key, move |files, key| files.save(key, saved.as_ref())).await;
        }
        Ok(config)
    }

    async fn write(&self, request: Request, success: Response) -> Result<(), Error> {
        if self.call(&request).await? == success { Ok(()) } else { Err(wrong_type()) }
    }

    async fn call(&self, request: &Request) -> Result<Response, Error> {
        let (Inner { caller, servers, timeout, .. }, is_read) =
            (&*self.0, matches!(request, Request::Query { .. }));
        // Every server gets its turn, and a single one several.
        let (deadline, attempts) = (Instant::now() + *timeout, servers.count().max(4) as u64);
        let send = || async {
            let mut sends = 0;
            loop {
                let left = deadline.saturating_duration_since(Instant::now());
                caller
                    .connected(left, attempts)
                    .await
                    .map_err(|reason| Error::Unavailable(format!("cannot connect: {reason}")))?;
                sends += 1;
                let result = tokio::time::timeout_at(deadline, caller.call(request.clone())).await;
                match result.map_err(|_| no_answer())? {
                    Err(CallError::Unsent(_)) if sends < MAX_SENDS => {}
                    Err(CallError::Lost(_)) if sends < MAX_SENDS && is_read => {}
                    // The names were checked here, so this is Nacos saying that the config is being written.
                    Ok(Response::Refused(refusal)) if is_read && refusal.code == ErrorCode::BAD_PARAM => {
                        match sends {
                            ..MAX_SENDS => tokio::time::sleep(BUSY_PAUSE).await,
                            _ => return Err(Error::Unavailable(Error::from(refusal).to_string())),
                        }
                    }
                    Ok(Response::Refused(refusal)) => return Err(refusal.into()),
                    result => return Ok(result?),
                }
            }
        };
        self.logged_in(deadline, send).await
    }

    async fn over_http<T, F: Future<Output = Result<T, Error>>>(
        &self,
        timeout: Duration,
        send: impl Fn() -> F,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + timeout;
        self.logged_in(deadline, || async {
            tokio::time::timeout_at(deadline, send()).await.map_err(|_| no_answer())?
        })
        .await
    }

    /// After a denial it logs in again and tries once more: the token may have been ended early.
    async fn logged_in<T, F: Future<Output = Result<T, Error>>>(
        &self,
        deadline: Instant,
        send: impl Fn() -> F,
    ) -> Result<T, Error> {
        let Some(authenticator) = &self.0.authenticator else { return send().await };
        tokio::time::timeout_at(deadline, authenticator.ensure()).await.map_err(|_| Error::timed_out())??;
        match send().await {
            Err(denial @ Error::Denied(_)) => {
                match tokio::time::timeout_at(deadline, authenticator.refresh()).await {
                    Ok(Ok(())) => send().await,
                    _ => Err(denial),
                }
            }
            outcome => outcome,
        }
    }
}

/// A blank tag would mean the formal version.
fn tag_of(version: &Version) -> Result<Option<Tag>, Error> {
    let Version::Tag(tag) = version else { return Ok(None) };
    Tag::parse(Some(tag))?.map(Some).ok_or_else(|| Error::invalid("the tag is blank"))
}

fn no_answer() -> Error {
    Error::Unknown("no answer came in time".to_owned())
}

fn wrong_type() -> Error {
    Error::Unknown("the reply had another request's type".to_owned())
}
