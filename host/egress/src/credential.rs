//! The kinds of credential, behind one face.

use std::path::Path;

use bytes::Bytes;
use hostler_model::config::{Credentials, Mistake, SecretSource};
use http::{HeaderName, Request, header};
use secrecy::SecretString;
use url::Url;

use crate::Error;
use crate::aws::Aws;
use crate::secret::SecretHeader;

pub enum Credential {
    Aws(Box<Aws>),
    Header(SecretHeader),
}

impl Credential {
    pub async fn new(credentials: &Credentials, folder: &Path) -> Result<Self, Mistake> {
        let mistake = |cause: String| Mistake::at(["credentials"], cause);
        let (name, scheme, source) = match credentials {
            Credentials::Aws { profile, region } => {
                let aws = Aws::new(profile.clone(), region.clone()).await.map_err(mistake)?;
                return Ok(Self::Aws(Box::new(aws)));
            }
            Credentials::Bearer { token_env, token_file } => {
                let source = SecretSource::one_of("token", token_env, token_file)?;
                (header::AUTHORIZATION, "Bearer ", source)
            }
            Credentials::Header { name, value_env, value_file } => {
                let parsed = HeaderName::try_from(name.trim());
                let name =
                    parsed.map_err(|_| mistake(format!("`{name}` is not a header's name")))?;
                (name, "", SecretSource::one_of("value", value_env, value_file)?)
            }
        };
        SecretHeader::new(name, scheme, source, folder).map(Self::Header).map_err(mistake)
    }

    /// Authenticates the request, and gives the secrets that it now carries.
    pub async fn apply(
        &self,
        url: &Url,
        request: &mut Request<Bytes>,
    ) -> Result<Vec<SecretString>, Error> {
        match self {
            Self::Aws(aws) => aws.sign(url, request).await,
            Self::Header(header) => header.add_to(request).await,
        }
    }

    pub async fn forget(&self) {
        match self {
            Self::Aws(aws) => aws.forget().await,
            Self::Header(header) => header.forget().await,
        }
    }
}
