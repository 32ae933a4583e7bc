use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Subnets of one VPC, by id or `Name` tag. Left out: those of the default VPC.
    #[schemars(length(max = 100))]
    pub subnets: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// Existing security groups to join, by id or name.
    pub security_groups: Vec<String>,
    /// An IAM instance profile, by name or ARN.
    pub instance_profile: Option<String>,
    /// An existing key pair, for images without cloud-init.
    pub key_name: Option<String>,
    /// The root disk's EBS type.
    pub volume_type: String,
    /// The KMS key that encrypts the root disk. Left out: the account's default.
    pub kms_key: Option<String>,
    /// Network hops that instance metadata may cross. Containers need 2.
    #[schemars(range(min = 1, max = 64))]
    pub metadata_hop_limit: u8,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            security_groups: Vec::new(),
            instance_profile: None,
            key_name: None,
            volume_type: "gp3".into(),
            kms_key: None,
            metadata_hop_limit: 2,
        }
    }
}
