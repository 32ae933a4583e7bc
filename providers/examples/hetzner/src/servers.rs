//! Creating, listing, deleting and releasing servers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_sdk::http::Request;
use hostler_sdk::{
    Address, Error, Filter, Instance, InstanceState, Launch, Page, Result, Scope, state,
};
use serde::Deserialize;
use serde_json::json;

use crate::{Hetzner, MARK, NONCE, api};

/// In `state`: when each server's deletion was asked for.
const DELETED: &str = "deleted/";
const DELETIONS_KEPT: Duration = Duration::from_secs(3600);

#[derive(Deserialize)]
struct Server {
    id: u64,
    status: String,
    labels: BTreeMap<String, String>,
    location: Named,
    server_type: Named,
    public_net: PublicNet,
    private_net: Vec<Ip>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct PublicNet {
    ipv4: Option<Ipv4>,
    /// A /64, whose first address is the server's.
    ipv6: Option<Ip>,
    #[serde(default)]
    firewalls: Vec<Applied>,
}

#[derive(Deserialize)]
struct Ipv4 {
    ip: String,
    dns_ptr: Option<String>,
}

#[derive(Deserialize)]
struct Ip {
    ip: String,
}

#[derive(Deserialize)]
struct Applied {
    id: u64,
}

impl Server {
    fn is_of(&self, cloud: &Hetzner) -> bool {
        self.labels.get(MARK) == Some(&cloud.mark)
    }
}

impl From<Server> for Instance {
    fn from(mut server: Server) -> Self {
        let state = match server.status.as_str() {
            "running" | "migrating" => InstanceState::Running,
            "off" | "stopping" => InstanceState::Stopped,
            "deleting" => InstanceState::Terminating,
            _ => InstanceState::Starting,
        };
        let PublicNet { ipv4, ipv6, firewalls } = server.public_net;
        let (ipv4, dns_name) = ipv4.map(|one| (one.ip, one.dns_ptr)).unzip();
        let ipv6 = ipv6.and_then(|net| Some(format!("{}::1", net.ip.strip_suffix("::/64")?)));
        let public = ipv4.into_iter().chain(ipv6).map(|ip| Address { ip, scope: Scope::Public });
        let private = |Ip { ip }| Address { ip, scope: Scope::Private };
        Self {
            nonce: server.labels.remove(NONCE).unwrap_or_default(),
            zone: server.location.name,
            instance_type: server.server_type.name,
            dns_name: dns_name.flatten(),
            addresses: public.chain(server.private_net.into_iter().map(private)).collect(),
            groups: firewalls.iter().map(|firewall| firewall.id.to_string()).collect(),
            ..Self::new(server.id.to_string(), state)
        }
    }
}

/// A host name that is unique in the project.
fn host_name(Launch { name, nonce, .. }: &Launch) -> String {
    let letters =
        name.chars().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' });
    let name: String = letters.take(40).collect();
    let end = &nonce[nonce.len().saturating_sub(12)..];
    format!("{name}-{end}").trim_matches('-').to_lowercase()
}

pub fn create(cloud: &Hetzner, launch: &Launch) -> Result<Instance> {
    if launch.public_address == Some(false) {
        return Err(Error::invalid("this provider gives every server a public address"));
    }
    let mut labels = BTreeMap::from_iter(launch.tags.clone());
    labels.insert(MARK.into(), cloud.mark.clone());
    labels.insert(NONCE.into(), launch.nonce.clone());
    let firewall = |id: &String| Ok(json!({"firewall": api::number(id)?}));
    // The API takes only text. On Hetzner, cloud-init decodes whatever is base64.
    let user_data = String::from_utf8(launch.user_data.clone())
        .unwrap_or_else(|_| BASE64_STANDARD.encode(&launch.user_data));
    let wanted = json!({
        "name": host_name(launch),
        "server_type": launch.instance_type,
        "location": launch.zone,
        "image": launch.image,
        "user_data": user_data,
        "ssh_keys": cloud.settings.ssh_keys,
        "firewalls": launch.groups.iter().map(firewall).collect::<Result<Vec<_>>>()?,
        "labels": labels,
    });
    let reply = api::accepted(&Request::post(cloud.at("/servers")).json(&wanted)?.create()?)?;
    Ok(api::part::<Server>(&reply, "server")?.into())
}

pub fn list(cloud: &Hetzner, filter: &Filter, page: Option<&str>) -> Result<Page> {
    let marked = format!("{MARK}={}", cloud.mark);
    let (servers, next) = match filter {
        Filter::Ids(ids) => {
            return Ok(Page { instances: by_ids(cloud, &marked, ids)?, next: None });
        }
        Filter::All => page_of_all(cloud, &marked, page)?,
        Filter::Nonce(nonce) => {
            let selector = format!("{marked},{NONCE}={nonce}");
            (cloud.all("servers", &[("label_selector", &selector)])?, None)
        }
    };
    let ours = servers.into_iter().filter(|server| server.is_of(cloud));
    Ok(Page { instances: ours.map(Instance::from).collect(), next })
}

/// Pages go by number, so a deletion moves servers to earlier ones, where reading forwards would
/// miss them. This reads backwards; its token is the next page, and the lowest id so far.
fn page_of_all(
    cloud: &Hetzner,
    marked: &str,
    token: Option<&str>,
) -> Result<(Vec<Server>, Option<String>)> {
    let query = [("label_selector", marked), ("sort", "id:asc")];
    let (page, below) = match token.and_then(|token| token.split_once(' ')) {
        Some((page, below)) => (api::number(page)?, api::number(below)?),
        None => match cloud.page("servers", &query, 1)? {
            (servers, ..=1) => return Ok((servers, None)),
            (_, last) => (last, u64::MAX),
        },
    };
    let (mut servers, _) = cloud.page::<Server>("servers", &query, page)?;
    servers.retain(|server| server.id < below);
    let lowest = servers.first().map_or(below, |server| server.id);
    Ok((servers, (page > 1).then(|| format!("{} {lowest}", page - 1))))
}

/// A project has 3,600 requests an hour. Most look-ups are of the newest servers, which one gives.
fn by_ids(cloud: &Hetzner, marked: &str, ids: &[String]) -> Result<Vec<Instance>> {
    let (mut remaining, mut servers) = (BTreeSet::from_iter(ids.iter().cloned()), Vec::new());
    if ids.len() > 1 {
        let newest = [("label_selector", marked), ("sort", "id:desc")];
        (servers, _) = cloud.page::<Server>("servers", &newest, 1)?;
        servers.retain(|server| remaining.remove(&server.id.to_string()));
    }
    let mut instances = Vec::new();
    for id in remaining {
        match cloud.find("server", &id)? {
            Some(server) => servers.push(server),
            // Another project's token also gets "not found", and `identify` cannot tell projects
            // apart. So that proves an end only after our deletion, and is otherwise mere absence.
            None if state::get::<SystemTime>(&format!("{DELETED}{id}"))?.is_some() => {
                instances.push(Instance::new(id, InstanceState::Terminated));
            }
            None => {}
        }
    }
    instances.extend(servers.into_iter().filter(|server| server.is_of(cloud)).map(Instance::from));
    Ok(instances)
}

pub fn delete(cloud: &Hetzner, id: &str) -> Result<()> {
    let Ok(number) = api::number(id) else { return Ok(()) };
    let request = Request::delete(cloud.at(&format!("/servers/{number}")));
    let outcome = api::send_unless(request, &["not_found"]);
    // Also after a lost reply, since the next try would find nothing.
    if !matches!(outcome, Ok(None)) {
        state::put(&format!("{DELETED}{id}"), &SystemTime::now())?;
    }
    outcome.map(drop)
}

pub fn forget_old_deletions() -> Result<()> {
    let deletions = state::scan::<SystemTime>(DELETED, None, 1000)?;
    let mut old =
        deletions.iter().filter(|(_, at)| at.elapsed().is_ok_and(|age| age > DELETIONS_KEPT));
    old.try_for_each(|(key, _)| state::delete(key))
}

pub fn release(cloud: &Hetzner, id: &str) -> Result<()> {
    let ours = cloud.find::<Server>("server", id)?.filter(|server| server.is_of(cloud));
    let Some(Server { id, mut labels, .. }) = ours else { return Ok(()) };
    labels.retain(|key, _| key != MARK && key != NONCE);
    let request =
        Request::put(cloud.at(&format!("/servers/{id}"))).json(&json!({"labels": labels}))?;
    api::send_unless(request, &["not_found"]).map(drop)
}
