//! The choice of networks, and the ports by which servers are on them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hostler_sdk::{Error, ErrorKind, Result, state};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::OpenStack;
use crate::api::Service;

/// Ids in one query, which keeps its URL under 4 KB.
const IDS_PER_QUERY: usize = 75;

#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    pub id: String,
    pub name: String,
    /// Set where Neutron publishes names in DNS.
    pub dns_domain: Option<String>,
    #[serde(default)]
    project_id: String,
    #[serde(default)]
    shared: bool,
    #[serde(default, rename = "router:external")]
    external: bool,
}

#[derive(Deserialize)]
pub struct Port {
    pub id: String,
    device_id: String,
    network_id: String,
    #[serde(default)]
    pub security_groups: Vec<String>,
    #[serde(default)]
    pub fixed_ips: Vec<FixedIp>,
    pub dns_name: Option<String>,
}

#[derive(Deserialize)]
pub struct FixedIp {
    pub ip_address: IpAddr,
}

/// The one network among `choices` that the setting names or, with no setting, the only one.
fn choose(setting: &str, named: Option<&String>, choices: &[&Network]) -> Result<Network> {
    let matches = |one: &&&Network| named.is_none_or(|name| one.id == *name || one.name == *name);
    let matching: Vec<_> = choices.iter().filter(matches).copied().collect();
    let list = |networks: &[&Network]| {
        let names: Vec<_> =
            networks.iter().take(20).map(|one| format!("{} ({})", one.name, one.id)).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    };
    let cause = match (named, matching.as_slice()) {
        (_, [only]) => return Ok((*only).clone()),
        (None, []) => format!("the project has no network that could be its `{setting}`"),
        (Some(name), []) => {
            format!("no network `{name}` for `settings.{setting}`; there are: {}", list(choices))
        }
        (_, several) => format!(
            "the network is ambiguous; set `settings.{setting}` to one of {}",
            list(several)
        ),
    };
    Err(Error::invalid(cause))
}

fn all(cloud: &OpenStack) -> Result<Vec<Network>> {
    cloud.at(Service::Network, "/networks")?.all("networks")
}

impl Network {
    fn key(cloud: &OpenStack) -> String {
        format!("network/{:.200}", cloud.settings().network.as_deref().unwrap_or_default())
    }

    pub fn cached(cloud: &OpenStack) -> Result<Self> {
        state::cached(&Self::key(cloud), || Self::look_up(cloud))
    }

    /// None before the first look-up. Listing servers must work even if the setting is wrong.
    pub fn known(cloud: &OpenStack) -> Result<Option<Self>> {
        state::get(&Self::key(cloud))
    }

    pub fn refreshed(cloud: &OpenStack) -> Result<()> {
        state::put(&Self::key(cloud), &Self::look_up(cloud)?)?;
        if cloud.settings().external_network.is_some() {
            Self::external(cloud)?;
        }
        Ok(())
    }

    fn look_up(cloud: &OpenStack) -> Result<Self> {
        let (project, named, networks) =
            (cloud.account("project-id")?, cloud.settings().network.as_ref(), all(cloud)?);
        // An administrator is shown every project's networks.
        let usable =
            |one: &&Self| one.shared || one.project_id == project || Some(&one.id) == named;
        let mut usable: Vec<_> = networks.iter().filter(usable).collect();
        if named.is_none() && usable.iter().any(|one| !one.external) {
            usable.retain(|one| !one.external);
        }
        choose("network", named, &usable)
    }

    /// Where floating IPs come from.
    pub fn external(cloud: &OpenStack) -> Result<Self> {
        let networks: Vec<Self> = cloud
            .at(Service::Network, "/networks")?
            .with("router:external", "true")
            .all("networks")?;
        let mut choices: Vec<_> = networks.iter().filter(|one| one.external).collect();
        let named = cloud.settings().external_network.as_ref();
        if named.is_none() && choices.len() > 1 {
            let own = cloud
                .at(Service::Network, "/routers")?
                .with("project_id", cloud.account("project-id")?);
            let routers: Vec<Value> = own.all("routers")?;
            let routed = |one: &&Self| {
                routers.iter().any(|router| router["external_gateway_info"]["network_id"] == one.id)
            };
            if choices.iter().any(routed) {
                choices.retain(routed);
            }
        }
        choose("external-network", named, &choices)
    }
}

/// Each server's main port: the one on the environment's network, or else its first.
pub fn ports(cloud: &OpenStack, servers: &[&str]) -> Result<BTreeMap<String, Port>> {
    let network = Network::known(cloud)?.map(|network| network.id);
    let fields = ["id", "device_id", "network_id", "security_groups", "fixed_ips", "dns_name"];
    let mut all: Vec<Port> = Vec::new();
    for servers in servers.chunks(IDS_PER_QUERY) {
        let call = cloud.at(Service::Network, "/ports")?.with_each("fields", fields);
        all.extend(call.with_each("device_id", servers.iter().copied()).all::<Port>("ports")?);
    }
    // The last for each server stays in the map.
    all.sort_by_cached_key(|port| {
        (Some(&port.network_id) == network.as_ref(), std::cmp::Reverse(port.id.clone()))
    });
    Ok(all.into_iter().map(|port| (port.device_id.clone(), port)).collect())
}

pub fn port(cloud: &OpenStack, server: &str) -> Result<Port> {
    let none = || Error::new(ErrorKind::NotReady, format!("the server {server} has no port"));
    ports(cloud, &[server])?.remove(server).ok_or_else(none)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ambiguous_network_is_refused_with_the_choices() {
        let network = |id: &str, name: &str| {
            serde_json::from_value::<Network>(serde_json::json!({"id": id, "name": name})).unwrap()
        };
        let (one, twin, other) = (network("1", "lan"), network("2", "lan"), network("3", "dmz"));
        let chosen = |name: Option<&str>| {
            choose("network", name.map(String::from).as_ref(), &[&one, &twin, &other])
        };
        assert_eq!(
            (chosen(Some("dmz")).unwrap().id, chosen(Some("2")).unwrap().id),
            ("3".into(), "2".into())
        );
        assert!(chosen(Some("lan")).err().unwrap().message.ends_with("one of lan (1), lan (2)"));
        assert!(chosen(None).err().unwrap().message.contains("dmz (3)"));
    }
}
