//! The environment's firewall groups, as last seen. Calls about them go one at a time, so a list
//! is never older than a write.

use std::collections::BTreeMap;

use hostler_model::ledger::GroupIds;
use hostler_model::provider::{ErrorKind, Group};
use tokio::time::Instant;

use super::Job;

pub struct Firewall {
    /// In order of id. None until they have been listed.
    groups: Option<Vec<Group>>,
    pub ids: GroupIds,
    pub list: Job,
    pub writing: bool,
    /// Groups that were written to and are not yet seen to be right, by name.
    pub attempts: BTreeMap<String, Job>,
    /// Groups that would not be deleted, by id.
    pub deletions: BTreeMap<String, Deletion>,
}

pub struct Deletion {
    pub job: Job,
    pub kind: ErrorKind,
}

impl Firewall {
    pub fn new(now: Instant) -> Self {
        Self {
            groups: None,
            ids: GroupIds::default(),
            list: Job::due(now),
            writing: false,
            attempts: BTreeMap::new(),
            deletions: BTreeMap::new(),
        }
    }

    pub fn groups(&self) -> Option<&[Group]> {
        self.groups.as_deref()
    }

    /// The group in use for this name.
    pub fn group(&self, name: &str) -> Option<&Group> {
        let id = self.ids.chosen.get(name)?;
        let groups = self.groups()?;
        groups.get(groups.binary_search_by(|group| group.id.cmp(id)).ok()?)
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Vec<Group>)) {
        let groups = self.groups.get_or_insert_default();
        change(groups);
        groups.sort_by(|one, other| one.id.cmp(&other.id));
        groups.dedup_by(|one, other| one.id == other.id);
        let GroupIds { chosen, ours } = &mut self.ids;
        *ours = groups.iter().map(|group| group.id.clone()).collect();
        // Where names may repeat, a lost reply can leave twins. The one in use stays in use.
        chosen.retain(|_, id| ours.contains(id));
        for group in groups {
            chosen.entry(group.name.clone()).or_insert_with(|| group.id.clone());
        }
        self.deletions.retain(|id, _| ours.contains(id));
    }

    pub fn try_again(&mut self, now: Instant) {
        self.list.hasten(now);
        self.attempts.clear();
        self.deletions.clear();
    }
}
