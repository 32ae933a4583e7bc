//! Keeps the situation in step with the store, in both directions.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hostler_model::census::Census;
use hostler_model::environment::Reason;
use hostler_model::ids::MachineId;
use hostler_model::ledger::Ledger;
use hostler_model::machine::{Machine, Phase};
use hostler_model::stray::Stray;
use hostler_store::{Result, Snapshot, Transaction};
use jiff::Timestamp;
use tokio::time::Instant;

use super::Executor;
use crate::metrics;
use crate::plan::{Plan, wanted_groups};
use crate::situation::{Goal, LastLook, Wait, Want};

/// While instances keep going, their by-products are swept this often.
const SWEEP_TOGETHER: Duration = Duration::from_secs(5);

pub(super) fn reason(wait: &Wait) -> Reason {
    let left = wait.until.map(|until| until.saturating_duration_since(Instant::now()));
    let second = left.map(|left| Timestamp::now().as_second() + left.as_secs() as i64 + 1);
    Reason {
        message: wait.message.clone(),
        until: second.and_then(|at| Timestamp::from_second(at).ok()),
    }
}

/// Two clocks never convert quite the same way twice, and that is no reason to write.
pub(super) fn is_same(stored: Option<&Reason>, new: Option<&Reason>) -> bool {
    let second = |reason: &Reason| reason.until.map_or(0, Timestamp::as_second);
    match (stored, new) {
        (Some(stored), Some(new)) => {
            stored.message == new.message && second(stored).abs_diff(second(new)) <= 1
        }
        (stored, new) => stored == new,
    }
}

impl Executor {
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let now = Instant::now();
        let mut snapshot = self.store.read().await?;
        let environment = snapshot.environment(&self.name).await?;
        self.store.check_fence(&environment)?;
        let before = std::mem::replace(&mut self.situation.environment, environment);
        let situation = &mut self.situation;
        if situation.environment.resumed != before.resumed {
            situation.try_again(now);
            situation.audit_now(now);
        }
        if situation.environment.retried != before.retried {
            situation.try_again(now);
        }
        if situation.environment.checked != before.checked {
            situation.reconnect(now);
        }
        if situation.environment.ports != before.ports {
            situation.firewall.attempts.remove(hostler_model::ports::ENVIRONMENT_GROUP);
        }
        situation.census = snapshot.census(&self.name).await?;
        let port_sets = snapshot.port_sets(&self.name).await?.into_iter();
        situation.port_sets = port_sets.filter_map(|ports| Some((ports.group()?, ports))).collect();
        situation.expiry = snapshot.next_expiry(&self.name).await?.map(super::pools::instant_of);
        let orders_are_new = self.orders_read != Some(situation.environment.revision);
        self.read_wants(&mut snapshot).await?;
        self.read_pools(&mut snapshot, orders_are_new).await?;
        if orders_are_new {
            self.read_orders(&mut snapshot).await?;
        }

