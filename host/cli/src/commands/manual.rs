//! Shell completions and man pages, made from the command line's own definition.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print completions for a shell
    Completions {
        /// The shell that will load them
        shell: Shell,
    },
    /// Write a man page for each command into a folder
    GenerateMan { folder: PathBuf },
}

pub fn run(command: &Command) -> Result<()> {
    let mut definition = Arguments::command();
    match command {
        Command::Completions { shell } => {
            // The generator panics on a failed write, such as to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut definition, "hostler", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::GenerateMan { folder } => fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(definition, folder))
            .with_context(|| format!("cannot write to {}", folder.display())),
    }
}
