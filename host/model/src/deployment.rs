//! The configuration and providers that are in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use url::Url;

use crate::agent;
use crate::api::AddMachines;
use crate::config::{EnvironmentConfig, FirewallMode, Mistake};
use crate::containers::Hosting;
use crate::ids::{MachineId, machine_name, volume_name};
use crate::manifest::{Feature, Interface, Manifest, Object};
use crate::spec::{Spec, Spot};
use crate::text::{digest, suggest};
use crate::user_data::{UserData, ssh_keys};
use crate::volume::VolumeSpec;
use crate::{Invalid, invalid};

const MAX_TAGS: usize = 40;
const MAX_SCRATCH_VOLUMES: usize = 8;
/// The most that a check-in secret has: a nonce, a dot and 32 digits.
const SECRET_BYTES: usize = 81;

#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub environments: BTreeMap<String, Arc<Configured>>,
    /// Files in the providers folder that were refused, with the reasons.
    pub provider_errors: Vec<String>,
    /// Why the file as it is now was refused.
    pub config_error: Option<String>,
    /// Why `environments` lacks one that should be in force, if that is so.
    pub gap: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Configured {
    pub name: String,
    pub config: EnvironmentConfig,
    pub manifest: Manifest,
    /// The digest of the provider's component.
    pub component: String,
    /// Where its machines check in, if they do.
    pub check_in: Option<Url>,
    /// Set where its machines may host containers.
    pub hosting: Option<Box<Hosting>>,
    /// Set where it is that of one machine's containers.
    pub host: Option<MachineId>,
    /// Why it has no endpoints yet, if that is so.
    pub closed: Option<String>,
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
        let own = || self.environments.values().filter(|one| one.host.is_none());
        let names = || own().map(|one| &one.name);
        let found = match name {
            Some(name) => self.environments.get(name),
            None => own().next().filter(|_| own().nth(1).is_none() && self.gap.is_none()),
        };
        found.ok_or_else(|| {
            let cause = match name {
                _ if self.environments.is_empty() => "no environment is configured".into(),
                Some(name) => format!("no environment `{name}`; {}", suggest(name, names())),
                None => format!("name an environment; {}", suggest("", names())),
            };
            match &self.config_error {
                Some(error) => invalid!("{cause} (the configuration was refused: {error})"),
                None => Invalid(cause),
            }
        })
    }
}

impl Configured {
    pub fn new(
        name: &str,
        config: EnvironmentConfig,
        manifest: Manifest,
        component: String,
    ) -> Self {
        let (check_in, hosting, host, closed) = Default::default();
        Self { name: name.into(), config, manifest, component, check_in, hosting, host, closed }
    }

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
    pub fn spec(&self, request: &AddMachines) -> Result<Spec, Mistake> {
        let at = |key| move |cause: Invalid| Mistake::at([key], cause);
        let name = request.name.as_deref().map(machine_name).transpose().map_err(at("name"))?;
        let constraints =
            request.constraints.clone().in_zone(request.zone.as_deref()).map_err(at("zone"))?;
        let mut spec = Spec {
            label: name.unwrap_or_else(|| format!("hostler-{}", self.name)),
            image: request.image.as_deref().unwrap_or(&self.config.image).trim().into(),
            constraints: constraints.or(&self.config.constraints),
            spot: request.spot,
            user_data: request.user_data.clone().cleaned().map_err(at("user-data-file"))?,
            tags: request.tags.clone(),
            options: self.config.options.clone(),
            hosts_containers: request.containers,
            ..Spec::default()
        };
        spec.options.extend(request.options.clone());
        for keys in &request.ssh_keys {
            spec.ssh_keys.extend(ssh_keys(keys).map_err(at("ssh-keys"))?);
        }
        for ports in &request.ports {
            self.check_manages_ports()
                .and_then(|()| spec.ports.open(ports))
                .map_err(at("ports"))?;
        }

        if request.scratch_volumes.len() > MAX_SCRATCH_VOLUMES {
            return Err(at("scratch-volumes")(invalid!(
                "a machine takes at most {MAX_SCRATCH_VOLUMES}"
            )));
        }
        for (name, volume) in &request.scratch_volumes {
            let name = self
                .check_volume(volume)
                .and_then(|()| volume_name(name))
                .map_err(at("scratch-volumes"))?;
            if spec.scratch_volumes.insert(name.clone(), volume.clone()).is_some() {
                return Err(at("scratch-volumes")(invalid!("`{name}` is given twice")));
            }
        }
        if request.containers {
            self.check_host(request).map_err(at("containers"))?;
        }
        let provider = &self.config.provider;
        if spec.image.is_empty() || spec.image.len() > 255 {
            return Err(Mistake::at(["image"], "an image's name has 1 to 255 bytes"));
        }
        if spec.spot == Spot::Only && !self.manifest.has(Feature::Spot) {
            return Err(Mistake::at(
                ["spot"],
                format!("the provider {provider} has no spot instances"),
            ));
        }
        self.user_data(&spec, &"0".repeat(SECRET_BYTES)).map_err(at("user-data-file"))?;
        check_tags(&spec.tags).map_err(at("tags"))?;
        self.check_options(&spec.options).map_err(at("options"))?;
        Ok(spec)
    }

