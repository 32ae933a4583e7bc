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

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeOptions {
    /// The EBS type, such as `io2` or `st1`.
    pub r#type: String,
    /// Provisioned I/O operations a second. `io1` and `io2` need it.
    #[schemars(range(min = 1))]
    pub iops: Option<u32>,
    /// Provisioned MiB a second, for `gp3`.
    #[schemars(range(min = 1))]
    pub throughput: Option<u32>,
    /// The KMS key that encrypts it. Left out: the account's default.
    pub kms_key: Option<String>,
}

impl Default for VolumeOptions {
    fn default() -> Self {
        Self { r#type: "gp3".into(), iops: None, throughput: None, kms_key: None }
    }
}
