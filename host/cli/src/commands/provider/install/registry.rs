//! Pulls a component from an OCI registry: a manifest, and then its one WebAssembly layer.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::{CredentialRetrievalError as Lack, DockerCredential};
use hostler_model::config::is_loopback;
use hostler_sandbox::MAX_COMPONENT_BYTES;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::source::{Reference, digest};
use super::web::{self, Web};
use crate::commands::provider::load::{check_size, sha256};

const MAX_JSON_BYTES: u64 = 4 << 20;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.docker.distribution.manifest.v2+json";

#[derive(Deserialize)]
struct Manifest {
    #[serde(default)]
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
    size: u64,
}

enum Login {
    Anonymous,
    Password(String, String),
    Token(String),
}

struct Registry<'a> {
    web: Web,
    reference: &'a Reference,
    /// The repository's, with a trailing slash.
    url: Url,
    login: Login,
}

pub async fn pull(reference: &Reference, ca_file: Option<&Path>) -> Result<Vec<u8>> {
    let Reference { registry, repository, tag, digest: pin } = reference;
    let host = if registry == "docker.io" { "registry-1.docker.io" } else { registry };
    let at = |scheme| Url::parse(&format!("{scheme}://{host}/v2/{repository}/"));
    let plain = ca_file.is_none() && is_loopback(&at("http")?);
    let url = at(if plain { "http" } else { "https" })?;
    let mut registry =
        Registry { web: Web::new(&url, ca_file)?, reference, url, login: Login::Anonymous };

    let version = pin.as_ref().unwrap_or(tag);
    let manifest = registry.get(&format!("manifests/{version}"), MAX_JSON_BYTES).await;
    let manifest = manifest.with_context(|| format!("the manifest {version}"))?;
    let intact = pin.as_ref().is_none_or(|pin| *pin == sha256(&manifest));
    ensure!(intact, "the registry sent a manifest that does not have the digest {version}");
    let Manifest { mut layers } = serde_json::from_slice(&manifest).context("the manifest")?;

    layers.retain(|layer| layer.media_type.ends_with("wasm"));
    let [layer] = &layers[..] else {
        bail!("it has {} layers of type application/wasm, and a provider has one", layers.len());
    };
    check_size(layer.size, MAX_COMPONENT_BYTES)?;
    let wanted = digest(&layer.digest).context("its layer")?;
    let bytes = registry.get(&format!("blobs/{wanted}"), MAX_COMPONENT_BYTES).await;
    let bytes = bytes.context("its layer")?;
    ensure!(
        sha256(&bytes) == wanted,
        "the registry sent a layer that does not have the digest {wanted}"
    );
    Ok(bytes)
}

impl Login {
    /// What `docker login` has kept for the registry.
    fn stored(registry: &str) -> Result<Self> {
        let key = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
        match docker_credential::get_credential(key) {
            Ok(DockerCredential::UsernamePassword(user, secret)) => {
                Ok(Self::Password(user, secret))
            }
            Ok(DockerCredential::IdentityToken(_)) => {
                bail!(
                    "`docker login` kept an identity token for {registry}; log in with a password"
                )
            }
            // A helper also fails where it merely has nothing for this registry.
            Err(Lack::CredentialDecodingError) => {
                Err(anyhow!("the login for {registry} is damaged"))
            }
            Err(_) => Ok(Self::Anonymous),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let request = match self {
            Self::Anonymous => request,
            Self::Password(user, secret) => request.basic_auth(user, Some(secret)),
            Self::Token(token) => request.bearer_auth(token),
        };
        web::sent(request.send().await)
    }
}

impl Registry<'_> {
    async fn get(&mut self, path: &str, limit: u64) -> Result<Vec<u8>> {
        let url = self.url.join(path)?;
        let request = || anyhow::Ok(self.web.get(&url)?.header(ACCEPT, MANIFEST_TYPES));
        let mut reply = self.login.send(request()?).await?;
        // A server that a redirect led to has no claim to the registry's login.
        if reply.status() == StatusCode::UNAUTHORIZED && reply.url().origin() == url.origin() {
            self.login = self.answer(&reply).await?;
            reply = self.login.send(request()?).await?;
        }
        web::body(self.admitted(reply)?, limit).await
    }

    fn admitted(&self, reply: Response) -> Result<Response> {
        let (status, registry) = (reply.status(), &self.reference.registry);
        let refused = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        ensure!(
            !refused,
            "the registry answered {status}; check the name, or `docker login {registry}`"
        );
        Ok(reply)
    }

    /// The login that a refusal asks for: the password itself, or a token to pull with.
    async fn answer(&self, refusal: &Response) -> Result<Login> {
        let stored = Login::stored(&self.reference.registry)?;
        let header = refusal.headers().get(WWW_AUTHENTICATE).and_then(|value| value.to_str().ok());
        let challenges =
            http_auth::parse_challenges(header.unwrap_or_default()).unwrap_or_default();
        let Some(bearer) = challenges.iter().find(|one| one.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(stored);
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| realm.parse().ok());
        let realm: Url = realm.context("the registry names no place to get a token")?;
        let scope = format!("repository:{}:pull", self.reference.repository);
        let query = [("service", parameter("service")), ("scope", Some(scope))];
        let reply = self.admitted(stored.send(self.web.get(&realm)?.query(&query)).await?)?;
        let granted = web::body(reply, MAX_JSON_BYTES).await.context("asking for a token")?;
        let granted: Value = serde_json::from_slice(&granted).unwrap_or_default();
        let token = granted["token"].as_str().or(granted["access_token"].as_str());
        Ok(Login::Token(token.context("the registry gave no token")?.into()))
    }
}
