use std::collections::BTreeMap;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use hostler_model::api::{
    Accepted, AddMachines, HoldMachines, MAX_MACHINES, MachineDetail, MachinePage, MachineQuery,
    Problem, RemoveMachines, RetryMachines, SetOptions,
};
use hostler_model::catalog::Catalog;
use hostler_model::containers::Standing;
use hostler_model::deployment::{Configured, Deployment};
use hostler_model::environment::Health;
use hostler_model::event::EventKind;
use hostler_model::ids::{MachineId, MachineIds, machine_name};
use hostler_model::ledger::{Ledger, Removal};
use hostler_model::machine::{Life, Machine, Phase};
use hostler_model::manifest::Object;
use hostler_model::spec::Spec;
use hostler_model::{Invalid, invalid};
use hostler_store::{Addition, MachineFilter, Snapshot, Transaction};

use crate::idempotency::Idempotency;
use crate::problem::{Body, Parameters, Refusal, Reply};
use crate::{Api, views};

/// Ids by environment.
type Selection = BTreeMap<String, Vec<MachineId>>;

fn unknown(word: &str) -> Refusal {
    Refusal::not_found(format!("no machine `{word}`; `hostler machine list` shows them"))
}

/// The machine with this id or name.
pub async fn find(api: &Api, snapshot: &mut Snapshot, word: &str) -> Result<Machine, Refusal> {
    let found = match word.trim().parse() {
        Ok(id) => snapshot.machines_by_id(&[id]).await?.pop(),
        Err(_) => snapshot.machine_named(&word.trim().to_lowercase()).await?,
    };
    found.filter(|one| api.reach().has(&one.environment, one.pool())).ok_or_else(|| unknown(word))
}

/// Ids, names and ranges. A range takes the machines that are in it, and must have one.
async fn select(
    api: &Api,
    snapshot: &mut Snapshot,
    words: &[String],
) -> Result<Selection, Refusal> {
    let mut ranges = Vec::new();
    for word in words
        .iter()
        .flat_map(|words| words.split(','))
        .map(str::trim)
        .filter(|word| !word.is_empty())
    {
        if word.starts_with(|letter: char| letter.is_ascii_digit()) {
            ranges.extend(
                word.parse::<MachineIds>()?.ranges().iter().map(|range| (word, range.clone())),
            );
        } else {
            let id = find(api, snapshot, word).await?.id.0;
            ranges.push((word, id..=id));
        }
    }
    let (mut selection, mut total) = (Selection::new(), 0);
    for (word, range) in ranges {
        let (after, through) = (Some(MachineId(range.start() - 1)), Some(MachineId(*range.end())));
        let found = api
            .reach()
            .locate(snapshot, MachineFilter { after, through, ..Default::default() })
            .await?;
        total += found.len() as u64;
        if found.is_empty() {
            return Err(unknown(word));
        }
        if total > MAX_MACHINES {
            return Err(invalid!("one request names at most {MAX_MACHINES} machines").into());
        }
        found.into_iter().for_each(|(id, name)| selection.entry(name).or_default().push(id));
    }
    Ok(selection)
}

/// The answer to an order, with a note for each environment that cannot act on it yet.
pub async fn accepted<'a>(
    snapshot: &mut Snapshot,
    machines: MachineIds,
    environments: impl IntoIterator<Item = &'a String>,
) -> Result<Accepted, Refusal> {
    let mut notes = Vec::new();
    for name in environments {
        let environment = snapshot.environment(name).await?;
        if environment.paused || environment.health != Health::Connecting(None) {
            notes.extend(environment.hindrance().map(|reason| reason.message));
        }
    }
    Ok(Accepted { count: machines.len(), machines, notes })
}

#[derive(Default)]
struct Manner {
    dry_run: bool,
    shrink: bool,
}

async fn change(
    api: &Api,
    selection: &Selection,
    Manner { dry_run, shrink }: Manner,
    change: impl Fn(&mut Ledger, MachineId) -> Result<(), Invalid>,
) -> Reply<Accepted> {
    if let Some(order) =
        api.store.change_machines(selection, shrink, change).await?.filter(|_| !dry_run)
    {
        order.commit().await?;
    }
    let ids = selection.values().flatten().copied().collect();
    Ok(Json(accepted(&mut api.store.read().await?, ids, selection.keys()).await?))
}

/// A page of machines, in order of id.
#[utoipa::path(get, path = "/v1/machines", operation_id = "list_machines", params(MachineQuery),
    responses((status = OK, body = MachinePage), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<MachineQuery>) -> Reply<MachinePage> {
    let reach = views::asked_for(&api, query.environment.as_deref(), query.pool.as_deref()).await?;
    Ok(Json(views::machine_page(&mut api.store.read().await?, reach, &query).await?))
}

/// One machine, with what was asked of it.
#[utoipa::path(get, path = "/v1/machines/{machine}", operation_id = "show_machine",
    params(("machine" = String, Path, description = "An id or a name")),
    responses((status = OK, body = MachineDetail), (status = "default", body = Problem)))]
