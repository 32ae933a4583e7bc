//! Listing servers.

use std::collections::{BTreeMap, BTreeSet};

use hostler_sdk::{Error, ErrorKind, Filter, Instance, InstanceState, Page, Result, Scope};
use serde::Deserialize;
use serde_json::Value;

use crate::OpenStack;
use crate::addresses::{self, Listed};
use crate::api::{self, Call, Service};
use crate::network::{self, Network};

pub const NONCE_TAG: &str = "hostler-n-";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Server {
    pub id: String,
    status: String,
    #[serde(rename = "OS-EXT-STS:task_state")]
    task: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone")]
    zone: Option<String>,
    flavor: Value,
    pub tags: Vec<String>,
    addresses: BTreeMap<String, Vec<Listed>>,
    fault: Option<Fault>,
    #[serde(rename = "os-extended-volumes:volumes_attached")]
    pub volumes: Vec<Attached>,
}

#[derive(Deserialize)]
struct Fault {
    message: String,
}

#[derive(Deserialize)]
pub struct Attached {
    pub id: String,
    #[serde(default)]
    pub delete_on_termination: bool,
}

impl Server {
    fn nonce(&self) -> &str {
        self.tags.iter().find_map(|tag| tag.strip_prefix(NONCE_TAG)).unwrap_or_default()
    }

    fn state(&self) -> InstanceState {
        match self.status.as_str() {
            // A deletion that failed leaves the task behind, and has to be asked for again.
            "ERROR" => InstanceState::Failed,
            _ if self.task.as_deref().is_some_and(|task| task.ends_with("deleting")) => {
                InstanceState::Terminating
            }
            // It is still listed, and counted, until Nova answers 404 for it.
            "DELETED" => InstanceState::Terminating,
            "SOFT_DELETED" => InstanceState::Terminated,
            // UNKNOWN is a host that Nova has lost touch with. `starting` claims the least.
            "BUILD" | "UNKNOWN" => InstanceState::Starting,
            "SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED" => {
                InstanceState::Stopped
            }
            _ => InstanceState::Running,
        }
    }
}

fn sort_fault(Fault { message }: &Fault) -> Error {
    let kind = match message {
        _ if message.contains("No valid host") || message.contains("Exhausted all hosts") => {
            ErrorKind::NoCapacity
        }
        _ if api::is_about_quota(message) => ErrorKind::Quota,
        _ => ErrorKind::NotReady,
    };
    Error::new(kind, message)
}

/// None where Nova says that there is no such server, which alone proves that it is gone.
pub fn by_id(cloud: &OpenStack, id: &str) -> Result<Option<Server>> {
    cloud.at(Service::Compute, "/servers")?.id(id).find("server")
}

fn tagged(cloud: &OpenStack, tags: &[String]) -> Result<Call> {
    Ok(cloud.at(Service::Compute, "/servers/detail")?.with("tags", &tags.join(",")))
}

pub fn list(cloud: &OpenStack, filter: &Filter, page: Option<&str>) -> Result<Page> {
    let mut tags = vec![cloud.tag()];
    let (mut gone, mut next) = (Vec::new(), None);
    let mut servers;
    match filter {
        Filter::Ids(ids) => {
            let list = tagged(cloud, &tags)?;
            (servers, gone) =
                list.by_ids("servers", ids, |one: &Server| &one.id, |id| by_id(cloud, id))?;
        }
        Filter::All => (servers, next) = tagged(cloud, &tags)?.page("servers", page)?,
        Filter::Nonce(nonce) => {
            tags.push(format!("{NONCE_TAG}{nonce}"));
            servers = tagged(cloud, &tags)?.all("servers")?;
        }
    }
    // Nova silently drops a filter that it does not allow, and then lists every server.
    let mut ids = BTreeSet::new();
    servers.retain(|server| {
        tags.iter().all(|tag| server.tags.contains(tag)) && ids.insert(server.id.clone())
    });
    for server in
        servers.iter_mut().filter(|server| server.status == "ERROR" && server.fault.is_none())
    {
        // A list may leave the fault out.
        server.fault = by_id(cloud, &server.id)?.and_then(|server| server.fault);
    }
    let mut instances = convert(cloud, servers)?;
    instances.extend(gone.into_iter().map(|id| bare(id, InstanceState::Terminated)));
    Ok(Page { instances, next })
}

fn bare(id: String, state: InstanceState) -> Instance {
    let (nonce, zone, instance_type, addresses, groups) = Default::default();
    Instance {
        id,
        nonce,
        zone,
        instance_type,
        state,
        fault: None,
        dns_name: None,
        cloud_init_id: None,
        addresses,
        groups,
    }
}

fn convert(cloud: &OpenStack, servers: Vec<Server>) -> Result<Vec<Instance>> {
    // Nova gives the names of groups, which may repeat. The ids are on Neutron's ports.
    let up = |server: &&Server| {
        matches!(server.state(), InstanceState::Running | InstanceState::Stopped)
    };
    let mut ports = network::ports(
        cloud,
        &servers.iter().filter(up).map(|server| server.id.as_str()).collect::<Vec<_>>(),
    )?;
    let network = Network::known(cloud)?;
    let domain = network
        .as_ref()
        .and_then(|network| network.dns_domain.as_deref())
        .unwrap_or_default()
        .trim_end_matches('.');
    let instance = |server: Server| {
        let addresses = addresses::ranked(
            &server.addresses,
            network.as_ref().map(|network| network.name.as_str()),
        );
        let (groups, host) = ports
            .remove(&server.id)
            .map(|port| (port.security_groups, port.dns_name))
            .unwrap_or_default();
        // Neutron publishes a name only for an address that can be reached from outside.
        let published =
            !domain.is_empty() && addresses.first().is_some_and(|one| one.scope == Scope::Public);
        Instance {
            nonce: server.nonce().into(),
            zone: server.zone.clone().unwrap_or_default(),
            instance_type: server.flavor["original_name"].as_str().unwrap_or_default().into(),
            fault: server.fault.as_ref().map(sort_fault),
            cloud_init_id: None,
            dns_name: host
                .filter(|host| published && !host.is_empty())
                .map(|host| format!("{host}.{domain}")),
            addresses,
            groups,
            ..bare(server.id.clone(), server.state())
        }
    };
    Ok(servers.into_iter().map(instance).collect())
}
