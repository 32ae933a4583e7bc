//! The `hostler` binary: the server's wiring, and a client of its API.

mod arguments;
mod client;
mod commands;
mod fleet;
mod home;
mod inputs;
mod output;
mod serve;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use tokio::runtime::Builder;

use arguments::{Arguments, Command};
use home::Home;

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // As in `hostler machine list | head`.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|io: &std::io::Error| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            output::complain(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(Arguments { home, config, json, command }: Arguments) -> Result<()> {
    let serves = matches!(command, Command::Serve(_) | Command::Demo(_));
    let mut runtime =
        if serves { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let home = Home::new(home, config)?;
    runtime.enable_all().build()?.block_on(async {
        match command {
            Command::Serve(options) => serve::run(home, &options).await,
            Command::Backup(options) => commands::backup::backup(options, &home).await,
            Command::Restore(options) => commands::backup::restore(options, &home).await,
            Command::Manual(command) => commands::manual::run(&command),
            Command::Init => commands::init::run(&home),
            Command::Demo(options) => commands::demo::run(&options).await,
            Command::Remote(command) => commands::Session::connect(&home, json)?.run(command).await,
            Command::Provider(command) => commands::provider::run(command, &home, json).await,
        }
    })
}
