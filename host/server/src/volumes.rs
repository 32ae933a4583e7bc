use std::collections::HashMap;

use axum::Json;
use axum::extract::Path;
use hostler_model::api::{
    AttachVolume, CreateVolume, DetachVolume, Problem, RemoveVolume, VolumePage, VolumeQuery,
    VolumeView,
};
use hostler_model::constraints::Constraints;
use hostler_model::deployment::Configured;
use hostler_model::ids::volume_name;
use hostler_model::invalid;
use hostler_model::text::suggest;
use hostler_model::volume::{Headway, Role, Volume, VolumeSpec};
use hostler_store::{PAGE, Snapshot, Transaction};
use jiff::Timestamp;

use crate::idempotency::Idempotency;
use crate::problem::{Body, Parameters, Refusal, Reply};
use crate::views::{self, Waits};
use crate::{Api, machines};

fn view(volume: Volume, waits: Option<&Waits>) -> VolumeView {
    let waits = waits.filter(|_| volume.headway() == Headway::Moving);
    let wait = waits.and_then(|waits| waits.under(volume.launch.as_ref()));
    let (attachment, wish) = (volume.attachment.as_ref(), volume.wish.as_ref());
    let machine = volume.machines().next();
    let current = attachment.filter(|one| one.machine == machine);
    VolumeView {
        status: volume.status(),
        removing: volume.removing,
        message: wait.map(|reason| reason.message.clone()).or_else(|| volume.explanation()),
        machine,
        read_only: wish
            .map(|one| one.read_only)
            .or(attachment.map(|one| one.read_only))
            .unwrap_or_default(),
        device_name: current.and_then(|one| one.device_name.clone()),
        device_link: current.and_then(|one| one.device_link.clone()),
        size_mib: volume.listed.unwrap_or(volume.spec.size).0,
        name: volume.name,
        environment: volume.environment,
        role: volume.role,
        volume_id: volume.id,
        zone: volume.zone,
        created_at: volume.created_at,
    }
}

pub async fn views(
    snapshot: &mut Snapshot,
    volumes: Vec<Volume>,
) -> hostler_store::Result<Vec<VolumeView>> {
    let mut waits = HashMap::new();
    for volume in volumes.iter().filter(|volume| volume.headway() == Headway::Moving) {
        if !waits.contains_key(&volume.environment) {
            waits.insert(
                volume.environment.clone(),
                Waits::read(snapshot, &volume.environment).await?,
            );
        }
    }
    let view = |volume: Volume| {
        let waits = waits.get(&volume.environment);
        view(volume, waits)
    };
    Ok(volumes.into_iter().map(view).collect())
}

async fn find(api: &Api, snapshot: &mut Snapshot, word: &str) -> Result<Volume, Refusal> {
    let found = snapshot.volume(&word.trim().to_lowercase()).await?;
    if let Some(volume) = found.filter(|one| api.reach().has(&one.environment, None)) {
        return Ok(volume);
    }
    let others = snapshot.volumes_among(api.reach().environments.as_ref(), "", PAGE).await?;
    let hint = suggest(word, others.iter().map(|volume| &volume.name));
    Err(Refusal::not_found(format!("no volume `{word}`; {hint}")))
}

async fn one(api: &Api, snapshot: &mut Snapshot, word: &str) -> Result<VolumeView, Refusal> {
    let volume = find(api, snapshot, word).await?;
    Ok(views(snapshot, vec![volume]).await?.remove(0))
}

/// An order that holds the volume, and the volume as it is before.
async fn order_for(api: &Api, word: &str) -> Result<(Transaction, Volume), Refusal> {
    let volume = find(api, &mut api.store.read().await?, word).await?;
    let mut order = api.store.order(&volume.environment).await?;
    order.load_volumes(&[&volume.name]).await?;
    Ok((order, volume))
}

/// Answers with the volume as the order leaves it or, if it leaves none, as being removed.
async fn commit(api: &Api, order: Transaction, before: Volume) -> Reply<VolumeView> {
    let after = order.commit_ledgers().await?.1.volumes.remove(&before.name);
    let volume = after.unwrap_or(Volume {
        removing: true,
        stalled: false,
        wish: None,
        message: None,
        ..before
    });
    Ok(Json(views(&mut api.store.read().await?, vec![volume]).await?.remove(0)))
}

/// A page of volumes, in order of name.
#[utoipa::path(get, path = "/v1/volumes", operation_id = "list_volumes", params(VolumeQuery),
    responses((status = OK, body = VolumePage), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<VolumeQuery>) -> Reply<VolumePage> {
    let (size, environment) = (views::page_size(query.limit, 1000)?, query.environment.as_deref());
    let environments = views::asked_for(&api, environment, None).await?.environments;
    let (mut snapshot, after) = (api.store.read().await?, query.after.unwrap_or_default());
    let mut found = snapshot.volumes_among(environments.as_ref(), &after, size + 1).await?;
    let next = views::cut(&mut found, size).map(|volume| volume.name.clone());
    Ok(Json(VolumePage { volumes: views(&mut snapshot, found).await?, next }))
}

