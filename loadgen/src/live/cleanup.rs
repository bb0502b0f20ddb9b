//! Removes what a run stored: at its own end, or later if it was killed.

use std::pin::pin;

use confstorm_client::{ConfigClient, Error};
use futures_util::{StreamExt, stream};

use super::Target;
use crate::footprint::{DATA_ID, Footprint, GROUP_PREFIX};

/// Enough to share commits, and little for a server that others use.
const REMOVALS_AT_ONCE: usize = 64;

/// Goes on past a refusal, and stops when the server no longer answers. The footprint goes only with all the rest.
pub(super) async fn remove(client: &ConfigClient, group: &str, footprint: &Footprint) -> Result<(), Error> {
    let removal =
        async |(data_id, version): (String, _)| client.remove_version(&data_id, group, &version).await;
    let mut removals =
        pin!(stream::iter(footprint.versions()).map(removal).buffer_unordered(REMOVALS_AT_ONCE));
    let mut outcome = Ok(());
    while let Some(removal) = removals.next().await {
        if let Err(Error::Unavailable(_) | Error::Unknown(_)) = removal {
            return removal;
        }
        outcome = outcome.and(removal);
    }
    outcome?;
    client.remove(DATA_ID, group).await
}

/// The runs that have keys on a target: killed ones, and those that are still going.
pub struct Leftovers(ConfigClient);

impl Leftovers {
    pub fn on(target: &Target) -> Result<Self, Error> {
        target.client(&target.addresses).map(Self)
    }

    /// Each one's group and footprint.
    pub async fn list(&self) -> Result<Vec<(String, Footprint)>, Error> {
        let mut runs = Vec::new();
        for listed in self.0.list().await?.into_iter().filter(|listed| listed.data_id == DATA_ID) {
            runs.extend(self.footprint(&listed.group).await?.map(|footprint| (listed.group, footprint)));
        }
        Ok(runs)
    }

    /// Returns the footprint, or `None` if the group is no run's. Nothing else is ever removed.
    pub async fn remove(&self, group: &str) -> Result<Option<Footprint>, Error> {
        let Some(footprint) = self.footprint(group).await? else { return Ok(None) };
        remove(&self.0, group, &footprint).await.map(|()| Some(footprint))
    }

    async fn footprint(&self, group: &str) -> Result<Option<Footprint>, Error> {
        if !group.starts_with(GROUP_PREFIX) {
            return Ok(None);
        }
        Ok(self.0.get(DATA_ID, group).await?.and_then(|config| Footprint::parse(config.content())))
    }
}
