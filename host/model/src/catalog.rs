//! The instance types that a cloud offers, and the choice among them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::constraints::Constraints;
use crate::deployment::Configured;
use crate::size::Mib;
use crate::text::suggest;
use crate::{Invalid, invalid};

const DEFAULT_ARCH: &str = "amd64";
const DEFAULT_MEMORY: Mib = Mib(1024);
/// A lack of capacity must not end in a bill that nobody asked for.
const FALLBACK_COST_RATIO: f64 = 2.5;
const FALLBACK_TYPES: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Hardware {
    pub arch: String,
    pub cores: u32,
    pub memory_mib: u64,
    /// None where the image decides.
    pub root_disk_mib: Option<u64>,
    pub gpus: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceType {
    pub name: String,
    pub hardware: Hardware,
    pub cost: f64,
    pub by_name_only: bool,
    /// Its cores and memory are the most that it can have.
    pub flexible: bool,
    pub zones: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CatalogPage {
    pub types: Vec<InstanceType>,
    /// Names of types, by zone.
    pub offerings: Vec<(String, Vec<String>)>,
}

/// The types that are offered somewhere, cheapest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    types: Vec<InstanceType>,
}

/// A catalog as stored, with what it was fetched for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetched {
    pub catalog: Catalog,
    key: String,
    account: Option<String>,
    pub at: Timestamp,
}

impl Fetched {
    pub fn now(catalog: Catalog, configured: &Configured, account: Option<String>) -> Self {
        Self { catalog, key: configured.catalog_key(), account, at: Timestamp::now() }
    }

    pub fn is_for(&self, configured: &Configured, account: Option<&str>) -> bool {
        self.key == configured.catalog_key() && self.account.as_deref() == account
    }
}

impl FromIterator<CatalogPage> for Catalog {
    fn from_iter<I: IntoIterator<Item = CatalogPage>>(pages: I) -> Self {
        let (mut types, mut offerings) = (BTreeMap::new(), Vec::new());
        for page in pages {
            types.extend(page.types.into_iter().map(|one| (one.name.clone(), one)));
            offerings.extend(page.offerings);
        }
        for (zone, names) in offerings {
            for name in names {
                types.entry(name).and_modify(|one| _ = one.zones.insert(zone.clone()));
            }
        }
        let mut types: Vec<_> = types.into_values().filter(|one| !one.zones.is_empty()).collect();
        types.sort_by(|one, other| one.cost.total_cmp(&other.cost));
        Self { types }
    }
}

impl Catalog {
    pub fn zones(&self) -> BTreeSet<&str> {
        self.types.iter().flat_map(|one| &one.zones).map(String::as_str).collect()
    }

    pub fn len(&self) -> usize {
        self.types.len()
    }

    pub fn is_empty(&self) -> bool {
        self.types.is_empty()
    }

    /// The types to try, cheapest first, each with just the zones that the constraints allow.
    pub fn candidates(&self, wanted: &Constraints) -> Result<Vec<InstanceType>, Invalid> {
        check_names("zone", &wanted.zones, self.types.iter().flat_map(|one| &one.zones))?;
        check_names(
            "instance type",
            &wanted.instance_types,
            self.types.iter().map(|one| &one.name),
        )?;
        let names =
            |list: &[String], name: &str| list.iter().any(|one| one.eq_ignore_ascii_case(name));
        let named = !wanted.instance_types.is_empty();
        let allowed = |zone: &String| wanted.zones.is_empty() || names(&wanted.zones, zone);
        let mut fitting = self
            .types
            .iter()
            .filter(|one| {
                if named { names(&wanted.instance_types, &one.name) } else { !one.by_name_only }
            })
            .filter(|one| meets(&one.hardware, wanted) && one.zones.iter().any(allowed))
            .peekable();
        let Some(cheapest) = fitting.peek().map(|one| one.cost) else {
            let wanted = Some(wanted.to_string()).filter(|text| !text.is_empty());
            let wanted = wanted.unwrap_or(format!("arch={DEFAULT_ARCH} mem={DEFAULT_MEMORY}"));
            return Err(invalid!("no instance type of this cloud meets `{wanted}`"));
        };
        let affordable = |(place, one): &(usize, &InstanceType)| {
            named || (*place < FALLBACK_TYPES && one.cost <= cheapest * FALLBACK_COST_RATIO)
        };
        let narrow = |(_, one): (usize, &InstanceType)| {
            let mut one = one.clone();
            one.zones.retain(allowed);
            if one.flexible {
                one.hardware.cores = wanted.cores.unwrap_or(1).max(1);
                let memory = wanted.mem.filter(|memory| memory.0 > 0).unwrap_or(DEFAULT_MEMORY);
                one.hardware.memory_mib = memory.0.min(one.hardware.memory_mib);
            }
            one
        };
        Ok(fitting.enumerate().take_while(affordable).map(narrow).collect())
    }
}

