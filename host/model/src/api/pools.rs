use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::AddMachines;
use crate::environment::Reason;
use crate::machine::Status;
use crate::pool::{Policy, PoolState};
use crate::ports::Ports;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolRequest {
    /// With no `count`, the pool keeps its size. `name`, `ttl`, `containers` and `on` are not for pools.
    pub machines: AddMachines,
    pub policy: Policy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Apply {
    pub pools: BTreeMap<String, PoolRequest>,
    /// Remove the pools that are not named.
    pub prune: bool,
    pub dry_run: bool,
    /// Refuse if more machines than this would be stopped or replaced.
    pub most_destroyed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PoolAction {
    Create,
    Change,
    Remove,
    Unchanged,
    /// It is not named, and stays.
    Unlisted,
}

/// What applying does to one pool.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolChange {
    pub name: String,
    pub environment: String,
    pub action: PoolAction,
    /// The keys that differ.
    pub changes: Vec<String>,
    pub count: u64,
    pub start: u64,
    pub stop: u64,
    pub replace: u64,
    /// These three are for machines that start, as far as the cloud could be asked.
    pub instance_type: Option<String>,
    pub zones: Vec<String>,
    pub image_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FleetPlan {
    pub pools: Vec<PoolChange>,
    pub applied: bool,
    pub notes: Vec<String>,
}

impl FleetPlan {
    pub fn destroyed(&self) -> u64 {
        self.pools.iter().map(|pool| pool.stop + pool.replace).sum()
    }

    pub fn changes_something(&self) -> bool {
        self.pools
            .iter()
            .any(|one| !matches!(one.action, PoolAction::Unchanged | PoolAction::Unlisted))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolView {
    pub name: String,
    pub environment: String,
    pub state: PoolState,
    pub reason: Option<Reason>,
    /// How many it should have.
    pub count: u64,
    /// Running and, where they have to, checked in.
    pub ready: u64,
    pub counts: BTreeMap<Status, u64>,
    pub zones: BTreeMap<String, u64>,
    pub image: String,
    pub policy: Policy,
    pub ports: Ports,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ScalePool {
    pub count: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PoolQuery {
    pub environment: Option<String>,
    /// The name of the last pool on the page before.
    pub after: Option<String>,
    /// 5,000 unless given, and at most.
    pub limit: Option<u32>,
}
