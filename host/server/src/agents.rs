//! The routes that machines call. A machine's token works here alone, and on that machine alone.

use axum::http::StatusCode;
use axum::{Extension, Json};
use hostler_model::Invalid;
use hostler_model::agent::{AgentReport, hash};
use hostler_model::api::{CheckIn, CheckedIn, Hold, Problem};
use hostler_model::event::EventKind;
use hostler_model::ids::MachineId;
use hostler_model::launch::Launch;
use hostler_model::ledger::Ledger;
use hostler_model::machine::{Life, Machine, Phase};
use hostler_model::pool::Pool;
use hostler_store::Transaction;

use crate::Api;
use crate::problem::{Body, Refusal, Reply};

pub fn refused() -> Refusal {
    Refusal::unauthorized("this is not a live machine's token, or its launch's secret")
}

/// What events call a machine's own token.
pub fn token_name(id: MachineId) -> String {
    format!("machine {id}")
}

/// What comes before a token's dot: the id of the record that holds its hash.
fn holder(token: &str) -> Result<&str, Refusal> {
    Ok(token.split_once('.').ok_or_else(refused)?.0)
}

#[derive(Clone)]
pub struct Launched {
    environment: String,
    pub launch: Launch,
}

/// The launch that has this secret.
pub async fn launched(api: &Api, secret: &str) -> Result<Launched, Refusal> {
    let nonce = holder(secret)?;
    let found = api.store.read().await?.launch(nonce).await?;
    let (environment, launch) = found
        .filter(|(_, launch)| {
            launch.content.batch().is_some_and(|one| one.check_in == Some(hash(secret)))
        })
        .ok_or_else(refused)?;
    Ok(Launched { environment, launch })
}

/// The live machine that has this token.
pub async fn machine(api: &Api, token: &str) -> Result<Machine, Refusal> {
    let id = holder(token)?.parse().map_err(|_| refused())?;
    let found = api.store.read().await?.machines_by_id(&[id]).await?.pop();
    let holds = |machine: &Machine| {
        machine.agent.as_ref().is_some_and(|agent| agent.token == Some(hash(token)))
    };
    found
        .filter(|machine| machine.phase.life() == Life::Alive && holds(machine))
        .ok_or_else(refused)
}

async fn change(
    mut transaction: Transaction,
    id: MachineId,
    change: impl FnOnce(&mut Ledger) -> Result<(), Invalid>,
) -> Reply<MachineId> {
    transaction.load_machines(&[id]).await?;
    change(&mut transaction.ledger)?;
    transaction.commit().await?;
    Ok(Json(id))
}

/// Trades the launch's secret, as the bearer token, for the machine's own. It works once.
#[utoipa::path(post, path = "/v1/agent/check-in", request_body = CheckIn,
    responses((status = OK, body = CheckedIn), (status = "default", body = Problem)))]
pub async fn check_in(
    api: Api,
    Extension(Launched { environment, launch }): Extension<Launched>,
    Body(request): Body<CheckIn>,
) -> Reply<CheckedIn> {
    let called =
        api.store.read().await?.machines_called(&environment, &request.instance_id).await?;
    let store = match called.first() {
        Some(machine) => api.store.acting_for(&token_name(machine.id)),
        None => api.store,
    };
    let mut order = store.order(&environment).await?;
    // It may have been bound since that read; it is then told to try again.
    let late = called.is_empty()
        && !order.read().machines_called(&environment, &request.instance_id).await?.is_empty();
    order.load_machines(&Vec::from_iter(called.iter().map(|machine| machine.id))).await?;
    let of_launch = |machine: &&mut Machine| {
        machine.phase.life() == Life::Alive
            && machine.instance.as_ref().is_some_and(|one| one.nonce == launch.nonce())
    };
    let Some(machine) = order.ledger.machines.values_mut().find(of_launch) else {
        // An instance can boot before the host has heard of it, or of what cloud-init calls it.
        let early = Refusal::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "that instance is not known yet; try again",
        );
        let starting =
            order.read().census(&environment).await?.count(|slot| slot.phase == Phase::Starting);
        return Err(if late || launch.open || starting > 0 { early } else { refused() });
    };
    let id = machine.id;
    let agent = machine.agent.as_mut().filter(|agent| agent.token.is_none());
    let agent = agent.ok_or_else(|| {
        Refusal::new(StatusCode::CONFLICT, "that instance has checked in already")
    })?;
    let token = format!("{id}.{}", uuid::Uuid::new_v4().simple());
    agent.take_report(request.report)?;
    agent.token = Some(hash(&token));
    order.ledger.notes.add(EventKind::Agent, "checked in", [id]);
    order.commit().await?;
    Ok(Json(CheckedIn { machine: id, token }))
}

