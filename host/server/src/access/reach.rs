//! What a token sees and changes. The rest is answered for as if it did not exist.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use hostler_model::api::{Finding, ProviderView, Token};
use hostler_model::deployment::Deployment;
use hostler_model::ids::MachineId;
use hostler_model::provider::CloudResult;
use hostler_model::spec::Spec;
use hostler_store::{MachineFilter, Result, Snapshot};

use super::Breadth;
use crate::Host;

/// None means all.
#[derive(Default)]
pub struct Reach {
    pub environments: Option<BTreeSet<String>>,
    pub pools: Option<BTreeSet<String>>,
}

/// The one that was asked for if it is allowed, or with none asked for, all that are.
fn among(allowed: &Option<BTreeSet<String>>, asked: Option<&str>) -> Option<BTreeSet<String>> {
    let Some(name) = asked else { return allowed.clone() };
    Some(
        allowed
            .as_ref()
            .is_none_or(|all| all.contains(name))
            .then(|| name.into())
            .into_iter()
            .collect(),
    )
}

impl Reach {
    pub async fn of(snapshot: &mut Snapshot, token: &Token) -> Result<Self> {
        let pools = Some(token.pools.clone()).filter(|pools| !pools.is_empty());
        Ok(Self { environments: snapshot.environments_of(token).await?, pools })
    }

    pub fn breadth(&self) -> Breadth {
        match self {
            Self { pools: Some(_), .. } => Breadth::Pools,
            Self { environments: Some(_), .. } => Breadth::Environments,
            _ => Breadth::Everything,
        }
    }

    /// Some of it, at least.
    pub fn sees(&self, environment: &str) -> bool {
        self.environments.as_ref().is_none_or(|all| all.contains(environment))
    }

    /// With no pool: what is in the environment and in none of its pools.
    pub fn has(&self, environment: &str, pool: Option<&str>) -> bool {
        self.sees(environment)
            && self.pools.as_ref().is_none_or(|all| pool.is_some_and(|pool| all.contains(pool)))
    }

    /// The part of it that a request's filters ask for.
    pub fn within(&self, environment: Option<&str>, pool: Option<&str>) -> Self {
        Self {
            environments: among(&self.environments, environment),
            pools: among(&self.pools, pool),
        }
    }

    /// Values for a store's filter by pool, which together cover it.
    pub fn pool_filters(&self) -> Vec<Option<&str>> {
        match &self.pools {
            Some(pools) => pools.iter().map(|pool| Some(pool.as_str())).collect(),
            None => vec![None],
        }
    }

    /// The id and environment of each of its machines that matches.
    pub async fn locate(
        &self,
        snapshot: &mut Snapshot,
        filter: MachineFilter<'_>,
    ) -> Result<Vec<(MachineId, String)>> {
        let mut found = Vec::new();
        for pool in self.pool_filters() {
            found.extend(snapshot.locate(&MachineFilter { pool, ..filter.clone() }).await?);
        }
        found.retain(|(_, environment)| self.sees(environment));
        Ok(found)
    }

    /// None unless it is limited to pools.
    pub async fn members(&self, snapshot: &mut Snapshot) -> Result<Option<BTreeSet<MachineId>>> {
        if self.pools.is_none() {
            return Ok(None);
        }
        let found = self.locate(snapshot, MachineFilter::default()).await?;
        Ok(Some(found.into_iter().map(|(id, _)| id).collect()))
    }

    pub(super) fn narrow(&self, host: Arc<dyn Host>) -> Arc<dyn Host> {
        match self.environments.clone() {
            Some(environments) => Arc::new(Narrowed { host, environments }),
            None => host,
        }
    }
}

/// A host that has only some environments, so that no default and no hint can name another.
struct Narrowed {
    host: Arc<dyn Host>,
    environments: BTreeSet<String>,
}

#[async_trait]
impl Host for Narrowed {
    async fn deployment(&self) -> Arc<Deployment> {
        let whole = self.host.deployment().await;
        let mut environments = whole.environments.clone();
        environments.retain(|name, _| self.environments.contains(name));
        let hidden = "only a token without limits is shown the mistake";
        let config_error = whole.config_error.as_ref().map(|_| hidden.into());
        Arc::new(Deployment { environments, config_error, ..Deployment::default() })
    }

    async fn find_image(&self, environment: &str, image: &str, arch: &str) -> CloudResult<String> {
        self.host.find_image(environment, image, arch).await
    }

    async fn providers(&self) -> Vec<ProviderView> {
        Vec::new()
    }

    async fn check(&self, environment: &str, spec: &Spec) -> Result<Vec<Finding>> {
        self.host.check(environment, spec).await
    }
}
