use axum::Json;
use axum::extract::Path;
use hostler_model::api::{MAX_MACHINES, MAX_PAGE, PoolQuery, PoolView, Problem, ScalePool};
use hostler_model::census::Census;
use hostler_model::invalid;
use hostler_model::machine::Phase;
use hostler_model::pool::Pool;
use hostler_model::text::suggest;
use hostler_store::{Result, Snapshot, Transaction, mark_for_removal};

use crate::problem::{Body, Parameters, Refusal, Reply};
use crate::{Api, views};

fn view(pool: Pool, census: &Census) -> PoolView {
    let Pool { name, environment, state, reason, count, spec, policy, ports, .. } = pool;
    let ready = census.count(|slot| slot.phase == Phase::Running && !slot.awaits_agent);
    let (counts, zones) = (census.by_status(), census.by_zone());
    PoolView {
        name,
        environment,
        state,
        reason,
        count,
        ready,
        counts,
        zones,
        image: spec.image,
        policy,
        ports,
    }
}

pub async fn views(snapshot: &mut Snapshot, environment: Option<&str>) -> Result<Vec<PoolView>> {
    let (pools, mut censuses) =
        (snapshot.pools(environment).await?, snapshot.pool_censuses().await?);
    let view = |pool: Pool| {
        let census = censuses.remove(&pool.name).unwrap_or_default();
        view(pool, &census)
    };
    Ok(pools.into_iter().map(view).collect())
}

/// The pool, or else a refusal that suggests another of the caller's.
pub async fn find(
    api: &Api,
    snapshot: &mut Snapshot,
    name: &str,
) -> std::result::Result<Pool, Refusal> {
    let reach = api.reach();
    if let Some(pool) =
        snapshot.pool(name).await?.filter(|one| reach.has(&one.environment, Some(name)))
    {
        return Ok(pool);
    }
    let mut others = snapshot.pool_environments().await?;
    others.retain(|name, environment| reach.has(environment, Some(name)));
    Err(Refusal::not_found(format!("no pool `{name}`; {}", suggest(name, others.keys()))))
}

async fn order_for(api: &Api, name: &str) -> std::result::Result<Transaction, Refusal> {
    let pool = find(api, &mut api.store.read().await?, name).await?;
    Ok(api.store.order(&pool.environment).await?)
}

async fn commit(mut order: Transaction, pool: Pool) -> Reply<PoolView> {
    let census = order.read().pool_census(&pool.environment, &pool.name).await?;
    order.commit().await?;
    Ok(Json(view(pool, &census)))
}

/// A page of pools, in order of name.
#[utoipa::path(get, path = "/v1/pools", operation_id = "list_pools", params(PoolQuery),
    responses((status = OK, body = Vec<PoolView>), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<PoolQuery>) -> Reply<Vec<PoolView>> {
    let (size, environment) =
        (views::page_size(query.limit, MAX_PAGE)?, query.environment.as_deref());
    let (reach, after) =
        (views::asked_for(&api, environment, None).await?, query.after.unwrap_or_default());
    let mut pools = views(&mut api.store.read().await?, environment).await?;
    pools.retain(|pool| pool.name > after && reach.has(&pool.environment, Some(&pool.name)));
    pools.truncate(size);
    Ok(Json(pools))
}

/// One pool.
#[utoipa::path(get, path = "/v1/pools/{name}", operation_id = "show_pool", params(("name" = String, Path)),
    responses((status = OK, body = PoolView), (status = "default", body = Problem)))]
pub async fn show(api: Api, Path(name): Path<String>) -> Reply<PoolView> {
    let mut snapshot = api.store.read().await?;
    let pool = find(&api, &mut snapshot, &name).await?;
    let census = snapshot.pool_census(&pool.environment, &name).await?;
    Ok(Json(view(pool, &census)))
}

/// Sets how many members it has.
#[utoipa::path(post, path = "/v1/pools/{name}/scale", operation_id = "scale_pool",
    params(("name" = String, Path)), request_body = ScalePool,
    responses((status = OK, body = PoolView), (status = "default", body = Problem)))]
pub async fn scale(
    api: Api,
    Path(name): Path<String>,
    Body(ScalePool { count }): Body<ScalePool>,
) -> Reply<PoolView> {
    let mut order = order_for(&api, &name).await?;
    let pool = order.change_pool(&name, |pool| match count {
        _ if pool.removing => Err(invalid!("pool {name} is being removed")),
        0..=MAX_MACHINES => {
            Ok(format!("scaled from {} to {count}", std::mem::replace(&mut pool.count, count)))
        }
        _ => Err(invalid!("a pool has at most {MAX_MACHINES} machines")),
    });
    let pool = pool.await?;
    commit(order, pool).await
}

/// Replaces every member within the pool's budget or, where a roll is paused, has that go on.
#[utoipa::path(post, path = "/v1/pools/{name}/roll", operation_id = "roll_pool", params(("name" = String, Path)),
    responses((status = OK, body = PoolView), (status = "default", body = Problem)))]
pub async fn roll(api: Api, Path(name): Path<String>) -> Reply<PoolView> {
    let mut order = order_for(&api, &name).await?;
    let pool = order.roll_pool(&name).await?;
    commit(order, pool).await
}

/// Removes the pool and all its members, held ones too.
#[utoipa::path(post, path = "/v1/pools/{name}/remove", operation_id = "remove_pool", params(("name" = String, Path)),
    responses((status = OK, body = PoolView), (status = "default", body = Problem)))]
pub async fn remove(api: Api, Path(name): Path<String>) -> Reply<PoolView> {
    let mut order = order_for(&api, &name).await?;
    let pool = order.change_pool(&name, mark_for_removal).await?;
    commit(order, pool).await
}
