//! Holds a request until there is nothing left to do.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use hostler_model::api::{Obstacle, Problem, Progress, WaitFor};
use hostler_model::census::Slot;
use hostler_model::environment::{EnvironmentState, Reason};
use hostler_model::ids::MachineIds;
use hostler_model::pool::PoolState;
use hostler_model::volume::Headway;
use hostler_store::{Result, Snapshot};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::access::Reach;
use crate::problem::{Body, Reply};
use crate::{Api, reasons};

const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// Counting a large range again after every commit would take time from the work itself.
const REST_PER_COUNT: u32 = 4;

pub fn deadline(timeout_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms).min(LONGEST_HOLD)
}

impl Api {
    /// False if the deadline, or the end of the server or of the caller's token, came first.
    pub(crate) async fn next_commit(
        &self,
        commits: &mut watch::Receiver<()>,
        deadline: Instant,
    ) -> bool {
        let expiry = self.caller.token.as_ref().and_then(|token| token.expires_at);
        let left =
            expiry.map(|end| Timestamp::now().duration_until(end).try_into().unwrap_or_default());
        let deadline = left.map_or(deadline, |left: Duration| deadline.min(Instant::now() + left));
        tokio::select! {
            biased;
            () = self.stopping.cancelled() => false,
            () = sleep_until(deadline) => false,
            changed = commits.changed() => changed.is_ok(),
        }
    }
}

/// Answers once nothing is left to do, or at the time-out with the reasons.
#[utoipa::path(post, path = "/v1/wait", request_body = WaitFor,
    responses((status = OK, body = Progress), (status = "default", body = Problem)))]
pub async fn wait(api: Api, Body(request): Body<WaitFor>) -> Reply<Progress> {
    let deployment = api.host.deployment().await;
    let selected = deployment.select(request.environment.as_deref())?;
    let names: BTreeSet<_> = selected.map(|configured| configured.name.clone()).collect();
    let (mut commits, deadline) = (api.store.commits(), deadline(request.timeout_ms));
    let names_nothing = request.environment.is_none()
        && request.machines.is_none()
        && request.pools.is_none()
        && request.volume.is_none();
    let mut last = false;
    let pools = request.pools.or_else(|| api.reach().pools.clone().map(Vec::from_iter));
    loop {
        let reach = &api.caller_now().await?.reach;
        let (began, mut snapshot) = (Instant::now(), api.store.read().await?);
        let mut tally = Tally {
            reach,
            progress: Progress::default(),
            concerned: BTreeSet::new(),
            ready: request.ready,
            working: false,
        };
        match (&request.volume, &request.machines, &pools) {
            (Some(name), ..) => tally.volume(&mut snapshot, name).await?,
            (_, Some(ids), _) => tally.machines(&mut snapshot, ids).await?,
            (.., Some(pools)) => tally.pools(&mut snapshot, &names, pools).await?,
            _ => tally.environments(&mut snapshot, &names).await?,
        }
        let Tally { mut progress, concerned, working, .. } = tally;
        progress.settled = !working;
        // Nothing is being done about an environment that is not in force.
        let none = deployment.config_error.as_ref().filter(|_| names.is_empty());
        let stalled = none.or(deployment.gap.as_ref().filter(|_| names_nothing));
        progress.settled &= stalled.is_none();
        if progress.settled || last {
            explain(&mut snapshot, reach, &mut progress, &concerned, request.machines.as_ref())
                .await?;
            let obstacle = |error| Obstacle {
                environment: String::new(),
                machines: 0,
                reason: Reason::open_ended(error),
            };
            progress.reasons.extend(stalled.map(obstacle));
            return Ok(Json(progress));
        }
        drop(snapshot);
        let rest = began.elapsed() * REST_PER_COUNT;
        if rest > Duration::from_millis(2) {
            sleep(rest).await;
        }
        last = !api.next_commit(&mut commits, deadline).await;
    }
}

struct Tally<'a> {
    reach: &'a Reach,
    progress: Progress,
    /// The environments that have something left to do or to tell.
    concerned: BTreeSet<String>,
    /// Machines have to check in, too.
    ready: bool,
    working: bool,
}

