//! Holds a request until there is nothing left to do.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use hostler_model::api::{Obstacle, Problem, Progress, WaitFor};
use hostler_model::environment::{EnvironmentState, Reason};
use hostler_model::ids::MachineIds;
use hostler_model::machine::Phase;
use hostler_store::{Result, Snapshot};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::problem::{Body, Reply};
use crate::{Api, reasons};

const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// Counting a large range again after every commit would take time from the work itself.
const REST_PER_COUNT: u32 = 4;

pub fn deadline(timeout_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms).min(LONGEST_HOLD)
}

impl Api {
    /// False if the deadline, or the server's end, came first.
    pub(crate) async fn next_commit(
        &self,
        commits: &mut watch::Receiver<()>,
        deadline: Instant,
    ) -> bool {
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
pub async fn wait(State(api): State<Api>, Body(request): Body<WaitFor>) -> Reply<Progress> {
    let deployment = api.host.deployment().await;
    let selected = deployment.select(request.environment.as_deref())?;
    let names: BTreeSet<_> = selected.map(|configured| configured.name.clone()).collect();
    let (mut commits, deadline) = (api.store.commits(), deadline(request.timeout_ms));
    let mut last = false;
    loop {
        let (began, mut snapshot) = (Instant::now(), api.store.read().await?);
        let (mut progress, concerned) = match &request.machines {
            Some(ids) => of_machines(&mut snapshot, ids).await?,
            None => of_environments(&mut snapshot, &names).await?,
        };
        // With no configuration in force, nothing is being done about anything.
        let stalled =
            deployment.config_error.as_ref().filter(|_| deployment.environments.is_empty());
        progress.settled &= stalled.is_none();
        if progress.settled || last {
            explain(&mut snapshot, &mut progress, &concerned, request.machines.as_ref()).await?;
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

fn count(progress: &mut Progress, phase: Phase, has_work: bool, machines: u64) {
    *progress.counts.entry(phase.status()).or_default() += machines;
    progress.unsettled += if has_work || !phase.is_settled() { machines } else { 0 };
    progress.stuck += if phase.is_stuck() { machines } else { 0 };
}

/// Also gives the environments that have something left to do or to tell.
async fn of_machines(
    snapshot: &mut Snapshot,
    ids: &MachineIds,
) -> Result<(Progress, BTreeSet<String>)> {
    let (mut progress, mut concerned) = (Progress::default(), BTreeSet::new());
    for range in ids.ranges() {
        for (environment, phase, has_work, machines) in snapshot.count_range(range).await? {
            count(&mut progress, phase, has_work, machines);
            if has_work || !phase.is_settled() || phase.is_stuck() {
                concerned.insert(environment);
            }
        }
    }
    progress.settled = progress.unsettled == 0;
    Ok((progress, concerned))
}

async fn of_environments(
    snapshot: &mut Snapshot,
    names: &BTreeSet<String>,
) -> Result<(Progress, BTreeSet<String>)> {
    let (mut progress, mut concerned) =
        (Progress { settled: true, ..Progress::default() }, BTreeSet::new());
    for name in names {
        let census = snapshot.census(name).await?;
        for (slot, machines) in &census.machines {
            count(&mut progress, slot.phase, slot.has_chore, *machines);
        }
        let working = census.count(|slot| !slot.is_settled()) + census.leaving() > 0
            || snapshot.environment(name).await?.busy;
        progress.settled &= !working;
        if working || census.count(|slot| slot.phase.is_stuck()) > 0 {
            concerned.insert(name.clone());
        }
    }
    Ok((progress, concerned))
}

async fn explain(
    snapshot: &mut Snapshot,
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
        progress.reasons.extend(reasons::obstacles(snapshot, &environment, hull.clone()).await?);
    }
    Ok(())
}
