//! The client certificate that hosts of containers trust.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use pem::{EncodeConfig, LineEnding};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};

use crate::home::read_limited;

/// Writes a certificate and its key, unless the file is there. Hosts trust it for as long as they
/// live, so it is never made twice.
pub fn create(path: &Path) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let (key, mut parameters) = (KeyPair::generate()?, CertificateParams::default());
    parameters.distinguished_name.push(DnType::CommonName, "hostler");
    parameters.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("")))?;
    write!(file, "{}{}", parameters.self_signed(&key)?.pem(), key.serialize_pem())?;
    file.as_file().sync_all()?;
    Ok(file.persist_noclobber(path).map(drop)?)
}

/// Just the certificate, since this goes to machines.
pub fn certificate(path: &Path) -> Result<String> {
    let pem =
        read_limited(path, 1 << 20).with_context(|| format!("cannot read {}", path.display()))?;
    let mut sections = pem::parse_many(pem).into_iter().flatten();
    let first = sections.find(|section| section.tag() == "CERTIFICATE");
    let first = first.with_context(|| format!("{} holds no PEM certificate", path.display()))?;
    Ok(pem::encode_config(&first, EncodeConfig::new().set_line_ending(LineEnding::LF)))
}
