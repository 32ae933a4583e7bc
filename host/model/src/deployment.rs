//! The configuration and providers that are in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::AddMachines;
use crate::config::{EnvironmentConfig, FirewallMode};
use crate::constraints::Constraints;
use crate::ids::machine_name;
use crate::manifest::{Feature, Manifest};
use crate::ports::Ports;
use crate::spec::Spec;
use crate::text::{digest, suggest};
use crate::user_data::ssh_keys;
use crate::{Invalid, invalid};

const MAX_TAGS: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub environments: BTreeMap<String, Arc<Configured>>,
    /// Files in the providers folder that were refused, with the reasons.
    pub provider_errors: Vec<String>,
    /// Why the file as it is now was refused.
    pub config_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Configured {
    pub name: String,
    pub config: EnvironmentConfig,
    pub manifest: Manifest,
    /// The digest of the provider's component.
    pub component: String,
}

impl Deployment {
    /// The environment of this name or, with no name, all of them.
    pub fn select(
        &self,
        name: Option<&str>,
    ) -> Result<impl Iterator<Item = &Arc<Configured>>, Invalid> {
        let only = name.map(|name| self.environment(Some(name))).transpose()?;
        Ok(self
            .environments
            .values()
            .filter(move |one| only.is_none_or(|only| only.name == one.name)))
    }

    /// The environment of this name or, with no name, the only one.
    pub fn environment(&self, name: Option<&str>) -> Result<&Arc<Configured>, Invalid> {
        let names = || self.environments.keys();
        let found = match name {
            Some(name) => self.environments.get(name),
            None => self.environments.values().next().filter(|_| self.environments.len() == 1),
        };
        found.ok_or_else(|| {
            let cause = match name {
                _ if self.environments.is_empty() => "no environment is configured".into(),
                Some(name) => format!("no environment `{name}`; {}", suggest(name, names())),
                None => format!("name an environment with -e; {}", suggest("", names())),
            };
            match &self.config_error {
                Some(error) => invalid!("{cause} (the configuration was refused: {error})"),
                None => Invalid(cause),
            }
        })
    }
}

impl Configured {
    /// Changes when a stored catalog may no longer hold.
    pub(crate) fn catalog_key(&self) -> String {
        let EnvironmentConfig { settings, endpoints, .. } = &self.config;
        digest(serde_json::json!([self.component, settings, endpoints]).to_string())
    }

    pub fn manages_ports(&self) -> bool {
        self.config.firewall == FirewallMode::Managed
    }

    pub fn check_manages_ports(&self) -> Result<(), Invalid> {
        let name = &self.name;
        let refusal =
            || invalid!(r#"environment {name} has firewall = "none", so it has no ports"#);
        self.manages_ports().then_some(()).ok_or_else(refusal)
    }

    /// The request with this environment's defaults filled in, if the provider can serve it.
    pub fn spec(&self, request: &AddMachines) -> Result<Spec, Invalid> {
        let name = request.name.as_deref().map(machine_name).transpose()?;
        let mut constraints = request.constraints.clone();
        if let Some(zone) = &request.zone {
            let zone = zone.trim();
            if constraints.zones.iter().all(|one| one != zone) && !constraints.zones.is_empty() {
                return Err(invalid!("zone {zone} is not among the constraint `zones`"));
            }
            constraints.zones = format!("zones={zone}").parse::<Constraints>()?.zones;
        }
        let mut spec = Spec {
            label: name.unwrap_or_else(|| format!("hostler-{}", self.name)),
            image: request.image.as_deref().unwrap_or(&self.config.image).trim().into(),
            constraints: constraints.or(&self.config.constraints),
            spot: request.spot,
            user_data: request.user_data.clone().cleaned()?,
            ssh_keys: Vec::new(),
            tags: request.tags.clone(),
            options: self.config.options.clone(),
            ports: Ports::default(),
        };
        spec.options.extend(request.options.clone());
        for keys in &request.ssh_keys {
            spec.ssh_keys.extend(ssh_keys(keys)?);
        }
        for ports in &request.ports {
            self.check_manages_ports()?;
            spec.ports.open(ports)?;
        }
        self.check(&spec).map(|()| spec)
    }

    fn check(&self, spec: &Spec) -> Result<(), Invalid> {
        let provider = &self.config.provider;
        if spec.image.is_empty() || spec.image.len() > 255 {
            return Err(invalid!("an image's name has 1 to 255 bytes"));
        }
        if spec.spot && !self.manifest.has(Feature::Spot) {
            return Err(invalid!("the provider {provider} has no spot instances"));
        }
        let size = spec.user_data.with_ssh_keys(&spec.ssh_keys)?.0.len();
        let most = self.manifest.max_user_data_bytes as usize;
        if size > most {
            return Err(invalid!(
                "the user data, with any SSH keys, has {size} bytes, and {provider} takes {most}; \
                 shorten or gzip it"
            ));
        }
        if spec.tags.len() > MAX_TAGS {
            return Err(invalid!("a machine takes at most {MAX_TAGS} tags"));
        }
        for (key, value) in &spec.tags {
            if key.to_lowercase().starts_with("hostler:") {
                return Err(invalid!(
                    "the tag `{key}` is reserved, like all that start `hostler:`"
                ));
            }
            if key.is_empty() || key.chars().count() > 127 || value.chars().count() > 255 {
                return Err(invalid!(
                    "a tag's key has 1 to 127 characters, and its value up to 255"
                ));
            }
        }
        let options = self.manifest.options_schema.check(&spec.options);
        options.map_err(|misfit| invalid!("options of {provider}: {}", misfit.cause))
    }
}
