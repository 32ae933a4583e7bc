//! Decides which members a pool adds and removes: healing, rolling and shrinking.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::agent::AgentState;
use hostler_model::ids::MachineId;
use hostler_model::machine::{Life, Machine, Phase};
use hostler_model::pool::{OnStop, Pool, PoolState};
use hostler_model::text::count;
use jiff::Timestamp;

use crate::situation::Permits;

/// What the planner needs of a machine. A large pool's records would not fit in memory.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: MachineId,
    pub zone: Option<String>,
    pub phase: Phase,
    /// Running and, where it has to, checked in.
    pub available: bool,
    pub down: bool,
    pub held: bool,
    /// The pool has another spec now, or was told to roll.
    pub superseded: bool,
    pub aged: bool,
    pub young: bool,
    /// It has been booting for longer than `boot-timeout`.
    pub overdue: bool,
    pub message: Option<String>,
}

impl Member {
    pub fn of(machine: Machine, pool: &Pool, overdue: bool, now: Timestamp) -> Self {
        let agent = machine.agent.as_ref().map(|agent| agent.state(now));
        Self {
            id: machine.id,
            phase: machine.phase,
            available: machine.is_ready(),
            down: agent == Some(AgentState::Down),
            held: machine.is_held(now),
            superseded: pool.has_moved_on_from(&machine),
            aged: pool.has_aged(&machine, now),
            young: machine.is_young(now),
            overdue,
            zone: machine.zone,
            message: machine.message,
        }
    }

    /// It is still starting, checking in or leaving.
    pub fn is_under_way(&self) -> bool {
        !self.phase.is_settled() || (self.phase == Phase::Running && !self.available)
    }

    pub fn is_outdated(&self) -> bool {
        (self.superseded || self.aged) && !self.held
    }

    /// Why it has to be replaced, if it has. A hold spares only what is still there to look at.
    fn defect(&self, pool: &Pool) -> Option<&'static str> {
        match self.phase {
            Phase::Terminated => Some("its instance was terminated"),
            Phase::Lost => Some("its instance vanished"),
            _ if self.held => None,
            Phase::Failed => Some("its instance broke"),
            Phase::Stopped if pool.policy.on_stop == OnStop::Replace => {
                Some("its instance was stopped")
            }
            _ => self.overdue.then_some("it was not ready within `boot-timeout`"),
        }
    }

    /// The lower, the sooner it goes when the pool shrinks.
    fn worth(&self) -> u8 {
        match self.phase {
            Phase::Pending
            | Phase::Refused
            | Phase::Discarding
            | Phase::Launching
            | Phase::Starting => 0,
            _ if !self.available || self.down => 1,
            _ if self.is_outdated() => 2,
            _ => 3,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct PoolPlan {
    pub add: u64,
    pub remove: Vec<(MachineId, &'static str)>,
    /// What became of a member of the present spec that died young.
    pub early_death: Option<&'static str>,
    pub state: PoolState,
    pub reason: Option<String>,
}

/// The `most` members of `candidates` to remove first: by worth, then from the fullest zone, then
/// the newest.
fn least_wanted<'a>(
    candidates: impl Iterator<Item = &'a Member>,
    all: &[&Member],
    most: u64,
) -> Vec<&'a Member> {
    let mut levels = BTreeMap::<_, u64>::new();
    all.iter().for_each(|member| *levels.entry(member.zone.as_deref()).or_default() += 1);
    let mut ranks = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for member in candidates.filter(|member| !member.held) {
        ranks
            .entry(member.worth())
            .or_default()
            .entry(member.zone.as_deref())
            .or_default()
            .push(member);
    }
    let mut chosen = Vec::new();
    for mut zones in ranks.into_values() {
        while (chosen.len() as u64) < most {
            // One that has no zone yet has cost nothing.
            let stocked = zones.iter_mut().filter(|(_, members)| !members.is_empty());
            let Some((zone, members)) =
                stocked.max_by_key(|(zone, _)| (zone.is_none(), levels[*zone]))
            else {
                break;
            };
            levels.entry(*zone).and_modify(|level| *level -= 1);
            chosen.extend(members.pop());
        }
    }
    chosen
}

fn number<'a>(
    members: impl IntoIterator<Item = &'a &'a Member>,
    matches: impl Fn(&Member) -> bool,
) -> u64 {
    members.into_iter().filter(|member| matches(member)).count() as u64
}

