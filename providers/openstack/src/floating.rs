//! Floating IPs. Each is made and attached in one request, so one that is loose is left over.

use hostler_sdk::{Error, Failure, PublicAddresses, Result};
use serde::Deserialize;
use serde_json::json;

use crate::api::{self, Call, Service};
use crate::network::{self, Network};
use crate::{OpenStack, removal};

#[derive(Deserialize)]
struct FloatingIp {
    id: String,
    floating_ip_address: String,
    port_id: Option<String>,
    fixed_ip_address: Option<String>,
    description: Option<String>,
}

fn collection(cloud: &OpenStack) -> Result<Call> {
    cloud.at(Service::Network, "/floatingips")
}

/// Neutron may ignore a filter, so the mark is checked again.
fn marked(cloud: &OpenStack, port: Option<&str>) -> Result<Vec<FloatingIp>> {
    let call =
        collection(cloud)?.with("description", &cloud.description()).with_each("port_id", port);
    let mut found: Vec<FloatingIp> = call.all("floatingips")?;
    found.retain(|one| {
        one.description == Some(cloud.description())
            && port.is_none_or(|port| one.port_id.as_deref() == Some(port))
    });
    Ok(found)
}

impl PublicAddresses for OpenStack {
    fn assign(&self, instance: &str) -> Result<()> {
        let port = network::port(self, instance)?;
        let held: Vec<FloatingIp> =
            collection(self)?.with("port_id", &port.id).all("floatingips")?;
        if held.iter().any(|one| one.port_id.as_ref() == Some(&port.id)) {
            return Ok(());
        }
        let fixed =
            port.fixed_ips.iter().map(|fixed| fixed.ip_address).filter(|ip| ip.is_ipv4()).min();
        let request = json!({"floatingip": {
            "floating_network_id": Network::external(self)?.id,
            "port_id": port.id,
            "fixed_ip_address": fixed.ok_or_else(|| Error::invalid("the server has no IPv4 address"))?,
            "description": self.description(),
        }});
        match collection(self)?.post(&request) {
            Err(error) if !api::is(&error, "FloatingIPPortAlreadyAssociated") => Err(error),
            _ => Ok(()),
        }
    }
}

/// A floating IP outlives its server, however that was deleted.
pub fn sweep(cloud: &OpenStack) -> Result<Vec<Failure>> {
    let loose: Vec<_> =
        marked(cloud, None)?.into_iter().filter(|one| one.port_id.is_none()).collect();
    let failures = removal::each(loose.iter().map(|one| one.id.as_str()), |id| {
        collection(cloud)?.id(id).delete()
    })?;
    let name = |failure: Failure| {
        let address = loose
            .iter()
            .find(|one| one.id == failure.id)
            .map_or("", |one| &one.floating_ip_address);
        failure.error.of(format!("the floating IP {address}"))
    };
    Ok(failures.into_iter().map(name).collect())
}

pub fn release(cloud: &OpenStack, server: &str) -> Result<()> {
    let Some(port) = network::ports(cloud, &[server])?.remove(server) else { return Ok(()) };
    marked(cloud, Some(&port.id))?.into_iter().try_for_each(|one| {
        // Older releases detach an address whose update does not name its port.
        let unmarked = json!({"description": "", "port_id": one.port_id, "fixed_ip_address": one.fixed_ip_address});
        collection(cloud)?.id(&one.id).put(&json!({"floatingip": unmarked}))
    })
}
