//! How an environment's requests are authenticated. The file names secrets and never holds them.

use std::path::PathBuf;

use serde::Deserialize;

use super::Mistake;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "type", deny_unknown_fields)]
#[serde(rename_all = "kebab-case", rename_all_fields = "kebab-case")]
pub enum Credentials {
    /// The standard chain, signing for the service `ec2` alone.
    Aws {
        profile: Option<String>,
        region: Option<String>,
        /// A credentials file to take the profile from.
        file: Option<PathBuf>,
    },
    /// `clouds.yaml` or `OS_*`, as the `openstack` client reads them.
    Openstack {
        cloud: Option<String>,
        file: Option<PathBuf>,
        region: Option<String>,
        interface: Option<String>,
    },
    Bearer {
        token_env: Option<String>,
        token_file: Option<PathBuf>,
    },
    Header {
        name: String,
        value_env: Option<String>,
        value_file: Option<PathBuf>,
    },
    /// TLS with a certificate on both sides.
    ClientCertificate {
        certificate_file: PathBuf,
        /// Left out: the key is in the certificate's file.
        key_file: Option<PathBuf>,
        /// The one certificate that the server may present, whatever names it has: as a file, or
        /// as PEM text. With neither, the server is checked as any other is.
        server_certificate_file: Option<PathBuf>,
        server_certificate: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    Variable(String),
    File(PathBuf),
}

impl SecretSource {
    /// From the keys `<stem>-env` and `<stem>-file`.
    pub fn one_of(
        stem: &str,
        variable: &Option<String>,
        file: &Option<PathBuf>,
    ) -> Result<Self, Mistake> {
        match (variable, file) {
            (Some(variable), None) => Ok(Self::Variable(variable.clone())),
            (None, Some(file)) => Ok(Self::File(file.clone())),
            _ => Err(Mistake::at(
                ["credentials"],
                format!("give `{stem}-env` or `{stem}-file`, and not both"),
            )),
        }
    }
}
