//! `hostler.toml`.

mod credentials;
mod source;
mod urls;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

pub use credentials::{Credentials, SecretSource};
pub use source::{Mistake, Source};
pub use urls::{check_endpoint, is_loopback};

use crate::constraints::Constraints;
use crate::containers::ContainerDefaults;
use crate::manifest::{Interface, Manifest, Object};
use crate::text::suggest;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub server: ServerConfig,
    pub environments: BTreeMap<String, EnvironmentConfig>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServerConfig {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    /// A PostgreSQL database, which several servers can share. Left out: SQLite in the home folder.
    #[serde(deserialize_with = "database")]
    pub database: Option<Url>,
    /// Where machines reach the server. With it set, they check in.
    pub public_url: Option<Url>,
    pub allow_plain_http: bool,
    /// In PEM, the server's own certificate first. With these two it speaks only TLS.
    pub tls_certificate_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    /// For each token. Left out: the server's default.
    pub requests_per_second: Option<NonZeroU32>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7878).into(),
            database: None,
            public_url: None,
            allow_plain_http: false,
            tls_certificate_file: None,
            tls_key_file: None,
            requests_per_second: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FirewallMode {
    #[default]
    Managed,
    None,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct EnvironmentConfig {
    pub provider: String,
    pub credentials: Option<Credentials>,
    pub endpoints: BTreeMap<String, Url>,
    /// Certificates to trust at the endpoints, beside the system's.
    pub ca_file: Option<PathBuf>,
    pub allow_plain_http: bool,
    pub settings: Object,
    pub firewall: FirewallMode,
    pub image: String,
    pub constraints: Constraints,
    pub options: Object,
    #[serde(deserialize_with = "duration")]
    pub audit_interval: Duration,
    /// How long an absence must last to be believed.
    #[serde(deserialize_with = "duration")]
    pub missing_after: Duration,
    #[serde(deserialize_with = "duration")]
    pub call_timeout: Duration,
    /// How long volumes and containers may take to come off a machine.
    #[serde(deserialize_with = "duration")]
    pub detach_timeout: Duration,
    pub max_machines: u64,
    /// False for machines that cannot reach `public-url`.
    pub check_in: bool,
    /// Where machines that host containers may be reached. With none, there are no containers.
    #[serde(deserialize_with = "networks")]
    pub container_networks: Vec<IpNet>,
    pub containers: ContainerDefaults,
}

impl Default for EnvironmentConfig {
    fn default() -> Self {
        Self {
            provider: String::new(),
            credentials: None,
            endpoints: BTreeMap::new(),
            ca_file: None,
            allow_plain_http: false,
            settings: Object::new(),
            firewall: FirewallMode::Managed,
            image: "ubuntu@24.04".into(),
            constraints: Constraints::default(),
            options: Object::new(),
            audit_interval: Duration::from_secs(60),
            missing_after: Duration::from_secs(300),
            call_timeout: Duration::from_secs(180),
            detach_timeout: Duration::from_secs(120),
            max_machines: 1000,
            check_in: true,
            container_networks: Vec::new(),
            containers: ContainerDefaults::default(),
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(30 * 86400);
    let text = String::deserialize(input).unwrap_or_default();
    let duration = humantime::parse_duration(&text).ok().filter(|one| allowed.contains(one));
    duration.ok_or_else(|| {
        D::Error::custom(r#"write a duration from "100ms" to "30d", such as "90s" or "5m""#)
    })
}

/// The text is not repeated, since it may hold a password.
fn database<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    let url = Url::parse(String::deserialize(input)?.trim()).ok();
    let url = url.filter(|url| ["postgres", "postgresql"].contains(&url.scheme()));
    url.map(Some).ok_or_else(|| D::Error::custom("write it as postgres://USER@HOST/DATABASE"))
}

fn networks<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<IpNet>, D::Error> {
    let network = |text: &String| crate::ports::source(text).map_err(D::Error::custom);
    Vec::deserialize(input)?.iter().map(network).collect()
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(input)?;
    text.trim().replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| {
        D::Error::custom(format!("`{text}` is not an address and port, such as 127.0.0.1:7878"))
    })
}

impl Config {
    pub fn parse(source: &Source) -> Result<Self, String> {
        let config: Self = source.deserialize()?;
        config.check().map_err(|mistake| source.explain(&mistake))?;
        Ok(config)
    }

    fn check(&self) -> Result<(), Mistake> {
        let tls = self.server.tls_certificate_file.is_some();
        if tls != self.server.tls_key_file.is_some() {
            let given = if tls { "tls-certificate-file" } else { "tls-key-file" };
            let cause = "TLS needs both `tls-certificate-file` and `tls-key-file`";
            return Err(Mistake::at(["server", given], cause));
        }
        if !self.server.listen.ip().is_loopback() && !tls && !self.server.allow_plain_http {
            let cause = "beyond loopback the API's tokens would travel unencrypted; set \
                         `tls-certificate-file` and `tls-key-file`, or `allow-plain-http = true`";
            return Err(Mistake::at(["server", "listen"], cause));
        }
        if let Some(url) = &self.server.public_url {
            let checked = check_endpoint("public-url", url, self.server.allow_plain_http);
            checked.map_err(|cause| Mistake::at(["server", "public-url"], cause))?;
        }
        for (name, environment) in &self.environments {
            let plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
            let starts = name.starts_with(|letter: char| letter.is_ascii_alphanumeric());
            if !starts || name.len() > 40 || !name.chars().all(plain) {
                let cause = "an environment's name is up to 40 letters, digits, `-` and `_`";
                return Err(Mistake::at(["environments", name], cause));
            }
            if environment.provider.is_empty() {
                let cause = r#"the key `provider` is missing, as in provider = "dummy""#;
                return Err(Mistake::at(["environments", name], cause));
            }
        }
        Ok(())
    }
}

impl EnvironmentConfig {
    /// Checks what only the provider can tell. The mistake's keys start inside the environment.
    pub fn check_against(&self, manifest: &Manifest) -> Result<(), Mistake> {
        let objects = [
            ("settings", &manifest.settings_schema, &self.settings),
            ("options", &manifest.options_schema, &self.options),
        ];
        for (table, schema, object) in objects {
            // Machines may bring the options that a schema requires.
            if table == "settings" || !object.is_empty() {
                schema.check(object).map_err(|misfit| {
                    Mistake::at([table].into_iter().chain(misfit.key.as_deref()), misfit.cause)
                })?;
            }
        }
        if let Some(name) = self.endpoints.keys().find(|name| !manifest.endpoints.contains(name)) {
            let hint = suggest(name, &manifest.endpoints);
            let cause = format!("this provider calls no endpoint `{name}`; {hint}");
            return Err(Mistake::at(["endpoints", name], cause));
        }
        if self.firewall == FirewallMode::Managed && !manifest.exports(Interface::Firewall) {
            let cause = r#"this provider cannot close ports; accept that with firewall = "none""#;
            return Err(Mistake::at(["provider"], cause));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config, String> {
        Config::parse(&Source::new("hostler.toml", text.into())?)
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let clean = "[environments.a]\nprovider = \"dummy\"\nmissing-after = \"2m\"\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        assert_eq!(parse(&saved).unwrap(), parse(clean).unwrap());
    }

    #[test]
    fn a_mistake_is_shown_at_its_line() {
        let head = "\n[environments.a]\nprovider = \"dummy\"\n";
        for (tail, expected) in [
            (
                "max-machine = 5",
                "hostler.toml line 4: unknown key `max-machine`; did you mean `max-machines`?",
            ),
            ("constraints = \"cors=2\"", "line 4: unknown constraint `cors`"),
            ("audit-interval = 60", "line 4: write a duration"),
            ("[environments.b]", "line 4: environments.b: the key `provider` is missing"),
            ("[server]\nlisten = \"0.0.0.0:1\"", "line 5: server.listen: beyond loopback"),
            ("[server]\ntls-key-file = \"key.pem\"", "line 5: server.tls-key-file: TLS needs both"),
            ("credentials = { type = \"aws\", regon = \"x\" }", "did you mean `region`?"),
        ] {
            let error = parse(&format!("{head}{tail}")).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_secret_put_in_the_file_is_not_repeated() {
        let text = "[environments.a]\ncredentials = { type = \"bearer\", token = \"s3cret\" }";
        assert!(!parse(text).unwrap_err().contains("s3cret"));
    }
}
