//! The whole fleet's counts: by zone, and over time.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use hostler_model::api::Problem;
use hostler_model::machine::Status;
use hostler_store::{Store, history};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Api;
use crate::problem::{Parameters, Reply};

#[derive(Serialize, ToSchema)]
pub struct ZoneView {
    /// Containers are counted together, under `*/lxd`.
    environment: String,
    /// None for the machines that have yet to be placed.
    zone: Option<String>,
    counts: BTreeMap<Status, u64>,
}

/// Machines by environment, zone and status.
#[utoipa::path(get, path = "/v1/zones", operation_id = "list_zones",
    responses((status = OK, body = Vec<ZoneView>), (status = "default", body = Problem)))]
pub async fn zones(State(api): State<Api>) -> Reply<Vec<ZoneView>> {
    let mut views = Vec::new();
    for (environment, census) in api.store.read().await?.fleet().await? {
        let mut zones = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (slot, count) in census.machines {
            *zones.entry(slot.zone).or_default().entry(slot.phase.status()).or_default() += count;
        }
        views.extend(zones.into_iter().map(|(zone, counts)| ZoneView {
            environment: environment.clone(),
            zone: Some(zone).filter(|zone| !zone.is_empty()),
            counts,
        }));
    }
    Ok(Json(views))
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Period {
    #[default]
    Hour,
    Day,
    Month,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// How far back; `hour` unless given.
    #[param(inline)]
    period: Option<Period>,
    /// Left out: all of them. It need no longer be configured.
    environment: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct History {
    /// By the server's clock.
    #[schema(value_type = String, format = DateTime)]
    now: Timestamp,
    /// The oldest first. Each holds until the next.
    samples: Vec<Sample>,
}

#[derive(Serialize, ToSchema)]
struct Sample {
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    counts: BTreeMap<Status, u64>,
}

/// Machines by status, over time.
#[utoipa::path(get, path = "/v1/history", operation_id = "show_history", params(HistoryQuery),
    responses((status = OK, body = History), (status = "default", body = Problem)))]
pub async fn history(
    State(api): State<Api>,
    Parameters(query): Parameters<HistoryQuery>,
) -> Reply<History> {
    let series = match query.period.unwrap_or_default() {
        Period::Hour => history::HOUR,
        Period::Day => history::DAY,
        Period::Month => history::MONTH,
    };
    let (now, mut samples) = (Timestamp::now(), Vec::new());
    let is_asked = |name: &String| query.environment.as_ref().is_none_or(|asked| asked == name);
    for (time, mut fleet) in api.store.read().await?.history(series, now).await? {
        fleet.retain(|name, _| is_asked(name));
        let mut counts = BTreeMap::new();
        for (status, count) in fleet.into_values().flatten() {
            *counts.entry(status).or_default() += count;
        }
        samples.push(Sample { time, counts });
    }
    samples.dedup_by(|next, kept| next.counts == kept.counts);
    Ok(Json(History { now, samples }))
}

/// Samples after commits, at most once a step. While nothing commits, it does nothing.
pub async fn keep_history(store: Store) {
    let mut commits = store.commits();
    loop {
        commits.mark_unchanged();
        if let Err(error) = store.sample(Timestamp::now).await {
            tracing::warn!(%error, "the fleet's counts were not recorded");
            commits.mark_changed();
        }
        tokio::time::sleep(Duration::from_secs(history::HOUR.step.unsigned_abs())).await;
        if commits.changed().await.is_err() {
            return;
        }
    }
}
