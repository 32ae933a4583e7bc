//! `fleet.toml`, and the files that it names.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use hostler_model::api::{AddMachines, PoolRequest};
use hostler_model::config::{Mistake, Source};
use hostler_model::constraints::Constraints;
use hostler_model::manifest::Object;
use hostler_model::pool::{Amount, OnStop, Policy};
use hostler_model::ports::PortRequest;
use hostler_model::span::Span;
use hostler_model::spec::Spot;
use hostler_model::volume::VolumeSpec;
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::home::read_limited;
use crate::inputs;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    pools: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Entry {
    environment: Option<String>,
    count: Option<u64>,
    image: Option<String>,
    constraints: Constraints,
    ports: Vec<Loose<PortRequest>>,
    user_data_file: Option<PathBuf>,
    ssh_keys: Vec<String>,
    tags: BTreeMap<String, Loose<String>>,
    options: Object,
    scratch_volumes: BTreeMap<String, toml::Value>,
    spot: Option<Loose<Spot>>,
    on_stop: OnStop,
    max_age: Option<Loose<Span>>,
    boot_timeout: Option<Loose<Span>>,
    max_surge: Option<Loose<Amount>>,
    max_unavailable: Option<Loose<Amount>>,
}

/// A value that is text, and may be written without quotes where it looks like a number or a boolean.
struct Loose<T>(T);

struct LooseVisitor<T>(PhantomData<T>);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Loose<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(LooseVisitor(PhantomData)).map(Self)
    }
}

impl<T: FromStr<Err: Display>> Visitor<'_> for LooseVisitor<T> {
    type Value = T;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("text in quotes")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<T, E> {
        self.visit_str(&truth.to_string())
    }
}

/// A size, or a table with `size` and `options`.
fn scratch_volume(value: toml::Value) -> Result<VolumeSpec> {
    Ok(if value.is_table() { value.try_into()? } else { value.try_into::<Loose<_>>()?.0 })
}

impl Entry {
    /// Relative paths start at `folder`.
    fn request(self, folder: &Path) -> Result<PoolRequest, (&'static str, anyhow::Error)> {
        let user_data =
            self.user_data_file.map(|file| inputs::user_data(&folder.join(file))).transpose();
        let keys: Result<Vec<_>> =
            self.ssh_keys.iter().map(|given| inputs::ssh_keys(given, folder)).collect();
        let scratch = self
            .scratch_volumes
            .into_iter()
            .map(|(name, value)| Ok((name, scratch_volume(value)?)));
        let machines = AddMachines {
            environment: self.environment,
            count: self.count,
            image: self.image,
            constraints: self.constraints,
            spot: self.spot.map(|spot| spot.0).unwrap_or_default(),
            user_data: user_data.map_err(|error| ("user-data-file", error))?.unwrap_or_default(),
            ssh_keys: keys.map_err(|error| ("ssh-keys", error))?.concat(),
            tags: self.tags.into_iter().map(|(key, value)| (key, value.0)).collect(),
            options: self.options,
            scratch_volumes: scratch
                .collect::<Result<_>>()
                .map_err(|error| ("scratch-volumes", error))?,
            ports: self.ports.into_iter().map(|ports| ports.0).collect(),
            ..AddMachines::default()
        };
        let usual = Policy::default();
        let policy = Policy {
            on_stop: self.on_stop,
            max_age: self.max_age.map(|age| age.0),
            boot_timeout: self.boot_timeout.map_or(usual.boot_timeout, |timeout| timeout.0),
            max_surge: self.max_surge.map_or(usual.max_surge, |amount| amount.0),
            max_unavailable: self.max_unavailable.map_or(usual.max_unavailable, |amount| amount.0),
        };
        Ok(PoolRequest { machines, policy })
    }
}

/// The pools, and the text in which to place a mistake that the server finds.
pub fn read(path: &Path) -> Result<(BTreeMap<String, PoolRequest>, Source)> {
    let name = path.display().to_string();
    let bytes =
        read_limited(path, Source::MAX_BYTES).with_context(|| format!("cannot read {name}"))?;
    let source = Source::new(&name, bytes).map_err(anyhow::Error::msg)?;
    let file: File = source.deserialize().map_err(anyhow::Error::msg)?;
    let mut pools = BTreeMap::new();
    for (name, entry) in file.pools {
        let placed = |(key, error)| {
            source.explain(&Mistake::at(["pools", &name, key], format!("{error:#}")))
        };
        let request = entry.request(path.parent().unwrap_or(Path::new(""))).map_err(placed);
        pools.insert(name, request.map_err(anyhow::Error::msg)?);
    }
    Ok((pools, source))
}
