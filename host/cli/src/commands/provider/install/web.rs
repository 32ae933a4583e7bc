//! Downloads, over TLS and within a size.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hostler_model::config::is_loopback;
use reqwest::{Certificate, RequestBuilder, Response, redirect};
use url::Url;

use crate::commands::provider::load::check_size;

pub struct Web {
    client: reqwest::Client,
    local: bool,
}

/// Plain HTTP is for a download that began on loopback and stays there.
fn check_scheme(url: &Url, local: bool) -> Result<()> {
    let safe = url.scheme() == "https" || (url.scheme() == "http" && local && is_loopback(url));
    ensure!(safe, "{} is not encrypted; use https", url.origin().ascii_serialization());
    Ok(())
}

impl Web {
    pub fn new(first: &Url, ca_file: Option<&Path>) -> Result<Self> {
        let local = is_loopback(first);
        // reqwest drops `Authorization` where a redirect leads to another server.
        let policy = redirect::Policy::custom(move |next| match check_scheme(next.url(), local) {
            Ok(()) => redirect::Policy::default().redirect(next),
            Err(refusal) => next.error(refusal),
        });
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("hostler/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(60))
            .timeout(Duration::from_secs(1800))
            .redirect(policy);
        if let Some(path) = ca_file {
            let pem = std::fs::read(path).with_context(|| path.display().to_string())?;
            let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
            builder = builder.tls_certs_merge(roots);
        }
        let builder = if local { builder.no_proxy() } else { builder };
        Ok(Self { client: builder.build()?, local })
    }

    pub fn get(&self, url: &Url) -> Result<RequestBuilder> {
        check_scheme(url, self.local)?;
        Ok(self.client.get(url.clone()))
    }
}

/// Keeps the URL out of an error, since a signed one is a secret.
pub fn sent<T>(outcome: reqwest::Result<T>) -> Result<T> {
    Ok(outcome.map_err(reqwest::Error::without_url)?)
}

pub async fn body(mut reply: Response, limit: u64) -> Result<Vec<u8>> {
    ensure!(reply.status().is_success(), "the server answered {}", reply.status());
    check_size(reply.content_length().unwrap_or(0), limit)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = sent(reply.chunk().await)? {
        check_size((bytes.len() + chunk.len()) as u64, limit)?;
        bytes.extend(chunk);
    }
    Ok(bytes)
}
