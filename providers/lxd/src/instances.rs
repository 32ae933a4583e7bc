//! Reading instances, and telling what state they are in.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hostler_sdk::{Address, Error, ErrorKind, Filter, Instance, InstanceState, Result, Scope};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{self, Reading, or_empty};
use crate::mark::Config;
use crate::{Lxd, catalog};

/// Why its first start failed. The server keeps no record of that, and the host learns from lists.
pub const FAULT: &str = "user.hostler.fault";

/// For this many seconds from its creation, an instance that has never run is about to.
const FIRST_START_SECONDS: i64 = 20;
/// And for this many, if the server is still working on it.
const CREATION_SECONDS: i64 = 3600;
/// An IPv6 address tends to come first, but people expect the IPv4 one where there will be both.
const IPV4_SECONDS: i64 = 20;
/// After this, an instance is taken to have no network that the server can see.
const ADDRESS_SECONDS: i64 = 120;

pub type Devices = BTreeMap<String, Config>;

/// All that a PUT replaces.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Definition {
    architecture: String,
    description: String,
    ephemeral: bool,
    stateful: bool,
    #[serde(deserialize_with = "or_empty")]
    pub config: Config,
    #[serde(deserialize_with = "or_empty")]
    pub devices: Devices,
    #[serde(deserialize_with = "or_empty")]
    pub profiles: Vec<String>,
}

#[derive(Deserialize)]
pub struct Record {
    pub name: String,
    pub status: String,
    #[serde(rename = "type")]
    kind: String,
    location: String,
    created_at: String,
    last_used_at: String,
    state: Option<State>,
    #[serde(flatten)]
    pub definition: Definition,
}

#[derive(Deserialize)]
struct State {
    #[serde(default, deserialize_with = "or_empty")]
    network: BTreeMap<String, Interface>,
}

#[derive(Deserialize)]
struct Interface {
    host_name: String,
    #[serde(deserialize_with = "or_empty")]
    addresses: Vec<InterfaceAddress>,
}

#[derive(Deserialize)]
struct InterfaceAddress {
    address: String,
    scope: String,
}

fn second(time: &str) -> i64 {
    time.parse().map_or(0, Timestamp::as_second)
}

impl Record {
    pub fn is_stopped(&self) -> bool {
        self.status == "Stopped"
    }

    pub fn awaits_first_start(&self) -> bool {
        self.is_stopped() && second(&self.last_used_at) <= 0 && self.fault().is_none()
    }

    fn fault(&self) -> Option<&String> {
        self.definition.config.get(FAULT).filter(|_| self.is_stopped())
    }

    /// Whether its creation or first start may be under way.
    pub fn is_being_born(&self, lxd: &Lxd, now: Timestamp) -> Result<bool> {
        let age = now.as_second() - second(&self.created_at);
        Ok(self.awaits_first_start()
            && age < CREATION_SECONDS
            && (age < FIRST_START_SECONDS || lxd.is_working_on(&self.name)?))
    }

    /// IPv4 first. Bridges that the guest made for itself have no end on the server.
    fn addresses(&self) -> Vec<IpAddr> {
        let interfaces = self.state.iter().flat_map(|state| &state.network);
        let outward = interfaces.filter(|(name, one)| !one.host_name.is_empty() || *name == "eth0");
        let mut found = Vec::new();
        for (name, interface) in outward {
            let global = interface.addresses.iter().filter(|one| one.scope == "global");
            let parsed = global.filter_map(|one| one.address.parse::<IpAddr>().ok());
            found.extend(parsed.map(|ip| (ip.is_ipv6(), name, ip)));
        }
        found.sort();
        found.into_iter().map(|(_, _, ip)| ip).take(32).collect()
    }

    fn has_come_up(&self, now: Timestamp) -> bool {
        let patience = match self.addresses().first() {
            Some(IpAddr::V4(_)) => return true,
            Some(IpAddr::V6(_)) => IPV4_SECONDS,
            None => ADDRESS_SECONDS,
        };
        let started = second(&self.last_used_at).max(second(&self.created_at));
        now.as_second() - started >= patience
    }

    fn condition(&self, lxd: &Lxd, now: Timestamp) -> Result<(InstanceState, Option<Error>)> {
        let failed = |kind, words: &str| (InstanceState::Failed, Some(Error::new(kind, words)));
        if let Some(words) = self.fault() {
            return Ok(failed(api::kind_of(words).unwrap_or(ErrorKind::NotReady), words));
        }
        Ok(match &*self.status {
            _ if self.is_being_born(lxd, now)? => (InstanceState::Starting, None),
            // Its launch was cut off. As `stopped` it would be left alone; this way it is replaced.
            _ if self.awaits_first_start() => {
                failed(ErrorKind::NotReady, "it was created, and never started")
            }
            "Running" | "Ready" if self.has_come_up(now) => (InstanceState::Running, None),
            "Stopped" | "Frozen" => (InstanceState::Stopped, None),
            "Error" => failed(ErrorKind::NotReady, "its status on the server is Error"),
            _ => (InstanceState::Starting, None),
        })
    }