pub async fn show(api: Api, Path(word): Path<String>) -> Reply<MachineDetail> {
    let deployment = api.host.deployment().await;
    let mut snapshot = api.store.read().await?;
    let machine = find(&api, &mut snapshot, &word).await?;
    let manages_ports =
        deployment.environments.get(&machine.environment).is_some_and(|one| one.manages_ports());
    let ssh_host_keys =
        machine.agent.clone().and_then(|agent| agent.report.ssh_host_keys).unwrap_or_default();
    let spec = snapshot.spec(&machine.environment, &machine.spec).await?;
    let nonce = machine.instance.as_ref().map(|one| one.nonce.clone()).or(machine.launch.clone());
    let change = machine.options.clone().unwrap_or_default();
    let machine = views::machines(&mut snapshot, vec![machine]).await?.remove(0);
    let Spec { image, constraints, tags, options, ports, .. } = spec;
    Ok(Json(MachineDetail {
        machine,
        nonce,
        image,
        constraints,
        ssh_host_keys,
        manages_ports,
        tags,
        options: change.applied.unwrap_or(options),
        wanted_options: change.wanted,
        options_refusal: change.refusal,
        ports,
    }))
}

/// Adds machines. They are on record when this answers, and start in their own time.
#[utoipa::path(post, path = "/v1/machines", operation_id = "add_machines", params(Idempotency), request_body = AddMachines,
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn add(api: Api, key: Idempotency, Body(request): Body<AddMachines>) -> Reply<Accepted> {
    key.once(&api, ("add", &request), addition(&api, &request)).await
}

async fn addition(api: &Api, request: &AddMachines) -> Result<(Transaction, Accepted), Refusal> {
    let deployment = api.host.deployment().await;
    let host = match &request.on {
        Some(word) => Some(find(api, &mut api.store.read().await?, word).await?),
        None => None,
    };
    let configured = match &host {
        Some(host) => container_template(&deployment, host, request.environment.as_deref())?,
        None => deployment.environment(request.environment.as_deref())?,
    };
    configured.check_is_not_derived()?;
    let (name, count) =
        (request.name.as_deref().map(machine_name).transpose()?, request.count.unwrap_or(1));
    if !(1..=MAX_MACHINES).contains(&count) {
        return Err(invalid!("the number of machines must be from 1 to {MAX_MACHINES}").into());
    }
    if name.is_some() && count > 1 {
        return Err(invalid!("a name is for one machine, and {count} were asked for").into());
    }
    let spec = configured.spec(request)?;
    let addition = Addition { spec: &spec, count, name: name.as_deref(), ttl: request.ttl };
    let environment =
        host.as_ref().map_or(configured.name.clone(), |host| host.id.container_environment());
    let live = match deployment.environments.get(&environment) {
        Some(configured) => check_fit(api, configured, &spec).await?,
        None => 0,
    };
    let mut order = match &host {
        Some(host) => api.store.order_on(host).await?,
        None => api.store.order(&environment).await?,
    };
    if let Some(name) = &name
        && let Some(same) = order.read().machine_named(name).await?
        && same.environment != environment
        && !api.reach().sees(&same.environment)
    {
        return Err(Refusal::taken(name));
    }
    let (ids, new) = order.add(&addition).await?;
    let mut accepted = accepted(order.read(), ids, [&environment]).await?;
    let stale =
        |error| format!("the last good configuration was used, since the file is refused: {error}");
    accepted.notes.extend(deployment.config_error.as_ref().map(stale));
    let most = configured.config.max_machines;
    if !new {
        accepted.count = 0;
        accepted.notes.push(format!(
            "machine {} has that name already, and stays as it is",
            accepted.machines
        ));
    } else if live + count > most {
        accepted.notes.push(format!(
            "those beyond max-machines = {most} wait until it is raised or others go"
        ));
    }
    Ok((order, accepted))
}

/// What containers on this machine are checked against, unless it cannot take any.
fn container_template<'a>(
    deployment: &'a Deployment,
    host: &Machine,
    named: Option<&str>,
) -> Result<&'a Configured, Invalid> {
    let Machine { id, environment, .. } = host;
    if let Some(other) = named.filter(|name| name != environment) {
        return Err(invalid!("machine {id} is in environment {environment}, and not in {other}"));
    }
    let hosting = deployment.environment(Some(environment))?.hosting()?;
    match hosting.standing(host) {
        _ if !host.hosts_containers => Err(invalid!(
            "machine {id} was not set up for containers; add a host with `--containers`"
        )),
        Standing::Refused(why) => Err(Invalid(why)),
        _ => Ok(&hosting.template),
    }
}

/// Refuses constraints that the catalog cannot meet, and gives the number of machines so far.
/// Where the catalog is not in yet, the provisioner finds out instead.
async fn check_fit(api: &Api, configured: &Configured, spec: &Spec) -> Result<u64, Refusal> {
    if let Some(catalog) = catalog(api, configured).await? {
        let hint = |cause| {
            invalid!("{cause} (if the cloud has just changed, `hostler env check` rereads it)")
        };
        catalog.candidates(&spec.constraints).map_err(hint)?;
    }
    Ok(api.store.read().await?.census(&configured.name).await?.count(|slot| !slot.phase.is_stuck()))
}

