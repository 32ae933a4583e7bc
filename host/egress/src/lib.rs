//! All that a provider sends passes through here: the URL is checked against the operator's
//! grants, the credential is added, and the reply is cleared of it.

mod aws;
mod client;
mod credential;
mod grant;
mod scrub;
mod secret;

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use hostler_model::config::{EnvironmentConfig, Mistake};
use http::header::{self, HeaderName};
use http::{Method, Request, Response};
use url::Url;

use client::Client;
use credential::Credential;
use grant::Grants;
pub use grant::is_loopback;

pub const MAX_REQUEST_BYTES: usize = 4 << 20;
pub const MAX_REPLY_BYTES: usize = 32 << 20;

/// Headers that are the host's to set. The last three could reshape an echoed credential so that
/// it is not recognised.
const RESERVED_HEADERS: [HeaderName; 9] = [
    header::AUTHORIZATION,
    header::CONTENT_LENGTH,
    header::COOKIE,
    header::HOST,
    header::PROXY_AUTHORIZATION,
    header::TRANSFER_ENCODING,
    header::ACCEPT_CHARSET,
    header::ACCEPT_ENCODING,
    header::RANGE,
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is not allowed, and was not sent.
    #[error("{0}")]
    Denied(String),
    /// There is no credential to send it with.
    #[error("{0}")]
    NoCredential(String),
    /// No connection was made, so nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    /// It may have been sent, and no whole reply came.
    #[error("{0}")]
    Lost(String),
}

/// One environment's way out.
pub struct Egress {
    /// None where there are no endpoints.
    client: Option<Client>,
    credential: Option<Credential>,
    grants: Grants,
}

impl Egress {
    /// Makes no request. `needed` names the endpoints that the provider calls, and relative paths
    /// start at `folder`. The mistake's keys start inside the environment.
    pub async fn new(
        config: &EnvironmentConfig,
        needed: &[String],
        folder: &Path,
    ) -> Result<Self, Mistake> {
        let credential = match &config.credentials {
            Some(credentials) => Some(Credential::new(credentials, folder).await?),
            None => None,
        };
        let mut endpoints = config.endpoints.clone();
        if let Some(Credential::Aws(aws)) = &credential {
            endpoints.entry("ec2".into()).or_insert_with(|| aws.endpoint().clone());
        }
        endpoints.retain(|name, _| needed.contains(name));
        if let Some(name) = needed.iter().find(|name| !endpoints.contains_key(*name)) {
            let cause = format!(
                "the provider calls the endpoint `{name}`; give the environment `credentials` for \
                 its cloud, or endpoints = {{ {name} = \"https://…\" }}"
            );
            return Err(Mistake::at(["endpoints"], cause));
        }
        let grants = Grants::new(endpoints, config.allow_plain_http)
            .map_err(|cause| Mistake::at(["endpoints"], cause))?;
        let ca_file = config.ca_file.as_ref().map(|file| folder.join(file));
        let client = (!needed.is_empty()).then(|| Client::new(ca_file.as_deref())).transpose();
        let client = client.map_err(|cause| Mistake::at(["ca-file"], cause))?;
        Ok(Self { client, credential, grants })
    }

    /// What the provider is told that it may call.
    pub async fn endpoints(&self) -> Result<BTreeMap<String, Url>, Error> {
        Ok(self.grants.endpoints().clone())
    }

    /// Redirects are not followed: the reply goes back as it is.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let url = self.grants.check(request.uri())?;
        let refused = [Method::TRACE, Method::CONNECT].contains(request.method());
        let Some(client) = self.client.as_ref().filter(|_| !refused) else {
            return Err(Error::Denied(format!("the method {} is not allowed", request.method())));
        };
        for name in RESERVED_HEADERS {
            request.headers_mut().remove(name);
        }
        let secrets = match &self.credential {
            Some(credential) => credential.apply(&url, &mut request).await?,
            None => Vec::new(),
        };
        let reply = client.send(url, request).await?;
        Ok(scrub::reply(reply, &secrets))
    }

    /// The cloud refused the credential, so it is read afresh next time: it may have been rotated.
    /// A refusal also has the account checked, so a new one cannot quietly lead elsewhere.
    pub async fn forget_credential(&self) {
        if let Some(credential) = &self.credential {
            credential.forget().await;
        }
    }
}
