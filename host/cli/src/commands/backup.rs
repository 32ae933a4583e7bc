//! `hostler backup` and `restore`. They go to the database itself, so they work with or without a
//! running server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hostler_model::text::{count, some_of};
use hostler_store::Store;

use crate::home::Home;
use crate::output;
use crate::serve::database;

#[derive(clap::Args)]
pub struct Backup {
    /// It must not exist yet
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// From `hostler backup`, or a hostler.db
    file: PathBuf,
    /// Do not ask, even if the database is in use
    #[arg(short, long)]
    yes: bool,
}

pub async fn backup(Backup { file }: Backup, home: &Home) -> Result<()> {
    ensure!(!file.exists(), "{} exists already; name a new file", file.display());
    let location = database::locate(home, database::configured(home)?);
    let store = Store::open_as_it_is(&location).await.with_context(|| location.to_string())?;
    // It is private from birth, since it holds user data, and has its name only once it is whole.
    let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(Path::new("")));
    let draft = draft.with_context(|| format!("cannot write {}", file.display()))?;
    store.back_up(draft.path()).await?;
    draft.persist_noclobber(&file)?;
    store.close().await;
    Ok(output::say(format!("Backed up {location} to {}.", file.display()))?)
}

pub async fn restore(Restore { file, yes }: Restore, home: &Home) -> Result<()> {
    let url = database::configured(home)?;
    home.create()?;
    let source = file.canonicalize().with_context(|| format!("cannot read {}", file.display()))?;
    // What its server did from now on would be left behind.
    let is_own = home.folder.join("hostler.db").canonicalize().is_ok_and(|own| own == source);
    let _lock = is_own.then(|| home.lock()).transpose().context("that database is in use")?;
    let scratch = tempfile::tempdir_in(&home.folder)?;
    let backup = hostler_store::Backup::open(&file, scratch.path()).await;
    let backup = backup.with_context(|| format!("cannot restore {}", file.display()))?;
    let (store, location) = database::open(home, url).await?;

    let held = database::occupied(&store).await?;
    if !held.is_empty() && !yes {
        let names = some_of(held.iter().map(|environment| &environment.name), 5);
        output::confirm(&format!("replace all that {location} knows of {names}"))?;
    }
    let names = store.restore(&backup).await?;
    store.close().await;
    Ok(output::say(format!(
        "Restored {} ({}) to {location}.\nEach only observes until `hostler env resume NAME`; see `hostler status` \
         and `hostler orphan list` first.",
        count(names.len(), "environment"),
        some_of(&names, 10)
    ))?)
}
