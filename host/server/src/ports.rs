use axum::Json;
use axum::extract::State;
use hostler_model::api::{ChangePorts, PortsChanged, PortsQuery, PortsView, Problem};
use hostler_model::ids::MachineIds;
use hostler_model::invalid;
use hostler_model::ports::Ports;

use crate::problem::{Body, Parameters, Reply};
use crate::{Api, machines};

/// What is asked to be open. For a machine, that is its own ports and its environment's.
#[utoipa::path(get, path = "/v1/ports", operation_id = "list_ports", params(PortsQuery),
    responses((status = OK, body = Vec<PortsView>), (status = "default", body = Problem)))]
pub async fn list(
    State(api): State<Api>,
    Parameters(query): Parameters<PortsQuery>,
) -> Reply<Vec<PortsView>> {
    let deployment = api.host.deployment().await;
    let (mut snapshot, mut views) = (api.store.read().await?, Vec::new());
    let machine = match &query.machine {
        Some(word) => Some(machines::find(&mut snapshot, word).await?),
        None => None,
    };
    let environment = machine.as_ref().map(|one| &one.environment).or(query.environment.as_ref());
    for configured in deployment.select(environment.map(String::as_str))? {
        let name = &configured.name;
        let own = match &machine {
            Some(machine) => {
                vec![(snapshot.spec(name, &machine.spec).await?.ports, vec![machine.id])]
            }
            None => snapshot.machine_ports(name).await?,
        };
        let own = own.into_iter().map(|(rules, ids)| (rules, Some(ids.into_iter().collect())));
        let all = [(snapshot.environment(name).await?.ports, None)].into_iter().chain(own);
        let open = all.filter(|(rules, _)| !rules.is_empty());
        views.extend(open.map(|(rules, machines)| PortsView {
            environment: name.clone(),
            machines,
            rules,
        }));
    }
    Ok(Json(views))
}

/// Closes and opens ports, on one machine or on every machine of an environment.
#[utoipa::path(post, path = "/v1/ports", operation_id = "change_ports", request_body = ChangePorts,
    responses((status = OK, body = PortsChanged), (status = "default", body = Problem)))]
pub async fn change(
    State(api): State<Api>,
    Body(request): Body<ChangePorts>,
) -> Reply<PortsChanged> {
    let deployment = api.host.deployment().await;
    let (environment, machine) = match (&request.machine, &request.environment) {
        (None, Some(name)) => (name.clone(), None),
        (Some(word), None) => {
            let machine = machines::find(&mut api.store.read().await?, word).await?;
            (machine.environment, Some(machine.id))
        }
        _ => return Err(invalid!("name either a machine or an environment").into()),
    };
    let configured = deployment.environment(Some(&environment))?;
    configured.check_manages_ports()?;
    let mut notes = machines::accepted(&api, MachineIds::default(), [&environment]).await?.notes;
    let change = |ports: &mut Ports| {
        let shut = request.close.iter().filter(|one| ports.letting_in(one).next().is_none());
        notes.extend(shut.map(|closing| format!("{closing} was not open here")));
        request.close.iter().try_for_each(|closing| ports.close(closing))?;
        request.open.iter().try_for_each(|opening| ports.open(opening))
    };
    let rules = api.store.change_ports(&environment, machine, change).await?;

    let mut snapshot = api.store.read().await?;
    let (others, whose) = match machine {
        Some(_) => {
            (vec![snapshot.environment(&environment).await?.ports], "the environment's ports")
        }
        None => (snapshot.port_sets(&environment).await?, "the own ports of some machines"),
    };
    for closing in &request.close {
        if others.iter().any(|ports| ports.letting_in(closing).next().is_some()) {
            notes.push(format!(
                "{closing} stays open through {whose}; `hostler port list` shows them"
            ));
        }
    }
    let machines = machine.map(|id| MachineIds::from_iter([id]));
    Ok(Json(PortsChanged { ports: PortsView { environment, machines, rules }, notes }))
}
