//! The instances, or the volumes, that calls are still to be made about, each with its next step and when.
//!
//! Every task goes round the same cycle: act, look at the result, and act again if need be.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use hostler_model::machine::{Chore, Machine, Phase};
use hostler_model::manifest::Object;
use hostler_model::stray::{Fate, Stray};
use hostler_model::volume::VolumeCall;
use tokio::time::Instant;

use super::LOOKS_TO_BELIEVE;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    /// See it run, return, or be gone.
    Watch,
    /// Look once, since an audit did not show it.
    Check,
    Stop,
    Release,
    AssignAddress,
    Regroup {
        named: Vec<String>,
        present: Vec<String>,
    },
    SetOptions(Object),
    Volume(VolumeCall),
}

impl Goal {
    pub fn of_machine(machine: &Machine) -> Option<Self> {
        let instance = machine.instance.as_ref()?;
        Some(match machine.chore() {
            None => {
                matches!(machine.phase, Phase::Starting | Phase::Missing).then_some(Self::Watch)?
            }
            Some(Chore::SetOptions) => Self::SetOptions(machine.wanted_options()?.clone()),
            Some(Chore::AssignAddress) => Self::AssignAddress,
            Some(Chore::Regroup) => {
                Self::Regroup { named: machine.groups(), present: instance.groups.clone() }
            }
        })
    }

    pub fn of_stray(stray: &Stray) -> Option<Self> {
        match stray.fate {
            Fate::Stop => Some(Self::Stop),
            Fate::Release => Some(Self::Release),
            Fate::Kept | Fate::Replaced | Fate::Orphan => None,
        }
    }

