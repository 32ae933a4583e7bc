//! The agent: what runs on a machine to check in and report.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;
use utoipa::ToSchema;

use crate::text::plain;
use crate::user_data::ssh_keys;
use crate::{Invalid, invalid};

/// The agent sends a heartbeat every minute.
const DOWN_AFTER: SignedDuration = SignedDuration::from_secs(200);
const MAX_HOST_KEYS: usize = 8;
const MAX_CERTIFICATE_BYTES: usize = 8192;
const SCRIPT: &str = include_str!("agent.py");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AgentState {
    Pending,
    Started,
    Down,
}

/// What a machine says of itself. What is left out stays as it was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AgentReport {
    pub status: Option<String>,
    pub version: Option<String>,
    pub ssh_host_keys: Option<Vec<String>>,
    /// Such as `lxd`. Empty where it supports none. The first list given stays.
    pub container_types: Option<Vec<String>>,
    /// What its LXD presents, in PEM. The first one given stays.
    pub container_certificate: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    /// The hash of its token. None until it has checked in.
    pub token: Option<String>,
    /// None for an agent that sends no heartbeats, and so is never called down.
    pub heartbeat: Option<Timestamp>,
    pub report: AgentReport,
}

impl Agent {
    pub fn state(&self, now: Timestamp) -> AgentState {
        match (&self.token, self.heartbeat) {
            (None, _) => AgentState::Pending,
            (_, Some(last)) if now.duration_since(last) > DOWN_AFTER => AgentState::Down,
            _ => AgentState::Started,
        }
    }

    /// A machine is not trusted, so all that it says is bounded and made plain.
    pub fn take_report(&mut self, new: AgentReport) -> Result<(), Invalid> {
        if let Some(keys) = new.ssh_host_keys {
            if keys.len() > MAX_HOST_KEYS || keys.iter().any(|key| key.len() > 4096) {
                return Err(invalid!(
                    "a machine has at most {MAX_HOST_KEYS} host keys, of 4 KiB each"
                ));
            }
            // Just the type and the key, since they go into a known_hosts file.
            let bare = |key: &String| {
                let bare = key.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
                Ok(ssh_keys(&plain(&bare, 4096))?.remove(0))
            };
            self.report.ssh_host_keys =
                Some(keys.iter().map(bare).collect::<Result<_, Invalid>>()?);
        }
        if new.container_certificate.as_ref().is_some_and(|pem| pem.len() > MAX_CERTIFICATE_BYTES) {
            return Err(invalid!("a certificate has at most {MAX_CERTIFICATE_BYTES} bytes"));
        }
        let (own, words) = (&mut self.report, |all: Vec<String>| {
            all.iter().take(8).map(|one| plain(one, 16)).collect()
        });
        own.container_certificate = own.container_certificate.take().or(new.container_certificate);
        own.container_types = own.container_types.take().or(new.container_types.map(words));
        self.report.status = new.status.map(|text| plain(&text, 200)).or(self.report.status.take());
        self.report.version =
            new.version.map(|text| plain(&text, 64)).or(self.report.version.take());
        Ok(())
    }
}

/// How secrets and tokens are stored. They are random, so a plain hash is enough.
pub fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

/// The script that installs the agent and checks in.
pub fn script(url: &Url, secret: &str) -> String {
    // A JSON string of a URL is a Python string too.
    let url = serde_json::json!(url.as_str().trim_end_matches('/')).to_string();
    SCRIPT.replace("@SECRET@", secret).replace("\"@URL@\"", &url)
}
