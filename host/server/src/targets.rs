use std::net::SocketAddr;

use axum::Json;
use hostler_model::api::{Problem, Target, TargetQuery};
use hostler_model::machine::{Machine, Phase};
use hostler_model::provider::Scope;
use hostler_store::PAGE;
use hostler_store::tokens::Search;

use crate::access::Reach;
use crate::problem::{Parameters, Reply};
use crate::{Api, views};

const NODE_EXPORTER_PORT: u16 = 9100;

fn target(machine: Machine, query: &TargetQuery) -> Option<Target> {
    let instance = machine.instance?;
    let wanted =
        instance.addresses.iter().find(|one| one.scope == query.address.unwrap_or(Scope::Private));
    let address = wanted.or(instance.addresses.first().filter(|_| query.address.is_none()))?;
    let labels = [
        ("machine", Some(machine.id.to_string())),
        ("name", machine.name),
        ("environment", Some(machine.environment)),
        ("pool", machine.member.map(|member| member.pool)),
        ("zone", machine.zone),
        ("instance_id", Some(instance.id)),
        ("instance_type", Some(instance.instance_type)),
    ];
    Some(Target {
        targets: vec![
            SocketAddr::new(address.ip, query.port.unwrap_or(NODE_EXPORTER_PORT)).to_string(),
        ],
        labels: labels
            .into_iter()
            .filter_map(|(name, value)| Some((format!("__meta_hostler_{name}"), value?)))
            .collect(),
    })
}

/// The running machines, for Prometheus's `http_sd_configs`.
#[utoipa::path(get, path = "/v1/targets", operation_id = "list_targets", params(TargetQuery),
    responses((status = OK, body = Vec<Target>), (status = "default", body = Problem)))]
pub async fn list(api: Api, Parameters(query): Parameters<TargetQuery>) -> Reply<Vec<Target>> {
    let Reach { environments, pools } =
        views::asked_for(&api, query.environment.as_deref(), query.pool.as_deref()).await?;
    let search =
        Search { environments, pools, phases: Some(vec![Phase::Running]), ..Search::default() };
    let (mut snapshot, mut after, mut targets) = (api.store.read().await?, None, Vec::new());
    loop {
        let page = snapshot.search_machines(&search, after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(Json(targets)) };
        after = Some(last.id);
        targets.extend(page.into_iter().filter_map(|machine| target(machine, &query)));
    }
}
