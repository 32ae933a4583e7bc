use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The project that holds the instances and volumes.
    #[schemars(length(min = 1))]
    pub project: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self { project: "default".into() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// All of the instance's profiles; later ones win. They can change while it runs.
    #[schemars(length(min = 1), inner(length(min = 1)))]
    pub profiles: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { profiles: vec!["default".into()] }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeOptions {
    /// The storage pool. Left out: that of the root disk in the profile `default`.
    #[schemars(length(min = 1))]
    pub pool: Option<String>,
    /// Where it is mounted in the instance. Left out: `/mnt/` and the volume's name.
    #[schemars(pattern(r"^(/[A-Za-z0-9_-][A-Za-z0-9_.-]*)+$"), length(max = 255))]
    pub path: Option<String>,
}
