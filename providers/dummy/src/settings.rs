use std::net::IpAddr;
use std::time::Duration;

use hostler_sdk::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// What `identify` answers.
    pub account: String,
    #[schemars(length(min = 1))]
    pub zones: Vec<String>,
    /// Zones that have no capacity.
    pub dry_zones: Vec<String>,
    /// The most instances that may be live at once.
    pub quota: Option<u64>,
    /// The most volumes that may exist at once.
    pub volume_quota: Option<u64>,
    /// How long an instance takes to start, such as "2s".
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String", extend("format" = "hostler-duration"))]
    pub boot_delay: Duration,
    /// How long lists hide a new instance, volume or attachment.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String", extend("format" = "hostler-duration"))]
    pub list_lag: Duration,
    /// The share of calls that fail with nothing done.
    #[schemars(range(min = 0, max = 1))]
    pub error_share: f64,
    /// The share of calls that are carried out and lose their reply.
    #[schemars(range(min = 0, max = 1))]
    pub drop_share: f64,
    /// The share of calls that are throttled.
    #[schemars(range(min = 0, max = 1))]
    pub throttle_share: f64,
    /// Faults repeat if calls arrive in the same order.
    pub seed: u64,
    /// Write each launch's user data, secrets and all, to the log, for you to run by hand.
    pub log_user_data: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            account: "dummy".into(),
            zones: ["zone-a", "zone-b", "zone-c"].map(String::from).into(),
            dry_zones: Vec::new(),
            quota: None,
            volume_quota: None,
            boot_delay: Duration::ZERO,
            list_lag: Duration::ZERO,
            error_share: 0.0,
            drop_share: 0.0,
            throttle_share: 0.0,
            seed: 0,
            log_user_data: false,
        }
    }
}

impl Settings {
    pub fn check_zone(&self, zone: &str) -> Result<()> {
        let known = self.zones.iter().any(|known| known == zone);
        known.then_some(()).ok_or_else(|| Error::invalid(format!("no zone `{zone}`")))
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The instance's only address, so that it can stand for a real host.
    pub address: Option<IpAddr>,
    /// Any text. It can change while the instance runs.
    pub colour: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeOptions {
    /// A detach stays `detaching` until it is forced, or the instance goes.
    pub stuck_detach: bool,
}
