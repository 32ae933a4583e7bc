//! Whether a new version of a provider can take over its environments.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use hostler_egress::Egress;
use hostler_model::config::{Config, EnvironmentConfig, FirewallMode, Mistake};
use hostler_model::manifest::Interface;
use hostler_store::Store;

use crate::commands::provider::load::Loaded;
use crate::home::Home;

pub async fn check(
    provider: &str,
    good: &Loaded,
    next: &Loaded,
    config: &Config,
    home: &Home,
    store: &Store,
) -> Result<()> {
    let (good, next) = (good.component.manifest(), next.component.manifest());
    for (name, environment) in
        config.environments.iter().filter(|(_, one)| one.provider == provider)
    {
        let mut missed = Vec::new();
        for interface in good.interfaces.iter().filter(|interface| !next.exports(**interface)) {
            if uses(name, environment, *interface, store).await? {
                missed.push(format!("`{interface}`"));
            }
        }
        ensure!(missed.is_empty(), "it drops what environment {name} uses: {}", missed.join(", "));
        let misfit = |Mistake { keys, cause }| {
            anyhow!("it does not fit environments.{name}.{}: {cause}", keys.join("."))
        };
        environment.check_against(next).map_err(misfit)?;
        if next.endpoints != good.endpoints {
            let folder = home.config.parent().unwrap_or(Path::new(""));
            Egress::new(environment, &next.endpoints, folder).await.map_err(misfit)?;
        }
    }
    Ok(())
}

async fn uses(
    name: &str,
    config: &EnvironmentConfig,
    interface: Interface,
    store: &Store,
) -> Result<bool> {
    let mut snapshot = store.read().await?;
    let stored = snapshot.environments().await?.into_iter().find(|one| one.name == name);
    Ok(match interface {
        Interface::Firewall => config.firewall == FirewallMode::Managed,
        Interface::Storage => stored.is_some_and(|stored| stored.uses_volumes),
        // Any machine may come to need these.
        Interface::PublicAddresses | Interface::LiveOptions => {
            stored.is_some() && !snapshot.holds_nothing(name).await?
        }
    })
}
