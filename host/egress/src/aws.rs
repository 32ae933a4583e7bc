//! AWS's standard chain of credentials, and Signature Version 4 for the service `ec2` alone.

use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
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
    profile: Option<String>,
    region: String,
    endpoint: Url,
    credentials: Mutex<Option<Credentials>>,
}

async fn load(profile: Option<&str>, region: Option<String>) -> SdkConfig {
    let mut loader = aws_config::defaults(BehaviorVersion::latest());
    if let Some(profile) = profile {
        loader = loader.profile_name(profile);
    }
    if let Some(region) = region {
        loader = loader.region(Region::new(region));
    }
    loader.load().await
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
    pub async fn new(profile: Option<String>, region: Option<String>) -> Result<Self, String> {
        let config = load(profile.as_deref(), region).await;
        let region = config.region().map(|region| region.as_ref().trim().to_lowercase());
        let region =
            region.ok_or(r#"no AWS region is set; add region = "us-east-1", or set AWS_REGION"#)?;
        if region.is_empty() || !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(format!("`{region}` is not an AWS region, such as us-east-1"));
        }
        let endpoint = endpoint(&config, &region).parse();
        let endpoint =
            endpoint.map_err(|error| format!("AWS_ENDPOINT_URL is not a URL: {error}"))?;
        Ok(Self { profile, region, endpoint, credentials: Mutex::new(None) })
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
        // The chain is built anew, because it reads its files only once.
        let config = load(self.profile.as_deref(), Some(self.region.clone())).await;
        let found = match &self.profile {
            // In the chain, keys in variables would win over a profile that the file names.
            Some(profile) => named_profile(&config, profile).provide_credentials().await,
            None => match config.credentials_provider() {
                Some(chain) => chain.provide_credentials().await,
                None => return Err(Error::NoCredential("AWS has no source of credentials".into())),
            },
        };
        let credentials = found.map_err(|error| {
            Error::NoCredential(format!(
                "no AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY where `hostler \
                 serve` runs, or use a profile or role: {}",
                causes(&error)
            ))
        })?;
        Ok(held.insert(credentials).clone())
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

fn named_profile(config: &SdkConfig, profile: &str) -> impl ProvideCredentials + use<> {
    let mut settings = aws_config::provider_config::ProviderConfig::without_region();
    settings = settings.with_region(config.region().cloned());
    settings = settings.with_behavior_version(config.behavior_version());
    let builder = aws_config::profile::ProfileFileCredentialsProvider::builder();
    builder.configure(&settings).profile_name(profile).build()
}
