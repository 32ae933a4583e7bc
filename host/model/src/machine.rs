//! A machine: the lasting wish for one instance.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::agent::Agent;
use crate::catalog::Hardware;
use crate::ids::MachineId;
use crate::manifest::Object;
use crate::pool;
use crate::provider::{Address, Scope};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    /// Waits for a launch.
    Pending,
    /// Belongs to an open launch, and has no instance yet.
    Launching,
    Starting,
    Running,
    Stopped,
    /// Its instance ran, and the cloud now calls it broken.
    Failed,
    /// Its instance is absent from the cloud's answers.
    Missing,
    /// Absent for so long that it counts as gone. It may yet return.
    Lost,
    /// The cloud says that its instance is gone.
    Terminated,
    /// Its instance died before it ran. Once that is gone, the machine is placed again.
    Discarding,
    /// The cloud refused it. It waits for `machine retry`.
    Refused,
    /// Removed, but its launch is open and may still give it an instance.
    Dying,
    /// Removed. Its containers and volumes are being taken off.
    Emptying,
    /// Removed, and its instance is being stopped.
    Dead,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Status {
    Pending,
    Starting,
    Running,
    Stopped,
    Missing,
    Removing,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Life {
    Alive,
    Dying,
    Dead,
}

impl Phase {
    pub fn status(self) -> Status {
        match self {
            Self::Pending | Self::Discarding => Status::Pending,
            Self::Launching | Self::Starting => Status::Starting,
            Self::Running => Status::Running,
            Self::Stopped => Status::Stopped,
            Self::Missing | Self::Lost | Self::Terminated => Status::Missing,
            Self::Failed | Self::Refused => Status::Error,
            Self::Dying | Self::Emptying | Self::Dead => Status::Removing,
        }
    }

    pub fn life(self) -> Life {
        match self {
            Self::Dying | Self::Emptying => Life::Dying,
            Self::Dead => Life::Dead,
            _ => Life::Alive,
        }
    }

    /// It has an instance that is, or may be, alive.
    pub fn holds_instance(self) -> bool {
        matches!(
            self,
            Self::Starting
                | Self::Running
                | Self::Stopped
                | Self::Failed
                | Self::Missing
                | Self::Emptying
        )
    }

    /// Nothing more happens to it unless a person acts.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Failed | Self::Lost | Self::Terminated | Self::Refused)
    }

    pub fn is_settled(self) -> bool {
        self.is_stuck() || matches!(self, Self::Running | Self::Stopped)
    }
}

/// What is known of a machine's instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bound {
    pub id: String,
    pub nonce: String,
    pub instance_type: String,
    pub hardware: Hardware,
    pub dns_name: Option<String>,
    pub addresses: Vec<Address>,
    pub groups: Vec<String>,
    /// What it checks in as, where that is not its id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cloud_init_id: Option<String>,
    /// A list has shown it, so its absence from one means something.
    pub listed: bool,
    /// Once it has run, it stays this machine's instance for ever.
    pub running_since: Option<Timestamp>,
    pub spot: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub id: MachineId,
    pub environment: String,
    pub spec: String,
    pub created_at: Timestamp,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// The open launch that it waits on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Option<Bound>,
    /// How many of its instances died before they ran.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// Removed with `--keep-instance`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_instance: bool,
    /// The firewall group for its own ports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port_group: Option<String>,
    /// Its instance is not known to be in the right firewall groups.
    #[serde(default, skip_serializing_if = "is_default")]
    pub regroup: bool,
    /// It is to have a public address that the cloud gives only after the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assign_address: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<Membership>,
    /// Set where it has to check in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<Agent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_until: Option<Timestamp>,
    /// The part of the hold that the machine cannot undo itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held_by_operator: Option<Timestamp>,
    /// The names of the volumes that are on it, or are to be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: BTreeSet<String>,
    /// It was added with volumes, and they have yet to be attached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_volumes: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hosts_containers: bool,
    /// It was removed with containers on it, and they have yet to go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits_containers: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Option<Box<OptionsChange>>,
    /// The environment's revision when an order last changed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ordered: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub pool: String,
    /// The id of the pool's spec when the machine was added.
    pub template: String,
}

/// Options that were changed after the machine was launched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptionsChange {
    /// What its instance has in place of the spec's.
    pub applied: Option<Object>,
    pub wanted: Option<Object>,
    /// Why the latest change was given up.
    pub refusal: Option<String>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Work on a machine whose instance is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Regroup,
    SetOptions,
    AssignAddress,
}

