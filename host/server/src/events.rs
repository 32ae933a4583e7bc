use axum::Json;
use axum::extract::State;
use hostler_model::api::{EventQuery, Problem};
use hostler_model::event::Event;

use crate::problem::{Parameters, Reply};
use crate::{Api, machines, views, wait};

/// What has happened, the oldest first. To follow it, pass the last sequence number as `after`.
#[utoipa::path(get, path = "/v1/events", operation_id = "list_events", params(EventQuery),
    responses((status = OK, body = Vec<Event>), (status = "default", body = Problem)))]
pub async fn list(
    State(api): State<Api>,
    Parameters(query): Parameters<EventQuery>,
) -> Reply<Vec<Event>> {
    let limit = views::page_size(query.limit, 50)?;
    let environment = query.environment.as_deref();
    let mut snapshot = api.store.read().await?;
    // History outlives both an environment's configuration and a machine.
    if let Some(name) = environment
        && snapshot.environment(name).await.is_err()
    {
        api.host.deployment().await.environment(Some(name))?;
    }
    let machine = match query.machine.as_deref().map(|word| (word, word.parse())) {
        None => None,
        Some((_, Ok(id))) => Some(id),
        Some((name, Err(_))) => Some(machines::find(&mut snapshot, name).await?.id),
    };
    drop(snapshot);
    let (mut commits, deadline) =
        (api.store.commits(), wait::deadline(query.timeout_ms.unwrap_or(0)));
    loop {
        let events =
            api.store.read().await?.events(environment, machine, query.after, limit).await?;
        if !events.is_empty() || !api.next_commit(&mut commits, deadline).await {
            return Ok(Json(events));
        }
    }
}
