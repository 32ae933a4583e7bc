//! From an environment's configuration to its [`Egress`].

use std::path::{Path, PathBuf};

use hostler_model::config::{Credentials, EnvironmentConfig, Mistake, SecretSource};
use http::{HeaderName, header};

use crate::aws::Aws;
use crate::certificate::{ClientCertificate, Pin};
use crate::client::Client;
use crate::credential::Credential;
use crate::grant::Grants;
use crate::openstack::{Choice, OpenStack};
use crate::secret::SecretHeader;
use crate::{Egress, Route};

fn in_credentials(cause: String) -> Mistake {
    Mistake::at(["credentials"], cause)
}

impl Egress {
    /// Leads nowhere, and says why.
    pub fn closed(why: String) -> Self {
        Self::over(Client::default(), Route::Closed(why))
    }

    /// Calls no cloud. `needed` names the endpoints that the provider calls, and relative paths
    /// start at `folder`. The mistake's keys start inside the environment.
    pub async fn new(
        config: &EnvironmentConfig,
        needed: &[String],
        folder: &Path,
    ) -> Result<Self, Mistake> {
        let located = |file: &Option<PathBuf>| file.as_ref().map(|file| folder.join(file));
        let mut client = Client::default();
        if let Some(file) = located(&config.ca_file) {
            client.trust(&file).map_err(|cause| Mistake::at(["ca-file"], cause))?;
        }
        let header = |name, scheme, source| {
            SecretHeader::new(name, scheme, source, folder)
                .map(Credential::Header)
                .map_err(in_credentials)
        };
        let mut endpoints = config.endpoints.clone();
        let credential = match config.credentials.clone() {
            None => Credential::None,
            Some(Credentials::Bearer { token_env, token_file }) => header(
                header::AUTHORIZATION,
                "Bearer ",
                SecretSource::one_of("token", &token_env, &token_file)?,
            )?,
            Some(Credentials::Header { name, value_env, value_file }) => {
                let unfit = |_| in_credentials(format!("`{name}` is not a header's name"));
                let name = HeaderName::try_from(name.trim()).map_err(unfit)?;
                header(name, "", SecretSource::one_of("value", &value_env, &value_file)?)?
            }
            Some(Credentials::ClientCertificate {
                certificate_file,
                key_file,
                server_certificate_file,
                server_certificate,
            }) => {
                if let Some((name, _)) = endpoints.iter().find(|(_, url)| url.scheme() != "https") {
                    let cause = "a client certificate needs an endpoint that starts with https://";
                    return Err(Mistake::at(["endpoints", name], cause));
                }
                let pin = match (located(&server_certificate_file), server_certificate) {
                    (Some(_), Some(_)) => {
                        let cause =
                            "give `server-certificate-file` or `server-certificate`, not both";
                        return Err(in_credentials(cause.into()));
                    }
                    (file, text) => file.map(Pin::File).or(text.map(Pin::Text)),
                };
                if pin.is_some() && config.ca_file.is_some() {
                    let cause = "it has no effect, since the server's certificate is pinned";
                    return Err(Mistake::at(["ca-file"], cause));
                }
                let certificate_file = folder.join(certificate_file);
                let key_file = located(&key_file).unwrap_or_else(|| certificate_file.clone());
                let certificate = ClientCertificate { certificate_file, key_file, pin };
                client.present(certificate).map_err(in_credentials)?;
                Credential::None
            }
            Some(Credentials::Aws { profile, region, file }) => {
                let aws =
                    Aws::new(profile, region, located(&file)).await.map_err(in_credentials)?;
                endpoints.entry("ec2".into()).or_insert_with(|| aws.endpoint().clone());
                Credential::Aws(Box::new(aws))
            }
            Some(Credentials::Openstack { cloud, file, region, interface }) => {
                let choice = Choice { cloud, file: located(&file), region, interface };
                let cloud =
                    OpenStack::new(choice, endpoints, needed, config.allow_plain_http, &mut client);
                return Ok(Self::over(
                    client,
                    Route::OpenStack(Box::new(cloud.map_err(in_credentials)?)),
                ));
            }
        };

        endpoints.retain(|name, _| needed.contains(name));
        let in_endpoints = |cause| Mistake::at(["endpoints"], cause);
        if let Some(name) = needed.iter().find(|name| !endpoints.contains_key(*name)) {
            return Err(in_endpoints(format!(
                "the provider calls the endpoint `{name}`; give the environment `credentials` for \
                 its cloud, or endpoints = {{ {name} = \"https://…\" }}"
            )));
        }
        let grants = Grants::new(endpoints, config.allow_plain_http).map_err(in_endpoints)?;
        Ok(Self::over(client, Route::Granted(grants, credential)))
    }
}
