//! Server types and images.

use hostler_sdk::{CatalogPage, Error, InstanceType, Offering, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Hetzner;

/// Hostler's names, and Hetzner's.
const ARCHITECTURES: [(&str, &str); 2] = [("amd64", "x86"), ("arm64", "arm")];

#[derive(Deserialize)]
struct ServerType {
    name: String,
    architecture: String,
    cores: u32,
    /// In GB, as is `disk`.
    memory: f64,
    disk: f64,
    locations: Vec<Location>,
    prices: Vec<Price>,
}

#[derive(Deserialize)]
struct Location {
    name: String,
    deprecation: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Price {
    location: String,
    price_hourly: Amount,
}

#[derive(Deserialize)]
struct Amount {
    net: String,
}

#[derive(Deserialize)]
struct Image {
    id: u64,
    architecture: String,
}

/// A type that is sold out stays in: the host keeps a catalog for longer than that may last, and
/// moves on when a start meets `no-capacity`.
pub fn whole(cloud: &Hetzner) -> Result<CatalogPage> {
    let wanted = &cloud.settings.locations;
    let offering = |zone: &String| Offering { zone: zone.clone(), instance_types: Vec::new() };
    let (mut types, mut offerings) = (Vec::new(), Vec::from_iter(wanted.iter().map(offering)));
    for one in cloud.all::<ServerType>("server_types", &[])? {
        let arch = ARCHITECTURES.iter().find(|(_, theirs)| *theirs == one.architecture);
        let prices = one.prices.iter().filter(|price| wanted.contains(&price.location));
        let cost = prices.filter_map(|price| price.price_hourly.net.parse().ok()).reduce(f64::min);
        let (Some((arch, _)), Some(cost)) = (arch, cost) else { continue };
        for Offering { zone, instance_types } in &mut offerings {
            if one.locations.iter().any(|at| at.name == *zone && at.deprecation.is_none()) {
                instance_types.push(one.name.clone());
            }
        }
        types.push(InstanceType {
            name: one.name,
            arch: arch.to_string(),
            cores: one.cores,
            memory_mib: (one.memory * 1024.0) as u64,
            root_disk_mib: Some((one.disk * 1024.0) as u64),
            gpus: 0,
            cost,
            by_name_only: false,
            flexible: false,
        });
    }
    if let Some(Offering { zone, .. }) = offerings.iter().find(|one| one.instance_types.is_empty())
    {
        return Err(Error::invalid(format!("Hetzner offers nothing in `{zone}`; see `locations`")));
    }
    Ok(CatalogPage { types, offerings, next: None })
}

/// Only Hetzner's own images have names. A snapshot goes by its id.
pub fn find_image(cloud: &Hetzner, image: &str, arch: &str) -> Result<String> {
    let unknown = || Error::invalid(format!("Hetzner has no image `{image}` for {arch}"));
    let (_, theirs) = ARCHITECTURES.iter().find(|(ours, _)| *ours == arch).ok_or_else(unknown)?;
    let found = if image.parse::<u64>().is_ok() {
        cloud.find::<Image>("image", image)?
    } else {
        let name = image.to_lowercase().replace('@', "-");
        cloud.all("images", &[("name", &name), ("architecture", theirs)])?.pop()
    };
    Ok(found.filter(|one| one.architecture == *theirs).ok_or_else(unknown)?.id.to_string())
}
