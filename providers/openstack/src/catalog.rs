//! Flavors and availability zones.

use std::collections::BTreeMap;

use hostler_sdk::{CatalogPage, Error, InstanceType, Offering, Result, state};
use serde::{Deserialize, Serialize};

use crate::OpenStack;
use crate::api::{Service, member};
use crate::network::Network;

const KEY: &str = "flavors";

#[derive(Clone, Serialize, Deserialize)]
pub struct Flavor {
    pub id: String,
    name: String,
    vcpus: u32,
    ram: u64,
    /// In GiB. With 0, the server boots from a volume.
    pub disk: u64,
    #[serde(default, rename = "OS-FLV-DISABLED:disabled")]
    disabled: bool,
    #[serde(default, skip_serializing)]
    extra_specs: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone_name: String,
}

/// Debian's name for an architecture, from the kernel's.
pub fn arch(name: &str) -> &str {
    match name {
        "x86_64" | "x86-64" | "x64" => "amd64",
        "aarch64" => "arm64",
        "ppc64le" => "ppc64el",
        other => other,
    }
}

impl Flavor {
    fn spec(&self, key: &str) -> Option<&str> {
        self.extra_specs.get(key).map(String::as_str)
    }

    /// Virtual GPUs, and devices passed through as `alias:count`.
    fn gpus(&self) -> u32 {
        let aliases =
            self.spec("pci_passthrough:alias").into_iter().flat_map(|list| list.split(','));
        let counts =
            aliases.filter_map(|alias| alias.split(':').nth(1)).chain(self.spec("resources:VGPU"));
        counts.filter_map(|count| count.trim().parse::<u32>().ok()).sum()
    }

    fn convert(&self, cloud: &OpenStack) -> InstanceType {
        let is_arm = self.spec("trait:HW_ARCH_AARCH64") == Some("required");
        let stated =
            self.spec("capabilities:cpu_info:arch").map(arch).or(is_arm.then_some("arm64"));
        let has_disk = self.disk > 0 && !cloud.settings().boot_from_volume;
        InstanceType {
            name: self.name.clone(),
            arch: stated.unwrap_or(&cloud.settings().arch).into(),
            cores: self.vcpus,
            memory_mib: self.ram,
            root_disk_mib: has_disk.then_some(self.disk * 1024),
            gpus: self.gpus(),
            // Nova knows no prices, so this weighs what a flavor takes.
            cost: f64::from(4 * self.vcpus + 200 * self.gpus())
                + self.ram as f64 / 1024.0
                + self.disk as f64 / 50.0,
            // Bare-metal flavors ask for no virtual CPUs.
            flexible: false,
            by_name_only: self.spec("resources:VCPU") == Some("0"),
        }
    }
}

fn flavors(cloud: &OpenStack) -> Result<Vec<Flavor>> {
    let mut flavors: Vec<Flavor> = cloud.at(Service::Compute, "/flavors/detail")?.all("flavors")?;
    flavors.retain(|flavor| !flavor.disabled);
    state::put(KEY, &flavors)?;
    Ok(flavors)
}

pub fn flavor(cloud: &OpenStack, name: &str) -> Result<Flavor> {
    let found =
        state::cached(KEY, || flavors(cloud))?.into_iter().rfind(|flavor| flavor.name == name);
    found.ok_or_else(|| Error::invalid(format!("no flavor `{name}`")))
}

/// Zones that are down now are listed too: the answer is kept for longer than that may last.
pub fn zones(cloud: &OpenStack, service: Service) -> Result<Vec<String>> {
    let reply = cloud.at(service, "/os-availability-zone")?.get()?;
    let zones: Vec<Zone> = member(reply, "availabilityZoneInfo")?;
    Ok(zones.into_iter().map(|zone| zone.zone_name).collect())
}

pub fn load(cloud: &OpenStack) -> Result<CatalogPage> {
    Network::refreshed(cloud)?;
    let types: Vec<_> = flavors(cloud)?.iter().map(|flavor| flavor.convert(cloud)).collect();
    let zones = zones(cloud, Service::Compute)?;
    let names: Vec<_> = types.iter().map(|one| one.name.clone()).collect();
    let offering = |zone| Offering { zone, instance_types: names.clone() };
    Ok(CatalogPage { types, offerings: zones.into_iter().map(offering).collect(), next: None })
}
