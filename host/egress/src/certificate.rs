//! TLS with a certificate on both sides, where the server's may be pinned.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::{ClientBuilder, Identity};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, DigitallySignedStruct, SignatureScheme};

use crate::Error;

pub enum Pin {
    File(PathBuf),
    Text(String),
}

/// Its files are read each time that it is put to use, so they can be rotated.
pub struct ClientCertificate {
    pub certificate_file: PathBuf,
    pub key_file: PathBuf,
    pub pin: Option<Pin>,
}

/// PEM without the byte-order mark or the indentation that an editor may have added.
fn tidy(pem: &str) -> String {
    pem.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

fn read(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(tidy(&String::from_utf8_lossy(&bytes)))
}

fn certificates(pem: &str, place: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    let all = all.ok_or_else(|| format!("{place} holds no PEM certificate"))?;
    let unusable = |error| format!("{place} is not an X.509 version 3 certificate: {error}");
    ParsedCertificate::try_from(&all[0]).map_err(unusable)?;
    Ok(all)
}

impl Pin {
    /// Of a chain, the first certificate is the server's own.
    fn certificate(&self) -> Result<CertificateDer<'static>, String> {
        let mut chain = match self {
            Self::File(path) => certificates(&read(path)?, &path.display().to_string())?,
            Self::Text(text) => certificates(&tidy(text), "`server-certificate`")?,
        };
        Ok(chain.remove(0))
    }
}

impl ClientCertificate {
    pub fn apply(&self, builder: ClientBuilder) -> Result<ClientBuilder, String> {
        let (certificate_pem, key_pem) = (read(&self.certificate_file)?, read(&self.key_file)?);
        let (certificate_file, key_file) =
            (self.certificate_file.display(), self.key_file.display());
        let chain = certificates(&certificate_pem, &certificate_file.to_string())?;
        let key = PrivateKeyDer::from_pem_slice(key_pem.as_bytes())
            .map_err(|_| format!("{key_file} holds no unencrypted PEM private key"))?;
        let provider = Arc::new(aws_lc_rs::default_provider());
        let unfit = |error| format!("{key_file} is not the key of {certificate_file}: {error}");
        let identity = CertifiedKey::from_der(chain, key, &provider).map_err(unfit)?;

        let Some(pin) = &self.pin else {
            let mut pems = vec![certificate_pem, key_pem];
            pems.dedup();
            let identity = Identity::from_pem(pems.concat().as_bytes());
            return Ok(builder.identity(identity.map_err(|error| format!("{key_file}: {error}"))?));
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Pinned { certificate: pin.certificate()?, algorithms };
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        // A pin names one machine, most often on a private network that a proxy cannot reach.
        Ok(builder.tls_backend_preconfigured(config).no_proxy())
    }
}

/// Puts it plainly, where one side refused the other's certificate. The server read no request.
pub fn refusal(error: &(dyn std::error::Error + 'static), place: &str) -> Option<Error> {
    use AlertDescription::*;
    // An `io::Error` leaves what it wraps out of its sources.
    let mut causes = std::iter::successors(Some(error), |&one| {
        let wrapped = one.downcast_ref().and_then(std::io::Error::get_ref);
        wrapped.map(|inner| inner as _).or(one.source())
    });
    match causes.find_map(|one| one.downcast_ref())? {
        rustls::Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure) => {
            Some(Error::Unreachable(format!(
                "{place} presents another certificate than the pinned `server-certificate`"
            )))
        }
        rustls::Error::InvalidCertificate(CertificateError::BadSignature) => {
            Some(Error::Unreachable(format!(
                "{place} does not hold its certificate's key, or the certificate is forged"
            )))
        }
        rustls::Error::InvalidCertificate(cause) => Some(Error::Unreachable(format!(
            "the certificate of {place} is not trusted ({cause}); \
             a self-signed one must be pinned with `server-certificate-file`"
        ))),
        rustls::Error::AlertReceived(
            alert @ (AccessDenied | BadCertificate | CertificateExpired | CertificateRequired
            | CertificateRevoked | CertificateUnknown | UnknownCA),
        ) => Some(Error::NoCredential(format!(
            "{place} does not trust the client certificate ({alert:?})"
        ))),
        _ => None,
    }
}

/// Accepts one certificate, whatever its names and dates, from a server that holds its key.
#[derive(Debug)]
struct Pinned {
    certificate: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let verified = (*presented == self.certificate).then(ServerCertVerified::assertion);
        verified.ok_or(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
