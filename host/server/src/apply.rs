//! `POST /v1/apply`: the plan for a fleet, and its commit.

use std::collections::{BTreeMap, HashMap};

use axum::Json;
use axum::http::StatusCode;
use hostler_model::api::{
    Apply, FleetPlan, MAX_MACHINES, PoolAction, PoolChange, PoolRequest, Problem,
};
use hostler_model::catalog::Catalog;
use hostler_model::config::Mistake;
use hostler_model::deployment::Deployment;
use hostler_model::invalid;
use hostler_model::machine::{Life, Phase};
use hostler_model::pool::{self, Declared, OnStop, Pool};
use hostler_model::provider::ErrorKind;
use hostler_store::{MachineFilter, PAGE};
use jiff::Timestamp;

use crate::problem::{Body, Refusal, Reply};
use crate::{Api, machines};

const MAX_POOLS: usize = 5000;

fn in_pool(name: &str, mut mistake: Mistake) -> Refusal {
    mistake.keys.splice(..0, ["pools".into(), name.into()]);
    mistake.into()
}

fn declare(
    deployment: &Deployment,
    name: &str,
    request: &PoolRequest,
) -> Result<Declared, Mistake> {
    let PoolRequest { machines, policy } = request;
    pool::check_name(name).map_err(|cause| Mistake::at([], cause))?;
    policy.check().map_err(|cause| Mistake::at(["max-surge"], cause))?;
    if machines.name.is_some()
        || machines.ttl.is_some()
        || machines.containers
        || machines.on.is_some()
    {
        return Err(Mistake::at(
            [],
            "`name`, `ttl`, `containers` and `on` are for single machines",
        ));
    }
    if machines.count > Some(MAX_MACHINES) {
        return Err(Mistake::at(["count"], format!("a pool has at most {MAX_MACHINES} machines")));
    }
    let configured = deployment.environment(machines.environment.as_deref());
    let configured = configured.and_then(|one| one.check_is_not_derived().map(|()| one));
    let configured = configured.map_err(|cause| Mistake::at(["environment"], cause))?;
    let mut spec = configured.spec(machines)?;
    (spec.label, spec.pool) = (name.replace('_', "-"), Some(name.into()));
    let ports = std::mem::take(&mut spec.ports);
    Ok(Declared {
        name: name.into(),
        environment: configured.name.clone(),
        count: machines.count,
        spec,
        policy: policy.clone(),
        ports,
    })
}

fn untouched(pool: &Pool, action: PoolAction) -> PoolChange {
    let (changes, start, stop, replace, instance_type, zones, image_id) = Default::default();
    let (name, environment, count) = (pool.name.clone(), pool.environment.clone(), pool.count);
    PoolChange {
        name,
        environment,
        action,
        changes,
        count,
        start,
        stop,
        replace,
        instance_type,
        zones,
        image_id,
    }
}

/// Plans pools, asking the store and the cloud for each thing once.
struct Planner<'a> {
    api: &'a Api,
    deployment: &'a Deployment,
    catalogs: HashMap<String, Option<Catalog>>,
    images: HashMap<(String, String, String), Option<String>>,
    notes: Vec<String>,
}

impl Planner<'_> {
    /// Held members are neither stopped nor replaced, unless the pool is removed.
    async fn count(&self, pool: &Pool, action: PoolAction) -> Result<PoolChange, Refusal> {
        let (mut snapshot, now) = (self.api.store.read().await?, Timestamp::now());
        let mut filter = MachineFilter { pool: Some(&pool.name), ..Default::default() };
        let (mut alive, mut free, mut superseded) = (0_u64, 0, 0_u64);
        loop {
            let page = snapshot.machines(&filter, PAGE).await?;
            let Some(last) = page.last() else { break };
            filter.after = Some(last.id);
            for member in page.iter().filter(|member| member.phase.life() == Life::Alive) {
                let held = member.is_held(now) && !pool.removing;
                alive += 1;
                free += u64::from(!held);
                let stopped =
                    member.phase == Phase::Stopped && pool.policy.on_stop == OnStop::Replace;
                let aged = pool.has_aged(member, now);
                superseded +=
                    u64::from(!held && (pool.has_moved_on_from(member) || aged || stopped));
            }
        }
        let (start, stop) =
            (pool.count.saturating_sub(alive), alive.saturating_sub(pool.count).min(free));
        Ok(PoolChange {
            start,
            stop,
            replace: superseded.saturating_sub(stop),
            ..untouched(pool, action)
        })
    }

    /// Says what the machines that start will be, and refuses a spec that cannot work.
    async fn resolve(&mut self, pool: &Pool, change: &mut PoolChange) -> Result<(), Refusal> {
        let (name, spec) = (&pool.environment, &pool.spec);
        if !self.catalogs.contains_key(name) {
            let catalog =
                machines::catalog(self.api, self.deployment.environment(Some(name))?).await?;
            if catalog.is_none() {
                self.notes.push(format!(
                    "{name} has not given its catalog yet, so types and images are unchecked"
                ));
            }
            self.catalogs.insert(name.clone(), catalog);
        }
        let Some(catalog) = &self.catalogs[name] else { return Ok(()) };
        let candidates = catalog.candidates(&spec.constraints);
        let cheapest = candidates
            .map_err(|cause| in_pool(&pool.name, Mistake::at(["constraints"], cause)))?
            .remove(0);
        let key = (name.clone(), spec.image.clone(), cheapest.hardware.arch);
        if !self.images.contains_key(&key) {
            let found = match self.api.host.find_image(&key.0, &key.1, &key.2).await {
                Err(error) if error.kind == ErrorKind::Invalid => {
                    return Err(in_pool(&pool.name, Mistake::at(["image"], error)));
                }
                found => found
                    .inspect_err(|error| {
                        self.notes.push(format!("{} is unchecked: {error}", key.1))
                    })
                    .ok(),
            };
            self.images.insert(key.clone(), found);
        }
        change.image_id.clone_from(&self.images[&key]);
        (change.instance_type, change.zones) =
            (Some(cheapest.name), cheapest.zones.into_iter().collect());
        Ok(())
    }

    async fn plan(
        &mut self,
        declared: &Declared,
        present: Option<&Pool>,
    ) -> Result<PoolChange, Refusal> {
        let pool = Pool::declare(declared, present)
            .map_err(|cause| in_pool(&declared.name, Mistake::at([], cause)))?;
        let changes = present.map(|present| pool.changes_from(present));
        let mut change = match &changes {
            Some(changes) if changes.is_empty() => {
                return Ok(untouched(&pool, PoolAction::Unchanged));
            }
            Some(_) => self.count(&pool, PoolAction::Change).await?,
            None => PoolChange { start: pool.count, ..untouched(&pool, PoolAction::Create) },
        };
        change.changes = changes.into_iter().flatten().map(String::from).collect();
        if present.is_none() && declared.count.is_none() {
            self.notes.push(format!(
                "pool {0} has no count, so it is empty until `hostler pool scale {0} N`",
                pool.name
            ));
        }
        let closing =
            present.iter().flat_map(|present| present.ports.rules().difference(pool.ports.rules()));
        self.notes.extend(closing.map(|rule| format!("pool {} closes {rule}", pool.name)));
        if change.start > 0 || present.is_none_or(|present| present.template != pool.template) {
            self.resolve(&pool, &mut change).await?;
        }
        Ok(change)
    }
}

