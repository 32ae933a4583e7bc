use std::path::PathBuf;

use anyhow::{Result, bail};

use crate::home::Home;

#[derive(clap::Args)]
pub struct Backup {
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    file: PathBuf,
}

pub async fn backup(_: Backup, _: &Home) -> Result<()> {
    bail!("this build has no backups")
}

pub async fn restore(_: Restore, _: &Home) -> Result<()> {
    bail!("this build has no backups")
}
