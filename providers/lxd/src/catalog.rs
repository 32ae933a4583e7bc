//! The server, and the sizes and zones that it offers.

use std::collections::BTreeMap;

use hostler_sdk::{CatalogPage, Error, ErrorKind, InstanceType, Offering, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::Lxd;

const CONTAINER: &str = "container";
const VIRTUAL_MACHINE: &str = "virtual-machine";
/// The zone of a server that is in no cluster.
const LONE_ZONE: &str = "local";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Server {
    /// `lxd` or `incus`.
    pub server: String,
    server_clustered: bool,
    certificate_fingerprint: String,
    kernel_architecture: String,
    /// Those that work here, as in `lxc | qemu`.
    driver: String,
}

pub fn server(lxd: &Lxd, member: Option<&str>) -> Result<Server> {
    #[derive(Deserialize)]
    struct Root {
        auth: String,
        #[serde(default)]
        environment: Server,
    }
    let root: Root = lxd.at(&[])?.on(member).get()?;
    let advice = "the server does not trust the client certificate; add it there with \
                  `lxc config trust add FILE` or `incus config trust add-certificate FILE`";
    let trusted = (root.auth == "trusted").then_some(root.environment);
    trusted.ok_or_else(|| Error::new(ErrorKind::Unauthorized, advice))
}

/// A cluster's members share one certificate, and a server that is set up anew has another.
pub fn identify(lxd: &Lxd) -> Result<String> {
    let (server, project) = (server(lxd, None)?, lxd.project());
    if lxd.at(&["projects", project])?.find::<Value>()?.is_none() {
        return Err(Error::invalid(format!("the server has no project `{project}`")));
    }
    Ok(format!("{:.16}/{project}", server.certificate_fingerprint))
}

/// The member in a `location`, which is empty or `none` where there is no such thing.
pub fn member_at(location: &str) -> Option<&str> {
    Some(location).filter(|location| !["", "none"].contains(location))
}

pub fn zone_at(location: &str) -> &str {
    member_at(location).unwrap_or(LONE_ZONE)
}

pub fn member_of(zone: &str) -> Option<&str> {
    Some(zone).filter(|zone| *zone != LONE_ZONE)
}

/// The server's word for instances of this type.
pub fn kind_of(instance_type: &str) -> &'static str {
    if instance_type.starts_with(VIRTUAL_MACHINE) { VIRTUAL_MACHINE } else { CONTAINER }
}

pub fn arch(kernel_name: &str) -> &str {
    match kernel_name {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "ppc64le" => "ppc64el",
        same => same,
    }
}

pub fn load(lxd: &Lxd) -> Result<CatalogPage> {
    let first = server(lxd, None)?;
    let zones = if first.server_clustered { members(lxd)? } else { vec![LONE_ZONE.into()] };
    let (mut types, mut offerings) = (BTreeMap::new(), Vec::new());
    for zone in zones {
        let member = member_of(&zone);
        let other = member.map(|member| server(lxd, Some(member))).transpose()?;
        let here = other.as_ref().unwrap_or(&first);
        let resources: Value = lxd.at(&["resources"])?.on(member).get()?;
        let total = |of: &str| resources[of]["total"].as_u64().unwrap_or_default();
        let arch = arch(&here.kernel_architecture);
        let mut names = Vec::new();
        for (kind, driver, cost) in [(CONTAINER, "lxc", 1.0), (VIRTUAL_MACHINE, "qemu", 2.0)] {
            if !here.driver.contains(driver) {
                continue;
            }
            let usual = here.kernel_architecture == first.kernel_architecture;
            let name = if usual { kind.into() } else { format!("{kind}-{arch}") };
            let most = types.entry(name.clone()).or_insert_with(|| InstanceType {
                name: name.clone(),
                arch: arch.into(),
                cores: 0,
                memory_mib: 0,
                root_disk_mib: None,
                gpus: 0,
                cost,
                by_name_only: kind == VIRTUAL_MACHINE,
                flexible: true,
            });
            most.cores = most.cores.max(total("cpu") as u32);
            most.memory_mib = most.memory_mib.max(total("memory") >> 20);
            names.push(name);
        }
        offerings.push(Offering { zone, instance_types: names });
    }
    Ok(CatalogPage { types: types.into_values().collect(), offerings, next: None })
}

fn members(lxd: &Lxd) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Member {
        server_name: String,
        status: String,
    }
    let all: Vec<Member> = lxd.at(&["cluster", "members"])?.with("recursion", "1").get()?;
    Ok(all.into_iter().filter(|one| one.status == "Online").map(|one| one.server_name).collect())
}
