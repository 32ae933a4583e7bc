//! Logs in to Keystone on a provider's behalf. The provider gets the catalog's endpoints, and
//! neither the token nor a way to Keystone.

mod catalog;
mod files;
mod profile;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hostler_model::config::check_endpoint;
use http::{Request, Response, header};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use catalog::Catalog;
pub use profile::Choice;
use profile::Profile;

use crate::client::Client;
use crate::grant::Grants;
use crate::secret::sensitive;
use crate::{Access, Error, scrub};

/// Calls that queued behind a failed login share its failure, so an account is not locked out.
const FAILURE_SHARED: Duration = Duration::from_secs(1);

pub struct OpenStack {
    choice: Choice,
    /// The operator's own endpoints, which go before the catalog's.
    overrides: BTreeMap<String, Url>,
    needed: Vec<String>,
    allow_plain_http: bool,
    login: Mutex<Login>,
}

#[derive(Default)]
struct Login {
    session: Option<Arc<Session>>,
    failure: Option<(Instant, Error)>,
}

struct Session {
    token: SecretString,
    renew_at: Instant,
    grants: Grants,
    account: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    issued_at: Timestamp,
    expires_at: Timestamp,
    project: Project,
    #[serde(default)]
    catalog: Catalog,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

impl OpenStack {
    /// Also sets the client to trust what the cloud's settings say.
    pub fn new(
        choice: Choice,
        overrides: BTreeMap<String, Url>,
        needed: &[String],
        allow_plain_http: bool,
        client: &mut Client,
    ) -> Result<Self, String> {
        let profile = Profile::read(&choice)?;
        check_endpoint("auth_url", &profile.identity_url()?, allow_plain_http)?;
        client.trusts_anyone = !profile.verifies_certificates();
        if let Some(file) = profile.ca_file() {
            client.trust(&file).map_err(|cause| format!("the cloud's `cacert`: {cause}"))?;
        }
        Ok(Self {
            choice,
            overrides,
            needed: needed.into(),
            allow_plain_http,
            login: Mutex::default(),
        })
    }

    pub async fn access(&self, client: &Client) -> Result<Access, Error> {
        let session = self.session(client, None).await?;
        Ok(Access {
            endpoints: session.grants.endpoints().clone(),
            account: session.account.clone(),
        })
    }

    /// A refused token is renewed, and the request sent once more: a 401 means nothing was done.
    pub async fn send(
        &self,
        client: &Client,
        request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Error> {
        let session = self.session(client, None).await?;
        let reply = session.send(client, request.clone()).await?;
        if reply.status() != 401 {
            return Ok(reply);
        }
        self.session(client, Some(&session)).await?.send(client, request).await
    }

    /// One caller logs in, and the others wait for it.
    async fn session(
        &self,
        client: &Client,
        refused: Option<&Arc<Session>>,
    ) -> Result<Arc<Session>, Error> {
        let mut login = self.login.lock().await;
        let usable = |held: &Arc<Session>| {
            held.renew_at > Instant::now() && refused.is_none_or(|one| !Arc::ptr_eq(one, held))
        };
        if let Some(session) = login.session.clone().filter(usable) {
            return Ok(session);
        }
        if let Some((_, error)) =
            login.failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_SHARED)
        {
            return Err(error.clone());
        }
        let session = self.log_in(client).await.map(Arc::new);
        login.failure = session.as_ref().err().map(|error| (Instant::now(), error.clone()));
        let session = session?;
        match login.session.replace(session.clone()) {
            // The failure has the account checked before anything is done in it.
            Some(before) if before.account != session.account => Err(Error::NoCredential(
                "the cloud's settings now lead to another project or region".into(),
            )),
            _ => Ok(session),
        }
    }

    async fn log_in(&self, client: &Client) -> Result<Session, Error> {
        // Read anew, so that a rotated password is picked up.
        let profile = Profile::read(&self.choice).map_err(Error::NoCredential)?;
        let identity = profile.identity_url().map_err(Error::NoCredential)?;
        check_endpoint("auth_url", &identity, self.allow_plain_http)
            .map_err(Error::NoCredential)?;
        let mut url = identity.clone();
        url.set_path(&format!("{}/auth/tokens", identity.path()));
        let mut request =
            Request::new(profile.login().map_err(Error::NoCredential)?.to_string().into());
        *request.method_mut() = http::Method::POST;
        request
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));

        // Whatever became of the login, the provider's own request was not sent.
        let unreachable =
            |cause: String| Error::Unreachable(format!("cannot log in to Keystone: {cause}"));
        let asked = Instant::now();
        let reply =
            client.send(url, request).await.map_err(|error| unreachable(error.to_string()))?;
        if matches!(reply.status().as_u16(), 400 | 401 | 403) {
            let secrets = ["password", "application_credential_secret"]
                .map(|key| profile.get(key).unwrap_or_default().into());
            let body: Value =
                serde_json::from_slice(scrub::reply(reply, &secrets).body()).unwrap_or_default();
            let words = body["error"]["message"].as_str().unwrap_or("no reason given");
            return Err(Error::NoCredential(format!("Keystone refused the login: {words}")));
        }
        let secret = reply.headers().get("x-subject-token").and_then(|value| value.to_str().ok());
        let (secret, Issued { token }) =
            secret.zip(serde_json::from_slice(reply.body()).ok()).ok_or_else(|| {
                unreachable(format!(
                    "{identity} answered {}, with no project's token",
                    reply.status()
                ))
            })?;

        // By Keystone's clock alone, which may differ from ours. Nova goes on using our token while
        // it builds a server, so the second half of a token's life is left to that.
        let lifetime = token.expires_at.duration_since(token.issued_at).unsigned_abs();
        let renew_at = asked + lifetime / 2;
        let region = token.catalog.region(&profile).map_err(Error::Unreachable)?;
        let mut endpoints =
            token.catalog.endpoints(&profile, &region).map_err(Error::Unreachable)?;
        endpoints.extend(self.overrides.clone());
        endpoints.retain(|name, _| self.needed.contains(name));
        let grants = Grants::new(endpoints, self.allow_plain_http).map_err(Error::Unreachable)?;
        Ok(Session {
            token: secret.into(),
            renew_at,
            grants: grants.except(token.catalog.identity_urls().chain([identity])),
            account: [("project-id".into(), token.project.id), ("region".into(), region)].into(),
        })
    }
}

impl Session {
    async fn send(
        &self,
        client: &Client,
        mut request: Request<Bytes>,
    ) -> Result<Response<Bytes>, Error> {
        let url = self.grants.check(request.uri())?;
        request.headers_mut().insert("x-auth-token", sensitive(self.token.expose_secret())?);
        Ok(scrub::reply(client.send(url, request).await?, std::slice::from_ref(&self.token)))
    }
}