impl Tally<'_> {
    fn note(&mut self, environment: &str, working: bool, worth_telling: bool) {
        self.working |= working;
        if working || worth_telling {
            self.concerned.insert(environment.into());
        }
    }

    fn count(&mut self, environment: &str, slot: &Slot, machines: u64) {
        let working = !slot.is_settled() || (self.ready && slot.awaits_agent);
        *self.progress.counts.entry(slot.phase.status()).or_default() += machines;
        self.progress.unsettled += if working { machines } else { 0 };
        self.progress.stuck += if slot.phase.is_stuck() { machines } else { 0 };
        self.note(environment, working, slot.phase.is_stuck());
        if self.ready && slot.awaits_agent {
            let reason = Reason::open_ended("waiting for the check-in");
            match self
                .progress
                .reasons
                .iter_mut()
                .find(|one| one.environment == environment && one.reason == reason)
            {
                Some(same) => same.machines += machines,
                None => self.progress.reasons.push(Obstacle {
                    environment: environment.into(),
                    machines,
                    reason,
                }),
            }
        }
    }

    async fn restless_pools(
        &mut self,
        snapshot: &mut Snapshot,
        environment: &str,
        wanted: impl Fn(&String) -> bool,
    ) -> Result<()> {
        for (pool, changed) in snapshot
            .restless_pools(environment)
            .await?
            .into_iter()
            .filter(|(pool, _)| wanted(&pool.name))
        {
            let paused = pool.state == PoolState::Paused;
            self.progress.paused_pools += u64::from(paused);
            self.note(environment, changed || !paused, true);
            let name = |reason: Reason| Reason {
                message: format!("pool {}: {}", pool.name, reason.message),
                ..reason
            };
            let obstacle =
                |reason| Obstacle { environment: environment.into(), machines: 0, reason };
            self.progress.reasons.extend(pool.reason.clone().map(name).map(obstacle));
        }
        Ok(())
    }

    async fn machines(&mut self, snapshot: &mut Snapshot, ids: &MachineIds) -> Result<()> {
        for range in ids.ranges() {
            for pool in self.reach.pool_filters() {
                for (environment, slot, machines) in snapshot.count_range(range, pool).await? {
                    if self.reach.sees(&environment) {
                        self.count(&environment, &slot, machines);
                    }
                }
            }
        }
        Ok(())
    }

    /// A volume that does not exist has nothing left to do: it may just have been removed.
    async fn volume(&mut self, snapshot: &mut Snapshot, name: &str) -> Result<()> {
        let volume = snapshot.volume(name).await?;
        let Some(volume) = volume.filter(|one| self.reach.has(&one.environment, None)) else {
            return Ok(());
        };
        let stuck = volume.headway() == Headway::Stuck;
        self.progress.stuck_volumes += u64::from(stuck);
        self.note(&volume.environment, volume.headway() == Headway::Moving, stuck);
        self.machines(snapshot, &volume.machines().collect()).await
    }

    /// A pool that does not exist has nothing left to do: it may just have been removed.
    async fn pools(
        &mut self,
        snapshot: &mut Snapshot,
        environments: &BTreeSet<String>,
        pools: &[String],
    ) -> Result<()> {
        for environment in environments {
            let pools: BTreeSet<_> =
                pools.iter().filter(|pool| self.reach.has(environment, Some(pool))).collect();
            for pool in &pools {
                for (slot, machines) in snapshot.pool_census(environment, pool).await?.machines {
                    self.count(environment, &slot, machines);
                }
            }
            self.restless_pools(snapshot, environment, |name| pools.contains(name)).await?;
        }
        Ok(())
    }

    async fn environments(
        &mut self,
        snapshot: &mut Snapshot,
        names: &BTreeSet<String>,
    ) -> Result<()> {
        for name in names {
            let census = snapshot.census(name).await?;
            census.machines.iter().for_each(|(slot, machines)| self.count(name, slot, *machines));
            self.note(name, census.leaving() > 0 || snapshot.environment(name).await?.busy, false);
            let volumes = |wanted| census.volumes(|_, headway| headway == wanted);
            self.progress.stuck_volumes += volumes(Headway::Stuck);
            self.note(name, volumes(Headway::Moving) > 0, volumes(Headway::Stuck) > 0);
            self.restless_pools(snapshot, name, |_| true).await?;
        }
        Ok(())
    }
}

async fn explain(
    snapshot: &mut Snapshot,
    reach: &Reach,
    progress: &mut Progress,
    concerned: &BTreeSet<String>,
    ids: Option<&MachineIds>,
) -> Result<()> {
    let hull =
        ids.and_then(|ids| Some(*ids.ranges().first()?.start()..=*ids.ranges().last()?.end()));
    for name in concerned {
        let environment = snapshot.environment(name).await?;
        let (state, message) = environment.state();
        progress.halted |= matches!(state, EnvironmentState::Suspended | EnvironmentState::Paused);
        if let Some(reason) = environment.hindrance().or(message.map(Reason::open_ended)) {
            progress.reasons.push(Obstacle { environment: name.clone(), machines: 0, reason });
        }
        progress
            .reasons
            .extend(reasons::obstacles(snapshot, reach, &environment, hull.clone()).await?);
    }
    Ok(())
}
