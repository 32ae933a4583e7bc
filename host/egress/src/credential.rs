//! Credentials that are added to a request as it is, with no login before.

use bytes::Bytes;
use http::Request;
use secrecy::SecretString;
use url::Url;

use crate::Error;
use crate::aws::Aws;
use crate::secret::SecretHeader;

pub enum Credential {
    None,
    Aws(Box<Aws>),
    Header(SecretHeader),
}

impl Credential {
    /// Authenticates the request, and gives the secrets that it now carries.
    pub async fn apply(
        &self,
        url: &Url,
        request: &mut Request<Bytes>,
    ) -> Result<Vec<SecretString>, Error> {
        match self {
            Self::None => Ok(Vec::new()),
            Self::Aws(aws) => aws.sign(url, request).await,
            Self::Header(header) => header.add_to(request).await,
        }
    }

    pub async fn forget(&self) {
        match self {
            Self::None => {}
            Self::Aws(aws) => aws.forget().await,
            Self::Header(header) => header.forget().await,
        }
    }
}
