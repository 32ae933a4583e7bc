//! Containers: machines whose environment is derived from another machine, their host.

use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;
use url::Url;

use crate::config::{Credentials, EnvironmentConfig, FirewallMode};
use crate::constraints::Constraints;
use crate::deployment::Configured;
use crate::ids::{CONTAINER_TYPE, MachineId};
use crate::machine::{Machine, Phase};
use crate::manifest::Object;
use crate::text::some_of;
use crate::{Invalid, invalid};

const PORT: u16 = 8443;
const SET_UP: &str = include_str!("containers.sh");

/// The `containers` table of an environment: the same keys as its own, for its machines' containers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ContainerDefaults {
    pub image: Option<String>,
    pub constraints: Constraints,
    pub options: Object,
    pub settings: Object,
    pub check_in: Option<bool>,
    /// A PEM certificate and key for hosts to trust, in place of the one that the server makes.
    pub identity_file: Option<PathBuf>,
}

impl EnvironmentConfig {
    /// What the environments of its machines' containers have in common.
    pub fn for_containers(&self) -> Self {
        let (own, usual) = (self.containers.clone(), Self::default());
        Self {
            provider: CONTAINER_TYPE.into(),
            firewall: FirewallMode::None,
            image: own.image.unwrap_or(usual.image),
            constraints: own.constraints,
            options: own.options,
            settings: own.settings,
            check_in: own.check_in.unwrap_or(true),
            audit_interval: self.audit_interval,
            missing_after: self.missing_after,
            call_timeout: self.call_timeout,
            detach_timeout: self.detach_timeout,
            ..Self::default()
        }
    }
}

/// What an environment needs for its machines to host containers.
#[derive(Clone, Debug, PartialEq)]
pub struct Hosting {
    /// A containers' environment, but for its name and its way in.
    pub template: Configured,
    /// The client certificate that hosts trust, in PEM.
    pub certificate: String,
    /// It holds that certificate and its key.
    pub identity_file: PathBuf,
    pub networks: Vec<IpNet>,
}

/// Whether a host's containers can be reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Waits(String),
    Refused(String),
    Reachable { url: Url, certificate: String },
}

impl Hosting {
    /// The user data that sets a host up.
    pub fn script(&self) -> String {
        SET_UP
            .replace("@PORT@", &PORT.to_string())
            .replace("@CERTIFICATE@", self.certificate.trim())
    }

    /// The address is the cloud's word and not the machine's, and the operator has to allow it.
    pub fn standing(&self, host: &Machine) -> Standing {
        let id = host.id;
        let report =
            host.agent.as_ref().filter(|agent| agent.token.is_some()).map(|one| &one.report);
        let Some(report) = report.filter(|_| host.phase.holds_instance()) else {
            return match host.phase {
                Phase::Terminated | Phase::Lost => {
                    Standing::Refused(format!("the instance of machine {id} is gone"))
                }
                Phase::Running => Standing::Waits(format!("waiting for machine {id} to check in")),
                phase => Standing::Waits(format!(
                    "waiting for machine {id}, which is {}",
                    phase.status()
                )),
            };
        };
        let supported = report.container_types.iter().flatten().any(|kind| kind == CONTAINER_TYPE);
        let Some(certificate) = report.container_certificate.clone().filter(|_| supported) else {
            return Standing::Refused(format!(
                "machine {id} supports no containers: LXD was not set up when it checked in (see its \
                 /var/log/cloud-init-output.log)"
            ));
        };
        let addresses =
            host.instance.iter().flat_map(|instance| &instance.addresses).map(|one| one.ip);
        let allowed = addresses.clone().find(|ip| self.networks.iter().any(|net| net.contains(ip)));
        match allowed.and_then(|ip| format!("https://{}", SocketAddr::new(ip, PORT)).parse().ok()) {
            Some(url) => Standing::Reachable { url, certificate },
            None => Standing::Waits(format!(
                "no address of machine {id} [{}] is within `container-networks`",
                some_of(addresses, 5)
            )),
        }
    }

    /// The environment of this host's containers.
    pub fn derive(&self, host: MachineId, standing: &Standing) -> Configured {
        let mut derived = self.template.clone();
        (derived.name, derived.host) = (host.container_environment(), Some(host));
        match standing.clone() {
            Standing::Waits(why) | Standing::Refused(why) => derived.closed = Some(why),
            Standing::Reachable { url, certificate } => {
                let names = derived.manifest.endpoints.iter();
                derived.config.endpoints = names.map(|name| (name.clone(), url.clone())).collect();
                derived.config.credentials = Some(Credentials::ClientCertificate {
                    certificate_file: self.identity_file.clone(),
                    key_file: None,
                    server_certificate_file: None,
                    server_certificate: Some(certificate),
                });
            }
        }
        derived
    }
}

impl Configured {
    pub fn hosting(&self) -> Result<&Hosting, Invalid> {
        self.hosting.as_deref().ok_or_else(|| match self.host {
            Some(_) => invalid!("a container cannot hold others"),
            None => invalid!(
                r#"environment {} allows no containers; say where its hosts may be reached, as in container-networks = ["10.0.0.0/16"]"#,
                self.name
            ),
        })
    }

    /// Containers are added by naming their host, which checks that it can take them.
    pub fn check_is_not_derived(&self) -> Result<(), Invalid> {
        let refusal = |host| {
            invalid!("{} is for containers; use `hostler machine add --on {host}`", self.name)
        };
        self.host.map(refusal).map_or(Ok(()), Err)
    }
}
