//! The choice of type and zones.

use std::collections::BTreeMap;

use hostler_model::catalog::InstanceType;
use hostler_model::machine::Phase;
use hostler_model::text::some_of;
use tokio::time::Instant;

use crate::situation::{Situation, Wait};

pub struct Choice<'a> {
    pub instance_type: &'a InstanceType,
    pub zones: Vec<&'a str>,
    /// Set where a larger batch did not fit, and a smaller one is to be tried.
    pub batch: Option<u32>,
}

/// The cheapest type that has capacity in some allowed zone. Zones with no known shortage come
/// first, then smaller batches where a large one did not fit, and only then the next type.
pub fn choose<'a>(
    situation: &Situation,
    candidates: &'a [InstanceType],
    spot: bool,
    machines: &BTreeMap<String, u64>,
    now: Instant,
) -> Result<Choice<'a>, Wait> {
    let mut soonest = None;
    for instance_type in candidates {
        let shortage = |zone| situation.hindrances.shortage(zone, &instance_type.name, spot, now);
        let zones = instance_type.zones.iter().map(String::as_str);
        let open: Vec<_> = zones.clone().filter(|zone| shortage(zone).is_none()).collect();
        if !open.is_empty() {
            return Ok(Choice { instance_type, zones: open, batch: None });
        }
        let short: Vec<_> = zones.filter_map(|zone| Some((zone, shortage(zone)?))).collect();
        let tight = short.iter().filter(|(_, shortage)| shortage.batch > 0);
        // Some clouds accept a launch and fail it later, so the last try has to be seen out.
        let quiet = tight.clone().filter(|(zone, _)| !is_starting(situation, zone));
        if let Some((zone, shortage)) = quiet.min_by_key(|(zone, _)| machines.get(*zone)) {
            return Ok(Choice { instance_type, zones: vec![zone], batch: Some(shortage.batch) });
        }
        if let Some((_, shortage)) = tight.clone().next() {
            return Err(Wait::open_ended(format!("trying smaller batches: {}", shortage.message)));
        }
        let shortages = short.into_iter().map(|(_, shortage)| shortage);
        soonest = shortages.chain(soonest).min_by_key(|shortage| shortage.until);
    }
    let types = some_of(candidates.iter().map(|one| &one.name), 5);
    let cause = soonest.map_or("", |shortage| &shortage.message);
    let message = format!("no allowed zone has capacity for {types}: {cause}");
    Err(Wait { message, until: soonest.map(|shortage| shortage.until) })
}

fn is_starting(situation: &Situation, zone: &str) -> bool {
    let starting = [Phase::Launching, Phase::Starting];
    situation.census.count(|slot| slot.zone == zone && starting.contains(&slot.phase)) > 0
}

/// Shares `count` out as if each machine went to the zone that then had the fewest. The zones
/// with the fewest come first.
pub fn spread<'a>(
    count: u64,
    zones: &[&'a str],
    machines: &BTreeMap<String, u64>,
) -> Vec<(&'a str, u64)> {
    let mut levels: Vec<_> =
        zones.iter().map(|zone| (machines.get(*zone).copied().unwrap_or(0), *zone)).collect();
    levels.sort_unstable();
    let mut total = count + levels.iter().map(|(level, _)| level).sum::<u64>();
    // A zone that is above the common level already gets none, and does not count towards it.
    while let Some(&(fullest, _)) = levels.last()
        && fullest > total / levels.len() as u64
    {
        total -= fullest;
        levels.pop();
    }
    let sharing = levels.len() as u64;
    let share = |(place, (level, zone))| {
        (zone, total / sharing + u64::from(place < total % sharing) - level)
    };
    (0..).zip(levels).map(share).filter(|(_, share)| *share > 0).collect()
}

/// Cuts the shares into batches, taking the zones in turn.
pub fn batches(shares: Vec<(&str, u64)>, largest: u32) -> impl Iterator<Item = (&str, u32)> {
    let largest = u64::from(largest);
    let rounds = shares.iter().map(|(_, share)| share.div_ceil(largest)).max().unwrap_or(0);
    (0..rounds).flat_map(move |round| {
        let batch = move |(zone, share): (_, u64)| {
            (zone, share.saturating_sub(round * largest).min(largest) as u32)
        };
        shares.clone().into_iter().map(batch).filter(|(_, count)| *count > 0)
    })
}
