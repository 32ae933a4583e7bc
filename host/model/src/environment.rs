//! What is stored of an environment: one account and region of one cloud.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ids::MachineId;
use crate::ports::Ports;

/// Why something waits, and when it is next tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reason {
    pub message: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

impl Reason {
    pub fn open_ended(message: impl Into<String>) -> Self {
        Self { message: message.into(), until: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    /// With the latest failure, if there was one.
    Connecting(Option<String>),
    Ready,
    /// The credential is refused. It is tried again and again.
    Refused(String),
    /// The credential reaches this account, and not the pinned one.
    Elsewhere(String),
}

/// Guards against a cloud that seems to have lost many instances at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Brake {
    #[default]
    Armed,
    /// No absent instance counts as gone.
    Held,
    /// A person has said that the loss is real.
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EnvironmentState {
    Connecting,
    Ready,
    Suspended,
    Paused,
    Braked,
    Destroying,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    pub name: String,
    /// Unique for all time, and put on everything that is made in the cloud.
    pub mark: String,
    pub provider: String,
    /// What `identify` said at first contact.
    pub identity: Option<String>,
    pub health: Health,
    pub paused: bool,
    pub brake: Brake,
    pub destroying: bool,
    /// Destroyed by force, so it may leave the configuration with instances still to stop.
    pub abandoned: bool,
    /// Open on every machine.
    pub ports: Ports,
    /// Counts orders, so that the provisioner can read just those that are new.
    pub revision: i64,
    /// The revision of the latest order to try everything again now.
    pub resumed: i64,
    /// The same, for an order that ends backoffs and asks for no audit.
    pub retried: i64,
    /// The revision of the latest `env check`, which may have learnt what the provisioner has not.
    pub checked: i64,
    /// Set with any change that may leave work beyond its machines, and cleared by the
    /// provisioner when there is none.
    pub busy: bool,
    pub waiting: Vec<Reason>,
    /// What carries the mark and could not be deleted.
    pub leftovers: Vec<String>,
    /// Firewall groups that kept instances or orphans are in. Nothing waits for these to go.
    pub spared_groups: BTreeSet<String>,
    /// It has had a volume. Until then, the cloud is not asked about any.
    pub uses_volumes: bool,
    /// Set where it is that of one machine's containers.
    pub host: Option<MachineId>,
    /// Whether its host's environment was paused when last looked at. It follows a change of that.
    pub host_paused: bool,
    pub containers_added: i64,
    /// Changes when a loop takes it over, and when it is restored. An earlier loop then cannot write.
    pub epoch: i64,
}

impl Environment {
    pub fn new(name: &str, provider: &str, mark: String) -> Self {
        Self {
            name: name.into(),
            mark,
            provider: provider.into(),
            identity: None,
            health: Health::Connecting(None),
            paused: false,
            brake: Brake::Armed,
            destroying: false,
            abandoned: false,
            ports: Ports::default(),
            revision: 0,
            resumed: 0,
            retried: 0,
            checked: 0,
            busy: true,
            waiting: Vec::new(),
            leftovers: Vec::new(),
            spared_groups: BTreeSet::new(),
            uses_volumes: false,
            host: None,
            host_paused: false,
            containers_added: 0,
            epoch: 0,
        }
    }

    /// The state that a person most needs to know of, and what to do about it.
    pub fn state(&self) -> (EnvironmentState, Option<String>) {
        let resume = format!("`hostler env resume {}`", self.name);
        let (state, message) = match &self.health {
            Health::Refused(cause) => (
                EnvironmentState::Suspended,
                format!("{cause} (it resumes by itself once the cloud accepts the credential)"),
            ),
            Health::Elsewhere(found) => (
                EnvironmentState::Suspended,
                format!(
                    "the credential reaches account {found}, but this environment is in {}; restore \
                     the credential or, once it holds nothing, move it with {resume}",
                    self.identity.as_deref().unwrap_or_default()
                ),
            ),
            _ if self.paused => {
                (EnvironmentState::Paused, format!("nothing changes in the cloud until {resume}"))
            }
            Health::Connecting(failure) => return (EnvironmentState::Connecting, failure.clone()),
            Health::Ready if self.destroying => return (EnvironmentState::Destroying, None),
            Health::Ready if self.brake == Brake::Held => (
                EnvironmentState::Braked,
                format!("many instances went missing at once; none counts as gone until {resume}"),
            ),
            Health::Ready => return (EnvironmentState::Ready, None),
        };
        (state, Some(message))
    }

    /// Why nothing can be started or stopped, if that is so.
    pub fn hindrance(&self) -> Option<Reason> {
        let (state, message) = self.state();
        let detail = message.map(|message| format!(": {message}")).unwrap_or_default();
        (self.paused || self.health != Health::Ready)
            .then(|| Reason::open_ended(format!("environment {} is {state}{detail}", self.name)))
    }
}