/// One volume.
#[utoipa::path(get, path = "/v1/volumes/{name}", operation_id = "show_volume", params(("name" = String, Path)),
    responses((status = OK, body = VolumeView), (status = "default", body = Problem)))]
pub async fn show(api: Api, Path(name): Path<String>) -> Reply<VolumeView> {
    one(&api, &mut api.store.read().await?, &name).await.map(Json)
}

/// The zone as the catalog spells it, where that is in.
async fn known_zone(api: &Api, configured: &Configured, asked: &str) -> Result<String, Refusal> {
    let asked = Constraints::default().in_zone(Some(asked))?.zones.concat();
    let Some(catalog) = machines::catalog(api, configured).await? else { return Ok(asked) };
    let found = catalog.zones().into_iter().find(|zone| zone.eq_ignore_ascii_case(&asked));
    Ok(found
        .ok_or_else(|| invalid!("no zone `{asked}` here; {}", suggest(&asked, catalog.zones())))?
        .into())
}

/// Adds a volume. It is on record when this answers, and is created in its own time.
#[utoipa::path(post, path = "/v1/volumes", operation_id = "create_volume", params(Idempotency), request_body = CreateVolume,
    responses((status = OK, body = VolumeView), (status = "default", body = Problem)))]
pub async fn create(
    api: Api,
    key: Idempotency,
    Body(request): Body<CreateVolume>,
) -> Reply<VolumeView> {
    key.once(&api, ("create", &request), creation(&api, request.clone())).await
}

async fn creation(api: &Api, request: CreateVolume) -> Result<(Transaction, VolumeView), Refusal> {
    let CreateVolume { name, size, machine, read_only, environment, zone, options } = request;
    let (name, spec) = (volume_name(&name)?, VolumeSpec { size, options });
    let deployment = api.host.deployment().await;
    let machine = match &machine {
        Some(word) => Some(machines::find(api, &mut api.store.read().await?, word).await?),
        None if read_only => {
            return Err(invalid!("read-only is how a volume is attached; name a machine").into());
        }
        None => None,
    };
    let environment = environment.or(machine.as_ref().map(|machine| machine.environment.clone()));
    let configured = deployment.environment(environment.as_deref())?;
    configured.check_volume(&spec)?;
    configured.check_attachment(read_only)?;
    let mut volume =
        Volume::new(name.clone(), &configured.name, Role::Named, spec, Timestamp::now());
    volume.standalone = machine.is_none();
    if let Some(zone) = &zone {
        volume.zone = Some(known_zone(api, configured, zone).await?);
    }
    let mut order = api.store.order(&configured.name).await?;
    if order.read().volume(&name).await?.is_some_and(|same| !api.reach().sees(&same.environment)) {
        return Err(Refusal::taken(&name));
    }
    order.create_volume(volume, machine.map(|machine| (machine.id, read_only))).await?;
    let view = one(api, order.read(), &name).await?;
    Ok((order, view))
}

/// Attaches a volume to a machine in its zone, once that runs.
#[utoipa::path(post, path = "/v1/volumes/{name}/attach", operation_id = "attach_volume",
    params(("name" = String, Path)), request_body = AttachVolume,
    responses((status = OK, body = VolumeView), (status = "default", body = Problem)))]
pub async fn attach(
    api: Api,
    Path(name): Path<String>,
    Body(request): Body<AttachVolume>,
) -> Reply<VolumeView> {
    let deployment = api.host.deployment().await;
    let machine = machines::find(&api, &mut api.store.read().await?, &request.machine).await?;
    deployment.environment(Some(&machine.environment))?.check_attachment(request.read_only)?;
    let (mut order, volume) = order_for(&api, &name).await?;
    order.attach(&volume.name, machine.id, request.read_only).await?;
    commit(&api, order, volume).await
}

/// Detaches a volume, and keeps it.
#[utoipa::path(post, path = "/v1/volumes/{name}/detach", operation_id = "detach_volume",
    params(("name" = String, Path)), request_body = DetachVolume,
    responses((status = OK, body = VolumeView), (status = "default", body = Problem)))]
pub async fn detach(
    api: Api,
    Path(name): Path<String>,
    Body(request): Body<DetachVolume>,
) -> Reply<VolumeView> {
    let (mut order, volume) = order_for(&api, &name).await?;
    order.ledger.detach(&volume.name, request.force).map_err(hostler_store::Error::from)?;
    commit(&api, order, volume).await
}

/// Deletes a volume and its data, or cancels one that has not been created.
#[utoipa::path(post, path = "/v1/volumes/{name}/remove", operation_id = "remove_volume",
    params(("name" = String, Path)), request_body = RemoveVolume,
    responses((status = OK, body = VolumeView), (status = "default", body = Problem)))]
pub async fn remove(
    api: Api,
    Path(name): Path<String>,
    Body(request): Body<RemoveVolume>,
) -> Reply<VolumeView> {
    let (mut order, volume) = order_for(&api, &name).await?;
    order.ledger.remove_volume(&volume.name, request.force).map_err(hostler_store::Error::from)?;
    commit(&api, order, volume).await
}
