//! All that a provider sends passes through here: the URL is checked against the operator's
//! grants, the credential is added, and the reply is cleared of it.

mod aws;
mod certificate;
mod client;
mod credential;
mod grant;
mod openstack;
mod scrub;
mod secret;
mod setup;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{Method, Request, Response};
use url::Url;

use client::Client;
use credential::Credential;
use grant::Grants;
use openstack::OpenStack;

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

#[derive(Clone, Debug, thiserror::Error)]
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

/// What a provider is told of its environment's cloud.
pub struct Access {
    pub endpoints: BTreeMap<String, Url>,
    /// What a login has shown, such as the project's id.
    pub account: BTreeMap<String, String>,
}

/// One environment's way out.
pub struct Egress {
    client: Arc<Client>,
    route: Arc<Route>,
    permit: Option<Permit>,
}

/// Asked at the last moment before a request leaves.
#[derive(Clone)]
struct Permit(Arc<dyn Fn() -> bool + Send + Sync>);

enum Route {
    Granted(Grants, Credential),
    /// The grants come with the token.
    OpenStack(Box<OpenStack>),
    Closed(String),
}

impl Egress {
    fn over(client: Client, route: Route) -> Self {
        Self { client: Arc::new(client), route: Arc::new(route), permit: None }
    }

    /// The same way out, which sends nothing once the environment's lease may have passed on.
    #[must_use]
    pub fn while_leased(&self, holds: Arc<dyn Fn() -> bool + Send + Sync>) -> Self {
        Self { client: self.client.clone(), route: self.route.clone(), permit: Some(Permit(holds)) }
    }

    pub async fn access(&self) -> Result<Access, Error> {
        match &*self.route {
            Route::Granted(grants, _) => {
                Ok(Access { endpoints: grants.endpoints().clone(), account: BTreeMap::new() })
            }
            Route::OpenStack(cloud) => cloud.access(&self.client).await,
            Route::Closed(why) => Err(Error::Unreachable(why.clone())),
        }
    }

    /// Redirects are not followed: the reply goes back as it is.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        if [Method::TRACE, Method::CONNECT].contains(request.method()) {
            return Err(Error::Denied(format!("the method {} is not allowed", request.method())));
        }
        for name in RESERVED_HEADERS {
            request.headers_mut().remove(name);
        }
        if let Some(permit) = self.permit.clone() {
            request.extensions_mut().insert(permit);
        }
        match &*self.route {
            Route::Granted(grants, credential) => {
                let url = grants.check(request.uri())?;
                let secrets = credential.apply(&url, &mut request).await?;
                Ok(scrub::reply(self.client.send(url, request).await?, &secrets))
            }
            Route::OpenStack(cloud) => cloud.send(&self.client, request).await,
            Route::Closed(why) => Err(Error::Unreachable(why.clone())),
        }
    }

    /// The cloud refused the credential, so it is read afresh next time: it may have been rotated.
    /// A refusal also has the account checked, so a new one cannot quietly lead elsewhere.
    pub async fn forget_credential(&self) {
        self.client.forget_certificate();
        if let Route::Granted(_, credential) = &*self.route {
            credential.forget().await;
        }
    }
}
