//! Prometheus metrics. The gauges are made for each scrape from the stored counts, so every server
//! gives the same ones. The counters and histograms are this process's, from its registry.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use hostler_model::api::{PoolView, Problem};
use hostler_model::census::Census;
use hostler_model::deployment::Deployment;
use hostler_model::environment::Environment;
use hostler_model::machine::Status;
use hostler_model::servers::Roster;
use hostler_model::stray::Fate;
use hostler_model::volume::{Headway, Role};
use hostler_store::history::counted_as;
use prometheus::{IntGaugeVec, Opts, Registry, Result, TextEncoder};
use strum::VariantArray;

use crate::problem::Refusal;
use crate::{Api, pools};

/// Metrics, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", operation_id = "metrics",
    responses((status = OK, body = String, content_type = "text/plain"), (status = "default", body = Problem)))]
pub async fn scrape(State(api): State<Api>) -> std::result::Result<impl IntoResponse, Refusal> {
    let deployment = api.host.deployment().await;
    let mut snapshot = api.store.read().await?;
    let mut environments = snapshot.environments().await?;
    environments.retain(|one| deployment.environments.contains_key(&one.name));
    let mut fleet = snapshot.fleet().await?;
    for environment in &environments {
        fleet.entry(counted_as(&environment.name).into()).or_default();
    }
    let (pools, roster) = (pools::views(&mut snapshot, None).await?, snapshot.roster().await?);
    drop(snapshot);

    let gauges = Gauges::default();
    let text = || {
        gauges.of_server(&deployment)?;
        gauges.of_fleet(&fleet)?;
        gauges.of_environments(&environments)?;
        gauges.of_pools(&pools)?;
        if api.store.is_shared() {
            gauges.of_leases(&roster, api.store.badge(), &environments)?;
        }
        TextEncoder::new().encode_to_string(&[gauges.0.gather(), prometheus::gather()].concat())
    };
    let text = text().map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[derive(Default)]
struct Gauges(Registry);

impl Gauges {
    /// Gives a way to add to the series with some values of the labels.
    fn family<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
    ) -> Result<impl Fn([&str; N], u64) + use<N>> {
        let family = IntGaugeVec::new(Opts::new(name, help), &labels)?;
        self.0.register(Box::new(family.clone()))?;
        Ok(move |values: [&str; N], count: u64| family.with_label_values(&values).add(count as i64))
    }

    fn of_server(&self, deployment: &Deployment) -> Result<()> {
        let build = self.family("hostler_build_info", "Always 1.", ["version"])?;
        build([env!("CARGO_PKG_VERSION")], 1);
        let help = "Refused files: the configuration, and those in the providers folder.";
        let errors = self.family("hostler_config_errors", help, [])?;
        errors(
            [],
            (deployment.config_error.iter().count() + deployment.provider_errors.len()) as u64,
        );
        Ok(())
    }

    fn of_fleet(&self, fleet: &BTreeMap<String, Census>) -> Result<()> {
        let machines =
            self.family("hostler_machines", "Machines by status.", ["environment", "status"])?;
        let help = "Volumes that are settled, moving or stuck, orphans aside.";
        let volumes = self.family("hostler_volumes", help, ["environment", "state"])?;
        let help = "What has the environment's mark and no record.";
        let orphans = self.family("hostler_orphans", help, ["environment", "kind"])?;
        for (name, census) in fleet {
            for status in Status::VARIANTS {
                let count = census.count(|slot| slot.phase.status() == *status);
                machines([name, &status.to_string()], count);
            }
            for state in [Headway::Settled, Headway::Moving, Headway::Stuck] {
                let count = census.volumes(|role, its| role != Role::Orphan && its == state);
                volumes([name, state.into()], count);
            }
            orphans([name, "instance"], census.strays(Fate::Orphan));
            orphans([name, "volume"], census.volumes(|role, _| role == Role::Orphan));
        }
        Ok(())
    }

    fn of_environments(&self, environments: &[Environment]) -> Result<()> {
        let help = "1 for the state that an environment is in.";
        let states = self.family("hostler_environment_state", help, ["environment", "state"])?;
        let help = "What has the environment's mark and could not be deleted.";
        let leftovers = self.family("hostler_leftovers", help, ["environment"])?;
        for environment in environments {
            let name = counted_as(&environment.name);
            states([name, &environment.state().0.to_string()], 1);
            leftovers([name], environment.leftovers.len() as u64);
        }
        Ok(())
    }

    fn of_pools(&self, pools: &[PoolView]) -> Result<()> {
        let help = "How many machines a pool should have.";
        let wanted = self.family("hostler_pool_wanted_machines", help, ["environment", "pool"])?;
        let help = "How many run and, where they have to, have checked in.";
        let ready = self.family("hostler_pool_ready_machines", help, ["environment", "pool"])?;
        let help = "1 for the state that a pool is in.";
        let states = self.family("hostler_pool_state", help, ["environment", "pool", "state"])?;
        for pool in pools {
            wanted([&pool.environment, &pool.name], pool.count);
            ready([&pool.environment, &pool.name], pool.ready);
            states([&pool.environment, &pool.name, &pool.state.to_string()], 1);
        }
        Ok(())
    }

    /// No label names a server, since a badge changes with every start.
    fn of_leases(&self, roster: &Roster, badge: &str, environments: &[Environment]) -> Result<()> {
        let servers = self.family("hostler_servers", "Servers that share the database.", [])?;
        servers([], roster.servers.len() as u64);
        let help = "1 for who holds an environment's lease: this server, another, or none.";
        let leases = self.family("hostler_leases", help, ["environment", "holder"])?;
        let help = "1 where servers have an environment configured differently.";
        let disagreements = self.family("hostler_config_disagreements", help, ["environment"])?;
        for Environment { name, .. } in environments {
            let holder = match roster.owner(name) {
                Some(owner) if owner.badge == badge => "this",
                Some(_) => "other",
                None => "none",
            };
            for one in ["this", "other", "none"] {
                leases([counted_as(name), one], (one == holder).into());
            }
            disagreements([counted_as(name)], roster.disagreement(name).is_some().into());
        }
        Ok(())
    }
}
