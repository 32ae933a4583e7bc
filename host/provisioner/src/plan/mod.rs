//! The planner: a pure function from the situation and the time to what should be done.

mod firewall;
mod instances;
mod launches;
mod placement;
mod pool;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;

use hostler_model::catalog::InstanceType;
use hostler_model::environment::Brake;
use hostler_model::machine::Phase;
use hostler_model::manifest::Object;
use hostler_model::ports::Rule;
use hostler_model::volume::VolumeCall;
use tokio::time::Instant;

pub use firewall::{is_in_sync, wanted_groups};
pub use pool::{Member, PoolPlan, plan_pool};

use crate::situation::{Job, LastLook, Situation, Wait};

/// More than this many missing at once, and more than half, is likelier a fault than a loss.
const BRAKE_AFTER: u64 = 5;
/// So that reports from the cloud are not kept waiting while many pools are read.
const POOLS_PER_PLAN: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Identify,
    LoadCatalog,
    Audit,
    Sweep,
    FindImage {
        image: String,
        arch: String,
    },
    Launch(Box<Placement>),
    Replay {
        nonce: String,
    },
    /// Look for what came of a launch, by nonce. After the `last` look it closes.
    Search {
        nonce: String,
        last: bool,
    },
    /// Put a spec's pending machines in error.
    Refuse {
        spec: String,
        cause: String,
    },
    /// With `verify`, an absence counts only if the account is still the pinned one.
    Look {
        ids: Vec<String>,
        verify: bool,
    },
    Stop(Vec<String>),
    Release(Vec<String>),
    Regroup {
        id: String,
        join: Vec<String>,
        leave: Vec<String>,
    },
    AssignAddress {
        id: String,
    },
    SetOptions {
        id: String,
        options: Object,
    },
    /// For this many of the machines that have been emptying the longest.
    StopWaitingToEmpty(usize),
    /// The first pending ones. `zone` is for any that has none.
    CreateVolumes {
        most: usize,
        zone: String,
    },
    CallVolume {
        id: String,
        call: VolumeCall,
    },
    LookAtVolumes {
        ids: Vec<String>,
        verify: bool,
    },
    AuditVolumes,
    ListGroups,
    EnsureGroup {
        name: String,
    },
    WriteRules {
        name: String,
        id: String,
        open: Vec<Rule>,
        close: Vec<String>,
    },
    DeleteGroup {
        id: String,
    },
    /// Read a pool's members, and do as `plan_pool` says.
    TendPool(String),
    Expire,
    SetBrake(Brake),
    FinishDestroy,
}

/// A launch, decided but for its nonce and its machines.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub spec: String,
    pub count: u32,
    pub spot: bool,
    pub zone: String,
    pub instance_type: InstanceType,
    pub image: String,
    pub groups: Vec<String>,
}

#[derive(Debug)]
pub struct Plan {
    now: Instant,
    pub actions: Vec<Action>,
    /// Why each spec's pending machines wait.
    pub waits: BTreeMap<String, Wait>,
    /// What holds up the environment itself.
    pub obstacles: Vec<Wait>,
    /// Groups that nothing waits for any longer.
    pub leftovers: Vec<String>,
    /// There is work beyond what the machines' own records show.
    pub busy: bool,
    /// When to plan again, if nothing happens before.
    pub next: Option<Instant>,
}

impl Plan {
    /// Whether the time has come. If not, the next plan is made no later.
    fn is_due(&mut self, at: Option<Instant>) -> bool {
        let Some(at) = at else { return false };
        if at > self.now {
            self.next = Some(self.next.map_or(at, |next| next.min(at)));
        }
        at <= self.now
    }

    fn run_if_due(&mut self, job: &Job, action: Action) {
        if self.is_due(job.next()) {
            self.actions.push(action);
        }
    }
}

