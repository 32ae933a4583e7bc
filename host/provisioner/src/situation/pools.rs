//! When each pool is next to be looked at, and the clocks that must not jump with the wall's.

use std::collections::{BTreeMap, HashMap};

use hostler_model::ids::MachineId;
use hostler_model::ports::Ports;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Wait;

/// What the environment's state allows pools and expiry to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Permits {
    /// The account is verified and audited.
    pub informed: bool,
    pub paused: bool,
    pub braked: bool,
    pub orphans: bool,
}

impl Permits {
    pub fn may_heal(self) -> bool {
        self.informed && !self.paused && !self.braked
    }

    /// Orphans mean that the records may be out of date, and so may what they say is old.
    pub fn may_roll(self) -> bool {
        self.may_heal() && !self.orphans
    }

    /// What a person has to see to.
    pub fn hindrance(self) -> Option<&'static str> {
        let hindrances = [
            (self.paused, "the environment is paused"),
            (self.braked, "the environment is braked"),
            (self.orphans, "the environment has orphans; see `hostler orphan list`"),
        ];
        hindrances.into_iter().find(|(holds, _)| *holds).map(|(_, words)| words)
    }
}

#[derive(Default)]
pub struct PoolWatch {
    pub due: Option<Instant>,
    /// Reading a large pool after every change would take time from the changes.
    pub rested: Option<Instant>,
    /// Since when each member that is not ready has had its instance.
    pub booting: HashMap<MachineId, Instant>,
    pub deaths: Option<EarlyDeaths>,
    /// Outdated members by zone. They are about to go, so new ones are spread without them.
    pub outdated_zones: BTreeMap<String, u64>,
    /// When its roll last added or removed members.
    pub stepped: Option<Instant>,
}

pub struct EarlyDeaths {
    pub times: u32,
    pub latest: Timestamp,
    /// The spec that they had.
    pub template: String,
    pub wait: Wait,
}

#[derive(Default)]
pub struct Pools {
    /// By name.
    pub watches: BTreeMap<String, PoolWatch>,
    /// By the name of the pool's group.
    pub ports: BTreeMap<String, Ports>,
    /// As when the pools were last looked at.
    pub permits: Permits,
}

impl Pools {
    pub fn end_backoffs(&mut self, now: Instant) {
        for watch in self.watches.values_mut().filter(|watch| watch.deaths.is_some()) {
            (watch.deaths, watch.due) = (None, Some(now));
        }
    }
}
