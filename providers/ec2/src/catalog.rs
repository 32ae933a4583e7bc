//! Instance types, then the zones that offer them: one EC2 call for each page.

use std::collections::BTreeMap;

use hostler_sdk::{CatalogPage, InstanceType, Offering, Result};
use serde::Deserialize;

use crate::Ec2;
use crate::network::Network;
use crate::query::{Set, paged};

const TYPES: &str = "types:";
const OFFERINGS: &str = "offerings:";

paged!(Types, "instanceTypeSet", Type);
paged!(Offers, "instanceTypeOfferingSet", Offer);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Type {
    instance_type: String,
    current_generation: bool,
    bare_metal: bool,
    burstable_performance_supported: bool,
    instance_storage_supported: bool,
    hypervisor: String,
    processor_info: Processor,
    v_cpu_info: Cpus,
    memory_info: Memory,
    gpu_info: Gpus,
    instance_storage_info: Storage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Processor {
    supported_architectures: Set<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cpus {
    default_v_cpus: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Memory {
    #[serde(rename = "sizeInMiB")]
    mib: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Storage {
    #[serde(rename = "totalSizeInGB")]
    gb: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpus {
    gpus: Set<Gpu>,
    #[serde(rename = "totalGpuMemoryInMiB")]
    mib: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    count: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offer {
    instance_type: String,
    location: String,
}

pub fn page(ec2: &Ec2, page: Option<&str>) -> Result<CatalogPage> {
    if let Some(token) = page.and_then(|page| page.strip_prefix(OFFERINGS)) {
        return offerings(ec2, Some(token).filter(|token| !token.is_empty()));
    }
    let token = page.and_then(|page| page.strip_prefix(TYPES));
    if token.is_none() {
        Network::refreshed(ec2)?;
    }
    let (types, next) = ec2.query("DescribeInstanceTypes").page::<Types>(100, token)?;
    Ok(CatalogPage {
        types: types.iter().filter_map(Type::convert).collect(),
        offerings: Vec::new(),
        next: Some(next.map_or(OFFERINGS.into(), |token| format!("{TYPES}{token}"))),
    })
}

/// Only zones with one of the environment's subnets count.
fn offerings(ec2: &Ec2, token: Option<&str>) -> Result<CatalogPage> {
    let network = Network::cached(ec2)?;
    let query = ec2.query("DescribeInstanceTypeOfferings").set("LocationType", "availability-zone");
    let (offers, next) = query.page::<Offers>(1000, token)?;
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    for offer in offers.into_iter().filter(|offer| network.has_zone(&offer.location)) {
        zones.entry(offer.location).or_default().push(offer.instance_type);
    }
    let offering = |(zone, instance_types)| Offering { zone, instance_types };
    Ok(CatalogPage {
        types: Vec::new(),
        offerings: zones.into_iter().map(offering).collect(),
        next: next.map(|token| format!("{OFFERINGS}{token}")),
    })
}

impl Type {
    /// None for Macs, which need a dedicated host.
    fn convert(&self) -> Option<InstanceType> {
        let supported = &self.processor_info.supported_architectures.item;
        let arch = supported.iter().find_map(|arch| match arch.as_str() {
            "x86_64" => Some("amd64"),
            "arm64" => Some("arm64"),
            _ => None,
        })?;
        let gpus = self.gpu_info.gpus.item.iter().map(|gpu| gpu.count).sum();
        let (series, generation, _) = self.family();
        let ordinary = matches!(series, "t" | "c" | "m" | "r") || (gpus > 0 && generation >= 4);
        Some(InstanceType {
            name: self.instance_type.clone(),
            arch: arch.into(),
            cores: self.v_cpu_info.default_v_cpus,
            memory_mib: self.memory_info.mib,
            root_disk_mib: None,
            gpus,
            cost: self.cost(),
            flexible: false,
            by_name_only: !ordinary
                || !self.current_generation
                || self.bare_metal
                || self.hypervisor != "nitro",
        })
    }

    /// Series, generation and attributes: `m6idn.large` is `m`, 6 and `idn`.
    fn family(&self) -> (&str, u32, &str) {
        let family = self.instance_type.split('.').next().unwrap_or_default();
        let digit = |letter: char| letter.is_ascii_digit();
        let (series, rest) = family.split_at(family.find(digit).unwrap_or(family.len()));
        let attributes = rest.trim_start_matches(digit);
        (series, rest[..rest.len() - attributes.len()].parse().unwrap_or(0), attributes)
    }

    /// An estimate in cents an hour, since prices are behind another service and credential.
    fn cost(&self) -> f64 {
        let cores = f64::from(self.v_cpu_info.default_v_cpus);
        let gib = self.memory_info.mib as f64 / 1024.0;
        let (_, generation, attributes) = self.family();
        // Burstable types are priced by their memory alone.
        let base = if self.burstable_performance_supported {
            1.04 * gib
        } else {
            (3.5 * cores + 0.35 * gib) * (1.0 + 0.05 * f64::from(generation.saturating_sub(6)))
        };
        let factor = |attribute| match attribute {
            'a' if generation >= 7 => 1.15,
            'a' => 0.9,
            'g' => 0.8,
            'n' | 'b' => 1.3,
            'z' => 1.5,
            _ => 1.0,
        };
        let (attributes, flex) = attributes.split_once('-').unwrap_or((attributes, ""));
        let discount = if flex.is_empty() { 1.0 } else { 0.95 };
        let disks = if self.instance_storage_supported { self.instance_storage_info.gb } else { 0 };
        base * attributes.chars().map(factor).product::<f64>() * discount
            + 0.02 * disks as f64
            + 2.2 * self.gpu_info.mib as f64 / 1024.0
    }
}