/// None until the provisioner has stored one for this configuration.
pub async fn catalog(api: &Api, configured: &Configured) -> Result<Option<Catalog>, Refusal> {
    let mut snapshot = api.store.read().await?;
    let account = snapshot.environment(&configured.name).await?.identity;
    let stored = snapshot.catalog(&configured.name).await?;
    Ok(stored.filter(|one| one.is_for(configured, account.as_deref())).map(|one| one.catalog))
}

/// Removes machines. If one cannot be removed, none is.
#[utoipa::path(post, path = "/v1/removals", operation_id = "remove_machines", request_body = RemoveMachines,
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn remove(api: Api, Body(request): Body<RemoveMachines>) -> Reply<Accepted> {
    let selection = select(&api, &mut api.store.read().await?, &request.machines).await?;
    if selection.is_empty() {
        return Err(invalid!("name at least one machine").into());
    }
    if request.keep_instance && api.reach().pools.is_some() {
        let cause = "this token is limited to pools, and a kept instance would run on beyond them";
        return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
    }
    let removal =
        Removal { keep_instance: request.keep_instance, force: request.force, wholesale: false };
    change(
        &api,
        &selection,
        Manner { dry_run: request.dry_run, shrink: request.shrink },
        |ledger, id| {
            let leaving = |one: &Machine| one.phase.life() != Life::Alive && !one.keep_instance;
            if removal.keep_instance && ledger.machines.get(&id).is_some_and(leaving) {
                ledger.notes.add(EventKind::Removing, "its instance is to be kept", [id]);
            }
            ledger.remove(id, removal)
        },
    )
    .await
}

/// Tries machines again that the cloud refused.
#[utoipa::path(post, path = "/v1/retries", operation_id = "retry_machines", request_body = RetryMachines,
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn retry(api: Api, Body(request): Body<RetryMachines>) -> Reply<Accepted> {
    let mut snapshot = api.store.read().await?;
    let mut selection = select(&api, &mut snapshot, &request.machines).await?;
    if request.machines.is_empty() {
        let refused = MachineFilter { phases: &[Phase::Refused], ..Default::default() };
        for (id, environment) in api.reach().locate(&mut snapshot, refused).await? {
            selection.entry(environment).or_default().push(id);
        }
    }
    drop(snapshot);
    change(&api, &selection, Manner::default(), Ledger::retry).await
}

/// Removes a machine, and adds one with its name, zone, ports and volumes. The answer has the new id.
#[utoipa::path(post, path = "/v1/machines/{machine}/replace", operation_id = "replace_machine",
    params(("machine" = String, Path, description = "An id or a name"), Idempotency),
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn replace(api: Api, key: Idempotency, Path(word): Path<String>) -> Reply<Accepted> {
    let replacement = async {
        let old = find(&api, &mut api.store.read().await?, &word).await?;
        let mut order = api.store.order(&old.environment).await?;
        let new = order.replace_machine(old.id).await?;
        let accepted = accepted(order.read(), new, [&old.environment]).await?;
        Ok((order, accepted))
    };
    key.once(&api, ("replace", &word), replacement).await
}

/// Changes the provider's own options of a machine, such as a container's profiles.
#[utoipa::path(post, path = "/v1/machines/{machine}/options", operation_id = "set_options",
    params(("machine" = String, Path, description = "An id or a name")), request_body = SetOptions,
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn set_options(
    api: Api,
    Path(word): Path<String>,
    Body(request): Body<SetOptions>,
) -> Reply<Accepted> {
    let deployment = api.host.deployment().await;
    let Machine { id, environment, .. } = find(&api, &mut api.store.read().await?, &word).await?;
    let configured = deployment.environment(Some(&environment))?;
    let change = |options: &mut Object, launched: bool| {
        if let Some((key, _)) =
            request.options.iter().find(|(key, new)| new.is_null() && !options.contains_key(*key))
        {
            return Err(invalid!("machine {id} has no option `{key}` to drop"));
        }
        options.extend(request.options);
        options.retain(|_, value| !value.is_null());
        configured.check_options(options)?;
        if launched { configured.check_changes_options() } else { Ok(()) }
    };
    api.store.set_options(&environment, id, change).await?;
    Ok(Json(
        accepted(&mut api.store.read().await?, MachineIds::from_iter([id]), [&environment]).await?,
    ))
}

/// Holds machines, or releases them.
#[utoipa::path(post, path = "/v1/holds", operation_id = "hold_machines", request_body = HoldMachines,
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn hold(api: Api, Body(request): Body<HoldMachines>) -> Reply<Accepted> {
    let selection = select(&api, &mut api.store.read().await?, &request.machines).await?;
    change(&api, &selection, Manner::default(), |ledger, id| ledger.hold(id, &request.hold)).await
}