    fn check_host(&self, request: &AddMachines) -> Result<(), Invalid> {
        self.hosting()?;
        match (&self.check_in, request.ttl) {
            (None, _) => {
                Err(invalid!("a host has to check in, which needs `public-url` under [server]"))
            }
            (_, Some(_)) => {
                Err(invalid!("a host cannot have a `ttl`, which would end its containers"))
            }
            _ => Ok(()),
        }
    }

    pub fn check_options(&self, options: &Object) -> Result<(), Invalid> {
        let checked = self.manifest.options_schema.check(options);
        checked.map_err(|misfit| invalid!("options of {}: {}", self.config.provider, misfit.cause))
    }

    pub fn check_changes_options(&self) -> Result<(), Invalid> {
        let refusal = || {
            invalid!(
                "the provider {} cannot change a live instance's options",
                self.config.provider
            )
        };
        self.manifest.exports(Interface::LiveOptions).then_some(()).ok_or_else(refusal)
    }

    pub fn check_volume(&self, VolumeSpec { size, options }: &VolumeSpec) -> Result<(), Invalid> {
        let provider = &self.config.provider;
        let schema = self.manifest.volume_options_schema.as_ref();
        let schema = schema.ok_or_else(|| invalid!("the provider {provider} has no volumes"))?;
        if size.0 == 0 {
            return Err(invalid!("a volume's size must be more than 0"));
        }
        schema
            .check(options)
            .map_err(|misfit| invalid!("volume options of {provider}: {}", misfit.cause))
    }

    pub fn check_attachment(&self, read_only: bool) -> Result<(), Invalid> {
        let refusal =
            || invalid!("the provider {} cannot attach a volume read-only", self.config.provider);
        (!read_only || self.manifest.has(Feature::ReadOnlyVolumes))
            .then_some(())
            .ok_or_else(refusal)
    }

    /// What the cloud is given: the user's data, with SSH keys and the check-in added.
    pub fn user_data(&self, spec: &Spec, secret: &str) -> Result<UserData, Invalid> {
        let set_up =
            spec.hosts_containers.then(|| self.hosting().map(Hosting::script)).transpose()?;
        let check_in = self.check_in.as_ref().map(|url| agent::script(url, secret));
        let whole = spec
            .user_data
            .with(&spec.ssh_keys, &Vec::from_iter(set_up.into_iter().chain(check_in)))?;
        let (size, most) = (whole.0.len(), self.manifest.max_user_data_bytes as usize);
        if size > most {
            return Err(invalid!(
                "the user data, with any SSH keys and check-in, has {size} bytes, and {} takes {most}; \
                 shorten or gzip it",
                self.config.provider
            ));
        }
        Ok(whole)
    }
}

fn check_tags(tags: &BTreeMap<String, String>) -> Result<(), Invalid> {
    if tags.len() > MAX_TAGS {
        return Err(invalid!("a machine takes at most {MAX_TAGS} tags"));
    }
    for (key, value) in tags {
        if key.to_lowercase().starts_with("hostler:") {
            return Err(invalid!("the tag `{key}` is reserved, like all that start `hostler:`"));
        }
        if key.is_empty() || key.chars().count() > 127 || value.chars().count() > 255 {
            return Err(invalid!("a tag's key has 1 to 127 characters, and its value up to 255"));
        }
    }
    Ok(())
}