/// Makes the pools as given, all or nothing, and answers with the plan.
#[utoipa::path(post, path = "/v1/apply", request_body = Apply,
    responses((status = OK, body = FleetPlan), (status = "default", body = Problem)))]
pub async fn apply(api: Api, Body(request): Body<Apply>) -> Reply<FleetPlan> {
    if request.pools.len() > MAX_POOLS {
        return Err(invalid!("a fleet has at most {MAX_POOLS} pools").into());
    }
    let deployment = api.host.deployment().await;
    if let Some(error) = &deployment.config_error {
        // Pools take their defaults from it, and a wrong default would roll them.
        return Err(invalid!("mend the server's configuration first: {error}").into());
    }
    // Such a token reaches wherever its pools are, so a new one would choose where it reaches.
    if api.caller.token.as_ref().is_some_and(|one| one.environments.is_empty()) {
        let mut snapshot = api.store.read().await?;
        for name in
            api.reach().pools.iter().flatten().filter(|name| request.pools.contains_key(*name))
        {
            if snapshot.pool(name).await?.is_none() {
                let cause = format!(
                    "there is no pool `{name}`, and a token that names no environment cannot create it"
                );
                return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
            }
        }
    }
    let declare = |(name, pool): (&String, _)| {
        declare(&deployment, name, pool).map_err(|one| in_pool(name, one))
    };
    let declared: Vec<_> = request.pools.iter().map(declare).collect::<Result<_, _>>()?;
    let (reach, mut present) = (api.reach(), api.store.read().await?.pools(None).await?);
    if let Some(other) = declared.iter().find(|one| !reach.has(&one.environment, Some(&one.name))) {
        let cause = format!("this token is limited to other pools than `{}`", other.name);
        return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
    }
    let hidden = present.extract_if(.., |pool| !reach.has(&pool.environment, Some(&pool.name)));
    if let Some(same) = hidden.filter(|pool| request.pools.contains_key(&pool.name)).last() {
        return Err(Refusal::taken(&same.name));
    }
    let mut present: BTreeMap<_, _> =
        present.into_iter().map(|pool| (pool.name.clone(), pool)).collect();

    let (catalogs, images, notes) = Default::default();
    let mut planner = Planner { api: &api, deployment: &deployment, catalogs, images, notes };
    let (mut pools, mut changed, mut removed) = (Vec::new(), Vec::new(), Vec::new());
    for declared in &declared {
        let change = planner.plan(declared, present.remove(&declared.name).as_ref()).await?;
        changed.extend((change.action != PoolAction::Unchanged).then_some(declared));
        pools.push(change);
    }
    for pool in present.values().filter(|pool| !pool.removing) {
        if request.prune {
            pools.push(
                planner
                    .count(&Pool { removing: true, count: 0, ..pool.clone() }, PoolAction::Remove)
                    .await?,
            );
            removed.push(pool);
        } else {
            pools.push(untouched(pool, PoolAction::Unlisted));
        }
    }

    let plan = FleetPlan { pools, applied: !request.dry_run, notes: planner.notes };
    if let Some(most) = request.most_destroyed.filter(|most| plan.destroyed() > *most) {
        return Err(invalid!(
            "this would now stop or replace {} machines, and {most} were allowed",
            plan.destroyed()
        )
        .into());
    }
    if !request.dry_run {
        api.store.apply(&changed, &removed).await?;
    }
    Ok(Json(plan))
}
