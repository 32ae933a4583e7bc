//! The volumes that calls are still to be made about.

use std::collections::{HashSet, VecDeque};
use std::hash::Hash;

use tokio::time::Instant;

use super::{Agenda, Job};

/// First come, first served, and each only once.
pub struct Line<T> {
    waiting: VecDeque<(T, Instant)>,
    members: HashSet<T>,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), members: HashSet::new() }
    }
}

impl<T: Clone + Eq + Hash> Line<T> {
    pub fn join(&mut self, member: T, now: Instant) {
        if self.members.insert(member.clone()) {
            self.waiting.push_back((member, now));
        }
    }

    /// Each with when it joined.
    pub fn iter(&self) -> impl Iterator<Item = &(T, Instant)> {
        self.waiting.iter()
    }

    pub fn take(&mut self, count: usize) -> Vec<T> {
        let taken = self.waiting.drain(..count.min(self.waiting.len())).map(|(member, _)| member);
        taken.inspect(|member| _ = self.members.remove(member)).collect()
    }
}

#[derive(Default)]
pub struct Volumes {
    /// The names of those to create. One may have been removed since it joined.
    pub pending: Line<String>,
    /// While the cloud refuses to create volumes, they are tried one at a time.
    pub creating: Job,
    /// By the cloud's id.
    pub agenda: Agenda,
    /// The ids in a call that changes them. A detach must not overtake an attach.
    pub calling: HashSet<String>,
    pub audit: Job,
    /// Why the latest look-up by id failed, if it did.
    pub look_failure: Option<String>,
}

impl Volumes {
    pub fn try_again(&mut self, now: Instant) {
        self.creating = Job::default();
        self.agenda.hasten(now);
        self.audit.hasten(now);
    }
}
