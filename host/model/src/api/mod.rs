//! What the HTTP API takes and gives. The server and the CLI share these.

mod agents;
mod pools;
mod tokens;
mod volumes;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use agents::*;
pub use pools::*;
pub use tokens::*;
pub use volumes::*;

use crate::catalog::Hardware;
use crate::constraints::Constraints;
use crate::environment::{EnvironmentState, Reason};
use crate::ids::{MachineId, MachineIds};
use crate::machine::{Life, Status};
use crate::manifest::{Manifest, Object};
use crate::ports::{PortRequest, Ports};
use crate::provider::Address;
use crate::span::Span;
use crate::spec::Spot;
use crate::user_data::UserData;
use crate::volume::VolumeSpec;

/// The most machines that one request adds or names.
pub const MAX_MACHINES: u64 = 1_000_000;
/// The most items on one page.
pub const MAX_PAGE: u32 = 5000;

/// The body of every refusal.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{error}")]
pub struct Problem {
    pub error: String,
    /// The keys of the value to blame, as a fleet's file has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub at: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StatusView {
    /// Why the configuration file as it is now was refused. The last good one is in force.
    pub config_error: Option<String>,
    pub environments: Vec<EnvironmentView>,
    pub pools: Vec<PoolView>,
    /// Files in the providers folder that were refused, with the reasons.
    pub provider_errors: Vec<String>,
    #[serde(flatten)]
    pub page: MachinePage,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EnvironmentView {
    pub name: String,
    pub provider: String,
    pub state: EnvironmentState,
    pub message: Option<String>,
    /// Where servers share a database: the one that runs it, if one does.
    pub server: Option<String>,
    /// Which servers have it configured otherwise.
    pub disagreement: Option<String>,
    /// The mark on everything that is made in the cloud.
    pub id: String,
    /// The account and region, as pinned at first contact.
    pub account: Option<String>,
    /// Machines by status.
    pub counts: BTreeMap<Status, u64>,
    /// Machines by zone.
    pub zones: BTreeMap<String, u64>,
    pub ports: Ports,
    /// How many volumes it has, orphans aside.
    pub volumes: u64,
    pub orphaned_volumes: u64,
    /// Set where it is that of one machine's containers.
    pub host: Option<MachineId>,
    /// What waits or went wrong.
    pub reasons: Vec<Obstacle>,
    /// Ids of the first 1,000 orphans.
    pub orphans: Vec<String>,
    pub orphan_count: u64,
    /// What carries the mark and could not be deleted.
    pub leftovers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Obstacle {
    pub environment: String,
    /// How many machines it holds up.
    pub machines: u64,
    #[serde(flatten)]
    pub reason: Reason,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MachineView {
    pub id: MachineId,
    pub name: Option<String>,
    pub environment: String,
    pub pool: Option<String>,
    /// The machine that it is a container on.
    pub host: Option<MachineId>,
    pub life: Life,
    pub status: Status,
    /// Why it waits, or what is wrong.
    pub message: Option<String>,
    /// When it is next tried.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    pub instance_id: Option<String>,
    pub instance_type: Option<String>,
    pub dns_name: Option<String>,
    pub addresses: Vec<Address>,
    pub zone: Option<String>,
    pub hardware: Option<Hardware>,
    /// Its instance is a spot instance.
    pub spot: bool,
    /// The names of the volumes that are on it, or are to be.
    pub volumes: Vec<String>,
    /// None where it does not check in.
    pub agent: Option<AgentView>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub held_until: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MachineDetail {
    #[serde(flatten)]
    pub machine: MachineView,
    /// The launch that its instance came of.
    pub nonce: Option<String>,
    pub image: String,
    pub constraints: Constraints,
    pub ssh_host_keys: Vec<String>,
    pub manages_ports: bool,
    pub tags: BTreeMap<String, String>,
    #[schema(value_type = Object)]
    pub options: Object,
    /// Options that it is to have, and that the cloud has yet to take.
    #[schema(value_type = Option<Object>)]
    pub wanted_options: Option<Object>,
    /// Why the latest change of options was given up.
    pub options_refusal: Option<String>,
    /// Its own ports. Its environment's and its pool's are open too.
    pub ports: Ports,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MachinePage {
    pub machines: Vec<MachineView>,
    /// Pass this as `after` for more.
    pub next: Option<MachineId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MachineQuery {
    pub environment: Option<String>,
    pub pool: Option<String>,
    pub status: Option<Status>,
    pub zone: Option<String>,
    /// Part of an id, name, instance id or DNS name, in any case; at most 255 bytes.
    pub search: Option<String>,
    pub after: Option<MachineId>,
    /// 1,000 unless given; at most 5,000.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AddMachines {
    /// May be left out where there is just one.
    pub environment: Option<String>,
    /// 1 unless given.
    pub count: Option<u64>,
    /// Adding a name twice adds one machine.
    pub name: Option<String>,
    pub image: Option<String>,
    pub constraints: Constraints,
    pub zone: Option<String>,
    pub spot: Spot,
    /// Removed this long after it is added.
    pub ttl: Option<Span>,
    /// In base64.
    pub user_data: UserData,
    pub ssh_keys: Vec<String>,
    pub tags: BTreeMap<String, String>,
    #[schema(value_type = Object)]
    pub options: Object,
    /// Such as `443`, or `22 from 203.0.113.0/24`.
    pub ports: Vec<PortRequest>,
    /// Volumes that each machine gets, and that die with it, by name.
    pub scratch_volumes: BTreeMap<String, VolumeSpec>,
    /// Set them up to host containers.
    pub containers: bool,
    /// Make them containers on the machine with this id or name.
    pub on: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetOptions {
    /// These take the place of the machine's options with the same keys. A null drops one.
    #[schema(value_type = Object)]
    pub options: Object,
}

/// The machines that an order touched.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// Such as `0-99,120`.
    pub machines: MachineIds,
    pub count: u64,
    /// Things to know, such as why nothing will happen yet.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveMachines {
    /// Ids, names, or ranges such as `0-99`.
    pub machines: Vec<String>,
    #[serde(default)]
    pub keep_instance: bool,
    #[serde(default)]
    pub force: bool,
    /// Lower their pools' counts, so that they are not replaced.
    #[serde(default)]
    pub shrink: bool,
    /// Only say which machines would go.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetryMachines {
    /// Ids, names or ranges. With none, every machine that the cloud refused.
    pub machines: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DestroyEnvironment {
    /// Forget the machines and open launches now. Their instances are still stopped when seen.
    pub force: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChangePorts {
    /// Give one of a machine, a pool and an environment.
    pub pool: Option<String>,
    pub machine: Option<String>,
    pub environment: Option<String>,
    pub open: Vec<PortRequest>,
    pub close: Vec<PortRequest>,
}

/// Ports that are open on every machine of an environment, or else of the pool or machines named.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortsView {
    pub environment: String,
    pub pool: Option<String>,
    pub machines: Option<MachineIds>,
    pub rules: Ports,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PortsChanged {
    #[serde(flatten)]
    pub ports: PortsView,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PortsQuery {
    pub environment: Option<String>,
    pub machine: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WaitFor {
    /// Wait for machines to check in, too.
    pub ready: bool,
    /// With none of these four, everything is waited for.
    pub pools: Option<Vec<String>>,
    pub environment: Option<String>,
    pub machines: Option<MachineIds>,
    pub volume: Option<String>,
    /// How long the answer may be held back; at most 60,000.
    pub timeout_ms: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    /// Nothing is left for Hostler to do.
    pub settled: bool,
    /// An environment concerned is suspended or paused.
    pub halted: bool,
    pub counts: BTreeMap<Status, u64>,
    pub unsettled: u64,
    /// Pools that go no further without a person's help.
    pub paused_pools: u64,
    /// Machines that are not running and will not without a person's help.
    pub stuck: u64,
    /// The same for volumes.
    pub stuck_volumes: u64,
    pub reasons: Vec<Obstacle>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventQuery {
    pub environment: Option<String>,
    /// An id, or the name of a machine that still exists.
    pub machine: Option<String>,
    /// Events after this sequence number. Left out: the latest.
    pub after: Option<i64>,
    /// 50 unless given; at most 5,000.
    pub limit: Option<u32>,
    /// How long to wait for one, if there is none yet; at most 60,000.
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StreamQuery {
    pub environment: Option<String>,
    /// An id, or the name of a machine that still exists.
    pub machine: Option<String>,
    /// Events after this sequence number, unless `Last-Event-ID` is given. Left out: from now on.
    pub after: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OrphanView {
    pub environment: String,
    pub instance_id: String,
    pub nonce: String,
    pub zone: String,
    pub instance_type: String,
    #[schema(value_type = String, format = DateTime)]
    pub first_seen: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OrphanQuery {
    pub environment: Option<String>,
    pub after: Option<String>,
    /// 1,000 unless given; at most 5,000.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OrphanPage {
    pub orphans: Vec<OrphanView>,
    /// Pass this as `after` for more.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StopOrphans {
    #[serde(default)]
    pub environment: Option<String>,
    pub instances: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProviderView {
    /// What an environment's `provider` says.
    pub name: String,
    /// `bundled`, or the component's path.
    pub source: String,
    /// Of the component in use.
    pub digest: Option<String>,
    pub manifest: Option<Manifest>,
    /// Why the file as it is now was refused.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckEnvironment {
    /// These two are the environment's own unless given.
    pub image: Option<String>,
    pub constraints: Constraints,
}

/// One thing that `env check` tried. What depends on one that failed is not tried.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// `endpoints`, `credentials`, `network`, `catalog`, `constraints`, `image` or `firewall`.
    pub check: String,
    pub ok: bool,
    pub detail: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HoldMachines {
    /// Ids, names or ranges.
    pub machines: Vec<String>,
    #[serde(default)]
    pub hold: Hold,
}
