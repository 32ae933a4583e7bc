//! Sums up why things wait, one line for each cause however many machines it holds up.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use hostler_model::api::Obstacle;
use hostler_model::environment::{Environment, Reason};
use hostler_model::ids::MachineId;
use hostler_model::machine::Phase;
use hostler_store::tokens::Search;
use hostler_store::{PAGE, Result, Snapshot};

use crate::access::Reach;

const MOST_SHOWN: usize = 30;

/// With `ids`, what holds up only other machines is left out.
pub async fn obstacles(
    snapshot: &mut Snapshot,
    reach: &Reach,
    environment: &Environment,
    ids: Option<RangeInclusive<i64>>,
) -> Result<Vec<Obstacle>> {
    let name = &environment.name;
    let whole = reach.has(name, None);
    let (every, ids) = (whole && ids.is_none(), ids.unwrap_or(0..=i64::MAX));
    let concerned =
        if every { None } else { Some(specs_and_nonces(snapshot, reach, name, &ids).await?) };
    let concerns = |key: &str| concerned.as_ref().is_none_or(|keys| keys.contains(key));
    let mut reasons: Vec<(Reason, u64)> =
        environment.waiting.iter().filter(|_| whole).map(|one| (one.clone(), 0)).collect();
    for demand in snapshot.demands(name).await?.into_iter().filter(|one| concerns(&one.spec)) {
        reasons.extend(demand.waiting.map(|reason| (reason, demand.count)));
    }
    for launch in
        snapshot.open_launches(name).await?.into_iter().filter(|one| concerns(one.nonce()))
    {
        let machines = launch.content.batch().map_or(0, |_| launch.outstanding());
        reasons.extend(launch.waiting.map(|reason| (reason, machines)));
    }
    for pool in reach.pool_filters() {
        for (message, count) in snapshot.machine_messages(name, pool, &ids).await? {
            reasons.push((Reason::open_ended(message), count as u64));
        }
    }
    if whole {
        let volumes = snapshot.volume_messages(name).await?.into_iter();
        let volumes =
            volumes.map(|(message, first, count)| (message, format!("volume {first}"), count));
        for (message, first, count) in
            snapshot.stray_messages(name).await?.into_iter().chain(volumes)
        {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            reasons.push((Reason::open_ended(format!("{first}{more}: {message}")), 0));
        }
    }

    let mut obstacles: Vec<Obstacle> = Vec::new();
    for (reason, machines) in reasons {
        if let Some(same) = obstacles.iter_mut().find(|one| one.reason.message == reason.message) {
            same.machines += machines;
        } else if obstacles.len() < MOST_SHOWN {
            obstacles.push(Obstacle { environment: name.clone(), machines, reason });
        }
    }
    Ok(obstacles)
}

/// What the first waiting machines in the range wait on.
async fn specs_and_nonces(
    snapshot: &mut Snapshot,
    reach: &Reach,
    environment: &str,
    ids: &RangeInclusive<i64>,
) -> Result<HashSet<String>> {
    let search = Search {
        environments: Some([environment.into()].into()),
        pools: reach.pools.clone(),
        phases: Some(vec![Phase::Pending, Phase::Launching, Phase::Dying]),
        ..Search::default()
    };
    let machines =
        snapshot.search_machines(&search, Some(MachineId(ids.start() - 1)), PAGE).await?;
    let machines = machines.into_iter().filter(|machine| ids.contains(&machine.id.0));
    Ok(machines.map(|machine| machine.launch.unwrap_or(machine.spec)).collect())
}
