use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The network for servers, by name or id. Left out: the only one that the project can use.
    pub network: Option<String>,
    /// Where floating IPs come from. Left out: the only external network, or the routers' own.
    pub external_network: Option<String>,
    /// Boot every server from a new volume, and not only those whose flavor has no disk.
    pub boot_from_volume: bool,
    /// The architecture of flavors that do not state one.
    #[schemars(extend("enum" = ["amd64", "arm64", "ppc64el", "s390x", "riscv64"]))]
    pub arch: String,
    /// Cinder's zone for each of Nova's. Left out: the one of the same name, else Cinder's default.
    pub volume_zones: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            network: None,
            external_network: None,
            boot_from_volume: false,
            arch: "amd64".into(),
            volume_zones: BTreeMap::new(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// Existing security groups to join, by id or name.
    pub security_groups: Vec<String>,
    /// An existing key pair, for images without cloud-init.
    pub key_name: Option<String>,
    /// The Cinder type of a root volume, such as an encrypted one.
    pub volume_type: Option<String>,
    /// Pass user data on a disk, where there is no metadata service.
    pub config_drive: bool,
    /// The id of a server group to join.
    pub server_group: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeOptions {
    /// The Cinder type, such as an encrypted one. Left out: the project's default.
    pub r#type: Option<String>,
}
