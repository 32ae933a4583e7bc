//! The command line. Each command's own options are beside its code.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::{
    apply, backup, demo, env, events, inventory, machine, manual, orphan, pool, port, provider,
    status, token, volume, wait,
};
use crate::serve;

/// Keeps the machines you ask for running in your clouds.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = AFTER_HELP)]
pub struct Arguments {
    /// The folder for the configuration, providers and database [default: the platform's data folder]
    #[arg(
        long,
        global = true,
        env = "HOSTLER_HOME",
        value_name = "DIR",
        help_heading = "Global options"
    )]
    pub home: Option<PathBuf>,
    /// The configuration file [default: hostler.toml in the home folder]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

const AFTER_HELP: &str = "Start with `hostler demo`. To reach a server elsewhere, set HOSTLER_URL and HOSTLER_TOKEN, \
     and HOSTLER_CA_FILE if a private authority signed its certificate.";

#[derive(Subcommand)]
pub enum Command {
    /// Start and remove a few simulated machines, with no account or set-up
    Demo(demo::Options),
    /// Write a first configuration file
    Init,
    /// Run the server
    Serve(serve::Options),
    #[command(flatten)]
    Remote(Remote),
    /// The components that talk to clouds
    #[command(subcommand)]
    Provider(provider::Command),
    /// Copy the database to a file, while the server runs
    Backup(backup::Backup),
    /// Put a backup into the configured database; it only observes until `env resume`
    Restore(backup::Restore),
    #[command(flatten)]
    Manual(manual::Command),
}

/// Commands that talk to a running server.
#[derive(Subcommand)]
pub enum Remote {
    /// Sum up the environments and machines, and say why anything waits
    Status(status::Options),
    /// Wait until nothing is left to do; fail with the reasons if that does not come
    Wait(wait::Options),
    /// Show what has happened
    Events(events::Options),
    /// Make the pools as a file says
    Apply(apply::Options),
    /// List, scale, roll and remove pools
    #[command(subcommand)]
    Pool(pool::Command),
    /// Print the running machines as an Ansible inventory
    Inventory(inventory::Options),
    /// Add, remove and inspect machines
    #[command(subcommand)]
    Machine(machine::Command),
    /// Create, attach, detach and remove volumes
    #[command(subcommand)]
    Volume(volume::Command),
    /// Open and close ports
    #[command(subcommand)]
    Port(port::Command),
    /// List, check, pause, resume and destroy environments
    #[command(subcommand)]
    Env(env::Command),
    /// Instances that have our mark but are not in our records
    #[command(subcommand)]
    Orphan(orphan::Command),
    /// Create, list and revoke tokens for the API
    #[command(subcommand)]
    Token(token::Command),
}
