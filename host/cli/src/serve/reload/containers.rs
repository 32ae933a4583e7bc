//! Puts an environment in force for each machine that has containers.

use std::collections::HashSet;

use hostler_egress::Egress;
use hostler_model::config::{Config, EnvironmentConfig, Mistake, ServerConfig};
use hostler_model::containers::Hosting;
use hostler_model::ids::CONTAINER_TYPE;

use super::{InForce, Loader, Prepared, identity};

impl Loader {
    /// None where the environment allows no containers.
    pub(super) async fn hosting(
        &mut self,
        config: &EnvironmentConfig,
        server: &ServerConfig,
    ) -> Result<Option<Box<Hosting>>, Mistake> {
        if config.container_networks.is_empty() {
            return Ok(None);
        }
        let inside = |mut mistake: Mistake| {
            mistake.keys.insert(0, "containers".into());
            mistake
        };
        let (template, _) =
            self.configure("container", &config.for_containers(), server).await.map_err(inside)?;
        template.config.check_against(&template.manifest).map_err(inside)?;
        let unusable = |error| inside(Mistake::at(["identity-file"], format!("{error:#}")));
        let identity_file = match &config.containers.identity_file {
            Some(file) => self.folder().join(file),
            None if self.store.is_shared() => {
                return Err(unusable(anyhow::anyhow!(
                    "servers that share a database need the same one; name a file"
                )));
            }
            None => {
                identity::create(&self.home.container_identity()).map_err(unusable)?;
                self.home.container_identity()
            }
        };
        let identity_file =
            std::path::absolute(&identity_file).map_err(|error| unusable(error.into()))?;
        let certificate = identity::certificate(&identity_file).map_err(unusable)?;
        Ok(Some(Box::new(Hosting {
            template,
            certificate,
            identity_file,
            networks: config.container_networks.clone(),
        })))
    }

    pub(super) async fn derive(&mut self, current: &mut InForce) -> anyhow::Result<()> {
        let hosting = |name: &str| current.assignments.get(name)?.configured.hosting.as_deref();
        let survey = self.hosts.survey(hosting).await?;
        let derived: HashSet<_> = survey.derived.iter().map(|one| &one.name).collect();
        current
            .assignments
            .retain(|name, one| one.configured.host.is_none() || derived.contains(name));
        self.provisioner.retain(|name| current.assignments.contains_key(name)).await;
        self.hosts.clear_away(&survey).await?;

        for configured in survey.derived {
            if current
                .assignments
                .get(&configured.name)
                .is_some_and(|one| *one.configured == configured)
            {
                continue;
            }
            let component =
                self.providers.get(CONTAINER_TYPE).await.map_err(anyhow::Error::msg)?.component;
            let egress = match configured.closed.clone() {
                Some(why) => Egress::closed(why),
                // The certificate is a machine's word, so a bad one holds up that machine alone.
                None => {
                    let made = Egress::new(
                        &configured.config,
                        &configured.manifest.endpoints,
                        self.folder(),
                    )
                    .await;
                    made.unwrap_or_else(|mistake| Egress::closed(mistake.cause))
                }
            };
            self.assign(Prepared { configured, component, egress }, current).await?;
        }
        Ok(())
    }

    /// An environment whose containers the new configuration would leave with no one to end them.
    pub(super) async fn abandoned_containers(
        &self,
        config: &Config,
    ) -> hostler_store::Result<Option<Mistake>> {
        let mut snapshot = self.store.read().await?;
        for (derived, host) in snapshot.derived_environments().await? {
            let closes = |name| {
                config.environments.get(name).is_some_and(|one| one.container_networks.is_empty())
            };
            if let Some(host) = &host
                && closes(&host.environment)
                && !snapshot.holds_nothing(&derived.name).await?
            {
                let cause = format!(
                    "machine {} still has containers; put this key back, and remove them first",
                    host.id
                );
                return Ok(Some(
                    Mistake::at(["container-networks"], cause).in_environment(&host.environment),
                ));
            }
        }
        Ok(None)
    }
}
