use anyhow::{Result, bail};

use crate::home::Home;

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(_: Options, _: &Home, _: bool) -> Result<()> {
    bail!("this build cannot check providers")
}
