//! Counts that are kept up to date with every change, so that no one has to count a fleet.

use std::collections::BTreeMap;

use crate::machine::{Machine, Phase, Status};
use crate::stray::Fate;
use crate::volume::{Headway, Role};

/// What machines are counted by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// Empty until the machine is placed.
    pub zone: String,
    pub phase: Phase,
    pub has_chore: bool,
    pub awaits_agent: bool,
}

impl Slot {
    pub fn of(machine: &Machine) -> Self {
        let zone = machine.zone.clone().unwrap_or_default();
        Self {
            zone,
            phase: machine.phase,
            has_chore: machine.is_unfinished(),
            awaits_agent: machine.awaits_agent(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.phase.is_settled() && !self.has_chore
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub machines: BTreeMap<Slot, u64>,
    pub strays: BTreeMap<Fate, u64>,
    pub volumes: BTreeMap<(Role, Headway), u64>,
}

impl Census {
    pub fn count(&self, matches: impl Fn(&Slot) -> bool) -> u64 {
        self.machines.iter().filter(|(slot, _)| matches(slot)).map(|(_, count)| count).sum()
    }

    pub fn total(&self) -> u64 {
        self.count(|_| true)
    }

    pub fn strays(&self, fate: Fate) -> u64 {
        self.strays.get(&fate).copied().unwrap_or(0)
    }

    pub fn volumes(&self, matches: impl Fn(Role, Headway) -> bool) -> u64 {
        let matching = self.volumes.iter().filter(|((role, headway), _)| matches(*role, *headway));
        matching.map(|(_, count)| count).sum()
    }

    /// Orphans are not the environment's to keep or to delete.
    pub fn own_volumes(&self) -> u64 {
        self.volumes(|role, _| role != Role::Orphan)
    }

    /// Instances that are being stopped or released.
    pub fn leaving(&self) -> u64 {
        self.strays(Fate::Stop) + self.strays(Fate::Release)
    }

    /// Instances with the mark that are, or may be, alive.
    pub fn live(&self) -> u64 {
        self.count(|slot| slot.phase.holds_instance()) + self.leaving() + self.strays(Fate::Orphan)
    }

    pub fn by_status(&self) -> BTreeMap<Status, u64> {
        let mut counts = BTreeMap::new();
        for (slot, count) in &self.machines {
            *counts.entry(slot.phase.status()).or_default() += count;
        }
        counts
    }

    /// Machines that have an instance or are getting one, by zone.
    pub fn by_zone(&self) -> BTreeMap<String, u64> {
        let mut counts = BTreeMap::new();
        for (slot, count) in &self.machines {
            if slot.phase.holds_instance() || slot.phase == Phase::Launching {
                *counts.entry(slot.zone.clone()).or_default() += count;
            }
        }
        counts
    }
}
