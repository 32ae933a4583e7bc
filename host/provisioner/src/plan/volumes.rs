//! Creates, attaches, detaches and deletes the volumes that are due.

use super::instances::{free_calls, looks};
use super::{Action, Plan};
use crate::situation::{Goal, Situation, Step, Wait};

pub(super) fn plan(situation: &Situation, plan: &mut Plan) {
    let volumes = &situation.volumes;
    plan.run_if_due(&volumes.audit, Action::AuditVolumes);
    plan.obstacles.extend(volumes.audit.wait());
    plan.busy |= !volumes.audit.is_idle() || volumes.agenda.is_checking();
    looks(situation, &volumes.agenda, Step::Tend, plan, |ids, verify| Action::LookAtVolumes {
        ids,
        verify,
    });
    if !volumes.agenda.is_empty() {
        plan.obstacles.extend(volumes.look_failure.iter().map(Wait::open_ended));
    }
    if situation.environment.paused {
        return;
    }
    let free = volumes.agenda.queue(Step::Tend).filter(|(_, id, _)| !volumes.calling.contains(*id));
    for (due, id, task) in free.take(free_calls(&volumes.agenda, Step::Tend)) {
        if let Goal::Volume(call) = &task.goal
            && plan.is_due(Some(due))
        {
            plan.actions.push(Action::CallVolume { id: id.into(), call: call.clone() });
        }
    }
}

/// `starts` is how many launches may still be opened.
pub(super) fn create(situation: &Situation, plan: &mut Plan, mut starts: usize) {
    let volumes = &situation.volumes;
    let Some(zone) = volumes.pending.iter().next().and_then(|_| usual_zone(situation)) else {
        return;
    };
    if volumes.creating.failures() > 0 {
        let probing = situation
            .flights
            .values()
            .any(|one| one.content.batch().is_none() && one.job.is_running());
        starts = starts.min((!probing && plan.is_due(volumes.creating.next())).into());
    }
    if starts > 0 {
        plan.actions.push(Action::CreateVolumes { most: starts, zone });
    }
}

/// For a volume with neither a zone nor a machine: where it is likeliest to be attached.
fn usual_zone(situation: &Situation) -> Option<String> {
    let (machines, allowed) =
        (situation.census.by_zone(), &situation.configured.config.constraints.zones);
    let is_allowed = |zone: &str| allowed.iter().any(|one| one.eq_ignore_ascii_case(zone));
    let zones = situation.catalog.as_ref()?.zones().into_iter().rev();
    zones.max_by_key(|zone| (is_allowed(zone), machines.get(*zone))).map(String::from)
}
