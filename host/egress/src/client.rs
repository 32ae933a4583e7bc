//! Pooled HTTP and TLS.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hostler_model::config::is_loopback;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use reqwest::{Certificate, redirect};
use url::Url;

use crate::certificate::{self, ClientCertificate};
use crate::{Error, MAX_REPLY_BYTES, Permit};

#[derive(Default)]
pub struct Client {
    /// Only an OpenStack cloud's own `verify: false` sets this.
    pub trusts_anyone: bool,
    roots: Vec<Certificate>,
    certificate: Option<ClientCertificate>,
    /// One for loopback, which never goes through a proxy, and one for the rest. Each is made on
    /// first use, since reading the system's certificates takes a while.
    pools: Mutex<[Option<reqwest::Client>; 2]>,
}

/// An error with its causes, which is where HTTP libraries keep the part worth reading.
pub fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}

impl Client {
    /// Trusts the certificates in a PEM file, beside the system's.
    pub fn trust(&mut self, path: &Path) -> Result<(), String> {
        let pem = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        self.roots
            .extend(roots.ok_or_else(|| format!("{} holds no PEM certificate", path.display()))?);
        Ok(())
    }

    /// Presents this certificate to servers that ask for one.
    pub fn present(&mut self, certificate: ClientCertificate) -> Result<(), String> {
        certificate.apply(reqwest::Client::builder()).map(drop)?;
        self.certificate = Some(certificate);
        Ok(())
    }

    /// The next request reads the certificates' files again.
    pub fn forget_certificate(&self) {
        if self.certificate.is_some() {
            *self.pools() = Default::default();
        }
    }

    fn pools(&self) -> MutexGuard<'_, [Option<reqwest::Client>; 2]> {
        self.pools.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pool(&self, url: &Url) -> Result<reqwest::Client, Error> {
        let local = is_loopback(url);
        let pool = &mut self.pools()[usize::from(local)];
        if let Some(pool) = pool {
            return Ok(pool.clone());
        }
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("hostler/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(10))
            // Shorter than servers wait, so that a start is not sent on a closing connection.
            .pool_idle_timeout(Duration::from_secs(4))
            .tls_danger_accept_invalid_certs(self.trusts_anyone)
            .tls_certs_merge(self.roots.clone());
        if let Some(certificate) = &self.certificate {
            builder = certificate.apply(builder).map_err(Error::NoCredential)?;
        }
        let builder = if local { builder.no_proxy() } else { builder };
        let made = builder.build().map_err(|error| Error::Unreachable(causes(&error)))?;
        Ok(pool.insert(made).clone())
    }

    pub async fn send(&self, url: Url, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let place = url.origin().ascii_serialization();
        let (head, body) = request.into_parts();
        let request = self.pool(&url)?.request(head.method, url).headers(head.headers).body(body);
        if head.extensions.get().is_some_and(|Permit(holds)| !holds()) {
            return Err(Error::Unreachable(
                "this server's lease on the environment has run out".into(),
            ));
        }
        let reply = request.send().await.map_err(|error| {
            if self.certificate.is_some()
                && let Some(refusal) = certificate::refusal(&error, &place)
            {
                self.forget_certificate();
                return refusal;
            }
            let kind = if error.is_connect() { Error::Unreachable } else { Error::Lost };
            let root =
                std::iter::successors(Some(&error as &dyn std::error::Error), |one| one.source());
            kind(format!("{place}: {}", root.last().map(ToString::to_string).unwrap_or_default()))
        })?;
        let (head, body) = Response::from(reply).into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| Error::Lost(format!("{place}: {}", causes(&*error))))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}