        let situation = &mut self.situation;
        for (nonce, flight) in &mut situation.flights {
            if flight.in_doubt && flight.replays(now) && !flight.job.is_running() {
                flight.wanted = snapshot.is_wanted(nonce).await?;
            }
        }
        if !situation.firewall.deletions.is_empty() {
            let wanted: Vec<_> = wanted_groups(situation).into_keys().map(String::from).collect();
            let firewall = &mut situation.firewall;
            for id in wanted.iter().filter_map(|name| firewall.ids.chosen.get(name)) {
                firewall.deletions.remove(id);
            }
        }
        if !situation.environment.destroying || !situation.is_empty() {
            situation.last_look = LastLook::NotBegun;
        }
        if situation.census.leaving() == 0 && situation.sweep.next().is_some() {
            situation.sweep.request(now);
        }
        Ok(())
    }

    async fn read_wants(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let situation = &mut self.situation;
        let known = situation.wants.drain(..).map(|want| (want.demand.spec.clone(), want));
        let mut known: HashMap<_, _> = known.collect();
        for demand in snapshot.demands(&self.name).await? {
            situation.wants.push(match known.remove(&demand.spec) {
                Some(want) => Want { demand, ..want },
                None => {
                    let spec = Arc::new(snapshot.spec(&self.name, &demand.spec).await?);
                    let candidates =
                        situation.catalog.as_ref().map(|all| all.candidates(&spec.constraints));
                    Want { demand, spec, candidates, pool_zones: None }
                }
            });
        }
        // With many pools to place, one query for them all is the cheaper.
        let all =
            if situation.wants.len() > 20 { Some(snapshot.pool_censuses().await?) } else { None };
        for want in &mut situation.wants {
            want.pool_zones = match (&want.spec.pool, &all) {
                (None, _) => None,
                (Some(pool), Some(all)) => all.get(pool).map(Census::by_zone),
                (Some(pool), None) => Some(snapshot.pool_census(&self.name, pool).await?.by_zone()),
            };
            let watch = want.spec.pool.as_ref().and_then(|pool| situation.pools.watches.get(pool));
            for (zone, machines) in want.pool_zones.iter_mut().flatten() {
                let outdated = watch.and_then(|watch| watch.outdated_zones.get(zone));
                *machines = machines.saturating_sub(outdated.copied().unwrap_or(0));
            }
        }
        Ok(())
    }

    /// Reads what orders have changed since the last time; at first, all that is unsettled.
    async fn read_orders(&mut self, snapshot: &mut Snapshot) -> Result<()> {
        let now = Instant::now();
        let first = self.orders_read.map_or(0, |read| read + 1);
        let mut after = (first, MachineId(-1));
        loop {
            let machines = snapshot.machines_to_attend(&self.name, after).await?;
            let Some(last) = machines.last() else { break };
            after = (last.ordered, last.id);
            machines.iter().for_each(|machine| self.follow_machine(machine, now));
        }
        let mut after = (first, String::new());
        loop {
            let strays = snapshot.strays_to_attend(&self.name, (after.0, &after.1)).await?;
            let Some(last) = strays.last() else { break };
            after = (last.ordered, last.id.clone());
            strays.iter().for_each(|stray| self.follow_stray(stray, now));
        }

        let mut after = (first, String::new());
        while self.situation.environment.uses_volumes {
            let volumes = snapshot.volumes_to_attend(&self.name, (after.0, &after.1)).await?;
            let Some(last) = volumes.last() else { break };
            after = (last.ordered, last.name.clone());
            volumes.iter().for_each(|volume| self.follow_volume(volume, now));
        }
        let open = snapshot.open_launches(&self.name).await?;
        self.situation.flights.retain(|nonce, _| open.iter().any(|one| one.nonce() == nonce));
        for launch in &open {
            self.follow_launch(launch, true);
        }
        self.orders_read = Some(self.situation.environment.revision);
        Ok(())
    }

    fn follow_machine(&mut self, machine: &Machine, now: Instant) {
        if machine.phase == Phase::Emptying {
            self.situation.emptying.join(machine.id, now);
        }
        // A dead machine's instance is followed through its stray.
        let Some(instance) = machine.instance.as_ref().filter(|_| machine.phase != Phase::Dead)
        else {
            return;
        };
        match Goal::of_machine(machine) {
            Some(goal) => {
                self.situation.agenda.pursue(&instance.id, goal, instance.listed, false, now)
            }
            None => self.situation.agenda.forget(&instance.id),
        }
    }

    fn follow_stray(&mut self, stray: &Stray, now: Instant) {
        let agenda = &mut self.situation.agenda;
        let Some(goal) = Goal::of_stray(stray) else { return agenda.forget(&stray.id) };
        // Only what has lately been seen with the mark is stopped without a look.
        let unseen = stray.missing
            || !self.situation.audited
            || agenda.goal(&stray.id) == Some(&Goal::Check);
        let look_first = goal == Goal::Stop && (unseen || stray.stopped);
        agenda.pursue(&stray.id, goal, stray.listed, look_first, now);
    }

    /// Commits, and brings the situation into line with the records that the transaction held.
    pub(super) async fn commit(&mut self, transaction: Transaction) -> Result<Ledger> {
        let (before, after) = transaction.commit_ledgers().await?;
        let now = Instant::now();
        after.machines.values().for_each(|machine| self.follow_machine(machine, now));
        after.strays.values().for_each(|stray| self.follow_stray(stray, now));

        after.volumes.values().for_each(|volume| self.follow_volume(volume, now));
        let held: HashSet<_> = instance_ids(&after).collect();
        let situation = &mut self.situation;
        let mut freed = false;
        for id in instance_ids(&before).filter(|id| !held.contains(id)) {
            situation.agenda.forget(id);
            freed = true;
        }
        let was_starting =
            |id| before.machines.get(id).is_some_and(|was| was.phase != Phase::Running);
        for (_, machine) in after
            .machines
            .iter()
            .filter(|(id, one)| one.phase == Phase::Running && was_starting(*id))
        {
            situation.hindrances.ran(&machine.spec);
            if machine.instance.as_ref().is_some_and(|one| one.running_since == Some(after.now)) {
                metrics::ran(
                    &self.name,
                    after.now.duration_since(machine.created_at).unsigned_abs(),
                );
            }
        }
        let ended = |ledger: &Ledger| {
            let gone = |one: &&Machine| matches!(one.phase, Phase::Lost | Phase::Terminated);
            ledger.machines.values().filter(gone).count()
        };
        if freed || ended(&after) > ended(&before) {
            situation.hindrances.freed();
            situation.sweep.request(now + SWEEP_TOGETHER);
        }
        if after.volumes.len() < before.volumes.len() {
            // There may be quota again.
            situation.volumes.creating.hasten(now);
        }
        for (nonce, launch) in &after.launches {
            if !launch.open {
                situation.flights.remove(nonce);
            } else if let Some(flight) = situation.flights.get_mut(nonce) {
                flight.outstanding = launch.outstanding();
            }
        }
        Ok(after)
    }

    /// Stores the plan's reasons for waiting where they have changed, for status to show.
    pub(super) async fn publish(&mut self, plan: &Plan) -> Result<()> {
        let situation = &self.situation;
        let known = &situation.environment;
        let new_wait = |want: &Want| {
            let new = plan.waits.get(&want.demand.spec).map(reason);
            (!is_same(want.demand.waiting.as_ref(), new.as_ref()))
                .then(|| (want.demand.spec.clone(), new))
        };
        let waits: Vec<_> = situation.wants.iter().filter_map(new_wait).collect();
        let obstacles: Vec<_> = plan.obstacles.iter().take(20).map(reason).collect();
        let same_obstacles = obstacles.len() == known.waiting.len()
            && obstacles.iter().zip(&known.waiting).all(|(new, old)| is_same(Some(old), Some(new)));
        let leftovers = [plan.leftovers.as_slice(), &self.unswept].concat();
        // Just after a start, leftovers are not known yet, and the stored ones stand.
        let same_leftovers = plan.busy || leftovers == known.leftovers;
        if waits.is_empty() && same_obstacles && same_leftovers && (plan.busy || !known.busy) {
            return Ok(());
        }

        let mut transaction = self.store.begin(&self.name).await?;
        for (spec, reason) in &waits {
            transaction.set_waiting(spec, reason.as_ref()).await?;
        }
        let environment = &mut transaction.ledger.environment;
        environment.waiting = obstacles;
        // An order that came after the plan was made has work of its own.
        if !plan.busy && environment.revision == known.revision {
            (environment.busy, environment.leftovers) = (false, leftovers);
            if situation.firewall.groups().is_some() {
                environment.spared_groups.retain(|id| situation.firewall.ids.ours.contains(id));
            }
        }
        transaction.commit().await.map(drop)
    }
}

fn instance_ids(ledger: &Ledger) -> impl Iterator<Item = &str> {
    let bound = ledger.machines.values().filter_map(|machine| machine.instance.as_ref());
    bound.map(|instance| &instance.id).chain(ledger.strays.keys()).map(String::as_str)
}
