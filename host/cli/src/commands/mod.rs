pub mod apply;
pub mod backup;
pub mod demo;
pub mod env;
pub mod events;
pub mod init;
pub mod inventory;
pub mod machine;
pub mod machine_add;
pub mod machine_ssh;
pub mod manual;
pub mod orphan;
pub mod pool;
pub mod port;
pub mod provider;
pub mod status;
pub mod token;
pub mod volume;
pub mod wait;

use anyhow::Result;
use serde::Serialize;

use crate::arguments::Remote;
use crate::client::Client;
use crate::home::Home;
use crate::output;

/// Destroying more than this many at once asks first.
const FEW: u64 = 5;

pub struct Session {
    pub client: Client,
    pub json: bool,
}

impl Session {
    pub fn connect(home: &Home, json: bool) -> Result<Self> {
        Ok(Self { client: Client::connect(home)?, json })
    }

    pub async fn run(&self, command: Remote) -> Result<()> {
        match command {
            Remote::Status(options) => self.status(options).await,
            Remote::Wait(options) => self.wait(options).await,
            Remote::Events(options) => self.events(options).await,
            Remote::Apply(options) => self.apply(options).await,
            Remote::Pool(command) => self.pool(command).await,
            Remote::Inventory(options) => self.inventory(options).await,
            Remote::Machine(command) => self.machine(command).await,
            Remote::Volume(command) => self.volume(command).await,
            Remote::Port(command) => self.port(command).await,
            Remote::Env(command) => self.env(command).await,
            Remote::Orphan(command) => self.orphan(command).await,
            Remote::Token(command) => self.token(command).await,
        }
    }

    /// Prints the value as JSON, or else in words.
    fn show<T: Serialize>(&self, value: &T, words: impl FnOnce(&T) -> String) -> Result<()> {
        if self.json { output::json(value) } else { Ok(output::say(words(value))?) }
    }

    /// Says what JSON output has no place for.
    fn tell(&self, words: impl std::fmt::Display) -> Result<()> {
        if !self.json {
            output::say(words)?;
        }
        Ok(())
    }
}
