//! Records as the API shows them.

use std::collections::HashMap;

use hostler_model::api::{
    AgentView, EnvironmentView, MAX_PAGE, MachinePage, MachineQuery, MachineView,
};
use hostler_model::census::Census;
use hostler_model::environment::Reason;
use hostler_model::invalid;
use hostler_model::machine::{Machine, Phase};
use hostler_model::servers::Server;
use hostler_model::volume::Role;
use hostler_store::tokens::Search;
use hostler_store::{Result, Snapshot};
use strum::VariantArray;

use crate::access::Reach;
use crate::problem::Refusal;
use crate::{Api, pools, reasons};

const ORPHANS_SHOWN: usize = 1000;

/// Why an environment's machines wait. A reason is stored once, with what they have in common.
pub struct Waits {
    hindrance: Option<Reason>,
    /// By spec or by nonce.
    reasons: HashMap<String, Reason>,
}

impl Waits {
    pub async fn read(snapshot: &mut Snapshot, environment: &str) -> Result<Self> {
        let demands =
            snapshot.demands(environment).await?.into_iter().map(|one| (one.spec, one.waiting));
        let launches = snapshot.open_launches(environment).await?.into_iter();
        let all = demands.chain(launches.map(|one| (one.nonce().into(), one.waiting)));
        Ok(Self {
            reasons: all.filter_map(|(key, reason)| Some((key, reason?))).collect(),
            hindrance: snapshot.environment(environment).await?.hindrance(),
        })
    }

    fn of(&self, machine: &Machine) -> Option<&Reason> {
        let key =
            machine.launch.as_ref().or((machine.phase == Phase::Pending).then_some(&machine.spec));
        self.under(key)
    }

    pub fn under(&self, key: Option<&String>) -> Option<&Reason> {
        self.hindrance.as_ref().or_else(|| self.reasons.get(key?))
    }
}

pub async fn machines(snapshot: &mut Snapshot, machines: Vec<Machine>) -> Result<Vec<MachineView>> {
    let (mut waits, mut views) = (HashMap::new(), Vec::with_capacity(machines.len()));
    let now = jiff::Timestamp::now();
    for machine in machines {
        let waiting = !machine.phase.is_settled() && machine.message.is_none();
        if waiting && !waits.contains_key(&machine.environment) {
            waits.insert(
                machine.environment.clone(),
                Waits::read(snapshot, &machine.environment).await?,
            );
        }
        let reason =
            waits.get(&machine.environment).filter(|_| waiting).and_then(|all| all.of(&machine));
        let message = reason.map(|reason| reason.message.clone()).or_else(|| machine.explanation());
        let instance = machine.instance.as_ref();
        views.push(MachineView {
            id: machine.id,
            pool: machine.pool().map(String::from),
            host: machine.id.host(),
            volumes: Vec::from_iter(machine.volumes.clone()),
            spot: instance.is_some_and(|one| one.spot),
            expires_at: machine.expires_at,
            held_until: machine.held_until.filter(|until| *until > now),
            agent: machine.agent.map(|agent| AgentView {
                state: agent.state(now),
                heartbeat: agent.heartbeat,
                status: agent.report.status,
                version: agent.report.version,
                container_types: agent.report.container_types,
            }),
            life: machine.phase.life(),
            status: machine.phase.status(),
            until: reason.and_then(|reason| reason.until),
            message,
            instance_id: instance.map(|one| one.id.clone()),
            instance_type: instance.map(|one| one.instance_type.clone()),
            dns_name: instance.and_then(|one| one.dns_name.clone()),
            addresses: instance.map(|one| one.addresses.clone()).unwrap_or_default(),
            hardware: instance.map(|one| one.hardware.clone()),
            name: machine.name,
            environment: machine.environment,
            zone: machine.zone,
            created_at: machine.created_at,
        });
    }
    Ok(views)
}

/// What the caller reaches of what it asks for. A filter that names nothing is a mistake, and not
/// an empty list.
pub async fn asked_for(
    api: &Api,
    environment: Option<&str>,
    pool: Option<&str>,
) -> std::result::Result<Reach, Refusal> {
    if environment.is_some() {
        api.host.deployment().await.environment(environment)?;
    }
    if let Some(name) = pool {
        pools::find(api, &mut api.store.read().await?, name).await?;
    }
    Ok(api.reach().within(environment, pool))
}

/// Cuts what was found down to a page, and gives the last of that if there was more.
pub fn cut<T>(found: &mut Vec<T>, size: usize) -> Option<&T> {
    let more = found.len() > size;
    found.truncate(size);
    found.last().filter(|_| more)
}

pub fn page_size(asked: Option<u32>, default: u32) -> std::result::Result<usize, Refusal> {
    match asked.unwrap_or(default) {
        size @ 0..=MAX_PAGE => Ok(size as usize),
        _ => Err(invalid!("a page holds at most {MAX_PAGE}").into()),
    }
}

pub async fn machine_page(
    snapshot: &mut Snapshot,
    Reach { environments, pools }: Reach,
    query: &MachineQuery,
) -> std::result::Result<MachinePage, Refusal> {
    let size = page_size(query.limit, 1000)?;
    let phases = Phase::VARIANTS.iter().filter(|phase| Some(phase.status()) == query.status);
    if query.search.as_ref().is_some_and(|text| text.len() > 255) {
        return Err(invalid!("`search` has at most 255 bytes").into());
    }
    let search = Search {
        environments,
        pools,
        phases: query.status.map(|_| phases.copied().collect()),
        zone: query.zone.as_deref(),
        text: query.search.as_ref().map(|text| text.trim().to_ascii_lowercase()),
    };
    let mut found = snapshot.search_machines(&search, query.after, size + 1).await?;
    let next = cut(&mut found, size).map(|machine| machine.id);
    Ok(MachinePage { machines: machines(snapshot, found).await?, next })
}

async fn census_within(snapshot: &mut Snapshot, reach: &Reach, name: &str) -> Result<Census> {
    let Some(pools) = &reach.pools else { return snapshot.census(name).await };
    let mut census = Census::default();
    for pool in pools {
        for (slot, count) in snapshot.pool_census(name, pool).await?.machines {
            *census.machines.entry(slot).or_default() += count;
        }
    }
    Ok(census)
}

/// For a token that is limited to pools, as if the environment held nothing else.
pub async fn environment(
    snapshot: &mut Snapshot,
    reach: &Reach,
    name: &str,
) -> Result<EnvironmentView> {
    let (environment, whole) = (snapshot.environment(name).await?, reach.has(name, None));
    let census = census_within(snapshot, reach, name).await?;
    let (state, message) = environment.state();
    let orphans = snapshot.orphans(name, Some(if whole { ORPHANS_SHOWN } else { 0 })).await?;
    let roster = snapshot.roster().await?;
    Ok(EnvironmentView {
        server: roster.owner(name).map(Server::label),
        disagreement: roster.disagreement(name),
        reasons: reasons::obstacles(snapshot, reach, &environment, None).await?,
        name: environment.name,
        provider: environment.provider,
        state,
        message,
        id: environment.mark,
        account: environment.identity,
        counts: census.by_status(),
        zones: census.by_zone(),
        ports: environment.ports,
        volumes: census.own_volumes(),
        orphaned_volumes: census.volumes(|role, _| role == Role::Orphan),
        host: environment.host,
        orphans: orphans.into_iter().map(|orphan| orphan.id).collect(),
        orphan_count: census.strays(hostler_model::stray::Fate::Orphan),
        leftovers: if whole { environment.leftovers } else { Vec::new() },
    })
}