pub fn plan(situation: &Situation, now: Instant) -> Plan {
    let mut plan = Plan {
        now,
        actions: Vec::new(),
        waits: BTreeMap::new(),
        obstacles: Vec::new(),
        leftovers: Vec::new(),
        busy: false,
        next: None,
    };
    plan.run_if_due(&situation.identify, Action::Identify);
    // The brake comes first, so that no pool replaces anything in the plan that sets it.
    brake(situation, &mut plan);
    if plan.actions.iter().all(|action| *action == Action::Identify) {
        pools(situation, &mut plan);
    }
    if !situation.verified {
        // An environment that cannot be reached, and has nothing there, leaves nothing to wait for.
        let Situation { census, flights, .. } = situation;
        let held = census.count(|slot| slot.phase != Phase::Refused) + census.leaving();
        let hopeless = situation.identify.wait().is_some() && held == 0 && flights.is_empty();
        plan.busy = !hopeless || situation.environment.destroying;
        return plan;
    }
    plan.run_if_due(&situation.load_catalog, Action::LoadCatalog);
    plan.busy |= situation.catalog.is_none() && situation.load_catalog.wait().is_none();
    instances::plan(situation, &mut plan);
    volumes::plan(situation, &mut plan);
    firewall::plan(situation, &mut plan);
    launches::plan(situation, &mut plan);
    housekeeping(situation, &mut plan);
    plan
}

fn brake(situation: &Situation, plan: &mut Plan) {
    let missing = situation.census.count(|slot| slot.phase == Phase::Missing);
    let all = situation.census.count(|slot| slot.phase.holds_instance());
    match (situation.environment.brake, missing > BRAKE_AFTER && missing * 2 > all) {
        (Brake::Armed, true) => plan.actions.push(Action::SetBrake(Brake::Held)),
        (Brake::Released, false) => plan.actions.push(Action::SetBrake(Brake::Armed)),
        _ => {}
    }
}

fn pools(situation: &Situation, plan: &mut Plan) {
    let mut due = Vec::new();
    for (name, watch) in &situation.pools.watches {
        if plan.is_due(watch.due.and(watch.due.max(watch.rested))) && due.len() < POOLS_PER_PLAN {
            due.push(Action::TendPool(name.clone()));
        }
    }
    plan.actions.extend(due);

    let permits = situation.permits();
    if plan.is_due(situation.expiry) {
        let rests = !plan.is_due(situation.expiry_rests.or(Some(plan.now)));
        match permits.hindrance() {
            Some(hindrance) => {
                plan.obstacles.push(Wait::open_ended(format!("expiry waits: {hindrance}")))
            }
            None if rests => {
                let message =
                    "many machines are long past their time, so they go a tenth at a time".into();
                plan.obstacles.push(Wait { message, until: situation.expiry_rests });
            }
            None if permits.may_roll() => plan.actions.push(Action::Expire),
            None => {}
        }
    }
}

fn housekeeping(situation: &Situation, plan: &mut Plan) {
    let Situation { environment, audit, sweep, .. } = situation;
    let ending = environment.destroying && situation.is_empty();
    let wants_last_look = ending && situation.last_look == LastLook::NotBegun;
    // An audit checks each instance's groups, so it lets the first list of them come in.
    let firewall = &situation.firewall;
    let awaits_groups = situation.configured.manages_ports()
        && firewall.groups().is_none()
        && firewall.list.wait().is_none();
    if wants_last_look && !audit.is_running() && audit.failures() == 0 {
        plan.actions.push(Action::Audit);
    } else if !awaits_groups {
        plan.run_if_due(audit, Action::Audit);
    }
    if !environment.paused {
        plan.run_if_due(sweep, Action::Sweep);
        plan.busy |= !sweep.is_idle();
    }
    plan.obstacles.extend(audit.wait().into_iter().chain(sweep.wait()));
    plan.busy |= !situation.audited || !situation.flights.is_empty();

    if ending && situation.last_look == LastLook::Done && !plan.busy && !environment.paused {
        plan.actions.push(Action::FinishDestroy);
    }
    plan.busy |= environment.destroying;
}
