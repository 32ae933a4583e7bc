//! A client of the HTTP API.

use std::env;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hostler_model::api::Problem;
use hostler_model::config::is_loopback;
use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, Method, RequestBuilder, StatusCode, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::home::{ClientFile, Home, LOCAL_NAME, read_pem};

/// After the first try, with pauses that double from the first.
const RETRIES: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Client {
    http: reqwest::Client,
    url: Url,
    /// Where requests go: `url`, but for the name of a server on this machine.
    base: Url,
    token: String,
}

impl Client {
    pub fn connect(home: &Home) -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let file = match (variable("HOSTLER_URL"), variable("HOSTLER_TOKEN")) {
            (Some(url), Some(token)) => ClientFile { url, token, certificate: None },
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
                ClientFile { token: token.unwrap_or(file.token), ..file }
            }
        };
        Self::new(&file)
    }

    pub fn new(ClientFile { url, token, certificate }: &ClientFile) -> Result<Self> {
        let parsed =
            Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = parsed.with_context(|| {
            format!("`{url}` is not a server's URL, such as http://127.0.0.1:7878")
        })?;
        let mut builder = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(600))
            // The server closes a connection that has been idle for 30 seconds.
            .pool_idle_timeout(Duration::from_secs(20))
            .redirect(redirect::Policy::none());
        let mut base = url.clone();
        if url.scheme() == "http" {
            if !is_loopback(&url) && env::var_os("HOSTLER_ALLOW_PLAIN_HTTP").is_none() {
                bail!(
                    "{url} would carry the token unencrypted; use https, or set HOSTLER_ALLOW_PLAIN_HTTP=1"
                );
            }
            // Reading the system's certificates would be most of a short command's time.
            builder = builder.tls_certs_only([]);
        } else if let Some(certificate) = certificate {
            base.set_host(Some(LOCAL_NAME))?;
            builder = builder
                .tls_certs_only([Certificate::from_pem(certificate.as_bytes())?])
                .resolve_to_addrs(LOCAL_NAME, &url.socket_addrs(|| None)?)
                .no_proxy();
        } else if let Some(path) = env::var_os("HOSTLER_CA_FILE").filter(|path| !path.is_empty()) {
            let authorities = Certificate::from_pem_bundle(&read_pem(Path::new(&path))?);
            let authorities = authorities.ok().filter(|all| !all.is_empty());
            builder = builder.tls_certs_only(authorities.with_context(|| {
                format!("{} (HOSTLER_CA_FILE) holds no PEM certificate", path.display())
            })?);
        }
        if is_loopback(&url) {
            builder = builder.no_proxy();
        }
        Ok(Self { http: builder.build()?, url, base, token: token.trim().into() })
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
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
        self.send(self.request(Method::GET, path).query(query), false).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send(self.request(Method::POST, path).json(body), false).await
    }

    /// A POST that is safe to repeat when its answer is lost, since it carries an idempotency key.
    pub async fn create<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        let (request, key) = (self.request(Method::POST, path), uuid::Uuid::new_v4().to_string());
        self.send(request.header("idempotency-key", key).json(body), true).await
    }

    /// Tries again when told to slow down, and with `repeatable` when the outcome is not known.
    async fn exchange(
        &self,
        request: RequestBuilder,
        repeatable: bool,
    ) -> Result<(StatusCode, Vec<u8>)> {
        let (mut tries, mut in_doubt) = (0, false);
        loop {
            let copy = request.try_clone().context("the token cannot be put in a request")?;
            let mut pause = FIRST_PAUSE * (1 << tries);
            let outcome: reqwest::Result<_> = async {
                let reply = copy.send().await?;
                let asked = reply
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|one| one.to_str().ok()?.parse().ok());
                pause = asked.map_or(pause, Duration::from_secs).min(LONGEST_PAUSE);
                Ok((reply.status(), reply.bytes().await?.into()))
            }
            .await;
            let again = match &outcome {
                Ok((StatusCode::TOO_MANY_REQUESTS, _)) => true,
                Ok((status, _)) => repeatable && status.is_server_error(),
                Err(error) => {
                    in_doubt |= !error.is_connect();
                    repeatable && in_doubt
                }
            };
            if !again || tries == RETRIES {
                return outcome.map_err(|error| self.explain(error, in_doubt));
            }
            tries += 1;
            tokio::time::sleep(pause).await;
        }
    }

    fn explain(&self, error: reqwest::Error, in_doubt: bool) -> anyhow::Error {
        let (url, cause) = (&self.url, anyhow!(error).root_cause().to_string());
        if in_doubt {
            anyhow!(
                "the server at {url} did not answer ({cause}); `hostler status` shows what took effect"
            )
        } else if cause.contains("CaUsedAsEndEntity") {
            anyhow!(
                "the server at {url} presents an authority's certificate; its own needs basicConstraints=CA:FALSE"
            )
        } else if cause.contains("certificate") {
            anyhow!(
                "the server at {url} is not trusted ({cause}); for a private authority, set HOSTLER_CA_FILE"
            )
        } else {
            anyhow!("no server is running at {url} ({cause}); start one with `hostler serve`")
        }
    }

    async fn send<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        repeatable: bool,
    ) -> Result<T> {
        let (url, (status, body)) = (&self.url, self.exchange(request, repeatable).await?);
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
