//! Keeps pools true, and removes machines whose time is up. Each decision is made and recorded in
//! one transaction, so no order can come between.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use hostler_model::event::EventKind;
use hostler_model::ids::MachineId;
use hostler_model::machine::Phase;
use hostler_model::pool::{self, Pool, PoolState};
use hostler_store::{MachineFilter, PAGE, Result, Snapshot, Transaction};
use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::Executor;
use super::records::{is_same, reason};
use crate::plan::{Member, PoolPlan, plan_pool};
use crate::situation::{EarlyDeaths, PoolWatch, Wait};

const REST_PER_READ: u32 = 8;
/// How long a roll's next step waits for the whole of the last one.
const WAVE_PATIENCE: Duration = Duration::from_secs(10);
/// Early deaths in a row that pause a roll.
const DEATHS_TO_PAUSE: u32 = 2;
/// An expiry that is later than this was slept through, or the clock has jumped.
const LATE: SignedDuration = SignedDuration::from_secs(120);

pub(super) fn instant_of(time: Timestamp) -> Instant {
    let left = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
    // A far time is looked at again before it comes, and cannot overflow the clock.
    Instant::now() + left.min(Duration::from_secs(86400))
}

/// Reads the members, and notes when time alone will next change anything.
async fn read_members(
    transaction: &mut Transaction,
    pool: &Pool,
    watch: &mut PoolWatch,
) -> Result<Vec<Member>> {
    let (wall, now) = (transaction.ledger.now, Instant::now());
    let (mut members, mut booting, mut times) = (Vec::<Member>::new(), HashMap::new(), Vec::new());
    loop {
        let after = members.last().map(|member| member.id);
        let filter = MachineFilter { pool: Some(&pool.name), after, ..Default::default() };
        let page = transaction.read().machines(&filter, PAGE).await?;
        let last = page.len() < PAGE;
        for machine in page {
            let mut overdue = false;
            if matches!(machine.phase, Phase::Starting | Phase::Running) && !machine.is_ready() {
                let since = watch.booting.get(&machine.id).copied().unwrap_or(now);
                booting.insert(machine.id, since);
                overdue = since + pool.policy.boot_timeout.0 <= now;
            }
            let since = machine
                .instance
                .as_ref()
                .and_then(|one| one.running_since)
                .filter(|_| machine.is_ready() && !machine.is_young(wall));
            // A member that came after the deaths, and has lasted, shows that they are over.
            watch.deaths.take_if(|deaths| since > Some(deaths.latest));
            times.extend(
                [machine.held_until, pool.retirement(&machine)]
                    .into_iter()
                    .flatten()
                    .filter(|at| *at > wall)
                    .min(),
            );
            members.push(Member::of(machine, pool, overdue, wall));
        }
        if last {
            break;
        }
    }
    let deadlines =
        booting.values().map(|since| *since + pool.policy.boot_timeout.0).filter(|at| *at > now);
    watch.due = deadlines.chain(times.into_iter().min().map(instant_of)).min();
    watch.booting = booting;
    watch.rested = Some(Instant::now() + now.elapsed() * REST_PER_READ);
    Ok(members)
}

/// Holds new members back after early deaths, and gives the reason for waiting.
fn back_off(
    pool: &mut Pool,
    members: &[Member],
    plan: &mut PoolPlan,
    watch: &mut PoolWatch,
) -> Option<Wait> {
    let now = Instant::now();
    watch.deaths.take_if(|deaths| deaths.template != pool.template);
    // Members that were added together die together, and that is one failure.
    if let Some(cause) = plan
        .early_death
        .filter(|_| watch.deaths.as_ref().is_none_or(|one| one.wait.until <= Some(now)))
    {
        let times = watch.deaths.as_ref().map_or(0, |deaths| deaths.times) + 1;
        let until = Some(now + Duration::from_secs(1 << (times - 1).min(8)));
        let wait = Wait {
            message: format!("backing off, since a new machine died young: {cause}"),
            until,
        };
        watch.deaths = Some(EarlyDeaths {
            times,
            latest: Timestamp::now(),
            template: pool.template.clone(),
            wait,
        });
        if times >= DEATHS_TO_PAUSE
            && members.iter().any(|member| member.superseded && member.available)
        {
            pool.paused = Some(cause.into());
        }
    }
    let wait = watch
        .deaths
        .as_ref()
        .map(|deaths| &deaths.wait)
        .filter(|wait| plan.add > 0 && wait.until > Some(now))?;
    plan.add = 0;
    if plan.state == PoolState::Steady {
        plan.state = PoolState::Changing;
    }
    watch.due = watch.due.into_iter().chain(wait.until).min();
    Some(wait.clone())
}

/// A roll that took a step for every member that came or went would break up into ever smaller
/// launches, and clouds limit calls more than instances.
fn roll_in_waves(members: &[Member], plan: &mut PoolPlan, watch: &mut PoolWatch) {
    if plan.state != PoolState::Rolling
        || plan.early_death.is_some()
        || (plan.add == 0 && plan.remove.is_empty())
    {
        return;
    }
    let (now, under_way) = (Instant::now(), members.iter().any(Member::is_under_way));
    match watch.stepped.map(|stepped| stepped + WAVE_PATIENCE).filter(|at| under_way && *at > now) {
        Some(at) => {
            (plan.add, plan.remove) = (0, Vec::new());
            watch.due = watch.due.into_iter().chain([at]).min();
        }
        None => watch.stepped = Some(now),
    }
}

