//! Finds and reads `clouds.yaml` and its kin, into flat keys and their text.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

const FOLDERS_OF_THE_SYSTEM: [&str; 2] = ["/etc/xdg/openstack", "/etc/openstack"];
const KEYS: [&str; 31] = [
    "application_credential_id",
    "application_credential_name",
    "application_credential_secret",
    "auth_type",
    "auth_url",
    "block_storage_endpoint_override",
    "cacert",
    "cloud",
    "compute_endpoint_override",
    "default_domain",
    "domain_id",
    "domain_name",
    "endpoint_type",
    "image_endpoint_override",
    "insecure",
    "interface",
    "network_endpoint_override",
    "password",
    "profile",
    "project_domain_id",
    "project_domain_name",
    "project_id",
    "project_name",
    "region_name",
    "tenant_id",
    "tenant_name",
    "user_domain_id",
    "user_domain_name",
    "user_id",
    "username",
    "verify",
];

/// One cloud. Values stay as they were written, so a password of `007` keeps its zeros.
#[derive(Clone, Default)]
pub struct Entry {
    /// Those under `auth` too, since the client takes them in either place.
    pub values: BTreeMap<String, String>,
    /// Each region's name, and what differs there.
    pub regions: Vec<Region>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Region {
    Name(String),
    Detailed {
        name: String,
        #[serde(default)]
        values: BTreeMap<String, serde_json::Value>,
    },
}

impl Entry {
    pub fn overlay(&mut self, over: Self) {
        self.values.extend(over.values);
        if !over.regions.is_empty() {
            self.regions = over.regions;
        }
    }

    /// `OS_AUTH_URL` as `auth_url`, and so on.
    pub fn from_variables() -> Self {
        let value =
            |key: &str| Some((key.to_owned(), variable(&format!("OS_{}", key.to_uppercase()))?));
        let values = KEYS.into_iter().filter(|key| *key != "cloud").filter_map(value).collect();
        Self { values, regions: Vec::new() }
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Entry {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a cloud's settings")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.replace('-', "_").as_str() {
                "auth" => self.overlay(map.next_value::<Option<Self>>()?.unwrap_or_default()),
                "regions" => self.regions = map.next_value()?,
                key if KEYS.contains(&key) => {
                    let value =
                        map.next_value::<Option<String>>()?.filter(|value| !value.is_empty());
                    self.values.extend(value.map(|value| (key.to_owned(), value)));
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
pub struct File {
    #[serde(default, alias = "public-clouds")]
    pub clouds: BTreeMap<String, Entry>,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// The first `<stem>.yaml`, `.yml` or `.json` in the client's own order. `beside` is searched first.
pub fn find(stem: &str, beside: Option<&Path>) -> Option<PathBuf> {
    let home = env::home_dir().map(|home| home.join(".config"));
    let users = variable("XDG_CONFIG_HOME").map(PathBuf::from).into_iter().chain(home);
    let folders = beside.map(Path::to_owned).into_iter().chain([PathBuf::from(".")]);
    let folders = folders.chain(users.map(|config| config.join("openstack")));
    let folders = folders.chain(FOLDERS_OF_THE_SYSTEM.map(PathBuf::from));
    let names = ["yaml", "yml", "json"].map(|ending| format!("{stem}.{ending}"));
    folders
        .flat_map(|folder| names.clone().map(|name| folder.join(name)))
        .find(|path| path.is_file())
}

pub fn read(path: Option<&Path>) -> Result<File, String> {
    let Some(path) = path else { return Ok(File::default()) };
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    // The parser's own words may quote the line, and the line may hold a password.
    let file: Option<File> = serde_saphyr::from_str(&text).map_err(|error| {
        let line = error.location().map(|at| format!(" line {}", at.line())).unwrap_or_default();
        format!("{}{line}: this is not YAML of the form that `clouds:` takes", path.display())
    })?;
    Ok(file.unwrap_or_default())
}
