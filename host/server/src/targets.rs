use std::net::SocketAddr;

use axum::Json;
use axum::extract::State;
use hostler_model::api::{Problem, Target, TargetQuery};
use hostler_model::machine::{Machine, Phase};
use hostler_model::provider::Scope;
use hostler_store::{MachineFilter, PAGE};

use crate::Api;
use crate::problem::{Parameters, Reply};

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
pub async fn list(
    State(api): State<Api>,
    Parameters(query): Parameters<TargetQuery>,
) -> Reply<Vec<Target>> {
    let (environment, pool) = (query.environment.as_deref(), query.pool.as_deref());
    let mut snapshot = api.store.read().await?;
    crate::views::check_scope(&api, &mut snapshot, environment, pool).await?;
    let (mut filter, mut targets) = (
        MachineFilter { environment, pool, phases: &[Phase::Running], ..Default::default() },
        Vec::new(),
    );
    loop {
        let page = snapshot.machines(&filter, PAGE).await?;
        let Some(last) = page.last() else { return Ok(Json(targets)) };
        filter.after = Some(last.id);
        targets.extend(page.into_iter().filter_map(|machine| target(machine, &query)));
    }
}
