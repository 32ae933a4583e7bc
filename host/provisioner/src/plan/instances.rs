//! Batches the calls about instances that are due.

use std::time::Duration;

use super::{Action, Plan};
use crate::situation::{Goal, Situation, Step, Task, Wait};

const CALLS_PER_STEP: usize = 6;
/// Look-ups that are due this close together share a call.
const LOOK_TOGETHER: Duration = Duration::from_millis(400);
/// How long a part batch of look-ups waits for starts and stops that will add to it.
const LOOK_PATIENCE: Duration = Duration::from_secs(1);
/// How many chores are considered in one plan.
const CHORES_CONSIDERED: usize = 1000;

pub(super) fn plan(situation: &Situation, plan: &mut Plan) {
    looks(situation, plan);
    if !situation.agenda.is_empty() {
        plan.obstacles.extend(situation.look_failure.iter().map(Wait::open_ended));
    }
    plan.busy |= situation.agenda.is_checking();
    if situation.environment.paused {
        return;
    }
    for batch in batches(situation, plan, Step::Stop, Duration::ZERO) {
        plan.actions.push(Action::Stop(ids(&batch)));
    }
    for batch in batches(situation, plan, Step::Release, Duration::ZERO) {
        plan.actions.push(Action::Release(ids(&batch)));
    }
    chores(situation, plan);
}

fn ids(batch: &[(&str, &Task)]) -> Vec<String> {
    batch.iter().map(|(id, _)| (*id).to_owned()).collect()
}

fn free_calls(situation: &Situation, step: Step) -> usize {
    CALLS_PER_STEP.saturating_sub(situation.agenda.calls_in_flight(step))
}

/// Each batch starts with a task that is due, and is filled with those due within `slack`.
fn batches<'a>(
    situation: &'a Situation,
    plan: &mut Plan,
    step: Step,
    slack: Duration,
) -> Vec<Vec<(&'a str, &'a Task)>> {
    let mut queue = situation.agenda.queue(step).peekable();
    let mut batches = Vec::new();
    while batches.len() < free_calls(situation, step)
        && plan.is_due(queue.peek().map(|(due, ..)| *due))
    {
        let (mut batch, mut room) = (Vec::new(), situation.configured.manifest.id_batch as usize);
        let limit = |task: &Task| task.largest_batch(step);
        while let Some((_, id, task)) = queue.next_if(|(due, _, task)| {
            *due <= plan.now + slack && batch.len() < room.min(limit(task))
        }) {
            room = room.min(limit(task));
            batch.push((id, task));
        }
        batches.push(batch);
    }
    batches
}

fn looks(situation: &Situation, plan: &mut Plan) {
    let more_coming = situation.starts_in_flight + situation.agenda.calls_in_flight(Step::Stop) > 0;
    let overdue = situation.agenda.queue(Step::Look).next().map(|(due, ..)| due + LOOK_PATIENCE);
    for batch in batches(situation, plan, Step::Look, LOOK_TOGETHER) {
        let full = batch.len() == situation.configured.manifest.id_batch as usize;
        if full || !more_coming || plan.is_due(overdue) {
            let verify = batch.iter().any(|(_, task)| task.absence_matters());
            plan.actions.push(Action::Look { ids: ids(&batch), verify });
        }
    }
}

fn chores(situation: &Situation, plan: &mut Plan) {
    let mut free = free_calls(situation, Step::Tend);
    for (due, id, task) in situation.agenda.queue(Step::Tend).take(CHORES_CONSIDERED) {
        if free == 0 || !plan.is_due(Some(due)) {
            break;
        }
        let id = id.to_owned();
        let action = match &task.goal {
            Goal::Regroup { .. } if !situation.configured.manages_ports() => {
                Action::Regroup { id, join: Vec::new(), leave: Vec::new() }
            }
            Goal::Regroup { named, present } => {
                // Joining a group before it has its rules would close ports for a moment.
                let ready = super::firewall::ready_groups(situation, named).is_ok();
                match situation.firewall.ids.difference(named, present).filter(|_| ready) {
                    Some((join, leave)) => Action::Regroup { id, join, leave },
                    None => continue,
                }
            }
            _ => Action::AssignAddress { id },
        };
        plan.actions.push(action);
        free -= 1;
    }
}
