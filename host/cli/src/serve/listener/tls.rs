//! The server's certificates: the operator's, and its own for the CLI on the same machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use hostler_model::config::ServerConfig;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::{ClientHello, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::home::{Home, LOCAL_NAME, read_pem};

#[derive(PartialEq)]
struct Pem {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl Pem {
    fn read(path: PathBuf) -> Result<Self> {
        Ok(Self { bytes: read_pem(&path)?, path })
    }
}

/// The operator's files as they are now.
#[derive(PartialEq)]
pub struct Files {
    certificate: Pem,
    key: Pem,
}

fn certified(certificate: &Pem, key: &Pem) -> Result<Arc<CertifiedKey>> {
    let (certificate_file, key_file) = (certificate.path.display(), key.path.display());
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&certificate.bytes).collect();
    let chain = chain.unwrap_or_default();
    ensure!(!chain.is_empty(), "{certificate_file} holds no whole PEM certificate");
    let key = PrivateKeyDer::from_pem_slice(&key.bytes)
        .map_err(|_| anyhow!("{key_file} holds no unencrypted PEM private key"))?;
    let pair = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider());
    Ok(pair.with_context(|| format!("{key_file} is not the key of {certificate_file}"))?.into())
}

/// The operator's certificate seldom names loopback, and it changes. This one does not.
fn local(home: &Home) -> Result<Pem> {
    let path = home.folder.join("local.pem");
    if !path.exists() {
        let made = rcgen::generate_simple_self_signed([LOCAL_NAME.into()])?;
        home.write_private(&path, &(made.cert.pem() + &made.signing_key.serialize_pem()))?;
    }
    Pem::read(path)
}

#[derive(Debug)]
struct ByName {
    local: Arc<CertifiedKey>,
    public: Arc<CertifiedKey>,
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let local = hello.server_name() == Some(LOCAL_NAME);
        Some(if local { &self.local } else { &self.public }.clone())
    }
}

pub struct Tls {
    pub files: Files,
    pub acceptor: TlsAcceptor,
    /// In PEM, for client.toml.
    pub local_certificate: String,
}

impl Files {
    /// None where the server is not to speak TLS.
    pub fn read(home: &Home, config: Option<&ServerConfig>) -> Result<Option<Self>> {
        let paths =
            config.and_then(|one| one.tls_certificate_file.as_ref().zip(one.tls_key_file.as_ref()));
        let Some((certificate, key)) = paths else { return Ok(None) };
        let read = |path| Pem::read(home.config.parent().unwrap_or(Path::new("")).join(path));
        Ok(Some(Self { certificate: read(certificate)?, key: read(key)? }))
    }

    pub fn load(self, home: &Home) -> Result<Tls> {
        let (public, local) = (certified(&self.certificate, &self.key)?, local(home)?);
        let local = certified(&local, &local)?;
        let local_certificate = pem::encode(&pem::Pem::new("CERTIFICATE", local.cert[0].to_vec()));
        let config =
            rustls::ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(ByName { local, public }));
        Ok(Tls { files: self, acceptor: Arc::new(config).into(), local_certificate })
    }
}
