//! Settles the launches that are in doubt, and opens new ones for pending machines.

use std::collections::BTreeMap;

use hostler_model::catalog::InstanceType;
use hostler_model::manifest::Feature;
use hostler_model::pool;
use hostler_model::spec::Spot;

use super::placement::{self, Choice};
use super::{Action, Placement, Plan, firewall};
use crate::situation::{LOOKS_TO_BELIEVE, Situation, Wait, Want};

pub(super) const MAX_STARTS: usize = 8;
const INHERITED: &str =
    "another server's open launches wait until its calls must have ended (`call-timeout`)";

/// What is left to hand out in this plan.
struct Budget {
    starts: usize,
    instances: u64,
    /// Machines by zone, with those placed so far.
    zones: BTreeMap<String, u64>,
}

pub(super) fn plan(situation: &Situation, plan: &mut Plan) {
    let expected: u64 = situation.batches().map(|(flight, _)| flight.outstanding).sum();
    let most = situation.configured.config.max_machines;
    let mut budget = Budget {
        starts: MAX_STARTS.saturating_sub(situation.starts_in_flight),
        instances: most.saturating_sub(situation.census.live() + expected),
        zones: situation.census.by_zone(),
    };
    settle_flights(situation, plan, &mut budget);
    if situation.environment.paused {
        return;
    }
    for want in &situation.wants {
        if let Err(wait) = place(situation, want, plan, &mut budget) {
            plan.is_due(wait.until);
            plan.waits.insert(want.demand.spec.clone(), wait);
        }
    }
    super::volumes::create(situation, plan, budget.starts);
}

fn settle_flights(situation: &Situation, plan: &mut Plan, budget: &mut Budget) {
    for (nonce, flight) in &situation.flights {
        if !plan.is_due(flight.job.next()) {
            if flight.quiet_since > plan.now
                && !plan.obstacles.iter().any(|one| one.message == INHERITED)
            {
                plan.obstacles
                    .push(Wait { message: INHERITED.into(), until: Some(flight.quiet_since) });
            }
            continue;
        }
        let nonce = nonce.clone();
        if !flight.replays(plan.now) {
            let settled =
                plan.now >= flight.quiet_since + situation.configured.config.missing_after;
            let last =
                flight.declared_complete || (settled && flight.searches + 1 >= LOOKS_TO_BELIEVE);
            plan.actions.push(Action::Search { nonce, last });
        } else if budget.starts > 0 && !situation.environment.paused {
            budget.starts -= 1;
            plan.actions.push(Action::Replay { nonce });
        }
    }
}

fn place(
    situation: &Situation,
    want: &Want,
    plan: &mut Plan,
    budget: &mut Budget,
) -> Result<(), Wait> {
    let spec = &want.demand.spec;
    let candidates = match &want.candidates {
        None => return Ok(()),
        Some(Ok(candidates)) => candidates,
        Some(Err(cause)) => {
            plan.actions.push(Action::Refuse { spec: spec.clone(), cause: cause.to_string() });
            return Ok(());
        }
    };
    let setback = situation.hindrances.setbacks.get(spec);
    if let Some(setback) = setback {
        let probing =
            situation.batches().any(|(flight, one)| one.spec == *spec && flight.job.is_running());
        match &setback.wait {
            Some(wait) if probing || setback.is_waiting(plan.now) => return Err(wait.clone()),
            None if probing => return Ok(()),
            _ => {}
        }
    }
    if budget.instances == 0 {
        let most = situation.configured.config.max_machines;
        return Err(Wait::open_ended(format!(
            "the environment is at its limit, max-machines = {most}"
        )));
    }
    let machines = want.pool_zones.clone().unwrap_or_else(|| budget.zones.clone());
    let choose = |spot| {
        placement::choose(situation, candidates, spot, &machines, plan.now).map(|one| (one, spot))
    };
    let (Choice { instance_type, zones, batch }, spot) = match want.spec.spot {
        Spot::Only => choose(true),
        Spot::Prefer if situation.configured.manifest.has(Feature::Spot) => {
            choose(true).or_else(|_| choose(false))
        }
        _ => choose(false),
    }?;
    // Asked for together, so that neither waits for the other.
    let image = image(situation, want, instance_type, plan);
    let named =
        want.spec.pool.as_deref().map(pool::group).into_iter().chain(want.spec.ports.group());
    let groups = firewall::ready_groups(situation, &named.collect::<Vec<_>>());
    let (image, groups) = (image?, groups?);

    let limits = [batch, setback.and_then(|setback| setback.batch)];
    let largest =
        limits.into_iter().flatten().fold(situation.configured.manifest.start_batch, u32::min);
    let one_at_a_time = batch.is_some() || setback.is_some();
    let starts = if one_at_a_time { budget.starts.min(1) } else { budget.starts };
    let shares = placement::spread(want.demand.count.min(budget.instances), &zones, &machines);
    for (zone, count) in placement::batches(shares, largest).take(starts) {
        budget.starts -= 1;
        budget.instances -= u64::from(count);
        *budget.zones.entry(zone.into()).or_default() += u64::from(count);
        plan.actions.push(Action::Launch(Box::new(Placement {
            spec: spec.clone(),
            count,
            spot,
            zone: zone.into(),
            instance_type: instance_type.clone(),
            image: image.clone(),
            groups: groups.clone(),
        })));
    }
    Ok(())
}

fn image(
    situation: &Situation,
    want: &Want,
    chosen: &InstanceType,
    plan: &mut Plan,
) -> Result<String, Wait> {
    let (image, arch) = (want.spec.image.clone(), chosen.hardware.arch.clone());
    let known = situation.images.get(&(image.clone(), arch.clone()));
    if let Some((id, stale)) = known.and_then(|known| known.found.as_ref())
        && *stale > plan.now
    {
        return Ok(id.clone());
    }
    let find = Action::FindImage { image, arch };
    let due = known.is_none_or(|known| known.job.is_idle() || plan.is_due(known.job.next()));
    if due && !plan.actions.contains(&find) {
        plan.actions.push(find);
    }
    let failure = known.and_then(|known| known.job.wait());
    Err(failure.unwrap_or_else(|| Wait::open_ended("looking up its image")))
}
