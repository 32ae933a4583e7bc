//! A client of the HTTP API.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hostler_model::api::Problem;
use hostler_model::config::is_loopback;
use reqwest::{Method, RequestBuilder, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::home::{ClientFile, Home};

pub struct Client {
    http: reqwest::Client,
    url: Url,
    token: String,
}

impl Client {
    pub fn connect(home: &Home) -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let file = match (variable("HOSTLER_URL"), variable("HOSTLER_TOKEN")) {
            (Some(url), Some(token)) => ClientFile { url, token },
            // The local server's token is not for another server's eyes.
            (Some(_), None) => bail!("HOSTLER_URL is set, so set HOSTLER_TOKEN too"),
            (None, token) => {
                let file = home.read_client_file()?.with_context(|| {
                    format!(
                        "no server is running on {}; start one with `hostler serve`, or set \
                         HOSTLER_URL and HOSTLER_TOKEN",
                        home.folder.display()
                    )
                })?;
                ClientFile { token: token.unwrap_or(file.token), url: file.url }
            }
        };
        Self::new(&file)
    }

    pub fn new(ClientFile { url, token }: &ClientFile) -> Result<Self> {
        let parsed =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = parsed.with_context(|| {
            format!("`{url}` is not a server's URL, such as http://127.0.0.1:7878")
        })?;
        let mut builder = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(600))
            .redirect(redirect::Policy::none());
        if url.scheme() == "http" {
            if !is_loopback(&url) && env::var_os("HOSTLER_ALLOW_PLAIN_HTTP").is_none() {
                bail!(
                    "{url} would carry the token unencrypted; use https, or set HOSTLER_ALLOW_PLAIN_HTTP=1"
                );
            }
            // Reading the system's certificates would be most of a short command's time.
            builder = builder.tls_certs_only([]);
        }
        if is_loopback(&url) {
            builder = builder.no_proxy();
        }
        Ok(Self { http: builder.build()?, url, token: token.trim().into() })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
    ) -> Result<T> {
        self.send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let url = &self.url;
        let failed = |error: reqwest::Error| {
            let refused = error.is_connect();
            let cause = anyhow!(error).root_cause().to_string();
            match refused {
                true => anyhow!(
                    "no server is running at {url} ({cause}); start one with `hostler serve`"
                ),
                false => anyhow!(
                    "the server at {url} did not answer ({cause}); `hostler status` shows what took effect"
                ),
            }
        };
        let reply = request.send().await.map_err(failed)?;
        let (status, body) = (reply.status(), reply.bytes().await.map_err(failed)?);
        let foreign =
            || format!("{url} answered {status}, and not as this version of Hostler does");
        if !status.is_success() {
            return Err(serde_json::from_slice::<Problem>(&body)
                .ok()
                .with_context(foreign)?
                .into());
        }
        serde_json::from_slice(&body).with_context(foreign)
    }
}