    fn act(&self) -> Step {
        match self {
            Self::Watch | Self::Check => Step::Look,
            Self::Stop => Step::Stop,
            Self::Release => Step::Release,
            Self::AssignAddress | Self::Regroup { .. } | Self::SetOptions(_) | Self::Volume(_) => {
                Step::Tend
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Look,
    Stop,
    Release,
    Tend,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub goal: Goal,
    /// A list has shown the instance.
    pub listed: bool,
    /// The largest batch to act on it in. It halves when a whole batch is refused, which closes
    /// in on a bad id.
    act_batch: usize,
    /// The same for look-ups, until one works.
    look_batch: usize,
    /// When it got this goal.
    pub since: Instant,
    /// Times round the cycle.
    pub rounds: u32,
    /// Since when, and in how many good look-ups.
    absent: Option<(Instant, u32)>,
    place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Queued(Step, Instant),
    /// In the call with this ticket. A report with another ticket is about an earlier goal.
    Called(u64),
}

impl Task {
    pub fn largest_batch(&self, step: Step) -> usize {
        if step == Step::Look { self.look_batch } else { self.act_batch }
    }

    /// Whether one more absence would change its record.
    pub fn absence_matters(&self) -> bool {
        self.listed || self.absent.is_some_and(|(_, looks)| looks + 1 >= LOOKS_TO_BELIEVE)
    }

    fn pause(&self) -> Duration {
        let longest = Duration::from_secs(if self.rounds < 30 { 10 } else { 60 });
        Duration::from_millis(500).mul_f64(1.5_f64.powi(self.rounds.min(20) as i32)).min(longest)
    }
}

#[derive(Default)]
pub struct Agenda {
    tasks: HashMap<Arc<str>, Task>,
    queues: [BTreeSet<(Instant, Arc<str>)>; 4],
    calls: [usize; 4],
    checks: usize,
    tickets: u64,
}

impl Agenda {
    /// The tasks that wait for this step, the soonest first.
    pub fn queue(&self, step: Step) -> impl Iterator<Item = (Instant, &str, &Task)> {
        self.queues[step as usize].iter().map(|(due, id)| (*due, &**id, &self.tasks[id]))
    }

    pub fn calls_in_flight(&self, step: Step) -> usize {
        self.calls[step as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// An audit's findings are still being followed up.
    pub fn is_checking(&self) -> bool {
        self.checks > 0
    }

    pub fn goal(&self, id: &str) -> Option<&Goal> {
        self.tasks.get(id).map(|task| &task.goal)
    }

    pub fn task(&self, id: &str) -> Option<&Task> {
        self.tasks.get(id)
    }

    fn take(&mut self, id: &str) -> Option<(Arc<str>, Task)> {
        let (id, task) = self.tasks.remove_entry(id)?;
        self.checks -= usize::from(task.goal == Goal::Check);
        if let Place::Queued(step, due) = task.place {
            self.queues[step as usize].remove(&(due, id.clone()));
        }
        Some((id, task))
    }

    fn put(&mut self, id: Arc<str>, task: Task) {
        if let Place::Queued(step, due) = task.place {
            self.queues[step as usize].insert((due, id.clone()));
        }
        self.checks += usize::from(task.goal == Goal::Check);
        self.tasks.insert(id, task);
    }

    fn change(&mut self, id: &str, change: impl FnOnce(&mut Task)) {
        if let Some((id, mut task)) = self.take(id) {
            change(&mut task);
            self.put(id, task);
        }
    }

    pub fn forget(&mut self, id: &str) {
        self.take(id);
    }

    /// Sets an instance's goal. The same goal keeps its schedule, and a new one starts now.
    pub fn pursue(&mut self, id: &str, goal: Goal, listed: bool, look_first: bool, now: Instant) {
        if let Some(task) = self.tasks.get_mut(id).filter(|task| task.goal == goal) {
            task.listed = listed;
            return;
        }
        let absent = self.take(id).and_then(|(_, task)| task.absent);
        let place = Place::Queued(if look_first { Step::Look } else { goal.act() }, now);
        self.put(
            id.into(),
            Task {
                goal,
                listed,
                act_batch: usize::MAX,
                look_batch: usize::MAX,
                since: now,
                rounds: 0,
                absent,
                place,
            },
        );
    }

    pub fn hasten(&mut self, now: Instant) {
        let ids: Vec<_> = self.queues.iter().flatten().map(|(_, id)| id.clone()).collect();
        for id in ids {
            self.change(&id, |task| {
                if let Place::Queued(_, due) = &mut task.place {
                    *due = now.min(*due);
                }
            });
        }
    }

    /// Takes the tasks into a call, and gives its ticket.
    pub fn begin(&mut self, step: Step, ids: &[String]) -> u64 {
        self.tickets += 1;
        self.calls[step as usize] += 1;
        let ticket = self.tickets;
        ids.iter().for_each(|id| self.change(id, |task| task.place = Place::Called(ticket)));
        ticket
    }

    pub fn end(&mut self, step: Step) {
        self.calls[step as usize] -= 1;
    }

    fn after(&mut self, id: &str, ticket: u64, change: impl FnOnce(&mut Task)) {
        if self.tasks.get(id).is_some_and(|task| task.place == Place::Called(ticket)) {
            self.change(id, change);
        }
    }

    /// `shrink_to` is for an instance whose whole batch was refused.
    pub fn acted(&mut self, id: &str, ticket: u64, shrink_to: Option<usize>, now: Instant) {
        self.after(id, ticket, |task| {
            task.act_batch = shrink_to.unwrap_or(task.act_batch);
            task.place = match task.goal {
                // A released instance is in no list, so there is nothing to look at.
                Goal::Release => Place::Queued(Step::Release, now + task.pause()),
                // An address takes a moment to show.
                Goal::AssignAddress => Place::Queued(Step::Look, now + task.pause()),
                _ => Place::Queued(Step::Look, now),
            };
            task.rounds += 1;
        });
    }

    pub fn seen(&mut self, id: &str) {
        if let Some(task) = self.tasks.get_mut(id) {
            (task.absent, task.look_batch) = (None, usize::MAX);
        }
    }

    pub fn shrink_looks(&mut self, ids: &[String]) {
        for id in ids {
            if let Some(task) = self.tasks.get_mut(id.as_str()) {
                task.look_batch = ids.len().div_ceil(2);
            }
        }
    }

    /// Counts an absence from a good look-up, and tells whether it has lasted. None where the
    /// look-up was made for an earlier goal.
    pub fn missed(
        &mut self,
        id: &str,
        ticket: u64,
        began: Instant,
        patience: Duration,
    ) -> Option<bool> {
        let task = self.tasks.get_mut(id).filter(|task| task.place == Place::Called(ticket))?;
        let (since, looks) = task.absent.get_or_insert((began, 0));
        *looks += 1;
        task.look_batch = usize::MAX;
        Some(*looks >= LOOKS_TO_BELIEVE && began >= *since + patience)
    }

    /// `act_again` is false where it was absent or is changing by itself, or the look-up failed.
    pub fn looked(
        &mut self,
        id: &str,
        ticket: u64,
        act_again: bool,
        patience: Duration,
        now: Instant,
    ) {
        self.after(id, ticket, |task| {
            let step = if act_again { task.goal.act() } else { Step::Look };
            // The first act comes at once, where the task began with a look.
            let first_act = step != Step::Look && task.rounds == 0;
            let mut due = if first_act { now } else { now + task.pause() };
            if let Some(deadline) =
                task.absent.map(|(since, _)| since + patience).filter(|at| *at > now)
            {
                due = due.min(deadline);
            }
            task.rounds += 1;
            task.place = Place::Queued(step, due);
        });
    }
}
