//! The records that one transaction works on, and every change that can be made to them.
//!
//! The store loads records into a ledger, pure code changes it, and the store writes what differs.

mod launches;
mod observations;
mod orders;
mod ties;
mod volume_observations;
mod volume_orders;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use observations::{Absence, GroupIds, Groups, Sighting, Stillborn};
pub use orders::{Occupancy, Removal};

use crate::environment::Environment;
use crate::event::EventKind;
use crate::ids::MachineId;
use crate::launch::Launch;
use crate::machine::Machine;
use crate::stray::Stray;
use crate::volume::Volume;

#[derive(Clone, Debug)]
pub struct Ledger {
    pub now: Timestamp,
    pub environment: Environment,
    pub machines: BTreeMap<MachineId, Machine>,
    /// By instance id.
    pub strays: BTreeMap<String, Stray>,
    /// By nonce.
    pub launches: BTreeMap<String, Launch>,
    /// By name.
    pub volumes: BTreeMap<String, Volume>,
    /// What is on those of its machines that host containers.
    pub occupancy: BTreeMap<MachineId, Occupancy>,
    pub notes: Notes,
}

/// Events in the making. What happens alike to many machines becomes one event.
#[derive(Clone, Debug, Default)]
pub struct Notes(pub BTreeMap<(EventKind, String), Vec<MachineId>>);

impl Notes {
    pub fn add(
        &mut self,
        kind: EventKind,
        message: impl Into<String>,
        machines: impl IntoIterator<Item = MachineId>,
    ) {
        self.0.entry((kind, message.into())).or_default().extend(machines);
    }
}

impl Ledger {
    pub fn new(environment: Environment, now: Timestamp) -> Self {
        Self {
            now,
            environment,
            machines: BTreeMap::new(),
            strays: BTreeMap::new(),
            launches: BTreeMap::new(),
            volumes: BTreeMap::new(),
            occupancy: BTreeMap::new(),
            notes: Notes::default(),
        }
    }

    pub fn note_environment(&mut self, message: impl Into<String>) {
        self.notes.add(EventKind::Environment, message, []);
    }

    fn forget(&mut self, id: MachineId, message: &str) {
        self.machines.remove(&id);
        self.notes.add(EventKind::Removed, message, [id]);
        self.environment.busy = true;
    }
}
