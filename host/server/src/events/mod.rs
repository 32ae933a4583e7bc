pub mod stream;

use axum::Json;
use hostler_model::api::{EventQuery, Problem};
use hostler_model::event::{Event, EventKind};
use hostler_model::ids::MachineId;
use hostler_store::Snapshot;

use crate::access::Reach;
use crate::problem::{Parameters, Refusal, Reply};
use crate::{Api, machines, views, wait};

struct Filter {
    environment: Option<String>,
    machine: Option<MachineId>,
}

fn is_about(event: &Event, pool: &str) -> bool {
    match event.kind {
        EventKind::Pool => event.message.starts_with(&format!("{pool}: ")),
        EventKind::Ports => event.message.ends_with(&format!(" on pool {pool}")),
        _ => false,
    }
}

impl Filter {
    async fn new(
        api: &Api,
        environment: Option<String>,
        machine: Option<String>,
    ) -> Result<Self, Refusal> {
        // History outlives both an environment's configuration and a machine.
        if let Some(name) = &environment {
            let stored = api.store.read().await?.environment(name).await.is_ok();
            if !stored || !api.reach().sees(name) {
                api.host.deployment().await.environment(Some(name))?;
            }
        }
        let machine = match machine.as_deref().map(|word| (word, word.parse())) {
            None => None,
            Some((_, Ok(id))) => Some(id),
            Some((name, Err(_))) => {
                Some(machines::find(api, &mut api.store.read().await?, name).await?.id)
            }
        };
        Ok(Self { environment, machine })
    }

    /// A token that is limited to pools is shown their own events, and their present members'.
    async fn page(
        &self,
        snapshot: &mut Snapshot,
        reach: &Reach,
        after: Option<i64>,
        limit: usize,
    ) -> hostler_store::Result<Vec<Event>> {
        let members = reach.members(snapshot).await?;
        let shown = |mut event: Event| {
            let Some(members) = &members else { return Some(event) };
            event.machines = event.machines.iter().filter(|id| members.contains(id)).collect();
            let own = reach.pools.iter().flatten().any(|pool| is_about(&event, pool));
            (own || !event.machines.is_empty()).then_some(event)
        };
        let environments = reach.within(self.environment.as_deref(), None).environments;
        snapshot.events_shown(environments.as_ref(), self.machine, after, limit, shown).await
    }
}

/// What has happened, the oldest first. To follow it, pass the last sequence number as `after`.
#[utoipa::path(get, path = "/v1/events", operation_id = "list_events", params(EventQuery),
    responses((status = OK, body = Vec<Event>), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<EventQuery>) -> Reply<Vec<Event>> {
    let limit = views::page_size(query.limit, 50)?;
    let filter = Filter::new(&api, query.environment, query.machine).await?;
    let (mut commits, deadline) =
        (api.store.commits(), wait::deadline(query.timeout_ms.unwrap_or(0)));
    let mut last = false;
    loop {
        let reach = api.caller_now().await?.reach;
        let events = filter.page(&mut api.store.read().await?, &reach, query.after, limit).await?;
        if !events.is_empty() || last {
            return Ok(Json(events));
        }
        last = !api.next_commit(&mut commits, deadline).await;
    }
}