fn outdated_zones(members: &[Member], going: &[(MachineId, &str)]) -> BTreeMap<String, u64> {
    let going: HashSet<_> = going.iter().map(|(id, _)| id).collect();
    let mut zones = BTreeMap::new();
    for member in members
        .iter()
        .filter(|one| one.is_outdated() && one.phase.holds_instance() && !going.contains(&one.id))
    {
        *zones.entry(member.zone.clone().unwrap_or_default()).or_default() += 1;
    }
    zones
}

impl Executor {
    pub(super) async fn read_pools(
        &mut self,
        snapshot: &mut Snapshot,
        orders_are_new: bool,
    ) -> Result<()> {
        let (now, permits) = (Instant::now(), self.situation.permits());
        let pools = &mut self.situation.pools;
        if orders_are_new {
            let all = snapshot.pool_ports(&self.name).await?;
            pools.watches.retain(|name, _| all.contains_key(name));
            for name in all.keys() {
                if !pools.watches.contains_key(name) {
                    pools
                        .watches
                        .insert(name.clone(), PoolWatch { due: Some(now), ..PoolWatch::default() });
                }
            }
            let ports = all.into_iter().map(|(name, ports)| (pool::group(&name), ports)).collect();
            let before = std::mem::replace(&mut pools.ports, ports);
            self.situation
                .firewall
                .attempts
                .retain(|group, _| before.get(group) == pools.ports.get(group));
        }
        // Only a pool that is not steady can be waiting for a permit.
        let permitted_anew = std::mem::replace(&mut pools.permits, permits) != permits;
        for name in snapshot.pools_to_tend(&self.name, permitted_anew).await? {
            pools.watches.entry(name).or_default().due = Some(now);
        }
        Ok(())
    }

    pub(super) async fn tend_pool(&mut self, name: &str) -> Result<()> {
        let permits = self.situation.permits();
        let mut transaction = self.store.begin(&self.name).await?;
        let pools = &mut self.situation.pools;
        let (Some(stored), Some(watch)) =
            (transaction.read().pool(name).await?, pools.watches.get_mut(name))
        else {
            pools.watches.remove(name);
            return Ok(());
        };
        let members = read_members(&mut transaction, &stored, watch).await?;
        if stored.removing && members.is_empty() {
            pools.watches.remove(name);
            pools.ports.remove(&pool::group(name));
            transaction.delete_pool(name).await?;
            return transaction.commit().await.map(drop);
        }

        let (mut pool, mut plan) = (stored.clone(), plan_pool(&stored, &members, permits));
        if std::mem::take(&mut pool.quit_young) {
            plan.early_death = Some("it asked to go");
        }
        let wait = back_off(&mut pool, &members, &mut plan, watch);
        roll_in_waves(&members, &mut plan, watch);
        if plan.state == PoolState::Steady {
            pool.paused = None;
        }
        let wait =
            wait.filter(|_| plan.state != PoolState::Paused).or(plan.reason.map(Wait::open_ended));
        let new_reason = wait.as_ref().map(reason);
        if !is_same(pool.reason.as_ref(), new_reason.as_ref()) {
            pool.reason = new_reason;
        }
        pool.state = plan.state;
        pool.outdated = members.iter().any(|member| member.superseded && member.is_outdated());
        watch.outdated_zones = outdated_zones(&members, &plan.remove);
        if let Some(wait) =
            wait.filter(|_| pool.state == PoolState::Paused && stored.state != PoolState::Paused)
        {
            transaction.ledger.notes.add(EventKind::Pool, format!("{name}: {}", wait.message), []);
        }
        // The changes below mark it to be looked at again.
        transaction.save_pool(&pool, false).await?;
        if !plan.remove.is_empty() {
            // As an order, so that the loop reads the instances to stop a page at a time.
            transaction.ledger.take_order();
            transaction.dismiss(&plan.remove).await?;
        }
        if plan.add > 0 {
            transaction.add_members(&pool, plan.add).await?;
        }
        transaction.commit().await.map(drop)
    }

    /// Machines that expire on time go at once. After a gap, a tenth go with each audit interval,
    /// which leaves time to notice a wrong clock.
    pub(super) async fn expire(&mut self) -> Result<()> {
        let mut order = self.store.order(&self.name).await?;
        let wall = order.ledger.now;
        let expired = order.read().expired(&self.name, wall).await?;
        let late = expired.iter().filter(|(_, at)| wall.duration_since(*at) > LATE).count();
        if late > 0 {
            self.situation.expiry_rests =
                Some(Instant::now() + self.situation.configured.config.audit_interval);
        }
        let going = expired
            .iter()
            .enumerate()
            .filter(|(place, _)| *place < late.div_ceil(10) || *place >= late);
        order
            .dismiss(&going.map(|(_, (id, _))| (*id, "its time was up")).collect::<Vec<_>>())
            .await?;
        order.commit().await.map(drop)
    }
}