fn check_names<'a>(
    what: &str,
    asked: &[String],
    known: impl Iterator<Item = &'a String> + Clone,
) -> Result<(), Invalid> {
    match asked.iter().find(|name| !known.clone().any(|one| one.eq_ignore_ascii_case(name))) {
        Some(name) => {
            Err(invalid!("no {what} `{name}` here; {}", suggest(name, BTreeSet::from_iter(known))))
        }
        None => Ok(()),
    }
}

fn meets(has: &Hardware, wanted: &Constraints) -> bool {
    // A type asked for by name brings its own architecture, memory and GPUs.
    let open = wanted.instance_types.is_empty();
    let arch = wanted.arch.as_deref().or(open.then_some(DEFAULT_ARCH));
    let memory = wanted.mem.or(open.then_some(DEFAULT_MEMORY));
    let gpus = wanted.gpus.unwrap_or(0);
    arch.is_none_or(|arch| arch == has.arch)
        && memory.is_none_or(|memory| memory.0 <= has.memory_mib)
        && wanted.cores.is_none_or(|cores| cores <= has.cores)
        && wanted.root_disk.zip(has.root_disk_mib).is_none_or(|(asked, fixed)| asked.0 <= fixed)
        && gpus <= has.gpus
        && (gpus > 0 || has.gpus == 0 || !open)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog() -> Catalog {
        let one = |name: &str, arch: &str, memory_mib, gpus, cost| InstanceType {
            name: name.into(),
            hardware: Hardware {
                arch: arch.into(),
                cores: 2,
                memory_mib,
                root_disk_mib: None,
                gpus,
            },
            cost,
            by_name_only: name == "old",
            flexible: name == "any",
            zones: BTreeSet::new(),
        };
        let types = vec![
            one("huge", "amd64", 65536, 0, 64.0),
            one("small", "amd64", 2048, 0, 2.0),
            one("micro", "amd64", 1024, 0, 1.0),
            one("nano", "amd64", 512, 0, 0.5),
            one("old", "amd64", 1024, 0, 0.1),
            one("arm", "arm64", 1024, 0, 0.8),
            one("gpu", "amd64", 16384, 1, 50.0),
        ];
        let all = types.iter().map(|one| one.name.clone()).collect();
        let offerings = vec![("a".into(), all), ("b".into(), vec!["small".into()])];
        let later = CatalogPage { types: Vec::new(), offerings };
        [CatalogPage { types, offerings: Vec::new() }, later].into_iter().collect()
    }

    fn chosen(constraints: &str) -> Result<Vec<String>, String> {
        let candidates = catalog().candidates(&constraints.parse().unwrap());
        Ok(candidates.map_err(|error| error.0)?.into_iter().map(|one| one.name).collect())
    }

    #[test]
    fn the_default_is_the_cheapest_amd64_with_a_gibibyte_and_fallback_stays_near_its_price() {
        assert_eq!(chosen("").unwrap(), ["micro", "small"]);
    }

    #[test]
    fn constraints_narrow_the_choice() {
        assert_eq!(chosen("zones=b").unwrap(), ["small"]);
        assert_eq!(chosen("mem=8G").unwrap(), ["huge"]);
        assert_eq!(chosen("gpus=1").unwrap(), ["gpu"]);
        assert_eq!(chosen("instance-type=HUGE,arm,old").unwrap(), ["old", "arm", "huge"]);
    }

    #[test]
    fn what_cannot_be_met_is_named() {
        assert!(chosen("cores=99").unwrap_err().contains("cores=99"));
        assert!(chosen("zones=c").unwrap_err().contains("choose from a, b"));
        assert!(chosen("instance-type=smal").unwrap_err().contains("did you mean `small`"));
    }
}
