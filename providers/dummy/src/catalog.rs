//! What the simulated cloud sells.

use hostler_sdk::{CatalogPage, Error, InstanceType, Offering, Result};

/// Name, architecture, cores, GiB of memory, GPUs.
const TYPES: [(&str, &str, u32, u32, u32); 10] = [
    ("nano", "amd64", 1, 1, 0),
    ("small", "amd64", 1, 2, 0),
    ("medium", "amd64", 2, 4, 0),
    ("large", "amd64", 4, 16, 0),
    ("xlarge", "amd64", 16, 64, 0),
    ("huge", "amd64", 64, 256, 0),
    ("gpu", "amd64", 8, 32, 1),
    ("arm-small", "arm64", 1, 2, 0),
    ("arm-medium", "arm64", 2, 4, 0),
    ("arm-large", "arm64", 8, 32, 0),
];
const IMAGES: [&str; 6] =
    ["ubuntu@22.04", "ubuntu@24.04", "ubuntu@26.04", "debian@12", "debian@13", "amazonlinux@2023"];

pub fn page(zones: &[String]) -> CatalogPage {
    let types = TYPES.map(|(name, arch, cores, gib, gpus)| InstanceType {
        name: name.into(),
        arch: arch.into(),
        cores,
        memory_mib: u64::from(gib) * 1024,
        root_disk_mib: None,
        gpus,
        cost: f64::from(4 * cores + gib + 200 * gpus),
        flexible: false,
        by_name_only: false,
    });
    let offering = |zone: &String| Offering {
        zone: zone.clone(),
        instance_types: TYPES.map(|(name, ..)| name.into()).into(),
    };
    CatalogPage { types: types.into(), offerings: zones.iter().map(offering).collect(), next: None }
}

pub fn find_image(image: &str, arch: &str) -> Result<String> {
    let name = image.to_lowercase();
    if !IMAGES.contains(&name.as_str()) {
        return Err(Error::invalid(format!("no image `{image}`; there are {}", IMAGES.join(", "))));
    }
    Ok(format!("{}-{arch}", name.replace('@', "-")))
}
