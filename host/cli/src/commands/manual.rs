use anyhow::{Result, bail};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print completions for a shell
    Completions,
}

pub fn run(_: &Command) -> Result<()> {
    bail!("this build has no completions")
}
