use axum::Json;
use axum::http::StatusCode;
use hostler_model::api::{ChangePorts, PortsChanged, PortsQuery, PortsView, Problem};
use hostler_model::ids::MachineIds;
use hostler_model::invalid;
use hostler_model::ports::Ports;
use hostler_store::PortScope;

use crate::problem::{Body, Parameters, Refusal, Reply};
use crate::{Api, machines, pools};

/// What is asked to be open. For a machine, that is its own ports, its pool's and its environment's.
#[utoipa::path(get, path = "/v1/ports", operation_id = "list_ports", params(PortsQuery),
    responses((status = OK, body = Vec<PortsView>), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<PortsQuery>) -> Reply<Vec<PortsView>> {
    let deployment = api.host.deployment().await;
    let (mut snapshot, mut views) = (api.store.read().await?, Vec::new());
    let machine = match &query.machine {
        Some(word) => Some(machines::find(&api, &mut snapshot, word).await?),
        None => None,
    };
    let (reach, members) = (api.reach(), api.reach().members(&mut snapshot).await?);
    let environment = machine.as_ref().map(|one| &one.environment).or(query.environment.as_ref());
    for configured in deployment.select(environment.map(String::as_str))? {
        let name = &configured.name;
        let mut own = match &machine {
            Some(machine) => {
                vec![(snapshot.spec(name, &machine.spec).await?.ports, vec![machine.id])]
            }
            None => snapshot.machine_ports(name).await?,
        };
        own.retain_mut(|(_, ids)| {
            ids.retain(|id| members.as_ref().is_none_or(|members| members.contains(id)));
            !ids.is_empty()
        });
        let view =
            |pool, machines, rules| PortsView { environment: name.clone(), pool, machines, rules };
        views.push(view(None, None, snapshot.environment(name).await?.ports));
        let pools = snapshot.pool_ports(name).await?.into_iter();
        let pools = pools.filter(|(pool, _)| reach.has(name, Some(pool)));
        let pools =
            pools.filter(|(pool, _)| machine.as_ref().is_none_or(|one| one.pool() == Some(pool)));
        views.extend(pools.map(|(pool, rules)| view(Some(pool), None, rules)));
        views.extend(
            own.into_iter().map(|(rules, ids)| view(None, Some(ids.into_iter().collect()), rules)),
        );
    }
    views.retain(|view| !view.rules.is_empty());
    Ok(Json(views))
}

/// Closes and opens ports, on one machine or on every machine of a pool or an environment.
#[utoipa::path(post, path = "/v1/ports", operation_id = "change_ports", request_body = ChangePorts,
    responses((status = OK, body = PortsChanged), (status = "default", body = Problem)))]
pub async fn change(api: Api, Body(request): Body<ChangePorts>) -> Reply<PortsChanged> {
    let deployment = api.host.deployment().await;
    let (environment, scope, own_pool) =
        match (&request.machine, &request.pool, &request.environment) {
            (None, None, Some(name)) => (name.clone(), PortScope::Environment, None),
            (None, Some(name), None) => (
                pools::find(&api, &mut api.store.read().await?, name).await?.environment,
                PortScope::Pool(name),
                None,
            ),
            (Some(word), None, None) => {
                let machine = machines::find(&api, &mut api.store.read().await?, word).await?;
                (
                    machine.environment,
                    PortScope::Machine(machine.id),
                    machine.member.map(|member| member.pool),
                )
            }
            _ => return Err(invalid!("name one of a machine, a pool and an environment").into()),
        };
    let configured = deployment.environment(Some(&environment))?;
    if matches!(scope, PortScope::Environment) && !api.reach().has(&environment, None) {
        let cause = "this token is limited to pools, and an environment's ports reach beyond them";
        return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
    }
    configured.check_manages_ports()?;
    let mut notes =
        machines::accepted(&mut api.store.read().await?, MachineIds::default(), [&environment])
            .await?
            .notes;
    let change = |ports: &mut Ports| {
        let shut = request.close.iter().filter(|one| ports.letting_in(one).next().is_none());
        notes.extend(shut.map(|closing| format!("{closing} was not open here")));
        request.close.iter().try_for_each(|closing| ports.close(closing))?;
        request.open.iter().try_for_each(|opening| ports.open(opening))
    };
    let rules = api.store.change_ports(&environment, scope, change).await?;

    let mut snapshot = api.store.read().await?;
    let mut others = Vec::new();
    if !matches!(scope, PortScope::Environment) {
        others.push((
            snapshot.environment(&environment).await?.ports,
            "the environment's ports".into(),
        ));
    }
    let reaches =
        |pool: &String| matches!(scope, PortScope::Environment) || own_pool.as_ref() == Some(pool);
    let pools =
        snapshot.pool_ports(&environment).await?.into_iter().filter(|(pool, _)| reaches(pool));
    others.extend(pools.map(|(pool, ports)| (ports, format!("the ports of pool {pool}"))));
    let mut own = Vec::new();
    match scope {
        PortScope::Environment => own = snapshot.port_sets(&environment).await?,
        PortScope::Pool(pool) => {
            for (ports, ids) in snapshot.machine_ports(&environment).await? {
                let machines = snapshot.machines_by_id(&ids).await?;
                own.extend(machines.iter().any(|one| one.pool() == Some(pool)).then_some(ports));
            }
        }
        PortScope::Machine(_) => {}
    }
    others.extend(own.into_iter().map(|ports| (ports, "the own ports of some machines".into())));
    for closing in &request.close {
        let through = others.iter().find(|(ports, _)| ports.letting_in(closing).next().is_some());
        notes.extend(through.map(|(_, whose)| {
            format!("{closing} stays open through {whose}; `hostler port list` shows them")
        }));
    }
    let machines =
        if let PortScope::Machine(id) = scope { Some(MachineIds::from_iter([id])) } else { None };
    Ok(Json(PortsChanged {
        ports: PortsView { environment, pool: request.pool.clone(), machines, rules },
        notes,
    }))
}