impl PoolPlan {
    fn drop_members(&mut self, kept: &mut Vec<&Member>, going: &[&Member], why: &'static str) {
        let ids: BTreeSet<_> = going.iter().map(|member| member.id).collect();
        kept.retain(|member| !ids.contains(&member.id));
        self.remove.extend(ids.into_iter().map(|id| (id, why)));
    }

    fn stall(&mut self, state: PoolState, reason: Option<String>) {
        (self.state, self.reason) = (state, reason);
    }
}

/// `members` are in order of id.
pub fn plan_pool(pool: &Pool, members: &[Member], permits: Permits) -> PoolPlan {
    let mut plan = PoolPlan {
        add: 0,
        remove: Vec::new(),
        early_death: None,
        state: PoolState::Steady,
        reason: None,
    };
    let (mut kept, leaving): (Vec<_>, Vec<_>) =
        members.iter().partition(|member| member.phase.life() == Life::Alive);
    if pool.removing {
        plan.remove = kept.iter().map(|member| (member.id, "its pool was removed")).collect();
        plan.state = PoolState::Removing;
        return plan;
    }
    heal(pool, permits, &mut kept, &mut plan);

    let (surge, unavailable) = pool.policy.budget(pool.count);
    let outdated = number(&kept, Member::is_outdated);
    let refused =
        kept.iter().find(|member| member.phase == Phase::Refused && !member.is_outdated());
    let failure =
        pool.paused.clone().or(refused.map(|member| member.message.clone().unwrap_or_default()));
    let rolls = outdated > 0 && failure.is_none() && permits.may_roll();
    if rolls {
        let (going, why) = (step_of_roll(pool, unavailable, &kept), "it was outdated");
        plan.drop_members(&mut kept, &going, why);
        plan.stall(
            PoolState::Rolling,
            Some(format!("rolling: {} to replace", count(outdated, "machine"))),
        );
    } else if outdated > 0 {
        match (failure, permits.hindrance()) {
            (Some(failure), _) => {
                let advice =
                    format!("apply a mended spec, or go on with `hostler pool roll {}`", pool.name);
                plan.stall(
                    PoolState::Paused,
                    Some(format!(
                        "the roll is paused, since new machines fail: {failure}; {advice}"
                    )),
                );
            }
            (None, Some(hindrance)) => {
                plan.stall(PoolState::Paused, Some(format!("the roll waits: {hindrance}")))
            }
            (None, None) => plan.stall(PoolState::Rolling, None),
        }
    }

    // While a roll moves, the outdated are on their way out and are not counted. While it is held
    // up, its new members that are not ready are not counted, so that they push out no good one.
    let on_trial = |member: &Member| {
        outdated > 0 && pool.count > 0 && !member.is_outdated() && !member.available
    };
    let mut trials =
        kept.iter().filter(|member| !rolls && on_trial(member)).map(|member| member.id).rev();
    let exempt: BTreeSet<_> = trials.by_ref().take(surge as usize).collect();
    let counts =
        |member: &Member| if rolls { !member.is_outdated() } else { !exempt.contains(&member.id) };
    let excess = number(&kept, counts).saturating_sub(pool.count);
    let going = least_wanted(kept.iter().copied().filter(|member| counts(member)), &kept, excess);
    if (going.len() as u64) < excess && plan.reason.is_none() {
        plan.reason = Some(format!(
            "{} over its count, and held",
            count(excess - going.len() as u64, "machine")
        ));
    }
    plan.drop_members(&mut kept, &going, "its pool shrank");

    plan.add = pool.count.saturating_sub(number(&kept, |member| !rolls || !member.is_outdated()));
    if rolls || leaving.iter().any(|member| member.is_outdated()) {
        // Instances that are on their way out still count against the surge.
        let room = (pool.count + surge).saturating_sub(members.len() as u64);
        if plan.add > room && plan.state == PoolState::Steady {
            plan.state = PoolState::Rolling;
        }
        plan.add = plan.add.min(room);
    }
    explain_standstill(&kept, &leaving, &mut plan);
    plan
}

