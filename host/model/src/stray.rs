//! Instances that carry the mark and serve no machine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ids::MachineId;
use crate::machine::Machine;
use crate::provider::Instance;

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
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Fate {
    /// Ours and unwanted. This record is the decision to stop it; no stop is sent without one.
    Stop,
    /// To run on unmanaged, once its mark is off. It is never stopped.
    Release,
    /// Released. The record stays, in case a list shows it with the mark again.
    Kept,
    /// It vanished, and its machine was replaced. If it returns, it is an orphan.
    Replaced,
    /// Its nonce is unknown here, or it has returned. Only `orphan stop` stops it.
    Orphan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stray {
    pub id: String,
    pub nonce: String,
    pub zone: String,
    pub instance_type: String,
    pub fate: Fate,
    pub since: Timestamp,
    /// The machine that waits for this instance to go.
    pub machine: Option<MachineId>,
    /// A list has shown it, so its absence from one means something.
    pub listed: bool,
    /// It was missing when last looked for, so it may have lost the mark.
    pub missing: bool,
    /// The cloud has accepted a call to stop it.
    pub stopped: bool,
    /// Why it is still here, where no machine says so.
    pub message: Option<String>,
    /// The environment's revision when an order last changed it.
    pub ordered: i64,
}

impl Stray {
    pub fn seen(instance: &Instance, fate: Fate, listed: bool, since: Timestamp) -> Self {
        Self {
            id: instance.id.clone(),
            nonce: instance.nonce.clone(),
            zone: instance.zone.clone(),
            instance_type: instance.instance_type.clone(),
            fate,
            since,
            machine: None,
            listed,
            missing: false,
            stopped: false,
            message: None,
            ordered: 0,
        }
    }

    /// The machine's instance, parted from it.
    pub fn of(machine: &Machine, fate: Fate, since: Timestamp) -> Option<Self> {
        let instance = machine.instance.as_ref()?;
        Some(Self {
            id: instance.id.clone(),
            nonce: instance.nonce.clone(),
            zone: machine.zone.clone().unwrap_or_default(),
            instance_type: instance.instance_type.clone(),
            fate,
            since,
            machine: Some(machine.id),
            listed: instance.listed,
            missing: machine.phase.status() == crate::machine::Status::Missing,
            stopped: false,
            message: None,
            ordered: 0,
        })
    }

    /// The provisioner has calls to make about it.
    pub fn needs_attention(&self) -> bool {
        matches!(self.fate, Fate::Stop | Fate::Release)
    }
}