impl Machine {
    pub fn new(id: MachineId, environment: &str, spec: &str, created_at: Timestamp) -> Self {
        Self {
            id,
            environment: environment.into(),
            spec: spec.into(),
            created_at,
            phase: Phase::Pending,
            name: None,
            message: None,
            zone: None,
            launch: None,
            instance: None,
            attempts: 0,
            keep_instance: false,
            port_group: None,
            regroup: false,
            assign_address: false,
            member: None,
            agent: None,
            expires_at: None,
            held_until: None,
            held_by_operator: None,
            volumes: BTreeSet::new(),
            awaits_volumes: false,
            hosts_containers: false,
            awaits_containers: false,
            options: None,
            ordered: 0,
        }
    }

    pub fn pool(&self) -> Option<&str> {
        self.member.as_ref().map(|member| member.pool.as_str())
    }

    /// The names of its firewall groups, beside the environment's.
    pub fn groups(&self) -> Vec<String> {
        self.pool().map(pool::group).into_iter().chain(self.port_group.clone()).collect()
    }

    /// It runs, and has yet to check in.
    pub fn awaits_agent(&self) -> bool {
        self.phase == Phase::Running
            && self.agent.as_ref().is_some_and(|agent| agent.token.is_none())
    }

    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Running && !self.awaits_agent() && !self.awaits_volumes
    }

    pub fn has_instance(&self, id: &str) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.id == id)
    }

    /// Its zone is settled from then on.
    pub fn has_run(&self) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.running_since.is_some())
    }

    pub fn wanted_options(&self) -> Option<&Object> {
        self.options.as_ref()?.wanted.as_ref()
    }

    /// The options that it has or is to have, where they are not its spec's.
    pub fn changed_options(&self) -> Option<&Object> {
        self.wanted_options().or(self.options.as_ref()?.applied.as_ref())
    }

    /// Its instance is up, and something is still to be done to it.
    pub fn is_unfinished(&self) -> bool {
        self.chore().is_some() || (self.awaits_volumes && self.phase == Phase::Running)
    }

    /// It has run for under a minute, or has yet to check in.
    pub fn is_young(&self, now: Timestamp) -> bool {
        let since = self.instance.as_ref().and_then(|instance| instance.running_since);
        self.agent.as_ref().is_some_and(|agent| agent.token.is_none())
            || since.is_none_or(|since| now.duration_since(since) < SignedDuration::from_secs(60))
    }

    pub fn is_held(&self, now: Timestamp) -> bool {
        self.held_until > Some(now)
    }

    /// When its time is up. A hold puts that off.
    pub fn expiry(&self) -> Option<Timestamp> {
        let at = self.expires_at.filter(|_| self.phase.life() == Life::Alive)?;
        self.held_until.max(Some(at))
    }

    pub fn chore(&self) -> Option<Chore> {
        let addresses = &self.instance.as_ref()?.addresses;
        let public = addresses.iter().any(|one| one.scope == Scope::Public && one.ip.is_ipv4());
        match self.phase {
            Phase::Running | Phase::Stopped if self.regroup => Some(Chore::Regroup),
            Phase::Running | Phase::Stopped if self.wanted_options().is_some() => {
                Some(Chore::SetOptions)
            }
            Phase::Running if self.assign_address && !public => Some(Chore::AssignAddress),
            _ => None,
        }
    }

    /// What its own record says of why it waits, or of what is wrong.
    pub fn explanation(&self) -> Option<String> {
        let waiting = match self.phase {
            Phase::Emptying if self.awaits_containers => Some("its containers go first"),
            Phase::Emptying => Some("its volumes are being detached"),
            Phase::Running if self.awaits_volumes => Some("its volumes are being attached"),
            _ if self.wanted_options().is_some() => Some("its options are being changed"),
            _ => None,
        };
        let refusal = || self.options.as_ref()?.refusal.clone();
        self.message.clone().or(waiting.map(String::from)).or_else(refusal)
    }

    /// The provisioner has to follow it.
    pub fn needs_attention(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Missing | Phase::Emptying)
            || self.is_unfinished()
    }

    /// Takes it back to where it waits for a launch, or for `machine retry`.
    pub fn unplace(&mut self, phase: Phase) {
        (self.phase, self.zone, self.launch, self.instance) = (phase, None, None, None);
        (self.regroup, self.agent) = (false, None);
    }
}