/// Reports the machine's status, agent version or SSH host keys.
#[utoipa::path(post, path = "/v1/agent/report", request_body = AgentReport,
    responses((status = OK, body = MachineId), (status = "default", body = Problem)))]
pub async fn report(
    api: Api,
    Extension(machine): Extension<Machine>,
    Body(report): Body<AgentReport>,
) -> Reply<MachineId> {
    let take = |ledger: &mut Ledger| {
        let Some(agent) = ledger.agent(machine.id) else { return Ok(()) };
        let before = agent.report.clone();
        agent.take_report(report)?;
        let words = match &agent.report {
            after if *after == before => return Ok(()),
            AgentReport { status: Some(status), .. } if agent.report.status != before.status => {
                format!("status: {status}")
            }
            _ => "reported".into(),
        };
        ledger.notes.add(EventKind::Agent, words, [machine.id]);
        Ok(())
    };
    change(api.store.begin(&machine.environment).await?, machine.id, take).await
}

/// Says that the machine is alive. After the first, it is `down` when none comes for 200 seconds.
#[utoipa::path(post, path = "/v1/agent/heartbeat",
    responses((status = OK, body = MachineId), (status = "default", body = Problem)))]
pub async fn heartbeat(api: Api, Extension(machine): Extension<Machine>) -> Reply<MachineId> {
    let beat = |ledger: &mut Ledger| {
        let now = ledger.now;
        ledger.agent(machine.id).into_iter().for_each(|agent| agent.heartbeat = Some(now));
        Ok(())
    };
    change(api.store.begin(&machine.environment).await?, machine.id, beat).await
}

/// Holds the machine, or releases it.
#[utoipa::path(post, path = "/v1/agent/hold", operation_id = "hold_self", request_body = Hold,
    responses((status = OK, body = MachineId), (status = "default", body = Problem)))]
pub async fn hold(
    api: Api,
    Extension(machine): Extension<Machine>,
    Body(hold): Body<Hold>,
) -> Reply<MachineId> {
    change(api.store.order(&machine.environment).await?, machine.id, |ledger| {
        ledger.hold_self(machine.id, &hold)
    })
    .await
}

/// Removes the machine. Its pool, if it has one, replaces it.
#[utoipa::path(post, path = "/v1/agent/remove", operation_id = "remove_self",
    responses((status = OK, body = MachineId), (status = "default", body = Problem)))]
pub async fn remove(api: Api, Extension(machine): Extension<Machine>) -> Reply<MachineId> {
    let mut order = api.store.order(&machine.environment).await?;
    let now = order.ledger.now;
    if machine.held_by_operator > Some(now) {
        return Err(Refusal::new(StatusCode::CONFLICT, "an operator is holding this machine"));
    }
    // Or a job that fails at once would have machines launched without end.
    if let Some(name) = machine.pool().filter(|_| machine.is_young(now)) {
        let pool = order.read().known_pool(name).await?;
        order.save_pool(&Pool { quit_young: true, ..pool }, true).await?;
    }
    change(order, machine.id, |ledger| ledger.dismiss(machine.id, "it asked to go")).await
}
