//! A token's service catalog, turned into endpoints.

use std::collections::BTreeMap;

use hostler_model::text::some_of;
use serde::Deserialize;
use url::Url;

use super::profile::{Profile, identity_root};

/// The endpoint's name, its types in order of preference, and the version that a bare URL gets.
const SERVICES: [(&str, &[&str], &str); 4] = [
    ("compute", &["compute"], "v2.1"),
    ("network", &["network"], "v2.0"),
    ("image", &["image"], "v2"),
    ("block-storage", &["block-storage", "volumev3", "block-store", "volume"], "v3"),
];

#[derive(Default, Deserialize)]
pub struct Catalog(Vec<Service>);

#[derive(Deserialize)]
struct Service {
    r#type: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    region: Option<String>,
    url: String,
}

impl Endpoint {
    fn region(&self) -> &str {
        self.region_id.as_deref().or(self.region.as_deref()).unwrap_or_default()
    }
}

fn versioned(url: &str, version: &str) -> Result<Url, String> {
    let url = url.trim_end_matches('/');
    let is_version = |part: &str| {
        part.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let has_version = url.split('/').skip(3).any(is_version);
    let full = if has_version { url.to_owned() } else { format!("{url}/{version}") };
    full.parse().map_err(|_| format!("the catalog has `{url}`, which is not a URL"))
}

impl Catalog {
    fn of_type<'a>(&'a self, wanted: &'a str) -> impl Iterator<Item = &'a Endpoint> {
        self.0
            .iter()
            .filter(move |service| service.r#type == wanted)
            .flat_map(|service| &service.endpoints)
    }

    /// The profile's region, or else the only one that has a compute service.
    pub fn region(&self, profile: &Profile) -> Result<String, String> {
        let interface = profile.interface();
        let computes = self.of_type("compute").filter(|one| one.interface == interface);
        let mut regions: Vec<_> = computes.map(Endpoint::region).collect();
        regions.sort_unstable();
        regions.dedup();
        match (profile.get("region_name"), regions.as_slice()) {
            (_, []) => {
                Err(format!("the catalog has no compute endpoint with the interface `{interface}`"))
            }
            (Some(named), _) if regions.contains(&named) => Ok(named.into()),
            (None, [only]) => Ok((*only).into()),
            (Some(named), _) => {
                Err(format!("no region `{named}`; choose from {}", some_of(regions, 20)))
            }
            (None, _) => {
                Err(format!("name one of the regions {} with `region`", some_of(regions, 20)))
            }
        }
    }

    /// Services that the cloud lacks are left out.
    pub fn endpoints(
        &self,
        profile: &Profile,
        region: &str,
    ) -> Result<BTreeMap<String, Url>, String> {
        let (interface, mut endpoints) = (profile.interface(), BTreeMap::new());
        for (name, types, version) in SERVICES {
            let mut listed = types.iter().flat_map(|one| self.of_type(one));
            let listed = listed.find(|one| one.interface == interface && one.region() == region);
            let own = profile.get(&format!("{}_endpoint_override", name.replace('-', "_")));
            if let Some(url) = own.or(listed.map(|one| one.url.as_str())) {
                endpoints.insert(name.into(), versioned(url, version)?);
            }
        }
        Ok(endpoints)
    }

    /// Every way to Keystone. A token there could make a credential that outlives it.
    pub fn identity_urls(&self) -> impl Iterator<Item = Url> {
        self.of_type("identity").filter_map(|endpoint| identity_root(&endpoint.url))
    }
}

#[cfg(test)]
mod tests {
    use super::versioned;

    #[test]
    fn a_version_is_added_only_where_there_is_none() {
        for (listed, expected) in [
            ("https://v1.example:9696/", "https://v1.example:9696/v2.0"),
            ("https://cloud.example/vpc", "https://cloud.example/vpc/v2.0"),
            ("https://cloud.example/volume/v3/1a2b", "https://cloud.example/volume/v3/1a2b"),
        ] {
            assert_eq!(versioned(listed, "v2.0").unwrap().as_str(), expected);
        }
    }
}
