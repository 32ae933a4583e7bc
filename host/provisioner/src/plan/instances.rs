//! Batches the calls about instances that are due.

use std::time::Duration;

use super::{Action, Plan};
use crate::situation::{Agenda, Goal, Situation, Step, Task, Wait};

const CALLS_PER_STEP: usize = 6;
/// Look-ups that are due this close together share a call.
const LOOK_TOGETHER: Duration = Duration::from_millis(400);
/// How long a part batch of look-ups waits for starts and stops that will add to it.
const LOOK_PATIENCE: Duration = Duration::from_secs(1);
/// How many chores are considered in one plan.
const CHORES_CONSIDERED: usize = 1000;

pub(super) fn plan(situation: &Situation, plan: &mut Plan) {
    looks(situation, &situation.agenda, Step::Stop, plan, |ids, verify| Action::Look {
        ids,
        verify,
    });
    if !situation.agenda.is_empty() {
        plan.obstacles.extend(situation.look_failure.iter().map(Wait::open_ended));
    }
    plan.busy |= situation.agenda.is_checking();
    if situation.environment.paused {
        return;
    }
    for batch in batches(situation, &situation.agenda, plan, Step::Stop, Duration::ZERO) {
        plan.actions.push(Action::Stop(ids(&batch)));
    }
    for batch in batches(situation, &situation.agenda, plan, Step::Release, Duration::ZERO) {
        plan.actions.push(Action::Release(ids(&batch)));
    }
    chores(situation, plan);

    let timeout = situation.configured.config.detach_timeout;
    let emptying = situation.emptying.iter().take(CHORES_CONSIDERED);
    let overdue = emptying.take_while(|(_, since)| plan.is_due(Some(*since + timeout))).count();
    plan.actions.extend((overdue > 0).then_some(Action::StopWaitingToEmpty(overdue)));
}

fn ids(batch: &[(&str, &Task)]) -> Vec<String> {
    batch.iter().map(|(id, _)| (*id).to_owned()).collect()
}

pub(super) fn free_calls(agenda: &Agenda, step: Step) -> usize {
    CALLS_PER_STEP.saturating_sub(agenda.calls_in_flight(step))
}

/// Each batch starts with a task that is due, and is filled with those due within `slack`.
fn batches<'a>(
    situation: &Situation,
    agenda: &'a Agenda,
    plan: &mut Plan,
    step: Step,
    slack: Duration,
) -> Vec<Vec<(&'a str, &'a Task)>> {
    let mut queue = agenda.queue(step).peekable();
    let mut batches = Vec::new();
    while batches.len() < free_calls(agenda, step)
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

/// `feeder` is the step whose calls end in more look-ups.
pub(super) fn looks(
    situation: &Situation,
    agenda: &Agenda,
    feeder: Step,
    plan: &mut Plan,
    action: fn(Vec<String>, bool) -> Action,
) {
    let more_coming = situation.starts_in_flight + agenda.calls_in_flight(feeder) > 0;
    let overdue = agenda.queue(Step::Look).next().map(|(due, ..)| due + LOOK_PATIENCE);
    for batch in batches(situation, agenda, plan, Step::Look, LOOK_TOGETHER) {
        let full = batch.len() == situation.configured.manifest.id_batch as usize;
        if full || !more_coming || plan.is_due(overdue) {
            let verify = batch.iter().any(|(_, task)| task.absence_matters());
            plan.actions.push(action(ids(&batch), verify));
        }
    }
}

fn chores(situation: &Situation, plan: &mut Plan) {
    let mut free = free_calls(&situation.agenda, Step::Tend);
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
            Goal::SetOptions(options) => Action::SetOptions { id, options: options.clone() },
            _ => Action::AssignAddress { id },
        };
        plan.actions.push(action);
        free -= 1;
    }
}
