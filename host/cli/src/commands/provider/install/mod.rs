//! `hostler provider install`: fetch a component, check it, and put it in place whole.

mod registry;
mod source;
mod web;

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use hostler_model::config::{Config, Mistake, Source as Text};
use hostler_model::manifest::Manifest;
use hostler_sandbox::MAX_COMPONENT_BYTES;

use super::inspect::Report;
use super::load::{self, Found, Loaded};
use crate::home::{Home, read_limited};
use crate::output;
use source::Source;
use web::Web;

#[derive(clap::Args)]
pub struct Options {
    /// A file, https://HOST/PATH, oci://REGISTRY/REPOSITORY:TAG or oci://REGISTRY/REPOSITORY@DIGEST
    source: String,
    /// The component's sha256, as `provider inspect` shows it; a URL or a tag needs it
    #[arg(long, alias = "sha256", value_parser = source::digest)]
    digest: Option<String>,
    /// What environments call it [default: the name of the file or repository]
    #[arg(long)]
    name: Option<String>,
    /// PEM certificates to trust, beside the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub async fn run(options: Options, home: &Home, json: bool) -> Result<()> {
    let source = Source::parse(&options.source)?;
    let stem = source.stem();
    match &options.name {
        Some(name) => load::check_name(name)?,
        None => load::check_name(&stem).context("give it a name with --name")?,
    }
    let bytes = fetch(&source, &options).await.with_context(|| source.to_string())?;
    let sandbox = load::sandbox(home)?;
    let loaded = Loaded::new(&sandbox, bytes.clone()).await.with_context(|| source.to_string())?;
    let name = options.name.unwrap_or_else(|| loaded.name(&stem).into());
    load::check_not_bundled(&name)?;

    let earlier = load::files_in(&home.providers()).remove(&name);
    let users = users(home, &name);
    if let Some(path) = &earlier
        && let Ok(bytes) = load::read(path)
        && let Ok(earlier) = Loaded::new(&sandbox, bytes).await
    {
        check_successor(earlier.component.manifest(), loaded.component.manifest(), &users)?;
    }
    let path = earlier.unwrap_or_else(|| home.providers().join(format!("{name}.wasm")));
    place(&bytes, &home.providers(), &path)
        .with_context(|| format!("cannot write {}", path.display()))?;

    let found = Found { name, source: path.display().to_string(), loaded };
    let report = Report::of(&found);
    if json {
        return output::json(&report);
    }
    let Found { name, source, loaded } = &found;
    let version = &loaded.component.manifest().version;
    output::say(format!("Installed {name} {version} as {source}\n{}", loaded.digest))?;
    if users.environments.is_empty() {
        let block = report.configuration.trim_end();
        output::say(format!("\n# For {}:\n{block}", home.config.display()))?;
    }
    Ok(())
}

/// Nothing from the network is compiled before it has matched a digest that the operator gave.
async fn fetch(source: &Source, options: &Options) -> Result<Vec<u8>> {
    let ca_file = options.ca_file.as_deref();
    let (bytes, pinned) = match source {
        Source::File(path) => (load::read(path)?, true),
        Source::Url(url) => {
            let reply = Web::new(url, ca_file)?.get(url)?.send().await;
            (web::body(web::sent(reply)?, MAX_COMPONENT_BYTES).await?, false)
        }
        Source::Registry(reference) => {
            (registry::pull(reference, ca_file).await?, reference.digest.is_some())
        }
    };
    let found = load::sha256(&bytes);
    match &options.digest {
        Some(wanted) => ensure!(found == *wanted, "its digest is {found}, and not {wanted}"),
        None if pinned => {}
        None => bail!("it is not pinned; if its publisher gives the same, add --digest {found}"),
    }
    Ok(bytes)
}

/// The environments that use a provider. A file that cannot be read is the server's to report.
fn users(home: &Home, name: &str) -> Config {
    let bytes = read_limited(&home.config, Text::MAX_BYTES).unwrap_or_default();
    let config = Text::new("", bytes).and_then(|text| Config::parse(&text));
    let mut config = config.unwrap_or_default();
    config.environments.retain(|_, environment| environment.provider == name);
    config
}

/// The part of the server's check that needs no database.
fn check_successor(earlier: &Manifest, next: &Manifest, users: &Config) -> Result<()> {
    for (name, environment) in &users.environments {
        if let Err(Mistake { cause, .. }) = environment.check_against(next) {
            bail!("nothing was installed, since it does not fit environment {name}: {cause}");
        }
    }
    let dropped = earlier.interfaces.iter().filter(|interface| !next.exports(**interface));
    let note = |interface| {
        format!("it drops `{interface}`, so the server refuses it for as long as that is in use")
    };
    output::notes(&dropped.map(note).collect::<Vec<_>>());
    Ok(())
}

/// The server passes over the temporary file, and sees the old component or the new.
fn place(bytes: &[u8], folder: &Path, path: &Path) -> Result<()> {
    let readable = Permissions::from_mode(0o644);
    let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(File::open(folder)?.sync_all()?)
}
