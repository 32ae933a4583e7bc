use axum::Json;
use axum::extract::Path;
use hostler_model::api::{
    Accepted, AddMachines, CheckEnvironment, DestroyEnvironment, EnvironmentView, Finding, Problem,
};

use hostler_model::ledger::Removal;

use crate::problem::{Body, Refusal, Reply};
use crate::{Api, machines, views};

async fn known(api: &Api, name: &str) -> Result<(), Refusal> {
    api.host.deployment().await.environment(Some(name)).map(drop).map_err(Refusal::not_found)
}

async fn view(api: &Api, name: &str) -> Reply<EnvironmentView> {
    // This passes a pause or its end on to the environments of its containers, before the answer.
    api.host.deployment().await;
    Ok(Json(views::environment(&mut api.store.read().await?, api.reach(), name).await?))
}

/// Every configured environment.
#[utoipa::path(get, path = "/v1/environments", operation_id = "list_environments",
    responses((status = OK, body = Vec<EnvironmentView>), (status = "default", body = Problem)))]
pub async fn list(api: Api) -> Reply<Vec<EnvironmentView>> {
    let deployment = api.host.deployment().await;
    let (mut snapshot, mut all) = (api.store.read().await?, Vec::new());
    for name in deployment.environments.keys() {
        all.push(views::environment(&mut snapshot, api.reach(), name).await?);
    }
    Ok(Json(all))
}

/// Tries the credentials, endpoints, network, constraints and image. It starts nothing.
#[utoipa::path(post, path = "/v1/environments/{name}/check", operation_id = "check_environment",
    params(("name" = String, Path)), request_body = CheckEnvironment,
    responses((status = OK, body = Vec<Finding>), (status = "default", body = Problem)))]
pub async fn check(
    api: Api,
    Path(name): Path<String>,
    Body(CheckEnvironment { image, constraints }): Body<CheckEnvironment>,
) -> Reply<Vec<Finding>> {
    let deployment = api.host.deployment().await;
    let configured = deployment.environment(Some(&name)).map_err(Refusal::not_found)?;
    let spec = configured.spec(&AddMachines { image, constraints, ..AddMachines::default() })?;
    Ok(Json(api.host.check(&name, &spec).await?))
}

/// Stops all changes to the cloud. Hostler goes on observing it.
#[utoipa::path(post, path = "/v1/environments/{name}/pause", operation_id = "pause_environment",
    params(("name" = String, Path)),
    responses((status = OK, body = EnvironmentView), (status = "default", body = Problem)))]
pub async fn pause(api: Api, Path(name): Path<String>) -> Reply<EnvironmentView> {
    known(&api, &name).await?;
    let mut order = api.store.order(&name).await?;
    order.ledger.pause();
    order.commit().await?;
    view(&api, &name).await
}

/// Ends a pause, releases the brake, audits now, and tries again whatever waits.
#[utoipa::path(post, path = "/v1/environments/{name}/resume", operation_id = "resume_environment",
    params(("name" = String, Path)),
    responses((status = OK, body = EnvironmentView), (status = "default", body = Problem)))]
pub async fn resume(api: Api, Path(name): Path<String>) -> Reply<EnvironmentView> {
    known(&api, &name).await?;
    let mut order = api.store.order(&name).await?;
    let holds_nothing = order.read().holds_nothing(&name).await?;
    order.ledger.resume(holds_nothing).map_err(hostler_store::Error::from)?;
    order.commit().await?;
    view(&api, &name).await
}

/// Removes all that the environment holds, and leaves it configured. Orphans are left alone.
#[utoipa::path(post, path = "/v1/environments/{name}/destroy", operation_id = "destroy_environment",
    params(("name" = String, Path)), request_body = DestroyEnvironment,
    responses((status = OK, body = Accepted), (status = "default", body = Problem)))]
pub async fn destroy(
    api: Api,
    Path(name): Path<String>,
    Body(request): Body<DestroyEnvironment>,
) -> Reply<Accepted> {
    known(&api, &name).await?;
    let removed =
        api.store.destroy(&name, Removal { force: request.force, ..Removal::default() }).await?;
    Ok(Json(machines::accepted(&mut api.store.read().await?, removed, [&name]).await?))
}
