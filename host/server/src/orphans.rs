use std::collections::{BTreeMap, HashSet};

use axum::Json;
use axum::extract::State;
use hostler_model::api::{OrphanQuery, OrphanView, Problem, StopOrphans};

use crate::Api;
use crate::problem::{Body, Parameters, Refusal, Reply};

async fn all(api: &Api, environment: Option<&str>) -> Result<Vec<OrphanView>, Refusal> {
    let deployment = api.host.deployment().await;
    let (mut snapshot, mut orphans) = (api.store.read().await?, Vec::new());
    for configured in deployment.select(environment)? {
        orphans.extend(snapshot.orphans(&configured.name, None).await?.into_iter().map(|one| {
            OrphanView {
                environment: configured.name.clone(),
                instance_id: one.id,
                nonce: one.nonce,
                zone: one.zone,
                instance_type: one.instance_type,
                first_seen: one.since,
            }
        }));
    }
    Ok(orphans)
}

/// Instances that have an environment's mark and a nonce that this database never made.
#[utoipa::path(get, path = "/v1/orphans", operation_id = "list_orphans", params(OrphanQuery),
    responses((status = OK, body = Vec<OrphanView>), (status = "default", body = Problem)))]
pub async fn list(
    State(api): State<Api>,
    Parameters(query): Parameters<OrphanQuery>,
) -> Reply<Vec<OrphanView>> {
    Ok(Json(all(&api, query.environment.as_deref()).await?))
}

/// Terminates orphans. If one of the ids is no orphan, none is touched.
#[utoipa::path(post, path = "/v1/orphans/stop", operation_id = "stop_orphans", request_body = StopOrphans,
    responses((status = OK, body = Vec<OrphanView>), (status = "default", body = Problem)))]
pub async fn stop(
    State(api): State<Api>,
    Body(request): Body<StopOrphans>,
) -> Reply<Vec<OrphanView>> {
    let asked: HashSet<_> = request.instances.iter().map(String::as_str).collect();
    let mut orphans = all(&api, request.environment.as_deref()).await?;
    orphans.retain(|orphan| asked.contains(orphan.instance_id.as_str()));
    let mut found = HashSet::new();
    if let Some(twice) = orphans.iter().find(|orphan| !found.insert(orphan.instance_id.as_str())) {
        let id = &twice.instance_id;
        return Err(hostler_model::invalid!(
            "two environments have an orphan {id}; name one with -e"
        )
        .into());
    }
    if let Some(other) = asked.difference(&found).next() {
        return Err(Refusal::not_found(format!(
            "{other} is not an orphan; `hostler orphan list` shows them"
        )));
    }
    let mut by_environment = BTreeMap::<_, Vec<_>>::new();
    for orphan in &orphans {
        by_environment.entry(&orphan.environment).or_default().push(orphan.instance_id.as_str());
    }
    for (environment, ids) in by_environment {
        let mut order = api.store.order(environment).await?;
        order.load_instances(&ids).await?;
        ids.iter().for_each(|id| order.ledger.stop_orphan(id));
        order.commit().await?;
    }
    Ok(Json(orphans))
}
