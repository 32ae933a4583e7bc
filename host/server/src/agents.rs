//! The routes that machines call. A machine's token works here alone, and on that machine alone.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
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

use crate::problem::{Body, Refusal, Reply};
use crate::{Api, bearer};

fn refused() -> Refusal {
    Refusal::new(
        StatusCode::UNAUTHORIZED,
        "this is not a live machine's token, or its launch's secret",
    )
}

/// The token, and what comes before its dot: the id of the record that holds its hash.
fn presented(parts: &Parts) -> Result<(&str, &str), Refusal> {
    bearer(&parts.headers)
        .and_then(|token| Some((token, token.split_once('.')?.0)))
        .ok_or_else(refused)
}

/// The launch whose secret was presented, and its environment.
pub struct Launched(String, Launch);

impl FromRequestParts<Api> for Launched {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Refusal> {
        let (secret, nonce) = presented(parts)?;
        let found = api.store.read().await?.launch(nonce).await?;
        let (environment, launch) = found
            .filter(|(_, launch)| {
                launch.content.batch().is_some_and(|one| one.check_in == Some(hash(secret)))
            })
            .ok_or_else(refused)?;
        Ok(Self(environment, launch))
    }
}

/// The machine whose token was presented.
pub struct Caller(Machine);

impl FromRequestParts<Api> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Refusal> {
        let (token, id) = presented(parts)?;
        let found = api
            .store
            .read()
            .await?
            .machines_by_id(&[id.parse().map_err(|_| refused())?])
            .await?
            .pop();
        let holds = |machine: &Machine| {
            machine.agent.as_ref().is_some_and(|agent| agent.token == Some(hash(token)))
        };
        found
            .filter(|machine| machine.phase.life() == Life::Alive && holds(machine))
            .map(Self)
            .ok_or_else(refused)
    }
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
    State(api): State<Api>,
    Launched(environment, launch): Launched,
    Body(request): Body<CheckIn>,
) -> Reply<CheckedIn> {
    let mut order = api.store.order(&environment).await?;
    let called = order.read().machines_called(&environment, &request.instance_id).await?;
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
        return Err(if launch.open || starting > 0 { early } else { refused() });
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
    State(api): State<Api>,
    Caller(machine): Caller,
    Body(report): Body<AgentReport>,
) -> Reply<MachineId> {
    let take = |ledger: &mut Ledger| {
        ledger.agent(machine.id).map_or(Ok(()), |agent| agent.take_report(report))
    };
    change(api.store.begin(&machine.environment).await?, machine.id, take).await
}

/// Says that the machine is alive. After the first, it is `down` when none comes for 200 seconds.
#[utoipa::path(post, path = "/v1/agent/heartbeat",
    responses((status = OK, body = MachineId), (status = "default", body = Problem)))]
pub async fn heartbeat(State(api): State<Api>, Caller(machine): Caller) -> Reply<MachineId> {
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
    State(api): State<Api>,
    Caller(machine): Caller,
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
pub async fn remove(State(api): State<Api>, Caller(machine): Caller) -> Reply<MachineId> {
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
