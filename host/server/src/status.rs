use axum::Json;
use hostler_model::api::{MachineQuery, Problem, ProviderView, StatusView};

use crate::problem::{Parameters, Reply};
use crate::{Api, views};

/// A summary of every environment, and the first page of machines.
#[utoipa::path(get, path = "/v1/status", params(MachineQuery),
    responses((status = OK, body = StatusView), (status = "default", body = Problem)))]
pub async fn status(api: Api, Parameters(query): Parameters<MachineQuery>) -> Reply<StatusView> {
    let deployment = api.host.deployment().await;
    let asked = views::asked_for(&api, query.environment.as_deref(), query.pool.as_deref()).await?;
    let mut snapshot = api.store.read().await?;
    let mut environments = Vec::new();
    for configured in deployment.select(query.environment.as_deref())? {
        environments.push(views::environment(&mut snapshot, api.reach(), &configured.name).await?);
    }
    let mut pools = crate::pools::views(&mut snapshot, query.environment.as_deref()).await?;
    pools.retain(|pool| api.reach().has(&pool.environment, Some(&pool.name)));
    Ok(Json(StatusView {
        config_error: deployment.config_error.clone(),
        environments,
        pools,
        provider_errors: deployment.provider_errors.clone(),
        page: views::machine_page(&mut snapshot, asked, &query).await?,
    }))
}

/// The bundled providers, and those in the providers folder.
#[utoipa::path(get, path = "/v1/providers",
    responses((status = OK, body = Vec<ProviderView>), (status = "default", body = Problem)))]
pub async fn providers(api: Api) -> Json<Vec<ProviderView>> {
    Json(api.host.providers().await)
}
