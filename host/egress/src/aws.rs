//! AWS's standard chain of credentials, and Signature Version 4 for the service `ec2` alone.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_types::service_config::ServiceConfigKey;
use bytes::Bytes;
use http::Request;
use secrecy::SecretString;
use tokio::sync::Mutex;
use url::Url;

use crate::Error;
use crate::client::causes;

const RENEW_EARLY: Duration = Duration::from_secs(300);

pub struct Aws {
    source: Source,
    region: String,
    endpoint: Url,
    credentials: Mutex<Option<Credentials>>,
}

struct Source {
    profile: Option<String>,
    file: Option<PathBuf>,
}

impl Source {
    fn files(&self) -> EnvConfigFiles {
        let Some(file) = &self.file else { return EnvConfigFiles::default() };
        let builder = EnvConfigFiles::builder().include_default_config_file(true);
        builder.with_file(EnvConfigFileKind::Credentials, file).build()
    }

    async fn load(&self, region: Option<String>) -> SdkConfig {
        let mut loader =
            aws_config::defaults(BehaviorVersion::latest()).profile_files(self.files());
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = region {
            loader = loader.region(Region::new(region));
        }
        loader.load().await
    }

    /// Built anew each time, because a provider reads its files only once.
    async fn provider(&self, region: &str) -> Option<SharedCredentialsProvider> {
        if self.profile.is_none() && self.file.is_none() {
            return self.load(Some(region.into())).await.credentials_provider();
        }
        // In the chain, keys in variables would win over a profile that the operator has named.
        let settings = ProviderConfig::without_region()
            .with_region(Some(Region::new(region.to_owned())))
            .with_behavior_version(Some(BehaviorVersion::latest()));
        let builder = ProfileFileCredentialsProvider::builder()
            .configure(&settings)
            .profile_files(self.files());
        Some(SharedCredentialsProvider::new(
            builder.profile_name(self.profile.as_deref().unwrap_or("default")).build(),
        ))
    }
}

/// `AWS_ENDPOINT_URL_EC2`, `AWS_ENDPOINT_URL` or the profile's `endpoint_url`, else the region's.
fn endpoint(config: &SdkConfig, region: &str) -> String {
    let key = ServiceConfigKey::builder().service_id("EC2").env("AWS_ENDPOINT_URL");
    let key = key.profile("endpoint_url").build().ok();
    let own =
        config.service_config().zip(key).and_then(|(services, key)| services.load_config(key));
    own.or(config.endpoint_url().map(String::from)).unwrap_or_else(|| {
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        format!("https://ec2.{region}.{domain}")
    })
}

impl Aws {
    pub async fn new(
        profile: Option<String>,
        region: Option<String>,
        file: Option<PathBuf>,
    ) -> Result<Self, String> {
        let source = Source { profile, file };
        let config = source.load(region).await;
        let region = config.region().map(|region| region.as_ref().trim().to_lowercase());
        let region =
            region.ok_or(r#"no AWS region is set; add region = "us-east-1", or set AWS_REGION"#)?;
        if region.is_empty() || !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!("`{region}` is not an AWS region, such as us-east-1"));
        }
        let endpoint = endpoint(&config, &region).parse();
        let endpoint =
            endpoint.map_err(|error| format!("AWS_ENDPOINT_URL is not a URL: {error}"))?;
        Ok(Self { source, region, endpoint, credentials: Mutex::new(None) })
    }

    pub fn endpoint(&self) -> &Url {
        &self.endpoint
    }

    /// One caller renews them, and the others wait for it.
    async fn credentials(&self) -> Result<Credentials, Error> {
        let mut held = self.credentials.lock().await;
        let fresh = |one: &Credentials| {
            one.expiry().is_none_or(|end| end > SystemTime::now() + RENEW_EARLY)
        };
        if let Some(credentials) = held.clone().filter(fresh) {
            return Ok(credentials);
        }
        let sourceless = || Error::NoCredential("AWS has no source of credentials".into());
        let provider = self.source.provider(&self.region).await.ok_or_else(sourceless)?;
        let found = provider.provide_credentials().await;
        let credentials = found.map_err(|error| {
            Error::NoCredential(format!(
                "no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY where `hostler \
                 serve` runs, or use a profile or role: {}",
                causes(&error)
            ))
        })?;
        let before = held.replace(credentials.clone());
        if before.is_some_and(|before| before.account_id() != credentials.account_id()) {
            // The failure has the account checked before anything is done in it.
            return Err(Error::NoCredential(
                "the renewed credentials are of another account".into(),
            ));
        }
        Ok(credentials)
    }

    pub async fn forget(&self) {
        self.credentials.lock().await.take();
    }

    pub async fn sign(
        &self,
        url: &Url,
        request: &mut Request<Bytes>,
    ) -> Result<Vec<SecretString>, Error> {
        let credentials = self.credentials().await?;
        let unsignable =
            |error: &dyn std::error::Error| Error::Denied(format!("cannot sign: {error}"));
        let identity = credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("ec2")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .map_err(|error| unsignable(&error))?;
        let headers = request.headers().iter();
        let headers =
            headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body());
        let signed = SignableRequest::new(request.method().as_str(), url.as_str(), headers, body)
            .and_then(|signable| sign(signable, &parameters.into()));
        let (instructions, signature) = signed.map_err(|error| unsignable(&error))?.into_parts();
        instructions.apply_to_request_http1x(request);

        let secrets = [credentials.access_key_id(), credentials.secret_access_key(), &signature];
        Ok(secrets.into_iter().chain(credentials.session_token()).map(SecretString::from).collect())
    }
}