/// Says why outdated members stay, where nothing is under way that would change that.
fn explain_standstill(kept: &[&Member], leaving: &[&Member], plan: &mut PoolPlan) {
    let moves = kept.iter().any(|member| member.is_under_way());
    if plan.add > 0 || !plan.remove.is_empty() || !leaving.is_empty() || moves {
        return;
    }
    let held = number(kept, |member| member.held && (member.superseded || member.aged));
    match (plan.state, kept.iter().find(|member| !member.available && !member.is_outdated())) {
        (PoolState::Rolling, Some(Member { id, phase, .. })) if plan.reason.is_some() => {
            let words = format!(
                "the roll waits, since machine {id} is {} and `max-unavailable` allows no more",
                phase.status()
            );
            plan.stall(PoolState::Paused, Some(words));
        }
        (PoolState::Steady, _) if held > 0 && plan.reason.is_none() => {
            plan.reason = Some(format!("{} outdated, and held", count(held, "machine")));
        }
        _ => {}
    }
}

fn heal(pool: &Pool, permits: Permits, kept: &mut Vec<&Member>, plan: &mut PoolPlan) {
    kept.retain(|member| {
        let Some(defect) = member.defect(pool) else { return true };
        if !permits.may_heal() {
            let hindrance =
                permits.hindrance().map(|hindrance| format!("nothing is replaced: {hindrance}"));
            plan.stall(
                if hindrance.is_some() { PoolState::Paused } else { PoolState::Changing },
                hindrance,
            );
            return true;
        }
        plan.remove.push((member.id, defect));
        plan.early_death =
            plan.early_death.or((member.young && !member.superseded).then_some(defect));
        false
    });
}

/// The outdated members that can go now. Those that are not available cost no availability.
fn step_of_roll<'a>(pool: &Pool, unavailable: u64, kept: &[&'a Member]) -> Vec<&'a Member> {
    let spare = number(kept, |member| member.available)
        .saturating_sub(pool.count.saturating_sub(unavailable));
    let outdated = kept.iter().copied().filter(|member| member.is_outdated());
    let mut going = least_wanted(outdated.clone().filter(|member| member.available), kept, spare);
    going.extend(outdated.filter(|member| !member.available));
    going
}

#[cfg(test)]
mod tests {
    use hostler_model::pool::{Amount, Declared, Policy};
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const FREE: Permits = Permits { informed: true, paused: false, braked: false, orphans: false };

    fn pool(count: u64, surge: u32, unavailable: u32) -> Pool {
        let policy = Policy {
            max_surge: Amount::Machines(surge),
            max_unavailable: Amount::Machines(unavailable),
            ..Policy::default()
        };
        let (name, environment, spec, ports) = Default::default();
        Pool::declare(
            &Declared { name, environment, count: Some(count), spec, policy, ports },
            None,
        )
        .unwrap()
    }

    fn member(id: i64, zone: &str, phase: Phase) -> Member {
        let (down, held, superseded, aged, young, overdue, message) = Default::default();
        let available = phase == Phase::Running;
        Member {
            id: MachineId(id),
            zone: Some(zone.into()),
            phase,
            available,
            down,
            held,
            superseded,
            aged,
            young,
            overdue,
            message,
        }
    }

    fn removed(plan: &PoolPlan) -> Vec<i64> {
        plan.remove.iter().map(|(id, _)| id.0).collect()
    }

