//! The one folder that holds a deployment.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hostler_model::config::Source;
use serde::{Deserialize, Serialize};

const MAX_PEM_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Home {
    pub folder: PathBuf,
    pub config: PathBuf,
}

/// How the CLI reaches the server.
#[derive(Serialize, Deserialize)]
pub struct ClientFile {
    pub url: String,
    pub token: String,
    /// With TLS: what the server presents when asked for [`LOCAL_NAME`], in PEM.
    pub certificate: Option<String>,
}

/// What the CLI calls the server on its own machine. The name is never looked up.
pub const LOCAL_NAME: &str = "hostler.invalid";

/// Reads up to one byte past the limit, so that the caller can refuse a huge file without
/// holding it.
pub fn read_limited(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Without the byte order mark that an editor may have added.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = read_limited(path, MAX_PEM_BYTES);
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    if bytes.len() as u64 > MAX_PEM_BYTES {
        bail!("{} is over 1 MiB, which is too large for PEM", path.display());
    }
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

impl Home {
    pub fn new(folder: Option<PathBuf>, config: Option<PathBuf>) -> Result<Self> {
        let folder = folder.or_else(|| Some(dirs::data_dir()?.join("hostler")));
        let folder = folder.context("there is no data folder here; set HOSTLER_HOME")?;
        Ok(Self { config: config.unwrap_or_else(|| folder.join("hostler.toml")), folder })
    }

    pub fn providers(&self) -> PathBuf {
        self.folder.join("providers")
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.join("cache")
    }

    pub fn container_identity(&self) -> PathBuf {
        self.folder.join("containers.pem")
    }

    pub fn client_file(&self) -> PathBuf {
        self.folder.join("client.toml")
    }

    pub fn create(&self) -> Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(self.providers());
        made.with_context(|| format!("cannot create {}", self.providers().display()))
    }

    fn open_private(&self, name: &str) -> Result<File> {
        let path = self.folder.join(name);
        let opened = OpenOptions::new().create(true).append(true).mode(0o600).open(&path);
        opened.with_context(|| format!("cannot open {}", path.display()))
    }

    /// Keeps a second server out for as long as the file is open.
    pub fn lock(&self) -> Result<File> {
        let file = self.open_private("server.lock")?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => bail!(
                "another server is running on {}; stop it, or give this one its own --home",
                self.folder.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the home folder"),
        }
    }

    /// The database holds user data, so it is made private before SQLite sees it.
    pub fn database(&self) -> Result<PathBuf> {
        self.open_private("hostler.db")?;
        Ok(self.folder.join("hostler.db"))
    }

    /// None where no server has run yet.
    pub fn read_client_file(&self) -> Result<Option<ClientFile>> {
        let path = self.client_file();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let source = Source::new(&path.display().to_string(), bytes);
        source.and_then(|source| source.deserialize()).map(Some).map_err(anyhow::Error::msg)
    }

    pub fn write_client_file(&self, client: &ClientFile) -> Result<()> {
        self.write_private(&self.client_file(), &toml::to_string(client)?)
    }

    pub fn write_private(&self, path: &Path, text: &str) -> Result<()> {
        // A temporary file is private from birth, and takes the old one's place whole.
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}
