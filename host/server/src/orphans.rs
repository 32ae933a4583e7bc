use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use axum::Json;
use hostler_model::api::{OrphanPage, OrphanQuery, OrphanView, Problem, StopOrphans};

use crate::problem::{Body, Parameters, Refusal, Reply};
use crate::{Api, views};

/// In order of environment and id. `after` is one of each, with a space between.
async fn page(
    api: &Api,
    environment: Option<&str>,
    after: &str,
    limit: usize,
) -> Result<Vec<OrphanView>, Refusal> {
    let deployment = api.host.deployment().await;
    let (first, after) = after.split_once(' ').unwrap_or((after, ""));
    let (mut snapshot, mut orphans) = (api.store.read().await?, Vec::new());
    for configured in deployment.select(environment)? {
        let name = &configured.name;
        let after = match name.as_str().cmp(first) {
            Ordering::Less => continue,
            Ordering::Equal => after,
            Ordering::Greater => "",
        };
        let found = snapshot.orphans_after(name, after, limit - orphans.len()).await?;
        orphans.extend(found.into_iter().map(|one| OrphanView {
            environment: name.clone(),
            instance_id: one.id,
            nonce: one.nonce,
            zone: one.zone,
            instance_type: one.instance_type,
            first_seen: one.since,
        }));
    }
    Ok(orphans)
}

/// Instances that have an environment's mark and a nonce that this database never made.
#[utoipa::path(get, path = "/v1/orphans", operation_id = "list_orphans", params(OrphanQuery),
    responses((status = OK, body = OrphanPage), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<OrphanQuery>) -> Reply<OrphanPage> {
    let (size, after) = (views::page_size(query.limit, 1000)?, query.after.unwrap_or_default());
    let mut orphans = page(&api, query.environment.as_deref(), &after, size + 1).await?;
    let next = views::cut(&mut orphans, size)
        .map(|last| format!("{} {}", last.environment, last.instance_id));
    Ok(Json(OrphanPage { orphans, next }))
}

/// Terminates orphans. If one of the ids is no orphan, none is touched.
#[utoipa::path(post, path = "/v1/orphans/stop", operation_id = "stop_orphans", request_body = StopOrphans,
    responses((status = OK, body = Vec<OrphanView>), (status = "default", body = Problem)))]
pub async fn stop(api: Api, Body(request): Body<StopOrphans>) -> Reply<Vec<OrphanView>> {
    let asked: HashSet<_> = request.instances.iter().map(String::as_str).collect();
    let mut orphans = page(&api, request.environment.as_deref(), "", usize::MAX).await?;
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
