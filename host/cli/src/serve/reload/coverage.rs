//! No environment that holds something may be left with no server to run it.

use hostler_model::config::{Config, Mistake};
use hostler_store::Snapshot;

use super::{InForce, Loader};

impl Loader {
    async fn is_on_another(
        &self,
        snapshot: &mut Snapshot,
        name: &str,
    ) -> hostler_store::Result<bool> {
        let roster = snapshot.roster().await?;
        Ok(roster
            .servers
            .iter()
            .any(|one| one.badge != self.store.badge() && one.environments.contains_key(name)))
    }

    /// Where servers come and go, that can happen with no change to this one's file.
    pub(super) async fn unattended(
        &self,
        current: &InForce,
    ) -> hostler_store::Result<Option<String>> {
        let mut snapshot = self.store.read().await?;
        for stored in snapshot.environments().await?.into_iter().filter(|one| one.host.is_none()) {
            let name = &stored.name;
            if !current.assignments.contains_key(name)
                && !self.is_on_another(&mut snapshot, name).await?
                && !snapshot.holds_nothing(name).await?
            {
                return Ok(Some(format!(
                    "environment {name} still has machines or volumes, and no live server has it configured"
                )));
            }
        }
        Ok(None)
    }

    /// An environment whose machines the new configuration would leave with no one to end them.
    pub(super) async fn abandoned(
        &self,
        config: &Config,
        current: &InForce,
    ) -> hostler_store::Result<Option<Mistake>> {
        let mut snapshot = self.store.read().await?;
        for stored in snapshot.environments().await?.into_iter().filter(|one| one.host.is_none()) {
            let name = &stored.name;
            let (keys, how) = match config.environments.get(name) {
                Some(kept) if kept.provider == stored.provider => continue,
                Some(_) => (vec!["provider"], format!("keep the provider `{}`", stored.provider)),
                // Another server runs it, or this one never did and only reports it.
                None if self.store.is_shared()
                    && (self.is_on_another(&mut snapshot, name).await?
                        || !current.assignments.contains_key(name)) =>
                {
                    continue;
                }
                None => (Vec::new(), "put it back".into()),
            };
            let stopping = !stored.abandoned && snapshot.census(name).await?.leaving() > 0;
            if stopping || !snapshot.holds_nothing(name).await? {
                let cause = format!(
                    "it still has machines, volumes, pools, open launches or instances to stop; {how}, and run `hostler env destroy {name}` first"
                );
                return Ok(Some(Mistake::at(keys, cause).in_environment(name)));
            }
        }
        drop(snapshot);
        self.abandoned_containers(config).await
    }
}