    #[test]
    fn shrinking_takes_the_unstarted_then_the_unhealthy_then_the_fullest_zone_and_never_the_held() {
        let mut members = vec![
            member(0, "a", Phase::Running),
            member(1, "b", Phase::Running),
            member(2, "b", Phase::Running),
            member(3, "a", Phase::Stopped),
            member(4, "a", Phase::Starting),
            member(5, "b", Phase::Running),
        ];
        members[5].held = true;
        for (count, expected) in
            [(5, &[4][..]), (4, &[3, 4]), (3, &[2, 3, 4]), (0, &[0, 1, 2, 3, 4])]
        {
            assert_eq!(removed(&plan_pool(&pool(count, 1, 0), &members, FREE)), expected);
        }
    }

    #[test]
    fn a_roll_that_a_stopped_member_blocks_names_it() {
        let old = Member { superseded: true, ..member(0, "a", Phase::Running) };
        let plan = plan_pool(
            &pool(2, 1, 0),
            &[old, member(1, "a", Phase::Stopped), member(2, "a", Phase::Running)],
            FREE,
        );
        assert_eq!(plan.state, PoolState::Paused);
        assert!(plan.reason.unwrap().contains("machine 1 is stopped"));
    }

    #[test]
    fn orphans_hold_up_a_roll_and_the_brake_holds_up_healing_too() {
        let mut members = vec![member(0, "a", Phase::Running), member(1, "a", Phase::Terminated)];
        members[0].aged = true;
        let planned = |permits| plan_pool(&pool(2, 2, 2), &members, permits);
        assert_eq!(removed(&planned(FREE)), [1, 0]);
        let orphaned = planned(Permits { orphans: true, ..FREE });
        assert_eq!(
            (removed(&orphaned), orphaned.add, orphaned.state),
            (vec![1], 1, PoolState::Paused)
        );
        let braked = planned(Permits { braked: true, ..FREE });
        assert_eq!((removed(&braked), braked.add), (vec![], 0));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_roll_keeps_its_budget_at_every_step_and_ends(
            count in 1..25_u64, surge in 0..5_u32, unavailable in 0..4_u32, broken in any::<bool>(), seed in any::<u64>(),
        ) {
            let pool = pool(count, surge, unavailable);
            let (surge, unavailable) = pool.policy.budget(count);
            let old = |id| Member { superseded: true, ..member(id, ["a", "b"][id as usize % 2], Phase::Running) };
            let (mut members, mut next): (Vec<_>, _) = ((0..count as i64).map(old).collect(), count as i64);
            let mut dice = fastrand::Rng::with_seed(seed);
            for _ in 0..400 {
                let plan = plan_pool(&pool, &members, FREE);
                for one in members.iter_mut().filter(|one| removed(&plan).contains(&one.id.0)) {
                    (one.phase, one.available) = (Phase::Dead, false);
                }
                members.extend((next..next + plan.add as i64).map(|id| member(id, "a", Phase::Starting)));
                next += plan.add as i64;
                prop_assert!(members.len() as u64 <= count + surge);
                prop_assert!(members.iter().filter(|one| one.available).count() as u64 + unavailable >= count);

                members.retain(|one| one.phase != Phase::Dead || dice.bool());
                for one in members.iter_mut().filter(|one| one.phase == Phase::Starting && dice.bool()) {
                    (one.phase, one.available) = if broken { (Phase::Refused, false) } else { (Phase::Running, true) };
                }
            }
            let last = plan_pool(&pool, &members, FREE);
            prop_assert_eq!((last.add, last.remove.len()), (0, 0));
            if !broken {
                prop_assert!(members.len() as u64 == count && members.iter().all(|one| one.available && !one.superseded));
                prop_assert_eq!(last.state, PoolState::Steady);
            } else if unavailable < count {
                prop_assert_eq!(last.state, PoolState::Paused);
            }
        }
    }
}