    /// None for what lacks the mark.
    pub fn describe(&self, lxd: &Lxd, now: Timestamp) -> Result<Option<Instance>> {
        let config = &self.definition.config;
        let Some(nonce) = lxd.nonce(&self.name, config) else { return Ok(None) };
        let (state, fault) = self.condition(lxd, now)?;
        let address = |ip: IpAddr| Address { ip: ip.to_string(), scope: scope(ip) };
        Ok(Some(Instance {
            nonce: nonce.into(),
            zone: catalog::zone_at(&self.location).into(),
            instance_type: self.kind.clone(),
            state,
            fault,
            addresses: self.addresses().into_iter().map(address).collect(),
            cloud_init_id: config.get("volatile.cloud-init.instance-id").cloned(),
            ..terminated(&self.name)
        }))
    }
}

fn scope(ip: IpAddr) -> Scope {
    let private = match ip {
        IpAddr::V4(ip) => ip.is_private() || matches!(ip.octets(), [100, 64..128, ..]),
        IpAddr::V6(ip) => ip.is_unique_local(),
    };
    if private { Scope::Private } else { Scope::Public }
}

fn terminated(id: &str) -> Instance {
    Instance {
        id: id.into(),
        nonce: String::new(),
        zone: String::new(),
        instance_type: String::new(),
        state: InstanceState::Terminated,
        fault: None,
        dns_name: None,
        addresses: Vec::new(),
        groups: Vec::new(),
        cloud_init_id: None,
    }
}

/// Without its addresses, which take the server a while to gather.
pub fn find(lxd: &Lxd, name: &str) -> Result<Option<Reading<Record>>> {
    lxd.at(&["instances", name])?.find()
}

pub fn list(lxd: &Lxd, filter: &Filter) -> Result<Vec<Instance>> {
    let mut instances = Vec::new();
    if let Filter::Ids(ids) = filter {
        for id in ids {
            // The server's database is consistent, so what it does not know is gone.
            match lxd.at(&["instances", id])?.with("recursion", "1").find::<Record>()? {
                Some(found) => instances.extend(found.content.describe(lxd, found.at)?),
                None => instances.push(terminated(id)),
            }
        }
        return Ok(instances);
    }
    let all = lxd.at(&["instances"])?.with("recursion", "2").read::<Vec<Record>>()?;
    for record in &all.content {
        // Of an instance on a member that is down, only the name is listed, and not the mark.
        if record.status == "Error" && record.definition.config.is_empty() {
            let zone = catalog::zone_at(&record.location);
            let cause = format!("the server cannot read the instance {} in {zone}", record.name);
            return Err(Error::new(ErrorKind::NotReady, cause));
        }
        instances.extend(record.describe(lxd, all.at)?);
    }
    if let Filter::Nonce(nonce) = filter {
        instances.retain(|instance| instance.nonce == *nonce);
    }
    Ok(instances)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn running(network: Value) -> Record {
        let record = json!({
            "name": "web", "status": "Running", "type": "container", "location": "none",
            "created_at": "1970-01-01T00:00:01Z", "last_used_at": "1970-01-01T01:16:40.5+01:00",
            "config": null, "state": {"network": network},
        });
        serde_json::from_value(record).unwrap()
    }

    fn interface(host_name: &str, addresses: &[&str]) -> Value {
        let scope = |ip: &str| if ip.starts_with("fe80") { "link" } else { "global" };
        let addresses = addresses.iter().map(|ip| json!({"address": ip, "scope": scope(ip)}));
        json!({"host_name": host_name, "addresses": Vec::from_iter(addresses)})
    }

    #[test]
    fn only_addresses_that_lead_to_the_instance_are_given_and_ipv4_first() {
        let record = running(json!({
            "docker0": interface("", &["172.17.0.1"]),
            "enp5s0": interface("tap1", &["fe80::1", "fd42::2", "10.0.0.2"]),
        }));
        let addresses = record.addresses().into_iter().map(|ip| ip.to_string());
        assert_eq!(Vec::from_iter(addresses), ["10.0.0.2", "fd42::2"]);
    }

    #[test]
    fn an_address_is_waited_for_but_not_for_ever() {
        for (addresses, wait) in [(&["10.0.0.2"][..], 0), (&["fd42::2"], 20), (&["fe80::1"], 120)] {
            let record = running(json!({"eth0": interface("veth1", addresses)}));
            let is_up = |after: &i64| record.has_come_up(Timestamp::new(1000 + after, 0).unwrap());
            assert_eq!((0..999).find(is_up), Some(wait));
        }
    }
}
